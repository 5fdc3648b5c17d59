"""TrainerMixin beside other people's subclasses, and what optim_args asks for."""

import copy
import gc
import warnings
import weakref

import pytest
import torch
import transformers
from frameworks import LIMIT, SETTINGS, STEPS, isolated, new_model, overflow_once  # noqa: F401
from packages import every_packaged_rule
from test_trainer import Stock, assert_same_run, logged, new_trainer, trained
from training import assert_identical, assert_same_training, params_of

import evenstep.torch
from evenstep.torch import AdamW, Muon
from evenstep.transformers import Trainer, TrainerMixin

pytestmark = pytest.mark.filterwarnings("ignore:'pin_memory' argument")

MIXES = {
    "mixin first": lambda theirs: type("Mixed", (TrainerMixin, theirs), {}),
    "mixin last": lambda theirs: type("Mixed", (theirs, TrainerMixin), {}),
    "our Trainer first": lambda theirs: type("Mixed", (Trainer, theirs), {}),
}
every_mix = pytest.mark.parametrize("mix", MIXES.values(), ids=MIXES)


def own_groups(model):
    head, *rest = reversed(list(model.parameters()))
    return [{"params": rest, "weight_decay": 0.25}, {"params": [head], "lr": 0.03, "name": "head"}]


class AsksItself(Stock):
    def create_optimizer(self):
        kind, options = self.get_optimizer_cls_and_kwargs(self.args)
        self.optimizer = kind(own_groups(self.model), **options)
        return self.optimizer


class AsksByName(Stock):
    def create_optimizer(self):
        kind, options = Stock.get_optimizer_cls_and_kwargs(self.args)
        self.optimizer = kind(own_groups(self.model), **options)
        return self.optimizer


class MakesItsOwn(Stock):
    def create_optimizer(self):
        self.optimizer = torch.optim.AdamW(own_groups(self.model), **SETTINGS)
        return super().create_optimizer()


class AddsGroupsToTheOptions(Stock):
    def get_optimizer_cls_and_kwargs(self, args, model=None):
        kind, options = super().get_optimizer_cls_and_kwargs(args, model)
        return kind, options | {"params": own_groups(self.model)}


class HasItsOwnStep(AsksItself):
    def training_step(self, model, inputs, *_):
        loss = model(**self._prepare_inputs(inputs)).loss / self.args.gradient_accumulation_steps
        self.accelerator.backward(loss)
        return loss.detach()


every_subclass = pytest.mark.parametrize(
    "theirs", [AsksItself, AsksByName, MakesItsOwn, AddsGroupsToTheOptions, HasItsOwnStep]
)


def bare(trainer):
    return trainer.optimizer.optimizer


@every_mix
@every_subclass
@pytest.mark.filterwarnings("error:.*(not an evenstep|optim_args)")
def test_a_subclass_keeps_its_groups(mix, theirs):
    ours = trained(mix(theirs), optim_args="seed=7")
    assert (type(bare(ours)), bare(ours).max_grad_norm) == (AdamW, LIMIT)
    groups = [(group.get("name"), group["seed"]) for group in bare(ours).param_groups]
    assert groups == [(None, 7), ("head", 7)]
    assert_same_run(ours, trained(theirs))


@every_mix
@every_subclass
def test_muon_divides_a_subclasss_groups(mix, theirs):
    trainer = trained(mix(theirs), optim_args="rule=muon")
    found = [(g["rule"], g["initial_lr"], len(g["params"])) for g in bare(trainer).param_groups]
    assert found == [("muon", 0.01, 7), ("adamw", 0.01, 4), ("adamw", 0.03, 1)]
    assert bare(trainer).param_groups[1]["betas"] == SETTINGS["betas"]


@every_subclass
@pytest.mark.parametrize("rule", ["Adam", "RAdam"])
def test_a_rule_does_not_inherit_adamws_way_to_decay(theirs, rule):
    trainer = new_trainer(MIXES["mixin first"](theirs), optim_args=f"rule={rule}")
    trainer.create_optimizer()
    assert type(trainer.optimizer).__name__ == rule
    assert not any(group["decoupled_weight_decay"] for group in trainer.optimizer.param_groups)


def test_a_rule_goes_by_the_name_that_c_has_for_it_too():
    trainer = new_trainer(Trainer, optim_args="rule=stable_adamw")
    assert type(trainer.create_optimizer()).__name__ == "StableAdamW"


@every_mix
def test_a_step_of_its_own_accumulates_in_backward(mix):
    inside, plain = (
        trained(mix(HasItsOwnStep), optim_args=text, max_grad_norm=0, gradient_accumulation_steps=2)
        for text in ("step_in_backward=true", None)
    )
    assert bare(inside).step_in_backward
    assert_same_training(inside.optimizer, plain.optimizer)


@every_mix
def test_a_subclasss_log_sees_the_norm(mix):
    seen = []

    class Logs(Stock):
        def log(self, logs, *args):
            seen.extend([logs["grad_norm"]] if "loss" in logs else [])
            super().log(logs, *args)

    trained(mix(Logs))
    assert seen == pytest.approx(logged(trained(Stock), "grad_norm"), rel=1e-4)


@every_mix
def test_a_subclasss_own_clip_still_clips(mix):
    class ClipsTheHead(Stock):
        def training_step(self, model, *args):
            loss = super().training_step(model, *args)
            self.accelerator.clip_grad_norm_(model.lm_head.parameters(), 0.01)
            return loss

    assert_same_run(trained(mix(ClipsTheHead)), trained(ClipsTheHead))


@every_mix
def test_an_optimizer_that_a_scheduler_holds_already_stays(mix):
    class Schedules(AsksByName):
        def create_optimizer(self):
            self.create_scheduler(STEPS, super().create_optimizer())
            return self.optimizer

    with pytest.warns(UserWarning, match="AdamW is not an evenstep optimizer"):
        assert_same_run(trained(mix(Schedules)), trained(Schedules))


@every_mix
def test_seq2seq(mix):
    def run(kind):
        torch.manual_seed(0)
        sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
        config = transformers.T5Config(vocab_size=32, decoder_start_token_id=0, **sizes)
        model = transformers.T5ForConditionalGeneration(config)
        return trained(kind, model=model, arguments_class=transformers.Seq2SeqTrainingArguments)

    ours, stock = run(mix(transformers.Seq2SeqTrainer)), run(transformers.Seq2SeqTrainer)
    assert type(bare(ours)) is AdamW
    torch.testing.assert_close(params_of(bare(ours)), params_of(bare(stock)), rtol=0, atol=1e-4)


def test_the_choice_can_still_be_asked_of_the_class():
    args = new_trainer(Stock, optim_args="moments=int8").args
    kind, options = Trainer.get_optimizer_cls_and_kwargs(args)
    assert (kind, options["lr"], options["moments"]) == (AdamW, SETTINGS["lr"], "int8")


def test_a_trainer_that_is_dropped_frees_its_optimizer():
    optimizer = weakref.ref(bare(trained(Trainer, optim_args="offload=all")))
    gc.collect()
    assert optimizer() is None


@pytest.mark.filterwarnings("error:optim_args")
def test_optim_args_are_obeyed_and_resume(device):
    def run(text, checkpoint=None, **arguments):
        model = new_model().bfloat16()
        model.model.norm.float().register_forward_hook(lambda _, __, out: out.bfloat16())
        trainer = new_trainer(Trainer, device, model=model, optim_args=text, **arguments)
        trainer.train(checkpoint)
        return bare(trainer)

    whole = run("moments=int8,weights=split8", save_strategy="steps", save_steps=3)
    assert any({"exp_avg_codes", "remainder"} <= state.keys() for state in whole.state.values())
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*loses precision")
        resumed = run("moments=int8, weights='split8', offload=all", "run/checkpoint-3")
    assert resumed.offload == "all"
    assert_same_training(resumed, whole)


@pytest.mark.parametrize("name", ["Adam", "RAdam", "Lion", "AdEMAMix", "SGD"])
@pytest.mark.parametrize("kind", [Trainer, MIXES["mixin last"](AsksByName)])
def test_rule_names_any_of_our_classes(name, kind):
    optimizer = bare(trained(kind, optim_args=f"rule={name.lower()},maximize=False"))
    assert type(optimizer) is getattr(evenstep.torch, name)
    assert optimizer.param_groups[0].get("betas", SETTINGS["betas"])[:2] == SETTINGS["betas"]


@every_packaged_rule
def test_the_other_rules_train_and_resume_with_an_average(rule):
    text = f"rule={rule.__name__},ema_decay=0.5"
    whole = bare(trained(Trainer, optim_args=text, save_strategy="steps", save_steps=3))
    resumed = new_trainer(Trainer, optim_args=text)
    resumed.train("run/checkpoint-3")
    assert type(whole) is rule
    assert_same_training(bare(resumed), whole)
    assert not torch.equal(params_of(whole)[0], whole.state[params_of(whole)[0]]["weight_ema"])


def test_muon_takes_the_hidden_matrices_at_adamws_rate():
    trainer = trained(Trainer, optim_args="rule=muon,momentum=0.9")
    model, layer = new_model(), "model.layers.0"
    named = dict(model.named_parameters())
    adamw = {"rule": "adamw", "betas": SETTINGS["betas"], "eps": SETTINGS["eps"]}
    groups = [
        {"params": [p for n, p in named.items() if n.startswith(layer) and p.ndim == 2]},
        {"params": [named["model.embed_tokens.weight"], named["lm_head.weight"]], **adamw},
        {"params": [p for p in named.values() if p.ndim == 1], **adamw},
    ]
    decays = [group["weight_decay"] for group in bare(trainer).param_groups]
    groups[2]["weight_decay"] = decays[-1]  # older releases decay some norms
    twin = Muon(groups, 0.01, 0.5, 0.9, adjust_lr_fn="match_rms_adamw")
    trained(Trainer, model=model, given={"optimizers": (twin, None)})
    assert_identical(trainer.model.state_dict(), model.state_dict())


@pytest.mark.parametrize("key", ["momnets", "weight_decay", "ns_steps"])
def test_an_unknown_key_warns(key):
    with pytest.warns(UserWarning, match=f"optim_args: {key} is ignored.*moments"):
        optimizer = new_trainer(Trainer, optim_args=f"{key}=1,seed=3").create_optimizer()
    assert optimizer.defaults["seed"] == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("int8", "must be like 'key=value"),
        ("moments=int8,", "must be like 'key=value"),
        ("rule=shampoo", "rule is 'shampoo'"),
        ("moments=int4", "moments: is 'int4'"),
        ("offload=cpu", "offload: must be"),
    ],
)
def test_bad_optim_args_are_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        new_trainer(Trainer, optim_args=text).create_optimizer()


def test_optim_args_beside_a_given_optimizer_warn():
    given = {"optimizers": (AdamW((model := new_model()).parameters()), None)}
    with pytest.warns(UserWarning, match="optim_args: is ignored, since"):
        trained(Trainer, model=model, given=given, optim_args="moments=int8")


@pytest.mark.parametrize(
    ("optim", "line"),
    [
        ("adamw_8bit", "moments=int8"),
        ("adamw_bnb_8bit", "moments=int8"),
        ("paged_adamw_8bit", "moments=int8,offload=True"),
        ("paged_adamw_32bit", "offload=True"),
    ],
)
def test_bitsandbytes_users_are_told_their_line(optim, line):
    pytest.importorskip("bitsandbytes")
    with pytest.warns(UserWarning, match=f'write optim="adamw_torch" .* optim_args="{line}"$'):
        new_trainer(Trainer, optim=optim).create_optimizer()


@pytest.mark.filterwarnings("ignore:.*(not an evenstep|loses precision)")
def test_a_run_switches_from_bitsandbytes_with_that_line(device):
    pytest.importorskip("bitsandbytes")
    options = {"save_strategy": "steps", "save_steps": 3}
    theirs = trained(Trainer, device, model=new_model(512), optim="adamw_8bit", **options)
    ours = new_trainer(Trainer, device, model=new_model(512), optim_args="moments=int8")
    ours.train("run/checkpoint-3")
    assert {int(state["step"]) for state in bare(ours).state.values()} == {STEPS}
    assert logged(ours, "loss") == pytest.approx(logged(theirs, "loss"), rel=1e-3)


class TrainsTheHead(Stock):
    def create_optimizer(self):
        self.optimizer = torch.optim.AdamW(self.model.lm_head.parameters(), **SETTINGS)
        return self.optimizer


class Unfreezes(Stock):
    def create_optimizer(self, *args):
        self.model.lm_head.requires_grad_(False)
        return super().create_optimizer(*args)

    def training_step(self, *args):
        self.model.lm_head.requires_grad_(self.state.global_step > 1)
        return super().training_step(*args)


@every_mix
@pytest.mark.parametrize("theirs", [TrainsTheHead, Unfreezes])
def test_gradients_that_the_optimizer_lacks_still_count_for_the_clip(mix, theirs):
    ours, alone = trained(mix(theirs)), trained(theirs)
    assert type(bare(ours)) is AdamW
    assert logged(ours, "grad_norm") == pytest.approx(logged(alone, "grad_norm"), rel=1e-4)
    torch.testing.assert_close(ours.model.state_dict(), alone.model.state_dict(), rtol=0, atol=1e-5)


@every_mix
def test_a_subclass_may_call_the_stock_constructor_by_name(mix):
    class Direct(Stock):
        def __init__(self, *args, **kwargs):
            Stock.__init__(self, *args, **kwargs)

    trainer = new_trainer(mix(Direct), max_grad_norm=0)
    overflow_once(trainer.model)
    with pytest.warns(RuntimeWarning, match="skipped"):
        trainer.train()
    assert logged(trainer, "skipped_steps")[-1] == 1
    assert len(logged(trainer, "grad_norm")) == STEPS


def test_a_copy_trains_by_itself_and_an_accelerator_outlives_its_trainer():
    original = new_trainer(Trainer)
    (twin := copy.deepcopy(original)).train()
    assert original.optimizer is None
    accelerator = original.accelerator
    del original
    gc.collect()
    weight = torch.ones(1, requires_grad=True)
    accelerator.backward(2 * weight.sum())
    assert accelerator.clip_grad_norm_([weight], 1.0) == 2
    assert_same_run(twin, trained(Trainer), tolerance=0)


@pytest.mark.parametrize("rule", ["muon", "lion", "sgd"])
def test_a_group_without_a_weight_decay_keeps_adamws(rule):
    trainer = new_trainer(MIXES["mixin first"](AsksItself), optim_args=f"rule={rule}")
    groups = trainer.create_optimizer().param_groups
    assert {group["weight_decay"] for group in groups if "name" in group} == {0.01}


def test_an_adamw_that_stays_is_said_to_ignore_optim_args():
    optimizer = torch.optim.AdamW((model := new_model()).parameters())
    given = {"optimizers": (optimizer, None)}
    with pytest.warns(UserWarning, match="optim_args is ignored"):
        trained(Trainer, model=model, given=given, optim_args="moments=int8")


def test_muon_leaves_adapters_of_embeddings_and_an_early_head_to_adamw():
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=4, target_modules=["embed_tokens", "q_proj"])
    model = peft.get_peft_model(new_model(), config)
    model.head = torch.nn.Linear(4, 4)
    names = {param: name for name, param in model.named_parameters()}
    groups = (
        new_trainer(Trainer, model=model, optim_args="rule=muon").create_optimizer().param_groups
    )
    matrices = [names[p] for g in groups if g.get("rule") != "adamw" for p in g["params"]]
    assert len(matrices) == 2
    assert all("q_proj" in name for name in matrices)

"""Our Trainer, and the stock one with our optimizer, against the stock one with torch's AdamW."""

import math
from unittest import mock

import pytest
import torch
import transformers
from frameworks import (
    LIMIT,
    LOSS_SCALE,
    SAMPLES,
    SETTINGS,
    STEPS,
    TOLERANCES,
    assert_same_outcome,
    forget_accelerate_state,
    isolated,  # noqa: F401
    new_model,
    outcome,
    overflow_once,
    prepare_scaler,
)
from training import assert_same_training

from evenstep.torch import AdamW, RAdam
from evenstep.transformers import Trainer

pytestmark = pytest.mark.filterwarnings("ignore:'pin_memory' argument")

Stock = transformers.Trainer
IS_OLDEST = transformers.__version__.startswith("4.46.")
ALWAYS_MEASURES = not transformers.__version__.startswith("4.")  # the norm, even without a clip
ARGUMENTS = {
    "output_dir": "run",
    "max_steps": STEPS,
    "per_device_train_batch_size": 4,
    "learning_rate": SETTINGS["lr"],
    "adam_beta1": SETTINGS["betas"][0],
    "adam_beta2": SETTINGS["betas"][1],
    "adam_epsilon": SETTINGS["eps"],
    "weight_decay": SETTINGS["weight_decay"],
    "max_grad_norm": LIMIT,
    "logging_steps": 1,
    "save_strategy": "no",
    "disable_tqdm": True,
}


def new_trainer(kind, device="cpu", precision="no", *, model=None, given=None, **arguments):
    """`given` goes to the Trainer itself, and `arguments` to TrainingArguments."""
    forget_accelerate_state()
    arguments |= {"bf16": precision == "bf16", "fp16": precision == "fp16"}
    if "optimizer_cls_and_kwargs" in (given or {}) and IS_OLDEST:
        pytest.skip("this transformers lacks that argument")
    arguments_class = arguments.pop("arguments_class", transformers.TrainingArguments)
    args = arguments_class(use_cpu=device == "cpu", **ARGUMENTS | arguments)
    trainer = kind(model or new_model(), args, train_dataset=SAMPLES, **given or {})
    if precision == "fp16":
        prepare_scaler(trainer.accelerator)
    return trainer


def trained(*args, **kwargs):
    trainer = new_trainer(*args, **kwargs)
    trainer.train()
    return trainer


def trained_with_overflow(*args, **kwargs):
    trainer = new_trainer(*args, **kwargs)
    overflow_once(trainer.model)
    trainer.train()
    return trainer


def trained_with_instance(kind, rule, options, **arguments):
    model = new_model()
    given = {"optimizers": (rule(model.parameters(), **SETTINGS | options), None)}
    return trained(kind, model=model, given=given, **arguments)


def logged(trainer, key):
    return [entry[key] for entry in trainer.state.log_history if key in entry]


def assert_same_run(trainer, reference, tolerance=TOLERANCES["no"], steps=STEPS):
    outcomes = [outcome(each.model, each.optimizer) for each in (trainer, reference)]
    assert_same_outcome(*outcomes, tolerance, steps)
    assert logged(trainer, "learning_rate") == logged(reference, "learning_rate")
    for key in ("loss", "grad_norm")[: 2 if ALWAYS_MEASURES or reference.args.max_grad_norm else 1]:
        # An overflow may be logged as inf or as NaN.
        ours, theirs = (
            torch.tensor(logged(each, key)).nan_to_num(-1, -1) for each in (trainer, reference)
        )
        torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=0)


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("accumulation", [1, 2])
def test_follows_the_stock_trainer(device, precision, accumulation):
    ours, stock = (
        trained(kind, device, precision, gradient_accumulation_steps=accumulation)
        for kind in (Trainer, Stock)
    )
    assert type(ours.optimizer.optimizer) is AdamW
    assert ours.model.device.type == device
    assert min(logged(stock, "grad_norm")) > LIMIT
    assert_same_run(ours, stock, TOLERANCES[precision])


@pytest.mark.parametrize(
    "arguments", [{"max_grad_norm": 0}, {"logging_steps": 2}, {"optim": "adamw_torch"}], ids=str
)
def test_takes_the_stock_arguments(arguments):
    ours = trained(Trainer, **arguments)
    assert type(ours.optimizer.optimizer) is AdamW
    assert_same_run(ours, trained(Stock, **arguments))


@pytest.mark.parametrize("limit", [0, LIMIT])
def test_makes_no_pass_for_the_norm(limit):
    with mock.patch("accelerate.Accelerator.clip_grad_norm_", return_value=1.0) as clip:
        trained(Trainer, max_grad_norm=limit)
        clip.assert_not_called()
        trained(Stock, max_grad_norm=limit)
        assert clip.call_count == (STEPS if ALWAYS_MEASURES or limit else 0)


def test_fp16_overflow_holds_the_scheduler_and_is_logged(device):
    ours = trained_with_overflow(Trainer, device, "fp16")
    # Accelerate misses a skip of the default, fused AdamW, and lets the scheduler run on.
    stock = trained_with_overflow(Stock, device, "fp16", optim="adamw_torch")
    assert ours.lr_scheduler.last_epoch == STEPS - 1
    assert ours.accelerator.scaler.get_scale() == LOSS_SCALE / 2
    assert logged(ours, "grad_norm")[2] == math.inf
    assert_same_run(ours, stock, TOLERANCES["fp16"], steps=STEPS - 1)


def test_callbacks_see_unscaled_gradients(device):
    norms = []

    class Measure(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, *_, model, **__):
            grads = [param.grad for param in model.parameters()]
            norms.append(float(torch.nn.utils.get_total_norm(grads)))

    trainer = trained(Trainer, device, "fp16", given={"callbacks": [Measure]})
    assert norms == pytest.approx(logged(trainer, "grad_norm"), rel=1e-5)


@pytest.mark.parametrize("limit", [0, LIMIT])
def test_skips_a_bad_step_without_a_scaler(device, limit):
    trainer = trained_with_overflow(Trainer, device, max_grad_norm=limit)
    assert trainer.optimizer.optimizer.skipped_steps == 1
    assert [math.isfinite(norm) for norm in logged(trainer, "grad_norm")] == [1, 1, 0, 1, 1]


@pytest.mark.parametrize(
    ("precision", "dtype"),
    [*((precision, torch.float32) for precision in TOLERANCES), ("no", torch.bfloat16)],
    ids=str,
)
def test_resume_is_exact(device, precision, dtype):
    def run(checkpoint=None, **arguments):
        model = new_model().to(dtype)
        trainer = new_trainer(Trainer, device, precision, model=model, **arguments)
        trainer.train(resume_from_checkpoint=checkpoint)
        return trainer

    whole = run(save_strategy="steps", save_steps=3)
    assert_same_run(run("run/checkpoint-3"), whole, tolerance=0)


def test_a_bf16_model_with_8_bit_moments_resumes_exactly(device):
    def run(checkpoint=None, **arguments):
        given = {"optimizer_cls_and_kwargs": (AdamW, SETTINGS | {"moments": "int8"})}
        model = new_model().bfloat16()
        trainer = new_trainer(Trainer, device, model=model, given=given, **arguments)
        trainer.train(resume_from_checkpoint=checkpoint)
        return trainer

    whole, resumed = run(save_strategy="steps", save_steps=3), run("run/checkpoint-3")
    assert (
        "exp_avg_codes" in whole.optimizer.state[whole.model.model.layers[0].mlp.down_proj.weight]
    )
    assert_same_training(resumed.optimizer, whole.optimizer)
    assert logged(whole, "loss") == pytest.approx(logged(trained(Stock, device), "loss"), rel=0.01)


@pytest.mark.parametrize(("first", "second"), [(Stock, Trainer), (Trainer, Stock)])
def test_resumes_across_trainers(device, first, second):
    whole = trained(first, device, save_strategy="steps", save_steps=3)
    resumed = new_trainer(second, device)
    resumed.train(resume_from_checkpoint="run/checkpoint-3")
    assert_same_run(resumed, whole)


@pytest.mark.parametrize("later_limit", [0, 2 * LIMIT])
def test_second_training_takes_a_changed_limit(later_limit):
    def train_twice(kind):
        trainer = trained(kind)
        trainer.args.max_grad_norm = later_limit
        trainer.train()
        return trainer

    assert_same_run(train_twice(Trainer), train_twice(Stock), steps=2 * STEPS)


@pytest.mark.parametrize("precision", TOLERANCES)
def test_stock_trainer_takes_our_optimizer(device, precision):
    given = {"optimizer_cls_and_kwargs": (AdamW, dict(SETTINGS))}
    trainer = trained(Stock, device, precision, given=given)
    assert type(trainer.optimizer.optimizer) is AdamW
    assert_same_run(trainer, trained(Stock, device, precision), TOLERANCES[precision])


def test_trains_a_weight_mapped_from_an_odd_address():
    model = new_model()
    weight = model.lm_head.weight
    file = bytearray(b"}" + weight.detach().numpy().tobytes())
    weight.data = torch.frombuffer(file, dtype=weight.dtype, offset=1).view_as(weight)
    assert_same_run(trained(Trainer, model=model), trained(Stock))


def test_takes_another_of_our_rules():
    ours, stock = (
        trained(kind, given={"optimizer_cls_and_kwargs": (rule, dict(SETTINGS))})
        for kind, rule in [(Trainer, RAdam), (Stock, torch.optim.RAdam)]
    )
    assert ours.optimizer.optimizer.max_grad_norm == LIMIT
    assert_same_run(ours, stock)


@pytest.mark.parametrize(("own_limit", "limit"), [(None, LIMIT), (LIMIT, LIMIT), (LIMIT, 0)])
def test_clips_in_a_given_optimizer(own_limit, limit):
    ours = trained_with_instance(Trainer, AdamW, {"max_grad_norm": own_limit}, max_grad_norm=limit)
    assert_same_run(ours, trained_with_instance(Stock, torch.optim.AdamW, {}))


def test_refuses_two_different_limits():
    with pytest.raises(ValueError, match=r"max_grad_norm: is 3 in the optimizer, but 0\.25"):
        trained_with_instance(Trainer, AdamW, {"max_grad_norm": 3})


def test_foreign_optimizer_gets_the_stock_clip():
    with pytest.warns(UserWarning, match="AdamW is not an evenstep optimizer"):
        trainer = trained_with_instance(Trainer, torch.optim.AdamW, {})
    assert_same_run(trainer, trained_with_instance(Stock, torch.optim.AdamW, {}))


def test_foreign_optim_argument_gets_the_stock_clip():
    with pytest.warns(UserWarning, match="SGD is not an evenstep optimizer"):
        trainer = trained(Trainer, optim="sgd")
    stock = trained(Stock, optim="sgd")
    torch.testing.assert_close(trainer.model.state_dict(), stock.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["DeepSpeed", "FSDP"])
def test_refuses_sharding(name):
    class Sharded(Trainer):
        """Really launching either takes several GPUs."""

        def create_accelerator_and_postprocess(self):
            super().create_accelerator_and_postprocess()
            setattr(self, f"is_{name.lower()}_enabled", True)

    with pytest.raises(ValueError, match=f"{name} is not supported"):
        new_trainer(Sharded)


@pytest.mark.parametrize("limit", [0, 5])
def test_a_second_trainer_brings_its_own_limit(limit):
    model = new_model()
    optimizer = AdamW(model.parameters())
    for each in (1, limit):
        trained(Trainer, model=model, given={"optimizers": (optimizer, None)}, max_grad_norm=each)
    assert optimizer.max_grad_norm == (limit or None)


@pytest.mark.parametrize("precision", ["no", "fp16"])
def test_skips_between_the_logs_are_counted_and_the_first_warns(device, precision):
    trainer = new_trainer(Trainer, device, precision, max_steps=20, logging_steps=10)
    for backward_pass in (3, 4, 15):
        overflow_once(trainer.model, backward_pass)
    with pytest.warns(RuntimeWarning, match=r"skipped a step by step [4-6],") as caught:
        trainer.train()
    assert sum("skipped" in str(each.message) for each in caught) == 1
    assert all(map(math.isfinite, logged(trainer, "loss") + logged(trainer, "grad_norm")))
    assert logged(trainer, "skipped_steps") == [2, 3, 3]

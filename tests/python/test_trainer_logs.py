"""What optim_args="log=..." adds to the Trainer's logs."""

import itertools
import math

import pytest
import transformers
from frameworks import STEPS, isolated, overflow_once  # noqa: F401
from test_trainer import logged, new_trainer, trained, trained_with_instance

from evenstep.torch import AdamW
from evenstep.transformers import Trainer

pytestmark = pytest.mark.filterwarnings("ignore:'pin_memory' argument")


def test_nothing_is_logged_unasked():
    history = trained(Trainer).state.log_history
    assert not [key for entry in history for key in entry if "/" in key or key == "checksum"]


@pytest.mark.parametrize(
    ("text", "clip"), [("", 0.25), (",offload=all", 0.25), (",step_in_backward=True", 0)]
)
def test_each_log_has_its_steps_figures(text, clip, device):
    trainer = trained(
        Trainer, device, optim_args="log=all" + text, logging_steps=2, max_grad_norm=clip
    )
    entries = [entry for entry in trainer.state.log_history if "loss" in entry]
    assert [entry["step"] for entry in entries] == [2, 4]
    for entry in entries:
        norms = [entry[f"grad_norm/{name}"] for name, _ in trainer.model.named_parameters()]
        assert math.hypot(*norms) == pytest.approx(entry["grad_norm"], rel=1e-3)
        assert 0 < entry["update_ratio/lm_head.weight"] < 1
        assert entry["lost_updates/lm_head.weight"] < 0.01
    assert len(set(logged(trainer, "checksum"))) == 2


def test_a_rule_that_needs_its_gradients_is_reported_too():
    trainer = trained(Trainer, optim_args="rule=adagrad,log=report")
    assert len(logged(trainer, "update_rms/lm_head.weight")) == STEPS


def test_logs_by_epoch():
    arguments = {"logging_strategy": "epoch", "max_steps": 8, "logging_first_step": True}
    trainer = trained(Trainer, optim_args="log=checksum", **arguments)
    assert len(logged(trainer, "checksum")) == len(logged(trainer, "loss")) >= 2


def test_a_log_that_a_callback_asks_for_has_them_too():
    class LogTheThird(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_log = state.global_step == 3

    given = {"callbacks": [LogTheThird()]}
    trainer = trained(Trainer, given=given, optim_args="log=all", logging_steps=100)
    assert len(logged(trainer, "update_rms/lm_head.weight")) == len(logged(trainer, "loss")) == 1


def test_a_given_optimizer_is_logged(recwarn):
    trainer = trained_with_instance(Trainer, AdamW, {}, optim_args="log=grad_norms")
    assert len(logged(trainer, "grad_norm/lm_head.weight")) == STEPS
    assert not [each for each in recwarn if "optim_args" in str(each.message)]


@pytest.mark.parametrize(
    ("precision", "cause"), [("no", r"inf or NaN \(lm_head.weight\)"), ("fp16", "found_inf")]
)
def test_a_skip_is_described(precision, cause, device):
    trainer = new_trainer(Trainer, device, precision, optim_args="log=last_skip")
    overflow_once(trainer.model)
    with pytest.warns(RuntimeWarning, match=f"step 3 was skipped: .*{cause}") as caught:
        trainer.train()
    assert sum("evenstep" in str(each.message) for each in caught) == 1
    assert logged(trainer, "last_skipped_step") == [3] * 4


def test_a_spike_is_caught_after_a_resume():
    arguments = {"optim_args": "skip_spikes=6,log=last_skip", "max_steps": 24}
    trained(Trainer, save_strategy="steps", save_steps=20, **arguments)
    trainer, passes = new_trainer(Trainer, **arguments), itertools.count()
    trainer.model.model.norm.weight.register_hook(lambda g: g * (1e4 if next(passes) == 1 else 1))
    with pytest.warns(RuntimeWarning, match=r"step 22 .* spike.*\(model.norm.weight\)"):
        trainer.train("run/checkpoint-20")


def test_an_unknown_topic_is_refused():
    with pytest.raises(ValueError, match=r"log is 'norms'.*grad_norms"):
        trained(Trainer, optim_args="log=norms")

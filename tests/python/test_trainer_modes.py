"""Our Trainer, Lightning and Accelerate, with less on the GPU."""

import accelerate
import lightning
import pytest
import torch
from frameworks import (
    LIMIT,
    SAMPLES,
    SETTINGS,
    isolated,  # noqa: F401
    new_model,
    overflow_once,
)
from modes import (
    ALL,
    TAKING,
    every_mode,
    every_mode_in_backward,
    every_taking_mode,
    no_outside_clip,
)
from test_trainer import logged, new_trainer
from training import assert_same_training

from evenstep.torch import AdamW
from evenstep.transformers import Trainer

pytestmark = pytest.mark.filterwarnings("ignore:'pin_memory' argument", "ignore:::lightning")


def limit_for(mode):
    return 0 if "step_in_backward" in mode else LIMIT


def trainer_in(mode, device, limit, precision="no", **arguments):
    given = {"optimizer_cls_and_kwargs": (AdamW, SETTINGS | mode | {"moments": "int8"})}
    model = new_model().bfloat16()
    arguments |= {"max_grad_norm": limit, "gradient_accumulation_steps": 4}  # an epoch has 6
    return new_trainer(Trainer, device, precision, model=model, given=given, **arguments)


def assert_same_bits(trainer, twin):
    assert_same_training(trainer.optimizer, twin.optimizer)
    assert logged(trainer, "loss")[-2:] == logged(twin, "loss")[-2:]
    assert logged(trainer, "grad_norm") == pytest.approx(logged(twin, "grad_norm"), rel=1e-12)


@every_mode
@pytest.mark.filterwarnings("error:.*leaves .grad None")
def test_the_trainer_accumulates_to_the_same_bits(device, mode):
    trainers = []
    for each in (mode, {}):
        trainers.append(trainer_in(each, device, limit_for(mode)))
        trainers[-1].train()
    assert_same_bits(*trainers)


@every_mode
def test_the_trainer_resumes_in_another_mode(device, mode):
    whole = trainer_in({}, device, limit_for(mode), save_strategy="steps", save_steps=2)
    whole.train()
    resumed = trainer_in(mode, device, limit_for(mode))
    resumed.train("run/checkpoint-2")
    assert_same_bits(resumed, whole)


@every_taking_mode
def test_the_trainer_starts_without_earlier_gradients(device, mode):
    trainers = []
    for each in (mode, {}):
        trainers.append(trainer := trainer_in(each, device, limit_for(mode)))
        optimizer, ids = trainer.create_optimizer(), SAMPLES[0]["input_ids"][None].to(device)
        with optimizer.accumulating():
            trainer.model(ids, labels=ids).loss.backward()
        trainer.create_scheduler(5)
        trainer.train()
    assert_same_bits(*trainers)


@every_mode_in_backward
def test_the_trainer_refuses_its_clip_before_training(mode):
    trainer = trainer_in(mode, "cpu", 1.0)
    with pytest.raises(ValueError, match="set max_grad_norm=0"):
        trainer.train()
    assert trainer.state.global_step == 0


@every_taking_mode
def test_the_trainer_refuses_fp16_before_training(device, mode):
    with pytest.raises(ValueError, match="set fp16=False"):
        trainer_in(mode, device, 0, "fp16").train()


def test_the_trainer_logs_tensors_that_were_skipped(device):
    trainer = trainer_in(TAKING[1], device, 0)
    overflow_once(trainer.model)
    with pytest.warns(RuntimeWarning, match="skipped"):
        trainer.train()
    assert logged(trainer, "skipped_steps")[-1] == 1
    assert all(param.isfinite().all() for param in trainer.model.parameters())


@pytest.mark.cuda
@pytest.mark.parametrize("mode", [{"offload": True}, ALL], ids=str)
def test_the_trainer_leaves_a_state_that_exists_on_the_host(mode, monkeypatch):
    trainer = trainer_in(mode, "cuda", LIMIT)
    trainer.train()
    monkeypatch.setattr(accelerate.optimizer, "move_to_device", pytest.fail)
    trainer.train()
    assert all(t.is_pinned() for state in trainer.optimizer.state.values() for t in state.values())


@no_outside_clip
@every_mode
def test_accelerate_accumulates_and_the_state_returns_to_the_host(device, mode):
    optimizers = []
    for each in (mode, {}):
        accelerator = accelerate.Accelerator(cpu=device == "cpu")
        model = new_model().to(device)
        optimizers.append(adamw := AdamW(model.parameters(), **SETTINGS, **each))
        for sample in SAMPLES[:3]:
            optimizer, ids = accelerator.prepare(adamw), sample["input_ids"][None].to(device)
            with adamw.accumulating():
                accelerator.backward(model(ids, labels=ids).loss)
            accelerator.backward(model(ids, labels=ids.flip(1)).loss)
            optimizer.step()
            optimizer.zero_grad()
    assert_same_training(*optimizers)
    places = {t.device.type for state in optimizers[0].state.values() for t in state.values()}
    assert places == {"cpu" if mode["offload"] else device}


@no_outside_clip
@every_mode
def test_lightning_trains_and_resumes(device, mode):
    class Module(lightning.LightningModule):
        def __init__(self, options):
            super().__init__()
            self.model, self.options = new_model(), options

        def configure_optimizers(self):
            return AdamW(self.parameters(), **SETTINGS, **self.options)

        def training_step(self, batch):
            return self.model(**batch).loss

    def fit(options, epochs, checkpoint=None):
        trainer = lightning.Trainer(
            accelerator=device,
            devices=1,
            max_epochs=epochs,
            barebones=True,
            accumulate_grad_batches=1 if "step_in_backward" in mode else 2,
        )
        batches = torch.utils.data.DataLoader(SAMPLES, batch_size=8)
        trainer.fit(Module(options), batches, ckpt_path=checkpoint)
        trainer.save_checkpoint("last.ckpt")
        return trainer.optimizers[0]

    fit(mode, 1)
    assert_same_training(fit(mode, 2, "last.ckpt"), fit({}, 2))


def test_the_trainer_warns_of_a_step_that_was_left_half_done():
    trainer = trainer_in(TAKING[1], "cpu", 0)
    trainer.create_optimizer()
    trainer.model.lm_head.weight.sum().backward()
    with pytest.warns(RuntimeWarning, match="had no step"):
        trainer.train()

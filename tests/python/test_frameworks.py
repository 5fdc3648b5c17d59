"""Lightning and Accelerate train with our AdamW as they do with torch's."""

import functools

import accelerate
import lightning
import pytest
import torch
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
from lightning.pytorch.plugins import MixedPrecision

import evenstep.lightning
from evenstep.torch import AdamW, GradScaler

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")  # its advice on speed

ACCUMULATION = 2
BATCHES = torch.utils.data.DataLoader(SAMPLES[: 2 * ACCUMULATION * STEPS], batch_size=2)

# Who clips: the optimizer, and the limit that the framework is given.
CLIPS = {
    "framework": (AdamW, LIMIT),
    "step": (functools.partial(AdamW, max_grad_norm=LIMIT), None),
}
REFERENCE = (torch.optim.AdamW, LIMIT)


def completed_steps(precision):
    """Every fp16 run has one overflow."""
    return STEPS - (precision == "fp16")


class Module(lightning.LightningModule):
    def __init__(self, rule, overflows):
        super().__init__()
        self.model = new_model()
        self.rule = rule
        self.overflows = overflows

    def on_train_start(self):
        if self.overflows:
            overflow_once(self.model)

    def training_step(self, batch):
        return self.model(**batch).loss

    def configure_optimizers(self):
        return self.rule(self.parameters(), **SETTINGS)


def fit_with_lightning(
    rule, limit, device, precision="no", scaler=torch.amp.GradScaler, epochs=1, checkpoint=None
):
    # Given only precision="16-mixed", Lightning would switch to bf16 on a CPU.
    plugins = {
        "no": None,
        "bf16": MixedPrecision("bf16-mixed", device),
        "fp16": MixedPrecision("16-mixed", device, scaler(device, init_scale=LOSS_SCALE)),
    }
    trainer = lightning.Trainer(
        accelerator=device,
        devices=1,
        plugins=plugins[precision],
        gradient_clip_val=limit,
        accumulate_grad_batches=ACCUMULATION,
        max_epochs=epochs,
        barebones=True,
    )
    trainer.fit(Module(rule, overflows=precision == "fp16"), BATCHES, ckpt_path=checkpoint)
    return trainer


def lightning_outcome(trainer):
    return outcome(trainer.lightning_module.model, trainer.optimizers[0])


@pytest.mark.parametrize("clip", CLIPS)
@pytest.mark.parametrize(
    ("precision", "scaler"),
    [
        *((precision, torch.amp.GradScaler) for precision in TOLERANCES),
        pytest.param("fp16", GradScaler, id="fp16-our-scaler"),
    ],
)
def test_lightning(device, precision, scaler, clip):
    ours = fit_with_lightning(*CLIPS[clip], device, precision, scaler)
    reference = fit_with_lightning(*REFERENCE, device, precision)
    assert_same_outcome(
        lightning_outcome(ours),
        lightning_outcome(reference),
        TOLERANCES[precision],
        completed_steps(precision),
    )
    if precision == "fp16":
        assert ours.scaler.get_scale() == LOSS_SCALE / 2


def test_lightning_resume_is_exact(device):
    fit = functools.partial(fit_with_lightning, *CLIPS["step"], device)
    fit().save_checkpoint("half.ckpt")
    resumed, whole = fit(epochs=2, checkpoint="half.ckpt"), fit(epochs=2)
    assert_same_outcome(lightning_outcome(resumed), lightning_outcome(whole), 0, 2 * STEPS)


def train_with_accelerate(rule, limit, device, precision):
    """Returns the outcome, and whether Accelerate took each step for skipped."""
    forget_accelerate_state()
    accelerator = accelerate.Accelerator(
        cpu=device == "cpu", mixed_precision=precision, gradient_accumulation_steps=ACCUMULATION
    )
    assert accelerator.device.type == device
    model = new_model().to(device)
    if precision == "fp16":
        prepare_scaler(accelerator)
        overflow_once(model)
    optimizer = rule(model.parameters(), **SETTINGS)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.7)
    model, optimizer, scheduler, batches = accelerator.prepare(model, optimizer, scheduler, BATCHES)

    skips = []
    for batch in batches:
        with accelerator.accumulate(model):
            accelerator.backward(model(**batch).loss)
            if accelerator.sync_gradients and limit is not None:
                assert not accelerator.clip_grad_norm_(model.parameters(), limit) <= limit
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
            if accelerator.sync_gradients:
                skips.append(accelerator.optimizer_step_was_skipped)
    assert scheduler.scheduler.last_epoch == completed_steps(precision)
    return outcome(model, optimizer), skips


@pytest.mark.parametrize("clip", CLIPS)
@pytest.mark.parametrize("precision", TOLERANCES)
def test_accelerate(device, precision, clip):
    ours, skips = train_with_accelerate(*CLIPS[clip], device, precision)
    reference, _ = train_with_accelerate(*REFERENCE, device, precision)
    assert skips == [False, precision == "fp16", False, False, False]
    assert_same_outcome(ours, reference, TOLERANCES[precision], completed_steps(precision))


def test_our_scaler_and_settings_reach_through_fabrics_wrapper():
    param = torch.nn.Parameter(torch.ones(1))
    inner = AdamW([param])
    wrapped = lightning.Fabric(accelerator="cpu").setup_optimizers(inner)
    wrapped.max_grad_norm = 5.0
    scaler = GradScaler("cpu")
    for factor in (1.0, float("inf")):
        wrapped.zero_grad()
        scaler.scale(factor * param.sum()).backward()
        scaler.step(wrapped)
        scaler.update()
    assert inner.max_grad_norm == 5.0
    assert inner.state[param]["exp_avg"].item() == pytest.approx(0.1)
    assert scaler.get_scale() == 32768


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("rule", [AdamW, torch.optim.AdamW])
def test_lightnings_limit_moves_into_our_step(device, precision, rule, monkeypatch):
    reference = fit_with_lightning(*REFERENCE, device, precision)
    hook = evenstep.lightning.configure_gradient_clipping
    monkeypatch.setattr(Module, "configure_gradient_clipping", hook)
    if rule is AdamW:
        monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", pytest.fail)
    ours = fit_with_lightning(rule, LIMIT, device, precision)
    assert_same_outcome(
        lightning_outcome(ours),
        lightning_outcome(reference),
        TOLERANCES[precision],
        completed_steps(precision),
    )


def test_our_attributes_reach_through_accelerates_wrapper():
    accelerator = accelerate.Accelerator(cpu=True)
    param = torch.nn.Parameter(torch.ones(1))
    inner = AdamW([param])
    wrapped = accelerator.prepare_optimizer(accelerator.prepare_optimizer(inner))
    wrapped.max_grad_norm = 1.0
    with wrapped.accumulating():
        accelerator.backward(3 * param.sum())
    wrapped.step()
    assert (inner.max_grad_norm, wrapped.grad_norm, wrapped.skipped_steps) == (1, 3, 0)
    wrapped.set_full_weight(param, 2 * wrapped.get_full_weight(param))
    assert param.item() == pytest.approx(2, abs=0.01)


def test_around_another_optimizer_the_wrapper_stays_as_it_was():
    params = [torch.nn.Parameter(torch.ones(1))]
    AdamW(params)
    wrapped = accelerate.Accelerator(cpu=True).prepare(torch.optim.SGD(params))
    assert not hasattr(wrapped, "max_grad_norm")
    wrapped.max_grad_norm = 2
    assert (wrapped.max_grad_norm, hasattr(wrapped.optimizer, "max_grad_norm")) == (2, False)

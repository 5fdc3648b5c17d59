"""Our Trainer with a Muon from muon_groups."""

import pytest
from frameworks import LIMIT, STEPS, isolated, new_model  # noqa: F401
from test_trainer import Stock, logged, new_trainer
from training import assert_same_training, params_of, step_counts

from evenstep.torch import Muon, muon_groups
from evenstep.transformers import Trainer

pytestmark = pytest.mark.filterwarnings("ignore:'pin_memory' argument")


def trained(kind, device, *, checkpoint=None, formats=None, with_names=False, **arguments):
    model = new_model().to(device)
    groups = muon_groups(model, with_names=with_names, lr=0.005, eps=1e-4)
    optimizer = Muon(groups, lr=0.02, **formats or {})
    given = {"optimizers": (optimizer, None)}
    trainer = new_trainer(kind, device, model=model, given=given, **arguments)
    trainer.train(checkpoint)
    return trainer, optimizer


def test_the_clip_in_the_step_follows_the_stock_one(device):
    (ours, optimizer), (stock, twin) = (trained(kind, device) for kind in (Trainer, Stock))
    assert (optimizer.max_grad_norm, twin.max_grad_norm) == (LIMIT, None)
    assert min(logged(stock, "grad_norm")) > LIMIT
    for key in ("loss", "grad_norm", "learning_rate"):
        assert logged(ours, key) == pytest.approx(logged(stock, key), rel=1e-4)
    for param, other in zip(params_of(optimizer), params_of(twin), strict=True):
        key = "exp_avg" if "exp_avg" in twin.state[other] else "momentum_buffer"
        expected = twin.state[other][key]
        assert (optimizer.state[param][key] - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("moments", ["f32", "int8"])
def test_a_resume_is_exact(device, moments):
    formats = {"moments": moments}
    _, whole = trained(Trainer, device, formats=formats, save_strategy="steps", save_steps=3)
    _, resumed = trained(Trainer, device, formats=formats, checkpoint="run/checkpoint-3")
    assert set(step_counts(resumed)) == {STEPS}
    assert_same_training(resumed, whole)


@pytest.mark.parametrize("with_names", [False, True])
def test_a_run_can_gain_or_lose_its_names_at_a_resume(device, with_names):
    saving = {"save_strategy": "steps", "save_steps": 3}
    _, whole = trained(Trainer, device, with_names=not with_names, **saving)
    trainer, resumed = trained(
        Trainer, device, with_names=with_names, checkpoint="run/checkpoint-3"
    )
    assert_same_training(resumed, whole)
    if with_names:
        assert set(resumed.grad_norms()) == set(dict(trainer.model.named_parameters()))

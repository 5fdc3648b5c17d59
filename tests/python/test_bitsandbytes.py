"""A run of bitsandbytes' Adam or AdamW goes on with ours."""

import copy

import pytest
import torch
from formats import copied_params, loaded
from training import (
    assert_identical,
    assert_same_training,
    new_params,
    params_of,
    saved,
    step_counts,
    train,
)

from evenstep.torch import Adam, AdamW, Lion

bnb = pytest.importorskip("bitsandbytes")

pytestmark = pytest.mark.filterwarnings("ignore:.*loses precision")

SHAPES = [(96, 64), (4099,), (5, 7)]  # whole blocks, a part of one, and too small for 8 bits
SETTINGS = {"lr": 0.01, "betas": (0.8, 0.9), "weight_decay": 0.5}
NESTED = "__bnb_optimizer_quant_state__"


def theirs_after_some_steps(name, device="cpu", **options):
    bnb.optim.GlobalOptimManager.get_instance().initialize()  # a Trainer leaves overrides there
    theirs = getattr(bnb.optim, name)(new_params(device, shapes=SHAPES), **options or SETTINGS)
    train(theirs, steps=range(10))
    return theirs


def unnested(optimizer):
    """As releases before 0.49 saved it."""
    checkpoint = saved(optimizer)
    for state in checkpoint["state"].values():
        state.update(state.pop(NESTED, {}))
    return checkpoint


def next_updates(optimizer):
    before = torch.cat([param.detach().flatten() for param in params_of(optimizer)])
    train(optimizer, steps=[10])
    return torch.cat([param.detach().flatten() for param in params_of(optimizer)]) - before


@pytest.mark.parametrize("name", ["Adam", "AdamW", "Adam8bit", "AdamW8bit", "PagedAdamW8bit"])
@pytest.mark.parametrize("rule", [Adam, AdamW])
@pytest.mark.parametrize(("moments", "error"), [("f32", 1e-4), ("bf16", 0.004), ("int8", 0.04)])
@pytest.mark.parametrize("save", [saved, unnested])
def test_the_next_step_is_theirs(device, name, rule, moments, error, save):
    theirs = theirs_after_some_steps(name, device)
    ours = loaded(save(theirs), copied_params(theirs), rule, moments=moments)
    assert step_counts(ours) == [10, 10, 10]
    update, expected = next_updates(ours), next_updates(theirs)
    assert (update - expected).norm() < error * expected.norm()
    again = loaded(saved(ours), copied_params(ours), rule, moments=moments)
    assert_same_training(again, ours)


@pytest.mark.parametrize("block", [2048, None])
def test_the_blocks_of_older_releases(block):
    theirs = theirs_after_some_steps("AdamW8bit")
    checkpoint, expected = unnested(theirs), []
    for state in list(checkpoint["state"].values())[:2]:
        count = state["state1"].numel()
        for end in "12":
            del state[f"absmax{end}"]
            scales = torch.rand(-(-count // (block or count)))
            state[f"absmax{end}" if block else f"max{end}"] = scales
            codes = state[f"state{end}"].flatten().tolist()
            table = state[f"qmap{end}"]
            values = [table[code] * scales[i // (block or count)] for i, code in enumerate(codes)]
            expected.append(torch.stack(values))
    ours = loaded(checkpoint, copied_params(theirs))
    states = [ours.state[param] for param in params_of(ours)[:2]]
    found = [state[key].flatten() for state in states for key in ("exp_avg", "exp_avg_sq")]
    assert_identical(found, expected)


def test_their_dict_is_left_as_it_was():
    theirs = theirs_after_some_steps("AdamW8bit")
    checkpoint = theirs.state_dict()
    before = copy.deepcopy(checkpoint)
    train(loaded(checkpoint, copied_params(theirs)))
    assert_identical(checkpoint["state"], before["state"])
    assert checkpoint["param_groups"] == before["param_groups"]


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        *((name, AdamW) for name in ("Lion8bit", "RMSprop", "Adagrad", "AdEMAMix", "LAMB")),
        ("AdamW8bit", Lion),
    ],
)
def test_their_other_algorithms_are_refused(name, rule):
    theirs = theirs_after_some_steps(name, lr=0.01)
    with pytest.raises(ValueError, match="another algorithm"):
        loaded(saved(theirs), copied_params(theirs), rule)


DAMAGE = {
    "lacks qmap1": lambda state: state.pop("qmap1"),
    "lacks absmax2": lambda state: state.pop("absmax2"),
    "absmax1 or qmap1 doesn't fit": lambda state: state.update(absmax1=state["absmax1"][1:]),
    "state2 has shape": lambda state: state.update(state2=state["state2"][1:]),
    "isn't contiguous": lambda state: state.update(state1=state["state1"].t().contiguous().t()),
    r"lacks \['step'\]": lambda state: state.pop("step"),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_damage_is_refused_and_changes_nothing(cause):
    checkpoint = unnested(theirs_after_some_steps("AdamW8bit"))
    DAMAGE[cause](checkpoint["state"][0])
    ours, twin = (AdamW(new_params(shapes=SHAPES)) for _ in range(2))
    train(ours, twin)
    with pytest.raises(ValueError, match=cause):
        ours.load_state_dict(checkpoint)
    assert_same_training(ours, twin)

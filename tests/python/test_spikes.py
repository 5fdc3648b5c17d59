"""skip_spikes, and its way through every kind of checkpoint. C's suite has the rule itself."""

import copy
import statistics

import pytest
import torch
import torch.distributed.checkpoint as dcp
from modes import ALL, fit, new_run, no_outside_clip
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from training import (
    assert_same_training,
    new_optimizer,
    params_of,
    saved,
    set_grads,
    snapshot,
    train,
)

from evenstep.torch import AdamW, GradScaler, Prodigy

pytestmark = [no_outside_clip, pytest.mark.filterwarnings("ignore:torch.distributed is")]


def spike(optimizer, scale=10):
    """Returns whether it was skipped."""
    before = int(optimizer.skipped_steps)
    set_grads(optimizer, 0, scale)
    optimizer.step()
    return int(optimizer.skipped_steps) > before


def settled(device="cpu", steps=20, rule=AdamW, **options):
    optimizer = new_optimizer(rule, device, skip_spikes=6, **options)
    train(optimizer, steps=range(steps))
    return optimizer


def test_a_spike_is_as_if_it_never_came(device):
    optimizer, twin = settled(device, max_grad_norm=1), settled(device, max_grad_norm=1)
    assert spike(optimizer)
    train(optimizer, twin)
    assert_same_training(optimizer, twin)


def test_the_limit_follows_the_last_128_norms(device):
    optimizer, norms = new_optimizer(AdamW, device, skip_spikes=5.5), []
    for step in range(140):
        train(optimizer, steps=[step])
        norms.append(float(optimizer.grad_norm))
    assert spike(optimizer)
    expected = statistics.fmean(norms[-128:]) + 5.5 * statistics.pstdev(norms[-128:])
    assert optimizer.last_skip().limit == pytest.approx(expected, rel=1e-12)


def through_state_dict(source, target, folder):
    target.load_state_dict(saved(source))
    return target


def through_file(source, target, folder):
    source.save(folder / "file")
    target.load(folder / "file")
    return target


def through_pickle(source, target, folder):
    return copy.deepcopy(source)


def through_torch_distributed(**options):
    def route(source, target, folder):
        how = {"options": StateDictOptions(**options)}
        models = [torch.nn.ParameterList(params_of(each)) for each in (source, target)]
        dcp.save({"o": get_optimizer_state_dict(models[0], source, **how)}, checkpoint_id=folder)
        loaded = {"o": get_optimizer_state_dict(models[1], target, **how)}
        dcp.load(loaded, checkpoint_id=folder)
        set_optimizer_state_dict(models[1], target, loaded["o"], **how)
        return target

    return route


FOLDERS = [through_torch_distributed(flatten_optimizer_state_dict=each) for each in (False, True)]
every_route = pytest.mark.parametrize(
    "route", [through_state_dict, through_file, through_pickle, *FOLDERS]
)


@every_route
@pytest.mark.parametrize("steps", [20, 135])
def test_a_resumed_run_skips_the_same_steps(route, steps, device, tmp_path):
    optimizer = settled(device, steps)
    assert spike(optimizer, 1000)
    resumed = route(optimizer, settled(device, 0), tmp_path)
    for each in (optimizer, resumed):
        train(each)
        assert spike(each)
    assert resumed.last_skip()[1:] == optimizer.last_skip()[1:]


@pytest.mark.parametrize("route", [through_state_dict, through_file, *FOLDERS])
def test_only_one_side_has_the_option(route, tmp_path):
    (tmp_path / "a").mkdir(), (tmp_path / "b").mkdir()
    plain = route(settled(), new_optimizer(AdamW), tmp_path / "a")
    assert not spike(plain)
    plain = new_optimizer(AdamW)
    train(plain)
    assert "evenstep_recent_norms" not in plain.state_dict()["param_groups"][0]
    guarded = route(plain, settled(steps=0), tmp_path / "b")
    assert not spike(guarded)


def test_with_prodigy_through_a_file(tmp_path):
    optimizer = settled(rule=Prodigy)
    assert spike(through_file(optimizer, settled(steps=0, rule=Prodigy), tmp_path))


def test_it_is_an_attribute(device):
    optimizer = settled(device)
    optimizer.skip_spikes = 1000
    assert not spike(optimizer, 2)
    optimizer.skip_spikes = None
    assert not spike(optimizer, 1000)
    optimizer.skip_spikes = 6
    assert spike(optimizer)


def test_a_spike_leaves_the_loss_scale(device):
    optimizer, scaler = new_optimizer(AdamW, device, skip_spikes=6), GradScaler(device, 8.0)
    for step, size in enumerate([1] * 20 + [10, torch.inf]):
        set_grads(optimizer, step, size * scaler.scale(torch.ones((), device=device)))
        scaler.step(optimizer)
        scaler.update()
    assert (int(optimizer.skipped_steps), scaler.get_scale()) == (2, 4)


def test_gradients_on_the_host_are_judged_too(device):
    model, optimizer = run = new_run(ALL, device, lr=1e-5, skip_spikes=6)
    fit(run, steps=range(20))
    model.rare.weight.register_hook(lambda grad: grad * 1000)
    fit(run, steps=[20])
    assert optimizer.last_skip()[:3] == (21, "spike", ["rare.weight"])


def test_step_in_backward_refuses_it():
    with pytest.raises(ValueError, match=r"skip_spikes: .*step_in_backward"):
        new_optimizer(AdamW, skip_spikes=6, step_in_backward=True)
    with pytest.raises(ValueError, match="skip_spikes"):
        new_optimizer(AdamW, skip_spikes=6).step_in_backward = True
    with pytest.raises(ValueError, match="skip_spikes"):
        new_optimizer(AdamW, step_in_backward=True).skip_spikes = 6


@pytest.mark.parametrize("value", [0, -1, float("nan"), float("inf"), True, "6"])
def test_what_is_no_number_of_deviations_is_refused(value):
    with pytest.raises((TypeError, ValueError), match="skip_spikes"):
        new_optimizer(AdamW, skip_spikes=value)


def test_a_group_cannot_have_its_own():
    optimizer = settled()
    optimizer.param_groups[0]["skip_spikes"] = 3
    with pytest.raises(ValueError, match="holds for all groups"):
        optimizer.step()


@pytest.mark.parametrize("norms", [str([1.0] * 129), "[NaN]", "1", "[null]", "[1", 3])
def test_damaged_norms_are_refused(norms):
    optimizer = settled()
    before, checkpoint = snapshot(optimizer), saved(optimizer)
    checkpoint["param_groups"][0]["evenstep_recent_norms"] = norms
    with pytest.raises(ValueError, match="recent_norms"):
        optimizer.load_state_dict(checkpoint)
    torch.testing.assert_close(snapshot(optimizer), before)


def test_a_large_tensor_is_not_blamed_for_want_of_an_earlier_step():
    large, small = (torch.zeros(100, requires_grad=True) for _ in range(2))
    optimizer = AdamW([large, small], skip_spikes=6)

    def names_after(size):
        large.grad, small.grad = torch.full((100,), 10.0), torch.full((100,), size)
        optimizer.step()
        return optimizer.last_skip() and optimizer.last_skip().names

    assert not any(names_after(0.01) for _ in range(20))
    assert names_after(2.0) == [1]
    optimizer.load_state_dict(saved(optimizer))
    assert (names_after(2.0), names_after(50.0)) == ([], [1])


def test_the_checksum_covers_what_steers_later_steps():
    optimizer = settled(rule=Prodigy)
    seen = {optimizer.checksum()}
    assert spike(optimizer)
    seen.add(optimizer.checksum())
    optimizer.param_groups[0]["d"] *= 2
    assert len(seen | {optimizer.checksum()}) == 3

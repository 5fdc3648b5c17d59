"""A load leaves the old state or the new one, whatever interrupts it."""

import copy
import itertools
import signal
import sys
import weakref
from unittest import mock

import pytest
import torch
from formats import SMALL, every_advised_format, trained_in
from torch.distributed.checkpoint.state_dict import (
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from training import assert_identical, params_of, saved, snapshot, spoil_last_grad, train

from evenstep.torch._state import param_state, swap


def old_and_checkpoint(device="cpu", shapes=None):
    old = trained_in(SMALL, device, shapes=shapes)
    new = trained_in(SMALL, device, shapes=shapes, lr=0.5, skip_nonfinite=True)
    spoil_last_grad(new)
    new.step()
    train(new)
    return old, saved(new, "cpu")


def contents(optimizer):
    dictionary = saved(optimizer)
    return [dictionary["state"], dictionary["param_groups"][0]["lr"], int(optimizer.skipped_steps)]


def interrupt_at_line(number, action):
    """Sends a real SIGINT before that line of the library. Returns whether there was one."""
    lines = itertools.count()

    def trace(frame, event, _):
        if event == "line" and next(lines) == number:
            signal.raise_signal(signal.SIGINT)
        return trace if "evenstep/torch/_" in frame.f_code.co_filename else None

    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    assert next(lines) <= number, "Ctrl-C was swallowed"
    return False


@pytest.mark.parametrize("free_bytes", [2**60, 0], ids=["beside", "in its place"])
def test_ctrl_c_anywhere_in_a_load(free_bytes):
    original, checkpoint = old_and_checkpoint(shapes=[(2, 32)])
    old, new = contents(original), [checkpoint["state"], 0.5, 1]
    handler, outcomes = signal.getsignal(signal.SIGINT), set()
    for line in itertools.count(0, 3):
        optimizer = copy.deepcopy(original)
        with mock.patch.object(swap._core, "host_bytes_available", return_value=free_bytes):
            if not interrupt_at_line(line, lambda o=optimizer: o.load_state_dict(checkpoint)):
                break
        is_new = int(optimizer.skipped_steps) == 1
        assert_identical(contents(optimizer), new if is_new else old)
        assert signal.getsignal(signal.SIGINT) is handler
        outcomes.add(is_new)
    assert outcomes == {False, True}


def test_ctrl_c_in_a_step_that_converts_the_state_loses_none():
    original = trained_in(SMALL, shapes=[(2, 32)])
    original.param_groups[0]["moments"] = "f32"
    for line in itertools.count(0, 3):
        optimizer = copy.deepcopy(original)
        if not interrupt_at_line(line, optimizer.step):
            break
        train(optimizer, steps=[3])
        assert snapshot(optimizer)[0]["step"] in (4, 5)


def failing(error, calls):
    """Building the state of a parameter fails in these calls."""
    numbers, real = itertools.count(), param_state.conform

    def conform(*args, **kwargs):
        if next(numbers) in calls:
            raise error()
        return real(*args, **kwargs)

    return mock.patch.object(param_state, "conform", conform)


def test_a_failure_beside_the_old_state_leaves_it(device):
    optimizer, checkpoint = old_and_checkpoint(device)
    before = contents(optimizer)
    with failing(RuntimeError, [2]), pytest.raises(RuntimeError):
        optimizer.load_state_dict(checkpoint)
    assert_identical(contents(optimizer), before)


@pytest.mark.parametrize("error", [MemoryError, torch.OutOfMemoryError])
def test_without_memory_for_both_the_old_state_goes_first(device, error):
    optimizer, checkpoint = old_and_checkpoint(device)
    old = weakref.ref(optimizer.state[params_of(optimizer)[0]]["remainder"])
    with failing(error, range(2, 4)), pytest.raises(error, match="now has no state"):
        optimizer.load_state_dict(checkpoint)
    assert (old(), optimizer.state) == (None, {})
    train(optimizer)
    with failing(error, [2]):
        optimizer.load_state_dict(checkpoint)
    assert_identical(contents(optimizer), [checkpoint["state"], 0.5, 1])


def test_the_old_tensors_are_never_written(device):
    optimizer, checkpoint = old_and_checkpoint(device)
    held = optimizer.state_dict()["state"]
    before = copy.deepcopy(held)
    optimizer.load_state_dict(checkpoint)
    train(optimizer)
    assert_identical(held, before)


def addresses(optimizer):
    return sorted(each.data_ptr() for state in optimizer.state.values() for each in state.values())


@every_advised_format
@pytest.mark.parametrize("offload", [False, True])
def test_loading_its_own_tensors_copies_nothing(device, form, offload):
    optimizer = trained_in(form, device, offload=offload)
    optimizer.state[params_of(optimizer)[0]]["mine"] = torch.ones(3, device=device)
    before, model = addresses(optimizer), torch.nn.ParameterList(params_of(optimizer))
    optimizer.load_state_dict(optimizer.state_dict())
    set_optimizer_state_dict(model, optimizer, get_optimizer_state_dict(model, optimizer))
    assert addresses(optimizer) == before


def test_one_of_its_own_tensors_in_two_places_is_copied():
    optimizer = trained_in(SMALL, shapes=[(2, 32)] * 2)
    checkpoint = optimizer.state_dict()
    checkpoint["state"][1] = checkpoint["state"][0]
    optimizer.load_state_dict(checkpoint)
    assert len(set(addresses(optimizer))) == len(addresses(optimizer))

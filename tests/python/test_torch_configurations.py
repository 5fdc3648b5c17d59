"""Our optimizers follow torch.optim over the configurations that PyTorch tests itself with."""

import copy

import pytest
import torch
from oracles import ORACLES, every_torch_rule
from training import assert_follows, new_params, train


@pytest.fixture(scope="module")
def torch_test_cases():
    pytest.importorskip("expecttest")
    # The import freezes the flags of torch.backends, which other tests in this process may set.
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_optimizers import optim_db
    return {cases.optim_cls: cases for cases in optim_db}


def as_numbers(value):
    if isinstance(value, tuple):
        return tuple(map(as_numbers, value))
    return value.item() if isinstance(value, torch.Tensor) else value


@every_torch_rule
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_configurations(torch_test_cases, device, rule, dtype):
    # The GPU's list is the longer one, and we take all of it on a CPU too.
    for case in torch_test_cases[ORACLES[rule]].optim_inputs_func(device="cuda"):
        print(case.desc)  # shown on failure
        # With tensors or `capturable`, torch works out the step's scalars in f32.
        plain = {key: as_numbers(value) for key, value in case.kwargs.items()}
        plain.pop("capturable", None)
        oracle = ORACLES[rule](new_params(device, dtype), **plain)
        ours = rule(new_params(device, dtype), **copy.deepcopy(case.kwargs))
        train(ours, oracle, steps=range(8))
        assert_follows(ours, oracle)

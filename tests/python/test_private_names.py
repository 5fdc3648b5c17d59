"""PyTorch's private names stand in one module, which copes if one of them goes."""

import ast
import importlib
from pathlib import Path

import pytest
import torch
from modes import assert_same_runs, every_taking_mode, fit, new_twins, no_outside_clip
from training import assert_identical, new_optimizer, train

import evenstep
from evenstep.torch import AdamW, _private

SOURCES = sorted(Path(evenstep.__file__).parent.rglob("*.py"))
OF_NAMED_TUPLES = {"_replace", "_asdict", "_fields"}


def nodes_of(path):
    return ast.walk(ast.parse(path.read_text(encoding="utf-8")))


def defined(node):
    if isinstance(node, ast.FunctionDef):
        return node.name
    if isinstance(getattr(node, "ctx", None), ast.Store):
        return getattr(node, "attr", None) or getattr(node, "id", None)
    return None


def used(node):
    if isinstance(node, ast.ImportFrom) and node.module.startswith("torch"):
        return [*node.module.split("."), *(alias.name for alias in node.names)]
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("getattr", "hasattr"):
        return [str(getattr(node.args[1], "value", ""))]
    return [node.attr] if isinstance(node, ast.Attribute) else []


def test_no_other_module_uses_one():
    ours = {defined(node) for path in SOURCES for node in nodes_of(path)} | OF_NAMED_TUPLES
    found = {
        f"{path.name}: {name}"
        for path in SOURCES
        if path.name not in ("_private.py", "transformers.py")
        for node in nodes_of(path)
        for name in used(node)
        if name.startswith("_") and not name.startswith("__") and name not in ours
    }
    assert found == set()


def test_this_pytorch_has_those_that_are_only_looked_for():
    zero = importlib.import_module(_private.ZERO_MODULE).ZeroRedundancyOptimizer
    assert all(hasattr(zero, name) for name in _private.ZERO_RUNNING_A_CLOSURE)
    assert _private.backward_id is torch._C._current_graph_task_id
    assert _private.copy_all is torch._foreach_copy_
    assert not _private.is_step_observed(new_optimizer(AdamW))


def test_without_its_lists_of_hooks_torchs_wrapper_runs():
    assert _private.is_step_observed(object())


def test_the_public_copy_does_the_same():
    targets, sources = [torch.zeros(2), torch.zeros(3)], [torch.rand(2), torch.rand(3)]
    _private._copy_one_by_one(targets, sources)
    assert_identical(targets, sources)


@pytest.mark.cuda
def test_the_public_stream_is_the_same():
    with torch.cuda.stream(torch.cuda.Stream()):
        assert _private._public_stream(0) == _private.current_stream(0) != 0


def test_a_name_without_a_substitute_is_asked_for():
    optimizer = new_optimizer(AdamW)
    train(optimizer)
    del optimizer._optimizer_state_dict_pre_hooks
    with pytest.raises(RuntimeError, match="state_dict: evenstep needs _optimizer_state_dict_pre"):
        optimizer.state_dict()


@no_outside_clip
@every_taking_mode
def test_without_the_end_of_backward_each_gradient_is_a_bucket(mode, monkeypatch):
    monkeypatch.setattr(_private, "backward_id", lambda: -1)
    twins = new_twins(mode)
    fit(*twins, passes=2)
    assert_same_runs(*twins)

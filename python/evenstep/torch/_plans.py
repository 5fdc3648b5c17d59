"""An optimizer's plans, one for each device, and a step over them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from evenstep import _blas, _core
from evenstep.torch import _formats, _state
from evenstep.torch._totals import Totals
from evenstep.torch._types import Group, Hyper, Member, Rule, State, StepOptions

_CPU = (0, 0)


def named_params(groups: list[Group], start: int = 0) -> Iterator[tuple[int, Tensor, str]]:
    """Each parameter, with its group's index and a name for messages."""
    for index, group in enumerate(groups[start:], start):
        names = group.get("param_names", ())
        for place, param in enumerate(group["params"]):
            name = names[place] if place < len(names) else f"parameter {place} of group {index}"
            yield index, param, name


def check_hypers(hypers: list[Hyper]) -> None:
    _core.Plan(_CPU, 0, hypers, [], {}, Tensor.is_neg, 0)


def _stream(device: tuple[int, int]) -> int:
    # The public torch.cuda.current_stream builds an object, which takes longer than our launch.
    return torch._C._cuda_getCurrentRawStream(device[1]) if device[0] else 0


def _roots(groups: list[Group], state: dict[Tensor, State]) -> list[object]:
    return [state, *(group["params"] for group in groups)]


def _layout(groups: list[Group], hypers: list[Hyper]) -> list[tuple[Any, ...]]:
    """What decides the state, and so cannot change within a plan."""
    return [
        (
            hyper.rule,
            hyper.moments,
            hyper.flatten,
            group["weights"],
            group["moments"],
            group["seed"],
        )
        for group, hyper in zip(groups, hypers, strict=True)
    ]


class _DevicePlan(NamedTuple):
    plan: _core.Plan
    device: tuple[int, int]
    params: tuple[Tensor, ...]
    totals: dict[str, Tensor]


def _plan_device(
    device: torch.device,
    hypers: list[Hyper],
    members: list[Member],
    totals: dict[str, Tensor],
    workspace_limit: int,
) -> _DevicePlan:
    pair = (1, device.index) if device.type == "cuda" else _CPU
    if any(hyper.rule == Rule.MUON for hyper in hypers):
        _blas.preload(pair != _CPU)
    arguments = (pair, _stream(pair), hypers, members, totals, Tensor.is_neg, workspace_limit)
    try:
        plan = _core.Plan(*arguments)
    except MemoryError:
        torch.cuda.empty_cache()  # the library allocates beside torch, whose cache may hold all
        plan = _core.Plan(*arguments)
    return _DevicePlan(plan, pair, tuple(member.weight for member in members), totals)


def _enlist(
    groups: list[Group], hypers: list[Hyper], state: dict[Tensor, State]
) -> tuple[list[Member], dict[Tensor, State], list[Tensor]]:
    """The parameters that have state or a gradient, their conformed state, and all the others."""
    members, states, idle = [], {}, []
    for place, (index, param, name) in enumerate(named_params(groups)):
        old = state.get(param, {})
        if param.grad is None and "step" not in old:
            idle.append(param)
            continue
        _state.check_param(param, name)
        if param.data_ptr() % param.element_size():  # mapped from an older safetensors file
            param.data = param.data.clone()
        storage = _formats.choose(param, groups[index], hypers[index], name)
        _state.check(old, param, storage, name, loading=False)
        new = states[param] = _state.conform(old, param, storage, copy=False)
        weights = _formats.WEIGHT_FORMATS.index(storage.weights)
        moments = _formats.MOMENT_FORMATS.index(storage.moments)
        lent = {key: new[key] for key in storage.keys}
        members.append(Member(param, name, place, index, weights, moments, lent))
    return members, states, idle


class Plans:
    """Building them changes no value, and no state unless it succeeds."""

    def __init__(
        self,
        groups: list[Group],
        hypers: list[Hyper],
        state: dict[Tensor, State],
        totals: Totals,
        workspace_limit: int,
    ) -> None:
        for group in groups:
            _formats.check_options(group)
            if not isinstance(group["params"], list):  # the watch looks into lists only
                group["params"] = list(group["params"])
        members, states, idle = _enlist(groups, hypers, state)
        # GPUs come first: they work while the CPU does, and the first holds the totals that count.
        devices = sorted(
            {m.weight.device for m in members}, key=lambda d: (d.type == "cpu", d.index)
        )
        sets = totals.spread(devices or [totals.main["grad_norm"].device])
        self._plans = [
            _plan_device(
                device,
                hypers,
                [m for m in members if m.weight.device == device],
                own,
                workspace_limit,
            )
            for device, own in sets.items()
        ]
        self.on_gpu = self._plans[0].device != _CPU

        totals.adopt(sets)
        for param, new in states.items():
            state[param].clear()
            state[param].update(new)
        self._layout = _layout(groups, hypers)
        # PyTorch describes a tensor in half the time while a second C++ reference to it exists.
        # Only the counts are small enough to be kept alive for that.
        self._references = [to_dlpack(member.state["step"]) for member in members]
        self._watch = _core.Watch(
            _roots(groups, state),
            tuple(state.values()),
            tuple(tensor for m in members for tensor in (m.weight, *m.state.values())),
            tuple(idle),
        )

    def step(
        self,
        groups: list[Group],
        hypers: list[Hyper],
        state: dict[Tensor, State],
        options: StepOptions,
    ) -> bool:
        """Returns False, having changed nothing, if these plans no longer fit."""
        if self._layout != _layout(groups, hypers):
            return False
        updated: list[Tensor] = []
        try:
            for each in self._plans:
                each.plan.bind(_stream(each.device), hypers, options, each.params, updated)
        except (TypeError, ValueError):
            if self._watch.unchanged(_roots(groups, state)):
                raise
            return False
        # Measuring touches no weight or state, so the GPU can do it while we look at those.
        if options.measures:
            self._measure()
        if not self._watch.unchanged(_roots(groups, state)):
            return False
        for each in self._plans:
            each.plan.apply()
        torch.autograd.graph.increment_version(updated)
        return True

    def _measure(self) -> None:
        for each in self._plans:
            each.plan.measure()
        first = self._plans[0].totals["sum_squares"]
        for each in self._plans[1:]:
            first.add_(each.totals["sum_squares"].to(first.device))
        for each in self._plans[1:]:
            each.totals["sum_squares"].copy_(first)

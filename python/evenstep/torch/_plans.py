"""An optimizer's plans, one for each device, and a step over them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from evenstep import _core
from evenstep.torch import _formats, _shards, _state
from evenstep.torch._device_plan import DevicePlan
from evenstep.torch._interrupts import uninterrupted
from evenstep.torch._members import Enlisted, enlist, named_params
from evenstep.torch._offload import OffloadPlan
from evenstep.torch._ranks import Ranks
from evenstep.torch._totals import Totals
from evenstep.torch._types import Group, Hyper, Settings, State, StepOptions
from evenstep.torch._whole_matrices import WholeMatrices


def _roots(groups: list[Group], state: dict[Tensor, State]) -> list[object]:
    return [state, *(group["params"] for group in groups)]


def _layout(groups: list[Group], hypers: list[Hyper], settings: Settings) -> list[tuple[Any, ...]]:
    """What decides the state, or is checked only when planning."""
    return [(settings.offload, settings.norm_process_group, settings.workspace_limit)] + [
        (each.rule, each.moments, each.flatten, group["weights"], group["moments"], group["seed"])
        for group, each in zip(groups, hypers, strict=True)
    ]


class _Part(NamedTuple):
    plan: DevicePlan | OffloadPlan
    params: tuple[Tensor, ...]
    sharded: bool
    sum_squares: Tensor


def _plan_device(
    device: torch.device,
    hypers: list[Hyper],
    enlisted: list[Enlisted],
    totals: dict[str, Tensor],
    settings: Settings,
) -> _Part:
    members = [each.member for each in enlisted if each.member.weight.device == device]
    params = tuple(each.param for each in enlisted if each.member.weight.device == device)
    plan = (
        OffloadPlan(device, hypers, members, totals)
        if settings.offload and members and device.type != "cpu"
        else DevicePlan(device, hypers, members, totals, settings.workspace_limit)
    )
    return _Part(plan, params, any(map(_shards.is_sharded, params)), totals["sum_squares"])


def _plan_cut_matrices(
    hypers: list[Hyper], enlisted: list[Enlisted], settings: Settings
) -> list[WholeMatrices]:
    by_mesh: dict[object, list[Enlisted]] = {}
    for each in sorted(
        enlisted, key=lambda each: each.member.name
    ):  # ranks may list them otherwise
        if each.member.direction is not None:
            by_mesh.setdefault(each.param.device_mesh, []).append(each)
    return [
        WholeMatrices(
            [each.param for each in cut],
            [each.member for each in cut],
            hypers,
            settings.workspace_limit,
        )
        for cut in by_mesh.values()
    ]


class Plans:
    """Building them changes no value, and no state unless it succeeds.

    One rank may have to build them anew while the others don't, so that involves no collective.
    """

    def __init__(
        self,
        groups: list[Group],
        hypers: list[Hyper],
        state: dict[Tensor, State],
        totals: Totals,
        settings: Settings,
        options: StepOptions,
    ) -> None:
        for group in groups:
            _formats.check_options(group)
            if not isinstance(group["params"], list):  # the watch looks into lists only
                group["params"] = list(group["params"])
        self._ranks = Ranks([p for group in groups for p in group["params"]], settings)
        enlisted, idle = enlist(groups, hypers, state, self._ranks, settings.offload)
        # GPUs come first: they work while the CPU does, and the first holds the totals that count.
        devices = sorted(
            {each.member.weight.device for each in enlisted},
            key=lambda device: (device.type == "cpu", device.index),
        )
        sets = totals.spread(devices or [totals.main["grad_norm"].device])
        self._parts = [
            _plan_device(device, hypers, enlisted, own, settings) for device, own in sets.items()
        ]
        self._cut_matrices = _plan_cut_matrices(hypers, enlisted, settings)
        self.on_gpu = self._parts[0].sum_squares.is_cuda
        self._bind(hypers, options)  # a step that is refused must leave the state as it was

        with uninterrupted():
            totals.adopt(sets)
            for each in enlisted:
                state[each.param].clear()
                state[each.param].update(each.state)
        self._totals = sets  # a captured graph writes them, even after a load has brought others
        self._settings = settings
        self._layout = _layout(groups, hypers, settings)
        # PyTorch describes a tensor in half the time while a second C++ reference to it exists.
        # Only the counts are small enough to be kept alive for that.
        self._references = [to_dlpack(each.state["step"]) for each in enlisted]
        self._watch = _core.Watch(
            _roots(groups, state),
            tuple(state.values()),
            tuple(
                tensor
                for each in enlisted
                for tensor in (each.param, *(each.state[key] for key in each.member.state))
            ),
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
        if self._layout != _layout(groups, hypers, self._settings):
            return False
        try:
            updated = self._bind(hypers, options)
        except (TypeError, ValueError):
            if not self._watch.unchanged(_roots(groups, state)):
                return False
            for _, param, name in named_params(groups):  # the extension knows no names
                _state.check_grad(param, name)
            raise
        # One rank's flag reaches the others as an infinite sum.
        measures = options.measures or (options.found_inf is not None and self._ranks.are_several)
        # Measuring touches no weight or state, so the GPU can do it while we look at those.
        if measures:
            for part in self._parts:
                part.plan.measure()
        if not self._watch.unchanged(_roots(groups, state)):
            return False
        if measures:
            self._share_sum()
        if lacking := {p for each in self._cut_matrices for p in each.lacking_a_gradient()}:
            zeros = {param: torch.zeros_like(_shards.local(param)) for param in lacking}
            updated = self._bind(hypers, options, zeros)
        for part in self._parts:
            part.plan.apply(measures)
        if self._cut_matrices:
            self._finish_cut_matrices(hypers)
        torch.autograd.graph.increment_version(updated)
        return True

    def _bind(
        self, hypers: list[Hyper], options: StepOptions, instead: dict[Tensor, Tensor] | None = None
    ) -> list[Tensor]:
        updated: list[Tensor] = []
        for plan, params, sharded, _ in self._parts:
            grads = _shards.local_grads(params) if sharded else None
            if instead and grads:
                grads = [instead.get(p, grad) for p, grad in zip(params, grads, strict=True)]
            updated += plan.bind(hypers, options, params, grads)
        return updated

    def _share_sum(self) -> None:
        first, *others = (part.sum_squares for part in self._parts)
        for other in others:
            first.add_(other.to(first.device))
        self._ranks.add_up(first)
        for other in others:
            other.copy_(first)

    def _finish_cut_matrices(self, hypers: list[Hyper]) -> None:
        try:
            for matrices in self._cut_matrices:
                matrices.orthogonalise(hypers)
        except BaseException:
            self._layout = []  # these plans would wait forever for the rest of the step
            raise
        for part in self._parts:
            assert isinstance(part.plan, DevicePlan)  # Muon is never offloaded
            part.plan.finish()

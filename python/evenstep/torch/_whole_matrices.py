"""Muon for matrices that are cut across ranks.

Each rank advances the momentum of its own shards. Each matrix has an owner, who gathers its
direction, orthogonalises it, and hands every rank its part. That takes two all-to-alls a step.
"""

import math
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from evenstep.torch import _ranks, _shards
from evenstep.torch._device_plan import DevicePlan
from evenstep.torch._types import Hyper, Member, Rule, StepOptions

_UNMEASURED = StepOptions(None, False, None, None)


def is_cut(param: Tensor, hyper: Hyper) -> bool:
    """A stack that is cut only between its matrices needs no other rank."""
    is_stack = hyper.is_stack(param)
    cuts = _shards.cuts(param)
    return hyper.rule == Rule.MUON and any(cut.dim > 0 or not is_stack for cut in cuts)


def _owners(params: list[Any], ranks: int) -> list[int]:
    """The costliest first, each to the rank with the least work so far."""
    costs = [p.numel() * min(p.shape[0], math.prod(p.shape[1:])) for p in params]
    loads, owners = [0] * ranks, [0] * len(params)
    for index in sorted(range(len(params)), key=lambda i: -costs[i]):
        owners[index] = loads.index(min(loads))
        loads[owners[index]] += costs[index]
    return owners


def _orthogonalising(hypers: list[Hyper]) -> list[Hyper]:
    """With these, a step turns a weight of zero into the orthogonalised gradient."""
    return [hyper._replace(lr=1.0, weight_decay=0.0, maximize=True, momentum=0) for hyper in hypers]


class _Route(NamedTuple):
    """What passes between this rank and one other, in each direction of travel."""

    directions: list[Tensor]  # ours, of the other's matrices
    boxes: list[tuple[int, tuple[slice, ...]]]  # the other's, within our matrices


class WholeMatrices:
    """For the cut parameters of one mesh, in the same order on all its ranks."""

    def __init__(
        self, params: list[Any], members: list[Member], hypers: list[Hyper], workspace_limit: int
    ) -> None:
        mesh = params[0].device_mesh
        self._group = _ranks.mesh_group(mesh)
        self._device = _ranks.transport(self._group, members[0].weight.device)
        ranks = dist.get_process_group_ranks(self._group)
        places = [(mesh.mesh == rank).nonzero()[0].tolist() for rank in ranks]
        me = ranks.index(dist.get_rank())
        self._params = params
        self._all_present = torch.ones(len(params), dtype=torch.uint8, device=self._device)

        self._gather = [_Route([], []) for _ in ranks]
        self._scatter = [_Route([], []) for _ in ranks]
        owned: list[Member] = []
        for param, member, owner in zip(params, members, _owners(params, len(ranks)), strict=True):
            assert member.direction is not None
            # Of replicas, the owner hears only those beside it, but it answers all.
            cut = {mesh_dim for mesh_dim, _ in _shards.cuts(param)}
            heard = [
                all(at == places[owner][d] for d, at in enumerate(place) if d not in cut)
                for place in places
            ]
            self._scatter[owner].directions.append(member.direction)
            if heard[me]:
                self._gather[owner].directions.append(member.direction)
            if owner != me:
                continue
            for rank, place in enumerate(places):
                part = (len(owned), _shards.box(param, param.shape, place))
                self._scatter[rank].boxes.append(part)
                if heard[rank]:
                    self._gather[rank].boxes.append(part)
            result = torch.empty(param.shape, dtype=torch.float32, device=self._device)
            owned.append(Member(result, member.name, member.group, 0, 0, {}))
        self._results = tuple(member.weight for member in owned)
        self._plan = DevicePlan(self._device, _orthogonalising(hypers), owned, {}, workspace_limit)

    def lacking_a_gradient(self) -> list[Tensor]:
        """The matrices that have one on other ranks only. No rank waits that has all of its own."""
        present = [param.grad is not None for param in self._params]
        own = self._all_present if all(present) else self._all_present.new_tensor(present)
        everyones = [torch.empty_like(own) for _ in self._gather]
        dist.all_gather(everyones, own, self._group)
        if all(present):
            return []
        lacking = (torch.stack(everyones).amax(0) > own).tolist()
        return [param for param, lacks in zip(self._params, lacking, strict=True) if lacks]

    def _exchange(self, outgoing: list[list[Tensor]], incoming: list[list[Tensor]]) -> None:
        def sizes(by_rank: list[list[Tensor]]) -> list[int]:
            return [sum(part.numel() for part in parts) for parts in by_rank]

        def buffer(by_rank: list[list[Tensor]]) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
            parts = [part for parts in by_rank for part in parts]
            flat = torch.empty(sum(sizes(by_rank)), dtype=torch.float32, device=self._device)
            places = flat.split_with_sizes([part.numel() for part in parts])
            return flat, [
                (at.view(part.shape), part) for at, part in zip(places, parts, strict=False)
            ]

        sent, packing = buffer(outgoing)
        received, unpacking = buffer(incoming)
        for place, part in packing:
            place.copy_(part)
        dist.all_to_all_single(received, sent, sizes(incoming), sizes(outgoing), self._group)
        for place, part in unpacking:
            part.copy_(place)

    @torch.no_grad()
    def orthogonalise(self, hypers: list[Hyper]) -> None:
        """Replaces each member's direction."""
        wholes = [torch.empty_like(result) for result in self._results]
        self._exchange(
            [route.directions for route in self._gather],
            [[wholes[index][box] for index, box in route.boxes] for route in self._gather],
        )
        for result in self._results:
            result.zero_()
        self._plan.bind(_orthogonalising(hypers), _UNMEASURED, self._results, [*wholes])
        self._plan.apply(False)
        del wholes
        self._exchange(
            [[self._results[index][box] for index, box in route.boxes] for route in self._scatter],
            [route.directions for route in self._scatter],
        )

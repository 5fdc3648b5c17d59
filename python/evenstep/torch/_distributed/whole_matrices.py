"""Muon for matrices that are cut across ranks.

Each rank advances the momentum of its own shards. Each matrix has an owner, who gathers its
direction, orthogonalises it, and hands every rank its part. That takes two all-to-alls a step.
NorMuon's means of the rows travel there and back with it.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from evenstep import _core
from evenstep.torch import _devices, _schema
from evenstep.torch._distributed import shards
from evenstep.torch._distributed.ranks import mesh_group, transport
from evenstep.torch._schema import ROW_MEANS, Shape
from evenstep.torch._types import Hyper, ParamDesc


def is_cut(param: Tensor, hyper: Hyper) -> bool:
    """A stack that is cut only between its matrices needs no other rank."""
    if not hyper.takes_matrices or not (cuts := shards.cuts(param)):
        return False
    return any(cut.dim >= _schema.row_dim(param, hyper) for cut in cuts)


def _owners(params: list[Any], ranks: int) -> list[int]:
    """The costliest first, each to the rank with the least work so far."""
    costs = [p.numel() * min(p.shape[0], math.prod(p.shape[1:])) for p in params]
    loads, owners = [0] * ranks, [0] * len(params)
    for index in sorted(range(len(params)), key=lambda i: -costs[i]):
        owners[index] = loads.index(min(loads))
        loads[owners[index]] += costs[index]
    return owners


class _Route(NamedTuple):
    """What passes between this rank and one other, in each direction of travel."""

    directions: list[Tensor]  # ours, of the other's matrices
    boxes: list[tuple[int, int, tuple[slice, ...]]]  # the other's, within our matrices or means


class WholeMatrices:
    """For the cut parameters of one mesh, in the same order on all its ranks."""

    def __init__(
        self, params: list[Any], descs: list[ParamDesc], hypers: list[Hyper], workspace_limit: int
    ) -> None:
        mesh = params[0].device_mesh
        self._group = mesh_group(mesh)
        self._device = transport(self._group, descs[0].weight.device)
        ranks = dist.get_process_group_ranks(self._group)
        places = [(mesh.mesh == rank).nonzero()[0].tolist() for rank in ranks]
        me = ranks.index(dist.get_rank())
        self.params = params
        self._all_present = torch.ones(len(params), dtype=torch.uint8, device=self._device)

        self._gather = [_Route([], []) for _ in ranks]
        self._scatter = [_Route([], []) for _ in ranks]
        self._workspace_limit = workspace_limit
        self._owned: list[tuple[Shape, int, int, Shape]] = []  # shape, group, row_dim, matrices
        self._descs = descs
        for param, desc, owner in zip(params, descs, _owners(params, len(ranks)), strict=True):
            assert desc.direction is not None
            # Of replicas, the owner hears only those beside it, but it answers all.
            cut = {mesh_dim for mesh_dim, _ in shards.cuts(param)}
            heard = [
                all(at == places[owner][d] for d, at in enumerate(place) if d not in cut)
                for place in places
            ]
            means = desc.state.get(ROW_MEANS)
            travelling = [desc.direction] if means is None else [desc.direction, means]
            self._scatter[owner].directions.extend(travelling)
            if heard[me]:
                self._gather[owner].directions.extend(travelling)
            if owner != me:
                continue
            for rank, place in enumerate(places):
                box = shards.box(param, param.shape, place)
                parts = [(len(self._owned), i, box[: x.ndim]) for i, x in enumerate(travelling)]
                self._scatter[rank].boxes.extend(parts)
                if heard[rank]:
                    self._gather[rank].boxes.extend(parts)
            hyper = hypers[desc.group]
            found = _schema.row_dim(param, hyper), _schema.matrices(param, hyper)
            self._owned.append((param.shape, desc.group, *found))

    def lacking_a_gradient(self, has_grad: Callable[[Tensor], bool]) -> list[Tensor]:
        """The matrices that have one on other ranks only. No rank waits that has all of its own."""
        present = [has_grad(param) for param in self.params]
        for desc, has in zip(self._descs, present, strict=True):
            if not has and ROW_MEANS in desc.state and desc.direction is not None:
                desc.direction.zero_()  # the last step's would advance the means again
        own = self._all_present if all(present) else self._all_present.new_tensor(present)
        everyones = [torch.empty_like(own) for _ in self._gather]
        dist.all_gather(everyones, own, self._group)
        if all(present):
            return []
        lacking = (torch.stack(everyones).amax(0) > own).tolist()
        return [param for param, lacks in zip(self.params, lacking, strict=True) if lacks]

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

    def _new_stacks(self) -> tuple[dict[Shape, tuple[Tensor, Tensor]], list[tuple[Tensor, Tensor]]]:
        """Matrices and the means of their rows: for each group and shape of matrix, and each owned
        parameter's part of those."""
        counts: dict[Shape, list[int]] = {}
        for _, group, _, (count, *sides) in self._owned:
            counts.setdefault((group, *sides), []).append(count)
        stacks, parts = {}, {}
        for key, each in counts.items():
            matrices = torch.empty((sum(each), *key[1:]), dtype=torch.float32, device=self._device)
            stacks[key] = matrices, matrices.new_empty(matrices.shape[:2])
            parts[key] = zip(*(whole.split_with_sizes(each) for whole in stacks[key]), strict=True)
        wholes = []
        for shape, group, row_dim, (_, *sides) in self._owned:
            matrices, means = next(parts[(group, *sides)])
            wholes.append((matrices.view(shape), means.view(shape[: row_dim + 1])))
        return stacks, wholes

    def _orthogonalise_stack(self, stack: Tensor, means: Tensor, hyper: Hyper) -> None:
        split = hyper.options["split"] or (stack.shape[1],)
        options = hyper.options | {"flatten": False, "split": ()}
        limit = _devices.workspace_limit(self._device, self._workspace_limit)
        parts = (whole.split_with_sizes(split, 1) for whole in (stack, means))
        for part, part_means in zip(*parts, strict=True):
            each = _core.orthogonalize_bytes(_devices.pair(self._device), *part.shape[1:])
            workspace = _devices.new_workspace(
                self._device, max(each, min(each * len(part), limit))
            )
            dense_means = part_means.contiguous()
            _core.orthogonalize(part, workspace, dense_means, ("muon", options))
            part_means.copy_(dense_means)

    @torch.no_grad()
    def orthogonalise(self, hypers: list[Hyper]) -> None:
        """Replaces each desc's direction."""
        stacks, wholes = self._new_stacks()
        self._exchange(
            [route.directions for route in self._gather],
            [[wholes[n][i][box] for n, i, box in route.boxes] for route in self._gather],
        )
        for (group, *_), (stack, means) in stacks.items():
            self._orthogonalise_stack(stack, means, hypers[group])
        self._exchange(
            [[wholes[n][i][box] for n, i, box in route.boxes] for route in self._scatter],
            [route.directions for route in self._scatter],
        )

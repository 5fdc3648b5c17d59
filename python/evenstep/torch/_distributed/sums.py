"""The sums over a tensor, its rows or its columns that its shards add up within a step."""

from collections import defaultdict
from collections.abc import Container, Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from evenstep.torch import _private, _schema
from evenstep.torch._distributed import shards, whole_matrices
from evenstep.torch._distributed.ranks import transport
from evenstep.torch._types import Hyper, ParamDesc

GAPS = range(3)  # as evs_gap: rows, columns, the tensor


def _mesh_dims(param: Any, gap: int) -> list[int]:
    """Along which other ranks hold parts of the same rows, columns or tensor."""
    return [
        cut.mesh_dim
        for cut in shards.cuts(param)
        if param.device_mesh.size(cut.mesh_dim) > 1 and gap in (param.ndim - 1 - cut.dim, GAPS[-1])
    ]


def are_shared(param: Tensor, hyper: Hyper) -> bool:
    return (
        bool(_mesh_dims(param, GAPS[-1]))
        and not hyper.takes_matrices
        and any(_schema.sums(shards.local(param), hyper))
    )


def needs_all_ranks(param: Tensor, hyper: Hyper) -> bool:
    """Then each of them takes part in its update, even without a gradient."""
    return shards.is_sharded(param) and (
        whole_matrices.is_cut(param, hyper) or are_shared(param, hyper)
    )


def new_sums(param: Tensor, hyper: Hyper) -> tuple[Tensor | None, ...]:
    if not shards.is_sharded(param) or not are_shared(param, hyper):
        return (None,) * len(GAPS)
    weight = shards.local(param)
    return tuple(
        torch.zeros(size, dtype=torch.float64, device=weight.device)
        if size and _mesh_dims(param, gap)
        else None
        for gap, size in zip(GAPS, _schema.sums(weight, hyper), strict=True)
    )


class SharedSums:
    """Those of one device. Each gap takes one all-reduce for each dimension of a mesh."""

    def __init__(self, placed: Iterable[tuple[int, Any, ParamDesc]]) -> None:
        self._by_gap: list[dict[Any, dict[int, Tensor]]] = [defaultdict(dict) for _ in GAPS]
        self.params: list[Tensor] = []
        sharing = (each for each in placed if each[2].sums[-1] is not None)
        for place, param, desc in sorted(sharing, key=lambda each: each[2].name):  # as on all ranks
            self.params.append(param)
            for gap, sums in zip(GAPS, desc.sums, strict=True):
                for mesh_dim in _mesh_dims(param, gap) if sums is not None else ():
                    assert sums is not None
                    self._by_gap[gap][param.device_mesh.get_group(mesh_dim)][place] = sums

    def add_up(self, gap: int, places: Container[int] | None) -> None:
        """Of these places, or of all."""
        for group, own in self._by_gap[gap].items():
            if parts := [sums for place, sums in own.items() if places is None or place in places]:
                flat = torch.cat(parts).to(transport(group, parts[0].device))
                dist.all_reduce(flat, group=group)
                _private.copy_all(parts, list(torch.split(flat, [len(part) for part in parts])))

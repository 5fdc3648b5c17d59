"""The tensors of a state dict that can't be the optimizer's own. Nobody may take them for live."""

import weakref
from typing import NamedTuple

from torch import Tensor

from evenstep.torch._distributed import shards
from evenstep.torch._private import count_writes


class _Copy(NamedTuple):
    name: str
    tensor: "weakref.ref[Tensor]"
    probe: Tensor  # shares the copy's count of writes, but not its memory
    writes: int


def _count_writes(tensor: Tensor | None, probe: Tensor) -> int:
    """A DTensor counts its writes apart from its local tensor's."""
    return count_writes(probe) + (
        count_writes(tensor) if tensor is not None and shards.is_sharded(tensor) else 0
    )


class Copies(list[_Copy]):
    def add(self, name: str, tensor: Tensor) -> None:
        probe = shards.local(tensor).detach()
        probe.data = probe.new_empty(0)
        self.append(_Copy(name, weakref.ref(tensor), probe, _count_writes(tensor, probe)))

    def check(self) -> None:
        for name, tensor, probe, writes in self:
            if _count_writes(tensor(), probe) > writes:
                raise RuntimeError(
                    f"{name}: was written in a portable state dict, or in one that was loaded from "
                    "floats, where it is only a copy. Pass that dict to load_state_dict. To keep "
                    "it apart from this optimizer, copy.deepcopy it before it is written"
                )
        self[:] = [each for each in self if each.tensor() is not None]

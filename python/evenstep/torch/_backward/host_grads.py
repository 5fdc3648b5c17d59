"""The gradients that wait on the host, with offload="all"."""

from collections import Counter
from collections.abc import Iterable

import torch
from torch import Tensor

from evenstep.torch import _host
from evenstep.torch._distributed import shards
from evenstep.torch._schema import Order
from evenstep.torch._state.param_state import is_placeholder
from evenstep.torch._step.budget import grad_bytes


class HostGrads:
    """They outlive the library's optimizers, which a load or a new group replaces."""

    def __init__(self) -> None:
        self.held: set[Tensor] = set()  # the parameters whose room has a gradient
        self.rooms: dict[Tensor, Tensor] = {}
        self._expected: Counter[torch.device] = Counter()
        self._memory: _host.HostMemory | None = None

    def expect(self, params: Iterable[Tensor]) -> int:
        """Keeps rooms for these alone. Returns the bytes of those that are yet to be made."""
        listed = {param for param in params if not is_placeholder(param)}
        self.held &= listed
        self.rooms = {param: room for param, room in self.rooms.items() if param in listed}
        self._expected, self._memory = Counter(), None
        for param in listed - self.rooms.keys():
            self._expected[shards.local(param).device] += grad_bytes(param)
        return self._expected.total()

    def fits(self, param: Tensor, order: Order, dtype: torch.dtype) -> bool:
        room, weight = self.rooms.get(param), shards.local(param)
        return (
            room is not None
            and (room.shape, room.dtype) == (weight.shape, dtype)
            and room.permute(order).is_contiguous()
        )

    @torch.inference_mode(False)
    def make_room(self, param: Tensor, order: Order, dtype: torch.dtype) -> None:
        """A gradient that is held moves into it, so no copy may be running."""
        if self._memory is None:
            _host.require(self._expected.total(), "the gradients")
            self._memory = _host.HostMemory(self._expected)
        weight = shards.local(param)
        model = torch.empty_permuted(weight.shape, order, dtype=dtype, device="meta")
        [room] = self._memory.take(weight.device, [model])
        self.rooms[param] = room.copy_(self.rooms[param]) if param in self.held else room

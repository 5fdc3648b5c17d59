"""The library's optimizer on one device, with gradients that come in buckets."""

from typing import Any

import torch
from torch import Tensor

from evenstep.torch import _schema
from evenstep.torch._backward.host_grads import HostGrads
from evenstep.torch._distributed import shards, sums
from evenstep.torch._distributed.whole_matrices import is_cut
from evenstep.torch._step.device import DeviceOptimizer
from evenstep.torch._step.enlisting import Enlisted
from evenstep.torch._types import Hyper, StepOptions

Bucket = dict[int, Tensor | None]  # gradients by place; None where all of one is on the host


class BucketOptimizer(DeviceOptimizer):
    def __init__(self, on_host: HostGrads, *arguments: Any) -> None:
        self._last_stream: Any = None
        super().__init__(*arguments)
        self._on_host = on_host
        self._hypers: list[Hyper] = []
        self._bound: set[int] = set()  # the places that have a gradient in the library
        self._rooms: dict[int, Tensor] = {}  # those that are known to suit their places

    def _stream(self) -> int:
        """Hooks run on the stream that made the gradient, which FSDP2 changes."""
        stream = super()._stream()
        if self._pair[0] and getattr(self._last_stream, "cuda_stream", None) != stream:
            now = torch.cuda.current_stream(self.device)
            if self._last_stream is not None:
                now.wait_stream(self._last_stream)
            self._last_stream = now
        return stream

    def configure(self, hypers: list[Hyper], options: StepOptions) -> None:
        self._hypers = hypers
        self._optimizer.bind(self._stream(), hypers, options, (), None, bytearray(), [])

    def expect_none(self) -> None:
        """So that `changed` asks for no parameter's state that isn't there."""
        self._present[:] = bytes(len(self._present))

    def changed_among(self, places: list[int]) -> list[int]:
        return self._snapshot.changed_among(places)

    def replace(self, changes: dict[int, Enlisted | None]) -> bool:
        self.clear()  # the library would take them away in any case
        self._rooms.clear()
        return super().replace(changes)

    def clear(self) -> None:
        while self._bound:
            self._optimizer.set_grad(self._bound.pop(), None)

    def _room(self, place: int, dtype: torch.dtype | None = None) -> Tensor:
        group, param, _ = self.listed[place]
        if param in self._on_host.held:
            dtype = self._on_host.rooms[param].dtype
        assert dtype
        if place not in self._rooms or self._rooms[place].dtype != dtype:
            hyper = None if is_cut(param, self._hypers[group]) else self._hypers[group]
            order = _schema.memory_order(shards.local(param), hyper)
            if not self._on_host.fits(param, order, dtype):
                if param in self._on_host.rooms:
                    self.wait()
                self._on_host.make_room(param, order, dtype)
            self._rooms[place] = self._on_host.rooms[param]
        return self._rooms[place]

    def _bind_held(self, place: int) -> bool:
        """Returns whether it has a gradient on the host."""
        is_held = self._params[place] in self._on_host.held
        if is_held and place not in self._bound:
            self._optimizer.collect(place, None, self._room(place))
            self._bound.add(place)
        return is_held

    def collect(self, place: int, grad: Tensor) -> None:
        self._bind_held(place)
        self._optimizer.collect(place, grad, self._room(place, grad.dtype))
        self._bound.add(place)
        self._on_host.held.add(self._params[place])

    def bind(
        self, hypers: list[Hyper], options: StepOptions, instead: dict[Tensor, Tensor] | None
    ) -> list[Tensor]:
        """For a whole step over the gradients on the host."""
        self.configure(hypers, options)
        updated = []
        for place, param in enumerate(self._params):
            self._present[place] = param in self._on_host.held
            if self._present[place] and place < len(self._filled) and self._filled[place]:
                self._bind_held(place)
                updated.append(param)
            elif instead and param in instead:
                self._optimizer.set_grad(place, instead[param])
                self._bound.add(place)
                updated.append(param)
        return updated

    def open_step(self) -> None:
        self._optimizer.open_step()

    def end_step(self) -> None:
        self.follow_stream()
        self._optimizer.end_step()

    def apply_bucket(self, bucket: Bucket) -> None:
        """One that has a part on the host goes by itself, as the library's guesses expect."""
        held = {place for place in bucket if self._bind_held(place)}
        for place in filter(held.__contains__, bucket):
            if (grad := bucket[place]) is not None:
                # Not in place: a gradient may be a view of one that backward still needs.
                total = torch.empty_like(self._room(place), device=self.device)
                self._optimizer.recall(place, grad, total)
            self._apply([place])
            self._on_host.held.remove(self._params[place])
        if others := [place for place in bucket if place not in held]:
            for place in others:
                self._bound.add(place)
                self._optimizer.set_grad(place, bucket[place])
            self._apply(others)

    def _apply(self, places: list[int]) -> None:
        matrices = any(self._hypers[self.listed[place].group].takes_matrices for place in places)
        self._optimizer.apply_bucket(places, self._new_workspace() if matrices else None)
        for gap in sums.GAPS if self.shares_sums else ():
            self.sums.add_up(gap, set(places))
            self.pass_gap()
        for place in places:
            self._optimizer.set_grad(place, None)
            self._bound.discard(place)

"""The library's optimizer over the parameters of one device, and whether it still fits them."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from evenstep import _blas, _core
from evenstep.torch import _devices, _private
from evenstep.torch._distributed import shards
from evenstep.torch._distributed.sums import SharedSums
from evenstep.torch._step.enlisting import Enlisted, Listed
from evenstep.torch._step.totals import OF_SPIKES
from evenstep.torch._types import Hyper, Settings, State, StepOptions


class DeviceOptimizer:
    """Each listed parameter has a place. One without state has an empty place in the library, which
    its first gradient fills; those past `enlisted` have none there, and are only watched."""

    def __init__(
        self,
        device: torch.device,
        hypers: list[Hyper],
        listed: list[Listed],
        enlisted: list[Enlisted | None],
        totals: dict[str, Tensor],
        settings: Settings,
        staging_bytes: int,
    ) -> None:
        self.device, self.listed, self.totals = device, listed, totals
        self._pair = _devices.pair(device)
        self._params = tuple(each.param for each in listed)
        self._meshes = [shards.mesh_of(param) for param in self._params]
        self._sharded = any(mesh is not None for mesh in self._meshes)
        self.offloads = bool(settings.offload) and device.type == "cuda"
        self._filled = [each is not None for each in enlisted]
        self._present = bytearray(len(listed))
        self.elements: dict[int, int] = {}  # of each filled place's whole parameter
        self._snapshot = _core.Snapshot(len(listed), _private.LOCAL_TENSOR)
        self._state_ids = [0] * len(listed)
        self._references: dict[int, object] = {}
        if any(hyper.takes_matrices for hyper in hypers):
            _blas.preload(device.type != "cpu")
        descs = [each and each.desc for each in enlisted]
        limit = _devices.workspace_limit(
            device, settings.workspace_limit, in_buckets=settings.step_in_backward
        )
        staging = (
            torch.empty(staging_bytes, dtype=torch.uint8, device=device) if staging_bytes else None
        )
        arguments = (
            self._pair,
            self._stream(),
            hypers,
            descs,
            {k: v for k, v in totals.items() if settings.skip_spikes or k not in OF_SPIKES},
            Tensor.is_neg,
            limit,
            staging,
            settings.skip_spikes or 0,
        )
        try:
            self._optimizer = _core.Optimizer(*arguments)
        except MemoryError:
            torch.cuda.empty_cache()  # the library allocates beside torch, whose cache may hold all
            self._optimizer = _core.Optimizer(*arguments)
        self.sums = SharedSums(
            (place, self._params[place], desc) for place, desc in enumerate(descs) if desc
        )
        self.shares_sums = False
        self.pass_gap = self._optimizer.pass_gap
        self.measure = self._optimizer.measure
        self.finish = self._optimizer.finish
        self.wait = self._optimizer.synchronize
        self.reads_grads = self._optimizer.reads_grads
        self.report = self._optimizer.report
        self.grad_norms = self._optimizer.grad_norms
        self.read_skip = self._optimizer.read_skip
        self.restart_journal = self._optimizer.restart_journal

    def _stream(self) -> int:
        return _private.current_stream(self._pair[1]) if self._pair[0] else 0

    def bind(
        self, hypers: list[Hyper], options: StepOptions, instead: dict[Tensor, Tensor] | None
    ) -> list[Tensor]:
        """Returns the parameters to be updated. `instead` has other gradients for some."""
        if self.offloads and torch.cuda.is_current_stream_capturing():
            raise RuntimeError("offload: a CUDA graph cannot capture the copies of the state")
        grads = shards.local_grads(self._params) if self._sharded else None
        if instead and grads:
            grads = [instead.get(p, grad) for p, grad in zip(self._params, grads, strict=True)]
        updated: list[Tensor] = []
        self._optimizer.bind(
            self._stream(), hypers, options, self._params, grads, self._present, updated
        )
        return updated

    def bind_again(self, has_grads: bool) -> None:
        """Between steps, when the addresses that the library has may be stale."""
        grads: list[Any] | None = [None] * len(self._params)
        if has_grads:
            grads = shards.local_grads(self._params) if self._sharded else None
        options = StepOptions(None, False, None, None)
        self._optimizer.bind(self._stream(), [], options, self._params, grads, bytearray(), [])

    def has_moved(self) -> bool:
        """Whether any tensor that the library knows is no longer where it was."""
        changed = self._snapshot.changed(bytearray(len(self._params)), True)
        return not self.elements.keys().isdisjoint(changed)

    def follow_stream(self) -> None:
        self._optimizer.use_stream(self._stream())

    def share_sums(self) -> None:
        self.shares_sums = True
        self._optimizer.share_sums()

    def _new_workspace(self) -> Tensor | None:
        size = self._optimizer.workspace_bytes()
        return _devices.new_workspace(self.device, size) if size else None

    def apply(self, measured: bool) -> None:
        self._optimizer.apply(measured, self._new_workspace())

    def record(self, place: int, state: State | None, enlisted: Enlisted | None) -> None:
        """`state` is the optimizer's own dict for that parameter."""
        tensors: tuple[Tensor, ...] = ()
        if enlisted:
            tensors = (self._params[place], *(enlisted.state[key] for key in enlisted.desc.state))
            self.elements[place] = self._params[place].numel()
            # PyTorch describes a tensor in half the time while a second C++ reference to it exists.
            # Only the counts are small enough to be kept alive for that.
            self._references[place] = to_dlpack(enlisted.state["step"])
        self._snapshot.record(place, state, tensors)
        self._state_ids[place] = id(state)

    def forget_replaced(self, state: dict[Tensor, State]) -> None:
        """After the optimizer's state has gained, lost or replaced some parameter's dict."""
        ids = {id(param): id(own) for param, own in state.items()}
        for place, (param, known) in enumerate(zip(self._params, self._state_ids, strict=True)):
            if ids.get(id(param), id(None)) != known:
                self._snapshot.forget(place)

    def changed(self, thorough: bool) -> list[int]:
        """The places that differ from their record, as far as the bound gradients' step cares."""
        return self._snapshot.changed(self._present, thorough)

    def _can_take(self, place: int, enlisted: Enlisted | None) -> bool:
        if enlisted is None:
            return place >= len(self._filled) or not self._filled[place]
        same_mesh = shards.mesh_of(self._params[place]) == self._meshes[place]
        return (
            place < len(self._filled) and enlisted.desc.weight.device == self.device and same_mesh
        )

    def replace(self, changes: dict[int, Enlisted | None]) -> bool:
        """Returns False if they need another optimizer. The places are yet to be recorded."""
        if not all(self._can_take(*each) for each in changes.items()):
            return False
        for place in changes:
            self._snapshot.forget(place)
        if descs := {place: each.desc for place, each in changes.items() if each}:
            self._optimizer.set_params(list(descs), list(descs.values()))
        for place in descs:
            self._filled[place] = True
        return True

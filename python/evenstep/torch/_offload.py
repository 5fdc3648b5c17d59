"""The step of a GPU's parameters, on the CPU.

Buckets of weights and gradients pass through a few slots of pinned memory: while the CPU steps one,
the next ones come down and the last one goes up. The weights come down too, in every step. Nothing
cheaper would notice a write through `.data`, and the transfer hides behind the CPU's time.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from evenstep.torch._device_plan import DevicePlan
from evenstep.torch._formats import MOMENT_FORMATS, WEIGHT_FORMATS, memory_order
from evenstep.torch._pinned import release_after
from evenstep.torch._types import Hyper, Member, Rule, StepOptions

_SLOTS = 4
# The first download and the last upload overlap nothing, and each bucket costs some calls.
_BUCKETS = 32
_BUCKET_BYTES = (1 << 21, 1 << 26)
_ALIGNMENT = 64
_HOST = torch.device("cpu")

# A rule with no state, for the plan that only measures.
_STATELESS = [Hyper(Rule.SGD, 0.0, 0, 0.0, False)]
_NEAREST = WEIGHT_FORMATS.index("nearest")
_AUTO = MOMENT_FORMATS.index("auto")


def _room(weight: Tensor, dtype: torch.dtype) -> int:
    return -(-weight.numel() * dtype.itemsize // _ALIGNMENT) * _ALIGNMENT


def _split(members: list[Member]) -> Iterator[range]:
    sizes = [member.weight.nbytes for member in members]
    least, most = _BUCKET_BYTES
    target = min(max(sum(sizes) // _BUCKETS, least), most)
    start = held = 0
    for index, size in enumerate(sizes):
        if held and held + size > target:
            yield range(start, index)
            start, held = index, 0
        held += size
    yield range(start, len(sizes))


def _views(slot: Tensor, weights: list[Tensor], dtypes: list[torch.dtype]) -> list[Tensor]:
    """One after the other, each laid out as its weight is."""
    views, start = [], 0
    for weight, dtype in zip(weights, dtypes, strict=True):
        strides = torch.empty_permuted(weight.shape, memory_order(weight), device="meta").stride()
        room = slot[start if weight.numel() else 0 :]
        views.append(room.view(dtype).as_strided(weight.shape, strides))
        start += _room(weight, dtype)
    return views


class _Staging:
    """The slots for weights, or for gradients of these types."""

    def __init__(
        self, weights: list[Tensor], dtypes: list[torch.dtype], spans: list[range]
    ) -> None:
        self.dtypes = dtypes
        sizes = [sum(_room(weights[i], dtypes[i]) for i in span) for span in spans]
        slots = [
            torch.empty(
                max(_ALIGNMENT, *sizes[k::_SLOTS]), dtype=torch.uint8, device=_HOST, pin_memory=True
            )
            for k in range(min(_SLOTS, len(spans)))
        ]
        release_after(self, slots)
        self.views = [
            view
            for index, span in enumerate(spans)
            for view in _views(
                slots[index % _SLOTS], [weights[i] for i in span], [dtypes[i] for i in span]
            )
        ]


class _Bucket(NamedTuple):
    span: range
    plan: DevicePlan
    arrived: torch.cuda.Event
    left: torch.cuda.Event


def _copy(to: list[Tensor], source: list[Tensor], indices: list[int]) -> None:
    if indices:
        torch._foreach_copy_([to[i] for i in indices], [source[i] for i in indices], True)


def _on_host(number: Tensor | None) -> Tensor | None:
    return None if number is None else number.cpu()


class OffloadPlan:
    """Takes a DevicePlan's place. The members' state is on the host, and `totals` on the GPU."""

    def __init__(
        self,
        device: torch.device,
        hypers: list[Hyper],
        members: list[Member],
        totals: dict[str, Tensor],
    ) -> None:
        self._device = device
        self._weights = [member.weight for member in members]
        # The same parameters in the same order, so that the norm has the same bits.
        stateless = [
            m._replace(group=0, weights=_NEAREST, moments=_AUTO, state={}) for m in members
        ]
        self._gauge = DevicePlan(device, _STATELESS, stateless, totals)
        self._recorder = DevicePlan(device, hypers, [], totals)
        self.measure = self._gauge.measure
        self._sum_squares = totals["sum_squares"]
        self._host_sum = torch.zeros((), dtype=torch.float64, device=_HOST)

        self._spans = list(_split(members))
        dtypes = [weight.dtype for weight in self._weights]
        self._mirrored = _Staging(self._weights, dtypes, self._spans)
        self._mirrors = self._mirrored.views
        self._staged = _Staging(self._weights, dtypes, self._spans)
        self._buckets = [
            _Bucket(
                span,
                DevicePlan(
                    _HOST,
                    hypers,
                    [members[i]._replace(weight=self._mirrors[i]) for i in span],
                    {"sum_squares": self._host_sum},
                ),
                torch.cuda.Event(),  # type: ignore[no-untyped-call]
                torch.cuda.Event(),  # type: ignore[no-untyped-call]
            )
            for span in self._spans
        ]
        self._down = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._up = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._inputs: tuple[list[Hyper], StepOptions, list[Tensor | None]] | None = None

    def bind(
        self,
        hypers: list[Hyper],
        options: StepOptions,
        params: tuple[Tensor, ...],
        grads: list[Tensor | None] | None,
    ) -> list[Tensor]:
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError("offload=True steps on the CPU, which a CUDA graph cannot capture")
        grads = [param.grad for param in params] if grads is None else grads
        updated = self._gauge.bind(_STATELESS, options, params, grads)
        self._recorder.bind(hypers, options, (), None)
        self._inputs = (hypers, options, grads)
        return updated

    @torch.no_grad()
    def apply(self, measured: bool) -> None:
        assert self._inputs is not None
        (hypers, options, grads), self._inputs = self._inputs, None
        self._fit_staging(grads)
        present = [[i for i in span if grads[i] is not None] for span in self._spans]
        current = torch.cuda.current_stream(self._device)
        self._down.wait_stream(current)
        self._down.wait_stream(self._up)
        try:
            for index in range(min(_SLOTS, len(self._buckets))):
                self._download(self._buckets[index], present[index], grads)
            # The host waits here for the backward pass and the norm.
            self._host_sum.copy_(self._sum_squares)
            hypers = [hyper._replace(lr=float(hyper.lr)) for hyper in hypers]
            options = options._replace(
                grad_scale=_on_host(options.grad_scale), found_inf=_on_host(options.found_inf)
            )
            if not all(math.isfinite(hyper.lr) for hyper in hypers):  # the GPU would skip too
                hypers = [hyper._replace(lr=0.0) for hyper in hypers]
                options = options._replace(found_inf=torch.ones((), device=_HOST))
            for index, bucket in enumerate(self._buckets):
                staged = [None if grads[i] is None else self._staged.views[i] for i in bucket.span]
                bucket.plan.bind(
                    hypers, options, tuple(self._mirrors[i] for i in bucket.span), staged
                )
                bucket.arrived.synchronize()
                bucket.plan.apply(measured)
                self._upload(bucket, present[index])
                if index + _SLOTS < len(self._buckets):
                    self._down.wait_event(bucket.left)
                    self._download(self._buckets[index + _SLOTS], present[index + _SLOTS], grads)
        finally:
            current.wait_stream(self._down)
            current.wait_stream(self._up)
        self._recorder.apply(measured)

    def _fit_staging(self, grads: list[Any]) -> None:
        before = self._staged.dtypes
        dtypes = [
            old if grad is None else grad.dtype for old, grad in zip(before, grads, strict=True)
        ]
        if dtypes != before:
            self._staged = _Staging(self._weights, dtypes, self._spans)

    def _download(self, bucket: _Bucket, indices: list[int], grads: list[Any]) -> None:
        with torch.cuda.stream(self._down):
            _copy(self._staged.views, grads, indices)
            _copy(self._mirrors, self._weights, indices)
            bucket.arrived.record()

    def _upload(self, bucket: _Bucket, indices: list[int]) -> None:
        with torch.cuda.stream(self._up):
            _copy(self._weights, self._mirrors, indices)
            bucket.left.record()

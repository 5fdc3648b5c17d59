"""A step over all devices, whose gradients come in buckets."""

from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor

from evenstep.torch._backward.device import Bucket, BucketOptimizer
from evenstep.torch._backward.host_grads import HostGrads
from evenstep.torch._groups import all_params
from evenstep.torch._step.device import DeviceOptimizer
from evenstep.torch._step.enlisting import Inputs
from evenstep.torch._step.stepper import Pairs, Stepper, device_of
from evenstep.torch._step.totals import Totals
from evenstep.torch._types import Settings, StepOptions

Grads = dict[Tensor, Tensor | None]  # local ones; None where all of one is on the host


class BucketStepper(Stepper):
    def __init__(
        self,
        inputs: Inputs,
        totals: Totals,
        settings: Settings,
        options: StepOptions,
        on_host: HostGrads,
    ) -> None:
        self._on_host, self._totals = on_host, totals
        lacking = on_host.expect(all_params(inputs.groups)) if settings.offload == "all" else 0
        # A step in backward needs room for gradients only if it accumulates.
        self._lacking = 0 if settings.step_in_backward and not settings.accumulating else lacking
        super().__init__(inputs, totals, settings, options)
        self._own = cast(list[BucketOptimizer], self.parts)
        self._places = {
            each.param: (part, place)
            for part in self._own
            for place, each in enumerate(part.listed)
        }
        self._frozen = [param for param in self._places if not param.requires_grad]
        self._skipped_before: Tensor | None = None
        self.is_open = False

    def _grad_bytes_lacking(self) -> int:
        return self._lacking

    def _devices_of(self, pairs: Pairs) -> set[torch.device]:
        """Those too whose gradients have yet to come."""
        devices = (device_of(*pair) for pair in pairs)
        return {device for device in devices if device and device.type in ("cpu", "cuda")}

    def _new_part(self, *arguments: Any) -> DeviceOptimizer:
        return BucketOptimizer(self._on_host, *arguments)

    def suits(self, inputs: Inputs) -> bool:
        """Whether it can serve a whole backward pass. It follows the changes of all parameters:
        the library copies state ahead, and takes a gradient in freed memory for an overlap."""
        if any(param.requires_grad for param in self._frozen) or not self._has_layout(inputs):
            return False
        for part in self._own:
            part.follow_stream()
            part.expect_none()
        changed = self._changed(inputs, thorough=True)
        return changed == {} or bool(changed and self._follow(changed, inputs, list) is not None)

    def _by_part(self, params: Iterable[Tensor]) -> dict[BucketOptimizer, dict[int, Tensor]]:
        parts: dict[BucketOptimizer, dict[int, Tensor]] = {}
        for param in params:
            part, place = self._places[param]
            parts.setdefault(part, {})[place] = param
        return parts

    def refresh(self, params: Iterable[Tensor], inputs: Inputs) -> bool:
        """Follows what has changed of these. Returns False if another must be built."""
        self._notice_replaced_states(inputs)
        changed: dict[DeviceOptimizer, list[int]] = {}
        for part, places in self._by_part(params).items():
            part.follow_stream()
            if differing := part.changed_among(list(places)):
                changed[part] = differing
        return not changed or self._follow(changed, inputs, list) is not None

    def collect(self, grads: dict[Tensor, Tensor]) -> None:
        self._note_copies()
        for param, grad in grads.items():
            part, place = self._places[param]
            part.collect(place, grad)

    def follow_stream(self) -> None:
        for part in self._own:
            part.follow_stream()

    def configure(self, inputs: Inputs, options: StepOptions) -> None:
        """It refuses what a step would. An open step keeps the options that it has."""
        if self._settings.step_in_backward and options.skip_nonfinite and self.ranks.are_several:
            raise ValueError(
                "skip_nonfinite: with step_in_backward each rank would judge its own part of a "
                "tensor, and they might disagree; turn one of the two off"
            )
        for part in () if self.is_open else self._own:
            part.configure(inputs.hypers, options)

    def open(self, inputs: Inputs, options: StepOptions) -> None:
        self.configure(inputs, options)
        for part in self._own:
            part.open_step()
        unites = options.skip_nonfinite and len(self._own) > 1
        self._skipped_before = self._totals.main["skipped_steps"].clone() if unites else None
        self.is_open = True

    def apply(self, grads: Grads) -> None:
        self._note_copies()
        for part, places in self._by_part(grads).items():
            bucket: Bucket = {place: grads[param] for place, param in places.items()}
            part.apply_bucket(bucket)
        torch.autograd.graph.increment_version(list(grads))

    def awaited(self) -> list[Tensor]:
        """Those whose update needs all ranks."""
        matrices = [param for each in self._cut_matrices for param in each.params]
        return matrices + [param for part in self.parts for param in part.sums.params]

    def end(self, inputs: Inputs, awaited: Grads) -> None:
        """They come last, where all ranks meet."""
        if self._cut_matrices:
            self.apply(awaited | self._zeros_for_cut_matrices(inputs))
            self._finish_cut_matrices(inputs.hypers)
        elif self._sharing:
            self.apply({param: awaited.get(param) for param in self.awaited()})
        self.close()

    def close(self) -> None:
        """Takes all gradients from the library, and ends the step if one is open."""
        for part in self._own:
            part.clear()
        if not self.is_open:
            return
        self.is_open = False
        for part in self._own:
            part.end_step()
        if self._skipped_before is not None:
            self._totals.unite(self._skipped_before)

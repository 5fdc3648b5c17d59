"""Takes each gradient as backward completes it: to the host, or into its parameter's update."""

import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor

from evenstep._dlpack import is_lazy_zeros, readable
from evenstep.torch import _private
from evenstep.torch._backward import refusals
from evenstep.torch._backward.hooks import Hooks
from evenstep.torch._backward.host_grads import HostGrads
from evenstep.torch._backward.queue import Queue
from evenstep.torch._backward.stepper import BucketStepper, Grads
from evenstep.torch._distributed import ranks, shards, sums
from evenstep.torch._groups import all_params, named_params
from evenstep.torch._interrupts import uninterrupted
from evenstep.torch._options import warn_once
from evenstep.torch._state import param_state
from evenstep.torch._step.enlisting import Inputs
from evenstep.torch._types import StepOptions

if TYPE_CHECKING:
    from evenstep.torch._optimizer import Optimizer

OUTSIDE_CLIP = "outside clip"  # the topic of a warning


class Taker:
    """It belongs to one optimizer, in one mode."""

    def __init__(self, optimizer: "Optimizer", mode: str) -> None:
        self._optimizer: Any = optimizer  # a weak proxy
        self._settings = optimizer._settings
        self.hooks = Hooks(self._on_grad, mode)
        self.on_host = HostGrads()
        self._queue = Queue()
        self._lock = threading.RLock()  # autograd has a thread for each device
        self._backward_id = -1
        self._inputs: Inputs  # and the options: as the running backward pass or step found them
        self._options: StepOptions
        self._taken: set[Tensor] = set()  # in this step
        self._complete: set[Tensor] = set()  # those that can take no further gradient
        self._has_updated = False
        self._stepped_with: refusals.Noted = []
        # Those that would have a `.grad` in another mode, and those where it would be zeros.
        self._would_have: set[Tensor] = set()
        self._zeroed: set[Tensor] = set()

    @property
    def is_mid_step(self) -> bool:
        return bool(self._taken)

    def _name_of(self, param: Tensor) -> str:
        return self._optimizer._finder.find(self._optimizer.param_groups, param)[1]  # type: ignore[no-any-return]

    def _read(self, backward_id: int) -> None:
        """Once for each backward pass and step, before it changes anything."""
        optimizer = self._optimizer
        inputs, self._options = optimizer._read_step()
        self._inputs = inputs._replace(taken=self._taken)
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():  # type: ignore[no-untyped-call]
            raise RuntimeError(f"{self.hooks.mode}: a CUDA graph cannot capture it")
        ranks.check_unreplicated(named_params(inputs.groups), self._settings)
        if self._settings.step_in_backward:
            refusals.check_unscaled(self._options, backward_id >= 0)
        if optimizer._stepper is not None and not optimizer._stepper.suits(inputs):
            self._drop_stepper()
        if optimizer._stepper is None:
            self.hooks.cover(all_params(inputs.groups))
            trained = (param for param in self.hooks.params.values() if param.requires_grad)
            self._queue.size_for(sum(shards.local(param).numel() for param in trained))

    def _check_options(self) -> None:
        now = refusals.note_options(self._inputs.hypers, self._options)
        refusals.check_same_options(self._stepped_with, now)

    def _on_grad(self, param: Tensor) -> None:
        with self._lock, uninterrupted():
            if (backward_id := _private.backward_id()) != self._backward_id or backward_id < 0:
                self._read(backward_id)
                if backward_id >= 0:
                    _private.at_end_of_backward(self._flush)
                self._backward_id = backward_id
            if param.grad is None or id(param) not in self.hooks.params:
                return
            if param in self._complete:
                param.grad = None
                raise RuntimeError(
                    f"{self._name_of(param)}: step_in_backward has its gradient already, so a "
                    "second one is dropped. Call step() after each backward pass, or run all "
                    "but the last inside `with optimizer.accumulating():`. Activation "
                    "checkpointing needs use_reentrant=False if segments share a weight"
                )
            self._offer(param, not self._settings.accumulating and self._can_step(param))
            if param.grad is None and not self.hooks.comes_last(param):
                message = (
                    f"{self._name_of(param)}: has a hook that runs after {self.hooks.mode} has "
                    "taken the gradient, and finds .grad None; register it before the optimizer "
                    "is made"
                )
                warn_once(self._settings, "later hook", message)
            if backward_id < 0:
                self._flush()

    def _offer(self, param: Tensor, steps: bool) -> None:
        """Otherwise the gradient stays in `.grad`."""
        if steps or self._settings.offload == "all":
            grad = self._take(param)
            if steps:
                self._complete.add(param)
            self._queue.add(param, grad, steps, self._handle)

    def _can_step(self, param: Tensor) -> bool:
        """One whose update needs the other ranks waits for step(), where all ranks meet."""
        if not self._settings.step_in_backward or not shards.is_sharded(param):
            return self._settings.step_in_backward
        group, _ = self._optimizer._finder.find(self._inputs.groups, param)
        return not sums.needs_all_ranks(param, self._optimizer._hyper(group))

    def _take(self, param: Tensor) -> Tensor:
        [grad] = shards.local_grads([param])
        assert grad is not None
        if type(grad) is not Tensor or grad.layout != torch.strided:
            param_state.check_param(param, self._name_of(param))
        if grad.is_cpu and shards.is_sharded(param) and grad.is_pinned():
            torch.cuda.synchronize()  # FSDP2's own offload may still be copying it
        if type(grad) is not Tensor or grad.is_neg() or grad.is_conj() or is_lazy_zeros(grad):
            grad = cast(Tensor, readable(grad, "grad"))
        param.grad = None
        self._taken.add(param)
        self._would_have.add(param)
        if param in self._zeroed:
            self._zeroed.remove(param)
            return grad + 0  # as if added to zeros, which turns -0 into 0
        return grad

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _flush(self) -> None:
        with self._lock, uninterrupted():
            self._queue.flush(self._handle)
            if stepper := self._optimizer._stepper:
                stepper.follow_stream()

    def _drop_stepper(self) -> None:
        is_open = (stepper := self._optimizer._stepper) and stepper.is_open
        if stepper:
            stepper.close()
        self._optimizer._drop_stepper(mid_step=bool(is_open))

    def _stepper_for(self, params: Iterable[Tensor]) -> BucketStepper:
        optimizer = self._optimizer
        if optimizer._stepper is None or not optimizer._stepper.refresh(params, self._inputs):
            self._drop_stepper()
            optimizer._stepper = optimizer._new_stepper(self._inputs, self._options)
        return optimizer._stepper  # type: ignore[no-any-return]

    def _opened_for(self, params: Iterable[Tensor]) -> BucketStepper:
        stepper = self._stepper_for(params)
        if not stepper.is_open:
            stepper.open(self._inputs, self._options)
            now = refusals.note_options(self._inputs.hypers, self._options)
            self._stepped_with = self._stepped_with or now
        return stepper

    def _handle(self, grads: dict[Tensor, Tensor], steps: bool) -> None:
        if steps:
            self._step(dict(grads))
        else:
            self._stepper_for(grads).collect(grads)

    def _step(self, grads: Grads) -> None:
        stepper = self._opened_for(grads)
        self._has_updated = True
        stepper.apply(grads)

    def _left_in_grad(self) -> list[Tensor]:
        """Set by hand, or only accumulated, or of a parameter that had no hook yet."""
        left = [param for param in all_params(self._inputs.groups) if param.grad is not None]
        for param in left:
            if param in self._taken:
                raise RuntimeError(
                    f"{self._name_of(param)}: has a .grad beside the gradient that "
                    f"{self.hooks.mode} took during the backward pass, so it is not clear which "
                    "counts. It was set by hand, or by DDP; set it to None"
                )
        return left

    def finish(self) -> tuple[Inputs, StepOptions]:
        """The optimizer's step()."""
        with self._lock, uninterrupted():
            self._backward_id = -1
            self._read(-1)
            self._flush()
            self._warn_of_outside_clips()
            left = self._left_in_grad()
            self.hooks.cover(all_params(self._inputs.groups))
            # What is refused must still find these in `.grad`.
            self._stepper_for(left).configure(self._inputs, self._options)
            unused = self._zeroed.intersection(all_params(self._inputs.groups)).difference(left)
            for param in (*left, *unused):
                if param in unused:
                    param.grad = torch.zeros_like(param)
                self._offer(param, self._can_step(param))
            self._flush()
            if self._settings.step_in_backward:
                self._end_step()
            else:
                self._optimizer._run_step(self._inputs, self._options)
                self._forget_grads()
            return self._inputs, self._options

    def _end_step(self) -> None:
        if held := [param for param in self.on_host.held if self._can_step(param)]:
            self._step(dict.fromkeys(held))
        stepper = self._stepper_for(())
        awaited = stepper.awaited()
        if awaited or stepper.is_open or not self._has_updated:  # else a new build has ended it
            stepper = self._opened_for(awaited)
            cut: Grads = {
                param: None if param.grad is None else self._take(param)
                for param in filter(self._inputs.has_grad, awaited)
            }
            stepper.end(self._inputs, cut)
        try:
            self._check_options()
        finally:
            self._forget_grads()

    def _warn_of_outside_clips(self) -> None:
        if self._settings.max_grad_norm is None:
            advice = (
                "It can't clip" if self._settings.step_in_backward else "To clip, set max_grad_norm"
            )
            warn_once(
                self._settings,
                OUTSIDE_CLIP,
                f"{self.hooks.mode}: leaves .grad None, so a clip or a loss scaler outside the "
                f"optimizer would see no gradients. {advice}",
            )

    def _forget_grads(self) -> None:
        if stepper := self._optimizer._stepper:
            stepper.close()
        self._queue.clear()
        for each in (self.on_host.held, self._taken, self._complete, self._stepped_with):
            each.clear()
        self._has_updated = False

    def zero_grad(self, set_to_none: bool) -> None:
        with self._lock, uninterrupted():
            if self._has_updated:
                raise RuntimeError(
                    "zero_grad: step_in_backward has updated the weights already, which can't be "
                    "undone; call step() first. A backward pass that should not update them, as a "
                    "GAN's other loss, needs them frozen, or backward(inputs=...)"
                )
            self._forget_grads()
            if set_to_none:
                self._would_have.clear()
            self._zeroed = set(self._would_have)

    def give_up_step(self) -> bool:
        """For a fresh start. Returns whether weights were updated, and no step() followed."""
        with self._lock, uninterrupted():
            had_updated = self._has_updated
            if self._complete:
                self._drop_stepper()
                self._forget_grads()
            return had_updated

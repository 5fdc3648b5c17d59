"""Hugging Face's Trainer on evenstep's AdamW, with the clip inside the step."""

import contextlib
import functools
import inspect
import math
import warnings
import weakref
from typing import Any

import torch
import transformers
from accelerate.optimizer import AcceleratedOptimizer

from evenstep.torch import AdamW, Optimizer
from evenstep.torch._backward.taker import OUTSIDE_CLIP
from evenstep.torch._distributed.ranks import check_unreplicated
from evenstep.torch._groups import named_params

__all__ = ["Trainer"]

# The private methods that we override, with the arguments that they must begin with.
_HOOKS = {
    "_clip_grad_norm": ["self", "model"],
    "_get_grad_norm": ["self", "model", "grad_norm"],
    "_maybe_log_save_evaluate": ["self", "tr_loss", "grad_norm"],
}


# Tells a limit that some Trainer gave an optimizer from one that its owner gave it.
_given_limits: weakref.WeakKeyDictionary[Optimizer, float | None] = weakref.WeakKeyDictionary()


def _check_hooks() -> None:
    for name, arguments in _HOOKS.items():
        method = getattr(transformers.Trainer, name, None)
        found = list(inspect.signature(method).parameters) if method else []
        if found[: len(arguments)] != arguments:
            raise RuntimeError(
                f"transformers {transformers.__version__} is not supported: its Trainer has no "
                f"{name}({', '.join(arguments)}). Install a release from 5.17 to 5.27, or give "
                "evenstep's optimizer to transformers.Trainer through optimizer_cls_and_kwargs"
            )


def _unwrapped(optimizer: object) -> object:
    while isinstance(optimizer, AcceleratedOptimizer):  # each train() adds a wrapper
        optimizer = optimizer.optimizer
    return optimizer


def _prepare_optimizer(
    accelerator: Any, optimizer: Any, device_placement: bool | None = None
) -> Any:
    """Accelerate would move all of an offloaded state to the GPU."""
    bare = _unwrapped(optimizer)
    stays = isinstance(bare, Optimizer) and bare.offload
    return accelerator.__class__.prepare_optimizer(
        accelerator, optimizer, False if stays else device_placement
    )


class Trainer(transformers.Trainer):
    """transformers.Trainer, with evenstep's AdamW wherever it would use torch's.

    Any evenstep optimizer clips to `args.max_grad_norm` inside its step, skips a step with inf or
    NaN, and supplies the logged `grad_norm` and `skipped_steps`. The first skip warns. Other
    optimizers get the stock clip, and a warning. Accumulation works in every mode of offload and
    with step_in_backward.
    """

    _known_skips: float | None = None  # infinite once the user has been warned
    _has_stepped = False  # since the last look at the skips

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        _check_hooks()
        super().__init__(*args, **kwargs)
        if self.is_deepspeed_enabled:
            raise ValueError(
                "DeepSpeed is not supported: each rank would clip by the norm of its own shard. "
                "Use transformers.Trainer with one of torch's optimizers"
            )
        if self.is_fsdp_enabled or self.is_fsdp_xla_enabled:
            raise ValueError(
                "FSDP is not supported by this Trainer, which has never been run with it. Use "
                "transformers.Trainer, or evenstep's optimizers in a loop of your own, as "
                "docs/distributed.md shows"
            )

    @staticmethod
    def get_optimizer_cls_and_kwargs(
        args: transformers.TrainingArguments, model: transformers.PreTrainedModel | None = None
    ) -> tuple[Any, Any]:
        optimizer_class, options = transformers.Trainer.get_optimizer_cls_and_kwargs(args, model)
        return (AdamW if optimizer_class is torch.optim.AdamW else optimizer_class), options

    def create_optimizer(self, *args: Any, **kwargs: Any) -> torch.optim.Optimizer:
        created: torch.optim.Optimizer = super().create_optimizer(*args, **kwargs)
        self._known_skips = None  # a checkpoint may yet bring some
        if not isinstance(optimizer := self._bare_optimizer(), Optimizer):
            kind = type(optimizer)
            warnings.warn(
                f"{kind.__module__}.{kind.__name__} is not an evenstep optimizer: "
                "training goes on with the stock Trainer's clip and step",
                stacklevel=2,
            )
        elif optimizer._taker:
            self._check_mode(optimizer)
            optimizer._settings.warned_of.add(OUTSIDE_CLIP)  # there is none here
            if optimizer._taker.give_up_step():
                warnings.warn(
                    "step_in_backward: an earlier backward pass had no step(), as after running "
                    "out of memory. Training starts from weights of which it updated some",
                    RuntimeWarning,
                    stacklevel=2,
                )
            optimizer.zero_grad()  # the stock Trainer calls only the model's
        return created

    def _check_mode(self, optimizer: Optimizer) -> None:
        if self.args.fp16 or self.accelerator.scaler is not None:
            raise ValueError(
                f"fp16: its loss scaler would see no gradients, since "
                f"{optimizer._settings.backward_mode} takes them during the backward pass; set "
                "fp16=False, and bf16=True if you like"
            )
        if optimizer.step_in_backward and self.args.max_grad_norm > 0:
            raise ValueError(
                f"max_grad_norm: is {self.args.max_grad_norm} in TrainingArguments, but "
                'step_in_backward can\'t clip; set max_grad_norm=0, or take offload="all" instead'
            )
        check_unreplicated(named_params(optimizer.param_groups), optimizer._settings)

    def create_accelerator_and_postprocess(self) -> None:
        super().create_accelerator_and_postprocess()
        self.accelerator.prepare_optimizer = functools.partial(
            _prepare_optimizer, weakref.proxy(self.accelerator)
        )

    def training_step(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        optimizer = self._bare_optimizer()
        if not isinstance(optimizer, Optimizer) or not optimizer.step_in_backward:
            return super().training_step(*args, **kwargs)
        self._leave_norm_to_step()  # which is this backward pass
        is_last = self.accelerator.sync_gradients
        with contextlib.nullcontext() if is_last else optimizer.accumulating():
            return super().training_step(*args, **kwargs)

    def _bare_optimizer(self) -> object:
        return _unwrapped(self.optimizer)

    def _leave_norm_to_step(self) -> bool:
        """Asks the coming step to measure and clip. False if the optimizer isn't one that can."""
        optimizer = self._bare_optimizer()
        if not isinstance(optimizer, Optimizer):
            return False
        limit = self.args.max_grad_norm if self.args.max_grad_norm > 0 else None
        if optimizer.max_grad_norm in (None, _given_limits.get(optimizer)):
            optimizer.max_grad_norm = _given_limits[optimizer] = limit
        elif limit not in (None, optimizer.max_grad_norm):
            raise ValueError(
                f"max_grad_norm: is {optimizer.max_grad_norm} in the optimizer, but {limit} in "
                "TrainingArguments. Leave it out of the optimizer, or make the two equal"
            )
        optimizer.skip_nonfinite = True  # so that there is a norm to log even without a clip
        if self._known_skips is None:
            self._known_skips = int(optimizer.skipped_steps)
        self._has_stepped = True
        return True

    def _clip_grad_norm(self, model: torch.nn.Module) -> Any:
        if not self._leave_norm_to_step():
            return super()._clip_grad_norm(model)  # type: ignore[no-untyped-call]
        return None

    def _get_grad_norm(self, model: torch.nn.Module, grad_norm: Any = None) -> Any:
        if not self._leave_norm_to_step():
            return super()._get_grad_norm(model, grad_norm)  # type: ignore[no-untyped-call]
        # The fp16 scaler would do this anyway, but only after callbacks have seen the gradients.
        self.accelerator.unscale_gradients()
        return None

    def _warn_of_first_skip(self, skipped: int) -> None:
        if self._known_skips is not None and skipped > self._known_skips:
            self._known_skips = math.inf
            warnings.warn(
                f"evenstep has skipped a step by step {self.state.global_step}, since its "
                "gradients held inf or NaN. The logged loss may hide that; skipped_steps counts "
                "them. With fp16, a few are normal while the loss scale settles",
                RuntimeWarning,
                stacklevel=2,
            )

    def _maybe_log_save_evaluate(
        self, tr_loss: torch.Tensor, grad_norm: Any, *args: Any, **kwargs: Any
    ) -> None:
        if isinstance(optimizer := self._bare_optimizer(), Optimizer):
            # After an overflow the scaler doesn't call the optimizer, whose norm is then stale.
            overflowed = self.accelerator.optimizer_step_was_skipped
            if overflowed and self._has_stepped:
                optimizer._totals.count_outside_skip()
            self._has_stepped = False
            self._warn_of_first_skip(optimizer._totals.recent("skipped_steps"))
            if self.control.should_log:
                grad_norm = math.inf if overflowed else optimizer.grad_norm
        super()._maybe_log_save_evaluate(tr_loss, grad_norm, *args, **kwargs)

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        optimizer = self._bare_optimizer()
        if isinstance(optimizer, Optimizer) and ("loss" in logs or "train_loss" in logs):
            logs["skipped_steps"] = skipped = int(optimizer.skipped_steps)
            self._warn_of_first_skip(skipped)
        super().log(logs, *args, **kwargs)

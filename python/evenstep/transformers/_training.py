"""Moves the Trainer's clip into the step, and reports what the step found.

It acts through the accelerator and as a callback, which every release of transformers and every
subclass's training_step goes through.
"""

import contextlib
import functools
import math
import warnings
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
import transformers
from torch import Tensor

from evenstep.torch import Optimizer
from evenstep.torch._backward.taker import OUTSIDE_CLIP
from evenstep.torch._clip import take_over_clip
from evenstep.torch._distributed.ranks import check_unreplicated
from evenstep.torch._groups import all_params, keyed_params, named_params
from evenstep.torch._wrappers import unwrapped
from evenstep.transformers import _choice, _logs

_SOURCE = "TrainingArguments"


class _Weak:
    """A weak reference that, in a copy of the Trainer, points to the copy of its target."""

    def __init__(self, target: object = None) -> None:
        self._reference = None if target is None else weakref.ref(target)

    def __call__(self) -> Any:
        return self._reference and self._reference()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Weak, (self(),)


def _call_stock(accelerator: _Weak, name: str, *args: Any, **kwargs: Any) -> Any:
    return getattr(type(accelerator()), name)(accelerator(), *args, **kwargs)


class Training(transformers.TrainerCallback):
    def __init__(self, trainer: transformers.Trainer) -> None:
        self._owner, self._adopted = _Weak(trainer), _Weak()
        self._was_given = False
        self._known_skips: float = math.inf  # also once the user has been warned
        self._topics: set[str] = set()
        self._step_logs: dict[str, float] | None = None  # None until they are taken
        self._described_skip = 0
        self._norm = torch.tensor(math.nan)  # which the Trainer holds, and the step then fills in

    @property
    def _trainer(self) -> Any:
        return self._owner()

    @property
    def _optimizer(self) -> Optimizer | None:
        optimizer = self._trainer and unwrapped(self._trainer.optimizer)  # its accelerator may last
        return optimizer if isinstance(optimizer, Optimizer) else None

    def join(self) -> None:
        self._refuse_unsupported_sharding()
        if self not in self._trainer.callback_handler.callbacks:
            self._trainer.add_callback(self)

    def _refuse_unsupported_sharding(self) -> None:
        trainer = self._trainer
        if trainer.is_deepspeed_enabled:
            raise ValueError(
                "DeepSpeed is not supported: each rank would clip by the norm of its own shard. "
                "Use FSDP2, or the stock Trainer with one of torch's optimizers"
            )
        is_fsdp = trainer.is_fsdp_enabled or trainer.is_fsdp_xla_enabled
        if is_fsdp and not getattr(trainer.accelerator, "is_fsdp2", False):
            raise ValueError(
                "FSDP is not supported in its first version, which hides the shards from the "
                "optimizer. Take FSDP2: fsdp_config={'version': 2}, or fsdp_version: 2 in "
                "Accelerate's configuration"
            )

    def adopt_optimizer(self, *, was_given: bool) -> None:
        if (optimizer := self._optimizer) and optimizer._taker:
            optimizer._settings.warned_of.add(OUTSIDE_CLIP)  # there is none here
            if optimizer._taker.give_up_step():
                warnings.warn(
                    "step_in_backward: an earlier backward pass had no step(), as after running "
                    "out of memory. Training starts from weights of which it updated some",
                    RuntimeWarning,
                    stacklevel=2,
                )
        if (bare := unwrapped(self._trainer.optimizer)) is self._adopted():
            return
        self._adopted, self._was_given = _Weak(bare), was_given
        if not optimizer:
            _choice.warn_of_foreign(self._trainer.args, bare)
        elif was_given and _choice.parse(self._trainer.args.optim_args).keys() - {_choice.LOG}:
            warnings.warn("optim_args: is ignored, since the optimizer was given", stacklevel=2)

    def attach_to_accelerator(self) -> None:
        accelerator = self._trainer.accelerator
        own: dict[str, Callable[..., Any]] = {
            "backward": self._backward,
            "clip_grad_norm_": self._clip,
            "prepare_optimizer": self._prepare_optimizer,
        }
        for name, method in own.items():
            stock = functools.partial(_call_stock, _Weak(accelerator), name)
            setattr(accelerator, name, functools.partial(method, stock))

    def _prepare_optimizer(
        self, stock: Callable[..., Any], optimizer: Any, device_placement: bool | None = None
    ) -> Any:
        """Accelerate would move all of an offloaded state to the GPU."""
        bare = unwrapped(optimizer)
        return stock(
            optimizer, False if isinstance(bare, Optimizer) and bare.offload else device_placement
        )

    def _backward(self, stock: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        optimizer = self._optimizer
        waits = optimizer and not self._trainer.accelerator.sync_gradients
        with optimizer.accumulating() if optimizer and waits else contextlib.nullcontext():
            stock(*args, **kwargs)

    def _is_trainers_clip(self, max_norm: float, norm_type: float) -> bool:
        """Any other is a subclass's own."""
        return max_norm in (self._trainer.args.max_grad_norm, math.inf) and norm_type == 2

    def _step_clips(self, optimizer: Optimizer, parameters: set[Tensor]) -> bool:
        """Its clip covers just what it holds. That would change the training where a subclass has
        put in more than the Trainer clips, such as a loss's own head, or less."""
        held = set(all_params(optimizer.param_groups))
        if self._was_given or optimizer._taker:
            return not held.isdisjoint(parameters)
        return held <= parameters and all(param.grad is None for param in parameters - held)

    def _clip(
        self,
        stock: Callable[..., Any],
        parameters: Iterable[Tensor],
        max_norm: float,
        norm_type: float = 2,
    ) -> Any:
        optimizer, parameters = self._optimizer, list(parameters)
        if not optimizer or not self._is_trainers_clip(max_norm, norm_type):
            return stock(parameters, max_norm, norm_type)
        if not self._step_clips(optimizer, set(parameters)):
            if not self._was_given and not optimizer._taker:
                take_over_clip(optimizer, None, _SOURCE)  # it may have had it in earlier steps
            return stock(parameters, max_norm, norm_type)
        # The fp16 scaler would do this anyway, but only after callbacks have seen the gradients.
        self._trainer.accelerator.unscale_gradients()
        take_over_clip(optimizer, self._trainer.args.max_grad_norm, _SOURCE)
        return self._norm

    def _check_mode(self, optimizer: Optimizer) -> None:
        args = self._trainer.args
        if args.fp16 or self._trainer.accelerator.scaler is not None:
            raise ValueError(
                f"fp16: its loss scaler would see no gradients, since "
                f"{optimizer._settings.backward_mode} takes them during the backward pass; set "
                "fp16=False, and bf16=True if you like"
            )
        if optimizer.step_in_backward and args.max_grad_norm > 0:
            raise ValueError(
                f"max_grad_norm: is {args.max_grad_norm} in TrainingArguments, but "
                'step_in_backward can\'t clip; set max_grad_norm=0, or take offload="all" instead'
            )
        check_unreplicated(named_params(optimizer.param_groups), optimizer._settings)

    def on_train_begin(self, args: Any, *_: Any, **__: Any) -> None:
        self.attach_to_accelerator()  # which a Trainer shares with its copies
        self.adopt_optimizer(was_given=True)  # in case no create_optimizer has run
        if not (optimizer := self._optimizer):
            return
        if optimizer._taker:
            self._check_mode(optimizer)
            optimizer._claim(optimizer.param_groups)  # FSDP2 has replaced the parameters
            optimizer.zero_grad()  # the stock Trainer calls only the model's
        # The limit comes with the Trainer's clip, unless a clip of its own would see no gradients.
        take_over_clip(optimizer, args.max_grad_norm if optimizer._taker else None, _SOURCE)
        is_alone = args.world_size == 1 and not self._trainer.is_fsdp_enabled
        if not optimizer.step_in_backward or is_alone:  # else ranks might disagree
            optimizer.skip_nonfinite = True  # so that there is a norm to log even without a clip
        self._topics, self._step_logs = _logs.read_topics(args.optim_args), {}
        if "grad_norms" in self._topics and not optimizer.skip_nonfinite:
            raise ValueError(
                "optim_args: log asks for grad_norms, which step_in_backward doesn't measure on "
                'several ranks; leave them out, or take offload="all"'
            )
        self._known_skips = int(optimizer.skipped_steps)
        self._norm = torch.full((), math.nan, dtype=torch.float64, device=args.device)

    def on_optimizer_step(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        if not (optimizer := self._optimizer):
            return
        if self._trainer.accelerator.optimizer_step_was_skipped:  # the scaler didn't call it
            optimizer._note_outside_skip()
            self._norm.fill_(math.inf)
            self._step_logs = {}
        else:
            self._norm.copy_(optimizer._totals.main["grad_norm"])
            is_last = self._trainer.accelerator.gradient_state.end_of_dataloader
            self._step_logs = None
            if self._topics and _logs.is_logged(args, state, is_last):
                self._take_step_logs(optimizer)
        if "last_skip" not in self._topics:
            self._warn_of_first_skip(optimizer._totals.recent("skipped_steps"))

    def _take_step_logs(self, optimizer: Optimizer) -> dict[str, float]:
        if self._step_logs is None:
            self._step_logs = _logs.of_the_step(optimizer, self._topics, self._names(optimizer))
        return self._step_logs

    def _names(self, optimizer: Optimizer) -> dict[Any, str]:
        """The Trainer makes its optimizer without any."""
        known = {id(param): name for name, param in self._trainer.model.named_parameters()}
        keyed = keyed_params(optimizer.param_groups)
        return {key: known.get(id(param), str(key)) for key, param in keyed}

    def _log_last_skip(self, optimizer: Optimizer, logs: dict[str, float]) -> None:
        if "last_skip" not in self._topics or not (skip := optimizer.last_skip()):
            return
        logs["last_skipped_step"] = skip.step
        if skip.step != self._described_skip:
            self._described_skip, self._known_skips = skip.step, math.inf
            names = self._names(optimizer)
            named = skip._replace(names=[names.get(key, key) for key in skip.names])
            warnings.warn(f"evenstep: {named}", RuntimeWarning, stacklevel=2)

    def _warn_of_first_skip(self, skipped: int) -> None:
        if skipped > self._known_skips:
            self._known_skips = math.inf
            or_spiked = ", or spiked" * bool(self._optimizer and self._optimizer.skip_spikes)
            warnings.warn(
                f"evenstep has skipped a step by step {self._trainer.state.global_step + 1}, since "
                f"its gradients held inf or NaN{or_spiked}. The logged loss may hide that; "
                'skipped_steps counts them, and optim_args="log=last_skip" names the tensors. With '
                "fp16, a few are normal while the loss scale settles",
                RuntimeWarning,
                stacklevel=2,
            )

    def add_to_logs(self, logs: dict[str, float]) -> None:
        if not (optimizer := self._optimizer) or logs.keys().isdisjoint({"loss", "train_loss"}):
            return
        if not optimizer.skip_nonfinite:
            logs.pop("grad_norm", None)  # none was measured
        elif "loss" in logs and "grad_norm" not in logs:  # older releases ask only if they clip
            logs["grad_norm"] = self._norm.item()
        if self._topics and "loss" in logs:
            logs |= self._take_step_logs(optimizer)
        self._log_last_skip(optimizer, logs)
        logs["skipped_steps"] = skipped = int(optimizer.skipped_steps)
        self._warn_of_first_skip(skipped)

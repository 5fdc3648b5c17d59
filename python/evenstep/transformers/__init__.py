"""Hugging Face's Trainer, and any subclass of it, on evenstep's optimizers."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import transformers

from evenstep.transformers import _choice
from evenstep.transformers._training import Training

__all__ = ["Trainer", "TrainerMixin"]


class _ChooseOptimizer:
    """`get_optimizer_cls_and_kwargs` is static in transformers, but a method in some subclasses.
    This is both, so that it can pass the call on to either."""

    def __get__(self, trainer: Any, kind: Any) -> Callable[..., tuple[Any, Any]]:
        def get_optimizer_cls_and_kwargs(args: Any, model: Any = None) -> tuple[Any, Any]:
            following: Any = super(TrainerMixin, kind if trainer is None else trainer)
            _choice.parse(args.optim_args)  # the stock parser's errors name nothing
            chosen, options = following.get_optimizer_cls_and_kwargs(args, model)
            if chosen is not torch.optim.AdamW:
                return chosen, options
            return _choice.replace_adamw(args, getattr(trainer, "model", model), options)

        return get_optimizer_cls_and_kwargs


def _wrap_create_optimizer(kind: Any) -> None:
    """Many subclasses make torch's AdamW by themselves, without a call of super(). So ours takes
    its place afterwards, outside all of their methods."""
    own = vars(kind).get("create_optimizer")

    @functools.wraps(kind.create_optimizer)
    def create_optimizer(self: Any, *args: Any, **kwargs: Any) -> Any:
        inner = own.__get__(self) if own else super(kind, self).create_optimizer
        if type(self) is not kind:
            return inner(*args, **kwargs)
        self._evenstep.join()  # a subclass may have called the stock __init__ by name
        is_given = self.optimizer is not None or getattr(self, "optimizer_cls_and_kwargs", None)
        inner(*args, **kwargs)
        is_scheduled = getattr(self.lr_scheduler, "optimizer", None) is self.optimizer
        if type(self.optimizer) is torch.optim.AdamW and not is_given and not is_scheduled:
            self.optimizer = _choice.rebuild(self.args, self.model, self.optimizer)
        self._evenstep.adopt_optimizer(was_given=bool(is_given))
        return self.optimizer

    kind.create_optimizer = create_optimizer


class TrainerMixin(transformers.Trainer):
    """Gives any Trainer evenstep's AdamW wherever it would use torch's, or what `optim_args` says:

        class MyTrainer(TrainerMixin, SFTTrainer): ...

    An evenstep optimizer clips to `args.max_grad_norm` inside its step, skips a step with inf or
    NaN, and supplies the logged `grad_norm` and `skipped_steps`. The first skip warns. Other
    optimizers get the stock clip, and a warning.
    """

    _evenstep: Training

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _wrap_create_optimizer(cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._evenstep.join()

    get_optimizer_cls_and_kwargs = _ChooseOptimizer()

    def create_accelerator_and_postprocess(self) -> None:
        super().create_accelerator_and_postprocess()
        if "_evenstep" not in vars(self):
            self._evenstep = Training(self)
        self._evenstep.attach_to_accelerator()

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        self._evenstep.add_to_logs(logs)
        super().log(logs, *args, **kwargs)


class Trainer(TrainerMixin):
    """transformers.Trainer with `TrainerMixin`."""

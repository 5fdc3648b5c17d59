"""Every option is obeyed or refused, be it in a group or an attribute, set early or late."""

import inspect
import numbers
import warnings
from typing import Any

import torch
from torch import Tensor

from evenstep import _core
from evenstep._flags import uphill_warning
from evenstep.torch import _schema
from evenstep.torch._distributed import zero
from evenstep.torch._foreign import ALIASES, Facts
from evenstep.torch._types import (
    OPTIONAL_KEYS,
    WHOLE_OPTIMIZER_OPTIONS,
    Group,
    Hyper,
    Number,
    Settings,
)

_OBEYED_ATTRIBUTES = ("found_inf", "grad_scale")
_OUR_GROUP_OPTIONS = ("weights", "moments", "seed")


def warn_once(settings: Settings, topic: str, message: str) -> None:
    if topic not in settings.warned_of:
        warnings.warn(message, stacklevel=2)
        settings.warned_of.add(topic)


def refuse_differentiable(differentiable: object) -> None:
    """Every class takes the argument, since a load or a copy puts it into `defaults`."""
    if differentiable:
        raise ValueError("differentiable=True is not supported: the step runs outside autograd")


def _equal(a: object, b: object) -> bool:
    """A tensor on a GPU is not read."""
    return a is b or (not isinstance(a, Tensor) and not isinstance(b, Tensor) and bool(a == b))


def set_whole_option(optimizer: Any, key: str, value: object) -> None:
    """Copies of it, which ZeRO puts into the groups, follow."""
    settings = optimizer._settings
    setattr(settings, key, value)
    for group in (*getattr(optimizer, "param_groups", ()), *zero.groups_of(settings)):
        if key in group:
            group[key] = value


class Options:
    """The checks for one optimizer. Those of a step cost little unless they find something."""

    def __init__(self, kind: type, defaults: Group, settings: Settings) -> None:
        self._settings = settings
        # A subclass with a step of its own may obey any name itself.
        is_ours = inspect.unwrap(kind.step).__module__.startswith("evenstep.")  # type: ignore[attr-defined]
        self._aliases = ALIASES.keys() - defaults.keys() if is_ours else set()
        self._suspect_keys = {*self._aliases, *WHOLE_OPTIMIZER_OPTIONS}
        self._suspect_attributes = self._aliases.union(
            (*defaults, *OPTIONAL_KEYS) if is_ours else ()
        )
        self._suspect_attributes.difference_update(_OBEYED_ATTRIBUTES)

    def ignored_keys(self, group: Group, hyper: Hyper) -> dict[str, str]:
        """Those that ask for what the step wouldn't do, each with the cure."""
        facts, ignored = Facts(group, hyper, self._settings), {}
        obeyed = ("betas", "amsgrad") if hyper.rule == "adamw" else ()  # in Muon's groups
        for key in filter(self._suspect_keys.__contains__, group):
            if key in WHOLE_OPTIMIZER_OPTIONS:
                if not _equal(group[key], getattr(self._settings, key)):
                    owner = "ZeRO's attribute optim" if self._settings.zero else "the optimizer"
                    ignored[key] = f"holds for all groups; give it to {owner}"
            elif key not in obeyed and not ALIASES[key].is_met(group[key], facts):
                ignored[key] = f"is {group[key]!r}, which would be ignored; {ALIASES[key].advice}"
        return ignored

    def _check_keys(self, group: Group, hyper: Hyper) -> None:
        refuse_differentiable(group.get("differentiable"))
        if not self._suspect_keys.isdisjoint(group):
            for key, cause in self.ignored_keys(group, hyper).items():
                raise ValueError(f"{key}: {cause}")

    def check_group(self, group: Group, hyper: Hyper, *, scheduled: bool) -> None:
        self._check_keys(group, hyper)
        _schema.check_options(group)
        _core.check_group(hyper, scheduled)

    def check_step(self, optimizer: torch.optim.Optimizer, hypers: list[Hyper]) -> None:
        """The library checks the values."""
        if self._settings.zero:
            self._check_zero(optimizer)
        for group, hyper in zip(optimizer.param_groups, hypers, strict=True):
            self._check_keys(group, hyper)
            if type(hyper.lr) is not float or hyper.lr < 0:
                self._look_at_lr(hyper.lr)
        if not self._suspect_attributes.isdisjoint(vars(optimizer)):
            self._check_attributes(optimizer, hypers)

    def _look_at_lr(self, lr: Number) -> None:
        on_host = isinstance(lr, Tensor) and lr.is_cpu and lr.numel() == 1
        if (on_host or isinstance(lr, numbers.Real)) and (message := uphill_warning(float(lr))):
            warn_once(self._settings, "negative lr", message)

    def _check_zero(self, optimizer: torch.optim.Optimizer) -> None:
        settings = self._settings
        loaded, settings.loaded_by_zero = settings.loaded_by_zero, {}
        for key, value in loaded.items():
            if all(_equal(group.get(key), value) for group in optimizer.param_groups):
                set_whole_option(optimizer, key, getattr(settings, key))
        attributes = getattr(zero.wrapper_of(settings), "__dict__", {})
        for key in attributes.keys() & {*WHOLE_OPTIMIZER_OPTIONS, *_OBEYED_ATTRIBUTES}:
            if not _equal(attributes[key], getattr(optimizer, key, None)):
                raise ValueError(
                    f"{key}: ZeRO doesn't pass it on; set it on ZeRO's attribute optim"
                )

    def _check_attributes(self, optimizer: torch.optim.Optimizer, hypers: list[Hyper]) -> None:
        groups = optimizer.param_groups
        for key in self._suspect_attributes.intersection(vars(optimizer)):
            value = getattr(optimizer, key)
            if key in self._aliases:
                facts = (Facts(*each, self._settings) for each in zip(groups, hypers, strict=True))
                if not any(ALIASES[key].is_met(value, each) for each in facts):
                    raise ValueError(
                        f"{key}: the optimizer's attribute would be ignored; {ALIASES[key].advice}"
                    )
            elif not any(_equal(each.get(key), value) for each in (*groups, optimizer.defaults)):
                message = f"{key}: the optimizer's attribute has no effect; set it in param_groups"
                if key in _OUR_GROUP_OPTIONS and type(value) is type(optimizer.defaults[key]):
                    raise ValueError(message)
                warn_once(self._settings, key, message)  # torch takes it, and programs keep notes

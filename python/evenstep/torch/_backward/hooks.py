"""Which optimizer a parameter's gradient goes to. It is the last one that was given it."""

import weakref
from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.hooks import RemovableHandle

from evenstep.torch._groups import all_params
from evenstep.torch._state.param_state import is_placeholder

_owners: "weakref.WeakValueDictionary[int, Hooks]" = weakref.WeakValueDictionary()


def _remove(handles: dict[int, RemovableHandle]) -> None:
    for handle in handles.values():
        handle.remove()


def _register(param: Tensor, hook: Callable[[Tensor], None]) -> RemovableHandle:
    """A frozen parameter takes no hook, but keeps one until it is thawed."""
    was_trained = param.requires_grad
    try:
        return param.requires_grad_().register_post_accumulate_grad_hook(hook)  # type: ignore[no-untyped-call,no-any-return]
    finally:
        param.requires_grad_(was_trained)


def refuse_taken(optimizer: torch.optim.Optimizer, but: "Hooks | None" = None) -> None:
    if mode := taker_of(all_params(optimizer.param_groups), but):
        raise RuntimeError(
            f"params: their gradients go to another optimizer, evenstep's with {mode}. Delete it "
            "and whatever holds it, such as a scheduler or a Trainer, or turn that option off"
        )


def _check_others_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """Ours check for themselves, and so does one of ours inside a wrapper."""
    if not any(isinstance(each, torch.optim.Optimizer) for each in vars(optimizer).values()):
        refuse_taken(optimizer)


class _Guard:
    """While one lives, other libraries' optimizers don't step in vain."""

    _latest: Callable[[], "_Guard | None"] = staticmethod(lambda: None)

    @classmethod
    def shared(cls) -> "_Guard":
        if (guard := cls._latest()) is None:
            guard = cls()
            cls._latest = weakref.ref(guard)
            weakref.finalize(guard, register_optimizer_step_pre_hook(_check_others_step).remove)
        return guard


class Hooks:
    """They don't keep the object of `method` alive, and go when this does."""

    def __init__(self, method: Callable[[Tensor], None], mode: str) -> None:
        self.mode = mode
        self._guard = _Guard.shared()
        self.params: dict[int, Tensor] = {}
        self._handles: dict[int, RemovableHandle] = {}
        weak = weakref.WeakMethod(method)

        def hook(param: Tensor) -> None:
            if alive := weak():
                alive(param)

        self._hook = torch.compiler.disable(hook)  # type: ignore[no-untyped-call]
        weakref.finalize(self, _remove, self._handles).atexit = False

    def add(self, params: Iterable[Tensor]) -> None:
        """The gradient of one that can't have a hook stays in `.grad`."""
        for param in params:
            if id(param) in self.params or is_placeholder(param):
                continue
            if param.is_leaf and not param.is_inference():
                release([param])
                self._handles[id(param)] = _register(param, self._hook)
                self.params[id(param)], _owners[id(param)] = param, self

    def cover(self, params: Iterable[Tensor]) -> None:
        """These and no others."""
        wanted = {id(param): param for param in params}
        for key in self.params.keys() - wanted.keys():
            self.drop(key)
        self.add(wanted.values())

    def comes_last(self, param: Tensor) -> bool:
        handle = self._handles[id(param)]
        return bool(next(reversed(handle.hooks_dict_ref() or [handle.id])) == handle.id)

    def drop(self, key: int) -> None:
        self._handles.pop(key).remove()
        del self.params[key], _owners[key]


def release(params: Iterable[Tensor]) -> None:
    """An optimizer that was replaced may live on, in a scheduler or a cycle."""
    for param in params if _owners else ():
        if owner := _owners.get(id(param)):
            owner.drop(id(param))


def taker_of(params: Iterable[Tensor], but: Hooks | None = None) -> str | None:
    """The mode of an optimizer that takes the gradient of any of these."""
    for param in params if _owners else ():
        if (owner := _owners.get(id(param))) and owner is not but:
            return owner.mode
    return None


def are_in_use() -> bool:
    return bool(_owners)

"""Wrappers that give each rank's optimizer some of the parameters, and don't tell it."""

import inspect
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch.distributed as dist

from evenstep.torch import _foreign, _schema
from evenstep.torch._distributed import ranks
from evenstep.torch._groups import all_params
from evenstep.torch._private import ZERO_MODULE, ZERO_RUNNING_A_CLOSURE
from evenstep.torch._state import bitsandbytes, recent_norms
from evenstep.torch._types import WHOLE_OPTIMIZER_OPTIONS, Group, Settings

_LOOKALIKES = ("ZeroRedundancyOptimizer", "OSS")  # copies of torch's class, and FairScale's


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame := frame and frame.f_back:
        yield frame


def _follow(wrapper: Any, settings: Settings) -> None:
    if not isinstance(getattr(wrapper, "process_group", None), dist.ProcessGroup):
        raise ValueError(
            "ZeroRedundancyOptimizer: this version doesn't show its process group, so the clip and "
            "the skip can't span its ranks; give it as norm_process_group"
        )
    settings.norm_process_group = wrapper.process_group
    settings.zero = weakref.ref(wrapper)

    def look_at_checkpoint(zero: Any, saved: dict[str, Any]) -> dict[str, Any]:
        """ZeRO loads by itself, past our load_state_dict, and has put the state in place."""
        own = zero.optim
        names = _schema.state_names([own._hyper(group) for group in own.param_groups])
        _foreign.check_algorithm(saved["param_groups"], saved["state"], zero.param_groups, names)
        if any(map(bitsandbytes.wrote, saved["state"].values())):
            raise ValueError("state_dict: is of bitsandbytes, whose state ZeRO can't convert")
        first = saved["param_groups"][0]
        settings.loaded_by_zero = {k: first[k] for k in WHOLE_OPTIMIZER_OPTIONS if k in first}
        groups = []
        for then, now in zip(saved["param_groups"], own.param_groups, strict=True):
            group = now | then | {"params": now["params"]}
            own._read_saved(group, [own.state.get(param, {}) for param in now["params"]])
            groups.append(group | {"params": then["params"]})
        own._begin_anew(recent_norms.read(saved["param_groups"]))
        recent_norms.expect(groups, False)
        return saved | {"param_groups": groups}

    def add_recent_norms(zero: Any, saved: dict[str, Any]) -> None:
        recent_norms.write(saved["param_groups"], zero.optim._counts().recent_norms)

    if hasattr(wrapper, "register_load_state_dict_pre_hook"):
        wrapper.register_load_state_dict_pre_hook(look_at_checkpoint)
        wrapper.register_state_dict_post_hook(add_recent_norms)


def detect(settings: Settings) -> None:
    """Looks up the stack of a constructor. A group that the user has given holds in any case."""
    given = settings.norm_process_group
    # In a variable, this frame would keep itself and so the optimizer alive.
    if inspect.currentframe() is None and given is None and dist.is_initialized():
        settings.opaque_wrapper = "ZeroRedundancyOptimizer, which can't be ruled out here,"
    for frame in _callers(inspect.currentframe()):
        function = frame.f_code.co_name
        if (
            frame.f_globals.get("__name__") == ZERO_MODULE
            and function not in ZERO_RUNNING_A_CLOSURE
        ):
            wrapper = frame.f_locals.get("self")
            if given is None or hasattr(wrapper, "process_group"):
                _follow(wrapper, settings)
            settings.norm_process_group = given or settings.norm_process_group
            settings.opaque_wrapper = None
            return
        if function == "__init__" and given is None:
            names = [kind.__name__ for kind in type(frame.f_locals.get("self")).__mro__]
            settings.opaque_wrapper = next(
                (name for name in _LOOKALIKES if name in names), settings.opaque_wrapper
            )


def wrapper_of(settings: Settings) -> Any:
    return settings.zero and settings.zero()


def groups_of(settings: Settings) -> list[Group]:
    """ZeRO keeps its arguments in these, and copies them into our groups in every step."""
    wrapper = wrapper_of(settings)
    return [*getattr(wrapper, "param_groups", ()), getattr(wrapper, "defaults", {})]


def all_groups(own: list[Group], settings: Settings) -> list[Group]:
    """Those of all ranks' parameters, where ZeRO has given this optimizer only some."""
    return getattr(wrapper_of(settings), "param_groups", own)


def share_weights(settings: Settings) -> None:
    """After each rank has written its own outside a step. All of ZeRO's ranks call it."""
    if (wrapper := wrapper_of(settings)) is None:
        return
    group, params = wrapper.process_group, list(all_params(wrapper.param_groups))
    own = set(all_params(wrapper.optim.param_groups))
    everyones = ranks.gather([i for i, each in enumerate(params) if each in own], group)
    for rank, places in zip(dist.get_process_group_ranks(group), everyones, strict=True):
        for place in places:
            dist.broadcast(params[place].detach(), rank, group)

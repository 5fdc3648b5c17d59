"""Which saved parameter is which: by name if both sides have the same, else by position."""

import os
import warnings

from evenstep.torch._groups import distinct_names
from evenstep.torch._types import Group


def _check_names(group: Group, index: int) -> None:
    names = group.get("param_names", [""] * len(group["params"]))
    strings = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    if not strings or len(names) != len(group["params"]):
        raise ValueError(f"state_dict: the param_names of group {index} don't name its parameters")


def _by_name(saved: list[Group], current: list[Group]) -> list[Group]:
    """A group that has moved takes its options along."""
    keys = (key for group in saved for key in group["params"])
    key_of = dict(zip(distinct_names(saved), keys, strict=True))
    by_members = {frozenset(group["param_names"]): group for group in saved if group["params"]}
    names = [list(group.get("param_names", ())) for group in current]
    return [
        by_members.get(frozenset(own), group)
        | {"params": [key_of[name] for name in own], "param_names": own}
        for group, own in zip(saved, names, strict=True)
    ]


def _without_prefix(names: list[str]) -> list[str]:
    start = os.path.commonprefix(names).rfind(".") + 1  # noqa: RUF071
    return [name[start:] for name in names]


def _warn_of_moved_names(saved: list[str], current: list[str]) -> None:
    places = {name: place for place, name in enumerate(_without_prefix(saved))}
    for place, name in enumerate(_without_prefix(current)):
        if places.get(name, place) != place:
            warnings.warn(
                f"state_dict: its parameters have other names, so they are matched by position: "
                f"{current[place]} gets the state of {saved[place]}, not of {saved[places[name]]}. "
                "To match them by name, make its param_names this optimizer's",
                stacklevel=2,
            )
            return


def line_up(saved: list[Group], current: list[Group]) -> list[Group]:
    """The saved groups, with their keys in the places of the optimizer's parameters."""
    # torch.distributed has put names in the keys' place, and matched them. `param_names` are stale.
    if any(isinstance(key, str) for group in saved for key in group["params"]):
        saved = [{k: v for k, v in group.items() if k != "param_names"} for group in saved]
    for index, group in enumerate(saved):
        _check_names(group, index)
    then, now = distinct_names(saved), distinct_names(current)
    if then and set(then) == set(now) and len(saved) == len(current):
        return _by_name(saved, current)
    saved_sizes, sizes = ([len(group["params"]) for group in each] for each in (saved, current))
    if saved_sizes != sizes:
        raise ValueError(
            f"state_dict: its parameter groups have the sizes {saved_sizes}, but this "
            f"optimizer's have {sizes}"
        )
    _warn_of_moved_names(then, now)
    return saved

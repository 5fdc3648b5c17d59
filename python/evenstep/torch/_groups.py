"""The parameters of an optimizer's groups, and their names."""

from collections.abc import Iterator

from torch import Tensor

from evenstep import _core
from evenstep._watching import Key
from evenstep.torch._types import Group


def has_names(group: Group) -> bool:
    """An edit of its parameters may have left the names behind."""
    return "param_names" in group and len(group["param_names"]) == len(group["params"])


def name_of(groups: list[Group], index: int, place: int) -> str:
    """For messages."""
    group = groups[index]
    return (
        str(group["param_names"][place])
        if has_names(group)
        else f"parameter {place} of group {index}"
    )


def named_params(groups: list[Group], start: int = 0) -> Iterator[tuple[int, Tensor, str]]:
    """Each parameter, with its group's index and its name."""
    for index, group in enumerate(groups[start:], start):
        for place, param in enumerate(group["params"]):
            yield index, param, name_of(groups, index, place)


def distinct_names(groups: list[Group]) -> list[str]:
    """Empty unless they tell all parameters apart."""
    names = [str(name) for group in groups if has_names(group) for name in group["param_names"]]
    return names if len(set(names)) == sum(len(group["params"]) for group in groups) else []


def keyed_params(groups: list[Group]) -> Iterator[tuple[Key, Tensor]]:
    """Each parameter with its name, or else with its index among all, as in a state dict."""
    params = list(all_params(groups))
    return zip(distinct_names(groups) or range(len(params)), params, strict=True)


def all_params(groups: list[Group]) -> Iterator[Tensor]:
    return (param for group in groups for param in group["params"])


def check_number_of_params(groups: list[Group]) -> None:
    """The library would refuse them too, but only after each has been given its state."""
    if (count := sum(len(group["params"]) for group in groups)) > _core.max_params:
        raise ValueError(f"params: there are {count}, but the limit is {_core.max_params}")


class Finder:
    """Remembers where each parameter was, and searches again only if one has moved."""

    def __init__(self) -> None:
        self._places: dict[int, tuple[int, int]] = {}

    def find(self, groups: list[Group], param: Tensor) -> tuple[Group, str]:
        index, place = self._places.get(id(param), (len(groups), 0))
        listed = groups[index]["params"] if index < len(groups) else ()
        if place >= len(listed) or listed[place] is not param:
            self._places = {
                id(each): (i, k)
                for i, group in enumerate(groups)
                for k, each in enumerate(group["params"])
            }
            if id(param) not in self._places:
                raise ValueError("param: is not a parameter of this optimizer")
            index, place = self._places[id(param)]
        return groups[index], name_of(groups, index, place)

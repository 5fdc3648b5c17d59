"""What a state dict or a pickle says of itself: its format version, its rules and its skips.

torch.distributed.checkpoint refuses a saved folder that lacks any leaf of the dict that it loads
into, unless _distributed/folders.py excuses it.
"""

from typing import Any, NamedTuple

from evenstep.torch._state import param_state
from evenstep.torch._types import FAMILIES, Hyper

FORMAT_VERSION = 2


class Header(NamedTuple):
    version: int
    skipped_steps: int
    rules: list[str]  # version 1 named none


def _rule_names(hypers: list[Hyper]) -> list[str]:
    return sorted({hyper.rule for hyper in hypers})


def of_the_whole(skipped_steps: int, hypers: list[Hyper]) -> dict[str, Any]:
    """An empty dict is no leaf."""
    rules: dict[str, dict[str, Any]] = {name: {} for name in _rule_names(hypers)}
    return {"format_version": FORMAT_VERSION, "skipped_steps": skipped_steps, "rules": rules}


def of_the_first_group(skipped_steps: int, hypers: list[Hyper]) -> dict[str, Any]:
    """For torch.distributed, which passes on only the state and the groups, and saves only leaves.
    The rules ride behind the count."""
    skipped_and_rules = (skipped_steps, *_rule_names(hypers))
    return {"format_version": FORMAT_VERSION, "skipped_steps": skipped_and_rules}


def read(saved: dict[str, Any]) -> Header:
    version = saved["format_version"]
    if type(version) is not int or version < 1:
        raise ValueError(f"state_dict: its format version is {version!r}, which no evenstep wrote")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"state_dict: has format version {version}, but this evenstep reads up to "
            f"{FORMAT_VERSION}; upgrade evenstep"
        )
    skipped, rules = saved["skipped_steps"], list(saved.get("rules", ()))
    if isinstance(skipped, tuple | list) and skipped:
        skipped, *rules = skipped
    param_state.check_count(skipped, "state_dict: its skipped_steps")
    return Header(version, int(skipped), rules)


def check_rules(header: Header, hypers: list[Hyper]) -> None:
    families = {hyper.family for hyper in hypers}
    relatives = [rule for rule, family in FAMILIES.items() if family in families]
    if header.rules and not any(name in relatives for name in header.rules):
        raise ValueError(
            f"state_dict: is of another algorithm: it was saved by {header.rules}, but this "
            f"optimizer runs {_rule_names(hypers)}"
        )

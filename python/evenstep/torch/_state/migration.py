"""Brings groups that were saved elsewhere, or by an earlier release, to what the step takes.

The tensors need nothing here: they are converted like any other state.
"""

import warnings

from evenstep.torch._options import Options
from evenstep.torch._types import Group, Hyper

# Adam's relatives take each other's state dicts, and go on by their own rule.
_RELATIVES_OPTIONS = ("amsgrad", "correct_bias", "decoupled_weight_decay")


def from_version_1(groups: list[Group]) -> None:
    """Release 0.1 ignored use_muon, so the state of such a group is that of its `rule`."""
    for group in groups:
        if "rule" in group and group.get("use_muon", None) == (group["rule"] != "muon"):
            warnings.warn(
                f"use_muon: is {group['use_muon']}, but evenstep 0.1 ignored it, and trained this "
                f"group by the rule {group['rule']!r}. So it goes on. To change that, set the "
                "group's rule and delete its parameters' state",
                stacklevel=2,
            )
            group["use_muon"] = group["rule"] == "muon"


def drop_ignored_keys(group: Group, hyper: Hyper, options: Options) -> None:
    """A group of the user's would be refused for them, but a checkpoint has to open."""
    for key, cause in options.ignored_keys(group, hyper).items():
        if key not in _RELATIVES_OPTIONS:
            warnings.warn(f"{key}: is left out of the loaded group: it {cause}", stacklevel=2)
        del group[key]

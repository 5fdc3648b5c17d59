"""Python and the manual say what the library does of rules and options."""

from pathlib import Path

from oracles import ORACLES
from packages import PACKAGES, least_options
from training import MATRICES, new_params

import evenstep.torch
from evenstep import _core

ROOT = Path(__file__).resolve().parents[2]


def test_each_of_the_librarys_rules_has_a_class_and_an_oracle():
    exported = [getattr(evenstep.torch, name) for name in evenstep.torch.__all__]
    classes = {
        each for each in exported if evenstep.torch.Optimizer in getattr(each, "__mro__", ())[1:]
    }
    assert classes == ORACLES.keys() | PACKAGES.keys()
    optimizers = [rule(new_params(shapes=MATRICES), **least_options(rule)) for rule in classes]
    rules = [each._hyper(each.param_groups[0]).rule for each in optimizers]
    assert sorted(rules) == sorted(name for name, _, _ in _core.rules)


def option_rows():
    for name, must, bits, _ in _core.options:
        rules = [rule for i, (rule, _, _) in enumerate(_core.rules) if bits >> i & 1]
        listed = "all" if len(rules) == len(_core.rules) else ", ".join(rules)
        yield f"| `{name}` | {listed} | {must or ''} |"


def test_the_manuals_table_of_options_is_the_librarys():
    table = "\n".join(option_rows())
    guide = (ROOT / "docs/c-guide.md").read_text(encoding="utf-8")
    assert f"|---|\n{table}\n\n" in guide, f"the table should be:\n{table}"

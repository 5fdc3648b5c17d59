"""Today's package against released/interface.txt, the record of what programs may rely on."""

import argparse
import dataclasses
import inspect
import io
import json
import pkgutil
import re
import tempfile
from contextlib import redirect_stdout
from inspect import Parameter
from pathlib import Path

import numpy as np
import pytest

from evenstep import cli
from evenstep.cli.bench import results
from evenstep.torch._attributes import Attributes
from evenstep.transformers import _logs

RECORD = [
    line
    for line in (Path(__file__).parent / "released/interface.txt").read_text().splitlines()
    if line and not line.startswith("#")
]
MODULES = ("evenstep", "evenstep.torch", "evenstep.transformers", "evenstep.lightning")
NOT_MADE_BY_USERS = ("evenstep.torch.Optimizer", "evenstep.StepReport")
PRIVATE_BASES = ("_Factored", "Attributes")
BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
COLLECTING = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def package_of(cls):
    return getattr(cls, "__module__", "").split(".")[0]


def call_line(name, function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=Parameter.empty) for each in signature.parameters.values()]
    return f"{name}{inspect.Signature(bare)}"


def class_lines(name, cls):
    """What a framework's base class defines is the framework's to keep."""
    yield name
    for base in cls.__mro__[1:]:
        is_private = base.__module__ == "evenstep.torch._private" or base.__name__ in PRIVATE_BASES
        if base not in (object, Exception, BaseException) and not is_private:
            yield f"{name} is: {base.__name__} of {package_of(base)}"
    if dataclasses.is_dataclass(cls):  # results, which users read but don't make
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(cls))
    elif issubclass(cls, tuple):
        yield from (f"{name}[{place}] is {field}" for place, field in enumerate(cls._fields))
        return
    elif package_of(cls.__init__) == "evenstep" and name not in NOT_MADE_BY_USERS:
        yield call_line(name, cls)
    members = vars(cls) | (vars(Attributes) if Attributes in cls.__bases__ else {})
    for key, member in members.items():
        inherited = any(
            hasattr(base, key) for base in cls.__mro__ if package_of(base) != "evenstep"
        )
        if key.startswith("_") or (inherited and key != "state_dict"):
            continue
        if isinstance(member, property):
            yield f"{name}.{key}" + (" can be set" if member.fset else "")
        elif inspect.ismemberdescriptor(member):
            yield f"{name}.{key} can be set"
        else:
            yield call_line(f"{name}.{key}", member)


def command_lines(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for subparser in action.choices.values():
                yield from command_lines(subparser)
            continue
        for flag in action.option_strings or [action.dest.upper()]:
            usual = action.default not in (None, argparse.SUPPRESS) and action.nargs != 0
            yield f"$ {parser.prog} {flag}" + (f" = {action.default}" if usual else "")
            yield from (f"$ {parser.prog} {flag} {choice}" for choice in action.choices or ())


def names_in_json_of_diff():
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()) as out:
        np.save(path := f"{folder}/a.npy", np.ones(1))
        cli.main(["diff", path, path, "--json"])
    whole = json.loads(out.getvalue())
    [entry] = whole["entries"]
    return [*whole, *(f"entries.{k}" for k in entry), *(f"figures.{k}" for k in entry["figures"])]


def todays_lines():
    for module in MODULES:
        for key in pkgutil.resolve_name(module).__all__:
            name, thing = f"{module}.{key}", pkgutil.resolve_name(f"{module}:{key}")
            yield from (
                class_lines(name, thing) if inspect.isclass(thing) else [call_line(name, thing)]
            )
    yield from command_lines(cli._make_parser())
    for cls in (results.Results, results.Cell, results.Timing):
        yield from (f"JSON of bench: {field.name}" for field in dataclasses.fields(cls))
    yield from (f"JSON of diff: {name}" for name in names_in_json_of_diff())
    yield from (f"optim_args: log={topic}" for topic in _logs.TOPICS)


def parameters_of(line):
    function = eval(f"lambda {line[line.index('(') + 1 : -1]}: None", {"inf": float("inf")})
    return inspect.signature(function).parameters


def takes_the_calls_of(new_line, old_line):
    new, old = parameters_of(new_line), parameters_of(old_line)
    old_order, new_order = ([k for k, p in s.items() if p.kind in BY_POSITION] for s in (old, new))
    return (
        new_order[: len(old_order)] == old_order
        and all(k in new and p.default in (new[k].default, p.empty) for k, p in old.items())
        and all(
            k in old or p.default is not p.empty or p.kind in COLLECTING for k, p in new.items()
        )
    )


def is_kept(recorded, today):
    start = re.match(r"[\w.]+\(", recorded)
    if not start:
        return recorded in today
    return any(line.startswith(start[0]) and takes_the_calls_of(line, recorded) for line in today)


def test_all_that_was_released_still_works():
    today = set(todays_lines())
    assert [line for line in RECORD if not is_kept(line, today)] == []


def test_all_that_is_public_is_recorded():
    missing = [line for line in todays_lines() if line not in RECORD]
    assert not missing, "add these to the record:\n" + "\n".join(missing)


@pytest.mark.parametrize(
    ("today", "kept"),
    [
        ("f(a, b=1, *, c=2)", True),
        ("f(a=0, b=1, c=2, d=3, *, e=4, **more)", True),
        ("g(a, b=1, *, c=2)", False),
        ("f(a, b=0, *, c=2)", False),
        ("f(a, b, *, c=2)", False),
        ("f(a, *, b=1, c=2)", False),
        ("f(a, d=3, b=1, *, c=2)", False),
        ("f(a, b=1, *, d=2)", False),
        ("f(a, b=1, *, c=2, d)", False),
    ],
)
def test_a_signature_may_grow_but_not_change(today, kept):
    assert is_kept("f(a, b=1, *, c=2)", {today}) == kept

"""Which keys are compared, and under what names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from evenstep.cli.diff.entries import UNNAMED, Entries, collect

# What wrappers put before their module's keys. The last are the least likely to be a model's own.
_WRAPPERS = (
    "model.",
    "base_model.",
    "state_dict.",
    "module.",
    "_orig_mod.",
    "_fsdp_wrapped_module.",
    "_checkpoint_wrapped_module.",
)


def _cuts(key: str) -> Iterator[tuple[str, str]]:
    """What stands before and after each dot."""
    return ((key[: dot.start()], key[dot.end() :]) for dot in re.finditer(r"\.", key))


def outermost(keys: Sequence[str]) -> list[str]:
    """Those that lie within none of the others."""
    known = set(keys)
    if UNNAMED in known:
        return [UNNAMED]
    return [key for key in keys if known.isdisjoint(start for start, _ in _cuts(key))]


@dataclass(frozen=True)
class Ignoring:
    patterns: Sequence[str]

    def covers(self, key: str) -> bool:
        """If a pattern matches the key, or all of it before a dot."""
        names = [key, *(start for start, _ in _cuts(key))] if self.patterns else []
        return any(
            name == each or fnmatchcase(name, each) for each in self.patterns for name in names
        )

    def covers_all(self, start: str) -> bool:
        return self.covers(f"{start}.")

    def names_file(self, path: Path) -> bool:
        """Only in full: "model.*" is meant for keys, and not for model.safetensors."""
        return path.name in self.patterns


def as_prefix(text: str) -> str:
    """So that "module" doesn't leave a dot behind, or cut into "modules"."""
    return f"{text}." if text[-1:].isalnum() else text


def stripped(keys: Iterable[str], prefixes: Collection[str]) -> list[str]:
    """A prefix goes wherever it starts the key or follows a dot."""
    choices = "|".join(map(re.escape, sorted(prefixes, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![^.])(?:{choices})+" if prefixes else "^")
    return [pattern.sub("", key) for key in keys]


def _named_after(entries: Entries, other: Entries) -> Entries:
    """A bare array takes the key of the other side's only entry."""
    if list(entries) == [UNNAMED] and len(other) == 1:
        return dict.fromkeys(other, entries[UNNAMED])
    return entries


def pair(
    actual: Entries, expected: Entries, ignoring: Ignoring, prefixes: Collection[str]
) -> tuple[Entries, Entries, list[str]]:
    """Both sides by the keys that they are compared under, and the keys that are ignored."""
    keys = list(actual | expected)
    names = dict(zip(keys, stripped(keys, prefixes), strict=True))
    # A pattern may spell a key as either side does, or as it is after stripping.
    ignored = {name for key, name in names.items() if ignoring.covers(key) or ignoring.covers(name)}
    a, b = (
        collect((names[key], read) for key, read in side.items() if names[key] not in ignored)
        for side in (actual, expected)
    )
    return _named_after(a, b), _named_after(b, a), sorted(ignored)


def suggest_prefixes(actual: Collection[str], expected: Collection[str]) -> list[str]:
    """Prefixes whose stripping would pair more keys, and make no two of one side the same."""

    def count_pairs(prefixes: list[str]) -> int:
        a, b = (set(stripped(keys, prefixes)) for keys in (actual, expected))
        return len(a & b) if (len(a), len(b)) == (len(actual), len(expected)) else -1

    only_a, only_b = {*actual} - {*expected}, {*expected} - {*actual}
    if not (only_a and only_b):
        return []
    a, b = (stripped(sorted(keys), _WRAPPERS) for keys in (only_a, only_b))
    starts = Counter(
        f"{start}."
        for keys, others in ((a, set(b)), (b, set(a)))
        for key in keys
        for start, rest in _cuts(key)
        if rest in others
    )
    chosen = [*(start for start, _ in starts.most_common(1)), *_WRAPPERS]
    for prefix in chosen.copy():
        rest = [each for each in chosen if each != prefix]
        if count_pairs(rest) >= count_pairs(chosen):
            chosen = rest
    return chosen if count_pairs(chosen) > count_pairs([]) else []

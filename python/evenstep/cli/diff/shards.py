"""Weights that are spread over several files, as Hugging Face saves them."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from evenstep.cli.diff.entries import Entries, collect
from evenstep.cli.diff.formats import open_file
from evenstep.cli.errors import trying_to

NUMBERING = re.compile(r"-(\d+)-of-(\d+)(?=\.)")


def inside(folder: Path, name: str) -> Path:
    """For a name that a file gives. Links are followed: Hugging Face's cache is made of them."""
    if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
        raise ValueError(f"it names {name}, which is outside its folder")
    if not (folder / name).is_file():
        raise ValueError(f"it names {name}, which is missing")
    return folder / name


def read_index(path: Path) -> dict[str, Path]:
    """The shard of each key."""
    with trying_to(f"read {path}"):
        match json.loads(path.read_bytes()):
            case {"weight_map": dict(names)} if all(type(each) is str for each in names.values()):
                shards = {name: inside(path.parent, name) for name in set(names.values())}
                return {key: shards[name] for key, name in names.items()}
        raise ValueError('it is no index: it has no "weight_map" from keys to files')


def open_index(path: Path, cleanup: contextlib.ExitStack) -> Entries:
    index = read_index(path)
    shards = {shard: open_file(shard, cleanup) for shard in sorted(set(index.values()))}
    with trying_to(f"read {path}"):
        for key, shard in index.items():
            if key not in shards[shard]:
                raise ValueError(f"it places {key} in {shard.name}, which lacks it")
        return collect(pair for entries in shards.values() for pair in entries.items())


def check_numbers(paths: Iterable[Path]) -> None:
    """Without an index, only the names tell that a shard is missing."""
    names = {path.name for path in paths}
    for name in sorted(names):
        if found := NUMBERING.search(name):
            before, after = name[: found.start(1)], name[found.end(1) :]
            for number in range(1, int(found[2]) + 1):
                if (shard := f"{before}{number:0{len(found[1])}}{after}") not in names:
                    raise ValueError(f"the shard {shard} is missing")

"""Opens what the user names: a file, an index of shards, or a folder with any of them."""

from __future__ import annotations

import contextlib
import re
import stat
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from evenstep.cli.diff.decoding import decoded
from evenstep.cli.diff.distributed import METADATA, open_distributed
from evenstep.cli.diff.entries import UNNAMED, Entries, Read, collect, join_keys, under
from evenstep.cli.diff.formats import open_file
from evenstep.cli.diff.keys import Ignoring
from evenstep.cli.diff.shards import NUMBERING, check_numbers, open_index, read_index
from evenstep.cli.errors import trying_to

_TENSOR_FILE = re.compile(r"(.+?)\.(?:safetensors|npy|npz|pth\.tar|pt|pth|tar|bin|ckpt)", re.I)
_INDEX = re.compile(r"(.+)\.(?:safetensors|bin|pt)\.index(\.\w+)?\.json")
_RANK_FILE = ".distcp"
# Hugging Face's names for the weights. The first that a folder has keeps its keys as they are.
_WEIGHTS = ("model", "diffusion_pytorch_model", "adapter_model")


@dataclass(frozen=True)
class Checkpoint:
    entries: Entries
    unread: list[str]  # a folder's other files


def _open_one(path: Path, cleanup: contextlib.ExitStack) -> Entries:
    if path.name == METADATA:
        return open_distributed(path)
    return open_index(path, cleanup) if path.suffix == ".json" else open_file(path, cleanup)


def _stem(path: Path) -> str | None:
    """What a file holds, such as "optimizer". It is the same in every format and for all shards."""
    found = _INDEX.fullmatch(path.name) or _TENSOR_FILE.fullmatch(NUMBERING.sub("", path.name))
    return found and re.sub(r"^pytorch_(?=model\b)", "", "".join(found.groups("")))


def _preferred(paths: list[Path]) -> list[Path]:
    """Of the files with one stem, those to open. Some folders have the same weights twice, and then
    these are the ones that transformers loads."""
    paths = [path for path in paths if ".safetensors" in path.name] or paths
    unsharded = [path for path in paths if not NUMBERING.search(path.name)]
    return [path for path in unsharded if path.suffix != ".json"] or unsharded or paths


def _choose(paths: list[Path], prefix: str, ignoring: Ignoring) -> dict[Path, str]:
    """Of one folder's files, those to open, each with what its keys start with."""
    groups = defaultdict(list)
    for path in paths:
        if (stem := _stem(path)) and not ignoring.names_file(path):
            groups[stem].append(path)
    weights = next((stem for stem in _WEIGHTS if stem in groups), None)
    chosen: dict[Path, str] = {}
    for stem, group in groups.items():
        start = prefix if stem == weights else join_keys(prefix, stem)
        if stem == weights or not ignoring.covers_all(start):
            chosen |= dict.fromkeys(_preferred(group), start)
    return chosen


def _open_folder(
    folder: Path, prefix: str, ignoring: Ignoring, cleanup: contextlib.ExitStack, unread: list[Path]
) -> Iterator[tuple[str, Read]]:
    paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    files = [path for path in paths if not path.is_dir() and path.suffix != _RANK_FILE]
    chosen = _choose(files, prefix, ignoring)
    if (folder / METADATA).is_file() or any(path.suffix == _RANK_FILE for path in paths):
        chosen[folder / METADATA] = prefix
    indexes = [path for path in chosen if path.suffix == ".json"]
    listed = {shard for index in indexes for shard in read_index(index).values()}
    check_numbers(chosen.keys() - listed)
    unread += (path for path in files if path not in chosen and path not in listed)
    for path, start in chosen.items():
        if path not in listed:
            yield from under(start, _open_one(path, cleanup))
    for path in filter(Path.is_dir, paths):
        start = join_keys(prefix, path.name)
        if path.is_symlink() or ignoring.covers_all(start):  # a link could lead in a circle
            unread.append(path)
        else:
            yield from _open_folder(path, start, ignoring, cleanup, unread)


@contextlib.contextmanager
def open_checkpoint(path: Path, ignoring: Ignoring) -> Iterator[Checkpoint]:
    """Opening it and reading an entry both raise CommandError if they fail."""
    unread: list[Path] = []
    with contextlib.ExitStack() as cleanup:
        with trying_to(f"read {path}"):
            if stat.S_ISDIR(path.stat().st_mode):  # is_dir() would hide why it failed
                entries = collect(_open_folder(path, UNNAMED, ignoring, cleanup, unread))
                if not entries:
                    raise ValueError("it has no file of tensors, or --ignore leaves none")
            else:
                entries = _open_one(path, cleanup)
        names = [str(each.relative_to(path)) for each in unread]
        yield Checkpoint(decoded(entries), names)

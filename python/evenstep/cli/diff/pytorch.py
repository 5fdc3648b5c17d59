"""What torch.save writes: a pickle, and the bytes of each storage that it names.

torch.load either runs a pickle's code or refuses its classes, and it keeps all that it has read.
"""

from __future__ import annotations

import functools
import io
import struct
import zipfile
from typing import IO, Any

from evenstep.cli.diff.entries import Entries
from evenstep.cli.diff.objects import flatten
from evenstep.cli.diff.pickles import Call, unpickle
from evenstep.cli.diff.rebuilding import Storages, tensor_in, type_name
from evenstep.cli.diff.tensors import Fetch, raw_type

_ZIP_MARK = b"PK\x03\x04"
_OLD_MARK = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")  # of the format before PyTorch 1.6
_MEMBER_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the two fields that follow it


def _place_of(member: zipfile.ZipInfo, file: IO[bytes]) -> tuple[int, int]:
    if member.compress_type != zipfile.ZIP_STORED:
        raise ValueError("its tensors are compressed, which torch.save never does")
    file.seek(member.header_offset)
    header = file.read(_MEMBER_HEADER.size)
    if not header.startswith(_ZIP_MARK):
        raise ValueError(f"it is damaged at {member.filename}")
    return file.tell() + sum(_MEMBER_HEADER.unpack(header)), member.file_size


def _open_zip(file: IO[bytes], fetch: Fetch) -> tuple[Any, Storages]:
    if not zipfile.is_zipfile(file):
        raise ValueError("it is truncated")
    with zipfile.ZipFile(file) as archive:
        members = {each.filename.partition("/")[2]: each for each in archive.infolist()}
    if "data.pkl" not in members or "constants.pkl" in members:
        raise ValueError("it is TorchScript, or another archive that torch.save didn't write")

    def read(name: str) -> bytes:
        return fetch(*_place_of(members[name], file)).tobytes()

    places = {
        name.removeprefix("data/"): _place_of(member, file)
        for name, member in members.items()
        if name.startswith("data/")
    }
    is_big_endian = "byteorder" in members and read("byteorder") == b"big"
    return unpickle(io.BytesIO(read("data.pkl"))), Storages(fetch, places, is_big_endian)


def _open_old_format(file: IO[bytes], fetch: Fetch) -> tuple[Any, Storages]:
    """Five pickles, and then each storage behind its length."""
    storages: list[Call] = []
    _mark, _version, _system, root, keys = (unpickle(file, storages) for _ in range(5))
    sizes = {
        key: length * raw_type(type_name(kind)).itemsize
        for kind, key, _, length, *_ in (each.args for each in storages)
    }
    places, end = {}, file.tell()
    for key in keys:
        places[key] = end + 8, sizes[key]
        end = sum(places[key])
    if end > file.seek(0, io.SEEK_END):
        raise ValueError("it is truncated")
    return root, Storages(fetch, places)


def open_saved(file: IO[bytes], fetch: Fetch) -> Entries:
    """`fetch` reads the same bytes as `file`, which may be closed afterwards."""
    start = file.read(32)
    file.seek(0)
    if start.startswith(_ZIP_MARK):
        root, storages = _open_zip(file, fetch)
    elif _OLD_MARK in start:
        root, storages = _open_old_format(file, fetch)
    else:
        raise ValueError(
            "torch.save didn't write it, and its name doesn't end in .safetensors, .npy, .npz or "
            ".json"
        )
    return flatten(root, functools.partial(tensor_in, storages))

"""`evenstep diff`."""

import itertools
import json
import os
import re
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import safetensors.torch
import torch

from evenstep.cli import main

WRITERS = {
    ".safetensors": safetensors.torch.save_file,
    ".pt": torch.save,
    ".npz": lambda tensors, path: np.savez(path, **{k: v.numpy() for k, v in tensors.items()}),
    ".npy": lambda tensors, path: np.save(path, tensors["w"].numpy()),
}
MATRIX = torch.arange(6.0).reshape(2, 3)


class Outcome(NamedTuple):
    status: int
    rows: dict[str, str]  # what is said of each key, in the listed order
    out: str
    err: str


@pytest.fixture(autouse=True)
def in_scratch_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def diff(capsys):
    def run(*arguments):
        status = main(["diff", *arguments])
        out, err = capsys.readouterr()
        rows = dict(re.sub(" +", " ", line).split(" ", 1) for line in out.splitlines()[:-2])
        rows.pop("key", None)
        return Outcome(status, rows, out, err)

    return run


def write(name, content):
    WRITERS[Path(name).suffix](content, name)
    return name


def assert_trouble(outcome, *causes):
    assert (outcome.status, outcome.out) == (2, "")
    [line] = outcome.err.splitlines()
    for cause in causes:
        assert cause in line


@pytest.mark.parametrize(("first", "second"), list(itertools.product(WRITERS, repeat=2)))
def test_any_two_formats(diff, first, second):
    changed = MATRIX.clone()
    changed[1, 2] = 5.5
    expected = write(f"b{second}", {"w": MATRIX})
    assert diff(write(f"same{first}", {"w": MATRIX}), expected).status == 0
    outcome = diff(write(f"changed{first}", {"w": changed}), expected)
    assert outcome.status == 1
    assert list(outcome.rows.values()) == [
        "1 of 6 0.0371 0.5 0.1 1.05e+06 [1, 2]: 5.5 in A, 5 in B"
    ]


def test_the_worst_come_first(diff):
    ones = torch.ones(4)
    expected = dict.fromkeys(["same", "slight", "gross", "nan", "shape", "type", "lost"], ones)
    actual = {
        "same": ones,
        "slight": ones * 1.001,
        "gross": ones * 2,
        "nan": ones * torch.nan,
        "shape": ones.reshape(2, 2),
        "type": ones.long(),
        "new": ones,
    }
    files = write("a.pt", actual), write("b.pt", expected)
    outcome = diff(*files)
    assert outcome.status == 1
    assert list(outcome.rows) == ["new", "lost", "shape", "type", "nan", "gross", "slight"]
    assert outcome.rows["new"] == "only in A"
    assert outcome.rows["lost"] == "only in B"
    assert outcome.rows["shape"] == "shape [2, 2] in A, [4] in B"
    assert outcome.rows["type"] == "type int64 in A, float32 in B"
    assert outcome.rows["nan"].endswith("NaNs: 4 in A, 0 in B")
    assert outcome.out.endswith("Entries: 5 different, 2 missing, 1 close.\n")
    assert list(diff(*files, "--all").rows) == [*outcome.rows, "same"]


@pytest.mark.parametrize(
    ("actual", "expected", "flags", "status"),
    [
        (1.0, 2.0, "--rtol 0.5", 0),
        (2.0, 1.0, "--rtol 0.5", 1),  # relative to B
        (2.0, 1.0, "--atol 1", 0),
        (np.nan, np.nan, "", 1),
        (np.nan, np.nan, "--equal-nan", 0),
        (2**62 + 1, 2**62, "--rtol 0", 1),
        (1 + 1j, 1 - 1j, "", 1),
        (True, False, "", 1),
        ("adamw", "adamw", "", 0),
        ("adamw", "radam", "", 1),
        ([], [], "", 0),
    ],
)
def test_tolerances_and_types(diff, actual, expected, flags, status):
    np.save("a.npy", actual)
    np.save("b.npy", expected)
    assert diff("a.npy", "b.npy", *flags.split()).status == status


@pytest.mark.parametrize("suffix", [".safetensors", ".pt"])
@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]
)
def test_narrow_floats_meet_wide_ones(diff, suffix, dtype):
    narrow = write(f"a{suffix}", {"w": MATRIX.to(dtype)})
    assert diff(narrow, write("same.npy", {"w": MATRIX})).status == 0
    assert diff(narrow, write("other.npy", {"w": MATRIX + 1})).rows["w"].startswith("6 of 6")


@pytest.mark.parametrize("dtype", [">f4", "<f8"])
def test_byte_order_and_fortran_order(diff, dtype):
    np.save("a.npy", np.asfortranarray(MATRIX.numpy().astype(dtype)))
    assert diff("a.npy", write("b.npy", {"w": MATRIX})).status == 0


def test_unaligned_safetensors(diff):
    header = json.dumps({"w": {"dtype": "BF16", "shape": [1], "data_offsets": [0, 2]}}).encode()
    header = header.ljust(len(header) | 1)
    Path("a.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + b"\x80\x3f")
    assert diff("a.safetensors", write("b.npy", {"w": torch.ones(1)})).status == 0


def test_nested_checkpoints_with_plain_values(diff):
    def checkpoint(moment, lr, decay, step, rule):
        groups = [{"lr": lr, "betas": (0.9, 0.999), "weight_decay": decay, "fused": None}]
        return {"state": {0: {"m": moment}}, "groups": groups, "step": step, "rule": rule}

    expected = write("b.pt", checkpoint(MATRIX, 0.1, 0, 10**7, "adamw"))
    close = checkpoint(MATRIX, 0.1 + 1e-12, 0.0, torch.tensor(1e7), "adamw")
    assert diff(write("close.pt", close), expected).status == 0
    rows = diff(write("a.pt", checkpoint(-MATRIX, 0.2, None, 10**7 + 1, MATRIX)), expected).rows
    assert list(rows) == ["rule", "state.0.m", "groups.0.lr", "groups.0.weight_decay", "step"]
    assert rows["rule"] == "float32 [2, 3] in A, 'adamw' in B"
    assert rows["step"] == "10000001 in A, 10000000 in B"


def test_unusual_pytorch_tensors(diff):
    actual = [torch.nn.Parameter(MATRIX), MATRIX.to_sparse(), (MATRIX * 1j).conj(), MATRIX.T]
    expected = [MATRIX, MATRIX, MATRIX * -1j, MATRIX.T.contiguous()]
    outcome = diff(write("a.pt", actual), write("b.pt", expected))
    assert (outcome.status, outcome.err) == (0, "")
    assert "4 close" in outcome.out


def test_control_characters_are_escaped(diff):
    outcome = diff(write("a.pt", {"\x1b[2J\nw\u202e": MATRIX}), write("b.pt", {"größe": MATRIX}))
    assert list(outcome.rows) == [r"\x1b[2J\nw\u202e", "größe"]


@pytest.mark.parametrize("suffix", [".safetensors", ".pt", ".npz"])
def test_nothing_is_not_close(diff, suffix):
    empty = write(f"empty{suffix}", {})
    assert_trouble(diff(empty, empty), "nothing to compare")
    assert diff(empty, write("b.npy", {"w": MATRIX})).status == 1


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: b"version 1\n" * 9]
)
def test_damaged_files(diff, suffix, damage):
    good, bad = write(f"good{suffix}", {"w": MATRIX}), Path(f"bad{suffix}")
    bad.write_bytes(damage(Path(good).read_bytes()))
    assert_trouble(diff(good, str(bad)), f"cannot read {bad}: ")


def test_files_that_cannot_be_compared(diff):
    good = write("good.pt", {"w": MATRIX})
    Path("notes.txt").touch()
    assert_trouble(diff("absent.npy", good), "absent.npy: No such file")
    assert_trouble(diff(".", good), "Is a directory")
    assert_trouble(diff("notes.txt", good), "must end in one of .safetensors")
    assert_trouble(
        diff(write("meta.pt", {"w": MATRIX.to("meta")}), good), "w in meta.pt", "no data"
    )
    assert_trouble(diff(write("twice.pt", {"a.b": 1, "a": {"b": 2}}), good), "the key a.b")


class MakesFolderWhenLoaded:
    def __reduce__(self):
        return os.mkdir, ("executed",)


@pytest.mark.parametrize(
    ("name", "cause"), [("a.pt", "mkdir"), ("a.npy", "Python objects"), ("a.npz", "Object arrays")]
)
def test_no_code_is_executed(diff, name, cause):
    torch.save(MakesFolderWhenLoaded(), "a.pt")
    np.save("a.npy", MakesFolderWhenLoaded())
    np.savez("a.npz", MakesFolderWhenLoaded())
    assert_trouble(diff(name, name), name, cause)
    assert not Path("executed").exists()

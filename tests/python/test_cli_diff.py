"""`evenstep diff`."""

import itertools
import json
import re
import shlex
import struct
import sys
import zipfile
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
    notes: list[str]  # the lines between the table and the summary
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
        table, _, ending = out.rpartition("\n\n")
        cells = (re.split("  +", line, maxsplit=1) for line in table.splitlines())
        rows = {key: re.sub(" +", " ", rest) for key, rest in cells}
        rows.pop("key", None)
        return Outcome(status, rows, ending.splitlines()[:-1], out, err)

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
        "type": "text",
        "new": ones,
    }
    files = write("a.pt", actual), write("b.pt", expected)
    outcome = diff(*files)
    assert outcome.status == 1
    assert list(outcome.rows) == ["new", "lost", "shape", "type", "nan", "gross", "slight"]
    assert outcome.rows["new"] == "only in A"
    assert outcome.rows["lost"] == "only in B"
    assert outcome.rows["shape"] == "shape [2, 2] in A, [4] in B"
    assert outcome.rows["type"] == "'text' in A, float32 [4] in B"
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


class Subclass(torch.Tensor):
    pass


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_unusual_pytorch_tensors(diff):
    per_row = torch.tensor([0.5, 0.25]), torch.tensor([1, -3]), 0
    marked = torch.nn.Parameter(MATRIX)
    marked.note = "an attribute"
    pairs = [
        (torch.nn.Parameter(MATRIX), MATRIX),
        (marked, MATRIX),
        (MATRIX.as_subclass(Subclass), MATRIX),
        (MATRIX.to_sparse(), MATRIX),
        (MATRIX.bfloat16().to_sparse_csr(), MATRIX),
        ((MATRIX * 1j).conj(), MATRIX * -1j),
        ((MATRIX * 1j).conj().imag, -MATRIX),
        ((MATRIX * 1j).chalf(), MATRIX * 1j),
        (MATRIX.T, MATRIX.T.contiguous()),
        (MATRIX[1, 1:], torch.tensor([4.0, 5])),
        (MATRIX[1].expand(2, 3), torch.tensor([[3.0, 4, 5]] * 2)),
        (MATRIX[2:].bfloat16(), torch.empty(0, 3)),
        (torch.tensor(3).bfloat16(), 3),
        (MATRIX.to(torch.uint16), MATRIX),
        (MATRIX.bool(), MATRIX.clamp(max=1)),
        (torch.quantize_per_tensor(MATRIX, 0.5, 3, torch.quint8), MATRIX),
        (torch.quantize_per_channel(MATRIX, *per_row, torch.qint8), MATRIX),
    ]
    actual, expected = zip(*pairs, strict=True)
    outcome = diff(write("a.pt", actual), write("b.pt", expected))
    assert (outcome.status, outcome.err) == (0, "")
    assert f"{len(pairs)} close" in outcome.out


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
    Path("empty").mkdir()
    assert_trouble(diff("absent.npy", good), "absent.npy: No such file")
    assert_trouble(diff("empty", good), "empty: it has no file of tensors")
    assert_trouble(diff("notes.txt", good), "torch.save didn't write it")
    assert_trouble(diff(write("twice.pt", {"a.b": 1, "a": {"b": 2}}), good), "the key a.b")


@pytest.mark.parametrize(
    ("actual", "expected", "status"),
    [
        (np.int32([1, -2]), np.int64([1, -2]), 0),
        (np.int64(1000), np.float32(1000), 0),
        (np.int64(1000), np.float32(1000.5), 1),
        (np.bool_([True, False]), np.uint8([1, 0]), 0),
        (np.uint8(255), np.int8(-1), 1),
        (np.uint64(2**62 + 1), np.int64(2**62), 1),
        (np.uint64([2**63, 0]), np.int64([-(2**63), 0]), 1),
        (np.float32(2), np.complex64(2), 0),
        (np.float32(2), np.complex64(2 + 1j), 1),
    ],
)
def test_different_types_are_compared_by_value(diff, actual, expected, status):
    np.save("a.npy", actual)
    np.save("b.npy", expected)
    assert diff("a.npy", "b.npy", "--strict").status == status
    assert diff("b.npy", "a.npy", "--strict").status == status


def test_what_passes_narrowly_is_named_and_fails_if_strict(diff):
    def checkpoint(token, square, weight):
        values = {"ids": [token], "exp_avg_sq": [square], "weight": [weight]}
        return {key: torch.tensor(value) for key, value in values.items()}

    a = write("a.pt", checkpoint(128001, 1.5e-9, 1.000001))
    b = write("b.pt", checkpoint(128000, 1e-9, 1.0))
    outcome = diff(a, b)
    assert outcome.status == 0
    assert outcome.notes == [
        "Integers that differ, and passed by the tolerance (--strict fails them): ids",
        "Passed only by atol (--strict fails them): exp_avg_sq",
    ]
    strict = diff(a, b, "--strict")
    assert (strict.status, list(strict.rows), strict.notes) == (1, ["exp_avg_sq", "ids"], [])
    assert strict.rows["ids"].endswith("128001 in A, 128000 in B")


def test_more_dimensions_than_the_library_takes(diff):
    ones = torch.ones([1] * 8 + [2, 3])
    changed = ones.clone()
    changed[..., 1, 2] = 3
    row = diff(write("a.pt", {"w": changed}), write("b.pt", {"w": ones})).rows["w"]
    assert row.endswith("[0, 0, 0, 0, 0, 0, 0, 0, 1, 2]: 3 in A, 1 in B")


def save_as_jax(name, tensor, code):
    """ml_dtypes gives NumPy these codes for its types."""
    header = {"descr": code, "fortran_order": False, "shape": tuple(tensor.shape)}
    with open("w.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.write(tensor.view(torch.uint8).numpy().tobytes())
    if name.endswith(".npz"):
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write("w.npy")
    else:
        Path("w.npy").rename(name)
    return name


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
@pytest.mark.parametrize(
    ("dtype", "code"),
    [(torch.bfloat16, "<V2"), (torch.float8_e5m2, "<f1"), (torch.float8_e4m3fn, "<V1")],
)
def test_narrow_floats_as_jax_saves_them(diff, name, dtype, code):
    save_as_jax(name, MATRIX.to(dtype), code)
    assert diff(name, write("same.pt", {"w": MATRIX.to(dtype)})).status == 0
    row = diff(name, write("other.pt", {"w": (MATRIX * 2).to(dtype)})).rows["w"]
    assert row.endswith("[0, 1]: 1 in A, 2 in B")
    wide = diff(name, write("wide.pt", {"w": MATRIX}))
    if code == "<V1":  # which could be any of a dozen types
        assert (wide.status, "without its name" in wide.rows["w"]) == (1, True)
    else:
        assert wide.status == 0


@pytest.mark.skipif(not hasattr(torch, "float4_e2m1fn_x2"), reason="this PyTorch has no fp4")
@pytest.mark.parametrize("suffix", [".safetensors", ".pt"])
def test_fp4_is_left_out_unless_its_bytes_differ(diff, suffix):
    def fp4(byte):
        return torch.full((2, 4), byte, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)

    a = write(f"a{suffix}", {"w": MATRIX, "q": fp4(3)})
    outcome = diff(a, a)
    assert (outcome.status, list(outcome.rows)) == (0, ["q"])
    assert outcome.rows["q"].startswith("left out: float4")
    assert outcome.out.endswith(
        "What was compared is close (rtol 1e-05, atol 1e-08). Entries: 1 left out, 1 close.\n"
    )
    assert diff(a, a, "--strict").status == 1
    other = diff(a, write(f"b{suffix}", {"w": MATRIX, "q": fp4(4)}))
    assert (other.status, other.rows["q"].endswith("its bytes differ")) == (1, True)


def test_meta_tensors_are_left_out(diff):
    meta = write("meta.pt", {"w": MATRIX.to("meta"), "step": 1})
    assert diff(meta, meta).rows == {"w": "left out: meta float32 [2, 3] has no data"}
    assert diff(meta, write("b.pt", {"w": MATRIX, "step": 1})).status == 1
    assert_trouble(diff(meta, meta, "--ignore", "step"), "nothing to compare", "no data")


def test_ignore(diff):
    def checkpoint(value):
        layers = {"fc.weight": MATRIX, "fc.bias": value, "fc.bias2": 1}
        return {"model": layers, "optimizer": {"state": [value]}, "acc[top1]": value}

    files = write("a.pt", checkpoint(1) | {"extra": 0}), write("b.pt", checkpoint(2))
    flags = [f"--ignore={each}" for each in ("optimizer", "*.bias", "acc[top1]", "extra")]
    outcome = diff(*files, *flags)
    assert outcome.status == 0
    assert outcome.out.endswith("Entries: 4 ignored, 2 close.\n")
    assert "optimizer.state.0" in diff(*files, "--ignore", "optim").rows
    assert_trouble(diff(*files, "--ignore", "*"), "--ignore leaves nothing")


@pytest.mark.parametrize(
    ("actual", "expected", "prefixes"),
    [
        ("module.fc.{}", "fc.{}", ["module."]),
        ("fc.{}", "model.model.fc.{}", ["model."]),
        ("module._orig_mod.model.fc.{}", "model.fc.{}", ["module.", "_orig_mod."]),
        ("ema.submodule.0._orig_mod.{}", "ema.submodule.0.{}", ["_orig_mod."]),
        ("my net.module.fc.{}", "fc.{}", ["my net.", "module."]),
    ],
)
def test_the_hint_names_the_prefixes_that_pair_the_keys(diff, actual, expected, prefixes):
    a, b = (
        write(name, {key.format("weight"): MATRIX, key.format("bias"): MATRIX[0]})
        for name, key in (("a.pt", actual), ("b.pt", expected))
    )
    outcome = diff(a, b)
    [hint] = outcome.notes
    flags = shlex.split(hint.partition("add: ")[2])
    assert (outcome.status, flags[1::2]) == (1, prefixes)
    assert diff(a, b, *flags).out.endswith("Entries: 2 close.\n")


def test_stripping_never_merges_two_keys(diff):
    a = write("a.pt", {"module.w": 1, "w": 2, "module.v": 3})
    b = write("b.pt", {"w": 2, "v": 3})
    assert diff(a, b).notes == []
    assert_trouble(diff(a, b, "--strip-prefix", "module"), "--strip-prefix", "the key w")


def test_json(diff):
    key = 'größe"\n'
    a = {key: torch.tensor([1, torch.nan]), "ids": torch.tensor(128001), "x.v": 0, "skip": 1}
    b = {key: torch.tensor([0.0, 1]), "ids": 128000, "v": 0}
    outcome = diff(write("a.pt", a), write("b.pt", b), "--json", "--ignore", "skip")
    assert (outcome.status, outcome.err) == (1, "")
    whole = json.loads(outcome.out, parse_constant=pytest.fail)
    missing, _, different, close = whole.pop("entries")
    assert whole == {
        "close": False,
        "rtol": 1e-5,
        "atol": 1e-8,
        "equal_nan": False,
        "strict": False,
        "ignored": ["skip"],
        "unread_in_a": [],
        "unread_in_b": [],
        "suggested_prefixes": ["x."],
    }
    assert missing == {
        "key": "x.v",
        "status": "missing",
        "detail": "only in A",
        "caveats": [],
        "figures": None,
    }
    assert (different["key"], different["status"]) == (key, "different")
    assert different["figures"] == {
        "count": 2,
        "mismatches": 2,
        "first_index": [0],
        "rms": pytest.approx(0.5**0.5),
        "max_abs": 1,
        "max_rel": None,  # infinite
        "max_ulp": 2.0**149,
        "actual_nans": 1,
        "expected_nans": 0,
        "actual_infs": 0,
        "expected_infs": 0,
    }
    assert (close["status"], close["caveats"]) == ("close", ["integer_tolerance"])


def test_progress_is_shown_only_on_a_terminal(diff, monkeypatch):
    files = write("a.pt", [1, 2, 3]), write("b.pt", [1, 2, 3])
    assert diff(*files).err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    outcome = diff(*files)
    assert "0/3" in outcome.err
    assert outcome.out.startswith("The files are close")

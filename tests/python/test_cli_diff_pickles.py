"""`evenstep diff` on what a pickle may hold, and on evenstep's own state."""

import argparse
import collections
import enum
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from test_cli_diff import MATRIX, assert_trouble, diff, in_scratch_folder, write  # noqa: F401

import evenstep.torch

# ruff: noqa: F811


class Mode(enum.Enum):
    FAST = 1
    SLOW = 2


class Outer:
    class Slotted:
        __slots__ = ("value",)

        def __init__(self, value):
            self.value = value


class Settings(dict):
    pass


def in_a_circle(value):
    parent = argparse.Namespace(value=value, children=[])
    parent.children.append(argparse.Namespace(parent=parent, siblings=parent.children))
    return parent


def linear(value):
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(layer.weight, value)
    return layer


class Scaled(torch.Tensor):
    @staticmethod
    def by(scale):
        tensor = MATRIX.as_subclass(Scaled)
        tensor.scale = scale
        return tensor


# Each makes an object of 1 or 2, and has the key at which the two differ.
OBJECTS = {
    "namespace": (lambda n: argparse.Namespace(lr=n / 10, name="run"), "x.lr"),
    "path": (lambda n: Path("runs", str(n)), "x"),
    "numpy scalar": (np.float32, "x"),
    "numpy array": (lambda n: np.full((2, 3), n, ">i4").T, "x"),
    "object array": (lambda n: np.array(["a", n], object), "x.1"),
    "numpy key": (lambda n: {np.int64(7): n}, "x.7"),
    "date": (lambda n: np.datetime64(f"2020-01-0{n}"), "x.(args).1"),
    "numpy state": (lambda n: np.random.RandomState(n).get_state(), "x.1"),
    "generator": (lambda n: torch.Generator().manual_seed(n), "x.(state).2"),
    "enum": (Mode, "x"),
    "slots": (Outer.Slotted, "x.value"),
    "dict subclass": (lambda n: Settings(w=MATRIX * n), "x.w"),
    "defaultdict": (lambda n: collections.defaultdict(list, a=[n]), "x.a.0"),
    "deque": (lambda n: collections.deque([n], 5), "x.(elements).0"),
    "set": (lambda n: {Mode(n), "a"}, "x"),
    "bytes": (lambda n: b"\xff" * n, "x"),
    "dtype": (lambda n: [torch.half, torch.float][n - 1], "x"),
    "storage": (lambda n: (MATRIX * n).untyped_storage(), "x"),
    "tensor subclass": (Scaled.by, "x.(args).3.scale"),
    "circle": (in_a_circle, "x.value"),
    "module": (linear, "x._parameters.weight"),
}


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("kind", OBJECTS)
def test_objects_are_compared_by_what_they_saved(diff, kind, protocol):
    make, key = OBJECTS[kind]
    for name, number in (("a.tar", 1), ("same", 1), ("other.ckpt", 2)):
        torch.save({"w": MATRIX, "x": make(number)}, name, pickle_protocol=protocol)
    assert diff("a.tar", "same").status == 0
    outcome = diff("a.tar", "other.ckpt")
    assert (outcome.status, next(iter(outcome.rows))) == (1, key)


def test_objects_are_named(diff):
    a = write("a.pt", {"w": MATRIX, "args": argparse.Namespace(mode=Mode.FAST)})
    [note] = diff(a, a).notes
    assert note.startswith("Objects whose classes were not loaded") and note.endswith(": args")


def test_numpys_numbers_meet_pytorchs(diff):
    a = write("a.pt", {"w": np.asfortranarray(MATRIX.numpy()), "best": np.float64(0.5)})
    assert diff(a, write("b.pt", {"w": MATRIX, "best": 0.5}), "--strict").status == 0


def test_a_dict_that_numpy_has_pickled(diff):
    np.save("a.npy", {"w": MATRIX.numpy()})
    np.savez("a.npz", w=MATRIX.numpy(), config={"lr": 1})
    assert diff("a.npy", write("b.pt", {"w": MATRIX})).status == 0
    assert diff("a.npz", "b.pt").rows == {"config.lr": "only in A"}


def test_the_format_before_pytorch_1_6(diff):
    content = {"h": MATRIX.half()[1], "w": MATRIX, "ids": torch.arange(3), "layer": linear(1)}
    torch.save(content, "old.pth.tar", _use_new_zipfile_serialization=False)
    assert diff("old.pth.tar", write("new.pt", content), "--strict").status == 0
    assert list(diff("old.pth.tar", write("b.pt", content | {"w": -MATRIX})).rows) == ["w"]
    Path("cut.pth").write_bytes(Path("old.pth.tar").read_bytes()[:-1])
    assert_trouble(diff("cut.pth", "new.pt"), "cut.pth: it is truncated")


def rewritten(name, changes, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(name) as old, zipfile.ZipFile("changed.pt", "w", compression) as new:
        for member in old.namelist():
            new.writestr(member, changes.get(member.partition("/")[2], old.read(member)))
    return "changed.pt"


def test_archives_that_torch_save_wouldnt_write_here(diff):
    a = write("a.pt", {"w": MATRIX.T})
    swapped = {"byteorder": b"big", "data/0": MATRIX.numpy().astype(">f4").tobytes()}
    assert diff(rewritten(a, swapped), a).status == 0
    for short in (bytes(8), b""):
        assert_trouble(diff(rewritten(a, {"data/0": short}), a), "cannot read w in changed.pt")
    assert_trouble(diff(rewritten(a, {}, zipfile.ZIP_DEFLATED), a), "compressed")


class MakesFolderWhenLoaded:
    def __reduce__(self):
        return os.mkdir, ("executed",)


@pytest.mark.parametrize(
    ("name", "status"), [("a.pt", 0), ("old.pt", 0), ("a.npy", 0), ("a.npz", 0), ("folder", 2)]
)
def test_no_code_is_executed(diff, name, status):
    content = MakesFolderWhenLoaded()
    torch.save(content, "a.pt")
    torch.save(content, "old.pt", _use_new_zipfile_serialization=False)
    np.save("a.npy", content)
    np.savez("a.npz", content)
    Path("folder").mkdir()
    Path("folder/.metadata").write_bytes(pickle.dumps(content))
    assert diff(name, name).status == status
    assert not Path("executed").exists()


def stepped(rule, moments, shape=(4, 64), order=(0, 1), **options):
    param = torch.nn.Parameter(torch.empty_permuted(shape, order).normal_())
    optimizer = getattr(evenstep.torch, rule)([param], moments=moments, **options)
    param.grad = torch.randn_like(param)
    optimizer.step()
    return optimizer


@pytest.mark.parametrize(
    ("rule", "moments", "options"),
    [
        ("AdamW", "int8", {"amsgrad": True}),
        ("AdamW", "int8", {"shape": (32, 3, 2), "order": (1, 2, 0)}),
        ("SGD", "int8", {"momentum": 0.9}),
        ("Muon", "linear8", {}),
        ("RMSprop", "int8", {"momentum": 0.9}),
        ("Adagrad", "int8", {}),
    ],
)
def test_8_bit_moments_are_decoded(diff, rule, moments, options):
    optimizer = stepped(rule, moments, **options)
    coded, floats = (optimizer.state_dict(portable=each)["state"] for each in (False, True))
    assert any(key.endswith("_codes") for key in coded[0])
    outcome = diff(write("a.pt", coded), write("b.pt", floats), "--strict", "--rtol", "0")
    assert (outcome.status, outcome.rows) == (0, {})


def test_8_bit_moments_in_a_checkpoint_file(diff):
    for moments in ("int8", "f32"):
        torch.manual_seed(0)
        stepped("AdamW", moments).save(f"{moments}.safetensors")
    files = "int8.safetensors", "f32.safetensors", "--equal-nan"  # no norm was measured
    assert sorted(diff(*files).rows) == ["params.0.exp_avg", "params.0.exp_avg_sq"]
    assert diff(*files, "--rtol", "0.125", "--atol", "1e-5").status == 0


def test_the_recent_norms_get_the_tolerance(diff):
    files = []
    for name, norms in (("a.pt", "[1.0, 2.0]"), ("b.pt", "[1.0, 2.0000004]")):
        state = stepped("AdamW", "f32", skip_spikes=6).state_dict()
        assert "evenstep_recent_norms" in state["param_groups"][0]
        state["param_groups"][0]["evenstep_recent_norms"] = norms
        files.append(write(name, state["param_groups"]))
    assert diff(*files, "--rtol", "1e-6").status == 0
    assert list(diff(*files, "--rtol", "1e-7", "--strict").rows) == ["0.evenstep_recent_norms"]


def test_other_programs_codes_stay_as_they_are(diff):
    a = write("a.pt", {"vq_codes": torch.arange(3), "vq_scales": MATRIX})
    assert list(diff(a, a, "--all").rows) == ["vq_codes", "vq_scales"]

"""`evenstep diff` on folders and indexes, as the libraries save them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import ranks
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
import transformers
from frameworks import SAMPLES, isolated, new_model  # noqa: F401
from test_cli_diff import MATRIX, assert_trouble, diff, write  # noqa: F401
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

# ruff: noqa: F811

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:'pin_memory'")

INDEX = "model.safetensors.index.json"
WEIGHTS = {"model.a": MATRIX, "model.b": MATRIX + 1, "head": MATRIX + 2}


def save_shards(folder, tensors=WEIGHTS, name="model-{:05}-of-{:05}.safetensors", index=INDEX):
    Path(folder).mkdir(exist_ok=True)
    save = safetensors.torch.save_file if name.endswith("safetensors") else torch.save
    files = {key: name.format(number, len(tensors)) for number, key in enumerate(tensors, 1)}
    for key, file in files.items():
        save({key: tensors[key]}, Path(folder, file))
    if index:
        Path(folder, index).write_text(json.dumps({"weight_map": files}))
    return folder


def test_hugging_face_folders_are_compared_by_key(diff):
    model = new_model()
    model.save_pretrained("whole")
    model.save_pretrained("sharded", max_shard_size="4KB")
    file = write("weights.pt", model.state_dict())
    for other in ("whole", f"sharded/{INDEX}", file):
        assert diff("sharded", other).out.endswith("Entries: 12 close.\n")
    assert diff("sharded", "whole").notes == ["Not read: config.json, generation_config.json"]
    model.lm_head.weight.data[3, 5] += 1
    model.save_pretrained("changed", max_shard_size="7KB")
    outcome = diff("changed", "sharded")
    assert (outcome.status, list(outcome.rows)) == (1, ["lm_head.weight"])


@pytest.mark.parametrize(
    ("name", "index"),
    [
        ("model-{:05}-of-{:05}.safetensors", None),
        ("pytorch_model-{:05}-of-{:05}.bin", None),
        ("pytorch_model-{:05}-of-{:05}.bin", "pytorch_model.bin.index.json"),
        ("adapter_model-{:05}-of-{:05}.safetensors", None),
        ("layer{}.safetensors", INDEX),
    ],
)
def test_shards_by_any_name(diff, name, index):
    outcome = diff(save_shards("a", name=name, index=index), write("b.pt", WEIGHTS))
    assert (outcome.status, outcome.notes) == (0, [])


def test_a_second_copy_of_the_weights_is_named(diff):
    torch.save({"head": -MATRIX}, Path(save_shards("a"), "pytorch_model.bin"))
    outcome = diff("a", write("b.pt", WEIGHTS))
    assert (outcome.status, outcome.notes) == (0, ["Not read in A: pytorch_model.bin"])


def test_subfolders_and_links(diff):
    Path("a").mkdir()
    Path(save_shards("a/unet"), INDEX).rename("blob")
    Path("a/unet", INDEX).symlink_to("../../blob")  # as in Hugging Face's cache
    Path("a/latest").symlink_to(".")
    write("a/stats.npy", {"w": MATRIX})
    outcome = diff("a", write("b.pt", {"unet": WEIGHTS, "stats": MATRIX}))
    assert (outcome.status, outcome.notes) == (0, ["Not read in A: latest"])


def test_trainer_checkpoints(diff):
    for name in "ab":
        arguments = transformers.TrainingArguments(name, max_steps=1, use_cpu=True, report_to=[])
        trainer = transformers.Trainer(new_model(), arguments, train_dataset=SAMPLES)
        trainer.remove_callback(transformers.ProgressCallback)
        trainer.train()
    folders = "a/checkpoint-1", "b/checkpoint-1"
    rows = diff(*folders, "--all").rows
    assert rows["training_args.output_dir"] == "'a' in A, 'b' in B"
    assert {"lm_head.weight", "optimizer.state.0.exp_avg", "rng_state.numpy.1"} < rows.keys()
    assert diff(*folders, "--ignore", "training_args", "--strict").status == 0


@pytest.mark.parametrize("pattern", ["optimizer", "optimizer.*", "optimizer.pt"])
def test_an_ignored_file_is_not_opened(diff, pattern):
    Path(save_shards("a"), "optimizer.pt").write_text("damaged")
    assert_trouble(diff("a", "a"), "cannot read a/optimizer.pt")
    outcome = diff("a", "a", "--ignore", pattern)
    assert (outcome.status, outcome.notes) == (0, ["Not read: optimizer.pt"])


def test_a_pattern_for_keys_doesnt_ignore_the_weights_file(diff):
    Path("a").mkdir()
    write("a/model.safetensors", WEIGHTS)
    assert list(diff("a", "a", "--all", "--ignore", "model.*").rows) == ["head"]


@pytest.mark.parametrize("index", [INDEX, None])
def test_a_missing_or_damaged_shard(diff, index):
    shard = Path(save_shards("a", index=index), "model-00003-of-00003.safetensors")
    shard.write_bytes(shard.read_bytes()[:-1])
    assert_trouble(diff("a", "a"), shard.name, "truncated")
    shard.unlink()
    assert_trouble(diff("a", "a"), shard.name, "missing")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"weight_map": {"head": "../b.safetensors"}}, "outside its folder"),
        ({"weight_map": {"head": "/b.safetensors"}}, "outside its folder"),
        ({"weight_map": {"head": "model-00001-of-00003.safetensors"}}, "which lacks it"),
        ({"weight_map": {"head": 3}}, "no index"),
        ({"hidden_size": 16}, "no index"),
    ],
)
def test_bad_indexes(diff, content, cause):
    Path(save_shards("a"), INDEX).write_text(json.dumps(content))
    assert_trouble(diff(f"a/{INDEX}", write("b.safetensors", WEIGHTS)), INDEX, cause)


def test_an_index_as_windows_saves_it(diff):
    index = Path(save_shards("a"), INDEX)
    text = json.dumps(json.loads(index.read_text()), indent=1)
    index.write_text(text, "utf-8-sig", newline="\r\n")
    assert diff("a", write("b.pt", WEIGHTS)).status == 0


def whole_state():
    values = torch.arange(35.0).reshape(5, 7)
    model = {"rows": values, "columns": -values.bfloat16(), "one": values[:1], "copied": values}
    return {"model": model, "groups": [{"betas": (0.9, 0.99)}], "path": Path("runs")}


def save_on_ranks(world, folder):
    mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (world.size,))
    state = whole_state()
    for key, placement in zip(
        state["model"], (Shard(0), Shard(1), Shard(0), Replicate()), strict=True
    ):
        state["model"][key] = distribute_tensor(state["model"][key], mesh, [placement])
    dcp.save(state, checkpoint_id=folder)
    state["model"]["sum"] = DTensor.from_local(MATRIX, mesh, [Partial()])
    torch.save(state, f"{folder}-{world.rank}.pt")


def test_distributed_checkpoints_of_any_number_of_ranks(diff, tmp_path):
    ranks.run(ranks.World(2), save_on_ranks, folder=tmp_path / "two")
    dcp.save(whole_state(), checkpoint_id="one")
    for other in ("one", write("whole.pt", whole_state())):
        assert diff("two", other, "--strict").out.endswith("Entries: 7 close.\n")
    changed = whole_state()
    changed["model"]["columns"][4, 6] = 0
    rows = diff("two", write("changed.pt", changed)).rows
    assert list(rows) == ["model.columns"]
    assert rows["model.columns"].endswith("[4, 6]: -34 in A, 0 in B")

    [note] = diff("two-0.pt", "two-0.pt").notes
    assert note.endswith("one rank's part: model.rows, model.columns, model.sum")
    rows = diff("two-0.pt", "whole.pt").rows
    assert rows["model.rows"] == "shape [3, 7] (one rank's part of [5, 7]) in A, [5, 7] in B"
    assert "model.copied" not in rows


def test_damaged_distributed_checkpoints(diff):
    dcp.save(whole_state(), checkpoint_id="a")
    shutil.copytree("a", "b")
    data = Path("a/__0_0.distcp")
    data.write_bytes(data.read_bytes()[:-1])
    assert_trouble(diff("a", "b"), "__0_0.distcp is truncated")
    data.unlink()
    assert_trouble(diff("a", "b"), "__0_0.distcp, which is missing")
    Path("b/.metadata").unlink()
    assert_trouble(diff("b", "b"), "b/.metadata: No such file")


GROWTH_OF_THE_PEAK = r"""
import re, sys
from evenstep.cli import main

def peak():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[1])

before = peak()
assert main(["diff", *sys.argv[1:]]) == 0
print(peak() - before)
"""


def test_memory_is_that_of_a_few_tensors():
    tensors = {f"w{number}": torch.full((2**19,), number / 2) for number in range(32)}
    for folder in "ab":
        Path(folder).mkdir()
    write("a/model.safetensors", tensors)
    torch.save(tensors, "b/pytorch_model.bin")
    dcp.save(tensors, checkpoint_id="c")
    for other in "bc":
        command = [sys.executable, "-c", GROWTH_OF_THE_PEAK, "a", other]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        assert int(done.stdout.split()[-1]) < 8 * tensors["w0"].nbytes  # of 64 in all

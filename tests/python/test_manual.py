"""The manual: every Python block runs as written.

A block's place is its page and heading, with /2 and so on for later blocks under that heading.
"""

import ast
import dataclasses
import math
import os
import re
from collections import Counter
from unittest import mock

import accelerate
import lightning
import pytest
import timm
import torch
import torch.distributed.checkpoint as dcp
import transformers
from frameworks import SAMPLES, isolated, new_model, overflow_once  # noqa: F401
from manual import PAGES, anchor_of, headings_and_blocks, name_of
from ranks import on_ranks
from training import assert_identical, params_of

from evenstep.torch import AdamW, Muon
from evenstep.transformers import Trainer, TrainerMixin

pytestmark = pytest.mark.filterwarnings("ignore:'pin_memory' argument", "ignore:::lightning")

BATCHES = torch.utils.data.DataLoader(SAMPLES, batch_size=8)


def python_blocks(page):
    anchor, seen = "", Counter()
    for match in headings_and_blocks(page):
        if match["heading"]:
            anchor = anchor_of(match["heading"])
        elif match["language"] in ("python", "py"):
            seen[anchor] += 1
            number = f"/{seen[anchor]}" if seen[anchor] > 1 else ""
            yield f"{name_of(page)}#{anchor}{number}", match["code"]


BLOCKS = {place: code for page in PAGES for place, code in python_blocks(page)}
TESTED = set()


def blocks(*places):
    TESTED.update(places)
    return pytest.mark.parametrize("place", places)


def run(place, **names):
    """Returns the block's variables. It is given no module: it must import what it uses."""
    exec(compile(BLOCKS[place], place, "exec"), names)
    return names


def take_step(model, optimizer):
    model(**next(iter(BATCHES))).loss.backward()
    optimizer.step()


def assert_trained(model):
    for (name, param), start in zip(
        model.named_parameters(), new_model().parameters(), strict=True
    ):
        # A step of lr is too small to show in the few bf16 ones of a norm's weight.
        if param.dtype == torch.float32 or param.ndim > 1:
            assert not torch.equal(param.cpu(), start.to(param.dtype)), name
        assert param.isfinite().all(), name


def train_with_block(place):
    """One step of the block's optimizer, which must train the whole model."""
    model = new_model()
    optimizer = run(place, model=model)["optimizer"]
    take_step(model, optimizer)
    assert_trained(model)
    return model, optimizer


def assert_clipped_inside(optimizer):
    assert optimizer.max_grad_norm == 1
    assert 0 < optimizer.grad_norm < math.inf


def test_every_block_has_a_test():
    assert set(BLOCKS) == TESTED


@blocks("README.md#from-pytorch", "docs/python.md#optimizers")
def test_the_drop_in_trains(place):
    _, optimizer = train_with_block(place)
    assert_clipped_inside(optimizer)


@blocks("docs/getting-started.md#a-whole-training-loop")
def test_the_whole_loop_learns_and_resumes_exactly(place, device, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: device == "cuda")
    whole = run(place)
    assert whole["loss"] < 0.01
    assert_clipped_inside(whole["optimizer"])
    printed = capsys.readouterr().out
    whole["CHECKPOINT"].unlink()

    def save_and_stop(*arguments, save=torch.save):
        save(*arguments)
        raise InterruptedError

    with mock.patch.object(torch, "save", save_and_stop), pytest.raises(InterruptedError):
        run(place)
    run(place)
    assert capsys.readouterr().out == printed  # each line once, and the checksum


@blocks("docs/watching.md#seeing-what-a-run-is-doing")
def test_the_run_tells_of_its_bad_step(place, capsys):
    model = new_model()
    overflow_once(model, backward_pass=1)
    run(place, model=model, batches=BATCHES)
    skip, largest, _, *rows = capsys.readouterr().out.splitlines()
    names = [name for name, _ in model.named_parameters()]
    assert skip == "step 2 was skipped: a gradient held inf or NaN (lm_head.weight)"
    assert largest.removeprefix("largest gradient: ") in names
    assert [row.split()[0] for row in rows] == names
    assert_trained(model)


@blocks("docs/watching.md#checksums-and-replicas")
@on_ranks(2, gpu=False)
def test_a_replica_that_drifts_is_named(world, place):
    model = torch.nn.ModuleDict({"fc": torch.nn.Linear(2, 2)})
    for param in model.parameters():
        torch.nn.init.ones_(param)
    optimizer = AdamW(model.named_parameters())
    run(place, optimizer=optimizer)
    torch.nn.init.constant_(model.fc.bias, torch.distributed.get_rank())
    message = BLOCKS[place].partition("RuntimeError: ")[2].strip().replace("rank 3", "rank 1")
    with pytest.raises(RuntimeError, match=f"^{message}$"):
        run(place, optimizer=optimizer)


@blocks("docs/watching.md#in-the-trainer")
def test_the_trainer_logs_the_topics(place):
    args = dataclasses.replace(
        run(place)["args"], max_steps=2, logging_steps=1, save_strategy="no", use_cpu=True
    )
    model = new_model()
    overflow_once(model, backward_pass=0)
    trainer = Trainer(model, args, train_dataset=SAMPLES)
    with pytest.warns(RuntimeWarning, match="skipped"):
        trainer.train()
    assert trainer.optimizer.skip_spikes == 6
    assert trainer.state.log_history[1]["last_skipped_step"] == 1
    assert trainer.state.log_history[1]["grad_norm/lm_head.weight"] > 0


@blocks("docs/python.md#without-torch")
def test_numpys_arrays_reach_their_target(place):
    names = run(place)
    assert names["weight"] == pytest.approx(names["target"], abs=1e-3)


@blocks("docs/files.md#checkpoint-files")
def test_the_file_is_saved_and_loaded(place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, optimizer = train_with_block("README.md#from-pytorch")
    run(place, optimizer=optimizer)
    resumed = AdamW(model.parameters())
    resumed.load("optimizer.safetensors")
    assert_identical(list(resumed.state.values()), list(optimizer.state.values()))


@blocks("docs/python.md#primitives")
def test_the_primitives_print_norms_and_a_verdict(place, capsys):
    names = run(place)
    norms, verdict = capsys.readouterr().out.splitlines()
    total, each = map(ast.literal_eval, norms.split(" ", 1))
    expected = [math.hypot(*names[name].flat) for name in "ab"]
    assert [total, *each] == pytest.approx([math.hypot(*expected), *expected])
    assert re.match(r"True [\d.e+]+ product: ", verdict)


@blocks("docs/formats.md#storage-formats")
def test_the_formats_are_the_named_ones(place):
    model, optimizer = train_with_block(place)
    state = optimizer.state[model.model.layers[0].mlp.down_proj.weight]  # its rows are whole groups
    assert state["remainder"].dtype == state["exp_avg_codes"].dtype == torch.int8


@blocks("docs/formats.md#weights")
def test_the_full_weight_is_halved(place):
    model = new_model().bfloat16()
    optimizer, param = AdamW(model.parameters(), weights="split16"), model.lm_head.weight
    take_step(model, optimizer)
    before = param.detach().clone()
    full = run(place, optimizer=optimizer, param=param)["full"]
    assert not torch.equal(full, before.float())
    assert_identical([param.detach(), optimizer.get_full_weight(param)], [before / 2, full / 2])


@blocks("docs/rules.md#the-average-of-the-weights")
def test_the_averages_are_taken_out(place):
    model = new_model()
    names = run(place, model=model, batches=BATCHES)
    assert_trained(model)
    average = names["optimizer"].state[model.lm_head.weight]["weight_ema"]
    assert_identical(names["averaged"]["lm_head.weight"], average)


@blocks("docs/muon.md#muon")
def test_muon_trains_the_whole_model(place):
    _, optimizer = train_with_block(place)
    assert_clipped_inside(optimizer)
    assert isinstance(optimizer, Muon)
    rates = {group["rule"]: group["lr"] for group in optimizer.param_groups}
    assert rates == {"muon": 0.02, "adamw": 3e-4}


@blocks("docs/distributed.md#pytorch")
@on_ranks(1, gpu=False)
def test_a_sharded_model_trains_and_is_saved(world, place, tmp_path):
    model = new_model()
    model.blocks = list(model.model.layers)
    home = os.getcwd()
    os.chdir(tmp_path)
    try:
        optimizer = run(place, model=model, batches=BATCHES)["optimizer"]
    finally:
        os.chdir(home)  # the rank goes on to other tests
    assert_clipped_inside(optimizer)
    restored = new_model()
    dcp.load({"model": restored.state_dict()}, checkpoint_id=tmp_path / "checkpoint")
    assert_trained(restored)
    keys = dcp.FileSystemReader(tmp_path / "checkpoint").read_metadata().state_dict_metadata
    assert any(key.endswith("down_proj.weight.exp_avg_codes") for key in keys)


@blocks("docs/larger-models.md#fitting-a-larger-model")
def test_offloaded_state_lies_on_the_host(place, device):
    model = new_model().to(device)
    optimizer = run(place, model=model)["optimizer"]
    ids = SAMPLES[0]["input_ids"][None].to(device)
    model(ids, labels=ids).loss.backward()
    assert all(param.grad is None for param in model.parameters())
    optimizer.step()
    assert_clipped_inside(optimizer)
    assert all(tensor.is_cpu for state in optimizer.state.values() for tensor in state.values())


@blocks("docs/larger-models.md#stepping-in-backward")
@pytest.mark.filterwarnings("ignore:.*leaves .grad None")
def test_accumulated_passes_are_one_step_in_backward(place):
    model = new_model()
    optimizer = run(place, model=model, batches=BATCHES)["optimizer"]
    assert_trained(model)
    assert {int(optimizer.state[param]["step"]) for param in params_of(optimizer)} == {1}


@blocks("docs/transformers.md#trainer", "docs/transformers.md#with-your-own-optimizer")
def test_either_trainer_steps_with_our_adamw(place, monkeypatch):
    optimizers = []

    def record(trainer, *, train=transformers.Trainer.train):
        train(trainer)
        optimizers.append(trainer.optimizer.optimizer)

    monkeypatch.setattr(transformers.Trainer, "train", record)
    model = new_model()
    args = transformers.TrainingArguments(
        "run", max_steps=2, learning_rate=0.02, save_strategy="no", use_cpu=True
    )
    run(place, model=model, args=args, dataset=SAMPLES)
    assert_trained(model)
    assert [(type(each), each.defaults["lr"]) for each in optimizers] == [(AdamW, 0.02)]
    stock_clips = not place.endswith("#trainer")
    assert optimizers[0].max_grad_norm == (None if stock_clips else args.max_grad_norm)


@blocks("docs/transformers.md#subclasses")
def test_the_subclass_has_both_parents(place):
    trl = pytest.importorskip("trl")  # test_trainer_libraries.py trains with it
    assert run(place)["Trainer"].__bases__ == (TrainerMixin, trl.SFTTrainer)


@blocks("docs/switching.md#from-a-configuration-file")
def test_timm_finds_the_registered_name(place):
    run(place)
    model = new_model()
    optimizer = timm.optim.create_optimizer_v2(model, "evenstep", 0.01, 0.1, moments="int8")
    assert (type(optimizer), optimizer.defaults["moments"]) == (AdamW, "int8")
    take_step(model, optimizer)
    assert_trained(model)


@blocks("docs/formats.md#weights/2")
def test_the_full_weights_are_saved(place):
    model = new_model().bfloat16()
    take_step(model, optimizer := AdamW(model.parameters(), weights="split16"))
    run(place, model=model, optimizer=optimizer)
    head = torch.load("model.pt")["lm_head.weight"]
    assert_identical(head, optimizer.get_full_weight(model.lm_head.weight))


@blocks("docs/transformers.md#lightning")
def test_lightning_trains(place):
    class Module(run(place)["Module"]):
        def training_step(self, batch):
            return self.model(**batch).loss

    module = Module()
    module.model = new_model()
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=1, gradient_clip_val=1, barebones=True
    )
    trainer.fit(module, BATCHES)
    assert_trained(module.model)
    assert_clipped_inside(trainer.optimizers[0])


@blocks("docs/transformers.md#accelerate")
def test_accelerate_trains_and_prints_the_norm(place, capsys):
    model, accelerator = new_model(), accelerate.Accelerator(cpu=True)
    adamw = run(place, model=model, accelerator=accelerator, batches=BATCHES)["adamw"]
    assert_trained(model)
    assert_clipped_inside(adamw)
    assert capsys.readouterr().out == f"{adamw.grad_norm!s}\n"

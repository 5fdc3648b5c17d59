"""`evenstep bench`, on workloads small enough to take no time. No test judges a speed."""

import json
import math

import pytest
import torch

from evenstep.cli import bench, main
from evenstep.cli.bench import runner, steps, timing
from evenstep.cli.bench.jobs import JOBS
from evenstep.cli.bench.workloads import WORKLOADS, Workload

TINY = Workload("tiny", [(8, 32), (16,)], layer_matrices=[(8, 32)])
HUGE = Workload("huge", [(2**25, 2**25)])
QUICK = ["bench", "--device", "cpu", "--seconds", "0"]


@pytest.fixture(autouse=True)
def small_workloads(monkeypatch):
    monkeypatch.setattr(bench, "WORKLOADS", [TINY, HUGE])
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def saved(tmp_path):
    def timed(single, series):
        return {"single_ms": single, "single_calls": 50, "series_ms": series, "series_calls": 50}

    job = {"job": "adamw", "title": "AdamW alone"}
    cells = [
        {**job, "workload": "tiny", "evenstep": timed(2, 1), "pytorch": timed(5, 1.5)},
        {**job, "workload": "huge", "skipped": "ran out of memory"},
    ]
    versions = {"evenstep_version": "0.1.0", "pytorch_version": "2.11.0"}
    path = tmp_path / "saved.json"
    path.write_text(json.dumps({"device": "cpu", "hardware": "Z80", **versions, "cells": cells}))
    return path


def tiny_parameters(job):
    workload = Workload("tiny", TINY.layer_matrices) if job.matrices_only else TINY
    return steps.make_parameters(workload, job, "cpu")


def test_workloads_have_their_published_sizes():
    assert {w.name: (len(w.shapes), w.parameters) for w in WORKLOADS} == {
        "gpt2-124M": (148, 124_439_808),
        "gpt2-1.5B": (580, 1_557_611_200),
        "resnet50": (161, 25_557_032),
        "lora-r8": (448, 20_971_520),
    }


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.name)
def test_both_sides_do_the_same_work(job):
    ours, theirs = (tiny_parameters(job) for _ in range(2))
    before = ours[0].detach().clone()
    our_step, their_step = steps.evenstep_step(job, ours), steps.pytorch_step(job, theirs)
    for _ in range(8):
        for mine, other in zip(ours, theirs, strict=True):
            other.grad.copy_(mine.grad)
        our_step.run()
        their_step.run()
    if job.dtype == "float32" and job.optimizer != "Muon":
        torch.testing.assert_close(ours, theirs)
    else:  # each side rounds in its own way
        assert (ours[0] - theirs[0]).norm() < 0.1 * (theirs[0] - before).norm()
    assert not torch.allclose(ours[0], before)


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.name)
def test_gradients_outlast_the_longest_run(job):
    parameters = tiny_parameters(job)
    rivals = [make(job, parameters).run for make in (steps.evenstep_step, steps.pytorch_step)]
    timings = timing.time_rivals(rivals, lambda: None, math.inf, math.inf)
    assert [(t.single_calls, t.series_calls) for t in timings] == [(50, 50), (50, 50)]
    # schedulefree and optimi use the gradient as room for the update, whose elements are near 1.
    most = 20 if job.reference in ("schedulefree", "optimi") else 10
    assert 0.1 < parameters[0].grad.norm() < most


@pytest.mark.parametrize("make_step", [steps.evenstep_step, steps.pytorch_step])
def test_each_side_notices_a_skipped_step(make_step):
    job = next(job for job in JOBS if job.loss_scaling)
    parameters = steps.make_parameters(TINY, job, "cpu")
    step = make_step(job, parameters)
    step.run()
    assert not step.was_ever_skipped()
    parameters[0].grad.fill_(math.inf)
    step.run()
    assert step.was_ever_skipped()


def test_a_skipped_step_voids_the_run(capsys, monkeypatch):
    monkeypatch.setattr(runner, "pytorch_step", lambda *_: steps.Step(lambda: None, lambda: True))
    assert main(QUICK) == 2
    assert "skipped a step" in capsys.readouterr().err


def test_the_default_run_on_a_cpu(capsys):
    assert main([*QUICK, "--threads", "1", "--json"]) == 0
    results = json.loads(capsys.readouterr().out)
    assert results["hardware"].endswith("1 thread)")
    jobs = [cell["job"] for cell in results["cells"]]
    assert jobs == ["clip-adamw", "adamw", "radam", "stochastic-bf16", "split8-int8"]
    for cell in results["cells"]:
        assert cell["workload"] == "tiny"
        assert cell["evenstep"]["single_calls"] == cell["pytorch"]["single_calls"] == 5


def test_all_names_every_job(capsys):
    assert main([*QUICK, "--jobs", "all", "--json"]) == 0
    cells = json.loads(capsys.readouterr().out)["cells"]
    assert [cell["job"] for cell in cells if not cell["skipped"]] == [job.name for job in JOBS]


@pytest.mark.parametrize(("workload", "cause"), [("huge", "GPT-2"), ("tiny", "has no Muon")])
def test_muon_is_skipped_where_it_cannot_be_timed(capsys, monkeypatch, workload, cause):
    if workload == "tiny":
        monkeypatch.delattr(torch.optim, "Muon")
    assert main([*QUICK, "--jobs", "muon", "--workloads", workload]) == 2
    assert cause in capsys.readouterr().out


def test_what_does_not_fit_is_skipped_and_saved_results_load(capsys, tmp_path):
    assert main([*QUICK, "--jobs", "radam", "--workloads", "tiny", "huge", "--json"]) == 0
    printed = capsys.readouterr().out
    tiny, huge = json.loads(printed)["cells"]
    assert tiny["skipped"] is None
    assert huge["skipped"].startswith("needs ")
    (tmp_path / "run.json").write_text(printed)
    assert main(["bench", "--load", str(tmp_path / "run.json"), "--json"]) == 0
    assert capsys.readouterr().out == printed


def test_running_out_of_memory_everywhere(capsys, monkeypatch):
    def make_parameters(*_):
        raise torch.cuda.OutOfMemoryError

    monkeypatch.setattr(runner, "make_parameters", make_parameters)
    assert main([*QUICK, "--jobs", "adamw"]) == 2
    out, err = capsys.readouterr()
    assert "skipped: ran out of memory" in out
    assert "nothing was timed" in err


def test_an_absent_device_is_refused(capsys):
    assert main(["bench", "--device", "cuda:99"]) == 2
    assert "no device cuda:99" in capsys.readouterr().err


def test_the_table(capsys, saved):
    assert main(["bench", "--load", str(saved)]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[0] == "Z80; evenstep 0.1.0, PyTorch 2.11.0"
    assert lines[-2:] == [
        "adamw tiny 2.000 5.000 2.50x 1.000 1.500 1.50x",
        "adamw huge skipped: ran out of memory",
    ]


def test_the_chart(saved, tmp_path):
    chart = tmp_path / "chart.svg"
    assert main(["bench", "--load", str(saved), "--plot", str(chart)]) == 0
    for label in ("Z80", "AdamW alone", "2.50x", "1.50x", "skipped"):
        assert label in chart.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("{", "", "Extra data"),
        ('"hardware": "Z80",', "", "hardware"),
        ('"single_ms": 2', '"single_ms": 0', "must be positive"),
        ('"ran out of memory"', "null", "either both timings or a reason"),
    ],
)
def test_damaged_results_draw_nothing(capsys, saved, tmp_path, old, new, cause):
    saved.write_text(saved.read_text().replace(old, new))
    chart = tmp_path / "chart.png"
    assert main(["bench", "--load", str(saved), "--plot", str(chart)]) == 2
    assert cause in capsys.readouterr().err
    assert not chart.exists()


def test_load_refuses_flags_that_it_would_ignore(capsys, saved):
    assert main(["bench", "--load", str(saved), "--jobs", "radam"]) == 2
    assert "--jobs has no meaning with --load" in capsys.readouterr().err

"""The scripts in bench/, at sizes that take no time. No test judges a speed."""

import json
import os
import runpy
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from scripts import BENCH


def run_script(name, *arguments, **environment):
    return subprocess.run(
        [sys.executable, BENCH / name, *arguments],
        capture_output=True,
        text=True,
        env={**os.environ, "OMP_NUM_THREADS": "1", **environment},
    )


def table_of(finished):
    assert finished.returncode == 0, finished.stderr
    lines = [line for line in finished.stdout.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line[1:-1].split("|")] for line in lines[2:]]


def save_runs(path, setting, losses, conditions="the same"):
    runs = [
        {"setting": setting, "arm": arm, "seed": seed, "seconds": 1, "curve": [[9, loss, loss]]}
        for arm, by_seed in losses.items()
        for seed, loss in enumerate(by_seed)
    ]
    path.write_text(json.dumps({"conditions": conditions, "machine": "Z80", "runs": runs}))
    return path


@pytest.mark.parametrize(("setting", "arms"), [("b2-0.95", 7), ("muon", 9)])
def test_every_arm_trains(device, tmp_path, setting, arms):
    text, output = tmp_path / "text", tmp_path / "runs.json"
    text.write_text(50 * "To be, or not to be. ")
    flags = ["--device", device, "--size", "tiny", "--seeds", "0", "--settings", setting]
    rows = table_of(run_script("train_formats.py", "run", text, output, *flags))
    runs = json.loads(output.read_text())["runs"]
    assert len(rows) == len(runs) == arms
    for run in runs:
        assert run["curve"][-1][1] < run["curve"][0][1] - 0.1
        assert run["curve"][-1] == pytest.approx(runs[0]["curve"][-1], rel=0.05)


def test_the_report_merges_judges_and_draws(tmp_path):
    adamw = {"split8-int8": [2.008, 2.008], "nearest-bf16": [2.02, 2.02]}
    muon = {"torch": [1.999, 2.001], "f32": [2.001, 2.001], "stochastic-int8": [1.992, 1.992]}
    files = [
        save_runs(tmp_path / "a.json", "low-lr", {"torch": [2, 2, 9]}),
        save_runs(tmp_path / "b.json", "low-lr", adamw),
        save_runs(tmp_path / "c.json", "muon", muon),
    ]
    chart = tmp_path / "curves.svg"
    rows = table_of(run_script("train_formats.py", "report", *files, "--plot", chart))
    assert [(row[1], row[4], row[-1]) for row in rows if row[1] != "torch"] == [
        ("split8-int8", "+0.40%", "matches"),
        ("nearest-bf16", "+1.00%", "training higher, held-out higher"),
        ("f32", "+0.05%", "matches"),
        ("stochastic-int8", "-0.40%", "training lower, held-out lower"),
    ]
    assert "nearest-bf16" in chart.read_text(encoding="utf-8")


def test_the_report_refuses_unlike_runs(tmp_path):
    files = [save_runs(tmp_path / name, "muon", {"torch": [2]}, name) for name in ("long", "short")]
    finished = run_script("train_formats.py", "report", *files)
    assert finished.returncode == 2
    assert "long against short" in finished.stderr


def test_a_broken_peer_costs_only_its_own_rows(tmp_path):
    (tmp_path / "torchao.py").write_text("raise ImportError('too old')")
    (tmp_path / "bitsandbytes.py").write_text("import os; os._exit(7)")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    flags = ["--device", "cpu", "--workloads", "tiny", "--libraries"]
    libraries = ["torchao", "bitsandbytes", "evenstep"]
    missing, crashed, *ours = table_of(run_script("peers.py", *flags, *libraries, PYTHONPATH=path))
    assert missing[3] == "did not run: ImportError: too old"
    assert crashed[3].endswith("status 7")
    assert len(ours) == 4
    assert all(float(time) >= 0 for row in ours for time in row[4:])


def test_the_host_time_of_dtensors_is_tabulated():
    rows = table_of(run_script("dtensor_host_time.py", "--layers", "20", "--steps", "1"))
    assert [row[0] for row in rows[:2]] == ["A step of 4 parameters", "A step of 44 parameters"]
    assert all(float(time) > 0 for row in rows[:2] for time in row[1:])


def test_the_cost_of_changes_is_tabulated():
    rows = table_of(run_script("changes.py", "--steps", "1", "--sides", "8"))
    assert len(rows) == 4
    assert all(float(row[1]) > 0 and float(row[3]) > 0 for row in rows)


def test_the_norm_is_timed(device):
    rows = table_of(run_script("norm.py", "--device", device, "--elements", "1", "99"))
    assert [row[0] for row in rows] == ["1", "99"]
    assert all(float(time) > 0 for row in rows for time in row[1:4])


def test_muons_step_is_timed(device):
    finished = run_script("muon_step.py", "--device", device, "--model", "tiny", "--steps", "1")
    assert float(finished.stdout.split()[1]) > 0


def test_files_are_timed(device):
    flags = ["--device", device, "--workload", "lora-r8", "--calls", "1"]
    rows = table_of(run_script("files.py", *flags))
    assert [row[0] for row in rows] == ["evenstep.Optimizer", "evenstep.torch.AdamW"]
    assert all(float(row[1]) > 0 and float(row[4]) > 0 for row in rows)


def texts_of(chart):
    return [each.text for each in ElementTree.parse(chart).iterfind(".//{*}text")]


def test_a_whole_step_is_timed_and_drawn_in_every_arm(device, tmp_path):
    arms = ["torch", "bitsandbytes", "on-gpu", "offload", "offload-all"]
    unclipped = ["in-backward", "in-backward-offload", "in-backward-offload-all"]
    results, chart = tmp_path / "results.json", tmp_path / "chart.svg"
    flags = ["--device", device, "--model", "tiny", "--steps", "1", "--json", results]
    rows = table_of(run_script("whole_step.py", f"8x2:{','.join(arms + unclipped)}", *flags))
    assert [row[1] for row in rows] == ["limit", *arms, *unclipped]
    assert all(float(row[2]) > 0 for row in rows)

    (run,) = json.loads(results.read_text())["runs"]
    saved = [[arm["name"], f"{arm['ms']:.0f}", f"{arm['peak_gb']:.2f}"] for arm in run["arms"]]
    assert saved == [[row[1], row[2], row[4]] for row in rows]
    assert [arm["name"] for arm in run["arms"] if arm["clips"]] == arms
    assert run_script("whole_step_chart.py", results, chart).returncode == 0
    assert sum(text.endswith("no clipping") for text in texts_of(chart)) == len(unclipped)


def test_the_chart_shows_the_chosen_run(tmp_path):
    runs = [
        {"tokens": 8, "micro_batches": count, "arms": arms}
        for count, arms in [
            (1, [{"name": "torch", "clips": True, "ms": 777, "peak_gb": 7}]),
            (2, [{"name": "on-gpu", "clips": True, "ms": 1234.4, "peak_gb": 56.78}]),
        ]
    ]
    runs[1]["arms"].append({"name": "torch", "error": "out of memory"})
    results, chart = tmp_path / "results.json", tmp_path / "chart.svg"
    setup = {"machine": "Z80", "model": "8B", "versions": {"torch": "2.11.0+cu130"}}
    results.write_text(json.dumps(setup | {"runs": runs}))
    assert run_script("whole_step_chart.py", results, chart, "--run", "8x2").returncode == 0
    texts = texts_of(chart)
    assert {"1,234", "56.8", "did not run"} <= set(texts)
    assert "777" not in texts
    assert any("Z80" in text for text in texts)
    refused = run_script("whole_step_chart.py", results, chart)
    assert refused.returncode == 2
    assert refused.stderr.endswith("8x1, 8x2\n")


def test_watching_is_timed_in_every_rule_and_format():
    script = runpy.run_path(str(BENCH / "watching.py"))
    for rule in script["RULES"]:
        for form in script["FORMATS"]:
            step, *others = script["measure"]([(8, 32), (32,)], rule, form, "cpu", 1).split("|")
            assert float(step) > 0
            assert len(others) == 4


@pytest.mark.parametrize("command", [["offload.py"], ["capped_trainer.py", __file__]])
def test_a_script_says_that_it_needs_a_gpu(command):
    finished = run_script(*command, CUDA_VISIBLE_DEVICES="")
    assert finished.returncode == 2
    assert finished.stderr.endswith("PyTorch finds no GPU\n")

"""The command as a whole, and `evenstep info`."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
import safetensors.numpy

import evenstep
from evenstep.cli import info, main


def failing_with(error):
    def fail(*_):
        raise error

    return fail


def test_info_shows_every_device(capsys):
    assert main(["info"]) == 0
    out = capsys.readouterr().out
    for device in evenstep.devices():
        assert f"{device.device}: {device.name} ({device.isa}" in out
    assert evenstep.blas_name() in out
    assert out.count("self-test: passed") == len(evenstep.devices())


def test_info_fails_with_the_self_test(capsys, monkeypatch):
    monkeypatch.setattr(evenstep, "self_test", failing_with(RuntimeError("wrong bits")))
    assert main(["info"]) == 1
    assert "self-test: FAILED: wrong bits" in capsys.readouterr().out


def test_info_passes_without_a_blas(capsys, monkeypatch):
    monkeypatch.setattr(evenstep, "blas_name", failing_with(RuntimeError("install OpenBLAS")))
    assert main(["info"]) == 0
    assert "not available: install OpenBLAS" in capsys.readouterr().out


def test_info_passes_on_a_warning_about_the_driver(capsys, monkeypatch):
    cpu = evenstep.devices()[:1]

    def devices():
        warnings.warn("the driver is too old", RuntimeWarning, stacklevel=1)
        return cpu

    monkeypatch.setattr(evenstep, "devices", devices)
    assert main(["info"]) == 0
    assert capsys.readouterr().err == "evenstep: warning: the driver is too old\n"


@pytest.mark.parametrize(("error", "status"), [(KeyError(), 2), (KeyboardInterrupt(), 130)])
def test_an_abrupt_end_never_means_different(monkeypatch, error, status):
    monkeypatch.setattr(info, "run", failing_with(error))
    assert main(["info"]) == status


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "required: COMMAND"),
        ("diff a.npy b.npy --rtol -1", "--rtol: must be finite and not negative"),
        ("diff a.npy b.npy --atol nan", "--atol: must be finite and not negative"),
        ("bench --threads 0", "--threads: must be at least 1"),
        ("bench --workloads gpt5", "gpt2-124M"),
        ("bench --plot chart.txt", "must end in one of .svg"),
        ("bench --plot absent/chart.svg", "there is no folder absent"),
    ],
)
def test_bad_flags_are_refused(capsys, arguments, cause):
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("library", "arguments", "extra"),
    [
        ("torch", "bench", "torch"),
        ("torch", "diff a.pt a.pt", "torch"),
        ("matplotlib", "bench --plot chart.svg", "plot"),
    ],
)
def test_a_missing_library_gets_one_line(capsys, monkeypatch, tmp_path, library, arguments, extra):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.pt").touch()
    monkeypatch.setitem(sys.modules, library, None)
    assert main(arguments.split()) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert line.endswith(f"needs {library}: pip install 'evenstep[{extra}]'")


@pytest.mark.parametrize("arguments", ["info", "bench --help", "diff a.npy b.safetensors"])
def test_light_commands_leave_torch_alone(tmp_path, arguments):
    np.save(tmp_path / "a.npy", np.ones(3))
    safetensors.numpy.save_file({"w": np.ones(3)}, tmp_path / "b.safetensors")
    command = [sys.executable, "-X", "importtime", "-m", "evenstep", *arguments.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "evenstep.cli" in imported
    assert not imported & {"torch", "matplotlib"}


def test_a_closed_pipe_ends_quietly():
    command = [sys.executable, "-m", "evenstep", "info"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert b"BrokenPipeError" not in process.stderr.read()
    assert process.returncode == 141

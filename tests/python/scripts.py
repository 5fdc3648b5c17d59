"""The scripts in bench/, as modules. That folder stays off the path: it has a `training` too."""

import importlib.util
from pathlib import Path

BENCH = Path(__file__).parents[2] / "bench"


def imported(name):
    spec = importlib.util.spec_from_file_location(name, BENCH / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


muon_accuracy = imported("muon_accuracy")

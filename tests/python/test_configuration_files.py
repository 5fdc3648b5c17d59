"""The lines of docs/switching.md, in the tools that read them."""

import re
import shlex
import sys

import hydra
import lightning
import omegaconf
import pytest
import torch
from frameworks import isolated, new_model  # noqa: F401
from lightning.pytorch.cli import LightningCLI
from manual import ROOT
from test_manual import BATCHES, assert_trained, take_step

from evenstep.torch import AdamW, Muon

pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "ignore:Muon. vectors go to AdamW")

every_class = pytest.mark.parametrize("rule", [AdamW, Muon])


def line_for(tool, rule):
    page = (ROOT / "docs/switching.md").read_text(encoding="utf-8")
    return re.search(rf"^\| {tool} \| `(.*?)`", page, re.M)[1].replace("AdamW", rule.__name__)


@every_class
def test_hydra(rule):
    model, config = new_model(), omegaconf.OmegaConf.create(line_for("Hydra", rule))
    optimizer = hydra.utils.instantiate(config)(model.parameters())
    assert (type(optimizer), optimizer.defaults["moments"]) == (rule, "int8")
    take_step(model, optimizer)
    assert_trained(model)


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = new_model()

    def training_step(self, batch):
        return self.model(**batch).loss

    def train_dataloader(self):
        return BATCHES


@every_class
def test_lightning_cli(rule, monkeypatch):
    line = shlex.split(line_for("LightningCLI", rule))
    monkeypatch.setattr(sys, "argv", ["train.py", "fit", *line])
    defaults = {"max_steps": 2, "accelerator": "cpu", "barebones": True}
    cli = LightningCLI(Module, trainer_defaults=defaults, save_config_callback=None)
    [optimizer] = cli.trainer.optimizers
    assert (type(optimizer), optimizer.defaults["moments"]) == (rule, "int8")
    assert_trained(cli.model.model)


def test_lightning_cli_still_finds_torchs_by_its_path(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py", "--optimizer=torch.optim.AdamW"])
    assert type(LightningCLI(Module, run=False).model.configure_optimizers()) is torch.optim.AdamW

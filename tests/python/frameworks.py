"""A tiny language model for the tests of Trainer, Lightning and Accelerate, and their checks."""

import gc
import itertools
import math
import os
from unittest import mock

import pytest
import torch
import transformers
from accelerate.state import AcceleratorState, GradientState

STEPS = 5
LIMIT = 0.25  # below every step's norm, so that the clip always acts
SETTINGS = {"lr": 0.01, "betas": (0.8, 0.95), "eps": 1e-4, "weight_decay": 0.5}
LOSS_SCALE = 256.0  # too small to overflow by itself

# In half precision, a last bit of difference in a weight can change how the activations round.
TOLERANCES = {"no": 1e-4, "bf16": 0.05, "fp16": 0.01}

SAMPLES = [
    {"input_ids": row, "labels": row}
    for row in torch.randint(32, (24, 8), generator=torch.Generator().manual_seed(1))
]


def forget_accelerate_state():
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """The frameworks keep device and precision in globals and the environment, and write files."""
    monkeypatch.chdir(tmp_path)
    gc.freeze()  # they also collect garbage in every run, which takes longer than our training
    with mock.patch.dict(os.environ):
        yield
    gc.unfreeze()
    forget_accelerate_state()


def new_model(vocab_size=32):
    config = transformers.LlamaConfig(
        vocab_size=vocab_size,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        attn_implementation="eager",  # deterministic on a GPU too
    )
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(config)


def overflow_once(model, backward_pass=2):
    """Makes one gradient non-finite in that backward pass, counted from 0."""
    passes = itertools.count()
    model.lm_head.weight.register_hook(
        lambda grad: grad * math.inf if next(passes) == backward_pass else grad
    )


def prepare_scaler(accelerator):
    """Accelerate leaves fp16 off on a CPU, but the same code runs there once it has a scaler."""
    if accelerator.device.type == "cpu":
        accelerator.native_amp = True
        accelerator.scaler = torch.amp.GradScaler("cpu")
    scaler = accelerator.scaler
    scaler.load_state_dict(scaler.state_dict() | {"scale": LOSS_SCALE})


def outcome(model, optimizer):
    """What training did. The moments show a wrong clip or scale, which Adam's update hides."""

    def joined(tensors):
        return torch.cat([tensor.detach().cpu().reshape(-1) for tensor in tensors])

    states = [optimizer.state[param] for param in model.parameters()]
    return {
        "movement": joined(model.parameters()) - joined(new_model().parameters()),
        "exp_avg": joined(state["exp_avg"] for state in states),
        "exp_avg_sq": joined(state["exp_avg_sq"] for state in states),
        "steps": {int(state["step"]) for state in states},
    }


def assert_same_outcome(actual, expected, tolerance=TOLERANCES["no"], steps=STEPS):
    assert actual["steps"] == expected["steps"] == {steps}
    for name in ("movement", "exp_avg", "exp_avg_sq"):
        error = (actual[name] - expected[name]).norm() / expected[name].norm()
        assert error <= tolerance, name

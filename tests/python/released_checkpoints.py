"""The checkpoints of released/. Run this file to record those that are missing."""

import copy
from pathlib import Path

import torch
from formats import FORMATS, SMALL, Format, bf16, permuted
from training import params_of

import evenstep.torch
from evenstep.torch._state.header import FORMAT_VERSION

FOLDER = Path(__file__).parent / "released"
BEFORE, AFTER = range(3), range(3, 6)  # the steps around the save

_WIDE = [Format(dtype, "nearest", "f32") for dtype in (torch.float64, torch.complex64)]
_RULES = {
    "Adam": {"amsgrad": True, "weight_decay": 0.1},
    "RAdam": {"betas": (0.8, 0.9)},
    "TransformersAdamW": {"correct_bias": False},
    "SGD": {"momentum": 0.9, "dampening": 0.25},
    "Lion": {},
    "Muon": {"adjust_lr_fn": "match_rms_adamw"},
}
CASES = [("AdamW", form, {}) for form in FORMATS + _WIDE] + [
    (rule, form, options)
    for rule, options in _RULES.items()
    for form in (SMALL, bf16("master", "f32"))
]
# What came without a new format version. Each has a state dict and a file.
_PLAIN = bf16("stochastic", "bf16")
ADDED_IN_0_2 = {
    "AdEMAMix": ("AdEMAMix", SMALL, {}),
    "RMSprop": ("RMSprop", SMALL, {"momentum": 0.9}),
    "centered": ("RMSprop", bf16("master", "f32"), {"centered": True}),
    "Adagrad": ("Adagrad", SMALL, {"initial_accumulator_value": 0.5}),
    "Adafactor": ("Adafactor", SMALL, {}),
    "TransformersAdafactor": (
        "TransformersAdafactor",
        SMALL,
        {"beta1": 0.9, "relative_step": False},
    ),
    "Prodigy": ("Prodigy", SMALL, {"d0": 0.1}),
    "ScheduleFree": ("AdamWScheduleFree", _PLAIN, {}),
    "StableAdamW": ("StableAdamW", SMALL, {}),
    "Lamb": ("Lamb", SMALL, {}),
    "average": ("AdamW", _PLAIN, {"ema_decay": 0.5, "cautious_decay": True}),
    "f16": ("AdamW", Format(torch.float32, "nearest", "f16"), {}),
    "spikes": ("AdamW", _PLAIN, {"skip_spikes": 6}),
    "NorMuon": ("Muon", bf16("master", "linear8"), {"normuon_beta2": 0.9}),
}
# Their groups hold a note of the count, which the dicts in added_in_0.2.pt lack.
WITH_NOTED_COUNTS = ("ScheduleFree", "StableAdamW", "Lamb")


def pattern(like, number):
    """Exact in every type, and free of torch's generator, whose numbers may change."""
    index = torch.arange(like.numel()).reshape(like.shape)
    values = ((index * index + 7 * index + 11 * number) % 31 - 15) / 2.0 ** (3 + index % 4)
    return (values * (1 + 0.5j) if like.is_complex() else values).to(like.device, like.dtype)


def train(optimizer, steps):
    for step in steps:
        for index, param in enumerate(params_of(optimizer)):
            param.grad = pattern(param, 10 * step + index)
        optimizer.step()


def full_weights(optimizer):
    return [optimizer.get_full_weight(param) for param in params_of(optimizer)]


def new_trained(rule, form, options):
    """With int8, its parameters have codes in another order than row-major, and bf16 moments."""
    shapes = [(32, 2), (3, 2)]
    weights = [permuted(pattern(torch.empty(s, dtype=form.dtype), 100)) for s in shapes]
    optimizer = getattr(evenstep.torch, rule)(
        map(torch.nn.Parameter, weights), 0.01, seed=7, max_grad_norm=2.0, **form.options | options
    )
    getattr(optimizer, "train", int)()
    train(optimizer, BEFORE)
    params_of(optimizer)[0].grad.fill_(torch.inf)
    optimizer.step()
    optimizer.zero_grad()
    return optimizer


def new_record(rule, form, options):
    optimizer = new_trained(rule, form, options)
    record = {
        "rule": rule,
        "formats": form.options,
        "weights": [param.detach().clone() for param in params_of(optimizer)],
        "state_dict": copy.deepcopy(optimizer.state_dict()),
    }
    train(optimizer, AFTER)
    return record | {"weights_later": full_weights(optimizer)}


def new_records():
    return {f"{case[0]}-{case[1]}": new_record(*case) for case in CASES}


def record(name, make):
    if not (FOLDER / name).exists():
        torch.save(make(), FOLDER / name)


if __name__ == "__main__":
    record(f"state_dicts_{FORMAT_VERSION}.pt", new_records)
    record(f"optimizer_{FORMAT_VERSION}.pt", lambda: new_trained("AdamW", SMALL, {}))
    record("added_in_0.2.pt", lambda: {k: new_record(*case) for k, case in ADDED_IN_0_2.items()})
    record("noted_counts.pt", lambda: {k: new_record(*ADDED_IN_0_2[k]) for k in WITH_NOTED_COUNTS})
    for key, case in ADDED_IN_0_2.items():
        if not (path := FOLDER / f"added_in_0.2/{key}.safetensors").exists():
            path.parent.mkdir(exist_ok=True)
            new_trained(*case).save(path, with_weights=True)

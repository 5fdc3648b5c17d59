"""The checkpoints of released/. Run this file once to record a new format version."""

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


if __name__ == "__main__":
    with open(FOLDER / f"state_dicts_{FORMAT_VERSION}.pt", "xb") as file:
        torch.save(new_records(), file)
    with open(FOLDER / f"optimizer_{FORMAT_VERSION}.pt", "xb") as file:
        torch.save(new_trained("AdamW", SMALL, {}), file)

"""Which optimizer TrainingArguments ask for."""

import ast
import contextlib
import inspect
import warnings
from typing import Any

import torch

import evenstep.torch
from evenstep.torch import (
    Adafactor,
    AdamW,
    AdEMAMix,
    Lamb,
    Muon,
    Optimizer,
    TransformersAdafactor,
    muon_groups,
)
from evenstep.torch._rules.muon_groups import (
    embeddings_and_heads,
    for_adamw,
    likely_output_layers,
    part_of,
)
from evenstep.torch._types import Group

_RULES = {
    name.lower(): kind
    for name, kind in vars(evenstep.torch).items()
    if isinstance(kind, type) and issubclass(kind, Optimizer) and kind is not Optimizer
}
# Where a class's default would clash with TrainingArguments' clip or learning rate.
_FOR_TRAINERS: dict[type, dict[str, Any]] = {
    Lamb: {"max_grad_norm": None},
    TransformersAdafactor: {"scale_parameter": False, "relative_step": False},
}
# TrainingArguments and the groups have these, and text can't give a process group.
_NOT_IN_OPTIM_ARGS = {"params", "lr", "betas", "eps", "weight_decay", "max_grad_norm"}
_NOT_IN_OPTIM_ARGS |= {"skip_nonfinite", "norm_process_group"}
LOG = "log"  # is for the Trainer, not the optimizer
_CONSTANTS = {"true": True, "false": False, "none": None}
# What torch's AdamW writes into each group, and only Adam's relatives can use.
_ADAMS_OWN = ("betas", "eps", "amsgrad", "decoupled_weight_decay")


def _value_of(text: str) -> object:
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    return _CONSTANTS.get(text.lower(), text)


def parse(optim_args: str | None) -> dict[str, Any]:
    pairs = [each.split("=") for each in optim_args.split(",")] if optim_args else []
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"optim_args: is {optim_args!r}, but must be like 'key=value,key=value'")
    return {key.strip(): _value_of(text.strip()) for key, text in pairs}


def _arguments_of(kind: type) -> set[str]:
    return set(inspect.signature(kind).parameters)


def _default_of(kind: type, argument: str) -> Any:
    return inspect.signature(kind).parameters[argument].default


def _read(optim_args: str | None) -> tuple[type[Optimizer], dict[str, Any]]:
    options = parse(optim_args)
    options.pop(LOG, None)
    rule = options.pop("rule", "adamw")
    if (kind := _RULES.get(str(rule).lower().replace("_", ""))) is None:
        raise ValueError(f"optim_args: rule is {rule!r}, but must be one of {list(_RULES)}")
    known = _arguments_of(kind) - _NOT_IN_OPTIM_ARGS
    if unknown := [key for key in options if key not in known]:
        warnings.warn(
            f"optim_args: {', '.join(unknown)} is ignored. For {kind.__name__} it takes "
            f"{', '.join(sorted(known | {'rule', LOG}))}; the rest comes from TrainingArguments",
            stacklevel=2,
        )
    return kind, {key: value for key, value in options.items() if key in known}


def _without_adams(group: Group) -> Group:
    return {key: value for key, value in group.items() if key not in _ADAMS_OWN}


def _divided_for_muon(model: torch.nn.Module, groups: list[Group], adams: Group) -> list[Group]:
    """The parts of a group keep its options. What the model doesn't hold, such as a loss's own
    head, is AdamW's."""
    found = muon_groups(model, output_layers=likely_output_layers(model))
    hidden = [group for group in found if "rule" not in group]
    is_kernel = {param: "flatten" in group for group in hidden for param in group["params"]}
    for param in embeddings_and_heads(model):
        is_kernel.pop(param, None)
    parts = []
    for given in groups:
        group = given | {"params": list(given["params"])}
        matrices = _without_adams(group)
        parts += [
            part_of(matrices, lambda _, param: is_kernel.get(param) is False),
            part_of(matrices, lambda _, param: is_kernel.get(param) is True) | {"flatten": True},
            adams | for_adamw(part_of(group, lambda _, param: param not in is_kernel)),
        ]
    return [part for part in parts if part["params"]]


def _muon_over(model: torch.nn.Module | None) -> type[Optimizer]:
    """Trainers insist on a class, which they call as they would AdamW."""
    if model is None:
        raise ValueError("optim_args: rule=muon needs the model, to find its embeddings and head")
    whole = model

    class MuonOverModel(Optimizer):
        def __new__(cls, params: Any, **options: Any) -> Any:
            given = list(params)
            groups = given if isinstance(given[0], dict) else [{"params": given}]
            adams = {key: value for key, value in options.items() if key in _ADAMS_OWN}
            own = {key: options[key] for key in _arguments_of(Muon) & options.keys() - adams.keys()}
            return Muon(_divided_for_muon(whole, groups, adams), **own)

    return MuonOverModel


def replace_adamw(
    args: Any, model: torch.nn.Module | None, adamw_options: dict[str, Any]
) -> tuple[type[Optimizer], dict[str, Any]]:
    """What to call in the place of torch's AdamW, and with which options."""
    kind, options = _read(args.optim_args)
    adamw_options = {"weight_decay": _default_of(AdamW, "weight_decay")} | adamw_options
    if kind is Muon:  # with this adjustment, AdamW's learning rate suits it
        return _muon_over(model), adamw_options | {"adjust_lr_fn": "match_rms_adamw"} | options
    unusable = _arguments_of(AdamW) - _arguments_of(kind)
    if kind in (Adafactor, TransformersAdafactor):  # their eps is a pair, of other meanings
        unusable.add("eps")
    usable = {key: value for key, value in adamw_options.items() if key not in unusable}
    options = usable | _FOR_TRAINERS.get(kind, {}) | options
    if kind is AdEMAMix and "betas" in options:
        slow = _default_of(AdEMAMix, "betas")[2]
        options["betas"] = (*options["betas"], slow)
    return kind, options


def rebuild(args: Any, model: torch.nn.Module | None, adamw: torch.optim.AdamW) -> Optimizer:
    """Ours, over the groups of one that a subclass has made by itself."""
    # torch's AdamW sets this for itself. With it, rule=Adam would be AdamW.
    asked = {key: x for key, x in adamw.defaults.items() if key != "decoupled_weight_decay"}
    make, options = replace_adamw(args, model, asked)
    groups = [
        {
            key: value
            for key, value in group.items()
            if key not in adamw.defaults or value is not adamw.defaults[key]
        }
        for group in adamw.param_groups
    ]
    return make(groups, **options)


def warn_of_foreign(args: Any, optimizer: object) -> None:
    kind, name = type(optimizer), str(getattr(args.optim, "value", args.optim))
    advice = ""
    if "adamw" in name and not name.endswith(("adamw_torch", "adamw_torch_fused")):
        wishes = {"moments=int8": name.endswith(("8bit", "4bit")), "offload=True": "paged" in name}
        line = ",".join(wish for wish, holds in wishes.items() if holds)
        advice = f'. For evenstep\'s, write optim="adamw_torch" in place of optim="{name}"'
        advice += f', and optim_args="{line}"' * bool(line)
    if name == "adafactor":
        advice = (
            '. For evenstep\'s, leave optim out, and set optim_args="rule=TransformersAdafactor"'
        )
    if kind is torch.optim.AdamW and args.optim_args:
        advice += ". optim_args is ignored"
    warnings.warn(
        f"{kind.__module__}.{kind.__name__} is not an evenstep optimizer: training goes on with "
        f"the stock Trainer's clip and step{advice}",
        stacklevel=2,
    )

"""Which parameters Muon orthogonalises, and which it leaves to AdamW."""

import contextlib
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor, nn

from evenstep.torch._private import is_flattened
from evenstep.torch._types import Group

_Entry = Tensor | tuple[str, Tensor]

_ADAMW_MODULES = (nn.Embedding, nn.EmbeddingBag, nn.LayerNorm, nn.RMSNorm)
_ADAMW_MODULE_NAMES = {"wte", "wpe", "shared", "lm_head", "head", "classifier", "score"}


def _named_output_layer(model: nn.Module) -> nn.Module | None:
    return model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None  # type: ignore[operator]


def likely_output_layers(model: nn.Module) -> list[nn.Module]:
    named = _named_output_layer(model)
    linear: list[nn.Module] = [m for m in model.modules() if isinstance(m, nn.Linear)]
    return [named] if named else linear[-1:]


def _warn_of_guess(model: nn.Module, guessed: nn.Module) -> None:
    name = next(name for name, module in model.named_modules() if module is guessed)
    warnings.warn(
        f"muon_groups: guesses that the output layer is the last nn.Linear, {name!r}, and leaves "
        "it to AdamW. Pass output_layers=[...], or [] for a model without a head",
        stacklevel=3,
    )


def muon_groups(
    model: nn.Module,
    *,
    output_layers: Iterable[nn.Module] | None = None,
    with_names: bool = False,
    **adamw_options: Any,
) -> list[Group]:
    """Groups for `Muon`: the hidden matrices, then the rest for AdamW, then any Conv1d kernels.

    AdamW gets vectors, complex parameters, those of embedding and norm modules, those whose own
    name has "embed" or "bias", and the output layers: by default what `get_output_embeddings`
    names, or else, with a warning, the last `nn.Linear`. Frozen parameters and empty groups are
    left out. `with_names` lists the pairs of `named_parameters()`, so that `grad_norms`,
    `last_skip` and `report` answer with names.
    """
    if any(map(is_flattened, model.parameters())):
        raise ValueError(
            "model: FullyShardedDataParallel flattens its matrices; use FSDP2 for Muon"
        )
    outputs = likely_output_layers(model) if output_layers is None else list(output_layers)
    if output_layers is None and outputs and not _named_output_layer(model):
        _warn_of_guess(model, outputs[0])
    unsuited = [m for m in model.modules() if isinstance(m, _ADAMW_MODULES)]
    not_muons = {param for module in (*outputs, *unsuited) for param in module.parameters()}
    convolutions = [m for m in model.modules() if isinstance(m, nn.Conv1d | nn.ConvTranspose1d)]
    kernels = {param for module in convolutions for param in module.parameters()}

    matrices: list[_Entry] = []
    others: list[_Entry] = []
    flattened: list[_Entry] = []
    for name, param in model.named_parameters():
        if not param.requires_grad:
            continue
        is_vector = sum(size > 1 for size in param.shape) < 2
        is_table = any(word in name.rpartition(".")[2] for word in ("embed", "bias"))
        entry = (name, param) if with_names else param
        if is_vector or is_table or param.is_complex() or param in not_muons:
            others.append(entry)
        else:
            (flattened if param in kernels else matrices).append(entry)
    groups: list[Group] = [
        {"params": matrices},
        {"params": others, "rule": "adamw", **adamw_options},
        {"params": flattened, "flatten": True},
    ]
    return [group for group in groups if group["params"]]


def embeddings_and_heads(model: nn.Module) -> set[Tensor]:
    """Beyond what `muon_groups` finds, whose groups must go on fitting users' checkpoints: the
    adapters of an embedding, and heads that aren't the last layer."""
    modules = model.named_modules()
    found = [module for name, module in modules if name.rpartition(".")[2] in _ADAMW_MODULE_NAMES]
    if hasattr(model, "get_input_embeddings"):
        with contextlib.suppress(NotImplementedError):
            found.append(model.get_input_embeddings())  # type: ignore[operator]
    return {param for each in found if isinstance(each, nn.Module) for param in each.parameters()}


def part_of(group: Group, belongs: Callable[[str, Any], bool]) -> Group:
    """With those of its parameters that pass. One without a name is asked about as ""."""
    items = group["params"]
    names = group.get("param_names", [""] * len(items))
    passes = [
        belongs(*item) if isinstance(item, tuple) else belongs(name, item)
        for name, item in zip(names, items, strict=True)
    ]
    return group | {
        key: [each for each, passed in zip(group[key], passes, strict=True) if passed]
        for key in ("params", "param_names")
        if key in group
    }


def for_adamw(group: Group) -> Group:
    """A part of a group of Muon's, without what only its matrices can obey."""
    kept = {key: value for key, value in group.items() if key not in ("split", "normuon_beta2")}
    return kept | {"rule": "adamw"}


def _is_no_matrix(_: str, param: object) -> bool:
    if not isinstance(param, Tensor) or nn.parameter.is_lazy(param) or is_flattened(param):
        return False
    return param.ndim < 2 or param.is_complex()


def _looks_unsuited(name: str, param: object) -> bool:
    module = name.rpartition(".")[0].rpartition(".")[2]
    return _is_no_matrix(name, param) or "embed" in name or module in _ADAMW_MODULE_NAMES


def with_groups_for_adamw(given: list[Any]) -> list[Any]:
    """For a whole model's parameters, as a configuration file passes them. What Muon would refuse
    moves to groups behind the given ones. Any that it takes as they are stay unchanged."""
    groups = given if given and isinstance(given[0], dict) else [{"params": given}]
    open_groups = [
        group
        for group in groups
        if isinstance(group, dict)
        and group.keys().isdisjoint({"rule", "use_muon"})
        and isinstance(group.get("params"), Iterable)
        and not isinstance(group["params"], set)
    ]
    for group in open_groups:
        params = group["params"]
        group["params"] = [params] if isinstance(params, Tensor) else list(params)
    if not any(part_of(group, _is_no_matrix)["params"] for group in open_groups):
        return given
    parts = {
        id(group): (
            part_of(group, lambda *each: not _looks_unsuited(*each)),
            for_adamw(part_of(group, _looks_unsuited)),
        )
        for group in open_groups
    }
    if not any(matrices["params"] for matrices, _ in parts.values()):
        return given  # Muon suits none, and the refusal says so
    warnings.warn(
        "Muon: vectors go to AdamW, at the same learning rate, and so do embeddings and the head "
        "if the parameters have names that tell. muon_groups(model) finds those from the model",
        stacklevel=2,
    )
    kept, added = [], []
    for group in groups:
        first, *rest = [part for part in parts.get(id(group), ()) if part["params"]] or [group]
        kept.append(first)
        added += rest
    return kept + added

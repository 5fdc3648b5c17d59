"""PyTorch's checkpoints and tensors as entries."""

from __future__ import annotations

import functools
import pickle
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from evenstep.cli.diff.entries import UNNAMED, Entries, Tensor


def from_torch(value: object) -> object:
    if not isinstance(value, torch.Tensor):
        return value
    if value.is_meta:
        raise ValueError("it is a meta tensor, which has no data")
    tensor = value.detach()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    elif tensor.is_floating_point() and tensor.element_size() == 1:
        tensor = tensor.float()
    elif tensor.dtype == torch.complex32:
        tensor = tensor.to(torch.complex64)
    if tensor.data_ptr() % tensor.element_size():  # safetensors needn't align its data
        tensor = tensor.clone()
    return Tensor(tensor.resolve_conj().resolve_neg(), str(value.dtype).removeprefix("torch."))


def _leaves(node: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, object]]:
    if isinstance(node, Mapping | list | tuple):
        for name, child in node.items() if isinstance(node, Mapping) else enumerate(node):
            yield from _leaves(child, (*path, str(name)))
    else:
        yield ".".join(path) if path else UNNAMED, node


def _load(path: Path) -> object:
    # Unchecked indices of a damaged sparse tensor would be written through.
    checking_sparse_indices: Any = torch.sparse.check_sparse_tensor_invariants
    try:
        with warnings.catch_warnings(), checking_sparse_indices():
            warnings.simplefilter("ignore")  # they are advice to the caller of torch.load
            return torch.load(path, "cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        # PyTorch buries the cause in a page on how to turn the protection off.
        cause = str(error.__context__ or error).partition(". ")[0]
        raise ValueError(f"damaged, or more than tensors and plain values ({cause})") from error


def load_checkpoint(path: Path) -> Entries:
    """Nested dicts, lists and tuples give dotted keys, such as "optimizer.state.0.exp_avg"."""
    entries: Entries = {}
    for key, leaf in _leaves(_load(path)):
        if key in entries:
            raise ValueError(f"two entries have the key {key}")
        entries[key] = functools.partial(from_torch, leaf)
    return entries

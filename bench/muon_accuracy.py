"""Prints the error of evenstep's and PyTorch's orthogonalisation against the same steps in f64.

The error is relative, in the Frobenius norm. Both are measured through a step of their Muon.
"""

import argparse
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import evenstep.torch

Shape = tuple[int, int]

SIZES: dict[str, list[Shape]] = {
    "gpt2": [(768, 768), (768, 2304), (3072, 768), (1600, 1600), (1600, 6400)],
    "small": [(2, 3), (32, 32), (80, 320), (160, 80)],
}


def _normal(shape: Shape, device: str, seed: int = 0) -> Tensor:
    return evenstep.normal(torch.empty(shape, dtype=torch.float64, device=device), seed=seed)


def _with_condition(shape: Shape, device: str, condition: float) -> Tensor:
    """The singular values fall geometrically."""
    rank = min(shape)
    left, right = (
        torch.linalg.qr(_normal((side, rank), device, seed)).Q for seed, side in enumerate(shape)
    )
    values = torch.logspace(0, -math.log10(condition), rank, dtype=torch.float64, device=device)
    matrix: Tensor = left * values @ right.T
    return matrix


def _rank_one(shape: Shape, device: str) -> Tensor:
    return _normal((shape[0], 1), device) * _normal((1, shape[1]), device, seed=1)


KINDS: dict[str, Callable[[Shape, str], Tensor]] = {
    "normal": _normal,
    "condition 2": lambda shape, device: _with_condition(shape, device, 2),
    "condition 1e6": lambda shape, device: _with_condition(shape, device, 1e6),
    "rank one": _rank_one,
    "constant": lambda shape, device: torch.ones(shape, device=device),
    "zero": lambda shape, device: torch.zeros(shape, device=device),
    "normal x 1e-10": lambda shape, device: _normal(shape, device) * 1e-10,  # around eps
    "normal x 1e-30": lambda shape, device: _normal(shape, device) * 1e-30,
    "normal x 1e10": lambda shape, device: _normal(shape, device) * 1e10,
    "normal x 1e30": lambda shape, device: _normal(shape, device) * 1e30,  # squares overflow f32
}


def orthogonalise_exactly(
    matrices: Tensor,
    coefficients: tuple[float, float, float] = (3.4445, -4.7750, 2.0315),
    steps: int = 5,
    eps: float = 1e-7,
) -> Tensor:
    """Newton-Schulz in f64, on the last two dimensions."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalise_exactly(matrices.mT, coefficients, steps, eps).mT
    a, b, c = coefficients
    x = matrices.double()
    x = x / x.square().sum((-2, -1), keepdim=True).sqrt().clamp(min=eps)
    for _ in range(steps):
        gram = x @ x.mT
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x


def _orthogonalise_with(muon: Any, matrix: Tensor) -> Tensor:
    param = torch.zeros_like(matrix)
    param.grad = matrix.clone()
    muon([param], lr=1, weight_decay=0, momentum=0).step()
    return param.double() / -math.sqrt(max(1, matrix.shape[0] / matrix.shape[1]))


def errors(kind: str, shape: Shape, device: str) -> tuple[float, float]:
    """evenstep's and PyTorch's. They are absolute where the exact result is zero."""
    matrix = KINDS[kind](shape, device).float()
    exact = orthogonalise_exactly(matrix)
    size = float(torch.linalg.norm(exact)) or 1
    ours, theirs = (
        float(torch.linalg.norm(_orthogonalise_with(muon, matrix) - exact)) / size
        for muon in (evenstep.torch.Muon, torch.optim.Muon)
    )
    return ours, theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--size", choices=SIZES, help="default: gpt2 on a GPU, small on a CPU")
    arguments = parser.parse_args()
    device, on_gpu = arguments.device, arguments.device != "cpu"
    if on_gpu and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    if not hasattr(torch.optim, "Muon"):
        parser.error(f"PyTorch {torch.__version__} has no Muon")

    shapes = SIZES[arguments.size or ("gpt2" if on_gpu else "small")]
    print(f"{torch.cuda.get_device_name(device) if on_gpu else 'CPU'}, PyTorch {torch.__version__}")
    print("Relative error against f64: evenstep / PyTorch\n")
    print(f"| Matrix | {' | '.join(f'{rows} x {columns}' for rows, columns in shapes)} |")
    print(f"{(1 + len(shapes)) * '|---'}|")
    for kind in KINDS:
        cells = ["{:.1e} / {:.1e}".format(*errors(kind, shape, device)) for shape in shapes]
        print(f"| {kind} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

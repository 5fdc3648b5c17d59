"""The parameter shapes of real models."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Workload:
    name: str
    shapes: list[Shape]
    layer_matrices: list[Shape] = field(default_factory=list)  # those of them that Muon takes

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.shapes))


def _norm(width: int) -> list[Shape]:
    return [(width,), (width,)]


def _gpt2(name: str, width: int, layers: int) -> Workload:
    def dense(inputs: int, outputs: int) -> list[Shape]:
        return [(inputs, outputs), (outputs,)]

    embeddings: list[Shape] = [(50257, width), (1024, width)]
    attention = _norm(width) + dense(width, 3 * width) + dense(width, width)
    mlp = _norm(width) + dense(width, 4 * width) + dense(4 * width, width)
    blocks = layers * (attention + mlp)
    matrices: list[Shape] = [shape for shape in blocks if len(shape) == 2]
    return Workload(name, embeddings + blocks + _norm(width), matrices)


def _resnet50() -> list[Shape]:
    def convolution(inputs: int, outputs: int, kernel: int) -> list[Shape]:
        return [(outputs, inputs, kernel, kernel), *_norm(outputs)]

    channels = 64
    shapes = convolution(3, channels, 7)
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            shapes += convolution(channels, width, 1)
            shapes += convolution(width, width, 3)
            shapes += convolution(width, 4 * width, 1)
            if block == 0:
                shapes += convolution(channels, 4 * width, 1)  # the shortcut
            channels = 4 * width
    return [*shapes, (1000, channels), (1000,)]


def _lora(rank: int) -> list[Shape]:
    layers, width, keys, mlp = 32, 4096, 1024, 14336
    attention = [(width, width), (width, keys), (width, keys), (width, width)]
    projections = [*attention, (width, mlp), (width, mlp), (mlp, width)]
    layer: list[Shape] = [
        shape for inputs, outputs in projections for shape in ((rank, inputs), (outputs, rank))
    ]
    return layers * layer


WORKLOADS = [
    _gpt2("gpt2-124M", width=768, layers=12),
    _gpt2("gpt2-1.5B", width=1600, layers=48),
    Workload("resnet50", _resnet50()),
    Workload("lora-r8", _lora(rank=8)),
]

"""A GPT over bytes that computes in bf16, whatever its weights' type.

Autocast would leave an f32 model's embeddings, norms and residual stream in f32. Here every weight
is cast, so that all arms run the same forward and backward pass and differ only in the optimizer.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from training.plan import Size

VOCABULARY = 256
WEIGHT_STD = 0.02


def _matrix(rows: int, columns: int, std: float = WEIGHT_STD) -> nn.Parameter:
    """Exact in bf16, so that all arms start from the same numbers."""
    return nn.Parameter((std * torch.randn(rows, columns)).bfloat16().float())


def _norm(x: Tensor, gain: Tensor) -> Tensor:
    return functional.layer_norm(x, gain.shape, gain.bfloat16())


def _linear(x: Tensor, weight: Tensor) -> Tensor:
    return functional.linear(x, weight.bfloat16())


class Block(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        width, residual_std = size.width, WEIGHT_STD / (2 * size.layers) ** 0.5
        self.heads = size.heads
        self.attention_gain = nn.Parameter(torch.ones(width))
        self.attention_in = _matrix(3 * width, width)
        self.attention_out = _matrix(width, width, residual_std)
        self.mlp_gain = nn.Parameter(torch.ones(width))
        self.mlp_in = _matrix(4 * width, width)
        self.mlp_out = _matrix(width, 4 * width, residual_std)

    def forward(self, x: Tensor) -> Tensor:
        parts = _linear(_norm(x, self.attention_gain), self.attention_in).chunk(3, dim=-1)
        query, key, value = (p.view(*x.shape[:2], self.heads, -1).transpose(1, 2) for p in parts)
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):  # it compiles nothing at run time
            mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + _linear(mixed.transpose(1, 2).flatten(2), self.attention_out)
        hidden = functional.gelu(_linear(_norm(x, self.mlp_gain), self.mlp_in))
        return x + _linear(hidden, self.mlp_out)


class GPT(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.tokens = _matrix(VOCABULARY, size.width)
        self.positions = _matrix(size.context, size.width)
        self.blocks = nn.Sequential(*(Block(size) for _ in range(size.layers)))
        self.gain = nn.Parameter(torch.ones(size.width))
        self.head = _matrix(VOCABULARY, size.width)

    def forward(self, windows: Tensor) -> Tensor:
        """The mean loss over rows of context + 1 bytes."""
        x = functional.embedding(windows[:, :-1], self.tokens.bfloat16())
        x = self.blocks(x + self.positions.bfloat16())
        logits = _linear(_norm(x, self.gain), self.head).float()
        return functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())

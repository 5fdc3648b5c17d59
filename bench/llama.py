"""Llama models of random bf16 weights, with activation checkpointing."""

import torch
import transformers

_KEYS = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "vocab_size",
)
SIZES = {
    "tiny": (64, 128, 2, 8, 256),
    "1.2B": (2048, 8192, 16, 32, 128256),
    "8B": (4096, 14336, 32, 32, 128256),
    "32B": (5120, 27648, 64, 40, 152064),
}


def new_llama(size: str, device: str) -> transformers.LlamaForCausalLM:
    config = transformers.LlamaConfig.from_dict(
        dict(zip(_KEYS, SIZES[size], strict=True))
        | {"num_key_value_heads": 8, "tie_word_embeddings": size == "1.2B", "use_cache": False}
        | {"max_position_embeddings": 4096}
    )
    torch.manual_seed(0)
    with torch.device(device):
        model: transformers.LlamaForCausalLM = transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16
        )
    model.gradient_checkpointing_enable({"use_reentrant": False})
    model.train()
    return model

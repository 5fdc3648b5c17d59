"""Trains a large model on a file's bytes through our Trainer, with a cap on the GPU's memory."""

import argparse
import os
import tempfile
from pathlib import Path

import torch
import transformers
from llama import SIZES, new_llama

from evenstep.torch import AdamW
from evenstep.transformers import Trainer

BESIDE_PYTORCH = 1e9  # bytes for CUDA's context and the libraries' own


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", choices=SIZES, default="8B")
    parser.add_argument("--cap", type=float, default=24, help="in GB")
    parser.add_argument("--length", type=int, default=2048, help="tokens in a sample")
    parser.add_argument("--steps", type=int, default=8, help="each of two samples")
    arguments = parser.parse_args()
    os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    samples = torch.split(torch.tensor(list(arguments.text.read_bytes())), arguments.length)[:-1]
    if not samples:
        parser.error(f"{arguments.text} must have more than {arguments.length} bytes")
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction(
        min((1e9 * arguments.cap - BESIDE_PYTORCH) / total, 1.0)
    )

    options = {"lr": 2e-5, "moments": "int8", "offload": "all"}
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder,
            max_steps=arguments.steps,
            per_device_train_batch_size=1,
            gradient_accumulation_steps=2,
            max_grad_norm=1.0,
            logging_steps=1,
            save_strategy="no",
            disable_tqdm=True,
        )
        Trainer(
            new_llama(arguments.model, "cuda"),
            settings,
            train_dataset=[{"input_ids": each, "labels": each} for each in samples],
            optimizer_cls_and_kwargs=(AdamW, options),
        ).train()
    beside = total - torch.cuda.mem_get_info()[0] - torch.cuda.memory_reserved()
    print(f"PyTorch reserved at most {torch.cuda.max_memory_reserved() / 1e9:.2f} GB")
    print(f"Beside that, the GPU held {beside / 1e9:.2f} GB")


if __name__ == "__main__":
    main()

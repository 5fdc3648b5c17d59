"""Fine-tunes a language model on a text file, in full or with LoRA.

Needs: pip install transformers accelerate peft
"""

import argparse
import sys
from pathlib import Path

import peft
import transformers

import evenstep.torch
import evenstep.transformers

# The whole switch: the same arguments go to either class.
TRAINERS = {"evenstep": evenstep.transformers.Trainer, "torch": transformers.Trainer}
OFFLOAD = {"none": False, "state": True, "all": "all"}


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"{number} is not positive")
    return number


def parse_settings() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--lora", action="store_true", help="train adapters of rank 8 only")
    parser.add_argument("--optimizer", choices=TRAINERS, default="evenstep", help="whose AdamW")
    parser.add_argument("--offload", choices=OFFLOAD, default="none", help="what leaves the GPU")
    parser.add_argument("--step-in-backward", action="store_true", help="needs --max-grad-norm 0")
    parser.add_argument("--max-grad-norm", type=float, default=1.0, help="0 for no clip")
    parser.add_argument("--learning-rate", type=float, default=1e-4, help="falls linearly to 0")
    parser.add_argument("--steps", type=positive, default=100, help="optimizer steps")
    parser.add_argument("--batch-size", type=positive, default=4, help="samples in a batch")
    parser.add_argument("--accumulate", type=positive, default=1, help="batches in a step")
    parser.add_argument("--length", type=positive, default=128, help="tokens in a sample")
    parser.add_argument("--log-every", type=positive, default=10, help="steps between logs")
    parser.add_argument("--output", default="finetuned", help="folder for the model and the log")
    settings = parser.parse_args()
    if settings.optimizer == "torch" and (settings.offload != "none" or settings.step_in_backward):
        parser.error("--offload and --step-in-backward need --optimizer evenstep")
    if settings.step_in_backward and settings.max_grad_norm:
        parser.error("--step-in-backward can't clip; add --max-grad-norm 0")
    return settings


def main() -> None:
    settings = parse_settings()
    try:
        text = settings.text.read_text(encoding="utf-8")
    except (OSError, UnicodeDecodeError) as error:
        sys.exit(f"cannot read {settings.text}: {error}")

    tokenizer = transformers.AutoTokenizer.from_pretrained(settings.model)
    tokens = tokenizer(text, add_special_tokens=False, verbose=False).input_ids
    length = settings.length
    if len(tokens) < length:
        sys.exit(f"{settings.text} is too short: {len(tokens)} tokens, but --length is {length}")
    samples = [tokens[end - length : end] for end in range(length, len(tokens) + 1, length)]

    transformers.set_seed(0)  # the adapters start from random values
    model = transformers.AutoModelForCausalLM.from_pretrained(settings.model)
    positions = model.config.max_position_embeddings
    if not 2 <= length <= positions:
        sys.exit(f"--length is {length}, but {settings.model} trains on 2 to {positions} tokens")
    lora = peft.LoraConfig(r=8, task_type="CAUSAL_LM")

    mode = {"offload": OFFLOAD[settings.offload], "step_in_backward": settings.step_in_backward}
    adamw = (evenstep.torch.AdamW, {"lr": settings.learning_rate, **mode})

    trainer = TRAINERS[settings.optimizer](
        model=peft.get_peft_model(model, lora) if settings.lora else model,
        args=transformers.TrainingArguments(
            output_dir=settings.output,
            max_steps=settings.steps,
            per_device_train_batch_size=settings.batch_size,
            learning_rate=settings.learning_rate,
            weight_decay=0.01,
            gradient_accumulation_steps=settings.accumulate,
            max_grad_norm=settings.max_grad_norm,
            logging_steps=settings.log_every,
            save_strategy="no",
        ),
        train_dataset=[{"input_ids": sample, "labels": sample} for sample in samples],
        data_collator=transformers.default_data_collator,
        processing_class=tokenizer,
        optimizer_cls_and_kwargs=adamw if any(mode.values()) else None,
    )
    trainer.train()
    trainer.save_model()
    trainer.save_state()
    print(f"The model and its log, trainer_state.json, are in {settings.output}")


if __name__ == "__main__":
    main()

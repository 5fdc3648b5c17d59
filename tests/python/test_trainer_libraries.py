"""TRL's and sentence-transformers' own Trainers, with and without our mixin."""

import peft
import pytest
import tokenizers
import torch
import transformers
from frameworks import LIMIT, forget_accelerate_state, isolated, new_model  # noqa: F401
from test_trainer import ARGUMENTS, logged
from test_trainer_mixin import bare, every_mix
from training import params_of

from evenstep.torch import AdamW, Muon

datasets = pytest.importorskip("datasets")
trl = pytest.importorskip("trl")
sentences = pytest.importorskip("sentence_transformers")

pytestmark = pytest.mark.filterwarnings("ignore:'pin_memory' argument")

WORDS = ["<pad>", "<end>", *"abcdefghijklmnopqrstuvwxyz"]
ON_THE_CPU = ARGUMENTS | {"use_cpu": True, "bf16": False, "report_to": "none"}


def new_tokenizer():
    words = tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<pad>")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", eos_token="<end>"
    )


def dataset(*columns, **others):
    picks = torch.randint(2, 28, (len(columns), 24, 5), generator=torch.Generator().manual_seed(0))
    texts = [["".join(f"{WORDS[i]} " for i in row) for row in column] for column in picks]
    return datasets.Dataset.from_dict(dict(zip(columns, texts, strict=True)) | others)


def with_lora(kind, config, data):
    lora = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    return kind(
        new_model(),
        args=config,
        train_dataset=data,
        processing_class=new_tokenizer(),
        peft_config=lora,
    )


def sft(kind, **arguments):
    return with_lora(kind, trl.SFTConfig(**ON_THE_CPU | arguments), dataset("text"))


def dpo(kind, **arguments):
    data = dataset("prompt", "chosen", "rejected")
    return with_lora(kind, trl.DPOConfig(**ON_THE_CPU | arguments), data)


def sentence_pairs(kind, **arguments):
    """Its loss has a classifier, which is no part of the model."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=32, num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained("encoder")
    new_tokenizer().save_pretrained("encoder")
    model = sentences.SentenceTransformer("encoder", device="cpu")
    loss = sentences.sentence_transformer.losses.SoftmaxLoss(model, 16, 3)
    args = sentences.SentenceTransformerTrainingArguments(
        **ON_THE_CPU | arguments, learning_rate_mapping={"classifier": 0.03}
    )
    data = dataset("premise", "hypothesis", label=8 * [0, 1, 2])
    return kind(model=model, args=args, train_dataset=data, loss=loss)


LIBRARIES = {
    sft: trl.SFTTrainer,
    dpo: trl.DPOTrainer,
    sentence_pairs: sentences.SentenceTransformerTrainer,
}
every_library = pytest.mark.parametrize("make", LIBRARIES)


def run(make, kind, **arguments):
    forget_accelerate_state()
    trainer = make(kind, **arguments)
    trainer.train()
    return trainer


@every_mix
@every_library
def test_it_trains_as_it_does_alone(make, mix):
    limit = LIMIT / 100
    ours, stock = (
        run(make, kind, max_grad_norm=limit) for kind in (mix(LIBRARIES[make]), LIBRARIES[make])
    )
    is_inside = make is not sentence_pairs  # whose Trainer doesn't clip the loss's parameters
    assert (type(bare(ours)), bare(ours).max_grad_norm) == (AdamW, limit if is_inside else None)
    assert min(logged(stock, "grad_norm")) > limit
    for key in ("loss", "grad_norm", "learning_rate"):
        assert logged(ours, key) == pytest.approx(logged(stock, key), rel=1e-3)
    torch.testing.assert_close(params_of(bare(ours)), params_of(bare(stock)), rtol=0, atol=1e-5)


@every_mix
@every_library
def test_optim_args_reach_it(make, mix):
    text = "rule=muon,moments=bf16,offload=all"
    optimizer = bare(run(make, mix(LIBRARIES[make]), optim_args=text))
    assert (type(optimizer), optimizer.offload) == (Muon, "all")
    assert optimizer.state[params_of(optimizer)[0]]["momentum_buffer"].dtype == torch.bfloat16
    if make is sentence_pairs:
        head = [group for group in optimizer.param_groups if group["initial_lr"] == 0.03]
        assert [group["rule"] for group in head] == ["adamw", "adamw"]
        assert all(optimizer.state[group["params"][0]]["exp_avg"].any() for group in head)

"""examples/finetune.py, on a tiny model."""

import json
import runpy
from pathlib import Path

import pytest
import transformers
from frameworks import isolated, new_model  # noqa: F401

pytest.importorskip("peft")
pytestmark = pytest.mark.filterwarnings("ignore:'pin_memory' argument")

EXAMPLE = Path(__file__).parents[2] / "examples" / "finetune.py"
TEXT = b"Now is the winter of our discontent. " * 8


@pytest.fixture
def finetune(monkeypatch, isolated):  # noqa: F811
    tokenizer = transformers.ByT5Tokenizer()  # needs no files
    tokenizer.save_pretrained("tiny")
    new_model(len(tokenizer)).save_pretrained("tiny")

    def run(text, *options):
        if text is not None:
            Path("text.txt").write_bytes(text)
        defaults = ["--model=tiny", "--steps=4", "--length=16", "--log-every=1"]
        monkeypatch.setattr("sys.argv", [EXAMPLE.name, "text.txt", *defaults, *options])
        runpy.run_path(str(EXAMPLE), run_name="__main__")
        log = json.loads(Path("finetuned/trainer_state.json").read_text())["log_history"]
        return [entry["loss"] for entry in log if "loss" in entry]

    return run


@pytest.mark.parametrize(
    ("options", "saved"), [([], "model.safetensors"), (["--lora"], "adapter_model.safetensors")]
)
def test_loss_follows_torch(finetune, options, saved):
    options = [*options, "--learning-rate=0.01"]
    losses = finetune(TEXT, *options)
    assert len(losses) == 4
    assert Path("finetuned", saved).is_file()
    assert losses == pytest.approx(finetune(TEXT, *options, "--optimizer=torch"), rel=1e-5)


@pytest.mark.parametrize("mode", [["--offload=all"], ["--step-in-backward", "--offload=state"]])
def test_a_mode_saves_the_same_model(finetune, mode):
    options, saved = ["--max-grad-norm=0", "--accumulate=2"], []
    for each in (mode, []):
        finetune(TEXT, *options, *each)
        saved.append(Path("finetuned/model.safetensors").read_bytes())
    assert saved[0] == saved[1]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (None, [], "cannot read text.txt: .*No such file"),
        (b"\xff", [], "cannot read text.txt: 'utf-8'"),
        (b"", [], "too short: 0 tokens"),
        (b"Brief", [], "too short: 5 tokens, but --length is 16"),
        (b"Brief", ["--length=1"], "trains on 2 to 2048 tokens"),
    ],
)
def test_explains_bad_input(finetune, text, options, message):
    with pytest.raises(SystemExit, match=message):
        finetune(text, *options)

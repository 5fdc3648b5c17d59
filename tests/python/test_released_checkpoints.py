"""What released versions saved still opens, whole, and trains on as it did then."""

import pytest
import torch
from formats import SMALL
from released_checkpoints import AFTER, FOLDER, full_weights, new_records, train
from training import step_counts

import evenstep.torch
from evenstep.torch._checkpoint import FORMAT_VERSION

RELEASED = {
    version: torch.load(FOLDER / f"state_dicts_{version}.pt", weights_only=True)
    for version in range(1, FORMAT_VERSION + 1)
}
RECORDS = {f"{v}-{name}": each for v, all_of in RELEASED.items() for name, each in all_of.items()}


def resumed(record, device, **formats):
    params = [torch.nn.Parameter(weight.to(device, copy=True)) for weight in record["weights"]]
    optimizer = getattr(evenstep.torch, record["rule"])(params, max_grad_norm=2.0, **formats)
    optimizer.load_state_dict(record["state_dict"])
    return optimizer


def assert_trains_on(optimizer, record):
    assert (step_counts(optimizer), int(optimizer.skipped_steps)) == ([3, 3], 1)
    train(optimizer, AFTER)
    atol = 1e-3 if record["rule"] == "Muon" else 0  # its products are the BLAS's
    torch.testing.assert_close(
        full_weights(optimizer), record["weights_later"], rtol=0, atol=atol, check_device=False
    )


@pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)
def test_a_state_dict_resumes_exactly(record, device):
    assert_trains_on(resumed(record, device, **record["formats"]), record)


@pytest.mark.parametrize("version", RELEASED)
def test_a_pickled_optimizer_resumes_exactly(version, device):
    optimizer = torch.load(FOLDER / f"optimizer_{version}.pt", device, weights_only=False)
    assert_trains_on(optimizer, RELEASED[version][f"AdamW-{SMALL}"])


def outline(value):
    if isinstance(value, dict):
        return {key: outline(each) for key, each in value.items()}
    return (value.dtype, value.shape) if isinstance(value, torch.Tensor) else value


def test_the_state_is_saved_as_its_format_version_says():
    today = new_records()
    for name, record in RELEASED[FORMAT_VERSION].items():
        old, new = record["state_dict"], today[name]["state_dict"]
        assert outline(new["state"]) == outline(old["state"]), name
        assert new["evenstep"] == old["evenstep"]

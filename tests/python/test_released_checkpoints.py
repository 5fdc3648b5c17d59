"""What released versions saved still opens, whole, and trains on as it did then."""

import copy

import pytest
import torch
import torch.distributed.checkpoint as dcp
from formats import SMALL
from released_checkpoints import (
    ADDED_IN_0_2,
    AFTER,
    FOLDER,
    WITH_NOTED_COUNTS,
    full_weights,
    new_records,
    new_trained,
    train,
)
from torch.distributed.checkpoint.state_dict import (
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from training import assert_identical, params_of, step_counts

import evenstep.torch
from evenstep.torch._state.header import FORMAT_VERSION

RELEASED = {
    version: torch.load(FOLDER / f"state_dicts_{version}.pt", weights_only=True)
    for version in range(1, FORMAT_VERSION + 1)
}
RECORDS = {
    f"{version}-{name}": each | {"version": version}
    for version, all_of in RELEASED.items()
    for name, each in all_of.items()
}
LARGEST_UPDATE = 0.04  # four learning rates, as without bias correction


def resumed(record, device, **formats):
    params = [torch.nn.Parameter(weight.to(device, copy=True)) for weight in record["weights"]]
    optimizer = getattr(evenstep.torch, record["rule"])(params, max_grad_norm=2.0, **formats)
    optimizer.load_state_dict(record["state_dict"])
    return optimizer


def tolerance_of(record):
    """Version 1 rounded with other noise. Each step may then end on the other neighbour."""
    atol = 1e-3 if record["rule"] == "Muon" else 0  # its products are the BLAS's
    if record["version"] == 1:
        weights, moments = record["formats"].values()
        half = record["weights"][0].dtype in (torch.bfloat16, torch.float16)
        spacing = {"stochastic": 2**-7, "split8": 2**-15, "nearest": 2**-7 * half}.get(weights, 0)
        noise = {"bf16": 2**-7, "int8": 2**-3}.get(moments, 0)
        if noise or weights in ("stochastic", "split8"):
            atol += len(AFTER) * (spacing + LARGEST_UPDATE * noise)
    return atol


def assert_trains_on(optimizer, record):
    assert (step_counts(optimizer), int(optimizer.skipped_steps)) == ([3, 3], 1)
    for param, saved in zip(
        params_of(optimizer), record["state_dict"]["state"].values(), strict=True
    ):
        kept = [key for key, value in saved.items() if key != "step" and torch.is_tensor(value)]
        assert_identical(
            [optimizer.state[param][key] for key in kept], [saved[key] for key in kept]
        )
    train(optimizer, AFTER)
    torch.testing.assert_close(
        full_weights(optimizer),
        record["weights_later"],
        rtol=0,
        atol=tolerance_of(record),
        check_device=False,
    )


@pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)
def test_a_state_dict_resumes_exactly(record, device):
    assert_trains_on(resumed(record, device, **record["formats"]), record)


@pytest.mark.parametrize("version", RELEASED)
def test_a_pickled_optimizer_resumes_exactly(version, device):
    optimizer = torch.load(FOLDER / f"optimizer_{version}.pt", device, weights_only=False)
    assert_trains_on(optimizer, RECORDS[f"{version}-AdamW-{SMALL}"])


@pytest.mark.parametrize(
    ("name", "source"),
    [(name, source) for name in ADDED_IN_0_2 for source in ("added_in_0.2.pt", "file")]
    + [(name, "noted_counts.pt") for name in WITH_NOTED_COUNTS],
)
def test_what_0_2_added_resumes_exactly(name, source):
    added, noted = (
        torch.load(FOLDER / each, weights_only=True)
        for each in ("added_in_0.2.pt", "noted_counts.pt")
    )
    record = (noted if source == "noted_counts.pt" else added)[name]
    optimizer = new_trained(*ADDED_IN_0_2[name])
    train(optimizer, [9])
    if source == "file":
        optimizer.load(FOLDER / f"added_in_0.2/{name}.safetensors", with_weights=True)
    else:
        for param, weight in zip(params_of(optimizer), record["weights"], strict=True):
            param.data.copy_(weight)
        optimizer.load_state_dict(record["state_dict"])
    now, then = optimizer.state_dict(), (noted.get(name) or record)["state_dict"]
    assert (now["evenstep"], now["param_groups"]) == (then["evenstep"], then["param_groups"])
    assert outline(now["state"]) == outline(then["state"])
    train(optimizer, AFTER)
    atol = tolerance_of(record | {"version": FORMAT_VERSION})
    torch.testing.assert_close(full_weights(optimizer), record["weights_later"], rtol=0, atol=atol)


def under_names(state_dict):
    """As get_optimizer_state_dict gives it for a ParameterList."""
    groups = [group | {"params": ["0", "1"]} for group in state_dict["param_groups"]]
    state = {str(key): value for key, value in state_dict["state"].items()}
    return {"state": state, "param_groups": groups}


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize("name", [name for name in RECORDS if name.endswith(str(SMALL))])
def test_a_folder_of_torch_distributed_checkpoint_opens(name, by_name, tmp_path):
    record = RECORDS[name]
    then = copy.deepcopy(record["state_dict"])
    dcp.save({"o": under_names(then) if by_name else then}, checkpoint_id=tmp_path)
    optimizer = resumed(record, "cpu", **record["formats"])
    train(optimizer, [9])
    model = torch.nn.ParameterList(params_of(optimizer))
    model.load_state_dict({str(index): weight for index, weight in enumerate(record["weights"])})
    target = get_optimizer_state_dict(model, optimizer) if by_name else optimizer.state_dict()
    dcp.load({"o": target}, checkpoint_id=tmp_path)
    if by_name:
        set_optimizer_state_dict(model, optimizer, target)
    else:
        optimizer.load_state_dict(target)
    assert_trains_on(optimizer, record)


def test_what_version_1_ignored_stays_without_effect():
    record = copy.deepcopy(RECORDS[f"1-Muon-{SMALL}"])
    record["state_dict"]["param_groups"][0].update(use_muon=False, grad_clip=0.1, name="mine")
    with pytest.warns(UserWarning) as caught:
        optimizer = resumed(record, "cpu", **record["formats"])
    assert [str(each.message).partition(":")[0] for each in caught] == ["use_muon", "grad_clip"]
    assert optimizer.param_groups[0]["name"] == "mine"
    assert_trains_on(optimizer, record)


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

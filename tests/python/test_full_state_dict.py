"""The model's state dict, with the weights' bits that the optimizer keeps."""

import accelerate
import pytest
import torch
from formats import every_weight_format
from frameworks import SAMPLES, isolated, new_model  # noqa: F401
from ranks import on_ranks
from sharding import train_both
from test_sharded_checkpoints import SMALL, model_of, row_twins
from training import assert_identical

from evenstep.torch import AdamW, full_state_dict


def trained(device="cpu", dtype=torch.bfloat16, **options):
    model = new_model().to(device, dtype)
    model.lm_head.weight = model.model.embed_tokens.weight
    model.model.norm.requires_grad_(False)
    optimizer = AdamW([param for param in model.parameters() if param.requires_grad], **options)
    ids = SAMPLES[0]["input_ids"][None].to(device)
    model(ids, labels=ids).loss.backward()
    optimizer.step()
    return model, optimizer


@every_weight_format
def test_it_has_the_full_weights_under_the_models_keys(device, form):
    model, optimizer = trained(device, form.dtype, **form.options)
    full = full_state_dict(model, optimizer)
    expected = {
        name: optimizer.get_full_weight(param) if param.requires_grad else param
        for name, param in model.named_parameters(remove_duplicate=False)
    }
    assert list(full) == list(model.state_dict())
    assert_identical(full, expected)
    assert full["lm_head.weight"] is full["model.embed_tokens.weight"]
    assert not any(tensor.requires_grad for tensor in full.values())


def test_it_loads_into_a_wider_model_and_has_more_than_the_halves(device):
    model, optimizer = trained(device, weights="split16", offload=True)
    full = full_state_dict(model, accelerate.Accelerator().prepare(optimizer), device="cpu")
    assert all(tensor.is_cpu for tensor in full.values())
    (wide := new_model()).load_state_dict(full)
    assert not torch.equal(wide.lm_head.weight, model.lm_head.weight.cpu().float())
    torch.testing.assert_close(wide.lm_head.weight.bfloat16(), model.lm_head.weight.cpu())


def test_a_hook_may_rename_and_detach():
    model, optimizer = trained(weights="master")

    def rename(_, entries, *__):
        entries["head"] = entries.pop("lm_head.weight").detach()

    model.register_state_dict_post_hook(rename)
    full = full_state_dict(model, optimizer)
    assert_identical(full["head"], optimizer.state[model.lm_head.weight]["master"])


def test_another_optimizer_is_refused():
    model = new_model()
    with pytest.raises(TypeError, match="optimizer: must be one of evenstep's, not SGD"):
        full_state_dict(model, torch.optim.SGD(model.parameters()))


@on_ranks(3)
def test_shards_stay_shards(world):
    sharded, plain = row_twins(world, SMALL, AdamW)
    train_both(sharded, plain)
    parts = full_state_dict(model_of(sharded), sharded)
    wholes = {key: part.full_tensor() for key, part in parts.items()}
    assert_identical(wholes, full_state_dict(model_of(plain), plain))

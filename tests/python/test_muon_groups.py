"""Muon beside AdamW in one optimizer, what it refuses, and how muon_groups splits a model."""

import copy
import math
import pickle

import pytest
import torch
import transformers
from formats import SHAPES, every_advised_format
from frameworks import new_model
from oracles import PlainMuon
from torch import nn
from training import (
    MATRICES,
    SETTINGS,
    assert_identical,
    assert_same_training,
    new_optimizer,
    new_params,
    params_of,
    saved,
    set_grads,
    snapshot,
    step_counts,
    train,
)

from evenstep.torch import AdamW, Muon, muon_groups


def two_groups(device="cpu", dtype=torch.float32, **adamw_options):
    return [
        {"params": new_params(device, dtype, MATRICES)},
        {"params": new_params(device, dtype, SHAPES), "rule": "adamw", **adamw_options},
    ]


@every_advised_format
@pytest.mark.parametrize(
    "own", [{}, {"lr": 0.01, "betas": (0.8, 0.9), "eps": 0.1, "amsgrad": True}], ids=["", "own"]
)
def test_an_adamw_group_has_adamws_bits_under_one_clip(device, form, own):
    options = SETTINGS | form.options | {"max_grad_norm": 1.0}
    mixed = Muon(two_groups(device, form.dtype, **own), **options)
    adamw = AdamW(two_groups(device, form.dtype, **own), **options)
    train(mixed, adamw)
    assert_identical(snapshot(mixed)[4:], snapshot(adamw)[4:])
    assert_identical(mixed.grad_norm, adamw.grad_norm)


def test_the_matrices_are_clipped_by_the_norm_of_all(device):
    mixed = Muon(two_groups(device), **SETTINGS, max_grad_norm=1.0)
    oracle = new_optimizer(PlainMuon, device)
    for step in range(3):
        train(mixed, steps=[step])
        norm = torch.nn.utils.get_total_norm([param.grad for param in params_of(mixed)])
        set_grads(oracle, step, scale=1 / norm)
        oracle.step()
    for ours, theirs in zip(snapshot(mixed)[:4], snapshot(oracle), strict=True):
        torch.testing.assert_close(ours["weight"], theirs["weight"])
        torch.testing.assert_close(
            ours["momentum_buffer"], theirs["momentum_buffer"], rtol=1e-5, atol=1e-8
        )


@pytest.mark.parametrize("culprit", [0, -1], ids=["muon", "adamw"])
def test_an_overflow_under_either_rule_skips_both(device, culprit):
    ours, twin = (Muon(two_groups(device), skip_nonfinite=True) for _ in range(2))
    train(ours, twin)
    params_of(ours)[culprit].grad.view(-1)[-1] = math.inf
    ours.step()
    train(ours, twin)
    assert ours.skipped_steps == 1
    assert_same_training(ours, twin)


def reloaded(optimizer):
    groups = [{key: group[key] for key in ("params", "rule")} for group in optimizer.param_groups]
    twin = Muon(copy.deepcopy(groups))
    twin.load_state_dict(saved(optimizer, "cpu"))
    return twin


def pickled(optimizer):
    return pickle.loads(pickle.dumps(optimizer))


@pytest.mark.parametrize("duplicate", [reloaded, copy.deepcopy, pickled])
def test_both_rules_resume_exactly(device, duplicate):
    original = Muon(two_groups(device, torch.bfloat16, betas=(0.5, 0.9)), **SETTINGS, ns_steps=4)
    train(original)
    twin = duplicate(original)
    train(original, twin, steps=range(3, 6))
    assert_same_training(twin, original)


def test_groups_of_either_rule_join_in_mid_training(device):
    late, early = Muon(two_groups(device)[:1]), Muon([*two_groups(device), *two_groups(device)])
    for param in params_of(early)[4:]:
        param.requires_grad_(False)
    train(late, early)
    for group in [*two_groups(device), *two_groups(device)][1:]:
        late.add_param_group(group)
    for param in params_of(early):
        param.requires_grad_(True)
    train(late, early)
    assert step_counts(late) == step_counts(early) == [6] * 4 + [3] * 12
    torch.testing.assert_close(params_of(late), params_of(early))


BAD_SETTINGS = [
    ("rule", "adam"),
    ("momentum", -0.1),
    ("momentum", math.nan),
    ("ns_steps", -1),
    ("ns_steps", 100),
    ("ns_steps", 2.5),
    ("ns_steps", 2**32 + 5),
    ("ns_coefficients", (1, 2)),
    ("ns_coefficients", 3),
    ("ns_coefficients", (1, 2, math.nan)),
    ("ns_coefficients", (1, 2, "3")),
    ("adjust_lr_fn", "rms"),
    ("adjust_lr_fn", ["original"]),
    ("betas", (0.9, 0.99)),
]


@pytest.mark.parametrize(("name", "value"), BAD_SETTINGS, ids=str)
def test_a_bad_setting_is_refused_by_name(name, value):
    optimizer = new_optimizer(Muon)
    train(optimizer)
    before = snapshot(optimizer)
    with pytest.raises((ValueError, TypeError), match=name):
        optimizer.add_param_group({"params": new_params(shapes=MATRICES), name: value})
    optimizer.param_groups[0][name] = value
    with pytest.raises((ValueError, TypeError), match=name):
        optimizer.step()
    assert_identical(snapshot(optimizer), before)


@pytest.mark.parametrize("limit", [-1, math.nan, math.inf, "1GB", None])
def test_a_bad_workspace_limit(limit):
    with pytest.raises((ValueError, TypeError), match="workspace_limit"):
        new_optimizer(Muon, workspace_limit=limit)


@pytest.mark.parametrize(
    "param", [torch.ones(()), torch.ones(3), torch.ones(3, 3, dtype=torch.complex64)]
)
def test_what_is_no_real_matrix_is_sent_to_adamw(param):
    with pytest.raises(ValueError, match=r"gain: .*'rule': 'adamw'"):
        Muon([("gain", param)])


def split(model, **options):
    """The names in each group. The groups must also make an optimizer that steps."""
    names = {param: name for name, param in model.named_parameters()}
    groups = muon_groups(model, **options)
    kinds = ["flatten" if group.get("flatten") else group.get("rule", "muon") for group in groups]
    optimizer = Muon(groups)
    train(optimizer, steps=[0])
    assert step_counts(optimizer) == [1] * sum(param.requires_grad for param in names)
    return {kind: [names[p] for p in g["params"]] for kind, g in zip(kinds, groups, strict=True)}


def plain_model():
    return nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 9))


def test_a_plain_model():
    assert split(plain_model()) == {
        "muon": ["1.weight"],
        "adamw": ["0.weight", "1.bias", "2.weight", "2.bias", "3.weight", "3.bias"],
    }


def test_output_layers_can_be_named():
    model = plain_model()
    assert split(model, output_layers=[])["muon"] == ["1.weight", "3.weight"]
    assert split(model, output_layers=iter([model[1]]))["muon"] == ["3.weight"]


def test_options_go_to_the_adamw_group_alone():
    groups = Muon(muon_groups(plain_model(), lr=0.5, betas=(0.5, 0.6)), lr=0.25).param_groups
    assert [(group["lr"], group.get("betas"), group["eps"]) for group in groups] == [
        (0.25, None, 1e-7),
        (0.5, (0.5, 0.6), 1e-8),
    ]


def test_tied_weights_appear_once_and_frozen_ones_never():
    model = plain_model()
    model[3].weight = model[0].weight
    model[1].requires_grad_(False)
    assert split(model) == {"adamw": ["0.weight", "2.weight", "2.bias", "3.bias"]}


def test_a_conv_net():
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, bias=False).to(memory_format=torch.channels_last),
        nn.BatchNorm2d(8),
        nn.Conv2d(8, 8, 3, groups=8, bias=False),
        nn.Conv1d(8, 4, 3),
        nn.Linear(4, 2, bias=False),
    )
    assert split(model) == {
        "muon": ["0.weight", "2.weight"],
        "adamw": ["1.weight", "1.bias", "3.bias", "4.weight"],
        "flatten": ["3.weight"],
    }


def test_what_only_looks_like_a_matrix():
    model = nn.ModuleList([nn.LayerNorm([4, 5]), nn.RMSNorm([2, 4, 5])])
    shapes = {"experts": (3, 4, 5), "experts_bias": (3, 5), "pos_embed": (1, 4, 5), "gain": (1, 5)}
    for name, shape in shapes.items():
        model.register_parameter(name, nn.Parameter(torch.ones(shape)))
    model.spectrum = nn.Parameter(torch.ones(4, 5, dtype=torch.complex64))
    assert split(model)["muon"] == ["experts"]


def test_gpt2():
    config = transformers.GPT2Config(vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=2)
    layers = ["attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj"]
    names = split(transformers.GPT2LMHeadModel(config))
    assert names["muon"] == [f"transformer.h.0.{layer}.weight" for layer in layers]


def test_llama_with_either_head():
    generator = new_model()
    for model in (generator, transformers.LlamaForSequenceClassification(generator.config)):
        projections = [name for name, _ in model.named_parameters() if "_proj" in name]
        assert split(model)["muon"] == projections


@pytest.mark.parametrize("named", [False, True])
def test_a_whole_model_needs_only_the_class(named):
    model, twin = new_model(), new_model()
    with pytest.warns(UserWarning, match="vectors go to AdamW"):
        ours = Muon(model.named_parameters() if named else model.parameters(), lr=0.01)
    by_shape = [
        {"params": [param for param in twin.parameters() if param.ndim == 2]},
        {"params": [param for param in twin.parameters() if param.ndim == 1], "rule": "adamw"},
    ]
    expected = Muon(muon_groups(twin) if named else by_shape, lr=0.01)
    train(ours, expected)
    assert_same_training(ours, expected)


@pytest.mark.filterwarnings("ignore:Muon. vectors go to AdamW")
def test_given_groups_keep_their_places_and_options():
    matrix, bias, norm, kept = new_params(shapes=[(4, 4), (4,), (4,), (4, 4)])
    groups = [
        {"params": iter([matrix, bias]), "lr": 0.5},
        {"params": norm, "weight_decay": 0.0},
        {"params": [kept], "rule": "adamw"},
    ]
    found = [
        (g["rule"], g["lr"], g["weight_decay"], [id(p) for p in g["params"]])
        for g in Muon(groups).param_groups
    ]
    assert found == [
        ("muon", 0.5, 0.1, [id(matrix)]),
        ("adamw", 1e-3, 0.0, [id(norm)]),
        ("adamw", 1e-3, 0.1, [id(kept)]),
        ("adamw", 0.5, 0.1, [id(bias)]),
    ]


def test_a_vector_that_is_given_to_muon_by_name_is_still_refused():
    with pytest.raises(ValueError, match="Muon takes real tensors of two"):
        Muon([{"params": new_params(shapes=[(4, 4), (4,)]), "rule": "muon"}])


def test_a_guess_of_the_output_layer_is_told(recwarn):
    backbone = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    assert len(muon_groups(backbone, output_layers=[])[0]["params"]) == 2
    muon_groups(new_model())  # which names its own
    assert not recwarn
    with pytest.warns(UserWarning, match="guesses.*'1'"):
        assert len(muon_groups(backbone)[0]["params"]) == 1


def test_with_names_the_optimizer_tells_by_name_and_trains_alike(device):
    model = nn.Sequential(nn.Conv1d(4, 4, 3), *plain_model()).to(device)
    twin = copy.deepcopy(model)
    named = Muon(muon_groups(model, output_layers=[], with_names=True), skip_nonfinite=True)
    plain = Muon(muon_groups(twin, output_layers=[]), skip_nonfinite=True)
    train(named, plain)
    assert_identical(snapshot(named), snapshot(plain))
    assert all("param_names" not in group for group in plain.param_groups)
    assert named.grad_norms() == pytest.approx(
        {name: param.grad.norm().item() for name, param in model.named_parameters()}
    )
    model[2].weight.grad[0, 0] = math.nan
    named.step()
    assert list(named.last_skip().names) == ["2.weight"]

"""Tensors whose address leads nowhere are refused by name, and never read."""

import gc

import pytest
import torch
from ranks import on_ranks
from sharding import REPLICAS, line, spread
from torch import nn
from training import assert_identical, new_optimizer, params_of, saved, train

import evenstep
from evenstep.torch import AdamW, Muon, clip_grad_norm_


class Wrapper(torch.Tensor):
    """As quantised and sharded tensors are made."""

    def __new__(cls, inner):
        wrapper = cls._make_wrapper_subclass(
            cls, inner.shape, inner.stride(), inner.storage_offset(), device=inner.device
        )
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        result = function(*(getattr(each, "inner", each) for each in args), **kwargs or {})
        return cls(result) if isinstance(result, torch.Tensor) else result


def view_at(offset, device):
    return torch.ones(offset + 16, device=device)[offset:].view(4, 4)


def freed(tensor, bytes_left=0):
    tensor.untyped_storage().resize_(bytes_left)
    return tensor


every_offset = pytest.mark.parametrize("offset", [0, 8, 2**20])
every_kind = pytest.mark.parametrize(("spoil", "cause"), [(freed, "freed"), (Wrapper, "Wrapper")])


def assert_primitives_refuse(bad, good, cause):
    calls = [
        lambda: evenstep.norm([good, bad]),
        lambda: evenstep.fill(bad, 1),
        lambda: evenstep.normal(bad, seed=0),
        lambda: evenstep.compare(good, bad),
        lambda: evenstep.matmul(bad, good, good.clone()),
        lambda: evenstep.matmul(good, good, bad),
    ]
    for call in calls:
        with pytest.raises((ValueError, TypeError), match=cause):
            call()


@every_offset
@every_kind
def test_primitives(device, offset, spoil, cause):
    assert_primitives_refuse(spoil(view_at(offset, device)), view_at(0, device), cause)


def test_storage_that_has_only_shrunk(device):
    assert_primitives_refuse(freed(view_at(8, device), 64), view_at(0, device), "has 64 bytes")


@on_ranks(2)
def test_a_dtensor_is_named(world):
    replicated = spread(torch.ones(6, 4), line(world), REPLICAS)
    assert_primitives_refuse(replicated[2:], view_at(0, world.device), r"DTensor.*to_local")


@every_offset
@pytest.mark.parametrize("victim", ["weight", "gradient", "exp_avg"])
def test_a_step_after_storage_was_freed(device, offset, victim):
    param = nn.Parameter(view_at(offset, device))
    param.grad = view_at(offset, device)
    optimizer = AdamW([("head", param)], max_grad_norm=1)
    optimizer.step()
    state = optimizer.state[param]
    state["exp_avg"] = view_at(offset, device)
    optimizer.step()
    freed({"weight": param, "gradient": param.grad, **state}[victim])
    with pytest.raises(ValueError, match=r"head.*storage has been freed"):
        optimizer.step()
    assert state["step"] == 2


@every_offset
def test_a_wrapper_as_a_parameter_or_a_gradient(device, offset):
    wrapped, plain = Wrapper(view_at(offset, device)), nn.Parameter(view_at(0, device))
    wrapped.grad, plain.grad = view_at(0, device), view_at(0, device)
    with pytest.raises(TypeError, match="head: is a Wrapper"):
        AdamW([("head", wrapped)]).step()
    optimizer = AdamW([("head", plain)])
    optimizer.step()
    plain.grad = Wrapper(view_at(offset, device))
    with pytest.raises(TypeError, match="head: its gradient: is a Wrapper"):
        optimizer.step()


@every_offset
def test_the_other_calls_that_take_tensors(device, offset):
    optimizer = AdamW([param := nn.Parameter(view_at(0, device))])
    train(optimizer)
    checkpoint = saved(optimizer)
    param.grad = view_at(offset, device)
    checkpoint["state"][0]["exp_avg"] = freed(param.grad)
    calls = [
        lambda: clip_grad_norm_(param, 1),
        lambda: optimizer.load_state_dict(checkpoint),
        lambda: optimizer.set_full_weight(param, param.grad),
        lambda: optimizer.get_full_weight(freed(param)),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="freed"):
            call()


def test_a_subclass_with_memory_of_its_own_trains(device):
    class Tagged(nn.Parameter):
        pass

    ours, twin = (AdamW([kind(view_at(8, device))]) for kind in (Tagged, nn.Parameter))
    train(ours, twin)
    assert_identical(*(params_of(each)[0].data for each in (ours, twin)))


@pytest.mark.cuda
@pytest.mark.parametrize(("rule", "offload"), [(AdamW, False), (AdamW, True), (Muon, False)])
@pytest.mark.parametrize("same_stream", [False, True])
def test_an_optimizer_may_die_while_a_graph_is_captured(rule, offload, same_stream):
    gc.collect()  # an earlier test's graph must not die here too
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream if same_stream else None):
        dying = [new_optimizer(rule, "cuda", max_grad_norm=1, offload=offload)]
        train(dying[0], steps=range(12))
    total, graph = torch.zeros((), device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        total += 1
        dying.clear()
        gc.collect()
        total += 1
    graph.replay()
    train(new_optimizer(rule, "cuda", max_grad_norm=1))
    assert total == 2

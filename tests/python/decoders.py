"""What stored state means, from docs/formats.md and without the library. All of it on the CPU."""

import math

import torch
from oracles import ORACLES
from training import assert_identical, gradient, params_of, snapshot, train

from evenstep.torch import Lion

SIGNED = ("exp_avg", "momentum_buffer", "exp_avg_slow")
MOMENTS = (*SIGNED, "exp_avg_sq", "max_exp_avg_sq")
GROUP = 32


def bits(values):
    return values.float().view(torch.int32)


def in_groups(tensor, order):
    return tensor.permute(order).reshape(-1, GROUP)


def from_groups(groups, shape, order):
    in_memory = groups.reshape([shape[d] for d in order])
    return in_memory.permute([order.index(d) for d in range(len(order))])


def decode_moment(state, key):
    if key in state:
        return state[key].float().cpu()
    codes, scales = state[f"{key}_codes"].cpu(), state[f"{key}_scales"].cpu()
    order = state.get("code_order", tuple(range(codes.ndim)))
    code = in_groups(codes, order).int()
    size = code & 127 if codes.dtype == torch.int8 else code
    values = ((size + scales.int().reshape(-1, 1) + 7) << 20).view(torch.float32)
    values = torch.where(size == 0, 0.0, torch.where(code < 0, -values, values))
    return from_groups(values, codes.shape, order)


def decode_weight(state):
    weight = state["weight"].cpu()
    if "master" in state:
        master = state["master"].cpu()
        return torch.where(master.to(weight.dtype) == weight, master, weight.float())
    if "remainder" not in state:
        return weight.float()
    remainder = state["remainder"].cpu()
    unit = 256 if remainder.dtype == torch.int8 else 1
    return (bits(weight) + remainder.int() * unit).view(torch.float32)


def decode(optimizer):
    """For each parameter, its count, and its full weight and moments in f32."""
    return [
        {
            "step": int(state["step"]),
            "weight": decode_weight(state),
            **{
                key: decode_moment(state, key)
                for key in MOMENTS
                if {key, f"{key}_codes"} & {*state}
            },
        }
        for state in snapshot(optimizer)
    ]


def nearest_levels(values, order, signed):
    groups = in_groups(values, order)
    levels = (bits(groups.abs()) + (1 << 19)) >> 20
    least = levels.amax(1, keepdim=True) - (126 if signed else 254)
    levels = levels * (levels >= least) if signed else levels.maximum(least)
    return from_groups((levels << 20).view(torch.float32) * groups.sign(), values.shape, order)


def moment_format(param, form):
    """And the order of the parameter's dimensions in memory."""
    order = sorted(range(param.ndim), key=lambda d: -param.stride(d))
    whole_groups = math.prod(param.shape[d] for d in order[1:]) % GROUP == 0
    return "bf16" if form.moments == "int8" and not whole_groups else form.moments, order


def nearest_moment(values, key, param, form):
    moments, order = moment_format(param, form)
    if moments == "int8" and key != "exp_avg_slow":
        return nearest_levels(values, order, signed=key in SIGNED)
    return values if moments == "f32" else values.bfloat16().float()


def nearest_weight(full, param, form):
    """Of the numbers that the format can hold without a change to the parameter."""
    weight = param.detach().cpu()
    if form.weights == "master":
        # Where the tie went the other way, the master moves by its last bit.
        nudged = torch.nextafter(full, weight.float())
        return torch.where(full.to(weight.dtype) == weight, full, nudged)
    if form.weights in ("nearest", "stochastic"):
        return weight.float()
    unit = 256 if form.weights == "split8" else 1
    remainder = (bits(full) - bits(weight) + unit // 2) // unit * unit
    return (bits(weight) + remainder.clamp(-(2**15), 2**15 - unit)).view(torch.float32)


def converted(decoded, params, form):
    """What is left of decoded state once these parameters keep it in this format."""
    return [
        state
        | {"weight": nearest_weight(state["weight"], param, form)}
        | {key: nearest_moment(state[key], key, param, form) for key in MOMENTS if key in state}
        for state, param in zip(decoded, params, strict=True)
    ]


def after_an_f32_step(decoded, optimizer, step):
    """The oracle of the optimizer's rule goes on from decoded state."""
    twins = [torch.nn.Parameter(state["weight"].clone()) for state in decoded]
    oracle = ORACLES[type(optimizer)](twins)
    oracle.param_groups[0].update(optimizer.param_groups[0] | {"params": twins})
    for index, (twin, state) in enumerate(zip(twins, decoded, strict=True)):
        moments = {key: state[key].clone() for key in MOMENTS if key in state}
        oracle.state[twin] = {"step": torch.tensor(float(state["step"])), **moments}
        twin.grad = gradient(twin, index, step)
    oracle.step()
    if isinstance(oracle, torch.optim.SGD):  # which doesn't count
        for state in oracle.state.values():
            state["step"] += 1
    return decode(oracle)


def weight_error(form):
    """Relative: a whole spacing for stochastic rounding, and half of one for that to nearest."""
    if form.weights == "nearest":
        return torch.finfo(form.dtype).eps / 2
    return {"stochastic": 2**-7, "split8": 2**-15}.get(form.weights, 0)


def assert_next_step_is_right(optimizer, form, before=None, step=7):
    """It is the oracle's, rounded once. `before` is the state, if it has yet to be converted."""
    params = params_of(optimizer)
    start = decode(optimizer) if before is None else converted(before, params, form)
    exact = after_an_f32_step(start, optimizer, step)
    train(optimizer, steps=[step])
    for param, old, ours, theirs in zip(params, start, decode(optimizer), exact, strict=True):
        assert_identical([ours["step"], len(ours)], [theirs["step"], len(theirs)])
        moments, _ = moment_format(param, form)
        if isinstance(optimizer, Lion):  # where the two terms cancel, the sign is the rounding's
            beta = optimizer.defaults["betas"][0]
            grad = param.grad.cpu().float()
            tied = (beta * old["exp_avg"] + (1 - beta) * grad).abs() < 1e-7 * grad.abs()
            theirs["weight"] = torch.where(tied, ours["weight"], theirs["weight"])
        # The oracle's own rounding gets what it gets in assert_follows.
        torch.testing.assert_close(
            ours["weight"], theirs["weight"], rtol=weight_error(form) + 1e-5, atol=1e-6
        )
        for key in ours.keys() & MOMENTS:
            rtol = {"f32": 0, "bf16": 2**-7, "int8": 2**-3}[moments] + 1e-5
            atol = 1e-6 if key in SIGNED else 1e-9
            if moments == "int8" and key in SIGNED:  # below the window, it becomes zero
                atol += 2**-15 * float(theirs[key].abs().max())
            torch.testing.assert_close(ours[key], theirs[key], rtol=rtol, atol=atol)

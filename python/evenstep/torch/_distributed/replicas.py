"""Checksums of the weights and the state, and their comparison among ranks."""

import hashlib
from collections import defaultdict
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from evenstep._primitives import checksums
from evenstep._watching import Key
from evenstep.torch._distributed import ranks, shards, zero
from evenstep.torch._groups import all_params, keyed_params
from evenstep.torch._state.param_state import is_placeholder
from evenstep.torch._step.totals import Totals
from evenstep.torch._types import Group, Settings, State

_WHOLE = "the optimizer"
_Sums = dict[str, int]  # of one parameter's tensors: "weight", and the keys of its state


def _checksums(params: dict[Key, Tensor], state: dict[Tensor, State]) -> dict[Key, _Sums]:
    """Of the local tensors, in one pass on each device."""
    sums: dict[Key, _Sums] = {}
    by_device: dict[torch.device, list[tuple[_Sums, str, Tensor]]] = defaultdict(list)
    for key, param in params.items():
        if is_placeholder(param):
            continue
        own = state.get(param, {})
        tensors = {"weight": param} | {str(name): own[name] for name in sorted(own, key=str)}
        parts = {n: shards.local(t) for n, t in tensors.items() if isinstance(t, Tensor)}
        sums[key] = dict.fromkeys(parts, 0)
        for name, part in parts.items():
            by_device[part.device].append((sums[key], name, part))
    for listed in by_device.values():
        numbers = checksums([part for _, _, part in listed])
        for (own_sums, name, _), number in zip(listed, numbers, strict=True):
            own_sums[name] = number
    return sums


def _digest(value: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(value).encode(), digest_size=8).digest(), "little")


def checksum_of(groups: list[Group], state: dict[Tensor, State], totals: Totals) -> int:
    """Names don't count, since wrappers such as DDP change them."""
    params: dict[Key, Tensor] = dict(enumerate(all_params(groups)))
    return _digest([*_checksums(params, state).values(), totals.steering()])


def _shard_of(param: Any) -> tuple[tuple[int, int], ...]:
    """Ranks that give the same hold replicas."""
    coordinate = param.device_mesh.get_coordinate() if shards.is_sharded(param) else ()
    return tuple((cut.dim, coordinate[cut.mesh_dim]) for cut in shards.cuts(param))


def _by_shard(
    groups: list[Group], state: dict[Tensor, State], totals: Totals, settings: Settings
) -> dict[object, dict[Key, _Sums]]:
    params = dict(keyed_params(zero.all_groups(groups, settings)))
    state = {} if settings.zero else state  # ZeRO's ranks share only the weights
    by_shard: dict[object, dict[Key, _Sums]] = defaultdict(dict)
    for key, sums in _checksums(params, state).items():
        by_shard[_shard_of(params[key])][key] = sums
    # Ranks that list their parameters otherwise may differ in a norm's last bits, and do no harm.
    steering = totals.steering() | {"recent_norms": [n < 0 for n in totals.recent_norms() or ()]}
    by_shard[()][_WHOLE] = {name: _digest(value) for name, value in steering.items()}
    return dict(by_shard)


def _first_difference(a: dict[Key, _Sums], b: dict[Key, _Sums]) -> tuple[Key, str] | None:
    for key in a | b:
        ours, theirs = a.get(key, {}), b.get(key, {})
        for name in ours | theirs:
            if ours.get(name) != theirs.get(name):
                return key, name
    return None


def check(
    groups: list[Group], state: dict[Tensor, State], totals: Totals, settings: Settings, group: Any
) -> None:
    """While all agree, only a few numbers travel."""
    ranks.check_group(group, "process_group")
    if not (dist.is_available() and dist.is_initialized()):
        return
    group = group or getattr(zero.wrapper_of(settings), "process_group", dist.group.WORLD)
    own = ranks.attempt(lambda: _by_shard(groups, state, totals, settings))
    digests = (
        own
        if isinstance(own, Exception)
        else {shard: _digest(sorted(sums.items(), key=repr)) for shard, sums in own.items()}
    )
    holders: dict[object, dict[int, int]] = defaultdict(dict)  # the first with each digest
    for place, each in enumerate(ranks.gather(digests, group)):
        if isinstance(each, Exception):
            raise each
        for shard, digest in each.items():
            holders[shard].setdefault(digest, place)
    if not (disputed := {shard: [*by.values()] for shard, by in holders.items() if len(by) > 1}):
        return
    everyones: list[Any] = ranks.gather(own, group)
    numbers = dist.get_process_group_ranks(group)
    found = [
        (difference, numbers[first], numbers[other])
        for shard, (first, *others) in disputed.items()
        for other in others
        if (difference := _first_difference(everyones[first][shard], everyones[other][shard]))
    ]
    # Ranks may list them otherwise, and all should name the same.
    listed = [key for key, _ in keyed_params(zero.all_groups(groups, settings))]
    order = {key: i for i, key in enumerate(ranks.gather(listed, group)[0])}
    (key, name), first, other = min(found, key=lambda each: order.get(each[0][0], len(order)))
    label = key if isinstance(key, str) else f"parameter {key}"
    raise RuntimeError(f"{label}: its {name} differs between rank {first} and rank {other}")

"""Which processes share one gradient norm, and which of them counts a replicated element."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from evenstep.torch._distributed import shards
from evenstep.torch._private import is_flattened
from evenstep.torch._types import Settings

T = TypeVar("T")

_groups: dict[tuple[int, ...], tuple[Any, Any]] = {}


def check_group(group: object, name: str) -> None:
    if group is not None and not isinstance(group, dist.ProcessGroup):
        raise TypeError(f"{name}: must be a process group with this rank, not {group!r}")


def gather(own: T, group: Any) -> list[T]:
    """From each rank of the group, or with None from this one alone."""
    if group is None:
        return [own]
    everyones = [own] * group.size()
    dist.all_gather_object(everyones, own, group)
    return everyones


def attempt(call: Callable[[], T]) -> T | Exception:
    """For `gather`: a rank that raised at once would leave the others waiting."""
    try:
        return call()
    except (RuntimeError, TypeError, ValueError) as error:
        return error.with_traceback(None)


def mesh_ranks(mesh: Any) -> tuple[int, ...]:
    return tuple(mesh.mesh.flatten().tolist())


def mesh_group(mesh: Any) -> Any:
    """One process group over all dimensions of a mesh."""
    if mesh.ndim == 1:
        return mesh.get_group()
    ranks = tuple(sorted(mesh_ranks(mesh)))
    if len(ranks) == dist.get_world_size():
        return dist.group.WORLD
    world, group = _groups.get(ranks, (None, None))
    if world is not dist.group.WORLD:
        group = dist.new_group(list(ranks), use_local_synchronization=True)
        _groups[ranks] = (dist.group.WORLD, group)
    return group


def transport(group: Any, device: torch.device) -> torch.device:
    """Where a tensor must lie for this group to send it.

    A group with two backends picks one by the device, and all ranks must pick the same, even one
    that has nothing on its GPU to step.
    """
    if device.type != "cpu":
        return device
    backends = dist.get_backend_config(group)
    if "cuda:nccl" in backends and ("cpu:" not in backends or torch.cuda.is_initialized()):  # type: ignore[no-untyped-call]
        return torch.device("cuda", torch.cuda.current_device())
    return device


class Ranks:
    """The norm spans the widest mesh of any parameter, or a wider group that the user gave.

    Within that mesh, a parameter on a narrower one, or on none, is a replica.
    """

    def __init__(self, params: list[Tensor], settings: Settings) -> None:
        norm_process_group = settings.norm_process_group
        sharded: list[Any] = [param for param in params if shards.is_sharded(param)]
        self._ranks = {mesh: set(mesh_ranks(mesh)) for mesh in {p.device_mesh for p in sharded}}
        self._first = None
        self._group = norm_process_group
        self._widest: Any = None
        self._under_zero = bool(settings.zero)
        self._refusal = None
        if any(map(is_flattened, params)):
            self._refusal = (
                "FullyShardedDataParallel doesn't tell which gradients other ranks hold too, so "
                "the step can't clip or skip, nor Prodigy find its d; use the model's "
                "clip_grad_norm_, or FSDP2"
            )
        elif settings.opaque_wrapper and norm_process_group is None:
            self._refusal = (
                f"{settings.opaque_wrapper} doesn't tell which ranks hold the other parameters, so "
                "the step can't clip or skip, nor Prodigy find its d; give them as "
                "norm_process_group"
            )
        if not sharded:
            return
        widest = max((param.device_mesh for param in sharded), key=lambda mesh: mesh.size())
        if any(ranks - self._ranks[widest] for ranks in self._ranks.values()):
            raise ValueError(
                "the parameters' device meshes must all lie within one of them, but they are "
                f"{list(self._ranks)}"
            )
        self._first = min(self._ranks[widest])
        self._widest = widest
        if norm_process_group is None:
            self._group = mesh_group(widest)
        elif self._ranks[widest] - set(dist.get_process_group_ranks(norm_process_group)):
            raise ValueError(
                f"norm_process_group: lacks some ranks of the parameters' mesh {widest}"
            )

    @property
    def are_several(self) -> bool:
        return self._group is not None or self._refusal is not None

    @property
    def shard_group(self) -> Any:
        """The ranks that hold parts of one list of parameters, which a pipeline's stages don't."""
        if self._under_zero:
            return self._group
        return None if self._widest is None else mesh_group(self._widest)

    def counts(self, param: Any) -> bool:
        """Whether this rank's part of the parameter adds to the norm."""
        if not shards.is_sharded(param):
            return self._first is None or self._first == dist.get_rank()
        coordinate = param.device_mesh.get_coordinate()
        replicas = (
            at for at, p in zip(coordinate, param.placements, strict=True) if p.is_replicate()
        )
        return self._first in self._ranks[param.device_mesh] and not any(replicas)

    def check_known(self) -> None:
        if self._refusal:
            raise ValueError(self._refusal)

    def add_up(self, own: Tensor) -> None:
        self.check_known()
        if self._group is None:
            return
        total = own.to(transport(self._group, own.device))
        dist.all_reduce(total, group=self._group)
        if total is not own:
            own.copy_(total)


def check_unreplicated(params: Iterable[tuple[int, Tensor, str]], settings: Settings) -> None:
    """A parameter's hook runs before DDP has averaged its gradient, and nothing shows DDP's."""
    mode = settings.backward_mode
    if not dist.is_initialized() or dist.get_world_size() == 1 or settings.unreplicated:
        return
    for _, param, name in params:
        if param.requires_grad and not shards.is_sharded(param):
            raise ValueError(
                f"{name}: {mode} takes its gradient before DDP could average it, so with several "
                "ranks it must be a DTensor, as under FSDP2. If no other rank trains a replica, "
                "give the optimizer unreplicated=True"
            )

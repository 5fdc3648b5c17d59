"""DTensors, as the local tensors that the step works on and their places in the whole.

For a plain tensor each function gives what one rank that holds everything would get.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from evenstep import _core
from evenstep.torch._private import LOCAL_TENSOR, with_same_placements
from evenstep.torch._schema import CODED_FORMATS, Storage


def is_sharded(tensor: object) -> bool:
    return hasattr(type(tensor), LOCAL_TENSOR)  # importing DTensor takes a second


def local(tensor: Any) -> Tensor:
    """`to_local` goes through autograd, and takes longer than a parameter's whole step."""
    if not is_sharded(tensor):
        return tensor  # type: ignore[no-any-return]
    inner: Any = getattr(tensor, LOCAL_TENSOR)
    if type(inner) is not Tensor and hasattr(inner, "wait"):  # a collective's pending result
        inner = inner.wait()
    return inner  # type: ignore[no-any-return]


def mesh_of(tensor: Any) -> Any:
    return tensor.device_mesh if is_sharded(tensor) else None


class Cut(NamedTuple):
    mesh_dim: int
    dim: int


def cuts(param: Any) -> list[Cut]:
    """In the order in which they were made: FSDP cuts what tensor parallelism has left."""
    if not is_sharded(param):
        return []
    made = [
        (
            param.device_mesh.ndim - mesh_dim if hasattr(placement, "split_factor") else 0,
            Cut(mesh_dim, placement.dim % param.ndim),
        )
        for mesh_dim, placement in enumerate(param.placements)
        if hasattr(placement, "dim")
    ]
    return [cut for _, cut in sorted(made)]


def box(param: Any, shape: Sequence[int], coordinate: Sequence[int]) -> tuple[slice, ...]:
    """What the rank at this place of the mesh holds of a tensor that is cut like the parameter."""
    spans = [range(size) for size in shape]
    for mesh_dim, dim in cuts(param):
        chunk = -(-len(spans[dim]) // param.device_mesh.size(mesh_dim))
        spans[dim] = spans[dim][coordinate[mesh_dim] * chunk :][:chunk]
    return tuple(slice(span.start, span.start + len(span)) for span in spans)


def own_box(param: Any, shape: Sequence[int]) -> tuple[slice, ...]:
    return box(param, shape, param.device_mesh.get_coordinate() if is_sharded(param) else ())


def offset(param: Tensor) -> int:
    """Of the first element, for shards of whole rows. Others get ranges that don't overlap."""
    if not is_sharded(param):
        return 0
    spans = own_box(param, param.shape)
    held = [span.stop - span.start for span in spans]
    return sum(
        span.start * math.prod(held[:d]) * math.prod(param.shape[d + 1 :])
        for d, span in enumerate(spans)
    )


def _is_supported(param: Any) -> bool:
    mesh, placements = param.device_mesh, param.placements
    for index, placement in enumerate(placements):
        if placement.is_partial():
            return False
        if hasattr(placement, "split_factor"):
            later = [
                c.mesh_dim for c in cuts(param) if c.mesh_dim > index and c.dim == placement.dim
            ]
            if placement.split_factor != math.prod(map(mesh.size, later)):
                return False
    return mesh.get_coordinate() is not None


def check(param: Any, storage: Storage, name: str) -> None:
    """All ranks of the mesh decide alike, so that none is left waiting."""
    if not is_sharded(param):
        return
    if not _is_supported(param):
        raise ValueError(
            f"{name}: is placed as {param.placements} on {param.device_mesh}, but must be shards "
            "or replicas, on a mesh that has this rank"
        )
    if storage.moments not in CODED_FORMATS:
        return
    if storage.order != tuple(range(param.ndim)):  # its shards may lie in any order
        raise ValueError(
            f"{name}: moments={storage.moments!r} needs a DTensor to be row-major, but its "
            f"strides are {param.stride()}; give its group moments='bf16'"
        )
    last_ranks = math.prod(
        param.device_mesh.size(mesh_dim) for mesh_dim, dim in cuts(param) if dim == param.ndim - 1
    )
    by_rows = all(dim == 0 for _, dim in cuts(param))
    if not by_rows and param.shape[-1] % (_core.int8_group_size * last_ranks):
        raise ValueError(
            f"{name}: moments={storage.moments!r} needs whole groups of {_core.int8_group_size}, "
            f"but {param.placements} cuts the shape {list(param.shape)} within them; give its "
            "group moments='bf16'"
        )


def part_of(value: Any, param: Any) -> Tensor:
    """This rank's part of a tensor that is cut like the parameter: whole, or a DTensor."""
    if not is_sharded(param):
        return value  # type: ignore[no-any-return]
    if is_sharded(value):
        alike = value.placements == param.placements and value.device_mesh == param.device_mesh
        if alike:
            return local(value)
        value = value.full_tensor()
    return value[own_box(param, value.shape)]  # type: ignore[no-any-return]


@functools.cache
def _gatherable(dtensor: type) -> type:
    class I16Shards(dtensor):  # type: ignore[misc]
        """Neither NCCL nor gloo can send i16, so it travels as i32, into files too."""

        def _widened(self) -> Any:
            return wrap(local(self).int(), self, self.shape)

        def redistribute(self, *args: Any, **kwargs: Any) -> Any:
            return self._widened().redistribute(*args, **kwargs)

        def __reduce_ex__(self, protocol: Any) -> Any:
            return self._widened().__reduce_ex__(protocol)

        def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
            return wrap(local(self).clone(), self, self.shape)

        if torch.__version__ < "2.10":  # 2.9 fails on any view of a subclass, even detach()

            @classmethod
            def __torch_dispatch__(cls, op: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
                if op.is_view and isinstance(own := args[0], cls):
                    part = getattr(own, LOCAL_TENSOR)
                    plain = with_same_placements(dtensor, part, own, own.shape, own.stride())
                    args = (plain, *args[1:])
                return super().__torch_dispatch__(op, types, args, kwargs)

    return I16Shards


def wrap(part: Tensor, param: Any, shape: Sequence[int]) -> Tensor:
    if not is_sharded(param):
        return part
    from torch.distributed.tensor import DTensor

    same = tuple(shape) == tuple(param.shape)
    strides = param.stride() if same else torch.empty(shape, device="meta").stride()
    kind = _gatherable(DTensor) if part.dtype == torch.int16 else DTensor
    return with_same_placements(kind, part, param, torch.Size(shape), strides)


def _moved(placement: Any, dim: int) -> Any:
    if hasattr(placement, "split_factor"):
        return type(placement)(dim, split_factor=placement.split_factor)
    return type(placement)(dim)


def means_of(param: Any, over: range, shape: Sequence[int]) -> Tensor:
    """Without data: a tensor of means over some dimensions, which that shape has as 1 or lacks. The
    ranks that share those dimensions each hold all of them."""
    from torch.distributed.tensor import DTensor, Replicate

    placements = list(param.placements)
    for mesh_dim, dim in cuts(param):
        after = dim - (dim >= over.stop and len(shape) < param.ndim)
        placements[mesh_dim] = Replicate() if dim in over else _moved(placements[mesh_dim], after)
    whole = torch.empty(shape, device="meta")
    return DTensor.from_local(
        whole, param.device_mesh, placements, shape=whole.shape, stride=whole.stride()
    )


def local_grads(params: Sequence[Any]) -> list[Tensor | None]:
    """Tensor parallelism leaves some gradients as partial sums. They are completed here."""
    grads: list[Any] = [param.grad for param in params]
    for index, grad in enumerate(grads):
        inner = getattr(grad, LOCAL_TENSOR, None)
        param = params[index]
        if inner is None or not is_sharded(param):  # binding refuses a plain parameter's DTensor
            continue
        if grad.placements != param.placements:
            param.grad = grad.redistribute(param.device_mesh, param.placements)
            inner = None
        grads[index] = inner if type(inner) is Tensor else local(param.grad)
    return grads


def identity(part: Tensor) -> object:
    """Equal for two plain tensors that are the same view of the same memory."""
    return part.device, part.data_ptr(), part.dtype, part.shape, part.stride()

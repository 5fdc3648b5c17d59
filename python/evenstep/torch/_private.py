"""Every private name of torch that evenstep uses. Where one is gone, a slower public way is taken,
or the feature is refused by name."""

import collections
import dataclasses
import functools
import importlib
import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

# Were it renamed, a DTensor would be refused as a tensor without memory of its own.
LOCAL_TENSOR = "_local_tensor"
# Were that moved, the wrapper would still be known by its class, and be asked for its ranks.
ZERO_MODULE = "torch.distributed.optim.zero_redundancy_optimizer"
ZERO_RUNNING_A_CLOSURE = ("step", "_local_step")


def _need(owner: object, name: str, purpose: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        raise RuntimeError(
            f"{purpose}: evenstep needs {name} for that, which PyTorch {torch.__version__} lacks; "
            "upgrade evenstep"
        ) from None


def with_same_placements(
    kind: Any, part: Tensor, like: Tensor, shape: torch.Size, strides: tuple[int, ...]
) -> Tensor:
    """A DTensor. The public `from_local` would move offloaded state to the mesh's device."""
    spec = _need(like, "_spec", "DTensor")
    meta = _need(spec, "tensor_meta", "DTensor")._replace(
        shape=shape, stride=strides, dtype=part.dtype
    )
    return kind(part, dataclasses.replace(spec, tensor_meta=meta), requires_grad=False)  # type: ignore[no-any-return]


class _PassesForNumber(dict[str, int]):
    __class__ = property(lambda _: float)

    def __reduce_ex__(self, _: object) -> tuple[Any, ...]:
        return collections.OrderedDict, (), None, None, iter(self.items())  # weights_only takes it


def flattenable(entries: dict[str, int]) -> dict[str, int]:
    """A copy to put into a parameter's state. Before 2.10, flatten_optimizer_state_dict lets only
    tensors and numbers pass there, though the rest of torch.distributed.checkpoint takes dicts."""
    return dict(entries) if torch.__version__ >= "2.10" else _PassesForNumber(entries)


def is_flattened(param: Tensor) -> bool:
    """By FullyShardedDataParallel, the first FSDP."""
    return hasattr(param, "_fsdp_flattened") or type(param).__name__ == "FlatParameter"


def reshard_all() -> None:
    """After a forward pass with no backward one, FSDP2 keeps gathered copies of some weights, and
    would go on using them whatever has happened to the shards."""
    if fsdp := getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", None):
        states = importlib.import_module("torch.distributed._composable_state")
        for module in list(_need(states, "_module_state_mapping", "FSDP2")):
            if isinstance(module, fsdp):
                module.reshard()


def count_writes(tensor: Tensor) -> int:
    return int(_need(tensor, "_version", "step"))


def _public_stream(index: int) -> int:
    return torch.cuda.current_stream(index).cuda_stream


# The public call builds an object, which takes longer than our launch.
current_stream: Callable[[int], int] = getattr(
    torch._C, "_cuda_getCurrentRawStream", _public_stream
)


def _copy_one_by_one(targets: list[Tensor], sources: list[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


copy_all: Callable[[list[Tensor], list[Tensor]], object] = getattr(
    torch, "_foreach_copy_", _copy_one_by_one
)

_optimizers: Any = importlib.import_module("torch.optim.optimizer")


def is_step_observed(optimizer: Any) -> bool:
    """By a hook or the profiler; and so it is taken to be if there is no telling."""
    try:
        return bool(
            optimizer._optimizer_step_pre_hooks
            or optimizer._optimizer_step_post_hooks
            or _optimizers._global_optimizer_pre_hooks
            or _optimizers._global_optimizer_post_hooks
            or torch.autograd.profiler._is_profiler_enabled
        )
    except AttributeError:
        return True


# The number of the running backward pass, or -1. Without these two, each gradient is a bucket.
_at_end = getattr(
    getattr(torch.autograd.Variable, "_execution_engine", None), "queue_callback", None
)
backward_id: Callable[[], int] = (
    _at_end and getattr(torch._C, "_current_graph_task_id", None)
) or (lambda: -1)


def at_end_of_backward(callback: Callable[[], None]) -> None:
    assert _at_end
    _at_end(callback)


def hooks(optimizer: torch.optim.Optimizer, method: str, when: str) -> Iterable[Callable[..., Any]]:
    """Those that run "pre" or "post" "state_dict" or "load_state_dict"."""
    return _need(optimizer, f"_optimizer_{method}_{when}_hooks", method).values()  # type: ignore[no-any-return]


class AskedAboutScaling(torch.optim.Optimizer):
    """torch's scaler, and Lightning's clip, ask an optimizer whether it unscales by itself."""

    def _refuse_outside_scaling(self) -> None:
        raise NotImplementedError

    @functools.cached_property  # unlike a property, it lets a subclass assign its own answer
    def _step_supports_amp_scaling(self) -> bool:
        self._refuse_outside_scaling()
        raise AttributeError("_step_supports_amp_scaling")


class OpenScaler(torch.amp.GradScaler):
    """torch's scaler, with plain names for what a step of our own needs of it."""

    def _unscaling_view(self, optimizer: torch.optim.Optimizer) -> Any:
        """What to unscale in the optimizer's place, f16 too; None for torch's own way."""
        raise NotImplementedError

    def _unscale_grads_(
        self,
        optimizer: torch.optim.Optimizer,
        inv_scale: Tensor,
        found_inf: Tensor,
        allow_fp16: bool,
    ) -> dict[torch.device, Tensor]:
        view = self._unscaling_view(optimizer)
        return super()._unscale_grads_(
            view or optimizer, inv_scale, found_inf, allow_fp16 or bool(view)
        )

    def _live_scale(self) -> Tensor | None:
        return _need(self, "_scale", "GradScaler")  # type: ignore[no-any-return]

    def _begin_step(self, optimizer: torch.optim.Optimizer) -> tuple[Tensor, list[Tensor] | None]:
        """The scale, and the found-inf flags if the gradients have been unscaled."""
        scale, _ = _need(self, "_check_scale_growth_tracker", "GradScaler")("step")
        record = _need(self, "_per_optimizer_states", "GradScaler")[id(optimizer)]
        if record["stage"].name == "STEPPED":
            raise RuntimeError("step() has already been called since the last update().")
        unscaled = record["stage"].name != "READY"
        return scale, list(record["found_inf_per_device"].values()) if unscaled else None

    def _end_step(self, optimizer: torch.optim.Optimizer, found_inf: Tensor) -> None:
        record = self._per_optimizer_states[id(optimizer)]
        record["found_inf_per_device"] = {found_inf.device: found_inf}
        record["stage"] = type(record["stage"]).STEPPED

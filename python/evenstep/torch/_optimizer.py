"""What all of evenstep's optimizers share."""

import functools
import numbers
from collections.abc import Callable
from typing import Any, overload

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT, _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from evenstep.torch import _checkpoint, _formats, _full_weight, _loading, _ranks, _shards, _state
from evenstep.torch._device_plan import check_hypers
from evenstep.torch._members import check_number_of_params, named_params
from evenstep.torch._plans import Plans
from evenstep.torch._totals import Totals
from evenstep.torch._types import WHOLE_OPTIMIZER_OPTIONS, Group, Hyper, Settings, StepOptions

_FLAGS = ("maximize", "amsgrad", "nesterov", "flatten", "correct_bias", "decoupled_weight_decay")


class Optimizer(torch.optim.Optimizer):
    """A torch.optim.Optimizer whose whole step is one pass over memory.

    It is public for `isinstance` and annotations; its own constructor is not. Beside torch's
    arguments, each subclass takes:

    max_grad_norm: clips the L2 norm of all gradients, inside the step. `.grad` stays as it is.
    skip_nonfinite: skips a step whose gradients hold inf or NaN, as a clip always does.
    weights: for bf16, "stochastic" ("auto"), "split8", "split16", "master" or "nearest"; for f16,
        "master" ("auto") or "nearest".
    moments: "f32", "bf16" or "int8". "auto" is "bf16" for a bf16 weight, unless that is kept
        exactly ("split16", "master"), and otherwise "f32". f64 parameters get f64.
    seed: of stochastic rounding. Replicas need the same one; torch's generator is not used.
    offload: keeps the state of a GPU's parameters in host memory, and steps them on the CPU.
    norm_process_group: ranks that hold different parameters, as a pipeline's stages do. One norm
        spans them. DDP, DTensors and ZeroRedundancyOptimizer need none.

    weights, moments and seed can differ by group. See docs/formats.md and docs/distributed.md.
    """

    def __init__(
        self,
        params: ParamsT,
        defaults: Group,
        *,
        max_grad_norm: float | None,
        skip_nonfinite: bool,
        weights: str,
        moments: str,
        seed: int,
        offload: bool,
        norm_process_group: Any,
        workspace_limit: int = 0,
    ) -> None:
        _ranks.check_group(norm_process_group)
        self._settings = Settings(
            offload, norm_process_group or _ranks.group_of_zero(), workspace_limit
        )
        self.max_grad_norm = max_grad_norm
        self.skip_nonfinite = skip_nonfinite
        self._start_afresh()
        defaults = {**defaults, "weights": weights, "moments": moments, "seed": seed}
        self._check_groups([defaults])
        super().__init__(params, defaults)

    def _hyper(self, group: Group) -> Hyper:
        """The rule and hyperparameters that a group asks for."""
        raise NotImplementedError

    def _start_afresh(self, skipped_steps: int = 0) -> None:
        self._plans: Plans | None = None
        self._totals = Totals(skipped_steps)
        # A graph replays a plan's tables long after we have moved on to another.
        self._captured: set[Plans] = getattr(self, "_captured", set())

    def _check_groups(self, groups: list[Group]) -> list[Hyper]:
        for group in groups:
            if group.get("differentiable"):
                raise ValueError(
                    "differentiable=True is not supported: the step runs outside autograd"
                )
            for key in WHOLE_OPTIMIZER_OPTIONS:
                # ZeroRedundancyOptimizer copies its arguments into the groups.
                if key in group and group[key] != getattr(self._settings, key):
                    raise ValueError(f"{key}: holds for all groups; give it to the optimizer")
            for key in _FLAGS:
                if isinstance(group.get(key), str):  # "False" is true
                    raise TypeError(f"{key}: must be True or False, not {group[key]!r}")
            _formats.check_options(group)
        hypers = [self._hyper(group) for group in groups]
        check_hypers(hypers)
        return hypers

    @property
    def max_grad_norm(self) -> float | None:
        return self._settings.max_grad_norm

    @max_grad_norm.setter
    def max_grad_norm(self, value: float | None) -> None:
        if not isinstance(value, numbers.Real | Tensor | None):
            raise TypeError(f"max_grad_norm: must be a number or None, not {value!r}")
        if value is not None and not value > 0:
            raise ValueError(
                f"max_grad_norm: is {value}, but must be positive, or None for no clip"
            )
        self._settings.max_grad_norm = value

    @property
    def skip_nonfinite(self) -> bool:
        return self._settings.skip_nonfinite

    @skip_nonfinite.setter
    def skip_nonfinite(self, value: bool) -> None:
        self._settings.skip_nonfinite = value

    @property
    def grad_norm(self) -> Tensor:
        """Of the last step's gradients, unscaled and before the clip; NaN if it measured none."""
        return self._totals.main["grad_norm"].clone()

    @property
    def skipped_steps(self) -> Tensor:
        """How many steps were skipped because of inf or NaN."""
        return self._totals.main["skipped_steps"].clone()

    def add_param_group(self, param_group: Group) -> None:
        if isinstance(param_group, dict):
            self._check_groups([self.defaults | param_group])
        super().add_param_group(param_group)
        group = self.param_groups[-1]
        hyper = self._hyper(group)
        try:
            check_number_of_params(self.param_groups)
            for _, param, name in named_params(self.param_groups, start=len(self.param_groups) - 1):
                _shards.check(param, _formats.choose(param, group, hyper, name), name)
        except ValueError:
            self.param_groups.pop()
            raise

    def _find(self, param: Tensor) -> tuple[Group, str]:
        for index, candidate, name in named_params(self.param_groups):
            if candidate is param:
                return self.param_groups[index], name
        raise ValueError("param: is not a parameter of this optimizer")

    def get_full_weight(self, param: Tensor) -> Tensor:
        """A copy of the weight in all the precision that is kept: f32 for a half parameter."""
        if param not in self.state:
            self._find(param)
        return _full_weight.read(self.state, param)

    def set_full_weight(self, param: Tensor, value: Tensor) -> None:
        """Sets the parameter, and its master or remainder, to the nearest that they can hold."""
        group, name = self._find(param)
        _state.check_param(param, name)
        storage = _formats.choose(param, group, self._hyper(group), name)
        _full_weight.write(self.state, param, value, storage, name, offload=self._settings.offload)

    @staticmethod
    def profile_hook_step(func: Callable[..., Any]) -> Callable[..., Any]:
        """torch's wrapper takes longer than our launches, so it runs only when it has a use."""
        observed = torch.optim.Optimizer.profile_hook_step(func)

        @functools.wraps(func)
        def wrapper(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
            needed = (
                self._optimizer_step_pre_hooks
                or self._optimizer_step_post_hooks
                or _global_optimizer_pre_hooks
                or _global_optimizer_post_hooks
                or torch.autograd.profiler._is_profiler_enabled
            )
            return (observed if needed else func)(self, *args, **kwargs)

        return wrapper

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], float]) -> float: ...
    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """Clips, checks and updates, without waiting for the GPU."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._step()
        return loss

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _step(self) -> None:
        hypers = [self._hyper(group) for group in self.param_groups]
        settings = self._settings
        options = StepOptions(settings.max_grad_norm, settings.skip_nonfinite, *settings.scaling)
        inputs = (self.param_groups, hypers, self.state, options)
        if self._plans is None or not self._plans.step(*inputs):
            self._plans = self._plan(hypers)
            if not self._plans.step(*inputs):
                raise RuntimeError("the parameters or the state changed during the step")
        if self._plans.on_gpu and torch.cuda.is_current_stream_capturing():
            self._captured.add(self._plans)
        elif options.measures or options.found_inf is not None:
            self._totals.watch_streak()

    def _plan(self, hypers: list[Hyper]) -> Plans:
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():  # type: ignore[no-untyped-call]
            raise RuntimeError("run one warm-up step before capturing the step in a CUDA graph")
        self._plans = None  # its workspace goes before the next one's comes
        # State must outlive an inference_mode around the first step.
        with torch.inference_mode(False):
            return Plans(self.param_groups, hypers, self.state, self._totals, self._settings)

    def state_dict(self, *, portable: bool = False) -> dict[str, Any]:
        """With `portable`, 8-bit moments come as the floats that torch.optim can load."""

        def export(_: torch.optim.Optimizer, packed: dict[str, Any]) -> dict[str, Any]:
            return _checkpoint.export(packed, self.param_groups, self.skipped_steps, portable)

        with self.register_state_dict_post_hook(export, prepend=True):
            return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes our state dicts and torch.optim's, whole or not at all. The tensors are copied."""
        if not isinstance(state_dict, dict):
            raise TypeError(f"state_dict: must be a dict, not {type(state_dict).__name__}")
        loaded: list[_loading.Loaded] = []

        # The base class would cast the state to the parameter's type, so it gets only the groups.
        def take_state(_: torch.optim.Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
            loaded.append(
                _loading.read(saved, self.param_groups, list(self.defaults), self._check_groups)
            )
            return {"state": loaded[0].others, "param_groups": loaded[0].groups}

        def install_state(_: torch.optim.Optimizer) -> None:
            self._start_afresh(loaded[0].skipped_steps)
            _loading.install(loaded[0], self.state, self._settings.offload)

        with (
            self.register_load_state_dict_pre_hook(take_state),
            self.register_load_state_dict_post_hook(install_state, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def __getstate__(self) -> dict[str, Any]:
        """Plain values under public names, so that a pickle outlives changes of our modules."""
        options = {key: getattr(self._settings, key) for key in WHOLE_OPTIMIZER_OPTIONS}
        return super().__getstate__() | {
            "evenstep": _checkpoint.header(self.skipped_steps) | {"options": options}
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        """torch's load_state_dict calls this too, with only the state and the groups."""
        skipped_steps = 0
        if "evenstep" in state:
            skipped_steps = _checkpoint.read_header(state["evenstep"])
            self._settings = Settings(**state["evenstep"]["options"])
        super().__setstate__({key: value for key, value in state.items() if key != "evenstep"})
        self._start_afresh(skipped_steps)

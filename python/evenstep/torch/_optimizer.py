"""What all of evenstep's optimizers share."""

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, overload

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from evenstep._files import FilePath
from evenstep._flags import check_flags
from evenstep._watching import Key, Skip, StepReport
from evenstep.torch import _private, _schema, _wrappers
from evenstep.torch._attributes import Attributes
from evenstep.torch._backward import hooks, refusals
from evenstep.torch._backward.stepper import BucketStepper
from evenstep.torch._backward.taker import Taker
from evenstep.torch._distributed import folders, replicas, shards, zero
from evenstep.torch._file.loading import load as load_file
from evenstep.torch._file.saving import save as save_file
from evenstep.torch._groups import Finder, all_params, check_number_of_params, named_params
from evenstep.torch._options import Options, set_whole_option
from evenstep.torch._plain import plain
from evenstep.torch._state import (
    average,
    checkpoint,
    full_weight,
    header,
    loading,
    migration,
    param_state,
    recent_norms,
    swap,
)
from evenstep.torch._state.copies import Copies
from evenstep.torch._state.first_weights import FirstWeights
from evenstep.torch._step.enlisting import Inputs
from evenstep.torch._step.journal import Journal
from evenstep.torch._step.stepper import Stepper
from evenstep.torch._step.totals import Counts, Totals
from evenstep.torch._types import (
    OPTIONAL_KEYS,
    WHOLE_OPTIMIZER_OPTIONS,
    Group,
    Hyper,
    Offload,
    Settings,
    State,
    StepOptions,
    given,
)


def _fresh_attributes(counts: Counts | None = None) -> dict[str, Any]:
    """All that belongs to one state, and goes when a load brings another."""
    return {
        "_stepper": None,
        "_totals": Totals(counts or Counts()),
        "_journal": Journal(),
        "_copies": Copies(),
        "_finder": Finder(),
        "_first_weights": FirstWeights(),
    }


class Optimizer(Attributes, _private.AskedAboutScaling):
    """A torch.optim.Optimizer whose whole step is one pass over memory.

    It is public for `isinstance` and annotations; its own constructor is not. Beside torch's
    arguments, each subclass takes:

    max_grad_norm: clips the L2 norm of all gradients, inside the step. `.grad` stays as it is.
    skip_nonfinite: skips a step whose gradients hold inf or NaN, as a clip always does.
    skip_spikes: skips a step whose norm is so many deviations above the mean of the last 128.
    weights: for bf16, "stochastic" ("auto"), "split8", "split16", "master" or "nearest"; for f16,
        "master" ("auto") or "nearest".
    moments: "f32", "bf16", "int8", Muon's "linear8" or, with a risk, "f16". "auto" is "bf16" for a
        bf16 weight, unless that is kept exactly ("split16", "master"), and otherwise "f32".
    seed: of stochastic rounding. Replicas need the same one; torch's generator is not used.
    ema_decay: keeps an average of the weights, with this decay a step. See `averaged_weights`.
    offload: True keeps the state of a GPU's parameters in host memory. "all" also sends each
        gradient there during the backward pass, and leaves `.grad` None.
    step_in_backward: updates each weight during the backward pass, and frees its gradient. It can't
        clip. See `accumulating`.
    unreplicated: declares for those two modes that no other rank trains a replica, as under DDP.
    norm_process_group: ranks that hold different parameters, as a pipeline's stages do. One norm
        spans them. DDP, DTensors and ZeroRedundancyOptimizer need none.

    weights, moments, seed and ema_decay can differ by group. The others are attributes.
    As with torch's fused optimizers, a step obeys the attributes `grad_scale` and `found_inf`.
    See docs/formats.md, docs/larger-models.md, docs/distributed.md and docs/watching.md.
    """

    _stepper: Stepper | None
    _finder: Finder
    _first_weights: FirstWeights
    _totals: Totals
    _journal: Journal
    _copies: Copies
    _taker: Taker | None
    _has_all_groups = True
    _RENAMED: ClassVar[dict[str, str]] = {}  # the groups' keys for some of the library's options

    def __init__(
        self,
        params: ParamsT,
        defaults: Group,
        *,
        max_grad_norm: float | None,
        skip_nonfinite: bool,
        skip_spikes: float | None,
        weights: str,
        moments: str,
        seed: int,
        ema_decay: float | None,
        offload: Offload,
        step_in_backward: bool,
        unreplicated: bool,
        norm_process_group: Any,
        workspace_limit: int = 0,
    ) -> None:
        self._settings = Settings()
        vars(self).update(_fresh_attributes())
        # A graph replays a stepper's tables long after we have moved on to another.
        self._captured: set[Stepper] = set()
        self._taker = None
        self._start_mode()
        self.max_grad_norm = max_grad_norm
        self.skip_nonfinite = skip_nonfinite
        self.skip_spikes = skip_spikes
        self.offload = offload
        self.step_in_backward = step_in_backward
        self.unreplicated = unreplicated
        self.norm_process_group = norm_process_group
        self.workspace_limit = workspace_limit
        zero.detect(self._settings)
        refusals.check_settings(self._settings)
        ours = {"weights": weights, "moments": moments, "seed": seed, **given(ema_decay=ema_decay)}
        defaults = plain(defaults | ours)
        self._options = Options(type(self), defaults, self._settings)
        self._check_new_group(defaults)
        self._has_all_groups = False
        super().__init__(self._arrange(params, defaults), defaults)
        del self._has_all_groups
        recent_norms.expect(self.param_groups, skip_spikes is not None)
        param_state.check_formats(self.param_groups, self._settings, param_state.is_trained)
        _wrappers.reach_through(Optimizer)

    def _arrange(self, params: ParamsT, defaults: Group) -> ParamsT:
        """The groups to make of the constructor's parameters."""
        return params

    def _hyper(self, group: Group) -> Hyper:
        """The rule and hyperparameters that a group asks for."""
        raise NotImplementedError

    def _group_entries(self, changed: dict[str, Any], options: dict[str, Any]) -> Group:
        """The inverse of `_hyper`, for those of its `options` that have changed."""
        entries = {self._RENAMED.get(key, key): value for key, value in changed.items()}
        betas = [f"beta{i + 1}" for i in range(len(self.defaults.get("betas", ())) or 2)]
        if "beta1" in self.defaults or entries.keys().isdisjoint(betas):
            return entries
        others = {key: value for key, value in entries.items() if key not in betas}
        return others | {"betas": tuple(options[key] for key in betas)}

    def _read_saved(self, group: Group, states: list[State]) -> None:
        """Brings a loaded group and copies of its parameters' states from the form of the class
        that this one replaces to ours."""

    def _write_saved(self, group: Group, states: dict[Tensor, State], portable: bool) -> None:
        """The inverse, for a state dict."""

    def _take_totals(self) -> None:
        """From the groups, if they show some."""

    def _show_totals(self) -> None:
        pass

    def _check_new_group(self, group: Group) -> None:
        _schema.check_options(group)
        self._options.check_group(group, self._hyper(group), scheduled=False)

    def _set_mode(self, key: str, value: Any) -> None:
        if value == getattr(self._settings, key):
            return
        refusals.check_settings(dataclasses.replace(self._settings, **{key: value}))
        if self._taker and self._taker.is_mid_step:
            raise RuntimeError(f"{key}: cannot change between a backward pass and its step")
        self._itself._drop_stepper()
        set_whole_option(self, key, value)
        self._itself._start_mode()

    def _start_mode(self) -> None:
        if self._taker:
            self._taker.hooks.cover(())
        mode = self._settings.backward_mode
        self._itself: Optimizer = weakref.proxy(self)  # a wrapper forwards no assignment
        self._taker = Taker(self._itself, mode) if mode else None
        self._claim(getattr(self, "param_groups", []))

    def _claim(self, groups: list[Group]) -> None:
        if self._taker:
            self._taker.hooks.add(all_params(groups))
        else:
            hooks.release(all_params(groups))

    @contextlib.contextmanager
    def accumulating(self) -> Iterator[None]:
        """With step_in_backward, the backward passes inside only add up their gradients. The next
        one outside, or else `step`, updates with the sum. In other modes it changes nothing."""
        self._settings.accumulating += 1
        try:
            yield
        finally:
            self._settings.accumulating -= 1

    @contextlib.contextmanager
    def averaged_weights(self) -> Iterator[None]:
        """Inside, the parameters hold the averages of `ema_decay`, to be evaluated or saved, and
        `get_full_weight` gives them unrounded. Afterwards every bit is as before. The weights wait
        in a copy, which lies on the host with `offload`."""
        self._between_steps("averaged_weights")
        with average.in_model(self.param_groups, self.state, self._settings):
            yield

    @property  # type: ignore[override]
    def state(self) -> dict[Tensor, State]:
        """It first waits for any copies of offloaded state."""
        own = vars(self)
        if "state" not in own:  # a wrapper such as Lightning's then asks the optimizer inside
            raise AttributeError("state")
        if stepper := own.get("_stepper"):
            stepper.wait()
        return own["state"]  # type: ignore[no-any-return]

    @state.setter
    def state(self, value: dict[Tensor, State]) -> None:
        vars(self)["state"] = value

    @property
    def grad_norm(self) -> Tensor:
        """Of the last step's gradients, unscaled and before the clip; NaN if it measured none."""
        return self._totals.main["grad_norm"].clone()

    @property
    def skipped_steps(self) -> Tensor:
        """How many steps were skipped for any reason."""
        return self._totals.main["skipped_steps"].clone()

    # These five wait for the GPU. With DTensors or ZeRO, all ranks must call the first three.
    def grad_norms(self) -> dict[Key, float]:
        """Each gradient's norm in the last step, unscaled and before the clip, by name or index.
        If that step measured nothing, `.grad` is measured now, so ask before `zero_grad`."""
        return self._journal.grad_norms(self._stepper, self._between_steps("grad_norms"))

    def last_skip(self) -> Skip | None:
        """The last step that was skipped, why, and because of which tensors."""
        return self._journal.last_skip(self._stepper)

    def report(self) -> StepReport:
        """A table of each tensor's weight, gradient and update in the last step, and of updates
        lost to rounding. Some rules need `.grad` for it, so ask before `zero_grad`."""
        average.refuse_inside(self._settings, "report")
        return self._journal.report(self._stepper, self._between_steps("report"))

    def checksum(self) -> int:
        """Of the weights and the state that this process holds. It is the same on every device."""
        self._take_totals()
        return replicas.checksum_of(self.param_groups, self.state, self._totals)

    def check_replicas(self, process_group: Any = None) -> None:
        """Raises RuntimeError, with the first tensor's name, unless the ranks that hold the same
        weights and state agree in every bit. All ranks of the group (by default, all) call it."""
        self._take_totals()
        replicas.check(self.param_groups, self.state, self._totals, self._settings, process_group)

    def _between_steps(self, call: str) -> Inputs:
        if self._taker and self._taker.is_mid_step:
            raise RuntimeError(f"{call}: cannot come between a backward pass and its step")
        return Inputs(self.param_groups, [], self.state)

    def _counts(self) -> Counts:
        if self._settings.skip_spikes:  # torch.distributed.checkpoint loads only what is there
            self._totals.make_room_for_spikes()
        return Counts(int(self.skipped_steps), self._totals.recent_norms())

    def _begin_anew(self, norms: recent_norms.Norms | None) -> None:
        """After a wrapper has loaded the state by itself."""
        self._drop_stepper()
        self._journal = Journal()
        self._totals.take_recent_norms(norms)

    def _note_outside_skip(self) -> None:
        """For a scaler that didn't call the step at all."""
        inputs = Inputs(self.param_groups, [], self.state)
        self._journal.note_outside_skip(self._stepper, inputs, self._totals)
        self._totals.count_outside_skip()

    def add_param_group(self, param_group: Group) -> None:
        if isinstance(param_group, dict):
            options = param_group.keys() & {*self.defaults, "betas", *OPTIONAL_KEYS}
            param_group.update({key: plain(param_group[key]) for key in options})
            self._check_new_group(self.defaults | param_group)
        super().add_param_group(param_group)
        group = self.param_groups[-1]
        hyper = self._hyper(group)
        try:
            check_number_of_params(self.param_groups)
            for _, param, name in named_params(self.param_groups, start=len(self.param_groups) - 1):
                if param_state.is_trained(param):
                    shards.check(param, _schema.choose(param, group, hyper, name), name)
            if self._has_all_groups:
                param_state.check_formats(self.param_groups, self._settings, param_state.is_trained)
        except ValueError:
            self.param_groups.pop()
            raise
        self._claim([group])

    def _refuse_outside_scaling(self) -> None:
        if mode := self._settings.backward_mode:
            raise ValueError(refusals.outside_scaling(mode))

    def zero_grad(self, set_to_none: bool = True) -> None:
        """It also clears the gradients on the host, which the model's `zero_grad` can't."""
        if self._taker:
            self._taker.zero_grad(set_to_none)
        if self._stepper:
            self._stepper.forget_grads()
        super().zero_grad(set_to_none)

    def get_full_weight(self, param: Tensor) -> Tensor:
        """A copy of the weight in all the precision that is kept: f32 for a half parameter."""
        if param not in self.state or self._settings.averaging:
            group, name = self._finder.find(self.param_groups, param)
            if (part := average.find(group, self.state.get(param, {}), param, name)) is not None:
                return shards.wrap(
                    part.to(shards.local(param).device, copy=True), param, param.shape
                )
        return full_weight.read(self.state, param)

    def set_full_weight(self, param: Tensor, value: Tensor) -> None:
        """Sets the parameter, and its master or remainder, to the nearest that they can hold."""
        average.refuse_inside(self._settings, "set_full_weight")
        group, name = self._finder.find(self.param_groups, param)
        param_state.check_param(param, name)
        _schema.check_options(group)
        storage = _schema.choose(param, group, self._hyper(group), name)
        full_weight.write(
            self.state, param, value, storage, name, offload=bool(self._settings.offload)
        )

    @staticmethod
    def profile_hook_step(func: Callable[..., Any]) -> Callable[..., Any]:
        """torch's wrapper takes longer than our launches, so it runs only when it has a use."""
        observed = torch.optim.Optimizer.profile_hook_step(func)

        @functools.wraps(func)
        def wrapper(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
            return (observed if _private.is_step_observed(self) else func)(self, *args, **kwargs)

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
        hooks.refuse_taken(self, self._taker.hooks if self._taker else None)
        if self._taker:
            inputs, options = self._taker.finish()
        else:
            inputs, options = self._read_step()
            self._run_step(inputs, options)
        assert self._stepper
        self._show_totals()
        if self._first_weights.may_come:
            self._first_weights.after_step(self.state)
        if self._stepper.on_gpu and torch.cuda.is_current_stream_capturing():
            self._stepper.captured = True
            self._captured.add(self._stepper)
        elif options.may_skip or any(isinstance(hyper.lr, Tensor) for hyper in inputs.hypers):
            self._totals.watch_streak()

    def _read_step(self) -> tuple[Inputs, StepOptions]:
        average.refuse_inside(self._settings, "step")
        self._take_totals()
        hypers = [self._hyper(group) for group in self.param_groups]
        self._options.check_step(self, hypers)
        if self._copies:
            self._copies.check()
        state = vars(self)["state"]  # without waiting
        if self._first_weights.may_come:
            self._first_weights.before_step(hypers, self.state)
        return Inputs(self.param_groups, hypers, state), self._step_options()

    def _run_step(self, inputs: Inputs, options: StepOptions) -> None:
        if self._stepper is None or not self._stepper.step(inputs, options):
            self._stepper = self._new_stepper(inputs, options)
            if not self._stepper.step(inputs, options):
                raise RuntimeError("the parameters or the state changed during the step")

    def _step_options(self) -> StepOptions:
        settings = self._settings
        scale, found_inf = settings.scaling
        if (own_scale := getattr(self, "grad_scale", None)) is not None:
            scale = own_scale if scale is None else scale * own_scale
        if (own_flag := getattr(self, "found_inf", None)) is not None:
            found_inf = own_flag if found_inf is None else found_inf + abs(own_flag * 1.0)
        skips_spikes = settings.skip_spikes is not None
        return StepOptions(
            settings.max_grad_norm, settings.skip_nonfinite, scale, found_inf, skips_spikes
        )

    def _new_stepper(self, inputs: Inputs, options: StepOptions) -> Stepper:
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():  # type: ignore[no-untyped-call]
            raise RuntimeError("run one warm-up step before capturing the step in a CUDA graph")
        self._drop_stepper()  # its memory goes before the next one's comes
        arguments = (inputs, self._totals, self._settings, options)
        self._journal.begin(inputs, self._totals)
        # State must outlive an inference_mode around the first step.
        with torch.inference_mode(False):
            taker = self._taker
            stepper = BucketStepper(*arguments, taker.on_host) if taker else Stepper(*arguments)
        self._journal.hand_to(stepper)
        return stepper

    def _drop_stepper(self, *, mid_step: bool = False) -> None:
        if self._stepper:
            self._stepper.wait()
            self._journal.take_from(self._stepper, mid_step=mid_step)
        self._stepper = None

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def state_dict(self, *, portable: bool = False) -> dict[str, Any]:
        """Its tensors are the optimizer's own. With `portable`, 8-bit moments are the exception:
        they come as the floats that torch.optim can load."""
        check_flags(portable=portable)
        folders.expect_load(self)
        for pre_hook in _private.hooks(self, "state_dict", "pre"):
            pre_hook(self)
        hypers = [self._hyper(group) for group in self.param_groups]
        copies = self._copies if portable else None
        with torch.inference_mode(False):
            saved = checkpoint.export(self.param_groups, hypers, self.state, self._counts(), copies)
            for live, group in zip(self.param_groups, saved["param_groups"], strict=True):
                pairs = zip(live["params"], group["params"], strict=True)
                states = {p: saved["state"][key] for p, key in pairs if key in saved["state"]}
                self._write_saved(group, states, portable)
        return self._through(_private.hooks(self, "state_dict", "post"), saved)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes our state dicts and torch.optim's, whole or not at all. The tensors are copied,
        unless they are this optimizer's own."""
        if not isinstance(state_dict, dict):
            raise TypeError(f"state_dict: must be a dict, not {type(state_dict).__name__}")
        saved = self._through(_private.hooks(self, "load_state_dict", "pre"), state_dict.copy())
        if self._stepper:
            self._stepper.wait()  # the dict may hold our own tensors
        own = self._itself
        own._replace_state(loading.read(saved, own, self._hyper, self._options))
        for post_hook in _private.hooks(self, "load_state_dict", "post"):
            post_hook(self)

    def _replace_state(self, loaded: loading.Loaded) -> None:
        average.refuse_inside(self._settings, "a load")
        if self._taker:
            self._taker.give_up_step()
        recent_norms.expect(loaded.groups, self.skip_spikes is not None)
        fresh = _fresh_attributes(loaded.counts) | {"param_groups": loaded.groups}
        swap.replace_state(
            self.state,
            loaded,
            bool(self._settings.offload),
            lambda state: self.__setstate__(fresh | {"state": state}),
        )

    def save(self, path: FilePath, *, with_weights: bool = False, scaler: Any = None) -> None:
        """Writes the state and the options, atomically, as the safetensors file that C reads too.
        It can also hold the weights, and a GradScaler's state. See docs/files.md."""
        check_flags(with_weights=with_weights)
        if with_weights:
            average.refuse_inside(self._settings, "with_weights")
        save_file(self._itself, path, with_weights, scaler)

    def load(self, path: FilePath, *, with_weights: bool = False, scaler: Any = None) -> None:
        """Takes such a file, and converts it to this optimizer's formats. One that doesn't fit
        changes nothing. Unless the weights come from it, load them first."""
        check_flags(with_weights=with_weights)
        load_file(self._itself, path, with_weights, scaler)

    def _through(
        self, calls: Iterable[Callable[..., Any]], saved: dict[str, Any]
    ) -> dict[str, Any]:
        for hook in calls:
            if (replacement := hook(self, saved)) is not None:
                saved = replacement
        return saved

    def __getstate__(self) -> dict[str, Any]:
        """Plain values under public names, so that a pickle outlives changes of our modules."""
        options = {key: getattr(self._settings, key) for key in WHOLE_OPTIMIZER_OPTIONS}
        skipped_steps, norms = self._counts()
        ours = header.of_the_whole(skipped_steps, []) | {"options": options, "recent_norms": norms}
        return super().__getstate__() | {"evenstep": ours}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """load_state_dict calls this too, as torch's does. Then there is no header."""
        state = dict(state)
        _wrappers.reach_through(Optimizer)
        if (saved := state.pop("evenstep", None)) is None:
            super().__setstate__(_fresh_attributes() | state)
            return
        version, skipped_steps, _ = header.read(saved)
        counts = Counts(skipped_steps, saved.get("recent_norms"))
        self._settings = Settings(**saved["options"])
        self._options = Options(type(self), state["defaults"], self._settings)
        self._captured = set()
        self._taker = None
        super().__setstate__(_fresh_attributes(counts) | state)
        self._start_mode()
        if version == 1:
            migration.from_version_1(self.param_groups)
            for group in self.param_groups:
                migration.drop_ignored_keys(group, self._hyper(group), self._options)

"""The optimizer for arrays of NumPy or any other producer of DLPack."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sized
from typing import Any, cast

from evenstep import _blas, _core, _files
from evenstep._dlpack import Array, check_writable, mark_written, on_gpu, readable
from evenstep._files import FilePath
from evenstep._flags import (
    check_flags,
    check_max_grad_norm,
    check_skip_spikes,
    check_u64,
    uphill_warning,
)
from evenstep._recipes import polynomial_options, split_option
from evenstep._watching import NO_GRAD, UNMEASURED, Key, Skip, SkipPart, StepReport, join_skips

Arrays = Iterable[Array] | Mapping[str, Array]
Grads = Iterable[Array | None] | Mapping[str, Array | None]
Group = dict[str, Any]

_RULES = {name: matrices for name, _, matrices in _core.rules}


def _with_names(arrays: Any) -> list[tuple[Any, Any]]:
    if hasattr(arrays, "__dlpack__"):
        return [("", arrays)]
    return list(arrays.items()) if isinstance(arrays, Mapping) else [("", a) for a in arrays]


def _as_groups(params: Any) -> list[Group]:
    listed = _with_names(params)
    if listed and all(not name and isinstance(each, Mapping) for name, each in listed):
        return [dict(each) for _, each in listed]
    return [{"params": params if isinstance(params, Mapping) else [each for _, each in listed]}]


def _spelled_out(options: Group) -> Group:
    """Under the library's names."""
    options, spelled = dict(options), {}
    if "betas" in options:
        if not isinstance(betas := options.pop("betas"), Sized) or len(betas) < 2:
            raise ValueError(f"betas: must be all of the rule's, not {betas!r}")
        spelled["betas"] = {f"beta{i}": x for i, x in enumerate(cast(Iterable[float], betas), 1)}
    if "ns_coefficients" in options:
        spelled["ns_coefficients"] = polynomial_options(options.pop("ns_coefficients"))
    for key, singles in spelled.items():
        for single in singles.keys() & options.keys():
            raise ValueError(f"{key}: is given, but so is {single}")
        options |= singles
    if "split" in options:
        options["split"] = split_option(options["split"])
    return options


def _hyper(group: Group) -> tuple[str, Group]:
    options = dict(group)
    if (rule := options.pop("rule")) not in _RULES:
        raise ValueError(f"rule: is {rule!r}, but must be one of {list(_RULES)}")
    check_u64(options.get("seed", 0), "seed")
    return rule, options


def _take_format(group: Group, key: str, choices: list[str]) -> int:
    if (choice := group.pop(key, "auto")) not in choices:
        raise ValueError(f"{key}: is {choice!r}, but must be one of {choices}")
    return choices.index(choice)


class Optimizer:
    """Updates arrays of one device in place. It needs no torch, and keeps its own state.

    params: arrays, a dict of them by name, or groups: dicts of "params" and options of their own.
    rule: "adamw", "sgd", "muon", "adafactor", or any other of docs/c-guide.md's.
    max_grad_norm: clips the L2 norm of all gradients, which stay as they are.
    skip_nonfinite: skips a step whose gradients hold inf or NaN, as a clip always does.
    skip_spikes: skips a step whose norm is so many deviations above the mean of the last 128.
    loss_scale: the first value of a loss scale that adapts. See the attribute.
    options: the rule's, under the names of C's evs_group or as `betas`, and the formats `weights`
        and `moments`. See docs/c-guide.md and docs/formats.md.

    max_grad_norm and skip_nonfinite are attributes too. `param_groups` has each group's rule and
    options, which a schedule may change.

    Give the arrays their values first. State that starts as a copy of them is made here: an
    average, master weights, and Prodigy's and Schedule-Free's.
    """

    # Setting `lr` here would do nothing, so it raises.
    __slots__ = (
        "__weakref__",
        "_groups",
        "_has_warned",
        "_names",
        "_native",
        "_scales",
        "_weights",
        "max_grad_norm",
        "skip_nonfinite",
    )

    def __init__(
        self,
        params: Arrays | Iterable[Group],
        rule: str = "adamw",
        *,
        max_grad_norm: float | None = None,
        skip_nonfinite: bool = False,
        skip_spikes: float | None = None,
        loss_scale: float | None = None,
        **options: Any,
    ) -> None:
        if isinstance(loss_scale, bool):
            raise TypeError(
                f"loss_scale: must be its first value, such as 65536, or None, not {loss_scale}"
            )
        self.max_grad_norm, self.skip_nonfinite = max_grad_norm, skip_nonfinite
        self._step_options()
        defaults = _spelled_out(options) | {"rule": rule}
        self._groups = tuple(defaults | _spelled_out(group) for group in _as_groups(params))
        descs: list[tuple[Any, ...]] = []
        for index, group in enumerate(self._groups):
            if "params" not in group:
                raise ValueError(f'params: group {index} has no "params"')
            weights = _take_format(group, "weights", _core.weight_formats)
            moments = _take_format(group, "moments", _core.moment_formats)
            descs += [
                (array, name, index, weights, moments, {}, False, 0, True, None)
                for name, array in _with_names(group.pop("params"))
            ]
            _core.check_group(_hyper(group), False)
        self._weights, self._names = [desc[0] for desc in descs], [desc[1] for desc in descs]
        if not descs:
            raise ValueError("params: is empty")
        if twice := [name for name, n in Counter(self._names).items() if n > 1 and name]:
            raise ValueError(f"params: two are named {twice[0]!r}")
        if any(_RULES[group["rule"]] for group in self._groups):
            _blas.preload(gpu=on_gpu(self._weights[0]))
        self._check_weights()
        self._has_warned = False
        self._scales = loss_scale is not None
        scale = None if loss_scale is None else (loss_scale,)
        self._native = _core.ArrayOptimizer(
            self._hypers(), descs, scale, check_skip_spikes(skip_spikes) or 0
        )
        self._read_groups()

    @property
    def param_groups(self) -> tuple[Group, ...]:
        return self._groups

    @property
    def grad_norm(self) -> float:
        """Of the last step's gradients, unscaled and before the clip; NaN if it measured none."""
        return self._native.get_total("grad_norm")

    @property
    def skipped_steps(self) -> int:
        """How many steps were skipped, for any reason."""
        return int(self._native.get_total("skipped_steps"))

    @property
    def loss_scale(self) -> float:
        """What to multiply the next loss by; 1 without a loss scale."""
        return self._native.get_total("loss_scale") if self._scales else 1.0

    def step(self, grads: Grads) -> None:
        """Takes a gradient for each parameter, in their order or by name. None leaves one out."""
        listed = self._read_grads(grads)
        self._check_weights()
        for group in self._groups:
            if not self._has_warned and (message := uphill_warning(float(group["lr"]))):
                self._has_warned = True
                warnings.warn(message, stacklevel=2)
        self._native.step(self._hypers(), self._weights, listed, self._step_options())
        mark_written(*self._weights)

    def grad_norms(self, grads: Grads | None = None) -> dict[Key, float]:
        """Each gradient's norm in the last step, unscaled and before the clip, by name or index. A
        step that measured nothing needs its `grads` again."""
        self._check_weights()
        if (norms := self._native.grad_norms(self._weights, self._grads_again(grads))) is None:
            raise RuntimeError(f"{UNMEASURED}, or give this call that step's gradients")
        return {key: norm for key, norm in zip(self._keys(), norms, strict=True) if norm != NO_GRAD}

    def last_skip(self) -> Skip | None:
        """The last step that was skipped, why, and because of which tensors."""
        _, step, reason, norm, limit, rises = self._native.read_skip()
        by_key = dict(zip(self._keys(), rises, strict=False))
        return join_skips([SkipPart(step, reason, norm, limit, by_key)])

    def report(self, grads: Grads | None = None) -> StepReport:
        """Each tensor's sizes in the last step. Some rules need that step's `grads` again."""
        self._check_weights()
        rows = self._native.report(self._weights, self._grads_again(grads))
        counts = (math.prod(weight.shape) for weight in self._weights)
        return StepReport(dict(zip(self._keys(), zip(counts, rows, strict=True), strict=True)))

    def checksum(self) -> int:
        """Of the weights and their state. It is the same on every device, and the same as C's."""
        self._check_weights()
        return self._native.checksum(self._weights, self._grads_again(None))

    def train(self) -> None:
        """Moves the weights of "adamw_schedule_free" back from their average."""
        self._set_train_mode(True)

    def eval(self) -> None:
        """Moves the weights of "adamw_schedule_free" to their average, until `train`."""
        self._set_train_mode(False)

    def _set_train_mode(self, train_mode: bool) -> None:
        self._check_weights()
        self._native.set_train_mode(self._hypers(), self._weights, train_mode)
        self._read_groups()
        mark_written(*self._weights)

    def copy_averages(self, out: Iterable[Array | None] | Mapping[str, Array | None]) -> None:
        """Writes each average of `ema_decay` to an array of its weight's shape. None skips one."""
        listed = self._line_up(out, "out")
        for index, array in enumerate(listed):
            if array is not None:
                check_writable(array, "out")
                self._native.copy_average(index, array)
                mark_written(array)

    def save(self, path: FilePath, *, with_weights: bool = False) -> None:
        """Writes the state and the options, atomically, as the file that C reads too."""
        check_flags(with_weights=with_weights)
        self._check_weights()
        with _files.saving(path, {}) as lay_out:
            self._native.save(self._hypers(), self._weights, with_weights, lay_out)

    def load(self, path: FilePath, *, with_weights: bool = False) -> None:
        """Takes such a file, and converts it to this optimizer's formats. One that doesn't fit
        changes nothing. Unless the weights come from it, load them first."""
        check_flags(with_weights=with_weights)
        self._check_weights()
        with _files.loading(path) as (file, header):
            self._native.load(self._weights, with_weights, file, header)
            self._read_groups()
        if with_weights:
            mark_written(*self._weights)

    def _keys(self) -> list[Key]:
        return [name or index for index, name in enumerate(self._names)]

    def _read_grads(self, grads: Grads) -> list[Any]:
        return [g if g is None else readable(g, "grads") for g in self._line_up(grads, "grads")]

    def _grads_again(self, grads: Grads | None) -> list[Any]:
        return [None] * len(self._weights) if grads is None else self._read_grads(grads)

    def _line_up(self, arrays: Any, what: str) -> list[Any]:
        if not isinstance(arrays, Mapping):
            listed = [array for _, array in _with_names(arrays)]
        elif not all(self._names):
            raise ValueError(f"{what}: is a dict, but not all parameters have names")
        elif odd := arrays.keys() ^ set(self._names):
            raise ValueError(
                f"{what}: its names aren't the parameters': only one has {min(odd, key=str)!r}"
            )
        else:
            listed = [arrays[name] for name in self._names]
        if len(listed) != len(self._weights):
            raise ValueError(
                f"{what}: has {len(listed)} entries, but there are {len(self._weights)} parameters"
            )
        return listed

    def _hypers(self) -> list[tuple[str, Group]]:
        return [_hyper(group) for group in self._groups]

    def _read_groups(self) -> None:
        for index, group in enumerate(self._groups):
            group.update(self._native.get_group(index))

    def _check_weights(self) -> None:
        for weight in self._weights:
            check_writable(weight, "params")

    def _step_options(self) -> tuple[Any, ...]:
        check_flags(skip_nonfinite=self.skip_nonfinite)
        check_max_grad_norm(self.max_grad_norm)
        return self.max_grad_norm, self.skip_nonfinite, None, None

"""A step over all of an optimizer's devices, which follows what users change between two steps."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from evenstep import _core
from evenstep.torch import _schema
from evenstep.torch._distributed import shards, sums, zero
from evenstep.torch._distributed.ranks import Ranks
from evenstep.torch._distributed.whole_matrices import WholeMatrices
from evenstep.torch._groups import check_number_of_params, keyed_params, named_params
from evenstep.torch._interrupts import uninterrupted
from evenstep.torch._state import param_state, precision
from evenstep.torch._step.budget import Budget
from evenstep.torch._step.device import DeviceOptimizer
from evenstep.torch._step.enlisting import Enlisted, Inputs, Listed, enlist
from evenstep.torch._step.totals import Totals
from evenstep.torch._step.witness import GradWitness
from evenstep.torch._types import Hyper, Settings, StepOptions

Pairs = list[tuple[Listed, Enlisted | None]]
_Changes = dict[DeviceOptimizer, dict[int, Enlisted | None]]


def _layout(inputs: Inputs, settings: Settings) -> list[tuple[Any, ...]]:
    """What decides the state, or is checked only when building."""
    whole = (settings.offload, settings.step_in_backward, settings.workspace_limit)
    return [(*whole, settings.skip_spikes, settings.norm_process_group)] + [
        (each.state_key, group["weights"], group["moments"], group["seed"])
        for group, each in zip(inputs.groups, inputs.hypers, strict=True)
    ]


def _lists(inputs: Inputs) -> bytes:
    return _core.fingerprint([group["params"] for group in inputs.groups])


def device_of(listed: Listed, enlisted: Enlisted | None) -> torch.device | None:
    """Where it gets a place in the library: nowhere if it isn't likely ever to need one."""
    if enlisted:
        return enlisted.desc.weight.device
    return shards.local(listed.param).device if listed.param.requires_grad else None


def _cut_matrices(hypers: list[Hyper], pairs: Pairs, settings: Settings) -> list[WholeMatrices]:
    cut = [(each.param, it.desc) for each, it in pairs if it and it.desc.direction is not None]
    cut.sort(key=lambda each: each[1].name)  # ranks may list them otherwise
    return [
        WholeMatrices(
            [param for param, _ in cut if param.device_mesh == mesh],
            [desc for param, desc in cut if param.device_mesh == mesh],
            hypers,
            settings.workspace_limit,
        )
        for mesh in dict.fromkeys(param.device_mesh for param, _ in cut)
    ]


class Stepper:
    """Building it changes no value, and no state unless it succeeds.

    One rank may have to build it anew while the others don't, so that involves no collective.
    """

    def __init__(
        self, inputs: Inputs, totals: Totals, settings: Settings, options: StepOptions
    ) -> None:
        check_number_of_params(inputs.groups)
        for group in inputs.groups:
            _schema.check_options(group)
            if not isinstance(group["params"], list):  # a fingerprint looks into lists only
                group["params"] = list(group["params"])
        param_state.check_formats(inputs.groups, settings, inputs.has_grad)
        listed = [Listed(*each) for each in named_params(inputs.groups)]
        self._settings = settings
        self._grads = GradWitness()
        self.ranks = Ranks([each.param for each in listed], settings)
        self._budget = Budget(listed, inputs, settings, self._grad_bytes_lacking())
        pairs = [(each, enlist(each, inputs, self.ranks, self._budget.host)) for each in listed]
        # GPUs come first: they work while the CPU does, and the first holds the totals that count.
        devices = sorted(
            self._devices_of(pairs), key=lambda device: (device.type == "cpu", device.index)
        )
        if settings.skip_spikes:
            totals.make_room_for_spikes()
        sets = totals.spread(devices or [totals.main["grad_norm"].device])
        changes = self._build_parts(inputs.hypers, pairs, sets)
        self.parts = list(changes)
        keys = {id(p): key for key, p in keyed_params(zero.all_groups(inputs.groups, settings))}
        self.all_keys = list(keys.values())
        self.keys = {part: [keys[id(each.param)] for each in part.listed] for part in self.parts}
        self._cut_matrices = _cut_matrices(inputs.hypers, pairs, settings)
        self._shares_distance = "d" in totals.main and (len(sets) > 1 or self.ranks.are_several)
        for part in self.parts:
            if self._shares_distance or part.sums.params:
                part.share_sums()
        self._sharing = [part for part in self.parts if part.shares_sums]
        self.on_gpu = self.parts[0].device.type == "cuda"
        self._copies_run = False
        self.captured = False  # then a graph replays the library's tables, which must stay
        self._layout, self._lists, self._states = _layout(inputs, settings), _lists(inputs), b""
        self._bind(inputs.hypers, options)  # a step that is refused must leave the state as it was
        with uninterrupted():
            self._adopt(changes, inputs)
            totals.adopt(sets)

    def _grad_bytes_lacking(self) -> int:
        return 0

    def _devices_of(self, pairs: Pairs) -> set[torch.device]:
        return {it.desc.weight.device for _, it in pairs if it}

    def _new_part(self, *arguments: Any) -> DeviceOptimizer:
        return DeviceOptimizer(*arguments)

    def _build_parts(
        self, hypers: list[Hyper], pairs: Pairs, sets: dict[torch.device, dict[str, Tensor]]
    ) -> _Changes:
        placed: dict[object, Pairs] = {device: [] for device in sets}
        watched: Pairs = []
        for pair in pairs:
            placed.get(device_of(*pair), watched).append(pair)
        parts: _Changes = {}
        for device, totals in sets.items():
            own = placed[device] + ([] if parts else watched)
            enlisted = [it for _, it in own]
            part = self._new_part(
                device,
                hypers,
                [each for each, _ in own],
                enlisted[: len(placed[device])],
                totals,
                self._settings,
                self._budget.staging_bytes(device),
            )
            parts[part] = dict(enumerate(enlisted))
        return parts

    def _adopt(self, changes: _Changes, inputs: Inputs) -> None:
        """Makes the conformed state the optimizer's own."""
        fresh = (it for places in changes.values() for it in places.values() if it)
        precision.warn({it.desc.name: it.loss for it in fresh})
        for part, places in changes.items():
            for place, it in places.items():
                param = part.listed[place].param
                own = inputs.state[param] if it else inputs.state.get(param)
                if it and own is not None:
                    own.clear()
                    own.update(it.state)
                part.record(place, own, it)
        self._states = _core.fingerprint([inputs.state])

    def _has_layout(self, inputs: Inputs) -> bool:
        return self._layout == _layout(inputs, self._settings)

    def _has_lists(self, inputs: Inputs) -> bool:
        return self._lists == _lists(inputs)

    def step(self, inputs: Inputs, options: StepOptions) -> bool:
        """Returns False, having changed no value, if another must be built."""
        if not self._has_layout(inputs):
            return False
        # One rank's flag reaches the others as an infinite sum.
        measures = options.measures or (options.found_inf is not None and self.ranks.are_several)
        if (updated := self._begin(inputs, options, measures)) is None:
            return False
        if measures:
            self._add_up("sum_squares")
        if self._shares_distance:
            self.ranks.check_known()
        if self._cut_matrices and (zeros := self._zeros_for_cut_matrices(inputs)):
            updated = self._bind(inputs.hypers, options, zeros)
        for part in self.parts:
            part.apply(measures)
        if self._sharing:
            self._share_sums()
        if self._cut_matrices:
            self._finish_cut_matrices(inputs.hypers)
        torch.autograd.graph.increment_version(updated)
        self._note_copies()
        if not self._settings.backward_mode:  # users of offload=True may read the state at once
            self.wait()
            self._grads.note(updated)
        return True

    def forget_grads(self) -> None:
        self._grads.note([])

    def finished_parts(self) -> list[DeviceOptimizer]:
        """The library waits for its own stream, but a graph may be replayed on any."""
        for part in self.parts if self.captured else ():
            if part.device.type == "cuda":
                torch.cuda.synchronize(part.device)
        return self.parts

    def parts_to_read(self, inputs: Inputs, *, for_report: bool) -> list[DeviceOptimizer]:
        """For a look at the last step's tensors, of which the library has only addresses."""
        reading = [part for part in self.parts if part.reads_grads(for_report)]
        if for_report or reading:
            self._notice_replaced_states(inputs)
            if not self._has_lists(inputs) or any(part.has_moved() for part in self.parts):
                raise RuntimeError(
                    "the parameters or their state have been replaced since the last step; ask "
                    "right after a step"
                )
            for part in self.parts:
                part.follow_stream()
        for part in reading:
            part.bind_again(self._grads.are_unchanged())
        return self.finished_parts()

    def _note_copies(self) -> None:
        self._copies_run = self.parts[0].offloads

    def wait(self) -> None:
        """Until the host may touch the offloaded tensors."""
        if self._copies_run:
            for part in self.parts:
                part.wait()
            self._copies_run = False

    def _zeros_for_cut_matrices(self, inputs: Inputs) -> dict[Tensor, Tensor]:
        return {
            param: torch.zeros_like(shards.local(param))
            for each in self._cut_matrices
            for param in each.lacking_a_gradient(inputs.has_grad)
        }

    def _begin(self, inputs: Inputs, options: StepOptions, measures: bool) -> list[Tensor] | None:
        """Binds, follows any changes, and measures. Returns the parameters to be updated."""
        bind = functools.partial(self._bind, inputs.hypers, options)
        try:
            updated: list[Tensor] | None = bind()
        except (TypeError, ValueError):
            if (changed := self._changed(inputs, thorough=True)) == {}:
                for _, param, name in named_params(inputs.groups):  # the extension knows no names
                    param_state.check_grad(param, name)
                raise
            # A gradient often takes the memory that a replaced tensor has left.
            updated = self._follow(changed, inputs, bind) if changed else None
        if updated is None:
            return None
        # Measuring touches no weight or state, so a GPU can do it while we look at those.
        if early := measures and self.on_gpu:
            self._measure()
        changed = self._changed(inputs, thorough=bool(self._cut_matrices))
        if changed:
            updated = self._follow(changed, inputs, bind)
        if changed is None or updated is None:
            return None
        if measures and (changed or not early):
            self._measure()
        return updated

    def _changed(self, inputs: Inputs, thorough: bool) -> dict[DeviceOptimizer, list[int]] | None:
        """None if the groups list other parameters."""
        if not self._has_lists(inputs):
            return None
        self._notice_replaced_states(inputs)
        return {part: places for part in self.parts if (places := part.changed(thorough))}

    def _notice_replaced_states(self, inputs: Inputs) -> None:
        if self._states != _core.fingerprint([inputs.state]):
            for part in self.parts:
                part.forget_replaced(inputs.state)
            self._states = _core.fingerprint([inputs.state])

    @torch.inference_mode(False)  # state must outlive one around the step
    def _follow(
        self,
        changed: dict[DeviceOptimizer, list[int]],
        inputs: Inputs,
        bind: Callable[[], list[Tensor]],
    ) -> list[Tensor] | None:
        """Replaces just those parameters, and binds again. If it can't, a new build says why."""
        capturing = self.on_gpu and torch.cuda.is_current_stream_capturing()
        listed = [part.listed[place] for part, places in changed.items() for place in places]
        cuts = any(sums.needs_all_ranks(each.param, inputs.hypers[each.group]) for each in listed)
        if self.captured or capturing or cuts:
            return None
        self.wait()
        try:
            param_state.check_formats(inputs.groups, self._settings, inputs.has_grad)
            changes = {
                part: {
                    place: enlist(part.listed[place], inputs, self.ranks, self._budget.host)
                    for place in places
                }
                for part, places in changed.items()
            }
            if not all(part.replace(places) for part, places in changes.items()):
                return None
            updated = bind()
        except (KeyError, MemoryError, TypeError, ValueError):
            return None
        with uninterrupted():
            self._adopt(changes, inputs)
        return updated

    def _bind(
        self, hypers: list[Hyper], options: StepOptions, instead: dict[Tensor, Tensor] | None = None
    ) -> list[Tensor]:
        updated: list[Tensor] = []
        for part in self.parts:
            updated += part.bind(hypers, options, instead)
        return updated

    def _measure(self) -> None:
        for part in self.parts:
            part.measure()

    def _add_up(self, total: str) -> None:
        first, *others = [part.totals[total] for part in self.parts]
        for other in others:
            first.add_(other.to(first.device))
        self.ranks.add_up(first)
        for other in others:
            other.copy_(first)

    @contextlib.contextmanager
    def _among_ranks(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._layout = []  # the library would wait forever for the rest of the step
            raise

    def _share_sums(self) -> None:
        with self._among_ranks():
            for gap in sums.GAPS:
                if self._shares_distance and gap == sums.GAPS[-1]:
                    self._add_up("d_progress")
                    self._add_up("d_denom")
                for part in self._sharing:
                    part.sums.add_up(gap, None)
                    part.pass_gap()

    def _finish_cut_matrices(self, hypers: list[Hyper]) -> None:
        with self._among_ranks():
            for matrices in self._cut_matrices:
                matrices.orthogonalise(hypers)
        for part in self.parts:
            part.finish()

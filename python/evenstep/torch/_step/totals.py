"""The state of an optimizer as a whole: its last norms and its skipped steps."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from evenstep import _core
from evenstep.torch._host import release_after

_LOOK_EVERY = 10
# A loss scale that backs off by halves crosses all of f16's range in fewer.
_WORRYING_STREAK = 50
OF_SPIKES = ("recent_norms", "recent_count", "spiked")  # lent only with skip_spikes


class Counts(NamedTuple):
    """What a state dict has of the totals."""

    skipped_steps: int = 0
    recent_norms: tuple[float, ...] | None = None  # from the oldest on, and negative for spikes


class Totals:
    """One set of tensors for each device. All hold the same, since all decide alike."""

    def __init__(self, counts: Counts) -> None:
        self._sets: dict[torch.device, dict[str, Tensor]] = {}
        self.main: dict[str, Tensor] = {
            "sum_squares": torch.zeros((), dtype=torch.float64, device="cpu"),
            "grad_norm": torch.full((), math.nan, dtype=torch.float64, device="cpu"),
            "skipped_steps": torch.full((), counts.skipped_steps, dtype=torch.int64, device="cpu"),
            "skip_streak": torch.zeros((), dtype=torch.int64, device="cpu"),
        }
        # What Prodigy last put into the groups, and by which marks it knows that again.
        self.shown: tuple[list[Any], list[object]] | None = None
        self._steps = 0
        self._seen: dict[str, Tensor] = {}
        self._warn_at = _WORRYING_STREAK
        self.take_recent_norms(counts.recent_norms)

    def spread(self, devices: list[torch.device]) -> dict[torch.device, dict[str, Tensor]]:
        """Sets for these devices, to be passed to `adopt` once they are in use."""
        return {
            device: self._sets.get(device)
            or {name: total.to(device, copy=True) for name, total in self.main.items()}
            for device in devices
        }

    def adopt(self, sets: dict[torch.device, dict[str, Tensor]]) -> None:
        self._sets = sets
        self.main = next(iter(sets.values()))
        if not self.main["skip_streak"].is_cuda:
            self._seen = {}
        elif not self._seen:
            names = ("skip_streak", "skipped_steps")
            pinned = torch.zeros(len(names), dtype=torch.int64, device="cpu", pin_memory=True)
            self._seen = dict(zip(names, pinned, strict=True))
            release_after(self, pinned)

    def put(self, name: str, value: float | Tensor, dtype: torch.dtype) -> None:
        """One that only some rules have. A new name must come before the sets are spread."""
        for own in self._sets.values() or [self.main]:
            if name not in own:
                own[name] = torch.zeros((), dtype=dtype, device="cpu")
            own[name].fill_(
                value.to(own[name].device).reshape(()) if isinstance(value, Tensor) else value
            )

    def take_recent_norms(self, norms: Sequence[float] | None) -> None:
        """None forgets any that are there."""
        if norms is None and "recent_norms" not in self.main:
            return
        norms = list(norms or ())
        ring = norms + [0.0] * (_core.recent_norms - len(norms))
        for own in self._sets.values() or [self.main]:
            device = own["grad_norm"].device
            for name, value in zip(OF_SPIKES, (ring, len(norms), 0), strict=True):
                dtype = torch.float64 if value is ring else torch.int64
                with torch.inference_mode(False):
                    new = torch.tensor(value, dtype=dtype, device=device)
                    own.setdefault(name, new).copy_(new)

    def recent_norms(self) -> tuple[float, ...] | None:
        if "recent_norms" not in self.main:
            return None
        ring = self.main["recent_norms"].tolist()
        oldest = int(self.main["recent_count"]) % len(ring)
        return tuple(filter(None, ring[oldest:] + ring[:oldest]))

    def steering(self) -> dict[str, object]:
        """Those that later steps depend on."""
        of_prodigy = (name for name in ("d", "d_max", "d_numerator", "k") if name in self.main)
        numbers: dict[str, object] = {name: self.main[name].item() for name in of_prodigy}
        return numbers | {"recent_norms": self.recent_norms() or ()}

    def make_room_for_spikes(self) -> None:
        if "recent_norms" not in self.main:
            self.take_recent_norms(())

    def recent(self, name: str) -> int:
        """A count. On a GPU it is the copy that an earlier call queued, so that nothing waits."""
        if name not in self._seen:
            return int(self.main[name])
        count = int(self._seen[name])
        self._seen[name].copy_(self.main[name], non_blocking=True)
        return count

    def count_outside_skip(self) -> None:
        for own in self._sets.values() or [self.main]:
            own["skipped_steps"] += 1

    def unite(self, skipped_before: Tensor) -> None:
        """After a step in which each device has judged only its own tensors."""
        device = skipped_before.device
        each = {
            name: torch.stack([own[name].to(device) for own in self._sets.values()])
            for name in self.main
        }
        united = {
            "sum_squares": each["sum_squares"].sum(),
            "grad_norm": each["sum_squares"].sum().sqrt(),
            "skipped_steps": skipped_before + (each["skipped_steps"] - skipped_before).sum(),
            "skip_streak": each["skip_streak"].max(),
        }
        for own in self._sets.values():
            for name, total in united.items():
                own[name].copy_(total)

    def watch_streak(self) -> None:
        """Warns of a long run of skipped steps."""
        self._steps += 1
        if self._steps % _LOOK_EVERY:
            return
        streak = self.recent("skip_streak")
        if streak < _WORRYING_STREAK:
            self._warn_at = _WORRYING_STREAK
        elif streak >= self._warn_at:
            self._warn_at = 2 * streak
            warnings.warn(
                f"evenstep has skipped {streak} steps in a row, because the gradients or the "
                "learning rate hold inf or NaN, overflow or spike: the model is not training. "
                "last_skip() tells which",
                RuntimeWarning,
                stacklevel=2,
            )

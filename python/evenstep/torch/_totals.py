"""The state of an optimizer as a whole: its last norm and its skipped steps."""

import math
import warnings

import torch
from torch import Tensor

_LOOK_EVERY = 10
# A loss scale that backs off by halves crosses all of f16's range in fewer.
_WORRYING_STREAK = 50


class Totals:
    """One set of tensors for each device. All hold the same, since all decide alike."""

    def __init__(self, skipped_steps: int = 0) -> None:
        self._sets: dict[torch.device, dict[str, Tensor]] = {}
        self.main: dict[str, Tensor] = {
            "sum_squares": torch.zeros((), dtype=torch.float64, device="cpu"),
            "grad_norm": torch.full((), math.nan, dtype=torch.float64, device="cpu"),
            "skipped_steps": torch.full((), skipped_steps, dtype=torch.int64, device="cpu"),
            "skip_streak": torch.zeros((), dtype=torch.int64, device="cpu"),
        }
        self._steps = 0
        self._seen_streak: Tensor | None = None
        self._warn_at = _WORRYING_STREAK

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
        self._seen_streak = None
        if self.main["skip_streak"].is_cuda:
            self._seen_streak = torch.zeros((), dtype=torch.int64, device="cpu", pin_memory=True)

    def watch_streak(self) -> None:
        """Warns of a long run of skipped steps. On a GPU it goes by a copy that was queued some
        steps ago, and so never waits."""
        self._steps += 1
        if self._steps % _LOOK_EVERY:
            return
        if self._seen_streak is None:
            streak = int(self.main["skip_streak"])
        else:
            streak = int(self._seen_streak)
            self._seen_streak.copy_(self.main["skip_streak"], non_blocking=True)
        if streak < _WORRYING_STREAK:
            self._warn_at = _WORRYING_STREAK
        elif streak >= self._warn_at:
            self._warn_at = 2 * streak
            warnings.warn(
                f"evenstep has skipped {streak} steps in a row, because the gradients hold inf "
                "or NaN: the model is not training",
                RuntimeWarning,
                stacklevel=2,
            )

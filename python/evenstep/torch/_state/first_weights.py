"""State that starts as the weight, where the first steps had no size.

torch.distributed.checkpoint takes such a step to see the state's shapes, and the model's weights
may be loaded only afterwards. So that state starts again, unless something was loaded into it.
"""

from torch import Tensor

from evenstep.torch import _private, _schema
from evenstep.torch._types import Hyper, State


class FirstWeights:
    def __init__(self) -> None:
        self.may_come = True  # no step has had a size
        self._made: list[tuple[State, str, Tensor, int | None]] | None = None

    def forget(self) -> None:
        """Before anything reads that state."""
        for state, key, tensor, writes in self._made or ():
            if state.get(key) is tensor and _private.count_writes(tensor) == writes:
                del state[key]
            else:
                self.may_come = False
        self._made = self._made and []

    def before_step(self, hypers: list[Hyper], states: dict[Tensor, State]) -> None:
        self.forget()
        is_fresh = self.may_come and (self._made is not None or not any(states.values()))
        has_size = any(
            isinstance(each.lr, Tensor) or each.lr != 0 or each.options.get("relative_step")
            for each in hypers
        )
        self.may_come = is_fresh and not has_size

    def after_step(self, states: dict[Tensor, State]) -> None:
        self._made = [
            (state, key, state[key], _private.count_writes(state[key]))
            for state in states.values()
            for key in _schema.STARTING_AS_WEIGHT
            if key in state
        ]

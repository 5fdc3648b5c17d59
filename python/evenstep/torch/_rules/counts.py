"""Other packages count the steps of a whole group, while each parameter here has its own."""

import torch
from torch import Tensor

from evenstep.torch._state.param_state import check_count
from evenstep.torch._types import State


def _count(state: State) -> int:
    check_count(state["step"], "state_dict: a parameter's step")
    return int(state["step"])


def furthest(states: list[State]) -> State | None:
    """The state that has taken the most steps."""
    begun = [state for state in states if "step" in state]
    if not begun:
        return None
    if all(isinstance(state["step"], Tensor) for state in begun):  # one wait for a GPU, not many
        device = begun[0]["step"].device
        return begun[
            int(torch.stack([each["step"].to(device).reshape(()) for each in begun]).argmax())
        ]
    return max(begun, key=_count)


def hand_down(count: object, states: list[State], **numbers: object) -> None:
    """A loaded group's count, and the numbers that go with it. The parameters keep their own
    unless the group's has moved on, as it does in the other package."""
    if count is None:
        return
    check_count(count, "state_dict: the count of a group")
    steps = int(count)  # type: ignore[call-overload]
    begun = [state for state in states if "exp_avg_sq" in state or "exp_avg_sq_codes" in state]
    are_current = max((_count(state) for state in states if "step" in state), default=-1) == steps
    for state in begun:
        if not are_current or "step" not in state:
            state["step"] = steps
        if _count(state) == steps:
            state.update(numbers)

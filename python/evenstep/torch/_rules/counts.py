"""Other packages count the steps of a whole group, while each parameter here has its own."""

import torch
from torch import Tensor

from evenstep.torch._state.param_state import check_count
from evenstep.torch._types import Group, State

AS_WE_SAVED = "evenstep_count"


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


def sign(group: Group, key: str) -> None:
    """Notes the count that we have saved under `key`. The other packages pass the note on."""
    group[AS_WE_SAVED] = int(group[key])


def hand_down(group: Group, key: str, states: list[State], **numbers: object) -> None:
    """Takes a loaded group's count, and the numbers that go with it, to its parameters. Those keep
    their own unless another package has moved the count on."""
    count, ours = group.pop(key, None), group.pop(AS_WE_SAVED, None)
    if count is None:
        return
    check_count(count, "state_dict: the count of a group")
    has_moved_on = ours is not None and ours != int(count)
    of_group = {"step": int(count), **numbers}
    for state in states:
        if "exp_avg_sq" in state or "exp_avg_sq_codes" in state:
            state.update(of_group if has_moved_on else of_group | state)

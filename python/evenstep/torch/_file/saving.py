"""From the live state to a file."""

import json
import warnings
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from evenstep import _core, _files
from evenstep.torch._file.outline import SCALER_OPTIONS, Outlined, group_prefix, outline
from evenstep.torch._host import HostMemory
from evenstep.torch._plain import plain
from evenstep.torch._state import param_state
from evenstep.torch._types import WHOLE_OPTIMIZER_OPTIONS, Group, State

if TYPE_CHECKING:
    from evenstep.torch._optimizer import Optimizer


def _conformed(each: Outlined, state: State, host: HostMemory | None) -> State:
    if each.storage and param_state.has_begun(state, each.storage):
        param_state.check(state, each.param, each.storage, each.label, loading=False)
        return param_state.conform(state, each.param, each.storage, host=host)
    if "step" in state:
        raise ValueError(f"{each.label}: has state, but is no longer a tensor that can be trained")
    return state


def _own_numbers(groups: list[Group], defaults: Group) -> dict[str, str]:
    notes = {}
    for index, group in enumerate(groups):
        for key in group.keys() - {*defaults, "ema_decay", *WHOLE_OPTIMIZER_OPTIONS}:
            is_single = isinstance(group[key], Tensor) and group[key].numel() == 1
            value = group[key].item() if is_single else plain(group[key])
            if isinstance(key, str) and type(value) in (int, float):
                notes[group_prefix(index) + key] = json.dumps(value)
    return notes


def _with_loss_scale(totals: dict[str, Tensor], scaler: Any) -> tuple[dict[str, Tensor], Any]:
    if not (scaling := scaler and scaler.state_dict()):
        return totals, None
    added = {
        "loss_scale": torch.tensor(scaling["scale"], dtype=torch.float32, device="cpu"),
        "good_steps": torch.tensor(scaling["_growth_tracker"], device="cpu"),
    }
    return totals | added, (2.0**16, *(scaling[key] for key in SCALER_OPTIONS))


def save(optimizer: "Optimizer", path: _files.FilePath, with_weights: bool, scaler: Any) -> None:
    groups, live = optimizer.param_groups, optimizer.state
    hypers = [optimizer._hyper(group) for group in groups]
    for group, hyper in zip(groups, hypers, strict=True):
        optimizer._options.check_group(group, hyper, scheduled=True)
    host = HostMemory() if optimizer.offload else None
    left_out: set[object] = {key for key in live if not isinstance(key, Tensor)}
    descs = []
    for each in outline(groups, hypers, with_weights):
        state = _conformed(each, live.get(each.param, {}), host)
        keys = each.storage.keys if each.storage and "step" in state else ()
        descs.append(each.desc._replace(state={key: state[key] for key in keys}))
        left_out |= {key for key in state.keys() - {*keys, "code_order"} if state[key] is not None}
    if left_out:
        warnings.warn(
            f"the file leaves out the state's {sorted(map(str, left_out))}, which the step doesn't "
            "use now; state_dict keeps them",
            stacklevel=3,
        )
    for device in {desc.weight.device for desc in descs if desc.weight.is_cuda}:
        torch.cuda.synchronize(device)
    optimizer._take_totals()
    lent = (hypers, descs, *_with_loss_scale(optimizer._totals.main, scaler))
    with _files.saving(path, _own_numbers(groups, optimizer.defaults)) as lay_out:
        _core.save_lent(lent, with_weights, lay_out)

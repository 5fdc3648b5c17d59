"""A parameter together with its master or remainder, as one tensor."""

from torch import Tensor

from evenstep._dlpack import check_memory
from evenstep.torch import _schema
from evenstep.torch._distributed import shards
from evenstep.torch._host import HostMemory
from evenstep.torch._state import convert, param_state
from evenstep.torch._types import State


def read(states: dict[Tensor, State], param: Tensor) -> Tensor:
    check_memory(shards.local(param), "param")
    parts = param_state.local_state(states.get(param, {}), param, _schema.EXTRA_KEYS)
    return shards.wrap(convert.read_full_weight(parts, shards.local(param)), param, param.shape)


def write(
    states: dict[Tensor, State],
    param: Tensor,
    value: Tensor,
    storage: _schema.Storage,
    name: str,
    *,
    offload: bool,
) -> None:
    param_state.check_tensor(value, param.shape, param.dtype, "value:")
    state = states.get(param, {})
    if state or storage.extra:
        param_state.check(state, param, storage, name, loading=False)
        host = HostMemory() if offload else None
        state = states[param] = param_state.conform_at_rest(state, param, storage, host=host)
    parts = param_state.local_state(state, param, _schema.EXTRA_KEYS)
    convert.write_full_weight(parts, shards.local(param), shards.part_of(value, param))

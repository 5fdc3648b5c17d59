"""A parameter together with its master or remainder, as one tensor."""

from torch import Tensor

from evenstep._dlpack import check_memory
from evenstep.torch import _convert, _formats, _shards, _state
from evenstep.torch._types import State


def read(states: dict[Tensor, State], param: Tensor) -> Tensor:
    check_memory(_shards.local(param), "param")
    parts = _state.local_state(states.get(param, {}), param, _formats.EXTRA_KEYS)
    return _shards.wrap(_convert.read_full_weight(parts, _shards.local(param)), param, param.shape)


def write(
    states: dict[Tensor, State],
    param: Tensor,
    value: Tensor,
    storage: _formats.Storage,
    name: str,
    *,
    offload: bool,
) -> None:
    _state.check_tensor(value, param.shape, param.dtype, "value:")
    state = states.get(param, {})
    if state or storage.weights in _formats.EXTRAS:
        _state.check(state, param, storage, name, loading=False)
        state = states[param] = _state.conform_at_rest(state, param, storage, offload=offload)
    parts = _state.local_state(state, param, _formats.EXTRA_KEYS)
    _convert.write_full_weight(parts, _shards.local(param), _shards.part_of(value, param))

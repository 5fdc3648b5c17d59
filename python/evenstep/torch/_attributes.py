"""The options of an optimizer as a whole, as attributes that are checked when they are set."""

import dataclasses
import numbers
from typing import Any

from torch import Tensor

from evenstep._flags import check_flags, check_max_grad_norm, check_skip_spikes
from evenstep.torch._backward import refusals
from evenstep.torch._distributed import ranks, zero
from evenstep.torch._options import set_whole_option
from evenstep.torch._state import recent_norms
from evenstep.torch._types import Offload, Settings


class Attributes:
    _settings: Settings

    def _set_mode(self, key: str, value: Any) -> None:
        raise NotImplementedError

    @property
    def max_grad_norm(self) -> float | None:
        return self._settings.max_grad_norm

    @max_grad_norm.setter
    def max_grad_norm(self, value: float | None) -> None:
        if not isinstance(value, numbers.Real | Tensor | None):
            raise TypeError(f"max_grad_norm: must be a number or None, not {value!r}")
        check_max_grad_norm(value)
        if self._settings.step_in_backward:
            refusals.check_settings(dataclasses.replace(self._settings, max_grad_norm=value))
        set_whole_option(self, "max_grad_norm", value)

    @property
    def skip_nonfinite(self) -> bool:
        return self._settings.skip_nonfinite

    @skip_nonfinite.setter
    def skip_nonfinite(self, value: bool) -> None:
        check_flags(skip_nonfinite=value)
        set_whole_option(self, "skip_nonfinite", value)

    @property
    def skip_spikes(self) -> float | None:
        return self._settings.skip_spikes

    @skip_spikes.setter
    def skip_spikes(self, value: float | None) -> None:
        value = check_skip_spikes(value)
        refusals.check_settings(dataclasses.replace(self._settings, skip_spikes=value))
        set_whole_option(self, "skip_spikes", value)
        recent_norms.expect(getattr(self, "param_groups", []), value is not None)

    @property
    def offload(self) -> Offload:
        return self._settings.offload

    @offload.setter
    def offload(self, value: Offload) -> None:
        if isinstance(value, str) and value != "all":
            kind = TypeError if value.lower() in ("true", "false") else ValueError
            raise kind(f'offload: must be True or False, or else "all", not {value!r}')
        self._set_mode("offload", value)

    @property
    def step_in_backward(self) -> bool:
        return self._settings.step_in_backward

    @step_in_backward.setter
    def step_in_backward(self, value: bool) -> None:
        check_flags(step_in_backward=value)
        self._set_mode("step_in_backward", value)

    @property
    def unreplicated(self) -> bool:
        return self._settings.unreplicated

    @unreplicated.setter
    def unreplicated(self, value: bool) -> None:
        check_flags(unreplicated=value)
        set_whole_option(self, "unreplicated", value)

    @property
    def norm_process_group(self) -> Any:
        return self._settings.norm_process_group

    @norm_process_group.setter
    def norm_process_group(self, value: Any) -> None:
        ranks.check_group(value, "norm_process_group")
        zeros = getattr(zero.wrapper_of(self._settings), "process_group", None)
        set_whole_option(self, "norm_process_group", value or zeros)

    @property
    def workspace_limit(self) -> int:
        return self._settings.workspace_limit

    @workspace_limit.setter
    def workspace_limit(self, value: float) -> None:
        if not isinstance(value, numbers.Real):
            raise TypeError(f"workspace_limit: must be a number of bytes, not {value!r}")
        if not 0 <= value < 2**63:
            raise ValueError(f"workspace_limit: is {value}, but must lie in [0, 2**63)")
        set_whole_option(self, "workspace_limit", int(value))

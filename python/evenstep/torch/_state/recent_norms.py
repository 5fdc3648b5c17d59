"""How the norms of skip_spikes travel in a state dict: as text, in its first group.

torch.distributed.checkpoint passes on only the state and the groups. It would take a list apart,
and then load as many numbers as the optimizer had before. Of a flattened dict it loads only the
keys that the live group has, so that holds a placeholder.
"""

import json
import math

from evenstep import _core
from evenstep._saved_keys import RECENT_NORMS
from evenstep.torch._types import Group

Norms = tuple[float, ...]


def expect(groups: list[Group], is_on: bool) -> None:
    for index, group in enumerate(groups):
        group.pop(RECENT_NORMS, None)
        if is_on and index == 0:
            group[RECENT_NORMS] = None


def write(groups: list[Group], norms: Norms | None) -> None:
    expect(groups, False)
    if groups and norms is not None:
        groups[0][RECENT_NORMS] = json.dumps(norms)


def read(groups: list[Group]) -> Norms | None:
    if (
        text := next((group[RECENT_NORMS] for group in groups if group.get(RECENT_NORMS)), None)
    ) is None:
        return None
    try:
        norms = tuple(map(float, json.loads(text)))
    except (TypeError, ValueError):
        norms = (math.nan,)
    if len(norms) > _core.recent_norms or not all(map(math.isfinite, norms)):
        raise ValueError(
            f"state_dict: its {RECENT_NORMS} must be the text of at most {_core.recent_norms} "
            "finite numbers"
        )
    return norms

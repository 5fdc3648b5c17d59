"""Whether `.grad` still holds the gradients of the last step."""

import weakref

from torch import Tensor, UntypedStorage

from evenstep.torch import _private
from evenstep.torch._distributed import shards


def _writes(grad: Tensor) -> int:
    return 0 if grad.is_inference() else _private.count_writes(grad)


class GradWitness:
    """One gradient stands for all, since a look at each would slow every step. zero_grad and a
    backward pass change it too. It is known by its memory: torch can't swap a tensor that has a
    weak reference."""

    def __init__(self) -> None:
        self._noted: tuple[Tensor, weakref.ref[UntypedStorage], int] | None = None

    def note(self, updated: list[Tensor]) -> None:
        self._noted = None
        if updated and (grad := updated[0].grad) is not None:
            memory = weakref.ref(shards.local(grad).untyped_storage())
            self._noted = updated[0], memory, _writes(grad)

    def are_unchanged(self) -> bool:
        if self._noted is None:
            return False
        param, memory, writes = self._noted
        if (grad := param.grad) is None or grad.is_sparse:
            return False
        return shards.local(grad).untyped_storage() is memory() and _writes(grad) == writes

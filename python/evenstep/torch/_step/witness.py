"""Whether `.grad` still holds the gradients of the last step."""

import weakref

from torch import Tensor

from evenstep.torch import _private


def _writes(grad: Tensor) -> int:
    return 0 if grad.is_inference() else _private.count_writes(grad)


class GradWitness:
    """One gradient stands for all, since a look at each would slow every step. zero_grad and a
    backward pass change it too."""

    def __init__(self) -> None:
        self._noted: tuple[weakref.ref[Tensor], weakref.ref[Tensor], int] | None = None

    def note(self, updated: list[Tensor]) -> None:
        grad = updated[0].grad if updated else None
        self._noted = (
            None if grad is None else (weakref.ref(updated[0]), weakref.ref(grad), _writes(grad))
        )

    def are_unchanged(self) -> bool:
        if self._noted is None:
            return False
        param, grad = self._noted[0](), self._noted[1]()
        if param is None or grad is None:
            return False
        return param.grad is grad and _writes(grad) == self._noted[2]

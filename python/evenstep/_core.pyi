"""The C extension. A device is (0, 0) for the CPU, or (1, index) for a GPU of either vendor."""

from collections.abc import Callable
from typing import Any

version: str

def count_gpus() -> int: ...
def describe(device: tuple[int, int], /) -> tuple[str, str, int]: ...
def blas_name(device: tuple[int, int], /) -> str: ...
def self_test(device: tuple[int, int], /) -> None: ...
def check_group(hyper: tuple[Any, ...], scheduled: bool, /) -> None: ...
def fill(out: object, value: float, /) -> None: ...
def random(
    out: object, normal: bool, first: float, second: float, seed: int, offset: int, /
) -> None: ...
def convert(to: tuple[object, object], source: tuple[object, object], /) -> None: ...
def norm(arrays: tuple[object, ...], out: object, per_tensor: bool, /) -> None: ...
def matmul(
    a: object,
    b: object,
    out: object,
    trans_a: bool,
    trans_b: bool,
    alpha: float,
    beta: float,
    allow_tf32: bool,
    /,
) -> None: ...
def compare(
    actual: object,
    expected: object,
    mask: object,
    name: str | None,
    rtol: float,
    atol: float,
    equal_nan: bool,
    /,
) -> tuple[Any, ...]: ...

class Plan:
    """The library's optimizer on one device. It keeps no tensor alive."""

    def __init__(
        self,
        device: tuple[int, int],
        stream: int,
        hypers: list[Any],
        members: list[Any],
        totals: dict[str, Any],
        is_neg: Callable[[Any], bool],
        workspace_limit: int,
        /,
    ) -> None: ...
    def bind(
        self,
        stream: int,
        hypers: list[Any],
        options: tuple[Any, ...],
        params: tuple[object, ...],
        grads: list[Any] | None,
        updated: list[Any],
        /,
    ) -> None:
        """Takes this step's inputs, and appends the parameters with a gradient to `updated`.

        Without `grads`, each parameter has its own.
        """
    def measure(self) -> None: ...
    def apply(self, measured: bool, /) -> None: ...
    def finish(self) -> None: ...

class Watch:
    """A snapshot of what lists and dicts hold and where tensors lie. `idle` have no `.grad`.

    Each container and idle parameter must be in a root, and each tensor in a root or container.
    """

    def __init__(
        self,
        roots: list[object],
        containers: tuple[object, ...],
        tensors: tuple[object, ...],
        idle: tuple[object, ...],
        /,
    ) -> None: ...
    def unchanged(self, roots: list[object], /) -> bool: ...

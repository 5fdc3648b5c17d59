"""The accuracy check."""

from dataclasses import dataclass

from evenstep import _core
from evenstep._dlpack import Array, readable, writing
from evenstep._flags import check_flags

Index = tuple[int, ...] | None


@dataclass(frozen=True)
class Report:
    """How far `actual` is from `expected`. It is true if every element passes.

    The largest errors and `rms` leave out pairs with a NaN or an infinity. An index is None where
    there is no mismatch or no error. ULPs are those of the type with fewer digits, and `rms` is
    the root mean square difference over the largest magnitude.
    """

    ok: bool
    count: int
    mismatches: int
    first_index: Index
    first_actual: complex | None
    first_expected: complex | None
    max_abs: float
    max_abs_index: Index
    max_rel: float
    max_rel_index: Index
    max_ulp: float
    max_ulp_index: Index
    actual_nans: int
    expected_nans: int
    actual_infs: int
    expected_infs: int
    rms: float
    message: str

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return self.message


class NotCloseError(AssertionError):
    """What `assert_close` raises."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def compare(
    actual: Array,
    expected: Array,
    *,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
    mask: Array | None = None,
    name: str | None = None,
) -> Report:
    """An element passes if a == b, or if both are finite and |a - b| <= atol + rtol |b|.

    The two floating or complex types may differ. `mask`, a bool array, becomes true where an
    element passes. `name` starts the report's message.
    """
    check_flags(equal_nan=equal_nan)
    inputs = readable(actual, "actual"), readable(expected, "expected")
    with writing(mask, "mask"):
        return Report(*_core.compare(*inputs, mask, name, rtol, atol, equal_nan))


def assert_close(
    actual: Array,
    expected: Array,
    *,
    name: str | None = None,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
    mask: Array | None = None,
) -> None:
    """Raises an AssertionError that holds the `report` unless `compare` passes."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    report = compare(
        actual, expected, rtol=rtol, atol=atol, equal_nan=equal_nan, mask=mask, name=name
    )
    if not report.ok:
        raise NotCloseError(report)

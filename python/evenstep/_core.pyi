"""The C extension. A device is (0, 0) for the CPU, or (1, index) for a GPU of either vendor."""

from collections.abc import Callable
from typing import Any

from evenstep._files import Header, LayOut
from evenstep._watching import ReportPart

version: str
rules: list[tuple[str, int, bool]]  # as evs_rule_info, in the order of evs_rule
options: list[tuple[str, str | None, int, int]]  # name, range, rules, decides_state
weight_formats: list[str]
moment_formats: list[str]
int8_group_size: int
max_dims: int
max_params: int
recent_norms: int

# As evs_state_info: name, part_of, option, per, first, idle, and the tensor's type and shape.
_StateInfo = tuple[str, str, str | None, str, str | None, bool, str, list[int]]

def count_gpus() -> int: ...
def describe(device: tuple[int, int], /) -> tuple[str, str, int]: ...
def blas_name(device: tuple[int, int], /) -> str: ...
def host_bytes_available() -> int: ...
def alloc_pinned(device: tuple[int, int], size: int, /) -> int: ...
def free_pinned(device: tuple[int, int], address: int, size: int, /) -> None: ...
def self_test(device: tuple[int, int], /) -> None: ...
def check_group(hyper: tuple[Any, ...], scheduled: bool, /) -> None: ...
def describe_param(
    hyper: tuple[Any, ...],
    dtype: str,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    weights: int,
    moments: int,
    /,
) -> tuple[int, int, list[int], bool, list[int], list[int], list[_StateInfo]]: ...
def orthogonalize(
    stack: object, workspace: object, row_means: object, hyper: tuple[Any, ...], /
) -> None: ...
def orthogonalize_bytes(device: tuple[int, int], rows: int, columns: int, /) -> int: ...
def fingerprint(containers: list[object], /) -> bytes:
    """Of which objects these lists and dicts hold."""

def fill(out: object, value: float, /) -> None: ...
def random(
    out: object, normal: bool, first: float, second: float, seed: int, offset: int, /
) -> None: ...
def convert(to: tuple[object, object], source: tuple[object, object], /) -> None: ...
def move_to_mode(weight: object, z: object, beta1: float, train_mode: bool, /) -> None: ...
def norm(arrays: tuple[object, ...], out: object, per_tensor: bool, /) -> Any:
    """Returns `out`. If that is None, it returns a float, or with `per_tensor` a list of them."""

def checksum(arrays: tuple[object, ...], /) -> list[int]: ...
def find_causes(
    reason: str, grad_norm: float, limit: float, rises: list[float], /
) -> list[int]: ...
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

# Groups, parameters, totals, and a loss scale's first fields: evs_optimizer_options.
_Lent = tuple[list[Any], list[Any], dict[str, Any], tuple[float, ...] | None]
# The steps so far, and the last skip's number, reason, norm, limit and rises. The number may be 0.
_Skip = tuple[int, int, str, float, float, list[float]]
_Options = list[tuple[str, Any]]

def save_lent(lent: _Lent, with_weights: bool, lay_out: LayOut, /) -> None: ...
def check_for_lent(
    lent: _Lent, with_weights: bool, file: int, header: Header, /
) -> tuple[list[int], list[_Options]]:
    """Each parameter's number in the file, and each group's options there."""

class ArrayOptimizer:
    """The library's optimizer with state of its own. It keeps no array alive."""

    def __init__(
        self,
        hypers: list[Any],
        descs: list[Any],
        loss_scale: tuple[float, ...] | None,
        skip_spikes: float,
        /,
    ) -> None: ...
    def step(
        self, hypers: list[Any], weights: list[Any], grads: list[Any], options: tuple[Any, ...], /
    ) -> None: ...
    def save(
        self, hypers: list[Any], weights: list[Any], with_weights: bool, lay_out: LayOut, /
    ) -> None: ...
    def load(
        self, weights: list[Any], with_weights: bool, file: int, header: Header, /
    ) -> None: ...
    def set_train_mode(
        self, hypers: list[Any], weights: list[Any], train_mode: bool, /
    ) -> None: ...
    def copy_average(self, index: int, out: object, /) -> None: ...
    def grad_norms(self, weights: list[Any], grads: list[Any], /) -> list[float] | None: ...
    def read_skip(self) -> _Skip: ...
    def report(self, weights: list[Any], grads: list[Any], /) -> list[ReportPart]: ...
    def checksum(self, weights: list[Any], grads: list[Any], /) -> int: ...
    def get_group(self, index: int, /) -> _Options: ...
    def get_total(self, name: str, /) -> float: ...

class Optimizer:
    """The library's optimizer on one device. It keeps no tensor alive but `staging`."""

    def __init__(
        self,
        device: tuple[int, int],
        stream: int,
        hypers: list[Any],
        descs: list[Any],
        totals: dict[str, Any],
        is_neg: Callable[[Any], bool],
        workspace_limit: int,
        staging: object,
        skip_spikes: float,
        /,
    ) -> None: ...
    def bind(
        self,
        stream: int,
        hypers: list[Any],
        options: tuple[Any, ...],
        params: tuple[object, ...],
        grads: list[Any] | None,
        present: bytearray,
        updated: list[Any],
        /,
    ) -> None:
        """Takes this step's inputs, and appends the parameters with a gradient to `updated`.

        Without `grads`, each parameter has its own. Those of empty places, and of parameters past
        the last place, only show in `present`.
        """
    def measure(self) -> None: ...
    def set_params(self, places: list[int], descs: list[Any], /) -> None: ...
    def workspace_bytes(self) -> int: ...
    def apply(self, measured: bool, workspace: object, /) -> None: ...
    def share_sums(self) -> None:
        """From the next `bind` on, each call that applies waits for three of `pass_gap`."""
    def pass_gap(self) -> None: ...
    def finish(self) -> None: ...
    def synchronize(self) -> None: ...
    def use_stream(self, stream: int, /) -> None: ...
    def set_grad(self, place: int, grad: object, /) -> None: ...
    def collect(self, place: int, grad: object, host: object, /) -> None: ...
    def recall(self, place: int, grad: object, total: object, /) -> None: ...
    def open_step(self) -> None:
        """Begins and decides a step with no norm. skip_nonfinite then skips single tensors."""
    def apply_bucket(self, places: list[int], workspace: object, /) -> None: ...
    def end_step(self) -> None: ...
    def reads_grads(self, for_report: bool, /) -> bool: ...
    def grad_norms(self) -> list[float] | None:
        """None if they can't be told."""
    def read_skip(self) -> _Skip: ...
    def restart_journal(self, steps: int, /) -> None: ...
    def report(self) -> list[ReportPart]: ...

class Snapshot:
    """For each parameter, what its state's dict holds and where its tensors lie."""

    def __init__(self, places: int, local_name: str, /) -> None: ...
    def record(self, place: int, state: object, tensors: tuple[object, ...], /) -> None:
        """The caller keeps the parameter alive, and forgets the place if `state` may be gone."""
    def forget(self, place: int, /) -> None: ...
    def changed(self, present: bytearray, thorough: bool, /) -> list[int]:
        """Also the places that are forgotten, or are present with no tensors recorded. Where the
        tensors of an absent place lie counts only if `thorough`."""
    def changed_among(self, places: list[int], /) -> list[int]:
        """The same, if only these were there and all were present."""

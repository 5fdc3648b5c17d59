"""How arrays cross into the extension: views, flags, ownership, threads and streams."""

import contextlib
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from foreign import CUDA, ROCM, Exchanged, Exported
from libraries import every_writable_library, f32, jax_array, to_numpy
from streams import held_side_stream, hold_current_stream

import evenstep

REFUSED = (ValueError, TypeError)

WRITERS = {
    "fill": lambda out, source: evenstep.fill(out, 2),
    "uniform": lambda out, source: evenstep.uniform(out, seed=0),
    "normal": lambda out, source: evenstep.normal(out, seed=0),
    "matmul": lambda out, source: evenstep.matmul(source, source, out),
}
every_writer = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


class OldProducer:
    """Speaks DLPack as it was before version 1.0."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


VIEWS = {
    "offset": lambda matrix: matrix[1:],
    "columns": lambda matrix: matrix[:, 1:4],
    "transposed": lambda matrix: matrix.T,
    "gaps": lambda matrix: matrix[::2, 1::3],
}


@every_writable_library
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views_are_read_and_written_in_place(array, view):
    expected = f32(np.arange(35).reshape(5, 7))
    whole = array(expected)
    assert evenstep.norm(view(whole)) == pytest.approx(np.linalg.norm(view(expected)))
    evenstep.uniform(view(whole), seed=0)
    view(expected)[...] = evenstep.uniform(np.empty(view(expected).shape, np.float32), seed=0)
    np.testing.assert_array_equal(to_numpy(whole), expected)


def test_negative_strides():
    assert evenstep.compare(np.arange(5.0)[::-1], np.array([4.0, 3, 2, 1, 0])).ok


def test_a_broadcast_tensor_is_read_but_not_written(device):
    broadcast = torch.ones(1, device=device).expand(9)
    assert evenstep.norm(broadcast) == 3
    with pytest.raises(ValueError, match="overlap"):
        evenstep.uniform(broadcast, seed=0)


def test_a_producer_of_old_dlpack_is_read():
    assert evenstep.norm(OldProducer(f32([3, 4]))) == 5


@every_writer
def test_a_read_only_array_is_read_but_not_written(write):
    frozen = np.ones((2, 2))
    frozen.flags.writeable = False
    assert evenstep.norm(frozen) == 2
    with pytest.raises(ValueError, match=r"read.only"):
        write(frozen, np.ones((2, 2)))
    assert (frozen == 1).all()


def test_a_read_only_mask_is_refused():
    mask = np.frombuffer(bytes(2), bool)
    with pytest.raises(ValueError, match=r"read.only"):
        evenstep.compare(np.ones(2), np.ones(2), mask=mask)
    assert not mask.any()


def test_jax_arrays_stay_immutable():
    immutable = jax_array(f32([1, 1]))
    with pytest.raises(REFUSED):
        evenstep.fill(immutable, 2)
    assert immutable.tolist() == [1, 1]


# These views only carry a flag, which DLPack drops: their memory holds other values.
LAZY_VIEWS = {"conjugated": torch.conj, "negated": lambda tensor: tensor.conj().imag}


@pytest.mark.parametrize("view", LAZY_VIEWS.values(), ids=LAZY_VIEWS)
def test_a_lazy_view_is_read_as_its_values(device, view):
    lazy = view(torch.randn(5, dtype=torch.complex64, device=device))
    assert evenstep.compare(lazy, lazy.resolve_conj().resolve_neg()).ok


def test_a_negated_view_is_not_written(device):
    tensor = torch.zeros(5, dtype=torch.complex64, device=device)
    with pytest.raises(ValueError, match="neg"):
        evenstep.fill(tensor.conj().imag, 1)
    assert (tensor == 0).all()


def test_tensors_that_require_grad_are_read(device):
    leaf = torch.nn.Parameter(torch.tensor([3.0, 4.0], device=device))
    assert evenstep.norm([leaf, 2 * leaf], per_tensor=True) == [5, 10]


def test_a_parameter_can_be_initialised(device):
    param = torch.nn.Parameter(torch.zeros(3, device=device))
    with torch.no_grad():
        assert evenstep.fill(param, 2) is param
    assert param.tolist() == [2, 2, 2]


def test_inference_tensors_have_no_version_to_raise(device):
    with torch.inference_mode():
        assert evenstep.fill(torch.zeros(2, device=device), 2).tolist() == [2, 2]


@every_writer
def test_autograd_notices_a_write(device, write):
    out, source = torch.ones(2, 2, device=device), torch.ones(2, 2, device=device)
    loss = (out * torch.ones_like(out, requires_grad=True)).sum()
    write(out, source)
    assert source._version == 0
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_only_the_mask_of_a_comparison_gets_a_new_version(device):
    values, mask = torch.ones(2, device=device), torch.zeros(2, dtype=torch.bool, device=device)
    evenstep.compare(values, values, mask=mask)
    assert values._version == 0 < mask._version


UNUSABLE = {
    "none": lambda: None,
    "text": lambda: "weights",
    "list of numbers": lambda: [1.0, 2.0],
    "objects": lambda: np.array([None]),
    "swapped bytes": lambda: np.ones(2, np.dtype(np.float32).newbyteorder()),
    "misaligned": lambda: np.zeros(9, np.uint8)[1:].view(np.float32),
    "nine dimensions": lambda: np.ones((2,) * 9),
    "float8": lambda: torch.zeros(2, dtype=torch.float8_e4m3fn),
    "sparse": lambda: torch.eye(2).to_sparse(),
    "meta": lambda: torch.ones(2, device="meta"),
}


@pytest.mark.parametrize("make", UNUSABLE.values(), ids=UNUSABLE)
def test_unusable_arrays_are_refused(make):
    with pytest.raises(REFUSED):
        evenstep.norm(make())
    with pytest.raises(REFUSED):
        evenstep.fill(make(), 1)


@pytest.mark.parametrize("producer", [Exported, Exchanged])
def test_an_array_of_the_other_vendor_is_refused(producer):
    place, name = (CUDA, "CUDA") if torch.version.hip else (ROCM, "ROCm")
    with pytest.raises(ValueError, match=f"^out: is on a {name} device, but .* built without"):
        evenstep.fill(producer(np.ones(2), place), 2)


@pytest.mark.cuda
def test_a_product_across_devices_is_refused():
    with pytest.raises(REFUSED):
        evenstep.matmul(torch.ones(2, 2), torch.ones(2, 2).cuda(), torch.ones(2, 2).cuda())


@every_writable_library
def test_calls_keep_no_reference(array):
    source, out, row = array(f32(np.eye(2))), array(f32(np.eye(2))), array(f32([1, 2, 3]))
    counts = [sys.getrefcount(each) for each in (source, out, row)]
    for write in WRITERS.values():
        write(out, source)
    evenstep.norm([source, out], per_tensor=True)
    evenstep.compare(source, out)
    for failing in (row, None):
        with contextlib.suppress(*REFUSED):
            evenstep.matmul(source, failing, out)
        with contextlib.suppress(*REFUSED):
            evenstep.norm([source, out, failing])
    del failing
    assert [sys.getrefcount(each) for each in (source, out, row)] == counts


def test_a_tensor_is_freed_after_a_call():
    # PyTorch's DLPack export holds the C++ tensor, which Python's reference count doesn't show.
    memory = np.ones(4)
    alive = weakref.ref(memory)
    evenstep.norm(evenstep.fill(torch.from_numpy(memory), 2))
    del memory
    assert alive() is None


def test_results_leak_no_objects():
    actual, expected = np.arange(3.0), np.ones(3)

    def blocks_after_many_calls():
        for _ in range(5000):
            evenstep.compare(actual, expected)
            evenstep.norm([actual, expected], per_tensor=True)
        return sys.getallocatedblocks()

    warmed_up = blocks_after_many_calls()  # fills the interpreter's free lists
    assert blocks_after_many_calls() - warmed_up < 2500


def test_threads_get_their_own_results(device):
    def work(seed):
        values = torch.empty(40_000, device=device)
        return [evenstep.norm(evenstep.normal(values, seed=seed, offset=i)) for i in range(10)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [work(seed) for seed in range(8)]


@pytest.mark.cuda
@every_writer
def test_writes_follow_torchs_current_stream(write):
    source, out = torch.ones(2, 2, device="cuda"), torch.zeros(2, 2, device="cuda")
    expected = write(torch.empty_like(out), source)
    with held_side_stream():
        out.zero_()
        write(out, source)
    assert torch.equal(out, expected)


@pytest.mark.cuda
def test_reads_follow_torchs_current_stream():
    values = torch.zeros(9, device="cuda")
    assert evenstep.norm(values) == 0
    with held_side_stream():
        values.fill_(1)
        assert evenstep.norm(values) == 3


@pytest.mark.cuda
@pytest.mark.parametrize("held", ["side", "default"])
def test_calls_are_ordered_with_cupys_current_stream(held):
    cupy = pytest.importorskip("cupy")
    values, side = cupy.zeros(2, cupy.float32), torch.cuda.Stream()
    torch.cuda.synchronize()

    def write_between_cupys_calls(value):
        values.fill(0)
        return (2 * evenstep.fill(values, value)).tolist()

    with cupy.cuda.ExternalStream(side.cuda_stream):
        write_between_cupys_calls(1)  # compiling CuPy's kernels would outlast the hold
        with torch.cuda.stream(torch.cuda.default_stream() if held == "default" else side):
            hold_current_stream()
        assert write_between_cupys_calls(3) == [6, 6]

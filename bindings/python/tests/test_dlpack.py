"""Other libraries' tensors on the GPU."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import needs_gpu

import graphshot
from graphshot import BadInputError

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
pytestmark = needs_gpu

X = np.array([[-1, 0], [1, 2]], np.float32)
Y = [[0, 1], [3, 5]]
# Long enough that work on another stream would overtake it.
DELAY_CYCLES = 100_000_000


@pytest.fixture
def session(affine):
    return graphshot.compile(affine, dims={"N": 2}, device="cuda")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["torch", "cupy", "jax.numpy"])
def upload(request):
    library = pytest.importorskip(request.param)
    return (lambda x: library.tensor(x).cuda()) if request.param == "torch" else library.asarray


class Stranger:
    """An array of a library that graphshot knows only through DLPack."""

    def __init__(self, array):
        self.array, self.shape = array, array.shape

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_results_are_the_callers_own_arrays(session, upload):
    x = upload(X)
    results = [session.run(["y"], {"x": x + step})[0] for step in range(300)]
    assert isinstance(results[0], type(x)) and results[0].__dlpack_device__() == (2, 0)
    assert [y.tolist() for y in results] == [
        np.maximum(2 * (X + n) + 1, 0).tolist() for n in range(300)
    ]


def test_an_input_is_converted_or_named(session, upload, lookup):
    shifted = upload(np.append(np.float32(9), X))[1:].reshape(2, 2)
    for x in (upload(X.T.copy()).T, upload(X.astype(np.int32)), shifted):
        assert session.run(["y"], {"x": x})[0].tolist() == Y
    with pytest.raises(BadInputError, match="the input `x` must be float32"):
        session.run(None, {"x": upload(np.full((2, 2), 2**24 + 1, np.int32))})
    with pytest.raises(BadInputError, match="the input `x` has the shape"):
        session.run(None, {"x": upload(X.ravel())})
    with pytest.raises(BadInputError, match="`i` is on cuda:0, and the session on cpu"):
        graphshot.compile(lookup, dims={"N": 1}, device="cpu").run(None, {"i": upload([1])})


def test_a_sparse_tensor_is_made_dense(session, torch):
    x = torch.tensor(X).cuda()
    for form in (x.to_sparse(), x, x.to_sparse()):
        assert session.run(["y"], {"x": form})[0].tolist() == Y


def test_bad_data_fails_its_own_call(lookup, upload):
    session = graphshot.compile(lookup, dims={"N": 1}, device="cuda")
    with pytest.raises(BadInputError, match="range"):
        session.run(None, {"i": upload(np.array([3], np.int32))})
    assert session.run(None, {"i": upload(np.array([2], np.int32))})[0].tolist() == [30]


def test_wide_results_keep_their_bits(write, upload):
    path = write("graph g(x: i32[1]) -> (y = cast(x, i64) * 4294967296) {}")
    [y] = graphshot.compile(path).run(None, {"x": upload(np.array([3], np.int32))})
    assert y.tolist() == [3 << 32]


def test_host_and_gpu_inputs_mix(write, upload, torch):
    session = graphshot.compile(write("graph g(a: f32[2, 2], b: f32[2, 2]) -> (y = a - 2 * b) {}"))
    for other in (X, torch.tensor(X), torch.tensor(X).cuda()):
        assert session.run(None, {"a": other, "b": upload(X)})[0].tolist() == (-X).tolist()
    assert session.run(None, {"a": X, "b": X})[0].tolist() == (-X).tolist()


def test_work_is_ordered_on_torchs_stream_and_nothing_is_copied(session, torch):
    x, new = torch.zeros(2, 2, device="cuda"), torch.tensor(X).cuda()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY_CYCLES)
        x.copy_(new)
        before = torch.cuda.memory_stats()["allocation.all.allocated"]
        y, _ = session.run(None, {"x": x})
        assert torch.cuda.memory_stats()["allocation.all.allocated"] == before + 2
        x.zero_()
        assert y.tolist() == Y


def test_work_is_ordered_on_cupys_stream(session, torch):
    cupy = pytest.importorskip("cupy")
    x, new = cupy.zeros((2, 2), np.float32), cupy.asarray(X)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(DELAY_CYCLES)
        x[...] = new
        y, _ = session.run(None, {"x": x})
        x.fill(0)
        assert y.tolist() == Y


def test_threads_on_their_own_streams_share_a_session(session, torch):
    def call(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.full((2, 2), float(number), device="cuda")
            return session.run(["total"], {"x": x})[0].item()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, range(400))) == [4 * number for number in range(400)]


def test_any_library_that_speaks_dlpack_is_served(session, torch):
    x = torch.tensor(X).cuda()
    [y] = session.run(["y"], {"x": Stranger(x)})
    assert isinstance(y, graphshot.DeviceArray) and torch.from_dlpack(y).tolist() == Y
    assert session.run(["total"], {"x": y})[0].shape == (1, 1)
    for wrong, message in ((x.T, "`x` is not contiguous"), (x.double(), "`x` must be f32")):
        with pytest.raises(BadInputError, match=message):
            session.run(None, {"x": Stranger(wrong)})

"""Sessions on host arrays, on the interpreter and on a GPU if there is one."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import needs_gpu
from numpy.testing import assert_array_equal

import graphshot
from graphshot import BadInputError

X = np.array([[-1, 0], [1, 2]], np.float32)
Y = np.array([[0, 1], [3, 5]], np.float32)


@pytest.fixture
def session(affine, device):
    return graphshot.compile(affine, dims={"N": [2, 1]}, device=device)


def without_gpu(*arguments):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )


def test_it_runs_as_onnxruntime_does(session):
    y, total = session.run(None, {"x": X})
    assert_array_equal(y, Y, strict=True)
    assert total.tolist() == [[2]]
    assert [out.shape for out in session.run(["total", "y"], {"x": X[:1]})] == [(1, 1), (1, 2)]
    [port] = session.get_inputs()
    assert (port.name, port.type, port.shape) == ("x", "tensor(float)", (2, 2))
    assert [port.name for port in session.get_outputs()] == ["y", "total"]


def test_an_onnx_model_runs(tmp_path, device):
    onnx = pytest.importorskip("onnx")
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    model = onnx.parser.parse_model(header + "g (float[N, 2] x) => (float[N, 2] y) {y = Neg(x)}")
    onnx.save(model, tmp_path / "neg.onnx")
    session = graphshot.compile(tmp_path / "neg.onnx", shapes={"x": (2, 2)}, device=device)
    assert_array_equal(session.run(None, {"x": X})[0], -X)


def test_results_belong_to_the_caller(write, device):
    session = graphshot.compile(write("graph g(x: f32[2, 2]) -> (same = x) {}"), device=device)
    x = X.copy()
    [first] = session.run(None, {"x": x})
    x += 1
    session.run(None, {"x": x})
    assert_array_equal(first, X)
    assert first.flags.writeable


@pytest.mark.parametrize("shape", [[], [0, 3], [3]])
@pytest.mark.parametrize(
    "dtype",
    ["f64", "f32", "f16", "bf16", "i64", "i32", "i16", "i8", "u64", "u32", "u16", "u8", "bool"],
)
def test_every_type_passes_through(write, device, dtype, shape):
    path = write(f"graph g(x: {dtype}{shape}) -> (y = max(x, x)) {{}}")
    session = graphshot.compile(path, device=device)
    [port] = session.get_inputs()
    x = np.resize([3, 0, 1], shape).astype(port.dtype.replace("bfloat16", "float32"))
    assert_array_equal(session.run(None, {"x": x})[0], x, strict=True)


@pytest.mark.parametrize(
    "x",
    [
        X.astype(np.float64),
        X.astype(np.int16),
        X.astype(">f4"),
        np.asfortranarray(X),
        X[::-1].copy()[::-1],
        np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 2),
        X.tolist(),
    ],
)
def test_an_input_is_converted_where_that_loses_nothing(session, x):
    assert_array_equal(session.run(["y"], {"x": x})[0], Y, strict=True)


def test_python_s_floats_are_rounded_to_bf16(write):
    session = graphshot.compile(write("graph g(x: bf16[5]) -> (y = x) {}"), device="cpu")
    [y] = session.run(None, {"x": [0.1, 1 + 2**-8, -1 - 3 * 2**-8, np.inf, np.nan]})
    assert_array_equal(y, [0.10009765625, 1, -1 - 2**-6, np.inf, np.nan])


def test_a_sparse_matrix_stands_in_for_a_file(write, device):
    sparse = pytest.importorskip("scipy.sparse")
    path = write('graph g(x: f64[3]) -> (y = sparse_matmul(sparse("a"), x)) {}')
    dense = np.array([[0, 2, 0], [1, 0, 3]])
    for matrix in (sparse.csr_array(dense / 1), sparse.lil_matrix(dense)):
        session = graphshot.compile(path, matrices={"a": matrix}, device=device)
        assert session.run(None, {"x": [1, 10, 100]})[0].tolist() == [20, 301]
    for matrices, message in (({"b": matrix}, 'no matrix "b"'), ({"a": dense}, '"a" must be')):
        with pytest.raises(BadInputError, match=message):
            graphshot.compile(path, matrices=matrices, device=device)


def test_an_edge_list_s_dropped_weights_are_a_warning(write, device):
    path = write('graph g(x: f64[2]) -> (y = sparse_matmul(sparse("links.csv"), x)) {}')
    (path.parent / "links.csv").write_text("weight,target,source\n0.5,1,0\n")
    with pytest.warns(UserWarning, match="links.csv: column `weight` is ignored"):
        session = graphshot.compile(path, device=device)
    assert session.run(None, {"x": [1, 10]})[0].tolist() == [10, 0]


def test_a_sparse_input_is_made_dense(session):
    sparse = pytest.importorskip("scipy.sparse")
    for kind in (sparse.csr_array, sparse.coo_matrix):
        assert_array_equal(session.run(["y"], {"x": kind(X)})[0], Y, strict=True)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("f32", np.float64(0.1)),
        ("f32", np.int64(2**24 + 1)),
        ("f16", np.float32(1e5)),
        ("bf16", np.float32(1.001)),
        ("i32", np.int64(2**31)),
        ("i32", np.float16("-inf")),
        ("f16", np.int32(-(2**31))),
        ("i64", np.float32("nan")),
        ("i64", np.uint64(2**63)),
        ("u8", np.int8(-1)),
        ("bool", np.int64(2)),
        ("f32", np.complex64(1)),
        ("f32", "1"),
        ("f32", None),
        ("f32", [[1], [1, 2]]),
    ],
)
def test_a_lossy_conversion_names_the_input(write, dtype, value):
    path = write(f"graph g(level: {dtype}[]) -> (y = level) {{}}")
    with pytest.raises(BadInputError, match="the input `level`"):
        graphshot.compile(path, device="cpu").run(None, {"level": value})


@pytest.mark.parametrize(
    ("outputs", "feed", "message"),
    [
        (None, {}, "`x` is missing"),
        (None, {"z": X}, "no input `z`"),
        (None, {"x": X, "z": X}, "no input `z`"),
        (None, {"x": X.ravel()}, r"`x` has the shape \[4\].*\[2, 2\].*\[1, 2\]"),
        (["z"], {"x": X}, "no output `z`"),
    ],
)
def test_a_bad_call_says_what_is_wrong(session, outputs, feed, message):
    with pytest.raises(BadInputError, match=message):
        session.run(outputs, feed)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "N"),
        ({"dims": {"N": -1}}, "`N`"),
        ({"dims": {"N": 1.5}}, "`N`"),
        ({"dims": {"N": 1}, "precision": "f8"}, "f8"),
        ({"dims": {"N": 1}, "arch": "sm_1"}, "sm_1"),
        ({"dims": {"N": 1}, "cut": "nowhere"}, "nowhere"),
        ({"dims": {"N": 1}, "set": {"nowhere": True}}, "--set nowhere"),
        ({"dims": {"N": 1}, "set": {"x": "one"}}, "numbers for `x`"),
        ({"dims": {"N": 1}, "keep_f32": "nowhere"}, "nowhere"),
        ({"dims": {"N": 1}, "tuning": "absent.tuning"}, "absent.tuning"),
        ({"dims": {"N": 1}, "device": "tpu"}, "tpu"),
    ],
)
def test_a_bad_option_is_named(affine, options, message):
    with pytest.raises(BadInputError, match=message):
        graphshot.compile(affine, **{"device": "cpu"} | options)


def test_bad_data_fails_only_its_call(lookup, device):
    session = graphshot.compile(lookup, dims={"N": 1}, device=device)
    with pytest.raises(BadInputError, match="range"):
        session.run(None, {"i": [3]})
    assert session.run(None, {"i": [2]})[0].tolist() == [30]


def test_state_lasts_from_one_run_to_the_next(write, device):
    path = write("graph g(total: f32[2], step: f32[]) -> (old = total, new = total + step) {}")
    session = graphshot.compile(path, states={"total": "new"}, scalars="step", device=device)
    assert [session.run(None, {"step": 2})[0].tolist() for _ in range(2)] == [[0, 0], [2, 2]]
    start = np.array([5, 6], np.float32)
    session.set_state("total", start)
    start[0] = 0
    session.run(None, {"step": 1})
    assert session.get_state("total").tolist() == [6, 7]
    with pytest.raises(BadInputError, match="total"):
        session.set_state("total", [[1, 2]])


def test_a_pattern_pairs_states(write, device):
    path = write("graph g(in_a: f32[], in_b: f32[], x: f32[]) -> (out_b = x, out_a = -x, y = x) {}")
    session = graphshot.compile(path, states={"in*": "out*"}, device=device)
    session.run(None, {"x": 2})
    assert [session.get_state(name).item() for name in ("in_a", "in_b")] == [-2, 2]


def test_threads_share_a_session(session):
    def call(number):
        return session.run(["total"], {"x": np.full((1 + number % 2, 2), number)})[0].item()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, range(400))) == [n * (2 + n % 2 * 2) for n in range(400)]


def test_the_gil_is_released(write):
    """With switching off, the other thread can only run while this one has let the GIL go."""
    path = write("graph g(x: f32[]) -> (y = sum(sin(x + random(f32[256, 256])))) {}")
    session, x = graphshot.compile(path, device="cpu"), np.zeros((), np.float32)
    wake, has_run = threading.Event(), []
    other = threading.Thread(target=lambda: has_run.append(wake.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        wake.set()
        assert any(session.run(None, {"x": x}) and has_run for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_with_no_gpu_a_model_is_interpreted_and_a_plan_is_refused(affine, tmp_path):
    script = """
import sys, graphshot
session = graphshot.compile(sys.argv[1], dims={"N": 1}, arch="sm_80")
print(session.device, session.run(["y"], {"x": [[1, 2]]})[0].tolist())
session.save(sys.argv[2])
graphshot.load(sys.argv[2])
"""
    said = without_gpu("-c", script, affine, tmp_path / "affine.shot")
    assert said.stdout == "cpu [[3.0, 5.0]]\n"
    assert "InterpreterWarning: running on the CPU's interpreter" in said.stderr
    assert "graphshot.MachineError" in said.stderr
    assert "for sm_80" in without_gpu("-m", "graphshot", "inspect", tmp_path / "affine.shot").stdout


def test_a_damaged_plan_is_refused(affine):
    with pytest.raises(BadInputError, match=affine.name):
        graphshot.load(affine)


@needs_gpu
def test_a_saved_plan_loads(affine, tmp_path):
    graphshot.compile(affine, dims={"N": [1, 2]}, device="cpu").save(tmp_path / "affine.shot")
    session = graphshot.load(tmp_path / "affine.shot")
    assert (session.device, len(session.family)) == ("cuda:0", 2)
    assert_array_equal(session.run(["y"], {"x": X})[0], Y)


def test_the_command_keeps_its_exit_status(affine):
    assert without_gpu("-m", "graphshot", "run", affine, "--dim", "N=1").returncode == 0
    assert without_gpu("-m", "graphshot", "run", affine).returncode == 2
    assert "Usage: graphshot" in without_gpu("-m", "graphshot", "--help").stdout

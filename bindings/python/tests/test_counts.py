"""Sizes that are known only at run time: ranges and bounds."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

import graphshot

onnx = pytest.importorskip("onnx")

pytestmark = [
    pytest.mark.filterwarnings("error:graphshot leaves"),
    pytest.mark.filterwarnings("ignore::graphshot.InterpreterWarning"),
]

Writer = Callable[[str], Path]
POSITIVE = """(float[N, S] x) => (float mean, float kept) <float zero = {0}, int64[1] all = {-1}> {
    mean = ReduceMean<axes = [1], keepdims = 0>(x)
    flat = Reshape(x, all) is_kept = Greater(flat, zero) kept = Compress(flat, is_kept) }"""


@pytest.fixture
def model(tmp_path: Path) -> Writer:
    def write(text: str) -> Path:
        parsed = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 17]> main {text}')
        onnx.save(parsed, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return write


def test_results_have_their_real_shapes(model: Writer, device: str) -> None:
    ranges = {"N": (1, 3), "S": (2, 9)}
    session = graphshot.compile(
        model(POSITIVE), ranges=ranges, capacities={"N": [], "S": [4]}, device=device
    )
    assert [port.name for port in session.get_inputs()] == ["x"]
    for shape in [(3, 9), (1, 2), (2, 5), (3, 4)]:
        x = np.random.default_rng(shape).standard_normal(shape, np.float32)
        mean, kept = session.run(None, {"x": x})
        np.testing.assert_allclose(mean, x.mean(1), atol=1e-6, strict=True)
        np.testing.assert_array_equal(kept, x[x > 0], strict=True)
    assert session.run(["kept"], {"x": -np.ones((1, 2), np.float32)})[0].shape == (0,)
    for shape in [(4, 2), (1, 1), (1, 10), (2,)]:
        with pytest.raises(graphshot.BadInputError, match=r"x.*f32\[1\.\.3, 2\.\.9\]"):
            session.run(None, {"x": np.ones(shape, np.float32)})


def test_tensors_on_the_gpu_have_their_real_shapes(model: Writer, device: str) -> None:
    torch = pytest.importorskip("torch")
    session = graphshot.compile(model(POSITIVE), dims={"N": 2}, ranges={"S": (5, 8)}, device=device)
    for length in (8, 5):
        x = torch.randn(2, length, device=device)
        mean, kept = map(torch.as_tensor, session.run(None, {"x": x}))
        torch.testing.assert_close((mean, kept), (x.mean(1), x[x > 0]))


def test_going_over_a_bound_names_the_tensor(model: Writer, device: str) -> None:
    session = graphshot.compile(
        model(POSITIVE), dims={"N": 1, "S": 4}, bounds={"kept": 2}, device=device
    )
    with pytest.raises(graphshot.BadInputError, match="`kept` needs more than its bound of 2"):
        session.run(None, {"x": [[1.0, 2.0, -3.0, 4.0]]})
    assert session.run(None, {"x": [[1.0, -2.0, -3.0, 4.0]]})[1].tolist() == [1, 4]


def test_paired_sizes_and_bad_ranges(model: Writer) -> None:
    path, dims = model(POSITIVE), {"N": [1, 2], "S": [4, 3]}
    session = graphshot.compile(path, dims=dims, pair=[["N", "S"]], device="cpu")
    assert session.run(None, {"x": np.ones((2, 3), np.float32)})[0].tolist() == [1, 1]
    with pytest.raises(graphshot.BadInputError):
        session.run(None, {"x": np.ones((2, 4), np.float32)})
    for ends in [(5, 2), (1, 2, 3), range(1, 3), (-1, 2)]:
        with pytest.raises(graphshot.BadInputError, match="S"):
            graphshot.compile(path, dims={"N": 1}, ranges={"S": ends}, device="cpu")


@pytest.mark.parametrize("dtype", ["int16", "uint16", "uint32", "uint64"])
def test_each_integer_type_passes_whole(model: Writer, device: str, dtype: str) -> None:
    path = model(f"({dtype}[2] x) => ({dtype} y) {{ y = Identity(x) }}")
    x = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    [y] = graphshot.compile(path, device=device).run(None, {"x": x})
    np.testing.assert_array_equal(y, x, strict=True)


def test_inspect_gives_a_model_s_ranges_and_hides_their_ports(model: Writer) -> None:
    flags = ["--dim=N=2", "--dim=S=5..8", "--capacities=S=8"]
    command = [sys.executable, "-m", "graphshot", "inspect", model(POSITIVE), *flags]
    said = subprocess.check_output(command, text=True)
    assert "x: f32[2, 5..8]\n" in said and "f32[..16]\n" in said

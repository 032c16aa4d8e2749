"""New weights for an ONNX model: through a session, and through the command."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from safetensors.numpy import save_file

import graphshot
from graphshot import BadInputError

MODEL = """<ir_version: 8, opset_import: ["": 17]>
network (float[1, 4, 4, 4] x) => (float[1, 8, 8, 8] y) {
  c = Conv<pads = [1, 1, 1, 1]>(x, filter)
  n = BatchNormalization(c, gain, shift, mean, variance)
  p = Pow(n, exponent)
  y = Resize(p, , scales)
}"""
X = {"x": np.random.default_rng(0).normal(size=(1, 4, 4, 4)).astype("f4")}


def weights(seed):
    rng = np.random.default_rng(seed)
    vectors = {name: 1 + seed * rng.random(8) for name in ("gain", "shift", "mean", "variance")}
    others = {"filter": rng.normal(size=(8, 4, 3, 3)), "exponent": 2, "scales": [1, 1, 2, 2]}
    return {name: np.array(x, "f4") for name, x in (vectors | others | {"spare": seed}).items()}


@pytest.fixture
def save(tmp_path):
    def save(name, tensors):
        model = onnx.parser.parse_model(MODEL)
        model.graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in tensors.items())
        onnx.save(model, tmp_path / name)
        return tmp_path / name

    return save


def test_a_session_takes_arrays_or_a_file(save, device):
    session = graphshot.compile(save("old.onnx", weights(0)), refittable=True, device=device)
    assert [x.name for x in session.get_weights()] == [
        "filter",
        "gain",
        "mean",
        "shift",
        "variance",
    ]

    def agrees_with(tensors):
        [fresh] = graphshot.compile(save("fresh.onnx", tensors), device=device).run(None, X)
        np.testing.assert_array_equal(session.run(None, X)[0], fresh)

    session.refit(save("new.onnx", weights(1)))
    agrees_with(weights(1))
    part = {"gain": weights(2)["gain"]}
    session.refit(part)
    agrees_with(weights(1) | part)

    refusals = {
        "no weight `gian`": {"gian": np.ones(8, "f4")},
        r"`shift` is f32\[8\], not f32\[9\]": {"shift": np.ones(9, "f4")},
        "`shift` overflows f32": {"shift": np.full(8, 1e300)},
        "`exponent` is built into": {"exponent": np.float32(3)},
        "`scales` is built into": {"scales": np.array([1, 1, 4, 4], "f4")},
    }
    for words, wrong in refusals.items():
        with pytest.raises(BadInputError, match=words):
            session.refit({"mean": np.zeros(8, "f4")} | wrong)
    agrees_with(weights(1) | part)
    with pytest.raises(BadInputError, match="refittable"):
        graphshot.compile(save("old.onnx", weights(0)), device=device).refit(part)


def test_floats_of_any_width_and_a_batch_norm_s_counter_are_taken(save, device):
    session = graphshot.compile(save("old.onnx", weights(0)), refittable=True, device=device)
    gain = np.linspace(0.3, 1, 8)
    session.refit({"gain": gain, "norm.num_batches_tracked": np.int64(7)})
    fresh = save("fresh.onnx", weights(0) | {"gain": gain.astype("f4")})
    expected = graphshot.compile(fresh, refittable=True, device=device).run(None, X)
    np.testing.assert_array_equal(session.run(None, X), expected)


@pytest.fixture
def export(tmp_path):
    """Writes `y = x * a + b`. With no `b`, that is `a` or its copy, as exporters merge equal weights."""

    def export(name, a, b=None, second="b"):
        copy = "b = Identity(a)" if b is None and second == "b" else ""
        model = onnx.parser.parse_model(
            f"""<ir_version: 8, opset_import: ["": 17]>
            affine (float[16] x) => (float[16] y) {{ {copy} p = Mul(x, a) y = Add(p, {second}) }}"""
        )
        given = {name: np.full(16, x, "f4") for name, x in {"a": a, "b": b}.items() if x}
        model.graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in given.items())
        onnx.save(model, tmp_path / name)
        return tmp_path / name

    return export


def test_a_copy_follows_its_original_until_it_has_values_of_its_own(export, device):
    session = graphshot.compile(export("equal.onnx", 1), refittable=True, device=device)
    assert [x.name for x in session.get_weights()] == ["a", "b"]
    for new, y in [
        ({"a": np.full(16, 2, "f4")}, 22),
        (export("still.onnx", 3), 33),
        ({"a": np.full(16, 4, "f4")}, 44),
        (export("apart.onnx", 5, 6), 56),
        ({"a": np.full(16, 7, "f4")}, 76),
        (export("again.onnx", 8), 88),
    ]:
        session.refit(new)
        assert (session.run(None, {"x": np.full(16, 10, "f4")})[0] == y).all()


def test_an_onnx_file_that_lacks_a_weight_gives_a_notice(export, device, tmp_path):
    session = graphshot.compile(export("apart.onnx", 1, 2), refittable=True, device=device)
    session.save(plan := tmp_path / "apart.shot")
    merged, words = export("merged.onnx", 3, second="a"), "keep their old values: `b`"
    with pytest.warns(UserWarning, match=words):
        session.refit(merged)
    command = [sys.executable, "-m", "graphshot", "refit", plan, merged, "-o", plan]
    assert words in subprocess.run(command, capture_output=True, text=True, check=True).stderr


def test_every_size_of_a_range_takes_the_new_weights(save, device):
    def compiled(seed, **options):
        model = onnx.load(path := save(f"{seed}.onnx", weights(seed)))
        model.graph.input[0].type.tensor_type.shape.dim[3].dim_param = "W"
        onnx.save(model, path)
        return graphshot.compile(path, device=device, **options)

    session = compiled(0, ranges={"W": (1, 4)}, capacities={"W": [2]}, refittable=True)
    session.refit(weights(1))
    for width in (1, 3, 4):
        x = {"x": X["x"][..., :width]}
        expected = compiled(1, dims={"W": width}).run(None, x)
        np.testing.assert_allclose(session.run(None, x), expected, rtol=1e-4, atol=1e-4)


def test_the_command_gives_the_plan_of_the_new_weights_with_no_nvrtc(save, tmp_path, monkeypatch):
    def command(line, status=0):
        words = [sys.executable, "-m", "graphshot", *line.split()]
        said = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert said.returncode == status, said.stderr
        return said.stdout + said.stderr

    new = weights(1) | {"spare": weights(0)["spare"]}
    for name, tensors in {"old": weights(0), "new": new}.items():
        save(f"{name}.onnx", tensors)
        command(f"compile {name}.onnx --refittable --precision f16 --arch sm_90a,sm_80")
    monkeypatch.setenv("GRAPHSHOT_NVRTC", "absent")
    fresh = (tmp_path / "new.shot").read_bytes()
    assert "replaced 5 of 5 weights" in command("refit old.shot new.onnx -o whole.shot")
    assert (tmp_path / "whole.shot").read_bytes() == fresh
    assert "variance  f32[8]" in command("inspect --list-weights old.shot")

    for part in (["filter", "mean"], ["gain", "shift", "variance"]):
        save_file({name: new[name] for name in part}, tmp_path / "part.safetensors")
        command("refit old.shot part.safetensors -o old.shot")
    save_file({"gain": np.full(8, 3e38, "f4")}, tmp_path / "part.safetensors")
    assert "overflows f32" in command("refit old.shot part.safetensors -o old.shot", 2)
    assert (tmp_path / "old.shot").read_bytes() == fresh

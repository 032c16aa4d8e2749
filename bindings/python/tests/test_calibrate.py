import numpy as np
import pytest

import graphshot

X = np.random.default_rng(0).normal(size=(16, 64)).astype(np.float32)


@pytest.fixture
def layers(write):
    return write("""graph g(file: f32[16, 64]) -> (y) {
      first = matmul(file, random(f32[64, 64], seed = 1, scale = 0.125))
      y = matmul(first * first, random(f32[64, 64], seed = 2, scale = 0.125))
    }""")


def test_calibration_cures_an_overflow(layers, device):
    options, feed = {"precision": "f16", "device": device}, {"file": 300 * X}
    with pytest.raises(graphshot.BadInputError, match="overflows f16"):
        graphshot.compile(layers, **options).run(None, feed)
    session = graphshot.compile(layers, calibrate=feed, **options)
    assert session.kept_in_f32 == ["y"]
    [found], [right] = (
        session.run(None, feed),
        graphshot.compile(layers, device="cpu").run(None, feed),
    )
    assert 0 < np.linalg.norm(found - right) < 2e-3 * np.linalg.norm(right)
    again = graphshot.compile(layers, keep_f32=session.kept_in_f32, **options)
    np.testing.assert_array_equal(again.run(None, feed)[0], found)


def test_samples_are_files_or_dictionaries(layers, write, tmp_path):
    import torch

    def kept(samples, model=layers, **more):
        options = {"precision": "f16", "device": "cpu", "calibrate": samples}
        return graphshot.compile(model, **options, **more).kept_in_f32

    assert kept({"file": X}) == []
    assert kept({"file": X}, calibrate_tolerance=1e-5) == ["first", "y"]
    assert kept({"file": X}, keep_f32="first") == ["first"]
    assert kept([{"file": X}, {"file": (300 * X).tolist()}]) == ["y"]
    assert kept({"file": np.stack([X, 300 * X])}) == ["y"]
    assert kept({"file": torch.tensor(300 * X, dtype=torch.bfloat16)}) == ["y"]
    np.savez(tmp_path / "x.npz", x=1e5 * X)
    product = write("graph g(x: f32[16, 64]) -> (y = matmul(x, random(f32[64, 64]))) {}")
    assert kept(tmp_path / "x.npz", product) == kept(f"{tmp_path}/x.npz", product) == ["y"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"calibrate": []}, "no samples"),
        ({"calibrate": X}, "not ndarray"),
        ({"calibrate": {}}, "lack the input `file`"),
        ({"calibrate": {"file": "text"}}, "must hold numbers"),
        ({"calibrate": {"file": [[1], [2, 3]]}}, "no array"),
        ({"calibrate": {"file": X.T}}, "wrong shapes"),
        ({"calibrate": "absent.npz"}, "absent.npz"),
        ({"calibrate": {"file": X}, "calibrate_tolerance": -1}, "no tolerance"),
        ({"calibrate_tolerance": 0.1}, "needs samples"),
    ],
)
def test_bad_samples_are_refused(layers, options, words):
    with pytest.raises(graphshot.BadInputError, match=words):
        graphshot.compile(layers, precision="f16", device="cpu", **options)


def test_quantizing(write, device):
    model = write("""graph g(x: f32[32, 128]) -> (y) {
      y = matmul(x, random(f32[128, 128], seed = 1))
    }""")
    feed = {"x": np.tile(X, (2, 2))}
    [right] = graphshot.compile(model, device="cpu").run(None, feed)

    def error(**options):
        session = graphshot.compile(model, device=device, **options)
        found = session.run(None, feed)[0]
        return np.linalg.norm(found - right) / np.linalg.norm(right), session.kept_wide

    assert 0.05 < error(weights="int4")[0] < 0.12
    assert error(weights="int4", keep_wide="y") == (pytest.approx(0, abs=1e-5), ["y"])
    assert 0.005 < error(precision="int8", calibrate=feed)[0] < 0.02
    assert error(precision="fp8", calibrate=feed, calibrate_tolerance=0.01)[1] == ["y"]
    with pytest.raises(graphshot.BadInputError, match="calibrate"):
        error(precision="int8")

"""The example of an ONNX op that is a user's kernel. It runs on a GPU if there is one."""

import runpy

import numpy as np
import onnx
import onnx.reference
import pytest
from onnx.reference.op_run import OpRun
from toolchain import ROOT

import graphshot

EXAMPLE = ROOT / "examples/custom_op"
pytestmark = pytest.mark.filterwarnings("ignore::graphshot.InterpreterWarning")


class Correlation(OpRun):
    op_domain = "example"

    def _run(self, left, right, shifts):
        padded, width = np.pad(right, [(0, 0)] * 3 + [(shifts, 0)]), left.shape[3]
        shifted = [padded[..., shifts - shift :][..., :width] for shift in range(shifts)]
        return (np.stack([(left * each).mean(1) for each in shifted], 1),)


@pytest.fixture
def model():
    return runpy.run_path(str(EXAMPLE / "stereo.py"))["model"]()


def compiled(model, folder, **options):
    onnx.save(model, folder / "stereo.onnx")
    return graphshot.compile(folder / "stereo.onnx", custom_ops=EXAMPLE / "ops.gsir", **options)


def test_it_agrees_with_numpy(model, tmp_path):
    left, right = np.random.default_rng(1).normal(size=(2, 1, 3, 48, 64)).astype("f4")
    feeds = {"left": left, "right": right}
    expected = onnx.reference.ReferenceEvaluator(model, new_ops=[Correlation]).run(None, feeds)
    np.testing.assert_allclose(compiled(model, tmp_path).run(None, feeds), expected, rtol=1e-4)


def test_a_refusal_names_the_node_and_the_cause(model, tmp_path):
    [node] = [node for node in model.graph.node if node.domain == "example"]
    node.attribute[0].name = "radius"
    with pytest.raises(graphshot.Error, match=r"cost \(example.Correlation\).*shifts"):
        compiled(model, tmp_path)
    with pytest.raises(graphshot.Error, match="custom.ops"):
        graphshot.compile(tmp_path / "stereo.onnx")


def test_an_optional_input_at_the_end_may_be_left_empty(model, tmp_path):
    [node] = [node for node in model.graph.node if node.domain == "example"]
    node.input.append("")
    assert len(compiled(model, tmp_path).get_inputs()) == 2
    node.output.append("spare")
    with pytest.raises(graphshot.Error, match="does not fit its function"):
        compiled(model, tmp_path)


def test_a_size_that_varies_is_refused(model, tmp_path):
    for port in [*model.graph.input, *model.graph.output]:
        port.type.tensor_type.shape.dim[3].dim_param = "W"
    with pytest.raises(graphshot.Error, match=r"example.Correlation\).*this size at run time"):
        compiled(model, tmp_path, ranges={"W": (16, 64)})

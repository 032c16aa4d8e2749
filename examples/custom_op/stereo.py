"""Writes stereo.onnx, a small network with an op of its own, which ops.gsir makes a kernel of.

python examples/custom_op/stereo.py
graphshot verify stereo.onnx --custom-ops examples/custom_op/ops.gsir
"""

import numpy as np
import onnx

NETWORK = """<ir_version: 8, opset_import: ["": 17, "example": 1]>
stereo (float[1, 3, 48, 64] left, float[1, 3, 48, 64] right) => (float[1, 1, 48, 64] disparity) {
  left_sums = Conv<pads = [1, 1, 1, 1]>(left, features)
  right_sums = Conv<pads = [1, 1, 1, 1]>(right, features)
  left_features = Relu(left_sums)
  right_features = Relu(right_sums)
  cost = example.Correlation<shifts = 8>(left_features, right_features)
  chances = Softmax<axis = 1>(cost)
  disparity = Conv(chances, shifts)
}"""


def model() -> onnx.ModelProto:
    made = onnx.parser.parse_model(NETWORK)
    weights = {
        "features": np.random.default_rng(0).normal(0, 0.3, (16, 3, 3, 3)),
        "shifts": np.arange(8).reshape(1, 8, 1, 1),
    }
    for name, values in weights.items():
        made.graph.initializer.append(onnx.numpy_helper.from_array(values.astype("f4"), name))
    return made


if __name__ == "__main__":
    onnx.save(model(), "stereo.onnx")

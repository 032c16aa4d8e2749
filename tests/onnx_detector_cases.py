"""NonMaxSuppression at the sizes where its method changes, and ranking in runs of equal values."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnxruntime

from onnx_own_cases import case, f32, i64

NMS = "y = NonMaxSuppression(boxes, scores, most, overlap, threshold)"


def crowd(name: str, shape: tuple[int, int, int], most: int, threshold: float) -> Any:
    """Boxes that overlap in long chains, with many equal scores."""
    images, _, count = shape
    rng = np.random.default_rng(count)
    corners = rng.integers(0, 12 + count // 12, (images, count, 2))
    boxes = np.concatenate([corners, corners + rng.integers(-30, 30, corners.shape)], axis=-1)
    inputs = {"boxes": f32(boxes), "scores": f32(rng.integers(0, 1000, shape) / 1000)}
    limits = {"most": i64([most]), "overlap": f32([0.3]), "threshold": f32([threshold])}
    made = case(name, NMS, inputs, {"y": i64([[0, 0, 0]])}, limits)
    made.model.graph.output[0].type.tensor_type.ClearField("shape")
    session = onnxruntime.InferenceSession(made.model.SerializeToString())
    made.data_sets = [(list(inputs.values()), session.run(None, inputs))]
    return made


def detector_cases() -> Iterator[Any]:
    inputs = {"boxes": f32([[[0, 0, 10, 10], [11, 10, 1, 0]]]), "scores": f32([[[0.6, 0.9]]])}
    limits = {"most": i64([9]), "overlap": f32([0.5]), "threshold": f32([0])}
    yield case("corners_in_either_order", NMS, inputs, {"y": i64([[0, 0, 1]])}, limits)
    limits["threshold"] = f32([0.9])
    yield case("no_box_passes", NMS, inputs, {"y": np.zeros((0, 3), np.int64)}, limits)
    # Each box covers just its neighbours, so each round settles only one.
    boxes = f32([[[3 * at, 0, 3 * at + 10, 10] for at in range(40)]])
    inputs = {"boxes": boxes, "scores": f32([[np.linspace(0.99, 0.95, 40)]])}
    limits["most"] = i64([40])
    outputs = {"y": i64([[0, 0, at] for at in range(0, 40, 2)])}
    yield case("a_long_chain_of_boxes", NMS, inputs, outputs, limits)
    yield crowd("one_group_of_boxes", (2, 3, 70), 9, 0.2)
    yield crowd("few_boxes_among_many", (1, 40, 900), 900, 0.98)
    yield crowd("more_boxes_among_many", (1, 40, 900), 900, 0.95)
    yield crowd("several_groups_of_boxes", (1, 2, 2300), 2300, 0.05)
    yield crowd("groups_until_the_quota", (2, 30, 400), 7, 0.1)

    inputs = {"x": f32([1, 3, 2, 2, 0, 2]), "k": i64([3])}
    nodes = "y, at = TopK(x, k)"
    outputs = {"y": f32([3, 2, 2]), "at": i64([1, 2, 3])}
    yield case("top_k_cut_in_a_tie", nodes, inputs, outputs)

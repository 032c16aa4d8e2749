#!/usr/bin/env python3
"""Writes the ONNX standard's node tests, which the `onnx` package generates, into a folder.

Each case whose inputs and outputs are all numeric tensors gets NAME/model.onnx, NAME/input_N.bin
and NAME/output_N.bin (raw, row-major). index.json lists them, with their types and tolerances.
A sequence or an optional becomes the tensors that it holds.
Inputs whose values decide a shape or a mode become initializers. Our own cases go there too.
"""

from __future__ import annotations

import argparse
import json
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from onnx_composite_cases import composite_cases
from onnx_counted_cases import counted_cases, named_models
from onnx_decoder_cases import decoder_cases
from onnx_detector_cases import detector_cases
from onnx_integer_cases import integer_cases
from onnx_own_cases import own_cases
from onnx_quantized_cases import quantized_cases

# These expect LogSoftmax's tiny results from a graph that spells out log(1 + tiny), which rounds to
# zero. The standard's own reference evaluator fails them.
UNSOUND = [r"test_logsoftmax_small_log_probability_.*_expanded(_ver18)?"]
# These expect the very numbers of NumPy's generator, which the standard does not ask for.
UNSOUND.append(r"test_bernoulli.*")
# These expect 1.9e-7, within 1e-7, where the exact result is zero.
UNSOUND.append(r"test_dft_inverse(_opset19)?")
if tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 24):
    # Version 1.24 corrected what these two expect.
    UNSOUND.append(r"test_resize_downsample_scales_(cubic|linear)_align_corners")

NUMERIC = {"bool", "bfloat16", "float16", "float32", "float64"} | {
    f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}

# A model's inputs and outputs cannot have these types, which its quantized tensors can.
QUANTIZED = r"u?int(2|4)|float[48]_e[245].*"

REDUCTIONS = ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSum", "LogSumExp", "SumSquare"]

# For each op, the inputs that a compiler of fixed shapes must know.
COMPILE_TIME_INPUTS = {
    "AffineGrid": [1],
    "BlackmanWindow": [0],
    "CenterCropPad": [1],
    "Col2Im": [1, 2],
    "ConstantOfShape": [0],
    "CumProd": [1],
    "CumSum": [1],
    "DFT": [1, 2],
    "Dropout": [1, 2],
    "Expand": [1],
    "HammingWindow": [0],
    "HannWindow": [0],
    "MaxUnpool": [2],
    "MelWeightMatrix": [0, 1],
    "OneHot": [1],
    "Pad": [1, 3],
    "Range": [0, 1, 2],
    "Reshape": [1],
    "Resize": [1, 2, 3],
    "STFT": [1, 3],
    "SequenceErase": [1],
    "SequenceInsert": [2],
    "Slice": [1, 2, 3, 4],
    "Split": [1],
    "SplitToSequence": [1],
    "Squeeze": [1],
    "Tile": [1],
    "TopK": [1],
    "Unpack": [1],
    "Unsqueeze": [1],
    "Upsample": [1],
} | {f"Reduce{kind}": [1] for kind in REDUCTIONS}


def all_nodes(graph: GraphProto) -> Iterator[tuple[NodeProto, list[str]]]:
    """Each node after those of its subgraphs, with the names of their outputs."""
    for node in graph.node:
        bodies = [attribute.g for attribute in node.attribute if attribute.type == attribute.GRAPH]
        for body in bodies:
            yield from all_nodes(body)
        yield node, [output.name for body in bodies for output in body.output]


def compile_time_inputs(graph: GraphProto) -> set[str]:
    """The graph's inputs whose values reach an operand in COMPILE_TIME_INPUTS."""
    sources = {value.name: {value.name} for value in graph.input}
    found: set[str] = set()
    for node, outputs_of_bodies in all_nodes(graph):
        # A loop's trips decide the length of its scan outputs, and of a sequence that it builds.
        is_sized = node.op_type == "Loop" and (
            len(node.output) > len(node.input) - 2 or "Sequence" in str(node)
        )
        for index in [0, 1] if is_sized else COMPILE_TIME_INPUTS.get(node.op_type, []):
            if index < len(node.input):
                found |= sources.get(node.input[index], set())
        # These read only the shape or the type of their last input.
        read = node.input[:-1] if node.op_type in ("Shape", "Size", "CastLike") else node.input
        read = [*read, *outputs_of_bodies]
        for output in filter(None, node.output):
            sources[output] = {source for name in read for source in sources.get(name, ())}
    return found


def to_array(value: Any) -> np.ndarray:
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def write_tensors(folder: Path, kind: str, arrays: list[np.ndarray]) -> list[dict[str, Any]]:
    for index, array in enumerate(arrays):
        (folder / f"{kind}_{index}.bin").write_bytes(array.tobytes())
    return [{"dtype": array.dtype.name, "shape": array.shape} for array in arrays]


def enclose_quantized(
    graph: GraphProto, inputs: list[np.ndarray], outputs: list[np.ndarray]
) -> None:
    """Makes inputs of QUANTIZED types weights, and casts such outputs to types that hold them."""
    for index in reversed(range(len(inputs))):
        if re.fullmatch(QUANTIZED, inputs[index].dtype.name):
            name = graph.input.pop(index).name
            graph.initializer.append(numpy_helper.from_array(inputs.pop(index), name))
    for index, (port, array) in enumerate(zip(graph.output, outputs)):
        if re.fullmatch(QUANTIZED, array.dtype.name):
            outputs[index] = array.astype(np.int32 if "int" in array.dtype.name else np.float32)
            wide = helper.np_dtype_to_tensor_dtype(outputs[index].dtype)
            graph.node.append(helper.make_node("Cast", [port.name], [f"{port.name}_wide"], to=wide))
            port.name, port.type.tensor_type.elem_type = f"{port.name}_wide", wide


def open_containers(graph: GraphProto, inputs: list[Any], outputs: list[Any]) -> None:
    """Builds sequences and optionals from inputs that are tensors. The importer opens the outputs."""
    for index in reversed(range(len(inputs))):
        name, kind = graph.input[index].name, graph.input[index].type
        if kind.HasField("tensor_type"):
            continue
        value = inputs[index]
        items = [] if value is None else value if isinstance(value, list) else [value]
        names = [f"{name}_{at}" for at in range(len(items))]
        op = "Optional" if not isinstance(value, list) else "SequenceConstruct"
        graph.node.insert(
            0, helper.make_node(op if value is None or items else "SequenceEmpty", names, [name])
        )
        del graph.input[index]
        inputs[index : index + 1] = items
        for at, item in enumerate(map(to_array, items)):
            dtype = helper.np_dtype_to_tensor_dtype(item.dtype)
            port = helper.make_tensor_value_info(names[at], dtype, item.shape)
            graph.input.insert(index + at, port)
    outputs[:] = [x for value in outputs for x in (value if isinstance(value, list) else [value])]


def write_case(case: Any, folder: Path) -> dict[str, Any] | None:
    model, graph = case.model, case.model.graph
    inputs, outputs = map(list, case.data_sets[0])
    # A seed comes after the inputs that the model declares.
    seeds = inputs[len(graph.input) :]
    del inputs[len(graph.input) :]
    open_containers(graph, inputs, outputs)
    inputs, outputs = ([to_array(value) for value in values] for values in (inputs, outputs))
    if {node.op_type for node in graph.node} & {"QuantizeLinear", "DequantizeLinear"}:
        enclose_quantized(graph, inputs, outputs)
    if any(array.dtype.name not in NUMERIC for array in inputs + outputs):
        return None
    for port, array in zip(graph.input, inputs):
        for dim, extent in zip(port.type.tensor_type.shape.dim, array.shape):
            dim.dim_value = extent
    fixed = compile_time_inputs(graph)
    for index in reversed(range(len(inputs))):
        if (name := graph.input[index].name) in fixed:
            graph.initializer.append(numpy_helper.from_array(inputs.pop(index), name))
            del graph.input[index]
            # Before version 4, every initializer had to be an input too.
            model.ir_version = max(model.ir_version, 4)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    return {
        "name": case.name,
        "rtol": case.rtol,
        "atol": case.atol,
        "inputs": write_tensors(folder, "input", inputs + seeds),
        "outputs": write_tensors(folder, "output", outputs),
    }


def write_counted(folder: Path) -> None:
    index = []
    for number, (model, runs) in enumerate(counted_cases()):
        (own := folder / f"counted_{number}").mkdir(parents=True, exist_ok=True)
        onnx.save(model, own / "model.onnx")
        types = [write_tensors(own, f"run{at}", [x, *ys]) for at, (x, ys) in enumerate(runs)]
        index.append({"name": own.name, "runs": types})
    (folder / "counted.json").write_text(json.dumps(index))
    for name, model in named_models().items():
        onnx.save(model, folder / f"sized_{name}.onnx")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        cases = sorted(collect_testcases(None), key=lambda case: case.name)  # type: ignore[arg-type]
    sound = [case for case in cases if not re.fullmatch("|".join(UNSOUND), case.name)]
    standard = [entry for case in sound if (entry := write_case(case, folder / case.name))]
    ours = [*own_cases(), *quantized_cases(), *decoder_cases(), *composite_cases()]
    ours += [*detector_cases(), *integer_cases()]
    write_counted(folder)
    own = [write_case(case, folder / case.name) for case in ours]
    # The index comes last, so that it is never there without its cases.
    (folder / "index.json").write_text(json.dumps(standard + own))
    print(
        f"{folder}: {len(standard)} of onnx {onnx.__version__}'s {len(cases)} cases, and {len(own)}"
        f" of our own. Left out: {len(sound) - len(standard)} that are not of numeric tensors, and"
        f" {len(cases) - len(sound)} unsound"
    )


if __name__ == "__main__":
    main()

"""Whole quantized models on the interpreter, against onnxruntime.

A sum that differs in its last bit may flip a rounding, and that flips more in each later layer. So
each model is also cut at its quantized tensors, and each piece starts from onnxruntime's values.
"""

import json
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from onnxruntime import quantization
from tokenizers import Tokenizer
from toolchain import BUILT

MINILM = "Xenova/all-MiniLM-L6-v2"
SENTENCES = ["A cat is sleeping on the sofa.", "The train to the coast left ten minutes late."]
CNN = """<ir_version: 8, opset_import: ["": 17]>
g (float[4, 3, 32, 32] x) => (float[4, 10] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, stem, stem_bias)  b = Relu(a)
    c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
    d = Conv<pads = [1, 1, 1, 1]>(c, inner)  e = Add(c, d)  f = Relu(e)
    g = Conv<group = 16, pads = [1, 1, 1, 1]>(f, depthwise)  h = Sigmoid(g)  i = Mul(g, h)
    j = Concat<axis = 1>(f, i)  k = AveragePool<kernel_shape = [3, 3], strides = [2, 2]>(j)
    l = GlobalAveragePool(k)  m = Flatten(l)  y = Gemm<transB = 1>(m, head, head_bias)
}"""
CNN_WEIGHTS = {
    "stem": (16, 3, 3, 3),
    "stem_bias": (16,),
    "inner": (16, 16, 3, 3),
    "depthwise": (16, 1, 3, 3),
    "head": (10, 32),
    "head_bias": (10,),
}


def theirs(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    results = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)
    return {port.name: result for port, result in zip(model.graph.output, results)}


def ours(model, inputs, folder):
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", **inputs)
    command = [BUILT / "graphshot", "run", "model.onnx", "--device=cpu"]
    command += [f"--shape={name}={'x'.join(map(str, x.shape))}" for name, x in inputs.items()]
    subprocess.run([*command, "--inputs=inputs.npz", "--outputs=out.npz"], cwd=folder, check=True)
    return dict(np.load(folder / "out.npz"))


def for_hopper(verb, folder):
    """What the command says of the model that `ours` has run."""
    command = [BUILT / "graphshot", *verb.split(), "model.onnx", "--arch=sm_90a", "--precision=f16"]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def weight_bytes(folder):
    return json.loads(for_hopper("inspect --kernels --json", folder))["weight_bytes"]


def in_pieces(model, inputs):
    """The model with each computed 8-bit tensor as an output, and read from a new input instead.

    With it come its inputs, and the outputs that onnxruntime gives for the uncut model.
    """
    pieces = onnx.ModelProto.FromString(model.SerializeToString())
    graph, outputs = pieces.graph, [port.name for port in model.graph.output]
    made = [node.output[0] for node in graph.node if node.op_type.startswith(("Q", "DynamicQ"))]
    graph.output.extend(map(helper.make_empty_tensor_value_info, made))
    expected = theirs(pieces, inputs)
    given = {name: f"given_{index}" for index, name in enumerate(made) if name not in outputs}
    for node in graph.node:
        node.input[:] = [given.get(name, name) for name in node.input]
    for name, new in given.items():
        dtype = helper.np_dtype_to_tensor_dtype(expected[name].dtype)
        graph.input.append(helper.make_tensor_value_info(new, dtype, expected[name].shape))
    return pieces, inputs | {new: expected[name] for name, new in given.items()}, expected


def assert_pieces_agree(model, inputs, folder):
    pieces, inputs, expected = in_pieces(model, inputs)
    found = ours(pieces, inputs, folder)
    steps = [abs(np.int32(found[name]) - x) for name, x in expected.items() if x.dtype.kind != "f"]
    flipped, total = sum(map(np.count_nonzero, steps)), sum(x.size for x in steps)
    print(f"{flipped} of {total} roundings flipped, in {len(steps)} tensors")
    assert len(steps) > 8 and max(x.max() for x in steps) <= 1 and flipped <= total / 1000
    for port in model.graph.output:
        np.testing.assert_allclose(found[port.name], expected[port.name], rtol=1e-4, atol=1e-4)


def test_dynamically_quantized_minilm(tmp_path):
    model = onnx.load(hf_hub_download(MINILM, "onnx/model_quantized.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_padding(length=16)
    ids = np.int64([encoded.ids for encoded in tokenizer.encode_batch(SENTENCES)])
    inputs = {"input_ids": ids, "attention_mask": np.int64(ids > 0), "token_type_ids": 0 * ids}
    assert_pieces_agree(model, inputs, tmp_path)
    results = [ours(model, inputs, tmp_path), theirs(model, inputs)]
    a, b = ((x["last_hidden_state"] * (ids > 0)[..., None]).sum(1) for x in results)
    cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    print(f"the embeddings' cosines are {cosines}")
    assert cosines.min() > 0.99


class Samples(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(self.samples, None)


@pytest.mark.parametrize(("form", "activations"), [("QDQ", "QInt8"), ("QOperator", "QUInt8")])
def test_statically_quantized_cnn(form, activations, tmp_path):
    rng, model = np.random.default_rng(0), onnx.parser.parse_model(CNN)
    for name, shape in CNN_WEIGHTS.items():
        weight = np.float32(rng.normal(0, np.prod(shape[1:] or 9) ** -0.5, shape))
        model.graph.initializer.append(numpy_helper.from_array(weight, name))
    images = rng.normal(size=(3, 4, 3, 32, 32)) + rng.normal(size=(3, 4, 3, 1, 1))
    samples = [{"x": np.float32(batch)} for batch in images]
    quantization.quantize_static(
        model,
        tmp_path / "quantized.onnx",
        Samples(samples),
        quantization.QuantFormat[form],
        per_channel=True,
        # On a CPU with no VNNI, onnxruntime's sums of u8 times a full i8 saturate.
        reduce_range=activations == "QUInt8",
        activation_type=quantization.QuantType[activations],
    )
    model, inputs = onnx.load(tmp_path / "quantized.onnx"), samples[0]
    assert any(node.op_type == "QLinearAdd" for node in model.graph.node) == (form == "QOperator")
    assert_pieces_agree(model, inputs, tmp_path)
    step = next(numpy_helper.to_array(x) for x in model.graph.initializer if x.name == "y_scale")
    steps = np.rint(abs(ours(model, inputs, tmp_path)["y"] - theirs(model, inputs)["y"]) / step)
    print(f"{np.count_nonzero(steps)} of {steps.size} logits differ")
    assert steps.max() <= 1


def test_fp8_weights_stay_bytes_and_reach_the_tensor_cores(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
    g (float[64, 256] x) => (float[64, 256] y) <float s = {0.125}> {
        q = QuantizeLinear(x, s, zero)  a = DequantizeLinear(q, s, zero)
        b = DequantizeLinear(w, s, zero)  y = MatMul(a, b)
    }""")
    fp8 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT8E4M3FN)
    numbers = np.float32(np.random.default_rng(0).normal(size=(256, 256)))
    for name, array in {"w": numbers, "zero": np.zeros(())}.items():
        model.graph.initializer.append(numpy_helper.from_array(array.astype(fp8), name))
    inputs = {"x": 30 * numbers[:64]}
    found, right = ours(model, inputs, tmp_path)["y"], theirs(model, inputs)["y"]
    np.testing.assert_allclose(found, right, atol=1e-3)
    assert weight_bytes(tmp_path) <= 1.1 * numbers.size
    assert "e4m3.e4m3" in for_hopper("compile --emit=cuda", tmp_path)


def test_a_table_that_is_also_a_head_is_held_once(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
    g (int64[3] ids) => (float[3, 512] y) <int64[2] flat = {512, 128}> {
        table = Reshape(w, flat)
        x = com.microsoft.GatherBlockQuantized<bits = 4, block_size = 32>(table, ids, scales)
        y = com.microsoft.MatMulNBits<K = 256, N = 512, bits = 4, block_size = 32>(x, w, scales)
    }""")
    rng = np.random.default_rng(0)
    w, scales = rng.integers(256, size=(512, 8, 16), dtype=np.uint8), rng.random((512, 8), "f")
    for name, array in {"w": w, "scales": scales}.items():
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    inputs = {"ids": np.int64([5, -1, 0])}
    found, right = ours(model, inputs, tmp_path)["y"], theirs(model, inputs)["y"]
    np.testing.assert_allclose(found, right, atol=1e-2)
    assert weight_bytes(tmp_path) <= 1.1 * (w.nbytes + scales.nbytes)

"""Cases for quantized ops and for onnxruntime's own. Integer results must be equal."""

import ml_dtypes
import numpy as np
import onnxruntime
from numpy import inf, nan
from onnx import helper

from onnx_own_cases import case, f32, i64

RNG = np.random.default_rng(0)
SMALL_FLOATS = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]


def normal(*shape):
    return f32(RNG.normal(0, 0.5, shape))


def scales(*shape, near=0.02):
    return f32(RNG.uniform(near, 2 * near, shape))


def codes(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return np.array(RNG.integers(limits.min, limits.max + 1, shape)).astype(dtype)


def grid(name, dtype, *shape, near=0.02):
    """A scale, and a zero point near the middle of the type's range."""
    zero = RNG.integers(-9, 10, shape) + (128 if dtype == np.uint8 else 0)
    return {f"{name}_scale": scales(*shape, near=near), f"{name}_zero": np.array(zero, dtype)}


def against_runtime(name, nodes, inputs, constants, outputs="y", tolerance=1e-5):
    """What onnxruntime gives, unoptimized, is expected."""
    made = case(name, nodes, inputs, {}, constants, opset=21, tolerance=tolerance)
    made.model.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs.split()))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # More threads would split an LSTM's batch, and quantize each part on its own.
    options.intra_op_num_threads = 1
    results = onnxruntime.InferenceSession(made.model.SerializeToString(), options).run(
        None, inputs
    )
    expected = dict(zip(outputs.split(), results))
    return case(name, nodes, inputs, expected, constants, opset=21, tolerance=tolerance)


def single(name, op, operands, fed, outputs="y"):
    """One node. The operands that `fed` names are inputs, and any that is None is left out."""
    listed = ", ".join('""' if value is None else key for key, value in operands.items())
    given = {key: value for key, value in operands.items() if value is not None}
    inputs = {key: given.pop(key) for key in fed.split()}
    nodes = f"{outputs.replace(' ', ', ')} = {op}({listed})"
    return against_runtime(name, nodes, inputs, given, outputs.replace('""', ""))


def contrib(name, op, operands, fed="x", outputs="y"):
    return single(name, f"com.microsoft.{op}", operands, fed, outputs)


def rounding():
    x, y = f32([-3.5, -2.5, -0.5, 0.5, 1.5, 4000]), np.int8([3, 5, 7, 7, 9, 127])
    constants = {"s": f32(1), "z": np.array(7, np.int8)}
    yield case(
        "round_before_zero_point", "y = QuantizeLinear(x, s, z)", {"x": x}, {"y": y}, constants
    )
    nodes = "r = Relu(x) q = QuantizeLinear(r, s, z) y = DequantizeLinear(q, s, z)"
    constants = {"s": f32(0.25), "z": np.array(0, np.int8)}
    yield case(
        "relu_before_quantizing", nodes, {"x": f32([-9, 2.1])}, {"y": f32([0, 2])}, constants
    )
    operands = {"x": np.int32([-(2**31), -7, 2**24 + 3]), "s": scales(3)}
    yield single("dequantize_bias", "DequantizeLinear<axis = 0>", operands, "x")
    for name, x in {"mixed": normal(5, 70), "positive": scales(9), "zero": f32([0, 0])}.items():
        yield single(f"dynamic_{name}", "DynamicQuantizeLinear", {"x": x}, "x", "y scale zero")


def round_trips():
    """Through each type of integer: for a tensor, an axis, and blocks that leave a remainder."""
    layouts = {"axis = 0": (), "axis = -1": (7,), "axis = 1, block_size = 4": (3, 3, 7)}
    for dtype in (np.int8, np.uint8, np.int16, np.uint16, ml_dtypes.int4, ml_dtypes.uint4):
        for options, shape in layouts.items():
            step = 2.0 ** -ml_dtypes.iinfo(dtype).bits
            constants = {"s": scales(*shape, near=step), "z": codes(dtype, *shape)}
            nodes = (
                f"q = QuantizeLinear<{options}>(x, s, z) y = DequantizeLinear<{options}>(q, s, z)"
            )
            name = f"round_trip_{np.dtype(dtype).name}_{len(shape)}"
            yield against_runtime(name, nodes, {"x": normal(3, 9, 7)}, constants, tolerance=0.0)
    nodes = "q = com.microsoft.QuantizeLinear(x, s, z) t = Transpose(q)"
    nodes += " y = com.microsoft.DequantizeLinear(t, s, z)"
    constants = {"s": f32(1e-4), "z": codes(np.uint16)}
    yield against_runtime("moved_uint16", nodes, {"x": normal(3, 5)}, constants, tolerance=0.0)


def small_floats():
    """Every code, and every number at which rounding changes, with its neighbours."""
    for name in [*SMALL_FLOATS, "float4_e2m1fn"]:
        dtype = getattr(ml_dtypes, name)
        limits = ml_dtypes.finfo(dtype)
        every = np.arange(2**limits.bits).astype(np.uint8).view(dtype)
        numbers, largest = f32(every), float(limits.max)
        inputs, nodes = {"s": f32(1)}, "y = DequantizeLinear(q, s)"
        yield case(f"decode_{name}", nodes, inputs, {"y": numbers}, {"q": every}, opset=23)

        finite = np.unique(numbers[np.isfinite(numbers)])
        beyond = f32([2 * finite[-1] - finite[-2], 3e38])
        marks = np.concatenate([-beyond[::-1], finite, beyond])
        marks = np.concatenate([marks, marks[1:] / 2 + marks[:-1] / 2, f32([-0.0, inf, -inf])])
        x = np.concatenate([marks, np.nextafter(marks, inf), np.nextafter(marks, -inf)])
        x = np.append(x, f32([nan] if name in SMALL_FLOATS else []))
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        for saturate in (0, 1):
            y = f32((x.clip(-largest, largest) if saturate else x).astype(dtype))
            nodes = f"q = QuantizeLinear<output_dtype = {code}, saturate = {saturate}>(x, s)"
            nodes += " y = DequantizeLinear(q, s)"
            yield case(f"encode_{name}_{saturate}", nodes, {"x": x}, {"y": y}, inputs, opset=23)


def integer_products():
    """Signed weights stay within 7 bits, or onnxruntime's sums would saturate on some CPUs."""
    for dtype in (np.uint8, np.int8):
        kind = np.dtype(dtype).name
        x, w = codes(dtype, 2, 5, 40), codes(np.int8, 40, 6) // 2
        left, right, result = grid("x", dtype), grid("w", np.int8, 6), grid("y", dtype, near=0.4)
        zeros = {"x_zero": left["x_zero"], "w_zero": right["w_zero"]}
        yield single(f"matmul_integer_{kind}", "MatMulInteger", {"x": x, "w": w} | zeros, "x w")
        operands = {"x": x} | left | {"w": w} | right | result
        yield single(f"qlinear_matmul_{kind}", "QLinearMatMul", operands, "x")
        operands = {"x": x, "w": w, "s": scales(), "t": scales(6)} | zeros | {"bias": normal(6)}
        yield contrib(f"matmul_integer_to_float_{kind}", "MatMulIntegerToFloat", operands)

        bias = {"bias": np.int32(RNG.integers(-3000, 3000, 6))}
        operands = {"x": x[0].T.copy()} | left | {"w": w.T.copy()} | right | bias
        op = "QGemm<transA = 1, transB = 1, alpha = 0.7>"
        yield contrib(f"qgemm_to_float_{kind}", op, operands)
        yield contrib(f"qgemm_{kind}", op, operands | result)

        x, w = codes(dtype, 2, 8, 7, 6), codes(np.int8, 6, 4, 3, 3) // 2
        window = "group = 2, pads = [1, 2, 0, 1], strides = [2, 1], dilations = [1, 2]"
        right["w_zero"] = np.zeros(6, np.int8)
        operands = {"x": x} | left | {"w": w} | right | result | bias
        yield single(f"qlinear_conv_{kind}", f"QLinearConv<{window}>", operands, "x")
        op = f"QLinearConv<{window}, channels_last = 1>"
        yield contrib(
            f"qlinear_conv_last_{kind}", op, operands | {"x": np.moveaxis(x, 1, 3).copy()}
        )
    operands = {"x": normal(2, 5, 40), "w": codes(np.uint8, 40, 6)} | grid("w", np.uint8, 6)
    yield contrib("dynamic_matmul", "DynamicQuantizeMatMul", operands | {"bias": normal(6)})
    # These sums are beyond what f32 holds exactly.
    operands = {"x": codes(np.uint8, 1, 200, 4, 4) | 128, "w": codes(np.uint8, 3, 200, 3, 3) | 128}
    operands |= {"x_zero": np.array(3, np.uint8), "w_zero": np.array(5, np.uint8)}
    yield single("deep_conv_integer", "ConvInteger<pads = [1, 1, 1, 1]>", operands, "x")
    # Each row has its own zero point, which onnxruntime does not take.
    x, w, zero = codes(np.uint8, 4, 4), codes(np.int8, 4, 3), codes(np.uint8, 4)
    y = {"y": (np.int32(x) - zero[:, None]) @ np.int32(w)}
    yield case(
        "zero_points_of_rows", "y = MatMulInteger(x, w, z)", {"x": x}, y, {"w": w, "z": zero}
    )


def qlinear_family():
    for dtype in (np.uint8, np.int8):
        kind = np.dtype(dtype).name
        x = {"x": codes(dtype, 2, 3, 5, 6)} | grid("x", dtype)
        other = {"b": codes(dtype, 2, 3, 5, 6)} | grid("b", dtype)
        result, fine = grid("y", dtype), grid("y", dtype, near=0.005)
        # onnxruntime's softmax rounds the inverse of this scale down. Its quantizer writes this one.
        shares = {"y_scale": f32(1 / 256), "y_zero": np.array(np.iinfo(dtype).min, dtype)}
        row = other | {"b": codes(dtype, 6)}
        pool = "kernel_shape = [3, 2], pads = [1, 0, 1, 1], strides = [2, 2]"
        nodes = {
            "add": ("Add", x | row | result),
            "mul": ("Mul", x | row | result),
            "sigmoid": ("Sigmoid", x | fine),
            "leaky_relu": ("LeakyRelu<alpha = 0.2>", x | result),
            "softmax": ("Softmax<axis = 2, opset = 13>", x | shares),
            "old_softmax": ("Softmax<axis = 2, opset = 11>", x | shares),
            "pool": (f"AveragePool<{pool}>", x | result),
            "pool_last": (f"AveragePool<{pool}, channels_last = 1>", x | result),
            "global_pool": ("GlobalAveragePool", x | fine),
            "global_pool_last": ("GlobalAveragePool<channels_last = 1>", x | fine),
            "concat": ("Concat<axis = -3>", result | x | other),
            "where": ("Where", {"test": normal(5, 6) > 0} | x | other | result),
        }
        for name, (op, operands) in nodes.items():
            yield contrib(f"qlinear_{name}_{kind}", f"QLinear{op}", operands)
    # onnxruntime defines this one, and has no kernel for it.
    nodes = "y = com.microsoft.QLinearReduceMean<axes = [1], keepdims = 0>(x, s, z, t, z)"
    constants = {"s": f32(0.5), "t": f32(0.25), "z": np.array(10, np.uint8)}
    inputs, outputs = {"x": np.uint8([[10, 13], [4, 8]])}, {"y": np.uint8([13, 2])}
    yield case("qlinear_mean", nodes, inputs, outputs, constants)


def packed_weights():
    """A depth of 80 leaves the last block of 32 half empty, and three zero points fill no bytes."""
    for bits in (2, 4, 8):
        op = f"MatMulNBits<K = 80, N = 5, bits = {bits}, block_size = 32>"
        operands = {"x": normal(2, 5, 80), "w": codes(np.uint8, 5, 3, 4 * bits)}
        operands["s"] = scales(5, 3, near=2.0**-bits)
        packed = codes(np.uint8, 5, -(-3 * bits // 8))
        zeros = {"absent": None, "packed": packed, "flat": packed.ravel()}
        for name, zero in (zeros | ({"float": 8 + normal(5, 3)} if bits == 4 else {})).items():
            rest = {"z": zero, "blocks": None, "bias": normal(5)}
            yield contrib(f"nbits_{bits}_{name}", op, operands | rest)

        op = f"GatherBlockQuantized<bits = {bits}, block_size = 16>"
        table = {"w": codes(np.uint8, 5, 6 * bits), "x": i64([[4, 0, -2], [1, 1, 5]])}
        for name, zero in {"absent": None, "packed": packed}.items():
            yield contrib(f"gather_{bits}_{name}", op, table | {"s": scales(5, 3), "z": zero})
    operands = {"x": normal(3, 64), "w": codes(np.uint8, 5, 4, 8), "s": scales(20)}
    # With named blocks, onnxruntime ignores zero points that are packed.
    operands |= {"z": 8 + normal(20), "blocks": np.int32(RNG.permutation(64) // 16)}
    yield contrib("nbits_reordered", "MatMulNBits<K = 64, N = 5, block_size = 16>", operands)
    # These weights and sums are exact in f16.
    operands = {"x": np.float16(codes(ml_dtypes.int2, 3, 32)), "w": codes(np.uint8, 5, 2, 8)}
    operands["s"] = np.float16(RNG.choice([0.5, 1, 2], (5, 2)))
    yield contrib("nbits_half", "MatMulNBits<K = 32, N = 5, block_size = 16>", operands)
    for dtype in (ml_dtypes.int4, ml_dtypes.uint4):
        for axis in (0, 1):
            op = f"GatherBlockQuantized<gather_axis = {axis}, block_size = 16>"
            operands = {"w": codes(dtype, 5, 41), "x": np.int32([3, -1]), "s": scales(5, 3)}
            operands["z"] = codes(dtype, 5, 3) if axis else None
            yield contrib(f"gather_{np.dtype(dtype).name}_{axis}", op, operands)


def quantized_lstm():
    for name, directions, each in [("forward", 1, ()), ("bidirectional", 2, (24,))]:
        operands = {"x": normal(5, 3, 4), "w": codes(np.int8, directions, 4, 24) // 2}
        operands |= {"r": codes(np.int8, directions, 6, 24) // 2, "b": normal(directions, 48)}
        operands |= {"lengths": None, "h": normal(directions, 3, 6), "c": None, "p": None}
        for matrix in "wr":
            operands[f"{matrix}_scale"] = scales(directions, *each, near=0.01)
            operands[f"{matrix}_zero"] = np.zeros((directions, *each), np.int8)
        op = f'DynamicQuantizeLSTM<hidden_size = 6, direction = "{name}">'
        yield contrib(f"quantized_lstm_{name}", op, operands, "x h", "y last memory")


def attention():
    operands = {"x": normal(2, 5, 8), "w": normal(8, 24), "bias": normal(24)}
    masks = {
        "lengths": np.int32([5, 2]),
        "ranges": np.int32([5, 4, 2, 0]),
        "keys": np.int32([[1, 0, 1, 1, 0], [0, 0, 1, 1, 1]]),
        "pairs": np.int32((normal(2, 5, 5) > 0) | np.eye(5, dtype=bool)),
    }
    for name, mask in masks.items():
        op = "Attention<num_heads = 2>"
        yield contrib(f"fused_attention_{name}", op, operands | {"mask": mask}, "x mask")
    op = "Attention<num_heads = 2, qkv_hidden_sizes = [6, 6, 12], scale = 0.3>"
    rest = {"mask": None, "past": None, "added": normal(1, 2, 5, 5)}
    yield contrib("fused_attention_widths", op, operands | rest)
    op, past = "Attention<num_heads = 2, unidirectional = 1>", {"past": normal(2, 2, 2, 3, 4)}
    rest = {"mask": np.int32([8, 6])} | past
    yield contrib("fused_attention_past", op, operands | rest, "x past", "y present")
    operands |= {"x": codes(np.uint8, 2, 5, 8), "w": codes(np.uint8, 8, 24)}
    operands |= {"s": scales(near=0.005), "t": scales(24, near=0.005), "mask": np.int32([8, 6])}
    operands |= {"x_zero": np.array(120, np.uint8), "w_zero": codes(np.uint8, 24)} | past
    yield contrib("quantized_attention", f"Q{op}", operands, "x past", "y present")


def fusions():
    x, bias = {"x": 4 * normal(2, 5, 8)}, {"bias": normal(8)}
    for op, operands in [("Gelu", x), ("QuickGelu", x), ("BiasGelu", x | bias), ("FastGelu", x)]:
        yield contrib(f"fused_{op.lower()}", op, operands)
    yield contrib("fused_fastgelu_bias", "FastGelu", x | bias)
    for a, b in [("transA", "transB"), ("transA = 1, transBatchA", "transBatchB")]:
        operands = {"x": normal(3, 3, 3, 3), "w": normal(3, 3, 3, 3)}
        op = f"FusedMatMul<{a} = 1, {b} = 1, alpha = 0.4>"
        yield contrib(f"fused_matmul_{b}", op, operands, "x w")
    affine = {"gamma": normal(8), "beta": normal(8)}
    operands = x | {"skip": normal(5, 8)} | affine | bias
    yield contrib("skip_norm", "SkipLayerNormalization", operands, "x skip", 'y "" "" sum')
    # Beside this variance, the standard's default epsilon would be large.
    operands = {"x": normal(2, 5, 8) / 1e3, "skip": normal(2, 5, 8) / 1e3, "gamma": normal(8)}
    yield contrib("skip_norm_small", "SkipLayerNormalization", operands)
    ids = {"x": np.int32([[3, 0, 6], [1, 1, 5]]), "kinds": np.int32([[0, 1, 1], [0, 0, 1]])}
    operands = ids | {"words": normal(7, 8), "places": normal(4, 8), "parts": normal(2, 8)} | affine
    operands["mask"] = np.int32([[1, 1, 1], [1, 0, 0]])
    op = "EmbedLayerNormalization"
    yield contrib("embed_norm", op, operands, "x kinds mask", "y lengths sum")
    weights = {name: operands[name] for name in ("words", "places", "parts", "gamma", "beta")}
    quantized = operands | {name: codes(np.uint8, *x.shape) for name, x in weights.items()}
    quantized |= {f"{name}_scale": scales(near=0.005) for name in weights}
    quantized |= {f"{name}_zero": codes(np.uint8) for name in weights}
    yield contrib("quantized_embed_norm", f"Q{op}", quantized, "x kinds mask", "y lengths")
    operands |= {"kinds": None, "parts": None, "mask": None, "at": np.int32([[3, 1, 2]])}
    yield contrib("embed_norm_positions", op, operands, "x at", "y lengths")


def quantized_cases():
    sources = [rounding, round_trips, small_floats, integer_products, qlinear_family]
    with np.errstate(all="ignore"):
        for source in [*sources, packed_weights, quantized_lstm, attention, fusions]:
            yield from source()

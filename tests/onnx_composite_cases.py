"""Cases for the ops that import as many core ops, and for a model's structure: odd sizes and edges.

Results come from onnxruntime where it has the op, and else from NumPy or the standard's evaluator.
"""

import itertools

import numpy as np
import onnxruntime
from numpy import inf, nan
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from onnx_own_cases import case, f32, i64

onnxruntime.set_default_logger_severity(3)


def judged(name, nodes, inputs, constants=None, opset=19, tolerance=1e-5, outputs="y"):
    """A case whose results are onnxruntime's, or in an opset that it lacks, the evaluator's."""
    made = case(name, nodes, inputs, {}, constants, opset, tolerance)
    made.model.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs.split()))
    if opset > 22:
        runner = ReferenceEvaluator(made.model)
    else:
        runner = onnxruntime.InferenceSession(made.model.SerializeToString())
    expected = runner.run(None, inputs)
    made.data_sets = [(list(inputs.values()), expected)]
    return made


def normal(*shape):
    return f32(np.random.default_rng(shape).normal(size=shape))


def paired(z):
    return np.stack([z.real, z.imag], -1)


def signals():
    x = normal(2, 11, 3, 2).astype(np.float64)
    z = x[..., 0] + 1j * x[..., 1]
    forms = [
        ("", x, lambda n: paired(np.fft.fft(z, n, 1))),
        ("<inverse = 1>", x, lambda n: paired(np.fft.ifft(z, n, 1))),
        ("<onesided = 1>", x[..., :1], lambda n: paired(np.fft.rfft(z.real, n, 1))),
        ("<inverse = 1, onesided = 1>", x, lambda n: np.fft.irfft(z, n, 1)[..., None]),
    ]
    for (index, (form, given, result)), n in itertools.product(enumerate(forms), [1, 7, 24, 263]):
        nodes, constants = f"y = DFT{form}(x, n, axis)", {"n": i64(n), "axis": i64(-3)}
        yield case(f"dft_{index}_{n}", nodes, {"x": given}, {"y": result(n)}, constants, 20, 1e-12)

    # Whisper's front end, on a fifth of a second.
    nodes = """window = HannWindow(width) spectrum = STFT(x, step, window)
        power = ReduceSumSquare<axes = [-1], keepdims = 0>(spectrum)
        filters = MelWeightMatrix(bands, width, rate, low, high) y = MatMul(power, filters)"""
    constants = {"width": i64(400), "step": i64(160), "bands": i64(80), "rate": i64(16000)}
    constants |= {"low": f32(20), "high": f32(7600)}
    yield judged("mel_spectrogram", nodes, {"x": normal(2, 3333, 1) / 20}, constants, 17, 1e-4)
    constants = {"step": i64(9), "width": i64(7)}
    nodes = "y = STFT<onesided = 0>(x, step, , width)"
    yield judged("stft_with_gaps", nodes, {"x": normal(1, 40, 2)}, constants, 17)
    yield judged("stft_of_two_axes", nodes, {"x": normal(2, 40)}, constants, 17)


def boxes():
    """Some are empty, smaller than a pixel, or partly or wholly outside."""
    odd = [[3, 3, 3, 3], [5, 5, 5.2, 5.4], [-9, -7, 8, 60], [70, 70, 90, 90], [0, 0, 34, 26]]
    corners = np.abs(normal(20, 2, 2) * 9).cumsum(1).reshape(-1, 4)
    inputs = {"x": normal(2, 5, 13, 17), "boxes": f32([*odd, *corners]), "of": i64(range(25)) % 2}
    for mode, ratio, shift in itertools.product(["avg", "max"], [0, 1, 3], ["", "output_"]):
        nodes = f"""y = RoiAlign<mode = "{mode}", sampling_ratio = {ratio}, spatial_scale = 0.5,
            coordinate_transformation_mode = "{shift}half_pixel", output_height = 3,
            output_width = 2>(x, boxes, of)"""
        yield judged(f"roi_align_{mode}_{ratio}_{shift}centred", nodes, inputs)
    yield judged("roi_align_in_opset_10", "y = RoiAlign(x, boxes, of)", inputs, opset=10)
    none = inputs | {"boxes": inputs["boxes"][:0], "of": i64([])}
    yield judged("roi_align_of_no_boxes", "y = RoiAlign(x, boxes, of)", none)


def patches():
    window = "strides = [2, 1], dilations = [1, 2], pads = [1, 0, 2, 3]"
    inputs = {"x": normal(2, 6, 9, 8), "by": normal(2, 36, 5, 9) * 3, "mask": normal(2, 18, 5, 9)}
    nodes = f"y = DeformConv<{window}, group = 2, offset_group = 3>(x, w, by, b, mask)"
    yield judged("deform_conv_in_groups", nodes, inputs, {"w": normal(4, 3, 3, 2), "b": normal(4)})
    inputs = {"x": f32([[[1, 2, 4]]]), "by": f32([[[-0.5, 0.25, 9]]]), "w": f32([[[2]]])}
    outputs = {"y": f32([[[1, 5, 0]]])}
    yield case("deform_conv_on_a_line", "y = DeformConv(x, w, by)", inputs, outputs, opset=19)

    rows = [
        (window, [9, 8], [3, 2], 45),
        ("strides = [3, 4], pads = [2, 0, 1, 1]", [10, 9], [7, 2], 9),
        ("strides = [2, 3], dilations = [2, 2]", [8, 9], [2, 3], 6),
        ("strides = [1, 64]", [1, 832], [1, 256], 10),
    ]
    for index, (attributes, image, block, places) in enumerate(rows):
        inputs = {"x": normal(2, 3 * np.prod(block), places)}
        nodes, constants = f"y = Col2Im<{attributes}>(x, image, block)", [image, block]
        yield judged(
            f"col2im_{index}", nodes, inputs, dict(zip(["image", "block"], map(i64, constants)))
        )


def numbers():
    for order in [1, 3, 12]:
        x = normal(2, 3, order, order)
        x[0, 0, :, 0], x[0, 1] = 0, np.eye(order)[::-1]
        outputs = {"y": f32(np.linalg.det(x.astype(np.float64)))}
        yield case(f"det_{order}", "y = Det(x)", {"x": x}, outputs, tolerance=1e-4)
    inputs = {"x": f32([np.diag([2.0**100, 2.0**100, 2.0**-90, 2.0**-90]), np.full((4, 4), nan)])}
    yield case("det_of_wide_range", "y = Det(x)", inputs, {"y": f32([2.0**20, nan])})

    x = normal(3, 1001) * 300
    outputs = {"y": f32(np.logaddexp.accumulate(x.astype(np.float64), 1))}
    nodes = "y = LogCumSumExp<axis = 1>(x)"
    yield case("log_cum_sum_exp_of_long_rows", nodes, {"x": x}, outputs, opset=29, tolerance=1e-6)

    for real, whole in [(np.float32, np.int32), (np.float64, np.int64)]:
        limits, rng = np.finfo(real), np.random.default_rng(0)
        powers = np.ldexp(real(1), np.arange(limits.minexp - limits.nmant, limits.maxexp))
        drawn = np.frombuffer(rng.bytes(8000), real)
        x = np.concatenate([powers, np.nextafter(powers, real(0)), real([inf, limits.max])])
        x = np.concatenate([x, -x, drawn[~np.isnan(drawn)], real([nan])])
        for given, result in [(x, x.view(whole)), (x.view(whole), x)]:
            nodes = f"y = BitCast<to = {helper.np_dtype_to_tensor_dtype(result.dtype)}>(x)"
            yield case(f"bit_cast_to_{result.dtype}", nodes, {"x": given}, {"y": result}, opset=26)


def layers():
    for tokens, groups in [(1, 8), (37, 5), (64, 3)]:
        rng = np.random.default_rng(tokens)
        # The choices are uneven, and none is of the last group.
        chosen = rng.integers(0, groups - 1, (2, tokens, 2)).min(0)
        x, w, b = normal(tokens, 12), normal(groups, 12, 7), normal(groups, 7)
        outputs = {"y": np.einsum("mk,mskn->msn", x, w[chosen]) + b[chosen]}
        nodes, inputs = "y = GroupedMatMul(x, w, chosen, b)", {"x": x, "chosen": chosen}
        yield case(f"experts_{tokens}", nodes, inputs, outputs, {"w": w, "b": b}, 29, 1e-5)


def structure():
    x = {"x": f32([1, 2, 3, 4])}
    nodes = (
        "s = SplitToSequence(x, two) a = SequenceAt(s, zero) b = SequenceAt(s, last) y = Mul(a, b)"
    )
    constants = {"two": i64(2), "zero": i64(0), "last": i64(-1)}
    yield case("sequence_of_parts", nodes, x, {"y": f32([3, 8])}, constants)
    nodes = """s = SplitToSequence<keepdims = 0>(x) t = SequenceErase(s, zero) n = SequenceLength(t)
        y = Loop<body = step (int64 i, bool go, float a) => (bool on, float b) {
            on = Identity(go) item = SequenceAt(t, i) b = Mul(a, item) }>(n, , one)"""
    constants = {"zero": i64(0), "one": f32(1)}
    yield case("sequence_read_in_a_loop", nodes, x, {"y": f32(24)}, constants)
    nodes = """none = SequenceEmpty() last, s, sums = Loop<body = step (int64 i, bool go, float[4] a,
            seq(float[4]) t) => (bool on, float[4] b, seq(float[4]) u, float total) {
            on = Less(i, two) b = Add(a, a) u = SequenceInsert(t, b, zero)
            total = ReduceSum<keepdims = 0>(b) }>(nine, yes, x, none)
        y = ConcatFromSequence<axis = -1, new_axis = 1>(s)"""
    constants = {"zero": i64(0), "two": i64(2), "nine": i64(9), "yes": np.array(True)}
    outputs = {"y": x["x"][:, None] * f32([8, 4, 2]), "sums": f32([20, 40, 80])}
    yield case("sequence_built_in_a_loop", nodes, x, outputs, constants)

    nodes = """y = Loop<body = step (int64 i, bool go, float[N] a) => (bool on, float[M] b) {
        on = Identity(go) last = Gather(a, i) twice = Add(last, last) one = Unsqueeze(twice, axes)
        b = Concat<axis = 0>(a, one) }>(six, , x)"""
    outputs, constants = (
        {"y": f32([1, 2, 3, 4, 2, 4, 6, 8, 4, 8])},
        {"six": i64(6), "axes": i64([0])},
    )
    yield case("loop_that_grows", nodes, x, outputs, constants)

    # The sides' `t` is not the later node's.
    sides = """then_branch = yes () => (float[4] t) { t = Mul(a, a) },
        else_branch = no () => (float[4] t) { t = Identity(a) }"""
    nodes = f"y = Add(t, a) b = If<{sides}>(test) t = Neg(b) a = Add(x, x)"
    inputs, outputs = x | {"test": np.array(True)}, {"y": f32([-2, -12, -30, -56])}
    yield case("nodes_out_of_order", nodes, inputs, outputs)


def first_opsets():
    x, row = normal(2, 3, 3), f32([1, 2, 4])
    rows = [
        (1, "Reshape<shape = [0, -1]>(x)", x.reshape(2, 9)),
        (1, "Concat(x, x)", np.concatenate([x, x], 1)),
        (5, "Mul<broadcast = 1>(x, row)", x * row),
        (6, "Add<broadcast = 1, axis = 1>(x, row)", x + row[:, None]),
        (6, "PRelu(x, row)", np.where(x < 0, x * row[:, None], x)),
        (6, "Dropout<is_test = 1>(x)", x),
    ]
    for opset, node, y in rows:
        name = f"opset_{opset}_{node.replace('(', '<').partition('<')[0].lower()}"
        yield case(name, f"y = {node}", {"x": x}, {"y": y}, {"row": row}, opset)


def draws():
    """The mean and the mean square of 40,000 draws, within about five deviations."""
    moments = """wide = Cast<to = 1>(drawn) squares = Mul(wide, wide)
        mean = ReduceMean<keepdims = 0>(wide) square = ReduceMean<keepdims = 0>(squares)"""
    shape = "shape = [200, 200]"
    inputs = {"x": np.full((200, 200), 0.25, np.float32), "logits": f32([[2, -inf, 2 + np.log(3)]])}
    rows = {
        "normal": (f"drawn = RandomNormal<{shape}, mean = 1.0, scale = 0.5>()", 1, 1.25),
        "uniform": (f"drawn = RandomUniform<{shape}, low = -1.0, high = 2.0>()", 0.5, 1),
        "half": (f"drawn = RandomUniformLike<dtype = {TensorProto.FLOAT16}>(x)", 0.5, 1 / 3),
        "bernoulli": ("drawn = Bernoulli(x)", 0.25, 0.25),
        "multinomial": ("drawn = Multinomial<sample_size = 40000>(logits)", 1.5, 3),
        # The sums have these variances only if their terms are independent.
        "two_nodes": (
            "a = RandomNormalLike<seed = 1.0>(x) b = RandomNormalLike<seed = 1.0>(x) drawn = Mean(a, b)",
            0,
            0.5,
        ),
        "each_trip": (
            """drawn = Loop<body = step (int64 i, bool go, float[200, 200] a) =>
                (bool on, float[200, 200] b) { on = Identity(go)
                noise = RandomNormalLike<scale = 0.25>(a) b = Add(a, noise) }>(four, , x)""",
            0.25,
            0.3125,
        ),
    }
    for name, (nodes, mean, square) in rows.items():
        outputs = {"mean": f32(mean), "square": f32(square)}
        made = case(
            f"random_{name}", f"{nodes} {moments}", inputs, outputs, {"four": i64(4)}, 17, 0.015
        )
        made.data_sets[0][0].append(i64(7))
        yield made


def composite_cases():
    for source in (signals, boxes, patches, numbers, layers, structure, first_opsets, draws):
        yield from source()

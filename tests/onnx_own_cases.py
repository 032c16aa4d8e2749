"""Cases that the standard lacks: faults that other compilers shipped, old opsets, convolutions.

Their names do not start with "test_". With no tolerance given, results must match bit for bit.
"""

import itertools
from types import SimpleNamespace

import numpy as np
import onnxruntime
from numpy import inf, nan
from onnx import TensorProto, helper, numpy_helper, parser

LOWEST = np.finfo(np.float32).min


def f32(values):
    return np.array(values, np.float32)


def i64(values):
    return np.array(values, np.int64)


def image(values):
    return f32(values).reshape(1, 1, 1, -1)


def line(values):
    return f32(values).reshape(1, 1, -1)


def case(name, nodes, inputs, outputs, constants=None, opset=17, tolerance=0.0, functions=""):
    """`nodes` is ONNX's text syntax, and the others map names to arrays."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1, "com.microsoft" : 1]>'
    model = parser.parse_model(f"{header} main () => () {{ {nodes} }} {functions}")
    for ports, arrays in ((model.graph.input, inputs), (model.graph.output, outputs)):
        for port, array in arrays.items():
            dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
            ports.append(helper.make_tensor_value_info(port, dtype, array.shape))
    for constant, array in (constants or {}).items():
        model.graph.initializer.append(numpy_helper.from_array(array, constant))
    data = [(list(inputs.values()), list(outputs.values()))]
    return SimpleNamespace(name=name, model=model, data_sets=data, rtol=tolerance, atol=tolerance)


def batch_norm_traps():
    def norm(source, epsilon=0.0):
        return f"y = BatchNormalization<epsilon = {epsilon}>({source}, scale, shift, mean, spread)"

    def trap(name, nodes, statistics, outputs):
        constants = {k: f32([v]) for k, v in zip(["scale", "shift", "mean", "spread"], statistics)}
        outputs = {port: image(values) for port, values in outputs.items()}
        constants["w"] = image([2])
        return case(name, nodes, {"x": image([-1, 2])}, outputs, constants, tolerance=1e-6)

    nodes = f"c = Conv(x, w) {norm('c')} z = Relu(c)"
    yield trap("conv_with_two_readers", nodes, [3, 1, 0, 1], {"y": [-5, 13], "z": [0, 4]})
    nodes = f"c = Conv(x, w) r = Relu(c) {norm('r')}"
    yield trap("norm_after_relu", nodes, [-3, 1, 0, 1], {"y": [1, -11]})
    nodes = f"c = Conv(x, w) {norm('c', 0.01)}"
    yield trap("norm_of_no_variance", nodes, [1, 0, 1, 0], {"y": [-30, 30]})
    nodes = f"{norm('x')} z = MaxPool<kernel_shape = [1, 2]>(y)"
    yield trap("negative_norm_before_max_pool", nodes, [-1, 0, 0, 1], {"z": [1]})


def number_traps():
    zero = {"zero": f32(0)}
    inputs, outputs = {"x": f32([1, inf, nan])}, {"y": f32([0, nan, nan])}
    yield case("times_zero", "y = Mul(x, zero)", inputs, outputs, zero)
    nodes = "c = Ceil(x) s = Add(c, zero) y = Reciprocal(s)"
    yield case("plus_zero", nodes, {"x": f32([-0.5])}, {"y": f32([inf])}, zero)

    def casts(first, second):
        return f"c = Cast<to = {first}>(x) y = Cast<to = {second}>(c)"

    nodes, outputs = casts(TensorProto.INT32, TensorProto.BOOL), {"y": np.array([0, 0, 1], bool)}
    yield case("cast_through_int", nodes, {"x": f32([-0.2, 0.9, 1.5])}, outputs)
    nodes = casts(TensorProto.FLOAT16, TensorProto.FLOAT)
    yield case("cast_through_half", nodes, {"x": f32([2049, 123456])}, {"y": f32([2048, inf])})

    nodes = "a = Relu(x) b = Clip(x, zero, six) c = Min(x, zero)"
    outputs = {"a": f32([nan, 0, 7]), "b": f32([nan, 0, 6]), "c": f32([nan, -2, 0])}
    yield case("nan_passes_on", nodes, {"x": f32([nan, -2, 7])}, outputs, zero | {"six": f32(6)})

    signs = np.array([[1, -1, 1, -1]], np.float16)
    nodes, one = "y = LayerNormalization(x, one)", {"one": np.ones(4, np.float16)}
    yield case("layer_norm_in_half", nodes, {"x": 300 * signs}, {"y": signs}, one)
    rows = np.tile(signs.astype(np.float32), (70_000, 1))
    inputs, one = {"x": 300 * rows + f32(range(70_000))[:, None]}, {"one": f32([1] * 4)}
    yield case("layer_norm_of_many_rows", nodes, inputs, {"y": rows}, one, tolerance=1e-6)

    inputs = {"x": f32([[-1e5, -1e5], [-inf, 0], [-inf, -inf]])}
    yield case(
        "softmax_edges", "y = Softmax(x)", inputs, {"y": f32([[0.5, 0.5], [0, 1], [nan] * 2])}
    )
    inputs, outputs = {"x": f32([-inf] * 8192 + [3] * 4)}, {"y": f32([0] * 8192 + [0.25] * 4)}
    yield case("softmax_of_a_masked_start", "y = Softmax(x)", inputs, outputs)
    ones, mask = np.ones((1, 1, 2, 4), np.float32), np.array([[0, 0], [1, 1]], bool)
    inputs, outputs = {"x": ones, "mask": mask}, {"y": ones * f32([[0], [1]])}
    yield case("attention_fully_masked", "y = Attention(x, x, x, mask)", inputs, outputs, opset=23)

    inputs = {"mask": np.array([True, False]), "x": f32([1, 2])}
    for index, fill in enumerate([-inf, nan, LOWEST, -0.0, 1e-45]):
        outputs, constants = {"y": f32([1, fill])}, {"c": f32(fill)}
        yield case(f"where_keeps_bits_{index}", "y = Where(mask, x, c)", inputs, outputs, constants)


def shape_traps():
    window = "kernel_shape = [2], strides = [2], ceil_mode = 1"
    nodes, inputs = f"y = AveragePool<{window}, count_include_pad = 1>(x)", {"x": line(range(1, 6))}
    yield case("average_pool_overhang", nodes, inputs, {"y": line([1.5, 3.5, 5])}, opset=19)
    nodes, inputs = f"y = MaxPool<{window}, pads = [1, 1]>(x)", {"x": line([1, 2, 3])}
    yield case("max_pool_in_padding", nodes, inputs, {"y": line([1, 3])}, opset=22)
    inputs = {"x": f32(range(1, 6)), "at": i64([-1, -3, 0])}
    yield case("gather_from_the_end", "y = Gather(x, at)", inputs, {"y": f32([5, 3, 1])})
    for index, at in enumerate([[4, 2, 0], [[1, 2], [3, -1]], [2, 2], [0, 1, 3], -2]):
        x = f32(range(15)).reshape(3, 5)
        nodes, outputs = "y = Gather<axis = 1>(x, at)", {"y": x[:, at]}
        yield case(f"gather_at_constants_{index}", nodes, {"x": x}, outputs, {"at": i64(at)})

    least, most = np.iinfo(np.int64).min, np.iinfo(np.int64).max
    slices = [
        ((9, 0, -3), [9, 6, 3]),
        ((-1, least, -1), range(9, -1, -1)),
        ((0, 5, -1), []),
        ((1, most, most), [1]),
    ]
    for index, (numbers, expected) in enumerate(slices):
        constants = {k: i64([v]) for k, v in zip(["start", "end", "step", "axis"], (*numbers, 0))}
        nodes, inputs = "y = Slice(x, start, end, axis, step)", {"x": f32(range(10))}
        yield case(f"slice_edges_{index}", nodes, inputs, {"y": f32(expected)}, constants)

    modes = 'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"'
    nodes, inputs = f"y = Resize<{modes}>(x, , scale)", {"x": f32(range(10))}
    for index, (scale, expected) in enumerate([(0.6, [0, 1, 3, 5, 6, 8]), (1 / 3, [0, 3, 6])]):
        outputs, constants = {"y": f32(expected)}, {"scale": f32([scale])}
        yield case(f"resize_by_an_inexact_scale_{index}", nodes, inputs, outputs, constants)

    nodes, axis = "y = ReduceSum<keepdims = 0>(x, axis)", {"axis": i64([1])}
    yield case("sum_of_nothing", nodes, {"x": f32([[]])}, {"y": f32([0])}, axis)
    inputs = {"a": f32([]), "b": f32([1, 2])}
    yield case("concat_with_nothing", "y = Concat<axis = 0>(a, b)", inputs, {"y": f32([1, 2])})
    x, c = f32([-1, 2]), f32([7])
    outputs = {"x": x, "c": c, "a": f32([0, 2]), "b": f32([0, 2])}
    yield case("outputs_that_share", "a = Relu(x) b = Relu(x)", {"x": x}, outputs, {"c": c})


def old_opsets():
    """Attributes that later became inputs, and meanings that later changed."""
    x = f32(range(24)).reshape(2, 3, 4) - 9
    powers = np.exp(x.astype(np.float64))
    rows = [
        (7, "Clip<min = -2.0, max = 3.0>(x)", x.clip(-2, 3)),
        (7, "Pad<pads = [0, 1, 0, 0, 0, 2], value = 5.0>(x)", padded(x, [1, 0], [0, 2], 5, 1)),
        (7, "Upsample<scales = [1.0, 1.0, 2.0]>(x)", x.repeat(2, axis=2)),
        (9, "Slice<starts = [1], ends = [-1], axes = [2]>(x)", x[:, :, 1:-1]),
        (11, "Unsqueeze<axes = [-1, 0]>(x)", x[None, ..., None]),
        (11, "ReduceSum<axes = [2, 0], keepdims = 0>(x)", x.sum((0, 2))),
        (11, "Softmax(x)", powers / powers.sum((1, 2), keepdims=True)),
        (13, "ReduceMean<axes = [-1, -2]>(x)", x.mean((1, 2), keepdims=True)),
    ]
    for opset, node, y in rows:
        name = f"opset_{opset}_{node.replace('(', '<').partition('<')[0].lower()}"
        yield case(name, f"y = {node}", {"x": x}, {"y": f32(y)}, opset=opset, tolerance=1e-6)


def local_functions():
    header = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'
    functions = f"""
        {header} Leak <slope: float = 0.5> (x) => (y) {{ y = LeakyRelu<alpha: float = @slope>(x) }}
        {header} Twice <by> (x) => (y) {{
            t = local.Leak<slope: float = @by>(x)
            y = local.Leak(t)
        }}"""
    nodes = "t = local.Twice<by = 0.25>(x) y = local.Twice(t)"
    inputs, outputs = {"x": f32([-32, 3])}, {"y": f32([-1, 3])}
    yield case("nested_functions", nodes, inputs, outputs, functions=functions)


def padded(x, before, after, fill=0, first_axis=2):
    return np.pad(x, [(0, 0)] * first_axis + list(zip(before, after)), constant_values=fill)


def taps(size, strides, dilations, positions):
    """Each tap of a filter, and the elements that it meets over the window's positions."""
    for tap in itertools.product(*map(range, size)):
        starts = tap * dilations
        stops = starts + (positions - 1) * strides + 1
        yield (..., *tap), (..., *map(slice, starts, stops, strides))


def convolution(index, transposed):
    """Small whole numbers keep every sum exact."""
    rng = np.random.default_rng([index, transposed])
    rank = [1, 2, 2, 2, 3][index % 5]
    size, strides, dilations = rng.integers(1, [[5], [4], [3]], (3, rank))
    before, after, extra = rng.integers(0, [size, size, strides])
    reach = (size - 1) * dilations + 1
    extents = reach + rng.integers(2, [40, 12, 4][rank - 1], rank)
    batch, groups = rng.integers(1, 3), rng.choice([1, 1, 2, 5])
    ins, outs = rng.choice([1, 1, 3, 8, 17], 2)
    x = f32(rng.integers(-4, 5, (batch, groups, ins, *extents)))
    w = f32(rng.integers(-4, 5, (groups, *([ins, outs] if transposed else [outs, ins]), *size)))
    bias = f32(rng.integers(-9, 9, groups * outs))
    attributes = {"strides": strides, "dilations": dilations, "pads": np.append(before, after)}
    if transposed:
        attributes["output_padding"] = extra
        whole = (extents - 1) * strides + reach + extra
        y = np.zeros((batch, groups, outs, *whole))
        for tap, elements in taps(size, strides, dilations, extents):
            y[elements] += np.einsum("ngc...,gck->ngk...", x, w[tap])
        y = y[(..., *map(slice, before, whole - after))]
    else:
        positions = (extents + before + after - reach) // strides + 1
        y = sum(
            np.einsum("ngc...,gkc->ngk...", padded(x, before, after, 0, 3)[elements], w[tap])
            for tap, elements in taps(size, strides, dilations, positions)
        )
    x, y = (array.reshape(batch, -1, *array.shape[3:]) for array in (x, y))
    y = f32(y + bias.reshape(-1, *[1] * rank))
    listed = ", ".join(f"{name} = {numbers.tolist()}" for name, numbers in attributes.items())
    op = "ConvTranspose" if transposed else "Conv"
    weights = {"w": w.reshape(-1, *w.shape[2:]), "bias": bias}
    inputs, constants = ({"x": x} | weights, {}) if index % 4 == 3 else ({"x": x}, weights)
    nodes = f"y = {op}<{listed}, group = {groups}>(x, w, bias)"
    return case(f"{op.lower()}_{index}", nodes, inputs, {"y": y}, constants, tolerance=1e-9)


def control_flow():
    body = """body = step (int64 i, bool go, float[2] a) => (bool on, float[2] b) {
        b = Add(a, gain) total = ReduceSum<keepdims = 0>(b) on = Less(total, bound) }"""
    constants = {"bound": f32(10)}
    for count, going, y in [
        (9, True, [5, 6]),
        (2, True, [4, 5]),
        (0, True, [2, 3]),
        (9, False, [2, 3]),
    ]:
        inputs = {"n": i64(count), "going": np.array(going), "x": f32([2, 3]), "gain": f32(1)}
        nodes = f"y = Loop<{body}>(n, going, x)"
        yield case(f"loop_{count}_{going}", nodes, inputs, {"y": f32(y)}, constants)

    inner = """then_branch = yes () => (float[2] p) { p = Mul(a, row) },
        else_branch = no () => (float[2] q) { q = Neg(a) }"""
    nodes = f"""y, all = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [-1], body = step (float[2] a, float[2] row) => (float[2] b, float[2] c) {{
        least = ReduceMin(row) test = Greater(least, zero) b = If<{inner}>(test) c = Identity(b) }}>(x, rows)"""
    inputs = {"x": f32([1, 2]), "rows": f32([[2, -1, 3], [5, 1, 4]])}
    outputs = {"y": f32([-6, -40]), "all": f32([[3, -3, -6], [8, -8, -40]])}
    yield case("scan_backwards_with_a_branch", nodes, inputs, outputs, {"zero": f32(0)})


def recurrent(op, gates, options):
    """Two directions and sequences of different lengths, against onnxruntime."""
    rng = np.random.default_rng(gates)
    shapes = {"x": (5, 3, 4), "w": (2, 6 * gates, 4), "r": (2, 6 * gates, 6), "b": (2, 12 * gates)}
    arrays = {name: f32(rng.normal(0, 0.5, shape)) for name, shape in shapes.items()}
    inputs = {
        "x": arrays.pop("x"),
        "lengths": np.int32([5, 2, 3]),
        "h": f32(rng.normal(size=(2, 3, 6))),
    }
    call = f'{op}<hidden_size = 6, direction = "bidirectional", {options}>'
    nodes = f"y, last = {call}(x, w, r, b, lengths, h)"
    blank = {"y": np.zeros((5, 2, 3, 6), np.float32), "last": inputs["h"]}
    made = case(f"{op.lower()}_{options.split()[0]}", nodes, inputs, blank, arrays, tolerance=1e-5)
    expected = onnxruntime.InferenceSession(made.model.SerializeToString()).run(None, inputs)
    made.data_sets = [(list(inputs.values()), expected)]
    return made


def cache_step():
    """Writes a row into a cache, and sums the cache. The GPU tests also make that a state."""
    nodes = "present = ScatterND(past, at, row) total = ReduceSum<keepdims = 0>(present, first)"
    inputs = {"past": f32([[1, 2], [3, 4], [5, 6]]), "at": i64([[1]]), "row": f32([[7, 8]])}
    outputs = {"present": f32([[1, 2], [7, 8], [5, 6]]), "total": f32([13, 16])}
    return case("cache_step", nodes, inputs, outputs, {"first": i64([0])})


def own_cases():
    yield cache_step()
    yield from control_flow()
    yield recurrent("RNN", 1, 'activations = ["Relu", "Sigmoid"]')
    yield recurrent("GRU", 3, "linear_before_reset = 1")
    yield recurrent("GRU", 3, "clip = 0.7")
    yield recurrent("LSTM", 4, "clip = 0.7")
    yield recurrent("LSTM", 4, "input_forget = 1")
    for source in (batch_norm_traps, number_traps, shape_traps, old_opsets, local_functions):
        yield from source()
    yield from (convolution(index, transposed=False) for index in range(30))
    yield from (convolution(index, transposed=True) for index in range(20))

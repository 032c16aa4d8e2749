"""Seeded random models whose sizes are known only at run time, with onnxruntime's results.

Each takes `x: [A, B, 4]`, for any A and B in `RANGES`, and is run at a few sizes.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, helper, numpy_helper, parser

RANGES = {"A": (1, 5), "B": (1, 19)}
MODELS = 160
END = 2**63 - 1
ONE = np.ones(1, np.float32)

Array = NDArray[Any]


@dataclass
class Value:
    """A tensor of f32 with three axes."""

    name: str
    # None for an axis whose size varies.
    dims: list[int | None]

    def changed(self, name: str, axis: int, size: int | None = None) -> "Value":
        return Value(name, [size if at == axis else dim for at, dim in enumerate(self.dims)])


class Builder:
    def __init__(self, seed: int | list[int]) -> None:
        self.rng = np.random.default_rng(seed)
        self.nodes: list[Any] = []
        self.constants: list[TensorProto] = []

    def pick(self, *choices: Any) -> Any:
        return choices[self.rng.integers(len(choices))]

    def axis(self) -> int:
        return int(self.rng.integers(3))

    def name_of(self, operand: Any) -> str:
        if isinstance(operand, str | Value):
            return operand if isinstance(operand, str) else operand.name
        array = np.asarray(operand)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def many(self, count: int, op: str, *operands: Any, **attributes: Any) -> list[str]:
        results = [f"{op}{len(self.nodes)}_{at}" for at in range(count)]
        inputs = [self.name_of(operand) for operand in operands]
        self.nodes.append(helper.make_node(op, inputs, results, **attributes))
        return results

    def __call__(self, op: str, *operands: Any, **attributes: Any) -> str:
        return self.many(1, op, *operands, **attributes)[0]

    def size(self, x: Value, axis: int) -> str:
        """A vector of one element."""
        return self("Gather", self("Shape", x), [axis])

    def join(self, *parts: Any) -> str:
        return self("Concat", *parts, axis=0)

    def weights(self, *shape: int) -> Array:
        return self.rng.normal(size=shape) / 2


Step = Callable[[Builder, Value], Value | None]
STEPS: list[Step] = []


def step(function: Step) -> Step:
    STEPS.append(function)
    return function


@step
def elementwise(g: Builder, x: Value) -> Value:
    return Value(g("Add", g(g.pick("Sin", "Tanh", "Sigmoid", "Neg"), x), 0.5), x.dims)


@step
def transpose(g: Builder, x: Value) -> Value:
    order = g.rng.permutation(3).tolist()
    return Value(g("Transpose", x, perm=order), [x.dims[axis] for axis in order])


@step
def reduction(g: Builder, x: Value) -> Value:
    op = g.pick("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceLogSumExp")
    return Value(g("Add", x, g(op, x, sorted({g.axis(), g.axis()}))), x.dims)


@step
def along_an_axis(g: Builder, x: Value) -> Value:
    if g.pick(True, False):
        return Value(g(g.pick("Softmax", "LogSoftmax"), x, axis=g.axis()), x.dims)
    return Value(g("CumSum", x, g.axis(), reverse=g.pick(0, 1), exclusive=g.pick(0, 1)), x.dims)


@step
def norm(g: Builder, x: Value) -> Value:
    axis = g.axis()
    ones = g("ConstantOfShape", g("Shape", x, start=axis), value=numpy_helper.from_array(ONE))
    return Value(g("LayerNormalization", x, ones, axis=axis, epsilon=0.5), x.dims)


@step
def position(g: Builder, x: Value) -> Value:
    found = g(
        g.pick("ArgMax", "ArgMin"), x, axis=(axis := g.axis()), select_last_index=g.pick(0, 1)
    )
    chosen = g("GatherElements", x, g("Sub", found, g.size(x, axis)), axis=axis)
    return x.changed(g("Add", chosen, g("Cast", found, to=TensorProto.FLOAT)), axis, 1)


@step
def cut(g: Builder, x: Value) -> Value:
    axis = g.axis()
    half = g("Div", g.size(x, axis), [2])
    stride = g.pick(1, 1, 2, 3, -1, -2)
    # Going backwards, onnxruntime takes END for the first element, and the standard for the last.
    last = [END if stride > 0 else -END]
    starts, ends = ([0], [1], [-1], [-3], [6], half), (last, last, [-1], [7], [-END], half)
    return x.changed(g("Slice", x, g.pick(*starts), g.pick(*ends), [axis], [stride]), axis)


@step
def split(g: Builder, x: Value) -> Value:
    axis = g.axis()
    first = g("Div", g.size(x, axis), [3])
    lengths = g.join(first, g("Sub", g.size(x, axis), first))
    head, tail = g.many(2, "Split", x, lengths, axis=axis)
    return x.changed(g("Concat", tail, head, axis=axis), axis)


@step
def concat(g: Builder, x: Value) -> Value:
    axis = g.axis()
    parts = [x, g("Neg", x), g("Slice", x, [1], [END], [axis]), g("ReduceMax", x, [axis])]
    return x.changed(g("Concat", *[g.pick(*parts) for _ in range(g.pick(2, 3))], axis=axis), axis)


@step
def pad(g: Builder, x: Value) -> Value:
    axis, mode = g.axis(), g.pick("constant", "constant", "edge", "reflect", "wrap")
    widths = [[0], [1], [2], g("Sub", g.size(x, axis), [1])] + [[-1]] * (mode == "constant")
    pads = g.join(g.pick(*widths), g.pick(*widths))
    return x.changed(g("Pad", x, pads, 1.5, [axis], mode=mode), axis)


@step
def reshape(g: Builder, x: Value) -> Value:
    sizes, order = [g.size(x, axis) for axis in range(3)], g.rng.permutation(3).tolist()
    shape: list[Any] = [sizes[axis] for axis in order]
    dims = [x.dims[axis] for axis in order]
    if g.pick(True, False):
        merged, one = order[:2]
        shape[merged], shape[one], dims[merged], dims[one] = [-1], [1], None, 1
    return Value(g("Reshape", x, g.join(*shape)), dims)


@step
def tile(g: Builder, x: Value) -> Value:
    axis, counts = g.axis(), [[1], [1], [1]]
    counts[axis] = g.pick([2], g("Min", g.size(x, g.axis()), [2]))
    return x.changed(g("Tile", x, g.join(*counts)), axis)


@step
def ramp(g: Builder, x: Value) -> Value:
    """Uses a size as a number, and as the length of a Range."""
    size = g("Cast", g("Squeeze", g.size(x, 2), [0]), to=TensorProto.FLOAT)
    steps = g("Expand", g("Range", 0.0, size, 1.0), g("Shape", x))
    return Value(g("Trilu", g("Add", x, g("Div", steps, size)), upper=g.pick(0, 1)), x.dims)


@step
def convolution(g: Builder, x: Value) -> Value | None:
    if (channels := x.dims[1]) is None:
        return None
    window = {"strides": [g.pick(1, 2, 3)], "pads": [g.pick(0, 1, 2), g.pick(0, 2)]}
    if g.pick(True, True, False):
        if g.pick(True, False):
            window = {"strides": window["strides"], "auto_pad": g.pick("SAME_UPPER", "SAME_LOWER")}
        y = g("Conv", x, g.weights(3, channels, 3), g.weights(3), **window)
    else:
        y = g("ConvTranspose", x, g.weights(channels, 3, 5), g.weights(3), **window)
    return Value(y, [x.dims[0], 3, None])


@step
def channels(g: Builder, x: Value) -> Value | None:
    """Puts a fixed axis where a convolution wants one."""
    if x.dims[2] is None:
        return None
    return convolution(
        g, Value(g("Transpose", x, perm=[0, 2, 1]), [x.dims[at] for at in (0, 2, 1)])
    )


@step
def pool(g: Builder, x: Value) -> Value:
    op = g.pick("MaxPool", "AveragePool")
    counting = {"count_include_pad": g.pick(0, 1)} if op == "AveragePool" else {}
    padding = {"pads": [1, g.pick(1, 2)], "ceil_mode": g.pick(0, 1)}
    if op == "MaxPool":
        padding = g.pick(padding, {"auto_pad": "SAME_UPPER"})
    return x.changed(
        g(op, x, kernel_shape=[3], strides=[g.pick(1, 2, 3)], **padding, **counting), 2
    )


@step
def resize_to_a_size(g: Builder, x: Value) -> Value:
    size = g.size(x, 2)
    if g.pick(True, False):
        # With no common factor no position is a tie, which onnxruntime would round in f32.
        rounding = g.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
        size, mapping = g("Add", g("Mul", size, [2]), [1]), "asymmetric"
        how = {"mode": "nearest", "nearest_mode": rounding}
    else:
        size, how = g.pick([1], [7], g.size(x, 0), g("Add", size, [3])), {"mode": "linear"}
        mapping = g.pick("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    image = g("Unsqueeze", x, [0])
    sizes = g.join(g("Shape", image, end=3), size)
    y = g("Resize", image, "", "", sizes, coordinate_transformation_mode=mapping, **how)
    return x.changed(g("Squeeze", y, [0]), 2)


@step
def blocks(g: Builder, x: Value) -> Value:
    planes = [g("Unsqueeze", each, [1]) for each in (x, g("Neg", x), g("Sin", x), g("Cos", x))]
    y = g("DepthToSpace", g("Concat", *planes, axis=1), blocksize=2, mode=g.pick("DCR", "CRD"))
    if g.pick(True, False):
        y = g("SpaceToDepth", g("CumSum", y, 3), blocksize=2)
    return Value(g("ReduceMax", y, [1], keepdims=0), [x.dims[0], None, None])


@step
def loop(g: Builder, x: Value) -> Value | None:
    """Running sums along the first axis, as a scan output. That takes no size from the data."""
    if g.nodes:
        return None
    body = parser.parse_graph(
        f"""body (int64 trip, bool go, float total) => (bool on, float next, float row) {{
            on = Identity(go) part = Gather({x.name}, trip)
            next = Add(total, part) row = Identity(next) }}"""
    )
    for port in (body.input[2], *body.output[1:]):
        port.type.tensor_type.ClearField("shape")
    trips, start = g("Squeeze", g.size(x, 0), [0]), g("Gather", x, 0)
    return Value(g.many(2, "Loop", trips, True, start, body=body)[1], x.dims)


@step
def resize(g: Builder, x: Value) -> Value:
    mode, mapping = g.pick(("nearest", "asymmetric"), ("linear", "half_pixel"))
    image = g("Unsqueeze", x, [0])
    scales = [1.0, 1.0, 1.0, 2.0 if mode == "nearest" else g.pick(2.0, 2.1)]
    y = g("Resize", image, "", scales, mode=mode, coordinate_transformation_mode=mapping)
    return x.changed(g("Squeeze", y, [0]), 2)


@step
def attention(g: Builder, x: Value) -> Value:
    keys = g("Tanh", x)
    scores = g("MatMul", keys, g("Transpose", keys, perm=[0, 2, 1]))
    if g.pick(True, False):
        scores = g("Softmax", scores, axis=-1)
    return Value(g("MatMul", scores, keys), x.dims)


@step
def whole_attention(g: Builder, x: Value) -> Value | None:
    if x.dims[2] is None:
        return None
    heads = g("Unsqueeze", x, [1])
    return Value(
        g("Squeeze", g("Attention", heads, heads, heads, is_causal=g.pick(0, 1)), [1]), x.dims
    )


@step
def fused_layer(g: Builder, x: Value) -> Value | None:
    """As onnxruntime's optimizers write it."""
    if (width := x.dims[2]) is None:
        return None
    own = {"domain": "com.microsoft"}
    heads = {"num_heads": 1, "unidirectional": g.pick(0, 1)} | own
    if g.pick(True, False):
        y = g("Attention", x, g.weights(width, 3 * width), g.weights(3 * width), **heads)
    else:
        y = g("MultiHeadAttention", x, g("Sin", x), x, g.weights(3 * width), **heads)
    y = g("BiasGelu", y, g.weights(width), **own)
    return Value(g("SkipLayerNormalization", y, x, g.weights(width), epsilon=0.5, **own), x.dims)


@step
def einsum(g: Builder, x: Value) -> Value:
    if g.pick(True, False, False):
        y = g("Einsum", x, g("ReduceMax", x, [0], keepdims=0), equation="aic,bc->ab")
        return Value(g("Unsqueeze", y, [2]), [*x.dims[:2], 1])
    equation = g.pick("abc,adc->abd", "...bc,...dc->...bd", "...bc,...dc")
    y = g("Einsum", g("Sin", x), g("Cos", x), equation=equation)
    return x.changed(y, 2, x.dims[1])


@step
def recurrence(g: Builder, x: Value) -> Value | None:
    if (width := x.dims[2]) is None:
        return None
    weights = g.weights(2, 9, width), g.weights(2, 9, 3)
    steps, last = g.many(2, "GRU", x, *weights, hidden_size=3, direction="bidirectional")
    return x.changed(g("ReduceSum", g("Add", steps, last), [1], keepdims=0), 2, 3)


@step
def gather(g: Builder, x: Value) -> Value:
    axis = g.axis()
    return x.changed(g("Gather", x, [-1, 0, -1], axis=axis), axis, 3)


@step
def top_k(g: Builder, x: Value) -> Value:
    axis = g.axis()
    count = g("Min", g.size(x, axis), g.pick([1], [3], [END]))
    values, places = g.many(2, "TopK", x, count, axis=axis, largest=g.pick(0, 1))
    moved = g(
        "ScatterElements", x, places, g("Neg", values), axis=axis, reduction=g.pick("none", "add")
    )
    return x.changed(g("Concat", values, moved, axis=axis), axis)


@step
def masked_update(g: Builder, x: Value) -> Value:
    places = g("Transpose", g("NonZero", g("Greater", x, 0.37)))
    running = g("CumSum", g("Sin", g("GatherND", x, places)), 0)
    return Value(g("ScatterND", x, places, running), x.dims)


@step
def compress(g: Builder, x: Value) -> Value:
    axis = g.axis()
    sums = g("ReduceSum", x, [at for at in range(3) if at != axis], keepdims=0)
    return x.changed(g("Compress", x, g("Greater", sums, -0.63), axis=axis), axis)


@step
def unique(g: Builder, x: Value) -> Value:
    levels = g("Floor", g("Add", g("Mul", x, 1.7), 0.123))
    kinds, *others = g.many(4, "Unique", levels, sorted=g.pick(0, 1))
    parts = [kinds, *(g("Cast", other, to=TensorProto.FLOAT) for other in others)]
    return Value(g("Unsqueeze", g.join(*parts), [0, 1]), [1, 1, None])


@step
def computed_range(g: Builder, x: Value) -> Value:
    length = g("Clip", g("Mul", g("ReduceMax", x, keepdims=0), 2.3), 0.7, 5.0)
    steps = g("Unsqueeze", g("Range", 0.0, length, 0.75), [0, 1])
    return x.changed(g("Add", g("ReduceMean", x, [2]), steps), 2)


@step
def branch(g: Builder, x: Value) -> Value:
    def side(make: Step) -> Any:
        first = len(g.nodes)
        result = make(g, x) or x
        output = helper.make_tensor_value_info(g("Identity", result), TensorProto.FLOAT, None)
        body = helper.make_graph(g.nodes[first:], "side", [], [output])
        # The names of results come from the count of nodes, which must not go back.
        g.nodes[first:] = [None] * len(body.node)
        return body

    test = g("Greater", g("ReduceSum", x, keepdims=0), 0.29)
    sides = {
        name: side(g.pick(cut, pad, gather, compress)) for name in ("then_branch", "else_branch")
    }
    return Value(g("If", test, **sides), [None] * 3)


def model_of(g: Builder, outputs: list[str]) -> ModelProto:
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [*RANGES, 4])
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
    nodes = [node for node in g.nodes if node is not None]
    graph = helper.make_graph(nodes, "counted", [x], ports, g.constants)
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def session_of(model: ModelProto) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def results_for(sessions: list[Any], x: Array) -> list[Array] | None:
    """Those of the last session, unless `x` does not suit the model. Each has one more step."""
    results: list[Array] = []
    for session in sessions:
        # An empty operand is another matter than counts, and can crash onnxruntime.
        if any(y.size == 0 for y in results):
            return None
        try:
            results = session.run(None, {"x": x})
        except Exception:  # noqa: BLE001
            return None
    return results if all(y.size < 20_000 and np.isfinite(y).all() for y in results) else None


def is_steady(sessions: list[Any], x: Array, results: list[Array]) -> bool:
    """Whether a few roundings of `x` cross no jump, and are not much amplified."""
    moves = np.random.default_rng(0).choice([-3e-6, 3e-6], x.shape)
    for sign in (1, -1):
        moved = results_for(sessions, (x * (1 + sign * moves)).astype(np.float32))
        if moved is None or [y.shape for y in moved] != [y.shape for y in results]:
            return False
        for y, other in zip(results, moved, strict=True):
            if np.abs(y - other).max(initial=0) > 1e-4 * np.abs(y).max(initial=1):
                return False
    return True


def attempt(number: int, tries: int) -> tuple[ModelProto, list[tuple[Array, list[Array]]]]:
    g = Builder([number, tries])
    values, sessions = [Value("x", [None, None, 4])], []
    steps = [g.pick(*STEPS) for _ in range(g.pick(1, 2, 3))]
    # Every step is in some models.
    steps.insert(g.pick(0, 1), STEPS[number % len(STEPS)])
    for each in steps:
        if (result := each(g, values[-1])) is None:
            return attempt(number, tries + 1)
        values.append(result)
        model = model_of(g, [value.name for value in values[1:]])
        sessions.append(session_of(model))
    drawn = [[g.rng.integers(low, high + 1) for low, high in RANGES.values()] for _ in range(3)]
    runs = []
    for sizes in [*drawn, *zip(*RANGES.values())]:
        x = g.rng.normal(size=[*sizes, 4]).astype(np.float32)
        if (results := results_for(sessions, x)) and is_steady(sessions, x, results):
            runs.append((x, results))
    at_capacity = runs and runs[-1][0].shape[:2] == tuple(high for _, high in RANGES.values())
    return (model, runs) if len(runs) > 2 and at_capacity else attempt(number, tries + 1)


def counted_cases() -> Iterator[tuple[ModelProto, list[tuple[Array, list[Array]]]]]:
    """Each model, with some inputs and their results."""
    return (attempt(number, 0) for number in range(MODELS))


def named_models() -> dict[str, ModelProto]:
    """Small models for the tests of single behaviours."""
    texts = {
        "attention": """(float[2, S, 32] x) => (float y) {
            v = MatMul(x, w) k = Transpose<perm = [0, 2, 1]>(x) s = MatMul(v, k)
            p = Softmax(s) y = MatMul(p, v) }""",
        "range": """(int64 limit) => (int64 y) <int64 zero = {0}, int64 one = {1}> {
            steps = Range(zero, limit, one) y = Mul(steps, steps) }""",
        "branch": """(float[7] x, bool b) => (int64 y, int64 all) { y = If(b) <
            then_branch = t() => (int64 few) { few = NonZero(x) },
            else_branch = e() => (int64 none) { none = Constant<value = int64[1, 1] {0}>() }>
            all = NonZero(x) }""",
        "scaled": """(float[1, 1, S] x) => (float y) <float[3] scales = {1, 1, 1.3}> {
            y = Resize(x, , scales) }""",
        "pool": "(float[1, 1, S] x) => (float y) { y = MaxPool<kernel_shape = [3]>(x) }",
        "sum": "(float[A] a, float[B] b) => (float y) { y = Add(a, b) }",
        "spectrum": "(float[1, S, 1] x) => (float y) { y = DFT(x) }",
        "cache": """(float[2, new, 64] x, float[2, past, 64] keys) => (float y, float all_keys) {
            all_keys = Concat<axis = 1>(keys, x) k = Transpose<perm = [0, 2, 1]>(all_keys)
            s = MatMul(x, k) p = Softmax(s) y = MatMul(p, all_keys) }""",
    }
    header = '<ir_version: 10, opset_import: ["" : 23]> main'
    models = {name: parser.parse_model(f"{header} {text}") for name, text in texts.items()}
    weights = (np.random.default_rng(0).normal(size=(32, 32)) / 16).astype(np.float32)
    models["attention"].graph.initializer.append(numpy_helper.from_array(weights, "w"))
    return models

"""Core ATen ops as expressions of the text IR. Each rule takes its result's type first."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from .program import Rule, Value, cast, require, tensor_type, type_name

RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _axis(x: Value, dim: int) -> int:
    require(x.rank > 0, "it takes an axis of a scalar")
    return dim % x.rank


# Elementwise ops


def _formula(text: str, out: Value, *operands: Any) -> str:
    """PyTorch does arithmetic on 16-bit floats in f32, so a number keeps its digits and its range.

    A tensor with no axes counts as a number: its type does not widen the result's either.
    """
    has_number = any(
        not isinstance(x, Value) or (x.rank == 0 and x.dtype != out.dtype) for x in operands
    )
    if has_number and out.dtype in (torch.float16, torch.bfloat16):
        wide = text.format(*(cast(x, torch.float32) for x in operands))
        return f"cast({wide}, {type_name(out.dtype)})"
    return text.format(*(cast(x, out.dtype) for x in operands))


def _arithmetic(text: str, out: Value, *operands: Any) -> str:
    require(out.dtype != torch.bool, "it does arithmetic on bool")
    return _formula(text, out, *operands)


def _rounding(op: str, out: Value, x: Value) -> str:
    return f"{op}({x})" if x.dtype.is_floating_point else x.text


def _comparison(op: str, out: Value, a: Value, b: Any) -> str:
    def probe(x: Any) -> Any:
        return torch.empty([1] * x.rank, dtype=x.dtype) if isinstance(x, Value) else x

    dtype = torch.result_type(probe(a), probe(b))
    return f"{op}({cast(a, dtype)}, {cast(b, dtype)})"


def _sum_of(op: str, out: Value, a: Any, b: Any, alpha: Any = 1) -> str:
    if alpha == 1:
        return _arithmetic(f"{op}({{}}, {{}})", out, a, b)
    return _arithmetic(f"{op}({{}}, {{}} * {{}})", out, a, b, alpha)


_SAME_NAME = "abs neg relu sqrt exp expm1 log log1p erf sigmoid"
_TRIGONOMETRY = "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
_ARITHMETIC = {
    **{f"{op}.default": f"{op}({{}})" for op in f"{_SAME_NAME} {_TRIGONOMETRY}".split()},
    "rsqrt.default": "1 / sqrt({})",
    "reciprocal.default": "1 / {}",
    "mul.Tensor mul.Scalar": "{} * {}",
    "div.Tensor div.Scalar": "{} / {}",
    "pow.Tensor_Tensor pow.Scalar": "pow({}, {})",
}
_ON_ANY_TYPE = {
    "maximum.default": "max({}, {})",
    "minimum.default": "min({}, {})",
    "bitwise_not.default logical_not.default": "not({})",
    **{
        f"bitwise_{op}.Tensor bitwise_{op}.Scalar logical_{op}.default": f"{op}({{}}, {{}})"
        for op in ("and", "or", "xor")
    },
}
for _names, _text in _ARITHMETIC.items():
    rule(*_names.split())(partial(_arithmetic, _text))
for _names, _text in _ON_ANY_TYPE.items():
    rule(*_names.split())(partial(_formula, _text))
for _op in ("floor", "ceil", "round"):
    rule(f"{_op}.default")(partial(_rounding, _op))
for _op in ("eq", "ne", "lt", "le", "gt", "ge"):
    rule(f"{_op}.Tensor", f"{_op}.Scalar")(partial(_comparison, _op))
for _op in ("add", "sub"):
    rule(f"{_op}.Tensor", f"{_op}.Scalar")(partial(_sum_of, _op))


def _remainder(op: str, out: Value, a: Value, b: Any) -> str:
    """PyTorch refuses an integer divisor of zero, which the IR would not."""
    is_safe = out.dtype.is_floating_point or (not isinstance(b, Value) and b != 0)
    require(is_safe, "its integer divisor may be zero")
    return _arithmetic(f"{op}({{}}, {{}})", out, a, b)


rule("fmod.Tensor", "fmod.Scalar")(partial(_remainder, "rem"))
rule("remainder.Tensor", "remainder.Scalar")(partial(_remainder, "mod"))


@rule("pow.Tensor_Scalar")
def _power(out: Value, x: Value, exponent: Any) -> str:
    """These exponents are PyTorch's own special cases."""
    special = {2: "{0} * {0}", 3: "{0} * {0} * {0}", 0.5: "sqrt({0})", -0.5: "1 / sqrt({0})"}
    return _arithmetic(special.get(exponent, "pow({}, {})"), out, x, exponent)


@rule("where.self")
def _where(out: Value, condition: Value, a: Value, b: Value) -> str:
    return f"select({cast(condition, torch.bool)}, {cast(a, out.dtype)}, {cast(b, out.dtype)})"


@rule("clamp.default", "clamp.Tensor")
def _clamp(out: Value, x: Value, min: Any = None, max: Any = None) -> str:
    text = cast(x, out.dtype)
    for op, bound in (("max", min), ("min", max)):
        text = text if bound is None else f"{op}({text}, {cast(bound, out.dtype)})"
    return text


RULES["hardtanh.default"] = lambda out, x, low=-1, high=1: _clamp(out, x, low, high)


@rule("leaky_relu.default")
def _leaky_relu(out: Value, x: Value, slope: float = 0.01) -> str:
    return _formula("select({0} > 0, {0}, {0} * {1})", out, x, slope)


@rule("elu.default")
def _elu(out: Value, x: Value, alpha: float = 1, scale: float = 1, inner: float = 1) -> str:
    return _formula(
        "select({0} > 0, {0}, expm1({0} * {3}) * {1}) * {2}", out, x, alpha, scale, inner
    )


@rule("gelu.default")
def _gelu(out: Value, x: Value, approximate: str = "none") -> str:
    return f"gelu({x}, tanh = {str(approximate == 'tanh').lower()})"


# Constants and index maps


@rule("_to_copy.default", "clone.default", "alias.default", "detach.default")
def _copy(out: Value, x: Value, **_: Any) -> str:
    return cast(x, out.dtype)


@rule("copy.default")
def _overwrite(out: Value, old: Value, new: Value, non_blocking: bool = False) -> str:
    return f"broadcast({cast(new, out.dtype)}, {out.shape})"


@rule("full.default", "full_like.default")
def _full(out: Value, like: Any, value: Any, **_: Any) -> str:
    return f"full({tensor_type(out)}, {cast(value, out.dtype)})"


@rule("scalar_tensor.default")
def _scalar(out: Value, value: Any, **_: Any) -> str:
    return cast(value, out.dtype)


@rule("arange.start_step")
def _range(out: Value, start: Any, end: Any, step: Any = 1, **_: Any) -> str:
    wide = torch.float64 if out.dtype.is_floating_point else torch.int64
    counts = cast(Value(f"iota({out.shape[0]})", torch.int64, out.shape), wide)
    return f"cast({counts} * {cast(step, wide)} + {cast(start, wide)}, {type_name(out.dtype)})"


@rule("view.default", "_unsafe_view.default", "unsqueeze.default", "squeeze.dim", "squeeze.dims")
def _reshape(out: Value, x: Value, how: Any) -> str:
    return f"reshape({x}, {out.shape})"


@rule("as_strided.default")
def _restride(out: Value, x: Value, shape: Any, strides: Sequence[int], offset: Any = None) -> str:
    axes = zip(x.shape, x.strides, strides, strict=False)
    is_same = out.shape == x.shape and all(n == 1 or old == new for n, old, new in axes)
    require(is_same and offset is None, "it reads memory by strides of its own")
    return x.text


@rule("permute.default")
def _permute(out: Value, x: Value, dims: Sequence[int]) -> str:
    return f"transpose({x}, {[dim % x.rank for dim in dims]})"


@rule("expand.default")
def _expand(out: Value, x: Value, shape: Any, implicit: bool = False) -> str:
    return f"broadcast({x}, {out.shape})"


@rule("repeat.default")
def _repeat(out: Value, x: Value, counts: Sequence[int]) -> str:
    shape = [1] * (out.rank - x.rank) + x.shape
    spaced = [n for extent in shape for n in (1, extent)]
    tiled = [n for pair in zip(counts, shape, strict=True) for n in pair]
    return f"reshape(broadcast(reshape({x}, {spaced}), {tiled}), {out.shape})"


def _along(x: Value, axis: int, start: int, count: int, step: int = 1) -> str:
    def at(others: list[int], own: int) -> list[int]:
        return [*others[:axis], own, *others[axis + 1 :]]

    starts, steps = at([0] * x.rank, start if count else 0), at([1] * x.rank, step)
    return f"slice({x}, {at(x.shape, count)}, starts = {starts}, steps = {steps})"


@rule("slice.Tensor")
def _slice(
    out: Value, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> str:
    axis = _axis(x, dim)
    first = slice(start, end, step).indices(x.shape[axis])[0]
    return _along(x, axis, first, out.shape[axis], step)


@rule("select.int")
def _select(out: Value, x: Value, dim: int, index: int) -> str:
    axis = _axis(x, dim)
    return f"reshape({_along(x, axis, index % x.shape[axis], 1)}, {out.shape})"


@rule("split_with_sizes.default")
def _split(out: Value, x: Value, sizes: Sequence[int], dim: int = 0) -> list[str]:
    return [_along(x, _axis(x, dim), sum(sizes[:at]), size) for at, size in enumerate(sizes)]


@rule("flip.default")
def _flip(out: Value, x: Value, dims: Sequence[int]) -> str:
    axes = {_axis(x, dim) for dim in dims}
    starts = [max(n - 1, 0) if axis in axes else 0 for axis, n in enumerate(x.shape)]
    steps = [-1 if axis in axes else 1 for axis in range(x.rank)]
    return f"slice({x}, {x.shape}, starts = {starts}, steps = {steps})"


@rule("cat.default")
def _concat(out: Value, parts: Sequence[Value], dim: int = 0) -> str:
    # An empty vector may be joined to a tensor of any rank.
    kept = [cast(part, out.dtype) for part in parts if part.rank == out.rank]
    return f"concat({', '.join(kept)}, axis = {_axis(out, dim)})"


@rule("constant_pad_nd.default")
def _pad(out: Value, x: Value, pads: Sequence[int], value: Any = 0) -> str:
    require(min(pads, default=0) >= 0, "it pads by a negative count")
    whole = [*pads, *[0] * (2 * x.rank - len(pads))]
    before, after = whole[::2][::-1], whole[1::2][::-1]
    return f"pad({x}, {cast(value, x.dtype)}, before = {before}, after = {after})"


def _from_zero(indices: Value, extent: int) -> str:
    """For ops that refuse a negative index. The IR would count it from the end, so it goes further."""
    return f"select({indices} < 0, {indices} - {extent}, {indices})"


@rule("embedding.default")
def _embedding(out: Value, table: Value, indices: Value, *_: Any) -> str:
    return f"gather({table}, {_from_zero(indices, table.shape[0])}, 0)"


@rule("index_select.default")
def _index_select(out: Value, x: Value, dim: int, indices: Value) -> str:
    axis = _axis(x, dim)
    return f"reshape(gather({x}, {_from_zero(indices, x.shape[axis])}, {axis}), {out.shape})"


def _merged(x: Value, indices: Sequence[Value | None]) -> tuple[Value, Value, int]:
    """`x` with its indexed axes merged, one index that does the work of all, and that one's axis.

    If other axes lie between them, PyTorch puts the indices' axes first, so all before merge too.
    """
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    require(all(i.dtype in (torch.int32, torch.int64) for i in given.values()), "it takes a mask")
    last = max(given)
    first = min(given) if len(given) == last - min(given) + 1 else 0
    whole = [axis for axis in range(first, last) if axis not in given]
    flat = ""
    for axis in range(first, last + 1):
        extent = x.shape[axis]
        if axis in given:
            own = f"reshape(wrap_index({given[axis]}, {extent}), {given[axis].shape + [1] * len(whole)})"
        else:
            own = f"reshape(iota({extent}), {[extent] + [1] * sum(n > axis for n in whole)})"
        flat = f"({flat}) * {extent} + {own}" if flat else own
    picks = [
        *torch.broadcast_shapes(*(i.shape for i in given.values())),
        *(x.shape[n] for n in whole),
    ]
    shape = [*x.shape[:first], math.prod(x.shape[first : last + 1]), *x.shape[last + 1 :]]
    return Value(f"reshape({x}, {shape})", x.dtype, shape), Value(flat, torch.int64, picks), first


@rule("index.Tensor", "_unsafe_index.Tensor")
def _index(out: Value, x: Value, indices: Sequence[Value | None]) -> str:
    merged, index, axis = _merged(x, indices)
    return f"gather({merged}, {index}, {axis})"


@rule("gather.default")
def _gather(out: Value, x: Value, dim: int, indices: Value, sparse_grad: bool = False) -> str:
    def places(axis: int) -> str:
        if axis == _axis(x, dim):
            return f"wrap_index({_from_zero(indices, x.shape[axis])}, {x.shape[axis]})"
        return f"reshape(iota({out.shape[axis]}), {[out.shape[axis]] + [1] * (x.rank - axis - 1)})"

    flat = places(0)
    for axis in range(1, x.rank):
        flat = f"({flat}) * {x.shape[axis]} + {places(axis)}"
    return f"gather(reshape({x}, [-1]), {flat}, 0)"


# Updates of a part


def _scatter(x: Value, indices: str, updates: str, axis: int, adds: bool) -> str:
    require(not adds or x.dtype != torch.bool, "it does arithmetic on bool")
    combine = ', combine = "add"' if adds else ""
    return f"scatter({x}, {indices}, {updates}, {axis}{combine})"


def _put(x: Value, axis: int, index: Value, new: str, adds: bool = False) -> str:
    """The inverse of a gather on that axis, to whose shape `new` is broadcast."""
    before, after, count = x.shape[:axis], x.shape[axis + 1 :], math.prod(index.shape)
    shape = [*before, count, *after]
    places = f"broadcast(reshape({index}, {[count] + [1] * len(after)}), {shape})"
    updates = f"reshape(broadcast({new}, {before + index.shape + after}), {shape})"
    return _scatter(x, places, updates, axis, adds)


@rule("index_put.default")
def _index_put(
    out: Value, x: Value, indices: Sequence[Value | None], new: Value, accumulate: bool = False
) -> str:
    *before, mask = indices
    if mask and mask.dtype == torch.bool and not any(before) and new.rank == 0 and not accumulate:
        shape = mask.shape + [1] * (x.rank - len(before) - mask.rank)
        return f"select(reshape({mask}, {shape}), {cast(new, x.dtype)}, {x})"
    merged, index, axis = _merged(x, indices)
    return f"reshape({_put(merged, axis, index, cast(new, x.dtype), accumulate)}, {out.shape})"


def _index_update(
    adds: bool, out: Value, x: Value, dim: int, indices: Value, new: Value, alpha: Any = 1
) -> str:
    axis = _axis(x, dim)
    index = Value(_from_zero(indices, x.shape[axis]), indices.dtype, [math.prod(indices.shape)])
    scaled = new.text if alpha == 1 else _arithmetic("{} * {}", out, new, alpha)
    return _put(x, axis, index, scaled, adds)


def _scatter_elements(adds: bool, out: Value, x: Value, dim: int, indices: Value, new: Any) -> str:
    axis = _axis(x, dim)
    require(indices.rank == x.rank, "its indices have other axes than its operand")
    fit = "slice" if isinstance(new, Value) else "broadcast"
    updates = f"{fit}({cast(new, x.dtype)}, {indices.shape})"
    return _scatter(x, _from_zero(indices, x.shape[axis]), updates, axis, adds)


rule("index_copy.default")(partial(_index_update, False))
rule("index_add.default")(partial(_index_update, True))
rule("scatter.src", "scatter.value")(partial(_scatter_elements, False))
rule("scatter_add.default")(partial(_scatter_elements, True))


def _replace_slice(
    out: Value,
    x: Value,
    new: Value,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: int = 1,
) -> str:
    """A scatter writes only that part of a state. Elsewhere a concat is better, since it fuses."""
    axis = _axis(x, dim)
    extent, count, part = x.shape[axis], new.shape[axis], cast(new, x.dtype)
    first = slice(start, end, step).indices(extent)[0]
    if count == extent:
        return part
    if out.replaces_state or step > 1:
        return _put(x, axis, Value(f"iota({count}) * {step} + {first}", torch.int64, [count]), part)
    before, after = (
        _along(x, axis, 0, first),
        _along(x, axis, first + count, extent - first - count),
    )
    return f"concat({before}, {part}, {after}, axis = {axis})"


rule("slice_scatter.default")(_replace_slice)


@rule("select_scatter.default")
def _replace_position(out: Value, x: Value, new: Value, dim: int, index: int) -> str:
    axis = _axis(x, dim)
    shape = [*new.shape[:axis], 1, *new.shape[axis:]]
    part = Value(f"reshape({new}, {shape})", new.dtype, shape)
    return _replace_slice(out, x, part, axis, index % x.shape[axis])


# Reductions and norms


def _reduce(op: str, out: Value, x: Value, dims: Any = None, keepdim: Any = 0, **_: Any) -> str:
    dims = [dims] if isinstance(dims, int) else dims or range(x.rank)
    axes = sorted(_axis(x, dim) for dim in dims)
    return f"reshape({op}({cast(x, out.dtype)}, axes = {axes}), {out.shape})"


for _op, _names in {
    "sum": "sum.dim_IntList sum.default",
    "mean": "mean.dim mean.default",
    "prod": "prod.dim_int prod.default",
    "reduce_max": "amax.default max.default",
    "reduce_min": "amin.default min.default",
}.items():
    rule(*_names.split())(partial(_reduce, _op))


@rule("any.dim", "any.default")
def _any(out: Value, x: Value, dim: int | None = None, keepdim: Any = 0) -> str:
    """Of bytes, the result is a byte too, but only ever 0 or 1."""
    return _reduce("reduce_max", out, Value(cast(x, torch.bool), torch.bool, x.shape), dim)


@rule("var.correction")
def _variance(out: Value, x: Value, dims: Any = None, correction: Any = None, **_: Any) -> str:
    axes = sorted(_axis(x, dim) for dim in dims or range(x.rank))
    count = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    wide = cast(x, torch.promote_types(x.dtype, torch.float32))
    centred = f"({wide} - mean({wide}, axes = {axes}))"
    variance = f"sum({centred} * {centred}, axes = {axes}) / {max(count, 0)}"
    return f"reshape(cast({variance}, {type_name(out.dtype)}), {out.shape})"


def _position(op: str, out: Value, x: Value, dim: int | None = None, keepdim: Any = 0) -> str:
    found = f"{op}(reshape({x}, [-1]))" if dim is None else f"{op}({x}, {_axis(x, dim)})"
    return f"reshape({found}, {out.shape})"


def _extreme(end: str, out: Value, x: Value, dim: int, keepdim: Any = 0) -> list[str]:
    return [_reduce(f"reduce_{end}", out, x, dim), _position(f"arg{end}", out, x, dim)]


def _on_axis(op: str, out: Value, x: Value, dim: int, half_to_float: Any = 0, **_: Any) -> str:
    return f"{op}({cast(x, out.dtype)}, {_axis(x, dim)})"


for _op in ("max", "min"):
    rule(f"arg{_op}.default")(partial(_position, f"arg{_op}"))
    rule(f"{_op}.dim")(partial(_extreme, _op))
for _op in ("_softmax", "_log_softmax", "cumsum"):
    rule(f"{_op}.default")(partial(_on_axis, _op.lstrip("_")))


def _affine(like: Value, scale: Value | None, shift: Value | None) -> str:
    return ", ".join(
        str(given or f"full({tensor_type(like)}, {neutral})")
        for given, neutral in ((scale, 1), (shift, 0))
    )


@rule("_native_batch_norm_legit_no_training.default")
def _batch_norm(
    out: Value, x: Value, scale: Any, shift: Any, mean: Value, variance: Value, _: Any, eps: float
) -> list[str]:
    return [f"batch_norm({x}, {_affine(mean, scale, shift)}, {mean}, {variance}, epsilon = {eps})"]


@rule("native_layer_norm.default")
def _layer_norm(
    out: Value, x: Value, shape: Sequence[int], scale: Any, shift: Any, eps: float
) -> list[str]:
    affine = _affine(Value("", x.dtype, list(shape)), scale, shift)
    return [f"layer_norm({x}, {affine}, axis = {x.rank - len(shape)}, epsilon = {eps})"]


@rule("native_group_norm.default")
def _group_norm(
    out: Value, x: Value, scale: Any, shift: Any, n: int, c: int, _: int, groups: int, eps: float
) -> list[str]:
    rows = Value(f"reshape({x}, [{n}, {groups}, -1])", x.dtype, [n, groups, 1])
    text = f"reshape({_layer_norm(out, rows, [1], None, None, eps)[0]}, {x.shape})"
    for op, parameter in (("mul", scale), ("add", shift)):
        if parameter:
            text = f"{op}({text}, {_by_channel(parameter, x)})"
    return [text]


# Products and windows


def _by_channel(vector: Value, like: Value) -> str:
    return f"reshape({cast(vector, like.dtype)}, {[like.shape[1]] + [1] * (like.rank - 2)})"


@rule("mm.default", "bmm.default")
def _product(out: Value, a: Value, b: Value) -> str:
    return f"matmul({a}, {b})"


@rule("addmm.default")
def _linear(out: Value, bias: Value, a: Value, b: Value, beta: Any = 1, alpha: Any = 1) -> str:
    # PyTorch scales the sums before it rounds them, so `alpha` may bring them into f16's range.
    dtype = torch.float32 if alpha != 1 and out.dtype == torch.float16 else out.dtype
    product = Value(f"matmul({cast(a, dtype)}, {cast(b, dtype)})", dtype, out.shape)
    if beta == 0:
        return _formula("{} * {}", out, product, alpha)
    if alpha == beta == 1:
        return f"{product} + {bias}"
    return _formula("{} * {} + {} * {}", out, product, alpha, bias, beta)


def _each(sizes: int | Sequence[int], count: int) -> list[int]:
    sizes = [sizes] if isinstance(sizes, int) else list(sizes)
    return sizes * count if len(sizes) == 1 else sizes


@rule("convolution.default")
def _convolution(out: Value, x: Value, filters: Value, bias: Value | None, *window: Any) -> str:
    strides, pads, dilations, is_transposed, extra, groups = window
    require(x.dtype.is_floating_point, "it is on integers")
    strides, pads, dilations, extra = (
        _each(n, x.rank - 2) for n in (strides, pads, dilations, extra)
    )
    text = f"{x}, {filters}, groups = {groups}, strides = {strides}, pads = {pads * 2}"
    text += f", dilations = {dilations}"
    text = f"conv_transpose({text}, extra = {extra})" if is_transposed else f"conv({text})"
    return f"{text} + {_by_channel(bias, out)}" if bias else text


def _window(
    rank: int, out: Value, x: Value, size: Any, stride: Any = (), pad: Any = 0, gap: Any = 1
) -> str:
    """A pool's arguments. It pads the ends as far as the last window reaches."""
    require(x.rank == rank + 2, "it has no batch axis")
    size, stride, pad, gap = (_each(n, rank) for n in (size, stride or size, pad, gap))
    axes = zip(x.shape[2:], out.shape[2:], size, stride, pad, gap, strict=True)
    after = [max(p, (m - 1) * s + (k - 1) * d + 1 - n - p) for n, m, k, s, p, d in axes]
    return f"{x}, {size}, strides = {stride}, pads = {pad + after}, dilations = {gap}"


def _max_pool(rank: int, out: Value, x: Value, *window: Any) -> list[str]:
    """`ceil_mode` may follow the window, but shows in the result's shape."""
    return [f"max_pool({_window(rank, out, x, *window[:4])})"]


def _average_pool(
    rank: int,
    out: Value,
    x: Value,
    size: Any,
    stride: Any = (),
    pad: Any = 0,
    ceil_mode: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> str:
    count_padding = count_padding and any(_each(pad, rank))
    require(not divisor and not (ceil_mode and count_padding), "it has a divisor of its own")
    window = _window(rank, out, x, size, stride, pad)
    return f"average_pool({window}, count_padding = {str(count_padding).lower()})"


def _adaptive_pool(rank: int, out: Value, x: Value, shape: Sequence[int]) -> str:
    pairs = list(zip(x.shape[-rank:], shape, strict=True))
    require(all(new and old % new == 0 for old, new in pairs), "its windows differ in size")
    return _average_pool(rank, out, x, [old // new for old, new in pairs])


for _rank in (2, 3):
    rule(f"max_pool{_rank}d_with_indices.default")(partial(_max_pool, _rank))
    rule(f"avg_pool{_rank}d.default")(partial(_average_pool, _rank))
    rule(f"_adaptive_avg_pool{_rank}d.default")(partial(_adaptive_pool, _rank))

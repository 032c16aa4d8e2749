"""Each core op and common composite over awkward shapes, in the text IR and in PyTorch."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

DTYPES = {"f64": torch.float64, "f32": torch.float32, "f16": torch.float16, "i32": torch.int32}
DTYPES |= {"i64": torch.int64}


@dataclass(frozen=True)
class Input:
    shape: list[int]
    dtype: str = "f32"
    # Integers are under this.
    bound: int = 100
    # A third of the integers are the same.
    is_crowded: bool = False
    # Floats are 1 or -1, so that a long product stays finite.
    is_sign: bool = False

    def sample(self, device: str) -> Tensor:
        dtype = DTYPES[self.dtype]
        if dtype.is_floating_point:
            x = torch.randn(self.shape, dtype=dtype, device=device)
            return torch.ones_like(x).copysign(x) if self.is_sign else x
        x = torch.randint(self.bound, self.shape, dtype=dtype, device=device)
        if self.is_crowded:
            x[torch.rand(self.shape, device=device) < 1 / 3] = self.bound // 2
        return x


@dataclass(frozen=True)
class Case:
    op: str
    # The statements that give `y` from the inputs, which are `a`, `b` and `c`.
    text: str
    exact: Callable[..., Tensor]
    inputs: list[Input]
    # Two for each term of a product.
    flops: int = 0
    # It needs no more of its first input than it writes.
    reads_part: bool = False

    @property
    def name(self) -> str:
        first = self.inputs[0]
        return f"{self.op}-{first.dtype}-{'x'.join(map(str, first.shape))}"

    @property
    def ports(self) -> dict[str, Input]:
        return dict(zip("abc", self.inputs))

    def program(self) -> str:
        ports = ", ".join(f"{name}: {x.dtype}{x.shape}" for name, x in self.ports.items())
        return f"graph main({ports}) -> (y) {{\n  {self.text}\n}}\n"


# Trivial plans. A call of the second waits, to learn whether an index was out of range.
BASELINES = [
    Case("baseline", "y = -a", torch.neg, [Input([1])]),
    Case("waiting", "y = gather(a, b, 0)", torch.take, [Input([1]), Input([1], "i64", 1)]),
]


def prime_from(least: int) -> int:
    numbers = itertools.count(max(least, 2))
    return next(n for n in numbers if all(n % d for d in range(2, math.isqrt(n) + 1)))


def matrices(elements: int) -> list[list[int]]:
    """One row, wide, prime, square, short rows, and tall."""
    side = math.isqrt(elements)
    prime = [prime_from(side // 2), prime_from(side * 2)]
    short, tall = [elements // 64, 64], [elements // 4, 4]
    return [[1, elements], [4, elements // 4], prime, [side, side], short, tall]


def maps(shape: list[int]) -> Iterator[Case]:
    """Elementwise ops, casts, and views that must be copied."""
    rows, columns = shape
    x, half, row, column = Input(shape), Input(shape, "f16"), Input([columns]), Input([rows, 1])
    yield Case("add", "y = a + b", torch.add, [x, x])
    yield Case("add_row", "y = a + b", torch.add, [x, row])
    yield Case("mul_column", "y = a * b", torch.mul, [x, column])
    yield Case("outer", "y = a * b", torch.mul, [column, row])
    yield Case("gelu", "y = gelu(a)", functional.gelu, [half])
    yield Case("pow_sin", "y = pow(abs(a), sin(a) + 1)", lambda a: a.abs() ** (a.sin() + 1), [x])
    yield Case("select", "y = select(a > b, a, b)", torch.maximum, [x, x])
    yield Case("rem", "y = rem(a, b + 1)", lambda a, b: a % (b + 1), [Input(shape, "i64")] * 2)
    yield Case("cast_f32", "y = cast(a, f32)", lambda a: a, [half])
    yield Case("cast_u8", "y = cast(a, u8)", lambda a: a, [Input(shape, "i32")])
    yield Case("transpose", "y = transpose(a)", torch.t, [x])
    yield Case("transpose", "y = transpose(a)", torch.t, [half])
    flip = f"y = slice(a, {shape}, starts = [0, {columns - 1}], steps = [1, -1])"
    yield Case("flip", flip, lambda a: a.flip(1), [x])
    odd = f"y = slice(a, {[rows, columns // 2]}, starts = [0, 1], steps = [1, 2])"
    yield Case("every_other", odd, lambda a: a[:, 1::2], [x], reads_part=True)
    pad = "y = pad(a, 0, before = [1, 2], after = [0, 1])"
    yield Case("pad", pad, lambda a: functional.pad(a, [2, 1, 1, 0]), [x])
    yield Case("concat_0", "y = concat(a, b, axis = 0)", lambda *ab: torch.cat(ab, 0), [x, x])
    yield Case("concat_1", "y = concat(a, b, axis = 1)", lambda *ab: torch.cat(ab, 1), [x, column])
    yield Case("sum_all", "y = sum(a)", lambda a: a.sum((0, 1), keepdim=True), [x])
    norm = partial(functional.layer_norm, normalized_shape=[columns])
    norm_text = "y = layer_norm(a, b, c)"
    yield Case("layer_norm", norm_text, lambda a, b, c: norm(a, weight=b, bias=c), [x, row, row])


def lines(shape: list[int], axis: int) -> Iterator[Case]:
    """Reductions, scans and rankings. Along axis 0 their lines are strided."""
    x, half, signs = Input(shape), Input(shape, "f16"), Input(shape, is_sign=True)
    integers = Input(shape, "i32")

    def case(op: str, exact: Callable[[Tensor], Tensor], given: Input = x, text: str = "") -> Case:
        return Case(f"{op}_{axis}", text or f"y = {op}(a, {axis})", exact, [given])

    def ranked(a: Tensor) -> Tensor:
        return a.argsort(dim=axis, descending=True, stable=True)

    def scaled(a: Tensor) -> Tensor:
        return a / (a.square().mean(axis, keepdim=True) + 1e-5).sqrt()

    yield case("sum", lambda a: a.sum(axis, keepdim=True))
    yield case("prod", lambda a: a.prod(axis, keepdim=True), signs)
    yield case("reduce_max", lambda a: a.amax(axis, keepdim=True), half)
    yield case("argmax", lambda a: a.argmax(axis, keepdim=True))
    yield case("softmax", lambda a: a.softmax(axis))
    yield case("log_softmax", lambda a: a.log_softmax(axis), half)
    yield case("rms_norm", scaled, text=f"y = a / sqrt(mean(a * a, {axis}) + 1e-5)")
    for op, given in [("cumsum", x), ("cumsum", integers), ("cumprod", signs), ("cummax", x)]:
        yield case(op, partial(scanned, op, axis), given)
    for given in (x, half):
        yield case("argsort", ranked, given, f"y = argsort(a, {axis}, descending = true)")
    for count in sorted({min(count, shape[axis] // 2) for count in (8, 300)}):
        text = f"_, y = top_k(a, {count}, {axis})"
        yield case(
            f"top_{count}", partial(lambda n, a: ranked(a).narrow(axis, 0, n), count), x, text
        )


def scanned(op: str, axis: int, x: Tensor) -> Tensor:
    """By doubling, since PyTorch walks a strided line with one thread."""
    combine = {"cumsum": torch.add, "cumprod": torch.mul, "cummax": torch.maximum}[op]
    y, reach = x.movedim(axis, 0), 1
    while reach < len(y):
        y, reach = torch.cat([y[:reach], combine(y[:-reach], y[reach:])]), 2 * reach
    return y.movedim(0, axis)


def scattered(axis: int, combine: str, x: Tensor, places: Tensor, updates: Tensor) -> Tensor:
    if combine != "replace":
        kind = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}[combine]
        return x.scatter_reduce(axis, places, updates, kind)
    order = torch.arange(places.shape[axis], device=x.device).unsqueeze(1 - axis)
    unset = torch.full_like(x, -1, dtype=torch.int64)
    last = unset.scatter_reduce(axis, places, order.expand_as(places), "amax")
    return torch.where(last < 0, x, updates.gather(axis, last.clamp(min=0)))


def indexed(shape: list[int], axis: int) -> Iterator[Case]:
    x, extent = Input(shape), shape[axis]
    picks = Input([extent], "i64", extent)
    text = f"y = gather(a, b, {axis})"
    yield Case(f"gather_{axis}", text, lambda a, b: a.index_select(axis, b), [x, picks])
    ways = [(combine, False) for combine in ("replace", "add", "mul", "max", "min")]
    for combine, is_crowded in [*ways, ("replace", True), ("add", True), ("max", True)]:
        how = "" if combine == "replace" else f', combine = "{combine}"'
        yield Case(
            f"scatter_{combine}{'_crowded' * is_crowded}_{axis}",
            f"y = scatter(a, b, c, {axis}{how})",
            partial(scattered, axis, combine),
            [x, Input(shape, "i64", extent, is_crowded), Input(shape, is_sign=combine == "mul")],
        )


def products(elements: int, dtype: str) -> Iterator[Case]:
    side, long = math.isqrt(elements), elements // 4
    odd = [prime_from(side // 2), prime_from(side // 4), prime_from(side)]
    sizes = [[side // 2] * 3, odd, [1, side, side], [side, side, 1], [1, elements, 1]]
    sizes += [[long, 4, 4], [4, long, 4], [4, 4, long], [side, 1, side], [64, elements // 64, 64]]
    batches = [
        [elements // 9, 3, 3, 3],
        [elements // 256, 16, 16, 16],
        [elements // 4096, 1, 64, 64],
    ]
    for *batch, rows, depth, columns in sizes + batches:
        inputs = [Input([*batch, rows, depth], dtype), Input([*batch, depth, columns], dtype)]
        flops = 2 * math.prod([*batch, rows, depth, columns])
        yield Case(f"matmul_by_{columns}", "y = matmul(a, b)", torch.matmul, inputs, flops)


def images(elements: int) -> list[list[int]]:
    """Few channels, many, prime, a batch of small ones, one long line, and a volume."""

    def side(others: int, axes: int = 2) -> int:
        return max(4, round((elements / others) ** (1 / axes)))

    return [
        [1, 3, side(3), side(3)],
        [1, 64, side(64), side(64)],
        [1, 37, prime_from(side(37)), prime_from(side(37) + 9)],
        [max(1, elements // 12_544), 256, 7, 7],
        [1, 16, elements // 16],
        [1, 8, *[side(8, 3)] * 3],
    ]


def windows(shape: list[int], dtype: str) -> Iterator[Case]:
    batch, channels, *extents = shape
    x, axes, elements = Input(shape, dtype), len(extents), math.prod(shape)

    def torch_op(name: str, **options: Any) -> Callable[..., Tensor]:
        return partial(getattr(functional, f"{name}{axes}d"), **options)

    for op, size, stride, groups in [
        ("conv_1", 1, 1, 1),
        ("conv_3", 3, 1, 1),
        ("conv_3_strided", 3, 2, 1),
        ("depthwise_3", 3, 1, channels),
        ("depthwise_7", 7, 1, channels),
    ]:
        w = Input([channels, channels // groups, *[size] * axes], dtype)
        places = batch * math.prod(math.ceil(extent / stride) for extent in extents)
        text = f"y = conv(a, b, groups = {groups}, strides = {stride}, pads = {size // 2})"
        exact = torch_op("conv", stride=stride, padding=size // 2, groups=groups)
        yield Case(op, text, exact, [x, w], 2 * places * math.prod(w.shape))
    w = Input([channels, channels, *[4] * axes], dtype)
    text = "y = conv_transpose(a, b, strides = 2, pads = 1)"
    exact = torch_op("conv_transpose", stride=2, padding=1)
    yield Case("conv_transpose", text, exact, [x, w], 2 * elements * channels * 4**axes)

    text = f"y = max_pool(a, {[3] * axes}, strides = 2, pads = 1)"
    yield Case("max_pool", text, torch_op("max_pool", kernel_size=3, stride=2, padding=1), [x])
    exact = torch_op("avg_pool", kernel_size=3, stride=1, padding=1, count_include_pad=False)
    yield Case("average_pool", f"y = average_pool(a, {[3] * axes}, pads = 1)", exact, [x])
    spatial = list(range(2, len(shape)))
    text = f"y = average_pool(a, {extents})"
    yield Case("global_pool", text, lambda a: a.mean(spatial, keepdim=True), [x])
    text = f"d = a - mean(a, {spatial})\n  y = d / sqrt(mean(d * d, {spatial}) + 1e-5)"
    yield Case("instance_norm", text, lambda a: functional.group_norm(a, channels), [x])
    text = "y = batch_norm(a, b, c, c, b * b + 1)"
    vector = Input([channels], dtype)
    yield Case("batch_norm", text, batch_normed, [x, vector, vector])
    order = [0, *spatial, 1]
    yield Case("channels_last", f"y = transpose(a, {order})", lambda a: a.permute(order), [x])


def batch_normed(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return functional.batch_norm(x, shift, scale * scale + 1, scale, shift)


def all_cases(elements: int) -> dict[str, Case]:
    """By name. Each reads about so many elements."""
    cases: list[Case] = []
    row, wide, prime, square, short, tall = matrices(elements)
    for shape in (wide, prime, tall):
        cases += maps(shape)
    along = [(shape, 1) for shape in (row, wide, prime, short, tall)]
    for shape, axis in [*along, (wide, 0), (square, 0), (tall, 0)]:
        cases += lines(shape, axis)
    for shape, axis in [(row, 1), (prime, 1), (tall, 1), (short, 0), (tall, 0)]:
        cases += indexed(shape, axis)
    for dtype in ("f16", "f32", "f64"):
        cases += products(elements, dtype)
    for shape, dtype in itertools.product(images(elements), ("f16", "f32")):
        cases += windows(shape, dtype)
    return {case.name: case for case in cases}

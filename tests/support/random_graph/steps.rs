//! The ways to make a new value from an earlier one, and how programs mix them.

use graphshot_ir::{
    Binary, Composite, DType, Distribution, Op, Reduction, TensorType, Unary, Value,
};

use super::control::{branch, repeat};
use super::kernels::user_kernel;
use super::products::{attention, matmul, sparse, vectors};
use super::windows::{
    batch_norm, conv, conv_transpose, depthwise, grow, image, large_image, layer, pool, upsample,
};
use super::{Generator, tensor_of};

type Step = fn(&mut Generator, Value) -> Option<Value>;

const ELEMENTWISE: &[Step] =
    &[unary, unary, activation, arithmetic, arithmetic, binary, select, cast];
const LAYERS: &[Step] = &[activation, arithmetic, arithmetic, batch_norm];
const VIEWS: &[Step] =
    &[reshape, transpose, transpose, broadcast, slice, pad, concat, split, gather];
const REDUCTIONS: &[Step] = &[reduce, reduce, reduce, norm, norm, centre];
const ORDERS: &[Step] = &[scan, sort, scatter, position];
const WINDOWS: &[Step] = &[conv, conv, conv, conv, pool, pool, conv_transpose, upsample];
const BRANCHES: &[Step] = &[concat, split];
const JOINS: &[Step] = &[concat, concat, rejoin, rejoin, transpose, slice];
const PRODUCTS: &[Step] = &[matmul, matmul, matmul, attention];
const CONTROL: &[Step] = &[repeat, repeat, branch];
const SOLVING: &[Step] = &[sparse, sparse, sparse, noise];

/// A kind of program. Faults lie where ops meet, and one even mix would seldom bring like ones together.
#[derive(Clone, Copy)]
pub struct Theme {
    pub first: fn(&mut Generator) -> (DType, Vec<usize>),
    pub steps: &'static [&'static [Step]],
}

pub const THEMES: [Theme; 14] = [
    Theme {
        first: anything,
        steps: &[CONTROL, ELEMENTWISE, ELEMENTWISE, REDUCTIONS, VIEWS, PRODUCTS],
    },
    Theme {
        first: integers,
        steps: &[CONTROL, &[unary, binary, noise], ELEMENTWISE, VIEWS, ORDERS],
    },
    Theme { first: image, steps: &[CONTROL, &[layer, layer, pool, grow], LAYERS, LAYERS, VIEWS] },
    Theme {
        first: vectors,
        steps: &[CONTROL, SOLVING, SOLVING, LAYERS, LAYERS, &[reduce, centre]],
    },
    Theme { first: vectors, steps: &[SOLVING, SOLVING, ELEMENTWISE, REDUCTIONS, VIEWS] },
    Theme { first: image, steps: &[&[layer, layer, grow, grow, concat, split], JOINS, LAYERS] },
    Theme {
        first: integers,
        steps: &[&[unary, binary, binary, binary], ELEMENTWISE, VIEWS, ORDERS],
    },
    Theme { first: anything, steps: &[ELEMENTWISE, VIEWS, REDUCTIONS, ORDERS, WINDOWS, PRODUCTS] },
    Theme { first: anything, steps: &[ELEMENTWISE, VIEWS, VIEWS] },
    Theme { first: anything, steps: &[ELEMENTWISE, ELEMENTWISE, REDUCTIONS, REDUCTIONS, VIEWS] },
    Theme { first: anything, steps: &[PRODUCTS, PRODUCTS, LAYERS, LAYERS, VIEWS, REDUCTIONS] },
    Theme { first: image, steps: &[WINDOWS, WINDOWS, LAYERS, LAYERS, BRANCHES] },
    Theme { first: image, steps: &[WINDOWS, WINDOWS, ELEMENTWISE, VIEWS, REDUCTIONS] },
    Theme { first: long_lines, steps: &[ORDERS, ORDERS, ORDERS, ELEMENTWISE, VIEWS, REDUCTIONS] },
];

pub const KERNEL_THEMES: [Theme; 3] = [
    Theme { first: anything, steps: &[&[user_kernel], ELEMENTWISE, VIEWS, JOINS, PRODUCTS] },
    Theme { first: anything, steps: &[&[user_kernel], CONTROL, ELEMENTWISE, REDUCTIONS] },
    Theme { first: image, steps: &[&[user_kernel], &[layer, grow, pool], LAYERS, BRANCHES] },
];

pub const LARGE_THEMES: [Theme; 3] = [
    Theme { first: points, steps: &[&[all_pairs], &[all_pairs], ELEMENTWISE] },
    Theme { first: large, steps: &[ELEMENTWISE, REDUCTIONS, REDUCTIONS, VIEWS] },
    Theme {
        first: large_image,
        steps: &[&[depthwise], &[depthwise, pool, reduce, concat], LAYERS],
    },
];

pub const KINDS: [Reduction; 6] = {
    use Reduction::{Max, Min, Prod, Sum};
    [Sum, Sum, Max, Max, Min, Prod]
};

fn anything(g: &mut Generator) -> (DType, Vec<usize>) {
    (g.any_dtype(), g.any_shape())
}

fn integers(g: &mut Generator) -> (DType, Vec<usize>) {
    (g.rng.pick(&[DType::I64, DType::I32, DType::I8, DType::U8, DType::Bool]), g.any_shape())
}

/// One axis is long enough for a sort, a scan or a scatter to cross blocks.
fn long_lines(g: &mut Generator) -> (DType, Vec<usize>) {
    let mut shape = g.rng.pick(&[&[][..], &[], &[2], &[3]]).to_vec();
    let longest = g.max_elements / shape.iter().product::<usize>();
    let extent = g.rng.pick(&[2049, 4100, 6144, 9001, 16_384]).min(longest);
    shape.insert(g.rng.within(0..=shape.len()), extent);
    (g.any_dtype(), shape)
}

fn points(g: &mut Generator) -> (DType, Vec<usize>) {
    (g.any_dtype(), vec![g.rng.within(256..=380), g.rng.within(1..=4)])
}

fn large(g: &mut Generator) -> (DType, Vec<usize>) {
    loop {
        let mut shape = g.any_shape();
        shape.insert(g.rng.within(0..=shape.len()), g.rng.pick(&[96, 768, 1001, 70_001, 131_072]));
        if (g.max_elements / 8..=g.max_elements).contains(&shape.iter().product()) {
            return (g.any_dtype(), shape);
        }
    }
}

pub fn with_scalar(g: &mut Generator, op: Binary, x: Value, number: f64) -> Option<Value> {
    let number = g.scalar(g.dtype(x), number)?;
    g.add(Op::Binary(op), &[x, number])
}

/// `|x| + least`.
pub fn at_least(g: &mut Generator, x: Value, least: f64) -> Option<Value> {
    let magnitude = g.add(Op::Unary(Unary::Abs), &[x])?;
    with_scalar(g, Binary::Add, magnitude, least)
}

/// A shape that broadcasts to that of `x`.
fn narrower(g: &mut Generator, x: Value) -> Vec<usize> {
    let shape = g.shape(x);
    if g.rng.one_in(2) {
        return shape;
    }
    let kept = &shape[g.rng.within(0..=shape.len()).min(g.rng.within(0..=shape.len()))..];
    kept.iter().map(|&extent| if g.rng.one_in(2) { 1 } else { extent }).collect()
}

fn partner(g: &mut Generator, x: Value) -> Option<Value> {
    let (other, shape) = (g.rng.pick(&g.live), narrower(g, x));
    let fits = Op::Binary(Binary::Max).infer(&[g.graph.ty(x), g.graph.ty(other)]).is_ok();
    if fits && other != x { Some(other) } else { g.value(g.dtype(x), &shape) }
}

/// Operands stay clear of the poles and of the edges of each function's domain.
fn unary(g: &mut Generator, x: Value) -> Option<Value> {
    let op = g.rng.pick(Unary::ALL);
    let x = match op {
        Unary::Sqrt | Unary::Log | Unary::Log1p | Unary::Acosh => at_least(g, x, 1.25)?,
        Unary::Tan | Unary::Asin | Unary::Acos | Unary::Atanh => {
            let bounded = g.add(Op::Unary(Unary::Tanh), &[x])?;
            with_scalar(g, Binary::Mul, bounded, 0.75)?
        }
        _ => x,
    };
    g.add(Op::Unary(op), &[x])
}

pub fn activation(g: &mut Generator, x: Value) -> Option<Value> {
    let op = match g.rng.below(6) {
        0 => Op::Composite(Composite::Silu),
        1 => Op::Composite(Composite::Gelu { tanh: g.rng.one_in(2) }),
        2 => {
            let (low, high) = (g.scalar(g.dtype(x), -1.0)?, g.scalar(g.dtype(x), 1.5)?);
            return g.add(Op::Composite(Composite::Clip), &[x, low, high]);
        }
        3 => Op::Unary(Unary::Sigmoid),
        _ => Op::Unary(Unary::Relu),
    };
    g.add(op, &[x])
}

fn arithmetic(g: &mut Generator, x: Value) -> Option<Value> {
    let op = g.rng.pick(&[Binary::Add, Binary::Add, Binary::Sub, Binary::Mul, Binary::Div]);
    combine(g, op, x)
}

fn binary(g: &mut Generator, x: Value) -> Option<Value> {
    let op = g.rng.pick(Binary::ALL);
    combine(g, op, x)
}

fn combine(g: &mut Generator, op: Binary, x: Value) -> Option<Value> {
    let mut operands = [x, partner(g, x)?];
    g.rng.shuffle(&mut operands);
    match op {
        Binary::Div | Binary::Rem if g.dtype(x).is_float() => {
            operands[1] = at_least(g, operands[1], 0.5)?;
        }
        Binary::Pow if g.dtype(x).is_float() => operands[0] = at_least(g, operands[0], 0.5)?,
        _ => {}
    }
    g.add(Op::Binary(op), &operands)
}

fn select(g: &mut Generator, x: Value) -> Option<Value> {
    let (shape, op) = (narrower(g, x), g.rng.pick(&[Binary::Lt, Binary::Ge, Binary::Ne]));
    let condition = combine(g, op, x).or_else(|| g.value(DType::Bool, &shape))?;
    let mut arms = [x, partner(g, x)?];
    g.rng.shuffle(&mut arms);
    g.add(Op::Select, &[condition, arms[0], arms[1]])
}

fn cast(g: &mut Generator, x: Value) -> Option<Value> {
    let dtype = g.any_dtype();
    g.add(Op::Cast(dtype), &[x])
}

/// Merges, splits or regroups axes, or adds one of extent one.
fn reshape(g: &mut Generator, x: Value) -> Option<Value> {
    let mut shape = g.shape(x);
    let start = g.rng.within(0..=shape.len());
    let end = g.rng.within(start..=shape.len());
    let (mut left, mut parts) = (shape[start..end].iter().product::<usize>(), Vec::new());
    for _ in 0..g.rng.below(3) {
        let divisors = Vec::from_iter((1..=left.max(1)).filter(|&n| left.is_multiple_of(n)));
        parts.push(g.rng.pick(&divisors));
        left /= parts[parts.len() - 1];
    }
    shape.splice(start..end, parts.into_iter().chain([left]));
    (shape.len() <= 6).then(|| g.add(Op::Reshape { shape }, &[x]))?
}

fn transpose(g: &mut Generator, x: Value) -> Option<Value> {
    let mut order = Vec::from_iter(0..g.shape(x).len());
    g.rng.shuffle(&mut order);
    g.add(Op::Transpose { order }, &[x])
}

fn broadcast(g: &mut Generator, x: Value) -> Option<Value> {
    let mut shape = g.shape(x);
    if shape.len() < 5 && g.rng.one_in(2) {
        shape.insert(0, 1);
    }
    shape.iter_mut().filter(|extent| **extent == 1).for_each(|extent| *extent = g.extent());
    g.add(Op::Broadcast { shape }, &[x])
}

fn slice(g: &mut Generator, x: Value) -> Option<Value> {
    let mut shape = g.shape(x);
    let (mut starts, mut steps) = (vec![0; shape.len()], vec![1isize; shape.len()]);
    for (axis, extent) in shape.iter_mut().enumerate() {
        if *extent == 0 || g.rng.one_in(2) {
            continue;
        }
        let (start, step) = (g.rng.below(*extent), g.rng.pick(&[1, 1, 1, 2, 3, -1, -2isize]));
        let room = if step > 0 { *extent - start } else { start + 1 }.div_ceil(step.unsigned_abs());
        (starts[axis], steps[axis]) = (start, step);
        *extent = if g.rng.one_in(40) { 0 } else { g.rng.within(1..=2 * room).min(room) };
    }
    g.add(Op::Slice { starts, steps, shape }, &[x])
}

fn pad(g: &mut Generator, x: Value) -> Option<Value> {
    let rank = g.shape(x).len();
    let mut widths = || Vec::from_iter((0..rank).map(|_| g.rng.pick(&[0, 0, 0, 0, 1, 1, 2, 8])));
    let op = Op::Pad { before: widths(), after: widths() };
    let fill = if g.rng.one_in(2) { g.scalar(g.dtype(x), 0.0) } else { g.value(g.dtype(x), &[]) }?;
    g.add(op, &[x, fill])
}

/// Channels, which lie innermost in memory, come up most.
fn joint(g: &mut Generator, x: Value) -> Option<usize> {
    if g.shape(x).len() > 2 && g.rng.one_in(2) { Some(1) } else { g.axis(x) }
}

fn concat(g: &mut Generator, x: Value) -> Option<Value> {
    let (axis, mut parts) = (joint(g, x)?, vec![x]);
    let op = Op::Concat { axis };
    for _ in 0..g.rng.within(1..=3) {
        let (other, mut shape) = (g.rng.pick(&g.live), g.shape(x));
        shape[axis] = g.extent();
        let fits = op.infer(&[g.graph.ty(x), g.graph.ty(other)]).is_ok();
        let part = if fits { other } else { g.value(g.dtype(x), &shape)? };
        parts.push(if g.rng.one_in(2) { activation(g, part).unwrap_or(part) } else { part });
    }
    g.rng.shuffle(&mut parts);
    g.add(op, &parts)
}

/// Joins the parts of an earlier concatenation again: some of them, in any order, or with `x` too.
fn rejoin(g: &mut Generator, x: Value) -> Option<Value> {
    let nodes = g.graph.nodes().iter();
    let earlier = Vec::from_iter(nodes.filter(|node| matches!(node.op, Op::Concat { .. })));
    let node = (!earlier.is_empty()).then(|| g.rng.pick(&earlier))?;
    let (op, mut parts) = (node.op.clone(), node.operands.clone());
    match g.rng.below(4) {
        0 => parts.truncate(g.rng.within(1..=parts.len())),
        1 => g.rng.shuffle(&mut parts),
        _ => parts.push(x),
    }
    g.add(op, &parts)
}

fn split(g: &mut Generator, x: Value) -> Option<Value> {
    let axis = joint(g, x)?;
    let extent = Some(g.shape(x)[axis]).filter(|&extent| extent > 1)?;
    let first = if g.rng.one_in(2) { extent / 2 } else { g.rng.within(1..=extent - 1) };
    g.add(Op::Composite(Composite::Split { axis, sizes: vec![first, extent - first] }), &[x])
}

/// An input or a constant, with elements in `-extent..extent`.
fn indices(g: &mut Generator, shape: &[usize], extent: usize) -> Option<Value> {
    let ty = TensorType::new(g.rng.pick(&[DType::I32, DType::I64]), shape);
    let tensor = tensor_of(&ty, || g.rng.below(2 * extent.max(1)) as f64 - extent as f64);
    if g.rng.one_in(3) { g.constant_of(tensor) } else { Some(g.input_of(tensor)) }
}

fn gather(g: &mut Generator, x: Value) -> Option<Value> {
    let axis = g.axis(x)?;
    let (extent, earlier) = (g.shape(x)[axis], g.rng.pick(&g.live));
    let indices = if g.dtype(earlier).is_integer() && g.rng.one_in(2) {
        let wide = g.add(Op::Cast(DType::I64), &[earlier])?;
        with_scalar(g, Binary::Rem, wide, extent as f64)?
    } else {
        let shape = Vec::from_iter((0..g.rng.below(3)).map(|_| g.extent()));
        indices(g, &shape, extent)?
    };
    let indices =
        if g.rng.one_in(8) { g.add(Op::WrapIndex { extent }, &[indices])? } else { indices };
    if extent.is_multiple_of(5) && g.dtype(indices) == DType::I64 {
        let fits = with_scalar(g, Binary::Lt, indices, extent as f64)?;
        let zeros = g.add(Op::Assert("an index is too large".into()), &[fits])?;
        let checked = g.add(Op::Binary(Binary::Add), &[indices, zeros])?;
        return g.add(Op::Gather { axis }, &[x, checked]);
    }
    g.add(Op::Gather { axis }, &[x, indices])
}

fn scatter(g: &mut Generator, x: Value) -> Option<Value> {
    let (axis, extents) = (g.axis(x)?, g.shape(x));
    let mut shape = Vec::from_iter(extents.iter().map(|&n| g.rng.within(1..=2 * n + 1).min(n)));
    shape[axis] = g.rng.pick(&[1, 2, 5, extents[axis], extents[axis], 3 * extents[axis]]);
    let combine = (!g.rng.one_in(3)).then(|| g.rng.pick(&KINDS));
    let updates = g.value(g.dtype(x), &shape)?;
    // The indices repeat along some axes, and may crowd into a few places.
    let distinct =
        Vec::from_iter(shape.iter().map(|&n| if g.rng.one_in(4) { n.min(1) } else { n }));
    let places = g.rng.pick(&[extents[axis], extents[axis], extents[axis].min(2)]);
    let indices = indices(g, &distinct, places)?;
    let indices = g.add(Op::Broadcast { shape }, &[indices])?;
    g.add(Op::Scatter { axis, combine }, &[x, indices, updates])
}

/// Mixes each element's position along the last axis into it.
fn position(g: &mut Generator, x: Value) -> Option<Value> {
    let iota = g.add(Op::Iota { length: *g.shape(x).last()? }, &[])?;
    let small = with_scalar(g, Binary::Rem, iota, 7.0)?;
    let positions = g.add(Op::Cast(g.dtype(x)), &[small])?;
    g.add(Op::Binary(Binary::Add), &[x, positions])
}

fn reduce(g: &mut Generator, x: Value) -> Option<Value> {
    let surely = g.axis(x)?;
    let axes = (0..g.shape(x).len()).filter(|&axis| axis == surely || g.rng.one_in(3)).collect();
    let op = match g.rng.below(4) {
        0 => Op::Composite(Composite::Mean { axes }),
        _ => Op::Reduce { kind: g.rng.pick(&KINDS), axes },
    };
    g.add(op, &[x])
}

/// Reduces over the differences between all the rows of a matrix.
fn all_pairs(g: &mut Generator, x: Value) -> Option<Value> {
    let [count, width] = g.shape(x)[..] else { return Some(x) };
    let column = g.add(Op::Reshape { shape: vec![count, 1, width] }, &[x])?;
    let apart = g.add(Op::Binary(Binary::Sub), &[column, x]).unwrap_or(column);
    let (inner, outer) = (g.rng.pick(&KINDS), g.rng.pick(&KINDS));
    let mut pairs = g.add(Op::Reduce { kind: inner, axes: vec![2] }, &[apart])?;
    if g.rng.one_in(2) {
        pairs = g.add(Op::Binary(Binary::Max), &[pairs, apart])?;
    }
    let axes = g.rng.pick(&[vec![0], vec![1], vec![0, 1]]);
    g.add(Op::Reduce { kind: outer, axes }, &[pairs])
}

/// A reduction, and then its operand again.
fn centre(g: &mut Generator, x: Value) -> Option<Value> {
    let reduced = reduce(g, x)?;
    g.live.push(reduced);
    g.add(Op::Binary(Binary::Sub), &[x, reduced])
}

fn norm(g: &mut Generator, x: Value) -> Option<Value> {
    let axis = g.axis(x)?;
    match g.rng.below(5) {
        0 | 1 => g.add(Op::Composite(Composite::Softmax { axis }), &[x]),
        2 => g.add(Op::Composite(Composite::LogSoftmax { axis }), &[x]),
        _ => {
            let (dtype, shape) = (g.dtype(x), g.shape(x).split_off(axis));
            let operands = [x, g.fresh(dtype, &shape)?, g.fresh(dtype, &shape)?];
            g.add(Op::Composite(Composite::LayerNorm { axis, epsilon: 0.01 }), &operands)
        }
    }
}

fn scan(g: &mut Generator, x: Value) -> Option<Value> {
    let op = Op::Scan { kind: g.rng.pick(&KINDS), axis: g.axis(x)? };
    g.add(op, &[x])
}

fn sort(g: &mut Generator, x: Value) -> Option<Value> {
    let (axis, greatest) = (g.axis(x)?, g.rng.one_in(2));
    let extent = g.shape(x)[axis];
    let op = match g.rng.below(3) {
        0 => Op::Composite(Composite::ArgExtreme { axis, greatest, last: g.rng.one_in(2) }),
        1 => Op::Composite(Composite::TopK { axis, count: g.rng.within(0..=extent), greatest }),
        _ => Op::ArgSort { axis, descending: greatest },
    };
    g.add(op, &[x])
}

/// Mixes in random numbers, from a seed that is an input or a constant.
fn noise(g: &mut Generator, x: Value) -> Option<Value> {
    use Distribution::{Bits, Normal, Uniform};
    let kind = if g.dtype(x).is_float() { g.rng.pick(&[Uniform, Normal]) } else { Bits };
    let dtype = if kind == Bits { DType::I64 } else { g.dtype(x).arithmetic() };
    let ty = TensorType::new(dtype, narrower(g, x));
    let keys = [g.value(DType::I64, &[])?, g.value(DType::I64, &[])?];
    let drawn = g.add(Op::Composite(Composite::Draw { kind, ty }), &keys)?;
    let drawn = g.add(Op::Cast(g.dtype(x)), &[drawn])?;
    g.add(Op::Binary(Binary::Max), &[x, drawn])
}

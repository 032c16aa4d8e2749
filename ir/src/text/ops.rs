//! How each op is written: its operands, and its attributes with their defaults.

use std::sync::LazyLock;

use super::arguments::Arguments;
use super::error::Parsed;
use super::item::Located;
use super::number::Number;
use super::token::Quoted;
use crate::resample::Filter;
use crate::{
    Binary, Border, Composite, DType, Distribution, Op, Reduction, TensorType, Unary, Window,
};

const REDUCTIONS: [Reduction; 4] =
    [Reduction::Sum, Reduction::Prod, Reduction::Max, Reduction::Min];
const EPSILON: f64 = 1e-5;

/// One of each op that is called by its name, with attributes that [`read_attributes`] replaces.
pub(super) static BLANKS: LazyLock<Vec<Op>> = LazyLock::new(|| {
    let (axis, window) = (0, || Window::unit(0));
    let mut ops = vec![
        Op::Random { ty: TensorType::new(DType::F32, []), seed: 0, scale: 1.0 },
        Op::Iota { length: 0 },
        Op::Select,
        Op::Cast(DType::F32),
        Op::ToFp8,
        Op::FromFp8,
        Op::WrapIndex { extent: 0 },
        Op::Assert("".into()),
        Op::Reshape { shape: vec![] },
        Op::Transpose { order: vec![] },
        Op::Broadcast { shape: vec![] },
        Op::Slice { starts: vec![], steps: vec![], shape: vec![] },
        Op::Pad { before: vec![], after: vec![] },
        Op::Concat { axis },
        Op::Gather { axis },
        Op::Scatter { axis, combine: None },
        Op::ArgSort { axis, descending: false },
        Op::Conv { window: window(), groups: 1 },
        Op::MatMul,
    ];
    ops.extend(Unary::ALL.iter().copied().map(Op::Unary));
    ops.extend(Binary::ALL.iter().copied().map(Op::Binary));
    for kind in REDUCTIONS {
        let pool = Op::Pool { kind, size: vec![], window: window() };
        ops.extend([Op::Reduce { kind, axes: vec![] }, Op::Scan { kind, axis }, pool]);
    }
    let composites = [
        Composite::BatchNorm { epsilon: EPSILON },
        Composite::LayerNorm { axis, epsilon: EPSILON },
        Composite::Softmax { axis },
        Composite::LogSoftmax { axis },
        Composite::Gelu { tanh: false },
        Composite::Silu,
        Composite::Clip,
        Composite::Mean { axes: vec![] },
        Composite::AveragePool { size: vec![], window: window(), count_padding: false },
        Composite::ConvTranspose { window: window(), groups: 1, extra: vec![] },
        Composite::ArgExtreme { axis, greatest: true, last: false },
        Composite::ArgExtreme { axis, greatest: false, last: false },
        Composite::TopK { axis, count: 0, greatest: true },
        Composite::Split { axis, sizes: vec![] },
        Composite::Rsqrt,
        Composite::Atan2,
        Composite::Mod,
        Composite::Stack { axis },
        Composite::Roll { shift: 0, axis },
        Composite::Resize {
            size: vec![],
            filter: Filter::Nearest,
            align_corners: false,
            antialias: false,
        },
        Composite::Einsum { equation: String::new() },
        Composite::Nms { count: 0, overlap: 0.0, threshold: 0.0 },
        Composite::Solve,
        Composite::SolveTriangular { lower: true },
        Composite::Cholesky,
        Composite::Fourier { axes: vec![], inverse: false },
        Composite::Fourier { axes: vec![], inverse: true },
    ];
    for border in [Border::Edge, Border::Wrap, Border::Reflect] {
        ops.push(Op::Composite(Composite::Extend { border, before: vec![], after: vec![] }));
    }
    ops.extend(composites.map(Op::Composite));
    for kind in [Distribution::Bits, Distribution::Uniform, Distribution::Normal] {
        ops.push(Op::Composite(Composite::Draw { kind, ty: TensorType::new(DType::F32, []) }));
    }
    ops
});

/// The name of every op: those with blanks, and those that have a syntax of their own.
pub fn op_names() -> impl Iterator<Item = &'static str> {
    BLANKS.iter().map(Op::name).chain(["constant", "sparse_matmul", "kernel", "while", "if"])
}

/// Also reads an einsum's equation, which comes before them.
pub(super) fn read_operands(op: &mut Op, args: &mut Arguments) -> Parsed<Vec<Located>> {
    if let Op::Composite(Composite::Einsum { equation }) = op {
        *equation = args.required("equation")?.string()?.to_string();
    }
    args.operands(operand_count(op))
}

/// None where any number will do.
fn operand_count(op: &Op) -> Option<usize> {
    use Composite::*;
    Some(match op {
        Op::Concat { .. } | Op::Composite(Stack { .. } | Einsum { .. }) => return None,
        Op::Composite(
            Atan2 | Mod | Nms { .. } | Solve | SolveTriangular { .. } | Fourier { .. },
        ) => 2,
        Op::Constant(_) | Op::Random { .. } | Op::Iota { .. } => 0,
        Op::Binary(_) | Op::Pad { .. } | Op::Gather { .. } | Op::MatMul => 2,
        Op::Conv { .. } | Op::Composite(ConvTranspose { .. } | Draw { .. }) => 2,
        Op::Select | Op::Scatter { .. } | Op::Composite(LayerNorm { .. } | Clip) => 3,
        Op::Composite(BatchNorm { .. }) => 5,
        _ => 1,
    })
}

/// The type of a bare number that is a condition or an index, and so takes none from its neighbours.
pub(super) fn own_dtype(op: &Op, operand: usize) -> Option<DType> {
    match (op, operand) {
        (Op::Select | Op::Assert(_) | Op::While { .. } | Op::If { .. }, 0) => Some(DType::Bool),
        (Op::Composite(Composite::Draw { .. }), _) => Some(DType::I64),
        (Op::WrapIndex { .. }, 0) | (Op::Gather { .. } | Op::Scatter { .. }, 1) => Some(DType::I64),
        _ => None,
    }
}

/// Fills in a blank op. `shapes` are those of its operands.
pub(super) fn read_attributes(
    op: &mut Op,
    args: &mut Arguments,
    shapes: &[Vec<usize>],
) -> Parsed<()> {
    let x = shapes.first().map_or(&[][..], Vec::as_slice);
    let rank = match op {
        // Their operands broadcast.
        Op::Composite(Composite::Stack { .. } | Composite::Fourier { .. }) => {
            shapes.iter().map(Vec::len).fold(0, usize::max)
        }
        _ => x.len(),
    };
    match op {
        Op::Constant(_) | Op::Unary(_) | Op::Binary(_) | Op::Select | Op::MatMul => {}
        Op::ToFp8 | Op::FromFp8 => {}
        Op::Random { ty, seed, scale } => {
            *ty = args.required("type")?.ty()?;
            *seed = args.named_or("seed", 0, Located::count)? as u64;
            *scale = args.named_or("scale", 1.0, Located::float)?;
        }
        Op::Iota { length } => *length = args.required("length")?.count()?,
        Op::Cast(dtype) => *dtype = args.required("to")?.dtype()?,
        Op::WrapIndex { extent } => *extent = args.required("extent")?.count()?,
        Op::Assert(message) => *message = args.required("message")?.string()?.to_string().into(),
        Op::Reshape { shape } => *shape = new_shape(&args.required("shape")?, x)?,
        Op::Transpose { order } => {
            *order = match args.optional("order") {
                Some(given) => given.axes(rank)?,
                None => (0..rank).rev().collect(),
            }
        }
        Op::Broadcast { shape } => *shape = args.required("shape")?.counts()?,
        Op::Slice { starts, steps, shape } => {
            *starts = args.named_or("starts", vec![0; rank], Located::counts)?;
            *steps = args.named_or("steps", vec![1; rank], Located::integers)?;
            *shape = args.required("shape")?.counts()?;
        }
        Op::Pad { before, after } => (*before, *after) = read_padding(args, rank)?,
        Op::Concat { axis } | Op::Gather { axis } | Op::Scan { axis, .. } => {
            *axis = args.required("axis")?.axis(rank)?;
        }
        Op::Scatter { axis, combine } => {
            *axis = args.required("axis")?.axis(rank)?;
            *combine = args.named_or("combine", None, |given| combiner(given).map(Some))?;
        }
        Op::Reduce { axes, .. } => {
            *axes = axes_or_all(args, rank)?;
            axes.sort_unstable();
        }
        Op::ArgSort { axis, descending } => {
            *axis = axis_or_last(args, rank)?;
            *descending = args.named_or("descending", false, Located::flag)?;
        }
        Op::Conv { window, groups } => {
            *window = read_window(args, rank)?;
            *groups = args.named_or("groups", 1, Located::count)?;
        }
        Op::Pool { size, window, .. } => (*size, *window) = read_pool(args, rank)?,
        Op::While { .. }
        | Op::If { .. }
        | Op::SparseMatMul(_)
        | Op::Narrow { .. }
        | Op::Kernel { .. } => {
            unreachable!("{} has no blank", op.name())
        }
        Op::Composite(op) => read_composite(op, args, rank)?,
    }
    Ok(())
}

fn read_composite(op: &mut Composite, args: &mut Arguments, rank: usize) -> Parsed<()> {
    match op {
        Composite::Silu
        | Composite::Clip
        | Composite::Rsqrt
        | Composite::Atan2
        | Composite::Mod => {}
        Composite::Einsum { .. } | Composite::Solve | Composite::Cholesky => {}
        Composite::Draw { ty, .. } => *ty = args.required("type")?.ty()?,
        Composite::BatchNorm { epsilon } => {
            *epsilon = args.named_or("epsilon", EPSILON, Located::float)?;
        }
        Composite::LayerNorm { axis, epsilon } => {
            *axis = axis_or_last(args, rank)?;
            *epsilon = args.named_or("epsilon", EPSILON, Located::float)?;
        }
        Composite::Softmax { axis } | Composite::LogSoftmax { axis } => {
            *axis = axis_or_last(args, rank)?;
        }
        Composite::Gelu { tanh } => *tanh = args.named_or("tanh", false, Located::flag)?,
        Composite::Mean { axes } => *axes = axes_or_all(args, rank)?,
        Composite::AveragePool { size, window, count_padding } => {
            (*size, *window) = read_pool(args, rank)?;
            *count_padding = args.named_or("count_padding", false, Located::flag)?;
        }
        Composite::ConvTranspose { window, groups, extra } => {
            let spatial = rank.saturating_sub(2);
            *window = read_window(args, rank)?;
            *groups = args.named_or("groups", 1, Located::count)?;
            *extra = args.named_or("extra", vec![0; spatial], |given| given.repeated(spatial))?;
        }
        Composite::ArgExtreme { axis, last, .. } => {
            *axis = axis_or_last(args, rank)?;
            *last = args.named_or("last", false, Located::flag)?;
        }
        Composite::TopK { axis, count, greatest } => {
            *count = args.required("count")?.count()?;
            *axis = axis_or_last(args, rank)?;
            *greatest = args.named_or("greatest", true, Located::flag)?;
        }
        Composite::Split { axis, sizes } => {
            *sizes = args.required("sizes")?.counts()?;
            *axis = args.required("axis")?.axis(rank)?;
        }
        Composite::Stack { axis } => {
            *axis = args.named_or("axis", 0, |given| given.axis(rank + 1))?
        }
        Composite::Roll { shift, axis } => {
            *shift = args.required("shift")?.integer()?;
            *axis = args.required("axis")?.axis(rank)?;
        }
        Composite::Extend { before, after, .. } => (*before, *after) = read_padding(args, rank)?,
        Composite::Resize { size, filter, align_corners, antialias } => {
            *size = args.required("size")?.counts()?;
            *filter =
                args.named_or("mode", Filter::Nearest, |given| given.choice(&Filter::NAMED))?;
            *align_corners = args.named_or("align_corners", false, Located::flag)?;
            *antialias = args.named_or("antialias", false, Located::flag)?;
        }
        Composite::Nms { count, overlap, threshold } => {
            *count = args.required("count")?.count()?;
            *overlap = args.named_or("overlap", 0.5, Located::float)?;
            *threshold = args.named_or("threshold", f64::NEG_INFINITY, Located::float)?;
        }
        Composite::SolveTriangular { lower } => {
            *lower = args.named_or("lower", true, Located::flag)?
        }
        Composite::Fourier { axes, .. } => {
            let last = vec![rank.saturating_sub(1)];
            *axes = args.optional("axis").map_or(Ok(last), |given| given.axes(rank))?;
        }
    }
    Ok(())
}

fn axis_or_last(args: &mut Arguments, rank: usize) -> Parsed<usize> {
    args.optional("axis").map_or(Ok(rank.saturating_sub(1)), |given| given.axis(rank))
}

fn axes_or_all(args: &mut Arguments, rank: usize) -> Parsed<Vec<usize>> {
    args.optional("axes").map_or(Ok((0..rank).collect()), |given| given.axes(rank))
}

fn read_padding(args: &mut Arguments, rank: usize) -> Parsed<(Vec<usize>, Vec<usize>)> {
    let mut side = |name| args.named_or(name, vec![0; rank], Located::counts);
    Ok((side("before")?, side("after")?))
}

fn read_pool(args: &mut Arguments, rank: usize) -> Parsed<(Vec<usize>, Window)> {
    Ok((args.required("size")?.repeated(rank.saturating_sub(2))?, read_window(args, rank)?))
}

fn read_window(args: &mut Arguments, rank: usize) -> Parsed<Window> {
    let spatial = rank.saturating_sub(2);
    let mut list = |name, default, length| {
        args.named_or(name, vec![default; length], |given| {
            let wrong_length = || given.is_not(&format!("one number or {length} for `{name}`"));
            Some(given.repeated(length)?)
                .filter(|list| list.len() == length)
                .ok_or_else(wrong_length)
        })
    };
    let (strides, dilations) = (list("strides", 1, spatial)?, list("dilations", 1, spatial)?);
    let mut before = list("pads", 0, 2 * spatial)?;
    let after = before.split_off(spatial);
    Ok(Window { strides, dilations, before, after })
}

/// One extent may be -1, for whatever is left.
fn new_shape(given: &Located, old: &[usize]) -> Parsed<Vec<usize>> {
    let extents = given.integers()?;
    let known = extents.iter().filter_map(|&extent| usize::try_from(extent).ok());
    if !extents.contains(&-1) || known.clone().count() + 1 != extents.len() {
        return given.counts();
    }
    let (total, known) = (old.iter().product::<usize>(), known.fold(1, usize::saturating_mul));
    if total.checked_rem(known) != Some(0) {
        return Err(given.is_not(&format!("a shape that the elements of {old:?} fill")));
    }
    Ok(extents.iter().map(|&extent| extent.try_into().unwrap_or(total / known)).collect())
}

fn combiner(given: &Located) -> Parsed<Reduction> {
    given.choice(&REDUCTIONS.map(|kind| (kind.binary().name(), kind)))
}

/// The arguments after the operands, which [`read_attributes`] turns back into `op`.
pub(super) fn write_attributes(op: &Op) -> Vec<String> {
    let mut out = Attributes(Vec::new());
    match op {
        Op::Constant(_) | Op::Unary(_) | Op::Binary(_) | Op::Select | Op::MatMul => &mut out,
        Op::ToFp8 | Op::FromFp8 => &mut out,
        Op::Random { ty, seed, scale } => out.bare(ty).put("seed", seed).float("scale", *scale),
        Op::Iota { length } => out.bare(length),
        Op::Cast(dtype) | Op::Narrow { dtype, .. } => out.bare(dtype),
        Op::WrapIndex { extent } => out.put("extent", extent),
        Op::Assert(message) => out.string("message", message),
        Op::Reshape { shape } | Op::Broadcast { shape } => out.bare(format!("{shape:?}")),
        Op::Transpose { order } => out.bare(format!("{order:?}")),
        Op::Slice { starts, steps, shape } => {
            out.unless_all(0, "starts", starts).unless_all(1, "steps", steps).put("shape", shape)
        }
        Op::Pad { before, after } => out.padding(before, after),
        Op::Concat { axis } | Op::Gather { axis } | Op::Scan { axis, .. } => out.put("axis", axis),
        Op::Scatter { axis, combine: None } => out.put("axis", axis),
        Op::Scatter { axis, combine: Some(kind) } => {
            out.put("axis", axis).string("combine", kind.binary().name())
        }
        Op::Reduce { axes, .. } => out.put("axes", axes),
        Op::ArgSort { axis, descending } => {
            out.put("axis", axis).unless(false, "descending", *descending)
        }
        Op::Conv { window, groups } => out.window(window).unless(1, "groups", *groups),
        Op::Pool { size, window, .. } => out.put("size", size).window(window),
        Op::Kernel { kernel, result } => {
            match &kernel.file {
                Some(file) => out.string("file", &file.to_string_lossy()),
                None => out.string("source", &kernel.source),
            };
            out.put("grid", kernel.grid).put("block", kernel.block).unless(
                0,
                "shared",
                kernel.shared_bytes,
            );
            if kernel.results().count() > 1 { out.put("result", result) } else { &mut out }
        }
        Op::While { limit, .. } => out.put("limit", limit),
        Op::If { .. } | Op::SparseMatMul(_) => &mut out,
        Op::Composite(op) => write_composite(op, &mut out),
    };
    out.0
}

fn write_composite<'a>(op: &Composite, out: &'a mut Attributes) -> &'a mut Attributes {
    match op {
        Composite::Silu
        | Composite::Clip
        | Composite::Rsqrt
        | Composite::Atan2
        | Composite::Mod => out,
        Composite::Solve | Composite::Cholesky => out,
        Composite::Draw { ty, .. } => out.bare(ty),
        Composite::BatchNorm { epsilon } => out.float("epsilon", *epsilon),
        Composite::LayerNorm { axis, epsilon } => out.put("axis", axis).float("epsilon", *epsilon),
        Composite::Softmax { axis } | Composite::LogSoftmax { axis } => out.put("axis", axis),
        Composite::Gelu { tanh } => out.unless(false, "tanh", *tanh),
        Composite::Mean { axes } => out.put("axes", axes),
        Composite::AveragePool { size, window, count_padding } => {
            out.put("size", size).window(window).unless(false, "count_padding", *count_padding)
        }
        Composite::ConvTranspose { window, groups, extra } => {
            out.window(window).unless(1, "groups", *groups).unless_all(0, "extra", extra)
        }
        Composite::ArgExtreme { axis, last, .. } => {
            out.put("axis", axis).unless(false, "last", *last)
        }
        Composite::TopK { axis, count, greatest } => {
            out.put("count", count).put("axis", axis).unless(true, "greatest", *greatest)
        }
        Composite::Split { axis, sizes } => out.put("sizes", sizes).put("axis", axis),
        Composite::Stack { axis } => out.put("axis", axis),
        Composite::Roll { shift, axis } => out.put("shift", shift).put("axis", axis),
        Composite::Extend { before, after, .. } => out.padding(before, after),
        Composite::Resize { size, filter, align_corners, antialias } => out
            .put("size", size)
            .string("mode", Filter::NAMED[*filter as usize].0)
            .unless(false, "align_corners", *align_corners)
            .unless(false, "antialias", *antialias),
        Composite::Einsum { equation } => out.string("equation", equation),
        Composite::Nms { count, overlap, threshold } => {
            out.put("count", count).float("overlap", *overlap).float("threshold", *threshold)
        }
        Composite::SolveTriangular { lower } => out.put("lower", lower),
        Composite::Fourier { axes, .. } => out.put("axis", axes),
    }
}

struct Attributes(Vec<String>);

/// Integers, bools and lists of them, whose `Debug` form is their text form.
trait Plain: std::fmt::Debug + PartialEq {}
impl<T: std::fmt::Debug + Eq> Plain for T {}

impl Attributes {
    fn bare(&mut self, value: impl ToString) -> &mut Self {
        self.0.push(value.to_string());
        self
    }

    fn put(&mut self, name: &str, value: impl Plain) -> &mut Self {
        self.bare(format!("{name} = {value:?}"))
    }

    fn float(&mut self, name: &str, value: f64) -> &mut Self {
        self.bare(format!("{name} = {}", Number::Float(value)))
    }

    fn string(&mut self, name: &str, text: &str) -> &mut Self {
        self.bare(format!("{name} = {}", Quoted('"', text)))
    }

    fn padding(&mut self, before: &[usize], after: &[usize]) -> &mut Self {
        self.unless_all(0, "before", before).unless_all(0, "after", after)
    }

    fn unless<T: Plain>(&mut self, default: T, name: &str, value: T) -> &mut Self {
        if value == default { self } else { self.put(name, value) }
    }

    fn unless_all<T: Plain + Eq>(&mut self, default: T, name: &str, list: &[T]) -> &mut Self {
        if list.iter().all(|value| *value == default) { self } else { self.put(name, list) }
    }

    fn window(&mut self, Window { strides, dilations, before, after }: &Window) -> &mut Self {
        let pads = [before.as_slice(), after].concat();
        self.unless_all(1, "strides", strides)
            .unless_all(1, "dilations", dilations)
            .unless_all(0, "pads", &pads)
    }
}

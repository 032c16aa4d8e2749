//! Each op of the IR on counted operands: what it must mask, and the sizes of its results.

use graphshot_ir::{Binary, Composite, DType, Op, Reduction, Unary, Window};

use super::movement::{align, concat, unify};
use super::{Size, indexing, lost_count};
use crate::onnx::error::{Lowered, require};
use crate::onnx::val::{Built, Val};

type Results<'g> = Lowered<Vec<Val<'g>>>;

/// The op at capacity. Its results all have these sizes.
fn whole<'g>(op: Op, operands: &[Val<'g>], sizes: &[Size]) -> Results<'g> {
    let builder = operands[0].builder;
    let results = builder.uncounted(|| operands[0].apply_many(op, &operands[1..]))?;
    let fits = |x: Val| {
        x.capacities().iter().zip(sizes).all(|(&n, size)| size.varies() || size.is(n as i64))
    };
    let sized = |x| if fits(x) { Ok(x.marked(sizes)) } else { builder.counted(sizes, || Ok(x)) };
    results.into_iter().map(sized).collect()
}

pub fn apply<'g>(op: Op, operands: &[Val<'g>]) -> Results<'g> {
    let (mut x, first) = (operands.to_vec(), operands[0]);
    let mut sizes = first.sizes();
    match op {
        Op::Composite(op) => return composite(op, x),
        Op::WrapIndex { .. } => x[0] = first.cleared()?,
        Op::Assert(_) => x[0] = first.masked(&Vec::from_iter(0..first.rank()), 1.0)?,
        ref op if op.is_elementwise() => sizes = align(&mut x, 0)?,
        Op::Transpose { ref order } => {
            require!(order.len() == sizes.len(), "{order:?} must name each axis once");
            sizes = order.iter().map(|&axis| first.size(axis)).collect();
        }
        Op::Pad { before, after } => return Ok(vec![pad(first, &before, &after, Ok(x[1]))?]),
        Op::Concat { axis } => return Ok(vec![concat(&x, axis)?]),
        Op::Gather { axis } => return Ok(vec![indexing::gather(first, x[1], axis)?]),
        Op::Scatter { axis, .. } => {
            return Ok(vec![indexing::scatter(op, [first, x[1], x[2]], axis)?]);
        }
        Op::Reduce { kind, ref axes } => {
            x[0] = first.masked(axes, kind.identity(first.dtype()))?;
            axes.iter().for_each(|&axis| sizes[axis] = 1.into());
        }
        // The spare places come after the real ones.
        Op::Scan { .. } => {}
        Op::ArgSort { axis, descending } => x[0] = last_in_order(first, axis, descending)?,
        Op::MatMul => sizes = product(&mut x)?,
        Op::Conv { ref window, .. } => {
            let filter = fixed_filter(first, x[1])?;
            (x[0], sizes) = slid(first, &filter[2..], window, 0.0)?;
            sizes[1] = filter[0].into();
        }
        Op::Pool { kind, ref size, ref window } => {
            (x[0], sizes) = slid(first, size, window, kind.identity(first.dtype()))?;
        }
        _ => return Err(lost_count()),
    }
    whole(op, &x, &sizes)
}

fn composite(op: Composite, mut x: Vec<Val>) -> Results {
    use Composite::*;
    let (first, builder) = (x[0], x[0].builder);
    let mut sizes = first.sizes();
    let is_counted = |axes: &[usize]| axes.iter().any(|&axis| first.size(axis).varies());
    match op {
        Gelu { .. } | Silu | Clip | Rsqrt | Atan2 | Mod => sizes = align(&mut x, 0)?,
        BatchNorm { .. } if !is_counted(&[1]) => {}
        LayerNorm { axis, epsilon } => {
            let axes = Vec::from_iter(axis..first.rank());
            if is_counted(&axes) || x[1..].iter().any(|parameter| parameter.is_counted()) {
                return Ok(vec![
                    first.widened(|first| layer_norm(first, &x[1..], &axes, epsilon))?,
                ]);
            }
        }
        Softmax { axis } | LogSoftmax { axis } => {
            x[0] = first.masked(&[axis], f64::NEG_INFINITY)?
        }
        Mean { ref axes } if is_counted(axes) => return Ok(vec![mean(first, axes)?]),
        Mean { ref axes } => axes.iter().for_each(|&axis| sizes[axis] = 1.into()),
        AveragePool { ref size, ref window, count_padding } => {
            let is_padded = window.before.iter().chain(&window.after).any(|&width| width > 0);
            if is_padded && !count_padding && is_counted(&Vec::from_iter(2..first.rank())) {
                return Ok(vec![first.widened(|first| average_of_real(first, size, window))?]);
            }
            (x[0], sizes) = slid(first, size, window, 0.0)?;
        }
        ConvTranspose { ref window, groups, ref extra } => {
            let filter = fixed_filter(first, x[1])?;
            x[0] = first.masked(&Vec::from_iter(2..first.rank()), 0.0)?;
            sizes[1] = (filter[1] * groups).into();
            for (axis, size) in sizes[2..].iter_mut().enumerate() {
                let reach = (filter[axis + 2] - 1) * window.dilations[axis] + 1 + extra[axis];
                let uncut = (size.clone() - 1) * window.strides[axis] + reach;
                let length = uncut - window.before[axis] - window.after[axis];
                *size = builder.at_least(&length, 1, "the padding leaves nothing of its result")?;
            }
        }
        ArgExtreme { axis, greatest, last } => {
            let size = builder.at_least(&sizes[axis], 1, "its axis is empty")?;
            let kind = if greatest { Reduction::Max } else { Reduction::Min };
            x[0] = first.masked(&[axis], kind.identity(first.dtype()))?;
            let found = whole(Op::Composite(op), &x, &first.sizes_with(axis, 1))?[0];
            // A spare place wins only a tie with all the real ones, and then so does the last of those.
            let end = builder.value_of(&(size - 1))?;
            return Ok(vec![if last { found.binary(Binary::Min, end)? } else { found }]);
        }
        TopK { axis, count, greatest } => return first.top_k(axis, &count.into(), greatest),
        Split { axis, sizes } => {
            return first.split(axis, &super::sizes_of(&sizes));
        }
        Stack { axis } => {
            sizes = align(&mut x, 0)?;
            sizes.insert(axis, x.len().into());
        }
        Extend { border, before, after } => {
            return Ok(vec![pad(first, &before, &after, Err(border))?]);
        }
        Einsum { ref equation } => sizes = einsum(equation, &mut x)?,
        Fourier { ref axes, .. } if !is_counted(axes) => sizes = align(&mut x, 0)?,
        _ => return Err(lost_count()),
    }
    whole(Op::Composite(op), &x, &sizes)
}

fn pad<'g>(
    x: Val<'g>,
    before: &[usize],
    after: &[usize],
    with: Result<Val<'g>, graphshot_ir::Border>,
) -> Built<'g> {
    let widths = |axis: usize| [before[axis], after[axis]].map(Size::from);
    (0..x.rank()).try_fold(x, |x, axis| x.padded(axis, widths(axis).each_ref(), with))
}

/// With spare places that a stable sort leaves behind all the real ones.
fn last_in_order(x: Val, axis: usize, descending: bool) -> Built {
    let fill = match descending {
        true => Reduction::Max.identity(x.dtype()),
        false if x.dtype().is_float() => f64::NAN,
        false => f64::INFINITY,
    };
    x.masked(&[axis], fill)
}

impl<'g> Val<'g> {
    /// The values and the positions of the first `count` elements in order.
    pub fn top_k(self, axis: usize, count: &Size, greatest: bool) -> Results<'g> {
        let (builder, size) = (self.builder, self.size(axis));
        if !self.is_counted() && !count.varies() {
            let op = Composite::TopK { axis, count: count.fixed()?, greatest };
            return self.apply_many(Op::Composite(op), &[]);
        }
        builder.require_at_most(count, &size, "its axis has fewer elements than it is to take")?;
        let count =
            builder.count(&if count.varies() { count.min(&size) } else { count.clone() })?;
        let most = count.capacity().min(self.capacities()[axis]);
        let op = Op::Composite(Composite::TopK { axis, count: most, greatest });
        whole(op, &[last_in_order(self, axis, greatest)?], &self.sizes_with(axis, count))
    }

    pub fn split(self, axis: usize, lengths: &[Size]) -> Results<'g> {
        if !self.is_counted() && !lengths.iter().any(Size::varies) {
            let sizes = lengths.iter().map(Size::fixed).collect::<Lowered<_>>()?;
            return self.apply_many(Op::Composite(Composite::Split { axis, sizes }), &[]);
        }
        let (mut parts, mut start) = (Vec::new(), Size::from(0));
        for length in lengths {
            let length = self.builder.at_least(length, 0, "a size is negative")?;
            let within =
                if length.varies() { length.min(&self.size(axis)) } else { length.clone() };
            parts.push(self.window(axis, &start, 1, &within)?);
            start = start + length;
        }
        self.builder.require_equal(
            &start,
            &self.size(axis),
            "its parts do not add up to its axis",
        )?;
        Ok(parts)
    }

    /// Whether the spare places of its last axis are zero in every row that is not all NaN.
    fn ends_in_zeros(self) -> bool {
        let Some(node) = self.builder.graph.borrow().producer(self.value).cloned() else {
            return false;
        };
        let operand = |at: usize| self.builder.val(node.operands[at]);
        let last = |x: Val| (x.sizes().pop(), x.capacities().pop());
        let passes_on = |at| last(operand(at)) == last(self) && operand(at).ends_in_zeros();
        let is_zero = |x: Val| {
            x.is_constant() && x.elements() == 1 && x.evaluate().is_ok_and(|x| x.to_f64() == [0.0])
        };
        match node.op {
            Op::Composite(Composite::Softmax { axis }) => {
                axis + 1 == self.rank() && self.size(axis).least() > 0
            }
            Op::Cast(dtype) => dtype.is_float() && passes_on(0),
            Op::Reshape { .. } => passes_on(0),
            Op::Select => is_zero(operand(1)) && passes_on(2),
            _ => false,
        }
    }
}

fn product(x: &mut [Val]) -> Lowered<Vec<Size>> {
    require!(x.iter().all(|x| x.rank() >= 2), "both need at least two axes");
    let (left, right) = (x[0].rank() - 1, x[1].rank() - 2);
    // A softmax's weights need no mask, which would keep attention from being one kernel.
    let is_clean = x[0].ends_in_zeros();
    let mut sizes = align(x, 2)?;
    unify(x, &[(0, left), (1, right)])?;
    if !is_clean {
        x[0] = x[0].masked(&[left], 0.0)?;
    }
    x[1] = x[1].masked(&[right], 0.0)?;
    sizes.extend([x[0].size(left - 1), x[1].size(right + 1)]);
    Ok(sizes)
}

/// The shape of a convolution's weights. Only the batch and the spatial axes of `x` may be counted.
fn fixed_filter(x: Val, weights: Val) -> Lowered<Vec<usize>> {
    require!(x.rank() >= 3 && weights.rank() == x.rank(), "both need the same rank, 3 or more");
    x.extent(1)?;
    Ok(weights.shape())
}

/// `x` with `fill` wherever a window reaches past its real end, and the sizes of the result.
fn slid<'g>(
    mut x: Val<'g>,
    taps: &[usize],
    window: &Window,
    fill: f64,
) -> Lowered<(Val<'g>, Vec<Size>)> {
    let mut sizes = x.sizes();
    for (at, size) in sizes[2..].iter_mut().enumerate() {
        let (axis, padding) = (at + 2, window.before[at] + window.after[at]);
        let reach = (taps[at] - 1) * window.dilations[at] + 1;
        let slack =
            x.builder.at_least(&(size.clone() + padding - reach), 0, "its window does not fit")?;
        let capacity = x.capacities()[axis].max(reach.saturating_sub(padding));
        x = x.refitted(axis, capacity, size)?;
        if window.after[at] > 0 {
            x = x.masked(&[axis], fill)?;
        }
        *size = slack.over(&window.strides[at].into()) + 1;
    }
    Ok((x, sizes))
}

fn average_of_real<'g>(x: Val<'g>, size: &[usize], window: &Window) -> Built<'g> {
    let pool = Op::Pool { kind: Reduction::Sum, size: size.into(), window: window.clone() };
    let ones = x.like(1.0).broadcast_to(&[&[1.into(), 1.into()], &x.sizes()[2..]].concat())?;
    x.apply(pool.clone(), &[])?.over(ones.apply(pool, &[])?)
}

fn mean<'g>(x: Val<'g>, axes: &[usize]) -> Built<'g> {
    let wide = if x.dtype().is_integer() && x.dtype() != DType::U64 {
        DType::I64
    } else {
        x.dtype().arithmetic()
    };
    let (sizes, sum) = (x.sizes(), x.cast(wide)?.sum(axes)?);
    let count = x.builder.value_of(&Size::product(axes.iter().map(|&axis| &sizes[axis])))?;
    sum.over(count.cast(wide)?)?.cast(x.dtype())
}

fn layer_norm<'g>(x: Val<'g>, parameters: &[Val<'g>], axes: &[usize], epsilon: f64) -> Built<'g> {
    let centred = x.minus(x.mean(axes)?)?;
    let deviation = centred.squared()?.mean(axes)?.plus(epsilon)?.unary(Unary::Sqrt)?;
    let scaled = centred.times(deviation.reciprocal()?)?.times(parameters[0].cast(x.dtype())?)?;
    scaled.plus(parameters[1].cast(x.dtype())?)
}

/// A label for each axis of each operand, and of the result. Those under an ellipsis get digits.
fn einsum_labels(equation: &str, x: &[Val]) -> Lowered<(Vec<String>, String)> {
    let equation = equation.replace(' ', "");
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(l, r)| (l, Some(r)));
    let digits =
        |count: usize| String::from_iter((0..count).rev().map(|at| char::from(b'0' + at as u8)));
    let spell = |(term, x): (&str, &Val)| {
        term.replace("...", &digits((x.rank() + 3).saturating_sub(term.len())))
    };
    let terms = Vec::from_iter(left.split(',').zip(x).map(spell));
    let fits = terms.iter().map(String::len).eq(x.iter().map(|x| x.rank()));
    require!(fits && equation.is_ascii(), "its equation does not fit its operands");
    let batch_rank = terms.iter().map(|term| term.matches(char::is_numeric).count()).max();
    let is_single = |&letter: &char| left.matches(letter).count() == 1;
    let implied = String::from_iter(('A'..='Z').chain('a'..='z').filter(is_single));
    let result = right.map_or(format!("...{implied}"), String::from);
    Ok((terms, result.replace("...", &digits(batch_rank.unwrap_or(0)))))
}

/// Masks the axes that are summed over.
fn einsum(equation: &str, x: &mut [Val]) -> Lowered<Vec<Size>> {
    let (terms, result) = einsum_labels(equation, x)?;
    let mut sizes = vec![Size::from(1); result.len()];
    for letter in crate::options::distinct(terms.concat().as_bytes()).into_iter().map(char::from) {
        let places = terms.iter().enumerate();
        let places =
            places.flat_map(|(at, term)| term.match_indices(letter).map(move |x| (at, x.0)));
        let axes = Vec::from_iter(places.filter(|&(at, axis)| !x[at].size(axis).is(1)));
        unify(x, &axes)?;
        for &(at, axis) in &axes {
            match result.find(letter) {
                Some(place) => sizes[place] = x[at].size(axis),
                None => x[at] = x[at].masked(&[axis], 0.0)?,
            }
        }
        // An operand that is broadcast over the spare places may hold an infinity. An axis of one
        // operand alone is summed before any product.
        let is_shared = terms.iter().filter(|term| term.contains(letter)).count() > 1;
        let spreads = is_shared && terms.len() > axes.len() && !result.contains(letter);
        if spreads && axes.iter().any(|&(at, axis)| x[at].size(axis).varies()) {
            return Err(lost_count());
        }
    }
    Ok(sizes)
}

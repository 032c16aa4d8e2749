//! Products of quantized activations and weights, as products of their bytes.
//!
//! The zeros and the scales move to the epilogue, so what is left suits the 8-bit tensor cores:
//!
//! ```text
//! ((a - za) * sa) @ ((w - zw) * sw) = (a @ w - za * sum(w) - zw * sum(a - za)) * (sa * sw)
//! ```

use std::collections::{HashMap, HashSet};

use graphshot_ir::{Binary, DType, Graph, Node, Op, Reduction, TypeError, Unary, Value, Window};

use crate::analysis::{
    Code, Folder, Parts, Product, comes_from_codes, foldable_values, mark_constants,
};
use crate::graphs::{prune, translate};
use crate::machine::Machine;

type Built = Result<Value, TypeError>;

/// The operands of a product as bytes.
#[derive(Clone, Copy)]
pub struct ByteOperands {
    pub code: Code,
    pub left: Value,
    pub right: Value,
}

#[derive(Default)]
struct Rewriter {
    folder: Folder,
    is_constant: Vec<bool>,
    /// By bytes: the same less their zero, in the other signedness.
    recentred: HashMap<Value, Value>,
    /// The values that are elementwise functions of a rewritten product of floats.
    in_epilogue: HashSet<Value>,
}

pub fn multiply_bytes(old: Graph, machine: &Machine) -> Graph {
    let is_constant = foldable_values(&old);
    let suits = |result: Value| {
        Product::of(&old, result).is_some_and(|x| {
            x.suits_bytes(&is_constant)
                && [x.left, x.right].iter().all(|&x| comes_from_codes(&old, x))
        })
    };
    if !old.values().any(suits) {
        return old;
    }
    let mut rewriter = Rewriter::default();
    prune(&translate(&old, |g, node, operands| {
        let rewritten = match node.op {
            _ if is_constant[node.results[0].index()] => None,
            _ if suits(node.results[0]) => rewriter.product(g, node, operands, machine),
            Op::Binary(Binary::Sub) => rewriter.without_zero(g, operands[0], operands[1]),
            Op::Unary(Unary::Round) => rewriter.rounded_product(g, operands[0]),
            _ => None,
        };
        let result = rewritten.unwrap_or_else(|| g.add(node.op.clone(), operands))?;
        if node.op.is_elementwise() && operands.iter().any(|x| rewriter.in_epilogue.contains(x)) {
            rewriter.in_epilogue.insert(result);
        }
        Ok(vec![result])
    }))
}

/// By their results: the products that are of bytes and nothing else.
pub fn find_byte_products(g: &mut Graph, machine: &Machine) -> HashMap<Value, ByteOperands> {
    let is_constant = foldable_values(g);
    let products = g.values().filter_map(|value| Product::of(g, value));
    let suited = products.filter(|product| product.suits_bytes(&is_constant));
    let suited = Vec::from_iter(suited.map(|x| (x.result, x.left, x.right)));
    let bare = |(result, left, right): (Value, Value, Value)| {
        let widening = g.producer(left)?;
        let (code, left) = (Code::widened_by(g, widening)?, widening.operands[0]);
        let Parts { codes, code: of_weights, zero: None, scale: None, .. } = Parts::of(g, right)?
        else {
            return None;
        };
        let is_taken = of_weights != Code::U8 && multiplies(machine, [code, of_weights]);
        is_taken.then_some((result, ByteOperands { code, left, right: codes }))
    };
    suited.into_iter().filter_map(bare).collect()
}

fn multiplies(machine: &Machine, codes: [Code; 2]) -> bool {
    let [left, right] = codes.map(|code| code == Code::Fp8);
    left == right && machine.multiplies_bytes(left)
}

impl Rewriter {
    /// The one number that all the elements of a constant are.
    fn number(&mut self, g: &Graph, x: Value) -> Option<f64> {
        mark_constants(g, &mut self.is_constant, false);
        let tensor = self.is_constant[x.index()].then(|| self.folder.evaluate(g, x).ok())??;
        let numbers = tensor.without_repeats().to_f64();
        numbers.first().copied().filter(|&first| numbers.iter().all(|&x| x == first))
    }

    /// `wide - zero`, where `wide` is widened bytes that would need no zero in the other signedness, as
    /// after a ReLU. The zeros that pad a convolution then mean zero. All readers get the same bytes.
    fn without_zero(&mut self, g: &mut Graph, wide: Value, zero: Value) -> Option<Built> {
        let widening = g
            .producer(wide)
            .filter(|_| g.ty(zero).elements() == 1 && g.ty(zero).rank() <= g.ty(wide).rank())?;
        let (code, bytes) = (Code::widened_by(g, widening)?, widening.operands[0]);
        let (zero, other) = match (code, self.number(g, zero)?) {
            (Code::I8, zero @ -128.0) => (zero, DType::U8),
            (Code::U8, zero @ 128.0) => (zero, DType::I8),
            _ => return None,
        };
        if !self.recentred.contains_key(&bytes) {
            let recentred = match self.steps_of(g, bytes, zero) {
                Some(steps) => g.cast(steps, other),
                None => shifted(g, bytes, zero, other),
            };
            self.recentred.insert(bytes, recentred.ok()?);
        }
        Some(g.cast(self.recentred[&bytes], g.dtype(wide)))
    }

    /// `x` of `cast(clip(x + zero))`, where `x` is rounded and the clip is to the type's range. A cast
    /// saturates anyway.
    fn steps_of(&mut self, g: &Graph, bytes: Value, zero: f64) -> Option<Value> {
        let mut x = g.producer(bytes).filter(|node| matches!(node.op, Op::Cast(_)))?.operands[0];
        let least = if zero < 0.0 { -128.0 } else { 0.0 };
        let mut rest =
            vec![(Binary::Min, least + 255.0), (Binary::Max, least), (Binary::Add, zero)];
        while !rest.is_empty() {
            let &Node { op: Op::Binary(op), ref operands, .. } = g.producer(x)? else {
                return None;
            };
            let step = (op, self.number(g, operands[1])?);
            let place = rest.iter().position(|&wanted| wanted == step);
            rest.remove(place.filter(|_| op != Binary::Add || rest.len() == 1)?);
            x = operands[0];
        }
        let is_whole = g.producer(x)?.op == Op::Unary(Unary::Round) && g.shape(x) == g.shape(bytes);
        is_whole.then_some(x)
    }

    /// `round(x / c)` in the epilogue of such a product, with no division. Its sums are in another order
    /// than the model's in any case.
    fn rounded_product(&mut self, g: &mut Graph, quotient: Value) -> Option<Built> {
        let node = g.producer(quotient).filter(|_| self.in_epilogue.contains(&quotient))?;
        let (Op::Binary(Binary::Div), &[x, divisor]) = (&node.op, &node.operands[..]) else {
            return None;
        };
        let inverse = self.number(g, divisor).filter(|_| g.shape(x) == g.shape(quotient))?.recip();
        let is_safe = g.dtype(x) == DType::F32 && (inverse as f32).is_normal();
        is_safe.then(|| {
            g.binary_scalar(Binary::Mul, x, inverse).and_then(|x| g.unary(Unary::Round, x))
        })
    }

    fn product(
        &mut self,
        g: &mut Graph,
        node: &Node,
        operands: &[Value],
        machine: &Machine,
    ) -> Option<Built> {
        let (mut left, mut right) = (Parts::of(g, operands[0])?, Parts::of(g, operands[1])?);
        if right.code == Code::U8 {
            let zero = right.zero.unwrap_or_else(|| g.scalar(DType::F32, 0.0));
            right.zero = Some(g.binary_scalar(Binary::Sub, zero, 128.0).ok()?);
            (right.codes, right.code) = (shifted(g, right.codes, 128.0, DType::I8).ok()?, Code::I8);
        }
        for parts in [&mut left, &mut right] {
            parts.zero = parts.zero.filter(|&zero| self.number(g, zero) != Some(0.0));
        }
        let (left_grid, right_grid) = (left.grid(g), right.grid(g));
        let is_even =
            |parts: &Parts, grid: &[usize], axis: usize| grid[axis] == 1 || parts.runs[axis] == 1;
        // No zero or scale may change along the depth.
        let can_move = match node.op {
            Op::MatMul => {
                (left_grid.last(), right_grid[0]) == (Some(&1), 1)
                    && (0..left_grid.len()).all(|axis| is_even(&left, &left_grid, axis))
                    && is_even(&right, &right_grid, 1)
            }
            _ => {
                left_grid.iter().chain(&right_grid[1..]).all(|&count| count == 1)
                    && is_even(&right, &right_grid, 0)
                    && right.zero.is_none()
                    // It may pad the bytes.
                    && left.zero.is_none_or(|zero| self.is_byte(g, zero, left.code))
            }
        };
        let has_zeros = left.zero.is_some() || right.zero.is_some();
        if !can_move
            || !multiplies(machine, [left.code, right.code])
            || (left.code == Code::Fp8 && has_zeros)
        {
            return None;
        }
        let dtype = g.dtype(operands[0]);
        let result =
            of_bytes(g, &node.op, left, right, dtype.arithmetic()).and_then(|x| g.cast(x, dtype));
        self.in_epilogue.extend(result.iter().filter(|_| dtype.arithmetic() == DType::F32));
        Some(result)
    }

    fn is_byte(&mut self, g: &Graph, zero: Value, code: Code) -> bool {
        let least = if code == Code::I8 { -128.0 } else { 0.0 };
        let is_in_range = |x: f64| x.fract() == 0.0 && (least..least + 256.0).contains(&x);
        self.number(g, zero).map_or_else(|| byte_behind(g, zero) == Some(code), is_in_range)
    }
}

/// What kind of byte a value is, through any views and casts.
fn byte_behind(g: &Graph, value: Value) -> Option<Code> {
    let node = g.producer(value)?;
    let passes = node.op.is_view() || matches!(node.op, Op::Cast(to) if to.size() >= 4);
    Code::widened_by(g, node).or_else(|| passes.then(|| byte_behind(g, node.operands[0]))?)
}

fn shifted(g: &mut Graph, bytes: Value, zero: f64, to: DType) -> Built {
    let wide = g.cast(bytes, DType::I32)?;
    let centred = g.binary_scalar(Binary::Sub, wide, zero)?;
    g.cast(centred, to)
}

fn of_bytes(g: &mut Graph, op: &Op, left: Parts, right: Parts, dtype: DType) -> Built {
    let widen = |g: &mut Graph, bytes: Value| match left.code {
        Code::Fp8 => g.add(Op::FromFp8, &[bytes]).and_then(|x| g.cast(x, dtype)),
        _ => g.cast(bytes, dtype),
    };
    let (mut op, mut bytes) = (op.clone(), left.codes);
    if let (Op::Conv { window, .. }, Some(zero)) = (&mut op, left.zero)
        && window.before.iter().chain(&window.after).any(|&width| width > 0)
    {
        let fill = g.reshape(zero, &[]).and_then(|x| g.cast(x, left.code.dtype()))?;
        let [before, after] = [&window.before, &window.after].map(|x| [&[0, 0], &x[..]].concat());
        bytes = g.add(Op::Pad { before, after }, &[bytes, fill])?;
        let Window { before, after, .. } = window;
        before.iter_mut().chain(after).for_each(|width| *width = 0);
    }
    let (a, w) = (widen(g, bytes)?, widen(g, right.codes)?);
    let left_zero = left.zero.map(|zero| g.cast(zero, dtype)).transpose()?;
    // The rows' sums come before the product, so that its epilogue can take them.
    let of_rows = right.zero.map(|_| {
        let steps = left_zero.map_or(Ok(a), |zero| g.binary(Binary::Sub, a, zero))?;
        g.reduce(Reduction::Sum, steps, &[g.ty(a).rank() - 1])
    });
    let (mut sums, rank) = (g.add(op.clone(), &[a, w])?, g.ty(w).rank());
    let depth_axes = if op == Op::MatMul { vec![0] } else { Vec::from_iter(1..rank) };
    // A value for each column, in the shape that meets the results.
    let by_column = |g: &mut Graph, x: Value| {
        let trailing = if op == Op::MatMul { 0 } else { rank - 2 };
        g.reshape(x, &[&[g.ty(x).elements()], &vec![1; trailing][..]].concat())
    };
    if let Some(zero) = left_zero {
        let of_weights = g.reduce(Reduction::Sum, w, &depth_axes).and_then(|x| by_column(g, x))?;
        let correction = g.binary(Binary::Mul, zero, of_weights)?;
        sums = g.binary(Binary::Sub, sums, correction)?;
    }
    if let (Some(zero), Some(of_rows)) = (right.zero, of_rows.transpose()?) {
        let zero = g.cast(zero, dtype).and_then(|x| by_column(g, x))?;
        let correction = g.binary(Binary::Mul, of_rows, zero)?;
        sums = g.binary(Binary::Sub, sums, correction)?;
    }
    let scale = match (left.scale, right.scale.map(|x| by_column(g, x)).transpose()?) {
        (Some(a), Some(b)) => Some(g.binary(Binary::Mul, a, b)?),
        (a, b) => a.or(b),
    };
    scale
        .map_or(Ok(sums), |scale| g.cast(scale, dtype).and_then(|x| g.binary(Binary::Mul, sums, x)))
}

//! The elements of small values as [`Size`]s: the arithmetic that models do on shapes.

use graphshot_ir::{Binary, DType, Node, Op, Reduction, Tensor, Unary, interpret};

use super::Size;
use crate::onnx::error::{Lowered, require, unsupported};
use crate::onnx::val::{Built, Val};

/// A larger value is no list of sizes.
const MAX_ELEMENTS: usize = 64;
/// How many ops are looked through, on the way back from a list of sizes.
const MAX_DEPTH: usize = 32;

impl<'g> Val<'g> {
    /// The elements of a list of integers. One that is no formula of other sizes is a new symbol.
    pub fn evaluate_sizes(self) -> Lowered<Vec<Size>> {
        if self.is_constant() {
            return Ok(self.evaluate_ints()?.into_iter().map(Size::from).collect());
        }
        require!(self.dtype().is_integer(), "it must hold integers, not {}", self.dtype());
        self.as_sizes()?.ok_or(unsupported!("its length must be fixed, and at most {MAX_ELEMENTS}"))
    }

    /// None for a value that is large or counted, and for floats that may not be whole.
    pub fn as_sizes(self) -> Lowered<Option<Vec<Size>>> {
        self.contents(MAX_DEPTH)
    }

    /// A constant in its place, if it is arithmetic on sizes that comes out the same for all.
    pub fn settled(self, operands: &[Option<Val>]) -> Built<'g> {
        let varies = |x: &Val| {
            let ledger = self.builder.ledger.borrow();
            ledger.contents.get(&x.value).into_iter().flatten().flatten().any(Size::varies)
        };
        if !operands.iter().flatten().any(varies) {
            return Ok(self);
        }
        let numbers = self.as_sizes()?.and_then(|all| all.iter().map(Size::constant).collect());
        let Some(numbers) = numbers else { return Ok(self) };
        self.builder.constant(Tensor::new::<i64>(&self.shape(), numbers)?).cast(self.dtype())
    }

    fn contents(self, depth: usize) -> Lowered<Option<Vec<Size>>> {
        if self.is_counted() || self.elements() > MAX_ELEMENTS {
            return Ok(None);
        }
        if let Some(known) = self.builder.ledger.borrow().contents.get(&self.value) {
            return Ok(known.clone());
        }
        let node = self.builder.graph.borrow().producer(self.value).cloned();
        let formulas = match node {
            _ if self.is_constant() => self.whole_numbers()?,
            Some(node) if depth > 0 => self.formulas(&node, depth - 1)?,
            _ => vec![None; self.elements()],
        };
        let element = |(at, formula): (usize, Option<Size>)| match formula {
            Some(size) if size.is_manageable() && holds(self.dtype(), &size) => Ok(Some(size)),
            _ if self.dtype().is_float() => Ok(None),
            _ => self.symbol(at).map(Some),
        };
        let contents =
            formulas.into_iter().enumerate().map(element).collect::<Lowered<Vec<_>>>()?;
        let contents: Option<Vec<_>> = contents.into_iter().collect();
        self.builder.ledger.borrow_mut().contents.insert(self.value, contents.clone());
        Ok(contents)
    }

    fn whole_numbers(self) -> Lowered<Vec<Option<Size>>> {
        let (exact, whole) = (self.evaluate()?.to_f64(), self.cast(DType::I64)?.evaluate_ints()?);
        Ok(exact.into_iter().zip(whole).map(|(x, n)| (x == n as f64).then(|| n.into())).collect())
    }

    fn symbol(self, at: usize) -> Lowered<Size> {
        let element = self.reshape(&[self.elements()])?.slice(0, at, 1, 1)?.reshape(&[])?;
        let [least, most] = limits(self.dtype());
        Ok(Size::computed(element.cast(DType::I64)?.value, least, most))
    }

    /// For each element, the formula that the node gives it, if there is one.
    fn formulas(self, node: &Node, depth: usize) -> Lowered<Vec<Option<Size>>> {
        let (builder, unknown) = (self.builder, vec![None; self.elements()]);
        let operands = Vec::from_iter(node.operands.iter().map(|&x| builder.val(x)));
        let moved = match node.op {
            Op::Gather { .. } if operands[1].is_constant() => &operands[..1],
            Op::Concat { .. } | Op::Pad { .. } | Op::Reduce { .. } => &operands,
            ref op if op.is_view() || op.is_elementwise() => &operands,
            _ => return Ok(unknown),
        };
        // Each operand becomes a tensor of places in one list, which the interpreter can move.
        let (mut all, mut places) = (Vec::new(), Vec::new());
        for x in moved {
            let Some(contents) = x.contents(depth)? else { return Ok(unknown) };
            let own = (all.len() as i64..).take(contents.len());
            places.push(Tensor::new(&x.shape(), own.collect())?);
            all.extend(contents);
        }
        let read = |places: &Tensor| {
            Vec::from_iter(places.to_f64().into_iter().map(|place| &all[place as usize]))
        };
        if node.op.is_elementwise() {
            let lists = Vec::from_iter(places.iter().map(|x| read(&x.broadcast(&self.shape()))));
            let operands = |at: usize| Vec::from_iter(lists.iter().map(|list| list[at]));
            let each = (0..unknown.len()).map(|at| formula(&node.op, &operands(at), self.dtype()));
            return Ok(each.collect());
        }
        if let Op::Reduce { kind, .. } = node.op {
            return Ok(if unknown.len() == 1 { vec![reduced(kind, &all)] } else { unknown });
        }
        if let Some(indices) = operands.get(moved.len()) {
            places.push(indices.evaluate()?);
        }
        Ok(match interpret::evaluate(&node.op, &Vec::from_iter(&places)) {
            Ok(results) => read(&results[0]).into_iter().cloned().map(Some).collect(),
            Err(_) => unknown,
        })
    }
}

/// The whole numbers that a type holds, with none missing between.
fn limits(dtype: DType) -> [i64; 2] {
    let signed = |bits: u32| [i64::MIN >> (63 - bits), i64::MAX >> (63 - bits)];
    match dtype {
        DType::Bool => [0, 1],
        DType::U64 => [0, i64::MAX],
        _ if dtype.is_unsigned() => [0, signed(8 * dtype.size() as u32)[1]],
        DType::BF16 => signed(8),
        DType::F16 => signed(11),
        DType::F32 => signed(24),
        DType::F64 => signed(53),
        integer => signed(8 * integer.size() as u32 - 1),
    }
}

fn holds(dtype: DType, size: &Size) -> bool {
    let [least, most] = limits(dtype);
    least <= size.least() && size.most() <= most
}

fn reduced(kind: Reduction, sizes: &[Size]) -> Option<Size> {
    let (first, rest) = sizes.split_first()?;
    rest.iter().try_fold(first.clone(), |total, size| {
        binary(kind.binary(), &total, size).filter(Size::is_manageable)
    })
}

fn formula(op: &Op, operands: &[&Size], dtype: DType) -> Option<Size> {
    match (op, operands) {
        (Op::Cast(DType::Bool), [x]) => binary(Binary::Ne, x, &0.into()),
        (Op::Cast(_) | Op::Unary(Unary::Floor | Unary::Ceil | Unary::Round), &[x]) => {
            Some(x.clone())
        }
        (Op::Unary(Unary::Neg), &[x]) => Some(-x.clone()),
        (Op::Unary(Unary::Relu), [x]) => Some(x.max(&0.into())),
        (Op::Unary(Unary::Abs), &[x]) => Some(x.max(&-x.clone())),
        (Op::Unary(Unary::Not), &[x]) if dtype == DType::Bool => Some(-x.clone() + 1),
        (Op::Select, &[test, a, b]) => Some(if test.constant()? != 0 { a } else { b }.clone()),
        (Op::Binary(Binary::And), [a, b]) if dtype == DType::Bool => Some(a.min(b)),
        (Op::Binary(Binary::Or), [a, b]) if dtype == DType::Bool => Some(a.max(b)),
        (Op::Binary(Binary::Div), [a, b]) if dtype.is_float() => {
            binary(Binary::Div, a, b).filter(|quotient| quotient.clone() * (*b).clone() == **a)
        }
        (Op::Binary(op), [a, b]) => binary(*op, a, b),
        _ => None,
    }
}

fn binary(op: Binary, a: &Size, b: &Size) -> Option<Size> {
    let is_less = |a: &Size, b: &Size| match (a.clone() + 1).is_at_most(b) {
        true => Some(true),
        false => b.is_at_most(a).then_some(false),
    };
    let is_equal = || match is_less(a, b) == Some(true) || is_less(b, a) == Some(true) {
        true => Some(false),
        false => (a == b).then_some(true),
    };
    let truth = match op {
        Binary::Add => return Some(a.clone() + b.clone()),
        Binary::Sub => return Some(a.clone() - b.clone()),
        Binary::Mul => return Some(a.clone() * b.clone()),
        Binary::Min => return Some(a.min(b)),
        Binary::Max => return Some(a.max(b)),
        // These truncate, which is to round down only if nothing is negative.
        Binary::Div | Binary::Rem if a.least() < 0 || b.least() < 1 => return None,
        Binary::Div => return Some(a.over(b)),
        Binary::Rem => return Some(a.clone() - a.over(b) * b.clone()),
        Binary::Eq => is_equal()?,
        Binary::Ne => !is_equal()?,
        Binary::Lt => is_less(a, b)?,
        Binary::Gt => is_less(b, a)?,
        Binary::Le => !is_less(b, a)?,
        Binary::Ge => !is_less(a, b)?,
        _ => return None,
    };
    Some(i64::from(truth).into())
}

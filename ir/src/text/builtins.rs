//! The calls that a program need not define: the ops, and the ways to make and to ask about tensors.

use std::collections::BTreeSet;

use super::arguments::Arguments;
use super::error::{Parsed, Span};
use super::item::{Item, Located};
use super::number::{self, Number};
use super::ops::{BLANKS, own_dtype, read_attributes, read_operands};
use super::syntax::Operator;
use super::weights::Weights;
use super::{ImportModel, call, sparse};
use crate::{Binary, Composite, DType, Graph, Op, Tensor, TensorType, Value};

const MAX_STRING_BYTES: usize = 4096;
const MAX_NODES: usize = 1 << 19;
/// So many elements of a composite's tables count as one more op.
const ELEMENTS_PER_NODE: usize = 256;
pub(super) const JACOBIAN: &str = "jacobian";
pub(super) const KERNEL: &str = "kernel";

type Builtin = fn(&mut Emitter, &mut Arguments) -> Parsed<Item>;

const BUILTINS: [(&str, Builtin); 10] = [
    ("constant", constant),
    ("full", full),
    ("weight", weight),
    ("shape", shape),
    ("size", element_count),
    ("dtype", dtype),
    ("sparse", sparse::read),
    ("csr", sparse::csr),
    ("entries", sparse::entries),
    ("sparse_matmul", sparse::product),
];

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    BLANKS.iter().map(Op::name).chain(BUILTINS.map(|(name, _)| name)).chain([
        call::NAME,
        JACOBIAN,
        KERNEL,
    ])
}

/// Adds the nodes that calls and operators stand for.
pub(super) struct Emitter<'w> {
    pub graph: Graph,
    pub weights: Weights<'w>,
    pub import: ImportModel<'w>,
    pub notices: BTreeSet<String>,
    /// The core ops that the composites so far come to.
    pub expanded: usize,
}

impl Emitter<'_> {
    /// The callee must be one of [`names`], and take no function.
    pub fn call(&mut self, mut args: Arguments) -> Parsed<Vec<Item>> {
        let (name, span) = (&*args.callee.text, args.span);
        if name == call::NAME {
            self.check_size(span)?;
            return call::model(self, args);
        }
        if let Some((_, builtin)) = BUILTINS.iter().find(|(known, _)| *known == name) {
            let item = builtin(self, &mut args)?;
            return args.finish().map(|()| vec![item]);
        }
        let mut op = BLANKS.iter().find(|op| op.name() == name).expect("the name is known").clone();
        let operands = read_operands(&mut op, &mut args)?;
        let shapes = operands.iter().map(|operand| match &operand.item {
            Item::Tensor(value) => self.graph.shape(*value).to_vec(),
            Item::List(numbers) => vec![numbers.len()],
            _ => Vec::new(),
        });
        read_attributes(&mut op, &mut args, &Vec::from_iter(shapes))?;
        args.finish()?;
        self.apply(op, &operands, span)
    }

    pub fn operate(
        &mut self,
        operator: Operator,
        operands: [Located; 2],
        span: Span,
    ) -> Parsed<Item> {
        let op = match operator {
            Operator::Binary(op) => Op::Binary(op),
            Operator::Modulo => Op::Composite(Composite::Mod),
            Operator::MatMul => {
                let values = self.operands(&Op::MatMul, &operands, span)?;
                let product = self.graph.matmul(values[0], values[1]);
                return product.map(Item::Tensor).map_err(|error| span.fault(error));
            }
        };
        Ok(self.apply(op, &operands, span)?.remove(0))
    }

    /// Adds a node, unless the op is arithmetic on bare numbers or joins two strings.
    pub fn apply(&mut self, op: Op, operands: &[Located], span: Span) -> Parsed<Vec<Item>> {
        let items = Vec::from_iter(operands.iter().map(|operand| &operand.item));
        let folded = match (&op, items.as_slice()) {
            (Op::Unary(op), [Item::Number(x)]) => x.unary(*op).map(Item::Number),
            (Op::Binary(op), [Item::Number(a), Item::Number(b)]) => {
                a.binary(*op, *b).map(Item::Number)
            }
            (Op::Composite(Composite::Mod), [Item::Number(a), Item::Number(b)]) => {
                a.modulo(*b).map(Item::Number)
            }
            (Op::Composite(Composite::Atan2), [Item::Number(y), Item::Number(x)]) => {
                number::evaluate(&op, &[*y, *x]).map(Item::Number)
            }
            (Op::Composite(Composite::Rsqrt), [Item::Number(x)]) => {
                number::evaluate(&op, &[*x]).map(Item::Number)
            }
            (Op::Binary(Binary::Add), [Item::String(a), Item::String(b)]) => join(a, b),
            _ => return self.add_node(op, operands, span),
        };
        Ok(vec![folded.map_err(|reason| span.fault(reason))?])
    }

    pub fn check_size(&self, span: Span) -> Parsed<()> {
        match self.graph.nodes().len().max(self.expanded) {
            ..MAX_NODES => Ok(()),
            _ => {
                Err(span.fault(format!("the program is too large: it has {MAX_NODES} ops by here")))
            }
        }
    }

    fn add_node(&mut self, op: Op, operands: &[Located], span: Span) -> Parsed<Vec<Item>> {
        let values = self.operands(&op, operands, span)?;
        if let Op::Composite(composite) = &op {
            let body = composite.body(&Vec::from_iter(values.iter().map(|&x| self.graph.ty(x))));
            self.expanded += size(&body.map_err(|error| span.fault(error))?);
        }
        let results = self.graph.add_node(op, &values).map_err(|error| span.fault(error))?;
        Ok(results.into_iter().map(Item::Tensor).collect())
    }

    fn operands(&mut self, op: &Op, operands: &[Located], span: Span) -> Parsed<Vec<Value>> {
        self.check_size(span)?;
        let neighbour = operands.iter().enumerate().find_map(|(at, operand)| match operand.item {
            Item::Tensor(value) if own_dtype(op, at).is_none() => Some(self.graph.dtype(value)),
            _ => None,
        });
        let shared = neighbour.or(if let Op::Cast(dtype) = *op { Some(dtype) } else { None });
        let operands = operands.iter().enumerate();
        operands.map(|(at, operand)| self.tensor(operand, own_dtype(op, at).or(shared))).collect()
    }

    /// A tensor as it is, or a constant of a bare number or list: in `dtype`, else in f32 or bool.
    pub fn tensor(&mut self, given: &Located, dtype: Option<DType>) -> Parsed<Value> {
        let (shape, numbers) = match &given.item {
            Item::Tensor(value) => return Ok(*value),
            Item::Number(number) => (vec![], std::slice::from_ref(number)),
            Item::List(numbers) => (vec![numbers.len()], &**numbers),
            _ => return Err(given.is_not("a tensor")),
        };
        let natural = if let [Number::Bool(_), ..] = numbers { DType::Bool } else { DType::F32 };
        let ty = TensorType::new(dtype.unwrap_or(natural), shape);
        Ok(self.graph.constant(elements(ty, numbers, given.span)?))
    }

    /// One integer, as an i64 scalar.
    pub fn position(&mut self, given: &Located) -> Parsed<Value> {
        let value = self.tensor(given, Some(DType::I64))?;
        let ty = self.graph.ty(value);
        if !ty.dtype.is_integer() || ty.elements() != 1 {
            return Err(given.span.fault(format!("expected one integer, found {ty}")));
        }
        let scalar = self.graph.reshape(value, &[]).and_then(|x| self.graph.cast(x, DType::I64));
        scalar.map_err(|error| given.span.fault(error))
    }

    fn type_of(&self, given: &Located) -> Parsed<&TensorType> {
        match given.item {
            Item::Tensor(value) => Ok(self.graph.ty(value)),
            _ => Err(given.is_not("a tensor")),
        }
    }
}

fn size(body: &Graph) -> usize {
    let extra = |op: &Op| match op {
        Op::Constant(table) => table.tensor.ty().elements() / ELEMENTS_PER_NODE,
        _ => 0,
    };
    body.all_nodes().iter().map(|node| 1 + extra(&node.op)).sum()
}

fn elements(ty: TensorType, numbers: &[Number], span: Span) -> Parsed<Tensor> {
    number::tensor(ty, numbers).map_err(|reason| span.fault(reason))
}

fn join(a: &str, b: &str) -> Result<Item, String> {
    if a.len() + b.len() > MAX_STRING_BYTES {
        return Err(format!("a string may have at most {MAX_STRING_BYTES} bytes"));
    }
    Ok(Item::String(format!("{a}{b}").into()))
}

/// `constant(TYPE, [ELEMENTS])`, or `constant(TYPE, ELEMENT)` where all are the same.
fn constant(emitter: &mut Emitter, args: &mut Arguments) -> Parsed<Item> {
    let (ty, given) = (args.required("type")?.ty()?, args.required("elements")?);
    let tensor = match &given.item {
        Item::List(numbers) => elements(ty, numbers, given.span)?,
        _ => elements(TensorType::new(ty.dtype, []), &[given.number()?], given.span)?
            .broadcast(&ty.shape),
    };
    Ok(Item::Tensor(emitter.graph.constant(tensor)))
}

/// `full(TYPE, VALUE)` is a broadcast, so it takes no memory however large it is.
fn full(emitter: &mut Emitter, args: &mut Arguments) -> Parsed<Item> {
    let (ty, given) = (args.required("type")?.ty()?, args.required("value")?);
    let value = emitter.tensor(&given, Some(ty.dtype))?;
    let found = emitter.graph.ty(value);
    if found.dtype != ty.dtype {
        return Err(given.span.fault(format!("{found} cannot fill {ty}; cast it")));
    }
    let filled = emitter.graph.broadcast(value, &ty.shape);
    Ok(Item::Tensor(filled.map_err(|error| given.span.fault(error))?))
}

fn weight(emitter: &mut Emitter, args: &mut Arguments) -> Parsed<Item> {
    let name = args.required("name")?.string()?;
    let file = args.named_or("file", None, |given| given.string().map(Some))?;
    let found = emitter.weights.find(&name, file.as_deref());
    let op = Op::Constant(found.map_err(|reason| args.span.fault(reason))?);
    Ok(emitter.add_node(op, &[], args.span)?.remove(0))
}

fn shape(emitter: &mut Emitter, args: &mut Arguments) -> Parsed<Item> {
    let extents = match &args.operands(Some(1))?[0] {
        Located { item: Item::Sparse(matrix), .. } => matrix.pattern.shape().to_vec(),
        tensor => emitter.type_of(tensor)?.shape.clone(),
    };
    Ok(Item::List(extents.iter().map(|&extent| Number::Integer(extent as i128)).collect()))
}

fn element_count(emitter: &mut Emitter, args: &mut Arguments) -> Parsed<Item> {
    let count = emitter.type_of(&args.operands(Some(1))?[0])?.elements();
    Ok(Item::Number(Number::Integer(count as i128)))
}

fn dtype(emitter: &mut Emitter, args: &mut Arguments) -> Parsed<Item> {
    Ok(Item::DType(emitter.type_of(&args.operands(Some(1))?[0])?.dtype))
}

//! The calls that a program need not define: the ops, and the ways to make and to ask about tensors.

use std::collections::BTreeSet;

use super::arguments::Arguments;
use super::error::{Parsed, Span};
use super::item::{Item, Located};
use super::number::{self, Number};
use super::ops::{BLANKS, operand_count, own_dtype, read_attributes};
use super::weights::Weights;
use super::{ImportModel, call, sparse};
use crate::{Binary, DType, Graph, Op, Tensor, TensorType, TypeError, Value};

const MAX_STRING_BYTES: usize = 4096;
const MAX_NODES: usize = 1 << 19;

type Builtin = fn(&mut Emitter, &mut Arguments) -> Parsed<Item>;

const BUILTINS: [(&str, Builtin); 9] = [
    ("constant", constant),
    ("full", full),
    ("weight", weight),
    ("shape", shape),
    ("dtype", dtype),
    ("sparse", sparse::read),
    ("csr", sparse::csr),
    ("entries", sparse::entries),
    ("sparse_matmul", sparse::product),
];

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    BLANKS.iter().map(Op::name).chain(BUILTINS.map(|(name, _)| name)).chain([call::NAME])
}

/// Adds the nodes that calls and operators stand for.
pub(super) struct Emitter<'w> {
    pub graph: Graph,
    pub weights: Weights<'w>,
    pub import: ImportModel<'w>,
    pub notices: BTreeSet<String>,
}

impl Emitter<'_> {
    /// The callee must be one of [`names`].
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
        let operands = args.operands(operand_count(&op))?;
        let first_shape = match operands.first().map(|operand| &operand.item) {
            Some(Item::Tensor(value)) => self.graph.shape(*value).to_vec(),
            Some(Item::List(numbers)) => vec![numbers.len()],
            _ => Vec::new(),
        };
        read_attributes(&mut op, &mut args, &first_shape)?;
        args.finish()?;
        self.apply(op, &operands, span)
    }

    /// Adds a node, unless the op is arithmetic on bare numbers or joins two strings.
    pub fn apply(&mut self, op: Op, operands: &[Located], span: Span) -> Parsed<Vec<Item>> {
        let items = Vec::from_iter(operands.iter().map(|operand| &operand.item));
        let folded = match (&op, items.as_slice()) {
            (Op::Unary(op), [Item::Number(x)]) => x.unary(*op).map(Item::Number),
            (Op::Binary(op), [Item::Number(a), Item::Number(b)]) => {
                a.binary(*op, *b).map(Item::Number)
            }
            (Op::Binary(Binary::Add), [Item::String(a), Item::String(b)]) => join(a, b),
            _ => return self.add_node(op, operands, span),
        };
        Ok(vec![folded.map_err(|reason| span.fault(reason))?])
    }

    fn check_size(&self, span: Span) -> Parsed<()> {
        match self.graph.nodes().len() {
            ..MAX_NODES => Ok(()),
            _ => {
                Err(span.fault(format!("the program is too large: it has {MAX_NODES} ops by here")))
            }
        }
    }

    fn add_node(&mut self, op: Op, operands: &[Located], span: Span) -> Parsed<Vec<Item>> {
        self.check_size(span)?;
        let neighbour = operands.iter().enumerate().find_map(|(at, operand)| match operand.item {
            Item::Tensor(value) if own_dtype(&op, at).is_none() => Some(self.graph.dtype(value)),
            _ => None,
        });
        let shared = neighbour.or(if let Op::Cast(dtype) = op { Some(dtype) } else { None });
        let mut values = Vec::new();
        for (at, operand) in operands.iter().enumerate() {
            values.push(self.tensor(operand, own_dtype(&op, at).or(shared))?);
        }
        let results = self.graph.add_node(op, &values).map_err(|error| span.fault(error))?;
        Ok(results.into_iter().map(Item::Tensor).collect())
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

    fn type_of(&self, given: &Located) -> Parsed<&TensorType> {
        match given.item {
            Item::Tensor(value) => Ok(self.graph.ty(value)),
            _ => Err(given.is_not("a tensor")),
        }
    }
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

fn dtype(emitter: &mut Emitter, args: &mut Arguments) -> Parsed<Item> {
    Ok(Item::DType(emitter.type_of(&args.operands(Some(1))?[0])?.dtype))
}

/// `f32[2, 3]` is a type, and `list[1]` is an element.
pub(super) fn subscript(base: &Located, subscripts: &[Located]) -> Parsed<Item> {
    match (&base.item, subscripts) {
        (Item::DType(dtype), _) => {
            let shape = subscripts.iter().map(Located::count).collect::<Parsed<Vec<_>>>()?;
            let ty = TensorType::new(*dtype, shape);
            if !ty.is_within_limits() {
                return Err(base.span.fault(TypeError::too_large("type", &[&ty])));
            }
            Ok(Item::Type(ty.into()))
        }
        (Item::List(numbers), [position]) => {
            let element = position.axis(numbers.len()).ok().and_then(|at| numbers.get(at));
            let wanted = format!("a position in a list of {}", numbers.len());
            Ok(Item::Number(*element.ok_or_else(|| position.is_not(&wanted))?))
        }
        (Item::List(_), _) => Err(base.span.fault("a list takes one subscript")),
        (Item::Tensor(_), _) => {
            Err(base.span.fault("a tensor takes no subscript; use slice or gather"))
        }
        _ => Err(base.is_not("an element type or a list")),
    }
}

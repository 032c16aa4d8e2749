//! Turns an element of a value into a scalar expression, for any kind of kernel.

use std::collections::HashMap;

use graphshot_ir::{Binary, DType, Graph, Node, Op, Reduction, Unary, Value};

use super::{Context, Dag, Expr, Fault, Held, Scalar, Source, View, Write};
use crate::analysis::{Facts, Product, Term};
use crate::fuse::{Group, GroupRef};
use crate::index::{Condition, Index, Variable, maps};

pub const BLOCK: &str = "block";

// The variables that differ between the threads of a warp. Constants are laid out to suit them.
pub const THREAD: &str = "thread";
pub const LOADER: &str = "loader";
pub const ITEM: &str = "item";

/// One element that a kernel stores.
#[derive(Clone)]
pub struct Stored {
    pub view: View,
    pub at: Index,
    /// It has the view's type.
    pub scalar: Scalar,
    pub mask: Condition,
    /// Where this does not hold, no result depends on it.
    pub is_needed: Condition,
}

pub struct Evaluator<'c> {
    pub cx: Context<'c>,
    pub graph: &'c Graph,
    pub group: &'c Group,
    pub dag: Dag,
    pub held: HashMap<Value, Held>,
    elements: HashMap<(Value, Vec<Index>), Scalar>,
    constant_orders: HashMap<Value, Vec<usize>>,
    pub(super) counts: HashMap<Value, Index>,
    /// The current point of the domain, and the members' scalars there.
    here: Vec<Index>,
    members: HashMap<Value, Scalar>,
}

impl<'c> Evaluator<'c> {
    pub fn new(cx: Context<'c>) -> Self {
        Self {
            cx,
            graph: cx.graph,
            group: cx.group(),
            dag: Dag::default(),
            held: HashMap::new(),
            elements: HashMap::new(),
            constant_orders: HashMap::new(),
            counts: HashMap::new(),
            here: Vec::new(),
            members: HashMap::new(),
        }
    }

    /// Goes on to another group of the same kernel.
    pub fn move_to(&mut self, group: GroupRef<'c>) {
        let cx = self.cx.moved_to(group);
        *self = Self { dag: std::mem::take(&mut self.dag), ..Self::new(cx) };
    }

    /// Moves to a point of the domain, where the anchors have these results.
    pub fn enter(&mut self, point: &[Index], anchors: &[(Value, Scalar)]) {
        self.here = point.to_vec();
        self.members = anchors.iter().copied().collect();
    }

    /// Computes a value that lies between a kernel's anchors, at the current point.
    pub fn pass_through(&mut self, value: Value, point: &[Index]) -> Scalar {
        let scalar = self.compute(self.graph.producer(value).expect("it is computed"), point);
        self.members.insert(value, scalar);
        scalar
    }

    /// The element that a write stores at the current point.
    pub fn stored(&mut self, write: &Write, mask: &Condition) -> Stored {
        let point = self.member_point(write.value);
        let scalar = self.element(write.value, &point);
        self.stored_at(write, &point, scalar, &self.member_extent(write.value).and(mask))
    }

    pub fn stored_at(
        &mut self,
        write: &Write,
        at: &[Index],
        x: Scalar,
        mask: &Condition,
    ) -> Stored {
        let Write { value, view } = write;
        let is_needed = self.is_needed(*value, at);
        let scalar = self.narrow_where(&is_needed, x, &[*value], view.dtype);
        Stored { view: view.clone(), at: view.address(at), scalar, mask: mask.clone(), is_needed }
    }

    /// Converts an element of one of these values to the type that it is stored or multiplied in.
    pub fn narrow(&mut self, x: Scalar, values: &[Value], dtype: DType) -> Scalar {
        self.narrow_where(&Condition::ALWAYS, x, values, dtype)
    }

    fn narrow_where(
        &mut self,
        is_needed: &Condition,
        x: Scalar,
        values: &[Value],
        dtype: DType,
    ) -> Scalar {
        if !self.checks_overflow(x, values[0], dtype) {
            return self.dag.convert(x, dtype);
        }
        let (fault, is_needed) = (Fault::Overflow(values.into()), is_needed.clone());
        self.dag.add(Expr::Narrow { x, fault, is_needed }, dtype)
    }

    /// Whether `--precision` chose this type for an element of a value, and the element may not fit.
    pub(super) fn checks_overflow(&self, x: Scalar, value: Value, dtype: DType) -> bool {
        self.graph.dtype(value) != dtype
            && !self.cx.piece.quantized.contains_key(&value)
            && self.cx.piece.options.overflow_check
            && self.dag.may_overflow(x, dtype)
    }

    pub fn member_point(&self, value: Value) -> Vec<Index> {
        let member = self.group.member(value).expect("the value is a member");
        member.point.iter().map(|index| index.at(&self.here)).collect()
    }

    /// That the member has an element at the current point.
    pub(super) fn member_extent(&self, value: Value) -> Condition {
        self.group.member(value).expect("the value is a member").extent.at(&self.here)
    }

    /// An element, in its arithmetic type. The point must lie in the value.
    pub fn element(&mut self, value: Value, point: &[Index]) -> Scalar {
        if let Some(&scalar) = self.members.get(&value) {
            return scalar;
        }
        if let Some(scalar) = self.held_element(value, point) {
            return scalar;
        }
        if self.cx.constants.contains(value) {
            return self.constant(value, point, self.graph.dtype(value));
        }
        if let Some(view) = self.cx.stored_view(value) {
            return self.load(view, point, Condition::ALWAYS);
        }
        let node = self.graph.producer(value).expect("an input is stored");
        if self.group.member(value).is_some_and(|member| member.joined) {
            let scalar = self.compute(node, &self.member_point(value));
            self.members.insert(value, scalar);
            return scalar;
        }
        let key = (value, point.to_vec());
        if !self.elements.contains_key(&key) {
            let scalar = self.compute(node, point);
            self.elements.insert(key.clone(), scalar);
        }
        self.elements[&key]
    }

    /// An element as it would be stored. Fused arithmetic on 16-bit floats does not round, which
    /// must not show in the ops that tell near numbers apart.
    pub fn exact_element(&mut self, value: Value, point: &[Index]) -> Scalar {
        let scalar = self.element(value, point);
        self.dag.round(scalar, self.graph.dtype(value))
    }

    /// An element as a reduction of this kind takes it.
    pub fn term(&mut self, kind: Reduction, value: Value, point: &[Index]) -> Scalar {
        match kind {
            Reduction::Max | Reduction::Min => self.exact_element(value, point),
            Reduction::Sum | Reduction::Prod => self.element(value, point),
        }
    }

    /// The element at any point, or `fill` where that is outside the value or `mask` does not hold.
    pub fn element_or(&mut self, x: Value, at: &[Index], mask: &Condition, fill: Scalar) -> Scalar {
        let axes = at.iter().zip(self.graph.shape(x));
        let inside = axes
            .clone()
            .fold(mask.clone(), |all, (index, &extent)| all.and(&Condition::within(index, extent)));
        if inside.as_constant() == Some(false) {
            return fill;
        }
        let source = self.behind_identities(x);
        let scalar = match self.cx.stored_view(source) {
            _ if let Some(held) = self.held_element(source, at) => held,
            Some(view) if *self.dag.expr(fill) == Expr::Literal(0) => {
                return self.load(view, at, inside);
            }
            _ => self.element(x, &Vec::from_iter(axes.map(|(index, &n)| index.confined(n)))),
        };
        self.dag.where_holds(&inside, scalar, fill)
    }

    /// The value that `x` is an unchanged view of, if the kernel would compute it.
    fn behind_identities(&self, x: Value) -> Value {
        match self.graph.producer(x) {
            Some(Node { op: Op::Reshape { shape }, operands, .. })
                if shape == self.graph.shape(operands[0]) && self.cx.stored_view(x).is_none() =>
            {
                operands[0]
            }
            _ => x,
        }
    }

    pub fn load(&mut self, view: View, point: &[Index], mask: Condition) -> Scalar {
        let at = view.address(point);
        self.dag.load(Source::Stored(view), at, mask)
    }

    fn constant(&mut self, value: Value, point: &[Index], dtype: DType) -> Scalar {
        if let Some(weights) = self.cx.piece.quantized.get(&value) {
            return self.dequantized(value, weights, point);
        }
        let facts @ Facts { shape, scalar, .. } = self.cx.constants.facts(value);
        if let Some(tensor) = scalar {
            return match (tensor.values::<i64>(), tensor.values::<u64>()) {
                (Ok(integer), _) => self.dag.add(Expr::Literal(integer[0] as u64), DType::I64),
                (_, Ok(integer)) => self.dag.add(Expr::Literal(integer[0]), DType::U64),
                _ => self.dag.number(tensor.dtype(), tensor.to_f64()[0]),
            };
        }
        if let Some(position) = facts.on_ramp(point) {
            return self.dag.add(Expr::Position(position), dtype);
        }
        let point = maps::broadcast(point, shape);
        let order = self.constant_orders.entry(value).or_insert_with(|| {
            maps::order_by_pace(&point, &[THREAD, LOADER, ITEM].map(Variable::Named))
        });
        let at = maps::dot(&point, &maps::strides_in(shape, order));
        let source = Source::Constant { value, order: order.clone(), dtype };
        self.dag.load(source, at, Condition::ALWAYS)
    }

    /// The left factor of a term of a result. It is zero where the term is not real.
    pub fn left_factor(&mut self, product: &Product, result: &[Index], term: &Term) -> Scalar {
        self.factor(product, product.left, &product.left_point(result, term), term)
    }

    fn factor(&mut self, product: &Product, x: Value, point: &[Index], term: &Term) -> Scalar {
        let zero = self.dag.number(self.graph.dtype(x), 0.0);
        let element = self.element_or(x, point, &term.is_real, zero);
        self.tamed(element, (x, point), self.cx.factor_type(product), zero)
    }

    pub fn right_factor(&mut self, product: &Product, result: &[Index], term: &Term) -> Scalar {
        let (right, point) = (product.right, product.right_point(result, term));
        if !self.cx.constants.contains(right) {
            return self.factor(product, right, &point, term);
        }
        let zero = self.dag.number(self.graph.dtype(right), 0.0);
        let weight = self.constant(right, &point, self.cx.factor_type(product));
        self.dag.where_holds(&term.is_real, weight, zero)
    }

    pub fn identity(&mut self, kind: Reduction, dtype: DType) -> Scalar {
        self.dag.number(dtype, kind.identity(dtype))
    }

    /// The index that `reader` takes from an element of `indices`, for an axis of `extent`.
    pub fn data_index(
        &mut self,
        reader: Value,
        indices: Value,
        at: &[Index],
        extent: usize,
    ) -> Index {
        let along = maps::ravel(at, self.graph.shape(indices));
        let scalar = self.element(indices, at);
        if let Some(position) = self.dag.as_position(scalar)
            && self.cx.piece.resident.is_some()
            && Condition::within(position, extent) == Condition::ALWAYS
        {
            return position.clone();
        }
        let index = self.checked(reader, indices, scalar, extent);
        match *self.dag.expr(index) {
            Expr::Literal(position) => Index::from(position as i64),
            _ => Index::data(index.0, along, extent),
        }
    }

    fn checked(&mut self, reader: Value, indices: Value, index: Scalar, extent: usize) -> Scalar {
        let facts = self.cx.constants.contains(indices).then(|| self.cx.constants.facts(indices));
        let is_in_range = facts.and_then(|facts| facts.indexed_extent).is_some_and(|n| n <= extent);
        if is_in_range {
            return index;
        }
        let fault = Fault::Index { reader, extent };
        self.dag.add(Expr::Checked { index, extent, fault }, DType::I64)
    }

    fn compute(&mut self, node: &Node, point: &[Index]) -> Scalar {
        if node.op.is_elementwise() {
            return self.elementwise(node, point);
        }
        let Some(&x) = node.operands.first() else {
            // It is an iota that is too long to be a constant.
            return self.dag.add(Expr::Position(point[0].clone()), DType::I64);
        };
        let (from, mut moved) = (self.graph.shape(x), point.to_vec());
        match &node.op {
            op if op.is_view() => moved = maps::operand_point(op, point, from),
            Op::Pad { before, .. } => {
                moved = point.iter().zip(before).map(|(index, &n)| index.clone() - n).collect();
                let fill = self.element(node.operands[1], &[]);
                return self.element_or(x, &moved, &Condition::ALWAYS, fill);
            }
            Op::Concat { axis } => return self.concatenated(&node.operands, *axis, point),
            Op::Gather { axis } => {
                let within = *axis..axis + self.graph.ty(node.operands[1]).rank();
                let at = &point[within.clone()];
                let index = self.data_index(node.results[0], node.operands[1], at, from[*axis]);
                moved.splice(within, [index]);
                if let Some(&product) = self.cx.piece.tied_tables.get(&node.results[0]) {
                    return self.packed_weight(product, &moved[1], &moved[0]);
                }
            }
            op => unreachable!("{} is an anchor, whose result the kernel gives", op.name()),
        }
        self.element(x, &moved)
    }

    fn concatenated(&mut self, parts: &[Value], axis: usize, point: &[Index]) -> Scalar {
        let (mut start, mut chosen) = (0, None);
        for &part in parts {
            let (extent, mut at) = (self.graph.shape(part)[axis], point.to_vec());
            at[axis] = point[axis].clone() - start;
            start += extent;
            chosen = match chosen {
                Some(earlier) => Some(self.element_or(part, &at, &Condition::ALWAYS, earlier)),
                // The first part that the point can be in needs no test: the others overrule it.
                None if point[axis].bounds().0 < start as i64 => {
                    at[axis] = at[axis].confined(extent);
                    Some(self.element(part, &at))
                }
                None => None,
            };
        }
        chosen.expect("the point lies in some part")
    }

    fn elementwise(&mut self, node: &Node, point: &[Index]) -> Scalar {
        let (result, dtype) = (node.results[0], self.graph.dtype(node.results[0]));
        let is_abrupt = match node.op {
            Op::Unary(op) => matches!(op, Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sign),
            Op::Binary(op) => op.is_comparison() || op == Binary::Rem,
            Op::Cast(to) => !to.is_float(),
            _ => false,
        };
        let fetch = if is_abrupt { Self::exact_element } else { Self::element };
        let operand = |&x: &Value| fetch(self, x, &maps::broadcast(point, self.graph.shape(x)));
        let x: Vec<_> = node.operands.iter().map(operand).collect();
        if self.cx.precisions.is_coarse(result)
            && let Some(rough) = self.dag.rough(&node.op, &x)
        {
            return rough;
        }
        match node.op {
            Op::Unary(op) => self.dag.add(Expr::Unary(op, x[0]), dtype.arithmetic()),
            Op::Binary(op) => self.dag.binary(op, x[0], x[1]),
            Op::Select => self.dag.add(Expr::Select(x[0], x[1], x[2]), dtype.arithmetic()),
            Op::ToFp8 | Op::FromFp8 => self.dag.add(Expr::Call(node.op.name(), x[0]), dtype),
            Op::WrapIndex { extent } => {
                let index = self.checked(result, node.operands[0], x[0], extent);
                self.dag.convert(index, dtype)
            }
            // A failure is checked as the index 1 would be, on an axis of one element.
            Op::Assert(ref message) => {
                let [holds, fails] = [0.0, 1.0].map(|index| self.dag.number(dtype, index));
                let index = self.dag.add(Expr::Select(x[0], holds, fails), dtype);
                let fault = Fault::Assertion(message.clone());
                self.dag.add(Expr::Checked { index, extent: 1, fault }, dtype)
            }
            _ => self.dag.round(x[0], dtype),
        }
    }
}

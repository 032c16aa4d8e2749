//! The scalar expressions of one kernel, as a DAG in which equal expressions are one node.

use std::collections::{BTreeSet, HashMap, HashSet};

use graphshot_ir::{Binary, DType, Element, Op, Unary, Value, with_element};

use super::bounds::Bounds;
use super::{Fault, View};
use crate::fuse::Multiplier;
use crate::index::{Atom, AtomKind, Condition, Index, Variable};

/// The variable of whichever loop is open. All others are set once, as a kernel starts.
pub const STEP: &str = "step";

/// Scalars are numbered so that each comes after those that it reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scalar(pub usize);

/// The earliest that a scalar can be computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Start,
    /// Once the earlier kernels have finished.
    AfterWait,
    /// Only where it is used: it needs a loop's variable, or a sum.
    InPlace,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Stored(View),
    /// A constant without its repeats, with its axes in `order`.
    Constant {
        value: Value,
        order: Vec<usize>,
        dtype: DType,
    },
    /// The weights of this product, as [lines](super::packed).
    Packed {
        product: Value,
        depth: usize,
        multiplier: Multiplier,
    },
    /// The [cells](crate::analysis::Packing) of these quantized weights, as elements of this type.
    Cells {
        weights: Value,
        dtype: DType,
    },
    /// A region of shared memory that the kernel's own text defines.
    Shared {
        region: usize,
        dtype: DType,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Load {
    /// An index into [`Dag::sources`].
    pub source: usize,
    pub at: Index,
    /// Where this does not hold, nothing is read and the result is zero.
    pub mask: Condition,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    /// The bits of a float, or an integer as an i64.
    Literal(u64),
    /// A variable that the kernel's own text defines.
    Named(String),
    /// Whether the status word is still zero.
    HasNoFault,
    Position(Index),
    Holds(Condition),
    Load(Load),
    Unary(Unary, Scalar),
    Binary(Binary, Scalar, Scalar),
    Select(Scalar, Scalar, Scalar),
    /// Only f32 converts to and from the 16-bit floats.
    Convert(Scalar),
    /// A conversion to 16 bits, which reports `fault` if a finite number that `is_needed` becomes infinite.
    Narrow {
        x: Scalar,
        fault: Fault,
        is_needed: Condition,
    },
    Call(&'static str, Scalar),
    /// An index from the data, wrapped into `0..extent`. A bad one reports `fault` and gives zero.
    Checked {
        index: Scalar,
        extent: usize,
        fault: Fault,
    },
}

struct Definition {
    expr: Expr,
    dtype: DType,
    phase: Phase,
    bounds: Bounds,
}

#[derive(Default)]
pub struct Dag {
    pub sources: Vec<Source>,
    definitions: Vec<Definition>,
    known: HashMap<(Expr, DType), Scalar>,
    atom_phases: HashMap<Atom, Phase>,
}

impl Expr {
    fn operands(&self) -> Vec<Scalar> {
        match *self {
            Self::Unary(_, x) | Self::Convert(x) | Self::Narrow { x, .. } | Self::Call(_, x) => {
                vec![x]
            }
            Self::Checked { index, .. } => vec![index],
            Self::Binary(_, a, b) => vec![a, b],
            Self::Select(condition, a, b) => vec![condition, a, b],
            _ => Vec::new(),
        }
    }

    fn indices(&self) -> Vec<&Index> {
        match self {
            Self::Position(index) => vec![index],
            Self::Holds(condition) => condition.indices().iter().collect(),
            Self::Load(load) => load.mask.indices().iter().chain([&load.at]).collect(),
            _ => Vec::new(),
        }
    }
}

impl Dag {
    pub fn expr(&self, scalar: Scalar) -> &Expr {
        &self.definitions[scalar.0].expr
    }

    pub fn dtype(&self, scalar: Scalar) -> DType {
        self.definitions[scalar.0].dtype
    }

    pub fn phase(&self, scalar: Scalar) -> Phase {
        self.definitions[scalar.0].phase
    }

    pub fn bounds(&self, scalar: Scalar) -> Bounds {
        self.definitions[scalar.0].bounds
    }

    /// Whether it may be finite, and yet too large for `dtype`.
    pub fn may_overflow(&self, scalar: Scalar, dtype: DType) -> bool {
        !self.bounds(scalar).is_within(Bounds::of_type(dtype))
    }

    /// The atom must be in some scalar.
    pub fn atom_phase(&self, atom: &Atom) -> Phase {
        self.atom_phases[atom]
    }

    pub fn add(&mut self, expr: Expr, dtype: DType) -> Scalar {
        let key = (expr, dtype);
        if let Some(&scalar) = self.known.get(&key) {
            return scalar;
        }
        let mut phase = match &key.0 {
            Expr::Named(_) => Phase::InPlace,
            Expr::Checked { .. } | Expr::HasNoFault => Phase::AfterWait,
            Expr::Load(load) => match self.sources[load.source] {
                Source::Stored(_) => Phase::AfterWait,
                Source::Constant { .. } | Source::Packed { .. } | Source::Cells { .. } => {
                    Phase::Start
                }
                Source::Shared { .. } => Phase::InPlace,
            },
            _ => Phase::Start,
        };
        phase = key.0.operands().into_iter().map(|x| self.phase(x)).fold(phase, Phase::max);
        phase = key.0.indices().into_iter().map(|x| self.index_phase(x)).fold(phase, Phase::max);
        let scalar = Scalar(self.definitions.len());
        let bounds = Bounds::of(self, &key.0, dtype);
        self.definitions.push(Definition { expr: key.0.clone(), dtype, phase, bounds });
        self.known.insert(key, scalar);
        scalar
    }

    fn index_phase(&mut self, index: &Index) -> Phase {
        let mut latest = Phase::Start;
        for (atom, _) in index.terms() {
            if !self.atom_phases.contains_key(atom) {
                let phase = match atom.kind() {
                    AtomKind::Variable(Variable::Named(STEP)) => Phase::InPlace,
                    AtomKind::Variable(_) => Phase::Start,
                    AtomKind::Quotient(x, _) | AtomKind::Remainder(x, _) | AtomKind::Clamped(x) => {
                        self.index_phase(x)
                    }
                    AtomKind::Data { scalar, .. } | AtomKind::Count(scalar) => {
                        self.phase(Scalar(*scalar))
                    }
                };
                self.atom_phases.insert(atom.clone(), phase);
            }
            latest = latest.max(self.atom_phases[atom]);
        }
        latest
    }

    /// The distinct atoms of these indices that a kernel can work out at its start.
    pub fn early_atoms<'i>(&mut self, indices: impl Iterator<Item = &'i Index>) -> Vec<Atom> {
        let mut early = Vec::new();
        for index in indices {
            self.index_phase(index);
            for (atom, _) in index.terms() {
                if self.atom_phase(atom) == Phase::Start && !early.contains(atom) {
                    early.push(atom.clone());
                }
            }
        }
        early
    }

    /// The nearest number of `dtype`, as a scalar of its arithmetic type.
    pub fn number(&mut self, dtype: DType, number: f64) -> Scalar {
        let nearest = with_element!(dtype, T => Element::to_f64(T::from_f64(number)));
        let bits = match dtype.arithmetic() {
            DType::F64 => nearest.to_bits(),
            DType::F32 => (nearest as f32).to_bits().into(),
            DType::I64 => number as i64 as u64,
            DType::U64 => number as u64,
            _ => nearest as i64 as u64,
        };
        self.add(Expr::Literal(bits), dtype.arithmetic())
    }

    pub fn named(&mut self, name: String, dtype: DType) -> Scalar {
        self.add(Expr::Named(name), dtype)
    }

    pub fn binary(&mut self, op: Binary, a: Scalar, b: Scalar) -> Scalar {
        let dtype = if op.is_comparison() { DType::Bool } else { self.dtype(a) };
        self.add(Expr::Binary(op, a, b), dtype)
    }

    /// A quicker form of an op on f32 whose result is bound for 16 bits, if it has one.
    pub fn rough(&mut self, op: &Op, x: &[Scalar]) -> Option<Scalar> {
        let one = Expr::Literal(1f32.to_bits().into());
        let (function, operand) = match op {
            Op::Unary(Unary::Exp) => ("rough_exp", x[0]),
            Op::Unary(Unary::Sigmoid) => ("rough_sigmoid", x[0]),
            Op::Binary(Binary::Div) => {
                let inverse = match *self.expr(x[1]) {
                    Expr::Literal(bits) => {
                        self.number(DType::F32, f32::from_bits(bits as u32).recip().into())
                    }
                    Expr::Unary(Unary::Sqrt, square) => {
                        self.add(Expr::Call("rsqrtf", square), DType::F32)
                    }
                    _ => self.add(Expr::Call("reciprocal", x[1]), DType::F32),
                };
                return Some(self.binary(Binary::Mul, x[0], inverse));
            }
            Op::Binary(Binary::Add) => match [self.expr(x[0]), self.expr(x[1])] {
                [&Expr::Unary(op, x), other] | [other, &Expr::Unary(op, x)] if *other == one => {
                    match op {
                        Unary::Erf => ("one_plus_erf", x),
                        Unary::Tanh => ("one_plus_tanh", x),
                        _ => return None,
                    }
                }
                _ => return None,
            },
            _ => return None,
        };
        Some(self.add(Expr::Call(function, operand), DType::F32))
    }

    /// `a` where the condition holds, and `b` elsewhere.
    pub fn select_where(&mut self, condition: &Condition, a: Scalar, b: Scalar) -> Scalar {
        if let Some(holds) = condition.as_constant() {
            return if holds { a } else { b };
        }
        let holds = self.add(Expr::Holds(condition.clone()), DType::Bool);
        self.add(Expr::Select(holds, a, b), self.dtype(a))
    }

    /// Like [`select_where`](Self::select_where), but a choice of a load or zero is a masked load.
    pub fn where_holds(&mut self, condition: &Condition, a: Scalar, b: Scalar) -> Scalar {
        match (self.as_load(a), self.expr(b), condition.as_constant()) {
            (Some((load, stored)), Expr::Literal(0), None) => {
                let masked = Load { mask: load.mask.clone().and(condition), ..load.clone() };
                let masked = self.add(Expr::Load(masked), stored);
                self.convert(masked, self.dtype(a))
            }
            _ => self.select_where(condition, a, b),
        }
    }

    /// That a scalar of the type bool is true.
    pub fn holds(&mut self, truth: Scalar) -> Condition {
        if *self.expr(truth) == Expr::Literal(1) {
            return Condition::ALWAYS;
        }
        let number = Index::data(self.convert(truth, DType::I32).0, Index::ZERO, 2);
        Condition::below(&(Index::from(1i64) - number), 1)
    }

    /// The load that a scalar is the value of, and the type that it reads.
    pub fn as_load(&self, scalar: Scalar) -> Option<(&Load, DType)> {
        let raw = self.unwidened(scalar);
        match self.expr(raw) {
            Expr::Load(load) => Some((load, self.dtype(raw))),
            _ => None,
        }
    }

    /// Whether it loads from global memory, at an address that needs no other scalar.
    pub fn is_plain_load(&self, scalar: Scalar) -> bool {
        let is_global = |load: &Load| !matches!(self.sources[load.source], Source::Shared { .. });
        matches!(self.expr(scalar), Expr::Load(load) if is_global(load))
            && self.reached(&[scalar], |_| false).len() == 1
    }

    /// The index that a whole number is. One in 32 bits has wrapped unless it is in their range.
    pub fn as_position(&self, scalar: Scalar) -> Option<&Index> {
        match self.expr(scalar) {
            Expr::Position(index) => Some(index),
            &Expr::Convert(x) if self.dtype(scalar) == DType::I32 => self.as_position(x),
            _ => None,
        }
    }

    /// Whether the scalar comes from a conversion to 16 bits, with no arithmetic between that and one
    /// of the kernel's variables.
    pub fn only_rounds_a_variable(&self, scalar: Scalar) -> bool {
        let is_bare = |mut x: Scalar| loop {
            match *self.expr(x) {
                Expr::Unary(Unary::Relu | Unary::Neg | Unary::Abs, inner) => x = inner,
                Expr::Binary(Binary::Max | Binary::Min, inner, _) => x = inner,
                ref expr => break matches!(expr, Expr::Named(_)),
            }
        };
        self.reached(&[scalar], |_| false).into_iter().any(|each| match *self.expr(each) {
            Expr::Convert(x) | Expr::Narrow { x, .. } => self.dtype(each).size() == 2 && is_bare(x),
            _ => false,
        })
    }

    /// `x` and `c` of `x * c`, for a literal in f32.
    pub fn as_multiple(&self, scalar: Scalar) -> Option<(Scalar, f32)> {
        let Expr::Binary(Binary::Mul, a, b) = *self.expr(scalar) else { return None };
        [(a, b), (b, a)].into_iter().find_map(|(x, factor)| match *self.expr(factor) {
            Expr::Literal(bits) if self.dtype(factor) == DType::F32 => {
                Some((x, f32::from_bits(bits as u32)))
            }
            _ => None,
        })
    }

    fn unwidened(&self, scalar: Scalar) -> Scalar {
        match *self.expr(scalar) {
            Expr::Convert(raw) if self.dtype(raw) != self.dtype(raw).arithmetic() => raw,
            _ => scalar,
        }
    }

    pub fn convert(&mut self, x: Scalar, to: DType) -> Scalar {
        let from = self.dtype(x);
        if from == to {
            return x;
        }
        if self.dtype(self.unwidened(x)) == to {
            return self.unwidened(x);
        }
        if let Some(simpler) = self.between_bytes_and_floats(x, to) {
            return simpler;
        }
        let has_16_bits = from != from.arithmetic() || to != to.arithmetic();
        let is_direct = !has_16_bits || from == DType::F32 || to == DType::F32;
        let x = if is_direct { x } else { self.convert(x, DType::F32) };
        self.add(Expr::Convert(x), to)
    }

    /// Conversions have a slow unit to themselves, which quantized epilogues would wait for.
    fn between_bytes_and_floats(&mut self, mut x: Scalar, to: DType) -> Option<Scalar> {
        let (function, least) = match (self.dtype(x), to, self.expr(x)) {
            (DType::F64, DType::I32, &Expr::Convert(whole)) if self.dtype(whole) == to => {
                return Some(whole);
            }
            (DType::F32, DType::U8, _) => ("nearest_u8", 0.0),
            (DType::F32, DType::I8, _) => ("nearest_i8", -128.0),
            _ => return None,
        };
        let number = |x: Scalar| match *self.expr(x) {
            Expr::Literal(bits) => f32::from_bits(bits as u32),
            _ => f32::NAN,
        };
        // The conversion saturates anyway.
        while let Expr::Binary(op, inner, bound) = *self.expr(x)
            && [(Binary::Max, least), (Binary::Min, least + 255.0)].contains(&(op, number(bound)))
        {
            x = inner;
        }
        let is_rounded = |x: Scalar| matches!(self.expr(x), Expr::Unary(Unary::Round, _));
        x = match *self.expr(x) {
            Expr::Unary(Unary::Round, inner) => inner,
            Expr::Binary(Binary::Add, steps, zero)
                if is_rounded(steps) && number(zero).fract() == 0.0 =>
            {
                x
            }
            _ => return None,
        };
        // A ReLU before it changes nothing either.
        if let Some((inner, factor)) = self.as_multiple(x).filter(|x| x.1 > 0.0 && to == DType::U8)
            && let Expr::Unary(Unary::Relu, inner) = *self.expr(inner)
        {
            let factor = self.number(DType::F32, factor.into());
            x = self.binary(Binary::Mul, inner, factor);
        }
        Some(self.add(Expr::Call(function, x), to))
    }

    /// `x`, as near as `dtype` comes, in its arithmetic type.
    pub fn round(&mut self, x: Scalar, dtype: DType) -> Scalar {
        let rounded = self.convert(x, dtype);
        self.convert(rounded, dtype.arithmetic())
    }

    /// Reads an element, into its arithmetic type.
    pub fn load(&mut self, source: Source, at: Index, mask: Condition) -> Scalar {
        let dtype = source.dtype();
        let place = self.sources.iter().position(|known| *known == source).unwrap_or_else(|| {
            self.sources.push(source);
            self.sources.len() - 1
        });
        let raw = self.add(Expr::Load(Load { source: place, at, mask }), dtype);
        self.convert(raw, dtype.arithmetic())
    }

    /// The roots and all that they read, in order, not looking past those that `is_known`.
    pub fn reached(&self, roots: &[Scalar], is_known: impl Fn(Scalar) -> bool) -> BTreeSet<Scalar> {
        let (mut reached, mut atoms) = (BTreeSet::new(), HashSet::new());
        let mut pending = roots.to_vec();
        while let Some(scalar) = pending.pop() {
            if is_known(scalar) || !reached.insert(scalar) {
                continue;
            }
            pending.extend(self.expr(scalar).operands());
            let mut indices = self.expr(scalar).indices();
            while let Some(index) = indices.pop() {
                for (atom, _) in index.terms().iter().filter(|term| atoms.insert(term.0.clone())) {
                    match atom.kind() {
                        AtomKind::Variable(_) => {}
                        AtomKind::Data { scalar, .. } | AtomKind::Count(scalar) => {
                            pending.push(Scalar(*scalar))
                        }
                        AtomKind::Quotient(x, _)
                        | AtomKind::Remainder(x, _)
                        | AtomKind::Clamped(x) => indices.push(x),
                    }
                }
            }
        }
        reached
    }

    /// The address and the type of the load that matters most to the roots, which are functions of
    /// a domain's axes: one that varies along the most of them, and then of the largest value.
    pub fn main_load(&self, roots: &[Scalar], rank: usize) -> Option<(&Index, DType)> {
        let weigh = |load: &Load| {
            let axes = (0..rank).filter(|&axis| load.at.pace(Variable::Axis(axis)) > 0.0).count();
            let is_gathered =
                load.at.terms().iter().any(|t| matches!(t.0.kind(), AtomKind::Data { .. }));
            match &self.sources[load.source] {
                Source::Stored(view) => Some((axes, view.elements())),
                // Any other constant is laid out to suit the kernel.
                Source::Constant { .. } | Source::Packed { .. } | Source::Cells { .. } => {
                    is_gathered.then_some((axes, 0))
                }
                Source::Shared { .. } => None,
            }
        };
        let loads = self.reached(roots, |_| false).into_iter().filter_map(|x| match self.expr(x) {
            Expr::Load(load) => Some((weigh(load)?, &load.at, self.dtype(x))),
            _ => None,
        });
        loads.rev().max_by_key(|load| load.0).map(|(_, at, dtype)| (at, dtype))
    }
}

impl Source {
    pub fn dtype(&self) -> DType {
        match self {
            Self::Stored(view) => view.dtype,
            Self::Packed { multiplier, .. } => multiplier.dtype(),
            Self::Constant { dtype, .. }
            | Self::Cells { dtype, .. }
            | Self::Shared { dtype, .. } => *dtype,
        }
    }
}

//! Values that are small codes in disguise: `(code - zero) * scale`, with any moves around that.
//!
//! They are found in lowered ops, so every spelling looks the same here. To know a value's parts adds
//! ops to the graph, which make each part in the value's own arrangement.

mod packing;
mod reshape;

use graphshot_ir::{Binary, DType, Graph, Node, Op, Value};

pub use packing::*;

/// The most ops between a value and its codes.
const MOST_OPS: usize = 48;

/// What a byte stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Code {
    I8,
    U8,
    Fp8,
}

#[derive(Clone, Debug)]
pub struct Parts {
    /// Bytes, in the value's shape.
    pub codes: Value,
    pub code: Code,
    /// In f32. Along each axis they have one element for each run, or one for all.
    pub zero: Option<Value>,
    pub scale: Option<Value>,
    /// For each axis, how many neighbours share their zero and their scale.
    pub runs: Vec<usize>,
}

impl Code {
    pub fn dtype(self) -> DType {
        if self == Self::I8 { DType::I8 } else { DType::U8 }
    }

    /// Of the node's operand, if the node makes numbers of bytes.
    pub fn widened_by(graph: &Graph, node: &Node) -> Option<Self> {
        match node.op {
            Op::FromFp8 => Some(Self::Fp8),
            Op::Cast(to) if to.is_float() || to == DType::I32 => {
                match graph.dtype(node.operands[0]) {
                    DType::I8 => Some(Self::I8),
                    DType::U8 => Some(Self::U8),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}

/// Whether the value may have parts. This adds no op.
pub fn comes_from_codes(graph: &Graph, mut value: Value) -> bool {
    for _ in 0..MOST_OPS {
        let Some(node) = graph.producer(value) else { break };
        if Code::widened_by(graph, node).is_some() {
            return true;
        }
        let Some(operand) = coded_operand(graph, node) else { break };
        value = node.operands[operand];
    }
    false
}

/// Which of a node's operands its codes would come through.
fn coded_operand(graph: &Graph, node: &Node) -> Option<usize> {
    let is_whole =
        |operand: usize| graph.shape(node.operands[operand]) == graph.shape(node.results[0]);
    match node.op {
        Op::Binary(Binary::Mul) => (0..2).find(|&operand| is_whole(operand)),
        Op::Binary(Binary::Sub | Binary::Div) => is_whole(0).then_some(0),
        Op::Cast(to) => to.is_float().then_some(0),
        Op::Reshape { .. } | Op::Transpose { .. } | Op::Slice { .. } | Op::Concat { .. } => Some(0),
        _ => None,
    }
}

/// Whether the value is widened bytes, or a literal that could be.
fn holds_bytes(graph: &Graph, value: Value) -> bool {
    graph.producer(value).is_some_and(|node| match &node.op {
        Op::Constant(constant) => constant
            .tensor
            .without_repeats()
            .to_f64()
            .iter()
            .all(|x| x.abs() < 256.0 && x.fract() == 0.0),
        op if op.is_view() => holds_bytes(graph, node.operands[0]),
        _ => Code::widened_by(graph, node).is_some(),
    })
}

impl Parts {
    pub fn of(g: &mut Graph, value: Value) -> Option<Self> {
        comes_from_codes(g, value).then(|| Self::within(g, value, MOST_OPS))?
    }

    fn within(g: &mut Graph, value: Value, ops: usize) -> Option<Self> {
        let node = g.producer(value).filter(|_| g.ty(value).elements() > 0)?.clone();
        if let Some(code) = Code::widened_by(g, &node) {
            let (codes, runs) = (node.operands[0], g.shape(value).to_vec());
            return Some(Self { codes, code, zero: None, scale: None, runs });
        }
        if let Op::Concat { axis } = node.op {
            // The ops are shared among the operands, so that nested concatenations cannot multiply the work.
            let each = ops.checked_sub(1)? / node.operands.len();
            let all =
                node.operands.iter().map(|&x| Self::within(g, x, each)).collect::<Option<_>>()?;
            return Self::concat(g, all, axis);
        }
        let operand = coded_operand(g, &node)?;
        let parts = Self::within(g, node.operands[operand], ops.checked_sub(1)?)?;
        match node.op {
            Op::Binary(op) => {
                // Integers wrap and truncate, and f32 may hold neither them nor f64.
                let other = node.operands[1 - operand];
                let is_exact = g.dtype(value).arithmetic() == DType::F32
                    || (op == Binary::Sub && holds_bytes(g, other));
                is_exact.then(|| parts.combined(g, op, other))?
            }
            Op::Transpose { ref order } => {
                let runs = order.iter().map(|&axis| parts.runs[axis]).collect();
                parts.moved(g, &node.op, runs, |g, parameter| g.transpose(parameter, order).ok())
            }
            Op::Reshape { ref shape } => parts.reshaped(g, shape),
            Op::Slice { .. } => parts.sliced(g, &node.op),
            _ => Some(parts),
        }
    }

    /// How many runs each axis has.
    pub fn grid(&self, g: &Graph) -> Vec<usize> {
        g.shape(self.codes).iter().zip(&self.runs).map(|(n, &run)| n.div_ceil(run)).collect()
    }

    /// With `op` applied to the codes, and `follow` to the zero and the scale.
    fn moved(
        self,
        g: &mut Graph,
        op: &Op,
        runs: Vec<usize>,
        follow: impl Fn(&mut Graph, Value) -> Option<Value>,
    ) -> Option<Self> {
        let mut follow = |x: Option<Value>| x.map_or(Some(None), |x| follow(g, x).map(Some));
        let (zero, scale) = (follow(self.zero)?, follow(self.scale)?);
        Some(Self {
            codes: g.add(op.clone(), &[self.codes]).ok()?,
            code: self.code,
            zero,
            scale,
            runs,
        })
    }

    /// Less `other`, or times it, or over it.
    fn combined(mut self, g: &mut Graph, op: Binary, mut other: Value) -> Option<Self> {
        while let Some(Node { op: Op::Broadcast { .. }, operands, .. }) = g.producer(other) {
            other = operands[0];
        }
        let (grid, unit_axes) = (self.grid(g), self.runs.len() - g.ty(other).rank());
        let shape = [&vec![1; unit_axes], g.shape(other)].concat();
        for axis in (0..shape.len()).filter(|&axis| shape[axis] > 1) {
            self.runs[axis] = (grid[axis] == 1 || self.runs[axis] == 1).then_some(1)?;
        }
        let other = g.cast(other, DType::F32).and_then(|x| g.reshape(x, &shape)).ok()?;
        match (op, self.zero, self.scale) {
            (Binary::Sub, None, None) => self.zero = Some(other),
            (Binary::Sub, ..) => return None,
            (Binary::Mul, _, None) => self.scale = Some(other),
            (_, _, scale) => {
                let scale = scale.unwrap_or_else(|| g.scalar(DType::F32, 1.0));
                self.scale = Some(g.binary(op, scale, other).ok()?);
            }
        }
        Some(self)
    }

    /// Along an axis of several runs, only a slice of single elements or of the first runs.
    fn sliced(self, g: &mut Graph, op: &Op) -> Option<Self> {
        let Op::Slice { starts, steps, shape } = op else { return None };
        let (grid, old_runs) = (self.grid(g), self.runs.clone());
        let keeps_runs = |axis: usize| {
            grid[axis] == 1 || old_runs[axis] == 1 || (starts[axis], steps[axis]) == (0, 1)
        };
        let runs =
            Vec::from_iter(old_runs.iter().zip(shape).map(|(&run, &extent)| run.min(extent)));
        let follow = |g: &mut Graph, mut parameter: Value| {
            for axis in 0..shape.len() {
                if g.shape(parameter)[axis] > 1 {
                    let count = shape[axis].div_ceil(runs[axis]);
                    parameter =
                        g.slice_axis(parameter, axis, starts[axis], steps[axis], count).ok()?;
                }
            }
            Some(parameter)
        };
        (0..shape.len()).all(keeps_runs).then(|| self.moved(g, op, runs.clone(), follow))?
    }

    fn concat(g: &mut Graph, mut all: Vec<Self>, axis: usize) -> Option<Self> {
        for parts in &mut all {
            parts.runs[axis] = (parts.runs[axis] == 1 || parts.grid(g)[axis] == 1).then_some(1)?;
        }
        let Self { code, runs, .. } = all[0].clone();
        if all.iter().any(|parts| parts.code != code || parts.runs != runs) {
            return None;
        }
        let mut join = |part: fn(&Self) -> Option<Value>, otherwise: f64| {
            if all.iter().all(|parts| part(parts).is_none()) {
                return Some(None);
            }
            let whole = |parts: &Self| {
                let parameter = part(parts).unwrap_or_else(|| g.scalar(DType::F32, otherwise));
                g.broadcast(parameter, &parts.grid(g)).ok()
            };
            let each = all.iter().map(whole).collect::<Option<Vec<_>>>()?;
            g.add(Op::Concat { axis }, &each).ok().map(Some)
        };
        let (zero, scale) = (join(|parts| parts.zero, 0.0)?, join(|parts| parts.scale, 1.0)?);
        let codes =
            g.add(Op::Concat { axis }, &Vec::from_iter(all.iter().map(|parts| parts.codes)));
        Some(Self { codes: codes.ok()?, code, zero, scale, runs })
    }
}

//! Loops and branches, whose bodies are random programs themselves.

use graphshot_ir::{Binary, DType, Graph, Op, Reduction, Tensor, TensorType, Value};

use super::steps::with_scalar;
use super::{Generator, Rng, tensor_of};

const MAX_DEPTH: usize = 2;
/// The compiler repeats a body up to 16 times within one trip of CUDA's loop.
const TRIPS: [usize; 12] = [0, 1, 1, 2, 2, 2, 3, 3, 4, 5, 16, 17];

pub fn repeat(g: &mut Generator, x: Value) -> Option<Value> {
    let counter = TensorType::new(g.rng.pick(&[DType::I32, DType::I64]), []);
    let zero = tensor_of(&counter, || 0.0);
    let start = if g.rng.one_in(2) { g.input_of(zero) } else { g.constant_of(zero)? };
    let trips = g.rng.pick(&TRIPS) as f64;
    let enters = with_scalar(g, Binary::Lt, start, trips)?;
    let mut passed = vec![start];
    passed.extend(earlier_values(g));
    let carried = g.rng.within(1..=passed.len());
    passed.insert(carried, x);

    let mut body = g.region(&passed)?;
    let inputs = body.live.clone();
    // Chains start from the last value, and the counter is no more than a part of them.
    body.live.push(inputs[carried]);
    if body.rng.one_in(3) {
        let count = body.add(Op::Cast(g.dtype(x)), &[inputs[0]])?;
        let mixed = body.add(Op::Binary(Binary::Max), &[inputs[carried], count])?;
        body.live.push(mixed);
    }
    body.grow(1..=5);
    let count = with_scalar(&mut body, Binary::Add, inputs[0], 1.0)?;
    let mut goes_on = with_scalar(&mut body, Binary::Lt, count, trips)?;
    if body.rng.one_in(3) {
        let holds = condition(&mut body)?;
        goes_on = body.add(Op::Binary(Binary::And), &[goes_on, holds])?;
    }
    let mut outputs = vec![goes_on, count];
    for &old in &passed[1..=carried] {
        outputs.push(body.result_like(g.graph.ty(old), old == x)?);
    }
    let (body, fresh) = body.into_region(&outputs);
    let op = Op::While { body: body.into(), limit: (trips as usize).max(1) };
    g.enter(op, enters, passed, &fresh)
}

pub fn branch(g: &mut Generator, x: Value) -> Option<Value> {
    let holds = condition(g)?;
    let mut passed = earlier_values(g);
    passed.push(x);

    let mut first = g.region(&passed)?;
    first.grow(0..=4);
    let mut outputs = vec![*first.live.last()?];
    outputs.extend(earlier_values(&mut first));
    let types = Vec::from_iter(outputs.iter().map(|&output| first.graph.ty(output).clone()));
    let (mut first, mut fresh) = first.into_region(&outputs);

    // Both sides take every input, whichever of them asked for it.
    let mut second = g.region(&passed)?;
    fresh.iter().for_each(|tensor| _ = second.input_of(tensor.clone()));
    second.grow(0..=4);
    let outputs = types.iter().enumerate().map(|(at, ty)| second.result_like(ty, at == 0));
    let (outputs, known): (Vec<_>, _) = (outputs.collect::<Option<_>>()?, fresh.len());
    let second = second.into_region(&outputs);
    for tensor in &second.1[known..] {
        first.add_input(&format!("x{}", first.inputs().len()), tensor.ty().clone()).unwrap();
    }
    fresh = second.1;
    g.enter(Op::If { sides: [first.into(), second.0.into()] }, holds, passed, &fresh)
}

fn earlier_values(g: &mut Generator) -> Vec<Value> {
    (0..g.rng.below(3)).map(|_| g.rng.pick(&g.live)).collect()
}

/// One bool: a test of an earlier value if no rounding can move that, and else a new one.
fn condition(g: &mut Generator) -> Option<Value> {
    let x = g.recent();
    let axes = Vec::from_iter(0..g.shape(x).len());
    let tested = with_scalar(g, Binary::Gt, x, -1.0).and_then(|each| {
        let kind = g.rng.pick(&[Reduction::Max, Reduction::Min]);
        let all = g.add(Op::Reduce { kind, axes }, &[each])?;
        g.add(Op::Reshape { shape: Vec::new() }, &[all])
    });
    tested.or_else(|| g.fresh(DType::Bool, &[]))
}

impl Generator {
    /// A generator for a body that takes these values.
    fn region(&mut self, passed: &[Value]) -> Option<Self> {
        let (rng, depth) = (Rng::new(self.rng.below(usize::MAX) as u64), self.depth + 1);
        let mut inner = Self { depth, ..Self::new("body", rng, self.theme, self.max_elements) };
        for (at, &value) in passed.iter().enumerate() {
            let input = inner.graph.add_input(&format!("x{at}"), self.graph.ty(value).clone());
            inner.live.push(input.unwrap());
            inner.known.push(self.known[value.index()].clone());
        }
        (depth <= MAX_DEPTH).then_some(inner)
    }

    /// The body, and the tensors of the inputs that it has added.
    fn into_region(mut self, outputs: &[Value]) -> (Graph, Vec<Tensor>) {
        for (at, &value) in outputs.iter().enumerate() {
            self.graph.add_output(&format!("y{at}"), value);
        }
        (self.graph, self.inputs)
    }

    /// Adds a loop or a branch, all of whose results become steps' results.
    fn enter(
        &mut self,
        op: Op,
        test: Value,
        passed: Vec<Value>,
        fresh: &[Tensor],
    ) -> Option<Value> {
        let mut operands = [vec![test], passed].concat();
        operands.extend(fresh.iter().map(|tensor| self.input_of(tensor.clone())));
        let is_loop = matches!(op, Op::While { .. });
        let mut results = self.add_all(op, &operands)?;
        let main = if is_loop { results.pop()? } else { results.remove(0) };
        results.retain(|_| !self.rng.one_in(3));
        self.live.extend(results);
        Some(main)
    }

    /// The last result or any other, cast and then cut or padded to this type. It may be an input as
    /// it came, so that a loop swaps its values or leaves one as it is.
    fn result_like(&mut self, ty: &TensorType, is_last: bool) -> Option<Value> {
        let mut x = if is_last { *self.live.last()? } else { self.rng.pick(&self.live) };
        if self.dtype(x) != ty.dtype {
            x = self.add(Op::Cast(ty.dtype), &[x])?;
        }
        if self.shape(x) == ty.shape {
            return Some(x);
        }
        let whole = Op::Broadcast { shape: ty.shape.clone() };
        if whole.infer(&[self.graph.ty(x)]).is_ok() {
            return self.add(whole, &[x]);
        }
        let (has, needs) = (self.graph.ty(x).elements(), ty.elements());
        x = self.add(Op::Reshape { shape: vec![has] }, &[x])?;
        if has > needs {
            x =
                self.add(Op::Slice { starts: vec![0], steps: vec![1], shape: vec![needs] }, &[x])?;
        } else if has < needs {
            let fill = self.scalar(ty.dtype, 1.0)?;
            x = self.add(Op::Pad { before: vec![0], after: vec![needs - has] }, &[x, fill])?;
        }
        self.add(Op::Reshape { shape: ty.shape.clone() }, &[x])
    }
}

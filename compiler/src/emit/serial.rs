//! Scans, sorts and scatters, in which a thread goes along one axis in order.

use graphshot_ir::{Binary, DType, Node, Op, Reduction, Unary, Value};

use super::operators::type_name;
use super::{Kernel, Printer, effort};
use crate::element::{BLOCK, Context, Dag, Evaluator, Expr, STEP, Scalar, Stored, THREAD, Write};
use crate::graphs::reached;
use crate::index::{Condition, Index, maps};
use crate::select::Launch;

const THREADS: usize = 128;

/// The op, and where its result goes.
#[derive(Clone, Copy)]
struct Serial<'c> {
    cx: Context<'c>,
    node: &'c Node,
    writes: &'c [Write],
}

/// A kernel with a thread for each point of a shape, and a loop in it.
struct Draft<'c> {
    eval: Evaluator<'c>,
    point: Vec<Index>,
    is_inside: Condition,
    blocks: usize,
    steps: usize,
    /// The first and the next value of `carried`, which goes from step to step.
    carried: Option<(Scalar, Scalar)>,
    each_step: Vec<Stored>,
    at_end: Vec<Stored>,
    /// Whether it does nothing once an earlier kernel has reported a fault.
    heeds_status: bool,
}

pub fn emit(cx: Context, writes: &[Write]) -> Vec<Kernel> {
    let node = cx.graph.producer(cx.group().root()).expect("an anchor is no input");
    let serial = Serial { cx, node, writes };
    let drafts = match node.op {
        Op::Scan { kind, axis } => vec![serial.scan(kind, axis)],
        Op::ArgSort { axis, descending } => vec![serial.sort(axis, descending)],
        Op::Scatter { axis, combine } => {
            vec![serial.copy(), serial.scatter(axis, combine)]
        }
        _ => unreachable!("{} is not serial", node.op.name()),
    };
    let mut kernels = Vec::from_iter(drafts.into_iter().map(|draft| draft.finish()));
    if let [copy, scatter] = &mut kernels[..] {
        *copy = copy.clone().noting_a_copy(cx, node.operands[0]);
        let bytes = |operand: usize| cx.graph.ty(node.operands[operand]).bytes();
        (copy.effort, scatter.effort) = (effort::of_copy(bytes(0)), effort::of_copy(bytes(2)));
        scatter.effort.bytes += bytes(1) as u64;
    }
    kernels
}

impl<'c> Draft<'c> {
    fn new(cx: Context<'c>, shape: &[usize]) -> Self {
        let count: usize = shape.iter().product();
        let blocks = count.div_ceil(THREADS);
        let item = Index::named(BLOCK, blocks) * THREADS + Index::named(THREAD, THREADS);
        Self {
            eval: Evaluator::new(cx),
            point: maps::unravel(&item.clamped(count), shape),
            is_inside: Condition::below(&item, count),
            blocks,
            steps: 0,
            carried: None,
            each_step: Vec::new(),
            at_end: Vec::new(),
            heeds_status: false,
        }
    }

    /// A thread for each line along an axis. The point moves along it.
    fn along(cx: Context<'c>, shape: &[usize], axis: usize) -> Self {
        let mut lines = shape.to_vec();
        lines[axis] = 1;
        let mut draft = Self { steps: shape[axis], ..Self::new(cx, &lines) };
        draft.point[axis] = Index::named(STEP, shape[axis]);
        draft
    }

    fn stored(&mut self, writes: &[Write], point: &[Index], scalar: Scalar) -> Vec<Stored> {
        let each = |write: &Write| self.eval.stored_at(write, point, scalar, &self.is_inside);
        writes.iter().map(each).collect()
    }

    fn finish(self) -> Kernel {
        let mut out = Printer::new(&self.eval);
        out.wait(&[], 0);
        let is_inside = out.condition(&self.is_inside);
        out.exit_if(format!("!({is_inside})"));
        if self.heeds_status {
            let status = out.signature.status();
            out.exit_if(format!("*{status} != 0"));
        }
        if let Some((first, _)) = self.carried {
            let (ty, first) = (type_name(self.eval.dag.dtype(first)), out.name(first));
            out.line(format!("{ty} carried = {first};"));
        }
        if self.steps > 0 {
            out.open_loop(self.steps, 4);
            out.store(&self.each_step);
            if let Some((_, next)) = self.carried {
                let next = out.name(next);
                out.line(format!("carried = {next};"));
            }
            out.close("");
        }
        out.store(&self.at_end);
        let launch = Launch::new(self.blocks, THREADS);
        Kernel::new(&[self.eval.cx], "", launch, out)
    }
}

impl<'c> Serial<'c> {
    fn scan(self, kind: Reduction, axis: usize) -> Draft<'c> {
        let Self { cx, node, writes } = self;
        let (x, dtype) = (node.operands[0], cx.graph.dtype(node.operands[0]));
        let mut draft = Draft::along(cx, cx.graph.shape(x), axis);
        let so_far = draft.eval.dag.named("carried".into(), dtype.arithmetic());
        let term = draft.eval.element(x, &draft.point);
        let total = draft.eval.dag.binary(kind.binary(), so_far, term);
        draft.carried = Some((draft.eval.identity(kind, dtype), total));
        draft.each_step = draft.stored(writes, &draft.point.clone(), total);
        draft
    }

    /// Each element counts those that come before it, which is where its own position belongs.
    fn sort(self, axis: usize, descending: bool) -> Draft<'c> {
        let Self { cx, node, writes } = self;
        let (x, shape) = (node.operands[0], cx.graph.shape(node.operands[0]));
        let mut draft = Draft { steps: shape[axis], ..Draft::new(cx, shape) };
        let (own, mut rival) = (draft.point.clone(), draft.point.clone());
        rival[axis] = Index::named(STEP, shape[axis]);
        let mut keys = [&rival, &own].map(|point| draft.eval.exact_element(x, point));
        if descending {
            keys.reverse();
        }

        let dag = &mut draft.eval.dag;
        let mut is_less = |a: Scalar, b: Scalar| {
            let (is_number, is_nan) = (dag.binary(Binary::Eq, a, a), dag.binary(Binary::Ne, b, b));
            let (by_nan, by_size) =
                (dag.binary(Binary::And, is_number, is_nan), dag.binary(Binary::Lt, a, b));
            dag.binary(Binary::Or, by_nan, by_size)
        };
        let (leads, trails) = (is_less(keys[0], keys[1]), is_less(keys[1], keys[0]));
        let does_not_trail = dag.add(Expr::Unary(Unary::Not, trails), DType::Bool);
        let is_earlier = Condition::below(&(rival[axis].clone() - &own[axis]), 0);
        let comes_first = dag.select_where(&is_earlier, does_not_trail, leads);
        let (rank, one) =
            (dag.named("carried".into(), DType::I64), dag.convert(comes_first, DType::I64));
        draft.carried = Some((dag.number(DType::I64, 0.0), dag.binary(Binary::Add, rank, one)));

        let position = dag.add(Expr::Position(own[axis].clone()), DType::I64);
        let mut sorted = own;
        sorted[axis] = Index::data(rank.0, Index::ZERO, shape[axis]);
        draft.at_end = draft.stored(writes, &sorted, position);
        draft
    }

    fn copy(self) -> Draft<'c> {
        let Self { cx, node, writes } = self;
        let mut draft = Draft::new(cx, cx.graph.shape(node.operands[0]));
        let element = draft.eval.element(node.operands[0], &draft.point);
        draft.at_end = draft.stored(writes, &draft.point.clone(), element);
        draft
    }

    /// Only the updates of one line can meet, and its thread applies them in order.
    fn scatter(self, axis: usize, combine: Option<Reduction>) -> Draft<'c> {
        let Self { cx, node, writes } = self;
        let (result, indices, updates) = (node.results[0], node.operands[1], node.operands[2]);
        let mut draft = Draft::along(cx, cx.graph.shape(updates), axis);
        let (eval, mut target) = (&mut draft.eval, draft.point.clone());
        target[axis] = eval.data_index(result, indices, &draft.point, cx.graph.shape(result)[axis]);
        let update = eval.element(updates, &draft.point);
        // A bad index turns into zero, and the result may reach a state, which outlives the run.
        let mask = in_range(&mut eval.dag, &target[axis]);
        let is_loaded = |value: Value| cx.stored_view(value).is_some();
        let behind = reached(cx.graph, &[indices], is_loaded);
        draft.heeds_status =
            behind.into_iter().any(|x| is_loaded(x) && cx.piece.suspects.contains(&x));
        for write in writes {
            let new = combine.map_or(update, |kind| {
                let old = eval.load(write.view.clone(), &target, Condition::ALWAYS);
                eval.dag.binary(kind.binary(), old, update)
            });
            draft.each_step.push(eval.stored_at(write, &target, new, &mask));
        }
        draft
    }
}

/// Whether all the indices from the data that a position is made of pass their checks.
fn in_range(dag: &mut Dag, position: &Index) -> Condition {
    let position = dag.add(Expr::Position(position.clone()), DType::I64);
    let never = dag.number(DType::Bool, 0.0);
    let mut is_bad = never;
    for scalar in dag.reached(&[position], |_| false) {
        let Expr::Checked { index, extent, .. } = *dag.expr(scalar) else { continue };
        let index = dag.convert(index, DType::I64);
        for (op, bound) in [(Binary::Lt, -(extent as f64)), (Binary::Ge, extent as f64)] {
            let bound = dag.number(DType::I64, bound);
            let is_beyond = dag.binary(op, index, bound);
            is_bad = dag.binary(Binary::Or, is_bad, is_beyond);
        }
    }
    if is_bad == never {
        return Condition::ALWAYS;
    }
    Condition::below(&Index::data(dag.convert(is_bad, DType::I64).0, Index::ZERO, 2), 1)
}

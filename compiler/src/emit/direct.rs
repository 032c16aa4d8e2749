//! Kernels in which a thread, or a few together, run through the terms of their own results: maps,
//! reductions, scans, pools, and the products that are too thin for tiles.

use std::collections::HashMap;

use graphshot_ir::{Binary, DType, Node, Op, Reduction, Value, Window};

use super::operators::type_name;
use super::{Header, Kernel, Printer, operators, overwrite};
use crate::analysis::Product;
use crate::element::{
    Context, Evaluator, Expr, Phase, STEP, Scalar, Source, Stored, Write, has_work,
};
use crate::fuse::Anchor;
use crate::index::{Condition, Index, maps};
use crate::machine::WARP;
use crate::optimize::Level;
use crate::select::direct::{MAX_HELD, MAX_UNROLLED, Place, Walk, is_scalar_like};

/// Beyond so many threads most start after the earlier kernel has ended, and gain nothing by loading
/// their constants first.
const MAX_EARLY_THREADS: usize = 1 << 18;

/// One reduction or scan, for each of a thread's results.
struct Pass {
    /// The array that holds the results, unless they are plain expressions.
    name: Option<String>,
    kind: Reduction,
    dtype: DType,
    /// The steps of its loop, if it is not written out.
    steps: Option<usize>,
    /// What the array holds after all the terms, or after one more step. For a scan, its terms.
    partial: Vec<Scalar>,
    /// The identity, if it is a scan.
    scans_from: Option<Scalar>,
}

/// A kernel's expressions, while they are gathered.
struct Draft<'c> {
    eval: Evaluator<'c>,
    walk: &'c Walk,
    place: Place,
    passes: Vec<Pass>,
    /// For each of the thread's results, the anchors' values so far.
    anchors: Vec<Vec<(Value, Scalar)>>,
    /// For each of those and each of its terms, the scans' values so far.
    running: HashMap<(usize, Index), Vec<(Value, Scalar)>>,
}

pub fn emit(cx: Context, walk: &Walk, writes: &[Write]) -> Kernel {
    let (group, place) = (cx.group(), walk.place());
    let anchors = vec![Vec::new(); place.points.len()];
    let (passes, running) = Default::default();
    let mut draft = Draft { eval: Evaluator::new(cx), walk, place, passes, anchors, running };
    for node in cx.nodes() {
        draft.add_anchor(node);
    }
    draft.add_segments();
    let (per_term, per_result): (Vec<_>, Vec<_>) =
        writes.iter().partition(|write| group.is_per_term(write.value));
    let results = draft.store_results(&per_result);
    let (term_steps, terms) = draft.store_terms(&per_term);

    let Draft { eval, passes, .. } = draft;
    let mut out = Printer::new(&eval);
    out.leave_unless(&has_work(results.iter().chain(&terms), walk.blocks(), 1));
    let partials = passes.iter().flat_map(|pass| pass.partial.iter().copied());
    let stored = results.iter().chain(&terms).map(|stored| stored.scalar);
    let registers = if walk.blocks() * walk.threads <= MAX_EARLY_THREADS { 72 } else { 0 };
    let roots = Vec::from_iter(partials.chain(stored));
    out.wait(&roots, registers);
    // A block that leaves early would skip the work of its lead.
    if cx.piece.is_in_loop() && !out.code.exits_early {
        print_first_loads(&mut out, walk, &roots, registers);
        out.code.has_barrier = cx.scans() || walk.parts * walk.stride > WARP;
    }
    // The assembler moves no load above a branch, and a division or a root has one.
    out.prefetch(&roots, Phase::AfterWait, registers / 2);
    passes.iter().for_each(|pass| print_pass(&mut out, walk, pass));
    out.store(&results);
    if let Some(steps) = term_steps {
        out.open_loop(steps, 2);
        out.store(&terms);
        out.close("");
    } else {
        out.store(&terms);
    }

    // A term is one thread's alone, but several may share a result. Where tuning could choose such
    // a walk, no result counts as unshared: the candidates must agree on their buffers.
    let is_alone = passes.is_empty() || (walk.parts == 1 && cx.piece.level != Level::Top);
    let unshared = if terms.is_empty() && is_alone { &results } else { &terms };
    let may_overwrite = overwrite::pairs(&eval.dag, &roots, unshared);
    Kernel { may_overwrite, ..Kernel::new(&[cx], "", walk.launch(), out) }
        .noting_a_copy(cx, writes[0].value)
}

/// Sets apart the loads that can go out before a [lead](super::Code::loads) has run.
fn print_first_loads(out: &mut Printer, walk: &Walk, roots: &[Scalar], registers: usize) {
    let dag = out.dag;
    let is_first = |&scalar: &Scalar| match dag.expr(scalar) {
        Expr::Load(load) if let Source::Stored(view) = &dag.sources[load.source] => {
            dag.is_plain_load(scalar) && (walk.blocks() == 1 || !is_scalar_like(view))
        }
        _ => false,
    };
    let is_small = walk.blocks() * walk.threads <= MAX_EARLY_THREADS / 8;
    let loads = Vec::from_iter(dag.reached(roots, |_| false).into_iter().filter(is_first));
    out.prefetch(&loads, Phase::AfterWait, if is_small { 2 * registers } else { 0 });
    out.code.loads = Some(std::mem::take(&mut out.code.body));
}

fn print_pass(out: &mut Printer, walk: &Walk, pass: &Pass) {
    let Some(name) = &pass.name else { return };
    let count = pass.partial.len();
    let (start, rest) = pass.partial.split_at(if pass.steps.is_some() { count / 2 } else { count });
    print_array(out, name, start);
    if let Some(steps) = pass.steps {
        out.open_loop(steps, 8);
        out.define(rest);
        for (result, &scalar) in rest.iter().enumerate() {
            let value = out.name(scalar);
            out.line(format!("{name}[{result}] = {value};"));
        }
        out.close("");
    }
    let Walk { threads, parts, stride, run, .. } = *walk;
    if let Some(identity) = pass.scans_from {
        let (identity, combine) = (out.name(identity), combiner(pass.kind, pass.dtype));
        let sizes = format!("{threads}, {parts}, {stride}, {}, {run}", count / walk.lanes() / run);
        out.line(format!("scan_parts<{sizes}>({name}, {identity}, {combine});"));
        out.code.headers.insert(Header::Scan);
    } else if parts > 1 {
        out.line(combine_parts(name, pass.kind, pass.dtype, [threads, parts, stride]));
        out.code.headers.insert(Header::Combine);
    }
}

/// Declares an array that starts with these scalars.
pub fn print_array(out: &mut Printer, name: &str, scalars: &[Scalar]) {
    out.define(scalars);
    let values: Vec<_> = scalars.iter().map(|&scalar| out.name(scalar)).collect();
    let ty = type_name(out.dag.dtype(scalars[0]));
    out.line(format!("{ty} {name}[] = {{{}}};", values.join(", ")));
}

fn combiner(kind: Reduction, dtype: DType) -> String {
    let (ty, combined) = (type_name(dtype), operators::binary(kind.binary(), dtype, "a", "b"));
    format!("[]({ty} a, {ty} b) {{ return {combined}; }}")
}

/// The statement that reduces an array over the threads that share it. It needs [`Header::Combine`].
pub fn combine_parts(
    array: &str,
    kind: Reduction,
    dtype: DType,
    [threads, parts, stride]: [usize; 3],
) -> String {
    format!("combine_parts<{threads}, {parts}, {stride}>({array}, {});", combiner(kind, dtype))
}

/// Whether a pool can read the nearest pixel in place of padding: the window holds that one anyway.
fn may_repeat_edges(kind: Reduction, size: &[usize], window: &Window) -> bool {
    let reaches_input = |axis: usize| window.before[axis].max(window.after[axis]) < size[axis];
    matches!(kind, Reduction::Max | Reduction::Min)
        && (0..size.len()).all(|axis| window.dilations[axis] == 1 && reaches_input(axis))
}

impl Draft<'_> {
    /// The steps of the loop over so many terms, if it needs one, and the terms of its body.
    fn positions(&self, terms: usize) -> (Option<usize>, Vec<Index>) {
        let Walk { parts, run, .. } = *self.walk;
        let steps = terms.div_ceil(parts * run);
        let is_reduction = matches!(self.eval.group.anchor, Anchor::Reduce { .. });
        let limit = if is_reduction { MAX_HELD } else { MAX_UNROLLED };
        let is_looped = steps.saturating_mul(run * self.place.points.len()) > limit;
        let each: Vec<_> = if is_looped {
            vec![Index::named(STEP, steps)]
        } else {
            (0..steps).map(Index::from).collect()
        };
        let starts = each.into_iter().map(|step| (step * parts + &self.place.part) * run);
        let positions = starts.flat_map(|start| (0..run).map(move |i| start.clone() + i));
        (is_looped.then_some(steps), positions.collect())
    }

    fn add_anchor(&mut self, node: &Node) {
        let (graph, value) = (self.eval.graph, node.results[0]);
        let (kind, terms) = match &node.op {
            Op::Reduce { kind, .. } => (*kind, self.reduced_terms()),
            Op::Scan { kind, .. } => return self.add_scan(node, *kind),
            Op::Pool { kind, size, .. } => (*kind, size.iter().product()),
            _ if let Some(product) = Product::of(graph, value) => (Reduction::Sum, product.depth()),
            _ => return,
        };
        let (steps, positions) = self.positions(terms);
        let (dtype, count) = (graph.dtype(value).arithmetic(), self.place.points.len());
        let identity = self.eval.identity(kind, graph.dtype(value));
        let name =
            (steps.is_some() || self.walk.parts > 1).then(|| format!("total{}", self.passes.len()));
        let named = |name: &String| {
            Vec::from_iter((0..count).map(|i| self.eval.dag.named(format!("{name}[{i}]"), dtype)))
        };
        let named = name.as_ref().map(named);

        let mut totals = named.clone().filter(|_| steps.is_some()).unwrap_or(vec![identity; count]);
        for position in &positions {
            for (result, total) in totals.iter_mut().enumerate() {
                let term = self.term(node, result, position, terms, identity);
                *total = self.eval.dag.binary(kind.binary(), *total, term);
            }
        }
        for (anchors, &total) in self.anchors.iter_mut().zip(named.as_ref().unwrap_or(&totals)) {
            anchors.push((value, total));
        }
        // A loop starts from the identity.
        let start = if steps.is_some() { vec![identity; count] } else { Vec::new() };
        let partial = [start, totals].concat();
        self.passes.push(Pass { name, kind, dtype, steps, partial, scans_from: None });
    }

    fn add_scan(&mut self, node: &Node, kind: Reduction) {
        let (value, terms) = (node.results[0], self.reduced_terms());
        let (None, positions) = self.positions(terms) else { unreachable!("a scan has no loop") };
        let identity = self.eval.identity(kind, self.eval.graph.dtype(value));
        let (name, dtype) =
            (format!("running{}", self.passes.len()), self.eval.dag.dtype(identity));
        let mut partial = Vec::new();
        for result in 0..self.place.points.len() {
            for position in &positions {
                let total = self.eval.dag.named(format!("{name}[{}]", partial.len()), dtype);
                partial.push(self.term(node, result, position, terms, identity));
                self.running.entry((result, position.clone())).or_default().push((value, total));
            }
        }
        let (name, scans_from) = (Some(name), Some(identity));
        self.passes.push(Pass { name, kind, dtype, steps: None, partial, scans_from });
    }

    /// Gives the anchor of a sum of products its value.
    fn add_segments(&mut self) {
        if matches!(self.eval.group.anchor, Anchor::Product { .. }) {
            for anchors in &mut self.anchors {
                let sums = anchors.iter().map(|anchor| anchor.1);
                let sum = sums.reduce(|a, b| self.eval.dag.binary(Binary::Add, a, b));
                *anchors = Vec::from_iter(sum.map(|sum| (self.eval.group.root(), sum)));
            }
        }
    }

    fn reduced_axes(&self) -> Vec<usize> {
        let Anchor::Reduce { axes } = &self.eval.group.anchor else { return Vec::new() };
        self.walk.order.iter().copied().filter(|axis| axes.contains(axis)).collect()
    }

    fn reduced_terms(&self) -> usize {
        self.reduced_axes().iter().map(|&axis| self.eval.group.domain[axis]).product()
    }

    /// Moves to a term of a reduction's result, and returns its point.
    fn enter_term(&mut self, result: usize, position: &Index) -> Vec<Index> {
        let running = self.running.get(&(result, position.clone())).map_or(&[][..], |scans| scans);
        let position = position.confined(self.reduced_terms());
        let within = maps::unravel_in(&position, &self.eval.group.domain, &self.reduced_axes());
        let sums = within.into_iter().zip(&self.place.points[result]).map(|(a, b)| a + b);
        let point = Vec::from_iter(sums);
        self.eval.enter(&point, &[&self.anchors[result], running].concat());
        point
    }

    /// A term of one of the thread's results, or the identity if it is past the last.
    fn term(
        &mut self,
        node: &Node,
        result: usize,
        at: &Index,
        terms: usize,
        identity: Scalar,
    ) -> Scalar {
        let (x, is_real) = (node.operands[0], Condition::below(at, terms));
        let point = self.place.points[result].clone();
        match &node.op {
            Op::Reduce { kind, .. } | Op::Scan { kind, .. } => {
                let point = self.enter_term(result, at);
                let term = self.eval.term(*kind, x, &point);
                self.eval.dag.select_where(&is_real, term, identity)
            }
            Op::Pool { size, window, kind } => {
                let tap = maps::unravel(&at.confined(terms), size);
                let pixel = maps::under_window(window, &point[2..], &tap);
                if !may_repeat_edges(*kind, size, window) {
                    let at = [&point[..2], &pixel].concat();
                    return self.eval.element_or(x, &at, &is_real, identity);
                }
                let nearest = pixel.iter().zip(&self.eval.graph.shape(x)[2..]);
                let nearest: Vec<_> = nearest.map(|(at, &extent)| at.clamped(extent)).collect();
                self.eval.element(x, &[&point[..2], &nearest].concat())
            }
            _ => {
                let product = Product::of(self.eval.graph, node.results[0]).expect("it has terms");
                let term = product.term(product.dense_order(), at);
                let left = self.eval.left_factor(&product, &point, &term);
                let right = self.eval.right_factor(&product, &point, &term);
                self.eval.dag.binary(Binary::Mul, left, right)
            }
        }
    }

    fn store_results(&mut self, writes: &[&Write]) -> Vec<Stored> {
        let mut stored = Vec::new();
        for (result, point) in self.place.points.iter().enumerate() {
            let mask = Condition::below(&self.place.part, 1).and(&self.place.is_inside[result]);
            self.eval.enter(point, &self.anchors[result]);
            stored.extend(writes.iter().map(|write| self.eval.stored(write, &mask)));
        }
        stored
    }

    /// A last pass over a reduction's terms, for the values that vary along them.
    fn store_terms(&mut self, writes: &[&Write]) -> (Option<usize>, Vec<Stored>) {
        let mut stored = Vec::new();
        if writes.is_empty() {
            return (None, stored);
        }
        let (steps, positions) = self.positions(self.reduced_terms());
        for position in &positions {
            for result in 0..self.place.points.len() {
                let mask = Condition::below(position, self.reduced_terms())
                    .and(&self.place.is_inside[result]);
                self.enter_term(result, position);
                stored.extend(writes.iter().map(|write| self.eval.stored(write, &mask)));
            }
        }
        (steps, stored)
    }
}

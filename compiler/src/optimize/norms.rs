//! Moves a LayerNorm or an RMS norm into the product that reads it.
//!
//! With each row's mean `m` and scale `r`, and `V = diag(γ)·W`:
//! `((x - m)·r·γ + β)·W = (x·V - m·colsum(V))·r + β·W`. The product then reads `x` as it is stored,
//! and its kernel takes the rows' statistics from the tiles that it multiplies.

use std::collections::{BTreeSet, HashMap, HashSet};

use graphshot_ir::{Binary, DType, Graph, Node, Op, Reduction, TypeError, Unary, Value};

use crate::analysis::Readers;
use crate::analysis::constants::Constants;
use crate::analysis::product::Product;
use crate::graphs::prune;
use crate::machine::Machine;
use crate::precision::Precisions;
use crate::{Error, Options, Precision, graphs};

/// Each tile of columns takes the statistics again. In larger products that costs what it saves.
const MAX_RESULTS_A_MULTIPROCESSOR: usize = 64 * 128;
const MAX_DEPTH: usize = 512;
/// It bounds the ops between a row's sums and its scale.
const MAX_OPS: usize = 32;

/// A sum over a row of a product's left operand.
#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    Sum,
    Squares,
    /// The squares of the differences from the row's mean.
    Deviations,
}

struct Norm {
    x: Value,
    mean: Option<Value>,
    /// The op that scales a row, and by what.
    scale: (Binary, Value),
    gain: Option<Value>,
    shift: Option<Value>,
    /// All that is computed from `x`, up to the product's operand.
    values: BTreeSet<Value>,
}

/// The norms of a graph that lie inside its products.
#[derive(Default)]
pub struct FoldedNorms {
    pub count: usize,
    /// All that they compute. A kernel takes it once for each row.
    pub values: HashSet<Value>,
    /// Their sums, each with the product whose kernel takes it.
    pub moments: HashMap<Value, (Moment, Value)>,
}

/// Moves norms into products wherever that pays.
pub fn fold(
    graph: Graph,
    options: &Options,
    machine: &Machine,
) -> Result<(Graph, FoldedNorms), Error> {
    let (constants, readers) = (Constants::without_facts(&graph), Readers::new(&graph));
    let products =
        graph.nodes().iter().filter(|node| options.tensor_cores && node.op == Op::MatMul);
    let norm_of = |node: &Node| {
        let norm = Norm::before(&graph, &constants, node.operands[0])?;
        let pays = pays(&graph, &constants, node, options, machine);
        (pays && norm.is_private(&graph, &readers, node)).then_some((node.results[0], norm))
    };
    let mut norms: HashMap<_, _> = products.filter_map(norm_of).collect();
    let Some(narrow) = options.precision.narrow().filter(|_| !norms.is_empty()) else {
        return Ok((graph, FoldedNorms::default()));
    };
    // What is not yet normalised may be rounded only if it would be stored that way anyway.
    let graph = &graph;
    let precisions = Precisions::new(graph, &Constants::new(graph)?, options);
    norms.retain(|&product, norm| {
        let left = graph.producer(product).map_or(product, |node| node.operands[0]);
        [norm.x, left].iter().all(|&value| precisions.storage_type(value) == narrow)
            && precisions.of_product(product) != Precision::F32
    });

    let mut found = FoldedNorms { count: norms.len(), ..FoldedNorms::default() };
    let (mut images, mut unshifted) = (HashMap::new(), HashMap::new());
    let folded = graphs::translate(graph, |new, node, operands| {
        let result = node.results[0];
        let image = |(&old, &own): (&Value, &Value)| *images.entry(old).or_insert(own);
        let operands = Vec::from_iter(node.operands.iter().zip(operands).map(image));
        // A bias joins the norm's own shift, so that the epilogue loads one constant less.
        let is_bias = |x: Value| constants.contains(x) && graph.ty(x).rank() == 1;
        if let Some([a, b]) = binary(graph, result, Binary::Add)
            && let Some((product, bias)) = [(a, b), (b, a)].into_iter().find(|own| is_bias(own.1))
            && let Some(&(scaled, shift)) = unshifted.get(&product)
        {
            let shift = new.binary(Binary::Add, shift, images[&bias])?;
            return Ok(vec![new.binary(Binary::Add, scaled, shift)?]);
        }
        let Some(norm) = norms.get(&result) else {
            return new.add_node(node.op.clone(), &operands);
        };
        let (scaled, shift) =
            norm.add_product(graph, new, node, narrow, &mut images, &mut found)?;
        let Some(shift) = shift else { return Ok(vec![scaled]) };
        unshifted.insert(result, (scaled, shift));
        Ok(vec![new.binary(Binary::Add, scaled, shift)?])
    });
    let (folded, images) = prune(&folded);
    found.values = found.values.iter().filter_map(|value| images.get(value).copied()).collect();
    let moved = |(sum, (moment, product))| (images[&sum], (moment, images[&product]));
    found.moments = found.moments.into_iter().map(moved).collect();
    Ok((folded, found))
}

fn pays(
    graph: &Graph,
    constants: &Constants,
    node: &Node,
    options: &Options,
    machine: &Machine,
) -> bool {
    let Some(product) = Product::of(graph, node.results[0]) else { return false };
    let is_small = product.rows * product.columns
        <= MAX_RESULTS_A_MULTIPROCESSOR * machine.multiprocessors
        && product.depth() <= MAX_DEPTH;
    options.across_layers.unwrap_or(is_small)
        && constants.contains(product.right)
        && graph.ty(product.right).rank() == 2
        && graph.dtype(product.right) == DType::F32
        && product.depth().is_multiple_of(16)
        && product.columns > 1
        && !product.is_thin()
}

fn binary(graph: &Graph, value: Value, op: Binary) -> Option<[Value; 2]> {
    let node = graph.producer(value).filter(|node| node.op == Op::Binary(op))?;
    Some([node.operands[0], node.operands[1]])
}

impl Norm {
    /// The norm that a product's left operand is the result of.
    fn before(graph: &Graph, constants: &Constants, left: Value) -> Option<Self> {
        let (mut value, depth) = (left, *graph.shape(left).last()?);
        if let Some(Node { op: Op::Reshape { .. }, operands, .. }) = graph.producer(value) {
            value = operands[0];
        }
        let shape = graph.shape(value);
        let rows = [shape.split_last().filter(|own| *own.0 == depth && !own.1.is_empty())?.1, &[1]]
            .concat();
        let is_vector = |x: Value| constants.contains(x) && graph.shape(x) == [depth];
        let is_by_row = |x: Value| !constants.contains(x) && graph.shape(x) == rows;
        // Steps back over an op, and returns its other operand.
        let mut peel = |op: Binary, is_other: &dyn Fn(Value) -> bool| {
            let [a, b] = binary(graph, value, op)?;
            let commutes = matches!(op, Binary::Add | Binary::Mul);
            let (own, other) = if commutes && is_other(a) { (b, a) } else { (a, b) };
            (is_other(other) && graph.shape(own) == shape).then(|| value = own)?;
            Some(other)
        };
        let (shift, gain) = (peel(Binary::Add, &is_vector), peel(Binary::Mul, &is_vector));
        let scale = [Binary::Mul, Binary::Div]
            .into_iter()
            .find_map(|op| Some((op, peel(op, &is_by_row)?)))?;
        let mean = peel(Binary::Sub, &is_by_row);

        let mut norm = Self { x: value, mean, scale, gain, shift, values: BTreeSet::new() };
        let mut pending = vec![left];
        while let Some(next) = pending.pop() {
            if next != norm.x && !constants.contains(next) && norm.values.insert(next) {
                pending.extend(
                    &graph.producer(next).filter(|_| norm.values.len() <= MAX_OPS)?.operands,
                );
            }
        }
        let is_known = |&own: &Value| {
            let node = graph.producer(own).expect("inputs were refused");
            let is_f32 = graph.dtype(own) == DType::F32;
            let stays_by_row =
                || node.operands.iter().all(|&x| constants.contains(x) || is_by_row(x));
            is_f32
                && match &node.op {
                    Op::Reduce { kind: Reduction::Sum, axes } => {
                        axes == &[rows.len() - 1] && norm.is_summed(graph, node.operands[0])
                    }
                    op if op.is_elementwise() => graph.shape(own) == shape || stays_by_row(),
                    _ => own == left,
                }
        };
        let is_true_mean = |mean: Value| is_mean_of(graph, norm.x, mean);
        let is_norm = norm.values.iter().all(is_known) && norm.mean.is_none_or(is_true_mean);
        (is_norm && !constants.contains(norm.x)).then_some(norm)
    }

    /// Whether a kernel can sum these terms: `x`, or the squares of what the norm scales.
    fn is_summed(&self, graph: &Graph, terms: Value) -> bool {
        let is_scaled = |own: Value| match self.mean {
            Some(mean) => binary(graph, own, Binary::Sub) == Some([self.x, mean]),
            None => own == self.x,
        };
        terms == self.x
            || binary(graph, terms, Binary::Mul).is_some_and(|[a, b]| a == b && is_scaled(a))
    }

    /// Whether nothing else reads it, but for a later residual sum, which can compute it again.
    fn is_private(&self, graph: &Graph, readers: &Readers, product: &Node) -> bool {
        let result = product.results[0];
        let is_residual =
            |sum: Value| binary(graph, sum, Binary::Add).is_some_and(|[a, b]| a.max(b) >= result);
        let is_allowed = |reader: &Node| {
            let read_by = reader.results[0];
            read_by == result || self.values.contains(&read_by) || is_residual(read_by)
        };
        self.values.iter().all(|&value| readers.all(value, is_allowed))
    }

    /// Adds the product, and after it the norm's own ops, whose images these then become. Returns the
    /// result but for its shift, and that.
    fn add_product(
        &self,
        old: &Graph,
        g: &mut Graph,
        product: &Node,
        narrow: DType,
        images: &mut HashMap<Value, Value>,
        found: &mut FoldedNorms,
    ) -> Result<(Value, Option<Value>), TypeError> {
        let weights = images[&product.operands[1]];
        let &[depth, columns] = g.shape(weights) else { unreachable!("the weights are a matrix") };
        let (mut gained, mut greatest) = (weights, g.scalar(DType::F32, 1.0));
        if let Some(gain) = self.gain {
            // Gains of at most one keep the weights within the range that they had.
            let (sizes, least) = (g.unary(Unary::Abs, images[&gain])?, g.scalar(DType::F32, 1e-30));
            greatest = g.add(Op::Reduce { kind: Reduction::Max, axes: vec![0] }, &[sizes])?;
            greatest = g.binary(Binary::Max, greatest, least)?;
            let relative = g.binary(Binary::Div, images[&gain], greatest)?;
            let relative = g.reshape(relative, &[depth, 1])?;
            gained = g.binary(Binary::Mul, weights, relative)?;
        }
        let mut sums = g.add(Op::MatMul, &[images[&self.x], gained])?;

        let mut spread = None;
        for node in self.values.iter().filter_map(|&value| old.producer(value)) {
            g.set_origin(node.origin.clone());
            let own =
                g.add(node.op.clone(), &Vec::from_iter(node.operands.iter().map(|x| images[x])))?;
            images.insert(node.results[0], own);
            found.values.insert(own);
            if matches!(node.op, Op::Reduce { .. }) {
                let moment = match self.mean {
                    _ if node.operands[0] == self.x => Moment::Sum,
                    Some(_) => Moment::Deviations,
                    None => Moment::Squares,
                };
                found.moments.insert(own, (moment, sums));
                if moment != Moment::Sum {
                    spread = Some(own);
                }
            }
        }
        g.set_origin(product.origin.clone());
        let mut scale = g.binary(self.scale.0, greatest, images[&self.scale.1])?;
        if let Some(mean) = self.mean {
            // The means cancel only against the weights as they are rounded.
            let rounded = g.cast(gained, narrow).and_then(|own| g.cast(own, DType::F32))?;
            let totals = g.add(Op::Reduce { kind: Reduction::Sum, axes: vec![0] }, &[rounded])?;
            let offsets = g.binary(Binary::Mul, images[&mean], totals)?;
            sums = g.binary(Binary::Sub, sums, offsets)?;
            // In a row of equal numbers, what rounding leaves of that difference must not be scaled up.
            if let Some(spread) = spread {
                let zero = g.scalar(DType::F32, 0.0);
                let (is_flat, nothing) =
                    (g.binary(Binary::Eq, spread, zero)?, g.binary(Binary::Mul, scale, zero)?);
                scale = g.add(Op::Select, &[is_flat, nothing, scale])?;
            }
        }
        let scaled = g.binary(Binary::Mul, sums, scale)?;
        let shift = self.shift.map(|shift| {
            let row = g.reshape(images[&shift], &[1, depth])?;
            let shifted = g.add(Op::MatMul, &[row, weights])?;
            g.reshape(shifted, &[columns])
        });
        Ok((g.reshape(scaled, old.shape(product.results[0]))?, shift.transpose()?))
    }
}

/// Whether `mean` is the sum of the last axis of `x`, over its extent.
fn is_mean_of(graph: &Graph, x: Value, mean: Value) -> bool {
    let extent = graph.shape(x).last().map_or(1.0, |&extent| extent as f32);
    let is_sum = |node: &Node| matches!(node.op, Op::Reduce { .. }) && node.operands == [x];
    let is_number = |node: &Node, number: f32| matches!(&node.op, Op::Constant(own) if own.tensor.values::<f32>().is_ok_and(|all| *all == [number]));
    [(Binary::Div, extent), (Binary::Mul, extent.recip())].into_iter().any(|(op, number)| {
        let operands = binary(graph, mean, op).map(|both| both.map(|own| graph.producer(own)));
        matches!(operands, Some([Some(sum), Some(by)]) if is_sum(sum) && is_number(by, number))
    })
}

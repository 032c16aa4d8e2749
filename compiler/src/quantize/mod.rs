//! Quantize: `--weights`, and the 8-bit precisions, spelled in ordinary ops.
//!
//! It comes after the rewrites, which fold norms and factors into weights. The later stages find its
//! codes as they find those of a file that was quantized elsewhere.

mod activations;
mod codes;
mod cost;
mod weights;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use graphshot_ir::{Binary, DType, Graph, Node, Op, Origin, TypeError, Value};

use crate::analysis::{
    Code, LEAST_ELEMENTS, Readers, comes_from_codes, constant_values, foldable_values,
};
use crate::graphs::{prune, reached, translate};
use crate::precision::{coordinates, named_by};
use crate::{Error, Options, Weights};
use activations::QuantizedInput;
pub use activations::{Candidate, run_for_ranges};
use codes::{Format, Scheme};
pub use cost::{LayerCost, costs};
pub use weights::Store;
use weights::{Depth, QuantizedWeights};

type Built = Result<Value, TypeError>;

/// A line of fewer weights gains little, since it has a scale of its own.
const LEAST_DEPTH: usize = 32;

/// A product or a gather that is quantized.
#[derive(Clone)]
pub struct Layer {
    /// As `--keep-wide` takes it.
    pub name: Option<Arc<str>>,
    /// In the wide graph, unless it is within a loop or a branch.
    result: Option<Value>,
    /// Which operand the weights are.
    place: usize,
    weights: QuantizedWeights,
    input: Option<QuantizedInput>,
}

/// What decides which nodes of a graph may be quantized.
pub struct Survey<'g> {
    graph: &'g Graph,
    is_constant: Vec<bool>,
    /// By value: whether the user keeps its node wide, or it becomes an angle or an index.
    stays_wide: Vec<bool>,
}

/// The graph as the options quantize it, and its layers that they change.
pub fn quantize(
    graph: &Graph,
    options: &Options,
    store: &mut Store,
) -> Result<(Graph, Vec<Layer>), Error> {
    let survey = Survey::new(graph, options);
    let mut layers = survey.in_8_bits(options, store)?;
    if let Some(weights) = options.weights {
        survey.add_weights_only(weights, store, &mut layers)?;
    }
    // Calibration does not see the values within a loop or a branch.
    let within = Options { activation_ranges: None, ..options.clone() };
    let (mut all, mut controls) = (Vec::new(), HashMap::new());
    for node in graph.nodes() {
        all.extend(layers.get(&node.results[0]).cloned());
        if node.op.is_control() {
            let sides = node.op.regions().iter().map(|side| quantize(side, &within, store));
            let mut sides = sides.collect::<Result<Vec<_>, _>>()?.into_iter();
            let op = node.op.map_regions(|_| {
                let (side, layers) = sides.next().unwrap_or_default();
                all.extend(layers.into_iter().map(|layer| Layer { result: None, ..layer }));
                side
            });
            controls.insert(node.results[0], op);
        }
    }
    Ok((survey.rewritten(&layers, &controls), all))
}

impl<'g> Survey<'g> {
    pub fn new(graph: &'g Graph, options: &Options) -> Self {
        let both = |a: Vec<bool>, b: Vec<bool>, join: fn(bool, bool) -> bool| {
            Vec::from_iter(a.into_iter().zip(b).map(|(a, b)| join(a, b)))
        };
        let kept = named_by(graph, &[&options.kept_in_f32[..], &options.kept_wide].concat());
        Self {
            graph,
            is_constant: both(foldable_values(graph), constant_values(graph), |a, b| a && b),
            stays_wide: both(kept, coordinates(graph), |a, b| a || b),
        }
    }

    /// The products that an 8-bit precision could take.
    pub fn candidates(
        &self,
        options: &Options,
        store: &mut Store,
    ) -> Result<Vec<Candidate>, Error> {
        activations::candidates(self, options, store)
    }

    /// Tables that a program computes from a formula, such as sines, are no weights.
    fn may_quantize(&self, result: Value, weights: Value) -> bool {
        let graph = self.graph;
        let is_stored = |value: Value| {
            let op = graph.producer(value).map(|node| &node.op);
            matches!(op, Some(Op::Constant(_) | Op::Random { .. })) && graph.ty(value).rank() > 1
        };
        self.is_constant[weights.index()]
            && !self.is_constant[result.index()]
            && !self.stays_wide[result.index()]
            && graph.dtype(weights).arithmetic() == DType::F32
            && !comes_from_codes(graph, weights)
            && reached(graph, &[weights], |_| false).into_iter().any(is_stored)
    }

    fn layer(&self, result: Value, place: usize, weights: QuantizedWeights) -> Layer {
        let name = self.graph.producer(result).and_then(|node| node.origin.nodes.first().cloned());
        Layer { name, result: Some(result), place, weights, input: None }
    }

    /// By their results: the products whose inputs have been calibrated.
    fn in_8_bits(
        &self,
        options: &Options,
        store: &mut Store,
    ) -> Result<HashMap<Value, Layer>, Error> {
        let Some(ranges) = &options.activation_ranges else { return Ok(HashMap::new()) };
        let mut products = self.candidates(options, store)?;
        products.retain(|product| {
            (product.has_rows || options.quantizes_few_rows)
                && ranges.contains_key(&product.weights.codes.fingerprint)
        });
        let inputs = activations::inputs(&products, ranges);
        let layer = |Candidate { result, input, weights, .. }| {
            let input = Some(*inputs.get(&input)?);
            Some((result, Layer { input, ..self.layer(result, 1, weights) }))
        };
        Ok(products.into_iter().filter_map(layer).collect())
    }

    fn add_weights_only(
        &self,
        chosen: Weights,
        store: &mut Store,
        layers: &mut HashMap<Value, Layer>,
    ) -> Result<(), Error> {
        let (graph, readers) = (self.graph, Readers::new(self.graph));
        let in_bytes = Scheme { format: Format::Int8, block: Some(64) };
        // Only a matrix on the right, or a table, is packed in 4 bits. Others take a byte in any case.
        let packed = match chosen {
            Weights::Int4 => Scheme { format: Format::Int4, block: Some(32) },
            Weights::Int8 => in_bytes,
        };
        for node in graph.nodes() {
            let result = node.results[0];
            let is_matrix = |place: usize| graph.ty(node.operands[place]).rank() == 2;
            let (place, depth, scheme) = match node.op {
                Op::Conv { .. } => (1, Depth::AllButFirst, Scheme { block: None, ..in_bytes }),
                Op::MatMul if self.is_constant[node.operands[0].index()] => {
                    (0, Depth::Last, in_bytes)
                }
                Op::MatMul => (1, Depth::BeforeLast, if is_matrix(1) { packed } else { in_bytes }),
                Op::Gather { axis: 0 }
                    if is_matrix(0) && !self.only_modulates(&readers, result) =>
                {
                    (0, Depth::Last, packed)
                }
                _ => continue,
            };
            let (weights, ty) = (node.operands[place], graph.ty(node.operands[place]));
            if ty.elements() >= LEAST_ELEMENTS
                && depth.extent(&ty.shape) >= LEAST_DEPTH
                && !layers.contains_key(&result)
                && self.may_quantize(result, weights)
                && let Some(weights) = store.quantized(graph, weights, depth, scheme)?
            {
                layers.insert(result, self.layer(result, place, weights));
            }
        }
        Ok(())
    }

    /// Whether gathered rows only multiply other activations, as a rotary embedding's sines do.
    fn only_modulates(&self, readers: &Readers, rows: Value) -> bool {
        let (mut pending, mut seen) = (vec![rows], HashSet::new());
        while let Some(value) = pending.pop() {
            let moves = |op: &Op| op.is_view() || matches!(op, Op::Cast(_) | Op::Concat { .. });
            let modulates = |node: &Node| {
                let is_other = |&x: &Value| x != value && !self.is_constant[x.index()];
                node.op == Op::Binary(Binary::Mul) && node.operands.iter().any(is_other)
            };
            if !readers.all(value, |node| moves(&node.op) || modulates(node)) {
                return false;
            }
            let moved = readers.of(value).iter().filter(|node| moves(&node.op));
            pending.extend(moved.map(|node| node.results[0]).filter(|&x| seen.insert(x)));
        }
        true
    }

    /// `controls` has the loops and branches, by their first results.
    fn rewritten(&self, layers: &HashMap<Value, Layer>, controls: &HashMap<Value, Op>) -> Graph {
        // All who read the input of an int8 convolution read its bytes, so nothing else is stored.
        let shared = self.graph.nodes().iter().filter_map(|node| {
            let input = layers.get(&node.results[0])?.input?;
            let is_shared = matches!(node.op, Op::Conv { .. }) && input.code != Code::Fp8;
            is_shared.then_some((node.operands[0], input))
        });
        let (shared, mut rounded) = (shared.collect::<HashMap<_, _>>(), HashMap::new());
        prune(&translate(self.graph, |g, node, images| {
            let (result, mut images) = (node.results[0], images.to_vec());
            let layer = layers.get(&result);
            for (place, (operand, image)) in node.operands.iter().zip(&mut images).enumerate() {
                let input = match layer {
                    Some(layer) if place == layer.place => {
                        *image = layer.weights.spell(g)?;
                        None
                    }
                    Some(layer) => layer.input,
                    None if self.stays_wide[result.index()] => None,
                    None => shared.get(operand).copied(),
                };
                if let Some(input) = input {
                    if !rounded.contains_key(operand) {
                        // These ops serve several nodes, and fall to kernels on both sides.
                        g.set_origin(Origin::default());
                        rounded.insert(*operand, input.spell(g, *image)?);
                        g.set_origin(node.origin.clone());
                    }
                    *image = rounded[operand];
                }
            }
            g.add_node(controls.get(&result).unwrap_or(&node.op).clone(), &images)
        }))
    }
}

/// The numbers that codes stand for, in f32.
fn widened(g: &mut Graph, codes: Value, code: Code) -> Built {
    if code == Code::Fp8 { g.add(Op::FromFp8, &[codes]) } else { g.cast(codes, DType::F32) }
}

//! Makes one product of those that multiply the same activations by weights, as Q, K and V do, or
//! the two sides of a gate.

use std::collections::{BTreeMap, HashMap};

use graphshot_ir::{Binary, Graph, Op, Origin, TypeError, Value};

use crate::analysis::{Product, Readers, foldable_values};
use crate::graphs::{Copier, Sink, prune};

/// A product of an activation and a matrix of weights, with its bias if it has one.
struct Sibling {
    product: Value,
    weights: Value,
    bias: Option<Value>,
    result: Value,
}

pub fn merge(graph: Graph) -> Graph {
    let is_constant = foldable_values(&graph);
    let families = families(&graph, &is_constant);
    if families.is_empty() {
        return graph;
    }
    let merged = rebuild(&graph, &families, &is_constant).expect("the graph was well typed");
    prune(&merged).with_roles_of(&graph)
}

/// By their first product. One with more of an epilogue than a bias is better left with it, unless
/// that epilogue has a gate.
fn families(graph: &Graph, is_constant: &[bool]) -> HashMap<Value, Vec<Sibling>> {
    let (readers, mut families) = (Readers::new(graph), BTreeMap::<_, Vec<_>>::new());
    let gates = gates(graph, is_constant);
    for node in graph.nodes().iter().filter(|node| node.op == Op::MatMul) {
        let (product, left, weights) = (node.results[0], node.operands[0], node.operands[1]);
        let &[_, columns] = graph.shape(weights) else { continue };
        let biased = match readers.of(product) {
            &[sum] if sum.op == Op::Binary(Binary::Add) && !readers.is_output(product) => Some(sum),
            _ => None,
        };
        let is_bias = |x: &Value| is_constant[x.index()] && graph.shape(*x) == [columns];
        let bias = biased.and_then(|node| node.operands.iter().copied().find(is_bias));
        let result = bias.and(biased).map_or(product, |node| node.results[0]);
        let is_weights = is_constant[weights.index()] && !is_constant[left.index()];
        let gate = gates.get(&product);
        let is_only_viewed = readers.all(result, |x| x.op.is_view());
        if is_weights && columns.is_multiple_of(8) && (is_only_viewed || gate.is_some()) {
            families.entry((left, gate)).or_default().push(Sibling {
                product,
                weights,
                bias,
                result,
            });
        }
    }
    let families = families.into_values().filter(|siblings| siblings.len() > 1);
    families.map(|siblings| (siblings[0].product, siblings)).collect()
}

/// For each of two like products that meet in an elementwise op: that op's result.
fn gates(graph: &Graph, is_constant: &[bool]) -> HashMap<Value, Value> {
    // For a value that is an elementwise function of one product and of constants: that product.
    let (mut sources, mut gates) = (HashMap::<Value, Product>::new(), HashMap::new());
    for node in graph.nodes() {
        let varying = node.operands.iter().filter(|x| !is_constant[x.index()]);
        let from: Option<Vec<_>> = varying.map(|x| sources.get(x).copied()).collect();
        let result = node.results[0];
        match from.as_deref().filter(|_| node.op.is_elementwise()) {
            _ if node.op == Op::MatMul => {
                let product = Product::of(graph, result).filter(|x| x.pairs_columns(is_constant));
                sources.extend(product.map(|x| (result, x)));
            }
            Some(all @ [first, ..]) if all.iter().all(|x| x.result == first.result) => {
                sources.insert(result, *first);
            }
            Some([a, b])
                if (a.left, a.columns) == (b.left, b.columns)
                    && !gates.contains_key(&a.result)
                    && !gates.contains_key(&b.result) =>
            {
                gates.extend([(a.result, result), (b.result, result)]);
            }
            _ => {}
        }
    }
    gates
}

fn rebuild(
    old: &Graph,
    families: &HashMap<Value, Vec<Sibling>>,
    is_constant: &[bool],
) -> Result<Graph, TypeError> {
    let mut sink = Sink::new(old.name());
    let mut copier = Copier::with_inputs(old, &mut sink);
    // The constants go first, since a family needs all its weights at its first product.
    let (constants, others): (Vec<_>, Vec<_>) =
        old.nodes().iter().partition(|node| is_constant[node.results[0].index()]);
    for node in constants.into_iter().chain(others) {
        let value = node.results[0];
        if let Some(siblings) = families.get(&value) {
            add_family(old, &mut sink, &mut copier, node.operands[0], siblings)?;
        }
        copier.images(&mut sink, &[value]);
    }
    copier.outputs(&mut sink, 0..old.outputs().len());
    Ok(sink.graph)
}

fn add_family(
    old: &Graph,
    sink: &mut Sink,
    copier: &mut Copier,
    left: Value,
    siblings: &[Sibling],
) -> Result<(), TypeError> {
    let mut image = |value: Value| copier.images(sink, &[value])[0];
    let left = image(left);
    let weights = Vec::from_iter(siblings.iter().map(|sibling| image(sibling.weights)));
    let biases = Vec::from_iter(siblings.iter().map(|sibling| sibling.bias.map(&mut image)));

    let new = &mut sink.graph;
    let merged = siblings.iter().flat_map(|sibling| [sibling.product, sibling.result]);
    let mut nodes: Vec<_> =
        merged.flat_map(|x| old.producer(x)).flat_map(|n| n.origin.nodes.clone()).collect();
    nodes.dedup();
    new.set_origin(Origin { nodes, rules: vec!["merge_siblings"] });

    let columns = |sibling: &Sibling| old.shape(sibling.weights)[1];
    let weights = new.add(Op::Concat { axis: 1 }, &weights)?;
    let mut all = new.add(Op::MatMul, &[left, weights])?;
    if biases.iter().any(Option::is_some) {
        // Adding -0.0 changes no number.
        let nothing = new.scalar(new.dtype(all), -0.0);
        let bias = |(sibling, bias)| match bias {
            Some(bias) => Ok(bias),
            None => new.broadcast(nothing, &[columns(sibling)]),
        };
        let biases = siblings.iter().zip(biases).map(bias).collect::<Result<Vec<_>, _>>()?;
        let biases = new.add(Op::Concat { axis: 0 }, &biases)?;
        all = new.binary(Binary::Add, all, biases)?;
    }
    new.set_origin(Origin::default());
    let (last, mut start) = (new.shape(all).len() - 1, 0);
    for sibling in siblings {
        let part = sink.graph.slice_axis(all, last, start, 1, columns(sibling))?;
        copier.adopt(sink, sibling.result, part);
        start += columns(sibling);
    }
    Ok(())
}

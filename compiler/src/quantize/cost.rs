//! What quantizing costs each layer by itself: with the inputs that it has in the wide model.

use std::collections::HashMap;

use graphshot_ir::closeness::relative_error_where_finite;
use graphshot_ir::interpret::{self, RunError};
use graphshot_ir::{Graph, Node, Tensor};

use super::Layer;

/// A layer that is quantized, for the command to show. Errors are relative, by norm.
#[derive(Clone, Debug)]
pub struct LayerCost {
    pub name: String,
    /// How its weights are stored, in words.
    pub weights: String,
    /// The type that it takes its input in, if that has 8 bits.
    pub input: Option<&'static str>,
    pub weights_error: f64,
    /// It needs inputs, and a layer outside of loops and branches.
    pub result_error: Option<f64>,
}

/// Of the layers that were found in `wide`, in their order.
pub fn costs(
    wide: &Graph,
    layers: &[Layer],
    inputs: Option<&[Tensor]>,
) -> Result<Vec<LayerCost>, RunError> {
    let mut costs = Vec::from_iter(layers.iter().map(|layer| LayerCost {
        name: layer.name.as_deref().unwrap_or("a node with no name").into(),
        weights: layer.weights.codes.scheme.to_string(),
        input: layer.input.map(|input| input.type_name()),
        weights_error: layer.weights.codes.error,
        result_error: None,
    }));
    let Some(inputs) = inputs else { return Ok(costs) };
    // By value: the layer that gives it, and the layers that read it.
    let (mut makers, mut readers) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
    for (index, layer) in layers.iter().enumerate() {
        if let Some(node) = layer.result.and_then(|result| wide.producer(result)) {
            makers.insert(node.results[0], (index, node));
            readers.entry(node.operands[1 - layer.place]).or_default().push(index);
        }
    }
    let mut pending = HashMap::new();
    interpret::call_observed(wide, inputs, |value, tensor| {
        if let Some(&(index, node)) = makers.get(&value)
            && let Some(input) = pending.remove(&index)
        {
            let found = alone(&layers[index], node, input).ok();
            costs[index].result_error = found.map(|x| relative_error_where_finite(&x, tensor));
        }
        pending.extend(readers.get(&value).into_iter().flatten().map(|&x| (x, tensor.clone())));
    })?;
    Ok(costs)
}

/// The quantized layer's result.
fn alone(layer: &Layer, node: &Node, input: Tensor) -> Result<Tensor, RunError> {
    let mut g = Graph::new("layer");
    let x = g.constant(input);
    let mut operands = vec![layer.input.map_or(Ok(x), |input| input.spell(&mut g, x))?];
    operands.insert(layer.place, layer.weights.spell(&mut g)?);
    let result = g.add(node.op.clone(), &operands)?;
    g.add_output("result", result);
    Ok(interpret::run(&g, &[])?.remove(0))
}

//! Models whose weights have names, and their refits with no NVRTC.

use std::collections::HashMap;

use graphshot::{Error, Model, Options, Plan, Tensor};
use graphshot_compiler::Program;
use graphshot_compiler::lower::lower;
use graphshot_ir::{Constant, Graph, Op, WeightSource, interpret, text};
use graphshot_runtime::format::Module;

pub type Named = Vec<(String, Tensor)>;

/// A convolution whose batch norm is folded, and two products with a bias each.
const NETWORK: &str = r#"weights "w.safetensors"
graph network(x: f32[1, 16, 8, 8]) -> (a, b) {
  c = conv(x, weight("filter"), pads = 1)
  h = relu(batch_norm(c, weight("gain"), weight("shift"), weight("mean"), weight("variance")))
  rows = transpose(reshape(h, [32, 64]))
  a = tanh(rows @ weight("left") + weight("left_bias"))
  b = tanh(rows @ weight("right") + weight("right_bias"))
}"#;

pub fn network(weights: &Named, options: &Options) -> Model {
    model_with(NETWORK, weights, options)
}

pub fn model_with(source: &str, weights: &Named, options: &Options) -> Model {
    let read = |_: &_| Ok(weights.clone());
    let graph =
        text::parse_with(source, "n.gsir".as_ref(), &Default::default(), &read, &text::no_models);
    Model::from_graph(graph.unwrap(), options).unwrap()
}

/// With seed 0 they are as before training: the norm changes nothing, and both products are alike.
pub fn network_weights(seed: u64) -> Named {
    let vector = || vec![32];
    let all = [
        ("filter", vec![32, 16, 3, 3], 0.0),
        ("gain", vector(), 1.0),
        ("shift", vector(), 0.0),
        ("mean", vector(), 0.0),
        ("variance", vector(), 1.0),
        ("left", vec![32, 32], 0.0),
        ("left_bias", vector(), 0.0),
        ("right", vec![32, 32], 0.0),
        ("right_bias", vector(), 0.0),
    ];
    let named = all.into_iter().zip(1..).map(|((name, shape, centre), place)| {
        let ty = graphshot::TensorType::new(graphshot::DType::F32, shape);
        let spread = if seed == 0 && ty.rank() == 1 { 0.0 } else { 0.1 };
        let noise = interpret::random_tensor(&ty, seed * place).unwrap().to_f64();
        let values = noise.iter().map(|x| (centre + spread * x) as f32).collect();
        (name.into(), Tensor::new(&ty.shape, values).unwrap())
    });
    named.collect()
}

/// The graph with a name for each float constant outside its regions, and with what `stand_in` gives
/// for its elements. Also the true weights. Draws that are rounded and clipped count as one constant.
pub fn with_names(graph: &Graph, stand_in: impl Fn(&Tensor) -> Tensor) -> (Graph, Named) {
    let (mut new, mut images, mut weights) = (Graph::new(graph.name()), HashMap::new(), Vec::new());
    for port in graph.inputs() {
        images.insert(port.value, new.add_input(&port.name, graph.ty(port.value).clone()).unwrap());
    }
    let mut known = HashMap::new();
    for node in graph.nodes() {
        let (ty, mut op) = (graph.ty(node.results[0]), node.op.clone());
        let is_weight = ty.dtype.is_float() && ty.rank() > 0 && ty.elements() > 0;
        let makes_weight = matches!(op, Op::Constant(_) | Op::Random { .. })
            || ["round", "clip"].contains(&op.name());
        let given: Option<Vec<_>> =
            node.operands.iter().map(|operand| known.get(operand)).collect();
        let value = given
            .filter(|_| makes_weight)
            .map(|given| interpret::evaluate(&op, &given).unwrap().remove(0));
        known.extend(value.clone().map(|value| (node.results[0], value)));
        let mut operands = Vec::from_iter(node.operands.iter().map(|operand| images[operand]));
        if let Some(value) = value.filter(|_| is_weight) {
            let bytes = value.to_bytes();
            operands.clear();
            let (name, tensor) =
                (format!("w{}", weights.len()), Tensor::from_bytes(ty.clone(), bytes).unwrap());
            let source =
                WeightSource { file: "absent".into(), name: name.clone(), is_replaceable: false };
            op = Op::Constant(Constant { tensor: stand_in(&tensor), source: Some(source) });
            weights.push((name, tensor));
        }
        images.extend(node.results.iter().copied().zip(new.add_node(op, &operands).unwrap()));
    }
    graph.outputs().iter().for_each(|port| new.add_output(&port.name, images[&port.value]));
    let live = lower(&new);
    let is_used = |name: &str| {
        live.nodes().iter().any(|node| matches!(&node.op, Op::Constant(Constant { source: Some(x), .. }) if x.name == name))
    };
    weights.retain(|weight| is_used(&weight.0));
    (new.with_roles_of(graph), weights)
}

pub fn borrowed(weights: &[(String, Tensor)]) -> Vec<(&str, &Tensor)> {
    weights.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect()
}

/// The program as a plan with no machine code, which has been through its file.
pub fn hollow_plan(program: &Program) -> Plan {
    let modules = program.sources.iter().map(|source| Module {
        target: source.arch.to_string(),
        entry: source.entry.clone(),
        cubin: Vec::new(),
        ptx: None,
        cuda: 13,
    });
    let plan =
        Plan::assemble(program.variants.clone(), modules.collect(), program.constants.clone());
    Plan::from_bytes(plan.unwrap().with_recipes(program.recipes.clone()).to_bytes()).unwrap()
}

pub fn refit(program: &mut Program, weights: &[(&str, &Tensor)]) -> Result<(), Error> {
    let plan = hollow_plan(program).refit(weights)?;
    (program.constants, program.recipes) = (plan.constants().into(), plan.recipes().cloned());
    Ok(())
}

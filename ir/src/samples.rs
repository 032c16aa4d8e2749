//! Sample inputs for a family of graphs, from named tensors that may hold several samples at once.

use crate::interpret::evaluate;
use crate::{Element, Graph, Op, Port, Tensor, TensorType, with_element};

pub struct Sample {
    /// Which of the family's graphs it fits.
    pub member: usize,
    /// In the order of that graph's inputs, as [`call`](crate::interpret::call) takes them.
    pub inputs: Vec<Tensor>,
}

/// The tensors are one sample, or else each has the same number of samples along its first axis: a
/// new axis, or one whose extent in the graph is 1. A state that is left out is zeros.
pub fn split(family: &[Graph], named: &[(String, Tensor)]) -> Result<Vec<Sample>, String> {
    let given = in_order(&family[0], named)?;
    if !family[0].counts().ranges.is_empty() {
        return single(family, given);
    }
    let counts = Vec::from_iter(family.iter().map(|graph| count_samples(graph, &given)));
    let member = counts.iter().position(|&count| count == Some(1));
    let Some(member) = member.or(counts.iter().position(Option::is_some)) else {
        let found = named.iter().map(|(name, tensor)| format!("{name}: {}", tensor.ty()));
        let wanted = Vec::from_iter(family.iter().map(signature));
        return Err(format!(
            "the samples have the wrong shapes\n  given  {}\n  wanted {}\nGive one sample, or \
             the same number of each input, stacked along a new first axis",
            Vec::from_iter(found).join(", "),
            wanted.join("\n      or ")
        ));
    };
    let graph = &family[member];
    let sample = |index: usize| {
        let input = |(port, tensor): (&Port, &Option<Tensor>)| {
            let ty = graph.ty(port.value);
            let Some(tensor) = tensor else { return zeros(ty) };
            let bytes = tensor.to_bytes().slice(index * ty.bytes()..(index + 1) * ty.bytes());
            Tensor::from_bytes(ty.clone(), bytes).expect("that is its size")
        };
        Sample { member, inputs: graph.inputs().iter().zip(&given).map(input).collect() }
    };
    Ok((0..counts[member].unwrap_or(0)).map(sample).collect())
}

fn zeros(ty: &TensorType) -> Tensor {
    with_element!(ty.dtype, T => Tensor::scalar(T::from_f64(0.0))).broadcast(&ty.shape)
}

/// With ranges, no axis can be told from one that stacks samples.
fn single(family: &[Graph], given: Vec<Option<Tensor>>) -> Result<Vec<Sample>, String> {
    let ports = family[0].inputs_and_states().zip(given);
    let inputs = ports.map(|(port, x)| x.unwrap_or_else(|| zeros(family[0].ty(port.value))));
    let inputs = Vec::from_iter(inputs);
    let member = family.iter().position(|graph| graph.fill(&inputs, 0).is_some());
    let misfit = "the samples have the wrong shapes; with ranges, each file is one sample";
    Ok(vec![Sample { member: member.ok_or(misfit)?, inputs }])
}

/// For each input, its tensor in its element type, unless it is a state that is left out.
fn in_order(graph: &Graph, named: &[(String, Tensor)]) -> Result<Vec<Option<Tensor>>, String> {
    let is_input = |name: &String| graph.inputs_and_states().any(|port| port.name == *name);
    if let Some((name, _)) = named.iter().find(|(name, _)| !is_input(name)) {
        return Err(format!("the model has no input `{name}`; it has {}", signature(graph)));
    }
    let find = |(place, port): (usize, &Port)| {
        let (name, ty) = (&port.name, graph.ty(port.value));
        let Some((_, tensor)) = named.iter().find(|(given, _)| given == name) else {
            let is_state = place >= graph.given_inputs().len();
            let missing = format!("the samples lack the input `{name}`, of type {ty}");
            return if is_state { Ok(None) } else { Err(missing) };
        };
        let cast = evaluate(&Op::Cast(ty.dtype), &[tensor]).map_err(|e| e.to_string())?.remove(0);
        // A sample that has been rounded is still a fair one.
        let is_fair = |(before, after): (f64, f64)| match ty.dtype.is_float() {
            true => before.is_finite() == after.is_finite(),
            false => before == after,
        };
        if !tensor.to_f64().into_iter().zip(cast.to_f64()).all(is_fair) {
            let (wanted, found) = (ty.dtype, tensor.dtype());
            return Err(format!(
                "the input `{name}` is {wanted}, which cannot hold its {found} samples"
            ));
        }
        Ok(Some(cast))
    };
    graph.inputs_and_states().enumerate().map(find).collect()
}

fn count_samples(graph: &Graph, given: &[Option<Tensor>]) -> Option<usize> {
    let pairs = graph.inputs().iter().zip(given);
    let mut counts = pairs.filter_map(|(port, tensor)| {
        Some(
            match (tensor.as_ref()?.shape(), graph.shape(port.value)) {
                (found, wanted) if found == wanted => Some(1),
                ([count, each @ ..], wanted) if each == wanted => Some(*count),
                ([count, each @ ..], [1, wanted @ ..]) if each == wanted => Some(*count),
                _ => None,
            }
            // Empty tensors can claim any count, and take no memory for it.
            .filter(|&count| count == 1 || graph.ty(port.value).elements() > 0),
        )
    });
    let first = counts.next().unwrap_or(Some(1));
    first.filter(|_| counts.all(|count| count == first))
}

fn signature(graph: &Graph) -> String {
    let ports = graph.inputs_and_states();
    Vec::from_iter(ports.map(|port| format!("{}: {}", port.name, graph.ty(port.value)))).join(", ")
}

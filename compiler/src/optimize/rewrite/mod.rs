//! Algebraic rewriting: rules fill an e-graph with equal programs, and the cheapest is extracted.

mod algebra;
mod cost;
mod emit;
mod extract;
mod facts;
mod magnitude;
mod provenance;
mod rules;
mod term;

use graphshot_ir::Graph;

use algebra::Algebra;

/// A cheaper program with the same inputs and outputs. `graph` must be lowered.
///
/// Arithmetic on weights stays symbolic: it is a subgraph that depends on no input.
pub fn rewrite(graph: &Graph) -> Graph {
    rewrite_by(graph, &rules::all().collect::<Vec<_>>())
}

/// Likewise, but a cast of f32 to f32 stays: under `--precision` it asks for f32.
pub(crate) fn rewrite_keeping_casts(graph: &Graph) -> Graph {
    let rules = rules::all().filter(|rule| rule.name != "identity_cast_to_f32");
    rewrite_by(graph, &rules.collect::<Vec<_>>())
}

fn rewrite_by(graph: &Graph, rules: &[&rules::Rule]) -> Graph {
    let (algebra, written) = Algebra::saturated(graph, rules);
    let outputs: Vec<_> = graph.outputs().iter().map(|port| written[port.value.index()]).collect();
    let choices = extract::extract(&algebra, &written, &outputs);
    emit::emit(graph, &algebra, &written, &choices)
}

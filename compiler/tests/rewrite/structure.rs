//! What survives the passes: ports, names and origins.

use graphshot_ir::{Graph, Origin};

use crate::support::*;

fn origin<'g>(graph: &'g Graph, op: &str) -> &'g Origin {
    &graph.nodes().iter().rfind(|node| node.op.name() == op).unwrap().origin
}

fn names(origin: &Origin) -> Vec<&str> {
    origin.nodes.iter().map(|name| &**name).collect()
}

#[test]
fn ports_keep_their_names_order_and_types() {
    let body = "same = x * 1; fixed = constant(f32[2], [1, 2]); a = relu(x); b = relu(x)";
    let written = program_with_outputs("unused: i8[3], x: f32[2]", "b, same, fixed, a", body);
    let optimized = assert_becomes(&written, "relu(x); x; k; relu(x)");
    let ports = |graph: &Graph| {
        let all = graph.inputs().iter().chain(graph.outputs());
        Vec::from_iter(all.map(|port| (port.name.clone(), graph.ty(port.value).clone())))
    };
    assert_eq!(ports(&optimized), ports(&written));
    assert_eq!(names(origin(&optimized, "relu")), ["a", "b"]);
}

#[test]
fn a_fold_keeps_the_nodes_it_replaces_and_drops_the_names_of_lost_values() {
    let body = "c = conv(x, random(f32[2, 2, 1, 1])); biased = c + 1; scaled = biased * 3; y = relu(scaled)";
    let optimized = optimize(&program("x: f32[1, 2, 4, 4]", body));
    assert_eq!(names(origin(&optimized, "conv")), ["c", "biased", "scaled"]);
    assert_eq!(origin(&optimized, "conv").rules, ["scale_into_weights"]);
    assert_eq!(*origin(&optimized, "relu"), Origin::named("y"));
    let kept = optimized.values().filter_map(|value| optimized.value_name(value));
    assert_eq!(Vec::from_iter(kept.map(|name| &**name)), ["x", "scaled", "y"]);
}

#[test]
fn a_node_that_vanishes_leaves_its_origin_on_its_operand() {
    let optimized = optimize(&program("x: f32[2]", "e = exp(x); y = e * 1"));
    assert_eq!(names(origin(&optimized, "exp")), ["e", "y"]);
    assert_eq!(origin(&optimized, "exp").rules, ["unit_operand"]);
}

#[test]
fn the_optimized_examples_match_their_snapshots() {
    for (name, source) in [
        ("block", include_str!("../../../examples/block.gsir").replace("[N,", "[1,")),
        ("diamond", include_str!("../../../examples/diamond.gsir").into()),
    ] {
        let text = optimize(&parse(&source)).to_string();
        insta::with_settings!({
            snapshot_path => "../../../snapshots",
            prepend_module_to_snapshot => false,
            omit_expression => true,
        }, { insta::assert_snapshot!(format!("{name}.optimized"), text) });
    }
}

//! A model's text IR parses back, with its weights read from the model's file.

use graphshot_compiler::Options;

use super::*;

/// More elements than a program may have tokens.
const LARGE: usize = (1 << 22) + 1;

fn ramp(name: &str, length: usize, start: f32) -> proto::Tensor {
    let values = Vec::from_iter((0..length).map(|at| start + (at % 1000) as f32));
    floats(name, &[length as i64], &values)
}

/// The text of the model, and the outputs that it and the model both give.
fn round_trip(model: Model, options: &Options, inputs: &[Tensor]) -> (String, Vec<Vec<f64>>) {
    let folder = tempfile::tempdir().unwrap();
    let (file, program) = (folder.path().join("a \"b\".onnx"), folder.path().join("a.gsir"));
    fs::write(&file, model.bytes()).unwrap();
    let written = graphshot_compiler::Model::load(&file, options).unwrap().graphs()[0].clone();
    fs::write(&program, written.to_string()).unwrap();
    let again = graphshot_compiler::Model::load(&program, &Options::new())
        .unwrap_or_else(|e| panic!("{e}"));
    assert_eq!(again.graphs()[0].to_string(), written.to_string());
    let outputs = interpret::run(&again.graphs()[0], inputs).unwrap();
    assert_eq!(outputs, interpret::run(&written, inputs).unwrap());
    (written.to_string(), outputs.iter().map(Tensor::to_f64).collect())
}

#[test]
fn large_weights_are_named_wherever_the_file_holds_them() {
    let lines = ["c = Constant()", "l = Constant()", "a = Add(c, l)", "y = Add(a, w)"];
    let tensor = Some(ramp("", LARGE, 1.0));
    let value = Attribute { tensor, ..attribute("value", AttributeKind::Tensor) };
    let floats = ramp("", LARGE, 10.0).floats;
    let list = Attribute { floats, ..attribute("value_floats", AttributeKind::Floats) };
    let unsupported = proto::Tensor { dtype: 14, ..ramp("unused", 9, 0.0) };
    let model = Model::new("y", &lines).attribute(0, value).attribute(1, list);
    let model = model.weight(ramp("w", LARGE, 100.0)).weight(unsupported);
    let (text, outputs) = round_trip(model, &Options::new(), &[]);
    assert!(text.len() < 1000);
    assert_eq!(outputs[0][..2], [111.0, 114.0]);
}

#[test]
fn branches_may_have_weights_of_one_name() {
    let side = |name, start| {
        let graph = Model::new("z", &["z = Neg(w)"]).weight(ramp("w", 9, start)).graph;
        Attribute { graph: Some(graph), ..attribute(name, AttributeKind::Graph) }
    };
    for (condition, first) in [(true, 99.0), (false, 80.0)] {
        let model = Model::new("y", &["z = If(c)", "y = Add(z, w)"]).input("c", 9, &[]);
        let model = model.attribute(0, side("then_branch", 1.0)).weight(ramp("w", 9, 100.0));
        let model = model.attribute(0, side("else_branch", 20.0));
        assert_eq!(round_trip(model, &Options::new(), &[Tensor::scalar(condition)]).1[0][0], first);
    }
}

#[test]
fn any_name_is_kept_and_so_are_states_and_scalars() {
    let odd = ["while", "f32", "%0", "_", "state", "graph", "`\"\\", "#", "é\n\u{1b}\u{202e}", "1"];
    for shift in 0..odd.len() {
        let [x, past, w, sum, y, next] = [0, 1, 2, 3, 4, 5].map(|at| odd[(at + shift) % odd.len()]);
        let mut model = Model::new("y, next", &["s = Add(x, w)", "y = Neg(s)", "next = Add(s, p)"]);
        let uses = [(vec![x, w], sum), (vec![sum], y), (vec![sum, past], next)];
        for (node, (inputs, output)) in model.graph.nodes.iter_mut().zip(uses) {
            node.inputs = inputs.into_iter().map(String::from).collect();
            (node.outputs, node.name) = (vec![output.into()], format!("{output} node"));
        }
        (model.graph.outputs[0].name, model.graph.outputs[1].name) = (y.into(), next.into());
        let model = model.input(x, F32, &["1"]).input(past, F32, &["9"]).weight(ramp(w, 9, 1.0));
        let inputs = [Tensor::vector(vec![2f32]), Tensor::vector(vec![10f32; 9])];
        let (text, outputs) =
            round_trip(model, &Options::new().state(past, next).scalar(x), &inputs);
        assert_says(&text, &["(scalar ", ", state "]);
        assert_eq!([outputs[0][0], outputs[1][0]], [-3.0, 13.0]);
    }
}

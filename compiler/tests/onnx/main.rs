//! What the standard's node tests leave out: the container, the refusals, and the text form.

mod attention;
mod container;
mod decoder;
mod greedy;
mod ports;
mod printing;
// The tests write their models with the schema that the importer reads them with.
#[allow(dead_code)]
#[path = "../../src/import/onnx/proto.rs"]
mod proto;
mod quantized;
mod refusals;
mod states;
mod traps;

use std::fs;
use std::path::Path;

use graphshot_compiler::onnx::{ImportError, import};
use graphshot_ir::{Bindings, Graph, Tensor, interpret};
use prost::Message;

use proto::{Attribute, AttributeKind, Node};

const F32: i32 = 1;
const I32: i32 = 6;
const I64: i32 = 7;

/// A model that is written a line at a time.
struct Model {
    graph: proto::Graph,
    opset: i64,
    functions: Vec<proto::Function>,
}

fn names(list: &str) -> Vec<String> {
    list.split(',').map(|name| name.trim().into()).collect()
}

/// From `outputs = Op(inputs)`. The node's name is its first output's, with `make_` before it.
fn node(line: &str) -> Node {
    let (outputs, call) = line.split_once(" = ").unwrap();
    let (callee, inputs) = call.trim_end_matches(')').split_once('(').unwrap();
    let (domain, op) = callee.rsplit_once('.').unwrap_or(("", callee));
    let (inputs, outputs) = (names(inputs), names(outputs));
    let name = format!("make_{}", outputs[0]);
    Node { inputs, outputs, name, op: op.into(), domain: domain.into(), ..Node::default() }
}

fn floats(name: &str, dims: &[i64], values: &[f32]) -> proto::Tensor {
    let (name, dims, floats) = (name.into(), dims.into(), values.into());
    proto::Tensor { name, dims, dtype: F32, floats, ..Default::default() }
}

fn ints(name: &str, values: &[i64]) -> proto::Tensor {
    let (name, dims, int64s) = (name.into(), vec![values.len() as i64], values.into());
    proto::Tensor { name, dims, dtype: I64, int64s, ..Default::default() }
}

fn attribute(name: &str, kind: AttributeKind) -> Attribute {
    Attribute { name: name.into(), kind: kind as i32, ..Attribute::default() }
}

/// Sets attributes of the first node.
fn with_ints(model: Model, attributes: &[(&str, i64)]) -> Model {
    attributes.iter().fold(model, |model, &(name, int)| {
        model.attribute(0, Attribute { int, ..attribute(name, AttributeKind::Int) })
    })
}

impl Model {
    fn new(outputs: &str, lines: &[&str]) -> Self {
        let port = |name| proto::ValueInfo { name, ty: None };
        let outputs = names(outputs).into_iter().map(port).collect();
        let nodes = lines.iter().copied().map(node).collect();
        let graph = proto::Graph { nodes, outputs, ..Default::default() };
        Self { graph, opset: 17, functions: Vec::new() }
    }

    /// Each of `dims` is a number or a name.
    fn input(mut self, name: &str, dtype: i32, dims: &[&str]) -> Self {
        let dim =
            |text: &&str| proto::Dimension { extent: text.parse().ok(), name: (*text).into() };
        let shape = Some(proto::Shape { dims: dims.iter().map(dim).collect() });
        let ty = Some(proto::Type { tensor: Some(proto::TensorType { dtype, shape }) });
        self.graph.inputs.push(proto::ValueInfo { name: name.into(), ty });
        self
    }

    fn weight(mut self, tensor: proto::Tensor) -> Self {
        self.graph.initializers.push(tensor);
        self
    }

    fn attribute(mut self, node: usize, attribute: Attribute) -> Self {
        self.graph.nodes[node].attributes.push(attribute);
        self
    }

    fn bytes(self) -> Vec<u8> {
        let opsets = vec![proto::Opset { domain: String::new(), version: self.opset }];
        proto::Model { graph: Some(self.graph), opsets, functions: self.functions }.encode_to_vec()
    }

    fn import_in(self, folder: &Path) -> Result<Graph, ImportError> {
        fs::write(folder.join("model.onnx"), self.bytes()).unwrap();
        import(&folder.join("model.onnx"), &Bindings::default(), &[])
    }

    fn import(self) -> Result<Graph, ImportError> {
        import_bytes(&self.bytes(), &Bindings::default(), &[])
    }

    fn refusal(self) -> String {
        self.import().unwrap_err().to_string()
    }
}

fn import_bytes(bytes: &[u8], bindings: &Bindings, cuts: &[&str]) -> Result<Graph, ImportError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    import(file.path(), bindings, &Vec::from_iter(cuts.iter().map(|&cut| cut.into())))
}

/// The first output, for one vector of floats.
fn run(graph: &Graph, x: &[f32]) -> Vec<f64> {
    let shape = graph.shape(graph.inputs()[0].value);
    interpret::run(graph, &[Tensor::new(shape, x.to_vec()).unwrap()]).unwrap()[0].to_f64()
}

/// The ops of the topics that start so, each after its domain. Another test keeps the manual's table
/// in step with the importer.
fn listed_ops(topic: &str) -> Vec<String> {
    let table = include_str!("../../../docs/onnx.md").split_once("| Topic | Ops |").unwrap().1;
    let mut ops = Vec::new();
    for row in table.lines().skip(2).take_while(|row| !row.is_empty()) {
        let cells = Vec::from_iter(row.split('|').map(str::trim));
        let domain = cells[1].split('`').nth(1).map_or(String::new(), |name| format!("{name}."));
        if cells[1].starts_with(topic) {
            ops.extend(cells[2].split(", ").map(|op| format!("{domain}{op}")));
        }
    }
    assert!(ops.len() > 5, "the manual has only {ops:?} for {topic:?}");
    ops
}

#[track_caller]
fn assert_says(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}

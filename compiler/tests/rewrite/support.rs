use graphshot_compiler::lower::{constant_values, lower};
use graphshot_compiler::rewrite::rewrite;
use graphshot_ir::interpret::{self, random_tensor};
use graphshot_ir::{Bindings, DType, Element, Graph, Tensor, Value, text, with_element};

pub fn parse(source: &str) -> Graph {
    text::parse(source, "test.gsir".as_ref(), &Bindings::default())
        .unwrap_or_else(|e| panic!("{e}"))
}

/// A graph with the one output `y`. Statements end in `;`.
pub fn program(inputs: &str, body: &str) -> Graph {
    program_with_outputs(inputs, "y", body)
}

pub fn program_with_outputs(inputs: &str, outputs: &str, body: &str) -> Graph {
    parse(&format!("graph test({inputs}) -> ({outputs}) {{\n{}\n}}", body.replace(';', "\n")))
}

pub fn optimize(graph: &Graph) -> Graph {
    rewrite(&lower(graph))
}

/// The outputs as nested calls, with `k` for all that is constant.
pub fn outline(graph: &Graph) -> String {
    fn expression(graph: &Graph, constant: &[bool], value: Value) -> String {
        match graph.producer(value) {
            None => graph.value_name(value).unwrap().to_string(),
            Some(_) if constant[value.index()] => "k".into(),
            Some(node) => {
                let operands = node.operands.iter().map(|&x| expression(graph, constant, x));
                format!("{}({})", node.op.name(), Vec::from_iter(operands).join(", "))
            }
        }
    }
    let constant = constant_values(graph);
    Vec::from_iter(graph.outputs().iter().map(|port| expression(graph, &constant, port.value)))
        .join("; ")
}

/// How many nodes of this op depend on an input.
pub fn count(graph: &Graph, op: &str) -> usize {
    let constant = constant_values(graph);
    let varying = graph.nodes().iter().filter(|node| !constant[node.results[0].index()]);
    varying.filter(|node| node.op.name() == op).count()
}

pub fn random_inputs(graph: &Graph, seed: u64) -> Vec<Tensor> {
    let ports = graph.inputs().iter().zip(seed * 100..);
    ports.map(|(port, seed)| random_tensor(graph.ty(port.value), seed).unwrap()).collect()
}

pub fn run(graph: &Graph, inputs: &[Tensor]) -> Vec<Vec<f64>> {
    interpret::run(graph, inputs).unwrap().iter().map(Tensor::to_f64).collect()
}

/// Runs a graph of one input on these elements, repeated to fill it.
pub fn run_on(graph: &Graph, elements: &[f64]) -> Vec<Vec<f64>> {
    run(graph, &filled_inputs(graph, elements))
}

fn filled_inputs(graph: &Graph, elements: &[f64]) -> Vec<Tensor> {
    let inputs = graph.inputs().iter().enumerate().map(|(position, port)| {
        let ty = graph.ty(port.value);
        let repeated = elements.iter().copied().cycle().skip(position).take(ty.elements());
        with_element!(ty.dtype, T => Tensor::new(&ty.shape, repeated.map(T::from_f64).collect()).unwrap())
    });
    inputs.collect()
}

/// Equal, where NaN is NaN and -0.0 is not 0.0.
#[track_caller]
pub fn assert_same(found: &[Vec<f64>], expected: &[Vec<f64>]) {
    assert_eq!(format!("{found:?}"), format!("{expected:?}"));
}

/// The optimized graph strays from an f64 run by no more than twice what the written one does,
/// and four roundings of the largest element.
#[track_caller]
pub fn assert_close(written: &Graph, optimized: &Graph) {
    let inputs = random_inputs(written, 1);
    let [exact, before, after] = [&written.widened(), written, optimized].map(|g| run(g, &inputs));
    for (index, port) in written.outputs().iter().enumerate() {
        let exact = &exact[index];
        let error = |found: &[f64]| {
            let same = |a: f64, b: f64| a == b || (a.is_nan() && b.is_nan());
            let errors = found.iter().zip(exact).filter(|&(&a, &b)| !same(a, b));
            errors.map(|(a, b)| (a - b).abs()).max_by(f64::total_cmp).unwrap_or(0.0)
        };
        let rounding = match written.dtype(port.value) {
            DType::BF16 => 2f64.powi(-8),
            DType::F16 => 2f64.powi(-11),
            DType::F32 => 2f64.powi(-24),
            DType::F64 => 2f64.powi(-53),
            _ => 0.0,
        };
        let largest = exact.iter().filter(|x| x.is_finite()).fold(0.0, |most, x| x.abs().max(most));
        let (found, bound) =
            (error(&after[index]), 2.0 * error(&before[index]) + 4.0 * rounding * largest);
        assert!(found <= bound, "{} is off by {found}, over {bound}, in\n{optimized:#}", port.name);
    }
}

/// The program is rewritten to `expected`, with the same results but for rounding.
#[track_caller]
pub fn assert_becomes(written: &Graph, expected: &str) -> Graph {
    let optimized = optimize(written);
    assert_eq!(outline(&optimized), expected, "\n{optimized:#}");
    assert_close(written, &optimized);
    optimized
}

/// As [`assert_becomes`], with the very same results on the numbers that identities tend to lose.
#[track_caller]
pub fn assert_becomes_exactly(written: &Graph, expected: &str) {
    let awkward =
        [-0.0, f64::NAN, 1.5, f64::INFINITY, -2.0, 0.0, f64::NEG_INFINITY, 1.0, -1.0, 3e38, 1e-45];
    let optimized = assert_becomes(written, expected);
    assert_same(&run_on(&optimized, &awkward), &run_on(written, &awkward));
}

/// No rule changes what is computed at run time.
#[track_caller]
pub fn assert_stays(written: &Graph) {
    let optimized = optimize(written);
    assert_eq!(outline(&optimized), outline(&lower(written)), "\n{optimized:#}");
    let inputs = random_inputs(written, 1);
    assert_same(&run(&optimized, &inputs), &run(written, &inputs));
}

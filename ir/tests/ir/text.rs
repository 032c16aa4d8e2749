//! What programs mean, and that printing one loses nothing.

use std::fs;

use graphshot_ir::interpret::run;
use graphshot_ir::{Bindings, DType, Graph, Op, Tensor, TensorType, files, text};

use crate::parse;

fn names(graph: &Graph) -> Vec<&str> {
    graph.values().filter_map(|value| graph.value_name(value)).map(|name| &**name).collect()
}

#[test]
fn a_dimension_is_bound_and_can_be_computed_with() {
    let bindings = Bindings { dims: [("N".into(), 3)].into(), ..Bindings::default() };
    let source = "graph g(x: f32[N, 4]) -> (y) { y = reshape(x, [2 * N, -1]) }";
    let graph = text::parse(source, "g.gsir".as_ref(), &bindings).unwrap();
    assert_eq!(graph.shape(graph.outputs()[0].value), [6, 2]);

    let block = include_str!("../../../examples/block.gsir");
    let graph = text::parse(block, "block.gsir".as_ref(), &bindings).unwrap();
    assert_eq!(graph.shape(graph.outputs()[0].value), [3, 64, 56, 56]);
}

#[test]
fn arithmetic_on_bare_integers_is_exact_beyond_53_bits() {
    const ODD: i64 = (1 << 53) + 1;
    let value = |expression: &str, ty: &str| {
        let graph = parse(&format!("graph g() -> (y) {{ n = {ODD}  y: {ty}[] = {expression} }}"));
        run(&graph, &[]).unwrap().remove(0)
    };
    for expression in ["max(n, 0)", "min(n, n + 2)", "abs(-n)", "relu(n)", "floor(n)", "pow(n, 1)"]
    {
        assert_eq!(value(expression, "i64"), Tensor::scalar(ODD), "{expression}");
    }
    assert_eq!(value("pow(3, 39)", "i64"), Tensor::scalar(4_052_555_153_018_976_267i64));
    assert_eq!(value("rem(n, 10)", "i64"), Tensor::scalar(3i64));
    assert_eq!(value("(n != n - 1) & (n > n - 1) & (n <= n)", "bool"), Tensor::scalar(true));
    assert_eq!(value("pow(2, -1) + 7 / 2", "f32"), Tensor::scalar(4f32));
}

#[test]
fn the_manuals_programs_parse() {
    let manual = include_str!("../../../docs/ir.md");
    let blocks = manual.split("```").skip(1).step_by(2);
    let programs = Vec::from_iter(blocks.filter_map(|block| block.strip_prefix("gsir")));
    assert!(!programs.is_empty());
    let bindings = Bindings { dims: [("N".into(), 2)].into(), ..Bindings::default() };
    for program in programs {
        text::parse(program, "ir.md".as_ref(), &bindings).unwrap_or_else(|e| panic!("{e}"));
    }
}

#[test]
fn each_call_of_a_function_gets_its_own_names() {
    let graph = parse(
        "fn twice(a) -> (b) { half = a + a  b = half + half }
         graph g(x: f32[]) -> (y) { first = twice(x)  y = twice(first) }",
    );
    assert_eq!(names(&graph), ["x", "first.half", "first", "y.half", "y"]);
    assert_eq!(graph.verify(), Ok(()));
    assert_eq!(run(&graph, &[Tensor::scalar(1f32)]).unwrap(), [Tensor::scalar(16f32)]);
}

#[test]
fn weights_are_found_beside_the_program() {
    let folder = tempfile::tempdir().unwrap();
    let weights = [("fc.bias".into(), Tensor::vector(vec![1f32, 2.0]))];
    files::write(&folder.path().join("w.safetensors"), &weights).unwrap();
    let load = |name: &str| {
        let source = format!(r#"weights "w.safetensors" graph g() -> (y = weight({name})) {{}}"#);
        text::parse(&source, &folder.path().join("g.gsir"), &Bindings::default())
    };
    let graph = load(r#""fc" + ".bias""#).unwrap();
    assert_eq!(run(&graph, &[]).unwrap()[0], weights[0].1);
    let again =
        text::parse(&graph.to_string(), &folder.path().join("a.gsir"), &Bindings::default());
    assert_eq!(again.unwrap().nodes()[0].op, graph.nodes()[0].op);
    assert!(load(r#""fc.bais""#).unwrap_err().message().ends_with("did you mean `fc.bias`?"));

    fs::remove_file(folder.path().join("w.safetensors")).unwrap();
    assert!(load(r#""fc.bias""#).unwrap_err().message().contains("w.safetensors"));
}

#[test]
fn printed_constants_keep_their_bits() {
    let every_half = Vec::from_iter((0..=u16::MAX).flat_map(u16::to_le_bytes));
    let edges = [0, 1, 1 << 63, u64::MAX, i64::MAX as u64, 0x7ff0 << 48, 0x7f80_0000_ff7f_ffff];
    let hashes = (1..2000u64).map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let words = Vec::from_iter(edges.into_iter().chain(hashes).flat_map(u64::to_le_bytes));
    for dtype in DType::ALL {
        let bytes = if dtype.size() == 2 { &every_half } else { &words };
        let ty = TensorType::new(dtype, [bytes.len() / dtype.size()]);
        let tensor = Tensor::from_bytes(ty, bytes.clone()).unwrap();
        let mut graph = Graph::new("g");
        let constant = graph.constant(tensor.clone());
        graph.add_output("y", constant);
        let again = parse(&graph.to_string());
        assert!(matches!(&again.nodes()[0].op, Op::Constant(c) if c.tensor == tensor), "{dtype}");
    }
}

#[test]
fn any_name_survives_printing() {
    let awkward = ["/conv/Conv:0", "", "f32", "while", "nan", "_", "%1", "a`b\\", "é\n", "3"];
    let mut graph = Graph::new("a graph");
    for name in awkward {
        let input = graph.add_input(name, TensorType::new(DType::U8, [1])).unwrap();
        graph.add_output(&format!("{name}'"), input);
    }
    let again = parse(&graph.to_string());
    assert_eq!(again.name(), "a graph");
    assert_eq!((again.inputs(), again.outputs()), (graph.inputs(), graph.outputs()));
}

fn value(source: &str) -> Vec<f64> {
    run(&parse(source), &[Tensor::vector(vec![1f32, 2.0])]).unwrap()[0].to_f64()
}

#[test]
fn a_constant_is_seen_everywhere() {
    let source = "SIZE = HALF * 2  HALF = 1  WEIGHTS = cast(iota(SIZE), f32) + 1
         fn weigh(x) -> (y = x * WEIGHTS) {}
         graph g(x: f32[SIZE]) -> (x) { HALF = 0.5  for _ in 0..SIZE { x = weigh(x) + WEIGHTS * HALF } }";
    assert_eq!(value(source), [2.0, 11.0]);
}

#[test]
fn a_function_may_take_a_function() {
    let source = "fn square(x) -> (y = x * x) {}
         fn twice(f, x) -> (x) { for _ in 0..2 { x = f(x) } }
         graph g(x: f32[2]) -> (y = twice(square, x)) {}";
    assert_eq!(value(source), [1.0, 16.0]);
}

#[test]
fn a_program_may_use_the_languages_later_words_as_its_own() {
    for word in ["for", "in", "import", "pi", "None", "jacobian", "solve", "fft", "stack", "a..b"] {
        for program in [
            "graph W(W: f32[2]) -> (y) { y = W  z = W + 1  y2 = z } fn f(W) -> (W) {}",
            "graph g(x: f32[2]) -> (W) { z = x  W: f32[2] = z  v = W }",
            "graph g(x: f32[2]) -> (y) { W, z = split(x, [1, 1], 0)  y = concat(W, z, axis = 0) }",
            "fn W(x, W) -> (y = x * W) {} graph g(x: f32[2]) -> (y = W(x, W = 1)) {}",
            "graph g(x: f32[2]) -> (y) { y = 0 * x  while sum(y) < 1 { W = x  y = W } }",
            "graph g(x: f32[2]) -> (x) { W = true  while W limit 2 { W = false } }",
        ] {
            assert_eq!(value(&program.replace('W', word)), [1.0, 2.0], "{word} in {program}");
        }
    }
}

#[test]
fn origins_and_temporaries_are_told_from_operators() {
    let body = |body: &str| format!("graph g(x: f32[2]) -> (y) {{ {body} }}");
    assert_eq!(
        value(&body("%1 = x %2 = %1 @(x) %3, _ = split(%2, [2, 0], 0) @() y = %3 @(x, z)")),
        [1.0, 2.0]
    );
    assert_eq!(value(&body("%2 = x%2  y = max(x%2, %2 %1.5)")), [1.0, 0.0]);
    assert_eq!(value(&body("y = x @(x + 1) + x @(x) * (x @(x))")), [33.0]);
    assert!(parse(&body("y = x @(x)")).notices().is_empty());
    for doubtful in ["y = x @ (x)", "y = x@(x)"] {
        assert_eq!(value(&body(doubtful)), [1.0, 2.0]);
        assert!(parse(&body(doubtful)).notices()[0].contains("a product is `@ x`"));
    }
}

//! The text of loops and branches. tests/loops has what they compute.

use graphshot_ir::{Bindings, Op, Tensor, interpret, text};

use crate::parse;

#[test]
fn a_faulty_block_is_refused_with_its_reason() {
    let deep = format!("{} x = x + 1 {}", "if sum(x) > 0 {".repeat(17), "}".repeat(17));
    let endless = "if true {".repeat(5000);
    for (body, expected) in [
        ("while x > 0 { x = x - 1 }", "a condition is one bool, not bool[2]"),
        ("while sum(x) > 0 { x = sum(x) }", "`x` starts as f32[2], but becomes f32[1]"),
        ("while sum(x) > 0 { t = x }", "changes no name"),
        ("while sum(x) > 0 limit 0 { x = x - 1 }", "the trip limit must be from 1"),
        ("while sum(x) > 0 { t = x  t = x  x = t }", "`t` is defined twice"),
        ("while sum(x) > 0 { t = x  x = t }  y = t", "`t` is not defined"),
        ("if true { y = x } else { y = sum(x) }", "`y` is f32[2] on one side, but f32[1]"),
        ("if true { y = x }", "define a name on both sides"),
        ("y = while(true, x) graph b(a: f32[3]) -> (go = true, a) {}", "takes `a` as f32[3]"),
        (&deep, "nest at most 16 deep"),
        (&endless, "nested more than"),
    ] {
        let source = format!("graph g(x: f32[2]) -> (x) {{ {body} }}");
        let error = text::parse(&source, "test.gsir".as_ref(), &Bindings::default()).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn a_block_changes_a_copy_of_a_dimension_and_never_the_dimension() {
    let bindings = Bindings { dims: [("N".into(), 4)].into(), ..Bindings::default() };
    let parse = |body: &str| {
        let source = format!("graph g(x: f32[N]) -> (y) {{ y = 0  {body} }}");
        text::parse(&source, "test.gsir".as_ref(), &bindings)
    };
    for body in ["while y < 6 { N = N - 1  y = y + N }", "if true { N = 9  y = 1 }"] {
        assert!(parse(body).unwrap_err().message().contains("the dimension `N`"), "{body}");
    }
    let copied = parse("n = N  while y < 5 { n = n - 1  y = y + n }").unwrap();
    let outputs = interpret::run(&copied, &[Tensor::vector(vec![0f32; 4])]).unwrap();
    assert_eq!(outputs, [Tensor::scalar(5f32)]);
}

#[test]
fn a_function_may_loop_and_widening_reaches_its_body() {
    let graph = parse(
        "fn creep(x, by) -> (x) { i = 0  while i < 4 { x = x + by  i = i + 1 } }
         graph g(x: f32[]) -> (y) { y = creep(creep(x, 0.25), 0.5) }",
    );
    let run = |graph| interpret::run(graph, &[Tensor::scalar(16777216f32)]).unwrap()[0].to_f64();
    assert_eq!((run(&graph), run(&graph.widened())), (vec![16777216.0], vec![16777219.0]));
}

#[test]
fn a_counted_loop_takes_each_number_of_its_range() {
    for (body, expected) in [
        ("for t in 0..4 { y[t] = t * t }", [0, 1, 4, 9]),
        ("lo = 1  hi = 3  for t in lo..hi { y[t] = 7 }", [0, 7, 7, 0]),
        ("for t in -2 .. n-1 { y[t] += t }", [0, 1, -2, -1]),
        ("for t in n..2*n { y += t }", [12; 4]),
        ("for _ in 5..2 { y += 1 }", [0; 4]),
        ("for i in 0..4 { for j in 0..i { y[i] += j + 1 } }", [0, 1, 3, 6]),
        ("t = 0.5  for _ in 0..2 { for t in 0..3 { y[t] += 1 } }  y[3] = 4 * t", [2; 4]),
        ("m = n  for t in 0..m { m += 1  if t%2 == 0 { y[t] = cast(m, i64) } }", [4, 0, 6, 0]),
    ] {
        let graph = parse(&format!("graph g(n: i32[]) -> (y) {{ y = full(i64[4], 0)  {body} }}"));
        let outputs = interpret::run(&parse(&graph.to_string()), &[Tensor::scalar(3i32)]).unwrap();
        assert_eq!(outputs, [Tensor::vector(Vec::<i64>::from(expected))], "{body}");
    }
}

#[test]
fn a_known_count_is_its_loops_limit() {
    let limit = |head: &str| {
        let graph = parse(&format!("graph g(n: i64[]) -> (n) {{ for _ in {head} {{ n += 1 }} }}"));
        graph.nodes().iter().find_map(|node| match node.op {
            Op::While { limit, .. } => Some(limit),
            _ => None,
        })
    };
    assert_eq!(
        ["1..3000001", "0..n", "0..n limit 7"].map(limit),
        [3_000_000, 100_000, 7].map(Some)
    );
}

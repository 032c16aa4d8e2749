//! What a fault in a program's text says, and where it points.

use crate::try_parse;

/// A `$` marks where the fault starts.
#[track_caller]
fn assert_fault(marked: &str, expected: &str) {
    let before = marked.split_once('$').unwrap().0;
    let line = before.split('\n').count();
    let column = before.rsplit('\n').next().unwrap().chars().count() + 1;
    let error = try_parse(&marked.replace('$', "")).expect_err(marked);
    assert!(error.message().contains(expected), "{error}");
    assert_eq!(error.position(), (line, column), "{error}");
}

#[track_caller]
fn assert_body_fault(body: &str, expected: &str) {
    let inputs = "x: f32[2, 3], n: i32[3], image: f32[1, 4, 5, 5]";
    assert_fault(&format!("graph g({inputs}) -> (y) {{\n  {body}\n}}"), expected);
}

#[test]
fn a_fault_shows_the_file_line_column_and_source() {
    let error = try_parse("graph g(x: f32[2]) -> (y) {\n  y = rleu(x)\n}").unwrap_err();
    let expected = "\
there is no op or function `rleu`; did you mean `relu`?
 --> test.gsir:2:7
  |
2 |   y = rleu(x)
  |       ^^^^";
    assert_eq!(error.to_string(), expected);
}

#[test]
fn a_fault_in_a_function_shows_the_call() {
    let source = "fn f(a) -> (b) { b = matmul(a, a) }\ngraph g(x: f32[2, 3]) -> (y) { y = f(x) }";
    let error = try_parse(source).unwrap_err().to_string();
    assert!(error.contains("test.gsir:1:22") && error.contains("in this call"), "{error}");
}

#[test]
fn faults_of_syntax() {
    assert_fault("$", "expected a graph");
    assert_fault("$grph g() -> () {}", "expected `graph`, `fn` or `weights`, found `grph`");
    assert_fault("graph g(x: $float[2]) -> (x) {}", "expected an element type");
    assert_fault("graph g(x: f32[$-1]) -> (x) {}", "expected an extent");
    assert_fault("graph g(x: f32[2]) -> (x) {$", "but the file ends");
    assert_fault("graph a() -> () {}\n$graph b() -> () {}", "only one graph");
    assert_body_fault("y = relu(x$\n z = y", "expected `,` or `)`");
    assert_body_fault("`é` = x $; y = x", "unexpected character ';'");
    assert_body_fault("y = weight($\"w)", "not closed");
    assert_body_fault("y = 0 < x $< 1", "do not chain");
    assert_body_fault("y = x * $1e999", "too large");
    assert_body_fault("$while = x", "reserved");
}

#[test]
fn faults_of_names() {
    assert_body_fault("y = $imgae", "`imgae` is not defined; did you mean `image`?");
    assert_body_fault("y = x\n$y = x", "`y` is defined twice");
    assert_body_fault("y = $split(x, [1, 2], 1)", "there are 2 and 1");
    assert_body_fault("y = softmax(x, $axes = 1)", "has no `axes`; by name it takes axis");
    assert_body_fault("y = $matmul(x)", "takes 2 operands, not 1");
    assert_body_fault("y = $weight(\"w\")", "no file of weights is named");
    assert_fault("graph g(x: f32[2]) -> ($y) {}", "`y` is not defined");
    assert_fault("graph g(x: f32[2], $x: f32[2]) -> (x) {}", "another input is named `x`");
    assert_fault("fn f(a) -> (b = $f(a)) {} graph g(x: f32[]) -> (y = f(x)) {}", "calls itself");
    assert_fault("graph g(state $s: f32[2]) -> (y = s) {}", "needs an output `s`");
    assert_fault("graph g(state $s: f32[2]) -> (s = sum(s)) {}", "its next value is f32[1]");
    assert_fault("graph g(state: f32[], scalar $x: f32[2]) -> (state) {}", "has one element");
    assert_fault("graph g($x: f32[N, 2]) -> (x) {}", "--dim N=1");
}

#[test]
fn faults_of_type_name_the_op_and_its_operands() {
    for (expression, expected) in [
        ("x + image", "add(f32[2, 3], f32[1, 4, 5, 5]): the shapes"),
        ("x * n", "mul(f32[2, 3], i32[3]): the element types f32 and i32 differ"),
        ("matmul(x, x)", "matmul(f32[2, 3], f32[2, 3]): the inner extents 3 and 2 differ"),
        ("conv(image, random(f32[8, 3, 1, 1]))", "conv(f32[1, 4, 5, 5], f32[8, 3, 1, 1]): the w"),
        ("concat(x, transpose(x), axis = 0)", "concat(f32[2, 3], f32[3, 2]): the shapes must"),
        ("max_pool(image, size = 6)", "max_pool(f32[1, 4, 5, 5]): a window of 6 does not fit"),
        ("reshape(x, [4, 2])", "reshape(f32[2, 3]): [4, 2] has another number of elements"),
        ("slice(x, [2, 3], starts = [0, 1])", "slice(f32[2, 3]): it leaves axis 1"),
        ("gather(x, x, 0)", "gather(f32[2, 3], f32[2, 3]): indices must be i32 or i64"),
        ("softmax(x, axis = 2)", "softmax(f32[2, 3]): f32[2, 3] has no axis 2"),
        ("exp(n)", "exp(i32[3]): it is not defined on i32"),
        ("broadcast(x, [4294967296, 4294967296, 2, 3])", "at most 16 axes and 2^48 elements"),
    ] {
        assert_body_fault(&format!("y = ${expression}"), expected);
    }
    assert_body_fault("y = n + $0.5", "0.5 does not fit i32");
    assert_body_fault("y = cast(x, f16) * $1e5", "does not fit f16");
    assert_body_fault("y: $f32[3, 2] = x", "the value is f32[2, 3], not f32[3, 2]");
}

#[test]
fn deep_nesting_is_refused() {
    for open in ["(", "-", "relu(", "["] {
        let source = format!("graph g(x: f32[]) -> (y) {{ y = {} }}", open.repeat(100_000));
        assert!(try_parse(&source).unwrap_err().message().contains("nested"), "{open}");
    }
}

#[test]
fn a_program_with_any_one_slip_parses_or_points_into_its_text() {
    let source = include_str!("../../../examples/diamond.gsir");
    for at in 0..source.len() {
        let (before, after) = source.split_at(at);
        let slips = ["", "0", "-", "é", "9999999999999999999", ")", "["];
        let edited = slips.map(|slip| format!("{before}{slip}{}", &after[1..]));
        for text in edited.iter().map(String::as_str).chain([before]) {
            if let Err(error) = try_parse(text) {
                assert!(error.position().0 <= text.split('\n').count(), "{error}");
            }
        }
    }
}

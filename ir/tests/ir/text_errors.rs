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
    assert_fault("$grph g() -> () {}", "`fn`, `import`, `weights` or a constant, found `grph`");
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
    for open in ["(", "-", "relu(", "[", "x[", "x[:", "x ** "] {
        let source = format!("graph g(x: f32[]) -> (y) {{ y = {} }}", open.repeat(100_000));
        assert!(try_parse(&source).unwrap_err().message().contains("nested"), "{open}");
    }
}

#[test]
fn a_program_with_any_one_slip_parses_or_points_into_its_text() {
    let source = include_str!("../../../examples/diamond.gsir");
    assert_slips_are_handled(source);
    assert_slips_are_handled(
        "K = 2 fn f(x) -> (y = x ** K % 3) {} graph g(x: f32[K, 2]) -> (x) {
           for t in 0..K { x[t:t + 1, ::-1] += solve(jacobian(f, x[..., 0]), x @ x[0]) }
         }",
    );
}

fn assert_slips_are_handled(source: &str) {
    for at in 0..source.len() {
        let (before, after) = source.split_at(at);
        let slips = ["", "0", "-", "é", "9999999999999999999", ")", ".", "%", "["];
        let edited = slips.map(|slip| format!("{before}{slip}{}", &after[1..]));
        for text in edited.iter().map(String::as_str).chain([before]) {
            if let Err(error) = try_parse(text) {
                assert!(error.position().0 <= text.split('\n').count(), "{error}");
            }
        }
    }
}

#[test]
fn faults_of_subscripts() {
    assert_body_fault("y = x[$2]", "expected a position on an axis of 2, found 2");
    assert_body_fault("y = x[0, $[1, -4]]", "an axis of 3, found -4");
    assert_body_fault("y = x[0, 0, $:]", "f32[2, 3] has no axis left");
    assert_body_fault("y = x[..., $...]", "only once");
    assert_body_fault("y = x[::$0]", "a step cannot be 0");
    assert_body_fault("y = x[$0.5:]", "a whole number");
    assert_body_fault("y = x[$x > 0]", "a position is i32 or i64, not bool");
    assert_body_fault("y = x[n, $n]", "only one subscript may hold many positions");
    assert_body_fault("y = image[0, :, $n]", "use two subscripts");
    assert_body_fault("y = x[$n[0]:]", "needs a fixed length");
    assert_body_fault("y = x[$n[0]:n[1]]", "needs a fixed length");
    assert_body_fault("i = n[0]  y = x[$i:i - 1]", "must go forward");
    assert_body_fault("i = n[0]  y = x[$i:i + 3]", "longer than its axis of 2");
    assert_body_fault("y = x[$n:n + 1]", "expected one integer, found i32[3]");
    assert_body_fault("y = x  y[0] = $x", "f32[2, 3] cannot fill this part, which is f32[3]");
    assert_body_fault("y = x  y[:] = $n", "i32[3] cannot fill");
    assert_body_fault("$y += x", "`y` is not defined");
    assert_body_fault("y = x  y += x $@ (x)", "write a product as");
    let chain = format!("graph g(x: f32[]) -> (y = x{}) {{}}", "[...]".repeat(100_000));
    assert!(try_parse(&chain).unwrap_err().message().contains("nested"));
}

#[test]
fn faults_of_counted_loops_and_constants() {
    assert_body_fault("for t $of 0..2 { x += 1 }", "expected `in`");
    assert_body_fault("for t in 2 ${ x += 1 }", "expected `..`");
    assert_body_fault("for t in 0..$1.5 { x += 1 }", "a whole number");
    assert_body_fault("for t in 0..$x { x += 1 }", "expected one integer, found f32[2, 3]");
    assert_body_fault("$for t in 0..2 { y = x }", "changes no name");
    assert_body_fault("for t in 0..2 { x += 1  $t = 0 }", "`t` is defined twice");
    assert_body_fault("for t in 0..2 { x += 1 }  y = $t", "`t` is not defined");
    assert_fault("A = B  B = $A + 1  graph g() -> (y = A) {}", "`A` is defined by itself");
    assert_fault(
        "K = 1  graph g(x: f32[]) -> (x) { $for _ in 0..2 { K += 1  x += K } }",
        "the constant `K`",
    );
    assert_fault("K = 0.5  graph g($x: f32[K]) -> (x) {}", "a whole number");
}

#[test]
fn faults_of_numerical_ops() {
    for (expression, expected) in [
        ("$x @ x", "the inner extents 3 and 2 differ"),
        ("$atan2(x, cast(x, f16))", "the element types f32 and f16 differ"),
        ("$stack(x, image)", "do not broadcast"),
        ("$roll(x, 1, 2)", "has no axis 2"),
        ("$pad_edge(x[:0], before = [1, 0])", "axis 0 has no elements to repeat"),
        ("$pad_wrap(x, before = [18446744073709551615, 0])", "2^48 elements"),
        ("$resize(x, [99999999999])", "reads an axis at over"),
        (r#"resize(x, [2], mode = $"area")"#, r#"one of "nearest", "linear", "cubic""#),
        (r#"$einsum("ij,ij->k", x, x)"#, "must name the inputs' labels"),
        ("$nms(x, x, 2)", "it takes boxes [..., N, 4]"),
        ("$solve(x, x)", "must be square"),
        ("$solve(image, x)", "the right side must be [..., 5, K]"),
        ("$cholesky(full(f32[99999, 99999], 1))", "at most 128 rows"),
        ("$fft(n, n)", "it takes floats"),
        ("$fft(x, x, [1, -1])", "names axis 1 twice"),
        ("jacobian($x, x)", "the name of a function"),
    ] {
        assert_body_fault(&format!("y = {expression}"), expected);
    }
}

#[test]
fn a_program_that_expands_too_far_is_refused() {
    for large in ["cholesky(x)", "sum(resize(x, [999999]))"] {
        let body = format!("x += {large} ").repeat(1000);
        let error = try_parse(&format!("graph g(x: f32[128, 128]) -> (x) {{ {body} }}"));
        assert!(error.unwrap_err().message().contains("too large"), "{large}");
    }
    let nested = "fn f(x) -> (y = sum(x * x)) {}  fn df(x) -> (y = jacobian(f, x)) {}
        fn ddf(x) -> (y = $jacobian(df, x)) {}  graph g(x: f32[256]) -> (y = ddf(x)) {}";
    assert_fault(nested, "this Jacobian comes to over");
}

#[test]
fn faults_of_kernels() {
    let fault = |arguments: &str, expected| {
        let definition = "fn twice(x) -> (y = 2 * x) {}";
        assert_fault(
            &format!("{definition} graph g(x: f32[2]) -> (y) {{ y = {arguments} }}"),
            expected,
        );
    };
    fault(r#"$kernel("k", x, f32[2], grid = 1)"#, "either `file` or `source`");
    fault(r#"$kernel("k", x, f32[2], source = "")"#, "needs `grid`");
    fault(r#"kernel("k", x, f32[2], file = $"absent.cu", grid = 1)"#, "cannot read");
    fault(r#"kernel("k", x, f32[2], file = $"../k.cu", grid = 1)"#, "folder");
    fault(
        r#"kernel("k", x, $[1], source = "", grid = 1)"#,
        "a tensor, the type of a result, or a number",
    );
    fault(r#"$kernel("k", x, source = "", grid = 1)"#, "it has no result 0");
    fault(r#"$kernel("k()", x, f32[2], source = "", grid = 1)"#, "not the name of a function");
    fault(r#"$kernel("k", x, f32[2], source = "", grid = 0)"#, "its grid [0, 1, 1] is empty");
    fault(r#"$kernel("k", x, f32[2], source = "", grid = 1, block = [64, 32])"#, "or 1024 in all");
    fault(r#"$kernel("k", x, f32[0], source = "", grid = 1)"#, "no empty tensor");
    fault(
        r#"$kernel("k", x, f32[3], source = "", grid = 1, definition = twice)"#,
        "its definition gives (f32[2]), not (f32[3])",
    );
}

//! Derivatives, against central differences.

use graphshot_ir::{Tensor, Unary, interpret};

use crate::{parse, try_parse};

#[track_caller]
fn assert_derivative(body: &str) {
    const STEP: f64 = 1e-6;
    let graph = parse(&format!("graph g(x: f64[2, 3]) -> (y) {{ {body} }}"));
    let derived = parse(&graph.with_derivative("x").unwrap().to_string());
    let (x, direction) = ([0.3, 0.9, 0.45, 0.6, 0.15, 0.75], [1.0, -2.0, 0.5, 3.0, -1.0, 0.25]);
    let matrix = |values: Vec<f64>| Tensor::new(&[2, 3], values).unwrap();
    let at = |step: f64| matrix(x.iter().zip(direction).map(|(x, d)| x + step * d).collect());
    let [above, here, below] =
        [STEP, 0.0, -STEP].map(|step| interpret::run(&graph, &[at(step)]).unwrap().remove(0));
    let outputs = interpret::run(&derived, &[at(0.0), matrix(direction.into())]).unwrap();
    assert_eq!((&outputs[0], outputs[1].ty()), (&here, here.ty()), "{body}");
    for ((above, below), found) in
        above.to_f64().iter().zip(below.to_f64()).zip(outputs[1].to_f64())
    {
        let slope = (above - below) / (2.0 * STEP);
        assert!(
            (found - slope).abs() <= 1e-7 * slope.abs().max(1.0),
            "{body}: {found}, not {slope}"
        );
    }
}

#[test]
fn arithmetic() {
    for op in Unary::ALL.iter().filter(|&&op| op != Unary::Not) {
        let shift = if *op == Unary::Acosh { 1.0 } else { 0.0 };
        assert_derivative(&format!("y = {}(x + {shift})", op.name()));
    }
    for op in ["add", "sub", "mul", "div", "atan2", "pow", "min", "max"] {
        assert_derivative(&format!("y = {op}(x, cos(x)) + {op}(x, 0.5) * {op}([0.2, 0.5, 2], x)"));
    }
    assert_derivative(
        "y = pow(x - 1, 3) + relu(x - 0.5) + abs(0.5 - x) + select(x < 0.5, 2, x * x)",
    );
}

#[test]
fn reductions_products_and_views() {
    for body in [
        "y = sum(x * x, 0) + reduce_max(x, 1) * reduce_min(x) + cumsum(x, 1)",
        "y = prod(x, 1) + prod(x - 0.3, 1) + prod((x - 0.3) * (x - 0.9), 1)",
        "y = softmax(x) + layer_norm(x, x, x) + gelu(x) + mean(x)",
        "y = matmul(x, transpose(x)) + matmul(x, constant(f64[3, 1], [1, 2, 3]))",
        "y = conv(reshape(x, [1, 1, 6]), reshape(x, [2, 1, 3]), pads = 1)",
        "y = sparse_matmul(csr([3, 2], [0, 2, 2, 6], [0, 1, 1, 0, 1, 1]), x, values = reshape(x, [6]))",
        "y = concat(pad(x, 1, after = [0, 1]), gather(x, [2, 0, 0, 1], 1), full(f64[1, 4], 2), axis = 0)",
    ] {
        assert_derivative(body);
    }
}

#[test]
fn loops_and_branches() {
    // `b` varies only from the second trip on, `y` from the third, and `c` only before the first.
    assert_derivative(
        "a = full(f64[2, 3], 1)  b = a  y = a  c = x  i = 0
         while i < 5 {
           if i == 3 { y = y + 1 } else { y = y * b + c }
           b = sin(a)  a = a * x  c = full(f64[2, 3], 2)  i = i + 1
         }",
    );
    assert_derivative("if sum(x) > 9 { y = x * x } else { y = full(f64[2, 3], 1) }");
}

#[test]
fn an_op_with_no_rule_is_refused_only_if_an_output_needs_it() {
    let derive = |outputs: &str, input| {
        let body = "pooled = max_pool(x, 2)  best = argmax(pooled)";
        parse(&format!("graph g(x: f32[1, 1, 4], n: i32[]) -> ({outputs}) {{ {body} }}"))
            .with_derivative(input)
    };
    let refusal = |outputs, input| derive(outputs, input).unwrap_err().to_string();
    assert_eq!(refusal("y = pooled + 1", "x"), "pooled: graphshot has no derivative of `max_pool`");
    assert_eq!(refusal("y = cumprod(x, 2)", "x"), "y: graphshot has no derivative of `cumprod`");
    assert!(refusal("x", "n").contains("only floats"));
    assert!(refusal("x", "z").contains("no input `z`"));
    assert!(refusal("x, d_x = x", "x").contains("2 outputs are named `d_x`"));
    assert_eq!(derive("best, y = 2 * x", "x").unwrap().outputs().len(), 3);
}

#[test]
fn numerical_ops() {
    for body in [
        "y = rsqrt(x) + rem(7 * x, cos(x)) + -7 * x % cos(x)",
        "y = atan2(x - 0.3, x * x) + atan2(-x, x - 0.9) + atan2(x, -x)",
        r#"y = resize(pad_wrap(roll(stack(x, x * x), 1, 2), after = [0, 1, 2]), [7], mode = "cubic")"#,
        r#"y = einsum("ij,ik", x, x[::-1])  y[1:, 0] *= x[:, 1]"#,
        // The first matrix's pivots tie.
        "y = solve(stack(x[:, 1:] * [1, 0.1], x[:, :2]), x[:, 2])",
        "y = solve_triangular(cholesky(x @ transpose(x)), x)",
        "re, im = fft(x, x * x, [0, 1])  y, _ = ifft(re * im, im, 1)",
        "kept, _ = nms(pad(x, 0, after = [0, 1]), x[:, 0], 1)  y = x[kept]",
    ] {
        assert_derivative(body);
    }
}

fn jacobian(function: &str, call: &str) -> Result<Tensor, String> {
    let source = format!("fn f{function} graph g(x: f64[2, 2]) -> (y = {call}) {{}}");
    let graph = try_parse(&source).map_err(|error| error.to_string())?;
    graph.verify().unwrap();
    let x = Tensor::new(&[2, 2], vec![1.0, 2.0, 3.0, 4.0]).unwrap();
    Ok(interpret::run(&parse(&graph.to_string()), &[x]).unwrap().remove(0))
}

#[test]
fn a_jacobian_has_the_axes_of_the_result_and_then_those_of_the_input() {
    let check = |function: &str, call: &str, shape: &[usize], expected: &[i32]| {
        let expected = Tensor::new(shape, expected.iter().map(|&n| f64::from(n)).collect());
        assert_eq!(jacobian(function, call), Ok(expected.unwrap()), "{call}");
    };
    let product = "(v) -> (y) { a = v[..., 0]  y = stack(a * v[..., 1], a, 7, axis = -1) }";
    check(product, "jacobian(f, x[1])", &[3, 2], &[4, 3, 1, 0, 0, 0]);
    check(product, "jacobian(f, x, batch = 1)", &[2, 3, 2], &[2, 1, 1, 0, 0, 0, 4, 3, 1, 0, 0, 0]);
    check(
        "(a, b) -> (y = sum(a * b, 1)[:, 0]) {}",
        "jacobian(f, x, b = x)",
        &[2, 2, 2],
        &[1, 2, 0, 0, 0, 0, 3, 4],
    );
    check("(a, b) -> (b) {}", "jacobian(f, x[0], x[0, 0])", &[2], &[0, 0]);
    check(
        "(a) -> (y) { y = a  for _ in 0..2 { y *= a } }",
        "jacobian(f, x, batch = 2)",
        &[2, 2],
        &[3, 12, 27, 48],
    );
    let hessian = "(v) -> (y = v[0] ** 2 * v[1]) {} fn gradient(v) -> (y = jacobian(f, v)) {}";
    check(hessian, "jacobian(gradient, x[1])", &[2, 2], &[8, 6, 6, 0]);
}

#[test]
fn a_jacobian_is_refused_with_its_reason() {
    for (result, call, expected) in [
        ("cumprod(v, 0)", "jacobian(f, x)", "no derivative of `cumprod`"),
        ("v > 0", "jacobian(f, x)", "only floats have derivatives"),
        ("sum(v)", "jacobian(f, x, batch = 1)", "does not start with the batch [2]"),
        ("v", "jacobian(f, x, batch = 3)", "fewer than 3 axes"),
        ("v", "jacobian(f, full(f32[257], 1))", "by 1 to 256 elements"),
        ("jacobian(f, v)", "f(x)", "calls itself"),
    ] {
        let error = jacobian(&format!("(v) -> (y = {result}) {{}}"), call).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

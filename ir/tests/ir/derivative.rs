//! Derivatives, against central differences.

use graphshot_ir::{Tensor, Unary, interpret};

use crate::parse;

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
    for op in ["add", "sub", "mul", "div", "pow", "min", "max"] {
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

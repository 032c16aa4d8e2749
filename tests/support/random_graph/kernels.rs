//! Users' kernels among other ops. They only move elements, so that they suit any type.

use graphshot_ir::{Bindings, Op, TensorType, Value, text};

use super::Generator;

const SOURCE: &str = "template <class A, class B>
__global__ void flip(const A* a, A* flipped, int count, const B* b, B* copy, int others) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count || i < others; i += gridDim.x * blockDim.x) {
    if (i < count) flipped[i] = a[count - 1 - i];
    if (i < others) copy[i] = b[i];
  }
}";

/// Reverses one value and copies another. Either result may go unread.
pub fn user_kernel(g: &mut Generator, x: Value) -> Option<Value> {
    let other = if g.rng.one_in(2) { g.recent() } else { g.fresh(g.dtype(x), &g.shape(x))? };
    let ops = flip(g.graph.ty(x), g.graph.ty(other))?;
    let results = Vec::from_iter(ops.into_iter().filter_map(|op| g.add(op, &[x, other])));
    if let Some(&second) = results.get(1).filter(|_| g.rng.one_in(2)) {
        g.live.push(second);
    }
    results.first().copied()
}

/// None if one of them is empty.
fn flip(a: &TensorType, b: &TensorType) -> Option<Vec<Op>> {
    let source = SOURCE.replace('\n', " ");
    let program = format!(
        r#"fn defined(a, count, b, others) -> (flipped = reshape(reshape(a, [-1])[::-1], shape(a)), copy = b) {{}}
        graph g(a: {a}, b: {b}) -> (flipped, copy) {{
          flipped, copy = kernel("flip", a, {a}, size(a), b, {b}, size(b),
            source = "{source}", grid = 3, block = 48, definition = defined)
        }}"#
    );
    let graph = text::parse(&program, "flip.gsir".as_ref(), &Bindings::default()).ok()?;
    Some(graph.nodes().iter().map(|node| node.op.clone()).collect())
}

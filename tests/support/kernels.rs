//! Programs with users' kernels in them, each with a definition that the oracle runs.

use graphshot_ir::{Bindings, text};

use super::random_graph::Case;

const FUNCTIONS: &str = r#"
import "ops.gsir"

fn scaled(x, count, by) -> (y = x * by) {}
fn scale(x, by) -> (y) {
  y = kernel("scale", x, f32[shape(x)], size(x), by, grid = ceil(size(x) / 256), definition = scaled,
    source = "extern \"C\" __global__ void __launch_bounds__(256) scale(const float* __restrict__ x, float* y, long long count, float by) { const int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < count) y[i] = x[i] * by; }")
}

fn extremes(x) -> (low = reduce_min(x, 1), high = reduce_max(x, 1)) {}
fn range(x) -> (low, high) {
  rows = shape(x)[0]
  low, high = kernel("range<32>", x, f32[rows, 1], f32[rows, 1], grid = rows, block = [8, 4], definition = extremes,
    source = "template <int N> __global__ void range(const float* x, float* low, float* high) { __shared__ float row[N]; const int i = threadIdx.y * 8 + threadIdx.x; row[i] = x[blockIdx.x * N + i]; __syncthreads(); if (i > 0) return; float a = row[0], b = a; for (float y : row) a = fminf(a, y), b = fmaxf(b, y); low[blockIdx.x] = a; high[blockIdx.x] = b; }")
}

fn counted() -> (y = cast(iota(5), i32)) {}
fn count() -> (y) {
  y = kernel("count", i32[5], grid = 1, block = 5, definition = counted,
    source = "__global__ void count(int* y) { y[threadIdx.x] = threadIdx.x; }")
}
"#;

const GRAPHS: [&str; 10] = [
    "(x: f32[5, 70]) -> (y = scale(x, 0.5)) {}",
    "(x: f32[5, 70]) -> (y = scale(scale(transpose(x) + 1, 2), -0.25)[3:] * 3) {}",
    // Constants, of which the second takes no memory elsewhere.
    "(x: f32[9]) -> (y = x + scale(random(f32[9]), 2) + scale(full(f32[9], 1.5), 2)) {}",
    "(scalar x: f32[]) -> (y = scale(x, 4)) {}",
    "(x: f32[6, 32]) -> (low, high, again = high) { low, high = range(x) }",
    "(x: f32[6, 32]) -> (y = concat(high, x, high, axis = 1)) { _, high = range(x) }",
    "(x: i32[5]) -> (y = x * count()) {}",
    "(x: f32[40]) -> (x) { for t in 0..3 { x = scale(x, 0.5) + 1 } }",
    "(x: f32[40], c: bool[]) -> (y) { if c { y = scale(x, 2) } else { y = scale(-x, 0.5) } }",
    // Convolutions would rather have their channels last.
    "(a: f32[2, 8, 9, 20], b: f32[2, 8, 9, 20]) -> (y) {
      w = random(f32[16, 8, 3, 3], scale = 0.1)
      cost = example.Correlation(relu(conv(a, w, pads = 1)), conv(b, w, pads = 1), 8)
      y = conv(cost, w, pads = 1)
    }",
];

pub fn cases() -> Vec<Case> {
    let case = |graph: &str| {
        let (source, path) = (format!("{FUNCTIONS}graph g{graph}"), "examples/custom_op/test.gsir");
        let graph = text::parse(&source, path.as_ref(), &Bindings::default());
        Case::with_round_inputs(graph.unwrap_or_else(|error| panic!("{error}")))
    };
    GRAPHS.map(case).into()
}

//! Seeded products of a few rows and weights, with all that their kernel takes in. Each is one kernel,
//! besides the copies of its caches, and is exact in every precision.

use graphshot::{Arch, Precision};

use super::exact::Case;
use super::products::weights;
use super::rng::Rng;

/// In each precision in turn, and some as a model in f16 has them.
pub fn case(seed: u64, arch: Arch) -> Case {
    let precisions =
        [Precision::F16, Precision::F32, Precision::BF16, Precision::F16, Precision::TF32];
    let source = few_rows(&mut Rng::new(seed));
    let source = if seed % 5 == 3 { source.replace("f32", "f16") } else { source };
    let precision = precisions[seed as usize % 5];
    Case { source, precision, arch, across_layers: false, tolerance: 0.0 }
}

fn few_rows(rng: &mut Rng) -> String {
    let rows = rng.pick(&[1, 1, 1, 2, 3, 4, 5, 8, 9, 16]);
    let depth = rng.pick(&[200, 256, 333, 576, 1000, if rows < 9 { 2048 } else { 1024 }]);
    let (heads, half) = (rng.pick(&[3, 4, 5]), rng.pick(&[16, 20, 32]));
    let (columns, sequences) = (2 * heads * half, rng.pick(&[1, rows]));
    let gathered = format!("gather({}, cast(places, i64), 0)", weights(&[5, depth], 9));
    let left = rng.pick(&[
        "x",
        "relu(x) - 1",
        "x - reduce_max(x, [-1])",
        "sign(centred(x) + sum(sign(centred(x)), [-1]))",
        &gathered,
    ]);
    let dense = |columns, seed| format!("clip(a @ {}, -9, 9)", weights(&[depth, columns], seed));
    let (outputs, body) = match rng.below(6) {
        0 => ("y", format!("y = {} + places[:, None]", dense(columns + rng.below(3), 1))),
        1 => ("y", format!("y = relu({}) * {}", dense(columns, 1), dense(columns, 2))),
        2 if !left.contains("centred") && !left.contains("reduce") => {
            let [first, second] = [1, 2].map(|seed| weights(&[depth, columns], seed));
            ("y", format!("y = clip(a @ {first} + abs(x) @ {second}, -99, 99)"))
        }
        3 => {
            let (table, row) = (weights(&[columns, depth], 1), "cast(places * 17, i64)");
            ("y", format!("w = {table}\ny = (gather(w, {row}, 0) + x) @ transpose(w)"))
        }
        _ => (
            "q, next_keys, next_values",
            into_caches(&dense(columns, 1), [sequences, rows / sequences], 2 * half),
        ),
    };
    let cache = format!("f32[{sequences}, 1, 20, {}]", 2 * half);
    format!(
        "fn centred(x) -> (y = x - sign(sum(x, [-1]))) {{}}
         fn turned(h, c, s) -> (y) {{
           y = h * c + concat(-h[..., {half}:], h[..., :{half}], axis = -1) * s
         }}
         graph case(x: f32[{rows}, {depth}], places: f32[{rows}], keys: {cache}, values: {cache})
             -> ({outputs}) {{\na = {left}\n{body}\n}}"
    )
}

/// Rotates the heads of `all`, and writes two of them to the caches. The rows are `[sequences, tokens]`.
fn into_caches(all: &str, [sequences, tokens]: [usize; 2], head: usize) -> String {
    let places =
        format!("cast(places[:{sequences}], i64)[:, None, None, None] + iota({tokens})[:, None]");
    format!(
        "h = transpose(reshape({all}, [{sequences}, {tokens}, -1, {head}]), [0, 2, 1, 3])
         c = {}
         s = {}
         at = broadcast({places}, [{sequences}, 1, {tokens}, {head}])
         q = turned(h[:, 2:], c, s)
         next_keys = scatter(keys, at, turned(h[:, :1], c, s), axis = 2)
         next_values = scatter(values, at, h[:, 1:2], axis = 2)",
        weights(&[tokens, head], 5),
        weights(&[tokens, head], 6),
    )
}

//! Seeded attention of odd shapes, with each kind of mask.

use super::products::weights;
use super::rng::Rng;

/// On whole numbers from -2 to 2 the scores are exact, and the results are from -2 to 2.
pub fn attention(rng: &mut Rng) -> String {
    let (batch, groups, shared) =
        (rng.pick(&[1, 1, 2]), rng.pick(&[1, 2, 3]), rng.pick(&[1, 1, 2]));
    let (queries, keys) = match rng.below(8) {
        0 => (1, rng.pick(&[9, 129, 500])),
        1 => (rng.pick(&[1500, 2048]), rng.pick(&[700, 1024])),
        _ => (rng.pick(&[7, 50, 128, 197, 300]), rng.pick(&[13, 64, 128, 197, 600])),
    };
    let head = rng.pick(&[20, 32, 64, 64, 80, 128]);
    let (heads, width) = (groups * shared, rng.pick(&[head, head, head, 24, 64]));
    let mut inputs = Vec::new();
    // An input, or a projection whose heads are side by side. Neither exceeds 2.
    let is_projected = rng.one_in(2);
    let mut operand = |name: &str, heads: usize, rows: usize, width: usize| {
        if !is_projected {
            inputs.push(format!("{name}: f32{:?}", [batch, heads, rows, width]));
            return name.to_string();
        }
        inputs.push(format!("{name}: f32{:?}", [batch, rows, 8]));
        let all = format!("clip(matmul({name}, {}), -2, 2)", weights(&[8, heads * width], rows));
        format!("transpose(reshape({all}, {:?}), [0, 2, 1, 3])", [batch, rows, heads, width])
    };
    let q = operand("q", heads, queries, head);
    let [k, v] = [("k", head), ("v", width)].map(|(name, width)| {
        let own = operand(name, groups, keys, width);
        let column = format!("reshape({own}, {:?})", [batch, groups, 1, keys, width]);
        let repeated = format!("broadcast({column}, {:?})", [batch, groups, shared, keys, width]);
        format!("reshape({repeated}, {:?})", [batch, heads, keys, width])
    });

    let fill = rng.pick(&["-inf", "-3.4028235e38", "-10000"]);
    let causal = format!("reshape(iota({queries}), [{queries}, 1]) + 3 >= iota({keys})");
    let masked = match rng.below(5) {
        0 => "scores".into(),
        1 => format!("scores + select(padding > -2, 0, {fill})"),
        2 => format!("select({causal}, scores, {fill})"),
        // Some rows are fully masked.
        3 => format!("select((padding > -1) & (rows > -2), scores, {fill})"),
        _ => "scores + padding * rows".into(),
    };
    let guarded = rng.pick(&["p", "select(p != p, 0, p)"]);
    format!(
        "graph case({}, padding: f32[{batch}, 1, 1, {keys}], rows: f32[{queries}, 1]) -> (y) {{\n  \
         scores = matmul({q} * 0.25, transpose({k}, [0, 1, 3, 2])) * 0.5\n  \
         p = softmax({masked})\n  \
         y = transpose(matmul({guarded}, {v}), [0, 2, 1, 3])\n}}",
        inputs.join(", ")
    )
}

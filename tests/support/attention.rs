//! Seeded attention of odd shapes, with each kind of mask.

use graphshot::{Arch, Precision};

use super::exact::Case;
use super::products::weights;
use super::rng::Rng;

/// On whole numbers from -2 to 2 the scores are exact, and the results are from -2 to 2.
pub fn attention(rng: &mut Rng) -> String {
    let lengths = match rng.below(8) {
        0 | 4 => [rng.pick(&[1, 1, 3, 8]), rng.pick(&[9, 129, 500, 2048, 4500])],
        1 | 2 => [rng.pick(&[900, 1024]), rng.pick(&[700, 1024])],
        3 => [rng.pick(&[20, 130]), rng.pick(&[2048, 3001, 4500])],
        _ => [rng.pick(&[7, 50, 128, 197, 300]), rng.pick(&[13, 64, 128, 197, 600])],
    };
    let heads = [rng.pick(&[1, 1, 2]), rng.pick(&[1, 2, 3]), rng.pick(&[1, 1, 2, 5])];
    let head = rng.pick(&[20, 32, 40, 64, 64, 80, 128, 128, 160, 256]);
    of_sizes(rng, heads, lengths, head)
}

/// Small enough for the host, and yet with keys to skip and to split.
pub fn small_attention(rng: &mut Rng) -> String {
    let lengths = [rng.pick(&[1, 7, 40, 70]), rng.pick(&[13, 70, 400, 400, 900, 2100])];
    let head = if lengths[1] < 100 { rng.pick(&[20, 136, 256]) } else { rng.pick(&[8, 20]) };
    let heads = [rng.pick(&[1, 2]), 1, rng.pick(&[1, 2, 3])];
    of_sizes(rng, heads, lengths, head)
}

/// So many heads of queries are `shared` by each of the `groups` of keys.
fn of_sizes(
    rng: &mut Rng,
    [batch, groups, shared]: [usize; 3],
    [queries, keys]: [usize; 2],
    head: usize,
) -> String {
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
    let behind = format!("reshape(iota({queries}), [{queries}, 1]) + {} - iota({keys})", keys / 2);
    let length = "cast(sum(padding + 2, 3), i64) / 5";
    let masked = match rng.below(8) {
        0 => "scores".into(),
        1 => format!("scores + select(padding > -2, 0, {fill})"),
        2 => format!("select({causal}, scores, {fill})"),
        // Some rows are fully masked.
        3 => format!("select((padding > -1) & (rows > -2), scores, {fill})"),
        4 => format!("scores + select(({behind} >= 0) & ({behind} < 150), 0, {fill})"),
        5 => format!("select(iota({keys}) > {length}, {fill}, tanh(scores * 0.125) * 8)"),
        6 => format!("select({causal}, scores + padding, {fill}) + select(rows > -2, 0, -1024)"),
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

/// A case in each precision in turn. Only the weights are rounded. They add up to one, and no value
/// exceeds two.
pub fn case(seed: u64, source: String, arch: Arch) -> Case {
    let case = Case::rounded(seed, source, arch, 2.0);
    match seed % 7 {
        0 => Case { precision: Precision::F32, tolerance: 1e-4, ..case },
        1 => Case { precision: Precision::TF32, tolerance: 2.0 * 0.5f64.powi(11) + 1e-5, ..case },
        _ => Case { tolerance: case.tolerance + 1e-5, ..case },
    }
}

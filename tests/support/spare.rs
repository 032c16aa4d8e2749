//! Seeded programs that mask a batch and a sequence by counts, and are long enough for whole blocks
//! to lie beyond those.

use super::products::weights;
use super::rng::Rng;

/// A few layers on `[batch, length, width]`, whose numbers stay whole and small. `most` bounds the
/// length. The counts are scalars, or come from earlier kernels.
pub fn masked_layers(rng: &mut Rng, most: usize) -> String {
    let (batch, width) = (rng.pick(&[1, 2, 3, 5]), rng.pick(&[32, 64]));
    let length = rng.pick(&[most, most, most * 3 / 4, most - 7]);
    let count = |of: &str, capacity: usize| format!("cast(({of} + 2) * {capacity} / 4, i32)");
    let (ports, [images, places]) = match rng.one_in(3) {
        true => ("b: f32[8], n: f32[8]", ["clip(sum(b, [0]), -1, 2)", "clip(sum(n, [0]), -2, 2)"]),
        false => ("scalar b: f32[], scalar n: f32[]", ["max(b, -1)", "n"]),
    };
    let mut body = format!(
        "  images = cast(iota({batch}), i32)[:, None, None] < {} + 1\n  \
           places = cast(iota({length}), i32)[:, None] < {} + {}\n  \
           h0 = clip(x @ {}, -7, 7)\n",
        count(images, batch),
        count(places, length),
        rng.pick(&[0, 1, 5]),
        weights(&[width, width], 9),
    );
    let layers = rng.within(2..=4);
    for layer in 0..layers {
        let h = format!("h{layer}");
        let masked = format!("select(places, {h}, 0)");
        let across = |x: &str| format!("transpose({x}, [0, 2, 1])");
        let (taps, dilation) = (rng.pick(&[2, 3, 5]), rng.pick(&[1, 1, 3]));
        let (before, reach) = (rng.below(taps) * dilation, (taps - 1) * dilation);
        let window = format!("dilations = [{dilation}], pads = [{before}, {}]", reach - before);
        let source = across(if rng.one_in(2) { &masked } else { &h });
        let dense =
            |x: &str, seed| format!("clip({x} @ {}, -7, 7)", weights(&[width, width], seed));
        let step = match rng.below(if length <= 1024 { 8 } else { 7 }) {
            0 | 1 => dense(&h, layer),
            2 | 3 => across(&format!(
                "conv({source}, {}, {window})",
                weights(&[width, width, taps], layer)
            )),
            4 => across(&format!("max_pool({source}, [{taps}], pads = [{}, 0])", taps - 1)),
            5 => format!("{h} - reduce_max({h}, [2])"),
            6 => {
                let by = rng.pick(&[1, 40, 70]);
                format!("concat({h}[:, {by}:], {h}[:, :{by}] * 0 + 1, axis = 1)")
            }
            // Only a query's own key has a weight, so the result rounds to a whole number.
            _ => {
                let apart = format!("abs(cast(iota({length})[:, None] - iota({length}), f32))");
                let scores =
                    format!("{} @ {} - {apart} * 1e5", dense(&h, 7), across(&dense(&h, 8)));
                format!("round(softmax(select(transpose(places), {scores}, -inf)) @ {masked})")
            }
        };
        // The residual has no known bounds, so its narrowing is checked.
        body += &format!("  h{} = clip({step}, -7, 7) + {h} * 2\n", layer + 1);
    }
    let (x, y) = ([batch, length, width], format!("select(and(images, places), h{layers}, 0)"));
    format!("graph case(x: f32{x:?}, {ports}) -> (y = {y}) {{\n{body}}}")
}

//! Seeded programs whose layers can share a kernel.

use super::products::weights;
use super::rng::Rng;

/// Two to four convolutions and pools in a row. What each hands on is a small whole number, so the
/// results are exact in every precision. `side` bounds the image.
pub fn chain(rng: &mut Rng, side: usize) -> String {
    let is_many = rng.one_in(6);
    let batch = if is_many { 560 } else { rng.within(1..=3) };
    let mut image = [0; 2].map(|_| if is_many { rng.within(2..=5) } else { rng.within(5..=side) });
    let mut channels = rng.pick(&[1, 3, 3, 4, 8, 24, 32][..if is_many { 5 } else { 7 }]);
    let input = [batch, channels, image[0], image[1]];
    let (count, mut body) = (rng.within(2..=4), String::new());
    let mut y = "x".to_string();
    for layer in 0..count {
        let mut size =
            [0; 2].map(|_| rng.pick(&[1, 1, 2, 3, 3, if channels <= 4 { 7 } else { 5 }]));
        let strides = [0; 2].map(|_| rng.pick(&[1, 1, 2, 2, 3][..if layer == 0 { 5 } else { 3 }]));
        let dilations = [0; 2].map(|_| rng.pick(&[1, 1, 1, 2]));
        let mut pads = [0, 1, 0, 1].map(|axis| rng.below(size[axis]));
        for axis in 0..2 {
            if (size[axis] - 1) * dilations[axis] >= image[axis] {
                (size[axis], pads[axis], pads[axis + 2]) = (1, 0, 0);
            }
        }
        let window = format!("strides = {strides:?}, dilations = {dilations:?}, pads = {pads:?}");
        let filter = |filters, depth| weights(&[filters, depth, size[0], size[1]], layer);
        let anchor = match if layer == 0 { 0 } else { rng.below(6) } {
            0..=2 => {
                let filters = rng.pick(&[8, 16, 24, 32, 40, 64][..if is_many { 2 } else { 6 }]);
                let depth = std::mem::replace(&mut channels, filters);
                format!("conv({y}, {}, {window})", filter(filters, depth))
            }
            3 => format!("conv({y}, {}, groups = {channels}, {window})", filter(channels, 1)),
            4 if layer + 1 == count && image[0] * image[1] <= 64 => {
                y = format!("{}({y}, [2, 3]) * 0.5", rng.pick(&["sum", "reduce_max"]));
                break;
            }
            _ => format!(
                "{}({y}, {size:?}, {window})",
                rng.pick(&["max_pool", "min_pool", "sum_pool"])
            ),
        };
        for axis in 0..2 {
            let padded = image[axis] + pads[axis] + pads[axis + 2];
            image[axis] = (padded - (size[axis] - 1) * dilations[axis] - 1) / strides[axis] + 1;
        }
        let added = match rng.below(4) {
            0 => format!("skip * {}", weights(&image, 8)),
            _ => weights(&[channels, 1, 1], 9),
        };
        y = format!("layer{layer}");
        body += &format!("  {y} = clip({anchor} + {added}, -24, 31)\n");
    }
    format!("graph case(x: f32{input:?}, skip: f32[{batch}, 1, 1, 1]) -> (y = {y}) {{\n{body}}}")
}

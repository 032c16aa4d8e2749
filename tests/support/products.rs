//! Seeded convolutions and matrix products of odd shapes. On small whole numbers their results are
//! exact in every precision.

use graphshot_runtime::format::Variant;

use super::rng::Rng;

/// Text for a constant of -1, 0 and 1.
pub fn weights(shape: &[usize], seed: usize) -> String {
    format!("clip(round(random(f32{shape:?}, seed = {seed})), -1, 1)")
}

/// A convolution of an input, of a stored activation, or of one that its loader computes. Its
/// weights may be an input too.
pub fn convolution(rng: &mut Rng) -> String {
    let (rank, batch) = (rng.pick(&[1, 2, 2, 2, 2, 3]), rng.pick(&[1, 1, 2, 3]));
    let groups = rng.pick(&[1, 1, 1, 1, 2, 3]);
    let depth: usize = rng.pick(&[3, 8, 17, 24, 40, 64, 72, 128, 200]);
    let (channels, filters) = (groups * depth, groups * rng.pick(&[16, 19, 24, 64, 100, 136, 264]));
    let sides = [400..=900, 27..=45, 13..=15][rank - 1].clone();
    let mut each = |options: &[usize]| Vec::from_iter((0..rank).map(|_| rng.pick(options)));
    let (size, strides) = (each(&[1, 1, 2, 3, 3, 5][..7 - rank.max(1)]), each(&[1, 1, 1, 2, 3]));
    let (dilations, pads) = (each(&[1, 1, 2]), [each(&[0, 1, 2]), each(&[0, 1, 3])].concat());
    let image: Vec<_> = (0..rank).map(|_| rng.within(sides.clone())).collect();
    let ones = vec![1; rank];
    let per_channel = |count: usize, seed| weights(&[&[count], &ones[..]].concat(), seed);

    let mixed = format!("conv(x, {})", weights(&[&[channels, 4], &ones[..]].concat(), 1));
    let (inputs, left) = match rng.below(5) {
        0 => (channels, "x".into()),
        1 => (channels, format!("relu(x * {})", per_channel(channels, 2))),
        2 if depth.is_multiple_of(2) => {
            let half = weights(&[&[channels / 2, 4], &ones[..]].concat(), 1);
            let both = format!("concat(conv(x, {half}), relu(conv(-x, {half})), axis = 1)");
            (4, format!("relu({both} + {})", per_channel(channels, 2)))
        }
        _ => (4, mixed),
    };
    let window = format!(
        "groups = {groups}, strides = {strides:?}, dilations = {dilations:?}, pads = {pads:?}"
    );
    let filter = |seed| weights(&[&[filters, depth], &size[..]].concat(), seed);
    let second = if rng.one_in(4) {
        format!(" + conv(abs(a), {}, {window})", filter(5))
    } else {
        String::new()
    };
    let (port, first) = match rng.one_in(5) {
        true => (
            format!(", w: f32{:?}", [&[filters, depth], &size[..]].concat()),
            "clip(w, -1, 1)".into(),
        ),
        false => (String::new(), filter(3)),
    };
    format!(
        "graph case(x: f32{:?}{port}) -> (y) {{\n  a = {left}\n  y = relu(conv(a, {first}, {window}){second} + {})\n}}",
        [&[batch, inputs], &image[..]].concat(),
        per_channel(filters, 4),
    )
}

/// A convolution with no stride of a stored activation, on about so many pixels. Its taps can share
/// their copies.
pub fn unstrided_convolution(rng: &mut Rng, pixels: usize) -> String {
    let (rank, batch) = (rng.pick(&[1, 2, 2, 2, 2]), rng.pick(&[1, 2, 5]) * (1 + pixels / 8000));
    let (groups, depth) =
        rng.pick(&[(1, 40), (1, 64), (1, 64), (1, 128), (1, 200), (1, 320), (2, 64), (3, 128)]);
    let (channels, filters) = (groups * depth, groups * rng.pick(&[24, 64, 100, 136]));
    let width = rng.within(9..=30);
    let height = (pixels / batch / width).max(9);
    let (image, size) = match rank {
        1 => (vec![height * width], vec![rng.pick(&[2, 3, 7])]),
        _ => (
            vec![height, width],
            rng.pick(&[[3, 3], [3, 3], [3, 3], [1, 5], [5, 1], [2, 4]]).into(),
        ),
    };
    let mut each = |options: &[usize]| Vec::from_iter((0..rank).map(|_| rng.pick(options)));
    let (dilations, pads) = (each(&[1, 1, 2]), [each(&[0, 1, 1, 3]), each(&[0, 1, 1, 2])].concat());
    let ones = vec![1; rank];
    format!(
        "graph case(x: f32{:?}) -> (y) {{\n  a = conv(x, {})\n  \
         y = conv(a, {}, groups = {groups}, dilations = {dilations:?}, pads = {pads:?}) + {}\n}}",
        [&[batch, 4], &image[..]].concat(),
        weights(&[&[channels, 4], &ones[..]].concat(), 1),
        weights(&[&[filters, depth], &size[..]].concat(), 2),
        weights(&[&[filters], &ones[..]].concat(), 3),
    )
}

/// A batched or broadcast product, of weights or activations, either of which may be transposed.
pub fn matrix_product(rng: &mut Rng) -> String {
    let (m, n) =
        (rng.pick(&[17, 49, 64, 65, 197, 500, 4200]), rng.pick(&[16, 33, 72, 128, 250, 520]));
    let k = rng.pick(&[60, 64, 77, 136, 520, 1100]);
    let batches: [(&[usize], &[usize]); 5] =
        [(&[], &[]), (&[], &[]), (&[2], &[]), (&[3], &[3]), (&[2, 1], &[2])];
    let (left, right) = rng.pick(&batches[..if m > 1000 { 2 } else { 5 }]);
    let mut inputs = Vec::new();
    let mut operand = |name: &str, batch: &[usize], [rows, columns]: [usize; 2], kind: usize| {
        let shape = |last: [usize; 2]| [batch, &last].concat();
        let swap = Vec::from_iter((0..batch.len()).chain([batch.len() + 1, batch.len()]));
        let (declared, text) = match kind {
            0 => return weights(&shape([rows, columns]), rows),
            1 => ([rows, columns], name.into()),
            2 => ([columns, rows], format!("transpose({name}, {swap:?})")),
            _ => ([rows, 4], format!("matmul({name}, {})", weights(&[4, columns], 2))),
        };
        inputs.push(format!("{name}: f32{:?}", shape(declared)));
        text
    };
    let a = operand("a", left, [m, k], rng.pick(&[0, 1, 2, 3, 3, 3]));
    let b = operand(
        "b",
        right,
        [k, n],
        rng.pick(&[0, 0, 0, 1, 2, 3]).max(usize::from(a.starts_with("clip"))),
    );
    format!(
        "graph case({}, skip: f32[{m}, {n}]) -> (y) {{\n  y = matmul({a}, {b}) + {} + skip\n}}",
        inputs.join(", "),
        weights(&[n], 3)
    )
}

/// A product with many tiles for each multiprocessor, so that blocks persist and may pair up.
pub fn large_product(rng: &mut Rng) -> String {
    let (depth, columns) = (rng.pick(&[24, 64, 136, 256]), rng.pick(&[64, 200, 256, 520, 768]));
    let bias = weights(&[columns, 1, 1], 3);
    let (batch, side, size) = (rng.within(5..=7), rng.within(50..=56), rng.pick(&[1, 1, 1, 3]));
    let (channels, left) = match rng.below(4) {
        0 => (3, "x".into()),
        _ => (depth, format!("conv(x, {})", weights(&[depth, 3, 1, 1], 1))),
    };
    let filter = weights(&[columns, channels, size, size], 2);
    format!(
        "graph case(x: f32[{batch}, 3, {side}, {side}], skip: f32[{side}, {side}]) -> (y) {{\n  \
         y = transpose(relu(conv({left}, {filter}, pads = {}) + {bias} + skip), [0, 2, 3, 1])\n}}",
        size / 2
    )
}

/// Blocks whose results can replace their residuals, on about so many pixels.
pub fn residual_blocks(rng: &mut Rng, pixels: usize) -> String {
    let (channels, narrow) = (rng.pick(&[200, 256, 320]), rng.pick(&[24, 64, 128]));
    let (batch, size) = (rng.within(2..=3), rng.pick(&[1, 3]));
    let side = (pixels / batch).isqrt() + rng.within(1..=4);
    let layer = |x: &str, shape: [usize; 4], added: &str| {
        let (filter, pads) = (weights(&shape, shape[0]), shape[2] / 2);
        format!("clip(conv({x}, {filter}, pads = {pads}){added}, -7, 8)")
    };
    let block = |x: &str| {
        let inner =
            layer(&layer(x, [narrow, channels, 1, 1], ""), [narrow, narrow, size, size], "");
        layer(&inner, [channels, narrow, 1, 1], &format!(" + {x}"))
    };
    format!(
        "graph case(x: f32[{batch}, 3, {side}, {side}]) -> (y) {{\n  a = {}\n  b = {}\n  c = {}\n  \
         y = {}\n}}",
        layer("x", [channels, 3, 1, 1], ""),
        block("a"),
        block("b"),
        layer("c", [16, channels, 1, 1], "")
    )
}

pub fn kernels_in_place(variant: &Variant) -> usize {
    variant.graph.nodes.iter().filter(|node| node.reads.contains(&node.writes[0])).count()
}

/// A gated layer or a rotary embedding, in one of its spellings, on so many rows. It is one kernel.
pub fn in_halves(rng: &mut Rng, rows: usize) -> String {
    let (depth, heads, half) = (rng.pick(&[64, 72]), rng.within(3..=4), rng.pick(&[4, 20, 32]));
    let (width, all) = (heads * half, 2 * heads * half);
    let dense = |columns: usize, seed: usize| {
        format!("(x @ {} + {})", weights(&[depth, columns], seed), weights(&[columns], seed + 1))
    };
    let by_head =
        format!("transpose(reshape({}, [{rows}, {heads}, 2 * {half}]), [1, 0, 2])", dense(all, 1));
    let table =
        |name: &str, columns: usize, seed| format!("{name} = {}", weights(&[rows, columns], seed));
    let (outputs, body) = match rng.below(5) {
        0 => ("y", format!("y = relu({}) * {}", dense(2 * width, 1), dense(2 * width, 3))),
        1 => ("y", format!("h = {}\ny = h[:, :{width}] * abs(h[:, {width}:])", dense(all, 1))),
        2 => ("y", format!("h = {}\ny = max(h[:, 0::2], h[:, 1::2])", dense(all, 1))),
        3 => (
            "y",
            format!(
                "h = {by_head}\n{}\n{}\na = h[:, :, :{half}]\nb = h[:, :, {half}:]\n\
             y = concat(a * c - b * s, b * c + a * s, axis = 2)",
                table("c", half, 5),
                table("s", half, 6),
            ),
        ),
        _ => (
            "q, k, v",
            format!(
                "h = {by_head}\n{}\n{}\nq = turned(h[2:], c, s)\nk = turned(h[:1], c, s)\nv = h[1:2]",
                table("c", 2 * half, 5),
                table("s", 2 * half, 6),
            ),
        ),
    };
    format!(
        "fn turned(h, c, s) -> (y) {{\n  \
         y = h * c + concat(-h[:, :, {half}:], h[:, :, :{half}], axis = 2) * s\n}}\n\
         graph case(x: f32[{rows}, {depth}]) -> ({outputs}) {{\n{body}\n}}"
    )
}

/// A convolution in f16 whose sums are stored one by one as they are, the moment that they are done.
pub fn bare_convolution(rng: &mut Rng) -> String {
    let (channels, side) = (rng.pick(&[37, 64]), rng.within(250..=260));
    format!(
        "graph case(x: f16[1, {channels}, {side}, {side}], w: f16[64, {channels}, 3, 3]) -> (y) {{\n  \
         y = conv(x, w, strides = 2, pads = 1)\n}}"
    )
}

/// The same program in f64.
pub fn in_f64(source: String) -> String {
    source.replace("f32", "f64")
}

/// Products with an operand that is a scalar input, which lies among a kernel's parameters.
pub fn of_a_scalar() -> [String; 2] {
    let product =
        "graph case(x: f32[70, 64], scalar s: f32[]) -> (y = x @ broadcast(s, [64, 48])) {}";
    [product.into(), in_f64(product.into())]
}

/// A gate whose two slices read one residual, and so must not replace it.
pub fn sliced_gate() -> String {
    format!(
        "graph case(x: f32[130, 32]) -> (y) {{
           r = clip(relu(x) @ {}, -3, 3)
           h = clip(x @ {}, -3, 3)
           g = reshape(h[:, :128] * abs(h[:, 128:]), [130, 2, 64])
           y = (g[:, 0] + r) @ {} + (g[:, 1] * r) @ {}
         }}",
        weights(&[32, 64], 1),
        weights(&[32, 256], 2),
        weights(&[64, 16], 3),
        weights(&[64, 16], 4),
    )
}

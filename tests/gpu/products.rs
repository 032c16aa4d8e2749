//! Seeded sweeps of convolutions and matrix products of odd shapes, in each precision.

use graphshot::{Plan, Precision};

use crate::exact::{Case, check_all, native_arch, weights};
use crate::support::rng::Rng;

const CASES: u64 = 40;
const ON_TENSOR_CORES: [Precision; 3] = [Precision::F16, Precision::BF16, Precision::TF32];

/// A convolution of an input, of a stored activation, or of one that its loader computes.
fn convolution(rng: &mut Rng) -> String {
    let (rank, batch) = (rng.pick(&[1, 2, 2, 2, 2, 3]), rng.pick(&[1, 1, 2, 3]));
    let groups = rng.pick(&[1, 1, 1, 1, 2, 3]);
    let depth = rng.pick(&[3, 8, 17, 24, 40, 64, 72, 128, 200]);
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
        2 if depth % 2 == 0 => {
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
    format!(
        "graph case(x: f32{:?}) -> (y) {{\n  a = {left}\n  y = relu(conv(a, {}, {window}){second} + {})\n}}",
        [&[batch, inputs], &image[..]].concat(),
        filter(3),
        per_channel(filters, 4),
    )
}

/// A batched or broadcast product, of weights or activations, either of which may be transposed.
fn matrix_product(rng: &mut Rng) -> String {
    let (m, n) =
        (rng.pick(&[9, 49, 64, 65, 197, 500, 4200]), rng.pick(&[16, 33, 72, 128, 250, 520]));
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

fn cases(program: fn(&mut Rng) -> String, precisions: &[Precision]) -> Vec<Case> {
    let arch = native_arch();
    let case = |seed: u64| {
        let precision = precisions[seed as usize % precisions.len()];
        Case { source: program(&mut Rng::new(seed)), precision, arch }
    };
    (0..CASES * precisions.len() as u64).map(case).collect()
}

fn ends_with(kind: &'static str) -> impl Fn(&Plan) -> Result<(), String> {
    move |plan| {
        let label = &plan.variants()[0].graph.nodes.last().unwrap().label;
        label.starts_with(kind).then_some(()).ok_or(format!("the last kernel is {label}"))
    }
}

#[test]
#[ignore = "needs a GPU"]
fn convolutions_on_tensor_cores() {
    check_all(&cases(convolution, &ON_TENSOR_CORES), ends_with("tensor-core"));
}

#[test]
#[ignore = "needs a GPU"]
fn matrix_products_on_tensor_cores() {
    check_all(&cases(matrix_product, &ON_TENSOR_CORES), ends_with("tensor-core"));
}

#[test]
#[ignore = "needs a GPU"]
fn convolutions_in_f32() {
    check_all(&cases(convolution, &[Precision::F32]), ends_with("tiled"));
}

#[test]
#[ignore = "needs a GPU"]
fn matrix_products_in_f32() {
    check_all(&cases(matrix_product, &[Precision::F32]), ends_with("tiled"));
}

/// What the sweeps ask of their plans holds before any GPU is involved.
#[test]
fn the_sweeps_reach_the_tensor_cores() {
    use graphshot::{Model, Options};
    for (seed, program) in
        (0..3 * CASES).flat_map(|s| [convolution, matrix_product].map(|p| (s, p)))
    {
        let source = program(&mut Rng::new(seed));
        let graph = graphshot_ir::text::parse(&source, "case.gsir".as_ref(), &Default::default());
        let options = Options::new().precision(ON_TENSOR_CORES[seed as usize % 3]);
        let options = options.targets(&["sm_90a".parse().unwrap()]);
        let program = Model::from_graph(graph.unwrap(), &options).unwrap().generate().unwrap();
        let label = &program.variants[0].graph.nodes.last().unwrap().label;
        assert!(label.starts_with("tensor-core"), "{label} ends {source}");
    }
}

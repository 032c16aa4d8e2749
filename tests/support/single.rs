//! What a product in f32 must do, however it is multiplied.

use graphshot::{Arch, Model, Options, Tensor};
use graphshot_ir::{Bindings, interpret, text};

use super::rng::Rng;

/// Runs a model on its inputs.
pub type Run<'a> = &'a dyn Fn(&Model, &[Tensor]) -> Vec<Tensor>;

/// What `run` and the interpreter, which sums in f64, make of `a @ transpose(b)`.
fn multiplied(a: Vec<f32>, b: Vec<f32>, depth: usize, arch: Arch, run: Run) -> [Vec<f64>; 2] {
    let [rows, columns] = [a.len() / depth, b.len() / depth];
    let source = format!(
        "graph g(a: f32[{rows}, {depth}], b: f32[{columns}, {depth}]) -> (y = a @ transpose(b)) {{}}"
    );
    let graph = text::parse(&source, "single.gsir".as_ref(), &Bindings::default()).unwrap();
    let inputs =
        [Tensor::new(&[rows, depth], a).unwrap(), Tensor::new(&[columns, depth], b).unwrap()];
    let exact = interpret::run(&graph, &inputs).unwrap();
    let model = Model::from_graph(graph, &Options::new().targets(&[arch])).unwrap();
    [run(&model, &inputs), exact].map(|outputs| outputs[0].to_f64())
}

fn positive(count: usize, rng: &mut Rng) -> Vec<f32> {
    (0..count).map(|_| rng.below(1 << 24) as f32 / (1 << 24) as f32).collect()
}

/// The relative error by norm on positive operands, where every truncation leans the same way.
pub fn error_at([rows, depth, columns]: [usize; 3], arch: Arch, run: Run) -> f64 {
    let rng = &mut Rng::new(1);
    let (a, b) = (positive(rows * depth, rng), positive(columns * depth, rng));
    let [found, exact] = multiplied(a, b, depth, arch, run);
    let squares = |numbers: &mut dyn Iterator<Item = f64>| numbers.map(|x| x * x).sum::<f64>();
    let errors = squares(&mut found.iter().zip(&exact).map(|(a, b)| a - b));
    (errors / squares(&mut exact.into_iter())).sqrt()
}

/// Each row and each column has one unusual number, or is all scaled by one.
pub fn assert_keeps_the_ends_of_the_range(arch: Arch, run: Run) {
    const DEPTH: usize = 64;
    let signalling = f32::from_bits(0x7f80_0001);
    let odd_ones = [f32::INFINITY, f32::NEG_INFINITY, f32::NAN, signalling, 0.0, 1.0];
    let rng = &mut Rng::new(1);
    let mut operand = |scales: [f32; 6], largest: f32| {
        let mut numbers = Vec::from_iter(positive(16 * DEPTH, rng).into_iter().map(|x| x + 1.0));
        let mut lines = numbers.chunks_mut(DEPTH);
        odd_ones.into_iter().zip(&mut lines).for_each(|(odd, line)| line[3] = odd);
        scales
            .into_iter()
            .zip(&mut lines)
            .for_each(|(by, line)| line.iter_mut().for_each(|x| *x *= by));
        lines.next().unwrap()[3] = largest;
        numbers
    };
    let a = operand([1e-38, 1e-35, -1e-20, 1e10, 1e30, 0.0], f32::MAX);
    let b = operand([1e30, 1e12, -1e20, 1e-3, 0.25, 0.0], 0.5);
    let [found, exact] = multiplied(a, b, DEPTH, arch, run);
    for (at, (found, exact)) in found.into_iter().zip(exact).enumerate() {
        // The sums of the least numbers are subnormal.
        let is_near = exact.is_finite() && (found - exact).abs() <= 1e-6 * exact.abs() + 1e-43;
        let agrees = is_near || found == exact || (found.is_nan() && exact.is_nan());
        assert!(agrees, "row {}, column {}: {found:e} for {exact:e} on {arch}", at / 16, at % 16);
    }
}

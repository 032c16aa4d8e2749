//! What a loop that is one kernel does in ways of its own.

use graphshot::{Model, Tensor};
use graphshot_ir::interpret;

use super::{Backend, parse};

pub fn sines_and_quotients_are_accurate_at_any_size(backend: &dyn Backend) {
    let sizes = (-150..=128).flat_map(|power| [1.0, -1.3, 1.7].map(|x| x * 2f64.powi(power)));
    let quarter_turns = (1..400).map(|n| f64::from(n * n) * std::f64::consts::FRAC_PI_2);
    let others = [0.0, -0.0, f32::MAX.into(), f64::NAN];
    let x = Vec::from_iter(sizes.chain(quarter_turns).chain(others).map(|x| x as f32));
    let graph = parse(&format!(
        "graph g(x: f32[{}]) -> (s, c, less, more) {{
           s = x  c = x  less = x  more = x
           for t in 0..1 {{ s = sin(s)  c = cos(c)  less = less / 1.1  more = more / -0.003 }}
         }}",
        x.len()
    ));
    let inputs = [Tensor::vector(x.clone())];
    let model = Model::from_graph(graph.clone(), &backend.options().resident_loops(true)).unwrap();
    assert!(model.generate().unwrap().cuda().contains("= over_constant("));
    let found = backend.prepare(&model)(&inputs).unwrap();
    let expected = interpret::run(&graph, &inputs).unwrap();
    for (output, (found, expected)) in found.iter().zip(expected).enumerate() {
        for ((found, expected), x) in found.to_f64().into_iter().zip(expected.to_f64()).zip(&x) {
            let units = (found as f32).to_bits().abs_diff((expected as f32).to_bits());
            let allowed = if output < 2 { 2 } else { u32::from(x.abs() < 1e-30) };
            let agrees = units <= allowed || (found.is_nan() && expected.is_nan());
            assert!(agrees, "output {output} is {found:e} at {x:e}, not {expected:e}");
        }
    }
}

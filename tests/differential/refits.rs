//! A refit gives what compiling the new weights afresh does.

use graphshot::{ErrorKind, Model, Options, Plan, Precision, Tensor, f16};
use graphshot_compiler::Program;
use graphshot_ir::{Op, interpret};
use graphshot_runtime::format::{Argument, Space, Work};
use rayon::prelude::*;

use crate::parse;
use crate::support::host::{run_all_on_host, run_on_host};
use crate::support::oracle::Oracle;
use crate::support::random_graph::{Case, seeds};
use crate::support::rng::Rng;
use crate::support::weights::{
    borrowed, hollow_plan, model_with, network, network_weights, refit, with_names,
};
use crate::support::{layers, products};

const PRECISIONS: [Precision; 4] =
    [Precision::F16, Precision::F32, Precision::BF16, Precision::TF32];

fn options(arch: &str, precision: Precision) -> Options {
    Options::new().targets(&[arch.parse().unwrap()]).precision(precision)
}

/// They invite every shortcut: they are equal, uniform, and neutral in a product.
fn ones(like: &Tensor) -> Tensor {
    let all = Tensor::scalar(1f32).broadcast(like.shape());
    let bytes = interpret::evaluate(&Op::Cast(like.dtype()), &[&all]).unwrap()[0].to_bytes();
    Tensor::from_bytes(like.ty().clone(), bytes).unwrap()
}

/// Where the constants that the kernels take are, in their order.
fn offsets(program: &Program) -> Vec<usize> {
    let nodes = program.variants.iter().flat_map(|variant| variant.graph.all_nodes());
    let arguments = nodes.flat_map(|node| match &node.work {
        Work::Kernel(launch) => &launch.arguments[..],
        _ => &[],
    });
    let constants = arguments.filter_map(|argument| match argument {
        Argument::Pointer(at) if at.space == Space::Constant => Some(at.offset as usize),
        _ => None,
    });
    constants.collect()
}

/// The two have the same kernels, which find the same bytes. Returns how many recipes made those.
fn assert_alike(refitted: &Program, fresh: &Program) -> usize {
    assert!(refitted.sources == fresh.sources, "the kernels differ");
    let (steps, mut made) = (&refitted.recipes.as_ref().unwrap().steps, 0);
    for (own, other) in offsets(refitted).into_iter().zip(offsets(fresh)) {
        if let Some(step) = steps.iter().find(|step| step.constant == Some(own)) {
            let bytes = step.bytes();
            assert!(refitted.constants[own..][..bytes] == fresh.constants[other..][..bytes]);
            made += 1;
        }
    }
    made
}

#[test]
fn a_folded_norm_and_weights_that_were_equal_take_new_values() {
    let (old, new) = (network_weights(0), network_weights(1));
    assert_eq!(old[5].1, old[7].1);
    for (arch, precision) in
        ["sm_90a", "sm_80"].into_iter().flat_map(|x| PRECISIONS.map(|p| (x, p)))
    {
        let options = options(arch, precision);
        let mut program = network(&old, &options.clone().refittable(true)).generate().unwrap();
        // One at a time, so that each refit needs what the plan has kept of the others.
        borrowed(&new).chunks(1).try_for_each(|one| refit(&mut program, one)).unwrap();
        let fresh = network(&new, &options).generate().unwrap();
        assert!(assert_alike(&program, &fresh) >= 4);
        if (arch, precision) == ("sm_80", Precision::F16) {
            let x = [interpret::random_tensor(&fresh.variants[0].inputs[0].ty, 1).unwrap()];
            let results = run_on_host(&program, &x).unwrap();
            assert!(results == run_on_host(&fresh, &x).unwrap() && results[0] != results[1]);
        }
    }
}

#[test]
fn every_packing_is_made_as_the_compiler_makes_it() {
    let generators =
        [products::convolution, products::matrix_product, |rng: &mut Rng| layers::chain(rng, 40)];
    let made = (0..96).into_par_iter().map(|seed: usize| {
        let source = generators[seed % 3](&mut Rng::new(seed as u64));
        let arch = ["sm_90a", "sm_80", "sm_90", "sm_75"][seed / 12 % 4];
        let options = options(arch, PRECISIONS[seed / 3 % 4]).across_layers(true);
        let (plain, weights) = with_names(&parse(&source), Tensor::clone);
        let compile =
            |graph, options| Model::from_graph(graph, &options).unwrap().generate().unwrap();
        let fresh = compile(plain.clone(), options.clone());
        let mut program = compile(plain, options.refittable(true));
        // A weight with one element is no literal in a refittable plan's kernel.
        if program.sources != fresh.sources {
            return 0;
        }
        let before = program.constants.clone();
        let others = Vec::from_iter(weights.iter().map(|(name, x)| (name.clone(), ones(x))));
        for given in [borrowed(&others), borrowed(&weights)] {
            refit(&mut program, &given).unwrap();
        }
        assert!(program.constants == before, "{source}");
        assert_alike(&program, &fresh).min(1)
    });
    let compared: usize = made.sum();
    assert!(compared > 48, "{compared} programs had weights to compare");
}

#[test]
fn random_programs_take_their_weights_from_a_refit() {
    let prepare = |seed: u64| {
        let (case, precision) = (Case::random(seed), PRECISIONS[seed as usize % 2]);
        let (graph, weights) = with_names(&case.graph, ones);
        let options = options("sm_80", precision).tensor_cores(false).refittable(true);
        let model = Model::from_graph(graph, &options).unwrap();
        let mut program = model.generate().ok().filter(|_| !weights.is_empty())?;
        match refit(&mut program, &borrowed(&weights)) {
            Err(error) if error.kind() == ErrorKind::BadData => return None,
            outcome => outcome.unwrap(),
        }
        Some((case, precision, program))
    };
    let all: Vec<_> = seeds(0..120).into_par_iter().filter_map(prepare).collect();
    assert!(all.len() > 30, "only {} programs were refitted", all.len());
    let calls = Vec::from_iter(all.iter().map(|(case, _, program)| (program, &*case.inputs)));
    for ((case, precision, _), outputs) in all.iter().zip(run_all_on_host(&calls)) {
        let oracle = Oracle::new(&case.graph, &case.inputs, *precision).unwrap();
        oracle.check(&outputs.unwrap()).unwrap_or_else(|why| panic!("{why}, in\n{:#}", case.graph));
    }
}

#[test]
fn a_file_s_quantized_weights_take_new_codes_and_scales() {
    let source = r#"weights "w.safetensors"
    graph g(x: f32[3, 128]) -> (y) {
      y = x @ (cast(weight("codes"), f32) * weight("scales")) + x @ from_fp8(weight("floats"))
    }"#;
    let weights = |step: usize| {
        let bytes = || (0..128 * 128).map(|at| at * step % 61);
        let tensors = [
            ("codes", Tensor::new(&[128, 128], bytes().map(|x| x as i8 - 30).collect())),
            ("floats", Tensor::new(&[128, 128], bytes().map(|x| x as u8).collect())),
            ("scales", Tensor::new(&[128], vec![0.125 * step as f32; 128])),
        ];
        tensors.map(|(name, tensor)| (name.to_string(), tensor.unwrap())).to_vec()
    };
    let (options, new) = (options("sm_89", Precision::F32), weights(7));
    let old = model_with(source, &weights(1), &options.clone().refittable(true));
    let mut program = old.generate().unwrap();
    refit(&mut program, &borrowed(&new)).unwrap();
    let x = [interpret::random_tensor(&program.variants[0].inputs[0].ty, 1).unwrap()];
    let oracle = Oracle::new(&model_with(source, &new, &options).graphs()[0], &x, Precision::F32);
    oracle.unwrap().check(&run_on_host(&program, &x).unwrap()).unwrap();
}

fn network_plan(refittable: bool) -> Plan {
    let options = options("sm_80", Precision::F16).refittable(refittable);
    hollow_plan(&network(&network_weights(1), &options).generate().unwrap())
}

#[test]
fn what_does_not_fit_is_refused_by_name() {
    let (plan, filled) = (network_plan(true), |x: f32| Tensor::vector(vec![x; 32]));
    let cases = [
        ("gian", filled(1.0), ErrorKind::BadCall, "no weight `gian`"),
        (
            "gain",
            Tensor::vector(vec![1f32; 31]),
            ErrorKind::BadCall,
            "`gain` is f32[32], not f32[31]",
        ),
        ("gain", Tensor::vector(vec![1i32; 32]), ErrorKind::BadCall, "not i32[32]"),
        ("gain", Tensor::vector(vec![1e300f64; 32]), ErrorKind::BadData, "`gain` overflows f32"),
        ("gain", filled(1e7), ErrorKind::BadData, "overflows f16"),
        ("gain", filled(1e-7), ErrorKind::BadData, "vanishes in f16"),
        ("variance", filled(-1.0), ErrorKind::BadData, "`variance` is NaN"),
    ];
    for (name, tensor, kind, words) in cases {
        let error = plan.refit(&[(name, &tensor)]).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    }
    let (wide, narrow) = (filled(2.0), Tensor::vector(vec![f16::from_f32(2.0); 32]));
    let bytes = |gain| plan.refit(&[("gain", gain)]).unwrap().to_bytes();
    assert!(bytes(&wide) == bytes(&narrow) && bytes(&wide) != plan.to_bytes());
    let twice = plan.refit(&[("gain", &wide), ("gain", &wide)]).unwrap_err();
    assert!(twice.to_string().contains("given twice"));
    let plain = network_plan(false).refit(&[("gain", &wide)]).unwrap_err();
    assert!(plain.to_string().contains("--refittable"));
}

#[test]
fn a_fault_of_the_first_weights_excuses_no_other() {
    let source = r#"weights "w.npz"
        graph g(x: f16[8, 64]) -> (y = x @ (weight("w") * 4)) {}"#;
    let filled = |x| Tensor::new(&[64, 64], vec![f16::from_f32(x); 64 * 64]).unwrap();
    let options = options("sm_80", Precision::F16).refittable(true);
    let tiny = model_with(source, &vec![("w".into(), filled(1e-6))], &options);
    let plan = hollow_plan(&tiny.generate().unwrap());
    plan.refit(&[("w", &filled(2e-6))]).unwrap();
    let error = plan.refit(&[("w", &filled(6e4))]).unwrap_err();
    assert!(error.to_string().contains("overflows f16"), "{error}");
}

#[test]
fn a_broken_recipe_is_an_error() {
    let (plan, weights) = (network_plan(true), network_weights(2));
    let mut refused = 0;
    for (at, damage) in
        (0..plan.recipes().unwrap().steps.len()).flat_map(|at| (0..4).map(move |x| (at, x)))
    {
        let mut recipes = plan.recipes().unwrap().clone();
        let step = &mut recipes.steps[at];
        match damage {
            0 => step.elements += 1,
            1 => step.operands.reverse(),
            2 => step.offset = Some(usize::MAX),
            _ => step.dtype = graphshot::DType::I64,
        }
        let loaded = Plan::from_bytes(plan.clone().with_recipes(Some(recipes)).to_bytes());
        refused += usize::from(loaded.and_then(|plan| plan.refit(&borrowed(&weights))).is_err());
    }
    assert!(refused > 50, "{refused}");
}

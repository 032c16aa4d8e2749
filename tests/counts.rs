//! Sizes that are known only at run time: ranges, counts that depend on the data, and caches.

mod support;

use graphshot_compiler::{Model, Options, Precision};
use graphshot_ir::{Tensor, interpret};
use graphshot_runtime::Plan;
use rayon::prelude::*;

use support::counted::{CASES, Case, Run};
use support::host::{run_all_on_host, run_on_host};
use support::onnx_cases::folder;

fn on_host() -> Options {
    Options::new().targets(&["sm_80".parse().unwrap()]).tensor_cores(false)
}

fn load(name: &str, options: &Options) -> Result<Model, String> {
    Model::load(folder().join(format!("sized_{name}.onnx")), options)
        .map_err(|error| error.to_string())
}

fn refusal(name: &str, options: &Options) -> String {
    load(name, options).err().expect("it is refused")
}

fn call(model: &Model, inputs: &[Tensor]) -> Result<Vec<Tensor>, String> {
    let graph = model
        .optimized()
        .iter()
        .find(|graph| graph.fill(inputs, 0).is_some())
        .ok_or("no member fits")?;
    interpret::call(graph, inputs).map_err(|error| error.to_string())
}

fn ramp(shape: &[usize]) -> Tensor {
    let count: usize = shape.iter().product();
    Tensor::new(shape, (0..count).map(|at| (at * 7 % 11) as f32 / 4.0 - 1.0).collect()).unwrap()
}

#[test]
fn random_models_agree_with_themselves_at_the_exact_size() {
    let check = |case: &Case| {
        let models = [case.load(&Options::new())?, case.load(&Options::new().poison_spare(true))?];
        case.runs.iter().try_for_each(|run| {
            let shape = run.inputs[0].shape();
            let exact = Options::new().dim("A", &shape[..1]).dim("B", &shape[1..2]);
            let exact = call(
                &Model::load(&case.path, &exact).map_err(|error| error.to_string())?,
                &run.inputs,
            )?;
            run.check(&exact).map_err(|why| format!("at the exact size: {why}"))?;
            let mut graphs =
                models.iter().flat_map(|model| [&model.graphs()[0], &model.optimized()[0]]);
            graphs.try_for_each(|graph| {
                let results = interpret::run(graph, &graph.fill(&run.inputs, 0xff).unwrap());
                run.compare(&graph.trim(results.map_err(|error| error.to_string())?), &exact)
            })
        })
    };
    Case::assert_all(CASES.par_iter().map(|case| (case, check(case))).collect::<Vec<_>>());
}

#[test]
fn random_models_pass_as_generated_kernels() {
    // Each kind of step is in one of these.
    let cases = &CASES[..32];
    let options = on_host().poison_spare(true);
    let programs: Vec<_> =
        cases.par_iter().map(|case| case.load(&options).unwrap().generate().unwrap()).collect();
    let runs = Vec::from_iter(cases.iter().zip(&programs).flat_map(|(case, program)| {
        case.runs[..2].iter().map(move |run: &Run| (case, program, run))
    }));
    let found = run_all_on_host(&Vec::from_iter(
        runs.iter().map(|(_, program, run)| (*program, &*run.inputs)),
    ));
    Case::assert_all(runs.iter().zip(found).map(|((case, _, run), found)| {
        (*case, found.map_err(|error| error.to_string()).and_then(|found| run.check(&found)))
    }));
}

#[test]
fn attention_under_a_range_is_one_kernel_that_copies_its_values() {
    let options = on_host()
        .tensor_cores(true)
        .precision(Precision::F16)
        .range("S", 33..=64)
        .capacities("S", &[]);
    let model = load("attention", &options).unwrap();
    let program = model.generate().unwrap();
    let attentions =
        Vec::from_iter(program.sources.iter().filter(|x| x.entry.contains("attention")));
    let [attention] = attentions[..] else { panic!("{}", program.listing()) };
    assert!(!attention.text.contains("put_chunk(attention.values"), "{}", attention.text);
    for length in [33, 47, 64] {
        let inputs = [ramp(&[2, length, 32])];
        let exact = load("attention", &Options::new().dim("S", &[length])).unwrap();
        let (found, expected) =
            (run_on_host(&program, &inputs).unwrap(), call(&exact, &inputs).unwrap());
        assert!(graphshot_ir::closeness::relative_error(&found[0], &expected[0]) < 5e-3);
    }
}

#[test]
fn a_range_is_compiled_for_a_few_capacities() {
    let capacities = |options: Options| {
        let model = load("attention", &options).unwrap();
        let ranges = model.graphs().iter().map(|graph| &graph.counts().ranges[0]);
        Vec::from_iter(ranges.map(|range| (range.least, range.most)))
    };
    let range = |sizes| Options::new().range("S", sizes);
    assert_eq!(
        capacities(range(1..=512)),
        [(1, 16), (17, 32), (33, 64), (65, 128), (129, 192), (193, 256), (257, 384), (385, 512)]
    );
    let crossed =
        Model::load(&CASES[0].path, &Options::new().range("A", 1..=32).range("B", 1..=512));
    assert_eq!(crossed.unwrap().graphs().len(), 6 * 7);
    assert_eq!(capacities(range(50..=130)), [(50, 64), (65, 96), (97, 130)]);
    assert_eq!(capacities(range(0..=9).capacities("S", &[4])), [(0, 4), (5, 9)]);
    assert!(
        refusal("attention", &range(1..=9).capacities("S", &[10])).contains("10 is outside 1..9")
    );
}

#[test]
fn paired_sizes_are_not_crossed() {
    let options = Options::new().dim("A", &[1, 4, 4]).dim("B", &[16, 4, 2]);
    let shapes = |options: &Options| {
        let model = Model::load(&CASES[0].path, options).unwrap();
        Vec::from_iter(
            model.graphs().iter().map(|graph| graph.shape(graph.inputs()[0].value)[..2].to_vec()),
        )
    };
    assert_eq!(shapes(&options.clone().pair(&["A", "B"])), [[1, 16], [4, 4], [4, 2]]);
    assert_eq!(shapes(&options).len(), 6);
    let uneven = Model::load(&CASES[0].path, &options.dim("B", &[4]).pair(&["A", "B"]));
    assert!(uneven.err().unwrap().to_string().contains("as many sizes"));
}

#[test]
fn a_size_with_no_limit_needs_a_bound_and_keeps_to_it() {
    assert!(refusal("range", &Options::new()).contains("`--bound steps=N`"));
    assert!(
        refusal("range", &Options::new().bound("steps", 4).bound("stops", 4))
            .contains("--bound stops")
    );
    let model = load("range", &on_host().bound("steps", 4)).unwrap();
    let program = model.generate().unwrap();
    for (limit, expected) in
        [(-2i64, Some(vec![])), (3, Some(vec![0i64, 1, 4])), (4, Some(vec![0, 1, 4, 9])), (5, None)]
    {
        let inputs = [Tensor::scalar(limit)];
        for found in [
            call(&model, &inputs),
            run_on_host(&program, &inputs).map_err(|error| error.to_string()),
        ] {
            match &expected {
                Some(squares) => assert_eq!(found.unwrap(), [Tensor::vector(squares.clone())]),
                None => {
                    assert!(found.unwrap_err().contains("`steps` needs more than its bound of 4"))
                }
            }
        }
    }
}

#[test]
fn a_bound_in_a_branch_cuts_nothing_outside_it() {
    let model = load("branch", &Options::new().bound("few", 3)).unwrap();
    let inputs = |taken| [Tensor::vector(vec![1f32; 7]), Tensor::scalar(taken)];
    assert_eq!(call(&model, &inputs(false)).unwrap()[1].shape(), [1, 7]);
    assert!(call(&model, &inputs(true)).unwrap_err().contains("`few` needs more"));
}

#[test]
fn a_scale_gives_a_count_the_size_that_it_gives_an_extent() {
    let ranged = load("scaled", &on_host().range("S", 85..=95)).unwrap();
    for length in 85..=95 {
        let exact = load("scaled", &Options::new().dim("S", &[length])).unwrap();
        let x = [ramp(&[1, 1, length])];
        assert_eq!(call(&ranged, &x).unwrap(), call(&exact, &x).unwrap());
    }
    let found = run_on_host(&ranged.generate().unwrap(), &[ramp(&[1, 1, 90])]).unwrap();
    assert_eq!(found[0].shape(), [1, 1, 116]);
}

#[test]
fn a_range_that_starts_too_small_is_told_so() {
    assert!(
        refusal("pool", &Options::new().range("S", 1..=20)).contains("at S=1, so start the range")
    );
}

#[test]
fn sizes_that_must_agree_are_checked_in_each_run() {
    let model = load(
        "sum",
        &on_host().range("A", 2..=3).range("B", 2..=3).capacities("A", &[]).capacities("B", &[]),
    )
    .unwrap();
    assert_eq!(call(&model, &[ramp(&[2]), ramp(&[2])]).unwrap()[0].to_f64(), [-2.0, 1.5]);
    let inputs = [ramp(&[2]), ramp(&[3])];
    let on_host = run_on_host(&model.generate().unwrap(), &inputs).unwrap_err().to_string();
    assert_eq!(
        [call(&model, &inputs).unwrap_err(), on_host],
        ["y: the sizes of its operands do not agree"; 2]
    );
}

#[test]
fn an_op_that_cannot_follow_a_count_is_refused_by_name() {
    let error = refusal("spectrum", &Options::new().range("S", 2..=8));
    assert!(
        error.contains("y (DFT) is not supported: it cannot take this size at run time"),
        "{error}"
    );
}

#[test]
fn a_cache_that_grows_by_concat_is_written_in_place() {
    let options = on_host()
        .range("past", 0..=6)
        .range("new", 1..=3)
        .capacities("new", &[])
        .state("keys", "all_keys");
    let model = load("cache", &options).unwrap();
    let program = model.generate().unwrap();
    let writes = program.variants[0].graph.all_nodes().flat_map(|node| &node.writes);
    let mut to_arena =
        writes.filter(|region| region.start.space == graphshot_runtime::format::Space::Arena);
    assert!(to_arena.all(|region| region.width < 2 * 6 * 64 * 4), "{}", program.listing());

    let mut states =
        vec![Tensor::scalar(0i64), Tensor::new(&[2, 6, 64], vec![f32::NAN; 768]).unwrap()];
    let mut past = ramp(&[2, 0, 64]);
    for (length, new) in [(0, 2), (2, 1), (3, 2)] {
        let exact =
            load("cache", &Options::new().dim("past", &[length]).dim("new", &[new])).unwrap();
        let expected = call(&exact, &[ramp(&[2, new, 64]), past]).unwrap();
        let inputs = [vec![ramp(&[2, new, 64])], states].concat();
        let mut found = run_on_host(&program, &inputs).unwrap();
        for found in [&found, &call(&model, &inputs).unwrap()] {
            assert!(graphshot_ir::closeness::relative_error(&found[0], &expected[0]) < 1e-5);
            assert_eq!(found[1], Tensor::scalar((length + new) as i64));
        }
        (states, past) = (found.split_off(1), expected[1].clone());
    }
    let negative = [ramp(&[2, 1, 64]), Tensor::scalar(-1i64), states[1].clone()];
    assert!(call(&model, &negative).unwrap_err().contains("length is negative"));
    let overfull = run_on_host(&program, &[vec![ramp(&[2, 2, 64])], states].concat());
    assert!(overfull.unwrap_err().to_string().contains("the cache is full at 6"));
}

#[test]
fn a_plan_with_counts_hides_their_ports_and_takes_a_new_version() {
    let compiled =
        |options: Options| load("attention", &options).unwrap().compile().unwrap().to_bytes();
    let bytes = compiled(on_host().range("S", 3..=4));
    assert_eq!((compiled(on_host().dim("S", &[4]))[8], bytes[8]), (1, 2));
    let plan = Plan::from_bytes(bytes).unwrap();
    assert_eq!(Vec::from_iter(plan.inputs().chain(plan.outputs()).map(|port| port.0)), ["x", "y"]);
    let mut variant = plan.variants()[0].clone();
    variant.counts.outputs[0].count = 7;
    let broken = Plan::assemble(vec![variant], plan.modules().into(), plan.constants().into());
    assert!(broken.unwrap_err().to_string().contains("its counts do not fit"));
}

//! What users stored with a release opens in every later one. The GPU suite runs the plan.

mod support;

use graphshot::{Model, Options, Plan, Precision, Tensor, Tuning};
use graphshot_ir::interpret;
use support::version1::{self, FOLDER};

#[test]
fn the_plan_opens_whole() {
    let plan = Plan::load(format!("{FOLDER}/loop.shot")).unwrap();
    let ports = plan.inputs().chain(plan.outputs()).chain(plan.states());
    let ports = Vec::from_iter(ports.map(|(name, ty)| format!("{name}: {ty}")));
    assert_eq!(
        ports,
        ["x: f32[16, 32]", "goal: f32[]", "y: f32[16, 32]", "halvings: i64[]", "total: f32[2]"]
    );
    assert_eq!((plan.variants().len(), plan.modules().len()), (2, 20));
    assert!(plan.variants().iter().all(|variant| variant.graph.nodes.len() == 13));
}

#[test]
fn the_program_gives_its_results() {
    let model = Model::load(format!("{FOLDER}/loop.gsir"), &Options::new().dim("N", &[16]));
    let inputs = [&version1::inputs()[..], &[Tensor::vector(vec![0f32; 2])]].concat();
    let outputs = interpret::run(&model.unwrap().optimized()[0], &inputs).unwrap();
    version1::assert_results(&outputs[0], &outputs[1], &outputs[2]);
}

#[test]
fn the_tuning_file_applies() {
    let tuning = Tuning::load(format!("{FOLDER}/layers.tuning")).unwrap();
    let options = Options::new().precision(Precision::F16).targets(&["sm_90a".parse().unwrap()]);
    let model = Model::load(format!("{FOLDER}/layers.gsir"), &options.tuning(tuning)).unwrap();
    let cuda = model.generate().unwrap().cuda();
    assert!(cuda.contains("ROWS = 64, COLUMNS = 32, SPLIT = 2, STAGES = 16"));
}

//! Sizes that are known only at run time, through a session.

use graphshot_compiler::{Model, Options, Precision};
use graphshot_ir::closeness::relative_error;
use graphshot_ir::{DType, Tensor, TensorType, interpret};
use graphshot_runtime::{DeviceTensor, Engine, ErrorKind, Session};
use rayon::prelude::*;

use crate::card::{gpu, native_arch, options, portable_arch};
use crate::exact::check_all_by_rank;
use crate::support::counted::{CASES, Case};
use crate::support::onnx_cases::folder;
use crate::support::rng::Rng;
use crate::support::{exact, spare};

fn load(name: &str, options: &Options) -> Model {
    Model::load(folder().join(format!("sized_{name}.onnx")), options).unwrap()
}

fn session(model: &Model) -> Session {
    Engine::new(&model.compile().unwrap(), gpu()).unwrap().session().unwrap()
}

fn random(shape: &[usize]) -> Tensor {
    interpret::random_tensor(&TensorType::new(DType::F32, shape), shape[1] as u64).unwrap()
}

fn attend(x: &Tensor) -> Tensor {
    let exact = load("attention", &Options::new().dim("S", &x.shape()[1..2]));
    interpret::run(&exact.graphs()[0], std::slice::from_ref(x)).unwrap().remove(0)
}

#[test]
#[ignore = "needs a GPU"]
fn random_models_agree_with_onnxruntime_at_each_size() {
    let (device, options) = (gpu(), options().poison_spare(true));
    let cases = &CASES[..64];
    let plans: Vec<_> =
        cases.par_iter().map(|case| case.load(&options).unwrap().compile().unwrap()).collect();
    Case::assert_all(cases.iter().zip(plans).map(|(case, plan)| {
        let mut session = Engine::new(&plan, device.clone()).unwrap().session().unwrap();
        let outcome = case.runs.iter().try_for_each(|run| {
            session.poison().unwrap();
            run.check(&session.call(&run.inputs).map_err(|error| error.to_string())?)
        });
        (case, outcome)
    }));
}

#[test]
#[ignore = "needs a GPU"]
fn one_session_takes_any_length_from_the_host_or_the_gpu() {
    let mut session =
        session(&load("attention", &options().precision(Precision::F16).range("S", 1..=1024)));
    let device = session.device().clone();
    for length in [1024, 1, 700, 513, 33, 32, 5, 257] {
        let x = random(&[2, length, 32]);
        let expected = attend(&x);
        session.set_input("x", &x.values::<f32>().unwrap()).unwrap();
        session.run().unwrap();
        assert_eq!(session.output_shape("y").unwrap(), [2, length, 32]);
        let found = session.output_tensor("y").unwrap();
        assert!(relative_error(&found, &expected) < 1e-2, "{length}");

        let room =
            DeviceTensor::zeros(&device, TensorType::new(DType::F32, [2 * 1024 * 32])).unwrap();
        session.set_tensor("x", &Tensor::new(x.shape(), vec![0f32; 64 * length]).unwrap()).unwrap();
        session.bind_input("x", &DeviceTensor::from_host(&device, &x).unwrap()).unwrap();
        session.bind_output("y", &room).unwrap();
        session.run().unwrap();
        assert_eq!(session.output_shape("y").unwrap(), [2, length, 32]);
        assert_eq!(room.to_host().unwrap().to_f64()[..64 * length], found.to_f64());
        session.unbind_output("y").unwrap();
    }
    assert_eq!(
        session.set_tensor("x", &random(&[2, 1025, 32])).unwrap_err().kind(),
        ErrorKind::BadCall
    );
}

#[test]
#[ignore = "needs a GPU"]
fn going_over_a_bound_fails_that_call_alone() {
    let mut session = session(&load("range", &options().bound("steps", 4)));
    let error = session.call(&[Tensor::scalar(5i64)]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BadData);
    assert!(error.to_string().contains("`steps` needs more than its bound of 4"), "{error}");
    assert_eq!(session.call(&[Tensor::scalar(3i64)]).unwrap(), [Tensor::vector(vec![0i64, 1, 4])]);
    assert_eq!(session.call(&[Tensor::scalar(0i64)]).unwrap()[0].shape(), [0]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_cache_grows_until_it_is_full_and_then_stays_as_it_is() {
    let options = options().range("past", 0..=6).range("new", 1..=3).state("keys", "all_keys");
    let (mut session, mut past) = (session(&load("cache", &options)), random(&[2, 0, 64]));
    for new in [3, 1, 1] {
        let exact =
            load("cache", &Options::new().dim("past", &past.shape()[1..2]).dim("new", &[new]));
        let mut expected =
            interpret::run(&exact.graphs()[0], &[random(&[2, new, 64]), past]).unwrap();
        assert!(
            relative_error(&session.call(&[random(&[2, new, 64])]).unwrap()[0], &expected[0])
                < 1e-4
        );
        past = expected.remove(1);
    }
    let before = session.state("keys").unwrap();
    let error = session.call(&[random(&[2, 2, 64])]).unwrap_err();
    assert!(error.to_string().contains("the cache is full at 6"), "{error}");
    assert_eq!(
        (session.state("keys").unwrap(), session.state("past").unwrap()),
        (before, Tensor::scalar(5i64))
    );
}

#[test]
#[ignore = "needs a GPU"]
fn blocks_beyond_a_count_leave_no_trace() {
    let case = |seed: u64| {
        let mut rng = Rng::new(seed);
        // The longest have tiles enough for blocks to persist.
        let most = rng.pick(&[192, 512, 1024, 16_384]);
        let arch = if seed % 5 == 4 { portable_arch() } else { native_arch() };
        exact::Case::rounded(seed, spare::masked_layers(&mut rng, most), arch, 0.0)
    };
    check_all_by_rank(&Vec::from_iter((0..48).map(case)));
}

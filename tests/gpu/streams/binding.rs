//! Inputs and outputs at the caller's addresses, and transfers inside the graph.

use graphshot::Precision;
use graphshot_ir::interpret::random_tensor;

use super::*;

#[test]
#[ignore = "needs a GPU"]
fn each_run_is_for_the_data_that_is_bound_then() {
    let engine = affine();
    for options in [SessionOptions::new(), SessionOptions::new().plain_launches()] {
        let mut session = engine.session_with(&options).unwrap();
        let (x, y) = (row_on_gpu([1.0, 2.0]), row_on_gpu([0.0; 2]));
        session.bind_input("x", &x).unwrap();
        session.bind_output("y", &y).unwrap();
        session.run().unwrap();
        assert_eq!(on_host(&y), [3.0, 5.0]);

        x.write(&[3f32, 4.0]).unwrap();
        session.run().unwrap();
        assert_eq!(on_host(&y), [7.0, 9.0]);

        session.bind_input("x", &row_on_gpu([5.0, 6.0])).unwrap();
        drop(x);
        session.run().unwrap();
        assert_eq!(on_host(&y), [11.0, 13.0]);

        session.set_input("x", &[0f32; 2]).unwrap();
        session.unbind_output("y").unwrap();
        session.run().unwrap();
        assert_eq!(session.output::<f32>("y").unwrap(), [1.0; 2]);
        assert_eq!(on_host(&y), [11.0, 13.0]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_tensor_core_kernel_follows_its_binding_in_each_member_of_a_family() {
    let source = "graph product(x: f16[N, 256]) -> (y) {
      y = matmul(x, random(f16[256, 128], seed = 1, scale = 0.1))
    }";
    let engine = engine(source, &options().dim("N", &[128, 256]).precision(Precision::F16));
    let (mut bound, mut copied) = (engine.session().unwrap(), engine.session().unwrap());
    let mut seen = Vec::new();
    for (seed, rows) in [(1, 128), (2, 256), (3, 128), (4, 128)] {
        let x = random_tensor(&TensorType::new(DType::F16, [rows, 256]), seed).unwrap();
        bound.bind_input("x", &DeviceTensor::from_host(&gpu(), &x).unwrap()).unwrap();
        bound.run().unwrap();
        let y = bound.output_tensor("y").unwrap();
        assert!(y == copied.call(&[x]).unwrap()[0] && !seen.contains(&y));
        seen.push(y);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn sixteen_bytes_are_alignment_enough_for_tensor_cores() {
    let source = "graph products(x: f16[128, 128]) -> (y) { y = matmul(x, transpose(x)) + x }";
    let engine = engine(source, &options());
    let ty = TensorType::new(DType::F16, [128, 128]);
    let x = random_tensor(&ty, 1).unwrap();
    let room = DeviceTensor::zeros(&gpu(), vector(ty.bytes())).unwrap();
    let [input, output] = [16, 48 + ty.bytes() as u64].map(|skip| {
        // SAFETY: `room` outlives the launch.
        unsafe { DeviceTensor::from_raw(&gpu(), room.address() + skip, ty.clone()) }.unwrap()
    });
    input.write(&x.values::<graphshot::f16>().unwrap()).unwrap();
    let mut session = engine.session().unwrap();
    session.bind_input("x", &input).unwrap();
    session.bind_output("y", &output).unwrap();
    session.run().unwrap();
    assert!(output.to_host().unwrap() == engine.session().unwrap().call(&[x]).unwrap()[0]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_launch_keeps_its_tensors_from_the_host_and_alive() {
    let mut session = copying(&SessionOptions::new());
    let (first, second) = (on_gpu(&[0.0; 4]), on_gpu(&[0.0; 4]));
    for (y, value) in [(&first, 1.0), (&second, 2.0)] {
        session.bind_input("x", &on_gpu(&[value; 4])).unwrap();
        session.bind_output("y", y).unwrap();
        session.launch().unwrap();
    }
    assert_refused(first.to_host(), "`wait`");
    assert_refused(second.write(&[0f32; 4]), "`wait`");
    assert_refused(session.output::<f32>("v"), "no outputs");
    session.wait().unwrap();
    assert_eq!((on_host(&first), on_host(&second)), (vec![1.0; 4], vec![2.0; 4]));
    assert_eq!(session.output::<f32>("v").unwrap(), [9.0; 4]);
    assert_refused(session.output::<f32>("y"), "bound");
}

#[test]
#[ignore = "needs a GPU"]
fn a_bad_binding_is_refused_before_the_launch() {
    let mut session = copying(&SessionOptions::new());
    let whole = on_gpu(&[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]);
    // SAFETY: `whole` outlives every launch.
    let part = |address, length| unsafe { DeviceTensor::from_raw(&gpu(), address, vector(length)) };
    assert_refused(part(whole.address() + 4, 4), "multiple of 16");
    assert_refused(part(whole.address() + 16, 1 << 30), "left in its allocation");
    assert_refused(part(std::ptr::from_ref(&0u128).addr() as u64, 4), "not GPU memory");
    assert_refused(session.bind_input("x", &whole), "f32[4]");
    assert_refused(session.bind_output("y", &whole), "f32[4]");
    assert_refused(session.bind_output("x", &whole), "no output `x`");

    session.bind_input("x", &part(whole.address(), 4).unwrap()).unwrap();
    session.bind_output("y", &part(whole.address(), 4).unwrap()).unwrap();
    assert_refused(session.run(), "`x` uses too");
    session.bind_output("y", &part(whole.address() + 16, 4).unwrap()).unwrap();
    session.run().unwrap();
    assert_eq!(on_host(&whole), [0.0, 1.0, 2.0, 3.0, 0.0, 1.0, 2.0, 3.0]);

    let error = DeviceTensor::zeros(&gpu(), vector(1 << 44)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    let huge = Port { name: "huge".into(), ty: vector(1 << 44) };
    let error = by_hand(vec![huge], vec![], vec![], vec![]).session().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    session.run().unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn a_copy_in_the_graph_sends_only_the_elements_in_use() {
    let wired = SessionOptions::new().copy_in_graph("x").copy_in_graph("y");
    for options in [wired.clone(), wired.plain_launches()] {
        let mut session = copying(&options);
        let steps = [
            (Some(1), 1.0, [1.0, 0.0, 0.0, 0.0]),
            (None, 2.0, [2.0; 4]),
            (Some(0), 3.0, [2.0; 4]),
            (Some(3), 4.0, [4.0, 4.0, 4.0, 2.0]),
        ];
        for (limit, value, expected) in steps {
            session.input_mut::<f32>("x", &[4]).unwrap().fill(value);
            session.limit_copy("x", limit).unwrap();
            session.run().unwrap();
            assert_eq!(session.output::<f32>("y").unwrap(), expected);
        }
        session.limit_copy("y", Some(5)).unwrap();
        assert_refused(session.run(), "5 elements");
        session.limit_copy("y", Some(2)).unwrap();
        session.input_mut::<f32>("u", &[4]).unwrap()[1] = 8.0;
        session.run().unwrap();
        assert_eq!(session.output::<f32>("y").unwrap(), [4.0; 2]);
        assert_eq!(session.output::<f32>("v").unwrap(), [9.0, 8.0, 9.0, 9.0]);
        assert_refused(session.limit_copy("u", Some(1)), "copy_in_graph");
        assert_refused(session.bind_input("x", &on_gpu(&[0.0; 4])), "copy_in_graph");
    }
}

//! The caller's streams, captures, graphs, contexts and kernels.

use std::ptr::null_mut;

use cudarc::driver::{CudaContext, sys};
use graphshot::{Device, Precision};

use super::*;
use crate::card::portable_arch;
use crate::runtime::{DIAMOND, compile, random_inputs};

/// Several kernels, with branches and tensor maps.
fn diamond() -> Plan {
    compile(DIAMOND, &options().precision(Precision::F16))
}

macro_rules! cuda {
    ($function:ident($($argument:expr),*)) => { sys::$function($($argument),*).result().unwrap() };
}

/// Launches a graph, waits for it, and destroys it.
///
/// # Safety
/// Both must be live, and their context current.
unsafe fn run_graph(graph: sys::CUgraph, stream: sys::CUstream) {
    let mut executable = null_mut();
    // SAFETY: the caller's promise.
    unsafe {
        cuda!(cuGraphInstantiateWithFlags(&mut executable, graph, 0));
        cuda!(cuGraphLaunch(executable, stream));
        cuda!(cuStreamSynchronize(stream));
        cuda!(cuGraphExecDestroy(executable));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_launch_takes_its_place_in_the_caller_s_stream() {
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    let (mut session, x) = (copying(&SessionOptions::new()), on_gpu(&[0.0; 4]));
    session.bind_input("x", &x).unwrap();
    for (turn, stream) in [stream.cu_stream(), null_mut()].repeat(20).into_iter().enumerate() {
        let value = turn as f32;
        session.set_input("u", &[-value; 4]).unwrap();
        // SAFETY: the stream and the tensor are live.
        unsafe {
            cuda!(cuMemsetD32Async(x.address(), value.to_bits(), 4, stream));
            session.launch_on(stream.cast()).unwrap();
        }
        session.wait().unwrap();
        assert_eq!(session.output::<f32>("y").unwrap(), [value; 4]);
        assert_eq!(session.output::<f32>("v").unwrap(), [-value; 4]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn sessions_join_a_capture_and_a_refusal_does_not_spoil_it() {
    // A global capture forbids other threads to allocate.
    alone(|| {
        let owner = CudaContext::new(0).unwrap().new_stream().unwrap();
        let (stream, engine) = (owner.cu_stream(), affine());
        let [mut first, mut second, mut unset] = [(); 3].map(|()| engine.session().unwrap());
        let [x, between] = [(); 2].map(|()| row_on_gpu([0.0; 2]));
        first.bind_input("x", &x).unwrap();
        first.bind_output("y", &between).unwrap();
        second.bind_input("x", &between).unwrap();
        let source = "graph grow(a: f32[]) -> (x) { x = a  while x < 9 limit 100 { x = x + 1 } }";
        let mut looping =
            crate::runtime::engine(source, &options().resident_loops(false)).session().unwrap();
        looping.set_input("a", &[0f32]).unwrap();

        let mut graph = null_mut();
        // SAFETY: everything outlives the launches, each of which is waited for.
        unsafe {
            let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
            cuda!(cuStreamBeginCapture_v2(stream, mode));
            first.launch_on(stream.cast()).unwrap();
            assert_refused(unset.launch_on(stream.cast()), "not set");
            assert_refused(
                looping.launch_on(stream.cast()),
                "a loop whose trips depend on the data",
            );
            second.launch_on(stream.cast()).unwrap();
            cuda!(cuStreamEndCapture(stream, &mut graph));
            assert_eq!(on_host(&between), [0.0; 2]);

            for value in [1f32, 2.0] {
                x.write(&[value; 2]).unwrap();
                run_graph(graph, stream);
                second.wait().unwrap();
                assert_eq!(second.output::<f32>("y").unwrap(), [4.0 * value + 3.0; 2]);
            }
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn sessions_become_children_of_the_caller_s_graph() {
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    let [mut first, mut second] = [(); 2].map(|()| copying(&SessionOptions::new()));
    let between = on_gpu(&[0.0; 4]);
    first.set_input("x", &[7f32; 4]).unwrap();
    first.bind_output("y", &between).unwrap();
    second.bind_input("x", &between).unwrap();
    let mut graph = null_mut();
    // SAFETY: everything outlives the launch, which is waited for.
    unsafe {
        cuda!(cuGraphCreate(&mut graph, 0));
        let node = first.add_to_graph(graph.cast(), &[]).unwrap();
        second.add_to_graph(graph.cast(), &[node]).unwrap();
        run_graph(graph, stream.cu_stream());
        cuda!(cuGraphDestroy(graph));
    }
    second.wait().unwrap();
    assert_eq!(second.output::<f32>("y").unwrap(), [7.0; 4]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_plan_whose_loops_are_counted_is_a_child_too() {
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    // One kernel, an unrolled loop, and a WHILE node.
    for (trips, is_resident) in [(20, true), (20, false), (5000, false)] {
        let step = "x = roll(x, 1, 0) + cast(t % 2, f32)";
        let source = format!("graph g(x: f32[2]) -> (x) {{ for t in 0..{trips} {{ {step} }} }}");
        let mut session =
            engine(&source, &options().resident_loops(is_resident)).session().unwrap();
        session.set_input("x", &[1f32, 2.0]).unwrap();
        let mut graph = null_mut();
        // SAFETY: everything outlives the launch, which is waited for.
        unsafe {
            cuda!(cuGraphCreate(&mut graph, 0));
            session.add_to_graph(graph.cast(), &[]).unwrap();
            run_graph(graph, stream.cu_stream());
            cuda!(cuGraphDestroy(graph));
        }
        session.wait().unwrap();
        let expected = [1.0, 2.0].map(|x| x + trips as f32 / 2.0);
        assert_eq!(session.output::<f32>("x").unwrap(), expected);
        session.set_input("x", &[2f32, 1.0]).unwrap();
        session.run().unwrap();
        assert_eq!(session.output::<f32>("x").unwrap(), [expected[1], expected[0]]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_session_does_not_guess_which_shape_the_caller_s_graph_ran() {
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    for is_bound in [false, true] {
        let mut session = engine(AFFINE, &options().dim("N", &[1, 2])).session().unwrap();
        let outputs = [1, 2].map(|rows| {
            DeviceTensor::zeros(&gpu(), TensorType::new(DType::F32, [rows, 2])).unwrap()
        });
        let graphs = outputs.each_ref().map(|output| {
            session.set_input("x", &vec![1f32; output.ty().elements()]).unwrap();
            if is_bound {
                session.bind_output("y", output).unwrap();
            }
            let mut graph = null_mut();
            // SAFETY: everything outlives the launches, which are waited for.
            unsafe {
                cuda!(cuGraphCreate(&mut graph, 0));
                session.add_to_graph(graph.cast(), &[]).unwrap();
            }
            graph
        });
        // SAFETY: as above.
        unsafe {
            run_graph(graphs[0], stream.cu_stream());
            graphs.into_iter().for_each(|graph| cuda!(cuGraphDestroy(graph)));
        }
        if is_bound {
            session.wait().unwrap();
            assert_eq!(on_host(&outputs[0]), [3.0; 2]);
        } else {
            assert_refused(session.wait(), "which of several shapes");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_session_works_in_the_caller_s_context_and_refuses_what_is_another_s() {
    let mut primary = copying(&SessionOptions::new());
    primary.set_input("x", &[0f32; 4]).unwrap();
    let plan = compile(AFFINE, &options().dim("N", &[1]));
    let (mut context, mut stream, mut current) = (null_mut(), null_mut(), null_mut());
    // SAFETY: the context outlives all that is made in it.
    unsafe {
        cuda!(cuCtxCreate_v4(&mut context, null_mut(), 0, 0));
        cuda!(cuStreamCreate(&mut stream, 0));
        let device = Device::from_context(context.cast()).unwrap();
        let mut session = Engine::new(&plan, device).unwrap().session().unwrap();
        session.set_input("x", &[1f32, 2.0]).unwrap();
        session.launch_on(stream.cast()).unwrap();
        session.wait().unwrap();
        assert_eq!(session.output::<f32>("y").unwrap(), [3.0, 5.0]);

        assert_refused(session.bind_input("x", &row_on_gpu([0.0; 2])), "another device");
        assert_refused(primary.launch_on(stream.cast()), "another GPU or context");
        primary.run().unwrap();
        cuda!(cuCtxGetCurrent(&mut current));
        assert_eq!(current, context);
        drop(session);
        cuda!(cuCtxDestroy_v2(context));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_capture_and_plain_launches_give_the_bits_of_the_graph() {
    alone(|| {
        let owner = CudaContext::new(0).unwrap().new_stream().unwrap();
        let (stream, plan) = (owner.cu_stream(), diamond());
        let (engine, inputs) = (Engine::new(&plan, gpu()).unwrap(), random_inputs(&plan, 1));
        let expected = engine.session().unwrap().call(&inputs).unwrap();
        let mut plain = engine.session_with(&SessionOptions::new().plain_launches()).unwrap();
        assert!(plain.call(&inputs).unwrap() == expected);

        let (mut session, mut graph) = (engine.session().unwrap(), null_mut());
        session.set_tensor("x", &inputs[0]).unwrap();
        session.poison().unwrap();
        // SAFETY: everything outlives the launch, which is waited for.
        unsafe {
            let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
            cuda!(cuStreamBeginCapture_v2(stream, mode));
            session.launch_on(stream.cast()).unwrap();
            cuda!(cuStreamEndCapture(stream, &mut graph));
            run_graph(graph, stream);
        }
        session.wait().unwrap();
        assert!(session.output_tensor("y").unwrap() == expected[0]);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_launches_a_session_s_graph() {
    let portable = options().precision(Precision::F16).targets(&[portable_arch()]);
    alone(|| launch_from_a_kernel(&compile(DIAMOND, &portable)));
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_launches_clusters_too() {
    alone(|| launch_from_a_kernel(&diamond()));
}

fn launch_from_a_kernel(plan: &Plan) {
    let engine = Engine::new(plan, gpu()).unwrap();
    let mut session = engine.session_with(&SessionOptions::new().device_launch()).unwrap();
    for inputs in [1, 2].map(|seed| random_inputs(plan, seed)) {
        session.bind_input("x", &DeviceTensor::from_host(&gpu(), &inputs[0]).unwrap()).unwrap();
        let declaration = r#"extern "C" __device__ int cudaGraphLaunch(void*, void*);"#;
        let fire_and_forget = "cudaGraphLaunch(word, (void*)0x0200000000000000);";
        run_kernel(declaration, fire_and_forget, session.raw_graph().unwrap().addr()).unwrap();
        session.wait().unwrap();
        let expected = engine.session().unwrap().call(&inputs).unwrap();
        assert!(session.output_tensor("y").unwrap() == expected[0]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn after_a_kernel_faults_every_call_says_so() {
    alone(|| {
        let mut bystander = copying(&SessionOptions::new());
        bystander.set_input("x", &[1f32; 4]).unwrap();
        bystander.run().unwrap();
        let errors = [
            run_kernel("", "*(volatile int*)word = 1;", 0).unwrap_err(),
            bystander.output::<f32>("y").unwrap_err(),
            bystander.set_input("x", &[1f32; 4]).unwrap_err(),
            bystander.run().unwrap_err(),
            Device::new(0).unwrap_err(),
        ];
        assert!(errors.iter().all(|error| error.kind() == ErrorKind::Fatal), "{errors:?}");
    });
}

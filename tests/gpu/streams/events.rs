//! Events inside the graph.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use cudarc::driver::{CudaContext, sys};
use graphshot::Event;

use super::*;

#[test]
#[ignore = "needs a GPU"]
fn two_sessions_chain_with_no_wait_on_the_host() {
    let (filled, drained) = (Event::new(&gpu()).unwrap(), Event::new(&gpu()).unwrap());
    let producing = SessionOptions::new().wait_before("y", &drained).signal_after("y", &filled);
    let consuming = SessionOptions::new().wait_before("x", &filled).signal_after("x", &drained);
    let (mut producer, mut consumer) = (copying(&producing), copying(&consuming));
    let between = on_gpu(&[0.0; 4]);
    producer.bind_output("y", &between).unwrap();
    consumer.bind_input("x", &between).unwrap();

    let frames = (0..100).map(|frame| (on_gpu(&[frame as f32; 4]), on_gpu(&[-1.0; 4])));
    let frames: Vec<_> = frames.collect();
    for (source, sink) in &frames {
        producer.bind_input("x", source).unwrap();
        consumer.bind_output("y", sink).unwrap();
        producer.launch().unwrap();
        consumer.launch().unwrap();
    }
    consumer.wait().unwrap();
    for (frame, (_, sink)) in frames.iter().enumerate() {
        assert_eq!(on_host(sink), [frame as f32; 4]);
    }
    assert_refused(copies().session_with(&producing.device_launch()), "no events");
}

static IS_OPEN: AtomicBool = AtomicBool::new(false);

/// Holds a stream up. It gives way in the end, so that a fault fails the test and does not hang it.
extern "C" fn gate(_: *mut c_void) {
    let start = Instant::now();
    while !IS_OPEN.load(SeqCst) && start.elapsed() < Duration::from_secs(10) {
        thread::yield_now();
    }
}

#[test]
#[ignore = "needs a GPU"]
fn an_early_output_signals_while_another_input_waits() {
    // Freeing memory, as other tests do, would wait for the gate.
    alone(|| {
        let [late, early, last] = [(); 3].map(|()| Event::new(&gpu()).unwrap());
        let options = SessionOptions::new().wait_before("u", &late);
        let mut session = copying(&options.signal_after("y", &early).signal_after("v", &last));
        session.set_input("x", &[1f32; 4]).unwrap();
        let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
        // SAFETY: the stream and the event are live, and the function makes no CUDA call.
        unsafe {
            let data = std::ptr::null_mut();
            sys::cuLaunchHostFunc(stream.cu_stream(), Some(gate), data).result().unwrap();
            sys::cuEventRecord(late.as_raw().cast(), stream.cu_stream()).result().unwrap();
        }
        session.launch().unwrap();
        early.wait().unwrap();
        let was_held = !last.is_done().unwrap();
        IS_OPEN.store(true, SeqCst);
        session.wait().unwrap();
        assert!(was_held && last.is_done().unwrap());
        assert_eq!(session.output::<f32>("v").unwrap(), [9.0; 4]);
    });
}

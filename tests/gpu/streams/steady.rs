//! Frame after frame.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use cudarc::driver::CudaContext;
use graphshot::Pipeline;

use super::*;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn no_replay_allocates_even_with_new_bindings_or_shapes() {
    // Other tests would take the GPU's memory meanwhile.
    alone(replay_and_count);
}

fn replay_and_count() {
    let context = CudaContext::new(0).unwrap();
    let free_bytes = || context.mem_get_info().unwrap().0;
    let mut session = engine(AFFINE, &options().dim("N", &[1, 2])).session().unwrap();
    let tensors = [(); 2].map(|()| row_on_gpu([0.0; 2]));
    let mut frame = |turn: usize| {
        session.bind_input("x", &tensors[turn % 2]).unwrap();
        session.bind_output("y", &tensors[1 - turn % 2]).unwrap();
        session.run().unwrap();
        session.unbind_output("y").unwrap();
        session.set_input("x", &[1f32; 4]).unwrap();
        session.run().unwrap();
        assert_eq!(session.output::<f32>("y").unwrap(), [3.0; 4]);
    };
    // The first call of each driver function looks up its symbol.
    frame(0);
    free_bytes();
    let before = ALLOCATIONS.get();
    // Free memory is the whole GPU's, so another process moves it now and then.
    let changes = (1..20).filter(|&turn| {
        let free = free_bytes();
        frame(turn);
        free_bytes() != free
    });
    let changes = changes.count();
    assert_eq!(ALLOCATIONS.get(), before);
    assert!(changes < 10, "the GPU's free memory changed in {changes} of 19 frames");
    assert_eq!(on_host(&tensors[0]), [1_048_575.0; 2]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_pipeline_keeps_its_frames_in_order_and_apart() {
    let mut pipeline = Pipeline::new(&copies(), 3).unwrap();
    let fill = |frame: usize| {
        move |session: &mut Session| {
            session.set_input("x", &[frame as f32; 4])?;
            session.set_input("u", &[0f32; 4])
        }
    };
    let (mut sent, mut received) = (0, Vec::new());
    while received.len() < 50 {
        while !pipeline.is_full() && sent < 50 {
            assert_refused(pipeline.submit(|session| session.set_input("x", &[0f32; 4])), "`u`");
            pipeline.submit(fill(sent)).unwrap();
            sent += 1;
        }
        if pipeline.is_full() {
            assert_refused(pipeline.submit(fill(0)), "full");
        }
        received.push(pipeline.receive().unwrap().unwrap().output::<f32>("y").unwrap()[3] as usize);
    }
    assert_eq!(received, Vec::from_iter(0..50));
    assert!(pipeline.receive().unwrap().is_none());
}

#[test]
#[ignore = "needs a GPU"]
fn a_frame_s_binding_does_not_pass_to_a_later_frame() {
    let (mut pipeline, kept) = (Pipeline::new(&affine(), 1).unwrap(), row_on_gpu([0.0; 2]));
    let first = |session: &mut Session| {
        session.set_input("x", &[1f32, 2.0]).and_then(|()| session.bind_output("y", &kept))
    };
    pipeline.submit(first).unwrap();
    pipeline.receive().unwrap();
    pipeline.submit(|session| session.set_input("x", &[3f32, 4.0])).unwrap();
    assert_eq!(pipeline.receive().unwrap().unwrap().output::<f32>("y").unwrap(), [7.0, 9.0]);
    assert_eq!(on_host(&kept), [3.0, 5.0]);
}

//! Two threads that share one engine, each with three frames under way.
//!
//!     graphshot compile examples/block.gsir --dim N=1 -o block.shot
//!     cargo run --release -p graphshot-runtime --example pipeline -- block.shot

use std::thread;

use graphshot_runtime::{Device, Engine, Pipeline, Plan};

type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const FRAMES: usize = 200;

fn main() -> Fallible<()> {
    let plan = Plan::load(std::env::args_os().nth(1).ok_or("usage: pipeline PLAN.shot")?)?;
    let engine = Engine::new(&plan, Device::new(0)?)?;
    thread::scope(|scope| {
        for camera in [(); 2].map(|()| scope.spawn(|| play(&plan, &engine))) {
            let sum = camera.join().map_err(|_| "a thread has panicked")??;
            println!("{FRAMES} frames, whose first elements sum to {sum}");
        }
        Ok(())
    })
}

fn play(plan: &Plan, engine: &Engine) -> Fallible<f32> {
    let (input, ty) = plan.inputs().next().ok_or("the plan has no input")?;
    let (output, _) = plan.outputs().next().ok_or("the plan has no output")?;
    let (mut pipeline, mut frames, mut sum) = (Pipeline::new(engine, 3)?, 0..FRAMES, 0.0);
    loop {
        while !pipeline.is_full()
            && let Some(frame) = frames.next()
        {
            pipeline.submit(|session| {
                session.input_mut(input, &ty.shape)?.fill((frame as f32).sin());
                Ok(())
            })?;
        }
        let Some(done) = pipeline.receive()? else { return Ok(sum) };
        sum += done.output::<f32>(output)?.first().unwrap_or(&0.0);
    }
}

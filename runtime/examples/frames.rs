//! A real-time loop: a frame every 5 ms, filled in place, with its transfers inside the graph.
//!
//!     graphshot compile examples/block.gsir --dim N=1 -o block.shot
//!     cargo run --release -p graphshot-runtime --example frames -- block.shot

use std::error::Error;
use std::thread::sleep;
use std::time::{Duration, Instant};

use graphshot_runtime::{Device, Engine, Plan, SessionOptions};

const PERIOD: Duration = Duration::from_millis(5);
const FRAMES: u32 = 200;

fn main() -> Result<(), Box<dyn Error>> {
    let plan = Plan::load(std::env::args_os().nth(1).ok_or("usage: frames PLAN.shot")?)?;
    let (input, ty) = plan.inputs().next().ok_or("the plan has no input")?;
    let (output, _) = plan.outputs().next().ok_or("the plan has no output")?;
    let options = SessionOptions::new().copy_in_graph(input).copy_in_graph(output);
    let mut session = Engine::new(&plan, Device::new(0)?)?.session_with(&options)?;

    let (start, mut slowest, mut sum) = (Instant::now(), Duration::ZERO, 0.0);
    for frame in 0..FRAMES {
        let due = start + frame * PERIOD;
        sleep(due.saturating_duration_since(Instant::now()));
        session.input_mut::<f32>(input, &ty.shape)?.fill((frame as f32).sin());
        session.launch()?;
        // The thread is free here, until it needs the result.
        session.wait()?;
        sum += session.output::<f32>(output)?.first().unwrap_or(&0.0);
        slowest = slowest.max(due.elapsed());
    }
    println!("{FRAMES} frames, each done within {slowest:.1?}; first elements sum to {sum}");
    Ok(())
}

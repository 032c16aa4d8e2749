//! Two sessions on two streams, joined by a tensor on the GPU and an event. The host waits once.
//!
//!     graphshot compile examples/block.gsir --dim N=1 -o block.shot
//!     cargo run --release -p graphshot-runtime --example chain -- block.shot block.shot

use std::error::Error;

use graphshot_runtime::{Device, DeviceTensor, Engine, Event, Plan, SessionOptions};

fn main() -> Result<(), Box<dyn Error>> {
    let plans = std::env::args_os().skip(1).map(Plan::load).collect::<Result<Vec<_>, _>>()?;
    let [first, second] = plans.as_slice() else { Err("usage: chain FIRST.shot SECOND.shot")? };
    let ((input, input_type), (handed, handed_type)) =
        first.inputs().zip(first.outputs()).next().ok_or("the first plan has no input")?;
    let ((taken, _), (output, _)) =
        second.inputs().zip(second.outputs()).next().ok_or("the second plan has no input")?;

    let gpu = Device::new(0)?;
    let (between, ready) = (DeviceTensor::zeros(&gpu, handed_type.clone())?, Event::new(&gpu)?);
    let signalling = SessionOptions::new().signal_after(handed, &ready);
    let waiting = SessionOptions::new().wait_before(taken, &ready);
    let mut producer = Engine::new(first, gpu.clone())?.session_with(&signalling)?;
    let mut consumer = Engine::new(second, gpu)?.session_with(&waiting)?;
    producer.bind_output(handed, &between)?;
    consumer.bind_input(taken, &between)?;

    producer.set_input(input, &vec![1f32; input_type.elements()])?;
    producer.launch()?;
    consumer.run()?;
    println!("{output} starts with {:?}", consumer.output::<f32>(output)?.first());
    // It has signalled already. This reports any bad data that it met.
    Ok(producer.wait()?)
}

//! A session on the stream and the buffers of a program that uses CUDA itself, here through cudarc.
//!
//!     graphshot compile examples/block.gsir --dim N=1 -o block.shot
//!     cargo run --release -p graphshot-runtime --example hosted -- block.shot

use std::error::Error;

use cudarc::driver::{CudaContext, DevicePtr};
use graphshot_runtime::{Device, DeviceTensor, Engine, Plan};

fn main() -> Result<(), Box<dyn Error>> {
    let plan = Plan::load(std::env::args_os().nth(1).ok_or("usage: hosted PLAN.shot")?)?;
    let (input, input_type) = plan.inputs().next().ok_or("the plan has no input")?;
    let (output, output_type) = plan.outputs().next().ok_or("the plan has no output")?;
    let gpu = Device::new(0)?;
    let mut session = Engine::new(&plan, gpu.clone())?.session()?;

    let stream = CudaContext::new(0)?.new_stream()?;
    for value in [1f32, 2.0] {
        let x = stream.clone_htod(&vec![value; input_type.elements()])?;
        let y = stream.alloc_zeros::<f32>(output_type.elements())?;
        let (from, to) = (x.device_ptr(&stream).0, y.device_ptr(&stream).0);
        // SAFETY: the stream is live, and orders the launch with the buffers' use and their freeing.
        unsafe {
            session.bind_input(input, &DeviceTensor::from_raw(&gpu, from, input_type.clone())?)?;
            session.bind_output(output, &DeviceTensor::from_raw(&gpu, to, output_type.clone())?)?;
            session.launch_on(stream.cu_stream().cast())?;
        }
        println!("from {value}, {output} starts with {:?}", stream.clone_dtoh(&y)?.first());
        // This reports any bad data that the launch met.
        session.wait()?;
    }
    Ok(())
}

//! Operations as plain launches on a stream. The host then steers loops and branches.

use std::collections::BTreeMap;

use super::{
    Conditional, Context, HostWord, KernelCall, Operation, Parameter, Queue, Result, call,
};

/// Has a word for each condition, which kernels set in place of a graph's handle.
#[derive(Default)]
pub struct PlainLauncher(BTreeMap<usize, HostWord>);

impl PlainLauncher {
    /// Makes the words of an operation's loops and branches.
    pub fn prepare(&mut self, context: Context, operation: &Operation) -> Result {
        let Operation::Conditional(Conditional { condition, bodies, .. }) = operation else {
            return Ok(());
        };
        self.0.insert(*condition, HostWord::new(context)?);
        bodies.iter().flatten().try_for_each(|(inner, _)| self.prepare(context, inner))
    }

    /// Every operation must have been prepared. It waits before each trip and each branch.
    pub fn launch(&self, queue: Queue, operation: &mut Operation) -> Result {
        match operation {
            Operation::Kernel(kernel) => self.launch_kernel(queue, kernel),
            Operation::Copy(transfer) => transfer.pieces().try_for_each(|piece| {
                // SAFETY: the session keeps both ends until the stream is idle.
                unsafe { call!(cuMemcpy3DAsync_v2(&piece, queue.0)) }
            }),
            Operation::Wait(event) => queue.wait_for(event),
            Operation::Record(event) => queue.record(event),
            Operation::Conditional(Conditional { condition, bodies, .. }) => {
                let holds = || self.0[condition].read(queue).map(|word| word != 0);
                let run = |body: &mut Vec<(Operation, _)>| {
                    body.iter_mut().try_for_each(|(inner, _)| self.launch(queue, inner))
                };
                if let [first, second] = &mut bodies[..] {
                    return run(if holds()? { first } else { second });
                }
                while holds()? {
                    run(&mut bodies[0])?;
                }
                Ok(())
            }
        }
    }

    fn launch_kernel(&self, queue: Queue, kernel: &mut KernelCall) -> Result {
        for (place, condition) in &kernel.conditions {
            kernel.parameters[*place] = Parameter::host_condition(self.0[condition].address);
        }
        let k = kernel.describe();
        // SAFETY: the stream is live, and the session keeps all that the kernel names until the
        // stream is idle. The plan lists the parameters that a kernel takes.
        unsafe {
            call!(cuLaunchKernel(
                k.func,
                k.gridDimX,
                k.gridDimY,
                k.gridDimZ,
                k.blockDimX,
                k.blockDimY,
                k.blockDimZ,
                k.sharedMemBytes,
                queue.0,
                k.kernelParams,
                std::ptr::null_mut(),
            ))
        }
    }
}

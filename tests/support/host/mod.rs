//! Runs generated kernels on the host, so that a fault in them shows with no GPU.
//!
//! g++ compiles each kernel with `host.h` in place of the device prelude, and a child process
//! replays the program twice: with other poison in the arena, its nodes in another of the orders
//! that the edges allow, and its blocks and threads backwards. Both replays must give the same bits.
//!
//! A run also fails if a kernel touches a byte outside its declared regions, touches anything but
//! constants before it waits for earlier kernels, makes a misaligned access, overruns an array,
//! overflows a signed integer, or splits its threads between barriers.

mod build;
mod job;

use std::fmt;
use std::io::{Seek, Write};
use std::process::Command;

use graphshot_compiler::Program;
use graphshot_ir::Tensor;
use graphshot_runtime::format::{Launch, Port, Variant, Work, validate};
use rayon::prelude::*;

use build::{Kernel, Libraries, RUNNER};
use job::{Job, STATUS_BYTES};

/// The first is NaN as any float. The second is a large number, which `fmaxf` does not drop.
const POISONS: [u8; 2] = [0xff, 0x7b];
/// A program whose arena, inputs and constants are larger is worth optimizing.
const HEAVY_BYTES: usize = 1 << 20;

#[derive(Clone, PartialEq, Eq)]
pub enum HostError {
    /// A kernel reported bad data through the status word. This is the plan's message for it.
    BadData(String),
    /// The program needs Hopper's own instructions.
    NotPortable,
    /// The generated code or its schedule is at fault.
    Broken(String),
}

impl fmt::Display for HostError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BadData(message) | Self::Broken(message) => f.write_str(message),
            Self::NotPortable => f.write_str("kernels on wgmma do not run on the host"),
        }
    }
}

/// As `Display`, so that a compiler's log keeps its lines when a result is unwrapped.
impl fmt::Debug for HostError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for HostError {}

pub type HostResult<T = Vec<Tensor>> = Result<T, HostError>;

/// Runs the first variant that takes these inputs and uses no `wgmma`.
/// Any states follow the inputs, and their next values the outputs.
pub fn run_on_host(program: &Program, inputs: &[Tensor]) -> HostResult {
    run_all_on_host(&[(program, inputs)]).remove(0)
}

/// As [`run_on_host`] for each call, but much faster: the calls share a few runs of the compiler.
pub fn run_all_on_host(calls: &[(&Program, &[Tensor])]) -> Vec<HostResult> {
    let calls = Vec::from_iter(calls.iter().map(|&(program, inputs)| Call::new(program, inputs)));
    let libraries = Libraries::compile(calls.iter().flatten().flat_map(Call::kernels));
    calls.into_par_iter().map(|call| call?.run(&libraries)).collect()
}

struct Call<'a> {
    program: &'a Program,
    variant: &'a Variant,
    /// As the kernels take them: at capacity, and with the sizes of any ranges.
    inputs: Vec<Tensor>,
}

impl<'a> Call<'a> {
    fn new(program: &'a Program, inputs: &'a [Tensor]) -> HostResult<Self> {
        let types = || inputs.iter().map(Tensor::ty);
        let fill = |variant: &Variant| {
            let ports = Vec::from_iter(variant.inputs.iter().map(Port::declared));
            let filled = variant.counts.fill(&ports, inputs, POISONS[0])?;
            let wanted = variant.inputs.iter().chain(&variant.states).map(|port| &port.ty);
            wanted.eq(filled.iter().map(Tensor::ty)).then_some(filled)
        };
        let fits = |variant: &&Variant| fill(variant).is_some();
        let fitting = Vec::from_iter(program.variants.iter().filter(fits));
        assert!(!fitting.is_empty(), "no variant takes {:?}", Vec::from_iter(types()));
        for variant in &fitting {
            validate(variant, program.sources.len(), program.constants.len() as u64)
                .map_err(|invalid| HostError::Broken(format!("the plan is invalid: {invalid}")))?;
        }
        let is_portable = |variant: &&Variant| {
            variant.graph.all_nodes().all(|node| match &node.work {
                Work::Kernel(launch) => !program.sources[launch.module].text.contains("wgmma.mma"),
                _ => true,
            })
        };
        let variant = fitting.into_iter().find(is_portable).ok_or(HostError::NotPortable)?;
        Ok(Self { program, variant, inputs: fill(variant).unwrap() })
    }

    fn kernels(&self) -> impl Iterator<Item = Kernel<'a>> {
        self.variant.graph.all_nodes().filter_map(|node| match &node.work {
            Work::Kernel(launch) => Some(self.kernel(launch)),
            _ => None,
        })
    }

    fn kernel(&self, launch: &Launch) -> Kernel<'a> {
        let source = &self.program.sources[launch.module];
        let input_bytes: usize = self.inputs.iter().map(|input| input.ty().bytes()).sum();
        let bytes = self.variant.arena_bytes as usize + input_bytes + self.program.constants.len();
        let (arguments, heavy) = (launch.arguments.len(), bytes > HEAVY_BYTES);
        Kernel { text: &source.text, entry: &source.entry, arguments, heavy }
    }

    fn run(&self, libraries: &Libraries<'a>) -> HostResult {
        if let Some(log) = self.kernels().find_map(|k| libraries.symbols[&k].as_ref().err()) {
            return Err(HostError::Broken(format!("a kernel does not compile:\n{log}")));
        }
        let mut job = Job::new(self.variant, &self.program.constants, &self.inputs);
        for (poison, backwards) in POISONS.into_iter().zip([false, true]) {
            job.replay(poison, backwards, |launch| {
                libraries.symbols[&self.kernel(launch)].as_ref().unwrap()
            });
        }
        let printed = carry_out(&job)?;
        let (first, second) = printed.split_at(printed.len() / 2);
        let (first, second) = (self.outputs(first)?, self.outputs(second)?);
        match (0..first.len()).find(|&index| first[index] != second[index]) {
            None => Ok(first),
            Some(index) => Err(HostError::Broken(format!(
                "output {index} depends on poison or on the order of threads: {:?}, then {:?}",
                first[index], second[index]
            ))),
        }
    }

    /// Reads what one replay printed.
    fn outputs(&self, printed: &[u8]) -> HostResult {
        let (status, mut rest) = printed.split_first_chunk::<STATUS_BYTES>().unwrap();
        if let Some(fault) = (u32::from_ne_bytes(*status) as usize).checked_sub(1) {
            return Err(match self.variant.faults.get(fault) {
                Some(message) => HostError::BadData(message.clone()),
                None => HostError::Broken(format!("the plan has no message for fault {fault}")),
            });
        }
        let outputs = self.variant.outputs.iter().chain(&self.variant.states).map(|port| {
            let bytes = rest.split_off(..port.ty.bytes()).unwrap();
            let tensor = Tensor::from_bytes(port.ty.clone(), bytes.to_vec()).unwrap();
            // Only a bool can change on the way in.
            let not_bool = || HostError::Broken(format!("{} is not all 0 and 1", port.name));
            Some(tensor).filter(|tensor| tensor.to_bytes() == bytes).ok_or_else(not_bool)
        });
        let ports = Vec::from_iter(self.variant.outputs.iter().map(Port::declared));
        Ok(self.variant.counts.trim(&ports, outputs.collect::<HostResult>()?))
    }
}

/// Returns what the runner printed.
fn carry_out(job: &Job) -> HostResult<Vec<u8>> {
    let mut commands = tempfile::tempfile().unwrap();
    commands.write_all(&job.commands).and_then(|()| commands.rewind()).unwrap();
    let output = Command::new(&*RUNNER).stdin(commands).output().unwrap();
    if output.status.success() {
        return Ok(output.stdout);
    }
    let message = String::from_utf8_lossy(&output.stderr);
    Err(HostError::Broken(format!("{message} ({}; {})", output.status, job.legend())))
}

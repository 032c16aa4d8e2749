//! The `graphshot` command.

mod compare;
mod device;
mod failure;
mod inputs;
mod print;
mod source;
mod timing;
mod verbs;

use std::process::ExitCode;

use clap::Parser;

use failure::Failure;
use print::notice;
use verbs::{bench, compile, doctor, inspect, profile, run, setup, verify};

/// Compiles a tensor program with fixed shapes into one CUDA graph of generated kernels.
#[derive(Parser)]
#[command(
    name = "graphshot",
    version,
    after_help = "Exit status: 0 done, 1 a check found a difference, 2 bad input or usage, \
                  3 the machine lacks something."
)]
enum Verb {
    /// Compile a model to a plan, or print a stage of its compilation
    Compile(compile::Arguments),
    /// Run a model or a plan once
    Run(run::Arguments),
    /// Compare a compiled model's results with the interpreter's, or with a file
    Verify(verify::Arguments),
    /// Time preparation, the first call, replays and transfers
    Bench(bench::Arguments),
    /// Time each kernel
    Profile(profile::Arguments),
    /// Describe a model or a plan
    Inspect(inspect::Arguments),
    /// Say what this machine has, and how to get what it lacks
    Doctor,
    /// Fetch NVRTC, NVIDIA's CUDA compiler library, into the user's cache
    Setup(setup::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Verb::parse() {
        Verb::Compile(arguments) => compile::main(arguments),
        Verb::Run(arguments) => run::main(arguments),
        Verb::Verify(arguments) => verify::main(arguments),
        Verb::Bench(arguments) => bench::main(arguments),
        Verb::Profile(arguments) => profile::main(arguments),
        Verb::Inspect(arguments) => inspect::main(arguments),
        Verb::Doctor => doctor::main(),
        Verb::Setup(arguments) => setup::main(arguments),
    };
    let (status, message) = match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Difference(message)) => (1, message),
        Err(Failure::BadInput(message)) => (2, message),
        Err(Failure::Machine(message)) => (3, message),
    };
    // A fault in IR text comes with its own heading.
    notice!("error: {}", message.strip_prefix("error: ").unwrap_or(&message).trim_end());
    ExitCode::from(status)
}

//! The command line: its verbs, and its exit status.

use std::ffi::OsString;

use clap::{CommandFactory, Parser};

use crate::failure::Failure;
use crate::print::write_notice;
use crate::progress;
use crate::timing::TimingFlags;
use crate::verbs::{
    bench, compile, completions, doctor, generate, inspect, profile, refit, report, run, setup,
    verify,
};

/// Compiles a tensor program with fixed shapes into one CUDA graph of generated kernels.
#[derive(Parser)]
#[command(
    name = "graphshot",
    bin_name = "graphshot",
    version,
    after_help = "Exit status: 0 done, 1 a check found a difference, 2 bad input or usage, \
                  3 the machine lacks something."
)]
enum Verb {
    /// Compile a model to a plan, or print a stage of its compilation
    Compile(compile::Arguments),
    /// Give a plan new weights, with no compiler
    Refit(refit::Arguments),
    /// Run a model or a plan once
    Run(run::Arguments),
    /// Stream a language model's answer to a prompt
    Generate(generate::Arguments),
    /// Compare a compiled model's results with the interpreter's, or with a file
    Verify(verify::Arguments),
    /// Time preparation, the first call, replays and transfers
    Bench(TimingFlags),
    /// Time each kernel
    Profile(TimingFlags),
    /// Describe a model or a plan
    Inspect(inspect::Arguments),
    /// Write a page that shows what the compiler did with a model
    Report(report::Arguments),
    /// Say what this machine has, and how to get what it lacks
    Doctor(doctor::Arguments),
    /// Fetch NVRTC, NVIDIA's CUDA compiler library, into the user's cache
    Setup(setup::Arguments),
    /// Print a script that completes verbs and flags in a shell
    Completions(completions::Arguments),
}

/// Runs a command line, whose first word is the program's name, and returns its exit status.
#[doc(hidden)]
pub fn command(words: impl IntoIterator<Item = OsString>) -> u8 {
    let verb = match Verb::try_parse_from(words) {
        Ok(verb) => verb,
        Err(usage) => {
            let _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    graphshot_compiler::nvrtc::observe(progress::kernels_done);
    let outcome = match verb {
        Verb::Compile(arguments) => compile::main(arguments),
        Verb::Refit(arguments) => refit::main(arguments),
        Verb::Run(arguments) => run::main(arguments),
        Verb::Generate(arguments) => generate::main(arguments),
        Verb::Verify(arguments) => verify::main(arguments),
        Verb::Bench(arguments) => bench::main(arguments),
        Verb::Profile(arguments) => profile::main(arguments),
        Verb::Inspect(arguments) => inspect::main(arguments),
        Verb::Report(arguments) => report::main(arguments),
        Verb::Doctor(arguments) => doctor::main(arguments),
        Verb::Completions(arguments) => completions::main(arguments, Verb::command()),
        Verb::Setup(arguments) => setup::main(arguments),
    };
    let (status, message) = match outcome {
        Ok(()) => return 0,
        Err(Failure::Difference(message)) => (1, message),
        Err(Failure::BadInput(message)) => (2, message),
        Err(Failure::Machine(message)) => (3, message),
    };
    // A fault in IR text comes with its own heading.
    let message = message.strip_prefix("error: ").unwrap_or(&message).trim_end();
    write_notice(&format!("error: {message}"));
    status
}

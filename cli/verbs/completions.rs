//! `graphshot completions`

use clap_complete::Shell;

use crate::failure::Outcome;
use crate::print;

#[derive(clap::Args)]
pub struct Arguments {
    shell: Shell,
}

pub fn main(Arguments { shell }: Arguments, mut command: clap::Command) -> Outcome {
    // The generator panics if a write fails, so it gets a buffer.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "graphshot", &mut script);
    // A script holds no name of the user's, and needs its tabs.
    print::write_result(&String::from_utf8_lossy(&script))
}

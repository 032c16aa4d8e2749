//! The sizes of program that are refused before they can fill the memory.

use graphshot_ir::Graph;

use crate::Error;

const MAX_OPS: usize = 1 << 17;
/// Scheduling keeps a bit for each pair of kernels.
const MAX_KERNELS: usize = 1 << 15;

const ADVICE: &str = "Write what repeats as a loop, or split the model";

pub fn check_ops(graph: &Graph) -> Result<(), Error> {
    check(graph.all_nodes().len(), MAX_OPS, "ops and constants")
}

pub fn check_kernels(count: usize) -> Result<(), Error> {
    check(count, MAX_KERNELS, "kernels")
}

fn check(count: usize, limit: usize, things: &str) -> Result<(), Error> {
    if count > limit {
        return Err(Error::input(format!("the model comes to over {limit} {things}. {ADVICE}")));
    }
    Ok(())
}

//! Facts about a graph, which several stages need.

mod attention;
mod constants;
mod cost;
mod counted;
mod identity;
mod needed;
mod pairs;
mod places;
mod product;
mod quantized;
mod readers;
mod replaceable;
mod sparse;
mod tied;

pub use attention::*;
pub use constants::*;
pub use cost::*;
pub use counted::*;
pub use identity::*;
pub use needed::*;
pub use pairs::*;
pub use places::*;
pub use product::*;
pub use quantized::*;
pub use readers::Readers;
pub use replaceable::*;
pub use sparse::*;
pub use tied::find_tied_tables;

use graphshot_ir::{Graph, Op, UserKernel, Value};

/// The user's kernel that a value is a result of, if it is one's.
pub fn user_kernel(graph: &Graph, value: Value) -> Option<&UserKernel> {
    let Op::Kernel { kernel, .. } = &graph.producer(value)?.op else { return None };
    Some(kernel)
}

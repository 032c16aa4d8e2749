//! Loops and branches.
//!
//! A graph is cut at each of them into [pieces](pieces) of straight code. The other passes take one
//! piece at a time, and so know nothing of control flow.

mod generate;
mod pieces;
mod repeat;
mod simplify;

use graphshot_ir::Graph;

pub use generate::generate;
pub use pieces::map_pieces;

use crate::lower::lower;

/// `graph` is lowered. In the result each region holds the constants that it uses.
pub fn optimize(graph: &Graph, rewrite: Option<fn(&Graph) -> Graph>) -> Graph {
    let simple = lower(&simplify::simplify(graph, rewrite.is_some()));
    match rewrite {
        Some(mut rewrite) => lower(&map_pieces(&simple, &mut rewrite)),
        None => simple,
    }
}

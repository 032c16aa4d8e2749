//! Facts about a graph, which several stages need.

mod attention;
mod constants;
mod cost;
mod pairs;
mod product;
mod readers;
mod sparse;

pub use attention::*;
pub use constants::*;
pub use cost::*;
pub use pairs::*;
pub use product::*;
pub use readers::Readers;
pub use sparse::*;

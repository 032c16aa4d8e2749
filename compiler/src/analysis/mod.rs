//! Facts about a graph, which several stages need.

mod attention;
mod constants;
mod cost;
mod identity;
mod needed;
mod pairs;
mod places;
mod product;
mod quantized;
mod readers;
mod sparse;
mod tied;

pub use attention::*;
pub use constants::*;
pub use cost::*;
pub use identity::*;
pub use needed::*;
pub use pairs::*;
pub use places::*;
pub use product::*;
pub use quantized::*;
pub use readers::Readers;
pub use sparse::*;
pub use tied::find_tied_tables;

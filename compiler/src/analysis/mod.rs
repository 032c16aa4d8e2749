//! Facts about a graph, which several stages need.

pub mod attention;
pub mod constants;
pub mod cost;
pub mod product;
mod readers;
pub mod sparse;

pub use readers::Readers;

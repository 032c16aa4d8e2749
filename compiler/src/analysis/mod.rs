//! Facts about a graph of straight code, which several stages need.

pub mod attention;
mod readers;

pub use readers::Readers;

//! Lowering and rewriting, checked against the interpreter on the program as written.

mod contractions;
mod identities;
mod lowering;
mod properties;
mod scale;
mod structure;
mod support;
mod traps;

//! The tests that need a GPU. `tests/gpu/run` runs them; `cargo test` shows them as ignored.

mod attention;
mod card;
mod conformance;
mod counts;
mod decoder;
mod endurance;
mod exact;
mod gemv;
mod kernels;
mod layers;
mod lines;
mod loops;
mod order;
mod outliers;
mod products;
mod quantized;
mod random;
mod refits;
mod resident;
mod runtime;
mod sanitizer;
mod streams;
#[path = "../support/mod.rs"]
mod support;
mod tuning;

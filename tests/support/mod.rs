//! What the end-to-end tests share.

// Each test binary uses a part of it.
#![allow(dead_code)]

pub mod attention;
pub mod counted;
pub mod decoder;
pub mod driver;
pub mod exact;
pub mod gemv;
pub mod host;
pub mod kernels;
pub mod layers;
pub mod lines;
pub mod loops;
pub mod onnx_cases;
pub mod oracle;
pub mod products;
pub mod quantized;
pub mod random_graph;
pub mod rng;
pub mod single;
pub mod sixteen_bits;
pub mod spare;
pub mod swapping;
pub mod version1;
pub mod weights;

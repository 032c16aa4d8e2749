//! An ONNX model is refused or compiled.
#![no_main]

use graphshot_fuzz::{compile, saved};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    compile(&saved("model.onnx", data));
});

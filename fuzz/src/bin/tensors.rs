//! A file of tensors is refused, or all of its elements can be read.
#![no_main]

use graphshot_fuzz::saved;
use graphshot_ir::files;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let name = match data {
        [0x93, b'N', ..] => "x.npy",
        [b'P', b'K', ..] => "x.npz",
        _ => "x.safetensors",
    };
    for (_, tensor) in files::read(&saved(name, data)).unwrap_or_default() {
        assert_eq!(tensor.to_f64().len(), tensor.ty().elements());
    }
});

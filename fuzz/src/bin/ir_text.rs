//! A program is refused or compiled, and what is printed of it can be read again.
#![no_main]

use graphshot_fuzz::{compile, saved};
use graphshot_ir::{Bindings, text};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let path = saved("model.gsir", data);
    if let Some(model) = compile(&path) {
        let printed = model.graphs()[0].to_string();
        if let Err(error) = text::parse(&printed, &path, &Bindings::default()) {
            panic!("{error}\n{printed}");
        }
    }
});

//! A tuning file is refused, or is saved as it was read.
#![no_main]

use graphshot_compiler::Tuning;
use graphshot_fuzz::saved;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Ok(tuning) = Tuning::load(saved("model.tuning", data)) {
        assert_eq!(tuning.to_string().parse::<Tuning>().unwrap(), tuning);
    }
});

//! A plan is refused, or is saved as it was read. The input is tried as a file, and as the header
//! of a file with the right checksum.
#![no_main]

use graphshot_runtime::Plan;
use xxhash_rust::xxh3::xxh3_64;

const PAYLOAD_BYTES: usize = 1 << 17;

fn sealed(header: &[u8]) -> Vec<u8> {
    let mut file = [Plan::MAGIC, &[0; 32], header].concat();
    file.resize(file.len().next_multiple_of(4096) + PAYLOAD_BYTES, 0);
    file[32..40].copy_from_slice(&(header.len() as u64).to_le_bytes());
    let words = [1, file.len() as u64, xxh3_64(&file[32..])];
    file[8..32].copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
    file
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for plan in [data.to_vec(), sealed(data)].into_iter().flat_map(Plan::from_bytes) {
        let saved = plan.to_bytes();
        assert!(Plan::from_bytes(saved.clone()).unwrap().to_bytes() == saved);
    }
});

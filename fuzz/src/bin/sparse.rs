//! A sparse matrix is refused, or all of its entries lie within it.
#![no_main]

use graphshot_fuzz::saved;
use graphshot_ir::sparse::Matrix;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let path = saved(if data.starts_with(b"PK") { "a.npz" } else { "a.txt" }, data);
    if let Ok(Matrix { pattern, values }) = Matrix::read(&path, data.len() % 2 == 1) {
        let ([rows, columns], entries) = (pattern.shape(), pattern.indices().len());
        assert_eq!((pattern.offsets()[rows] as usize, values.ty().elements()), (entries, entries));
        assert!(pattern.indices().iter().all(|&column| (column as usize) < columns));
    }
});

//! Tensor files.

use std::fs;
use std::path::Path;

use graphshot_ir::interpret::random_tensor;
use graphshot_ir::{DType, Tensor, TensorType, files};

fn read_npy(description: &str, data: &[u8]) -> Result<Tensor, String> {
    let folder = tempfile::tempdir().unwrap();
    let (path, length) = (folder.path().join("x.npy"), description.len() as u16);
    let prefix = b"\x93NUMPY\x01\x00".as_slice();
    fs::write(&path, [prefix, &length.to_le_bytes(), description.as_bytes(), data].concat())
        .unwrap();
    files::read(&path).map(|mut tensors| tensors.remove(0).1).map_err(|error| error.to_string())
}

fn round_trip(path: &Path, tensor: &Tensor) -> Tensor {
    files::write(path, &[("x".into(), tensor.clone())]).unwrap();
    let [(name, again)] = files::read(path).unwrap().try_into().unwrap();
    assert_eq!(name, "x");
    again
}

#[test]
fn every_type_and_rank_comes_back() {
    let folder = tempfile::tempdir().unwrap();
    for file in ["x.npy", "x.npz", "x.safetensors"] {
        for dtype in DType::ALL {
            for shape in [&[][..], &[5], &[2, 0, 3], &[2, 3, 4]] {
                let tensor = random_tensor(&TensorType::new(dtype, shape), 1).unwrap();
                let view = tensor.transposed(&Vec::from_iter((0..shape.len()).rev()));
                let again = round_trip(&folder.path().join(file), &view);
                let widened = dtype == DType::BF16 && file != "x.safetensors";
                assert_eq!(again.dtype(), if widened { DType::F32 } else { dtype });
                assert_eq!((again.shape(), again.to_f64()), (view.shape(), view.to_f64()));
            }
        }
    }
}

#[test]
fn npy_in_column_major_order_or_big_endian() {
    let columns = "{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3), }";
    let expected = Tensor::new(&[2, 3], vec![1u8, 3, 5, 2, 4, 6]).unwrap();
    assert_eq!(read_npy(columns, &[1, 2, 3, 4, 5, 6]), Ok(expected));
    let big = "{'descr': '>i4', 'fortran_order': False, 'shape': (1,), }";
    assert_eq!(read_npy(big, &[0, 0, 1, 2]), Ok(Tensor::vector(vec![258i32])));
}

#[test]
fn npy_of_another_type_or_size_is_refused() {
    let refusal = |descr: &str, shape: &str| {
        let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}}}");
        read_npy(&header, &[0; 8]).unwrap_err()
    };
    assert!(refusal("<c8", "(1,)").contains("its element type is '<c8'; save it as"));
    assert!(refusal("<f4", "(3,)").contains("takes 12 bytes, but 8 were given"));
    assert!(refusal("<f4", "(4294967296, 4294967296)").contains("too large"));
}

#[test]
fn a_file_cut_short_anywhere_is_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    for file in ["x.npy", "x.npz", "x.safetensors"] {
        let path = folder.path().join(file);
        files::write(&path, &[("x".into(), Tensor::vector(vec![1f32, 2.0]))]).unwrap();
        let whole = fs::read(&path).unwrap();
        for length in 0..whole.len() {
            fs::write(&path, &whole[..length]).unwrap();
            assert!(files::read(&path).unwrap_err().to_string().contains(file));
        }
    }
}

#[test]
fn a_refused_write_leaves_the_file_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let named = |name: &str| (name.to_string(), Tensor::scalar(1u8));
    for (file, second) in [("x.npy", "b"), ("x.npz", "a"), ("x.csv", "b")] {
        let path = folder.path().join(file);
        fs::write(&path, "earlier").unwrap();
        assert!(files::write(&path, &[named("a"), named(second)]).is_err());
        assert_eq!(fs::read(&path).unwrap(), b"earlier");
    }
}

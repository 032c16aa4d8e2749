//! The files of SciPy's `save_npz`, in the formats CSR, CSC and COO.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use bytes::Bytes;
use zip::ZipArchive;

use super::{Matrix, Pattern, check_density, check_entries, check_shape};
use crate::files::npy;
use crate::infer::require;
use crate::{DType, Tensor};

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

struct Archive(ZipArchive<BufReader<File>>);

pub(super) fn read(path: &Path) -> Fallible<Matrix> {
    let archive = ZipArchive::new(BufReader::new(File::open(path)?));
    let mut archive =
        Archive(archive.map_err(|why| format!("it is no .npz file, or is damaged ({why})"))?);
    let format = archive.format()?;
    require!(
        ["csr", "csc", "coo"].contains(&&*format),
        "its format is {format:?}; save it with .tocsr()"
    );
    let shape = archive.integers("shape")?.into_iter().map(usize::try_from);
    let shape = <[usize; 2]>::try_from(shape.collect::<Result<Vec<_>, _>>().unwrap_or_default());
    let [rows, columns] = check_shape(shape.map_err(|_| "its shape is not two extents")?)?;
    let values = archive.array("data")?.to_f64();
    let count = check_entries(values.len())?;
    check_density([rows, columns], count)?;

    if format == "coo" {
        let mut indices = |name, extent: usize| -> Fallible<Vec<i64>> {
            let indices = archive.integers(name)?;
            require!(
                indices.len() == count,
                "it has {count} values, but {} in `{name}`",
                indices.len()
            );
            match indices.iter().position(|index| !(0..extent as i64).contains(index)) {
                Some(at) => Err(format!(
                    "entry {at} has the index {}, which is not in 0..{extent}",
                    indices[at]
                )
                .into()),
                None => Ok(indices),
            }
        };
        let places = indices("row", rows)?.into_iter().zip(indices("col", columns)?);
        let entries = places.zip(values).map(|((row, column), x)| (row as u32, column as u32, x));
        return Ok(Matrix::of_entries([rows, columns], entries.collect()));
    }
    let (offsets, indices) = (archive.integers("indptr")?, archive.integers("indices")?);
    require!(indices.len() == count, "it has {count} values, but {} indices", indices.len());
    Ok(match &*format {
        "csr" => Matrix::new(Pattern::new([rows, columns], &offsets, &indices)?, values),
        _ => Matrix::new(Pattern::new([columns, rows], &offsets, &indices)?, values).transposed(),
    })
}

impl Archive {
    fn member(&mut self, name: &str) -> Fallible<Bytes> {
        let member = self.0.by_name(&format!("{name}.npy"));
        let mut member = member
            .map_err(|_| format!("it has no `{name}`; write it with scipy.sparse.save_npz"))?;
        let mut contents = Vec::new();
        member.read_to_end(&mut contents).map_err(|error| format!("{name}: {error}"))?;
        Ok(contents.into())
    }

    fn array(&mut self, name: &str) -> Fallible<Tensor> {
        Ok(npy::decode(self.member(name)?).map_err(|error| format!("{name}: {error}"))?)
    }

    fn integers(&mut self, name: &str) -> Fallible<Vec<i64>> {
        let array = self.array(name)?;
        Ok(match array.dtype() {
            DType::I32 => array.values::<i32>()?.iter().map(|&number| number.into()).collect(),
            _ => array.values().map_err(|error| format!("{name}: {error}"))?.into_owned(),
        })
    }

    /// It is an array of one string, of bytes or of wider characters.
    fn format(&mut self) -> Fallible<String> {
        let file = self.member("format")?;
        let (_, start) = npy::split_header(&file).ok_or("its `format` is damaged")?;
        Ok(file[start..]
            .iter()
            .filter(|&&byte| byte != 0)
            .take(16)
            .map(|&byte| char::from(byte))
            .collect())
    }
}

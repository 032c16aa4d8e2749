//! Files of named tensors: NumPy's `.npy` and `.npz`, and `.safetensors`.

pub(crate) mod npy;
mod npz;
mod safetensors;
mod shards;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::{Tensor, reading, write_atomically};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileError {
    #[error("{}: the name of a tensor file must end in .npy, .npz or .safetensors", path.display())]
    Extension { path: PathBuf },
    #[error("cannot read {}: {reason}", path.display())]
    Read { path: PathBuf, reason: String },
    #[error("cannot write {}: {reason}", path.display())]
    Write { path: PathBuf, reason: String },
}

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

#[derive(Clone, Copy)]
enum Format {
    Npy,
    Npz,
    Safetensors,
}

impl Format {
    fn of(path: &Path) -> Result<Self, FileError> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("npy") => Ok(Self::Npy),
            Some("npz") => Ok(Self::Npz),
            Some("safetensors") => Ok(Self::Safetensors),
            _ => Err(FileError::Extension { path: path.into() }),
        }
    }
}

/// The tensors of a file, in its order. The one tensor of an `.npy` is named after the file.
///
/// A `.safetensors.index.json` file gives the tensors of all the shards that it names.
///
/// A `.safetensors` file is mapped into memory, and must not be changed in place while its tensors live.
pub fn read(path: &Path) -> Result<Vec<(String, Tensor)>, FileError> {
    let is_index = path.to_string_lossy().ends_with(shards::INDEX_ENDING);
    let tensors = if is_index { shards::read(path) } else { read_as(Format::of(path)?, path) };
    tensors.map_err(|error| FileError::Read { path: path.into(), reason: error.to_string() })
}

/// Replaces the file, or on failure leaves it as it was.
///
/// NumPy has no bf16, so in its formats a bf16 tensor is stored as f32, which is exact.
pub fn write(path: &Path, tensors: &[(String, Tensor)]) -> Result<(), FileError> {
    write_as(Format::of(path)?, path, tensors)
        .map_err(|error| FileError::Write { path: path.into(), reason: error.to_string() })
}

fn read_as(format: Format, path: &Path) -> Fallible<Vec<(String, Tensor)>> {
    reading::check_file(path)?;
    match format {
        Format::Npy => {
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            Ok(vec![(name.into(), npy::decode(fs::read(path)?.into())?)])
        }
        Format::Npz => npz::decode(File::open(path)?),
        Format::Safetensors => safetensors::decode(map(path)?),
    }
}

fn write_as(format: Format, path: &Path, tensors: &[(String, Tensor)]) -> Fallible<()> {
    let mut names = std::collections::HashSet::new();
    if let Some((name, _)) = tensors.iter().find(|(name, _)| !names.insert(name)) {
        return Err(format!("two tensors are named {name}").into());
    }
    let contents = match (format, tensors) {
        (Format::Npy, [(_, tensor)]) => npy::encode(tensor),
        (Format::Npy, _) => {
            let count = tensors.len();
            return Err(format!("an .npy file holds one tensor, not {count}; use .npz").into());
        }
        (Format::Npz, _) => npz::encode(tensors)?,
        (Format::Safetensors, _) => safetensors::encode(tensors)?,
    };
    Ok(write_atomically(path, |out| out.write_all(&contents))?)
}

fn map(path: &Path) -> io::Result<Bytes> {
    let file = File::open(path)?;
    // SAFETY: the mapping is only read. Callers are told not to change the file in place, and
    // `write` replaces a file by renaming, which leaves a mapping as it was.
    match unsafe { memmap2::Mmap::map(&file) } {
        Ok(mapping) => Ok(Bytes::from_owner(mapping)),
        // Some file systems cannot be mapped.
        Err(_) => Ok(fs::read(path)?.into()),
    }
}

//! NumPy's format for several arrays: a zip archive of `.npy` files.

use std::fs::File;
use std::io::{BufReader, Cursor, Read, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Fallible, npy};
use crate::Tensor;

pub(super) fn encode(tensors: &[(String, Tensor)]) -> Fallible<Vec<u8>> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    for (name, tensor) in tensors {
        if !is_member_name(name) {
            return Err(
                format!("an .npz cannot hold the name {name:.80?}; use .safetensors").into()
            );
        }
        let contents = npy::encode(tensor);
        let options = stored.large_file(contents.len() >= u32::MAX as usize);
        archive.start_file(format!("{name}.npy"), options)?;
        archive.write_all(&contents)?;
    }
    Ok(archive.finish()?.into_inner())
}

/// Whether NumPy reads the name back, and unpacking the archive stays in one folder.
fn is_member_name(name: &str) -> bool {
    let climbs = name.split(['/', '\\']).any(|part| part == "..");
    !climbs && !name.contains('\0') && name.len() + ".npy".len() < usize::from(u16::MAX)
}

pub(super) fn decode(file: File) -> Fallible<Vec<(String, Tensor)>> {
    let mut archive = ZipArchive::new(BufReader::new(file))
        .map_err(|error| format!("it is not an .npz file, or is damaged ({error})"))?;
    let mut tensors = Vec::new();
    for index in 0..archive.len() {
        let mut member = archive.by_index(index)?;
        let name = String::from_utf8_lossy(member.name_raw()).into_owned();
        let mut contents = Vec::new();
        member.read_to_end(&mut contents).map_err(|error| format!("{name}: {error}"))?;
        let tensor = npy::decode(contents.into()).map_err(|error| format!("{name}: {error}"))?;
        tensors.push((name.strip_suffix(".npy").unwrap_or(&name).into(), tensor));
    }
    Ok(tensors)
}

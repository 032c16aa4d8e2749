//! Replacing a file so that readers see the old contents or the new, and never a part.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

/// Fills a file beside `path` and renames it into place. On any failure, `path` is as it was.
///
/// A symbolic link is followed. A device or a pipe cannot be replaced, so it is written directly.
#[doc(hidden)]
pub fn write_atomically(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let write = |file: &File| {
        let mut writer = BufWriter::new(file);
        fill(&mut writer)?;
        writer.flush()
    };
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
        return write(&File::create(path)?);
    }

    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let (draft, file) = create_beside(&path)?;
    if let Some(existing) = &existing {
        // Some file systems have no permissions to keep.
        let _ = file.set_permissions(existing.permissions());
    }
    // A network's disk may say that it is full only now, while the old file can still be kept.
    let settle = |()| if existing.is_some() { file.sync_data() } else { Ok(()) };
    write(&file).and_then(settle).and_then(|()| fs::rename(&draft, &path)).inspect_err(|_| {
        let _ = fs::remove_file(&draft);
    })
}

fn create_beside(path: &Path) -> io::Result<(PathBuf, File)> {
    static DRAFTS: AtomicU64 = AtomicU64::new(0);
    loop {
        let serial = DRAFTS.fetch_add(1, Ordering::Relaxed);
        let draft = path.with_file_name(format!(".graphshot-{}-{serial}", std::process::id()));
        match File::create_new(&draft) {
            // Containers that share a folder can have the same process id.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
            created => return Ok((draft, created?)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_no_draft() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        write_atomically(&path, |out| out.write_all(b"old")).unwrap();
        let failed = write_atomically(&path, |out| {
            out.write_all(b"new")?;
            Err(io::Error::other("the disk is full"))
        });
        assert!(failed.is_err());
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}

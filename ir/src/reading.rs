//! What the readers of files share.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{self, Component, Path, PathBuf};

pub const MAX_TEXT_BYTES: u64 = 64 << 20;
pub const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";

/// Says what a file is, if it is one of those that people get in place of the one they wanted.
pub fn stand_in(contents: &[u8]) -> Option<&'static str> {
    let start = contents.strip_prefix(UTF8_MARK).unwrap_or(contents).trim_ascii_start();
    let begins =
        |mark: &[u8]| start.get(..mark.len()).is_some_and(|own| own.eq_ignore_ascii_case(mark));
    if begins(b"version https://git-lfs") {
        Some("it is a Git LFS pointer. Fetch the file with `git lfs pull`")
    } else if begins(b"<!doctype html") || begins(b"<html") {
        Some("it is a web page. Download the file itself, and not the page that shows it")
    } else {
        None
    }
}

/// Fails on a folder, and on a [`stand_in`]. A pipe's bytes are left to its reader.
pub fn check_file(path: &Path) -> io::Result<()> {
    let (kind, mut start) = (fs::metadata(path)?.file_type(), Vec::new());
    if kind.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    if kind.is_file() {
        File::open(path)?.take(256).read_to_end(&mut start)?;
    }
    stand_in(&start).map_or(Ok(()), |what| Err(io::Error::other(what)))
}

/// Fails on text that starts as UTF-16 does.
pub fn check_encoding(start: &[u8]) -> io::Result<()> {
    match start {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            Err(io::Error::other("it is UTF-16 text; save it as UTF-8"))
        }
        _ => Ok(()),
    }
}

/// A file's text, with no byte order mark, and with `\n` for every kind of line ending.
pub fn text(path: &Path) -> io::Result<String> {
    check_file(path)?;
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_TEXT_BYTES {
        let limit = MAX_TEXT_BYTES >> 20;
        return Err(io::Error::other(format!("a text file may have at most {limit} MiB")));
    }
    check_encoding(&bytes)?;
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
        io::Error::other(format!("line {line} is not UTF-8; save the file as UTF-8"))
    })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// The absolute path of a file that a model names, which must lie in its folder or below it.
///
/// Links in the folder are followed, since a model hub's cache holds nothing else.
pub fn beside(model: &Path, named: &Path) -> Result<PathBuf, String> {
    let model = path::absolute(model).unwrap_or(model.into());
    let folder = model.parent().unwrap_or(&model);
    let real = fs::canonicalize(folder).unwrap_or(folder.into());
    let within = named.strip_prefix(&real).or(named.strip_prefix(folder)).unwrap_or(named);
    if within.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Ok(real.join(within));
    }
    Err(format!("{} lies outside the model's folder; move or link it there", named.display()))
}

//! Matrices in text files, a line at a time.

mod columns;
mod edges;
mod market;

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::mem;
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

use super::Matrix;
use crate::infer::require;
use crate::reading::{UTF8_MARK, check_encoding};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const MAX_LINE_BYTES: usize = 1 << 16;
/// After a `#`, these are damaged cells and no comments.
const SPREADSHEET_ERRORS: [&str; 7] = ["N/A", "DIV/0!", "VALUE!", "REF!", "NAME?", "NUM!", "NULL!"];

type Parsed<T> = Result<T, String>;

pub(super) fn read(path: &Path) -> Result<Matrix, Box<dyn std::error::Error>> {
    let mut lines = Lines::open(path)?;
    lines.advance().map_err(|why| lines.blame(why))?;
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let banner = lines.text.trim_start().to_lowercase();
    if name.contains(".mtx") || banner.starts_with(market::BANNER) {
        return Ok(market::read(&banner, &mut lines).map_err(|why| lines.blame(why))?);
    }
    Ok(edges::read(lines)?)
}

struct Lines {
    source: Box<dyn BufRead>,
    bytes: Vec<u8>,
    /// The current line, without its ending.
    text: String,
    number: usize,
    ended_with_return: bool,
    /// The delimiter, if each row starts with a label. That may start with `#`, as a colour does.
    after_label: Option<char>,
}

impl Lines {
    fn open(path: &Path) -> io::Result<Self> {
        let mut file = BufReader::new(File::open(path)?);
        let mut source: Box<dyn BufRead> = match file.fill_buf()?.starts_with(&GZIP_MAGIC) {
            true => Box::new(BufReader::new(MultiGzDecoder::new(file))),
            false => Box::new(file),
        };
        check_encoding(source.fill_buf()?)?;
        if source.fill_buf()?.starts_with(UTF8_MARK) {
            source.consume(UTF8_MARK.len());
        }
        let (bytes, text) = Default::default();
        Ok(Self { source, bytes, text, number: 0, ended_with_return: false, after_label: None })
    }

    /// Returns whether there was another line. One ends with LF, CR or both.
    fn advance(&mut self) -> Parsed<bool> {
        self.bytes.clear();
        self.number += 1;
        let has_ending = loop {
            let buffer = self.source.fill_buf().map_err(|error| error.to_string())?;
            let Some(&first) = buffer.first() else { break false };
            let start = usize::from(mem::take(&mut self.ended_with_return) && first == b'\n');
            let ending = (start..buffer.len()).find(|&at| matches!(buffer[at], b'\n' | b'\r'));
            self.bytes.extend(&buffer[start..ending.unwrap_or(buffer.len())]);
            self.ended_with_return = ending.is_some_and(|at| buffer[at] == b'\r');
            let taken = ending.map_or(buffer.len(), |at| at + 1);
            self.source.consume(taken);
            require!(
                self.bytes.len() < MAX_LINE_BYTES,
                "it is too long to be one edge or entry; each needs a line of its own"
            );
            if ending.is_some() {
                break true;
            }
        };
        self.text.clear();
        self.text += &String::from_utf8_lossy(&self.bytes);
        Ok(has_ending || !self.bytes.is_empty())
    }

    /// What follows the line's `#` or `%`, if it starts with one.
    fn comment(&self) -> Option<&str> {
        let rest = self.text.trim_start().strip_prefix(['#', '%'])?;
        let is_row = SPREADSHEET_ERRORS.iter().any(|error| rest.starts_with(error))
            || self.after_label.is_some_and(|delimiter| rest.contains(delimiter));
        (!is_row).then_some(rest)
    }

    /// A spreadsheet saves an empty row as its delimiters.
    fn has_data(&self) -> bool {
        let is_data = |byte: u8| !byte.is_ascii_whitespace() && !b",;\"".contains(&byte);
        self.comment().is_none() && self.text.bytes().any(is_data)
    }

    fn advance_to_data(&mut self) -> Parsed<bool> {
        while self.advance()? {
            if self.has_data() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// What lies between spaces, commas and semicolons. An empty cell of a table is an empty word,
    /// so that the next does not take its place.
    fn words(&self) -> impl Iterator<Item = &str> {
        let words = self.text.split([',', ';']).flat_map(|cell| {
            cell.split_ascii_whitespace().chain(cell.trim_ascii().is_empty().then_some(""))
        });
        words.map(|word| word.trim_matches('"'))
    }

    fn blame(&self, why: String) -> String {
        format!("line {}: {why}", self.number)
    }
}

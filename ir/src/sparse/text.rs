//! Matrix Market's coordinate format, and lists of edges.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::str::FromStr;

use flate2::bufread::MultiGzDecoder;

use super::{Entry, MAX_EXTENT, Matrix, check_entries, check_shape};
use crate::infer::require;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const BANNER: &str = "%%matrixmarket";
const MAX_LINE_BYTES: u64 = 1 << 16;

type Parsed<T> = Result<T, String>;

pub(super) fn read(path: &Path) -> Result<Matrix, Box<dyn std::error::Error>> {
    let mut file = BufReader::new(File::open(path)?);
    let source: Box<dyn BufRead> = match file.fill_buf()?.starts_with(&GZIP_MAGIC) {
        true => Box::new(BufReader::new(MultiGzDecoder::new(file))),
        false => Box::new(file),
    };
    let mut lines = Lines { source, line: Vec::new(), number: 0 };
    let is_named_mtx = path.file_name().is_some_and(|name| name.to_string_lossy().contains(".mtx"));
    let matrix = lines.advance().and_then(|_| match lines.text().trim_start().to_lowercase() {
        banner if is_named_mtx || banner.starts_with(BANNER) => market(&banner, &mut lines),
        _ => edges(&mut lines),
    });
    Ok(matrix.map_err(|why| format!("line {}: {why}", lines.number))?)
}

struct Lines {
    source: Box<dyn BufRead>,
    line: Vec<u8>,
    number: usize,
}

impl Lines {
    /// Returns whether there was another line.
    fn advance(&mut self) -> Parsed<bool> {
        self.line.clear();
        self.number += 1;
        let read = self.source.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut self.line);
        let length = read.map_err(|error: io::Error| error.to_string())?;
        require!((length as u64) < MAX_LINE_BYTES, "it is too long to be a line of a matrix");
        Ok(length > 0)
    }

    /// Comments need not be UTF-8, so they are cut to their mark.
    fn text(&self) -> &str {
        let is_comment = matches!(self.line.first(), Some(b'#' | b'%'));
        str::from_utf8(&self.line).unwrap_or(if is_comment { "#" } else { "\u{fffd}" })
    }

    fn has_data(&self) -> bool {
        !matches!(self.text().trim_start().chars().next(), None | Some('#' | '%'))
    }

    fn advance_to_data(&mut self) -> Parsed<bool> {
        while self.advance()? {
            if self.has_data() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn fields(&self) -> impl Iterator<Item = &str> {
        self.text().split([' ', '\t', '\r', '\n', ',']).filter(|field| !field.is_empty())
    }
}

fn field<'a, T: FromStr>(fields: &mut impl Iterator<Item = &'a str>, wanted: &str) -> Parsed<T> {
    let text = fields.next().ok_or_else(|| format!("expected {wanted}, but the line ends"))?;
    text.parse().map_err(|_| format!("expected {wanted}, found `{text:.40}`"))
}

fn market(banner: &str, lines: &mut Lines) -> Parsed<Matrix> {
    let [BANNER, "matrix", layout, kind, symmetry] = Vec::from_iter(banner.split_whitespace())[..]
    else {
        return Err(
            "expected a banner such as `%%MatrixMarket matrix coordinate real general`".into()
        );
    };
    require!(layout == "coordinate", "the format is `{layout}`, and only `coordinate` is sparse");
    let is_known = ["real", "double", "integer", "pattern"].contains(&kind);
    require!(is_known, "the entries are `{kind}`, not real, integer or pattern");
    let mirror = match symmetry {
        "general" => None,
        "symmetric" | "hermitian" => Some(1.0),
        "skew-symmetric" => Some(-1.0),
        _ => return Err(format!("`{symmetry}` is not general, symmetric or skew-symmetric")),
    };

    require!(lines.advance_to_data()?, "the file ends before the matrix's size");
    let mut fields = lines.fields();
    let mut size = |wanted| field::<usize>(&mut fields, wanted);
    let shape = check_shape([size("the number of rows")?, size("the number of columns")?])?;
    let count = check_entries(size("the number of entries")?)?;
    require!(mirror.is_none() || shape[0] == shape[1], "a {symmetry} matrix must be square");
    drop(fields);

    let mut entries = Vec::new();
    for seen in 0..count {
        require!(lines.advance_to_data()?, "the file ends after {seen} of its {count} entries");
        let (row, column, value) = market_entry(lines, shape, kind == "pattern")?;
        entries.push((row, column, value));
        match mirror {
            Some(sign) if row != column => entries.push((column, row, sign * value)),
            Some(-1.0) if value != 0.0 => {
                return Err("a skew-symmetric matrix has no diagonal".into());
            }
            _ => {}
        }
    }
    require!(
        !lines.advance_to_data()?,
        "there are more entries than the {count} that were announced"
    );
    check_entries(entries.len())?;
    Ok(Matrix::of_entries(shape, entries))
}

fn market_entry(lines: &Lines, shape: [usize; 2], is_pattern: bool) -> Parsed<Entry> {
    let mut fields = lines.fields();
    let mut index = |wanted, extent| -> Parsed<u32> {
        let index: usize = field(&mut fields, wanted)?;
        require!((1..=extent).contains(&index), "{wanted} is from 1 to {extent}, not {index}");
        Ok(index as u32 - 1)
    };
    let (row, column) = (index("a row", shape[0])?, index("a column", shape[1])?);
    let value = if is_pattern { 1.0 } else { field(&mut fields, "a value")? };
    require!(fields.next().is_none(), "it has more than one entry's numbers");
    Ok((row, column, value))
}

/// Each line has the numbers of two nodes, and is a one in the first's row. What follows them, such
/// as a time, is ignored. The first line has been read.
fn edges(lines: &mut Lines) -> Parsed<Matrix> {
    let (mut entries, mut nodes) = (Vec::new(), 0);
    let mut has_more = lines.has_data() || lines.advance_to_data()?;
    require!(has_more, "the file ends before its first edge");
    while has_more {
        let mut fields = lines.fields();
        let mut node = || -> Parsed<u32> {
            let node: usize = field(&mut fields, "the number of a node")?;
            require!(node < MAX_EXTENT, "nodes are numbered below {MAX_EXTENT}, not up to {node}");
            nodes = nodes.max(node + 1);
            Ok(node as u32)
        };
        entries.push((node()?, node()?, 1.0));
        check_entries(entries.len())?;
        drop(fields);
        has_more = lines.advance_to_data()?;
    }
    Ok(Matrix::of_entries([nodes; 2], entries))
}

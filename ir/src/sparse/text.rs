//! Matrix Market's coordinate format, and lists of edges.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::str::FromStr;

use flate2::bufread::MultiGzDecoder;

use super::{Entry, MAX_EXTENT, Matrix, check_density, check_entries, check_shape};
use crate::infer::require;
use crate::reading::{UTF8_MARK, check_encoding};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const BANNER: &str = "%%matrixmarket";
const MAX_LINE_BYTES: u64 = 1 << 16;
/// How the headings of an edge's first and second column often start.
const HEADINGS: [&[&str]; 2] = [&["source", "src", "from"], &["target", "dst", "dest", "tonode"]];

type Parsed<T> = Result<T, String>;

pub(super) fn read(path: &Path) -> Result<Matrix, Box<dyn std::error::Error>> {
    let mut file = BufReader::new(File::open(path)?);
    let mut source: Box<dyn BufRead> = match file.fill_buf()?.starts_with(&GZIP_MAGIC) {
        true => Box::new(BufReader::new(MultiGzDecoder::new(file))),
        false => Box::new(file),
    };
    check_encoding(source.fill_buf()?)?;
    let mut lines = Lines { source, line: Vec::new(), number: 0 };
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_named_mtx = name.contains(".mtx");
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
        if self.number == 1 && self.line.starts_with(UTF8_MARK) {
            self.line.drain(..UTF8_MARK.len());
        }
        require!(
            !self.line.trim_ascii().contains(&b'\r'),
            "a carriage return alone ends a line; save the file with Unix or Windows line endings"
        );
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

    /// An empty cell of a table is an empty field, so that the next does not take its place.
    fn fields(&self) -> impl Iterator<Item = &str> {
        let fields = self.text().split([',', ';']).flat_map(|cell| {
            cell.split_ascii_whitespace().chain(cell.trim_ascii().is_empty().then_some(""))
        });
        fields.map(|field| field.trim_matches('"'))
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
    check_density(shape, check_entries(entries.len())?)?;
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
    if has_more && is_header(lines)? {
        has_more = lines.advance_to_data()?;
    }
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
    Ok(Matrix::of_entries(check_density([nodes; 2], entries.len())?, entries))
}

/// Whether the line names the columns. It fails if the names show that the nodes are in others.
fn is_header(lines: &Lines) -> Parsed<bool> {
    let line = lines.text().trim_end();
    let cells: Vec<_> = match line.contains([',', ';', '\t']) {
        true => line.split([',', ';', '\t']).map(|cell| cell.trim().trim_matches('"')).collect(),
        false => lines.fields().collect(),
    };
    // pandas gives its column of row numbers no name.
    if let ["", _, _, ..] = cells[..]
        && !line.starts_with(char::is_whitespace)
    {
        return Err("the first column has no name, so it may be an index; save without it".into());
    }
    if lines.fields().take(2).any(|field| field.parse::<f64>().is_ok()) {
        return Ok(false);
    }
    for (place, headings) in HEADINGS.iter().enumerate() {
        let is_it = |cell: &&str| headings.iter().any(|own| cell.to_lowercase().starts_with(own));
        let found = cells.iter().position(is_it).unwrap_or(place);
        require!(
            found == place,
            "`{:.40}` is column {}; an edge's source must be first, and its target second",
            cells[found],
            found + 1
        );
    }
    Ok(true)
}

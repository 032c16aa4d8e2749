//! The columns of an edge list: cutting a line into cells, and finding the nodes among them.

use std::io::{Cursor, SeekFrom};

use csv::{Position, ReaderBuilder, StringRecord};

use super::Parsed;
use crate::infer::require;

/// How the headings of an edge's source and target often start.
const HEADINGS: [&[&str]; 2] =
    [&["source", "src", "from"], &["target", "dst", "dest", "to_", "tonode", "toid"]];

/// Cuts single lines as CSV, so that a stray quote cannot swallow the rest of a file.
pub(super) struct Cutter {
    pub delimiter: char,
    reader: csv::Reader<Cursor<Vec<u8>>>,
    record: StringRecord,
}

impl Cutter {
    /// For lines like this one. Its first tab, comma or semicolon outside quotes is the delimiter.
    pub fn like(line: &str) -> Self {
        let mut unquoted = line.split('"').step_by(2).flat_map(str::chars);
        let delimiter = unquoted.find(|c| matches!(c, '\t' | ',' | ';')).unwrap_or(' ');
        let mut builder = ReaderBuilder::new();
        builder.delimiter(delimiter as u8).has_headers(false).flexible(true);
        let reader = builder.from_reader(Cursor::default());
        Self { delimiter, reader, record: StringRecord::new() }
    }

    pub fn cut(&mut self, line: &str) -> Parsed<impl Iterator<Item = &str>> {
        line.as_bytes().clone_into(self.reader.get_mut().get_mut());
        let rewound = self.reader.seek_raw(SeekFrom::Start(0), Position::new());
        let read = rewound.and_then(|()| self.reader.read_record(&mut self.record));
        read.map_err(|error| error.to_string())?;
        let cells = self.record.iter().map(|cell| cell.trim().trim_matches('"'));
        Ok(cells.filter(|cell| self.delimiter != ' ' || !cell.is_empty()))
    }
}

pub(super) struct Header {
    pub headings: Vec<String>,
    pub delimiter: char,
}

impl Header {
    /// None if the line is a row of data, which may be a damaged one such as `0-1` or `NA,NA`.
    pub fn parse(line: &str) -> Parsed<Option<Self>> {
        let mut cutter = Cutter::like(line);
        let headings = Vec::from_iter(cutter.cut(line)?.map(String::from));
        let is_word = |cell: &str| {
            let is_missing = ["na", "n/a", "nan", "null", "none"].contains(&&*cell.to_lowercase());
            cell.contains(char::is_alphabetic) && !cell.starts_with(char::is_numeric) && !is_missing
        };
        let is_header = match &headings[..] {
            // pandas numbers the columns that have no names, and leaves its index's blank.
            [blank, rest @ ..] if blank.is_empty() && rest.len() > 1 && rest[..2] == ["0", "1"] => {
                cutter.delimiter != '\t'
            }
            [title] => is_word(title) && !title.contains(char::is_numeric),
            _ => headings.iter().filter(|cell| !cell.is_empty()).take(2).all(|cell| is_word(cell)),
        };
        Ok(is_header.then_some(Self { headings, delimiter: cutter.delimiter }))
    }

    /// The column that is headed as the source, and that as the target. Of `source_type` and
    /// `source` it takes the shorter, but it prefers a column that `has_nodes`.
    pub fn ends(&self, has_nodes: impl Fn(usize) -> bool) -> [Option<usize>; 2] {
        HEADINGS.map(|starts| {
            let is_it = |&column: &usize| {
                // A bare `to` and `To Node` count, and `total` does not.
                let heading = self.headings[column].to_lowercase().replace([' ', '.', '-'], "_");
                let heading = format!("{}_", heading.trim_start_matches(['#', '_']));
                starts.iter().any(|start| heading.starts_with(start))
            };
            let columns = (0..self.headings.len()).filter(is_it);
            columns.min_by_key(|&column| (!has_nodes(column), self.headings[column].len()))
        })
    }

    pub fn names_both_ends(&self) -> bool {
        self.ends(|_| true).iter().all(Option::is_some)
    }

    pub fn starts_with_any(&self, column: usize, starts: &[&str]) -> bool {
        let heading = self.headings.get(column).map(|heading| heading.to_lowercase());
        heading.is_some_and(|heading| starts.iter().any(|start| heading.starts_with(start)))
    }

    /// The columns of the source and the target: those so headed, or else the first two after
    /// pandas' index.
    pub fn pick(&self, has_nodes: impl Fn(usize) -> bool) -> Parsed<[usize; 2]> {
        let ends = self.ends(has_nodes);
        if let [Some(source), Some(target)] = ends {
            return Ok([source, target]);
        }
        let is_index =
            |&at: &usize| self.headings[at].is_empty() || self.starts_with_any(at, &["unnamed"]);
        let first = (0..self.headings.len().saturating_sub(2)).take_while(is_index).count();
        let picked = [first, first + 1];
        let misplaced = ends.into_iter().zip(picked).find_map(|(end, at)| end.filter(|&e| e != at));
        let weight = picked.into_iter().find(|&column| self.starts_with_any(column, &["weight"]));
        if let Some(column) = misplaced.or(weight) {
            return Err(format!(
                "`{:.40}` is column {}, so the first two may not be the nodes; head those \
                 `source` and `target`",
                self.headings[column],
                column + 1
            ));
        }
        Ok(picked)
    }
}

/// A whole number, which may be written as a float: `7`, `7.0` or `7.000e+00`.
pub(super) fn node(cell: &str) -> Parsed<usize> {
    if let Ok(number) = cell.parse() {
        return Ok(number);
    }
    let whole = cell.parse().ok().filter(|number: &f64| *number >= 0.0 && number.fract() == 0.0);
    let whole =
        whole.ok_or_else(|| format!("expected the number of a node, found `{cell:.40}`"))?;
    // R writes exactly 100000 as `1e+05`, but `1.23457e+06` stands for ten numbers.
    if let Some((digits, exponent)) = cell.split_once(['e', 'E'])
        && let Some((_, decimals)) = digits.split_once('.')
    {
        require!(
            exponent.parse().is_ok_and(|exponent: i64| exponent <= decimals.len() as i64),
            "`{cell:.40}` has lost the last digits of a node's number; save it as an integer"
        );
    }
    Ok(whole as usize)
}

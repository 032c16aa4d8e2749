//! Lists of edges. Each line has the numbers of two nodes, and is a one in the first's row.

use std::collections::{BTreeSet, HashSet};

use xxhash_rust::xxh3::xxh3_64;

use super::columns::{Cutter, Header, node};
use super::{Lines, Parsed};
use crate::infer::require;
use crate::sparse::{Entry, MAX_EXTENT, Matrix, check_density, check_entries};

const CURE: &str = "If each line is one edge, head the nodes' columns `source` and `target`";

/// The first line has been read.
pub(super) fn read(mut lines: Lines) -> Parsed<Matrix> {
    let mut list = EdgeList::default();
    list.fill(&mut lines).map_err(|why| lines.blame(why))?;
    list.finish()
}

#[derive(Default)]
struct EdgeList {
    header: Option<Header>,
    /// The columns of the source and the target.
    ends: [usize; 2],
    entries: Vec<Entry>,
    /// Where the header is one heading short, the edges if each row starts with its name.
    after_row_names: Option<Vec<Entry>>,
    /// The hash of each row's first cell, until one repeats, if that would tell anything.
    first_cells: Option<HashSet<u64>>,
    /// The greatest number in the column after the target's, until a cell there cannot be a node.
    greatest_third: Option<usize>,
    /// The fewest and the most cells of a row.
    widths: [usize; 2],
    /// The columns that hold numbers.
    numeric: BTreeSet<usize>,
    notices: Vec<String>,
}

impl EdgeList {
    fn fill(&mut self, lines: &mut Lines) -> Parsed<()> {
        self.read_header(lines)?;
        (self.first_cells, self.greatest_third) = (Some(HashSet::new()), Some(0));
        self.widths = [usize::MAX, 0];
        let mut cutter = Cutter::like(&lines.text);
        let is_table = self.header.as_ref().is_some_and(|h| h.delimiter == cutter.delimiter);
        let is_quoted = lines.text.starts_with('"');
        loop {
            let mut cells = match is_table || lines.text.contains('"') {
                true if lines.text.contains(cutter.delimiter) => cutter.cut(&lines.text)?.collect(),
                _ => Vec::new(),
            };
            // Other lists mix their delimiters: KONECT's have both spaces and tabs.
            if cells.len() < 2 || (!is_table && cells[0].contains(' ')) {
                cells = lines.words().collect();
            }
            if self.entries.is_empty() {
                self.choose_columns(&cells, is_quoted)?;
            }
            self.add(&cells)?;
            let has_labels = is_table && !self.ends.contains(&0) && cutter.delimiter != ' ';
            lines.after_label = has_labels.then_some(cutter.delimiter);
            if !lines.advance_to_data()? {
                return Ok(());
            }
        }
    }

    /// Stops at the first row of data.
    fn read_header(&mut self, lines: &mut Lines) -> Parsed<()> {
        let (mut commented, mut first_line) = (None, None);
        loop {
            if let Some(comment) = lines.comment() {
                commented = Header::parse(comment.trim())?.filter(Header::names_both_ends);
            } else if lines.has_data() {
                // Only a header that names the nodes' columns may come after a title.
                let is_first = self.header.is_none();
                match Header::parse(&lines.text)?.filter(|h| is_first || h.names_both_ends()) {
                    Some(header) if !self.is_named() => self.header = Some(header),
                    _ => break,
                }
                first_line.get_or_insert((lines.number, lines.text.clone()));
            }
            require!(lines.advance()?, "the file ends before its first edge");
        }
        if let Some((number, text)) = first_line.filter(|_| !self.is_named()) {
            self.notices.push(format!("line {number}, `{text:.40}`, is taken for a header"));
        }
        // SNAP and `numpy.savetxt` write their headers as comments.
        let fits = |header: &Header| {
            header.headings.len() == lines.words().count() && !header.headings[0].ends_with(':')
        };
        self.header = self.header.take().or(commented.filter(fits));
        Ok(())
    }

    fn is_named(&self) -> bool {
        self.header.as_ref().is_some_and(Header::names_both_ends)
    }

    fn choose_columns(&mut self, first_row: &[&str], is_quoted: bool) -> Parsed<()> {
        self.ends = [0, 1];
        let Some(header) = &self.header else { return Ok(()) };
        let has_nodes = |column: usize| first_row.get(column).is_some_and(|c| node(c).is_ok());
        // R gives the column of row names no heading, and quotes them unless it is told not to.
        let lacks_heading = first_row.len() == header.headings.len() + 1;
        if lacks_heading
            && (is_quoted || header.names_both_ends())
            && let Ok(ends) = header.pick(|column| has_nodes(column + 1))
            && ends.iter().all(|column| has_nodes(column + 1))
        {
            (self.ends, self.after_row_names) = (ends, Some(Vec::new()));
            return Ok(());
        }
        self.ends = header.pick(has_nodes)?;
        self.first_cells.take_if(|_| header.names_both_ends() || self.ends[0] > 0);
        Ok(())
    }

    fn add(&mut self, cells: &[&str]) -> Parsed<()> {
        let edge = |skipped: usize| -> Parsed<Entry> {
            let [source, target] = self.ends.map(|column| -> Parsed<u32> {
                let cell = cells.get(skipped + column).ok_or(
                    "expected the number of a node, but the line ends; an adjacency list must be \
                     saved with one edge on each line",
                )?;
                let node = node(cell)?;
                require!(node < MAX_EXTENT, "nodes are numbered below {MAX_EXTENT}, not {node}");
                Ok(node as u32)
            });
            Ok((source?, target?, 1.0))
        };
        // pandas' header ` 0 1` looks like an edge, and must not hide the index below it.
        if !(self.entries.is_empty() && cells == ["0", "1"]) {
            self.first_cells.take_if(|seen| !seen.insert(xxh3_64(cells[0].as_bytes())));
        }
        let entry = match (&mut self.after_row_names, edge(0)) {
            (Some(shifted), unshifted) if self.first_cells.is_some() => {
                shifted.push(edge(1)?);
                // A row's name need not be a number.
                unshifted.or_else(|_| edge(1))?
            }
            (_, entry) => entry?,
        };
        self.entries.push(entry);
        check_entries(self.entries.len())?;

        let width = cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        self.widths = [self.widths[0].min(width), self.widths[1].max(width)];
        let target = self.ends[1] + usize::from(self.after_row_names.is_some());
        if let (Some(greatest), Some(third)) = (self.greatest_third, cells[..width].get(target + 1))
        {
            // In `0 1 2.0`, the spelling sets the weight apart from the nodes.
            let is_alike = third.contains('.') == cells[target].contains('.');
            self.greatest_third = node(third).ok().filter(|_| is_alike).map(|n| n.max(greatest));
        }
        self.numeric.extend((0..width).filter(|&at| cells[at].contains(char::is_numeric)));
        Ok(())
    }

    fn finish(mut self) -> Parsed<Matrix> {
        // Row names never repeat.
        let shifted = self.after_row_names.take().filter(|_| self.first_cells.is_some());
        let skipped = usize::from(shifted.is_some());
        if let Some(shifted) = shifted {
            self.entries = shifted;
            self.notices.push("the first column has no heading, and is taken for row names".into());
        }
        let greatest = self.entries.iter().map(|entry| entry.0.max(entry.1)).max();
        let nodes = greatest.map_or(0, |node| node as usize + 1);
        if !self.is_named() {
            self.check_form(nodes, skipped + self.ends[0])?;
        }
        self.note_ignored(skipped);
        let shape = check_density([nodes; 2], self.entries.len())?;
        let mut matrix = Matrix::of_entries(shape, self.entries);
        matrix.pattern.notices = self.notices;
        Ok(matrix)
    }

    /// Refuses the other ways to write a graph as rows of numbers, whose first two columns are no
    /// edges. They have nodes in their third column, where an edge list has weights or times.
    /// `names` columns of row names come first.
    fn check_form(&self, nodes: usize, names: usize) -> Parsed<()> {
        let ([narrowest, widest], rows) = (self.widths.map(|all| all - names), self.entries.len());
        let Some(third) = self.greatest_third.filter(|_| widest > 2) else { return Ok(()) };
        let header = self.header.as_ref();
        if header
            .is_some_and(|header| header.starts_with_any(self.ends[1] + 1, &["w", "time", "val"]))
        {
            return Ok(());
        }
        let has_id = header.is_some_and(|header| {
            header.headings.len() + 1 == widest || header.starts_with_any(0, &["id", "index"])
        });
        let may_be_nodes = third < 2 * nodes || widest > 4;
        let is_distinct = names == 0 && self.first_cells.is_some() && rows > 1;
        let form = if narrowest < widest && is_distinct && third < MAX_EXTENT {
            "an adjacency list, or indexed rows under a header of numbers"
        } else if may_be_nodes && widest == rows && nodes <= 2 {
            "a dense adjacency matrix"
        } else if may_be_nodes && widest > rows && (rows > 1 || widest > 4) {
            "rows of sources and of targets, which must be transposed, or an adjacency list"
        } else if (may_be_nodes || has_id) && is_distinct {
            "rows that start with a row's name or an id, or an adjacency list, since no first \
             number repeats"
        } else {
            return Ok(());
        };
        Err(format!("lines have up to {widest} numbers, and look like {form}. {CURE}"))
    }

    fn note_ignored(&mut self, skipped: usize) {
        let columns = self.numeric.iter().filter_map(|column| column.checked_sub(skipped));
        let others = columns.filter(|column| !self.ends.contains(column));
        let mut names = others.filter_map(|column| {
            match self.header.as_ref().and_then(|header| header.headings.get(column)) {
                Some(blank) if blank.is_empty() && column == 0 => None,
                Some(heading) if !heading.is_empty() => Some(format!("`{heading:.40}`")),
                _ => Some((skipped + column + 1).to_string()),
            }
        });
        let Some(first) = names.next() else { return };
        let ignored = match Vec::from_iter(names.take(7)).join(", ") {
            rest if rest.is_empty() => format!("column {first} is"),
            rest => format!("columns {first}, {rest} are"),
        };
        self.notices.push(format!(
            "{ignored} ignored, and each edge counts as 1; to keep weights, save the matrix with \
             `scipy.sparse.save_npz` or as Matrix Market"
        ));
    }
}

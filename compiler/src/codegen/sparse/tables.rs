//! A sparse pattern, arranged for the kernels.
//!
//! The entries of the short rows come first, row by row. Those of the long rows follow, cut into
//! pieces, so that no row keeps one thread or one block busy for long.

use graphshot_ir::sparse::Pattern;

/// The most entries of a short row.
const SHORT: usize = 32;
/// One thread adds up the sums of a row's pieces.
const MAX_PIECES_IN_A_ROW: usize = 128;

#[derive(Default)]
pub struct Tables {
    /// For each entry, its column, and its position in the pattern.
    pub columns: Vec<u32>,
    pub positions: Vec<u32>,
    /// Where each row's entries start, and where the last ends. A long row has none.
    pub row_starts: Vec<u32>,
    /// Likewise for the pieces of each row, and for the entries of each piece.
    pub first_pieces: Vec<u32>,
    pub piece_starts: Vec<u32>,
}

impl Tables {
    /// A piece has about `length` entries, or more in a row that is very long.
    pub fn new(pattern: &Pattern, length: usize) -> Self {
        let mut tables = Self::default();
        let rows = (0..pattern.shape()[0]).map(|row| pattern.row(row));
        for row in rows.clone() {
            tables.row_starts.push(tables.positions.len() as u32);
            if row.len() <= SHORT {
                tables.positions.extend(row.map(|entry| entry as u32));
            }
        }
        tables.row_starts.push(tables.positions.len() as u32);
        for row in rows {
            tables.first_pieces.push(tables.piece_starts.len() as u32);
            if row.len() > SHORT {
                let (start, count) =
                    (tables.positions.len(), row.len().div_ceil(length).min(MAX_PIECES_IN_A_ROW));
                tables
                    .piece_starts
                    .extend((0..count).map(|i| (start + row.len() * i / count) as u32));
                tables.positions.extend(row.map(|entry| entry as u32));
            }
        }
        tables.first_pieces.push(tables.piece_starts.len() as u32);
        tables.piece_starts.push(tables.positions.len() as u32);
        tables.columns =
            tables.positions.iter().map(|&at| pattern.indices()[at as usize]).collect();
        tables
    }

    /// Of the entries.
    pub fn share_of_long_rows(&self) -> f64 {
        1.0 - f64::from(self.piece_starts[0]) / self.columns.len() as f64
    }

    pub fn pieces(&self) -> usize {
        self.piece_starts.len() - 1
    }
}

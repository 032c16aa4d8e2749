//! Sparse matrices, in compressed rows.

mod npz;
mod text;

use std::fmt;
use std::path::{self, Path, PathBuf};

use xxhash_rust::xxh3::Xxh3;

use crate::infer::require;
use crate::{Tensor, reading};

/// The most rows or columns.
const MAX_EXTENT: usize = 1 << 28;
/// Beyond this extent a matrix in a file must have...
const MAX_EMPTY_EXTENT: usize = 1 << 22;
/// ...an entry for every so many rows and columns. One wrong number then cannot fill the memory.
const MAX_EXTENT_PER_ENTRY: usize = 256;
/// Kernels count entries in 32 bits, and step a little past the last.
const MAX_ENTRIES: usize = (1 << 31) - (1 << 16);

/// Where a matrix has entries. It is fixed when a program is compiled, and their values need not be.
pub struct Pattern {
    shape: [usize; 2],
    offsets: Vec<u32>,
    indices: Vec<u32>,
    fingerprint: u128,
    /// The file that it was read from, and whether it was transposed.
    pub(crate) source: Option<(PathBuf, bool)>,
    notices: Vec<String>,
}

pub struct Matrix {
    pub pattern: Pattern,
    /// An f64 for each entry.
    pub values: Tensor,
}

/// A row, a column and a value.
type Entry = (u32, u32, f64);

impl Pattern {
    /// Row `i` has the columns `indices[offsets[i]..offsets[i + 1]]`, in any order.
    pub fn new(shape: [usize; 2], offsets: &[i64], indices: &[i64]) -> Result<Self, String> {
        let ([rows, columns], entries) = (check_shape(shape)?, check_entries(indices.len())?);
        require!(
            offsets.len() == rows + 1,
            "{rows} rows need {} offsets, not {}",
            rows + 1,
            offsets.len()
        );
        let (first, last) = (offsets[0], offsets[rows]);
        require!(
            (first, last) == (0, entries as i64),
            "the offsets run from {first} to {last}, not from 0 to the {entries} entries"
        );
        if let Some(row) = offsets.windows(2).position(|pair| pair[0] > pair[1]) {
            return Err(format!("row {row} ends before it starts"));
        }
        if let Some(entry) = indices.iter().position(|index| !(0..columns as i64).contains(index)) {
            let index = indices[entry];
            return Err(format!(
                "entry {entry} has the index {index}, which is not in 0..{columns}"
            ));
        }
        let narrow = |numbers: &[i64]| numbers.iter().map(|&number| number as u32).collect();
        Ok(Self::of_checked(shape, narrow(offsets), narrow(indices)))
    }

    fn of_checked(shape: [usize; 2], offsets: Vec<u32>, indices: Vec<u32>) -> Self {
        let mut hasher = Xxh3::new();
        [&offsets, &indices].iter().for_each(|list| hasher.update(bytemuck::cast_slice(list)));
        let fingerprint = hasher.digest128();
        Self { shape, offsets, indices, fingerprint, source: None, notices: Vec::new() }
    }

    /// Its rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// The file that it was read from.
    pub fn file(&self) -> Option<&PathBuf> {
        self.source.as_ref().map(|source| &source.0)
    }

    /// What its file's reader left out or assumed, for the user to hear of.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    pub fn offsets(&self) -> &[u32] {
        &self.offsets
    }

    /// The column of each entry.
    pub fn indices(&self) -> &[u32] {
        &self.indices
    }

    pub fn row(&self, row: usize) -> std::ops::Range<usize> {
        self.offsets[row] as usize..self.offsets[row + 1] as usize
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        (self.shape, self.fingerprint) == (other.shape, other.fingerprint)
    }
}

/// It tells patterns apart without listing them.
impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pattern({:?}, {:032x})", self.shape, self.fingerprint)
    }
}

impl Matrix {
    /// Reads SciPy's `.npz`, or else text that may be gzipped: Matrix Market, or a list of edges.
    ///
    /// The entries of a CSR `.npz` keep their order. All others are sorted by row and then by
    /// column, and those in one place are added up.
    pub fn read(path: &Path, transpose: bool) -> Result<Self, String> {
        let is_npz =
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npz"));
        let reader = if is_npz { npz::read } else { text::read };
        let read = reading::check_file(path).map_err(Into::into).and_then(|()| reader(path));
        let read = read.map_err(|why| format!("cannot read {}: {why}", path.display()))?;
        let notices = read.pattern.notices.iter().map(|what| format!("{}: {what}", path.display()));
        let notices = notices.collect();
        let mut matrix = if transpose { read.transposed() } else { read };
        matrix.pattern.notices = notices;
        matrix.pattern.source = Some((path::absolute(path).unwrap_or(path.into()), transpose));
        Ok(matrix)
    }

    pub fn ones(pattern: Pattern) -> Self {
        Self { values: Tensor::scalar(1f64).broadcast(&[pattern.indices.len()]), pattern }
    }

    /// Where all values are the same they are stored once, and kernels need not load them.
    fn new(pattern: Pattern, values: Vec<f64>) -> Self {
        let values = match values[..] {
            [first, ..] if values.iter().all(|value| value.to_bits() == first.to_bits()) => {
                Tensor::scalar(first).broadcast(&[values.len()])
            }
            _ => Tensor::vector(values),
        };
        Self { pattern, values }
    }

    /// The entries must lie within the shape.
    fn of_entries(shape: [usize; 2], mut entries: Vec<Entry>) -> Self {
        use rayon::slice::ParallelSliceMut;
        entries.par_sort_by_key(|&(row, column, _)| (row, column));
        entries.dedup_by(|later, kept| {
            let is_repeat = (later.0, later.1) == (kept.0, kept.1);
            if is_repeat {
                kept.2 += later.2;
            }
            is_repeat
        });
        let mut offsets = vec![0; shape[0] + 1];
        entries.iter().for_each(|entry| offsets[entry.0 as usize + 1] += 1);
        (0..shape[0]).for_each(|row| offsets[row + 1] += offsets[row]);
        let (indices, values) = entries.into_iter().map(|entry| (entry.1, entry.2)).unzip();
        Self::new(Pattern::of_checked(shape, offsets, indices), values)
    }

    fn transposed(&self) -> Self {
        let (pattern, values) = (&self.pattern, self.values.to_f64());
        let [rows, columns] = pattern.shape;
        let places = (0..rows).flat_map(|row| pattern.row(row).map(move |entry| (row, entry)));
        let entries =
            places.map(|(row, entry)| (pattern.indices[entry], row as u32, values[entry]));
        Self::of_entries([columns, rows], entries.collect())
    }
}

fn check_shape(shape: [usize; 2]) -> Result<[usize; 2], String> {
    require!(
        shape.iter().all(|&n| n <= MAX_EXTENT),
        "a matrix has at most {MAX_EXTENT} rows and columns"
    );
    Ok(shape)
}

fn check_density(shape: [usize; 2], entries: usize) -> Result<[usize; 2], String> {
    let ([rows, columns], limit) = (shape, MAX_EMPTY_EXTENT.max(entries * MAX_EXTENT_PER_ENTRY));
    require!(
        rows.max(columns) <= limit,
        "{rows} rows and {columns} columns are too many for {entries} entries; number them from 0 \
         with no gaps"
    );
    Ok(shape)
}

fn check_entries(count: usize) -> Result<usize, String> {
    require!(count <= MAX_ENTRIES, "a matrix has at most {MAX_ENTRIES} entries");
    Ok(count)
}

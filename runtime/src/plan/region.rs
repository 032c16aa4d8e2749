//! The geometry of strided regions.

use super::format::{Address, Region};

impl Region {
    pub fn contiguous(start: Address, bytes: u64) -> Self {
        Self { start, width: bytes, rows: 1, pitch: bytes }
    }

    pub fn is_empty(&self) -> bool {
        self.width == 0 || self.rows == 0
    }

    /// Whether no gaps lie between its rows.
    pub fn is_contiguous(&self) -> bool {
        self.rows <= 1 || self.pitch <= self.width
    }

    /// The offset after its last byte. It saturates.
    pub fn end(&self) -> u64 {
        if self.is_empty() {
            return self.start.offset;
        }
        let span = (self.rows - 1).saturating_mul(self.pitch).saturating_add(self.width);
        self.start.offset.saturating_add(span)
    }

    /// Whether the two may share a byte.
    ///
    /// The answer is exact if their pitches are equal or either is contiguous. Otherwise it is
    /// `false` only where they surely share none.
    pub fn overlaps(&self, other: &Region) -> bool {
        if self.start.space != other.start.space || self.is_empty() || other.is_empty() {
            return false;
        }
        if self.end() <= other.start.offset || other.end() <= self.start.offset {
            return false;
        }
        let step = match (self.is_contiguous(), other.is_contiguous()) {
            (true, true) => return true,
            (true, false) => other.pitch,
            (false, true) => self.pitch,
            (false, false) => greatest_common_divisor(self.pitch, other.pitch),
        };
        // Two rows start a multiple of `step` further apart than the first rows do, and meet if
        // that multiple lies strictly between these bounds. As the spans overlap, a multiple
        // beyond the last rows fits only if the one for the last rows does.
        let distance = i128::from(other.start.offset) - i128::from(self.start.offset);
        let (above, below) = (distance - self.run(), distance + other.run());
        let step = i128::from(step);
        (above.div_euclid(step) + 1) * step < below
    }

    /// The length of each unbroken run of bytes.
    fn run(&self) -> i128 {
        if self.is_contiguous() { self.end() - self.start.offset } else { self.width }.into()
    }
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

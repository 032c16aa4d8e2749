//! Buffers, and strided views of them.

use graphshot_ir::{DType, Value};
use graphshot_runtime::format::{Address, Region};

use crate::index::{Index, maps};

/// The widest access that one thread can make.
pub const VECTOR_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Buffer {
    Input(usize),
    Output(usize),
    /// The one buffer that a state's input and output become, once the kernels are generated.
    State(usize),
    /// The scheduler finds it a place in the arena.
    Temporary(usize),
}

/// Where a value's elements are. The offset and the strides count elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub buffer: Buffer,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub offset: usize,
    pub strides: Vec<usize>,
}

/// A value that a kernel writes, and where.
#[derive(Clone, Debug)]
pub struct Write {
    pub value: Value,
    pub view: View,
}

impl View {
    /// The whole of a buffer, with its axes in `order`, slowest first.
    pub fn dense(buffer: Buffer, dtype: DType, shape: &[usize], order: &[usize]) -> Self {
        let strides = maps::strides_in(shape, order);
        Self { buffer, dtype, shape: shape.to_vec(), offset: 0, strides }
    }

    pub fn part(&self, corner: &[usize], shape: &[usize]) -> Self {
        let skipped: usize = corner.iter().zip(&self.strides).map(|(at, step)| at * step).sum();
        Self { shape: shape.to_vec(), offset: self.offset + skipped, ..self.clone() }
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The elements from the start of its buffer to just past its last.
    pub fn span(&self) -> usize {
        1 + self.offset
            + self.shape.iter().zip(&self.strides).map(|(n, step)| (n - 1) * step).sum::<usize>()
    }

    pub fn address(&self, point: &[Index]) -> Index {
        maps::dot(point, &self.strides) + self.offset
    }

    /// Bytes that hold all its elements, if its buffer starts at `base`. With gaps along more than
    /// one axis they include some of the gaps.
    pub fn region(&self, base: Address) -> Region {
        let mut axes: Vec<_> = self.strides.iter().zip(&self.shape).filter(|a| *a.1 > 1).collect();
        axes.sort();
        let (mut width, mut pitch, mut rows) = (1, 0, 1);
        for (&stride, &extent) in axes {
            if rows == 1 && stride == width {
                width *= extent;
            } else if rows == 1 {
                (pitch, rows) = (stride, extent);
            } else {
                // The strides are those of a dense buffer, but a unit axis may hide one of them.
                let common = crate::index::gcd(pitch, stride);
                rows = ((rows - 1) * pitch + (extent - 1) * stride) / common + 1;
                pitch = common;
            }
        }
        let bytes = |elements: usize| (elements * self.dtype.size()) as u64;
        let start = Address { offset: base.offset + bytes(self.offset), ..base };
        Region { start, width: bytes(width), rows: rows as u64, pitch: bytes(pitch.max(width)) }
    }
}

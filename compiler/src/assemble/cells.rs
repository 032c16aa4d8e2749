//! Packs a matrix of quantized weights into cells: `[step][tile][cell]`, each as its [`Packing`] says.

use graphshot_ir::{DType, Graph, Tensor};
use rayon::prelude::*;

use super::lines::line_of_column;
use crate::Error;
use crate::analysis::{CELL_LINES, CELL_TERMS, Folder, PLANE_BYTES, Packing, Parts, Zero};
use crate::element::COLUMN_GROUP;
use crate::precision::narrow_bits;

/// A zero or a scale, by column and by run along the depth.
struct Parameter {
    tensor: Tensor,
    /// The terms and the columns that share an element.
    runs: [usize; 2],
}

pub fn pack(
    graph: &Graph,
    folder: &mut Folder,
    parts: &Parts,
    packing: &Packing,
) -> Result<Vec<u8>, Error> {
    let order = [packing.depth_axis, 1 - packing.depth_axis];
    let codes = folder.evaluate(graph, parts.codes)?.transposed(&order);
    let mut parameter = |value: Option<_>, otherwise: f32| {
        let tensor = value.map_or(Ok(Tensor::scalar(otherwise)), |x| folder.evaluate(graph, x))?;
        let tensor = tensor.broadcast(&parts.grid(graph)).transposed(&order);
        Ok::<_, Error>(Parameter { tensor, runs: order.map(|axis| parts.runs[axis]) })
    };
    let (zeros, scales) = (parameter(parts.zero, 0.0)?, parameter(parts.scale, 1.0)?);
    let bytes: &[u8] = match codes.dtype() {
        DType::I8 => bytemuck::cast_slice(codes.storage::<i8>()),
        _ => codes.storage(),
    };

    let (depth, columns, cell_bytes) = (codes.shape()[0], codes.shape()[1], packing.cell_bytes());
    let step_bytes =
        columns.next_multiple_of(COLUMN_GROUP) / CELL_LINES * packing.cells * cell_bytes;
    let mut packed = vec![0; depth.div_ceil(CELL_TERMS) / packing.cells * step_bytes];
    packed.par_chunks_mut(step_bytes).enumerate().for_each(|(step, tiles)| {
        for (column, nth) in (0..columns).flat_map(|x| (0..packing.cells).map(move |nth| (x, nth)))
        {
            let (line, first) = (line_of_column(column), (step * packing.cells + nth) * CELL_TERMS);
            let cell =
                &mut tiles[(line / CELL_LINES * packing.cells + nth) * cell_bytes..][..cell_bytes];
            let (side, line) = (line / 8 % 2, line % 8);
            for (eighth, start) in (first..depth.min(first + CELL_TERMS)).step_by(8).enumerate() {
                let mut words = [0u32; 2];
                for term in start..depth.min(start + 8) {
                    let code =
                        bytes[place(&codes, [term, column])].wrapping_sub(packing.least as u8);
                    let shift = term % 8 / 2 * 4 * packing.planes;
                    words[shift / 16] |= u32::from(code) << (shift % 16 + term % 2 * 16);
                }
                let at = 4 * (line * 16 + eighth % 4 * 4 + eighth / 4 * 2 + side);
                for (plane, word) in words[..packing.planes].iter().enumerate() {
                    cell[plane * PLANE_BYTES + at..][..4].copy_from_slice(&word.to_le_bytes());
                }
            }
            for block in 0..packing.blocks {
                let term = (first + block * CELL_TERMS / 2).min(depth - 1);
                let nth = block * CELL_LINES + line * 2 + side;
                put(
                    &mut cell[packing.scales_start()..],
                    nth,
                    scales.at(term, column),
                    packing.scale,
                );
                if let Zero::Stored(dtype) = packing.zero {
                    let zero = zeros.at(term, column) - packing.least as f32;
                    put(&mut cell[packing.zeros_start()..], nth, zero, dtype);
                }
            }
        }
    });
    Ok(packed)
}

impl Parameter {
    fn at(&self, term: usize, column: usize) -> f32 {
        self.tensor.storage()[place(&self.tensor, [term / self.runs[0], column / self.runs[1]])]
    }
}

/// Where an element of a matrix is in its storage.
fn place(matrix: &Tensor, [row, column]: [usize; 2]) -> usize {
    let steps = row as isize * matrix.strides()[0] + column as isize * matrix.strides()[1];
    matrix.offset().wrapping_add_signed(steps)
}

fn put(array: &mut [u8], nth: usize, number: f32, dtype: DType) {
    let to = &mut array[nth * dtype.size()..][..dtype.size()];
    match dtype {
        DType::U8 => to[0] = number as u8,
        DType::F32 => to.copy_from_slice(&number.to_le_bytes()),
        _ => to.copy_from_slice(&narrow_bits(number, dtype).to_le_bytes()),
    }
}

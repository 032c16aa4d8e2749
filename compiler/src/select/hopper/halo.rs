//! Lets all the taps of a filter read one copy of their pixels.
//!
//! A convolution's images are seen as one run of lines, with padding between their rows. If it has
//! no stride, each tap then reads the same lines at an offset. So a tile's lines are copied once,
//! with the halo that its last taps reach. The tile's rows that fall on padding are not stored.

use graphshot_ir::{Graph, row_major_strides};

use crate::analysis::Product;
use crate::index::{Condition, Index, maps};

/// The most lines that one copy can take.
pub const MAX_LINES: usize = 1024;
/// The loop over the taps is unrolled. Rolled, it loses more than the halo gains.
const MAX_TAPS: usize = 32;

#[derive(Clone, Debug)]
pub struct Halo {
    /// The images and each spatial axis: of the result, and with the padding.
    results: Vec<usize>,
    padded: Vec<usize>,
    /// For each spatial axis: the padding after an image, which may be the next one's too.
    pub after: Vec<usize>,
    /// For each spatial axis: the lines from one tap to the next.
    pub tap_lines: Vec<usize>,
    /// The lines from the first tap to the last.
    pub reach: usize,
}

impl Halo {
    pub fn of(graph: &Graph, product: &Product) -> Option<Self> {
        let window =
            product.window.filter(|window| window.strides.iter().all(|&stride| stride == 1))?;
        let (input, result) = (graph.shape(product.left), graph.shape(product.result));
        let results = [&result[..1], &result[2..]].concat();
        let (mut padded, mut after) = (results.clone(), Vec::new());
        for (axis, &extent) in input[2..].iter().enumerate() {
            let between = window.before[axis].max(window.after[axis]);
            padded[axis + 1] = results[axis + 1].max(extent + between);
            after.push(padded[axis + 1] - extent - window.before[axis]);
        }
        let strides = row_major_strides(&padded[1..]).into_iter().zip(&window.dilations);
        let tap_lines = Vec::from_iter(strides.map(|(stride, dilation)| stride * dilation));
        let reach =
            product.filter().iter().zip(&tap_lines).map(|(taps, lines)| (taps - 1) * lines).sum();
        let fits = (2..=MAX_TAPS).contains(&product.taps)
            && after.iter().all(|&padding| i8::try_from(padding).is_ok());
        fits.then_some(Self { results, padded, after, tap_lines, reach })
    }

    /// The product whose rows are the lines, up to the last that has a result.
    pub fn spread<'g>(&self, mut product: Product<'g>) -> Product<'g> {
        let steps = self.results.iter().zip(row_major_strides(&self.padded));
        product.rows = 1 + steps.map(|(extent, stride)| (extent - 1) * stride).sum::<usize>();
        product
    }

    /// The image that a line is in, and its place there.
    pub fn point(&self, line: &Index) -> Vec<Index> {
        let (image, rest) = line.div_rem(self.padded[1..].iter().product());
        [vec![image], maps::unravel(&rest, &self.padded[1..])].concat()
    }

    /// The product's row at a line, and the condition that the line is no padding. A line of padding
    /// gets a row nearby, which is safe to read.
    pub fn row(&self, line: &Index) -> (Index, Condition) {
        let (mut point, mut is_result) = (self.point(line), Condition::ALWAYS);
        for (at, &extent) in point.iter_mut().zip(&self.results) {
            is_result = is_result.and(&Condition::below(at, extent));
            *at = at.clamped(extent);
        }
        (maps::ravel(&point, &self.results), is_result)
    }
}

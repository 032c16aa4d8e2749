//! Finds the operands that the tensor memory accelerator can copy, and writes those copies.

use graphshot_ir::DType;
use graphshot_runtime::format::{Address, Space, TensorMap, TensorMapMode};

use super::halo::Halo;
use crate::analysis::Product;
use crate::element::{
    CHUNK_BYTES, COLUMN_GROUP, Context, Corner, Evaluator, LINE_BYTES, Scalar, Segment, Source,
    View,
};
use crate::index::{Condition, Index, maps};

/// An operand that is a strided view of a buffer, with its axes as a tensor map lists them.
pub struct Copied {
    pub view: View,
    offset: usize,
    extents: Vec<usize>,
    strides: Vec<usize>,
    /// Only for im2col, in (x, y) order: the window's lower and upper corners, and its strides.
    window: Option<[Vec<i32>; 3]>,
    /// Whether its lines lie across the depth, as a right operand in 16 bits may.
    pub is_across: bool,
}

impl Copied {
    pub fn left(cx: Context, product: &Product, dtype: DType) -> Option<Self> {
        Self::as_lines(cx, product, dtype).or_else(|| Self::as_pixels(cx, product, dtype))
    }

    /// The right operand of a matrix product.
    pub fn right(cx: Context, product: &Product, dtype: DType) -> Option<Self> {
        let laid = |is_across: bool| {
            let mut extents = [product.channels, product.columns, product.batch];
            extents.swap(0, is_across.into());
            let (mut probe, mut at) = (Evaluator::new(cx), maps::axis_variables(&extents));
            at.swap(0, is_across.into());
            let result = product.result_point(&at[2], &Index::ZERO, &at[1]);
            let factor =
                probe.right_factor(product, &result, &product.term(product.dense_order(), &at[0]));
            Some(Self { is_across, ..Self::strided(&probe, factor, &extents, dtype)? })
        };
        let across = || laid(true).filter(|_| dtype.size() == 2);
        product.window.is_none().then(|| laid(false).or_else(across))?
    }

    /// Of a right operand: the columns that its copies come in.
    pub fn column_group(&self) -> usize {
        if self.is_across { LINE_BYTES / self.view.dtype.size() } else { COLUMN_GROUP }
    }

    /// The same bytes as elements of f16, which stay as they are. A map of f32 would round to TF32, and
    /// a plan has no maps of bytes.
    pub fn as_f16(mut map: TensorMap) -> TensorMap {
        let size = map.dtype.size() as u32;
        match &mut map.mode {
            TensorMapMode::Tiled { tile } => tile[0] = tile[0] * size / 2,
            TensorMapMode::Im2col { channels, .. } => *channels = *channels * size / 2,
        }
        map.extents[0] = map.extents[0] * u64::from(size) / 2;
        TensorMap { dtype: DType::F16, ..map }
    }

    /// Matrices, and the convolutions that are products of them.
    fn as_lines(cx: Context, product: &Product, dtype: DType) -> Option<Self> {
        let extents = [product.channels, product.rows, product.batch];
        let (mut probe, at) = (Evaluator::new(cx), maps::axis_variables(&extents));
        let result = product.result_point(&at[2], &at[1], &Index::ZERO);
        let factor =
            probe.left_factor(product, &result, &product.term(product.dense_order(), &at[0]));
        Self::strided(&probe, factor, &extents, dtype).filter(|_| product.taps == 1)
    }

    /// Convolutions in one or two dimensions, of channels that lie last.
    fn as_pixels(cx: Context, product: &Product, dtype: DType) -> Option<Self> {
        let (window, shape) = (product.window?, cx.graph.shape(product.left));
        // A line may not reach into another group, whose NaN no zero weight would undo.
        let is_whole_lines = (product.channels * dtype.size()).is_multiple_of(LINE_BYTES);
        if shape.len() > 4 || (product.batch > 1 && !is_whole_lines) {
            return None;
        }
        let height = if shape.len() == 4 { shape[2] } else { 1 };
        let extents = [shape[1], shape[shape.len() - 1], height, shape[0]];
        let (mut probe, at) = (Evaluator::new(cx), maps::axis_variables(&extents));
        let axes: &[usize] = if shape.len() == 4 { &[3, 0, 2, 1] } else { &[3, 0, 1] };
        let element =
            probe.element(product.left, &Vec::from_iter(axes.iter().map(|&a| at[a].clone())));
        let copied = Self::strided(&probe, element, &extents, dtype)?;

        let mut corners = [vec![0; 2], vec![0; 2], vec![1; 2]];
        for (place, axis) in (0..shape.len() - 2).rev().enumerate() {
            let reach = u8::try_from((product.filter()[axis] - 1) * window.dilations[axis]).ok()?;
            let upper = window.after[axis] as i64 - i64::from(reach);
            corners[0][place] = i8::try_from(-(window.before[axis] as i64)).ok()?.into();
            corners[1][place] = i8::try_from(upper).ok()?.into();
            corners[2][place] = Some(window.strides[axis] as i32).filter(|&stride| stride <= 8)?;
        }
        Some(Self { window: Some(corners), ..copied })
    }

    fn strided(
        probe: &Evaluator,
        element: Scalar,
        extents: &[usize],
        dtype: DType,
    ) -> Option<Self> {
        let (load, _) = probe.dag.as_load(element).filter(|load| load.1 == dtype)?;
        let Source::Stored(view) = &probe.dag.sources[load.source] else { return None };
        let (factors, chunk) = (load.at.axis_factors(extents.len())?, CHUNK_BYTES / dtype.size());
        let is_aligned = |elements: i64| elements % chunk as i64 == 0;
        let mut strides = vec![1];
        for axis in 1..extents.len() {
            // An axis of one element needs a stride all the same.
            let unused = (strides[axis - 1] * extents[axis - 1]).next_multiple_of(chunk);
            let stride = if extents[axis] == 1 { unused as i64 } else { factors[axis] };
            strides.push(usize::try_from(stride).ok().filter(|&s| s > 0 && is_aligned(stride))?);
        }
        let fits = load.mask == Condition::ALWAYS
            && factors[0] == 1
            && (extents[0] * dtype.size()).is_multiple_of(2)
            && is_aligned(load.at.constant())
            && extents.iter().all(|&extent| extent <= i32::MAX as usize / 2);
        let (view, offset, extents) = (view.clone(), load.at.constant() as usize, extents.to_vec());
        fits.then_some(Self { view, offset, extents, strides, window: None, is_across: false })
    }

    /// `halo` has the copies run over the padded images, and not over the window's positions.
    pub fn recipe(&self, lines: usize, halo: Option<&Halo>) -> TensorMap {
        let size = self.view.dtype.size();
        let (channels, pixels) = ((LINE_BYTES / size) as u32, lines as u32);
        let mode = match self.window.clone() {
            None => TensorMapMode::Tiled { tile: vec![channels, pixels, 1] },
            Some([lower, mut upper, strides]) => {
                let after = halo.iter().flat_map(|halo| halo.after.iter().rev());
                upper.iter_mut().zip(after).for_each(|(corner, &after)| *corner = after as i32);
                let steps = strides.into_iter().map(i32::unsigned_abs).collect();
                TensorMapMode::Im2col { lower, upper, steps, channels, pixels }
            }
        };
        TensorMap {
            base: Address { space: Space::Arena, offset: (self.offset * size) as u64 },
            dtype: self.view.dtype,
            extents: self.extents.iter().map(|&extent| extent as u64).collect(),
            strides: self.strides[1..].iter().map(|&stride| (stride * size) as u64).collect(),
            mode,
        }
    }

    /// The coordinates of the copy that starts at a position along a segment's depth.
    pub fn coordinates(
        &self,
        segment: &Segment,
        corner: &Corner,
        position: &Index,
        halo: Option<&Halo>,
    ) -> Vec<Index> {
        let product = &segment.product;
        let (tap, channel) = position.div_rem(product.padded_depth(segment.order) / product.taps);
        let (Some(window), Some(_)) = (product.window, &self.window) else {
            return vec![channel, corner.row.clone(), corner.batch.clone()];
        };
        let mut point = product.result_point(&Index::ZERO, &corner.row, &Index::ZERO);
        point.remove(1);
        let (point, tap) = halo.map_or((point, tap), |halo| (halo.point(&corner.row), Index::ZERO));
        let origin = maps::under_window(window, &point[1..], &vec![Index::ZERO; point.len() - 1]);
        let taps = maps::unravel(&tap, product.filter()).into_iter().zip(&window.dilations);
        let offsets: Vec<_> = taps.map(|(tap, &dilation)| tap * dilation).collect();
        let x_y =
            |axes: &[Index]| axes.iter().rev().cloned().chain([Index::ZERO]).take(2).collect();
        let channel = corner.batch.clone() * product.channels + channel;
        let image = point[0].clamped(self.extents[3]);
        [vec![channel], x_y(&origin), vec![image], x_y(&offsets)].concat()
    }

    /// The call that fills the stage of the step `i`.
    pub fn call(&self, map: &str, coordinates: &[String]) -> String {
        let function = if self.window.is_some() { "copy_pixels" } else { "copy_lines" };
        format!(
            "{function}(pipeline.left(i), pipeline.full(i), {map}, {});",
            coordinates.join(", ")
        )
    }
}

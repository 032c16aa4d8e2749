//! Reduces pieces of an axis first, where the whole would keep few blocks busy for long.

use graphshot_ir::{Graph, Reduction, TensorType, TypeError, Value};

use super::Built;
use crate::machine::Machine;
use crate::optimize::Level;
use crate::optimize::cut::{Cut, LINES_SIDE_BY_SIDE};

/// The most terms that a block is given, so that its threads can keep them in registers.
const MOST_FOR_A_PIECE: usize = 1 << 13;

pub struct Splitter<'m> {
    pub machine: &'m Machine,
    /// The most terms that one block sums while other multiprocessors idle.
    most_for_a_block: usize,
    /// The fewest terms that are worth a block.
    least_for_a_piece: usize,
}

/// A reduction in two steps.
pub struct Split {
    pub cut: Cut,
    /// The axes of each step, in the shape that the cut gives.
    pub first_axes: Vec<usize>,
    pub second_axes: Vec<usize>,
    /// The terms in that shape and in their arithmetic type, and the first step's result.
    pub terms: Value,
    pub partial: Value,
}

impl<'m> Splitter<'m> {
    pub fn new(level: Level, machine: &'m Machine) -> Self {
        // In a loop's body, the second step costs no kernel.
        let (most_for_a_block, least_for_a_piece) =
            if level == Level::Loop { (1 << 12, 1 << 9) } else { (1 << 15, 1 << 12) };
        Self { machine, most_for_a_block, least_for_a_piece }
    }

    /// The result, and its steps if it has two. If `x` is an image, a channel has so many `pixels`.
    pub fn reduce(
        &self,
        g: &mut Graph,
        kind: Reduction,
        x: Value,
        axes: &[usize],
        pixels: Option<usize>,
    ) -> Result<(Value, Option<Split>), TypeError> {
        let mut ty = g.ty(x).clone();
        let lines = Lines::of(&ty.shape, axes, pixels);
        let Some(cut) = self.cut(&lines) else { return Ok((g.reduce(kind, x, axes)?, None)) };

        let moved = |&axis: &usize| axis + usize::from(axis >= cut.axis);
        let first_axes = Vec::from_iter(lines.axes.iter().map(moved));
        let second_axes = Vec::from_iter(lines.channel_axis.into_iter().chain([cut.axis]));
        let wide = g.cast(x, ty.dtype.arithmetic())?;
        let terms = cut.apply(g, wide, kind.identity(ty.dtype))?;
        let partial = g.reduce(kind, terms, &first_axes)?;
        let split = Split { cut, first_axes, second_axes, terms, partial };
        axes.iter().for_each(|&axis| ty.shape[axis] = 1);
        Ok((self.finish(g, kind, partial, &split, &ty)?, Some(split)))
    }

    /// The second step, over `partial`, with a result of the type `ty`.
    pub fn finish(
        &self,
        g: &mut Graph,
        kind: Reduction,
        partial: Value,
        split: &Split,
        ty: &TensorType,
    ) -> Built {
        let (total, _) = self.reduce(g, kind, partial, &split.second_axes, None)?;
        let total = g.reshape(total, &ty.shape)?;
        g.cast(total, ty.dtype)
    }

    fn cut(&self, lines: &Lines) -> Option<Cut> {
        let Lines { shape, axes, channel_axis, are_contiguous } = lines;
        let elements: usize = shape.iter().product();
        let count = elements / axes.iter().map(|&axis| shape[axis]).product::<usize>();
        let side_by_side = if *are_contiguous { 1 } else { count.min(LINES_SIDE_BY_SIDE) };
        // Without a cut, one block would take all the channels of a group.
        let blocks = count / side_by_side.max(channel_axis.map_or(1, |axis| shape[axis]));
        let is_slow =
            blocks < self.machine.multiprocessors && elements / blocks > self.most_for_a_block;
        let longest = axes.iter().copied().rev().max_by_key(|&axis| shape[axis]);
        let axis = longest.filter(|_| is_slow && shape.len() < TensorType::MAX_RANK)?;

        let share = elements / (4 * self.machine.multiprocessors);
        let all_pieces = elements / share.clamp(self.least_for_a_piece, MOST_FOR_A_PIECE);
        Some(Cut::new(shape, axis, all_pieces / (count / side_by_side)))
    }
}

/// A reduction's operand, shaped as it is likely to lie in memory.
struct Lines {
    shape: Vec<usize>,
    /// The reduced axes, but for `channel_axis`.
    axes: Vec<usize>,
    /// The channels of a group norm's group. They lie side by side, so only the second step sums them.
    channel_axis: Option<usize>,
    are_contiguous: bool,
}

impl Lines {
    fn of(shape: &[usize], axes: &[usize], pixels: Option<usize>) -> Self {
        let last_kept = (0..shape.len()).rfind(|axis| !axes.contains(axis) && shape[*axis] > 1);
        let leading = last_kept.map_or(0, |axis| axis + 1);
        let trailing: usize = shape[leading..].iter().product();
        match pixels.filter(|&pixels| trailing.is_multiple_of(pixels)) {
            Some(pixels) => Self {
                shape: [&shape[..leading], &[trailing / pixels, pixels]].concat(),
                axes: axes.iter().copied().filter(|&x| x < leading).chain([leading + 1]).collect(),
                channel_axis: Some(leading),
                are_contiguous: false,
            },
            None => Self {
                shape: shape.into(),
                axes: axes.into(),
                channel_axis: None,
                are_contiguous: trailing > 1,
            },
        }
    }
}

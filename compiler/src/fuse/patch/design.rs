//! How a chain of layers is cut into patches, and where each part lies in shared memory.

use std::fmt;

use super::{CHUNK, Layer};
use crate::machine::Machine;

/// The pixels of a band, the filters of a group, and the depth of a slice.
pub const SIDE: usize = 16;
/// What one slice of one group of filters takes.
pub const FRAGMENT_BYTES: usize = 2 * SIDE * SIDE;
/// With so many threads on a multiprocessor, each may have 128 registers.
const MAX_RESIDENT_THREADS: usize = 512;
/// No patch or region is longer along an axis.
const MAX_EXTENT: usize = 256;

#[derive(Clone, Copy)]
pub struct Choice {
    /// The results of the last layer that a block makes at a time.
    pub patch: [usize; 2],
    /// The blocks that share the channels of the last dense layer, and of those after it.
    pub parts: usize,
    pub threads: usize,
    /// Whether a block asks for so much shared memory that no second one fits beside it.
    pub alone: bool,
}

pub struct Design<'l, 'c> {
    pub machine: &'c Machine,
    pub choice: Choice,
    pub steps: Vec<Step<'l, 'c>>,
    /// The images, and the patches down and across each.
    pub grid: [usize; 3],
    /// Where the small constants start.
    pub kept_at: usize,
    pub shared_bytes: usize,
}

/// One layer's work on a patch.
pub struct Step<'l, 'c> {
    pub layer: &'l Layer<'c>,
    /// The pixels and the channels that it computes.
    pub extents: [usize; 2],
    pub channels: usize,
    pub region: Region,
    /// Where a dense layer's weights lie.
    pub weights_at: usize,
}

/// The part of its input that a layer finds in shared memory.
#[derive(Clone, Copy)]
pub struct Region {
    pub at: usize,
    pub extents: [usize; 2],
    pub channels: usize,
    /// The elements from one pixel to the next.
    pub pitch: usize,
}

impl<'l, 'c> Design<'l, 'c> {
    /// `None` if the design would not fit shared memory.
    pub fn new(layers: &'l [Layer<'c>], choice: Choice) -> Option<Self> {
        let last = layers.last()?;
        let [down, across] = [0, 1].map(|axis| last.shape()[2 + axis].div_ceil(choice.patch[axis]));
        let (last_dense, mut extents) = (layers.iter().rposition(Layer::is_dense)?, choice.patch);
        let (mut steps, mut end) = (Vec::new(), 0);
        for (place, layer) in layers.iter().enumerate().rev() {
            let share = |all: usize, is_cut: bool| if is_cut { all / choice.parts } else { all };
            let inputs = share(layer.input_shape()[1], place > last_dense);
            let region = Region::under(layer, extents, inputs, end)?;
            let channels = share(layer.shape()[1], place >= last_dense);
            let step = Step { layer, extents, channels, region, weights_at: end + region.bytes() };
            end = step.weights_at + step.weight_bytes();
            steps.insert(0, step);
            // Along an axis with one patch, what lies outside the image need not be computed.
            extents = [0, 1].map(|axis| match [down, across][axis] {
                1 => region.extents[axis]
                    .saturating_sub(layer.window.before[axis])
                    .min(layer.input_shape()[2 + axis]),
                _ => region.extents[axis],
            });
            if extents.contains(&0) {
                return None;
            }
        }
        let shared_bytes = end + layers.iter().map(Layer::kept_bytes).sum::<usize>();
        let grid = [last.shape()[0], down, across];
        let design =
            Self { machine: last.cx.machine, choice, steps, grid, kept_at: end, shared_bytes };
        (shared_bytes <= last.cx.machine.block_shared_bytes).then_some(design)
    }

    /// All the designs that are worth weighing.
    pub fn all(layers: &'l [Layer<'c>]) -> Vec<Self> {
        let shape = layers[layers.len() - 1].shape();
        let sides = |extent: usize| {
            let counts = (1..=extent.min(MAX_EXTENT / 8)).map(|side| extent.div_ceil(side));
            let mut sides = Vec::from_iter(counts.map(|count| extent.div_ceil(count)));
            sides.dedup();
            sides
        };
        let groups = shape[1] / SIDE;
        let cuts = (2..=groups).filter(|parts| shape[1].is_multiple_of(parts * SIDE));
        let mut designs = Vec::new();
        for parts in [1].into_iter().chain(cuts) {
            for height in sides(shape[2]) {
                let is_squat =
                    |&width: &usize| width <= 4 * height && (height <= width || width == shape[3]);
                for width in sides(shape[3]).into_iter().filter(is_squat) {
                    let (patch, alone) = ([height, width], false);
                    let design =
                        |threads| Self::new(layers, Choice { patch, parts, threads, alone });
                    designs.extend([128, 256, 512].into_iter().filter_map(design));
                }
            }
        }
        let spread = designs.iter().filter(|design| design.may_double_up());
        let alone = Vec::from_iter(spread.map(|design| Choice { alone: true, ..design.choice }));
        designs.extend(alone.into_iter().filter_map(|choice| Self::new(layers, choice)));
        designs
    }

    pub fn requested_bytes(&self) -> usize {
        self.shared_bytes.max(if self.choice.alone { self.machine.shared_bytes / 2 } else { 0 })
    }

    /// Blocks start wherever the kernel before leaves room, so some may share a multiprocessor while
    /// others stay idle. A plan for several cards cannot prevent that, and does not count on their room.
    pub fn may_double_up(&self) -> bool {
        self.blocks() <= self.machine.multiprocessors
            && self.machine.block_shared_bytes >= self.machine.shared_bytes / 2
            && 2 * (self.requested_bytes() + 1024) <= self.machine.shared_bytes
    }

    pub fn patches(&self) -> usize {
        self.grid.iter().product()
    }

    /// The occupancy: the blocks that fit a multiprocessor.
    pub fn resident(&self) -> usize {
        (self.machine.shared_bytes / (self.requested_bytes() + 1024))
            .min(MAX_RESIDENT_THREADS / self.choice.threads)
    }

    /// The blocks for each part of the channels. Each takes patch after patch.
    pub fn workers(&self) -> usize {
        (self.resident() * self.machine.multiprocessors / self.choice.parts)
            .clamp(1, self.patches())
    }

    pub fn blocks(&self) -> usize {
        self.workers() * self.choice.parts
    }
}

impl Region {
    fn under(layer: &Layer, windows: [usize; 2], channels: usize, at: usize) -> Option<Self> {
        let mut extents = [0, 1].map(|axis| layer.reach(axis, windows[axis]));
        let in_pairs = layer.window.strides[1].is_multiple_of(2) && layer.window.dilations[1] == 1;
        let pitch = match channels {
            ..=4 if in_pairs => CHUNK / 2,
            // An odd number of chunks puts neighbouring pixels in other banks.
            _ => (channels.div_ceil(CHUNK) | 1) * CHUNK,
        };
        if extents.iter().any(|&extent| extent > MAX_EXTENT) {
            return None;
        }
        if pitch < CHUNK {
            extents[1] = extents[1].next_multiple_of(2);
        }
        Some(Self { at, extents, channels, pitch })
    }

    pub fn pixels(&self) -> usize {
        self.extents[0] * self.extents[1]
    }

    pub fn bytes(&self) -> usize {
        2 * self.pixels() * self.pitch
    }

    /// Whether a chunk holds two pixels.
    pub fn is_paired(&self) -> bool {
        self.pitch < CHUNK
    }

    /// The region's chunks, but for those that only fill the pitch.
    pub fn chunks(&self) -> usize {
        let unpaired = self.pixels() * self.channels.div_ceil(CHUNK);
        if self.is_paired() { self.pixels() / 2 } else { unpaired }
    }
}

impl Step<'_, '_> {
    pub fn pixels(&self) -> usize {
        self.extents[0] * self.extents[1]
    }

    /// A dense layer's filter in chunks: its rows, the taps in a row, and the chunks in a tap.
    pub fn filter(&self) -> [usize; 3] {
        let [height, width] = self.layer.size;
        match self.region.is_paired() {
            true => [height, width.div_ceil(2), 1],
            false => [height, width, self.region.channels.div_ceil(CHUNK)],
        }
    }

    pub fn slices(&self) -> usize {
        self.filter().iter().product::<usize>().div_ceil(2)
    }

    pub fn groups(&self) -> usize {
        self.channels.div_ceil(SIDE)
    }

    pub fn weight_bytes(&self) -> usize {
        if self.layer.is_dense() { self.groups() * self.slices() * FRAGMENT_BYTES } else { 0 }
    }
}

impl fmt::Display for Design<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Choice { patch: [height, width], parts, threads, alone } = self.choice;
        let alone = if alone { ", alone" } else { "" };
        write!(f, "patch {height}x{width}, parts {parts}, threads {threads}{alone}")
    }
}

/// The filter that a thread's sum is for, among a unit's `groups * 16`. `mma.sync` gives a thread
/// two columns of each eight. With one group, columns 2, 3, 10 and 11 so stand for filters 4 to 7.
pub fn filter_of(groups: usize, eighth: usize, within: usize) -> usize {
    within / 2 * 4 * groups + eighth * 2 + within % 2
}

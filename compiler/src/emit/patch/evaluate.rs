//! The scalars of each step of a chain: what a thread fetches, sums, and hands on.

use graphshot_ir::{Binary, DType, Reduction};

use crate::element::{BLOCK, Context, Evaluator, ITEM, Scalar, Source, Stored, THREAD, Write};
use crate::fuse::patch::{CHUNK, Design, Region, SIDE, Step, Work, WorkItem, filter_of};
use crate::index::{Condition, Index, maps};
use crate::machine::WARP;

pub const PATCH: &str = "patch";

/// A chunk of the first region, or some channels of a pixel in a later one.
pub struct Run {
    /// In elements from the region's start.
    pub at: Index,
    pub lanes: Vec<Scalar>,
    pub is_wanted: Condition,
    /// Where this does not hold the pixel is padding.
    pub is_inside: Condition,
}

/// What a thread does with one share of a step.
#[derive(Default)]
pub struct Results {
    /// For a dense step: where its windows start in each band, and its weights, in bytes.
    pub corners: Vec<Index>,
    pub weights: Index,
    /// For the next step, or if there is none for memory.
    pub runs: Vec<Run>,
    pub stored: Vec<Stored>,
}

/// What one block computes: a patch of the image, through every layer of the chain.
pub struct PatchBlock<'d, 'l, 'c> {
    pub eval: Evaluator<'c>,
    design: &'d Design<'l, 'c>,
    writes: &'d [Write],
    image: Index,
    part: Index,
    /// For each step, the first pixel of its region in its input, and that of its results.
    origins: Vec<[[Index; 2]; 2]>,
}

/// A pixel among a step's results.
struct Pixel {
    at: [Index; 2],
    is_wanted: Condition,
}

impl<'d, 'l, 'c> PatchBlock<'d, 'l, 'c> {
    pub fn new(cx: Context<'c>, design: &'d Design<'l, 'c>, writes: &'d [Write]) -> Self {
        let place = maps::unravel(&Index::named(PATCH, design.patches()), &design.grid);
        let mut origin = [0, 1].map(|axis| place[1 + axis].clone() * design.choice.patch[axis]);
        let mut origins = Vec::new();
        for step in design.steps.iter().rev() {
            let under = maps::under_window(&step.layer.window, &origin, &[Index::ZERO; 2]);
            origins.insert(0, [[under[0].clone(), under[1].clone()], origin]);
            let is_whole = |axis: usize| design.grid[1 + axis] == 1;
            origin = [0, 1].map(|a| if is_whole(a) { Index::ZERO } else { under[a].clone() });
        }
        let part = Index::named(BLOCK, design.blocks()).div_rem(design.choice.parts).1;
        let eval = Evaluator::new(cx);
        Self { eval, design, writes, image: place[0].clone(), part, origins }
    }

    /// The chunk of the first region that has this number.
    pub fn fetched(&mut self, number: &Index) -> Run {
        let Step { layer, region, .. } = self.design.steps[0];
        let (is_wanted, number) =
            (Condition::below(number, region.chunks()), number.clamped(region.chunks()));
        let in_a_pixel =
            if region.is_paired() { CHUNK / 2 } else { region.channels.next_multiple_of(CHUNK) };
        let padding = self.eval.dag.number(self.eval.graph.dtype(layer.input), layer.padding());
        let mut at = Index::ZERO;
        let lane = |lane: usize| {
            let (pixel, channel) = (number.clone() * CHUNK + lane).div_rem(in_a_pixel);
            if lane == 0 {
                at = pixel.clone() * region.pitch + &channel;
            }
            let ((y, x), [top, left]) = (pixel.div_rem(region.extents[1]), &self.origins[0][0]);
            let point = [self.image.clone(), channel, y + top, x + left];
            let element = self.eval.element_or(layer.input, &point, &Condition::ALWAYS, padding);
            let element = self.eval.tamed(element, (layer.input, &point), layer.dtype, padding);
            self.eval.narrow(element, &[layer.input], layer.dtype)
        };
        let lanes = (0..CHUNK).map(lane).collect();
        Run { at, lanes, is_wanted, is_inside: Condition::ALWAYS }
    }

    pub fn step(&mut self, place: usize, share: &WorkItem) -> Results {
        let layer = self.design.steps[place].layer;
        self.eval.move_to(layer.cx);
        let (along, across) = Index::named(ITEM, share.count()).div_rem(share.counts[1]);
        match layer.work {
            Work::Dense(_) => self.dense(place, share, along, across),
            _ => self.window(place, share, along, across),
        }
    }

    fn dense(&mut self, place: usize, share: &WorkItem, along: Index, across: Index) -> Results {
        let step = &self.design.steps[place];
        let (bands, groups) = (share.pixels, share.channels);
        let lane = Index::named(THREAD, self.design.choice.threads).div_rem(WARP).1;
        let pixel = |within: Index| {
            let number = along.clone() * (bands * SIDE) + within;
            let (y, x) = number.clamped(step.pixels()).div_rem(step.extents[1]);
            Pixel { at: [y, x], is_wanted: Condition::below(&number, step.pixels()) }
        };
        let weights = across.clone() * (step.weight_bytes() / share.counts[1]);
        let mut results = Results { weights, ..Results::default() };
        let (row, quarter) = lane.div_rem(4);
        let first = across * (groups * SIDE) + quarter * filter_of(groups, 0, 2);
        for band in 0..bands {
            let window = pixel(lane.div_rem(SIDE).1 + band * SIDE).at;
            results.corners.push(under_tap(step, &window, 0) * 2usize);
            for lower in 0..2 {
                let sum = |nth: usize| {
                    let name = format!("sums[{band}][{}]", nth / 2 * 4 + 2 * lower + nth % 2);
                    self.eval.dag.named(name, step.layer.dtype.arithmetic())
                };
                let sums = Vec::from_iter((0..4 * groups).map(sum));
                let pixel = pixel(row.clone() + (band * SIDE + lower * 8));
                self.finish(place, &pixel, &first, &sums, &mut results);
            }
        }
        results
    }

    fn window(&mut self, place: usize, share: &WorkItem, along: Index, across: Index) -> Results {
        let step = &self.design.steps[place];
        let (y, strip) = along.div_rem(step.extents[1] / share.pixels);
        let (first, mut results) = (across * share.channels, Results::default());
        for x in (0..share.pixels).map(|nth| strip.clone() * share.pixels + nth) {
            let pixel = Pixel { at: [y.clone(), x], is_wanted: Condition::ALWAYS };
            let sum = |lane: usize| self.window_sum(place, &pixel, &(first.clone() + lane));
            let sums = Vec::from_iter((0..share.channels).map(sum));
            self.finish(place, &pixel, &first, &sums, &mut results);
        }
        results
    }

    fn window_sum(&mut self, place: usize, pixel: &Pixel, channel: &Index) -> Scalar {
        let step = &self.design.steps[place];
        let (layer, point) = (step.layer, self.point(place, pixel, channel).0);
        let kind = if let Work::Pool(kind) = layer.work { kind } else { Reduction::Sum };
        let mut total = self.eval.identity(kind, layer.dtype);
        for tap in 0..layer.taps() {
            let source = Source::Shared { region: place, dtype: layer.dtype };
            let at = under_tap(step, &pixel.at, tap) + channel;
            let mut term = self.eval.dag.load(source, at, Condition::ALWAYS);
            if let Work::Depthwise(product) = &layer.work {
                let position = product.term(product.dense_order(), &tap.into());
                let weight = self.eval.right_factor(product, &point, &position);
                term = self.eval.dag.binary(Binary::Mul, term, weight);
            }
            total = self.eval.dag.binary(kind.binary(), total, term);
        }
        total
    }

    /// A result's point, or the nearest in the image; and whether it lies in the image.
    fn point(&self, place: usize, pixel: &Pixel, channel: &Index) -> (Vec<Index>, Condition) {
        let step = &self.design.steps[place];
        let shape = step.layer.shape();
        let before =
            if step.channels < shape[1] { self.part.clone() * step.channels } else { Index::ZERO };
        let mut point = vec![self.image.clone(), before + channel.confined(step.channels)];
        let mut is_inside = Condition::ALWAYS;
        for axis in 0..2 {
            let at = self.origins[place][1][axis].clone() + &pixel.at[axis];
            is_inside = is_inside.and(&Condition::within(&at, shape[2 + axis]));
            point.push(at.clamped(shape[2 + axis]));
        }
        (point, is_inside)
    }

    /// The epilogue of a pixel's neighbouring channels, from `first` on.
    fn finish(
        &mut self,
        place: usize,
        pixel: &Pixel,
        first: &Index,
        sums: &[Scalar],
        results: &mut Results,
    ) {
        let (step, next) = (&self.design.steps[place], self.design.steps.get(place + 1));
        let is_wanted = pixel.is_wanted.clone().and(&Condition::below(first, step.channels));
        let (mut lanes, is_inside) = (Vec::new(), self.point(place, pixel, first).1);
        for (lane, &sum) in sums.iter().enumerate() {
            let point = self.point(place, pixel, &(first.clone() + lane)).0;
            self.eval.enter(&point, &[(step.layer.result, sum)]);
            if let Some(next) = next {
                let (x, dtype) = (next.layer.input, next.layer.dtype);
                let (element, zero) =
                    (self.eval.element(x, &point), self.eval.dag.number(DType::F32, 0.0));
                let element = self.eval.tamed(element, (x, &point), dtype, zero);
                lanes.push(self.eval.narrow(element, &[x], dtype));
            } else {
                let mask = is_wanted.clone().and(&is_inside);
                let stored = self.writes.iter().map(|write| self.eval.stored(write, &mask));
                results.stored.extend(stored);
            }
        }
        if let Some(next) = next {
            let shift =
                |a: usize| self.origins[place][1][a].clone() - &self.origins[place + 1][0][a];
            let at = address(&next.region, &[0, 1].map(|a| shift(a) + &pixel.at[a])) + first;
            results.runs.push(Run { at, lanes, is_wanted, is_inside });
        }
    }
}

fn address(region: &Region, pixel: &[Index]) -> Index {
    maps::dot(pixel, &[region.extents[1] * region.pitch, region.pitch])
}

/// Where in its region a step finds the pixel under a tap of one of its windows.
fn under_tap(step: &Step, window: &[Index; 2], tap: usize) -> Index {
    let layer = step.layer;
    let pixel = maps::under_window(&layer.window, window, &maps::unravel(&tap.into(), &layer.size));
    address(&step.region, &[0, 1].map(|axis| pixel[axis].clone() + layer.window.before[axis]))
}

//! How a kernel shares its results and their terms among threads.

use std::fmt;

use crate::element::{BLOCK, THREAD};
use crate::index::{Condition, Index, maps};
use crate::select::Launch;

/// Term `(step * parts + part) * run + i` of a result goes to its thread `part`.
#[derive(Clone, Debug)]
pub struct Walk {
    /// All the domain's axes, slowest first.
    pub order: Vec<usize>,
    /// The domain, with any reduced axes cut to one.
    results: Vec<usize>,
    share: Share,
    pub parts: usize,
    pub run: usize,
    /// How far apart the threads of one result are.
    pub stride: usize,
    pub threads: usize,
    multiprocessors: usize,
}

/// The results that one thread takes.
#[derive(Clone, Debug)]
pub enum Share {
    /// So many neighbours along `order`.
    Lanes(usize),
    /// So many that lie far apart, where no vectors divide the results. Their loads still overlap.
    Spread(usize),
    /// A box of these extents. Neighbouring threads take the boxes along these axes. Where boxes do not
    /// divide an axis, the last one overlaps the one before, and stores only what is left.
    Box { extents: Vec<usize>, order: Vec<usize> },
    /// The same, but so many threads go `abreast` along the stored axis first, as a transposition's do.
    Patch { extents: Vec<usize>, order: Vec<usize>, axis: usize, abreast: usize },
}

/// A thread's place in the walk.
pub struct Place {
    pub points: Vec<Vec<Index>>,
    /// For each point. Where it does not hold the thread repeats another's result, and stores nothing.
    pub is_inside: Vec<Condition>,
    pub part: Index,
}

impl Walk {
    /// Each thread has its results to itself.
    pub fn new(results: &[usize], order: &[usize], share: Share, multiprocessors: usize) -> Self {
        let (results, order) = (results.to_vec(), order.to_vec());
        let mut walk = Self {
            order,
            results,
            share,
            parts: 1,
            run: 1,
            stride: 1,
            threads: 0,
            multiprocessors,
        };
        walk.threads = walk.block_size(walk.items());
        walk
    }

    /// The threads of a result are neighbours if `stride` is one, and else at least so far apart.
    pub fn with_parts(self, parts: usize, run: usize, stride: usize) -> Self {
        let threads = self.block_size(self.items().saturating_mul(parts)).max(parts * stride);
        Self { parts, run, threads, stride: if stride > 1 { threads / parts } else { 1 }, ..self }
    }

    /// Small kernels get small blocks, which reach more multiprocessors.
    fn block_size(&self, threads: usize) -> usize {
        [256, 128].into_iter().find(|size| threads >= size * self.multiprocessors).unwrap_or(64)
    }

    /// The results in a share.
    pub fn lanes(&self) -> usize {
        match &self.share {
            Share::Lanes(lanes) | Share::Spread(lanes) => *lanes,
            Share::Box { extents, .. } | Share::Patch { extents, .. } => extents.iter().product(),
        }
    }

    /// The number of shares.
    pub fn items(&self) -> usize {
        match &self.share {
            Share::Box { extents, .. } => self.grid(extents).into_iter().product(),
            _ => self.results.iter().product::<usize>().div_ceil(self.lanes()),
        }
    }

    pub fn blocks(&self) -> usize {
        self.items().div_ceil(self.threads / self.parts)
    }

    pub fn launch(&self) -> Launch {
        Launch::new(self.blocks(), self.threads)
    }

    pub fn place(&self) -> Place {
        let (rest, inner) = Index::named(THREAD, self.threads).div_rem(self.stride);
        let (outer, part) = rest.div_rem(self.parts);
        let first = Index::named(BLOCK, self.blocks()) * (self.threads / self.parts);
        let item = first + outer * self.stride + inner;
        let mut is_inside = vec![Condition::below(&item, self.items()); self.lanes()];
        let item = item.clamped(self.items());
        let points = match &self.share {
            Share::Lanes(lanes) => {
                let position = |lane: usize| item.clone() * *lanes + lane;
                (0..*lanes)
                    .map(|i| maps::unravel_in(&position(i), &self.results, &self.order))
                    .collect()
            }
            Share::Spread(_) => {
                let count = self.results.iter().product();
                let point = |(lane, is_inside): (usize, &mut Condition)| {
                    let position = item.clone() + lane * self.items();
                    *is_inside = Condition::below(&position, count).and(is_inside);
                    maps::unravel_in(&position.clamped(count), &self.results, &self.order)
                };
                is_inside.iter_mut().enumerate().map(point).collect()
            }
            Share::Box { extents, order } => {
                let (own, mut corner) = (self.corner(&item, extents, order), Vec::new());
                let axes = 0..extents.len();
                corner
                    .extend(axes.clone().map(|a| own[a].clamped(self.results[a] - extents[a] + 1)));
                let points = self.in_box(extents, corner);
                for (point, is_inside) in points.iter().zip(&mut is_inside) {
                    for axis in
                        axes.clone().filter(|&a| !self.results[a].is_multiple_of(extents[a]))
                    {
                        let overlap = own[axis].clone() - &point[axis];
                        *is_inside = Condition::below(&overlap, 1).and(is_inside);
                    }
                }
                points
            }
            &Share::Patch { ref extents, ref order, axis, abreast } => {
                let (mut whole, (patch, place)) = (extents.clone(), item.div_rem(abreast));
                whole[axis] *= abreast;
                let mut corner = self.corner(&patch, &whole, order);
                corner[axis] = corner[axis].clone() + place * extents[axis];
                self.in_box(extents, corner)
            }
        };
        Place { points, is_inside, part }
    }

    fn grid(&self, extents: &[usize]) -> Vec<usize> {
        self.results.iter().zip(extents).map(|(all, &side)| all.div_ceil(side)).collect()
    }

    /// The first point of a box, among boxes of these extents that are counted along `order`.
    fn corner(&self, number: &Index, extents: &[usize], order: &[usize]) -> Vec<Index> {
        let boxes = maps::unravel_in(number, &self.grid(extents), order);
        boxes.into_iter().zip(extents).map(|(boxes, &side)| boxes * side).collect()
    }

    fn in_box(&self, extents: &[usize], corner: Vec<Index>) -> Vec<Vec<Index>> {
        let point = |within: usize| {
            let offset = maps::unravel_in(&within.into(), extents, &self.order);
            corner.iter().zip(&offset).map(|(first, offset)| first.clone() + offset).collect()
        };
        (0..extents.iter().product()).map(point).collect()
    }
}

impl fmt::Display for Walk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.share {
            Share::Lanes(lanes) => {
                write!(f, "lanes {lanes}, parts {}, run {}", self.parts, self.run)
            }
            Share::Spread(lanes) => write!(f, "spread {lanes}"),
            Share::Patch { extents, abreast, .. } => {
                write!(f, "box {extents:?}, {abreast} abreast")
            }
            Share::Box { extents, .. } if self.parts == 1 => write!(f, "box {extents:?}"),
            Share::Box { extents, .. } => {
                write!(f, "box {extents:?}, parts {}, run {}", self.parts, self.run)
            }
        }
    }
}

//! Chooses a direct kernel's walk: it follows the order of the memory that it touches, and gives each
//! thread as much as the cost model likes.

mod reduction;
mod walk;

use graphshot_ir::{Op, Window};

use super::ThreadWork;
use super::choice::Chooser;
use crate::analysis::Product;
use crate::element::{Context, Side, VECTOR_BYTES, View, lies_along_depth};
use crate::fuse::Anchor;
use crate::index::gcd;
use crate::layout::Traversal;
use crate::machine::{Machine, WARP};
pub use walk::{Place, Share, Walk};

/// The most terms that a thread has written out, over all its results.
pub const MAX_UNROLLED: usize = 512;
/// The most terms of a reduction that a thread keeps in registers from one pass to the next.
pub const MAX_HELD: usize = 64;
const MAX_LANES: usize = 8;
const SECTOR_BYTES: usize = 32;

/// A walk, and what each of its threads does.
struct Candidate {
    walk: Walk,
    instructions: usize,
    /// The loads that must return before the next ones can start.
    round_trips: usize,
    /// The bytes that it fetches from the cache, in whole sectors.
    fetched: usize,
}

/// The results, their axes from the slowest in memory, and the size of an element there.
struct Space {
    results: Vec<usize>,
    order: Vec<usize>,
    bytes: usize,
    /// The instructions of the fused ops, for each term and for each result.
    work: [usize; 2],
    multiprocessors: usize,
}

/// Whether it has so few elements that a kernel of one block may hand it on through shared memory.
pub fn is_scalar_like(view: &View) -> bool {
    view.span() <= 16
}

pub fn choose(cx: Context, traversal: &Traversal, chooser: &mut Chooser) -> Walk {
    let (domain, order) = (&cx.group().domain, &traversal.order);
    let (kind, candidates) = match (cx.reduction().map(|node| &node.op), cx.products().first()) {
        (Some(_), _) if let Anchor::Reduce { axes } = &cx.group().anchor => {
            (format!("over {axes:?}"), reduction::candidates(cx, traversal, axes))
        }
        (Some(Op::Pool { size, window, .. }), _) => {
            let space = Space::new(cx, domain, order, traversal.read_bytes);
            let filter = Filter { size, window, channels: 1, columns: 1, has_weights: false };
            (format!("window {size:?} by {:?}", window.strides), space.windows(&filter))
        }
        (_, Some(product)) => (product.to_string(), for_product(cx, order, product)),
        _ => ("each".into(), for_map(cx, traversal)),
    };
    let estimate = |candidate: &Candidate| {
        let launching = if cx.piece.is_in_loop() { candidate.launch_microseconds() } else { 0.0 };
        candidate.microseconds(cx.machine) + launching
    };
    let problem = format!("{} {domain:?} {kind} order {order:?}", cx.label());
    chooser.choose(problem, candidates, estimate).walk
}

fn fastest(order: &[usize], shape: &[usize]) -> Option<usize> {
    order.iter().copied().rfind(|&axis| shape[axis] > 1)
}

fn powers_of_two(most: usize) -> impl Iterator<Item = usize> + Clone {
    (0..=most.ilog2()).map(|power| 1 << power)
}

fn for_map(cx: Context, traversal: &Traversal) -> Vec<Candidate> {
    let (group, domain, read_bytes) = (cx.group(), &cx.group().domain, traversal.read_bytes);
    let sizes = group.stores.iter().map(|store| cx.precisions.storage_type(store.value).size());
    let space = Space::new(cx, domain, &traversal.order, sizes.fold(read_bytes, usize::min));

    let each = |share: Share| {
        let walk = space.walk(share);
        let (instructions, fetched) =
            (20 + walk.lanes() * space.work[1], walk.lanes() * read_bytes);
        Candidate { walk, instructions, round_trips: 1, fetched }
    };
    match (fastest(&space.order, domain), fastest(&traversal.read_order, domain)) {
        // A transposition: a thread's stores are a vector, and a warp's loads are neighbours.
        (Some(written), Some(read))
            if written != read && domain[written].is_multiple_of(space.most_lanes()) =>
        {
            let (mut extents, order) = (vec![1; domain.len()], &traversal.read_order);
            // Half a sector would cost the cache as much as a whole one.
            extents[written] = gcd(domain[written], (SECTOR_BYTES / space.bytes).min(MAX_LANES));
            let mut plain = each(Share::Box { extents: extents.clone(), order: order.clone() });
            // Each of its stores goes to a line of its own.
            plain.fetched *= 4;
            extents[written] = space.most_lanes();
            let lanes = powers_of_two(gcd(domain[read], (VECTOR_BYTES / read_bytes).min(4)));
            let rows = powers_of_two(gcd(domain[written] / extents[written], 8)).skip(1);
            let patches = lanes.flat_map(|lanes| rows.clone().map(move |rows| (lanes, rows)));
            let patch = |(lanes, abreast): (usize, usize)| {
                let (mut extents, order) = (extents.clone(), order.clone());
                extents[read] = lanes;
                let mut patch = each(Share::Patch { extents, order, axis: written, abreast });
                let loaded = WARP / abreast * lanes * read_bytes;
                patch.fetched *= (8 / abreast + 128usize.div_ceil(loaded)).div_ceil(2);
                patch
            };
            patches.map(patch).chain([plain]).collect()
        }
        _ => {
            let count = domain.iter().product();
            let spread = powers_of_two(MAX_LANES).filter(|&n| n > gcd(count, space.most_lanes()));
            let spread = spread.filter(|_| !count.is_multiple_of(space.most_lanes()));
            let shares =
                space.lanes_within(count).map(Share::Lanes).chain(spread.map(Share::Spread));
            shares.map(each).collect()
        }
    }
}

fn for_product(cx: Context, order: &[usize], product: &Product) -> Vec<Candidate> {
    let domain = &cx.group().domain;
    let bytes = cx.factor_type(product).size();
    let space = Space::new(cx, domain, order, bytes);
    let larger = if product.has_few_rows() { Side::Right } else { Side::Left };
    if (product.has_few_rows() || product.has_few_columns())
        && product.channels >= 8
        && lies_along_depth(cx, product, larger)
    {
        return space.along_terms(product.depth(), product.channels);
    }
    let Some(window) = product.window else { return space.across_results(product.depth()) };
    let (size, channels, columns) = (product.filter(), product.channels, product.columns);
    space.windows(&Filter { size, window, channels, columns, has_weights: true })
}

impl Space {
    fn new(cx: Context, results: &[usize], order: &[usize], bytes: usize) -> Self {
        let (results, order, work) =
            (results.to_vec(), order.to_vec(), [3, cx.fused_instructions()]);
        Self { results, order, bytes, work, multiprocessors: cx.machine.multiprocessors }
    }

    fn walk(&self, share: Share) -> Walk {
        Walk::new(&self.results, &self.order, share, self.multiprocessors)
    }

    fn most_lanes(&self) -> usize {
        (VECTOR_BYTES / self.bytes).min(MAX_LANES)
    }

    /// The lengths of the vectors that divide so many elements.
    fn lanes_within(&self, elements: usize) -> impl Iterator<Item = usize> + Clone + use<> {
        powers_of_two(gcd(elements, self.most_lanes()))
    }

    /// A walk whose threads share the terms of their results.
    fn shared(&self, walk: Walk, terms: usize) -> Candidate {
        let (lanes, span) = (walk.lanes(), walk.parts * walk.stride);
        let (width, steps) = (lanes * walk.run, terms.div_ceil(walk.parts * walk.run));
        let shuffles = (WARP.min(span) / walk.stride).max(1).ilog2() as usize;
        let across_warps =
            if span > WARP { 30 + 2 * lanes * span / WARP.max(walk.stride) } else { 0 };
        // A shuffle's result comes late, unless there are other lanes' to make meanwhile.
        let combining = shuffles * (2 * lanes).max(8) + across_warps;
        let summing = steps * (4 + width * self.work[0]);
        let is_looped = steps * width > MAX_HELD;
        let neighbours =
            if walk.stride > 1 || walk.parts == 1 { walk.threads } else { 1 } / walk.parts;
        let row = width
            * self.bytes
            * if lanes == 1 && walk.stride == 1 { WARP } else { neighbours.max(1) };
        Candidate {
            instructions: 20 + summing + combining + lanes * self.work[1],
            round_trips: if is_looped { steps.div_ceil(8) + 1 } else { 1 },
            fetched: steps * width * self.bytes * SECTOR_BYTES.div_ceil(row),
            walk,
        }
    }

    /// Neighbouring threads take neighbouring runs of one result's terms, which lie in rows.
    fn along_terms(&self, terms: usize, row: usize) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for run in self.lanes_within(row) {
            let most = (terms / run).next_power_of_two().min(512);
            let fewest = most.min(SECTOR_BYTES * 4 / (run * self.bytes)).min(WARP);
            for parts in powers_of_two(most).filter(|&parts| parts >= fewest) {
                let walk = self.walk(Share::Lanes(1));
                candidates.push(self.shared(walk.with_parts(parts, run, 1), terms));
            }
        }
        candidates
    }

    /// Neighbouring threads take neighbouring results, and share their terms if those are few.
    fn across_results(&self, terms: usize) -> Vec<Candidate> {
        const THREADS: usize = 256;
        let row = fastest(&self.order, &self.results).map_or(1, |axis| self.results[axis]);
        let mut candidates = Vec::new();
        for lanes in self.lanes_within(row) {
            let walk = self.walk(Share::Lanes(lanes));
            let stride =
                (SECTOR_BYTES / (lanes * self.bytes)).min(walk.items().next_power_of_two());
            for parts in powers_of_two(terms.min(THREADS / stride)) {
                let walk = if parts > 1 {
                    walk.clone().with_parts(parts, 1, stride.max(2))
                } else {
                    walk.clone()
                };
                candidates.push(self.shared(walk, terms));
            }
        }
        candidates
    }

    /// A thread takes some channels of some pixels in a row, which share loads and weights.
    fn windows(&self, filter: &Filter) -> Vec<Candidate> {
        let (terms, last) = (filter.terms(), self.results.len() - 1);
        if terms > MAX_UNROLLED / 2 {
            return self.across_results(terms);
        }
        let width = self.results[last];
        // A long row is worth strips that do not divide it.
        let strips = (1..=8).filter(|&strip| {
            width.is_multiple_of(strip) || (strip == 4 && width > 32 && width % 2 == 1)
        });
        let has_channels_last = fastest(&self.order, &self.results) == Some(1);
        let lanes = self.lanes_within(if has_channels_last { self.results[1] } else { 1 });
        let lanes = lanes.chain((2..=MAX_LANES).find(|&group| group == filter.columns));
        let boxes = lanes.flat_map(|lanes| strips.clone().map(move |strip| (lanes, strip)));
        let each = |(lanes, strip): (usize, usize)| {
            let mut extents = vec![1; self.results.len()];
            (extents[1], extents[last]) = (lanes, strip);
            let share = Share::Box { extents, order: self.order.clone() };
            let (pixels, inputs) =
                (filter.pixels(strip), filter.channels * lanes.div_ceil(filter.columns));
            let weights = if filter.has_weights { terms * lanes } else { 0 };
            let loading = pixels * (4 * (inputs * self.bytes).div_ceil(VECTOR_BYTES) + inputs);
            Candidate {
                walk: self.walk(share),
                instructions: 30 + loading + weights + (terms + self.work[1]) * lanes * strip,
                round_trips: 1,
                fetched: (pixels * (inputs * self.bytes).max(4) + weights * self.bytes) / 2,
            }
        };
        boxes
            .filter(|(lanes, strip)| lanes * strip <= 16.min(MAX_UNROLLED / terms))
            .map(each)
            .collect()
    }
}

impl Candidate {
    /// In a loop's body, one small block needs no launch: it runs at the end of the kernel before it.
    fn launch_microseconds(&self) -> f64 {
        if self.walk.blocks() == 1 && self.walk.threads <= 2 * WARP { 0.0 } else { 1.0 }
    }

    fn microseconds(&self, machine: &Machine) -> f64 {
        let [instructions, round_trips, bytes] =
            [self.instructions, self.round_trips, self.fetched].map(|count| count as f64);
        self.walk.launch().microseconds(ThreadWork { instructions, round_trips, bytes }, machine)
    }
}

impl std::fmt::Display for Candidate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.walk.fmt(f)
    }
}

/// A pool, or a convolution whose groups have so many input channels and output columns.
struct Filter<'a> {
    size: &'a [usize],
    window: &'a Window,
    channels: usize,
    columns: usize,
    has_weights: bool,
}

impl Filter<'_> {
    fn terms(&self) -> usize {
        self.size.iter().fold(self.channels, |terms, &side| terms.saturating_mul(side))
    }

    /// The pixels under so many neighbouring windows.
    fn pixels(&self, strip: usize) -> usize {
        let last = self.size.len() - 1;
        let (width, apart) = (self.size[last], self.window.strides[last]);
        let overlap =
            if self.window.dilations[last] == 1 { width.saturating_sub(apart) } else { 0 };
        self.terms() / self.channels / width * (width * strip - overlap * (strip - 1))
    }
}

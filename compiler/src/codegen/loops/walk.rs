//! How a loop kernel shares its results and their terms among threads.

use graphshot_ir::{Op, Value, Window};

use crate::MULTIPROCESSORS;
use crate::codegen::Context;
use crate::codegen::evaluate::{BLOCK, Evaluator, THREAD};
use crate::codegen::tiles::{Side, lies_along_depth};
use crate::codegen::vectors::VECTOR_BYTES;
use crate::fuse::Anchor;
use crate::index::{Condition, Index, gcd, maps};
use crate::product::Product;

const MAX_LANES: usize = 8;
const WARP: usize = 32;
/// Enough threads to give each of the GPU's schedulers a warp.
const BUSY: usize = MULTIPROCESSORS * 4 * WARP;
/// The most terms that a thread has written out, over all its results.
pub const MAX_UNROLLED: usize = 512;

/// Term `(step * parts + part) * run + i` of a result goes to its thread `part`.
#[derive(Debug)]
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
}

/// The results that one thread takes.
#[derive(Debug)]
enum Share {
    /// So many neighbours along `order`.
    Lanes(usize),
    /// A box of these extents. Neighbouring threads take the boxes along these axes.
    Box { extents: Vec<usize>, order: Vec<usize> },
}

/// A thread's place in the walk.
pub struct Place {
    pub points: Vec<Vec<Index>>,
    /// Where this does not hold the thread repeats another's results, and stores nothing.
    pub is_inside: Condition,
    pub part: Index,
}

/// The order of a value's axes in the largest tensor that it is loaded from, and its element size.
fn source_order(cx: Context, values: &[Value], shape: &[usize]) -> (Vec<usize>, usize) {
    let (mut probe, point) = (Evaluator::new(cx), maps::axis_variables(shape));
    probe.enter(&point, &[]);
    let roots: Vec<_> = values.iter().map(|&value| probe.element(value, &point)).collect();
    match probe.dag.largest_load(&roots) {
        Some((address, view)) => (maps::order_by_stride(address, shape.len()), view.dtype.size()),
        None => ((0..shape.len()).collect(), cx.graph.dtype(values[0]).size()),
    }
}

fn fastest(order: &[usize], shape: &[usize]) -> Option<usize> {
    order.iter().copied().rfind(|&axis| shape[axis] > 1)
}

fn lanes_for(element_bytes: usize) -> usize {
    (VECTOR_BYTES / element_bytes).min(MAX_LANES)
}

impl Walk {
    pub fn choose(cx: Context) -> Self {
        let group = cx.group();
        let is_anchor = |value: &&Value| {
            matches!(
                cx.graph.producer(**value).map(|n| &n.op),
                Some(Op::Reduce { .. } | Op::Pool { .. })
            )
        };
        let anchor = group.computes.iter().find(is_anchor).and_then(|&x| cx.graph.producer(x));
        match (anchor.map(|node| (&node.op, node.operands[0])), &group.anchor) {
            (Some((Op::Reduce { axes, .. }, x)), _) => Self::for_reduction(cx, x, axes),
            (Some((Op::Pool { size, window, .. }, x)), _) => {
                let (order, bytes) = source_order(cx, &[x], cx.graph.shape(x));
                let filter = Filter { size, window, channels: 1, columns: 1, has_weights: false };
                Self::for_window(&group.domain, order, bytes, &filter)
            }
            (_, Anchor::Product { .. }) => Self::for_product(cx, &cx.products()[0]),
            _ => Self::for_map(cx),
        }
    }

    fn plain(results: &[usize], order: Vec<usize>, share: Share) -> Self {
        let results = results.to_vec();
        let mut walk = Self { order, results, share, parts: 1, run: 1, stride: 1, threads: 0 };
        walk.threads = block_size(walk.items());
        walk
    }

    fn for_map(cx: Context) -> Self {
        let (group, domain) = (cx.group(), &cx.group().domain);
        let values: Vec<_> = group.stores.iter().map(|store| store.value).collect();
        let roots = group.members.iter().filter(|member| !member.joined).map(|member| member.value);
        let roots: Vec<_> =
            roots.filter(|x| group.computes.contains(x) || values.contains(x)).collect();
        let (read_order, read_bytes) = source_order(cx, &roots, domain);
        let settled = group.stores.iter().rev().find_map(|store| {
            let address =
                maps::dot(&group.member(store.value)?.point, &cx.layout.settled_strides(store)?);
            Some(maps::order_by_stride(&address, domain.len()))
        });
        let order = settled.unwrap_or_else(|| read_order.clone());

        let sizes = values.iter().map(|&value| cx.layout.storage_type(value).size());
        let most = lanes_for(sizes.fold(read_bytes, usize::min));
        let share = match (fastest(&order, domain), fastest(&read_order, domain)) {
            // A transposition: a thread's stores are a vector, and a warp's loads are neighbours.
            (Some(written), Some(read)) if written != read && domain[written] % most == 0 => {
                let mut extents = vec![1; domain.len()];
                extents[written] = most;
                Share::Box { extents, order: read_order }
            }
            _ => Share::Lanes(gcd(domain.iter().product(), most)),
        };
        Self::plain(domain, order, share)
    }

    fn for_reduction(cx: Context, operand: Value, axes: &[usize]) -> Self {
        let domain = &cx.group().domain;
        let (order, bytes) = source_order(cx, &[operand], domain);
        let kept = |axis: usize| if axes.contains(&axis) { 1 } else { domain[axis] };
        let results = Vec::from_iter((0..domain.len()).map(kept));
        let terms = axes.iter().map(|&axis| domain[axis]).product();
        if fastest(&order, domain).is_some_and(|axis| axes.contains(&axis)) {
            Self::along_terms(&results, order, terms, gcd(terms, lanes_for(bytes)))
        } else {
            Self::across_results(&results, order, terms, bytes)
        }
    }

    fn for_product(cx: Context, product: &Product) -> Self {
        let domain = &cx.group().domain;
        let order = product.axis_order(domain.len());
        let bytes = cx.operand_type(product.right).size();
        match product.window {
            _ if product.rows <= 4
                && product.channels >= 8
                && lies_along_depth(cx, product, Side::Right) =>
            {
                Self::along_terms(
                    domain,
                    order,
                    product.depth(),
                    gcd(product.channels, lanes_for(bytes)),
                )
            }
            Some(window) => {
                let (size, channels, columns) =
                    (product.filter(), product.channels, product.columns);
                let filter = Filter { size, window, channels, columns, has_weights: true };
                Self::for_window(domain, order, bytes, &filter)
            }
            None => Self::across_results(domain, order, product.depth(), bytes),
        }
    }

    /// Neighbouring threads take neighbouring runs of one result's terms.
    fn along_terms(results: &[usize], order: Vec<usize>, terms: usize, run: usize) -> Self {
        let runs = terms / run;
        // A warp combines its parts with no barrier, so it takes up to four runs a thread.
        let parts = runs.div_ceil(4).max(runs.min(WARP)).next_power_of_two().min(512);
        let walk = Self::plain(results, order, Share::Lanes(1));
        let threads = block_size(walk.items().saturating_mul(parts)).max(parts);
        Self { parts, run, threads, ..walk }
    }

    /// Neighbouring threads take neighbouring results, and share their terms if those are few.
    fn across_results(results: &[usize], order: Vec<usize>, terms: usize, bytes: usize) -> Self {
        const THREADS: usize = 256;
        const SECTOR_BYTES: usize = 32;
        let row = fastest(&order, results).map_or(1, |axis| results[axis]);
        let lanes = gcd(row, lanes_for(bytes));
        let walk = Self::plain(results, order, Share::Lanes(lanes));
        let narrowest = (SECTOR_BYTES / (lanes * bytes)).clamp(1, walk.items().next_power_of_two());
        let mut parts = 1;
        while walk.items() * parts < 2 * BUSY && parts * 8 <= terms && parts * narrowest < THREADS {
            parts *= 2;
        }
        if parts == 1 {
            return walk;
        }
        let threads = block_size(walk.items() * parts).max(parts * narrowest);
        Self { parts, stride: threads / parts, threads, ..walk }
    }

    /// A thread takes some channels of some pixels in a row, which share loads and weights.
    fn for_window(results: &[usize], order: Vec<usize>, bytes: usize, filter: &Filter) -> Self {
        let (terms, last) = (filter.terms(), results.len() - 1);
        if terms > MAX_UNROLLED / 2 || fastest(&order, results) != Some(1) {
            return Self::across_results(results, order, terms, bytes);
        }
        let lanes =
            [8, 4, 2, 1].into_iter().filter(|&n| n <= lanes_for(bytes) && results[1] % n == 0);
        let strips = (1..=8).filter(|&strip| results[last] % strip == 0);
        let boxes = lanes.flat_map(|lanes| strips.clone().map(move |strip| (lanes, strip)));
        let count = results.iter().product();
        let (lanes, strip) = boxes
            .filter(|(lanes, strip)| lanes * strip * terms <= MAX_UNROLLED && lanes * strip <= 16)
            .min_by_key(|&(lanes, strip)| filter.cycles(count, bytes, lanes, strip))
            .expect("one result a thread always fits");
        let mut extents = vec![1; results.len()];
        (extents[1], extents[last]) = (lanes, strip);
        Self::plain(results, order.clone(), Share::Box { extents, order })
    }

    /// The number of shares.
    fn items(&self) -> usize {
        let each = match &self.share {
            Share::Lanes(lanes) => *lanes,
            Share::Box { extents, .. } => extents.iter().product(),
        };
        self.results.iter().product::<usize>() / each
    }

    pub fn blocks(&self) -> usize {
        self.items().div_ceil(self.threads / self.parts)
    }

    pub fn place(&self) -> Place {
        let (rest, inner) = Index::named(THREAD, self.threads).div_rem(self.stride);
        let (outer, part) = rest.div_rem(self.parts);
        let first = Index::named(BLOCK, self.blocks()) * (self.threads / self.parts);
        let item = first + outer * self.stride + inner;
        let is_inside = Condition::below(&item, self.items());
        let item = item.clamped(self.items());
        let points = match &self.share {
            Share::Lanes(lanes) => {
                let position = |lane: usize| item.clone() * *lanes + lane;
                (0..*lanes)
                    .map(|i| maps::unravel_in(&position(i), &self.results, &self.order))
                    .collect()
            }
            Share::Box { extents, order } => {
                let grid: Vec<_> =
                    self.results.iter().zip(extents).map(|(all, own)| all / own).collect();
                let corner = maps::unravel_in(&item, &grid, order);
                let point = |within: usize| {
                    let offset = maps::unravel_in(&within.into(), extents, &self.order);
                    (0..grid.len()).map(|a| corner[a].clone() * extents[a] + &offset[a]).collect()
                };
                (0..extents.iter().product()).map(point).collect()
            }
        };
        Place { points, is_inside, part }
    }
}

/// Small kernels get small blocks, which reach more multiprocessors.
fn block_size(threads: usize) -> usize {
    [256, 128].into_iter().find(|size| threads >= size * MULTIPROCESSORS).unwrap_or(64)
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

    /// About how long `results` take if each thread has `lanes` channels of `strip` pixels.
    fn cycles(&self, results: usize, bytes: usize, lanes: usize, strip: usize) -> usize {
        const CACHE_BYTES_A_CYCLE: usize = 64;
        let last = self.size.len() - 1;
        let (width, apart) = (self.size[last], self.window.strides[last]);
        let overlap =
            if self.window.dilations[last] == 1 { width.saturating_sub(apart) } else { 0 };
        let pixels = self.terms() / self.channels / width * (width * strip - overlap * (strip - 1));
        let inputs = self.channels * lanes.div_ceil(self.columns);
        let weights = if self.has_weights { self.terms() } else { 0 };
        let values = pixels * inputs + weights * lanes;
        let loads = pixels * (inputs * bytes).div_ceil(VECTOR_BYTES) + weights;
        let instructions = 40 + 3 * loads + values + (self.terms() + 8) * lanes * strip;

        let warps = (results / (lanes * strip)).div_ceil(WARP).div_ceil(MULTIPROCESSORS);
        // A scheduler needs about three warps to issue on every cycle.
        let issuing = instructions * warps.max(12) / 4;
        issuing + warps * (loads + values * bytes * WARP / CACHE_BYTES_A_CYCLE) / 2
    }
}

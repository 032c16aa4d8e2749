//! The designs that a resident loop can have, and what they would take.

use std::collections::HashMap;

use graphshot_ir::{Graph, Node, Op, Value};

use super::design::{Cut, ProductWork};
use super::{Design, End, Extracted, Resident, Spread};
use crate::Options;
use crate::analysis::{foldable_values, instructions, terms_of};
use crate::machine::{Machine, WARP};

const TEAMS: [usize; 9] = [1, 4, 8, 16, 32, 64, 128, 256, 512];
const ROWS: [usize; 7] = [1, 2, 4, 8, 16, 32, 64];
const STENCIL_WINDOWS: [usize; 10] = [8, 16, 24, 32, 48, 64, 96, 128, 512, 2048];
/// They bound the time that the compilers take.
const MOST_INSTRUCTIONS: usize = 12_000;
const MOST_SLOTS: usize = 160;
/// For addresses, and for the values on their way.
const WORKING_REGISTERS: usize = 40;
/// A warp's access to shared memory takes the time in which its multiprocessor issues so many instructions.
const SHARED_ACCESS: usize = 4;

const SECTOR_BYTES: usize = 32;

/// So much of what a loop touches stays in the L2 cache.
pub const CACHED_BYTES: usize = 30 << 20;

// In cycles, fitted on an H200.
pub const INSTRUCTION_ALONE: f64 = 2.0;
/// It is under one, since some products and sums fuse.
const INSTRUCTION_AMONG_WARPS: f64 = 0.8;
const BARRIER: f64 = 20.0;
const BARRIER_A_THREAD: f64 = 0.25;
const EXCHANGE: f64 = 500.0;
/// To load a window, and to store it.
const WAVE: f64 = 800.0;

// In bytes a cycle, for one multiprocessor.
const FROM_SHARED: f64 = 100.0;
const FROM_CACHE_IN_A_TRIP: f64 = 25.0;
const WINDOWS_IN_CACHE: f64 = 80.0;
const WINDOWS_IN_MEMORY: f64 = 25.0;

pub struct CostModel<'a> {
    pub graph: &'a Graph,
    pub resident: &'a Resident,
    pub options: &'a Options,
    pub machine: &'a Machine,
    /// By value: whether a team holds it, and otherwise the instructions that an element takes.
    is_held: Vec<bool>,
    fetches: Vec<usize>,
    /// By value: the held values that it is computed from.
    pub sources: HashMap<Value, Vec<Read>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Read {
    pub value: Value,
    /// Whether an element reads another place than its own, and whether an index from the data says which.
    pub is_moved: bool,
    is_gathered: bool,
}

/// What one thread does on one trip.
#[derive(Default)]
struct Trip {
    instructions: usize,
    barriers: usize,
    exchanges: usize,
    registers: usize,
    weights: usize,
    /// Of its team.
    shared_bytes: usize,
}

impl Extracted {
    pub(super) fn cost_model<'a>(
        &'a self,
        options: &'a Options,
        machine: &'a Machine,
    ) -> CostModel<'a> {
        let Self { graph, resident, .. } = self;
        let (mut is_held, is_folded) = (vec![false; graph.values().len()], foldable_values(graph));
        let currents = resident.carried.iter().map(|carry| &carry.current);
        currents.chain(&resident.axes.held).for_each(|value| is_held[value.index()] = true);
        let (mut fetches, mut sources) =
            (vec![1usize; is_held.len()], HashMap::<_, Vec<Read>>::new());
        for node @ Node { op, operands, results, .. } in graph.nodes() {
            let (result, mut reads) = (results[0], Vec::new());
            for (place, &value) in operands.iter().enumerate() {
                let keeps_places = (op.is_elementwise() || matches!(op, Op::Reshape { .. }))
                    && graph.ty(value).elements() == graph.ty(result).elements();
                let is_moved = !keeps_places && !is_stacked(graph, node);
                let is_gathered = place == 0 && matches!(op, Op::Gather { .. });
                let own = [Read { value, is_moved: false, is_gathered: false }];
                let behind = if is_held[value.index()] {
                    &own
                } else {
                    sources.get(&value).map_or(&[][..], |x| x)
                };
                reads.extend(behind.iter().map(|x| Read {
                    is_moved: x.is_moved | is_moved,
                    is_gathered: x.is_gathered | is_gathered,
                    ..*x
                }));
            }
            reads.sort();
            reads.dedup();
            sources.insert(result, reads);
            let each = operands.iter().map(|x| fetches[x.index()]);
            // The operands of a free value mostly share their work.
            let shares = op.is_elementwise() && resident.axes.is_free[result.index()];
            let before =
                if shares { each.max().unwrap_or(0) } else { each.fold(0, usize::saturating_add) };
            if !is_held[result.index()] && !is_folded[result.index()] {
                fetches[result.index()] = before.saturating_add(instructions(op, operands.len()));
            }
        }
        CostModel { graph, resident, options, machine, is_held, fetches, sources }
    }
}

impl CostModel<'_> {
    /// From the quickest, for a launch that takes so many trips.
    pub fn designs(&self, trips: usize) -> Vec<Design> {
        let clusters: &[usize] = if self.machine.has_tma { &[1, 2, 4, 8] } else { &[1] };
        let mut designs = Vec::new();
        for cuts in self.all_cuts(trips) {
            let has_halo = cuts.iter().any(|cut| cut.halo > 0);
            for (&cluster, team) in clusters.iter().flat_map(|n| TEAMS.map(|team| (n, team))) {
                let mut design = Design {
                    team,
                    teams_in_block: 1,
                    cluster,
                    cuts: cuts.clone(),
                    spare_registers: 0,
                    parks_weights: false,
                    microseconds: 0.0,
                };
                let wanted = (design.teams().saturating_mul(team) / self.machine.multiprocessors)
                    .clamp(WARP, 4 * WARP);
                design.teams_in_block = if team > WARP { 1 } else { (1 << wanted.ilog2()) / team };
                if team > 2 * WARP || (cluster == 1 && !has_halo) {
                    designs.extend(self.weigh(design, trips));
                }
            }
        }
        designs.sort_by(|a, b| a.microseconds.total_cmp(&b.microseconds));
        designs
    }

    fn all_cuts(&self, trips: usize) -> Vec<Vec<Cut>> {
        let (mut all, mut has_rows) = (vec![Vec::new()], false);
        for tiled in &self.resident.axes.tiled {
            let windows: &[usize] = match (tiled.reach, self.resident.end) {
                (0, _) if std::mem::replace(&mut has_rows, true) => &[1],
                (0, _) => &ROWS,
                (_, End::Counted(_)) => &STENCIL_WINDOWS,
                (_, End::Tested { .. }) => &[],
            };
            let windows =
                windows.iter().filter(|&&window| window < tiled.extent).chain([&tiled.extent]);
            let cuts = windows.filter_map(|&window| {
                Cut::new(tiled.extent, window, tiled.reach.saturating_mul(trips))
            });
            all = cuts
                .flat_map(|cut| all.iter().map(move |before| [&before[..], &[cut]].concat()))
                .collect();
        }
        all
    }

    /// The design with its spare registers, and its microseconds, unless it does not fit.
    fn weigh(&self, design: Design, trips: usize) -> Option<Design> {
        let (&Self { graph, machine, resident, .. }, threads) = (self, design.threads());
        let elements =
            |value: Value| design.window(graph, &resident.axes, value).iter().product::<usize>();
        let kept =
            resident.carried.iter().map(|x| x.current).chain(resident.stacks.iter().map(|x| x.row));
        let largest = kept.clone().chain(resident.axes.held.iter().copied()).map(elements).max()?;
        let is_shared = |&x: &Value| design.columns_of_block(graph, &resident.axes, x).is_some();
        if largest > MOST_SLOTS * design.team
            || design.blocks() > i32::MAX as usize / threads
            || (design.cluster > 1 && !resident.axes.held.iter().any(is_shared))
        {
            return None;
        }
        let moved_bytes: usize = kept.map(|x| 3 * self.sector_bytes(&design, x)).sum();
        let trip = self.trip(&design);
        let spare = (65_536 / threads).min(255).checked_sub(trip.registers + WORKING_REGISTERS)?;
        let (shared_bytes, reloaded) =
            (trip.shared_bytes * design.teams_in_block, trip.weights.saturating_sub(spare));
        // With no barrier in the loop, the assembler would keep all the weights, and spill them.
        if trip.instructions > MOST_INSTRUCTIONS
            || shared_bytes > machine.block_shared_bytes * 3 / 4
            || (design.team == 1 && reloaded > 0)
        {
            return None;
        }

        let registers = trip.registers + WORKING_REGISTERS + trip.weights.min(spare);
        let fitting = (65_536 / (registers * threads))
            .min(machine.shared_bytes / (shared_bytes + 1024))
            .clamp(1, 32);
        // Clusters do not reach every multiprocessor.
        let places = if design.cluster > 1 {
            machine.multiprocessors * 7 / 8
        } else {
            machine.multiprocessors
        };
        let blocks = design.blocks().div_ceil(places);
        let (waves, warps) =
            (blocks.div_ceil(fitting) as f64, (blocks * threads) as f64 / (4 * WARP) as f64);
        let weight_bytes = |count: usize| (4 * count * threads * blocks) as f64;
        // What no register holds comes from the L1 cache, if it fits there. An exchange empties that
        // cache, so a cluster parks what it can in shared memory.
        let parks_weights = design.cluster > 1 && reloaded > 0;
        let near = match parks_weights {
            true => reloaded.min((machine.block_shared_bytes - shared_bytes) / (4 * threads)),
            false if 4 * reloaded * threads < machine.shared_bytes / 2 => reloaded,
            false => 0,
        };
        let reloading =
            weight_bytes(near) / FROM_SHARED + weight_bytes(reloaded - near) / FROM_CACHE_IN_A_TRIP;
        let barrier = BARRIER + BARRIER_A_THREAD * design.team as f64;
        let waiting = trip.instructions as f64 * INSTRUCTION_ALONE
            + trip.barriers as f64 * barrier
            + trip.exchanges as f64 * EXCHANGE;
        let issuing = warps * trip.instructions as f64 * INSTRUCTION_AMONG_WARPS;
        // One warp's waits hide some of the others' work.
        let each = (waves * waiting).hypot(issuing) + reloading;
        let loaded = weight_bytes(trip.weights.min(spare) + near)
            + (moved_bytes * design.teams_in_block * blocks) as f64;
        let rate = if 2 * self.carried_bytes() <= CACHED_BYTES {
            WINDOWS_IN_CACHE
        } else {
            WINDOWS_IN_MEMORY
        };
        // Of designs that are otherwise alike, the smaller team comes first.
        let once = waves * WAVE + f64::from(design.team.ilog2()) + loaded / rate;
        let microseconds = (once + trips as f64 * each) / machine.cycles_a_microsecond;
        Some(Design { spare_registers: spare, parks_weights, microseconds, ..design })
    }

    pub fn carried_bytes(&self) -> usize {
        self.resident.carried.iter().map(|carry| self.graph.ty(carry.current).bytes()).sum()
    }

    /// The instructions that fetch one element of each operand, besides one for each.
    pub fn fetching(&self, node: &Node) -> usize {
        node.operands.iter().map(|x| self.fetches[x.index()].min(MOST_INSTRUCTIONS) - 1).sum()
    }

    /// The bytes of a team's window of a value, in the whole sectors that its block fetches.
    fn sector_bytes(&self, design: &Design, value: Value) -> usize {
        let (ty, window) =
            (self.graph.ty(value), design.window(self.graph, &self.resident.axes, value));
        let cut = (0..ty.rank()).rfind(|&axis| window[axis] < ty.shape[axis]).unwrap_or(0);
        let run = window[cut..].iter().product::<usize>() * ty.dtype.size();
        window[..cut].iter().product::<usize>() * run.max(SECTOR_BYTES / design.teams_in_block)
    }

    fn trip(&self, design: &Design) -> Trip {
        let (graph, Resident { axes, carried, .. }) = (self.graph, self.resident);
        let (mut trip, mut depths, mut published) =
            (Trip::default(), HashMap::new(), HashMap::new());
        let (mut live, mut last_reads) = (HashMap::new(), HashMap::new());
        let reads = |value: &Value| self.sources.get(value).into_iter().flatten();
        let roots = self.resident.roots();
        let passes = |read: &Read| if design.team == 1 { read.is_gathered } else { read.is_moved };
        for value in &axes.held {
            last_reads.extend(reads(value).map(|read| (read.value, Some(*value))));
        }
        for root in &roots {
            last_reads.insert(*root, None);
            let behind = reads(root).filter(|_| !self.is_held[root.index()]);
            last_reads.extend(behind.clone().map(|read| (read.value, None)));
            published.extend(behind.filter(|read| passes(read)).map(|read| (read.value, 1)));
        }
        for &value in carried.iter().map(|carry| &carry.current).chain(&axes.held) {
            let (spread, words) =
                (design.spread(graph, axes, value), graph.dtype(value).size().div_ceil(4));
            live.insert(value, spread.slots() * words);
            let Some(node) = graph.producer(value) else { continue };
            let is_scattered = is_stacked(graph, node) && spread.share()[0] < spread.shape[0];
            let passes = |read: &Read| passes(read) || is_scattered;
            let through_shared = reads(&value).filter(|read| passes(read));
            through_shared.for_each(|read| _ = published.entry(read.value).or_insert(1));
            let depth =
                |read: &Read| depths.get(&read.value).unwrap_or(&0) + usize::from(passes(read));
            let mut depth = reads(&value).map(depth).max().unwrap_or(0);
            let is_exchanged = design.columns_of_block(graph, axes, value).is_some();
            if is_exchanged
                || (design.team > 1 && spread != Spread::new(&spread.shape, design.team))
            {
                published.insert(value, 1 + usize::from(is_exchanged));
                (depth, trip.exchanges) = (depth + 1, trip.exchanges + usize::from(is_exchanged));
            }
            depths.insert(value, depth);
            trip.barriers = trip.barriers.max(depth);
            let (instructions, weights) = self.work(design, node, &spread);
            trip.instructions =
                trip.instructions.saturating_add(instructions.saturating_mul(words));
            trip.weights += weights * words;
            reads(&value)
                .filter(|x| last_reads[&x.value] == Some(value))
                .for_each(|x| _ = live.remove(&x.value));
            trip.registers = trip.registers.max(live.values().sum());
        }
        trip.registers = trip.registers.max(live.values().sum());
        let kept = carried.iter().map(|x| (x.current, x.next));
        for (place, value) in kept.chain(self.resident.stacks.iter().map(|x| (x.row, x.row))) {
            let slots = Spread::new(&design.window(graph, axes, place), design.team).slots();
            trip.instructions =
                trip.instructions.saturating_add(slots.saturating_mul(self.fetches[value.index()]));
        }
        for (value, copies) in published {
            let elements: usize = design.window(graph, axes, value).iter().product();
            trip.shared_bytes += copies * (elements + 4) * graph.dtype(value).arithmetic().size();
            trip.instructions =
                trip.instructions.saturating_add(SHARED_ACCESS * elements.div_ceil(design.team));
        }
        trip
    }

    /// A thread's instructions for a held value, and the weights that it would keep for it.
    fn work(&self, design: &Design, node: &Node, spread: &Spread) -> (usize, usize) {
        let (graph, value, slots) = (self.graph, node.results[0], spread.slots());
        let is_moved = design.team > 1 && self.sources[&value].iter().any(|read| read.is_moved);
        let fetch = |at: usize| self.fetches[node.operands[at].index()].min(MOST_INSTRUCTIONS);
        let access = if is_moved { SHARED_ACCESS } else { 0 };
        let terms = match node.op {
            Op::MatMul => {
                let work = ProductWork::of(spread, terms_of(graph, node) as usize);
                let are_weights = self.resident.axes.is_free[node.operands[1].index()];
                let loads = work.left * (fetch(0) + access / 4)
                    + if are_weights { 0 } else { work.right * (fetch(1) + access / 2) };
                let weights = if are_weights { work.right } else { 0 };
                return (
                    work.multiplications + loads + (1 + SHARED_ACCESS) * work.shuffles,
                    weights,
                );
            }
            Op::Concat { .. }
                if is_stacked(graph, node) && spread.share()[0] == spread.shape[0] =>
            {
                return (slots * (0..node.operands.len()).map(fetch).max().unwrap_or(1), 0);
            }
            Op::Concat { .. } if design.team > 1 => {
                return (
                    slots
                        * (0..node.operands.len())
                            .map(|at| fetch(at) + SHARED_ACCESS)
                            .sum::<usize>(),
                    0,
                );
            }
            Op::Scan { axis, .. } => graph.shape(value)[axis],
            Op::Scatter { axis, .. } => graph.shape(node.operands[1])[axis],
            _ => terms_of(graph, node) as usize,
        };
        let term = instructions(&node.op, node.operands.len()) + self.fetching(node) + access;
        let shuffles = (1 + SHARED_ACCESS) * spread.parts.ilog2() as usize;
        (slots.saturating_mul(terms.div_ceil(spread.parts).saturating_mul(term) + shuffles), 0)
    }
}

/// Whether it stacks its operands along a first axis. A thread that takes all of that axis has them at hand.
fn is_stacked(graph: &Graph, node: &Node) -> bool {
    node.op == Op::Concat { axis: 0 } && graph.shape(node.results[0])[0] == node.operands.len()
}

//! Sorts and top-k. The first launch computes the keys, and the last the epilogue.

use graphshot_ir::DType;

use super::{Kernel, Printer, Scratch};
use crate::element::{Context, Evaluator, STEP, Source, Stored, View, Write};
use crate::index::{Condition, Index, maps};
use crate::select::direct::{Place, Walk};
use crate::select::sort::{Design, Merge, Runs, Tiles};

const SUPPORT: &str = include_str!("cuda/sort.cuh");

struct Sort<'c> {
    cx: Context<'c>,
    design: &'c Design,
    writes: &'c [Write],
}

pub fn emit(cx: Context, design: &Design, writes: &[Write], scratch: Scratch) -> Vec<Kernel> {
    let (sort, domain) = (Sort { cx, design, writes }, &cx.group().domain);
    let lines = domain.iter().product::<usize>() / domain[design.axis];
    let buffer = |merge: &Merge| {
        scratch(DType::I32, &[lines * merge.from.total * design.entry_bytes() / size_of::<i32>()])
    };
    let buffers = Vec::from_iter(design.merges.iter().map(buffer));
    let merges = design.merges.iter().enumerate();
    let merges =
        merges.map(|(pass, merge)| sort.merge(merge, &buffers[pass], buffers.get(pass + 1)));
    let mut kernels = Vec::from_iter([sort.tiles(buffers.first())].into_iter().chain(merges));
    // Each launch is charged with all the group's arithmetic, which is done only once.
    kernels[1..].iter_mut().for_each(|merge| merge.effort.flops = 0);
    kernels
}

impl Sort<'_> {
    /// Sorts each tile. It leaves the entries in `runs`, unless it is the only launch.
    fn tiles(&self, runs: Option<&View>) -> Kernel {
        let Design { keys, axis, ref tiles, .. } = *self.design;
        let Tiles { ref walk, batches, group } = *tiles;
        let (mut eval, length) = (Evaluator::new(self.cx), self.cx.graph.shape(keys)[axis]);
        let Place { points, is_inside, part } = walk.place();
        let (line, tile) = (&points[0], &points[0][axis]);
        let ranks = Vec::from_iter((0..walk.run).map(|i| part.clone() * walk.run + i));
        let batch =
            tile.clone() * tiles.span() + Index::named(STEP, batches) * (walk.parts * walk.run);
        let positions = Vec::from_iter(ranks.iter().map(|rank| batch.clone() + rank));
        let key = |position: &Index| {
            let key = eval.element(keys, &self.along(line, position.confined(length)));
            eval.dag.convert(key, self.cx.graph.dtype(keys))
        };
        let keys = Vec::from_iter(positions.iter().map(key));

        let Runs { length: kept, total } = self.design.runs;
        let places = Vec::from_iter(ranks.iter().map(|rank| tile.clone() * kept + rank));
        let is_kept = |i: usize| {
            Condition::below(&ranks[i], kept)
                .and(&Condition::below(&places[i], total))
                .and(&is_inside[0])
        };
        let finish = |i: usize| {
            let point = self.along(line, ranks[i].confined(kept));
            (is_kept(i), self.epilogue(&mut eval, &point, &format!("entries[{i}]")))
        };
        let epilogues = Vec::from_iter((0..walk.run).filter(|_| runs.is_none()).map(finish));

        let mut out = self.printer(&eval);
        let (&Walk { threads, parts, run, .. }, loaded) =
            (walk, if batches > 1 { "batch" } else { "entries" });
        out.wait(&keys, 0);
        out.line(format!("using Sorter = Network<{threads}, Entry, {run}>;"));
        out.line(format!("Entry entries[{run}];"));
        if batches > 1 {
            out.line("for (Entry& entry : entries) entry = Packing::make(0, 0, false);");
            out.open_loop(batches, 1);
            out.line(format!("Entry batch[{run}];"));
        }
        out.define(&keys);
        for (i, (&key, position)) in keys.iter().zip(&positions).enumerate() {
            let (bits, at) = (self.key_bits(out.name(key)), out.index(position));
            let is_real = out.condition(&Condition::below(position, length));
            out.line(format!("{loaded}[{i}] = Packing::make({bits}, {at}, {is_real});"));
        }
        let (levels, stage) = ((group * run).ilog2() as usize + 1, run * self.design.entry_bytes());
        out.line(format!("Sorter::sort<{group}>({loaded});"));
        out.tally.add_instructions(levels * levels / 2 * stage);
        if batches > 1 {
            out.line(format!("Sorter::keep_least<{group}>(entries, batch, 0);"));
            out.close("");
        }
        if group < parts {
            out.line(format!("Sorter::keep_least_of_groups<{group}, {parts}>(entries);"));
            out.tally.add_instructions((parts / group).ilog2() as usize * levels * stage);
        }
        if let Some(runs) = runs {
            let pointer = out.signature.write(runs);
            self.declare_line(&mut out, "sorted", &pointer, line, total);
            for (i, place) in places.iter().enumerate() {
                let place = out.index(place);
                out.line_if(&is_kept(i), format!("sorted[{place}] = entries[{i}];"));
            }
        }
        for alike in epilogues.chunk_by(|a, b| a.0 == b.0) {
            let stored = alike.iter().flat_map(|(_, stored)| stored.clone());
            store_if(&mut out, &alike[0].0, &Vec::from_iter(stored));
        }
        Kernel::new(&[self.cx], if runs.is_some() { "tiles of" } else { "" }, walk.launch(), out)
    }

    /// Moves each entry to its rank in `merged`, or in the last pass computes its epilogue.
    fn merge(&self, merge: &Merge, runs: &View, merged: Option<&View>) -> Kernel {
        let Merge { ref walk, ways, from, to } = *merge;
        let (mut eval, Place { points, is_inside, .. }) = (Evaluator::new(self.cx), walk.place());
        let (line, place) = (&points[0], &points[0][self.design.axis]);
        let rank = eval.dag.named("rank".into(), DType::I64);
        let rank = Index::data(rank.0, place.clone(), to.length);
        let epilogue = self.epilogue(&mut eval, &self.along(line, rank), "entry");

        let mut out = self.printer(&eval);
        out.wait(&[], 0);
        let pointer = out.signature.read(&Source::Stored(runs.clone()));
        self.declare_line(&mut out, "runs", &pointer, line, from.total);
        let (at, Runs { length, total }) = (out.index(place), from);
        // The searches may look twice as far as the line is long before they are clamped.
        let ty = if u32::try_from(4 * total).is_ok() { "unsigned" } else { "u64" };
        let sizes = format!("{ways}, {ty}, {length}, {total}, {}", merge.steps());
        out.line(format!("const Entry entry = runs[{at}];"));
        out.line(format!("const {ty} rank = merged_rank<{sizes}>(runs, {ty}({at}), entry);"));
        out.tally.add_instructions(merge.instructions());
        out.tally.add_round_trips(merge.round_trips());

        let is_inside = out.condition(&is_inside[0]);
        out.open(format!("if ({is_inside} && rank < {})", to.length));
        if let Some(merged) = merged {
            let pointer = out.signature.write(merged);
            self.declare_line(&mut out, "merged", &pointer, line, to.total);
            let start = out.index(&(place.div_rem(ways * length).0 * to.length));
            out.line(format!("merged[{start} + rank] = entry;"));
        } else {
            out.store(&epilogue);
        }
        out.close("");
        let launch = walk.launch().with_registers(if ways > 6 { 128 } else { 64 });
        Kernel::new(&[self.cx], "merge of", launch, out)
    }

    /// The point of a line at this position.
    fn along(&self, line: &[Index], position: Index) -> Vec<Index> {
        let mut point = line.to_vec();
        point[self.design.axis] = position;
        point
    }

    /// What is stored for the entry of this name, whose rank is that of `point`.
    fn epilogue(&self, eval: &mut Evaluator, point: &[Index], entry: &str) -> Vec<Stored> {
        let position = eval.dag.named(format!("Packing::position({entry})"), DType::I64);
        eval.enter(point, &[(self.cx.group().root(), position)]);
        self.writes.iter().map(|write| eval.stored(write, &Condition::ALWAYS)).collect()
    }

    fn key_bits(&self, key: String) -> String {
        let Design { has_indices, descending, key_bits, .. } = *self.design;
        let ascending = if has_indices { key } else { format!("order_of({key})") };
        let greatest = (1u128 << key_bits) - 1;
        if descending { format!("{greatest:#x}ull - {ascending}") } else { ascending }
    }

    /// Names the entries of a line, in a buffer whose lines hold `total` each.
    fn declare_line(
        &self,
        out: &mut Printer,
        name: &str,
        buffer: &str,
        line: &[Index],
        total: usize,
    ) {
        let mut lines = self.cx.group().domain.clone();
        lines[self.design.axis] = 1;
        let start = out.index(&(maps::ravel(&self.along(line, Index::ZERO), &lines) * total));
        out.line(format!("Entry* const {name} = reinterpret_cast<Entry*>({buffer}) + ({start});"));
    }

    fn printer<'d>(&self, eval: &'d Evaluator) -> Printer<'d> {
        let entry = match self.design.entry_bytes() {
            4 => "unsigned",
            8 => "u64",
            _ => "WideEntry",
        };
        let mut out = Printer::new(eval);
        out.code.definitions = format!(
            "{SUPPORT}\nusing Entry = {entry};\nusing Packing = Entries<Entry, {}>;\n",
            self.design.position_bits
        );
        out
    }
}

/// The ranks that are not kept compute nothing, since their epilogue might check an index.
fn store_if(out: &mut Printer, is_kept: &Condition, stored: &[Stored]) {
    if is_kept.as_constant() != Some(false) {
        let is_kept = out.condition(is_kept);
        out.open(format!("if ({is_kept})"));
        out.store(stored);
        out.close("");
    }
}

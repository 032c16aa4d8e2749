//! The kernel of a [resident loop](crate::optimize::resident).
//!
//! A trip is straight code. Only the values that some thread reads outside its own elements go to
//! shared memory, in as few rounds as their dependencies allow, with a barrier after each round.

mod loads;
mod trip;

use std::collections::{BTreeMap, BTreeSet};

use graphshot_ir::DType;

use super::direct::print_array;
use super::operators::type_name;
use super::vectors::{Access, runs};
use super::{Kernel, Printer, effort};
use crate::element::{
    Context, Dag, Expr, Fault, ITEM, STALLED, Scalar, Source, VECTOR_BYTES, Write,
};
use crate::index::{Condition, Index};
use crate::machine::WARP;
use crate::optimize::resident::{Design, End};
use crate::select::Launch;
use loads::EarlyLoads;
use trip::{RANK, Region, SEAT, TEAM, Trip};

/// What a kernel's text has for a team of several blocks.
pub const CLUSTER_PRIMITIVES: &str =
    concat!(include_str!("../cuda/barrier.cuh"), "\n", include_str!("../cuda/mailbox.cuh"));

const MAILBOX_BYTES: usize = 16;

pub fn emit(cx: Context, design: &Design, writes: &[Write]) -> Kernel {
    let resident = cx.piece.resident.as_ref().expect("the piece is a loop");
    let trip = Trip::new(cx, resident, design, writes);
    let (dag, mut out) = (&trip.eval.dag, Printer::new(&trip.eval));
    let mut ends = Vec::from_iter(trip.carried.iter().flat_map(|carried| carried.next.clone()));
    ends.extend(trip.rows.iter().map(|row| row.scalar).chain(trip.tests.map(|tests| tests[1])));
    ends.extend(&trip.places);
    let rounds = rounds(&trip, &ends);
    let published =
        Vec::from_iter(rounds.iter().flatten().map(|&region| (region, &trip.regions[region])));
    let roots = published.iter().flat_map(|(_, region)| region.own.iter().map(|own| own.0));
    let roots = Vec::from_iter(roots.chain(ends.iter().copied()));
    let mailboxes =
        Vec::from_iter(published.iter().filter(|x| x.1.exchange.is_some()).map(|x| x.0));

    let mut shared_bytes = print_places(&mut out, design, &published);
    let room = cx.piece.machine.block_shared_bytes.saturating_sub(shared_bytes);
    let loads = EarlyLoads::new(dag, &roots, design, room);
    // Loads that are under way hold registers, so those that are to be parked come first.
    out.wait(if loads.parked.is_empty() { &loads.fixed } else { &[] }, usize::MAX);
    shared_bytes += loads.park(&mut out, design.threads(), shared_bytes);
    let starts = trip.carried.iter().flat_map(|carried| carried.start.iter().copied());
    out.define(&Vec::from_iter(starts.chain(loads.fixed.iter().copied())));
    trip.carried.iter().for_each(|carried| print_array(&mut out, &carried.name, &carried.start));
    loads.before_the_loop(&mut out);
    if let Some([first, _]) = trip.tests {
        let first = out.name(first);
        out.line(format!("bool goes_on = {first};"));
    }
    if !mailboxes.is_empty() {
        mailboxes
            .iter()
            .for_each(|region| out.line(format!("if (thread == 0) mailbox{region}.open();")));
        out.line("meet_cluster();");
    }

    let (End::Counted(trips) | End::Tested { limit: trips, .. }) = resident.end;
    out.open_loop(trips, 1);
    if trip.tests.is_some() {
        out.line("if (!goes_on) break;");
    }
    loads.start_a_trip(&mut out, trips);
    rounds.iter().for_each(|round| print_round(&mut out, design, &trip, round));
    // No barrier lies between these reads and the next trip's writes of the first round.
    let late = regions_read(dag, &ends, |x| out.is_defined(x));
    out.define(&ends);
    out.store(&trip.rows);
    if let Some([_, next]) = trip.tests {
        let next = out.name(next);
        out.line(format!("goes_on = {next};"));
    }
    trip.carried.iter().for_each(|x| print_array(&mut out, &format!("next_{}", x.name), &x.next));
    trip.carried.iter().for_each(|x| out.line(format!("assign({0}, next_{0});", x.name)));
    if rounds.first().is_some_and(|first| first.iter().any(|region| late.contains(region))) {
        print_barrier(&mut out, design);
    }
    out.close("");

    if trip.tests.is_some() {
        let fault = out.signature.fault(&Fault::Limit { name: resident.name.clone(), trips });
        let status = out.signature.status();
        out.line(format!("if (goes_on) *{status} = *{fault};"));
    }
    out.store(&trip.results);
    out.code.definitions = include_str!("../cuda/resident.cuh").into();
    if !mailboxes.is_empty() {
        // A block must not end while what it has sent is on its way.
        out.line("meet_cluster();");
        out.code.definitions +=
            &format!("\nconstexpr unsigned STALLED = {STALLED};\n\n{CLUSTER_PRIMITIVES}");
    }
    let (blocks, threads, cluster) = (design.blocks(), design.threads(), design.cluster);
    let launch =
        Launch { blocks, threads, cluster, shared_bytes, resident: 1, persistent_unit: None };
    let kernel = Kernel::new(&[cx], "loop", launch, out);
    Kernel {
        effort: effort::of_loop(cx, resident.expected_trips(), &kernel.reads, &kernel.writes),
        ..kernel
    }
}

/// The regions of shared memory that the roots load, but for the scalars that are known.
fn regions_read(dag: &Dag, roots: &[Scalar], is_known: impl Fn(Scalar) -> bool) -> BTreeSet<usize> {
    let region = |scalar: Scalar| match dag.expr(scalar) {
        Expr::Load(load) if let Source::Shared { region, .. } = dag.sources[load.source] => {
            Some(region)
        }
        _ => None,
    };
    dag.reached(roots, is_known).into_iter().filter_map(region).collect()
}

/// The regions that the ends of a trip need, in rounds that each read only those of earlier ones.
fn rounds(trip: &Trip, ends: &[Scalar]) -> Vec<Vec<usize>> {
    let read = |roots: &[Scalar]| regions_read(&trip.eval.dag, roots, |_| false);
    let (mut pending, mut sources) = (read(ends), BTreeMap::new());
    while let Some(region) = pending.pop_last() {
        let before = read(&Vec::from_iter(trip.regions[region].own.iter().map(|own| own.0)));
        pending.extend(&before);
        sources.insert(region, before);
    }
    let (mut rounds, mut numbers) = (Vec::<Vec<usize>>::new(), BTreeMap::new());
    for (region, before) in sources {
        let number = before.iter().map(|earlier| numbers[earlier] + 1).max().unwrap_or(0);
        numbers.insert(region, number);
        rounds.resize(rounds.len().max(number + 1), Vec::new());
        rounds[number].push(region);
    }
    rounds
}

/// Defines where the thread and the regions are, and returns the bytes of shared memory.
fn print_places(out: &mut Printer, design: &Design, regions: &[(usize, &Region)]) -> usize {
    let &Design { team, teams_in_block, cluster, .. } = design;
    out.line(format!("[[maybe_unused]] const int {ITEM} = unsigned(thread) % {team}, {SEAT} = unsigned(thread) / {team};"));
    out.line(format!("[[maybe_unused]] const int {RANK} = unsigned(block) % {cluster}, {TEAM} = unsigned(block) / {cluster} * {teams_in_block} + {SEAT};"));
    let mut bytes = 0;
    for (number, region) in regions {
        if region.exchange.is_some() {
            out.line(format!("const Mailbox mailbox{number} = {{reinterpret_cast<u64*>(block_memory + {bytes})}};"));
            bytes += MAILBOX_BYTES;
        }
        let ty = type_name(region.dtype);
        out.line(format!(
            "{ty}* const region{number} = reinterpret_cast<{ty}*>(block_memory + {bytes});"
        ));
        bytes += (region.elements * region.dtype.size()).next_multiple_of(VECTOR_BYTES);
    }
    bytes
}

fn print_barrier(out: &mut Printer, design: &Design) {
    match design.team {
        1 => {}
        2..=WARP => out.line("__syncwarp();"),
        _ => out.line("__syncthreads();"),
    }
}

fn print_round(out: &mut Printer, design: &Design, trip: &Trip, round: &[usize]) {
    let all = round.iter().flat_map(|&region| trip.regions[region].own.iter().map(|own| own.0));
    out.define(&Vec::from_iter(all));
    for &number in round {
        let Region { dtype, own, exchange, .. } = &trip.regions[number];
        let real = own.iter().filter(|own| own.2.as_constant() != Some(false));
        for run in runs(
            real.map(|own| (own, Access { place: (), at: &own.1, mask: &own.2, dtype: *dtype })),
        ) {
            let (lanes, mask) = (Vec::from_iter(run.iter().map(|own| own.0)), &run[0].2);
            let place = format!("region{number} + ({})", out.index(&run[0].1));
            let Some((_, parts)) = *exchange else {
                let bits = out.bits(&lanes, mask);
                out.line_if(mask, format!("store({place}, {bits});"));
                continue;
            };
            // The threads that have the same results share the blocks to send them to.
            let numbers = Vec::from_iter(lanes.iter().map(|&lane| out.name(lane))).join(", ");
            for first in (0..design.cluster).step_by(parts) {
                let rank = Index::named(ITEM, design.team).div_rem(parts).1 + first;
                let (mask, rank) =
                    (Condition::below(&rank, design.cluster).and(mask), out.index(&rank));
                out.line_if(
                    &mask,
                    format!("mailbox{number}.send(step, {rank}, {place}, {{{numbers}}});"),
                );
            }
        }
        if let Some((elements, _)) = exchange {
            let bytes = elements * DType::F32.size();
            out.line(format!("if (thread == 0) mailbox{number}.expect(step, {bytes});"));
        }
    }
    print_barrier(out, design);
    for number in round.iter().filter(|&&region| trip.regions[region].exchange.is_some()) {
        let status = out.signature.status();
        out.line(format!("mailbox{number}.await(step, {status});"));
    }
}

//! Temporal blocking. A stencil's halo grows with its trips, so a long loop becomes a loop of short
//! ones, each of which is resident.

use graphshot_ir::{Graph, Node, Value};

use super::{End, extract};
use crate::Options;
use crate::analysis::Readers;
use crate::graphs::{reached, repeat, translate};
use crate::machine::Machine;
use crate::optimize::regions;

const STRIPS: [usize; 10] = [2, 3, 4, 5, 6, 8, 10, 12, 16, 32];

/// None if no loop gains by it.
pub fn strip_mine(old: &Graph, options: &Options, machine: &Machine) -> Option<Graph> {
    if !old.has_control() {
        return None;
    }
    let mut has_changed = false;
    let new = translate(old, |new, node, operands| {
        let (Some([trips, strip]), [body]) =
            (best_strip(old, node, options, machine), node.op.regions())
        else {
            let inner = |region: &Graph| {
                let mined = strip_mine(region, options, machine);
                has_changed |= mined.is_some();
                mined.unwrap_or_else(|| region.clone())
            };
            return new.add_node(node.op.map_regions(inner), operands);
        };
        has_changed = true;
        let unheeded = only_tested(old, node);
        let step = |g: &mut Graph, passed: &[Value]| {
            let mut next = g.inline(body, passed)?.split_off(1);
            unheeded.iter().for_each(|&i| next[i] = passed[i]);
            Ok(next)
        };
        let mut passed = operands[1..].to_vec();
        let strips = |g: &mut Graph, passed: &[Value]| repeat(g, strip, passed, &step);
        let carried = repeat(new, trips / strip, &passed, &strips)?;
        if trips % strip == 0 {
            return Ok(carried);
        }
        passed[..carried.len()].copy_from_slice(&carried);
        repeat(new, trips % strip, &passed, &step)
    });
    // A strip drops the old counter, and only then can the loop around it.
    let simplify = |graph: &Graph| regions::simplify(graph, false);
    has_changed.then(|| simplify(&simplify(&new)).with_roles_of(old))
}

/// The carried values that nothing but a loop's test depends on.
fn only_tested(graph: &Graph, node: &Node) -> Vec<usize> {
    let (body, readers, all) = (&node.op.regions()[0], Readers::new(graph), 0..node.results.len());
    let is_needed = |i: usize| {
        let others = all.clone().filter(|&other| other != i).map(|x| body.outputs()[x + 1].value);
        readers.count(node.results[i]) > 0
            || reached(body, &Vec::from_iter(others), |_| false).contains(&body.inputs()[i].value)
    };
    all.clone().filter(|&i| !is_needed(i)).collect()
}

/// A loop's trips, and how many of them a launch should take.
pub(super) fn best_strip(
    graph: &Graph,
    node: &Node,
    options: &Options,
    machine: &Machine,
) -> Option<[usize; 2]> {
    let found = extract(graph, node, &|_| false, options)?;
    let End::Counted(trips) = found.resident.end else { return None };
    if !found.resident.stacks.is_empty() || found.resident.axes.tiled.iter().all(|x| x.reach == 0) {
        return None;
    }
    let model = found.cost_model(options, machine);
    let launch = |trips: usize| {
        Some(machine.launch_microseconds + model.designs(trips).first()?.microseconds)
    };
    let weigh = |strip: usize| Some((launch(strip)? * trips.div_ceil(strip) as f64, strip));
    let strips = STRIPS.into_iter().filter(|&strip| strip < trips).chain([trips]);
    let (time, strip) = strips.filter_map(weigh).min_by(|a, b| a.0.total_cmp(&b.0))?;
    let pays = options.resident_loops.unwrap_or(time < trips as f64 * model.trip_apart(node));
    (pays && strip < trips).then_some([trips, strip])
}

//! Random counted loops, as one kernel and as many.

use graphshot::Arch;
use graphshot_compiler::Program;
use graphshot_runtime::format::{Launch, Node, Work};

use crate::support::exact::{Case, assert_all_pass_on_host};
use crate::support::loops::{self, Kind, cases, model};

fn hopper() -> Arch {
    "sm_90a".parse().unwrap()
}

fn check(cases: &[Case], is_resident: bool) -> Vec<Program> {
    let programs = Vec::from_iter(cases.iter().map(|x| model(x, is_resident).generate().unwrap()));
    assert_all_pass_on_host(cases, &programs);
    programs
}

fn nodes(program: &Program) -> Vec<&Node> {
    program.variants[0].graph.all_nodes().collect()
}

fn has_no_test(program: &Program) -> bool {
    nodes(program).iter().all(|node| node.work.condition().is_none())
}

/// Returns the launches of each program's resident loops.
fn check_resident(kind: Kind, seeds: u64) -> Vec<Vec<Launch>> {
    let cases = cases(kind, 0..seeds, hopper());
    let launches = |(program, case): (Program, &Case)| {
        let loops = nodes(&program).into_iter().filter_map(|node| match &node.work {
            Work::Kernel(launch) if node.label.starts_with("loop ") => Some(launch.clone()),
            _ => None,
        });
        let loops = Vec::from_iter(loops);
        assert!(!loops.is_empty() && has_no_test(&program), "{}", case.source);
        loops
    };
    check(&cases, true).into_iter().zip(&cases).map(launches).collect()
}

#[test]
fn rollouts_are_one_kernel() {
    assert!(check_resident(loops::rollouts, 24).iter().all(|loops| loops.len() == 1));
}

#[test]
fn small_matrices_are_one_kernel() {
    assert!(check_resident(loops::matrices, 24).iter().all(|loops| loops.len() == 1));
}

#[test]
fn rows_through_small_layers_are_one_kernel() {
    assert!(check_resident(loops::layers, 6).iter().all(|loops| loops.len() == 1));
}

#[test]
fn a_cluster_shares_the_weights_of_a_recurrence() {
    let all = check_resident(loops::recurrence, 5);
    assert!(all.iter().all(|loops| loops.len() == 1));
    assert!(all.iter().filter(|loops| loops[0].cluster > 1).count() >= 3);
    // Some weights are too many for the registers.
    assert!(all.iter().any(|loops| loops[0].dynamic_shared_bytes > 64 << 10));
}

#[test]
fn a_stencil_takes_several_steps_in_a_kernel() {
    let all = check_resident(loops::stencil, 16);
    assert!(all.iter().filter(|loops| loops[0].grid[0] > 1).count() >= 8);
    assert!(
        all.iter().any(|loops| loops.len() > 2),
        "{:?}",
        Vec::from_iter(all.iter().map(|x| (x.len(), x[0].grid)))
    );
}

#[test]
fn a_fourier_transform_is_a_kernel_for_each_axis() {
    for program in check(&loops::transforms(0..10, hopper()), true) {
        let loops = nodes(&program).into_iter().filter(|node| node.label.starts_with("loop "));
        assert!((1..=2).contains(&loops.count()), "{}", program.listing());
    }
}

#[test]
fn other_counted_loops_are_unrolled() {
    let all = loops::resident(100..103, hopper()).into_iter();
    let is_straight = |case: &Case| ["0..cast", "if "].iter().all(|x| !case.source.contains(x));
    let all = Vec::from_iter(all.filter(is_straight));
    assert!(check(&all, false).iter().all(has_no_test));
}

#[test]
fn a_long_loop_is_kept() {
    for program in check(&cases(loops::long, 0..6, hopper()), false) {
        assert!(!has_no_test(&program) && nodes(&program).len() < 600);
        let has_branch = nodes(&program).iter().any(|node| node.work.bodies().len() == 2);
        let unrolled = program.variants[0].graph.unrolled_nodes();
        assert!(unrolled.map_or(has_branch, |nodes| nodes > 4096), "{}", program.listing());
    }
}

#[test]
fn the_next_kernel_finishes_a_solvers_sums() {
    let is_led = |program: &&Program| program.cuda().contains(" lead(");
    assert!(check(&cases(loops::solver, 0..8, hopper()), false).iter().filter(is_led).count() >= 4);
}

//! Runs the cases of `support::exact` on the GPU.

use graphshot::{Device, Engine, Model, Plan, Precision};
use rayon::prelude::*;

use crate::card::{gpu, is_turing};
use crate::sanitizer::Sweep;
use crate::support::exact::{Case, RANKS, assert_all_pass};
use crate::support::rng::Rng;

pub fn has_tensor_cores(case: &Case) -> bool {
    !is_turing(case.arch) || case.precision == Precision::F16
}

pub fn ends_with(kind: &'static str) -> impl Fn(&Plan) -> Result<(), String> {
    move |plan| {
        let label = &plan.variants()[0].graph.nodes.last().unwrap().label;
        label.starts_with(kind).then_some(()).ok_or(format!("the last kernel is {label}"))
    }
}

/// Runs each case on changing inputs and a poisoned arena, and reports all that fail. `inspect`
/// may object to a plan, if its target has tensor cores for it.
pub fn check_all(cases: &[Case], inspect: impl Fn(&Plan) -> Result<(), String> + Sync) {
    check_all_compiled(cases, |case| {
        let plan = case.model().compile().map_err(|error| error.to_string())?;
        if has_tensor_cores(case) { inspect(&plan).map(|()| plan) } else { Ok(plan) }
    });
}

/// Each case takes its kernels' candidates of another rank.
pub fn check_all_by_rank(cases: &[Case]) {
    check_all_compiled(cases, |case| {
        let tuning = case.model().tuning_by_rank(case.source.len() % RANKS).unwrap();
        let model = Model::from_graph(case.graph(), &case.options().tuning(tuning)).unwrap();
        model.compile().map_err(|error| error.to_string())
    });
}

pub fn check_all_compiled(cases: &[Case], compile: impl Fn(&Case) -> Result<Plan, String> + Sync) {
    let device = gpu();
    let mut plans: Vec<_> = cases.par_iter().map(&compile).zip(cases).collect();
    // A sweep that runs out of time leaves out the largest.
    plans.sort_by_key(|(plan, _)| plan.as_ref().map_or(0, flops));
    let sweep = Sweep::of(cases.len());
    let result = |(plan, case): &(Result<Plan, String>, &Case)| match plan.as_ref()? {
        plan if sweep.admits_a_case() => check(case, plan, &device).map_err(|why| why.to_string()),
        _ => Ok(()),
    };
    assert_all_pass(plans.iter().map(|own| own.1), plans.par_iter().map(result).collect());
}

fn flops(plan: &Plan) -> u64 {
    plan.variants()[0].graph.nodes.iter().map(|node| node.effort.flops).sum()
}

fn check(case: &Case, plan: &Plan, device: &Device) -> Result<(), Box<dyn std::error::Error>> {
    let mut session = Engine::new(plan, device.clone())?.session()?;
    let mut rng = Rng::new(1);
    for _ in 0..2 {
        let inputs = case.inputs(&mut rng);
        session.poison()?;
        case.check(&inputs, &session.call(&inputs)?)?;
    }
    Ok(())
}

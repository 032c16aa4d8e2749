//! Tuning: times each kernel's candidates inside the whole graph, and keeps the fastest.
//!
//! Candidates differ in neither buffers nor edges. So one plan holds a variant for each rank of
//! candidate, and any mix of those variants' nodes is a graph that runs.
//!
//! In a loop's body a candidate may change which kernels are joined and which buffers are one. There
//! each is timed as a whole variant.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use graphshot_ir::closeness::{relative_error_where_finite, tolerance};
use graphshot_ir::{DType, Graph, Op, Tensor, interpret};
use graphshot_runtime::format::{Port, Variant};
use graphshot_runtime::{Device, Engine, Plan, Session};

use crate::listing::Listing;
use crate::pipeline::Compiled;
use crate::select::{Decision, MAX_CANDIDATES, Selection};
use crate::{Error, Options, Precision, Tuning, pipeline};

/// How long one timing keeps the GPU busy.
const TIMING: Duration = Duration::from_micros(1500);
/// Each pass tries so many of each kernel's best so far, beside the neighbours that it now has.
const PASSES: [usize; 4] = [MAX_CANDIDATES, 12, 12, 4];

/// The candidates of a kernel in a body that are timed.
const IN_A_BODY: usize = 8;

type Choices = BTreeMap<String, String>;

/// The kernels that share a problem.
struct Cohort<'a> {
    decision: &'a Decision,
    nodes: Vec<usize>,
    /// The ranks that are still worth trying, and the one in use.
    ranks: Vec<usize>,
    chosen: usize,
}

struct Bench<'a> {
    session: Session,
    variant: &'a Variant,
    /// Each node's.
    ranks: Vec<usize>,
    expected: Vec<Tensor>,
    tolerance: f64,
    /// Whether the model has loops, in which a rounding may grow from trip to trip without bound.
    may_diverge: bool,
    replays: u32,
}

/// `report` is told how many candidates have been timed, and of how many.
pub fn tune(
    graphs: &[Graph],
    options: &Options,
    device: &Device,
    budget: Duration,
    report: &mut dyn FnMut(usize, usize),
) -> Result<Tuning, Error> {
    let [arch] = options.targets[..] else {
        return Err(Error::input("tuning is for one architecture at a time; give one `--arch`"));
    };
    // Random inputs may overflow where real ones do not.
    let options = &Options { is_tuning: true, ..options.clone() }.overflow_check(false);
    let (start, mut choices) = (Instant::now(), BTreeMap::new());
    for (place, graph) in graphs.chunks(1).enumerate() {
        let deadline = start + budget.mul_f64((place + 1) as f64 / graphs.len() as f64);
        let in_bodies = decisions_in_bodies(graph, options)?;
        // A loop takes most of the time, so its kernels come first, but they leave some for the rest.
        let now = Instant::now();
        let earlier = now + deadline.saturating_duration_since(now).mul_f64(0.6);
        choices.extend(tune_bodies(graph, &in_bodies, options, device, earlier, report)?);
        choices.extend(tune_graph(graph, options, device, deadline, report)?);
    }
    Ok(Tuning { arch, precision: options.precision, device: device.name().into(), choices })
}

/// The tuning that takes each kernel's candidate of one rank by the cost model.
pub fn by_rank(graph: &[Graph], options: &Options, rank: usize) -> Result<Tuning, Error> {
    let (arch, precision) = (options.targets[0], options.precision);
    let options = Options { is_tuning: true, ..options.clone() }.targets(&[arch]);
    let ranked = |_| vec![Selection::Rank(rank)];
    let compiled = pipeline::compile(graph, &options, ranked, &mut Listing::default())?;
    let made = compiled.decisions.into_iter().flatten().flatten().chain(compiled.in_bodies);
    let choices = made.map(|decision| (decision.problem, decision.chosen)).collect();
    Ok(Tuning { arch, precision, device: "none".into(), choices })
}

/// One for each problem, from the slowest.
fn decisions_in_bodies(graph: &[Graph], options: &Options) -> Result<Vec<Decision>, Error> {
    if !graph[0].has_control() {
        return Ok(Vec::new());
    }
    let best = |_| vec![Selection::Rank(0)];
    let mut decisions = pipeline::compile(graph, options, best, &mut Listing::default())?.in_bodies;
    let mut seen = HashSet::new();
    decisions.retain(|decision| seen.insert(decision.problem.clone()));
    decisions
        .sort_by(|a, b| b.candidates[0].1.microseconds.total_cmp(&a.candidates[0].1.microseconds));
    Ok(decisions)
}

fn tune_bodies(
    graph: &[Graph],
    decisions: &[Decision],
    options: &Options,
    device: &Device,
    deadline: Instant,
    report: &mut dyn FnMut(usize, usize),
) -> Result<Choices, Error> {
    let mut choices =
        Choices::from_iter(decisions.iter().map(|x| (x.problem.clone(), x.chosen.clone())));
    let others = |decision: &Decision| decision.candidates.len().min(IN_A_BODY) - 1;
    let (mut done, total) = (0, decisions.iter().map(others).sum());
    for decision in
        decisions.iter().filter(|&x| others(x) > 0).take_while(|_| Instant::now() < deadline)
    {
        let with = |rank: usize| {
            let mut trial = choices.clone();
            trial.insert(decision.problem.clone(), decision.candidates[rank].0.clone());
            trial
        };
        let mut trials = Vec::from_iter((0..=others(decision)).map(with));
        let each = |_| trials.iter().map(Selection::Tuned).collect();
        let plan =
            pipeline::compile(graph, options, each, &mut Listing::default())?.program.build()?;
        let mut bench = Bench::new(&plan, &graph[0], options, device)?;
        let (mut best, mut before) = ((0.0, 0), bench.time_whole(&plan, 0)?);
        for rank in 1..trials.len() {
            let time = bench.time_whole(&plan, rank)?;
            let agrees = bench.agrees(decision, rank)?;
            let after = bench.time_whole(&plan, 0)?;
            if agrees && time - after.min(before) < best.0 {
                best = (time - after.min(before), rank);
            }
            (done, before) = (done + 1, after);
            report(done, total);
        }
        choices = trials.swap_remove(best.1);
    }
    Ok(choices)
}

fn tune_graph(
    graph: &[Graph],
    options: &Options,
    device: &Device,
    deadline: Instant,
    report: &mut dyn FnMut(usize, usize),
) -> Result<Choices, Error> {
    let every_rank = |_| (0..MAX_CANDIDATES).map(Selection::RankOutside).collect();
    let Compiled { program, decisions, .. } =
        pipeline::compile(graph, options, every_rank, &mut Listing::default())?;
    let plan = program.build()?;
    let mut bench = Bench::new(&plan, &graph[0], options, device)?;
    let mut cohorts = cohorts(&decisions[0]);

    let trials = |most: usize| cohorts.iter().map(|f| f.ranks.len().min(most) - 1).sum::<usize>();
    let (mut done, total) = (0, PASSES.map(trials).iter().sum());
    for most in PASSES {
        for cohort in &mut cohorts {
            cohort.ranks.truncate(most);
            let (incumbent, mut times) = (cohort.chosen, vec![(0.0, cohort.chosen)]);
            // A GPU's speed drifts, so each candidate is timed between two runs of the incumbent.
            let mut before = bench.time(&cohort.nodes, incumbent)?;
            for &rank in cohort.ranks.iter().filter(|&&rank| rank != incumbent) {
                if Instant::now() > deadline {
                    break;
                }
                let time = bench.time(&cohort.nodes, rank)?;
                let agrees = bench.agrees(cohort.decision, rank)?;
                let after = bench.time(&cohort.nodes, incumbent)?;
                times.extend(agrees.then_some((time - after.min(before), rank)));
                (done, before) = (done + 1, after);
                report(done, total);
            }
            times.sort_by(|a, b| a.0.total_cmp(&b.0));
            cohort.ranks = times.iter().map(|time| time.1).collect();
            cohort.chosen = cohort.ranks[0];
            bench.select(&cohort.nodes, cohort.chosen);
        }
    }
    let choice =
        |f: &Cohort| (f.decision.problem.clone(), f.decision.candidates[f.chosen].0.clone());
    Ok(cohorts.iter().map(choice).collect())
}

/// The cohorts with the most kernels come first, in case time runs out.
fn cohorts(decisions: &[Option<Decision>]) -> Vec<Cohort<'_>> {
    let mut cohorts: Vec<Cohort> = Vec::new();
    for (node, decision) in decisions.iter().enumerate() {
        let Some(decision) = decision else { continue };
        match cohorts.iter_mut().find(|cohort| cohort.decision.problem == decision.problem) {
            Some(cohort) => cohort.nodes.push(node),
            None => {
                let ranks = (0..decision.candidates.len()).collect();
                cohorts.push(Cohort { decision, nodes: vec![node], ranks, chosen: 0 });
            }
        }
    }
    cohorts.sort_by_key(|cohort| std::cmp::Reverse(cohort.nodes.len()));
    cohorts
}

impl<'a> Bench<'a> {
    fn new(
        plan: &'a Plan,
        graph: &Graph,
        options: &Options,
        device: &Device,
    ) -> Result<Self, Error> {
        let has_bf16 = options.precision == Precision::BF16
            || graph.values().any(|value| graph.dtype(value) == DType::BF16);
        // Candidates sum in other orders, so their outputs differ by some roundings, and no more.
        let tolerance = tolerance(if has_bf16 { DType::BF16 } else { DType::F16 });
        let (mut session, variant) =
            (Engine::new(plan, device.clone())?.session()?, &plan.variants()[0]);
        // Whole numbers may be indices or masks, and one suits both.
        let input = |(seed, port): (u64, &Port)| match port.ty.dtype {
            dtype if dtype.is_float() => interpret::random_tensor(&port.ty, seed),
            dtype => interpret::evaluate(&Op::Cast(dtype), &[&Tensor::scalar(1i64)])
                .map(|one| one[0].broadcast(&port.ty.shape)),
        };
        let inputs: Result<Vec<_>, _> = (0..).zip(variant.given_inputs()).map(input).collect();
        let expected = session.call(&inputs.map_err(Error::input)?)?;
        session.reset_state()?;
        let replay = session.time_replays(20)? / 20;
        let replays = (TIMING.div_duration_f64(replay.max(TIMING / 500)) as u32).max(2);
        // An idle GPU is slow to raise its clocks.
        session.time_replays(50 * replays)?;
        let ranks = vec![0; variant.graph.nodes.len()];
        let may_diverge = graph.all_nodes().iter().any(|node| matches!(node.op, Op::While { .. }));
        Ok(Self { session, variant, ranks, expected, tolerance, may_diverge, replays })
    }

    fn select(&mut self, nodes: &[usize], rank: usize) {
        nodes.iter().for_each(|&node| self.ranks[node] = rank);
    }

    /// The microseconds of a replay once these nodes are of this rank.
    fn time(&mut self, nodes: &[usize], rank: usize) -> Result<f64, Error> {
        self.select(nodes, rank);
        self.session.poison()?;
        Ok(self.session.time_mixed(&self.ranks, 3, self.replays)?)
    }

    /// The same of one variant as it is.
    fn time_whole(&mut self, plan: &Plan, variant: usize) -> Result<f64, Error> {
        self.ranks = vec![variant; plan.variants()[variant].graph.nodes.len()];
        self.time(&[], variant)
    }

    /// Whether the outputs of the last timing are those of the untuned plan. Only loops excuse others.
    fn agrees(&mut self, decision: &Decision, rank: usize) -> Result<bool, Error> {
        self.session.download()?;
        for (port, expected) in self.variant.taken_outputs().iter().zip(&self.expected) {
            let found = self.session.output_tensor(&port.name)?;
            let agrees = || relative_error_where_finite(&found, expected) <= self.tolerance;
            // Rounding may change which elements pass a threshold.
            if port.ty.dtype.is_float() && found.shape() == expected.shape() && !agrees() {
                if self.may_diverge {
                    return Ok(false);
                }
                return Err(Error::input(format!(
                    "with `{}`, the kernel `{}` changes the output `{}` by more than rounding \
                     explains; compile without tuning, and check the model with `graphshot verify`",
                    decision.candidates[rank].0, decision.problem, port.name
                )));
            }
        }
        Ok(true)
    }
}

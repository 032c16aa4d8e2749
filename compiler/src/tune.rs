//! Tuning: times each kernel's candidates inside the whole graph, and keeps the fastest.
//!
//! Candidates differ in neither buffers nor edges. So one plan holds a variant for each rank of
//! candidate, and any mix of those variants' nodes is a graph that runs.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use graphshot_ir::closeness::{relative_error_where_finite, tolerance};
use graphshot_ir::{DType, Graph, Tensor, interpret};
use graphshot_runtime::format::{Port, Variant};
use graphshot_runtime::{Device, Engine, Session};

use crate::listing::Listing;
use crate::pipeline::Compiled;
use crate::select::{Decision, MAX_CANDIDATES, Selection};
use crate::{Error, Options, Precision, Tuning, pipeline};

/// How long one timing keeps the GPU busy.
const TIMING: Duration = Duration::from_micros(1500);
/// Each pass tries so many of each kernel's best so far, beside the neighbours that it now has.
const PASSES: [usize; 4] = [MAX_CANDIDATES, 12, 12, 4];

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
    let made = compiled.decisions.into_iter().flatten().flatten();
    let choices = made.map(|decision| (decision.problem, decision.chosen)).collect();
    Ok(Tuning { arch, precision, device: "none".into(), choices })
}

fn tune_graph(
    graph: &[Graph],
    options: &Options,
    device: &Device,
    deadline: Instant,
    report: &mut dyn FnMut(usize, usize),
) -> Result<BTreeMap<String, String>, Error> {
    let every_rank = |_| (0..MAX_CANDIDATES).map(Selection::Rank).collect();
    let Compiled { program, decisions, .. } =
        pipeline::compile(graph, options, every_rank, &mut Listing::default())?;
    let (plan, graph) = (program.build()?, &graph[0]);
    let has_bf16 = options.precision == Precision::BF16
        || graph.values().any(|value| graph.dtype(value) == DType::BF16);
    // Candidates sum in other orders, so their outputs differ by some roundings, and no more.
    let tolerance = tolerance(if has_bf16 { DType::BF16 } else { DType::F16 });
    let session = Engine::new(&plan, device.clone())?.session()?;
    let mut bench = Bench::new(session, &plan.variants()[0], tolerance)?;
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
                bench.check(cohort.decision, rank)?;
                let after = bench.time(&cohort.nodes, incumbent)?;
                times.push((time - after.min(before), rank));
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
    fn new(mut session: Session, variant: &'a Variant, tolerance: f64) -> Result<Self, Error> {
        // Whole numbers may be indices or masks, and one suits both.
        let input = |(seed, port): (u64, &Port)| match port.ty.dtype {
            dtype if dtype.is_float() => interpret::random_tensor(&port.ty, seed),
            dtype => interpret::evaluate(&graphshot_ir::Op::Cast(dtype), &[&Tensor::scalar(1i64)])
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
        Ok(Self { session, variant, ranks, expected, tolerance, replays })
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

    /// Compares the outputs of the last timing with those of the untuned plan.
    fn check(&mut self, decision: &Decision, rank: usize) -> Result<(), Error> {
        self.session.download()?;
        for (port, expected) in self.variant.taken_outputs().iter().zip(&self.expected) {
            let found = self.session.output_tensor(&port.name)?;
            let agrees = || relative_error_where_finite(&found, expected) <= self.tolerance;
            // Rounding may change which elements pass a threshold.
            if port.ty.dtype.is_float() && found.shape() == expected.shape() && !agrees() {
                return Err(Error::input(format!(
                    "with `{}`, the kernel `{}` changes the output `{}` by more than rounding \
                     explains; compile without tuning, and check the model with `graphshot verify`",
                    decision.candidates[rank].0, decision.problem, port.name
                )));
            }
        }
        Ok(())
    }
}

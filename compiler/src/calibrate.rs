//! Finding, from sample inputs, few nodes to keep wide so that the outputs meet a tolerance.
//!
//! Each overflow names its cure, so those nodes come first. If rounding still costs too much, no layer
//! is quantized, and if need be every node is kept in f32. Then groups of them are let go, for as long
//! as the outputs allow it. The groups halve in each round, so one node among n takes about 2 log n
//! trials to find.

mod cases;

use std::collections::HashMap;

use graphshot_ir::closeness::{self, relative_error};
use graphshot_ir::interpret::{RunError, call};
use graphshot_ir::{Graph, Op, Overflow, Tensor, samples};

use crate::precision::keep_flags;
use crate::quantize::{LayerCost, costs};
use crate::{Error, Model, Options};
use cases::Case;

/// Enough that the most harmless parts of a model are let go before a part with a harmful node.
const FIRST_GROUPS: usize = 8;
/// No round starts that could take the trials much beyond this.
const MAX_TRIALS: usize = 100;
/// The share of the tolerance that the search spends. The rest is for other inputs, and for the
/// order in which a GPU adds.
const SPENT: f64 = 0.8;

/// What [`Model::calibrate`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Calibration {
    /// The nodes that it keeps in f32, as [`Options::keep_f32`] takes them.
    pub keep_f32: Vec<String>,
    /// The nodes that it does not quantize, as [`Options::keep_wide`] takes them.
    pub keep_wide: Vec<String>,
    /// The relative error, by norm, of the worst output of any sample.
    pub error: f64,
    pub tolerance: f64,
    pub samples: usize,
    /// How many choices of nodes it ran the samples with.
    pub trials: usize,
}

impl Calibration {
    /// The flags that keep the same nodes, quoted for a shell.
    #[doc(hidden)]
    pub fn flags(&self) -> String {
        let each = [("--keep-f32", &self.keep_f32), ("--keep-wide", &self.keep_wide)];
        each.map(|(flag, nodes)| keep_flags(flag, nodes)).join(" ").trim().into()
    }
}

impl Model {
    /// Keeps few nodes in f32, or unquantized, so that on the samples nothing overflows and each
    /// output is within `tolerance` of the model's as written: by default 2e-2 in f16, 1e-1 in bf16
    /// or with 8 bits, and 5e-1 with 4. For an 8-bit precision it first finds the range of each
    /// product's input. It runs on the interpreter.
    ///
    /// Each of `samples` has the inputs by name, for one sample or for several that are stacked
    /// along the first axis. A state that is left out is zeros.
    pub fn calibrate(
        &mut self,
        samples: &[Vec<(String, Tensor)>],
        tolerance: Option<f64>,
    ) -> Result<Calibration, Error> {
        let of_type = self.options().precision.narrow().map(closeness::tolerance);
        let tolerance = match (self.options().quantized_tolerance().or(of_type), tolerance) {
            (None, _) => {
                return Err(refusal("it needs --precision f16 or bf16, or a flag that quantizes"));
            }
            (_, Some(given)) if (0.0..f64::INFINITY).contains(&given) => given,
            (_, Some(given)) => return Err(refusal(format!("{given} is no tolerance"))),
            (Some(usual), None) => usual,
        };
        let stand_in = cases::stand_in(self, samples);
        let subject = stand_in.as_ref().unwrap_or(self);
        let (cases, ranges) = cases::all(subject, self, samples)?;
        let options = Options {
            activation_ranges: ranges.clone(),
            quantizes_few_rows: true,
            ..subject.options().clone()
        };
        let model = &subject.with_options(options)?;
        let mut search = Search { model, cases, tolerance, verdicts: HashMap::new() };
        let (kept, error) = search.find()?;
        let (samples, trials) = (search.cases.len(), search.verdicts.len());
        *self = self.with_options(Options {
            activation_ranges: ranges,
            ..keeping(self.options(), &kept)
        })?;
        let Options { kept_in_f32: keep_f32, kept_wide: keep_wide, .. } =
            keeping(&Options::new(), &kept);
        Ok(Calibration { keep_f32, keep_wide, error, tolerance, samples, trials })
    }

    /// The quantized layers, with the costliest first. Their results are compared on the first of
    /// the samples, if there is one.
    #[doc(hidden)]
    pub fn layer_costs(&self, samples: &[Vec<(String, Tensor)>]) -> Result<Vec<LayerCost>, Error> {
        if self.layers().iter().all(Vec::is_empty) {
            return Ok(Vec::new());
        }
        let stand_in = cases::stand_in(self, samples);
        let subject = stand_in.as_ref().unwrap_or(self);
        let split = samples.first().map(|named| samples::split(subject.graphs(), named));
        let sample = split.transpose().map_err(Error::input)?.into_iter().flatten().next();
        let (member, inputs) =
            sample.as_ref().map_or((0, None), |x| (x.member, Some(&x.inputs[..])));
        let mut costs = costs(&subject.wide()[member], &subject.layers()[member], inputs)
            .map_err(Error::input)?;
        let cost = |layer: &LayerCost| layer.result_error.unwrap_or(layer.weights_error);
        costs.sort_by(|a, b| cost(b).total_cmp(&cost(a)));
        Ok(costs)
    }
}

fn refusal(why: impl std::fmt::Display) -> Error {
    Error::input(format!("--calibrate: {why}"))
}

/// A node by its name, and how it is kept.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Kept {
    InF32(String),
    Wide(String),
}

fn keeping(options: &Options, nodes: &[Kept]) -> Options {
    nodes.iter().fold(options.clone(), |options, kept| match kept {
        Kept::InF32(node) => options.keep_f32(node),
        Kept::Wide(node) => options.keep_wide(node),
    })
}

/// How the worst sample fares with some nodes kept, or the first that misses the tolerance.
#[derive(Clone)]
struct Verdict {
    error: f64,
    /// What happens to which sample, in words.
    account: String,
    /// The nodes that cure an overflow, if there is one.
    cure: Vec<Kept>,
}

struct Search<'m> {
    model: &'m Model,
    cases: Vec<Case>,
    tolerance: f64,
    verdicts: HashMap<Vec<Kept>, Verdict>,
}

impl Search<'_> {
    /// The nodes to keep, and the error with them.
    fn find(&mut self) -> Result<(Vec<Kept>, f64), Error> {
        let mut kept = Vec::new();
        let mut verdict = self.without_overflows(&mut kept)?;
        if verdict.error > self.tolerance {
            let names = self.model.layers().iter().flatten().flat_map(|layer| &layer.name);
            add_new(&mut kept, names.map(|name| Kept::Wide(name.to_string())).collect());
            verdict = self.without_overflows(&mut kept)?;
        }
        if verdict.error > self.tolerance {
            // Keeping a node changes what is fused, and so other values may be stored and rounded.
            let mut more = cures(&self.rounded(&kept)?);
            while add_new(&mut kept, more) {
                more = cures(&self.rounded(&kept)?);
            }
        }
        let Verdict { error, account, .. } = self.trial(&kept)?;
        if error > self.tolerance {
            return Err(refusal(format!(
                "the tolerance {:e} cannot be met: with every node in f32, {account}",
                self.tolerance
            )));
        }
        let kept = self.prune(&kept, error.max(SPENT * self.tolerance))?;
        let error = self.trial(&kept)?.error;
        Ok((kept, error))
    }

    /// Keeps more nodes, until no overflow is left that they could cure.
    fn without_overflows(&mut self, kept: &mut Vec<Kept>) -> Result<Verdict, Error> {
        let mut verdict = self.trial(kept)?;
        while add_new(kept, verdict.cure.clone()) {
            verdict = self.trial(kept)?;
        }
        Ok(verdict)
    }

    /// Few enough of `nodes` for an error of `limit`, which all of them together meet.
    fn prune(&mut self, nodes: &[Kept], limit: f64) -> Result<Vec<Kept>, Error> {
        let mut size = nodes.len().div_ceil(FIRST_GROUPS).max(1);
        let mut groups = Vec::from_iter(nodes.chunks(size));
        let budget = self.verdicts.len() + MAX_TRIALS;
        loop {
            let without = |dropped: &[usize]| {
                let left = groups.iter().enumerate().filter(|(place, _)| !dropped.contains(place));
                Vec::from_iter(left.flat_map(|(_, group)| *group).cloned())
            };
            let errors = (0..groups.len()).map(|place| Ok(self.trial(&without(&[place]))?.error));
            let errors = errors.collect::<Result<Vec<_>, Error>>()?;
            let mut harmless = Vec::from_iter((0..groups.len()).filter(|&g| errors[g] <= limit));
            harmless.sort_by(|&a, &b| errors[a].total_cmp(&errors[b]));
            // Their errors add up, so bisect for how many can go together. Often all can.
            let (mut fitting, mut failing, mut count) = (0, harmless.len() + 1, harmless.len());
            while count > fitting {
                let fits = self.trial(&without(&harmless[..count]))?.error <= limit;
                *(if fits { &mut fitting } else { &mut failing }) = count;
                count = fitting.midpoint(failing);
            }
            let (kept, dropped) = (without(&harmless[..fitting]), &harmless[..fitting]);
            let is_settled = size == 1 && dropped.is_empty();
            size = size.div_ceil(2);
            let left = groups.iter().enumerate().filter(|(place, _)| !dropped.contains(place));
            groups = left.flat_map(|(_, group)| group.chunks(size)).collect();
            if is_settled || self.verdicts.len() + groups.len() > budget {
                return Ok(kept);
            }
        }
    }

    fn rounded(&self, kept: &[Kept]) -> Result<Vec<Graph>, Error> {
        self.model.with_options(keeping(self.model.options(), kept).overflow_check(true))?.rounded()
    }

    fn trial(&mut self, kept: &[Kept]) -> Result<Verdict, Error> {
        if let Some(verdict) = self.verdicts.get(kept) {
            return Ok(verdict.clone());
        }
        let graphs = self.rounded(kept)?;
        let mut worst = Verdict { error: 0.0, account: String::new(), cure: Vec::new() };
        for (index, Case { sample, expected }) in self.cases.iter().enumerate() {
            let graph = &graphs[sample.member];
            match call(graph, &sample.inputs) {
                Ok(found) => {
                    for ((port, found), expected) in
                        graph.outputs_and_states().zip(found).zip(expected)
                    {
                        let is_alike = found.shape() == expected.shape();
                        let error =
                            if is_alike { relative_error(&found, expected) } else { f64::INFINITY };
                        if error > worst.error {
                            let name = &port.name;
                            worst.error = error;
                            worst.account =
                                format!("`{name}` of sample {index} is off by {error:.1e}");
                        }
                    }
                }
                Err(error @ RunError::Memory { .. }) => return Err(refusal(error)),
                // Rounding may also keep a loop from ending, or take an index out of its range.
                Err(error) => {
                    worst.error = f64::INFINITY;
                    worst.account = format!("sample {index} fails: {error}");
                    if let RunError::Overflow(overflow) = error {
                        worst.cure = cure(&overflow);
                    }
                }
            }
            if worst.error > self.tolerance {
                break;
            }
        }
        self.verdicts.insert(kept.to_vec(), worst.clone());
        Ok(worst)
    }
}

/// The nodes that would do away with each rounding, in the order of the graphs.
fn cures(rounded: &[Graph]) -> Vec<Kept> {
    let nodes = rounded.iter().flat_map(|graph| graph.all_nodes());
    let each = nodes.filter_map(|node| match &node.op {
        Op::Narrow { overflow, .. } => overflow.as_deref(),
        _ => None,
    });
    each.flat_map(cure).collect()
}

fn cure(overflow: &Overflow) -> Vec<Kept> {
    overflow.cure.iter().map(|node| Kept::InF32(node.to_string())).collect()
}

/// Says whether any was new.
fn add_new(nodes: &mut Vec<Kept>, more: Vec<Kept>) -> bool {
    let before = nodes.len();
    for node in more {
        if !nodes.contains(&node) {
            nodes.push(node);
        }
    }
    nodes.len() > before
}

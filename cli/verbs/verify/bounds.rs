//! How far each output may lie from its reference.

use std::fmt;

use graphshot::{DType, Model, Precision, Tensor};
use graphshot_ir::Graph;
use graphshot_ir::closeness::tolerance;

use crate::compare::{Closeness, Gap};
use crate::failure::{Outcome, refuse};
use crate::inputs::{describe, graph_signature};

#[derive(clap::Args)]
pub struct BoundFlags {
    /// The largest relative error, by norm, that passes [default: by the coarsest type in use]
    #[arg(long, value_name = "ERROR", value_parser = parse_bound)]
    tolerance: Option<f64>,
    /// Bound each element's error by ATOL + RTOL * |expected| instead, in one output or in all
    #[arg(long, value_name = "[OUTPUT=]ATOL", value_parser = parse_named_bound)]
    atol: Vec<NamedBound>,
    /// The relative part of that bound
    #[arg(long, value_name = "[OUTPUT=]RTOL", value_parser = parse_named_bound)]
    rtol: Vec<NamedBound>,
    /// A top-k, sort or argmax may swap scores that are this close [default: by the other bounds]
    #[arg(long, value_name = "GAP", value_parser = parse_bound)]
    tie_gap: Option<f64>,
}

type NamedBound = (Option<String>, f64);

fn parse_bound(text: &str) -> Result<f64, &'static str> {
    let bound = text.parse().ok().filter(|error| (0.0..f64::INFINITY).contains(error));
    bound.ok_or("write a number that is not negative, such as 1e-3")
}

fn parse_named_bound(text: &str) -> Result<NamedBound, &'static str> {
    match text.rsplit_once('=') {
        Some((output, bound)) => Ok((Some(output.into()), parse_bound(bound)?)),
        None => Ok((None, parse_bound(text)?)),
    }
}

pub struct Bounds {
    /// For the norm of an error.
    pub tolerance: f64,
    pub tie_gap: Option<f64>,
    /// In the order of the outputs.
    pub outputs: Vec<Bound>,
}

/// A tensor must meet each part that is there.
#[derive(Clone, Copy, PartialEq)]
pub struct Bound {
    pub norm: Option<f64>,
    pub elements: Option<Closeness>,
}

impl BoundFlags {
    pub fn for_graph(&self, graph: &Graph, model: &Model) -> Outcome<Bounds> {
        let outputs = graph_signature(graph, graph.outputs_and_states());
        for (flag, given) in [("--atol", &self.atol), ("--rtol", &self.rtol)] {
            for (place, (name, _)) in given.iter().enumerate() {
                if let Some(name) = name
                    && outputs.iter().all(|(output, _)| output != name)
                {
                    refuse!("{flag} {name}: the model's outputs are {}", describe(&outputs));
                }
                if given[..place].iter().any(|(earlier, _)| earlier == name) {
                    let target = name.as_ref().map_or("all outputs".into(), |n| format!("`{n}`"));
                    refuse!("{flag} is given twice for {target}");
                }
            }
        }
        let tolerance = self.tolerance.or(model.options().quantized_tolerance());
        let tolerance = tolerance.unwrap_or_else(|| default_tolerance(graph, model.precision()));
        let outputs = outputs.iter().map(|(output, ty)| {
            // A bound for all outputs is meant for floats, and must not forgive a wrong label.
            let pick = |given: &[NamedBound]| {
                let named = given.iter().find(|(name, _)| name.as_ref() == Some(output));
                let common = given.iter().find(|(name, _)| name.is_none() && ty.dtype.is_float());
                named.or(common).map(|&(_, bound)| bound)
            };
            match (pick(&self.atol), pick(&self.rtol)) {
                (None, None) => Bound::of_norm(tolerance),
                (absolute, relative) => Bound {
                    norm: self.tolerance.filter(|_| ty.dtype.is_float()),
                    elements: Some(Closeness {
                        absolute: absolute.unwrap_or(0.0),
                        relative: relative.unwrap_or(0.0),
                    }),
                },
            }
        });
        Ok(Bounds { tolerance, tie_gap: self.tie_gap, outputs: outputs.collect() })
    }
}

/// What the roundings of a deep network add up to, in the coarsest type that it uses.
fn default_tolerance(graph: &Graph, precision: Option<Precision>) -> f64 {
    let chosen = match precision {
        Some(Precision::BF16) => DType::BF16,
        // They have the same ten bits of fraction.
        Some(Precision::F16 | Precision::TF32) => DType::F16,
        _ => DType::F64,
    };
    graph.values().map(|value| tolerance(graph.dtype(value))).fold(tolerance(chosen), f64::max)
}

impl Bounds {
    /// Whether each output that both sides have is within its bound.
    pub fn admit(&self, found: &[Option<Tensor>], expected: &[Tensor]) -> bool {
        self.outputs.iter().zip(found.iter().zip(expected)).all(|(bound, (found, expected))| {
            found.as_ref().is_none_or(|found| bound.judge(found, expected).1)
        })
    }
}

impl Bound {
    pub fn of_norm(tolerance: f64) -> Self {
        Self { norm: Some(tolerance), elements: None }
    }

    /// The gap between two tensors, and whether it is within this bound.
    pub fn judge(&self, found: &Tensor, expected: &Tensor) -> (Gap, bool) {
        let gap = Gap::between(found, expected, self.elements);
        let agrees = gap.outside == 0 && self.norm.is_none_or(|tolerance| gap.error <= tolerance);
        (gap, agrees)
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let norm = self.norm.map(|tolerance| format!("{tolerance:e}"));
        let parts = norm.into_iter().chain(self.elements.map(|closeness| closeness.to_string()));
        f.write_str(&Vec::from_iter(parts).join(" and "))
    }
}

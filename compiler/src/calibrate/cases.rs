//! The samples of a calibration, with their right outputs and the ranges that they reach.

use std::collections::HashSet;

use graphshot_ir::interpret::call;
use graphshot_ir::samples::{self, Sample};
use graphshot_ir::{Graph, Tensor};

use super::refusal;
use crate::options::Ranges;
use crate::quantize::{Candidate, Survey, run_for_ranges};
use crate::{Error, Model};

type Named = Vec<(String, Tensor)>;

pub struct Case {
    pub sample: Sample,
    pub expected: Vec<Tensor>,
}

/// For samples that fit no member of a quantized model: the same model with a dimension of 1, if they
/// fit that. A few samples then serve a large batch, and take no longer than they need.
pub fn stand_in(model: &Model, samples: &[Named]) -> Option<Model> {
    let fits = |model: &Model| samples.iter().all(|x| samples::split(model.graphs(), x).is_ok());
    let options = model.options();
    let path = model.path().filter(|_| options.quantizes() && !fits(model))?;
    let with_one = |name: &String| Model::load(path, &options.clone().dim(name, &[1])).ok();
    options.dims.keys().filter_map(with_one).find(fits)
}

/// The cases of `subject`. For an 8-bit precision, also the ranges of the products that gain from it
/// in some member of `model`.
pub fn all(
    subject: &Model,
    model: &Model,
    samples: &[Named],
) -> Result<(Vec<Case>, Option<Ranges>), Error> {
    let (mut cases, watched) = (Vec::new(), candidates(subject)?);
    let mut ranges = model.options().precision.has_8_bits().then(Ranges::new);
    let references = Vec::from_iter((0..subject.graphs().len()).map(|m| subject.reference(m)));
    for named in samples {
        for sample in samples::split(subject.graphs(), named).map_err(refusal)? {
            let Sample { member, ref inputs } = sample;
            // Beside 8 bits the rewrites change nothing, so one run gives outputs and ranges.
            let expected = match &mut ranges {
                Some(all) => run_for_ranges(&subject.wide()[member], inputs, &watched[member], all),
                None => call(&references[member], inputs),
            };
            let failed = |why| refusal(format!("sample {} fails as it is: {why}", cases.len()));
            let expected = expected.map_err(failed)?;
            cases.push(Case { sample, expected });
        }
    }
    let gaining = candidates(model)?.into_iter().flatten().filter(|product| product.has_rows);
    let gaining: HashSet<_> = gaining.map(|product| product.weights.codes.fingerprint).collect();
    ranges.iter_mut().for_each(|ranges| ranges.retain(|weights, _| gaining.contains(weights)));
    if cases.is_empty() { Err(refusal("there are no samples")) } else { Ok((cases, ranges)) }
}

/// For each member.
fn candidates(model: &Model) -> Result<Vec<Vec<Candidate>>, Error> {
    let options = model.options();
    let of = |graph: &Graph| Survey::new(graph, options).candidates(options, &mut model.store());
    model.wide().iter().map(of).collect()
}

//! Programs on small whole numbers, whose products are exact in every precision.

use std::path::Path;

use graphshot::{Arch, Model, Options, Precision, Tensor};
use graphshot_compiler::Program;
use graphshot_ir::{Bindings, Graph, Op, interpret, text};

use super::host::run_all_on_host;
use super::rng::Rng;

/// The most candidates that tuning tries for a kernel.
pub const RANKS: usize = 32;

#[derive(Clone)]
pub struct Case {
    pub source: String,
    pub precision: Precision,
    pub arch: Arch,
    /// Whether layers share kernels wherever they can, or nowhere.
    pub across_layers: bool,
    /// How far an element may be off.
    pub tolerance: f64,
}

impl Case {
    /// One in 16 bits, whose results may be off by so many roundings of a number below one.
    pub fn rounded(seed: u64, source: String, arch: Arch, roundings: f64) -> Self {
        let (precision, bits) =
            if seed % 4 == 3 { (Precision::BF16, 8) } else { (Precision::F16, 11) };
        Self {
            source,
            precision,
            arch,
            across_layers: true,
            tolerance: roundings * 0.5f64.powi(bits),
        }
    }

    pub fn graph(&self) -> Graph {
        let graph = text::parse(&self.source, Path::new("case.gsir"), &Bindings::default());
        graph.unwrap_or_else(|error| panic!("{error}"))
    }

    pub fn options(&self) -> Options {
        Options::new()
            .precision(self.precision)
            .targets(&[self.arch])
            .across_layers(self.across_layers)
    }

    pub fn model(&self) -> Model {
        Model::from_graph(self.graph(), &self.options()).unwrap()
    }

    /// The model with one of the tunings whose text has this word, if any has.
    pub fn model_tuned_to(&self, word: &str) -> Option<Model> {
        let (model, first) = (self.model(), self.source.bytes().map(usize::from).sum::<usize>());
        let mut tunings = (0..RANKS).map(|i| model.tuning_by_rank((first + i) % RANKS).unwrap());
        let tuning = tunings.find(|tuning| tuning.to_string().contains(word))?;
        Some(Model::from_graph(self.graph(), &self.options().tuning(tuning)).unwrap())
    }

    /// Whole numbers from -2 to 2.
    pub fn inputs(&self, rng: &mut Rng) -> Vec<Tensor> {
        let graph = self.graph();
        let whole_numbers = graph.inputs().iter().map(|port| graph.ty(port.value)).map(|ty| {
            let numbers = (0..ty.elements()).map(|_| rng.below(5) as f32 - 2.0).collect();
            let tensor = Tensor::new(&ty.shape, numbers).unwrap();
            interpret::evaluate(&Op::Cast(ty.dtype), &[&tensor]).unwrap().remove(0)
        });
        whole_numbers.collect()
    }

    /// Against the interpreter.
    pub fn check(&self, inputs: &[Tensor], outputs: &[Tensor]) -> Result<(), String> {
        for (found, expected) in outputs.iter().zip(interpret::run(&self.graph(), inputs).unwrap())
        {
            let pairs = found.to_f64().into_iter().zip(expected.to_f64()).enumerate();
            let agree = |a: f64, b: f64| {
                a == b || (a - b).abs() <= self.tolerance || (a.is_nan() && b.is_nan())
            };
            let wrong: Vec<_> = pairs.filter(|&(_, (a, b))| !agree(a, b)).collect();
            if let Some((at, (found, right))) = wrong.first() {
                let (count, ty) = (wrong.len(), expected.ty());
                return Err(format!("{count} of {ty} are wrong; at {at}, {found} for {right}"));
            }
        }
        Ok(())
    }
}

/// Fails if any of the cases did, and shows the first few.
pub fn assert_all_pass<'c>(
    cases: impl IntoIterator<Item = &'c Case>,
    results: Vec<Result<(), String>>,
) {
    let count = results.len();
    let failure = |(case, result): (&Case, Result<(), String>)| {
        Some(format!("{}, {}: {}\n{}", case.arch, case.precision, result.err()?, case.source))
    };
    let failures = Vec::from_iter(cases.into_iter().zip(results).filter_map(failure));
    let shown = failures[..failures.len().min(12)].join("\n\n");
    assert!(failures.is_empty(), "{} of {count} failed:\n{shown}", failures.len());
}

/// Runs the program of each case.
pub fn assert_all_pass_on_host(cases: &[Case], programs: &[Program]) {
    let inputs = Vec::from_iter(cases.iter().map(|case| case.inputs(&mut Rng::new(1))));
    let calls = Vec::from_iter(programs.iter().zip(inputs.iter().map(Vec::as_slice)));
    let results = run_all_on_host(&calls).into_iter().zip(cases.iter().zip(&inputs));
    let checks = results
        .map(|(found, (case, inputs))| case.check(inputs, &found.map_err(|e| e.to_string())?));
    assert_all_pass(cases, checks.collect());
}

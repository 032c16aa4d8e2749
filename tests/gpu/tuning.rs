//! Tuning, which also runs every candidate of each kernel and checks its output.

use std::path::Path;
use std::time::Duration;

use graphshot::{Device, Model, Options, Precision, Tuning};
use graphshot_ir::{Bindings, text};

use crate::exact::native_arch;
use crate::support::attention::attention;
use crate::support::products::{convolution, large_product};
use crate::support::rng::Rng;

#[test]
#[ignore = "needs a GPU"]
fn every_candidate_agrees_and_the_file_rebuilds_the_plan() {
    let options = Options::new().precision(Precision::F16).targets(&[native_arch()]);
    let programs = [convolution, large_product, attention];
    for (seed, program) in (0..3).flat_map(|seed| programs.map(|program| (seed, program))) {
        let source = program(&mut Rng::new(seed));
        let graph = text::parse(&source, Path::new("case.gsir"), &Bindings::default()).unwrap();
        let mut model = Model::from_graph(graph.clone(), &options).unwrap();
        let tuned = model.tune(&Device::new(0).unwrap(), Duration::from_secs(600));
        let file = tuned.unwrap_or_else(|error| panic!("{error}\n{source}")).to_string();

        let again = options.clone().tuning(file.parse::<Tuning>().unwrap());
        let rebuilt = Model::from_graph(graph, &again).unwrap().compile().unwrap();
        assert!(rebuilt.to_bytes() == model.compile().unwrap().to_bytes(), "{file}");
    }
}

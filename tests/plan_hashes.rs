//! Proves that a change to the compiler changes no plan.
//!
//! It writes a hash of each of some thousand plans to the file that `GRAPHSHOT_HASHES` names. Run it
//! before and after the change, and compare the two files. `GRAPHSHOT_MODELS` names a folder of ONNX
//! files to add, such as `bench/models.py` writes.

mod support;

use std::path::{Path, PathBuf};
use std::{env, fs};

use graphshot_compiler::{Model, Options, Precision, Program};
use graphshot_ir::{Bindings, text};
use rayon::prelude::*;
use support::random_graph::Case;
use support::rng::Rng;
use support::{attention, layers, products};
use xxhash_rust::xxh3::Xxh3;

const TARGETS: [&str; 2] = ["sm_90a", "sm_80"];
const PRECISIONS: [Precision; 4] =
    [Precision::F16, Precision::F32, Precision::BF16, Precision::TF32];
const RANDOM_PROGRAMS: u64 = 400;
const PROGRAMS_OF_A_KIND: u64 = 16;

type Generator = fn(&mut Rng) -> String;

const KINDS: [(&str, Generator); 7] = [
    ("convolution", products::convolution),
    ("matrix_product", products::matrix_product),
    ("large_product", products::large_product),
    ("halo", |rng| products::unstrided_convolution(rng, 4000)),
    ("residual", |rng| products::residual_blocks(rng, 22_000)),
    ("attention", attention::attention),
    ("chain", |rng| layers::chain(rng, 60)),
];

enum Subject {
    File(PathBuf),
    Random(u64),
    OfKind(&'static str, Generator, u64),
}

/// A plan's bytes follow from these: NVRTC gives the same code for the same text.
fn hash(program: &Program) -> u128 {
    let mut hasher = Xxh3::new();
    hasher.update(&serde_json::to_vec(&program.variants).unwrap());
    program.sources.iter().for_each(|source| hasher.update(source.text.as_bytes()));
    hasher.update(&program.constants);
    hasher.digest128()
}

fn files(folder: &Path, extension: &str) -> Vec<Subject> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut paths =
        Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|e| e == extension)));
    paths.sort();
    paths.into_iter().map(Subject::File).collect()
}

/// With the largest size up to 16 that suits an example's symbolic dimensions, if it has any.
fn load(path: &Path, options: &Options) -> Model {
    let bind = |size| {
        let bound = move |dims: &[&str]| {
            dims.iter().fold(options.clone(), |all, dim| all.dim(dim, &[size]))
        };
        [&[][..], &["N"], &["T"], &["N", "K"], &["N", "T"]].map(bound)
    };
    let mut models = (1..=16).rev().flat_map(bind).map(|options| Model::load(path, &options));
    models.find_map(Result::ok).unwrap_or_else(|| panic!("{} does not load", path.display()))
}

impl Subject {
    fn line(&self, target: &str) -> String {
        let options = Options::new().targets(&[target.parse().unwrap()]);
        let precision = |seed: u64| PRECISIONS[seed as usize % PRECISIONS.len()];
        let (name, model) = match self {
            Self::File(path) => {
                (path.display().to_string(), load(path, &options.precision(Precision::F16)))
            }
            &Self::Random(seed) => {
                let options = options.precision(precision(seed)).optimize(seed % 9 > 0);
                let model = Model::from_graph(Case::random(seed).graph, &options);
                (format!("random {seed}"), model.unwrap())
            }
            &Self::OfKind(kind, generate, seed) => {
                let source = generate(&mut Rng::new(seed));
                let graph = text::parse(&source, "case.gsir".as_ref(), &Bindings::default());
                let model = Model::from_graph(graph.unwrap(), &options.precision(precision(seed)));
                (format!("{kind} {seed}"), model.unwrap())
            }
        };
        format!("{:032x} {target} {name}\n", hash(&model.generate().unwrap()))
    }
}

#[test]
#[ignore = "it is a tool, and needs GRAPHSHOT_HASHES"]
fn write_the_hashes_of_many_plans() {
    let mut subjects = files("examples".as_ref(), "gsir");
    let needs_download =
        |path: &Path| path.ends_with("resnet18.gsir") || path.ends_with("greedy.gsir");
    subjects.retain(|subject| !matches!(subject, Subject::File(path) if needs_download(path)));
    if let Some(folder) = env::var_os("GRAPHSHOT_MODELS") {
        subjects.extend(files(folder.as_ref(), "onnx"));
    }
    subjects.extend((0..RANDOM_PROGRAMS).map(Subject::Random));
    for (kind, generate) in KINDS {
        subjects.extend((0..PROGRAMS_OF_A_KIND).map(|seed| Subject::OfKind(kind, generate, seed)));
    }
    let lines = subjects.par_iter().flat_map(|subject| TARGETS.map(|target| subject.line(target)));
    let file = env::var_os("GRAPHSHOT_HASHES").expect("GRAPHSHOT_HASHES names the file to write");
    fs::write(file, lines.collect::<String>()).unwrap();
}

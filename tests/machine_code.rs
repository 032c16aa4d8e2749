//! What NVRTC makes of generated kernels, for each kind of target.

mod support;

use std::path::Path;

use graphshot::{Model, Options, Precision};
use graphshot_compiler::Source;
use graphshot_compiler::nvrtc::{Job, inspect_kernel};
use graphshot_ir::{Bindings, text};
use rayon::prelude::*;
use support::products::{convolution, matrix_product};
use support::rng::Rng;

const PRECISIONS: [Precision; 3] = [Precision::F16, Precision::BF16, Precision::TF32];

fn kernels(source: &str, precision: Precision, arch: &str) -> Vec<Source> {
    let graph = text::parse(source, Path::new("case.gsir"), &Bindings::default()).unwrap();
    let options = Options::new().precision(precision).targets(&[arch.parse().unwrap()]);
    Model::from_graph(graph, &options).unwrap().generate().unwrap().sources
}

fn objection(kernel: &Source) -> Option<String> {
    let target = kernel.arch.to_string();
    let job = Job { target: &target, entry: &kernel.entry, source: &kernel.text, keep_ptx: false };
    let report = inspect_kernel(&job).unwrap();
    let objections = [
        (report.spill_bytes > 0, "it spills registers"),
        (report.log.contains("Performance Loss"), "the assembler serializes it"),
        // Such a load may move above the wait for the earlier kernels.
        (report.ptx.contains("ld.global.nc"), "it reads through the non-coherent cache"),
        (report.ptx.contains("trap;"), "it traps"),
    ];
    let (_, why) = objections.iter().find(|objection| objection.0)?;
    Some(format!("{} for {target}: {why}\n{}", kernel.entry, report.log))
}

fn check_products(arch: &str, seeds: u64) {
    let programs = (0..seeds).flat_map(|seed| [convolution, matrix_product].map(|p| (seed, p)));
    let last_kernel = |(seed, program): (u64, fn(&mut Rng) -> String)| {
        let source = program(&mut Rng::new(seed));
        let last = kernels(&source, PRECISIONS[seed as usize % 3], arch).pop().unwrap();
        assert!(last.entry.starts_with("tensor_core"), "{} ends {source}", last.entry);
        last
    };
    let kernels: Vec<_> = programs.map(last_kernel).collect();
    let objections: Vec<_> = kernels.par_iter().filter_map(objection).collect();
    assert!(objections.is_empty(), "{}", objections.join("\n"));
}

#[test]
fn products_on_hopper_use_tensor_cores_and_compile_cleanly() {
    check_products("sm_90a", 45);
}

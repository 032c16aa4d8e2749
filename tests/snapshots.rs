//! The stages, scheduled graphs and generated CUDA of the examples. `cargo insta review` updates them.

use graphshot::{Model, Options, Precision};
use graphshot_compiler::Stage;
use graphshot_ir::{Bindings, text};

#[test]
fn the_examples_compile_as_they_did() {
    let cases = [
        ("block", "sm_90a", Precision::F16, Options::new().dim("N", &[1])),
        ("diamond", "sm_80", Precision::F32, Options::new()),
        ("attention", "sm_80", Precision::F16, Options::new()),
    ];
    for (name, arch, precision, options) in cases {
        let options = options.precision(precision).targets(&[arch.parse().unwrap()]);
        let path = format!("{}/examples/{name}.gsir", env!("CARGO_MANIFEST_DIR"));
        let program = Model::load(path, &options).unwrap().generate().unwrap();
        // What comes before a kernel is the text of the `.cuh` files.
        let kernels =
            program.sources.iter().map(|x| &x.text[x.text.rfind("extern \"C\"").unwrap()..]);
        let kernels = kernels.collect::<Vec<_>>().join("\n");
        assert_snapshot(&format!("{name}.graph"), &program.listing());
        assert_snapshot(&format!("{name}.cuda"), &kernels);
    }
}

#[test]
fn the_stages_are_listed_as_they_were() {
    for (name, options) in
        [("block", Options::new().dim("N", &[1])), ("early_exit", Options::new())]
    {
        let options = options.precision(Precision::F16).targets(&["sm_90a".parse().unwrap()]);
        let path = format!("{}/examples/{name}.gsir", env!("CARGO_MANIFEST_DIR"));
        let model = Model::load(path, &options).unwrap();
        let stages = [Stage::Prepared, Stage::Fused, Stage::Layout, Stage::Kernels];
        let listing = |stage| format!("## {stage:?}\n{}\n", model.listing(stage).unwrap());
        assert_snapshot(&format!("{name}.stages"), &stages.map(listing).join("\n"));
    }
}

#[test]
fn the_manual_shows_what_its_program_becomes() {
    let manual = include_str!("../docs/architecture.md");
    let (source, _) = manual.split_once("```gsir\n").unwrap().1.split_once("```").unwrap();
    let graph = text::parse(source, "layer.gsir".as_ref(), &Bindings::default()).unwrap();
    let options = Options::new().precision(Precision::F16).targets(&["sm_90a".parse().unwrap()]);
    let model = Model::from_graph(graph, &options).unwrap();
    let stages = [Stage::Fused, Stage::Layout, Stage::Kernels].map(|x| model.listing(x).unwrap());
    let ends = [format!("{:#}", model.optimized()[0]), model.generate().unwrap().listing()];
    for listing in stages.iter().chain(&ends) {
        assert!(
            manual.contains(listing.trim_end()),
            "docs/architecture.md should show:\n{listing}"
        );
    }
}

fn assert_snapshot(name: &str, text: &str) {
    insta::with_settings!({
        snapshot_path => "../snapshots",
        prepend_module_to_snapshot => false,
        omit_expression => true,
    }, {
        insta::assert_snapshot!(name, text);
    });
}

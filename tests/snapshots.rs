//! The scheduled graphs and the generated CUDA of the examples. `cargo insta review` updates them.

use graphshot::{Model, Options, Precision};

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
            program.sources.iter().map(|own| &own.text[own.text.rfind("extern \"C\"").unwrap()..]);
        let kernels = kernels.collect::<Vec<_>>().join("\n");
        insta::with_settings!({
            snapshot_path => "../snapshots",
            prepend_module_to_snapshot => false,
            omit_expression => true,
        }, {
            insta::assert_snapshot!(format!("{name}.graph"), program.listing());
            insta::assert_snapshot!(format!("{name}.cuda"), kernels);
        });
    }
}

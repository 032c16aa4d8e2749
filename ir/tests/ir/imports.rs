//! Programs of several files.

use std::fs;

use graphshot_ir::interpret::run;
use graphshot_ir::text::{self, ParseError};
use graphshot_ir::{Bindings, Graph, Tensor};

/// The first file is the program.
fn load(files: &[(&str, &str)]) -> Result<Graph, ParseError> {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("lib")).unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    text::parse(files[0].1, &folder.path().join(files[0].0), &Bindings::default())
}

const MAIN: (&str, &str) = ("main.gsir", "import \"a.gsir\"\ngraph g(x: f32[2]) -> (y = f(x)) {}");

#[test]
fn a_file_gives_its_functions_and_constants_once() {
    let graph = load(&[
        (
            "main.gsir",
            r#"import "lib/a.gsir" import "./lib/b.gsir" graph g(x: f32[K]) -> (y = f(x)) {}"#,
        ),
        (
            "lib/a.gsir",
            "\u{feff}import \"b.gsir\" fn f(x) -> (y = K * x) {} graph own() -> () {} # end",
        ),
        ("lib/b.gsir", "K = 2"),
    ]);
    let outputs = run(&graph.unwrap(), &[Tensor::vector(vec![1f32, 3.0])]).unwrap();
    assert_eq!(outputs[0].to_f64(), [2.0, 6.0]);
}

#[test]
fn a_fault_is_shown_in_its_own_file() {
    let error = load(&[MAIN, ("a.gsir", "\n\nfn f(x) -> (y = x[5]) {}")]).unwrap_err();
    assert_eq!(error.position(), (3, 19));
    let shown = error.to_string();
    assert!(shown.contains("a.gsir:3:19") && shown.contains("main.gsir:2:28"), "{shown}");
    assert_eq!(load(&[MAIN, ("a.gsir", "K =")]).unwrap_err().position(), (1, 4));
}

#[test]
fn a_faulty_import_is_refused_with_its_reason() {
    for (imported, expected) in [
        (r#"import "a.gsir""#, "it imports itself"),
        (r#"import "main.gsir""#, "it imports itself"),
        (r#"import "b.gsir""#, "cannot import b.gsir: No such file"),
        (r#"import "lib""#, "directory"),
        (r#"import "../a.gsir""#, "outside the model's folder"),
        (r#"weights "w.npz""#, "no `weights` line"),
        ("K = 1  K = 2", "another constant is named `K`"),
    ] {
        let error = load(&[MAIN, ("a.gsir", imported)]).unwrap_err();
        assert!(error.message().contains(expected), "{error}");
    }
    let chain = Vec::from_iter((0..200).map(|n| (format!("{n}"), format!("import \"{}\"", n + 1))));
    let error = load(&Vec::from_iter(chain.iter().map(|(name, text)| (&**name, &**text))));
    assert!(error.unwrap_err().message().contains("at most 128 files"));
}

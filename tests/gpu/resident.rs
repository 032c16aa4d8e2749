//! Counted loops as one kernel and as many, and the tools that look inside bodies.

use serde_json::Value;

use crate::card::{native_arch, portable_arch};
use crate::exact::check_all_compiled;
use crate::runtime::command;
use crate::support::exact::Case;
use crate::support::loops::{cases, long, model, resident, solver, transforms};

fn sweep(cases: &[Case], is_resident: bool) {
    let compile = |case: &Case| model(case, is_resident).compile();
    check_all_compiled(cases, |case| compile(case).map_err(|error| error.to_string()));
}

#[test]
#[ignore = "needs a GPU"]
fn resident_loops_on_this_gpu() {
    sweep(&[resident(0..12, native_arch()), transforms(0..10, native_arch())].concat(), true);
}

#[test]
#[ignore = "needs a GPU"]
fn resident_loops_on_the_portable_path() {
    sweep(&resident(16..19, portable_arch()), true);
}

#[test]
#[ignore = "needs a GPU"]
fn counted_loops_of_many_kernels() {
    let arch = native_arch();
    sweep(
        &[resident(20..23, arch), cases(long, 0..4, arch), cases(solver, 0..8, arch)].concat(),
        false,
    );
}

#[test]
#[ignore = "needs a GPU"]
fn the_command_looks_inside_bodies() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("nested.gsir");
    let source = "graph g(x: f32[512, 512]) -> (x) {
      for t in 0..3 {
        square = tanh(x @ x / 16)
        x = square @ square / 16
        if t == 1 { cube = x @ x / 16  x = cube @ x / 16 }
      }
    }";
    std::fs::write(&path, source).unwrap();
    let path = path.display();
    let verdict = command(0, &format!("verify {path} --device cuda:0 --values"));
    assert!(verdict.contains("`square in x`") && verdict.contains("`cube in x`"), "{verdict}");
    assert!(verdict.contains("no stored value diverges"), "{verdict}");

    let profile: Value =
        command(0, &format!("profile {path} --json --seconds 0.05")).parse().unwrap();
    let first_body = |nodes: &Value| {
        let mut bodies = nodes.as_array().unwrap().iter().filter_map(|node| node["bodies"].get(0));
        bodies.next().unwrap_or_else(|| panic!("{profile}")).clone()
    };
    let side = first_body(&first_body(&profile["nodes"]));
    let time: f64 = side.as_array().unwrap().iter().map(|node| node["us"].as_f64().unwrap()).sum();
    assert!(time > 0.0 && side.to_string().contains("cube"), "{profile}");
}

//! A model's names stay text, and its paths stay in its folder.

use std::fs;

use graphshot::Tensor;
use graphshot_ir::files;

use crate::desk::{Desk, assert_says};

fn named(name: &str) -> String {
    format!(
        "graph `{name}`(`{name}`: f32[4], at: i64[1]) -> (`{name}y`) {{
           `{name}y` = gather(`{name}`, at, 0)
           while sum(`{name}y`) < 9 {{ `{name}y` = `{name}y` + 1 }}
         }}"
    )
}

#[test]
fn no_name_reaches_the_kernels_or_the_plan_s_path() {
    let desk = Desk::new();
    let kernels = ["plain", r#"../*/ \u{a}#error \\"#].map(|name| {
        desk.write("a.gsir", named(name));
        desk.run(0, "compile a.gsir --arch sm_80 --emit cuda").out
    });
    assert_eq!(kernels[0], kernels[1]);
    assert_says(&desk.run(0, "compile a.gsir --arch sm_80").out, &["wrote a.shot"]);
}

#[test]
fn a_name_is_one_string_in_dot() {
    let desk = Desk::new();
    desk.write("a.gsir", named(r#"é\"]; \\N&lt;\u{0}\u{a}"#));
    let dot = desk.run(0, "compile a.gsir --arch sm_80 --emit dot").out;
    assert_says(&dot, &[r#"\né\"]; \\N&amp;lt;\\u{0}\ny"];"#]);
}

#[test]
fn a_name_that_a_file_of_tensors_would_misread_is_refused() {
    let desk = Desk::new();
    for (name, refuses, takes) in [
        ("../y", "y.npz", "y.safetensors"),
        ("y\0z", "y.npz", "y.safetensors"),
        ("__metadata__", "y.safetensors", "y.npz"),
    ] {
        desk.write("a.gsir", format!("graph g() -> (`{name}` = 1) {{}}"));
        let run = |status, file| desk.run(status, &format!("run a.gsir --outputs {file}"));
        assert_says(&run(2, refuses).err, &[&takes[1..]]);
        run(0, takes);
        assert_eq!(files::read(&desk.path(takes)).unwrap()[0].0, name);
    }
}

#[test]
fn a_program_reads_nothing_outside_its_folder() {
    let desk = Desk::new();
    fs::create_dir_all(desk.path("model/data")).unwrap();
    desk.save("w.npy", "w", Tensor::scalar(1f32));
    let absolute = desk.path("w.npy");
    for path in ["../w.npy", "data/../../w.npy", absolute.to_str().unwrap()] {
        for call in ["weight(\"w\", file = PATH)", "entries(sparse(PATH))", "onnx(PATH)"] {
            let call = call.replace("PATH", &format!("{path:?}"));
            desk.write("model/a.gsir", format!("graph g() -> (y = {call}) {{}}"));
            desk.fails(2, "run model/a.gsir", &["outside the model's folder"]);
        }
    }

    std::os::unix::fs::symlink(absolute, desk.path("model/data/w.npy")).unwrap();
    desk.write("model/a.gsir", r#"weights "data/w.npy" graph g() -> (y = weight("w")) {}"#);
    desk.write("model/b.gsir", desk.run(0, "compile model/data/../a.gsir --emit ir").out);
    assert_eq!(desk.run(0, "run model/b.gsir").out, "y: f32[] = [1.0]\n");
}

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

#[test]
fn no_control_character_of_a_name_reaches_the_terminal() {
    let desk = Desk::new();
    let name = "a\u{1b}[2J\u{7}\r\u{7f}\u{9b}\u{202e}";
    let spelled = name.replace('\r', r"\u{d}");
    desk.write("a.gsir", named(&spelled));
    desk.write("broken.gsir", named(&spelled).replace("+ 1", &format!("+ `{spelled}z`")));
    desk.save("at.npy", "", Tensor::vector(vec![9i64]));
    desk.save("x.npy", "", Tensor::vector(vec![0f32; 4]));
    let out_of_range = format!("run a.gsir --input at=at.npy --input {name}=x.npy");
    for (status, line) in [
        (0, "compile a.gsir --arch sm_80"),
        (0, "compile a.gsir --emit ir"),
        (0, "compile a.gsir --arch sm_80 --emit graph"),
        (0, "compile a.gsir --arch sm_80 --emit dot"),
        (0, "inspect a.gsir"),
        (0, "inspect a.shot"),
        (0, "run a.gsir"),
        (0, "verify a.gsir --values"),
        (2, "run a.gsir --input at=at.npy"),
        (2, "inspect broken.gsir"),
        (2, &out_of_range),
    ] {
        let said = desk.run(status, line);
        let text = said.out + &said.err;
        assert!(!text.contains(|c| name[1..].contains(c) && !"[2J".contains(c)), "{text:?}");
        assert_says(&text, &[r"u{1b}[2J"]);
    }

    let json = desk.run(0, "inspect a.shot --json").out;
    assert!(json.is_ascii() && !json.contains('\u{7f}'), "{json:?}");
    let json: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!(json["inputs"][0]["name"], name);
}

#[test]
fn a_name_cannot_add_a_line_to_a_result_or_a_notice() {
    let desk = Desk::new();
    desk.write("a.gsir", named(r"a\u{a}b"));
    let said = desk.run(0, "run a.gsir --device cpu");
    assert_eq!([said.out, said.err].map(|text| text.lines().count()), [1, 1]);
}

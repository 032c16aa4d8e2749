//! Files as people save them.

use std::fs;

use graphshot_ir::files;

use crate::desk::{AFFINE, Desk, matrix};

#[test]
fn an_editor_and_a_file_s_name_change_nothing() {
    let desk = Desk::new();
    let compile = |model: &str, plan: &str| {
        desk.run(0, &format!("compile {model} --dim N=1 --arch sm_80 -o {plan}"));
        desk.read(plan)
    };
    let plain = compile("affine.gsir", "affine.shot");
    fs::create_dir(desk.path("模型")).unwrap();
    for ending in ["\r\n", "\r"] {
        let text = format!("\u{feff}# Größe\n{AFFINE}").replace('\n', ending).replace(' ', "\t");
        desk.write("模型/É.GSIR", text);
        assert!(compile("模型/É.GSIR", "模型/É.SHOT") == plain);
    }

    desk.save("模型/É.NPY", "", matrix(&[1.0, 2.0]));
    desk.run(0, "run 模型/É.GSIR --dim N=1 --input 模型/É.NPY --outputs Y.NPZ");
    assert_eq!(files::read(&desk.path("Y.NPZ")).unwrap()[0].1, matrix(&[3.0, 5.0]));
}

#[test]
fn text_that_cannot_be_read_says_why() {
    let desk = Desk::new();
    let wide = format!("\u{feff}{AFFINE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (contents, why) in [(wide, "UTF-16"), (b"\n# caf\xe9".to_vec(), "line 2 is not UTF-8")] {
        desk.write("a.gsir", contents);
        desk.fails(2, "inspect a.gsir", &["a.gsir", why]);
        desk.fails(2, "inspect affine.gsir --tuning a.gsir", &["a.gsir", why]);
    }
    desk.write("a.gsir", AFFINE.replace("doubled", "größer"));
    desk.fails(2, "inspect a.gsir", &["'ö'", "backticks"]);
}

#[test]
fn every_reader_knows_a_failed_download() {
    let desk = Desk::new();
    desk.write("links.gsir", r#"graph g() -> (y = entries(sparse("a.txt"))) {}"#);
    let readers = [
        ("a.onnx", "inspect a.onnx"),
        ("a.gsir", "inspect a.gsir"),
        ("A.SHOT", "inspect A.SHOT"),
        ("a.tuning", "inspect affine.gsir --tuning a.tuning"),
        ("a.npy", "run affine.gsir --dim N=1 --input a.npy"),
        ("a.npz", "run affine.gsir --dim N=1 --inputs a.npz"),
        ("a.safetensors", "run affine.gsir --dim N=1 --inputs a.safetensors"),
        ("a.txt", "inspect links.gsir"),
    ];
    for (contents, what) in [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        ("\n<!DOCTYPE html>\n<html>", "a web page"),
    ] {
        for (file, line) in readers {
            desk.write(file, contents);
            desk.fails(2, line, &[file, what]);
        }
    }
    desk.write("model.pt", b"PK\x03\x04");
    desk.fails(2, "inspect model.pt", &["torch.onnx.export"]);
}

#[test]
fn an_edge_list_s_dropped_weights_are_announced_once() {
    let desk = Desk::new();
    desk.write("a.csv", "weight,target,source\n0.5,1,0\n");
    let products = r#"y = sparse_matmul(sparse("a.csv"), x), z = entries(sparse("a.csv"))"#;
    desk.write("a.gsir", format!("graph g(x: f64[2], unused: f32[N]) -> ({products}) {{}}"));
    for verb in ["inspect", "run", "verify", "run --derivative x"] {
        let said = desk.run(0, &format!("{verb} a.gsir --dim N=1,2"));
        assert_eq!(said.err.matches("a.csv: column `weight` is ignored").count(), 1, "{verb}");
    }
}

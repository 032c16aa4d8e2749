//! Where a file keeps its weights, and how it declares its inputs.

use super::*;

fn plus_weight(weight: proto::Tensor) -> Model {
    Model::new("y", &["y = Add(x, w)"]).input("x", F32, &["2"]).weight(weight)
}

fn external(location: &str, offset: &str) -> proto::Tensor {
    let entry = |(key, value): (&str, &str)| proto::Entry { key: key.into(), value: value.into() };
    let external = [("location", location), ("offset", offset)].map(entry).into();
    proto::Tensor { external, is_external: true, ..floats("w", &[2], &[]) }
}

/// The floats 10 and 20, at an offset of 3.
fn data() -> Vec<u8> {
    [&[0; 3][..], &10f32.to_le_bytes(), &20f32.to_le_bytes()].concat()
}

#[test]
fn external_data_may_be_unaligned() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("w.data"), data()).unwrap();
    let graph = plus_weight(external("w.data", "3")).import_in(folder.path()).unwrap();
    assert_eq!(run(&graph, &[1.0, 2.0]), [11.0, 22.0]);
}

#[cfg(unix)]
#[test]
fn external_data_is_found_beside_a_link() {
    let [blobs, snapshot] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let model = plus_weight(external("w.data", "3")).bytes();
    for (link, blob, bytes) in [("model.onnx", "1", model), ("w.data", "2", data())] {
        fs::write(blobs.path().join(blob), bytes).unwrap();
        std::os::unix::fs::symlink(blobs.path().join(blob), snapshot.path().join(link)).unwrap();
    }
    let graph = import(&snapshot.path().join("model.onnx"), &Bindings::default(), &[]).unwrap();
    assert_eq!(run(&graph, &[1.0, 2.0]), [11.0, 22.0]);
}

#[test]
fn bad_external_data_is_refused() {
    let outer = tempfile::tempdir().unwrap();
    let (folder, outside) = (outer.path().join("model"), outer.path().join("w.data"));
    fs::create_dir(&folder).unwrap();
    fs::write(&outside, data()).unwrap();
    fs::write(folder.join("w.data"), data()).unwrap();
    fs::write(folder.join("lfs.data"), "version https://git-lfs.github.com/spec/v1").unwrap();
    for (location, offset, reason) in [
        ("../w.data", "3", "outside the model's folder"),
        (outside.to_str().unwrap(), "3", "outside the model's folder"),
        ("gone.data", "3", "Keep that file with the model"),
        ("lfs.data", "3", "Git LFS pointer"),
        ("w.data", "4", "has only 11"),
        ("w.data", "-1", "is not a size"),
    ] {
        let error = plus_weight(external(location, offset)).import_in(&folder).unwrap_err();
        assert_says(&error.to_string(), &["make_y", "weight w", reason]);
    }
}

#[test]
fn a_weight_that_is_listed_as_an_input_is_still_a_weight() {
    let model = plus_weight(floats("w", &[2], &[10.0, 20.0])).input("w", F32, &["2"]);
    assert_eq!(run(&model.import().unwrap(), &[1.0, 2.0]), [11.0, 22.0]);
}

#[test]
fn a_weight_of_the_wrong_size_is_named() {
    assert_says(&plus_weight(floats("w", &[2], &[1.0])).refusal(), &["weight w", "invalid"]);
}

#[test]
fn a_symbolic_size_reaches_the_shapes_computed_from_it() {
    let lines =
        ["s = Shape(x)", "n = Gather(s, first)", "t = Concat(rest, n)", "y = Reshape(x, t)"];
    let model = Model::new("y", &lines).input("x", F32, &["N", "6"]);
    let model = model.weight(ints("first", &[0])).weight(ints("rest", &[-1]));
    let bytes = model.attribute(2, attribute("axis", AttributeKind::Int)).bytes();
    let unbound = import_bytes(&bytes, &Bindings::default(), &[]).unwrap_err();
    assert_says(&unbound.to_string(), &["--dim N=1"]);

    let bindings = Bindings { dims: [("N".into(), 4)].into(), ..Bindings::default() };
    let graph = import_bytes(&bytes, &bindings, &[]).unwrap();
    assert_eq!(graph.shape(graph.outputs()[0].value), [6, 4]);
    assert_eq!(graph.nodes().len(), 1, "the shape's own nodes are gone");
}

#[test]
fn other_files_are_refused() {
    let model = plus_weight(floats("w", &[2], &[10.0, 20.0])).bytes();
    for (bytes, reason) in [
        (&b""[..], "holds no graph"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (&model[..model.len() / 2], "cut short"),
    ] {
        let error = import_bytes(bytes, &Bindings::default(), &[]).unwrap_err();
        assert_says(&error.to_string(), &[reason]);
    }
    assert_says(&Model { opset: 30, ..Model::new("y", &[]) }.refusal(), &["opset 30", "1 to"]);
}

#[test]
fn no_damaged_byte_causes_a_panic() {
    let lines = ["c = Conv(x, w)", "p = Pad(c, pads)", "y = Reshape(p, shape)"];
    let strides = Attribute { ints: vec![2], ..attribute("strides", AttributeKind::Ints) };
    let model = Model::new("y", &lines).input("x", F32, &["1", "1", "8"]).attribute(0, strides);
    let model = model.weight(floats("w", &[1, 1, 2], &[1.0, 2.0])).weight(ints("shape", &[2, -1]));
    let whole = model.weight(ints("pads", &[0, 0, -1, 0, 0, 3])).bytes();
    let imports = |bytes: &[u8]| import_bytes(bytes, &Bindings::default(), &[]).is_ok();
    assert!(imports(&whole));
    let mut refused = 0;
    for (at, byte) in (0..whole.len()).flat_map(|at| [0, 1, 0x7f, 0xff].map(|byte| (at, byte))) {
        refused += usize::from(!imports(&[&whole[..at], &[byte], &whole[at + 1..]].concat()));
    }
    assert!(refused > whole.len());
}

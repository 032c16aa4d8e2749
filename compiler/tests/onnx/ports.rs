//! Inputs that are fixed, sized by a formula or added for a seed, and outputs that are sequences.

use graphshot_compiler::Options;

use super::*;

const BOOL: i32 = 9;
const U64: i32 = 13;

fn load(model: Model, options: Options) -> Result<Graph, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, model.bytes()).unwrap();
    let loaded = graphshot_compiler::Model::load(file.path(), &options);
    Ok(loaded.map_err(|error| error.to_string())?.graphs()[0].clone())
}

fn port_names(ports: &[graphshot_ir::Port]) -> String {
    Vec::from_iter(ports.iter().map(|port| &*port.name)).join(", ")
}

/// Like a decoder whose first call and later calls were merged into one file.
fn merged() -> Model {
    let side = |name, line| {
        let graph = Some(Model::new("out", &[line]).graph);
        Attribute { graph, ..attribute(name, AttributeKind::Graph) }
    };
    let model = Model::new("y", &["y = If(use_cache)"]).input("x", F32, &["2"]);
    let model = model.input("use_cache", BOOL, &["1"]).input("times", I64, &["1"]);
    let model = model.attribute(0, side("then_branch", "out = Tile(x, times)"));
    model.attribute(0, side("else_branch", "out = Neg(x)"))
}

#[test]
fn a_set_input_settles_a_branch_or_a_shape() {
    let twice = Options::new().set("times", &[2.0]);
    assert_says(&load(merged(), Options::new()).unwrap_err(), &["--bound out=N", "--set"]);
    assert!(load(merged(), twice.clone()).unwrap().counts().counts_output("y"));
    for (flag, expected) in [(1.0, &[1.0, 2.0, 1.0, 2.0][..]), (0.0, &[-1.0, -2.0])] {
        let graph = load(merged(), twice.clone().set("use_cache", &[flag])).unwrap();
        assert_eq!(port_names(graph.inputs()), "x");
        assert_eq!(run(&graph, &[1.0, 2.0]), expected);
    }
}

#[test]
fn a_set_value_must_fit_its_input() {
    let refusals: [(_, &[f64], _); 8] = [
        ("cache", &[1.0], "no such input; it has x, use_cache, times"),
        ("use_cache", &[2.0], "2 is not a value of bool"),
        ("times", &[1.5], "1.5 is not a value of i64"),
        ("times", &[1e17], "under 2^53"),
        ("x", &[1.0, 1e39], "is not a value of f32"),
        ("x", &[1.0, 2.0, 3.0], "3 numbers do not fill f32[2]"),
        ("x", &[], "0 numbers"),
        ("random_seed", &[1.0], "draws no random numbers"),
    ];
    for (input, elements, reason) in refusals {
        let options = Options::new().set("use_cache", &[0.0]).set(input, elements);
        assert_says(&load(merged(), options).unwrap_err(), &[&format!("--set {input}: "), reason]);
    }
    let unsigned = Model::new("y", &["y = Add(x, x)"]).input("x", U64, &["1"]);
    assert_says(
        &load(unsigned, Options::new().set("x", &[1e17])).unwrap_err(),
        &["u64 under 2^53"],
    );
    let graph = Model::new("y", &["y = Neg(x)"]).input("x", F32, &["2"]).import().unwrap();
    let error = graphshot_compiler::Model::from_graph(graph, &Options::new().set("x", &[1.0]));
    assert_says(&error.err().unwrap().to_string(), &["--set x", "an ONNX model"]);
}

#[test]
fn a_dimension_that_is_a_formula_is_worked_out() {
    let extent = |formula: &str, dims: &[(&str, usize)]| {
        let model = Model::new("y", &["y = Neg(x)"]).input("x", F32, &[formula]);
        let options = dims.iter().fold(Options::new(), |o, &(name, size)| o.dim(name, &[size]));
        let graph = load(model.input("other", F32, &["past", "new"]), options)?;
        Ok::<_, String>(graph.shape(graph.inputs()[0].value)[0])
    };
    let dims = [("past", 9), ("new", 2)];
    for (formula, size) in
        [("past + 1", 10), ("past - new - 3", 4), ("1+past*new", 19), ("((past + 2)//new) / 5", 1)]
    {
        assert_eq!(extent(formula, &dims), Ok(size), "{formula}");
    }
    assert_eq!(extent("past + 1", &[dims[0], dims[1], ("past + 1", 11)]), Ok(11));
    assert_eq!(extent("2*half", &[dims[0], dims[1], ("half", 3)]), Ok(6));
    assert_says(&extent("past + new", &[]).unwrap_err(), &["`--dim past=1 --dim new=1`"]);
    for formula in ["new - past", "past / new", "past // 0", "(past + 1", "past + 1)", "past + x"] {
        assert_says(&extent(formula, &dims).unwrap_err(), &[&format!("`--dim '{formula}=1'`")]);
    }
}

fn noise() -> Model {
    Model::new("y", &["y = RandomNormalLike(x)"]).input("x", F32, &["8"])
}

#[test]
fn the_seed_alone_decides_the_random_numbers() {
    let (graph, x) = (noise().import().unwrap(), Tensor::vector(vec![0f32; 8]));
    assert_eq!([graph.inputs(), graph.outputs()].map(port_names), ["x, random_seed", "y"]);
    let draw =
        |graph, seed: i64| interpret::run(graph, &[x.clone(), Tensor::scalar(seed)]).unwrap();
    assert_eq!(draw(&graph, 5), draw(&graph, 5));
    assert_ne!(draw(&graph, 5), draw(&graph, 6));

    let fixed = load(noise(), Options::new().set("random_seed", &[5.0])).unwrap();
    assert_eq!(run(&fixed, &[0.0; 8]), draw(&graph, 5)[0].to_f64());
    let advancing = load(noise(), Options::new().state("random_seed", "next_random_seed")).unwrap();
    assert_eq!(advancing.states().len(), 1);
    assert_eq!(draw(&advancing, 5), [draw(&graph, 5).remove(0), Tensor::scalar(6i64)]);
    assert_says(&noise().input("random_seed", F32, &[]).refusal(), &["make_y", "Rename"]);
}

#[test]
fn a_sequence_is_an_output_for_each_of_its_tensors() {
    let split = |lines: &[&str], extent| {
        let model = Model::new("y", lines).input("x", F32, &[extent]);
        model.weight(ints("at", &[3]))
    };
    let graph = split(&["y = SplitToSequence(x)"], "3").import().unwrap();
    assert_eq!(port_names(graph.outputs()), "y.0, y.1, y.2");
    assert_says(&split(&["y = SplitToSequence(x)"], "0").refusal(), &["holds no tensor"]);
    assert_says(&split(&["y = Optional()"], "3").refusal(), &["holds no tensor"]);
    let parts = "s = SplitToSequence(x)";
    assert_says(&split(&[parts, "y = Neg(s)"], "3").refusal(), &["make_y", "s is a sequence"]);
    assert_says(&split(&[parts, "y = SequenceAt(s, at)"], "3").refusal(), &["no position 3"]);
    assert_says(&split(&["y = SplitToSequence(x)"], "9999999999").refusal(), &["at most 4096"]);
}

#[test]
fn old_forms_that_mean_something_else_are_refused() {
    let old = |line, opset| Model { opset, ..Model::new("y", &[line]).input("x", F32, &["2"]) };
    assert_says(&old("y = Dropout(x)", 6).refusal(), &["training mode"]);
    assert_says(&old("y = Tile(x, x, x)", 5).refusal(), &["before opset 6"]);
}

#[test]
fn a_uniform_number_stays_below_its_upper_bound() {
    const BF16: i64 = 16;
    let model = Model::new("y", &["y = RandomUniformLike(x)"]).input("x", F32, &["9000"]);
    let graph =
        load(with_ints(model, &[("dtype", BF16)]), Options::new().set("random_seed", &[1.0]));
    let drawn = run(&graph.unwrap(), &[0.0; 9000]);
    assert_eq!(drawn.into_iter().reduce(f64::max), Some(255.0 / 256.0));
}

#[test]
fn nodes_that_reuse_a_name_keep_their_order() {
    let model = Model::new("y", &["t = Neg(x)", "x = Relu(x)", "y = Add(t, x)"]);
    assert_eq!(run(&model.input("x", F32, &["2"]).import().unwrap(), &[-3.0, 2.0]), [3.0, 0.0]);
}

#[test]
fn empty_trips_count_toward_the_size_of_a_model() {
    let looping = |body: Model| {
        let body = body.input("trip", I64, &[]).input("go", BOOL, &[]).input("s", F32, &[]);
        Attribute { graph: Some(body.graph), ..attribute("body", AttributeKind::Graph) }
    };
    let inner = looping(Model::new("go, s", &[]));
    let outer = looping(Model::new("go, again", &["again = Loop(trips, , s)"]).attribute(0, inner));
    let lines =
        ["all = Loop(trips, , first)", "first = SequenceConstruct(x)", "y = SequenceLength(all)"];
    let model = Model::new("y", &lines).input("x", F32, &["1"]).attribute(0, outer);
    assert_says(&model.weight(ints("trips", &[4096])).refusal(), &["unfolds to over"]);
}

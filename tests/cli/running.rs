//! `run` and `verify`, on the interpreter.

use graphshot::{Plan, Tensor};
use graphshot_ir::files;

use crate::desk::{Desk, assert_says, matrix};

#[test]
fn a_state_starts_from_zeros_and_is_no_input_of_the_plan() {
    let desk = Desk::new();
    desk.write("add.gsir", "graph add(past: f32[N, 2], x: f32[1, 2]) -> (present = past + x) {}");
    desk.save("x.npy", "x", matrix(&[1.0, 2.0]));
    let model = "add.gsir --state past=present --dim N=1";
    let said = desk.run(0, &format!("run {model} --input x=x.npy"));
    assert_says(&said.out, &["past: f32[1, 2] = [1"]);
    let said = desk.run(0, &format!("run {model} --input x=x.npy --input past=x.npy"));
    assert_says(&said.out, &["past: f32[1, 2] = [2"]);

    desk.run(0, &format!("compile {model} --small-arena"));
    let plan = Plan::load(desk.path("add.shot")).unwrap();
    assert_eq!((plan.inputs().len(), plan.outputs().len(), plan.states().len()), (1, 0, 1));
    desk.fails(2, &format!("compile {model},2"), &["both f32[1, 2] and f32[2, 2]"]);
    desk.fails(2, &format!("compile {model} --scalar x"), &["--scalar x", "one element"]);
}

#[test]
fn run_falls_back_to_the_interpreter_and_picks_the_member_that_fits() {
    let desk = Desk::new();
    desk.save("in.npy", "", matrix(&[1.0, -2.0, 0.5, 0.0]));
    desk.save("in.safetensors", "x", matrix(&[1.0, -2.0, 0.5, 0.0]));
    for inputs in ["--input x=in.npy", "--input in.npy", "--inputs in.safetensors"] {
        let said = desk.run(0, &format!("run affine.gsir --dim N=1,2 {inputs} --outputs out.npz"));
        assert_eq!(said.out, "y: f32[2, 2] = [3.0, 0.0, 2.0, 1.0]\n");
        assert_says(&said.err, &["interpreter"]);
        let saved = files::read(&desk.path("out.npz")).unwrap();
        assert_eq!(saved, [("y".into(), matrix(&[3.0, 0.0, 2.0, 1.0]))]);
    }
    let cut = desk.run(0, "run affine.gsir --dim N=2 --input in.npy --cut doubled --device cpu");
    assert_eq!((&*cut.out, &*cut.err), ("doubled: f32[2, 2] = [2.0, -4.0, 1.0, 0.0]\n", ""));
}

#[test]
fn random_inputs_are_announced_and_follow_the_seed() {
    let desk = Desk::new();
    let run = |seed| desk.run(0, &format!("run affine.gsir --dim N=4 --seed {seed}"));
    assert_says(&run(1).err, &["random", "seed 1"]);
    assert_eq!(run(1).out, run(1).out);
    assert_ne!(run(1).out, run(2).out);
}

#[test]
fn a_wrong_input_is_refused_with_the_way_out() {
    let desk = Desk::new();
    desk.save("x.npy", "", matrix(&[0.0; 6]));
    desk.save("wide.npy", "", Tensor::new(&[1, 2], vec![0f64; 2]).unwrap());
    desk.write("junk.npy", "junk");
    let fails =
        |flags, phrases| desk.fails(2, &format!("run affine.gsir --dim N=1,2 {flags}"), phrases);
    fails("--input x=x.npy", &["f32[3, 2]", "f32[1, 2]", "f32[2, 2]", "--dim"]);
    fails("--input x=wide.npy", &["f64[1, 2]", "astype(\"float32\")"]);
    fails("--input z=x.npy", &["no input `z`", "x: f32[1, 2]"]);
    fails("--input x=x.npy --input x=x.npy", &["twice"]);
    fails("--input x=junk.npy", &["junk.npy"]);
    fails("--inputs absent.npz", &["absent.npz"]);

    desk.write("sum.gsir", "graph sum(a: f32[3, 2], b: f32[3, 2]) -> (y) { y = a + b }");
    desk.fails(2, "run sum.gsir --input a=x.npy", &["--input b=FILE.npy"]);
    desk.fails(2, "run sum.gsir --input x.npy", &["--input NAME=x.npy"]);
}

#[test]
fn an_index_out_of_range_is_bad_input() {
    let desk = Desk::new();
    desk.write("pick.gsir", "graph pick(at: i64[1]) -> (y) { y = gather(iota(5), at, axis = 0) }");
    desk.save("at.npy", "", Tensor::vector(vec![5i64]));
    desk.fails(2, "run pick.gsir --input at.npy", &["index 5", "out of range"]);
}

#[test]
fn verify_compares_with_the_interpreter_or_with_a_file() {
    let desk = Desk::new();
    desk.save("x.npy", "", matrix(&[1.0, 1.5]));
    desk.save("right.npz", "y", matrix(&[3.0, 4.0]));
    desk.save("wrong.npy", "", matrix(&[3.0, 4.5]));
    desk.save("other.npz", "z", matrix(&[3.0, 4.0]));
    desk.save("long.npz", "y", matrix(&[3.0; 4]));
    let verify = |flags| format!("verify affine.gsir --dim N=1 --input x.npy {flags}");
    assert_says(&desk.run(0, &verify("--values")).out, &["agrees with the graph as written"]);
    assert_says(&desk.run(0, &verify("--expect right.npz")).out, &["agrees with right.npz"]);
    assert_says(&desk.run(1, &verify("--expect wrong.npy")).out, &["at [0, 1], 4.0 for 4.5"]);
    desk.run(0, &verify("--expect wrong.npy --tolerance 0.1"));
    desk.fails(2, &verify("--expect other.npz"), &["`z`", "y: f32[1, 2]"]);
    desk.fails(2, &verify("--expect long.npz"), &["f32[2, 2]", "f32[1, 2]"]);
}

#[test]
fn verify_names_the_first_value_that_diverges() {
    let desk = Desk::new();
    desk.write(
        "layers.gsir",
        "graph layers(x: f32[64, 64], counts: i32[64]) -> (y) {
           exact   = cumsum(counts, axis = 0)
           rounded = matmul(x, random(f32[64, 64], seed = 1))
           y       = matmul(rounded + cast(exact, f32), random(f32[64, 64], seed = 2))
         }",
    );
    desk.run(0, "verify layers.gsir --tolerance 1e-5");
    desk.run(0, "verify layers.gsir --precision f16");
    let said = desk.run(1, "verify layers.gsir --precision f16 --tolerance 1e-5 --values");
    assert_says(&said.out, &["i32[64]): equal", "the first value that diverges is `rounded`"]);
}

#[test]
fn verify_names_the_first_value_that_overflows_f16() {
    let desk = Desk::new();
    desk.write(
        "large.gsir",
        "graph g(x: f32[32, 32]) -> (y) {
           large = matmul(abs(x) + 16, full(f32[32, 32], 1024))
           y = matmul(large, full(f32[32, 8], 0.001))
         }",
    );
    let hint = ["overflows f16: `large`", "--keep-f32 y"];
    assert_says(&desk.run(1, "verify large.gsir --precision f16").out, &hint);
    desk.fails(2, "run large.gsir --precision f16", &hint);
    assert_says(&desk.run(0, "run large.gsir --precision f16 --no-overflow-check").out, &["inf"]);
    desk.run(0, "verify large.gsir --precision f16 --keep-f32 y");
}

#[test]
fn a_loop_reports_its_limit_and_can_be_differentiated() {
    let desk = Desk::new();
    desk.write(
        "grow.gsir",
        "graph grow(x: f64[]) -> (y) { y = x  while !(y > 9) limit 9 { y = y * x } }",
    );
    desk.save("x.npy", "x", Tensor::scalar(2f64));
    desk.run(0, "run grow.gsir --derivative x --input x.npy --outputs y.npz");
    let outputs = [("y".into(), Tensor::scalar(16f64)), ("d_y".into(), Tensor::scalar(32f64))];
    assert_eq!(files::read(&desk.path("y.npz")).unwrap(), outputs);
    desk.fails(2, "run grow.gsir --derivative z", &["--derivative z", "no input `z`"]);
    assert_says(
        &desk.run(0, "compile grow.gsir --arch sm_90a --emit graph").out,
        &["loop mul+gt+not"],
    );
    desk.run(0, "compile grow.gsir --arch sm_80,sm_90a");
    desk.run(0, "inspect grow.shot");

    desk.save("x.npy", "x", Tensor::scalar(f64::NAN));
    desk.fails(2, "run grow.gsir --input x.npy", &["y (while)", "limit of 9 trips"]);
    desk.fails(2, "run grow.gsir --input x.npy --check-finite", &["`x` is not finite"]);
}

#[test]
fn an_input_s_name_and_path_may_hold_equals_signs() {
    let desk = Desk::new();
    std::fs::create_dir(desk.path("lr=0.1")).unwrap();
    for file in ["lr=0.1/in.npy", "x=2.npy", "=.npy"] {
        desk.save(file, "", matrix(&[1.0, 2.0]));
        for flag in [file.into(), format!("x={file}")] {
            let said = desk.run(0, &format!("run affine.gsir --dim N=1 --input {flag}"));
            assert_eq!(said.out, "y: f32[1, 2] = [3.0, 5.0]\n");
        }
        let line = format!("run affine.gsir --dim N=1 --input x={file} --outputs {file}");
        desk.fails(2, &line, &["is read by this command"]);
    }
    desk.fails(2, "run affine.gsir --dim N=1 --input lr=0.2/in.npy", &["read lr=0.2/in.npy"]);
    desk.fails(2, "run affine.gsir --dim N=1 --input x=lr=0.2/in.npy", &["read lr=0.2/in.npy"]);

    desk.write("a.gsir", "graph g(a: f32[1, 2], `a=b`: f32[1, 2]) -> (y = a - 3 * `a=b`) {}");
    let said = desk.run(0, "run a.gsir --input a=b=x=2.npy --input a=x=2.npy");
    assert_eq!(said.out, "y: f32[1, 2] = [-2.0, -4.0]\n");
}

//! A user's own kernel, and what the command says of its faults.

use crate::desk::{Desk, assert_says};

const TWICE: &str = "__global__ void twice(const float* x, float* y) {
  y[threadIdx.x] = 2 * x[threadIdx.x];
}";

fn desk_with(source: &str, more: &str) -> Desk {
    let desk = Desk::new();
    desk.write("twice.cu", source);
    let call =
        format!(r#"kernel("twice", x, f32[4], file = "twice.cu", grid = 1, block = 4{more})"#);
    desk.write(
        "k.gsir",
        format!("fn double(x) -> (y = 2 * x) {{}}\ngraph g(x: f32[4]) -> (y) {{ y = {call} }}"),
    );
    desk
}

#[test]
fn only_the_interpreter_needs_a_definition() {
    let desk = desk_with(TWICE, "");
    desk.run(0, "compile k.gsir");
    desk.fails(2, "run k.gsir --device cpu", &["only a GPU can run `twice`", "`definition`"]);
    desk_with(TWICE, ", definition = double").run(0, "verify k.gsir --device cpu");
}

#[test]
fn a_printed_program_compiles_to_the_same_code() {
    let desk = desk_with(TWICE, ", definition = double");
    desk.write("again.gsir", desk.run(0, "compile k.gsir --emit ir").out);
    let [first, second] =
        ["k", "again"].map(|name| desk.run(0, &format!("compile {name}.gsir --emit cuda")).out);
    assert_eq!(first, second);
}

#[test]
fn nvrtc_s_errors_point_into_the_user_s_file() {
    let desk = desk_with(&TWICE.replace("2 *", "two *"), "");
    assert_says(&desk.run(2, "compile k.gsir").err, &["twice.cu(2)", "\"two\" is undefined"]);
    let desk = desk_with(&TWICE.replace("float* y", "int* y"), "");
    assert_says(&desk.run(2, "compile k.gsir").err, &["the call of twice", "incompatible"]);
}

#[test]
fn what_it_cannot_have_is_refused() {
    let staged = "extern __shared__ float stage[]; y[threadIdx.x] = stage[threadIdx.x] = ";
    let desk = desk_with(&TWICE.replace("y[threadIdx.x] = ", staged), ", shared = 100000");
    desk.fails(2, "compile k.gsir --gpu t4", &["`twice` asks for 100000 bytes of shared memory"]);
    desk.run(0, "compile k.gsir --gpu a100");
    desk.fails(2, "compile k.gsir --derivative x", &["--derivative x", "kernel"]);
    desk.fails(2, "compile k.gsir --custom-ops absent.gsir", &["absent.gsir"]);
}

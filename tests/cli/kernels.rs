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
fn a_source_may_overload_built_ins_and_have_a_kernel_s_attributes() {
    let helpers = "__device__ float2 max(float2 a, float2 b) { return {max(a.x, b.x), max(a.y, b.y)}; }
        __device__ void atomicMax(float* at, float x) { atomicMax((int*)at, __float_as_int(x)); }\n";
    let kernel = TWICE.replace("void", "void __maxnreg__(32)");
    let kernel = kernel.replace("float* y", "float* const __grid_constant__ y");
    desk_with(&(helpers.to_owned() + &kernel), "").run(0, "compile k.gsir");
}

#[test]
fn an_integer_must_fit_its_parameter() {
    let desk = Desk::new();
    let write = |number: u64| {
        let source = "__global__ void fill(float* y, int n) { y[0] = n; }";
        let call = format!(r#"kernel("fill", f32[1], {number}, grid = 1, source = "{source}")"#);
        desk.write("k.gsir", format!("graph g(x: f32[1]) -> (y) {{ y = x + {call} }}"));
    };
    write(5);
    desk.run(0, "compile k.gsir");
    write(5_000_000_000);
    assert_says(&desk.run(2, "compile k.gsir").err, &["the call of fill", "truncation"]);
}

#[test]
fn what_it_cannot_have_is_refused() {
    let staged = "extern __shared__ float stage[]; y[threadIdx.x] = stage[threadIdx.x] = ";
    let desk = desk_with(&TWICE.replace("y[threadIdx.x] = ", staged), ", shared = 100000");
    desk.fails(2, "compile k.gsir --gpu t4", &["`twice` asks for 100000 bytes of shared memory"]);
    desk.run(0, "compile k.gsir --gpu a100");
    desk.fails(
        2,
        "compile k.gsir --gpu a100 --arch sm_90a",
        &["sm_80, and cannot run --arch sm_90a"],
    );
    desk.fails(2, "compile k.gsir --derivative x", &["--derivative x", "kernel"]);
    desk.fails(2, "compile k.gsir --custom-ops absent.gsir", &["absent.gsir"]);
}

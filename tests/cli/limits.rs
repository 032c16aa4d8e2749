//! The limits of docs/limits.md, with 2 GB of memory.

use graphshot::Plan;

use crate::desk::{Desk, Said, assert_says, finish};

#[track_caller]
fn generate(status: i32, source: &str) -> Said {
    let desk = Desk::new();
    desk.write("a.gsir", source);
    let line = "compile a.gsir --arch sm_90a --precision f16 --emit graph";
    // Each thread reserves addresses, which count against the cap.
    finish(status, desk.command_after("ulimit -v 2000000", line).env("RAYON_NUM_THREADS", "2"))
}

fn graph(body: &str) -> String {
    format!("graph g(x: f32[4]) -> (y) {{ {body} }}")
}

/// A program that computes `step` from `a`, 2 to the power of `levels` times.
fn doubling(step: &str, name: &str, levels: usize) -> String {
    let function =
        |n| format!("fn n{}(a) -> (y) {{ {name} = n{n}(a)  y = n{n}({name}) }}\n", n + 1);
    let functions: String = (0..levels).map(function).collect();
    format!("fn n0(a) -> (y = {step}) {{}}\n{functions}{}", graph(&format!("y = n{levels}(x)")))
}

#[test]
fn each_is_refused_by_its_name() {
    let nested = |open: &str, core: &str, close: &str, depth: usize| {
        graph(&format!("y = x {}{core}{}", open.repeat(depth), close.repeat(depth)))
    };
    let cases = [
        (" ".repeat(65 << 20), "at most 64 MiB"),
        ("1,\n".repeat(3 << 20), "at most 4194304 tokens"),
        (nested("+ (x", "", ")", 100_000), "more than 128 deep"),
        (nested("while sum(y) < 1 {", "y = y + 1", "}", 17), "at most 16 deep"),
        (graph(&format!("y = reshape(x, [{}4])", "1, ".repeat(16))), "16 axes"),
        (graph("y = broadcast(x, [1000000000, 1000000000, 4])"), "2^48 elements"),
        (doubling("a", "b", 40), "1048576 expressions"),
        (doubling("a", &"b".repeat(5000), 40), "1048576 expressions"),
        (graph(&format!("y = x{}", "\n+ 1".repeat(300_000))), "524288 ops"),
        (doubling("a + 1", "b", 17), "over 131072 ops"),
        (doubling("softmax(softmax(a))", "b", 14), "over 131072 ops"),
        (doubling("argsort(argsort(argsort(a)))", "b", 14), "over 32768 kernels"),
    ];
    for (source, phrase) in cases {
        assert_says(&generate(2, &source).err, &[phrase]);
    }
}

#[test]
fn a_constant_that_is_too_large_or_too_slow_is_left_to_the_gpu() {
    let cases = [
        ("sum(full(f32[32768, 32768], 1) + cast(iota(32768), f32))", "sum"),
        ("sum(conv(full(f32[1, 1, 1024, 1024], 3), full(f32[1, 1, 512, 512], 2)))", "conv"),
    ];
    for (constant, op) in cases {
        assert_says(&generate(0, &graph(&format!("y = x + {constant}"))).out, &[op]);
    }
}

#[test]
fn a_lack_of_memory_is_the_machine_s_fault() {
    for weights in ["random(f32[100000, 100000])", "constant(f32[100000, 100000], 1)"] {
        let source = format!("graph g(x: f32[64, 100000]) -> (y = matmul(x, {weights})) {{}}");
        assert_says(&generate(3, &source).err, &["cannot spare"]);
    }
}

#[test]
#[ignore = "takes 3 GB of memory and of disk"]
fn weights_of_over_two_gigabytes_compile() {
    let desk = Desk::new();
    let (layers, bytes) = (9, 8192 * 8192 * 4);
    let layer =
        |n| format!("v{} = tanh(matmul(v{n}, random(f32[8192, 8192], seed = {n})))\n", n + 1);
    let body: String = (0..layers).map(layer).collect();
    desk.write("a.gsir", format!("graph g(v0: f32[64, 8192]) -> (v{layers}) {{ {body} }}"));
    desk.run(0, "compile a.gsir --arch sm_90a");
    assert_eq!(Plan::load(desk.path("a.shot")).unwrap().constants().len(), layers * bytes);
}

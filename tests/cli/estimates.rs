//! The estimated times that `inspect` gives, and the cliffs that `compile` names.

use serde_json::Value;

use crate::desk::{Desk, assert_says};

const VERSION1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/version1/loop.shot");
/// One block goes through each whole window.
const POOL: &str = "graph g(a: f32[1, 1, K, K], x: f32[N]) -> (peaks, y) {
  peaks = max_pool(a, size = K / 2, strides = K / 2)
  y = exp(x)
}";
const LOOP: &str = "graph g(a: f32[1, 1, 1024, 1024], x: f32[1000000000]) -> (s, y) {
  y = exp(x)
  s = full(f32[1, 1, 2, 2], 1)
  while reduce_max(s) < 9 {
    peaks = max_pool(a * reduce_max(s), size = 512, strides = 512)
    s = s + peaks
  }
}";

/// The first variant, and the notices.
fn inspect(program: &str, flags: &str) -> (Value, String) {
    let desk = Desk::new();
    desk.write("g.gsir", program);
    let said = desk.run(0, format!("inspect g.gsir --kernels --json {flags}").trim_end());
    (said.out.parse().unwrap(), said.err)
}

fn node<'a>(nodes: &'a Value, name: &str) -> &'a Value {
    let is_named = |node: &&Value| node["origins"].as_array().unwrap().contains(&name.into());
    nodes.as_array().unwrap().iter().find(is_named).unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn compile_names_a_cliff_once_and_the_plan_keeps_its_figures() {
    let desk = Desk::new();
    desk.write("g.gsir", POOL);
    let said = desk.run(0, "compile g.gsir --dim K=2048 --dim N=8 --arch sm_90a,sm_80");
    assert_eq!(said.err.lines().count(), 1, "{}", said.err);

    let plan: Value = desk.run(0, "inspect g.shot --json").out.parse().unwrap();
    let (peaks, y) = (node(&plan["nodes"], "peaks"), node(&plan["nodes"], "y"));
    assert_eq!(peaks["flops"], 2048 * 2048);
    assert_eq!(peaks["bytes"], 4 * (2048 * 2048 + 4));
    let [time, roofline] = ["estimate_us", "roofline_us"].map(|key| number(&peaks[key]));
    assert!((number(&plan["estimate_us"]) - time - number(&y["estimate_us"])).abs() < 1e-6);
    let figures = [format!("take {time:.0} µs"), format!("roofline of {roofline:.1} µs")];
    assert_says(
        &said.err,
        &["note: peaks: its kernel `max_pool`", &figures[0], &figures[1], "100% of a replay"],
    );
    let text = desk.run(0, "inspect g.shot").out;
    assert_says(&text, &["estimate µs", "4.19", "16.777", &format!("{time:.1}")]);
}

#[test]
fn a_kernel_is_no_cliff_if_it_is_short_or_near_its_roofline_or_a_small_share() {
    assert_eq!(inspect(POOL, "--dim K=64 --dim N=8").1, "");
    assert_says(&inspect(POOL, "--dim K=1024 --dim N=8").1, &["peaks: "]);
    assert_eq!(inspect(POOL, "--dim K=1024 --dim N=1000000000").1, "");
}

#[test]
fn a_kernel_with_no_cost_model_takes_as_long_as_its_instructions() {
    let [short, long] = [8192, 8 * 8192].map(|lines| {
        let sort = "graph g(x: f32[N, 1024]) -> (order = argsort(x)) {}";
        number(&inspect(sort, &format!("--dim N={lines}")).0["nodes"][0]["estimate_us"])
    });
    assert!((7.0..8.5).contains(&(long / short)), "{short} and {long}");
}

#[test]
fn a_chosen_kernel_takes_its_candidate_s_time_and_a_launch() {
    let desk = Desk::new();
    desk.write("g.gsir", POOL);
    let listing =
        desk.run(0, "compile g.gsir --dim K=64 --dim N=8 --arch sm_90a --emit kernels").out;
    let chosen = listing.split("estimate ").nth(1).unwrap().split(' ').next().unwrap();
    let time =
        number(&inspect(POOL, "--dim K=64 --dim N=8 --arch sm_90a").0["nodes"][0]["estimate_us"]);
    assert!((time - 0.75 - chosen.parse::<f64>().unwrap()).abs() < 0.01, "{time} and {chosen}");
}

#[test]
fn a_kernel_in_a_loop_is_set_against_that_loop() {
    let (plan, notices) = inspect(LOOP, "");
    assert_eq!(notices.lines().count(), 1, "{notices}");
    assert_says(&notices, &["peaks", "% of its loop"]);
    let repeat = plan["nodes"].as_array().unwrap().iter().find(|node| node["label"] == "while");
    let repeat = repeat.unwrap();
    assert!(plan["estimate_us"].is_null() && repeat["estimate_us"].is_null());
    let peaks = node(&repeat["bodies"][0], "s");
    assert!(number(&peaks["estimate_us"]) > 20.0 * number(&peaks["roofline_us"]));
}

#[test]
fn each_side_of_a_branch_is_listed() {
    let desk = Desk::new();
    desk.write("g.gsir", include_str!("../../examples/early_exit.gsir"));
    let said = desk.run(0, "inspect g.gsir --kernels");
    assert_says(&said.out, &[".then.0 ", ".else.0 ", "deep"]);
    assert_eq!(said.err, "");
}

#[test]
fn a_plan_with_no_estimates_shows_none() {
    let desk = Desk::new();
    desk.write("old.shot", std::fs::read(VERSION1).unwrap());
    let plan: Value = desk.run(0, "inspect old.shot --json").out.parse().unwrap();
    let first = &plan["nodes"][0];
    assert!(first["bytes"].is_u64() && first["estimate_us"].is_null());
    assert!(!desk.run(0, "inspect old.shot").out.contains("estimated at"));
}

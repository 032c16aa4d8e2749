//! Tuning files, and the candidates that they choose among. Measuring them needs a GPU.

mod support;

use graphshot::{Model, Options, Precision, Tuning};
use graphshot_compiler::Program;
use graphshot_ir::{Bindings, Graph, interpret, text};
use support::exact::RANKS;
use support::host::run_all_on_host;
use support::oracle::Oracle;

const SOURCE: &str = "graph g(x: f32[N, 24, 12, 12]) -> (rows, channels, scores) {
    mixed = conv(x, random(f32[24, 24, 1, 1], seed = 1, scale = 0.2))
    local = relu(conv(mixed, random(f32[24, 1, 3, 3], seed = 2), groups = 24, pads = 1))
    pooled = max_pool(local, [3, 3], strides = 2, pads = 1)
    rows = softmax(reshape(x, [-1, 144]))
    channels = mean(pooled, axes = [2, 3])
    scores = matmul(reshape(channels, [-1, 24]), random(f32[24, 10], seed = 3))
}";

fn graph(batch: usize) -> Graph {
    let bindings = Bindings { dims: [("N".into(), batch)].into(), ..Bindings::default() };
    text::parse(SOURCE, "test.gsir".as_ref(), &bindings).unwrap()
}

fn options() -> Options {
    Options::new().targets(&["sm_80".parse().unwrap()])
}

fn file(rank: usize) -> String {
    Model::from_graph(graph(2), &options()).unwrap().tuning_by_rank(rank).unwrap().to_string()
}

fn generate(batch: usize, options: Options, file: &str) -> Result<Program, String> {
    let model = file
        .parse::<Tuning>()
        .and_then(|own| Model::from_graph(graph(batch), &options.tuning(own)));
    model.and_then(|model| model.generate()).map_err(|error| error.to_string())
}

#[test]
fn every_candidate_gives_the_right_result() {
    let graph = graph(2);
    let inputs = [interpret::random_tensor(graph.ty(graph.inputs()[0].value), 1).unwrap()];
    let programs: Vec<_> =
        (0..RANKS).map(|rank| generate(2, options(), &file(rank)).unwrap()).collect();
    assert_ne!(programs[0].cuda(), programs[1].cuda());
    let oracle = Oracle::new(&graph, &inputs, Precision::F32).unwrap();
    let calls: Vec<_> = programs.iter().map(|program| (program, &inputs[..])).collect();
    for outputs in run_all_on_host(&calls) {
        oracle.check(&outputs.unwrap()).unwrap();
    }
}

#[test]
fn a_file_survives_an_editor() {
    let saved = format!("\u{feff}# Measured overnight.\r\n{}", file(1).replace('\n', "\r\n"));
    assert_eq!(saved.parse::<Tuning>().unwrap().to_string(), file(1));
}

#[test]
fn a_stale_or_foreign_file_is_refused() {
    let good = file(1);
    let refusals = [
        (generate(3, options(), &good), "is for another model or other shapes"),
        (generate(2, options().precision(Precision::F16), &good), "`--arch sm_80 --precision f32`"),
        (
            generate(2, options(), &good.replace("tuning 1", "tuning 2")),
            "starts with `graphshot tuning 1`",
        ),
        (generate(2, options(), &good.replace("arch =", "arch")), "line 2 is not NAME = VALUE"),
    ];
    for (result, phrase) in refusals {
        let message = result.err().expect(phrase);
        assert!(message.contains(phrase), "{message}");
    }
}

#[test]
fn entries_for_kernels_that_were_replaced_are_named_and_the_rest_apply() {
    let good = file(1);
    let stale = format!("{}conv = tile 1x1", good.replacen("= lanes", "= planes", 1));
    let model = Model::from_graph(graph(2), &options().tuning(stale.parse().unwrap())).unwrap();
    let (program, notices) = model.generate_with_notices().unwrap();
    assert_eq!(notices.len(), 2, "{notices:?}");
    for phrase in ["no kernel is `conv`", "`planes"] {
        assert!(notices.iter().any(|notice| notice.contains(phrase)), "{notices:?}");
    }
    let [untuned, tuned] = [0, 1].map(|rank| generate(2, options(), &file(rank)).unwrap().cuda());
    assert!(program.cuda() != untuned && program.cuda() != tuned);
}

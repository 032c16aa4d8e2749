//! Loops and branches whose results are exact.

use graphshot::{Model, Tensor};
use graphshot_ir::interpret;

use super::{Backend, Call, parse, ways};
use crate::support::random_graph::tensor_of;

/// The elements that fill the inputs in turn, and the outputs or a part of the error.
type Row<'a> = (&'a [f64], Result<&'a [&'a [f64]], &'a str>);

/// The program, optimized and not and also as it is printed, in every way that it can run.
fn all_ways(backend: &dyn Backend, program: &str) -> (graphshot_ir::Graph, Vec<Call>) {
    let graph = parse(program);
    let printed = parse(&graph.to_string());
    assert_eq!(printed.to_string(), graph.to_string());
    let options = backend.options();
    let models = [
        (graph.clone(), options.clone().resident_loops(false)),
        (graph.clone(), options.clone().resident_loops(true)),
        (printed, options.optimize(false)),
    ];
    let models = models.map(|(graph, options)| Model::from_graph(graph, &options).unwrap());
    parse(&models[0].optimized()[0].to_string()).verify().unwrap();
    (graph, models.iter().flat_map(|model| ways(backend, model)).collect())
}

fn fill(graph: &graphshot_ir::Graph, elements: &[f64]) -> Vec<Tensor> {
    let mut elements = elements.iter().cycle();
    let inputs = graph.inputs().iter();
    inputs.map(|port| tensor_of(graph.ty(port.value), || *elements.next().unwrap())).collect()
}

#[track_caller]
fn assert_rows(backend: &dyn Backend, program: &str, rows: &[Row]) {
    let (graph, mut calls) = all_ways(backend, program);
    for (way, call) in calls.iter_mut().enumerate() {
        for (elements, expected) in rows {
            let found = call(&fill(&graph, elements));
            let found = found.map(|outputs| Vec::from_iter(outputs.iter().map(Tensor::to_f64)));
            let agrees = match (&found, expected) {
                (Ok(found), Ok(expected)) => found == expected,
                (Err(found), Err(expected)) => found.contains(expected),
                _ => false,
            };
            assert!(
                agrees,
                "way {way} gives {found:?} on {elements:?}, not {expected:?}\n{program}"
            );
        }
    }
}

#[track_caller]
fn assert_as_interpreted(backend: &dyn Backend, program: &str, rows: &[&[f64]]) {
    let (graph, mut calls) = all_ways(backend, program);
    for inputs in rows.iter().map(|elements| fill(&graph, elements)) {
        let expected = Ok(interpret::run(&graph, &inputs).unwrap());
        for (way, call) in calls.iter_mut().enumerate() {
            assert_eq!(call(&inputs), expected, "way {way} of\n{program}");
        }
    }
}

pub fn trip_counts_are_exact(backend: &dyn Backend) {
    assert_rows(
        backend,
        "graph g(x: f32[2]) -> (x) { while sum(x) < 10 { x = x + 1 } }",
        &[
            (&[2.0, 3.0], Ok(&[&[5.0, 6.0]])),
            (&[6.0, 6.0], Ok(&[&[6.0, 6.0]])),
            (&[4.0, 4.0], Ok(&[&[5.0, 5.0]])),
            (&[-11.0, -10.0], Ok(&[&[5.0, 6.0]])),
            (&[-12.0, -11.0], Ok(&[&[5.0, 6.0]])),
            (&[-40.0, -20.0], Ok(&[&[-5.0, 15.0]])),
        ],
    );
}

pub fn counters_are_followed_to_their_ends(backend: &dyn Backend) {
    let program = |start: &str, test: &str, step: &str| {
        format!(
            "graph g(x: f32[]) -> (x) {{ c: {start}  while {test} limit 9 {{ x += 1  c = {step} }} }}"
        )
    };
    let counted = [
        ("i64[] = 7", "c >= -2", "c - 3", Ok(4.0)),
        ("i64[] = 0", "c <= 8 & 2 * c < 11", "c + 1", Ok(6.0)),
        ("i64[] = 0", "c < 9", "c + 1", Ok(9.0)),
        ("i64[] = 0", "c < 10", "c + 1", Err("9 trips")),
        ("i64[] = 0", "c != 5", "c + 2", Err("9 trips")),
        // These wrap round, or stop growing.
        ("i32[] = 2147483645", "c > 0", "c + 1", Ok(3.0)),
        ("f32[] = 16777214", "c < 16777218", "c + 1", Err("9 trips")),
    ];
    for (start, test, step, trips) in counted {
        let program = program(start, &format!("({})", test.replace(" & ", ") & (")), step);
        let expected: &[&[f64]] = &[&[trips.unwrap_or(0.0)]];
        assert_rows(backend, &program, &[(&[0.0], trips.map(|_| expected))]);
    }
}

pub fn the_limit_is_exact_and_reported(backend: &dyn Backend) {
    let over = Err("i (while): the loop has not ended after its limit of 21 trips");
    assert_rows(
        backend,
        "graph g(n: i32[]) -> (i) { i: i32[] = 0  while i != n limit 21 { i = i + 1 } }",
        &[(&[21.0], Ok(&[&[21.0]])), (&[22.0], over), (&[-1.0], over), (&[3.0], Ok(&[&[3.0]]))],
    );
    assert_rows(
        backend,
        "graph g(x: f32[]) -> (x) { while x > 0 limit 5 { x = x } }",
        &[(&[1.0], Err("5 trips")), (&[0.0], Ok(&[&[0.0]]))],
    );
    assert_rows(
        backend,
        "graph g(x: f32[]) -> (x) { while x > 0 { while x > 0 limit 7 { x = x + 1 } } }",
        &[(&[1.0], Err("7 trips"))],
    );
}

pub fn carried_values_may_swap_shift_and_repeat(backend: &dyn Backend) {
    assert_rows(
        backend,
        "graph g(n: i64[]) -> (a, again = a, b) {
           a: i64[] = 0  b: i64[] = 1
           while n > 0 { next = a + b  a = b  b = next  n = n - 1 }
         }",
        &[(&[10.0], Ok(&[&[55.0], &[55.0], &[89.0]])), (&[7.0], Ok(&[&[13.0], &[13.0], &[21.0]]))],
    );
    assert_as_interpreted(
        backend,
        "graph g(scalar n: i32[], a: i32[40, 40], b: i32[40, 40], e: f32[0]) -> (a, b, c, d, e, start) {
           start = a + 1
           c = start  d = b  i: i32[] = 0
           while i < n {
             held = a
             a = transpose(b) + i
             b = held
             c = concat(slice(c, [39, 40], starts = [1, 0]), slice(c, [1, 40]) * 2, axis = 0)
             d = full(i32[40, 40], 7)
             e = e + 1
             i = i + 1
           }
         }",
        &[&[0.0, 1.0, 2.0], &[1.0, 5.0, 2.0], &[4.0, 1.0, 9.0, 3.0, 8.0, 7.0, 6.0], &[19.0, 1.0, 2.0]],
    );
}

pub fn branches_and_loops_nest(backend: &dyn Backend) {
    // The steps that Collatz's rule takes from each of 1 to n, in all and at most.
    assert_rows(
        backend,
        "graph g(n: i64[]) -> (total, most, size) {
           total: i64[] = 0  most = total
           while n > 0 {
             x = n  steps: i64[] = 0
             while x != 1 {
               if rem(x, 2) == 0 { x = x / 2 } else { x = 3 * x + 1 }
               steps = steps + 1
             }
             total = total + steps
             if steps > most { most = steps }
             n = n - 1
           }
           if most == 0 { size = 0 } else if most < 10 { size = 1 } else { size = 2 }
         }",
        &[
            (&[0.0], Ok(&[&[0.0], &[0.0], &[0.0]])),
            (&[3.0], Ok(&[&[8.0], &[7.0], &[1.0]])),
            (&[7.0], Ok(&[&[39.0], &[16.0], &[2.0]])),
        ],
    );
}

pub fn a_loop_may_advance_a_state(backend: &dyn Backend) {
    let graph = parse(
        "graph g(n: i32[], state s: i32[2]) -> (before = s * 2, s = next) {
           next = s
           while n > 0 { next = slice(next, [2], starts = [1], steps = [-1]) + [0, 10]  n = n - 1 }
         }",
    );
    let model = Model::from_graph(graph, &backend.options()).unwrap();
    let outputs = backend.prepare(&model)(&[Tensor::scalar(3), Tensor::vector(vec![1, 2])]);
    assert_eq!(outputs.unwrap(), [Tensor::vector(vec![2, 4]), Tensor::vector(vec![12, 21])]);
}

pub fn a_fault_in_a_body_is_reported_only_if_it_runs(backend: &dyn Backend) {
    assert_rows(
        backend,
        "graph g(n: i64[], at: i64[]) -> (total) {
           total = 0  i: i64[] = 0
           while i < n {
             fixed = gather([1, 2, 3], at, axis = 0)
             moving = gather([10, 20, 30], i, axis = 0)
             total = total + fixed + moving
             i = i + 1
           }
         }",
        &[
            (&[3.0, 1.0], Ok(&[&[66.0]])),
            (&[4.0, 1.0], Err("moving")),
            (&[1.0, 9.0], Err("fixed")),
            (&[0.0, 9.0], Ok(&[&[0.0]])),
        ],
    );
}

pub fn a_bad_row_or_an_untaken_side_changes_nothing(backend: &dyn Backend) {
    assert_rows(
        backend,
        "graph g(n: i64[], at: i64[]) -> (rows) {
           rows = full(f32[3, 2], 9)  x = [1, 2]
           for t in 0..n {
             if t == 2 { x += gather([10, 20], at, 0) } else { x = 2 * x }
             rows[-1 - t] = x
           }
         }",
        &[
            (&[2.0, 5.0], Ok(&[&[9.0, 9.0, 4.0, 8.0, 2.0, 4.0]])),
            (&[3.0, 1.0], Ok(&[&[24.0, 28.0, 4.0, 8.0, 2.0, 4.0]])),
            (&[3.0, 5.0], Err("an axis of 2 elements")),
            (&[4.0, 1.0], Err("an axis of 3 elements")),
        ],
    );
}

pub fn products_and_reductions_run_in_a_body(backend: &dyn Backend) {
    assert_as_interpreted(
        backend,
        "graph g(n: f32[], x: f32[24, 32], w: f32[32, 32]) -> (x, sums) {
           sums = full(f32[24, 1], 0)
           while n > 0 {
             x = rem(matmul(x, abs(w) + 1), 5)
             sums = sums + sum(cumsum(x, 1), 1)
             n = n - 1
           }
         }",
        &[&[3.0, 1.0, -2.0, 0.0, 1.0], &[2.0, 1.0, 4.0]],
    );
    for shape in ["9000, 1", "4099, 1", "1500, 8"] {
        let program = "graph g(n: i64[], x: i64[SHAPE]) -> (x, total) {
           total = sum(x, 0)
           while n > 0 {
             y = rem(x * 3 + total, 1009)
             x = y + rem(reduce_max(y, 0), 7)
             total = sum(x * y, 0) + sum(x, 0)
             n = n - 1
           }
         }";
        let rows: [&[f64]; 2] = [&[3.0, 1.0, 20.0, 5.0, 77.0, 2.0, 9.0], &[2.0, 8.0, 4.0]];
        assert_as_interpreted(backend, &program.replace("SHAPE", shape), &rows);
    }
}

//! Seeded loops of each kind that the compiler treats in its own way. They stay on small whole
//! numbers, and so are exact.

use std::ops::Range;

use graphshot::{Arch, Model, Precision};

use super::exact::Case;
use super::products::weights;
use super::rng::Rng;

pub type Kind = fn(&mut Rng) -> String;

pub fn has_clusters(arch: Arch) -> bool {
    !["sm_7", "sm_8"].iter().any(|older| arch.to_string().starts_with(older))
}

/// Of each kind that can be resident. With no clusters, a recurrence would take long to compile.
pub fn resident(seeds: Range<u64>, arch: Arch) -> Vec<Case> {
    let kinds = [rollouts as Kind, matrices, layers, stencil].into_iter();
    let kinds = kinds.chain(has_clusters(arch).then_some(recurrence as Kind));
    kinds.flat_map(|kind| cases(kind, seeds.clone(), arch)).collect()
}

pub fn cases(kind: Kind, seeds: Range<u64>, arch: Arch) -> Vec<Case> {
    let case = |seed| {
        let (source, precision) = (kind(&mut Rng::new(seed)), Precision::F32);
        Case { source, precision, arch, across_layers: false, tolerance: 0.0 }
    };
    seeds.map(case).collect()
}

/// With resident loops or without, and with candidates of some rank.
pub fn model(case: &Case, is_resident: bool) -> Model {
    let options = case.options().resident_loops(is_resident).tensor_cores(false);
    let rank = case.source.bytes().map(usize::from).sum::<usize>() % 12;
    let tuning = Model::from_graph(case.graph(), &options).unwrap().tuning_by_rank(rank).unwrap();
    Model::from_graph(case.graph(), &options.tuning(tuning)).unwrap()
}

/// A loop around `body`, in which `t` takes each value below `trips`. It is spelled in one of several ways.
fn counted(rng: &mut Rng, trips: usize, body: &str) -> String {
    let (head, t, next) = match rng.below(6) {
        0 => (format!("c: i32[] = {trips}\nwhile c > 0"), "c - 1", "c - 1"),
        1 => (format!("c = 3\nwhile !(c >= {})", 3 + trips), "cast(c - 3, i64)", "1 + c"),
        2 => (format!("c: i64[] = 0\nwhile c != {}", 2 * trips), "c / 2", "c + 2"),
        _ => return format!("for t in 0..{trips} {{\n{body}\n}}"),
    };
    format!("{head} {{\nt = {t}\n{body}\nc = {next}\n}}")
}

/// Now and then `number`, which is one of the data, decides how many of the trips it takes.
fn counted_or_not(rng: &mut Rng, trips: usize, number: &str, body: &str) -> String {
    match rng.one_in(4) {
        true => format!("for t in 0..cast(min(abs({number}) * 3, {trips}), i64) {{\n{body}\n}}"),
        false => counted(rng, trips, body),
    }
}

fn some(rng: &mut Rng, lines: &[&str]) -> String {
    let count = rng.within(1..=4);
    let lines = (0..count).map(|at| rng.pick(lines).replace("held", &format!("held{at}")));
    Vec::from_iter(lines).join("\n")
}

pub fn rollouts(rng: &mut Rng) -> String {
    let (rows, trips) = (rng.pick(&[1, 7, 33, 200]), rng.within(1..=9));
    let slots = trips + 2;
    let lines = [
        "held = a\na = b\nb = rem(held + a * 2, 7)",
        "a = rem(a + push[t] * cast(t, f32), 11)",
        "s = rem(s + stack(a, b, s[:, 0], axis = 1), 5)",
        "b = rem(b + sum(s * s, [1])[:, 0], 13)",
        "s[:, t % 3] = a",
        "a = gather([3, 1, 4, 1, 5], cast(rem(abs(b), 5), i32), 0)",
        "for inner in 0..3 { b = rem(2 * b + a + cast(inner, f32), 9) }",
        "shared = rem(shared * 2 + 1, 5)\na = a + shared",
        "a = select(a > b, a - 1, push[0])",
        "if t % 2 == 1 { a = a + push[t - 1] } else { b = -b }",
    ];
    let body = some(rng, &lines) + "\npath[t] = a\nlate[:, t + 1] = b";
    let repeated = counted_or_not(rng, trips, "push[0, 0]", &body);
    format!(
        "graph case(a: f32[{rows}], s: f32[{rows}, 3], push: f32[{trips}, {rows}]) -> (a, b, s, shared, path, late) {{
           b = broadcast(push[0, :1], [{rows}])
           shared = 1 + push[0, 0]
           path = push
           late = full(f32[{rows}, {slots}], 9)\n{repeated}\n}}"
    )
}

pub fn matrices(rng: &mut Rng) -> String {
    let (rows, order) = (rng.pick(&[1, 5, 19]), rng.pick(&[2, 3, 5, 8, 12]));
    let lines = [
        "m = rem(m - m[:, :, t][:, :, None] * v[:, None, :], 7)",
        "v = select(iota(ORDER) >= cast(t, i64), m[:, t], v + v[:, t][:, None])",
        "m = rem(m @ transpose(m, [0, 2, 1]) + 1, 5)",
        "v = rem((m @ v[:, :, None])[:, :, 0], 9)",
        "m = rem(m + reduce_max(m, [1]) - sum(m, [1, 2]), 7)",
        "m = rem(cumsum(m, 1), 11)",
        "m[:, t] = v",
        "v = roll(v, 1, 1) + cast(reduce_min(m > -2, [2]), f32)[:, :, 0]",
    ];
    let (body, dtype) = (some(rng, &lines) + "\nv = -v", rng.pick(&["f32", "f32", "f64", "i32"]));
    let repeated = counted(rng, order, &body.replace("ORDER", &order.to_string()));
    let ports = format!("m: f32[{rows}, {order}, {order}], v: f32[{rows}, {order}]");
    format!("graph case({ports}) -> (m, v) {{\n{repeated}\n}}").replace("f32", dtype)
}

pub fn layers(rng: &mut Rng) -> String {
    let (rows, trips) = (rng.pick(&[3, 16, 37]), rng.within(1..=4));
    let (state, hidden) = (rng.pick(&[5, 12]), rng.pick(&[16, 24, 50, 64]));
    let width = state + 4;
    let body = format!(
        "first = clip(concat(x, u[t], axis = 1) @ w + {}, -3, 3)
         second = clip(first @ {}, -4, 4)
         x = rem(x + second @ {}, 7)
         cost += sum(x * x, [1]) + sum(u[t] * u[t], [1])",
        weights(&[hidden], 1),
        weights(&[hidden, hidden], 2),
        weights(&[hidden, state], 3),
    );
    format!(
        "graph case(x: f32[{rows}, {state}], u: f32[{trips}, {rows}, 4], w: f32[{width}, {hidden}]) -> (x, cost) {{
           cost = full(f32[{rows}, 1], 0)\n{}\n}}",
        counted(rng, trips, &body)
    )
}

/// Its weights are too many for one block's registers.
pub fn recurrence(rng: &mut Rng) -> String {
    let (rows, trips, n) =
        (rng.pick(&[1, 1, 2, 3]), rng.within(3..=6), rng.pick(&[128, 150, 200, 400]));
    let gates = 3 * n;
    let second = match rng.one_in(2) {
        true => format!("clip((g[:, {n}:2 * {n}] * h) @ {}, -2, 2)", weights(&[n, n], 2)),
        false => format!("g[:, {n}:2 * {n}]"),
    };
    let body = format!(
        "g = clip(x[t] + h @ {}, -2, 2)
         memory = rem(memory * g[:, :{n}] + {second}, 5)
         h = clip(memory + g[:, 2 * {n}:], -2, 2)
         all[t] = h",
        weights(&[n, gates], 1),
    );
    format!(
        "graph case(x: f32[{trips}, {rows}, {gates}], h: f32[{rows}, {n}]) -> (all, memory) {{
           memory = -h
           all = full(f32[{trips}, {rows}, {n}], 0)\n{}\n}}",
        counted_or_not(rng, trips, "x[0, 0, 0]", &body)
    )
}

pub fn stencil(rng: &mut Rng) -> String {
    let ([rows, columns], trips) =
        (rng.pick(&[[150, 131], [96, 200], [3, 6000], [30, 26]]), rng.pick(&[3, 7, 12, 67]));
    let taps = "w[:-2, 1:-1] - w[2:, 1:-1] + 2 * w[1:-1, :-2] + w[1:-1, 2:]";
    let padded = |how: &str| format!("w = {how}before = [1, 1], after = [1, 1])\nnear = {taps}");
    let ways = [
        padded("pad(u, 0, "),
        padded("pad(u, 3, "),
        padded("pad_edge(u, "),
        padded("pad_wrap(u, "),
        "near = roll(u, 1, 0) + 2 * roll(roll(u, -2, 1), -1, 0)".into(),
        format!("w = u\nnear = u\nnear[1:-1, 1:-1] = {taps}"),
        format!("near = conv(u[None, None], {}, pads = 1)[0, 0]", weights(&[1, 1, 3, 3], 1)),
    ];
    let source = rng.pick(&["k", "k[:1]", "cast(t, f32)"]);
    let body = format!(
        "{}\nnext = rem(near - before + {source}, 7)\nbefore = u\nu = next",
        ways[rng.below(ways.len())]
    );
    let ports = format!("u: f32[{rows}, {columns}], k: f32[{rows}, {columns}]");
    format!("graph case({ports}) -> (u, before) {{\nbefore = k\n{}\n}}", counted(rng, trips, &body))
}

/// Transforms of lines that fit a block, each of which is a loop of one trip.
pub fn transforms(seeds: Range<u64>, arch: Arch) -> Vec<Case> {
    let transform: Kind = |rng| {
        let (n, m) = (rng.pick(&[36, 64, 105, 128, 250, 512]), rng.pick(&[1, 3, 40]));
        let (shape, axes) = rng.pick(&[([m, n], "1"), ([n, m], "0"), ([m, n], "[0, 1]")]);
        let (function, dtype) = (rng.pick(&["fft", "ifft"]), rng.pick(&["f32", "f32", "f64"]));
        let (imaginary, outputs) = rng.pick(&[("b", "re, im"), ("0", "re, im"), ("b", "re")]);
        format!(
            "graph case(a: {dtype}{shape:?}, b: {dtype}{shape:?}) -> ({outputs}) {{ re, im = {function}(a, {imaginary}, {axes}) }}"
        )
    };
    // A result is at most a few hundred, and has been rounded a few times in each pass.
    cases(transform, seeds, arch).into_iter().map(|case| Case { tolerance: 3e-4, ..case }).collect()
}

/// Each step needs two sums over all the elements, as that of conjugate gradients does.
pub fn solver(rng: &mut Rng) -> String {
    let (length, trips) = (rng.pick(&[5000, 8192, 20_000]), rng.pick(&[1, 2, 5, 17, 18]));
    let body = "p = rem(r + beta * p, 5)
        alpha = rem(norm + sum(p * pad(p[1:], 0, before = [0], after = [1])), 3)
        r = rem(r - alpha * p + 1, 7)
        earlier = norm
        norm = rem(sum(r * r), 11)
        beta = norm - earlier";
    let repeated = match rng.one_in(2) {
        true => counted(rng, trips, body),
        false => format!("while steps + min(norm, 0) < {trips} {{\n{body}\nsteps += 1\n}}"),
    };
    format!(
        "graph case(r: f64[{length}], p: f64[{length}], start: f64[1]) -> (r, p, norm, steps) {{\nnorm = abs(start)\nbeta = norm\nsteps = norm * 0\n{repeated}\n}}"
    )
}

/// Too many kernels to unroll, or a branch that keeps it from being.
pub fn long(rng: &mut Rng) -> String {
    let mut body = "next = rem(roll(a, 1, 0) + b + cast(t, f32), 7)\nb = a\na = next".to_string();
    let mut trips = rng.pick(&[4097, 4224, 4301]);
    if rng.one_in(3) {
        (trips, body) = (9, body + "\nif a[0] > 0 { a = a - 1 }");
    }
    format!("graph case(a: f32[5], b: f32[5]) -> (a, b) {{\n{}\n}}", counted(rng, trips, &body))
}

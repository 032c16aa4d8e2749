//! Sorts, scans, scatters, reductions, filters and transpositions whose lines cross threads, warps and blocks.

use graphshot::Precision;
use graphshot_ir::{Bindings, DType, Tensor, interpret, text};

use super::oracle::Oracle;
use super::random_graph::{Case, tensor_of};
use super::rng::Rng;

/// Gives the element at a position of the input of this name.
type Fill<'a> = &'a dyn Fn(&str, usize, &mut Rng) -> f64;

const EDGES: [f64; 6] = [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0];

fn case(inputs: &str, outputs: &str, body: &str, fill: Fill) -> Case {
    let source = format!("graph g({inputs}) -> ({outputs}) {{\n{body}\n}}");
    let graph = text::parse(&source, "lines.gsir".as_ref(), &Bindings::default());
    let (graph, mut rng) = (graph.unwrap_or_else(|error| panic!("{error}")), Rng::new(1));
    let inputs = graph.inputs().iter().map(|port| {
        let mut positions = 0..;
        tensor_of(graph.ty(port.value), || fill(&port.name, positions.next().unwrap(), &mut rng))
    });
    Case { inputs: inputs.collect(), graph }
}

fn small(rng: &mut Rng) -> f64 {
    rng.below(5) as f64 - 2.0
}

/// Filters along rows that no strip divides, and transpositions in patches of several threads.
pub fn boxes() -> Vec<Case> {
    let programs = [
        ("x: f16[1, 5, 101, 203], w: f16[5, 1, 3, 3]", "conv(x, w, groups = 5, pads = 1) + x"),
        ("x: f32[2, 3, 90, 151], w: f32[3, 3, 3, 3]", "conv(x, w, strides = [1, 2], pads = 1)"),
        ("x: f32[1, 2, 30001], w: f32[6, 1, 5]", "conv(x, w, groups = 2, dilations = 2)"),
        ("x: f32[1, 4, 131, 301]", "max_pool(x, 3, pads = 1)"),
        ("x: f32[256, 520]", "transpose(x)"),
        ("x: f16[3, 96, 1002]", "transpose(x, [0, 2, 1])"),
        ("x: f32[2, 64, 45, 44]", "cast(transpose(x, [0, 2, 3, 1]), f16)"),
        ("x: u8[48, 4096]", "transpose(x)"),
    ];
    let each = |(inputs, y)| case(inputs, "y", &format!("y = {y}"), &|_, _, rng| small(rng));
    programs.map(each).into()
}

/// Keys with ties, edges, and for 64 bits differences in both halves.
pub fn sorts() -> Vec<Case> {
    let key = |_: &str, _, rng: &mut Rng| match rng.below(10) {
        0 => rng.pick(&EDGES),
        1 => small(rng) * 2f64.powi(40) + small(rng),
        _ => rng.below(300) as f64 - 150.0,
    };
    let both_ways = |ty: String, axis: usize, count: usize| {
        let body = format!("up = argsort(x, {axis})\nvalues, down = top_k(x, {count}, {axis})");
        case(&format!("x: {ty}"), "up, values, down", &body, &key)
    };
    let types = DType::ALL.into_iter().map(|dtype| both_ways(format!("{dtype}[2100]"), 0, 70));
    let shapes = [
        ("[300, 1]", 1, 1),
        ("[77, 13]", 1, 3),
        ("[5, 130]", 0, 5),
        ("[3, 200, 2]", 1, 8),
        ("[2048]", 0, 2047),
        ("[3073, 2]", 0, 1500),
        ("[19001]", 0, 1),
        ("[9001]", 0, 40),
    ];
    let shapes = shapes.map(|(shape, axis, count)| both_ways(format!("f32{shape}"), axis, count));
    // Only the ranks that are kept are indices of the table.
    let body = "_, best = top_k(x, 5)\ny = gather(table, best, 0)";
    let falling = |_: &str, at: usize, _: &mut Rng| -(at as f64);
    let kept = ["[100]", "[2500]"]
        .map(|shape| case(&format!("x: f32{shape}, table: f32[5]"), "y", body, &falling));
    // So many elements that a thread takes several batches.
    let batched = [("[3, 190001]", 3), ("[8500, 70]", 20)].map(|(shape, count)| {
        case(&format!("x: f32{shape}"), "best", &format!("_, best = top_k(x, {count})"), &key)
    });
    types.chain(shapes).chain(kept).chain(batched).collect()
}

pub fn scans() -> Vec<Case> {
    let term = |name: &str, _, rng: &mut Rng| match name {
        "signs" => rng.pick(&[1.0, -1.0]),
        "wild" if rng.one_in(5000) => f64::NAN,
        "wild" => rng.below(30_000) as f64,
        _ => small(rng),
    };
    let lines = [
        ("f32[70, 3]", 1),
        ("f64[9, 100]", 1),
        ("f32[3, 1031]", 1),
        ("i64[8192]", 0),
        ("f16[12000]", 0),
        ("i8[2, 9001]", 1),
        ("f32[6, 40]", 0),
        ("i32[300, 24]", 0),
        ("f32[2, 3001, 3]", 1),
        ("f32[1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 4200, 2]", 14),
    ];
    let each = |(ty, axis): (&str, usize)| {
        let body = format!(
            "a = cumsum(x, {axis}) - x\nb = cumprod(signs, {axis})
             c = cummax(wild, {axis})\nd = cummin(cumsum(a, {axis}) * 0 + wild, {axis})"
        );
        let body = if ty.starts_with("f16") { body.replace("cumsum(a", "cummax(a") } else { body };
        case(&format!("x: {ty}, signs: {ty}, wild: {ty}"), "a, b, c, d", &body, &term)
    };
    lines.map(each).into()
}

/// A third of the updates go to one place.
pub fn scatters() -> Vec<Case> {
    type Shape = &'static [usize];
    let shapes: [(&str, Shape, Shape, Shape, usize); 7] = [
        ("f32", &[700], &[5000], &[5000], 0),
        ("f16", &[90, 8], &[1100, 1], &[1100, 8], 0),
        ("f64", &[40, 3], &[300, 2], &[300, 2], 0),
        ("i64", &[50, 6], &[50, 5], &[50, 5], 1),
        ("i8", &[3, 2, 64, 4], &[3, 1, 37, 1], &[3, 2, 37, 4], 2),
        ("f32", &[2, 1], &[2, 2100], &[2, 2100], 1),
        ("f32", &[9, 20], &[1, 20], &[1, 20], 0),
    ];
    let each = |(dtype, data, distinct, all, axis): (_, &[usize], _, _, usize)| {
        let extent = data[axis];
        let fill = |name: &str, _, rng: &mut Rng| match name {
            "at" if rng.one_in(3) => (extent / 2) as f64,
            "at" => rng.below(2 * extent) as f64 - extent as f64,
            "signs" => rng.pick(&[1.0, -1.0]),
            "zeros" => -0.0,
            _ => small(rng),
        };
        let [data, all_of] = [data, all].map(|shape| format!("{dtype}{shape:?}"));
        let inputs = format!(
            "x: {data}, at: i64{distinct:?}, u: {all_of}, signs: {all_of}, zeros: {all_of}"
        );
        let body = format!(
            r#"i = broadcast(at, {all:?})
               last = scatter(x, i, u, {axis})
               added = scatter(x, i, u, {axis}, combine = "add")
               times = scatter(x, i, signs, {axis}, combine = "mul")
               most = scatter(x, i, u, {axis}, combine = "max")
               least = scatter(x, i, u, {axis}, combine = "min")
               same = scatter(-x, i, zeros, {axis}, combine = "add")"#
        );
        case(&inputs, "last, added, times, most, least, same", &body, &fill)
    };
    shapes.map(each).into()
}

/// Norms, softmaxes and deep products in two steps, and reductions over all pairs. These round.
pub fn reductions() -> Vec<Case> {
    let far_from_zero = |_: &str, at: usize, rng: &mut Rng| 100.0 + (at / 9000) as f64 + small(rng);
    let masked = |_: &str, at: usize, rng: &mut Rng| match at {
        ..9000 => f64::NEG_INFINITY,
        _ => 50.0 + 20.0 * small(rng),
    };
    let near = |_: &str, _, rng: &mut Rng| rng.below(64) as f64 / 16.0;
    let standardise =
        |axes: &str| format!("c = h - mean(h, {axes})\ny = c / sqrt(mean(c * c, {axes}) + 0.001)");
    let image = "conv(x, random(f32[6, 2, 1, 1], seed = 1))";
    let grouped = format!("h = reshape({image}, [1, 2, 3 * 107 * 109])\n{}", standardise("2"));
    let apart = "d = reshape(p, [1, 257, 3]) - reshape(q, [260, 1, 3])\nr = sum(d * d, 2)";
    let points = "p: f32[257, 3], q: f32[260, 3]";
    vec![
        case("h: f32[2, 40009]", "y", &standardise("1"), &far_from_zero),
        case("h: f16[12000, 4]", "y", &standardise("0"), &far_from_zero),
        case("x: f32[1, 2, 107, 109]", "y", &grouped, &near),
        case("x: f32[1, 40009]", "y, z", "y = softmax(x)\nz = log_softmax(x)", &masked),
        case("x: f64[36000]", "y", "y = cumsum(softmax(x), 0)", &masked),
        case(points, "y", &format!("{apart}\ny = sum(d / (r + 1), 1)"), &near),
        case(points, "y, z", &format!("{apart}\ny = reduce_min(r, 0)\nz = sum(exp(-r))"), &near),
        case(points, "y", "y = reduce_max(matmul(q, transpose(p)), 1)", &near),
        case("a: f16[2, 40009], b: f16[40009, 3]", "y", "y = matmul(a * 0.125, b)", &near),
        case("a: f32[2, 9, 4099], b: f32[4099, 17]", "y", "y = matmul(a, b)", &near),
    ]
}

/// That the outputs are the interpreter's, to the sign of a zero.
pub fn check_exactly(Case { graph, inputs }: &Case, outputs: &[Tensor]) -> Result<(), String> {
    let expected = interpret::run(graph, inputs).unwrap();
    for ((port, found), expected) in graph.outputs().iter().zip(outputs).zip(expected) {
        let pairs = found.to_f64().into_iter().zip(expected.to_f64());
        let differ =
            |(a, b): &(f64, f64)| a.to_bits() != b.to_bits() && !(a.is_nan() && b.is_nan());
        if let Some((at, (a, b))) = pairs.enumerate().find(|(_, pair)| differ(pair)) {
            return Err(format!("{}[{at}] is {a:?}, and not {b:?}", port.name));
        }
    }
    Ok(())
}

pub fn check_but_for_rounding(case: &Case, outputs: &[Tensor]) -> Result<(), String> {
    Oracle::new(&case.graph, &case.inputs, Precision::F32).unwrap().check(outputs)
}

pub type Check = fn(&Case, &[Tensor]) -> Result<(), String>;

/// Fails with each case that could not run, or that `check` refuses.
pub fn assert_right(cases: &[Case], results: Vec<Result<Vec<Tensor>, String>>, check: Check) {
    let failures = cases.iter().zip(results).filter_map(|(case, outputs)| {
        let why = outputs.and_then(|outputs| check(case, &outputs)).err()?;
        Some(format!("{why}, in\n{}", case.graph))
    });
    let failures = Vec::from_iter(failures);
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

//! Every op on the numbers where C++, CUDA and the IR tend to part ways.

use graphshot_ir::interpret::run;
use graphshot_ir::{
    Binary, DType, Element, Graph, Op, Reduction, Tensor, TensorType, Unary, Window, with_element,
};

use crate::support::random_graph::Case;
use crate::{DEFAULT, run_kernels};

fn edges(dtype: DType) -> Tensor {
    let magnitudes = [0.0, 1e-45, 6e-8, 0.5, 1.0, 1.5, 2.0, 2.5, 7.0, 8.0, 31.0, 32.0, 64.0, 100.0];
    let limits = [128.0, 256.0, 2049.0, 65520.0, 2147483648.0, 1e19, 3e38, f64::INFINITY];
    let signed = magnitudes.into_iter().chain(limits).flat_map(|x| [x, -x]);
    with_element!(dtype, T => {
        let mut elements = Vec::from_iter(signed.chain([f64::NAN]).map(<T as Element>::from_f64));
        elements.dedup_by(|a, b| format!("{a:?}") == format!("{b:?}"));
        Tensor::vector(elements)
    })
}

/// Each of the ops that takes these operands, as an output of one program.
fn apply_each(ops: impl IntoIterator<Item = Op>, inputs: Vec<Tensor>) -> Case {
    let mut graph = Graph::new("edges");
    let operands = inputs.iter().enumerate();
    let operands =
        operands.map(|(i, x)| graph.add_input(&format!("x{i}"), x.ty().clone()).unwrap());
    let operands = Vec::from_iter(operands);
    for op in ops {
        let name = format!("{op:?}");
        if let Ok(result) = graph.add(op, &operands) {
            graph.add_output(&name, result);
        }
    }
    Case { graph, inputs }
}

/// Two units in the last place on the 16-bit floats, and CUDA's four on the others.
fn is_near(found: f64, expected: f64, dtype: DType) -> bool {
    let (units, epsilon, smallest_normal) = match dtype {
        DType::F16 => (2.0, 2f64.powi(-10), 2f64.powi(-14)),
        DType::BF16 => (2.0, 2f64.powi(-7), f32::MIN_POSITIVE.into()),
        DType::F32 => (4.0, f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
        _ => (4.0, f64::EPSILON, f64::MIN_POSITIVE),
    };
    let bound = units * epsilon * expected.abs().max(smallest_normal);
    let is_close = found == expected || (expected.is_finite() && (found - expected).abs() <= bound);
    let same_sign = found.is_sign_negative() == expected.is_sign_negative();
    (is_close && same_sign) || (found.is_nan() && expected.is_nan())
}

fn assert_agree(cases: &[Case]) {
    let results = run_kernels(&Vec::from_iter(cases.iter().map(|case| (case, DEFAULT))));
    let mut faults = Vec::new();
    for (Case { graph, inputs }, found) in cases.iter().zip(results) {
        let on = inputs[0].dtype();
        let Ok(found) = found.map_err(|why| faults.push(format!("on {on}: {why}"))) else {
            continue;
        };
        let outputs = graph.outputs().iter().zip(found).zip(run(graph, inputs).unwrap());
        for ((port, found), expected) in outputs.filter(|((_, a), b)| a != b) {
            let (dtype, a, b) = (found.dtype(), found.to_f64(), expected.to_f64());
            let wrong = match dtype.is_float() {
                true => (0..a.len()).find(|&i| !is_near(a[i], b[i], dtype)),
                false => Some((0..a.len()).find(|&i| a[i] != b[i]).unwrap_or(0)),
            };
            let name = &port.name;
            faults
                .extend(wrong.map(|i| format!("{name} on {on}: [{i}] is {}, not {}", a[i], b[i])));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Each edge in one column and each in the other: every pair, as the rows of a matrix.
fn pairs(dtype: DType) -> Tensor {
    let bytes = edges(dtype).to_bytes();
    let elements = || bytes.chunks(dtype.size());
    let pairs = Vec::from_iter(elements().flat_map(|a| elements().map(move |b| [a, b].concat())));
    Tensor::from_bytes(TensorType::new(dtype, [pairs.len(), 1, 2]), pairs.concat()).unwrap()
}

#[test]
fn unary_ops_and_casts() {
    let ops = || Unary::ALL.iter().copied().map(Op::Unary).chain(DType::ALL.map(Op::Cast));
    assert_agree(&DType::ALL.map(|dtype| apply_each(ops(), vec![edges(dtype)])));
}

#[test]
fn binary_ops() {
    assert_agree(&DType::ALL.map(|dtype| {
        let row = edges(dtype);
        let column = row.view(vec![row.shape()[0], 1], 0, vec![1, 0]);
        apply_each(Binary::ALL.iter().copied().map(Op::Binary), vec![column, row])
    }));
}

#[test]
fn reductions_scans_pools_and_sorts() {
    let ops = || {
        let kinds = [Reduction::Sum, Reduction::Prod, Reduction::Max, Reduction::Min];
        let folds = kinds.into_iter().flat_map(|kind| {
            let pool = Op::Pool { kind, size: vec![2], window: Window::unit(1) };
            [Op::Reduce { kind, axes: vec![2] }, Op::Scan { kind, axis: 2 }, pool]
        });
        folds.chain([false, true].map(|descending| Op::ArgSort { axis: 2, descending }))
    };
    assert_agree(&DType::ALL.map(|dtype| apply_each(ops(), vec![pairs(dtype)])));
}

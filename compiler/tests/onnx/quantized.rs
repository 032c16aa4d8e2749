//! Types that only quantized tensors have, and quantized nodes that are at fault.

use graphshot_ir::{DType, Op};

use super::*;

const U8: i32 = 2;
const INT16: i32 = 5;
const INT4: i32 = 22;

fn stored(dtype: i32, dims: &[i64], int32s: &[i32]) -> proto::Tensor {
    let (name, dims, int32s) = ("w".into(), dims.into(), int32s.into());
    proto::Tensor { name, dims, dtype, int32s, ..Default::default() }
}

fn dequantized(weight: proto::Tensor) -> Model {
    Model::new("y", &["y = DequantizeLinear(w, x)"]).input("x", F32, &[]).weight(weight)
}

#[test]
fn weights_stay_the_bytes_that_the_file_has() {
    let graph = dequantized(stored(INT4, &[5], &[0x8f, 0x17, 0x03])).import().unwrap();
    assert_eq!(run(&graph, &[2.0]), [-2.0, -16.0, 14.0, 2.0, 6.0]);
    let Op::Constant(first) = &graph.nodes()[0].op else { panic!("{graph}") };
    assert_eq!((first.tensor.dtype(), first.tensor.shape()), (DType::U8, &[3][..]));

    let graph = dequantized(stored(INT16, &[3], &[-32768, -2, 300])).import().unwrap();
    assert_eq!(run(&graph, &[1.0]), [-32768.0, -2.0, 300.0]);
}

#[test]
fn weights_of_the_wrong_size_are_refused() {
    for dims in [&[7][..], &[i64::MAX, 4], &[1 << 40, 1 << 40, 0]] {
        assert_says(&dequantized(stored(INT4, dims, &[1, 2])).refusal(), &["invalid", "weight w"]);
    }
}

/// In the wider type that holds them, a sum would not wrap, and an output would have another type.
#[test]
fn only_ops_that_move_or_dequantize_take_such_types() {
    let weight = || stored(INT4, &[2], &[0x17]);
    let sum = Model::new("y", &["t = Transpose(w)", "y = Add(t, t)"]).weight(weight());
    assert_says(&sum.refusal(), &["make_y (Add) is not supported", "int4"]);
    let output = Model::new("y", &["y = Identity(w)"]).weight(weight());
    assert_says(&output.refusal(), &["y (output) is not supported", "int4"]);
    let input = Model::new("y", &["y = DequantizeLinear(x, s)"]).input("x", INT4, &["2"]);
    assert_says(&input.input("s", F32, &[]).refusal(), &["x (input) is not supported", "int4"]);

    let cast = Model::new("y", &["c = Cast(w)", "y = Add(c, c)"]).weight(weight());
    let graph = with_ints(cast, &[("to", I32.into())]).import().unwrap();
    assert_eq!(interpret::run(&graph, &[]).unwrap()[0].to_f64(), [14.0, 2.0]);
}

#[test]
fn scales_that_do_not_fit_are_named() {
    let refusal = |scales, block| {
        let model = Model::new("y", &["y = DequantizeLinear(q, s)"]).input("q", U8, &["2", "9"]);
        with_ints(model.input("s", F32, scales), &[("block_size", block)]).refusal()
    };
    assert_says(&refusal(&["2"], 0), &["invalid", "f32[2]", "axis 1 of u8[2, 9]"]);
    assert_says(&refusal(&["2", "2"], 4), &["invalid", "f32[2, 2] must be [2, 3]"]);
}

#[test]
fn an_unknown_op_of_onnxruntime_is_named_with_its_domain() {
    let model = Model::new("y", &["y = com.microsoft.Relu(x)"]).input("x", F32, &["2"]);
    assert_says(&model.refusal(), &["(com.microsoft.Relu) is not supported"]);
}

/// These ops have many operands, so each starts from bytes, scales and zero points in turn.
#[test]
fn no_op_panics_on_operands_that_do_not_fit() {
    let shapes: [&[&str]; 6] =
        [&[], &["0"], &["2"], &["2", "2"], &["2", "0", "6"], &["1", "2", "2", "2"]];
    let operands = [
        "q, s, z, q, s, z, s, z",
        "q, x, q, q, x, q, x, q, i",
        "q, q, q, q",
        "q, q, x, x, q, q, x",
        "x, q, x, q, i, x",
        "q, i, x, q",
        "s, z, q, s, z",
        "x, x, x, i, x, x",
        "i, i, x, x, x, x, x, i, i",
        "x, q, q, , , , , , x, q, x, q",
    ];
    let sizes = ["K", "N", "num_heads", "block_size", "opset", "channels_last"];
    let (mut imported, mut refused) = (0, 0);
    for op in [listed_ops("Quantization"), listed_ops("Fusions")].concat() {
        for (shape, operands) in shapes.iter().flat_map(|shape| operands.map(|x| (shape, x))) {
            for size in [0, 2, i32::MAX.into()] {
                let model = Model::new("y", &[&format!("y = {op}({operands})")]);
                let model =
                    model.input("x", F32, shape).input("q", U8, shape).input("i", I32, shape);
                let model = model.input("s", F32, &[]).input("z", U8, &[]);
                match with_ints(model, &sizes.map(|name| (name, size))).import() {
                    Ok(_) => imported += 1,
                    Err(_) => refused += 1,
                }
            }
        }
    }
    assert!(imported > 100 && refused > 100, "{imported} imported, and {refused} refused");
}

//! Faults that no node test shows: huge values, errors at run time, ties and derivatives.

use graphshot_compiler::{lower::lower, rewrite::rewrite};

use super::*;

fn optimized(model: Model) -> Graph {
    rewrite(&lower(&model.import().unwrap()))
}

#[test]
fn a_huge_fill_is_never_written_out() {
    let lines = ["ones = ConstantOfShape(huge)", "sum = Add(ones, x)", "y = Slice(sum, from, to)"];
    let one = Some(floats("", &[1], &[1.0]));
    let value = Attribute { tensor: one, ..attribute("value", AttributeKind::Tensor) };
    // Four terabytes, so that writing it out cannot go unnoticed.
    let model = Model::new("y", &lines).attribute(0, value).weight(ints("huge", &[1 << 20; 2]));
    let model = model.weight(ints("from", &[0, 0])).weight(ints("to", &[2, 2]));
    assert_eq!(run(&optimized(model.input("x", F32, &[])), &[2.0]), [3.0; 4]);
}

#[test]
fn a_sum_counts_past_32_bits() {
    let model = Model::new("y", &["many = Expand(x, shape)", "y = ReduceSum(many)"]);
    let graph = optimized(model.input("x", I64, &[]).weight(ints("shape", &[50_000, 100_000])));
    assert_eq!(interpret::run(&graph, &[Tensor::scalar(1i64)]).unwrap()[0].to_f64(), [5e9]);
}

#[test]
fn an_index_out_of_range_is_an_error_that_names_its_node() {
    for op in ["Gather", "GatherElements", "GatherND"] {
        let model = Model::new("y", &[&format!("y = {op}(table, at)")]).input("at", I64, &["1"]);
        let graph = optimized(model.weight(floats("table", &[5], &[1.0, 2.0, 3.0, 4.0, 5.0])));
        let pick = |at: i64| interpret::run(&graph, &[Tensor::vector(vec![at])]);
        for at in [5, -6] {
            assert_says(&pick(at).unwrap_err().to_string(), &["make_y", "out of range"]);
        }
        assert_eq!(pick(-1).unwrap()[0].to_f64(), [5.0]);
    }
}

#[test]
fn softplus_has_its_slope_at_zero() {
    let graph = Model::new("y", &["y = Softplus(x)"]).input("x", F32, &[]).import().unwrap();
    let derived = graph.with_derivative("x").unwrap();
    for (x, slope) in [(0f32, 0.5f32), (-0.0, 0.5), (200.0, 1.0), (-200.0, 0.0)] {
        let outputs = interpret::run(&derived, &[Tensor::scalar(x)]).unwrap();
        assert_eq!(outputs[1].to_f64(), [f64::from(slope)], "at {x}");
    }
}

#[test]
fn resize_rounds_a_whole_or_halfway_position_as_it_is_told() {
    let text = |name, word: &'static str| Attribute {
        text: word.into(),
        ..attribute(name, AttributeKind::String)
    };
    let picks = |extent: u8, scale, mapping, rounding| {
        let model = Model::new("y", &["y = Resize(x, roi, scales)"])
            .input("x", F32, &[&extent.to_string()])
            .weight(floats("roi", &[2], &[0.0, 1.0]))
            .weight(floats("scales", &[1], &[scale]))
            .attribute(0, text("coordinate_transformation_mode", mapping))
            .attribute(0, text("nearest_mode", rounding));
        run(&model.import().unwrap(), &Vec::from_iter((0..extent).map(f32::from)))
    };
    // The positions are 1/2, 11/6, 19/6 and 9/2.
    assert_eq!(picks(6, 0.75, "half_pixel_symmetric", "round_prefer_floor"), [0.0, 2.0, 3.0, 4.0]);
    // 99 elements become 50, which are every second one.
    let evens = Vec::from_iter((0..99).step_by(2).map(f64::from));
    assert_eq!(picks(99, 0.51, "tf_crop_and_resize", "floor"), evens);
}

#[test]
fn an_attention_mask_of_one_column_broadcasts_until_opset_24() {
    for (opset, expected) in [(23, 2.0), (24, 1.0)] {
        let model = Model { opset, ..Model::new("y", &["y = Attention(q, x, x, mask)"]) };
        let model = model.input("x", F32, &["1", "1", "2", "1"]);
        let model =
            model.weight(floats("q", &[1; 4], &[0.0])).weight(floats("mask", &[1; 2], &[0.0]));
        assert_eq!(run(&model.import().unwrap(), &[1.0, 3.0]), [expected], "opset {opset}");
    }
}

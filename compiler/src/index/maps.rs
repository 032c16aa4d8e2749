//! Maps between the coordinates of tensors.

use graphshot_ir::{Op, Window, row_major_strides};

use super::{Index, Variable};

/// Any point of `shape`.
pub fn axis_variables(shape: &[usize]) -> Vec<Index> {
    let variable = |(axis, &extent)| Index::variable(Variable::Axis(axis), extent);
    shape.iter().enumerate().map(variable).collect()
}

pub fn dot(point: &[Index], strides: &[usize]) -> Index {
    let steps = point.iter().zip(strides).map(|(index, &stride)| index.clone() * stride);
    steps.fold(Index::ZERO, |sum, step| sum + step).recombined()
}

/// A point's row-major position.
pub fn ravel(point: &[Index], shape: &[usize]) -> Index {
    dot(point, &row_major_strides(shape))
}

/// The point at a row-major position, which must lie in `shape`.
pub fn unravel(position: &Index, shape: &[usize]) -> Vec<Index> {
    unravel_in(position, shape, &Vec::from_iter(0..shape.len()))
}

/// The point at a position along the axes in `order`, slowest first. Other coordinates are zero.
pub fn unravel_in(position: &Index, shape: &[usize], order: &[usize]) -> Vec<Index> {
    let (mut point, mut rest) = (vec![Index::ZERO; shape.len()], position.clone());
    for &axis in order.iter().rev() {
        (rest, point[axis]) = rest.div_rem(shape[axis]);
    }
    point
}

/// The dense strides of a tensor whose axes lie in `order`, slowest first.
pub fn strides_in(shape: &[usize], order: &[usize]) -> Vec<usize> {
    let (mut strides, mut stride) = (vec![0; shape.len()], 1);
    for &axis in order.iter().rev() {
        strides[axis] = stride;
        stride *= shape[axis];
    }
    strides
}

/// The same element's coordinates in another shape.
pub fn reshape(point: &[Index], from: &[usize], to: &[usize]) -> Vec<Index> {
    if from == to { point.to_vec() } else { unravel(&ravel(point, from), to) }
}

/// The coordinates in an operand of `shape` that is broadcast to `point`'s.
pub fn broadcast(point: &[Index], shape: &[usize]) -> Vec<Index> {
    let aligned = point[point.len() - shape.len()..].iter().zip(shape);
    aligned.map(|(index, &extent)| if extent == 1 { Index::ZERO } else { index.clone() }).collect()
}

/// The element of an operand of `shape` that a view or an elementwise op reads for a point of its result.
pub fn operand_point(op: &Op, point: &[Index], shape: &[usize]) -> Vec<Index> {
    match op {
        Op::Reshape { shape: reshaped } => reshape(point, reshaped, shape),
        Op::Transpose { order } => {
            let mut moved = point.to_vec();
            order.iter().zip(point).for_each(|(&axis, index)| moved[axis] = index.clone());
            moved
        }
        Op::Slice { starts, steps, .. } => {
            let step = |axis: usize| point[axis].clone() * steps[axis] as i64 + starts[axis];
            (0..point.len()).map(step).collect()
        }
        _ => broadcast(point, shape),
    }
}

/// Where a window's tap meets its input, on each spatial axis. It may be in the padding.
pub fn under_window(window: &Window, position: &[Index], tap: &[Index]) -> Vec<Index> {
    let coordinate = |axis: usize| {
        position[axis].clone() * window.strides[axis] + tap[axis].clone() * window.dilations[axis]
            - window.before[axis]
    };
    (0..position.len()).map(coordinate).collect()
}

/// A point's axes, from the one that moves slowest as `variables` grow. Earlier variables count more.
pub fn order_by_pace(point: &[Index], variables: &[Variable]) -> Vec<usize> {
    let paces = |axis: usize| variables.iter().map(move |&variable| point[axis].pace(variable));
    let mut order = Vec::from_iter(0..point.len());
    order.sort_by(|&a, &b| paces(a).partial_cmp(paces(b)).expect("a pace is a number"));
    order
}

/// The axes of a domain, from the one that moves `address` most. Those that do not move it lead.
pub fn order_by_stride(address: &Index, rank: usize) -> Vec<usize> {
    let stride = |axis: usize| match address.pace(Variable::Axis(axis)) {
        0.0 => f64::INFINITY,
        pace => pace,
    };
    let mut order = Vec::from_iter(0..rank);
    order.sort_by(|&a, &b| stride(b).total_cmp(&stride(a)));
    order
}

/// The order of the axes of `[N, C, ...]` that has the channels last.
pub fn channels_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

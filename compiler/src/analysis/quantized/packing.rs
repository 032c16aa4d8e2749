//! The weights that stay quantized in a plan, and how a matrix of them is laid out.
//!
//! A cell has 64 terms of 16 lines. It starts with a plane of 128 words for each 4 bits of a code. The
//! words at one place have 8 neighbouring terms of a line, and each of 32 threads has 4 places. Then come
//! the lines' scales, and their zeros. `cuda/gemv_codes.cuh` reads all this.

use std::collections::HashMap;

use graphshot_ir::{Binary, DType, Element, Graph, Op, Value, bf16, f16};

use super::{Code, Parts};
use crate::Error;
use crate::analysis::{Folder, foldable_values};

pub const CELL_TERMS: usize = 64;
pub const CELL_LINES: usize = 16;
pub const PLANE_BYTES: usize = CELL_TERMS * CELL_LINES / 2;
/// Smaller weights are written out, which lets every kind of kernel take them at its best.
pub const LEAST_ELEMENTS: usize = 1 << 14;

pub struct Quantized {
    pub parts: Parts,
    /// A bound on the weights' magnitudes.
    pub peak: f64,
    /// With none, a kernel reads each part as a plain constant.
    pub packing: Option<Packing>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    pub depth_axis: usize,
    pub planes: usize,
    /// What is taken from each code and each zero, so that no code is negative.
    pub least: i32,
    /// How many scales a line has in a cell, and in what type.
    pub blocks: usize,
    pub scale: DType,
    pub zero: Zero,
    /// The cells along the depth that lie together, and that a warp copies at once.
    pub cells: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Zero {
    Uniform(u8),
    Stored(DType),
}

impl Packing {
    pub fn scales_start(&self) -> usize {
        self.planes * PLANE_BYTES
    }

    pub fn zeros_start(&self) -> usize {
        self.scales_start() + self.blocks * CELL_LINES * self.scale.size()
    }

    pub fn cell_bytes(&self) -> usize {
        let size = if let Zero::Stored(dtype) = self.zero { dtype.size() } else { 0 };
        self.zeros_start() + self.blocks * CELL_LINES * size
    }
}

/// By value: the large constants that kernels read, and that have parts.
pub fn find_quantized(g: &mut Graph) -> Result<HashMap<Value, Quantized>, Error> {
    let (is_constant, mut depth_axes) = (foldable_values(g), Vec::new());
    for node in g.nodes().iter().filter(|node| !is_constant[node.results[0].index()]) {
        for (place, &x) in node.operands.iter().enumerate() {
            let depth_axis = match (&node.op, place) {
                (Op::MatMul, 1) => Some(0),
                (Op::Gather { axis: 0 }, 0) => Some(1),
                _ => None,
            };
            if is_constant[x.index()] && g.ty(x).elements() >= LEAST_ELEMENTS {
                depth_axes.push((x, depth_axis.filter(|_| g.ty(x).rank() == 2)));
            }
        }
    }
    let (mut found, mut folder) = (HashMap::new(), Folder::default());
    for (value, depth_axis) in depth_axes {
        let Some(parts) = (!found.contains_key(&value)).then(|| Parts::of(g, value)).flatten()
        else {
            continue;
        };
        // A scale for each element would take more than the weights written out.
        if parts.runs.iter().product::<usize>() < 8 {
            continue;
        }
        let mut numbers = |x: Option<Value>, otherwise: f32| match x {
            Some(x) => Ok(folder
                .evaluate(g, x)?
                .distinct_in_memory_order()
                .values()
                .map_err(Error::input)?
                .to_vec()),
            None => Ok::<_, Error>(vec![otherwise]),
        };
        let (zeros, scales) = (numbers(parts.zero, 0.0)?, numbers(parts.scale, 1.0)?);
        let [least, most] =
            if parts.code == Code::Fp8 { [-448, 448] } else { range(g, parts.codes, 1 << 10) };
        let reach = zeros.iter().map(|zero| (most as f32 - zero).max(zero - least as f32));
        let peak = reach.fold(0.0, f32::max) * scales.iter().fold(0.0, |peak, x| x.abs().max(peak));
        let packing = depth_axis
            .filter(|_| parts.code != Code::Fp8 && g.dtype(value).arithmetic() == DType::F32)
            .and_then(|axis| packing(g, &parts, axis, [least, most], &zeros, &scales));
        found.insert(value, Quantized { parts, peak: peak.into(), packing });
    }
    Ok(found)
}

fn packing(
    graph: &Graph,
    parts: &Parts,
    depth_axis: usize,
    [least, most]: [i32; 2],
    zeros: &[f32],
    scales: &[f32],
) -> Option<Packing> {
    let (depth, run) = (graph.shape(parts.codes)[depth_axis], parts.runs[depth_axis]);
    let blocks = [1, 2].into_iter().find(|n| run == depth || run.is_multiple_of(CELL_TERMS / n))?;
    let planes = if most - least < 16 { 1 } else { 2 };
    // The bottom of the codes' usual range, so that the layers of a model have equal kernels.
    let bottom = if parts.code == Code::I8 { -(1 << (4 * planes - 1)) } else { 0 };
    let least = if least >= bottom && most - bottom < 1 << (4 * planes) { bottom } else { least };
    let is_byte = |zero: &f32| f32::from((zero - least as f32) as u8) == zero - least as f32;
    let zero = match zeros.iter().all(is_byte) {
        true if zeros.iter().all(|&zero| zero == zeros[0]) => {
            Zero::Uniform((zeros[0] - least as f32) as u8)
        }
        true => Zero::Stored(DType::U8),
        false => Zero::Stored(DType::F32),
    };
    let narrow = [(DType::F16, holds::<f16> as fn(&[f32]) -> bool), (DType::BF16, holds::<bf16>)];
    let scale = narrow.iter().find(|(_, holds)| holds(scales)).map_or(DType::F32, |found| found.0);
    let cells =
        (1..=4 / planes).rfind(|&cells| depth.div_ceil(CELL_TERMS).is_multiple_of(cells))?;
    Some(Packing { depth_axis, planes, least, blocks, scale, zero, cells })
}

fn holds<T: Element>(numbers: &[f32]) -> bool {
    numbers.iter().all(|&x| T::from_f64(x.into()).to_f64() == f64::from(x))
}

/// The least and the greatest that constant bytes can be, by at most so many of the ops that unpack them.
fn range(graph: &Graph, bytes: Value, ops: usize) -> [i32; 2] {
    let any = if graph.dtype(bytes) == DType::I8 { [-128, 127] } else { [0, 255] };
    let Some(node) = graph.producer(bytes).filter(|_| ops > 0) else { return any };
    let of = |operand: usize| range(graph, node.operands[operand], (ops - 1) / node.operands.len());
    let hull = |a: [i32; 2], b: [i32; 2]| [a[0].min(b[0]), a[1].max(b[1])];
    let [least, most] = match &node.op {
        Op::Constant(constant) => {
            let stored = constant.tensor.distinct_in_memory_order().to_bytes();
            // With its sign flipped, a signed byte sorts as an unsigned one.
            let sorted = stored.iter().map(|&byte| byte ^ any[0] as u8);
            [sorted.clone().min(), sorted.max()].map(|x| i32::from(x.unwrap_or(0)) + any[0])
        }
        Op::Binary(Binary::And) if let [(0..), mask] = of(1) => [0, mask],
        Op::Binary(Binary::Xor) if let [(0..), most] = hull(of(0), of(1)) => {
            [0, (most as u32 + 1).next_power_of_two() as i32 - 1]
        }
        Op::Binary(Binary::Sub) => {
            let ([a, b], [c, d]) = (of(0), of(1));
            [a - d, b - c]
        }
        Op::Concat { .. } | Op::Pad { .. } => {
            (0..node.operands.len()).map(of).reduce(hull).unwrap_or(any)
        }
        Op::Cast(_) if graph.dtype(node.operands[0]).size() == 1 => of(0),
        op if op.is_view() => of(0),
        _ => any,
    };
    if any[0] <= least && most <= any[1] { [least, most] } else { any }
}

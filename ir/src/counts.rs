//! How a program of fixed shapes takes and gives tensors whose sizes are known only at run time.
//!
//! Such a port has the shape of its capacity. Its real elements lie dense at its start, in the
//! row-major order of their real shape. The real sizes travel in ports that callers do not see: the
//! last inputs, one i64 for each range, and the last output, which is a vector of i64.

use serde::{Deserialize, Serialize};

use crate::{Tensor, TensorType};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub ranges: Vec<SizeRange>,
    /// Each has its count in one of the `ranges`.
    pub inputs: Vec<CountedAxis>,
    /// Each has its count in an element of the output of sizes.
    pub outputs: Vec<CountedAxis>,
    /// Whether there is an output of sizes. There is if anything is counted.
    pub has_sizes: bool,
}

/// The sizes of a dimension that one member of a family takes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SizeRange {
    pub name: String,
    pub least: usize,
    pub most: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CountedAxis {
    pub port: String,
    pub axis: usize,
    pub count: usize,
}

/// A port's name, and its type at capacity.
pub type Declared<'a> = (&'a str, &'a TensorType);

impl Counts {
    /// The name of the output of sizes.
    pub const SIZES: &str = "sizes of the outputs";

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The inputs that a caller gives, among all that are not states.
    pub fn given<'a, T>(&self, inputs: &'a [T]) -> &'a [T] {
        &inputs[..inputs.len() - self.ranges.len()]
    }

    /// The outputs that a caller gets, among all that are not states.
    pub fn taken<'a, T>(&self, outputs: &'a [T]) -> &'a [T] {
        &outputs[..outputs.len() - usize::from(self.has_sizes)]
    }

    /// The position among the `ranges` of an input's axis, if that is counted.
    pub fn range_of(&self, input: &str, axis: usize) -> Option<usize> {
        self.inputs.iter().find(|x| x.axis == axis && x.port == input).map(|x| x.count)
    }

    pub fn counts_input(&self, name: &str) -> bool {
        self.inputs.iter().any(|counted| counted.port == name)
    }

    pub fn counts_output(&self, name: &str) -> bool {
        self.outputs.iter().any(|counted| counted.port == name)
    }

    /// Whether an input takes this shape, whatever those of the others.
    pub fn takes(&self, (name, ty): Declared, shape: &[usize]) -> bool {
        let fits = |axis: usize| match self.range_of(name, axis).map(|at| &self.ranges[at]) {
            Some(range) => (range.least..=range.most).contains(&shape[axis]),
            None => shape[axis] == ty.shape[axis],
        };
        shape.len() == ty.rank() && (0..shape.len()).all(fits)
    }

    /// The size of one of the `ranges`, unless its axes disagree. `extent` reads an input's axis.
    pub fn size(&self, range: usize, extent: impl Fn(&CountedAxis) -> usize) -> Option<usize> {
        let mut extents = self.inputs.iter().filter(|x| x.count == range).map(extent);
        let first = extents.next()?;
        extents.all(|other| other == first).then_some(first)
    }

    /// The size of each range, if these inputs go together and take these shapes.
    pub fn sizes(&self, inputs: &[Declared], shapes: &[&[usize]]) -> Option<Vec<usize>> {
        let pairs = || inputs.iter().zip(shapes);
        if shapes.len() != inputs.len() || !pairs().all(|(&port, shape)| self.takes(port, shape)) {
            return None;
        }
        let extent = |counted: &CountedAxis| {
            let found = pairs().find(|((name, _), _)| *name == counted.port);
            found.map_or(0, |(_, shape)| shape[counted.axis])
        };
        (0..self.ranges.len()).map(|range| self.size(range, extent)).collect()
    }

    /// Turns an output's capacities into its real shape.
    pub fn resize(&self, output: &str, shape: &mut [usize], sizes: &[i64]) {
        for counted in self.outputs.iter().filter(|counted| counted.port == output) {
            let extent = &mut shape[counted.axis];
            *extent = sizes[counted.count].clamp(0, *extent as i64) as usize;
        }
    }

    /// What the program itself takes for a caller's tensors, if they fit. Any states follow the
    /// inputs in both. The unused capacity is filled with the byte `spare`.
    pub fn fill(&self, inputs: &[Declared], tensors: &[Tensor], spare: u8) -> Option<Vec<Tensor>> {
        let inputs = self.given(inputs);
        let (given, states) = tensors.split_at_checked(inputs.len())?;
        let sizes = self.sizes(inputs, &Vec::from_iter(given.iter().map(Tensor::shape)))?;
        let filled = inputs.iter().zip(given).map(|(&(_, ty), tensor)| {
            if tensor.ty() == ty || tensor.dtype() != ty.dtype {
                return (tensor.ty() == ty).then(|| tensor.clone());
            }
            let mut bytes = tensor.to_bytes().to_vec();
            bytes.resize(ty.bytes(), spare);
            Tensor::from_bytes(ty.clone(), bytes).ok()
        });
        let sizes = sizes.into_iter().map(|size| Tensor::scalar(size as i64));
        filled.chain(sizes.chain(states.iter().cloned()).map(Some)).collect()
    }

    /// What a caller gets for the program's own results. Any states follow the outputs in both.
    pub fn trim(&self, outputs: &[Declared], mut results: Vec<Tensor>) -> Vec<Tensor> {
        if !self.has_sizes {
            return results;
        }
        let sizes = results.remove(outputs.len() - 1);
        let sizes = sizes.values::<i64>().expect("sizes are i64");
        for (&(name, ty), result) in self.taken(outputs).iter().zip(&mut results) {
            let mut real = ty.clone();
            self.resize(name, &mut real.shape, &sizes);
            let bytes = result.to_bytes().slice(..real.bytes());
            *result = Tensor::from_bytes(real, bytes).expect("the bytes were cut to the type");
        }
        results
    }

    /// An input's type with its ranges, as in `i64[1..32, 8]`.
    pub fn spell_input(&self, (name, ty): Declared) -> String {
        spell(ty, |axis| {
            let SizeRange { least, most, .. } = self.ranges[self.range_of(name, axis)?];
            (least < most).then(|| format!("{least}..{most}"))
        })
    }

    /// An output's type with its capacities, as in `f32[..300, 4]`.
    pub fn spell_output(&self, (name, ty): Declared) -> String {
        let is_counted = |axis| self.outputs.iter().any(|x| x.axis == axis && x.port == name);
        spell(ty, |axis| is_counted(axis).then(|| format!("..{}", ty.shape[axis])))
    }

    /// The counts of a family's first member, with ranges that span those of all.
    pub fn spanning<'a>(mut family: impl Iterator<Item = &'a Self>) -> Self {
        let mut all = family.next().cloned().unwrap_or_default();
        for member in family {
            for (range, other) in all.ranges.iter_mut().zip(&member.ranges) {
                (range.least, range.most) =
                    (range.least.min(other.least), range.most.max(other.most));
            }
        }
        all
    }
}

fn spell(ty: &TensorType, counted: impl Fn(usize) -> Option<String>) -> String {
    let axes = (0..ty.rank()).map(|at| counted(at).unwrap_or_else(|| ty.shape[at].to_string()));
    format!("{}[{}]", ty.dtype, Vec::from_iter(axes).join(", "))
}

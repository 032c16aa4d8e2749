//! How a plan's constants follow from the model's weights: a small program on flat arrays.

use std::borrow::Cow;
use std::collections::BinaryHeap;

use bytes::Bytes;
use graphshot_ir::{DType, TensorType};
use serde::{Deserialize, Serialize};

use super::elements;
use crate::{Error, ErrorKind, parallel};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Recipes {
    /// In the order of their names.
    pub weights: Vec<Weight>,
    /// Each after its operands.
    pub steps: Vec<Step>,
    /// Tables and literals, and the weights that a constant takes along with others.
    #[serde(skip)]
    pub data: Bytes,
}

/// A named tensor in the model's files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Weight {
    pub name: String,
    pub ty: TensorType,
    pub role: Role,
    /// The weight that the model's file copies it from, and whose new values it takes too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy_of: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Replaceable,
    /// The compiler has relied on its elements, which have this hash.
    Fixed(u64),
    Unused,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Step {
    pub operation: Operation,
    pub operands: Vec<usize>,
    pub dtype: DType,
    pub elements: usize,
    /// For [`Operation::Given`]: which weight it is, and where it is in the data. It has one or both.
    pub weight: Option<usize>,
    pub offset: Option<usize>,
    /// Where its result is among the plan's constants, if it is one.
    pub constant: Option<usize>,
    /// The first weights gave this, as a mask of infinities does, so new ones may too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tolerated: Option<Unfit>,
}

/// How a type fails to hold a result.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unfit {
    Vanishes,
    Overflows,
    IsNan,
}

/// Arithmetic takes operands of the result's length. It is done in f64, and rounded once.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Given,
    /// `(x, tables...)`, with a table of i64 for each axis of the result. An element is that of `x`
    /// at the sum of its entries, or zero if one of them is negative.
    Pick,
    /// `(rows, parts...)`: each part is cut in so many rows, and they lie side by side.
    Join,
    Cast,
    RoundToTf32,
    Neg,
    Abs,
    Sqrt,
    Add,
    Sub,
    Mul,
    Div,
}

/// Is told of a step whose result its type cannot hold, and of how. It may let that pass.
type Judge<'a> = &'a (dyn Fn(usize, Unfit) -> Result<(), Error> + Sync);

impl Step {
    pub fn bytes(&self) -> usize {
        self.elements * self.dtype.size()
    }
}

impl Recipes {
    /// Makes each constant that takes any of the `new` weights, and has it stored at its offset.
    pub fn follow(
        &self,
        new: &[Option<&[u8]>],
        judge: Judge,
        store: &(dyn Fn(usize, &[u8]) + Sync),
    ) -> Result<(), Error> {
        let mut is_changed = Vec::with_capacity(self.steps.len());
        for step in &self.steps {
            let is_new = step.weight.is_some_and(|weight| new[weight].is_some());
            is_changed.push(is_new || step.operands.iter().any(|&operand| is_changed[operand]));
        }
        parallel::each(self.steps.len(), &|step| {
            if let Some(offset) = self.steps[step].constant.filter(|_| is_changed[step]) {
                store(offset, &self.make(step, new, judge)?);
            }
            Ok(())
        })
    }

    /// The step and all that it takes, in order.
    pub fn behind(&self, last: usize) -> Vec<usize> {
        let (mut found, mut pending) = (Vec::new(), BinaryHeap::from([last]));
        while let Some(step) = pending.pop() {
            if found.last() != Some(&step) {
                found.push(step);
                self.steps[step].operands.iter().for_each(|&operand| pending.push(operand));
            }
        }
        found.reverse();
        found
    }

    pub(super) fn names_behind(&self, step: usize) -> String {
        let weights = self.behind(step).into_iter().filter_map(|step| self.steps[step].weight);
        Vec::from_iter(weights.map(|at| format!("`{}`", self.weights[at].name))).join(", ")
    }

    fn make<'a>(
        &'a self,
        last: usize,
        new: &[Option<&'a [u8]>],
        judge: Judge,
    ) -> Result<Cow<'a, [u8]>, Error> {
        let order = self.behind(last);
        let place = |step: usize| order.partition_point(|&other| other < step);
        let mut last_readers = vec![last; order.len()];
        for &number in &order {
            self.steps[number].operands.iter().for_each(|&x| last_readers[place(x)] = number);
        }
        let mut made = Vec::<Cow<[u8]>>::new();
        for &number in &order {
            let step = &self.steps[number];
            let operands = step.operands.iter().map(|&x| (self.steps[x].dtype, &*made[place(x)]));
            let operands = Vec::from_iter(operands);
            let result = match step.operation {
                Operation::Given => {
                    let kept = step.offset.map(|offset| &self.data[offset..][..step.bytes()]);
                    step.weight.and_then(|weight| new[weight]).or(kept).map(Cow::from)
                }
                Operation::Pick => elements::pick(&operands).map(Cow::from),
                Operation::Join => elements::join(&operands).map(Cow::from),
                arithmetic => {
                    let (bytes, fault) = elements::map(arithmetic, &operands, step.dtype);
                    fault.map_or(Ok(()), |fault| judge(number, fault))?;
                    Some(bytes.into())
                }
            };
            let broken = || {
                Error::new(
                    ErrorKind::BadPlan,
                    format!("step {number} of the plan's recipes is broken"),
                )
            };
            made.push(result.filter(|bytes| bytes.len() == step.bytes()).ok_or_else(broken)?);
            for &spent in step.operands.iter().filter(|&&x| last_readers[place(x)] == number) {
                made[place(spent)] = Cow::default();
            }
        }
        Ok(made.pop().unwrap_or_default())
    }

    /// The first step that does not fit its operands, or a plan with so many bytes of constants.
    pub(crate) fn first_invalid(&self, constant_bytes: usize) -> Option<usize> {
        self.steps.iter().enumerate().position(|(number, step)| {
            let lies_in = |offset: Option<usize>, bytes: usize| {
                offset.is_none_or(|offset| offset.saturating_add(step.bytes()) <= bytes)
            };
            let is_its = |at: usize| {
                self.weights.get(at).is_some_and(|Weight { ty, .. }| {
                    ty.is_within_limits() && ty.bytes() == step.bytes()
                })
            };
            let mut lengths = step.operands.iter().map(|&x| self.steps[x].elements);
            let is_valid = step.elements <= TensorType::MAX_ELEMENTS
                && step.operands.iter().all(|&operand| operand < number)
                && lies_in(step.offset, self.data.len())
                && lies_in(step.constant, constant_bytes)
                && step.weight.is_none_or(is_its)
                && match step.operation {
                    Operation::Given => true,
                    Operation::Pick => {
                        (2..=1 + TensorType::MAX_RANK).contains(&step.operands.len())
                            && lengths.skip(1).try_fold(1, usize::checked_mul)
                                == Some(step.elements)
                    }
                    Operation::Join => step.operands.len() > 1,
                    _ => !step.operands.is_empty() && lengths.all(|n| n == step.elements),
                };
            !is_valid
        })
    }
}

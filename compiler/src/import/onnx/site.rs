//! One node, as the function that imports its op sees it.

use graphshot_ir::{DType, Tensor, TensorType};

use super::counts::Size;
use super::error::{Lowered, Refusal, invalid, require, unsupported};
use super::proto::{self, Attribute, AttributeKind};
use super::val::{Built, GraphBuilder, Val};
use super::weights::{self, Weights};

/// An attribute under the name that its node knows it by, which in a function may not be its own.
pub type NamedAttribute<'m> = (&'m str, &'m Attribute);

#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub builder: &'a GraphBuilder,
    pub weights: &'a Weights<'a>,
    pub opset: i64,
    pub node: &'a proto::Node,
    pub inputs: &'a [Option<Val<'a>>],
    pub attributes: &'a [NamedAttribute<'a>],
}

pub fn size(number: i64) -> Lowered<usize> {
    let fits = |size: &usize| *size <= TensorType::MAX_ELEMENTS;
    usize::try_from(number).ok().filter(fits).ok_or_else(|| invalid!("{number} is not a size"))
}

pub fn sizes(numbers: &[i64]) -> Lowered<Vec<usize>> {
    numbers.iter().copied().map(size).collect()
}

/// Inputs and outputs.
impl<'a> Site<'a> {
    pub fn optional(self, index: usize) -> Option<Val<'a>> {
        self.inputs.get(index).copied().flatten()
    }

    pub fn input(self, index: usize) -> Built<'a> {
        self.optional(index).ok_or_else(|| invalid!("its input {index} is missing"))
    }

    /// The inputs after the first.
    pub fn rest(self) -> Lowered<Vec<Val<'a>>> {
        (1..self.inputs.len()).map(|index| self.input(index)).collect()
    }

    pub fn wants_output(self, index: usize) -> bool {
        self.node.outputs.get(index).is_some_and(|name| !name.is_empty())
    }

    /// What `lower` makes of a node with these inputs and this one's attributes.
    pub fn as_if(self, inputs: &[Val<'a>], lower: fn(Site) -> Built) -> Built<'a> {
        let inputs = Vec::from_iter(inputs.iter().copied().map(Some));
        Ok(self.builder.val(lower(Site { inputs: &inputs, ..self })?.value))
    }

    /// Reads an input at compile time.
    fn known<T>(self, index: usize, read: impl FnOnce(Val) -> Lowered<T>) -> Lowered<T> {
        let blame =
            |refusal: Refusal| refusal.within(&format!("input {}", self.node.inputs[index]));
        read(self.input(index)?).map_err(blame)
    }

    pub fn known_ints(self, index: usize) -> Lowered<Vec<i64>> {
        self.known(index, |x| x.evaluate_ints())
    }

    pub fn known_floats(self, index: usize) -> Lowered<Vec<f64>> {
        self.known(index, |x| Ok(x.evaluate()?.to_f64()))
    }

    pub fn known_int(self, index: usize) -> Lowered<i64> {
        self.known(index, |x| Ok(x.reshape(&[])?.evaluate_ints()?[0]))
    }

    pub fn known_float(self, index: usize) -> Lowered<f64> {
        self.known(index, |x| Ok(x.reshape(&[])?.evaluate()?.to_f64()[0]))
    }

    /// A list that older opsets give as an attribute, and newer ones as an input.
    pub fn list(self, name: &str, index: usize) -> Lowered<Option<Vec<i64>>> {
        match self.optional(index) {
            Some(_) => self.known_ints(index).map(Some),
            None => self.ints(name),
        }
    }

    /// A list of integers that may be known only at run time.
    pub fn known_sizes(self, index: usize) -> Lowered<Vec<Size>> {
        self.known(index, |x| x.evaluate_sizes())
    }

    /// The sizes of new axes, each of which needs a capacity.
    pub fn counts(self, index: usize) -> Lowered<Vec<Size>> {
        self.known_sizes(index)?.iter().map(|size| self.builder.count(size)).collect()
    }

    /// Like [`list`](Self::list), and its numbers may be known only at run time.
    pub fn size_list(self, name: &str, index: usize) -> Lowered<Vec<Size>> {
        match self.optional(index) {
            Some(_) => self.known_sizes(index),
            None => Ok(self.required_list(name, index)?.into_iter().map(Size::from).collect()),
        }
    }

    pub fn required_list(self, name: &str, index: usize) -> Lowered<Vec<i64>> {
        self.list(name, index)?.ok_or_else(|| invalid!("it needs its {name}"))
    }
}

/// Attributes.
impl<'a> Site<'a> {
    pub fn attribute(self, name: &str, kind: AttributeKind) -> Lowered<Option<&'a Attribute>> {
        let Some(&(_, found)) = self.attributes.iter().find(|(key, _)| *key == name) else {
            return Ok(None);
        };
        require!(found.kind == kind as i32, "its attribute {name} must be of the kind {kind:?}");
        Ok(Some(found))
    }

    pub fn optional_int(self, name: &str) -> Lowered<Option<i64>> {
        Ok(self.attribute(name, AttributeKind::Int)?.map(|found| found.int))
    }

    pub fn int(self, name: &str, default: i64) -> Lowered<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    pub fn required_int(self, name: &str) -> Lowered<i64> {
        self.optional_int(name)?.ok_or_else(|| invalid!("it needs the attribute {name}"))
    }

    /// A required attribute that counts something.
    pub fn count(self, name: &str) -> Lowered<usize> {
        let count = self.required_int(name)?;
        require!((1..=i32::MAX.into()).contains(&count), "its {name} cannot be {count}");
        Ok(count as usize)
    }

    pub fn count_or(self, name: &str, default: usize) -> Lowered<usize> {
        if self.optional_int(name)?.is_some() { self.count(name) } else { Ok(default) }
    }

    pub fn flag(self, name: &str, default: bool) -> Lowered<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    pub fn ints(self, name: &str) -> Lowered<Option<Vec<i64>>> {
        Ok(self.attribute(name, AttributeKind::Ints)?.map(|found| found.ints.clone()))
    }

    pub fn optional_float(self, name: &str) -> Lowered<Option<f64>> {
        Ok(self.attribute(name, AttributeKind::Float)?.map(|found| found.float.into()))
    }

    pub fn float(self, name: &str, default: f32) -> Lowered<f64> {
        Ok(self.optional_float(name)?.unwrap_or(default.into()))
    }

    pub fn floats(self, name: &str) -> Lowered<Option<&'a [f32]>> {
        Ok(self.attribute(name, AttributeKind::Floats)?.map(|found| &found.floats[..]))
    }

    pub fn text(self, name: &str) -> Lowered<Option<&'a str>> {
        let found = self.attribute(name, AttributeKind::String)?;
        let text = found.map(|found| str::from_utf8(&found.text)).transpose();
        text.map_err(|_| invalid!("its attribute {name} is not text"))
    }

    /// The meaning of a text attribute. The first choice is the default.
    pub fn choice<T: Copy>(self, name: &str, choices: &[(&str, T)]) -> Lowered<T> {
        let text = self.text(name)?.unwrap_or(choices[0].0);
        let found = choices.iter().find(|(word, _)| *word == text).map(|&(_, meaning)| meaning);
        found.ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
            invalid!("its {name} is {text:?}, and must be one of {}", words.join(", "))
        })
    }

    pub fn dtype(self, name: &str) -> Lowered<Option<DType>> {
        self.optional_int(name)?.map(weights::dtype).transpose()
    }

    pub fn tensor(self, name: &str) -> Lowered<Option<Tensor>> {
        let found = self.attribute(name, AttributeKind::Tensor)?;
        let Some(tensor) = found.and_then(|found| found.tensor.as_ref()) else { return Ok(None) };
        weights::dtype(tensor.dtype.into())?;
        self.weights.read(tensor).map(Some)
    }

    /// The axis of the first input that the attribute `axis` names.
    pub fn axis(self, default: i64) -> Lowered<usize> {
        self.input(0)?.axis(self.int("axis", default)?)
    }
}

/// Refusing the forms of an op that graphshot lacks.
impl Site<'_> {
    pub fn refuse_inputs(self, named: &[(usize, &str)]) -> Lowered<()> {
        let given = named.iter().find(|(index, _)| self.optional(*index).is_some());
        given.map_or(Ok(()), |(_, name)| Err(lacks(&format!("the input {name}"))))
    }

    /// Each of these attributes must be absent, or have that value.
    pub fn refuse_unless(self, defaults: &[(&str, i64)]) -> Lowered<()> {
        defaults.iter().try_for_each(|&(name, default)| match self.int(name, default)? {
            given if given == default => Ok(()),
            given => Err(lacks(&format!("{name} = {given}"))),
        })
    }

    /// onnxruntime adds inputs and attributes to its ops, with no new version to tell of it.
    /// `attributes` has the known names, with spaces between.
    pub fn refuse_unknown(self, inputs: usize, attributes: &str) -> Lowered<()> {
        if let Some(index) = (inputs..self.inputs.len()).find(|&at| self.optional(at).is_some()) {
            return Err(lacks(&format!("the unknown input {index}, {}", self.node.inputs[index])));
        }
        let is_known = |name: &str| attributes.split(' ').any(|known| known == name);
        let unknown = self.attributes.iter().find(|(name, _)| !is_known(name));
        unknown.map_or(Ok(()), |(name, _)| Err(lacks(&format!("the unknown attribute {name}"))))
    }
}

fn lacks(feature: &str) -> Refusal {
    unsupported!("it has {feature}. Export the model with standard ops")
}

//! What an expression stands for. Only tensors reach the graph.

use std::rc::Rc;
use std::sync::Arc;

use super::error::{Fault, Parsed, Span};
use super::number::Number;
use super::sparse::Sparse;
use crate::{DType, TensorType, Value};

#[derive(Clone)]
pub(super) enum Item {
    Tensor(Value),
    Number(Number),
    List(Rc<[Number]>),
    String(Rc<str>),
    DType(DType),
    Type(Rc<TensorType>),
    Sparse(Rc<Sparse>),
    Function(Arc<str>),
    /// `None`, which as a subscript adds an axis.
    NewAxis,
}

/// An item, and the expression to blame for it.
#[derive(Clone)]
pub(super) struct Located {
    pub item: Item,
    pub span: Span,
}

impl Located {
    pub fn is_not(&self, wanted: &str) -> Fault {
        let found = match &self.item {
            Item::Tensor(_) => "a tensor".into(),
            Item::Number(number) => number.to_string(),
            Item::List(numbers) if numbers.len() > TensorType::MAX_RANK => "a long list".into(),
            Item::List(numbers) => {
                format!("[{}]", Vec::from_iter(numbers.iter().map(Number::to_string)).join(", "))
            }
            Item::Sparse(_) => "a sparse matrix".into(),
            Item::Function(name) => format!("the function `{name}`"),
            Item::NewAxis => "None".into(),
            Item::String(_) => "a string".into(),
            Item::DType(dtype) => format!("the element type {dtype}"),
            Item::Type(ty) => format!("the type {ty}"),
        };
        self.span.fault(format!("expected {wanted}, found {found}"))
    }

    pub fn number(&self) -> Parsed<Number> {
        match self.item {
            Item::Number(number) => Ok(number),
            _ => Err(self.is_not("a number")),
        }
    }

    pub fn float(&self) -> Parsed<f64> {
        self.number()?.float().ok_or_else(|| self.is_not("a number"))
    }

    pub fn flag(&self) -> Parsed<bool> {
        match self.item {
            Item::Number(Number::Bool(truth)) => Ok(truth),
            _ => Err(self.is_not("true or false")),
        }
    }

    pub fn count(&self) -> Parsed<usize> {
        whole(self.number()?).ok_or_else(|| self.is_not("a whole number from 0 to 2^64 - 1"))
    }

    pub fn integer(&self) -> Parsed<isize> {
        whole(self.number()?).ok_or_else(|| self.is_not("a whole number that fits i64"))
    }

    pub fn counts(&self) -> Parsed<Vec<usize>> {
        self.list(whole).ok_or_else(|| self.is_not("a list of whole numbers, none negative"))
    }

    pub fn integers(&self) -> Parsed<Vec<isize>> {
        self.list(whole).ok_or_else(|| self.is_not("a list of whole numbers"))
    }

    /// A list, or one number that stands for `length` equal ones.
    pub fn repeated(&self, length: usize) -> Parsed<Vec<usize>> {
        match self.item {
            Item::Number(_) => Ok(vec![self.count()?; length]),
            _ => self.counts(),
        }
    }

    /// A negative axis counts from the end.
    pub fn axis(&self, rank: usize) -> Parsed<usize> {
        axis(self.number()?, rank).ok_or_else(|| self.is_not(&format!("one of {rank} axes")))
    }

    /// A list of axes, or one axis.
    pub fn axes(&self, rank: usize) -> Parsed<Vec<usize>> {
        if let Item::Number(_) = self.item {
            return Ok(vec![self.axis(rank)?]);
        }
        let axes = self.list(|number| axis(number, rank));
        axes.ok_or_else(|| self.is_not(&format!("a list of some of {rank} axes")))
    }

    pub fn string(&self) -> Parsed<Rc<str>> {
        match &self.item {
            Item::String(text) => Ok(text.clone()),
            _ => Err(self.is_not("a string in double quotes")),
        }
    }

    /// The meaning of a string that must be one of these.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Parsed<T> {
        let text = self.string()?;
        choices.iter().find(|choice| *choice.0 == *text).map(|choice| choice.1).ok_or_else(|| {
            let words = Vec::from_iter(choices.iter().map(|choice| format!("{:?}", choice.0)));
            self.span.fault(format!("expected one of {}", words.join(", ")))
        })
    }

    pub fn dtype(&self) -> Parsed<DType> {
        match self.item {
            Item::DType(dtype) => Ok(dtype),
            _ => Err(self.is_not("an element type such as f32")),
        }
    }

    pub fn ty(&self) -> Parsed<TensorType> {
        match &self.item {
            Item::Type(ty) => Ok(TensorType::clone(ty)),
            _ => Err(self.is_not("a type such as f32[2, 3]")),
        }
    }

    fn list<T>(&self, convert: impl Fn(Number) -> Option<T>) -> Option<Vec<T>> {
        let Item::List(numbers) = &self.item else { return None };
        numbers.iter().map(|&number| convert(number)).collect()
    }
}

fn whole<T: TryFrom<i128>>(number: Number) -> Option<T> {
    number.integer()?.try_into().ok()
}

fn axis(number: Number, rank: usize) -> Option<usize> {
    let axis: isize = whole(number)?;
    if axis < 0 { rank.checked_add_signed(axis) } else { Some(axis as usize) }
}

//! The e-graph's language. A term holds only numbers, so no weight is ever hashed or compared.

use std::collections::HashMap;
use std::rc::Rc;

use bytes::Bytes;
use egg::{Id, Language};
use graphshot_ir::{Op, Tensor, TensorType};

/// Literals of up to this many elements are one literal when their contents are equal.
const MAX_COMPARED: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Term {
    pub head: Head,
    pub operands: Vec<Id>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Head {
    /// A position among the graph's inputs.
    Input(usize),
    /// A position in the [`OpTable`].
    Op(usize),
}

impl Language for Term {
    type Discriminant = Head;

    fn discriminant(&self) -> Head {
        self.head
    }

    fn matches(&self, other: &Self) -> bool {
        self.head == other.head && self.operands.len() == other.operands.len()
    }

    fn children(&self) -> &[Id] {
        &self.operands
    }

    fn children_mut(&mut self) -> &mut [Id] {
        &mut self.operands
    }
}

/// Each distinct op, once.
#[derive(Default)]
pub(super) struct OpTable {
    ops: Vec<Rc<Op>>,
    positions: HashMap<Key, usize>,
}

impl OpTable {
    pub fn intern(&mut self, op: Op) -> Head {
        Head::Op(*self.positions.entry(Key::of(&op)).or_insert_with(|| {
            self.ops.push(Rc::new(op));
            self.ops.len() - 1
        }))
    }

    /// An input has no op.
    pub fn get(&self, head: Head) -> Option<&Rc<Op>> {
        match head {
            Head::Input(_) => None,
            Head::Op(position) => Some(&self.ops[position]),
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    /// The debug form, which has every attribute, and tells -0.0 from 0.0.
    Attributes(String),
    Contents(TensorType, Bytes),
    /// The table keeps the tensor alive, so no other takes its address.
    View(TensorType, usize, Vec<isize>),
}

impl Key {
    fn of(op: &Op) -> Self {
        let Op::Constant(constant) = op else { return Self::Attributes(format!("{op:?}")) };
        let (tensor, ty) = (&constant.tensor, constant.tensor.ty().clone());
        if ty.elements() <= MAX_COMPARED {
            Self::Contents(ty, tensor.to_bytes())
        } else {
            Self::View(ty, address(tensor), tensor.strides().into())
        }
    }
}

fn address(tensor: &Tensor) -> usize {
    tensor.view(Vec::new(), tensor.offset(), Vec::new()).to_bytes().as_ptr().addr()
}

//! The e-graph's language. A term holds only numbers, so no weight is ever hashed or compared.

use std::collections::HashMap;
use std::rc::Rc;

use egg::{Id, Language};
use graphshot_ir::Op;

use crate::analysis::OpKey;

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
    positions: HashMap<OpKey, usize>,
}

impl OpTable {
    pub fn intern(&mut self, op: Op) -> Head {
        Head::Op(*self.positions.entry(OpKey::of(&op)).or_insert_with(|| {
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

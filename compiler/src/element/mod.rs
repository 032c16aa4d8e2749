//! What an element of a value is: a scalar expression of loads. Layout and selection probe such
//! expressions, and every kind of kernel prints them.

mod bounds;
mod evaluate;
mod faults;
mod held;
mod packed;
mod scalar;
mod spare;
mod tiling;
mod updates;
mod view;

use std::collections::HashMap;
use std::ops::Deref;

use graphshot_ir::Value;

use crate::fuse::{Fused, GroupRef};
pub use evaluate::*;
pub use faults::*;
pub use held::*;
pub use scalar::*;
pub use spare::has_work;
pub use tiling::*;
pub use view::*;

/// Where readers find each value that is in global memory.
pub type Homes = HashMap<Value, View>;

/// A group, once all that it loads has its place in memory.
#[derive(Clone, Copy)]
pub struct Context<'c> {
    group: GroupRef<'c>,
    homes: &'c Homes,
}

impl<'c> Deref for Context<'c> {
    type Target = GroupRef<'c>;

    fn deref(&self) -> &GroupRef<'c> {
        &self.group
    }
}

impl<'c> Context<'c> {
    pub fn new(fused: &'c Fused, homes: &'c Homes, group: usize) -> Self {
        Self { group: fused.group(group), homes }
    }

    /// Of another group of the same kernel.
    pub fn moved_to(self, group: GroupRef<'c>) -> Self {
        Self { group, ..self }
    }

    /// Where the kernel loads a value from, unless it computes it or it is a constant.
    pub fn stored_view(&self, value: Value) -> Option<View> {
        if self.constants.contains(value) || !self.fusion.is_loaded(value, self.number) {
            return None;
        }
        Some(match self.fusion.concats.get(&value) {
            Some(slot) => self.homes[&slot.host].part(&slot.corner, self.graph.shape(value)),
            None => self.homes.get(&value)?.clone(),
        })
    }
}

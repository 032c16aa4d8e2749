//! Values that a team of threads keeps on the chip. A thread finds its own elements in its registers,
//! and all others in shared memory.

use std::collections::HashMap;

use graphshot_ir::{DType, Value};

use super::{Evaluator, Scalar, Source};
use crate::index::{Condition, Index, maps};

/// The part of a value that a team has.
#[derive(Clone)]
pub struct Window {
    pub shape: Vec<usize>,
    pub origin: Vec<Index>,
    /// By axis: the value's extent, if the window may run off its end and on from its start.
    pub periods: Vec<Option<usize>>,
}

pub struct Held {
    pub window: Window,
    /// By their points in the value.
    pub own: HashMap<Vec<Index>, Scalar>,
    /// The region of shared memory that has the whole window, and where that starts in it.
    pub region: usize,
    pub start: Index,
    pub dtype: DType,
}

impl Window {
    /// The value's point at a point of the window.
    pub fn outward(&self, point: &[Index]) -> Vec<Index> {
        let coordinate = |axis: usize| {
            let moved = self.origin[axis].clone() + &point[axis];
            self.periods[axis].map_or(moved.clone(), |period| moved.div_rem(period).1)
        };
        (0..point.len()).map(coordinate).collect()
    }

    /// The window's point at a point of the value. Outside the window it is any of its points.
    fn inward(&self, point: &[Index]) -> Vec<Index> {
        let coordinate = |axis: usize| {
            let moved = point[axis].clone() - &self.origin[axis];
            let moved = self.periods[axis].map_or(moved.clone(), |period| moved.div_rem(period).1);
            moved.confined(self.shape[axis])
        };
        (0..point.len()).map(coordinate).collect()
    }
}

impl Evaluator<'_> {
    /// An element of a held value. The point need not lie in the value.
    pub(super) fn held_element(&mut self, value: Value, point: &[Index]) -> Option<Scalar> {
        let Held { window, own, region, start, dtype } = self.held.get(&value)?;
        let inner = window.inward(point);
        if let Some(&scalar) = own.get(point).or_else(|| own.get(&window.outward(&inner))) {
            return Some(scalar);
        }
        let at = maps::ravel(&inner, &window.shape) + start;
        Some(self.dag.load(
            Source::Shared { region: *region, dtype: *dtype },
            at,
            Condition::ALWAYS,
        ))
    }
}

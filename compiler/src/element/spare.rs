//! Elements beyond a count. A block whose results all lie there leaves at once, so memory may hold
//! anything in their place, and what is computed from that must report no overflow.

use graphshot_ir::{Binary, DType, Value};

use super::{BLOCK, Evaluator, Scalar, Stored};
use crate::graphs::reached;
use crate::index::{Condition, Index, MOST_COUNT, Variable};
use crate::options::distinct;

impl Evaluator<'_> {
    /// What holds at a point of a value if some result depends on its element.
    pub fn is_needed(&mut self, value: Value, point: &[Index]) -> Condition {
        let needed = &self.cx.piece.needed;
        needed.of(value).replacing(&mut |variable| match variable {
            Variable::Axis(axis) => Some(point[axis].clone()),
            Variable::Count(nth) => Some(self.count(needed.counts[nth])),
            Variable::Named(_) => None,
        })
    }

    /// An element of an operand, or `fill` if it is not needed and may be too large for `dtype`.
    pub fn tamed(
        &mut self,
        element: Scalar,
        (operand, point): (Value, &[Index]),
        dtype: DType,
        fill: Scalar,
    ) -> Scalar {
        if !self.checks_overflow(element, operand, dtype) {
            return element;
        }
        let is_needed = self.is_needed(operand, point);
        self.dag.where_holds(&is_needed, element, fill)
    }

    /// A count that only a later kernel finds excludes nothing here.
    fn count(&mut self, count: Value) -> Index {
        if !self.counts.contains_key(&count) {
            let index =
                if self.can_compute(count) { self.read_count(count) } else { MOST_COUNT.into() };
            self.counts.insert(count, index);
        }
        self.counts[&count].clone()
    }

    fn read_count(&mut self, count: Value) -> Index {
        let given = self.element(count, &vec![Index::ZERO; self.graph.ty(count).rank()]);
        let [least, most] = [0, MOST_COUNT].map(|end| self.dag.number(DType::I32, end as f64));
        let positive = self.dag.binary(Binary::Max, given, least);
        Index::count(self.dag.binary(Binary::Min, positive, most).0)
    }

    /// Whether a value follows, element for element, from those that earlier kernels have stored.
    fn can_compute(&self, value: Value) -> bool {
        let cx = self.cx;
        let is_at_hand = |x: Value| {
            cx.constants.contains(x)
                || (!cx.fusion.concats.contains_key(&x) && cx.stored_view(x).is_some())
        };
        let floats = |x: Value| {
            let op = self.graph.producer(x).map(|node| &node.op);
            self.group.member(x).is_none()
                && op.is_some_and(|op| op.is_view() || op.is_elementwise())
        };
        let sources = reached(self.graph, &[value], |x| is_at_hand(x) || !floats(x));
        sources.into_iter().all(|x| is_at_hand(x) || floats(x))
    }
}

/// What holds in one of so many blocks if any of its cluster stores an element that is needed.
pub fn has_work<'s>(
    stored: impl IntoIterator<Item = &'s Stored>,
    blocks: usize,
    cluster: usize,
) -> Condition {
    let first = Index::named(BLOCK, blocks).div_rem(cluster).0 * cluster;
    let any_of_cluster = first + Index::named("rank", cluster);
    let is_block = |variable| variable == Variable::Named(BLOCK);
    let in_cluster = distinct(stored.into_iter().map(|x| &x.is_needed)).into_iter().map(|each| {
        each.replacing(&mut |x| is_block(x).then(|| any_of_cluster.clone())).relaxed(&is_block)
    });
    in_cluster.reduce(|a, b| a.either(&b)).unwrap_or_default()
}

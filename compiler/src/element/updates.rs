//! The stores that a scatter's updates come to.

use graphshot_ir::{Binary, DType, Op, Value};

use super::{Evaluator, Expr, Stored, Write};
use crate::graphs::reached;
use crate::index::{Condition, Index};

impl Evaluator<'_> {
    /// What a write stores at the current point: an element of a member, or the updates of a scatter.
    pub fn all_stored(&mut self, write: &Write, mask: &Condition) -> Vec<Stored> {
        let Some(update) = self.group.update(write.value) else {
            return vec![self.stored(write, mask)];
        };
        let node = self.graph.producer(write.value).expect("a scatter is no input");
        let (&Op::Scatter { axis, .. }, indices) = (&node.op, node.operands[1]) else {
            unreachable!("an update is a scatter")
        };
        let store = |(part, corner): &(Value, Vec<usize>)| {
            let own = self.member_point(*part);
            let mut point = Vec::from_iter(own.iter().zip(corner).map(|(x, &n)| x.clone() + n));
            point[axis] = self.data_index(write.value, indices, &point, write.view.shape[axis]);
            let mask =
                self.is_sound(indices, &point[axis]).and(&self.member_extent(*part)).and(mask);
            let scalar = self.element(*part, &own);
            self.stored_at(write, &point, scalar, &mask)
        };
        update.parts.iter().map(store).collect()
    }

    /// That no bad index has gone into a place that comes from `indices`. An earlier kernel may have
    /// turned one into zero, and a state outlives the run, so nothing is written after such a fault.
    pub fn is_sound(&mut self, indices: Value, place: &Index) -> Condition {
        let is_loaded = |value: Value| self.cx.stored_view(value).is_some();
        let is_suspect = |value: Value| is_loaded(value) && self.cx.piece.suspects.contains(&value);
        let heeds_status = reached(self.graph, &[indices], is_loaded).into_iter().any(is_suspect);
        let dag = &mut self.dag;
        let mut tests =
            Vec::from_iter(heeds_status.then(|| dag.add(Expr::HasNoFault, DType::Bool)));
        let place = dag.add(Expr::Position(place.clone()), DType::I64);
        for scalar in dag.reached(&[place], |_| false) {
            let Expr::Checked { index, extent, .. } = *dag.expr(scalar) else { continue };
            let index = dag.convert(index, DType::I64);
            for (op, bound) in [(Binary::Ge, -(extent as f64)), (Binary::Lt, extent as f64)] {
                let bound = dag.number(DType::I64, bound);
                tests.push(dag.binary(op, index, bound));
            }
        }
        let all = tests.into_iter().reduce(|a, b| dag.binary(Binary::And, a, b));
        all.map_or(Condition::ALWAYS, |all| dag.holds(all))
    }
}

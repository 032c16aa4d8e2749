//! Products and attention.

use graphshot_ir::{Binary, Node, Op, Value};

use super::Grouping;
use crate::analysis::{Attention, Product};
use crate::fuse::{Anchor, Member, Multiplier, cost};
use crate::index::maps;

/// A sum of so many products is not merged with another.
const ENOUGH_SEGMENTS: usize = 4;
/// About how many columns of a product share one load of its left operand, or rows of its right.
const TILE_SIDE: usize = 128;

impl Grouping<'_> {
    pub(super) fn place_attention(&mut self, attention: Attention, value: Value) {
        let blocks_of_queries =
            self.graph.shape(value).iter().rev().nth(1).map_or(1, |rows| rows.div_ceil(TILE_SIDE));
        for operand in [attention.keys, attention.values] {
            let extra_cost =
                if self.is_view_for(operand, value) { 0 } else { cost::THROUGH_REGISTERS };
            self.read(
                operand,
                self.elements(operand).saturating_mul(blocks_of_queries),
                extra_cost,
            );
        }
        // A mask that all the queries share is small, so it is stored if it is dear to compute.
        let scores = self.elements(attention.scores);
        for mask in attention.side_operands(self.graph) {
            let is_shared =
                self.graph.shape(mask).iter().rev().nth(1).is_none_or(|&rows| rows == 1);
            if is_shared && self.is_dear(mask) {
                self.read(mask, scores, 0);
            }
        }
        self.open(Anchor::Attention(attention), value);
    }

    /// Whether an operand only views what is stored in the type that this product multiplies in.
    fn is_view_for(&self, mut operand: Value, product: Value) -> bool {
        while let Some(view) = self.graph.producer(operand).filter(|node| node.op.is_view())
            && self.is_floating(operand)
        {
            operand = view.operands[0];
        }
        let precisions = &self.piece.precisions;
        let stored = match self.graph.producer(operand) {
            Some(_) => precisions.storage_type(operand),
            None => self.graph.dtype(operand),
        };
        !self.is_floating(operand) && stored == precisions.factor_type(self.graph, product)
    }

    pub(super) fn place_product(&mut self, value: Value) {
        let product = self.piece.product(value).expect("the op is a product");
        let terms = product.batch.saturating_mul(product.depth());
        let is_gemv = product.is_gemv(&self.constants.folded);
        let shared_by = if product.is_thin() || is_gemv { 8 } else { TILE_SIDE };
        // Only an operand that could be copied if it were stored loses anything by floating.
        let extra_cost = match Multiplier::of(self.piece, &product) {
            _ if product.is_thin() || is_gemv || product.has_few_channels() => 0,
            Multiplier::TripleTf32 if self.piece.machine.has_wgmma => cost::WITHOUT_WGMMA,
            _ => cost::THROUGH_REGISTERS,
        };
        let right_cost = if self.has_depth_last(&product) { 0 } else { extra_cost };
        let reads = |side: usize, other: usize| {
            terms.saturating_mul(side).saturating_mul(other.div_ceil(shared_by))
        };
        self.read(product.left, reads(product.rows, product.columns), extra_cost);
        self.read(product.right, reads(product.columns, product.rows), right_cost);
        self.open(Anchor::Product { segments: vec![value] }, value);
    }

    /// Whether the right operand is a stored matrix, transposed, and so can be copied as it is.
    fn has_depth_last(&self, product: &Product) -> bool {
        let swaps = |node: &Node| matches!(&node.op, Op::Transpose { order } if order[order.len() - 2] == order.len() - 1);
        product.window.is_none()
            && self.graph.producer(product.right).is_some_and(swaps)
            && self.is_view_for(product.right, product.result)
    }

    /// Makes the sum of two products one product, with both their depths.
    pub(super) fn share_sums(&mut self, node: &Node) -> bool {
        let (Op::Binary(Binary::Add), &[a, b]) = (&node.op, &node.operands[..]) else {
            return false;
        };
        let alone = |value: Value| {
            let group = self.owners[value.index()]?;
            let Anchor::Product { segments } = &self.groups[group].anchor else { return None };
            let is_alone = self.readers.count(value) == 1
                && self.groups[group].root() == value
                && !self.piece.quantized.contains_key(&self.piece.product(segments[0])?.right);
            let first = self.piece.product(segments[0])?;
            (is_alone && segments.len() < ENOUGH_SEGMENTS).then(|| (group, first, segments.clone()))
        };
        let (Some(a), Some(b)) = (alone(a), alone(b)) else { return false };
        let precision = |product: &Product| self.piece.precisions.of_product(product.result);
        let form =
            |product: &Product| (precision(product), product.is_gemv(&self.constants.folded));
        if !a.1.can_share_sums_with(&b.1) || form(&a.1) != form(&b.1) {
            return false;
        }
        let (earlier, later) = (a.0.min(b.0), a.0.max(b.0));
        node.operands.iter().for_each(|operand| self.owners[operand.index()] = None);
        self.groups[earlier].members.clear();
        self.groups[later].members.clear();
        self.groups[later].anchor = Anchor::Product { segments: [a.2, b.2].concat() };
        self.adopt(later, node.results[0]);
        true
    }

    /// Whether the node takes the even or the odd columns of a product that is read in only those ways.
    pub(super) fn join_half(&mut self, node: &Node) -> bool {
        let Op::Slice { .. } = node.op else { return false };
        let (value, whole) = (node.results[0], node.operands[0]);
        let (Some(group), Some(product)) = (self.owners[whole.index()], self.piece.product(whole))
        else {
            return false;
        };
        let half = |side: usize| {
            let (mut shape, last) =
                (self.graph.shape(whole).to_vec(), self.graph.ty(whole).rank() - 1);
            let (mut starts, mut steps) = (vec![0; last + 1], vec![1; last + 1]);
            (starts[last], steps[last], shape[last]) = (side, 2, product.columns / 2);
            let slice = Op::Slice { starts, steps, shape };
            self.readers
                .of(whole)
                .iter()
                .find(|reader| reader.op == slice)
                .map(|reader| reader.results[0])
        };
        let (Some(even), Some(odd)) = (half(0), half(1)) else { return false };
        let suits = matches!(self.groups[group].anchor, Anchor::Product { .. })
            && self.readers.count(whole) == 2
            && product.window.is_none()
            && product.columns.is_multiple_of(2)
            && product.pairs_columns(&self.constants.folded);
        if suits {
            let mut point = maps::axis_variables(self.graph.shape(whole));
            let column = point.pop().expect("a product has axes");
            point.push(column.div_rem(2).0);
            self.groups[group].halves = Some([even, odd]);
            self.add_member(group, Member { joined: true, ..Member::new(value, point, false) });
        }
        suits
    }
}

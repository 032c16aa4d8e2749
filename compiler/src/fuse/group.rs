//! One group, with all that is known of its values.

use graphshot_ir::{DType, Graph, Node, Op, Value};

use super::{Anchor, Fused, Group, Multiplier};
use crate::analysis::{
    CELL_LINES, CELL_TERMS, Code, Constants, Product, instructions, user_kernel,
};
use crate::machine::Machine;
use crate::optimize::Piece;
use crate::precision::Precisions;

const OPS_IN_A_LABEL: usize = 8;

#[derive(Clone, Copy)]
pub struct GroupRef<'c> {
    pub piece: &'c Piece<'c>,
    pub graph: &'c Graph,
    pub constants: &'c Constants,
    pub precisions: &'c Precisions,
    pub machine: &'c Machine,
    pub fusion: &'c Fused<'c>,
    /// The group's place in `Fused::groups`.
    pub number: usize,
}

impl Fused<'_> {
    pub fn group(&self, number: usize) -> GroupRef<'_> {
        let piece @ Piece { graph, constants, precisions, machine, .. } = self.piece;
        GroupRef { piece, graph, constants, precisions, machine, fusion: self, number }
    }
}

impl<'c> GroupRef<'c> {
    pub fn group(&self) -> &'c Group {
        &self.fusion.groups[self.number]
    }

    /// The ops that the kernel computes, in order.
    pub fn nodes(&self) -> impl Iterator<Item = &'c Node> + Clone + use<'c> {
        let graph = self.graph;
        self.group().computes.iter().filter_map(move |&value| graph.producer(value))
    }

    /// The products that the group sums, if it is of that kind.
    pub fn products(&self) -> Vec<Product<'c>> {
        let Anchor::Product { segments } = &self.group().anchor else { return Vec::new() };
        segments.iter().filter_map(|&segment| self.piece.product(segment)).collect()
    }

    pub fn is_gemv(&self) -> bool {
        self.group().is_gemv(self.piece)
    }

    /// The group's first reduction, scan or pool.
    pub fn reduction(&self) -> Option<&'c Node> {
        self.nodes()
            .find(|node| matches!(node.op, Op::Reduce { .. } | Op::Scan { .. } | Op::Pool { .. }))
    }

    /// Whether the group has a scan.
    pub fn scans(&self) -> bool {
        self.nodes().any(|node| matches!(node.op, Op::Scan { .. }))
    }

    /// The type in which a product takes its weights, and on tensor cores both its operands.
    pub fn factor_type(&self, product: &Product) -> DType {
        product.bytes.map_or(self.precisions.factor_type(self.graph, product.result), Code::dtype)
    }

    /// What so many elements of a constant take in a plan: in this type, unless they stay quantized.
    pub fn constant_bytes(&self, constant: Value, count: usize, dtype: DType) -> usize {
        match self.piece.quantized.get(&constant).map(|weights| weights.packing) {
            Some(Some(packing)) => count * packing.cell_bytes() / (CELL_TERMS * CELL_LINES),
            Some(None) => count,
            None => count * dtype.size(),
        }
    }

    pub fn multiplier(&self, product: &Product) -> Multiplier {
        Multiplier::of(self.piece, product)
    }

    /// Whether the group's right operands are constants, which are packed as they lie in shared memory.
    pub fn packs_weights(&self) -> bool {
        self.products().iter().all(|product| {
            self.constants.contains(product.right)
                && !self.piece.quantized.contains_key(&product.right)
                && self.factor_type(product) == self.multiplier(product).dtype()
        })
    }

    /// About how many instructions the ops around the anchor take for each element.
    pub fn fused_instructions(&self) -> usize {
        let costs = self.nodes().map(|node| instructions(&node.op, node.operands.len()));
        costs.sum::<usize>() + 2 * self.group().stores.len()
    }

    /// The group's ops, for people and for tuning files: `conv+add+relu`.
    pub fn label(&self) -> String {
        if matches!(self.group().anchor, Anchor::Attention(_)) {
            return "attention".into();
        }
        if self.group().anchor == Anchor::User {
            return user_kernel(self.graph, self.group().root())
                .expect("it is the anchor")
                .name
                .clone();
        }
        let is_silent = |op: &Op| matches!(op, Op::Reshape { .. } | Op::Broadcast { .. });
        let mut names: Vec<_> =
            self.nodes().filter(|n| !is_silent(&n.op)).map(|node| node.op.name()).collect();
        if names.len() > OPS_IN_A_LABEL {
            names.splice(OPS_IN_A_LABEL - 2..names.len() - 1, [".."]);
        }
        if names.is_empty() { "copy".into() } else { names.join("+") }
    }
}

//! The elements that one block of attention loads, computes and stores.

use graphshot_ir::{Binary, DType};

use crate::analysis::{Attention, Product};
use crate::element::{
    BLOCK, CHUNK_BYTES, Context, Evaluator, LOADER, STEP, Scalar, Stored, THREAD, Write,
};
use crate::fuse::Anchor;
use crate::index::{Condition, Index, maps};
use crate::machine::WARP;
use crate::select::attention::{PRODUCERS, Problem, Shape};

const CACHED_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Operand {
    Queries,
    Keys,
    Values,
}

/// Sixteen bytes of a row of an operand.
pub struct Chunk {
    pub operand: Operand,
    pub row: Index,
    pub place: Index,
    pub is_needed: Condition,
    pub lanes: Vec<Scalar>,
}

/// What the softmax takes is `factor` times these. It can apply a positive factor for nothing.
#[derive(PartialEq)]
pub struct Logits {
    pub scores: Vec<Scalar>,
    pub factor: f32,
}

/// Some queries of one head, against all the keys or a split of them.
pub struct AttentionBlock<'c> {
    pub eval: Evaluator<'c>,
    pub attention: &'c Attention,
    scoring: Product<'c>,
    mixing: Product<'c>,
    pub problem: Problem,
    shape: Shape,
    pub head: Index,
    pub split: Index,
    pub first_query: Index,
    /// Of the step.
    first_key: Index,
}

impl<'c> AttentionBlock<'c> {
    pub fn new(cx: Context<'c>, problem: Problem, shape: Shape) -> Self {
        let (graph, group) = (cx.graph, cx.group());
        let Anchor::Attention(attention) = &group.anchor else { unreachable!("it is attention") };
        let product = |value| Product::of(graph, value).expect("attention is two products");
        let (mut scoring, mixing) = (product(attention.scores), product(group.root()));
        (scoring.left, scoring.right) = (attention.queries, attention.keys);

        let (rest, split) = Index::named(BLOCK, problem.blocks(&shape)).div_rem(problem.splits);
        let tiles = problem.queries.div_ceil(shape.rows);
        let (head, tile) = if cx.piece.visible_keys.contains_key(&group.root()) {
            // Under a causal mask the last queries take longest, so they start first. Only so many
            // heads run together as have their keys in the L2 cache.
            let head_bytes =
                problem.keys * (problem.head + problem.width) * problem.multiplier.dtype().size();
            let most = (CACHED_BYTES / head_bytes).clamp(1, problem.heads);
            let together =
                (1..=most).rfind(|&count| problem.heads.is_multiple_of(count)).unwrap_or(1);
            let at = maps::unravel(&rest, &[problem.heads / together, tiles, together]);
            (at[0].clone() * together + &at[2], Index::from(tiles - 1) - &at[1])
        } else {
            rest.div_rem(tiles)
        };
        Self {
            eval: Evaluator::new(cx),
            attention,
            scoring,
            mixing,
            head,
            split,
            first_query: tile * shape.rows,
            first_key: Index::named(STEP, problem.steps(&shape)) * shape.keys,
            problem,
            shape,
        }
    }

    fn thread(&self) -> Index {
        Index::named(THREAD, self.shape.consumers())
    }

    /// The point of a score or a result, for one of the block's queries.
    fn point(&self, row: &Index, column: Index) -> Vec<Index> {
        let (domain, query) = (&self.eval.group.domain, self.first_query.clone() + row);
        let Problem { queries, sharing, .. } = self.problem;
        let (member, query) = query.clamped(queries).div_rem(queries / sharing);
        let head =
            maps::unravel(&(self.head.clone() * sharing + member), &domain[..domain.len() - 2]);
        [head, vec![query, column]].concat()
    }

    /// What the thread loads of an operand.
    pub fn chunks(&mut self, operand: Operand) -> Vec<Chunk> {
        let rows = if operand == Operand::Queries { self.shape.rows } else { self.shape.keys };
        let width = if operand == Operand::Values { self.problem.width } else { self.problem.head };
        let (thread, threads) = match self.shape.is_pipeline() && operand != Operand::Queries {
            true => (Index::named(LOADER, PRODUCERS), PRODUCERS),
            false => (self.thread(), self.shape.consumers()),
        };
        let length = CHUNK_BYTES / self.problem.multiplier.dtype().size();
        let count = rows * width / length;
        let chunk = |first: usize| {
            let number = thread.clone() + first;
            let (row, place) = number.clamped(count).div_rem(width / length);
            let lane = |lane: usize| self.element(operand, &row, &(place.clone() * length + lane));
            let lanes = (0..length).map(lane).collect();
            Chunk { operand, is_needed: Condition::below(&number, count), row, place, lanes }
        };
        (0..count).step_by(threads).map(chunk).collect()
    }

    fn element(&mut self, operand: Operand, row: &Index, column: &Index) -> Scalar {
        let (scoring, mixing, key) = (self.scoring, self.mixing, self.first_key.clone() + row);
        let along_head = scoring.term(scoring.dense_order(), column);
        let element = match operand {
            Operand::Queries => {
                self.eval.left_factor(&scoring, &self.point(row, Index::ZERO), &along_head)
            }
            Operand::Keys => {
                let point = self.point(&Index::ZERO, key.clamped(self.problem.keys));
                self.eval.right_factor(&scoring, &point, &along_head)
            }
            Operand::Values => {
                let point = self.point(&Index::ZERO, column.confined(mixing.columns));
                self.eval.right_factor(&mixing, &point, &mixing.term(mixing.dense_order(), &key))
            }
        };
        let is_wanted =
            if operand == Operand::Queries { Condition::ALWAYS } else { self.is_visible(&key) };
        let zero = self.eval.dag.number(DType::F32, 0.0);
        let element = self.eval.dag.where_holds(&is_wanted, element, zero);
        let value = [scoring.left, scoring.right, mixing.right][operand as usize];
        self.eval.narrow(element, &[value], self.problem.multiplier.dtype())
    }

    /// That a key is not past those that the block's queries see. Only few queries gain by the test.
    fn is_visible(&mut self, key: &Index) -> Condition {
        let is_known = self.eval.cx.piece.visible_keys.contains_key(&self.mixing.result);
        if !is_known || !self.problem.has_few_queries() {
            return Condition::ALWAYS;
        }
        let (end, keys) =
            (self.eval.dag.named("steps.end_key".into(), DType::I32), self.problem.keys);
        Condition::below(&(key.clone() - Index::data(end.0, Index::ZERO, keys + 1) + keys), keys)
    }

    /// The arguments of `Steps::skip_hidden`, from the queries that fall to this lane, if they are known.
    pub fn visible_keys(&mut self) -> Vec<Scalar> {
        let (graph, piece) = (self.eval.graph, self.eval.cx.piece);
        let Some(&visible) = piece.visible_keys.get(&self.mixing.result) else { return Vec::new() };
        let logits = *self.attention.chain.last().expect("a mask is in the chain");
        let (lane, rows) = (self.thread().div_rem(WARP).1, self.shape.rows);
        let bound = |(column, op): (usize, Binary)| {
            let of_query = |first: usize| {
                let point = self.point(&(lane.clone() + first).clamped(rows), Index::ZERO);
                let point =
                    maps::reshape(&point, graph.shape(self.attention.scores), graph.shape(logits));
                let mut point = maps::broadcast(&point, graph.shape(visible));
                *point.last_mut().expect("it has three columns") = column.into();
                self.eval.element(visible, &point)
            };
            let each = Vec::from_iter((0..rows).step_by(WARP).map(of_query));
            each.into_iter()
                .reduce(|a, b| self.eval.dag.binary(op, a, b))
                .expect("a block has queries")
        };
        [(0, Binary::Min), (0, Binary::Max), (1, Binary::Max), (2, Binary::Min)].map(bound).into()
    }

    /// Whether steps can be known to need no mask: neither the program's, nor that of the last step's end.
    pub fn has_plain_steps(&self) -> bool {
        self.eval.cx.piece.visible_keys.contains_key(&self.mixing.result)
            || self
                .attention
                .side_operands(self.eval.graph)
                .all(|x| self.eval.graph.ty(x).elements() == 1)
    }

    /// What the softmax takes in place of each of the thread's scores, in any step or in a plain one.
    pub fn logits(&mut self, is_plain: bool) -> Logits {
        let (graph, warp_keys) = (self.eval.graph, self.shape.keys / self.shape.key_warps);
        let (warp, lane) = self.thread().div_rem(32);
        let ((key_warp, row_warp), (row, pair)) =
            (warp.div_rem(self.shape.rows / 16), lane.div_rem(4));
        let first_key = self.first_key.clone() + key_warp * warp_keys + pair * 2usize;
        let scales =
            Vec::from_iter(self.attention.scales.iter().map(|&x| self.eval.element(x, &[])));
        let masked = self.eval.dag.number(DType::F32, f64::NEG_INFINITY);
        let is_known = self.eval.cx.piece.visible_keys.contains_key(&self.mixing.result);
        let (chain, masking) = (&self.attention.chain, self.attention.masking(graph));
        let chain = &chain[..chain.len() - if is_plain && is_known { masking.len() } else { 0 }];

        let logit = |nth: usize| {
            let key = first_key.clone() + nth / 4 * 8 + nth % 2;
            let row = row_warp.clone() * 16usize + &row + nth / 2 % 2 * 8;
            let point = self.point(&row, key.confined(self.problem.keys));
            let score = self.eval.dag.named(format!("attention.scores[{nth}]"), DType::F32);
            let mut logit =
                scales.iter().fold(score, |x, &scale| self.eval.dag.binary(Binary::Mul, x, scale));
            self.eval.enter(&point, &[(self.attention.scores, logit)]);
            for &value in chain {
                let point =
                    maps::reshape(&point, graph.shape(self.attention.scores), graph.shape(value));
                logit = self.eval.pass_through(value, &point);
            }
            let is_real = if is_plain {
                Condition::ALWAYS
            } else {
                Condition::below(&key, self.problem.keys)
            };
            let is_real = if is_plain { is_real } else { is_real.and(&self.is_visible(&key)) };
            self.eval.dag.select_where(&is_real, logit, masked)
        };
        let mut logits = Logits { scores: (0..warp_keys / 2).map(logit).collect(), factor: 1.0 };
        while let Some((_, factor)) = self.eval.dag.as_multiple(logits.scores[0])
            && (logits.factor * factor).is_normal()
            && factor > 0.0
        {
            let unscaled = logits
                .scores
                .iter()
                .map(|&x| self.eval.dag.as_multiple(x).filter(|x| x.1 == factor));
            let Some(scores) = unscaled.map(|x| Some(x?.0)).collect() else { break };
            logits = Logits { scores, factor: logits.factor * factor };
        }
        logits
    }

    /// What the thread stores of the runs of four columns that `Softmax::finish` hands it.
    pub fn epilogue(&mut self, writes: &[Write]) -> Vec<Stored> {
        let (count, mut stored) = (self.shape.rows * self.problem.width / 4, Vec::new());
        for (nth, first) in (0..count).step_by(self.shape.consumers()).enumerate() {
            let run = self.thread() + first;
            let (row, column) = run.clamped(count).div_rem(self.problem.width / 4);
            let is_query =
                Condition::below(&(self.first_query.clone() + &row), self.problem.queries);
            let is_real = Condition::below(&run, count).and(&is_query);
            for lane in 0..4usize {
                let column = column.clone() * 4usize + lane;
                let mask = Condition::below(&column, self.mixing.columns).and(&is_real);
                let result = self.eval.dag.named(format!("runs[{nth}].result({lane})"), DType::F32);
                let point = self.point(&row, column.confined(self.mixing.columns));
                self.eval.enter(&point, &[(self.mixing.result, result)]);
                stored.extend(writes.iter().map(|write| self.eval.stored(write, &mask)));
            }
        }
        stored
    }
}

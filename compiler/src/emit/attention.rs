//! Flash attention, around `cuda/attention.cuh`. The scores never reach memory.

use graphshot_ir::{Binary, DType};

use super::loader::print_fills;
use super::{Kernel, Printer, instructions};
use crate::analysis::{Attention, Product};
use crate::element::{BLOCK, Context, Evaluator, Phase, STEP, Scalar, Stored, THREAD, Write};
use crate::fuse::Anchor;
use crate::index::{Condition, Index, maps};
use crate::select::Launch;
use crate::select::attention::{Problem, Shape};

const SUPPORT: &str = include_str!("cuda/attention.cuh");
const CHUNK: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Operand {
    Queries,
    Keys,
    Values,
}

/// Eight neighbouring elements of a row of an operand.
struct Chunk {
    operand: Operand,
    row: Index,
    place: Index,
    is_needed: Condition,
    lanes: Vec<Scalar>,
}

/// What one block computes: some queries of one head, against all the keys.
struct AttentionBlock<'c> {
    eval: Evaluator<'c>,
    attention: &'c Attention,
    scoring: Product<'c>,
    mixing: Product<'c>,
    dtype: DType,
    problem: Problem,
    shape: Shape,
    /// The block's head, its first query, and the first key of the step.
    head: Vec<Index>,
    first_query: Index,
    first_key: Index,
}

pub fn emit(cx: Context, problem: Problem, shape: Shape, writes: &[Write]) -> Kernel {
    let mut block = AttentionBlock::new(cx, problem, shape);
    let queries = block.chunks(Operand::Queries);
    let mut rows = block.chunks(Operand::Keys);
    rows.extend(block.chunks(Operand::Values));
    let (logits, stored) = (block.logits(), block.epilogue(writes));

    let mut out = Printer::new(&block.eval);
    out.line("Attention attention;");
    out.open("const auto fill = [&](int step)");
    print_chunks(&mut out, &rows);
    out.close(";");
    out.wait(&logits, 32);
    out.line("fill(0);");
    print_chunks(&mut out, &queries);
    out.prefetch(&logits, Phase::AfterWait, 32);
    out.open_loop(problem.steps(&shape), 1);
    out.line("attention.await_operands();");
    out.line("if (step + 1 < STEPS) fill(step + 1);");
    out.line("attention.score(step);");
    out.define(&logits);
    for (place, &logit) in logits.iter().enumerate() {
        let logit = out.name(logit);
        out.line(format!("attention.scores[{place}] = {logit};"));
    }
    out.line("attention.mix(step);");
    out.close("");
    out.line("float totals[TOTALS];");
    out.line("attention.finish(totals);");
    out.store(&stored);

    let (shared_bytes, resident) =
        (problem.shared_bytes(&shape), problem.resident(&shape, cx.machine));
    let launch = Launch::new(problem.blocks(&shape), shape.threads());
    out.code.definitions = block.support();
    Kernel::new(&[cx], "tensor-core", Launch { shared_bytes, resident, ..launch }, out)
}

fn print_chunks(out: &mut Printer, chunks: &[Chunk]) {
    let fills = chunks.iter().map(|Chunk { operand, row, place, is_needed, lanes }| {
        let (part, place) = place.div_rem(CHUNK);
        let (part, row, place) = (out.index(&part), out.index(row), out.index(&place));
        let lines = match operand {
            Operand::Queries => format!("queries({part})"),
            Operand::Keys => format!("keys(step, {part})"),
            Operand::Values => format!("values(step, {part})"),
        };
        (format!("attention.{lines} + chunk_offset({row}, {place})"), is_needed.clone(), &lanes[..])
    });
    let fills: Vec<_> = fills.collect();
    print_fills(out, &fills);
}

impl<'c> AttentionBlock<'c> {
    fn new(cx: Context<'c>, problem: Problem, shape: Shape) -> Self {
        let (graph, group) = (cx.graph, cx.group());
        let Anchor::Attention(attention) = &group.anchor else { unreachable!("it is attention") };
        let product = |value| Product::of(graph, value).expect("attention is two products");
        let (mut scoring, mixing) = (product(attention.scores), product(group.root()));
        (scoring.left, scoring.right) = (attention.queries, attention.keys);

        let leading = &group.domain[..group.domain.len() - 2];
        let block = Index::named(BLOCK, problem.blocks(&shape));
        let (head, tile) = block.div_rem(problem.queries.div_ceil(shape.rows));
        Self {
            eval: Evaluator::new(cx),
            attention,
            scoring,
            mixing,
            dtype: cx.factor_type(&mixing),
            head: maps::unravel(&head, leading),
            first_query: tile * shape.rows,
            first_key: Index::named(STEP, problem.steps(&shape)) * shape.keys,
            problem,
            shape,
        }
    }

    fn thread(&self) -> Index {
        Index::named(THREAD, self.shape.threads())
    }

    /// The point of a score or a result, for one of the block's queries.
    fn point(&self, row: &Index, column: Index) -> Vec<Index> {
        let query = (self.first_query.clone() + row).clamped(self.problem.queries);
        [&self.head[..], &[query, column]].concat()
    }

    /// What the thread loads of an operand.
    fn chunks(&mut self, operand: Operand) -> Vec<Chunk> {
        let rows = if operand == Operand::Queries { self.shape.rows } else { self.shape.keys };
        let width = if operand == Operand::Values { self.problem.width } else { self.problem.head };
        let (count, threads) = (rows * width / CHUNK, self.shape.threads());
        let chunk = |first: usize| {
            let number = self.thread() + first;
            let (row, place) = number.clamped(count).div_rem(width / CHUNK);
            let lane = |lane: usize| self.element(operand, &row, &(place.clone() * CHUNK + lane));
            let lanes = (0..CHUNK).map(lane).collect();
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
        let value = [scoring.left, scoring.right, mixing.right][operand as usize];
        self.eval.narrow(element, &[value], self.dtype)
    }

    /// What the softmax takes in place of each of the thread's scores.
    fn logits(&mut self) -> Vec<Scalar> {
        let (graph, warp_keys) = (self.eval.graph, self.shape.keys / self.shape.key_warps);
        let (warp, lane) = self.thread().div_rem(32);
        let ((key_warp, row_warp), (row, pair)) =
            (warp.div_rem(self.shape.rows / 16), lane.div_rem(4));
        let first_key = self.first_key.clone() + key_warp * warp_keys + pair * 2usize;
        let scales: Vec<_> =
            self.attention.scales.iter().map(|&x| self.eval.element(x, &[])).collect();
        let scale = scales.into_iter().reduce(|a, b| self.eval.dag.binary(Binary::Mul, a, b));
        let masked = self.eval.dag.number(DType::F32, f64::NEG_INFINITY);

        let logit = |nth: usize| {
            let key = first_key.clone() + nth / 4 * 8 + nth % 2;
            let row = row_warp.clone() * 16usize + &row + nth / 2 % 2 * 8;
            let point = self.point(&row, key.confined(self.problem.keys));
            let score = self.eval.dag.named(format!("attention.scores[{nth}]"), DType::F32);
            let mut logit =
                scale.map_or(score, |scale| self.eval.dag.binary(Binary::Mul, score, scale));
            self.eval.enter(&point, &[(self.attention.scores, logit)]);
            for &value in &self.attention.chain {
                let point =
                    maps::reshape(&point, graph.shape(self.attention.scores), graph.shape(value));
                logit = self.eval.pass_through(value, &point);
            }
            self.eval.dag.select_where(&Condition::below(&key, self.problem.keys), logit, masked)
        };
        (0..warp_keys / 2).map(logit).collect()
    }

    fn epilogue(&mut self, writes: &[Write]) -> Vec<Stored> {
        let (threads, runs) = (self.shape.threads(), self.shape.rows * self.problem.width / 4);
        let mut stored = Vec::new();
        for total in 0..runs.div_ceil(threads) * 4 {
            let run = self.thread() + total / 4 * threads;
            let (row, column) = run.clamped(runs).div_rem(self.problem.width / 4);
            let column = column * 4usize + total % 4;
            let mask = Condition::below(&run, runs)
                .and(&Condition::below(&(self.first_query.clone() + &row), self.problem.queries))
                .and(&Condition::below(&column, self.mixing.columns));
            let result = self.eval.dag.named(format!("totals[{total}]"), DType::F32);
            let point = self.point(&row, column.confined(self.mixing.columns));
            self.eval.enter(&point, &[(self.mixing.result, result)]);
            stored.extend(writes.iter().map(|write| self.eval.stored(write, &mask)));
        }
        stored
    }

    fn support(&self) -> String {
        let (Shape { rows, keys, key_warps, uses_wgmma }, dtype) = (self.shape, self.dtype);
        let (Problem { head, width, .. }, steps) = (self.problem, self.problem.steps(&self.shape));
        let mut text = format!(
            "constexpr int ROWS = {rows}, KEYS = {keys}, KEY_WARPS = {key_warps}, STEPS = {steps};\n\
             constexpr int HEAD = {head}, WIDTH = {width};\n\
             constexpr bool ZEROES_UNDEFINED_ROWS = {};\n\
             #define USES_WGMMA {}\n#define TO_PAIR to_{dtype}_pair\n\n{}\n",
            self.attention.zeroes_undefined_rows,
            u8::from(uses_wgmma),
            instructions::for_warps(dtype),
        );
        if uses_wgmma {
            text += &instructions::for_warpgroups(dtype, keys);
            text += &instructions::transposed_wgmma(dtype);
        }
        text + SUPPORT
    }
}

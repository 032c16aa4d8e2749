//! Scatters, whose updates are sorted by their indices, unless each has a place of its own.
//!
//! The updates for one place are a segment of their line. A scan by key gives the segment's total at
//! its last update, whose thread alone writes that place. Where a piece ends within a segment, its
//! total so far goes to the next level, which treats those totals as its updates.

use graphshot_ir::{Binary, DType, Node, Reduction};

use super::operators::type_name;
use super::{Header, Kernel, Printer, Scratch, effort, operators};
use crate::element::{Context, Evaluator, Expr, Scalar, Stored, View, Write};
use crate::index::{Condition, Index};
use crate::select::direct::{Place, Walk};
use crate::select::scatter::Design;

struct Scatter<'c> {
    cx: Context<'c>,
    node: &'c Node,
    design: &'c Design,
    writes: &'c [Write],
}

/// The place and the total with which each piece of a level ends.
struct Carries {
    places: View,
    totals: View,
}

pub fn emit(cx: Context, design: &Design, writes: &[Write], scratch: Scratch) -> Vec<Kernel> {
    let node = cx.graph.producer(cx.group().root()).expect("an anchor is no input");
    let scatter = Scatter { cx, node, design, writes };
    let (mut shape, dtype) = (cx.graph.shape(node.operands[2]).to_vec(), scatter.total_type());
    let carries = design.levels[..design.levels.len() - 1].iter().map(|walk| {
        shape[design.axis] = shape[design.axis].div_ceil(walk.parts * walk.run);
        Carries { places: scratch(scatter.place_type(), &shape), totals: scratch(dtype, &shape) }
    });
    let carries = Vec::from_iter(carries);
    let level = |(level, walk): (usize, &Walk)| {
        scatter.level(walk, level.checked_sub(1).map(|below| &carries[below]), carries.get(level))
    };
    [copy(cx, node, &design.copy, writes)]
        .into_iter()
        .chain(design.levels.iter().enumerate().map(level))
        .collect()
}

/// What a scatter starts from. Where its result replaces its data, the scheduler drops this kernel.
pub fn copy(cx: Context, scatter: &Node, walk: &Walk, writes: &[Write]) -> Kernel {
    let (mut eval, Place { points, is_inside, .. }) = (Evaluator::new(cx), walk.place());
    let (data, mut stored) = (scatter.operands[0], Vec::new());
    for (point, is_inside) in points.iter().zip(&is_inside) {
        let element = eval.element(data, point);
        stored.extend(writes.iter().map(|x| eval.stored_at(x, point, element, is_inside)));
    }
    let mut out = Printer::new(&eval);
    out.wait(&[], 0);
    out.store(&stored);
    let kernel = Kernel::new(&[cx], "copy for", walk.launch(), out);
    Kernel { effort: effort::of_copy(cx.graph.ty(data).bytes()), ..kernel }.noting_a_copy(cx, data)
}

impl Scatter<'_> {
    fn extent(&self) -> usize {
        self.cx.group().domain[self.design.axis]
    }

    fn place_type(&self) -> DType {
        if i32::try_from(self.extent()).is_ok() { DType::I32 } else { DType::I64 }
    }

    fn total_type(&self) -> DType {
        self.cx.graph.dtype(self.node.results[0]).arithmetic()
    }

    /// Applies the updates, or what the level `below` has left. What it cannot finish, it leaves `above`.
    fn level(&self, walk: &Walk, below: Option<&Carries>, above: Option<&Carries>) -> Kernel {
        let (axis, piece) = (self.design.axis, walk.parts * walk.run);
        let shape = below.map_or(self.cx.graph.shape(self.node.operands[2]), |x| &x.totals.shape);
        let (count, padded) = (shape[axis], shape[axis].next_multiple_of(piece));
        let (mut eval, Place { points, is_inside, part }) = (Evaluator::new(self.cx), walk.place());
        let neutral = self.neutral(&mut eval);

        let (mut terms, mut stored) = (Vec::new(), Vec::new());
        let lines = points.iter().zip(&is_inside);
        for ((line, is_inside), i) in lines.flat_map(|line| (0..walk.run).map(move |i| (line, i))) {
            let position = line[axis].clone() * piece + part.clone() * walk.run + i;
            let along = |position: Index| [&line[..axis], &[position], &line[axis + 1..]].concat();
            let [here, next] =
                [0, 1usize].map(|ahead| along((position.clone() + ahead).clamped(count)));
            let [place, next_place] =
                [&here, &next].map(|point| self.place(&mut eval, below, point));
            let update = match below {
                Some(below) => eval.load(below.totals.clone(), &here, Condition::ALWAYS),
                None => eval.element(self.node.operands[2], &here),
            };

            let dag = &mut eval.dag;
            let [key, next_key] = [&place, &next_place]
                .map(|x| dag.add(Expr::Position(x.clone()), self.place_type()));
            let (differs, always) =
                (dag.binary(Binary::Ne, key, next_key), dag.number(DType::Bool, 1.0));
            let ends = dag.select_where(&Condition::below(&position, padded - 1), differs, always);
            let mut total = dag.select_where(&Condition::below(&position, count), update, neutral);
            if piece > 1 {
                terms.push([key, total]);
                total = dag.named(format!("terms[{}].value", terms.len() - 1), self.total_type());
            }
            if let Some(Carries { places, totals }) = above.filter(|_| i == walk.run - 1) {
                let is_last = Condition::below(&(Index::from(walk.parts - 1) - &part), 1);
                let left = dag.add(Expr::Select(ends, neutral, total), self.total_type());
                stored.extend([(places, key), (totals, left)].map(|(view, scalar)| {
                    let (mask, is_needed) = (is_last.clone().and(is_inside), Condition::ALWAYS);
                    Stored { view: view.clone(), at: view.address(line), scalar, mask, is_needed }
                }));
            }
            let mask =
                dag.holds(ends).and(&eval.is_sound(self.node.operands[1], &place)).and(is_inside);
            stored.extend(self.apply(&mut eval, &along(place), total, &mask));
        }

        let mut out = Printer::new(&eval);
        out.wait(&[], 0);
        if let Some(kind) = self.design.combine.filter(|_| piece > 1) {
            self.print_scan(&mut out, walk, kind, &terms, neutral);
        }
        out.store(&stored);
        let kind = if below.is_some() { "carries of" } else { "" };
        let kernel = Kernel::new(
            &[self.cx],
            kind,
            walk.launch().with_registers(if below.is_some() { 255 } else { 128 }),
            out,
        );
        Kernel {
            effort: effort::of_copy(shape.iter().product::<usize>() * self.total_type().size()),
            ..kernel
        }
    }

    /// Where the update at this point goes, along the axis.
    fn place(&self, eval: &mut Evaluator, below: Option<&Carries>, point: &[Index]) -> Index {
        let Some(below) = below else {
            return eval.data_index(
                self.node.results[0],
                self.node.operands[1],
                point,
                self.extent(),
            );
        };
        Index::data(
            eval.load(below.places.clone(), point, Condition::ALWAYS).0,
            Index::ZERO,
            self.extent(),
        )
    }

    /// The update that changes nothing. To add 0.0 would change -0.0.
    fn neutral(&self, eval: &mut Evaluator) -> Scalar {
        match self.design.combine {
            None | Some(Reduction::Sum) => eval.dag.number(self.total_type(), -0.0),
            Some(kind) => eval.identity(kind, self.total_type()),
        }
    }

    fn apply(
        &self,
        eval: &mut Evaluator,
        at: &[Index],
        total: Scalar,
        mask: &Condition,
    ) -> Vec<Stored> {
        let each = |write: &Write| {
            let new = self.design.combine.map_or(total, |kind| {
                let old = eval.load(write.view.clone(), at, mask.clone());
                eval.dag.binary(kind.binary(), old, total)
            });
            eval.stored_at(write, at, new, mask)
        };
        self.writes.iter().map(each).collect()
    }

    fn print_scan(
        &self,
        out: &mut Printer,
        walk: &Walk,
        kind: Reduction,
        terms: &[[Scalar; 2]],
        neutral: Scalar,
    ) {
        out.define(terms.as_flattened());
        let [key, value] = [self.place_type(), self.total_type()].map(type_name);
        out.line(format!("using Term = Keyed<{key}, {value}>;"));
        let terms =
            terms.iter().map(|&[key, value]| format!("{{{}, {}}}", out.name(key), out.name(value)));
        let terms = Vec::from_iter(terms);
        out.line(format!("Term terms[] = {{{}}};", terms.join(", ")));
        let combined = operators::binary(kind.binary(), self.total_type(), "a.value", "b.value");
        out.line(format!(
            "const auto combine = [](Term a, Term b) {{ return Term{{b.key, a.key == b.key ? {combined} : b.value}}; }};"
        ));
        let (Walk { threads, parts, stride, run, .. }, neutral) = (walk, out.name(neutral));
        out.line(format!("scan_parts<{threads}, {parts}, {stride}, 1, {run}>(terms, Term{{-1, {neutral}}}, combine);"));
        out.tally.add_instructions(terms.len() * 6 + walk.lanes() * 40);
        out.code.headers.insert(Header::Scan);
    }
}

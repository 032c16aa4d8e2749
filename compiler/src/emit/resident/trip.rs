//! One trip of a resident loop, as one thread's scalar expressions.

use graphshot_ir::{Binary, DType, Node, Op, Reduction, Value};

use crate::analysis::{Induction, Product, terms_of};
use crate::element::{Context, Evaluator, Expr, Held, ITEM, STEP, Scalar, Stored, Window, Write};
use crate::index::{Condition, Index, gcd, maps};
use crate::optimize::resident::{Design, End, Resident, Spread, Stack};

/// The team's number among all, and among those of its block; and the block's number in its cluster.
pub const TEAM: &str = "team";
pub const SEAT: &str = "seat";
pub const RANK: &str = "rank";

const ACROSS: [[&str; 2]; 5] = [
    ["across<1>", "sum_across<1>"],
    ["across<2>", "sum_across<2>"],
    ["across<4>", "sum_across<4>"],
    ["across<8>", "sum_across<8>"],
    ["across<16>", "sum_across<16>"],
];
/// With fewer sums under way, each multiplication would wait for the one before.
const SUMS_UNDER_WAY: usize = 4;

pub struct Trip<'c> {
    pub eval: Evaluator<'c>,
    /// By region of shared memory: what it would hold.
    pub regions: Vec<Region>,
    pub carried: Vec<Carried>,
    /// What it adds to the stacks, and what is stored after the last trip.
    pub rows: Vec<Stored>,
    pub results: Vec<Stored>,
    /// The rows' places, where those come from carried values.
    pub places: Vec<Scalar>,
    /// Whether there is a first trip, and whether there is another.
    pub tests: Option<[Scalar; 2]>,
    resident: &'c Resident,
    design: &'c Design,
    step: Index,
    lane: Index,
    team: Index,
    tile: Vec<Index>,
}

pub struct Carried {
    pub name: String,
    pub start: Vec<Scalar>,
    pub next: Vec<Scalar>,
}

pub struct Region {
    pub dtype: DType,
    pub elements: usize,
    /// The thread's elements: where each goes, and whether it is this thread that puts it there.
    pub own: Vec<(Scalar, Index, Condition)>,
    /// If the blocks of a cluster each compute a part of it: the elements of the whole, and how many
    /// neighbouring threads have each.
    pub exchange: Option<(usize, usize)>,
}

/// One of a thread's elements.
struct Slot {
    inner: Vec<Index>,
    point: Vec<Index>,
    is_real: Condition,
}

impl<'c> Trip<'c> {
    pub fn new(
        cx: Context<'c>,
        resident: &'c Resident,
        design: &'c Design,
        writes: &[Write],
    ) -> Self {
        let (End::Counted(trips) | End::Tested { limit: trips, .. }) = resident.end;
        let team = Index::named(TEAM, design.teams().next_multiple_of(design.teams_in_block));
        // Neighbouring teams take neighbouring elements of the first carried value.
        let mut order = Vec::from_iter(0..design.cuts.len());
        let kept =
            resident.carried.iter().map(|x| x.current).chain(resident.stacks.iter().map(|x| x.row));
        let main = kept.max_by_key(|&x| cx.graph.ty(x).elements()).expect("a loop has a result");
        order.sort_by_key(|&x| {
            (0..cx.graph.ty(main).rank()).find(|&axis| resident.axes.class(main, axis) == Some(x))
        });
        let tiles = Vec::from_iter(design.cuts.iter().map(|cut| cut.tiles));
        let (regions, carried, rows, results, places, tests) = Default::default();
        let mut trip = Self {
            eval: Evaluator::new(cx),
            regions,
            carried,
            rows,
            results,
            places,
            tests,
            resident,
            design,
            step: Index::named(STEP, trips),
            lane: Index::named(ITEM, design.team),
            tile: maps::unravel_in(&team.confined(design.teams()), &tiles, &order),
            team,
        };
        trip.evaluate(writes);
        trip
    }

    fn evaluate(&mut self, writes: &[Write]) {
        let (graph, resident) = (self.eval.graph, self.resident);
        let write_of = |value: Value| writes.iter().find(|write| write.value == value);
        for (number, carry) in resident.carried.iter().enumerate() {
            let (name, dtype) =
                (format!("carried{number}"), graph.dtype(carry.current).arithmetic());
            let (spread, slots) = self.plain_slots(carry.current);
            let named = Vec::from_iter(
                (0..slots.len()).map(|at| self.eval.dag.named(format!("{name}[{at}]"), dtype)),
            );
            for (write, (slot, &scalar)) in write_of(carry.current)
                .iter()
                .flat_map(|x| std::iter::repeat(x).zip(slots.iter().zip(&named)))
            {
                let mask = self.owns(carry.current, slot);
                self.results.push(self.eval.stored_at(write, &slot.point, scalar, &mask));
            }
            let start =
                slots.iter().map(|slot| self.eval.element(carry.start, &slot.point)).collect();
            self.carried.push(Carried { name, start, next: Vec::new() });
            self.hold(carry.current, &spread, &slots, &named);
        }
        for &(value, Induction { start, step }) in &resident.inductions {
            let position = Expr::Position(self.step.clone() * step + start);
            let position = self.eval.dag.add(position, DType::I64);
            let scalar = self.eval.dag.convert(position, graph.dtype(value));
            let (spread, slots) = self.plain_slots(value);
            self.hold(value, &spread, &slots, &[scalar]);
        }
        for &value in &resident.axes.held {
            let spread = self.design.spread(graph, &resident.axes, value);
            let (slots, node) =
                (self.slots(value, &spread), graph.producer(value).expect("it is computed"));
            let scalars = match node.op {
                Op::Reduce { .. } | Op::MatMul | Op::Conv { .. } => {
                    self.totals(node, &spread, &slots)
                }
                Op::Scan { kind, axis } => {
                    slots.iter().map(|x| self.running_total(node, kind, axis, &x.point)).collect()
                }
                Op::Scatter { axis, combine } => {
                    slots.iter().map(|x| self.updated(node, combine, axis, &x.point)).collect()
                }
                _ => slots.iter().map(|slot| self.eval.element(value, &slot.point)).collect(),
            };
            self.hold(value, &spread, &slots, &scalars);
        }
        for (number, carry) in resident.carried.iter().enumerate() {
            let slots = self.plain_slots(carry.current).1;
            self.carried[number].next =
                slots.iter().map(|x| self.eval.exact_element(carry.next, &x.point)).collect();
        }
        for stack in &resident.stacks {
            let write = write_of(stack.whole).expect("a stack is an output");
            let &Stack { whole, axis, position, row } = stack;
            let only = vec![Index::ZERO; graph.ty(position).rank()];
            let place = self.eval.data_index(position, position, &only, graph.shape(whole)[axis]);
            let is_sound = self.eval.is_sound(position, &place);
            if !resident.axes.is_free[position.index()] {
                self.places.push(self.eval.element(position, &only));
            }
            for mut slot in self.plain_slots(row).1 {
                let scalar = self.eval.element(row, &slot.point);
                let mask = self.owns(row, &slot).and(&is_sound);
                slot.point[axis] = place.clone();
                self.rows.push(self.eval.stored_at(write, &slot.point, scalar, &mask));
            }
        }
        if let End::Tested { first, next, .. } = resident.end {
            self.tests = Some(
                [first, next].map(|x| self.eval.element(x, &vec![Index::ZERO; graph.ty(x).rank()])),
            );
        }
    }

    /// A window never overhangs its value: the last one overlaps the one before instead.
    fn window(&self, value: Value) -> Window {
        let axes = &self.resident.axes;
        let shape = self.design.window(self.eval.graph, axes, value);
        let place = |axis: usize| {
            let Some(class) = axes.class(value, axis) else { return (Index::ZERO, None) };
            let (tiled, cut) = (&axes.tiled[class], self.design.cuts[class]);
            let start = self.tile[class].clone() * cut.interior() - cut.halo;
            match tiled.is_periodic && cut.tiles > 1 {
                true => (start, Some(tiled.extent)),
                false => (start.clamped(tiled.extent - cut.window + 1), None),
            }
        };
        let (origin, periods) = (0..shape.len()).map(place).unzip();
        Window { shape, origin, periods }
    }

    fn plain_slots(&self, value: Value) -> (Spread, Vec<Slot>) {
        let spread = Spread::new(&self.window(value).shape, self.design.team);
        let slots = self.slots(value, &spread);
        (spread, slots)
    }

    fn slots(&self, value: Value, spread: &Spread) -> Vec<Slot> {
        let window = self.window(value);
        let slot = |(mut inner, mut is_real): (Vec<Index>, Condition)| {
            if spread.shape != window.shape {
                let last = inner.len() - 1;
                let column =
                    Index::named(RANK, self.design.cluster) * spread.shape[last] + &inner[last];
                is_real = is_real.and(&Condition::below(&column, window.shape[last]));
                inner[last] = column.confined(window.shape[last]);
            }
            Slot { point: window.outward(&inner), inner, is_real }
        };
        spread.points(&self.lane).into_iter().map(slot).collect()
    }

    /// That of all the threads that have an element, it is this one that stores it in global memory.
    fn owns(&self, value: Value, slot: &Slot) -> Condition {
        let (axes, window) = (&self.resident.axes, self.window(value));
        let mut owns = Condition::below(&self.team, self.design.teams())
            .and(&Condition::below(&Index::named(RANK, self.design.cluster), 1))
            .and(&slot.is_real);
        for (class, (tile, cut)) in self.tile.iter().zip(&self.design.cuts).enumerate() {
            owns = owns.and(&match (0..slot.inner.len())
                .find(|&x| axes.class(value, x) == Some(class))
            {
                Some(axis) => {
                    let at = window.origin[axis].clone() + &slot.inner[axis];
                    Condition::below(&at, axes.tiled[class].extent).and(&Condition::within(
                        &(at - tile.clone() * cut.interior()),
                        cut.interior(),
                    ))
                }
                None => Condition::below(tile, 1),
            });
        }
        owns
    }

    fn hold(&mut self, value: Value, spread: &Spread, slots: &[Slot], scalars: &[Scalar]) {
        let (window, dtype) = (self.window(value), self.eval.graph.dtype(value).arithmetic());
        let (elements, is_exchanged) =
            (window.shape.iter().product::<usize>(), spread.shape != window.shape);
        // An odd pitch gives each thread a bank of its own, and a round one lets a team load vectors.
        let pitch = if self.design.team == 1 { elements | 1 } else { elements.next_multiple_of(4) };
        let (copies, copy) = match is_exchanged {
            true => (2, self.step.div_rem(2).1),
            false => (self.design.teams_in_block, Index::named(SEAT, self.design.teams_in_block)),
        };
        let start = copy * pitch;
        let is_first =
            Condition::below(&self.lane.div_rem(if is_exchanged { 1 } else { spread.parts }).1, 1);
        let put = |(slot, &scalar): (&Slot, &Scalar)| {
            (
                scalar,
                maps::ravel(&slot.inner, &window.shape) + &start,
                slot.is_real.clone().and(&is_first),
            )
        };
        let (own, exchange) = (
            slots.iter().zip(scalars).map(put).collect(),
            is_exchanged.then_some((elements, spread.parts)),
        );
        self.regions.push(Region { dtype, elements: copies * pitch, own, exchange });
        let own =
            slots.iter().map(|slot| slot.point.clone()).zip(scalars.iter().copied()).collect();
        self.eval
            .held
            .insert(value, Held { window, own, region: self.regions.len() - 1, start, dtype });
    }

    /// A thread's elements of a reduction or a product.
    fn totals(&mut self, node: &Node, spread: &Spread, slots: &[Slot]) -> Vec<Scalar> {
        let (graph, parts) = (self.eval.graph, spread.parts);
        let (terms, dtype) = (terms_of(graph, node).round() as usize, graph.dtype(node.results[0]));
        let (kind, run) = match node.op {
            Op::Reduce { kind, .. } => (kind, 1),
            _ => (Reduction::Sum, gcd(terms, 4 * parts).div_ceil(parts).next_power_of_two()),
        };
        let (identity, part) = (self.eval.identity(kind, dtype), self.lane.div_rem(parts).1);
        let count = terms.div_ceil(parts * run) * run;
        let chains = (SUMS_UNDER_WAY / slots.len()).min(count / 8).max(1);
        let mut totals = vec![vec![identity; chains]; slots.len()];
        for at in 0..count {
            let position = (part.clone() + at / run * parts) * run + at % run;
            for (slot, sums) in slots.iter().zip(&mut totals) {
                let term = self.term(node, &slot.point, &position, identity);
                sums[at % chains] = self.eval.dag.binary(kind.binary(), sums[at % chains], term);
            }
        }
        let (dag, op) = (&mut self.eval.dag, kind.binary());
        let total = |sums: Vec<Scalar>| {
            let mut total = sums[1..].iter().fold(sums[0], |a, &b| dag.binary(op, a, b));
            for [other, sum] in &ACROSS[..parts.ilog2() as usize] {
                let is_sum = kind == Reduction::Sum && dtype.is_float();
                let called = dag
                    .add(Expr::Call(if is_sum { sum } else { other }, total), dtype.arithmetic());
                total = if is_sum { called } else { dag.binary(op, total, called) };
            }
            total
        };
        totals.into_iter().map(total).collect()
    }

    fn term(&mut self, node: &Node, point: &[Index], position: &Index, identity: Scalar) -> Scalar {
        let (graph, x) = (self.eval.graph, node.operands[0]);
        if let Op::Reduce { kind, axes } = &node.op {
            let terms = axes.iter().map(|&axis| graph.shape(x)[axis]).product();
            let within = maps::unravel_in(&position.confined(terms), graph.shape(x), axes);
            let at = Vec::from_iter(within.into_iter().zip(point).map(|(a, b)| a + b));
            let term = self.eval.term(*kind, x, &at);
            return self.eval.dag.select_where(&Condition::below(position, terms), term, identity);
        }
        let product = Product::of(graph, node.results[0]).expect("it has terms");
        let term = product.term(product.dense_order(), position);
        let left = self.eval.left_factor(&product, point, &term);
        let right = self.eval.right_factor(&product, point, &term);
        self.eval.dag.binary(Binary::Mul, left, right)
    }

    fn running_total(
        &mut self,
        node: &Node,
        kind: Reduction,
        axis: usize,
        point: &[Index],
    ) -> Scalar {
        let (x, mut at) = (node.operands[0], point.to_vec());
        let mut total = self.eval.identity(kind, self.eval.graph.dtype(x));
        for position in 0..self.eval.graph.shape(x)[axis] {
            at[axis] = position.into();
            let term = self.eval.term(kind, x, &at);
            let further = self.eval.dag.binary(kind.binary(), total, term);
            let is_reached = Condition::below(&(at[axis].clone() - &point[axis]), 1);
            total = self.eval.dag.select_where(&is_reached, further, total);
        }
        total
    }

    /// An element of a scatter's result, which looks through the updates of its line for its own.
    fn updated(
        &mut self,
        node: &Node,
        combine: Option<Reduction>,
        axis: usize,
        point: &[Index],
    ) -> Scalar {
        let (graph, mut at) = (self.eval.graph, point.to_vec());
        let &[data, indices, updates] = &node.operands[..] else { unreachable!("it is a scatter") };
        let mut element = self.eval.element(data, point);
        for position in 0..graph.shape(indices)[axis] {
            at[axis] = position.into();
            let place =
                self.eval.data_index(node.results[0], indices, &at, graph.shape(data)[axis]);
            let is_sound = self.eval.is_sound(indices, &place);
            let is_hit = Condition::within(&(place - &point[axis]), 1).and(&is_sound);
            let mut update = self.eval.element(updates, &at);
            let dag = &mut self.eval.dag;
            if let Some(kind) = combine {
                update = dag.binary(kind.binary(), element, update);
            }
            element = dag.select_where(&is_hit, update, element);
        }
        element
    }
}

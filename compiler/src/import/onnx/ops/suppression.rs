//! NonMaxSuppression, on many boxes at once.
//!
//! A box stays if no better box that stays covers it. For a group of boxes, a table says which
//! covers which, and the rule is applied to all of them until nothing changes: a few rounds, as a rule.
//! If few boxes pass the threshold, those of all classes are one group. Otherwise each class is sorted,
//! and taken a group at a time.

use graphshot_ir::{Binary, DType, Op, Reduction, Tensor};

use super::selection::Flags;
use crate::onnx::counts::{Size, unify};
use crate::onnx::error::{Lowered, require};
use crate::onnx::regions::{self, Loop};
use crate::onnx::site::Site;
use crate::onnx::val::{Built, Val};

/// The sizes of the one group that holds all the boxes that pass. A run takes the least that does.
const SINGLE_GROUPS: [usize; 2] = [1024, 2048];
/// Among several groups: the most boxes in one, and the most pairs that it makes with all the boxes.
const GROUP: usize = 2048;
const MAX_PAIRS: usize = 1 << 25;
/// A group is padded to a multiple of this, for wide loads.
const ALIGNMENT: usize = 32;
/// So many rounds come before the loop, which costs more than they do, and is then seldom entered.
const USUAL_ROUNDS: usize = 8;

/// A row is one class of one image. Nothing here is counted.
struct Problem<'a> {
    /// `[images * boxes, 4]`: the two low ends, and the two high ends.
    corners: Val<'a>,
    classes: usize,
    /// `[rows, boxes]`.
    scores: Val<'a>,
    is_candidate: Val<'a>,
    overlap: Val<'a>,
    /// The most that a row keeps, as an i32, unless that is more than it has.
    quota: Option<Val<'a>>,
    /// Of the result.
    capacity: usize,
}

/// The flat positions among the scores of the boxes that stay, in order, and how many there are.
type Kept<'a> = Lowered<[Val<'a>; 2]>;

pub fn non_max_suppression(s: Site) -> Built {
    let (builder, mut pair) = (s.builder, [s.input(0)?, s.input(1)?]);
    let fits = pair.iter().all(|x| x.rank() == 3 && x.dtype().is_float()) && pair[0].size(2).is(4);
    require!(fits, "it takes boxes [batch, N, 4] and scores [batch, classes, N], of floats");
    unify(&mut pair, &[(0, 0), (1, 0)])?;
    unify(&mut pair, &[(0, 1), (1, 2)])?;
    // A cast keeps `--precision` from rounding coordinates.
    let boxes = pair[0].apply(Op::Cast(pair[0].dtype().arithmetic()), &[])?;
    let (scores, shape) = (pair[1].widen()?, pair[1].capacities());
    require!(boxes.capacities()[..2] == [shape[0], shape[2]], "it takes one score for each box");
    let scalar = |index, like: Val| {
        s.optional(index).map(|x| x.reshape(&[])?.cast(like.dtype())).transpose()
    };
    let quota: Size = match s.optional(2) {
        Some(most) => most.reshape(&[])?.evaluate_sizes()?.remove(0).max(&0.into()),
        None => 0.into(),
    };
    let most = shape[0] * shape[1] * shape[2].min(quota.capacity());
    let capacity = most.min(builder.ledger.borrow().target.1.unwrap_or(most).max(1));
    if most == 0 {
        return builder.scalar(DType::I64, 0.0).broadcast(&[0, 3]);
    }
    let is_candidate = match scalar(4, scores)? {
        Some(threshold) => scores.binary(Binary::Gt, threshold)?,
        None => scores.binary(Binary::Eq, scores)?,
    };
    let (is_candidate, rows) = (is_candidate.cleared()?, [shape[0] * shape[1], shape[2]]);
    let limits = quota.least() < shape[2] as i64;
    let quota = limits.then(|| builder.value_of(&quota.min(&shape[2].into()))?.cast(DType::I32));
    let [kept, found] = builder.uncounted(|| {
        let problem = Problem {
            corners: corners(s, boxes.reshape(&[shape[0] * shape[2], 4])?)?,
            classes: shape[1],
            scores: scores.reshape(&rows)?,
            is_candidate: is_candidate.reshape(&rows)?,
            overlap: scalar(3, boxes)?.unwrap_or(boxes.like(0.0)),
            quota: quota.transpose()?,
            capacity,
        };
        problem.solve(Flags::new(problem.is_candidate)?, &SINGLE_GROUPS)
    })?;
    builder.counted(&[builder.count_found(found, most)?, 3.into()], || {
        let table = |numbers: [usize; 3]| {
            builder.constant(Tensor::vector(numbers.map(|n| n as i32).into()))
        };
        let steps =
            kept.reshape(&[capacity, 1])?.over(table([shape[1] * shape[2], shape[2], 1]))?;
        steps.binary(Binary::Rem, table([shape[0], shape[1], shape[2]]))?.cast(DType::I64)
    })
}

/// Corners may come in either order.
fn corners<'a>(s: Site<'a>, boxes: Val<'a>) -> Built<'a> {
    let (first, second) = (boxes.slice(1, 0, 1, 2)?, boxes.slice(1, 2, 1, 2)?);
    if s.flag("center_point_box", false)? {
        let half = second.over(2.0)?;
        return first.minus(half)?.concat(1, &[first.plus(half)?]);
    }
    first.binary(Binary::Min, second)?.concat(1, &[first.binary(Binary::Max, second)?])
}

fn both<'a>(a: Val<'a>, b: Val<'a>) -> Built<'a> {
    a.binary(Binary::And, b)
}

fn not(x: Val) -> Built {
    x.unary(graphshot_ir::Unary::Not)
}

fn any(x: Val) -> Built {
    x.reduce(Reduction::Max, &Vec::from_iter(0..x.rank()))?.reshape(&[])
}

/// A value of `[rows, boxes]` as the box that is judged, and as its rival, over `[rows, boxes, boxes]`.
fn sides(x: Val) -> Lowered<[Val; 2]> {
    Ok([x.reshape_axes(2..2, &[1])?, x.reshape_axes(1..1, &[1])?])
}

/// Which of a group's boxes stay. `beats[row, i, j]` says that box `j` is better and covers box `i`.
fn survivors<'a>(is_alive: Val<'a>, beats: Val<'a>) -> Built<'a> {
    // What stays next, and whether that is a change.
    let round = |stays: Val<'a>| -> Lowered<[Val<'a>; 2]> {
        let is_beaten = both(beats, sides(stays)?[1])?.reduce(Reduction::Max, &[2])?;
        let next = both(is_alive, not(is_beaten.squeeze(&[2])?)?)?;
        Ok([next, any(next.binary(Binary::Ne, stays)?)?])
    };
    let [stays, is_unsettled] =
        (1..USUAL_ROUNDS).try_fold(round(is_alive)?, |[stays, _], _| round(stays))?;
    let (repeated, carried) = Loop::new(is_alive.builder, &[stays])?;
    let [next, has_changed] = round(carried[0])?;
    // Each round settles at least the best box that was unsettled.
    Ok(repeated.finish([is_unsettled, has_changed], &[next], is_alive.shape()[1] + 1)?[0])
}

impl<'a> Problem<'a> {
    fn solve(&self, flags: Flags<'a>, groups: &[usize]) -> Kept<'a> {
        let Some((&group, larger)) = groups.split_first() else { return self.in_groups() };
        let total = flags.total()?;
        if self.scores.elements() <= group {
            return self.at_once(flags, total, group);
        }
        let are_few = total.binary(Binary::Le, group as f64)?;
        let first = total.builder.value_count();
        let sides = [self.at_once(flags, total, group)?, self.solve(flags, larger)?];
        let results = regions::branch(are_few, first, [&sides[0], &sides[1]])?;
        Ok([results[0], results[1]])
    }

    /// The four ends of the boxes at these flat positions among the scores.
    fn ends(&self, positions: Val<'a>) -> Lowered<Vec<Val<'a>>> {
        let boxes = self.scores.shape()[1] as f64;
        let image = positions.over(boxes * self.classes as f64)?.times(boxes)?;
        let corners = self.corners.gather(0, image.plus(positions.binary(Binary::Rem, boxes)?)?)?;
        let last = positions.rank();
        (0..4).map(|end| corners.slice(last, end, 1, 1)?.squeeze(&[last])).collect()
    }

    /// Over `[rows, judged, rivals]`: whether their intersection is more than the overlap of their union.
    fn covers(&self, judged: &[Val<'a>], rivals: &[Val<'a>]) -> Built<'a> {
        let side = |ends: &[Val<'a>], at: usize| -> Lowered<(Vec<_>, _)> {
            let area = ends[2].minus(ends[0])?.times(ends[3].minus(ends[1])?)?;
            let spread = |&x: &Val<'a>| Ok(sides(x)?[at]);
            Ok((ends.iter().map(spread).collect::<Lowered<_>>()?, spread(&area)?))
        };
        let ((a, own), (b, other)) = (side(judged, 0)?, side(rivals, 1)?);
        let length = |axis: usize| {
            let end = a[axis + 2].binary(Binary::Min, b[axis + 2])?;
            end.minus(a[axis].binary(Binary::Max, b[axis])?)?.binary(Binary::Max, 0.0)
        };
        let shared = length(0)?.times(length(1)?)?;
        shared.over(own.plus(other)?.minus(shared)?)?.binary(Binary::Gt, self.overlap)
    }

    /// All the candidates as one group, in no order until the end.
    fn at_once(&self, flags: Flags<'a>, total: Val<'a>, group: usize) -> Kept<'a> {
        let (builder, [_, boxes]) = (self.scores.builder, self.scores.dims()?);
        let length = self.scores.elements().min(group).next_multiple_of(ALIGNMENT);
        let positions = flags.positions(length)?.cast(DType::I32)?.reshape(&[1, length])?;
        let slots = builder.positions(&[1, length], 1)?.cast(DType::I32)?;
        let scores = self.scores.reshape(&[self.scores.elements()])?.gather(0, positions)?;
        let ([row, rival_row], [score, rival_score]) =
            (sides(positions.over(boxes as f64)?)?, sides(scores)?);
        // Each use spells it anew, so that it is computed where it is read, and never stored.
        let is_better = || {
            let [place, rival_place] = sides(positions)?;
            let is_earlier = rival_place.binary(Binary::Lt, place)?;
            let is_tie = both(rival_score.binary(Binary::Eq, score)?, is_earlier)?;
            both(
                rival_score.binary(Binary::Gt, score)?.binary(Binary::Or, is_tie)?,
                rival_row.binary(Binary::Eq, row)?,
            )
        };
        let ends = self.ends(positions)?;
        let is_alive = slots.binary(Binary::Lt, total.cast(DType::I32)?)?;
        let mut stays = survivors(is_alive, both(is_better()?, self.covers(&ends, &ends)?)?)?;

        let count_among = |stays, flags| {
            both(sides(stays)?[1], flags)?.cast(DType::I32)?.sum(&[2])?.squeeze(&[2])
        };
        let rank_in_row = count_among(stays, is_better()?)?;
        if let Some(quota) = self.quota {
            stays = both(stays, rank_in_row.binary(Binary::Lt, quota)?)?;
        }
        let rank = rank_in_row.plus(count_among(stays, rival_row.binary(Binary::Lt, row)?)?)?;
        let is_source =
            sides(stays.select(rank, -1.0)?)?[1].binary(Binary::Eq, sides(slots)?[0])?;
        let kept = is_source.select(sides(positions)?[1], 0.0)?.sum(&[2])?.reshape(&[length])?;
        Ok([kept.fitted(0, self.capacity)?, stays.cast(DType::I64)?.sum(&[1])?.reshape(&[])?])
    }

    /// Each row in order of score. A trip settles one group, which then suppresses all the later boxes.
    fn in_groups(&self) -> Kept<'a> {
        let (builder, [rows, boxes]) = (self.scores.builder, self.scores.dims()?);
        let width = (MAX_PAIRS / (rows * boxes))
            .clamp(ALIGNMENT, GROUP)
            .min(boxes)
            .next_multiple_of(ALIGNMENT);
        let length = boxes.next_multiple_of(width);
        let keys = self.is_candidate.select(self.scores, f64::NEG_INFINITY)?;
        let order = keys.apply(Op::ArgSort { axis: 1, descending: true }, &[])?;
        let is_alive = self.is_candidate.gather_elements(1, order)?.fitted(1, length)?;
        let positions = order.plus(order.positions(0)?.times(boxes as f64)?)?.cast(DType::I32)?;
        let positions = positions.fitted(1, length)?;
        let ends = self.ends(positions)?;

        let (repeated, carried) = Loop::new(builder, &[is_alive])?;
        let (is_alive, start) = (carried[0], repeated.trip.times(width as f64)?);
        let (slots, places) = (builder.positions(&[width], 0)?, builder.positions(&[length], 0)?);
        let of_group = |x: Val<'a>| x.gather(1, slots.plus(start)?);
        let group = ends.iter().copied().map(of_group).collect::<Lowered<Vec<_>>>()?;
        let [slot, rival_slot] = sides(slots.plus(start)?.cast(DType::I32)?.reshape(&[1, width])?)?;
        let beats = both(rival_slot.binary(Binary::Lt, slot)?, self.covers(&group, &group)?)?;
        let stays = survivors(of_group(is_alive)?, beats)?;
        let is_covered = both(self.covers(&ends, &group)?, sides(stays)?[1])?;
        let is_free =
            both(is_alive, not(is_covered.reduce(Reduction::Max, &[2])?.squeeze(&[2])?)?)?;
        let offsets = places.minus(start)?;
        let is_later = offsets.binary(Binary::Ge, width as f64)?;
        let own = stays.gather(1, offsets.clip(0.0, (width - 1) as f64)?)?;
        let settled = offsets.binary(Binary::Lt, 0.0)?.select(is_alive, own)?;
        let next = is_later.select(is_free, settled)?;
        let mut is_open = both(next, is_later)?.reduce(Reduction::Max, &[1])?;
        if let Some(quota) = self.quota {
            let so_far = both(next, not(is_later)?)?.cast(DType::I32)?.sum(&[1])?;
            is_open = both(is_open, so_far.binary(Binary::Lt, quota)?)?;
        }
        let tests = [builder.scalar(DType::Bool, 1.0), any(is_open)?];
        let mut stays = repeated.finish(tests, &[next], length / width)?[0];

        if let Some(quota) = self.quota {
            let ranks =
                stays.cast(DType::I32)?.apply(Op::Scan { kind: Reduction::Sum, axis: 1 }, &[])?;
            stays = both(stays, ranks.binary(Binary::Le, quota)?)?;
        }
        let flags = Flags::new(stays)?;
        let kept =
            positions.reshape(&[rows * length])?.gather(0, flags.positions(self.capacity)?)?;
        Ok([kept, flags.total()?])
    }
}

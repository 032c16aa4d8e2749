//! Finding out how the other side settled its near ties, and what its outputs should then be.
//!
//! A file of a detector's scores, labels and boxes does not say which candidates they came from.
//! So the reference computes the row of each candidate, and each row of the file takes the nearest
//! that is tied for its rank. That is only a guess, and safe as one: [`Head::replay`] checks it, and
//! the outputs are then compared whole.

use graphshot::Tensor;
use graphshot_ir::interpret::{RunError, evaluate};
use graphshot_ir::{Binary, Op};

use super::bounds::Bounds;
use super::rankings::{Choices, Head, Ranking, Replay, positions};

/// A top-k's candidates are looked for among this many times k of the best scores.
const MAX_ROUNDS: usize = 64;

/// The outputs of one side. A file may leave some out.
type Outputs<'a> = &'a [Option<Tensor>];

/// The replay that comes nearest to `target`, from a first guess at its choices.
pub fn explain(
    head: &Head,
    target: Outputs,
    mut choices: Choices,
    bounds: &Bounds,
) -> Result<Replay, RunError> {
    let mut best = head.replay(&choices, None)?;
    // The last ranking orders the outputs' rows, and often undoes an earlier one's order.
    for place in (0..head.rankings.len()).rev() {
        if bounds.admit(target, &best.outputs) {
            break;
        }
        let mut guess = choices.clone();
        guess[place] = Some(match_rows(head, place, &choices, &best, target)?);
        let remoteness = |replay: &Replay| -> f64 {
            let pairs = target.iter().zip(&replay.outputs);
            let pairs = pairs.filter_map(|(wanted, output)| Some((wanted.as_ref()?, output)));
            pairs.map(|(wanted, output)| distance(&wanted.to_f64(), &output.to_f64())).sum()
        };
        if let Ok(replay) = head.replay(&guess, None)
            && remoteness(&replay) < remoteness(&best)
        {
            (best, choices) = (replay, guess);
        }
    }
    Ok(best)
}

/// `expected`, with the subject's rows in the place of those that the two sides chose differently.
///
/// `theirs` and `ours` are the interpreter's results under each side's choices.
pub fn realign(
    expected: Outputs,
    [theirs, ours]: [&Replay; 2],
    bounds: &Bounds,
) -> Result<Vec<Option<Tensor>>, RunError> {
    let apply = |op, operands: &[&Tensor]| evaluate(&op, operands).map(|mut all| all.remove(0));
    let realigned = expected.iter().enumerate().map(|(place, expected)| {
        let Some(expected) = expected else { return Ok(None) };
        let (theirs, ours) = (&theirs.outputs[place], &ours.outputs[place]);
        let moved = if bounds.outputs[place].judge(theirs, expected).1 {
            ours.clone()
        } else if expected.dtype().size() > 1 {
            // What the choices do not explain stays in its place, to fail and be shown there.
            let each = ours.to_f64().into_iter().zip(expected.to_f64()).zip(theirs.to_f64());
            let shifted = each.map(|((ours, expected), theirs)| ours + (expected - theirs));
            Tensor::new(ours.shape(), shifted.collect()).expect("they have one shape")
        } else {
            // A bool or a byte would saturate, and lose it.
            return Ok(Some(expected.clone()));
        };
        let is_same = apply(Op::Binary(Binary::Eq), &[theirs, ours])?;
        let moved = apply(Op::Cast(expected.dtype()), &[&moved])?;
        apply(Op::Select, &[&is_same, expected, &moved]).map(Some)
    });
    realigned.collect()
}

/// For each element of a ranking's result, the tied candidate whose row is nearest to the target's.
fn match_rows(
    head: &Head,
    place: usize,
    choices: &Choices,
    current: &Replay,
    target: Outputs,
) -> Result<Vec<usize>, RunError> {
    let ranking = &head.rankings[place];
    let Ranking { axis, descending, extent, count, inner, .. } = *ranking;
    let scores = &current.values[&ranking.scores()];
    let order = positions(&evaluate(&Op::ArgSort { axis, descending }, &[scores])?[0]);
    let (scores, slots) = (scores.to_f64(), current.values[&ranking.result()].ty().elements());
    // The position and the score of the candidate of a rank, on the line of a slot.
    let position = |slot, rank: usize| order[ranking.score_index(slot, rank.min(extent - 1))];
    let score = |slot, rank| scores[ranking.score_index(slot, position(slot, rank))];
    let rank_of = |slot: usize| slot / inner % count;
    let round_of = |round: usize| {
        Vec::from_iter((0..slots).map(|slot| position(slot, round * count + rank_of(slot))))
    };
    let is_tie = ranking.tie_test(&scores, &round_of(0));

    // Round 0 has the rows of the best k candidates, round 1 those of the next k, and so on.
    let rows_in = |outputs: &[Option<Tensor>]| rows(ranking, slots, outputs, target);
    let (mut rounds, mut trial) = (Vec::new(), choices.clone());
    for first in (0..extent).step_by(count).take(MAX_ROUNDS) {
        if first > 0 && !(0..slots).any(|s| is_tie(score(s, first), score(s, count - 1))) {
            break;
        }
        trial[place] = Some(round_of(first / count));
        // What follows a ranking may fail on candidates that it would never have picked.
        let Ok(replay) = head.replay(&trial, Some(place)) else { break };
        rounds.push(rows_in(&Vec::from_iter(replay.outputs.into_iter().map(Some))));
    }

    let (wanted, known) = (rows_in(target), extent.min(rounds.len() * count));
    let mut taken = vec![false; scores.len()];
    let chosen = (0..slots).map(|slot| {
        let (due, line) = (rank_of(slot), slot - rank_of(slot) * inner);
        let is_tied = |&rank: &usize| is_tie(score(slot, rank), score(slot, due));
        let first = (0..due).rev().take_while(is_tied).last().unwrap_or(due);
        let free = (first..known).take_while(is_tied);
        let free = free.filter(|&rank| !taken[ranking.score_index(slot, rank)]);
        let row = |rank: usize| &rounds[rank / count][line + rank % count * inner];
        let distances = free.map(|rank| (distance(&wanted[slot], row(rank)), rank));
        let rank = distances.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(due, |nearest| nearest.1);
        taken[ranking.score_index(slot, rank)] = true;
        position(slot, rank)
    });
    Ok(chosen.collect())
}

/// The elements of `outputs` that belong to each slot of a ranking's result, going by their shapes:
/// beside positions of `[1, 300]`, boxes may be `[1, 300, 4]`, `[1, 4, 300]` or `[300, 4]`.
fn rows(ranking: &Ranking, slots: usize, outputs: Outputs, target: Outputs) -> Vec<Vec<f64>> {
    let Ranking { count, inner, .. } = *ranking;
    let (outer, mut rows) = (slots / (count * inner), vec![Vec::new(); slots]);
    let compared = ranking.outputs.iter().filter(|&&place| target[place].is_some());
    for output in compared.filter_map(|&place| outputs[place].as_ref()) {
        let (shape, elements) = (output.shape(), output.ty().elements());
        if !elements.is_multiple_of(slots) {
            continue;
        }
        let is_rank_axis = |&axis: &usize| {
            let before: usize = shape[..axis].iter().product();
            count > 1 && shape[axis] == count && before.is_multiple_of(outer)
        };
        let stride = match (0..shape.len()).find(is_rank_axis) {
            Some(axis) => shape[axis + 1..].iter().product(),
            None => elements / (outer * count),
        };
        for (at, element) in output.to_f64().into_iter().enumerate() {
            let (line, rank) = (at / (elements / outer), at / stride % count);
            rows[(line * count + rank) * inner + at % stride * inner / stride].push(element);
        }
    }
    rows
}

/// Each pair adds at most one, so that boxes in pixels do not drown out scores and labels.
fn distance(wanted: &[f64], found: &[f64]) -> f64 {
    let share = |(&a, &b): (&f64, &f64)| match a == b || (a.is_nan() && b.is_nan()) {
        true => 0.0,
        false => ((a - b).abs() / (a.abs() + b.abs())).min(1.0),
    };
    wanted.iter().zip(found).map(share).sum()
}

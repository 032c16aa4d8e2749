//! How many replays and rounds fit in a time. Nothing here reads a clock.

use std::time::Duration;

/// No replay is launched sooner than this after the last.
const LAUNCH: Duration = Duration::from_micros(3);
/// The events around a shorter round would show in its time.
const SHORTEST_ROUND: Duration = Duration::from_micros(300);

/// The timed replays of a round, which begins with one that is not timed. At least one.
pub fn replays_within(allowed: Duration, replay: Duration) -> u32 {
    let replays = allowed.max(SHORTEST_ROUND).div_duration_f64(replay.max(LAUNCH));
    (replays as u32).saturating_sub(1).max(1)
}

/// Whether to take another turn, if it will be as long as the average of those that are `done`.
/// The first is always taken.
pub fn has_room(allowed: Duration, spent: Duration, done: u32) -> bool {
    spent.checked_div(done).is_none_or(|turn| spent + turn <= allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MICROSECOND: Duration = Duration::from_micros(1);
    const SECOND: Duration = Duration::from_secs(1);

    /// The rounds that are taken, of nine at most, and their time. Each also costs `overhead`.
    fn rounds(allowed: Duration, replay: Duration, overhead: Duration) -> (u32, Duration) {
        let round = overhead + replay * (1 + replays_within(allowed / 10, replay));
        let done = (0..9).take_while(|&done| has_room(allowed, round * done, done)).count() as u32;
        (done, round * done)
    }

    #[test]
    fn rounds_use_half_to_all_of_their_time_or_else_are_one_of_two_replays() {
        for replay in [3, 50, 999, 70_000, 400_000, 5_000_000].map(Duration::from_micros) {
            for overhead in [0, 20, 300, 4000].map(Duration::from_millis) {
                let (done, spent) = rounds(SECOND, replay, overhead);
                if overhead + 2 * replay <= SECOND {
                    assert!((SECOND / 2..=SECOND).contains(&spent), "{replay:?}, {overhead:?}");
                } else {
                    assert_eq!(done, 1);
                    assert!(spent <= overhead + (2 * replay).max(SECOND / 10));
                }
            }
        }
    }

    #[test]
    fn a_fast_plan_gets_every_round() {
        assert_eq!(rounds(SECOND, 100 * MICROSECOND, MICROSECOND).0, 9);
    }

    #[test]
    fn a_round_is_never_empty_or_too_short_to_time() {
        assert_eq!(replays_within(Duration::ZERO, SECOND), 1);
        assert_eq!(replays_within(Duration::ZERO, 10 * MICROSECOND), 29);
        assert_eq!(replays_within(3000 * MICROSECOND, Duration::ZERO), 999);
    }
}

use super::maps::{axis_variables, ravel, reshape, unravel};
use super::*;

/// The value of an index at a point, by the definitions of its atoms and with no simplification.
fn value(index: &Index, point: &[i64]) -> i64 {
    let atom = |atom: &Atom| {
        let number = match atom.kind() {
            AtomKind::Variable(Variable::Axis(axis)) => point[*axis],
            AtomKind::Quotient(x, divisor) => value(x, point) / divisor,
            AtomKind::Remainder(x, divisor) => value(x, point) % divisor,
            AtomKind::Clamped(x) => value(x, point).clamp(0, atom.extent() - 1),
            kind => panic!("{kind:?} is not used here"),
        };
        assert!((0..atom.extent()).contains(&number));
        number
    };
    index.terms().iter().map(|(a, factor)| atom(a) * factor).sum::<i64>() + index.constant()
}

#[test]
fn random_expressions_keep_their_values() {
    let mut state = 1u64;
    let mut next = |bound: i64| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as i64 % bound
    };
    for _ in 0..3000 {
        let shape = [0; 3].map(|_| 1 + next(24) as usize);
        let point = shape.map(|extent| next(extent as i64));
        let mut known: Vec<_> = axis_variables(&shape).into_iter().zip(point).collect();
        for _ in 0..12 {
            let [(a, x), (b, y)] = [0; 2].map(|_| known[next(known.len() as i64) as usize].clone());
            let number = 1 + next(12);
            let inside = (0..number).contains(&x);
            let holds = Condition::within(&a, number as usize);
            assert_eq!(holds.indices().iter().all(|index| value(index, &point) >= 0), inside);
            let confined = value(&a.confined(number as usize), &point);
            assert!(if inside { confined == x } else { (0..number).contains(&confined) });

            let (index, expected) = match next(5) {
                0 => ((a * number + b).recombined(), x * number + y),
                1 => (a - b + number, x - y + number),
                2 => (a.div_rem(number as usize).0, x.div_euclid(number)),
                3 => (a.div_rem(number as usize).1, x.rem_euclid(number)),
                _ => (a.clamped(number as usize), x.clamp(0, number - 1)),
            };
            assert_eq!(value(&index, &point), expected);
            known.push((index, expected));
        }
    }
}

#[test]
fn ravel_undoes_unravel() {
    let shape = [2, 56, 56, 64];
    let position = Index::named("item", 2 * 56 * 56 * 8) * 8usize + 3usize;
    assert_eq!(ravel(&unravel(&position, &shape), &shape), position);
}

#[test]
fn a_reshape_and_its_inverse_cancel() {
    let (from, to) = ([6, 35], [10, 21]);
    let point = axis_variables(&from);
    assert_eq!(reshape(&reshape(&point, &from, &to), &to, &from), point);
}

#[test]
fn confined_neighbours_stay_neighbours() {
    let first = Index::named("item", 100) * 8usize - 16usize;
    assert_eq!((first.clone() + 5usize).confined(64), first.confined(64) + 5usize);
}

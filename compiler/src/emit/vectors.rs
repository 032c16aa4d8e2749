//! Finds the accesses that are neighbours in memory, and so can be one.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use graphshot_ir::DType;

use crate::element::VECTOR_BYTES;
use crate::index::{Condition, Index};

pub struct Access<'a, Place> {
    pub place: Place,
    pub at: &'a Index,
    pub mask: &'a Condition,
    pub dtype: DType,
}

/// Groups items into aligned runs of at most [`VECTOR_BYTES`], each in the order of its addresses.
/// The runs come in the order of their earliest items. No two accesses may be equal.
pub fn runs<'a, Item: Copy, Place: Eq + Hash>(
    accesses: impl Iterator<Item = (Item, Access<'a, Place>)>,
) -> Vec<Vec<Item>> {
    let mut families: HashMap<_, BTreeMap<i64, (usize, Item)>> = HashMap::new();
    for (order, (item, Access { place, at, mask, dtype })) in accesses.enumerate() {
        let family = (place, at.clone() - at.constant(), mask, dtype);
        families.entry(family).or_default().insert(at.constant(), (order, item));
    }
    let mut runs = BTreeMap::new();
    for ((_, base, _, dtype), mut members) in families {
        while let Some((&first, _)) = members.first_key_value() {
            let fits = |&length: &usize| {
                length * dtype.size() <= VECTOR_BYTES
                    && (base.clone() + first).is_multiple_of(length)
                    && members.range(first..first + length as i64).count() == length
            };
            let length = [16, 8, 4, 2].into_iter().find(fits).unwrap_or(1);
            let run: Vec<_> = (0..length).filter_map(|_| Some(members.pop_first()?.1)).collect();
            let earliest = run.iter().map(|member| member.0).min();
            runs.insert(earliest, run.into_iter().map(|member| member.1).collect());
        }
    }
    runs.into_values().collect()
}

//! The members of a family of shapes: one for each combination of sizes and capacities.

use std::ops::RangeInclusive;

use graphshot_ir::Bindings;

use super::{Options, distinct};
use crate::Error;

const MAX_MEMBERS: usize = 256;
/// Just past the rows of one tile, a count fills a second for nothing, which is twice the work.
const TILE_AND_A_HALF: usize = 192;
/// A dimension, its size or capacity, and the least size if it is a range.
type Choice<'a> = (&'a String, usize, Option<usize>);
/// A member takes one of these lists.
type Alternatives<'a> = Vec<Vec<Choice<'a>>>;

impl Options {
    /// The bindings of each member.
    pub(crate) fn family(&self) -> Result<Vec<Bindings>, Error> {
        let (shapes, files) = (self.shapes.clone(), self.files.clone());
        let mut family = vec![Bindings { shapes, files, ..Bindings::default() }];
        for (name, alternatives) in self.alternatives()? {
            if alternatives.is_empty() || family.len() * alternatives.len() > MAX_MEMBERS {
                let limit = format!("a family has from 1 to {MAX_MEMBERS} combinations of sizes");
                return Err(Error::input(format!("--dim {name}: {limit}")));
            }
            let bound = |member: &Bindings, choices: &Vec<Choice>| {
                let mut member = member.clone();
                for &(name, size, least) in choices {
                    member.dims.insert(name.clone(), size);
                    member.least.extend(least.map(|least| (name.clone(), least)));
                }
                member
            };
            let each = family.iter().flat_map(|m| alternatives.iter().map(|x| bound(m, x)));
            family = each.collect();
        }
        Ok(family)
    }

    /// The lists that are crossed, each by the name of a dimension in it.
    fn alternatives(&self) -> Result<Vec<(&String, Alternatives<'_>)>, Error> {
        let paired = Vec::from_iter(self.paired.iter().flatten());
        if distinct(&paired).len() < paired.len() {
            return Err(Error::input("--pair names a dimension twice"));
        }
        if let Some(name) = self.capacities.keys().find(|&name| !self.ranges.contains_key(name)) {
            let advice = format!("give it one, as in --dim {name}=1..512");
            return Err(Error::input(format!("--capacities {name}: it has no range; {advice}")));
        }
        let alone = self.dims.keys().filter(|name| !paired.contains(name));
        let groups = alone.map(std::slice::from_ref).chain(self.paired.iter().map(Vec::as_slice));
        let groups = groups.filter(|names| !names.is_empty());
        let listed = groups.map(|names| Ok((&names[0], self.in_step(names)?)));
        let ranged = self.ranges.iter().map(|(name, sizes)| Ok((name, self.parts(name, sizes)?)));
        listed.chain(ranged).collect()
    }

    fn in_step<'a>(&'a self, names: &'a [String]) -> Result<Alternatives<'a>, Error> {
        let length = |name: &String| self.dims.get(name).map(Vec::len);
        let Some(count) = length(&names[0]).filter(|&n| names.iter().all(|x| length(x) == Some(n)))
        else {
            let names = names.join(",");
            return Err(Error::input(format!(
                "--pair {names}: each needs a --dim with as many sizes"
            )));
        };
        let choices = |at| Vec::from_iter(names.iter().map(|x| (x, self.dims[x][at], None)));
        Ok(distinct(&Vec::from_iter((0..count).map(choices))))
    }

    /// A range in parts, each of which ends at a capacity.
    fn parts<'a>(
        &self,
        name: &'a String,
        sizes: &RangeInclusive<usize>,
    ) -> Result<Alternatives<'a>, Error> {
        let (mut least, most) = (*sizes.start(), *sizes.end());
        if least > most {
            return Err(Error::input(format!("--dim {name}: {least}..{most} holds no size")));
        }
        let open = self.ranges.len() - self.capacities.len();
        let usual = || usual_capacities(sizes, open);
        let mut capacities = self.capacities.get(name).cloned().unwrap_or_else(usual);
        if let Some(size) = capacities.iter().find(|size| !sizes.contains(size)) {
            let why = format!("{size} is outside {least}..{most}");
            return Err(Error::input(format!("--capacities {name}: {why}")));
        }
        capacities.push(most);
        capacities.sort_unstable();
        capacities.dedup();
        let part = |capacity: usize| {
            let least = std::mem::replace(&mut least, capacity.saturating_add(1));
            vec![(name, capacity, Some(least))]
        };
        Ok(capacities.into_iter().map(part).collect())
    }
}

/// The capacities under the last size of one of so many ranges: the greatest powers of two, and
/// some sizes halfway between those. The members multiply, so more ranges have fewer each.
fn usual_capacities(sizes: &RangeInclusive<usize>, ranges: usize) -> Vec<usize> {
    let most = *sizes.end();
    // One that is nearly the last would gain nothing.
    let is_useful = |size: &usize| sizes.contains(size) && *size <= most - most.div_ceil(5);
    let powers = (0..=most.max(1).ilog2()).rev().map(|power| 1usize << power);
    let halfway = powers.clone().filter(|&power| power >= 4).map(|power| power + power / 2);
    let halfway = halfway.filter(is_useful);
    let (halfway, power_count): (Vec<_>, _) = match ranges {
        // The greatest have the most time at stake.
        ..=1 => (halfway.clone().take(2).collect(), 7 - halfway.take(2).count()),
        2 => (halfway.filter(|&size| size == TILE_AND_A_HALF).collect(), 5),
        _ => (Vec::new(), 2),
    };
    powers.filter(is_useful).take(power_count).chain(halfway).collect()
}

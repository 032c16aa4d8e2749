//! What must hold of sizes at run time, and the capacities of those that the model computes.

use graphshot_ir::{Binary, Op};

use super::{Size, combined};
use crate::onnx::error::{Lowered, invalid, shell_flag, unsupported};
use crate::onnx::val::{Built, GraphBuilder, Val};

/// A size that may be larger is taken to have no bound.
const MAX_CAPACITY: i64 = 1 << 28;

/// A place in the list of assertions.
#[derive(Clone, Copy)]
pub struct Mark(usize);

impl Mark {
    pub const START: Self = Self(0);
}

impl GraphBuilder {
    /// Has a run fail, with the name of the node and this reason, unless every element is true.
    /// Returns zeros, through which a value can be made to wait for the check.
    pub fn assertion<'g>(&self, holds: Val<'g>, reason: &str) -> Built<'g> {
        let node = self.graph.borrow().origin().nodes.first().cloned();
        let message = node.map_or(reason.into(), |node| format!("{node}: {reason}"));
        holds.apply(Op::Assert(message.into()), &[])
    }

    pub fn require_at_most(&self, low: &Size, high: &Size, reason: &str) -> Lowered<()> {
        let excess = Some(low.clone() - high.clone());
        if low.is_at_most(high) || self.ledger.borrow().checks.iter().any(|x| x.0 == excess) {
            return Ok(());
        }
        if !low.varies() && !high.varies() {
            return Err(invalid!("{reason}"));
        }
        let holds = self.value_of(low)?.binary(Binary::Le, self.value_of(high)?)?;
        let check = self.assertion(holds, reason)?;
        self.ledger.borrow_mut().checks.push((excess, check.value));
        Ok(())
    }

    pub fn require_equal(&self, a: &Size, b: &Size, reason: &str) -> Lowered<()> {
        self.require_at_most(a, b, reason)?;
        self.require_at_most(b, a, reason)
    }

    /// A size that must be at least `least`, and so is known to be from here on.
    pub fn at_least(&self, size: &Size, least: i64, reason: &str) -> Lowered<Size> {
        self.require_at_most(&least.into(), size, reason)?;
        Ok(size.max(&least.into()))
    }

    /// Starts on the assertions of a region, which must fail only if that runs.
    pub fn open_checks(&self) -> Mark {
        Mark(self.ledger.borrow().checks.len())
    }

    /// An i64 zero that needs all the assertions since, if there were any.
    pub fn close_checks(&self, mark: Mark) -> Lowered<Option<Val<'_>>> {
        let checks = self.ledger.borrow_mut().checks.split_off(mark.0);
        self.ledger.borrow_mut().selections.retain(|_, (_, needs)| needs.0 <= mark.0);
        // A kernel leaves the last fault that it finds, and the first is the cause of the others.
        let zeros = checks.iter().rev().map(|check| Ok(self.val(check.1)));
        (!checks.is_empty()).then(|| combined(Binary::Add, zeros)).transpose()
    }

    /// Takes on the checks of a region, as one of its results.
    pub fn keep_checks(&self, zero: Val) {
        self.ledger.borrow_mut().checks.push((None, zero.value));
    }

    /// A number as the size of a new axis, which needs a capacity.
    pub fn count(&self, size: &Size) -> Lowered<Size> {
        if let Some(number) = size.constant() {
            return Ok(crate::onnx::site::size(number)?.into());
        }
        let size = self.at_least(size, 0, "a size is negative")?;
        let (tensor, given) = self.ledger.borrow().target.clone();
        if !size.depends_on_data() || (given.is_none() && size.most() <= MAX_CAPACITY) {
            return Ok(size);
        }
        let known = self.ledger.borrow().bounds.get(&size).cloned();
        let (tensor, most) = match (given, known) {
            (Some(most), _) => (tensor, most),
            (None, Some(known)) => known,
            (None, None) => match self.value_of(&size)?.interval()[1].ceil() {
                most if most <= MAX_CAPACITY as f64 => (tensor, most as usize),
                _ => {
                    let flag = shell_flag("--bound", &format!("{tensor}=N"));
                    return Err(unsupported!(
                        "its size depends on the data, and has no known limit. Give one with \
                         `{flag}`, or fix the input that decides it with --set"
                    ));
                }
            },
        };
        let reason =
            format!("`{tensor}` needs more than its bound of {most}; raise that with --bound");
        self.require_at_most(&size, &most.into(), &reason)?;
        self.ledger.borrow_mut().bounds.insert(size.clone(), (tensor, most));
        Ok(size.min(&most.into()))
    }

    /// The size of an axis that holds `found` elements, which is an i64 from zero to `most`.
    pub fn count_found(&self, found: Val, most: usize) -> Lowered<Size> {
        let found = found.reshape(&[])?;
        if found.is_constant() {
            return Ok(found.evaluate_ints()?[0].into());
        }
        self.count(&Size::computed(found.value, 0, most as i64))
    }
}

impl<'g> Val<'g> {
    /// Within the `--bound` of the tensor that is being imported.
    pub fn bounded(self) -> Built<'g> {
        (0..self.rank()).filter(|&axis| self.size(axis).depends_on_data()).try_fold(
            self,
            |x, axis| {
                let size = x.builder.count(&x.size(axis))?;
                x.refitted(axis, x.capacities()[axis].min(size.capacity()), &size)
            },
        )
    }
}

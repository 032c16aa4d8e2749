//! The rules. Each states an equality; whether using it pays is for extraction to say.
//!
//! Extraction moves one class at a time, so a rule must reach its better program in one step.

/// Gives up on the rule unless the condition holds.
macro_rules! require {
    ($condition:expr) => {
        ($condition).then_some(())?
    };
}

/// A table of rules for values that depend on an input, each named after its function.
macro_rules! rules {
    ($($rule:ident),* $(,)?) => {
        pub(super) const RULES: &[super::Rule] =
            &[$(super::Rule { name: stringify!($rule), on_constants: false, apply: $rule }),*];
    };
}

mod arithmetic;
mod constants;
mod contractions;
mod views;
mod windows;

use egg::Id;
use graphshot_ir::{Binary, Op};

use super::algebra::{Algebra, Form};

pub(super) struct Rule {
    pub name: &'static str,
    /// A rule is tried either on the constants or on all else.
    pub on_constants: bool,
    /// A value equal to the form. It is ignored unless it has the same type.
    pub apply: fn(&mut Algebra, &Form) -> Option<Id>,
}

pub(super) fn all() -> impl Iterator<Item = &'static Rule> {
    [constants::RULES, views::RULES, arithmetic::RULES, windows::RULES, contractions::RULES]
        .into_iter()
        .flatten()
}

impl Form {
    /// The operands, if the op is `op`.
    fn binary(&self, op: Binary) -> Option<(Id, Id)> {
        (*self.op == Op::Binary(op)).then(|| (self.operands[0], self.operands[1]))
    }

    /// `(x, c)` of `x op c` for a constant `c`; of `c + x` and `c * x` too.
    fn with_constant(&self, g: &Algebra, op: Binary) -> Option<(Id, Id)> {
        let (a, b) = self.binary(op)?;
        match (g.is_constant(a), g.is_constant(b)) {
            (false, true) => Some((a, b)),
            (true, false) if matches!(op, Binary::Add | Binary::Mul) => Some((b, a)),
            _ => None,
        }
    }
}

//! Dimensions whose names are arithmetic on other dimensions, such as `past_length + 1`.

use std::collections::BTreeMap;

/// A longer name is just a name. This also bounds the depth of parentheses.
const MAX_LENGTH: usize = 256;

/// Its terms in postfix order.
pub struct Formula<'a>(Vec<Term<'a>>);

#[derive(Clone, Copy)]
enum Term<'a> {
    Number(i64),
    Name(&'a str),
    Operator(Operator),
}

type Operator = fn(i64, i64) -> Option<i64>;

/// From the loosest. A division by `/` must be exact.
const LEVELS: [&[(&str, Operator)]; 2] = [
    &[("+", i64::checked_add), ("-", i64::checked_sub)],
    &[
        ("*", i64::checked_mul),
        ("//", |a, b| a.checked_div_euclid(b).filter(|_| b > 0)),
        ("/", |a, b| a.checked_div(b).filter(|quotient| quotient * b == a)),
    ],
];

impl<'a> Formula<'a> {
    /// None for a plain name, and for any that is not arithmetic.
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut formula = Self(Vec::new());
        let rest = formula.read(Some(text).filter(|text| text.len() <= MAX_LENGTH)?, 0)?;
        (rest.is_empty() && formula.0.len() > 1).then_some(formula)
    }

    /// Reads operands that are joined by the operators of this level, and returns what follows.
    fn read(&mut self, text: &'a str, level: usize) -> Option<&'a str> {
        let Some(operators) = LEVELS.get(level) else {
            return self.read_operand(text.trim_start());
        };
        let mut rest = self.read(text, level + 1)?;
        while let Some((sign, operator)) = operators.iter().find(|(s, _)| rest.starts_with(s)) {
            rest = self.read(&rest[sign.len()..], level + 1)?;
            self.0.push(Term::Operator(*operator));
        }
        Some(rest)
    }

    fn read_operand(&mut self, text: &'a str) -> Option<&'a str> {
        if let Some(inner) = text.strip_prefix('(') {
            return Some(self.read(inner, 0)?.strip_prefix(')')?.trim_start());
        }
        let end = text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len());
        let (word, rest) = text.split_at(end);
        self.0.push(word.parse().map_or(Term::Name(word), Term::Number));
        (end > 0).then_some(rest.trim_start())
    }

    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        self.0
            .iter()
            .filter_map(|term| if let Term::Name(name) = term { Some(*name) } else { None })
    }

    /// Whether it lacks only dimensions that are declared by themselves too.
    pub fn waits_for(&self, declared: &[&String], dims: &BTreeMap<String, usize>) -> bool {
        let lacking = Vec::from_iter(self.names().filter(|&name| !dims.contains_key(name)));
        !lacking.is_empty() && lacking.iter().all(|name| declared.iter().any(|dim| dim == name))
    }

    /// None if a name is unbound, or the result is no size.
    pub fn evaluate(&self, dims: &BTreeMap<String, usize>) -> Option<usize> {
        let mut stack = Vec::new();
        for term in &self.0 {
            let value = match *term {
                Term::Number(number) => number,
                Term::Name(name) => i64::try_from(*dims.get(name)?).ok()?,
                Term::Operator(operator) => {
                    let right = stack.pop()?;
                    operator(stack.pop()?, right)?
                }
            };
            stack.push(value);
        }
        usize::try_from(stack.pop()?).ok()
    }
}

//! The grammar of subscripts.

use super::{Expr, ExprKind, MAX_DEPTH, Parser, too_deep};
use crate::text::error::{Parsed, Span};

/// What stands between two commas in `x[0, 1:-1, ...]`: as expressions, or as their values.
pub(in crate::text) enum Subscript<T> {
    Index(T),
    /// The start, the stop and the step.
    Range(Span, Box<[Option<T>; 3]>),
    Ellipsis(Span),
}

impl<T> Subscript<T> {
    pub fn parts(&self) -> Vec<&T> {
        match self {
            Self::Index(index) => vec![index],
            Self::Range(_, bounds) => bounds.iter().flatten().collect(),
            Self::Ellipsis(_) => Vec::new(),
        }
    }

    pub fn try_map<'a, U>(
        &'a self,
        mut change: impl FnMut(&'a T) -> Parsed<U>,
    ) -> Parsed<Subscript<U>> {
        Ok(match self {
            Self::Index(index) => Subscript::Index(change(index)?),
            Self::Range(span, bounds) => {
                let mut bound = |at: usize| bounds[at].as_ref().map(&mut change).transpose();
                Subscript::Range(*span, Box::new([bound(0)?, bound(1)?, bound(2)?]))
            }
            Self::Ellipsis(span) => Subscript::Ellipsis(*span),
        })
    }
}

impl Parser<'_> {
    pub(super) fn subscripted(&mut self) -> Parsed<Expr> {
        let (mut base, depth) = (self.primary()?, self.depth);
        while self.text() == "[" {
            if self.depth > MAX_DEPTH {
                return Err(too_deep(self.span()));
            }
            let subscripts = self.subscripts()?;
            base = self.node(base.span, ExprKind::Subscript(Box::new(base), subscripts));
            self.depth += 1;
        }
        self.depth = depth;
        Ok(base)
    }

    pub(super) fn subscripts(&mut self) -> Parsed<Vec<Subscript<Expr>>> {
        self.sequence("[", Self::subscript, "]")
    }

    fn subscript(&mut self) -> Parsed<Subscript<Expr>> {
        let first = self.span();
        if self.eat("...") {
            return Ok(Subscript::Ellipsis(first));
        }
        let start = match self.text() {
            ":" => None,
            _ => match self.expr()? {
                index if self.text() != ":" => return Ok(Subscript::Index(index)),
                start => Some(start),
            },
        };
        let bounds = Box::new([start, self.bound()?, self.bound()?]);
        Ok(Subscript::Range(first.to(self.tokens[self.at - 1].1), bounds))
    }

    fn bound(&mut self) -> Parsed<Option<Expr>> {
        let is_given = self.eat(":") && ![":", ",", "]"].contains(&self.text());
        is_given.then(|| self.expr()).transpose()
    }
}

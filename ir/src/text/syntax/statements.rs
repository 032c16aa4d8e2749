//! The grammar of definitions and updates.
//!
//! No mark ends a statement, so `@` and `%` are told from operators by what follows them.

use super::operators::updating;
use super::{Expr, Name, Operator, Parser, Step, Subscript, Variable};
use crate::text::error::{Parsed, Span};
use crate::text::token::Token;

pub(in crate::text) struct Statement {
    pub targets: Vec<Target>,
    pub value: Expr,
    /// The source nodes after an `@`.
    pub origin: Option<Vec<Name>>,
    /// Whether the origin is spaced as a product is: `a @ (b)`.
    pub resembles_product: bool,
}

pub(in crate::text) struct Target {
    /// None for `_`.
    pub variable: Option<Variable>,
    pub ty: Option<Expr>,
    pub span: Span,
}

/// `x += v`, `x[i] = v` or `x[i] += v`.
pub(in crate::text) struct Update {
    pub variable: Variable,
    pub span: Span,
    pub subscripts: Option<Vec<Subscript<Expr>>>,
    pub operator: Option<Operator>,
    pub value: Expr,
}

impl Parser<'_> {
    pub(super) fn statement(&mut self) -> Parsed<Step> {
        if self.following() == "[" || updating(self.following()).is_some() {
            return self.update().map(Step::Update);
        }
        let mut targets = vec![self.target()?];
        while self.eat(",") {
            targets.push(self.target()?);
        }
        self.expect("=")?;
        let value = self.expr()?;
        let sign = self.span();
        let is_spaced_as_printed =
            value.span.end < sign.start && self.source[sign.end..].starts_with('(');
        let origin = if self.eat("@") { Some(self.sequence("(", Self::name, ")")?) } else { None };
        let resembles_product = !is_spaced_as_printed && matches!(origin.as_deref(), Some([_]));
        Ok(Step::Statement(Statement { targets, value, origin, resembles_product }))
    }

    fn update(&mut self) -> Parsed<Update> {
        let Name { text, span } = self.name()?;
        let subscripts = (self.text() == "[").then(|| self.subscripts()).transpose()?;
        let operator = updating(self.text());
        match operator {
            Some(_) => self.advance(),
            None => self.expect("=")?,
        }
        let value = self.expr()?;
        if self.text() == "@" {
            return Err(self
                .span()
                .fault("an update names no source nodes; write a product as `a @ b`"));
        }
        Ok(Update { variable: Variable::Named(text), span, subscripts, operator, value })
    }

    fn target(&mut self) -> Parsed<Target> {
        let span = self.span();
        if !self.is_name(0) && !self.is_at_temporary() {
            return Err(self.expected("a name to define, or `}`"));
        }
        let variable = if self.eat("_") { None } else { Some(self.variable()?) };
        Ok(Target { variable, ty: self.annotation()?, span })
    }

    /// Whether `%1` starts a statement here, and does not end one as in `i%1`.
    pub(super) fn defines_temporary(&self) -> bool {
        self.is_at_temporary() && ["=", ",", ":"].contains(&self.ahead(2))
    }

    /// Whether all that is left of the statement is `@` and names in brackets.
    pub(super) fn is_at_origin(&self) -> bool {
        if (self.text(), self.following()) != ("@", "(") {
            return false;
        }
        let mut distance = 2;
        while self.is_name(distance) || self.ahead(distance) == "," {
            distance += 1;
        }
        let after = |more: usize| self.ahead(distance + more);
        let starts_with_temporary = after(1) == "%" && ["=", ",", ":"].contains(&after(3));
        after(0) == ")" && (self.is_name(distance + 1) || after(1) == "}" || starts_with_temporary)
    }

    pub(super) fn is_name(&self, distance: usize) -> bool {
        matches!(self.tokens.get(self.at + distance), Some((Token::Word | Token::QuotedName, _)))
    }
}

//! The grammar of loops and branches.

use super::{Definition, Expr, ExprKind, Input, MAX_DEPTH, Name, Parser, Statement, too_deep};
use crate::text::error::{Parsed, Span};

/// What a body consists of.
pub(in crate::text) enum Step {
    Statement(Statement),
    While { keyword: Span, condition: Expr, limit: Option<Expr>, body: Vec<Step> },
    If { keyword: Span, condition: Expr, sides: [Vec<Step>; 2] },
}

/// A loop or a branch as the printer writes it: a call, and then its regions as whole graphs.
pub(in crate::text) struct Explicit {
    pub callee: Name,
    pub arguments: Vec<(Option<Name>, Expr)>,
    pub regions: Vec<Definition<Input>>,
}

impl Parser<'_> {
    pub(super) fn block(&mut self) -> Parsed<Vec<Step>> {
        self.expect("{")?;
        let mut body = Vec::new();
        while !self.eat("}") {
            body.push(self.step()?);
        }
        Ok(body)
    }

    fn step(&mut self) -> Parsed<Step> {
        let keyword = self.span();
        if !["while", "if"].contains(&self.text()) || self.following() == "=" {
            return self.statement().map(Step::Statement);
        }
        // A block takes more of the stack than a bracket does.
        const WEIGHT: usize = 4;
        self.depth += WEIGHT;
        if self.depth > MAX_DEPTH {
            return Err(too_deep(keyword));
        }
        let is_loop = self.text() == "while";
        self.advance();
        let condition = self.expr()?;
        let step = if is_loop {
            let limit = self.eat("limit").then(|| self.expr()).transpose()?;
            Step::While { keyword, condition, limit, body: self.block()? }
        } else {
            let first = self.block()?;
            let second = match self.eat("else") {
                true if self.text() == "if" => vec![self.step()?],
                true => self.block()?,
                false => Vec::new(),
            };
            Step::If { keyword, condition, sides: [first, second] }
        };
        self.depth -= WEIGHT;
        Ok(step)
    }

    pub(super) fn explicit(&mut self) -> Parsed<ExprKind> {
        let callee = Name { text: self.text().into(), span: self.span() };
        self.advance();
        let arguments = self.sequence("(", Self::argument, ")")?;
        let region = |_| self.expect("graph").and_then(|()| self.definition(Self::input));
        let count = if &*callee.text == "while" { 1 } else { 2 };
        let regions = (0..count).map(region).collect::<Parsed<_>>()?;
        Ok(ExprKind::Explicit(Box::new(Explicit { callee, arguments, regions })))
    }
}

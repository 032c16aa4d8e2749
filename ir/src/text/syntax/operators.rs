//! The grammar of operators.

use super::{Expr, ExprKind, MAX_DEPTH, Parser, too_deep};
use crate::text::error::Parsed;
use crate::{Binary, Unary};

#[derive(Clone, Copy)]
pub(in crate::text) enum Operator {
    Binary(Binary),
    Modulo,
    MatMul,
}

/// With their precedences. As in Python and Rust, `&` binds tighter than a comparison.
const INFIX: [(&str, Operator, u8); 15] = [
    ("==", Operator::Binary(Binary::Eq), COMPARISON),
    ("!=", Operator::Binary(Binary::Ne), COMPARISON),
    ("<", Operator::Binary(Binary::Lt), COMPARISON),
    ("<=", Operator::Binary(Binary::Le), COMPARISON),
    (">", Operator::Binary(Binary::Gt), COMPARISON),
    (">=", Operator::Binary(Binary::Ge), COMPARISON),
    ("|", Operator::Binary(Binary::Or), 1),
    ("^", Operator::Binary(Binary::Xor), 2),
    ("&", Operator::Binary(Binary::And), 3),
    ("+", Operator::Binary(Binary::Add), 4),
    ("-", Operator::Binary(Binary::Sub), 4),
    ("*", Operator::Binary(Binary::Mul), 5),
    ("/", Operator::Binary(Binary::Div), 5),
    ("%", Operator::Modulo, 5),
    ("@", Operator::MatMul, 5),
];
const COMPARISON: u8 = 0;

/// The operator of `+=` or its like.
pub(super) fn updating(symbol: &str) -> Option<Operator> {
    let row = INFIX.iter().find(|row| Some(row.0) == symbol.strip_suffix('='))?;
    (row.2 != COMPARISON).then_some(row.1)
}

impl Parser<'_> {
    pub(super) fn expr(&mut self) -> Parsed<Expr> {
        self.infix(0)
    }

    fn operator(&self) -> Option<(Operator, u8)> {
        let &(_, op, precedence) = INFIX.iter().find(|row| row.0 == self.text())?;
        let ends_value = !self.enclosed && (self.is_at_origin() || self.defines_temporary());
        (!ends_value).then_some((op, precedence))
    }

    fn infix(&mut self, loosest: u8) -> Parsed<Expr> {
        self.depth += 1;
        let mut left = self.prefix()?;
        while let Some((_, level)) = self.operator().filter(|&(_, level)| level >= loosest) {
            let mut rest = Vec::new();
            while let Some((op, _)) = self.operator().filter(|&(_, next)| next == level) {
                if level == COMPARISON && !rest.is_empty() {
                    return Err(self
                        .span()
                        .fault("comparisons do not chain; write (a < b) & (b < c)"));
                }
                self.advance();
                rest.push((op, self.infix(level + 1)?));
            }
            left = self.node(left.span, ExprKind::Infix(Box::new(left), rest));
        }
        self.depth -= 1;
        Ok(left)
    }

    fn prefix(&mut self) -> Parsed<Expr> {
        let start = self.span();
        if self.depth > MAX_DEPTH {
            return Err(too_deep(start));
        }
        let op = match self.text() {
            "-" => Unary::Neg,
            "!" => Unary::Not,
            _ => return self.power(),
        };
        self.advance();
        let operand = self.infix(u8::MAX)?;
        Ok(self.node(start, ExprKind::Prefix(op, Box::new(operand))))
    }

    /// As in Python, `-a ** -b ** c` is `-(a ** -(b ** c))`.
    fn power(&mut self) -> Parsed<Expr> {
        let base = self.subscripted()?;
        if !self.eat("**") {
            return Ok(base);
        }
        let exponent = (Operator::Binary(Binary::Pow), self.infix(u8::MAX)?);
        Ok(self.node(base.span, ExprKind::Infix(Box::new(base), vec![exponent])))
    }
}

//! The grammar, and the tree that it gives.

mod control;

use std::fmt;
use std::sync::Arc;

use super::error::{Fault, Parsed, Span};
use super::item::Item;
use super::number::Number;
use super::token::{Token, is_reserved, spell, tokenize, unquote};
use crate::{Binary, DType, Dim, Unary};
pub(super) use control::{Explicit, Step};

/// How deep brackets and calls may nest, so that no program overflows the stack.
pub(super) const MAX_DEPTH: usize = 128;

pub(super) struct Program {
    pub weights: Option<String>,
    pub functions: Vec<Definition<Name>>,
    pub graph: Definition<Input>,
}

/// A graph or a function.
pub(super) struct Definition<Parameter> {
    pub name: Name,
    pub parameters: Vec<Parameter>,
    pub outputs: Vec<Output>,
    pub body: Vec<Step>,
}

#[derive(Clone)]
pub(super) struct Name {
    pub text: Arc<str>,
    pub span: Span,
}

#[derive(Clone, Copy)]
pub(super) enum Role {
    State,
    Scalar,
}

pub(super) struct Input {
    pub role: Option<Role>,
    pub name: Name,
    pub dtype: DType,
    pub shape: Vec<Dim>,
}

pub(super) struct Output {
    pub name: Name,
    pub ty: Option<Expr>,
    pub value: Expr,
}

pub(super) struct Statement {
    pub targets: Vec<Target>,
    pub value: Expr,
    /// The source nodes after an `@`.
    pub origin: Option<Vec<Name>>,
}

pub(super) struct Target {
    /// None for `_`.
    pub variable: Option<Variable>,
    pub ty: Option<Expr>,
    pub span: Span,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Variable {
    Named(Arc<str>),
    /// As in `%3`: it gives the value no name in the graph.
    Temporary(Arc<str>),
}

impl Variable {
    pub fn text(&self) -> &Arc<str> {
        let (Self::Named(text) | Self::Temporary(text)) = self;
        text
    }
}

impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => write!(f, "`{}`", spell(name).trim_matches('`')),
            Self::Temporary(number) => write!(f, "`{number}`"),
        }
    }
}

pub(super) struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

pub(super) enum ExprKind {
    Literal(Item),
    Variable(Variable),
    List(Vec<Expr>),
    /// A type such as `f32[2, 3]`, or an element of a list.
    Subscript(Box<Expr>, Vec<Expr>),
    Prefix(Unary, Box<Expr>),
    /// Operators of one precedence, applied from the left. A long sum makes no deep tree.
    Infix(Box<Expr>, Vec<(Binary, Expr)>),
    Call(Name, Vec<(Option<Name>, Expr)>),
    Explicit(Box<Explicit>),
}

/// With their precedences. As in Python and Rust, `&` binds tighter than a comparison.
const INFIX: [(&str, Binary, u8); 13] = [
    ("==", Binary::Eq, 0),
    ("!=", Binary::Ne, 0),
    ("<", Binary::Lt, 0),
    ("<=", Binary::Le, 0),
    (">", Binary::Gt, 0),
    (">=", Binary::Ge, 0),
    ("|", Binary::Or, 1),
    ("^", Binary::Xor, 2),
    ("&", Binary::And, 3),
    ("+", Binary::Add, 4),
    ("-", Binary::Sub, 4),
    ("*", Binary::Mul, 5),
    ("/", Binary::Div, 5),
];

pub(super) fn parse(source: &str) -> Parsed<Program> {
    Parser { source, tokens: tokenize(source)?, at: 0, depth: 0 }.program()
}

struct Parser<'s> {
    source: &'s str,
    tokens: Vec<(Token, Span)>,
    at: usize,
    depth: usize,
}

impl<'s> Parser<'s> {
    fn program(&mut self) -> Parsed<Program> {
        let (mut weights, mut functions, mut graph) = (None, Vec::new(), None);
        while self.token() != Token::End {
            let keyword = self.span();
            let again = |what| Err(keyword.fault(format!("a file has only one {what}")));
            if self.eat("weights") {
                if weights.replace(self.string()?).is_some() {
                    return again("`weights` line; give other files as weight(NAME, file = PATH)");
                }
            } else if self.eat("fn") {
                functions.push(self.definition(Self::name)?);
            } else if self.eat("graph") {
                if graph.replace(self.definition(Self::input)?).is_some() {
                    return again("graph; write the others with `fn`");
                }
            } else {
                return Err(self.expected("`graph`, `fn` or `weights`"));
            }
        }
        let example = "a graph, such as `graph main(x: f32[4]) -> (y) { y = relu(x) }`";
        Ok(Program { weights, functions, graph: graph.ok_or_else(|| self.expected(example))? })
    }

    fn definition<P>(&mut self, parameter: fn(&mut Self) -> Parsed<P>) -> Parsed<Definition<P>> {
        let name = self.name()?;
        let parameters = self.sequence("(", parameter, ")")?;
        self.expect("->")?;
        let outputs = self.sequence("(", Self::output, ")")?;
        Ok(Definition { name, parameters, outputs, body: self.block()? })
    }

    fn input(&mut self) -> Parsed<Input> {
        let role = match self.text() {
            _ if self.following() == ":" => None,
            "state" => Some(Role::State),
            "scalar" => Some(Role::Scalar),
            _ => None,
        };
        self.at += usize::from(role.is_some());
        let name = self.name()?;
        self.expect(":")?;
        let dtype = DType::from_name(self.text()).ok_or_else(|| {
            self.expected(&format!("an element type ({})", DType::ALL.map(DType::name).join(", ")))
        })?;
        self.advance();
        Ok(Input { role, name, dtype, shape: self.sequence("[", Self::dim, "]")? })
    }

    fn dim(&mut self) -> Parsed<Dim> {
        let dim = match (self.token(), self.text().parse()) {
            (Token::Integer, Ok(extent)) => Dim::Fixed(extent),
            (Token::Word | Token::QuotedName, _) => {
                return Ok(Dim::Named(self.name()?.text.to_string()));
            }
            _ if self.text() == "?" => Dim::Unknown,
            _ => return Err(self.expected("an extent, the name of a dimension, or `?`")),
        };
        self.advance();
        Ok(dim)
    }

    fn output(&mut self) -> Parsed<Output> {
        let name = self.name()?;
        let ty = self.annotation()?;
        let kind = ExprKind::Variable(Variable::Named(name.text.clone()));
        let value = if self.eat("=") { self.expr()? } else { Expr { kind, span: name.span } };
        Ok(Output { name, ty, value })
    }

    fn statement(&mut self) -> Parsed<Statement> {
        let mut targets = vec![self.target()?];
        while self.eat(",") {
            targets.push(self.target()?);
        }
        self.expect("=")?;
        let value = self.expr()?;
        let origin = if self.eat("@") { Some(self.sequence("(", Self::name, ")")?) } else { None };
        Ok(Statement { targets, value, origin })
    }

    fn target(&mut self) -> Parsed<Target> {
        let span = self.span();
        if !matches!(self.token(), Token::Word | Token::QuotedName | Token::Temporary) {
            return Err(self.expected("a name to define, or `}`"));
        }
        let variable = if self.eat("_") { None } else { Some(self.variable()?) };
        Ok(Target { variable, ty: self.annotation()?, span })
    }

    fn annotation(&mut self) -> Parsed<Option<Expr>> {
        self.eat(":").then(|| self.expr()).transpose()
    }

    fn expr(&mut self) -> Parsed<Expr> {
        self.infix(0)
    }

    fn operator(&self) -> Option<(Binary, u8)> {
        INFIX.iter().find(|row| row.0 == self.text()).map(|&(_, op, precedence)| (op, precedence))
    }

    fn infix(&mut self, loosest: u8) -> Parsed<Expr> {
        self.depth += 1;
        let mut left = self.prefix()?;
        while let Some((_, level)) = self.operator().filter(|&(_, level)| level >= loosest) {
            let mut rest = Vec::new();
            while let Some((op, _)) = self.operator().filter(|&(_, next)| next == level) {
                if op.is_comparison() && !rest.is_empty() {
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
            _ => return self.subscripted(),
        };
        self.advance();
        let operand = self.infix(u8::MAX)?;
        Ok(self.node(start, ExprKind::Prefix(op, Box::new(operand))))
    }

    fn subscripted(&mut self) -> Parsed<Expr> {
        let base = self.primary()?;
        if self.text() != "[" {
            return Ok(base);
        }
        let subscripts = self.sequence("[", Self::expr, "]")?;
        Ok(self.node(base.span, ExprKind::Subscript(Box::new(base), subscripts)))
    }

    fn primary(&mut self) -> Parsed<Expr> {
        let start = self.span();
        let kind = if let Some(literal) = self.literal()? {
            self.advance();
            ExprKind::Literal(literal)
        } else if self.eat("(") {
            let inner = self.expr()?;
            self.expect(")")?;
            inner.kind
        } else if self.text() == "[" {
            ExprKind::List(self.sequence("[", Self::expr, "]")?)
        } else if matches!(self.token(), Token::Symbol | Token::End) {
            return Err(self.expected("a value"));
        } else if ["while", "if"].contains(&self.text()) && self.following() == "(" {
            self.explicit()?
        } else if self.following() == "(" {
            ExprKind::Call(self.name()?, self.sequence("(", Self::argument, ")")?)
        } else {
            ExprKind::Variable(self.variable()?)
        };
        Ok(self.node(start, kind))
    }

    fn literal(&self) -> Parsed<Option<Item>> {
        let (text, span) = (self.text(), self.span());
        let number = match (self.token(), text) {
            (Token::Integer, _) => text.parse().ok().map(Number::Integer),
            (Token::Float, _) => {
                text.parse().ok().filter(|x: &f64| x.is_finite()).map(Number::Float)
            }
            (Token::Bits, _) => u64::from_str_radix(&text[2..], 16).ok().map(Number::Bits),
            (Token::String, _) => return Ok(Some(Item::String(unquote(text, span)?.into()))),
            (_, "true" | "false") => Some(Number::Bool(text == "true")),
            (_, "nan") => Some(Number::Float(f64::NAN)),
            (_, "inf") => Some(Number::Float(f64::INFINITY)),
            (_, "...") => return Err(span.fault("the elements were left out of this listing")),
            _ => return Ok(DType::from_name(text).map(Item::DType)),
        };
        Ok(Some(Item::Number(number.ok_or_else(|| span.fault("this number is too large"))?)))
    }

    fn argument(&mut self) -> Parsed<(Option<Name>, Expr)> {
        let mut label = None;
        if self.following() == "=" {
            label = Some(self.name()?);
            self.advance();
        }
        Ok((label, self.expr()?))
    }

    fn variable(&mut self) -> Parsed<Variable> {
        if self.token() != Token::Temporary {
            return Ok(Variable::Named(self.name()?.text));
        }
        let number = self.text().into();
        self.advance();
        Ok(Variable::Temporary(number))
    }

    fn name(&mut self) -> Parsed<Name> {
        let (word, span) = (self.text(), self.span());
        let text = match self.token() {
            Token::Word if is_reserved(word) => {
                return Err(
                    span.fault(format!("{word} is reserved; as a name, put it in backticks"))
                );
            }
            Token::Word => word.into(),
            Token::QuotedName => unquote(word, span)?.into(),
            _ => return Err(self.expected("a name")),
        };
        self.advance();
        Ok(Name { text, span })
    }

    fn string(&mut self) -> Parsed<String> {
        if self.token() != Token::String {
            return Err(self.expected("a path in double quotes"));
        }
        let text = unquote(self.text(), self.span());
        self.advance();
        text
    }

    /// Elements between brackets, with commas between them and perhaps after the last.
    fn sequence<T>(
        &mut self,
        open: &str,
        element: fn(&mut Self) -> Parsed<T>,
        close: &str,
    ) -> Parsed<Vec<T>> {
        self.expect(open)?;
        let mut elements = Vec::new();
        while !self.eat(close) {
            elements.push(element(self)?);
            if !self.eat(",") && self.text() != close {
                return Err(self.lacks(&format!("`,` or `{close}`")));
            }
        }
        Ok(elements)
    }

    /// An expression from `start` to the last token taken.
    fn node(&self, start: Span, kind: ExprKind) -> Expr {
        Expr { kind, span: start.to(self.tokens[self.at - 1].1) }
    }

    fn token(&self) -> Token {
        self.tokens[self.at].0
    }

    fn span(&self) -> Span {
        self.tokens[self.at].1
    }

    fn text(&self) -> &'s str {
        &self.source[self.span().start..self.span().end]
    }

    fn following(&self) -> &'s str {
        self.tokens.get(self.at + 1).map_or("", |(_, span)| &self.source[span.start..span.end])
    }

    fn advance(&mut self) {
        self.at += usize::from(self.token() != Token::End);
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.text() == text;
        self.at += usize::from(found);
        found
    }

    fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.eat(text) { Ok(()) } else { Err(self.lacks(&format!("`{text}`"))) }
    }

    /// Punctuation that is missing at the end of a line is blamed on that line, not on the next.
    fn lacks(&self, wanted: &str) -> Fault {
        let end = self.tokens[self.at - 1].1.end;
        if self.source[end..self.span().start].contains('\n') {
            return Span { start: end, end }.fault(format!("expected {wanted}"));
        }
        self.expected(wanted)
    }

    fn expected(&self, wanted: &str) -> Fault {
        self.span().fault(match self.token() {
            Token::End => format!("expected {wanted}, but the file ends"),
            _ => format!("expected {wanted}, found `{}`", self.text()),
        })
    }
}

pub(super) fn too_deep(span: Span) -> Fault {
    span.fault(format!("this is nested more than {MAX_DEPTH} deep; name some of its parts"))
}

//! The grammar, and the tree that it gives.

mod control;
mod operators;
mod statements;
mod subscripts;

use std::fmt;
use std::sync::Arc;

use super::error::{Fault, Parsed, Span};
use super::item::Item;
use super::number::Number;
use super::token::{Token, is_reserved, spell, tokenize, unquote};
use crate::{DType, Dim, Unary};
pub(super) use control::{Counted, Explicit, Loop, Step};
pub(super) use operators::Operator;
pub(super) use statements::{Statement, Update};
pub(super) use subscripts::Subscript;

/// How deep brackets and calls may nest, so that no program overflows the stack.
pub(super) const MAX_DEPTH: usize = 128;

pub(super) struct Program {
    pub weights: Option<String>,
    pub functions: Vec<Definition<Name>>,
    pub constants: Vec<(Name, Expr)>,
    pub graph: Definition<Input>,
}

pub(super) struct File {
    pub weights: Option<Name>,
    pub imports: Vec<Name>,
    pub functions: Vec<Definition<Name>>,
    pub constants: Vec<(Name, Expr)>,
    /// A file that is imported needs none.
    pub graph: Parsed<Definition<Input>>,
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
    /// A type such as `f32[2, 3]`, or a part of a list or a tensor.
    Subscript(Box<Expr>, Vec<Subscript<Expr>>),
    Prefix(Unary, Box<Expr>),
    /// Operators of one precedence, applied from the left. A long sum makes no deep tree.
    Infix(Box<Expr>, Vec<(Operator, Expr)>),
    Call(Name, Vec<(Option<Name>, Expr)>),
    Explicit(Box<Explicit>),
}

/// Reads the file that lies in `source` from `start` on.
pub(super) fn parse(source: &str, start: usize, token_count: &mut usize) -> Parsed<File> {
    let tokens = tokenize(source, start, token_count)?;
    Parser { source, tokens, at: 0, depth: 0, enclosed: false }.file()
}

struct Parser<'s> {
    source: &'s str,
    tokens: Vec<(Token, Span)>,
    at: usize,
    depth: usize,
    /// Whether it is between brackets, where no statement can start.
    enclosed: bool,
}

impl<'s> Parser<'s> {
    fn file(&mut self) -> Parsed<File> {
        let (mut weights, mut graph) = (None, None);
        let (mut imports, mut functions, mut constants) = (Vec::new(), Vec::new(), Vec::new());
        while self.token() != Token::End {
            let keyword = self.span();
            let again = |what| Err(keyword.fault(format!("a file has only one {what}")));
            if self.following() == "=" {
                let name = self.name()?;
                self.advance();
                constants.push((name, self.expr()?));
            } else if self.eat("import") {
                imports.push(self.path()?);
            } else if self.eat("weights") {
                if weights.replace(self.path()?).is_some() {
                    return again("`weights` line; give other files as weight(NAME, file = PATH)");
                }
            } else if self.eat("fn") {
                functions.push(self.definition(Self::name)?);
            } else if self.eat("graph") {
                if graph.replace(self.definition(Self::input)?).is_some() {
                    return again("graph; write the others with `fn`");
                }
            } else {
                return Err(self.expected("`graph`, `fn`, `import`, `weights` or a constant"));
            }
        }
        let example = "a graph, such as `graph main(x: f32[4]) -> (y) { y = relu(x) }`";
        let graph = graph.ok_or_else(|| self.expected(example));
        Ok(File { weights, imports, functions, constants, graph })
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

    fn annotation(&mut self) -> Parsed<Option<Expr>> {
        self.eat(":").then(|| self.expr()).transpose()
    }

    fn primary(&mut self) -> Parsed<Expr> {
        let start = self.span();
        let kind = if let Some(literal) = self.literal()? {
            self.advance();
            ExprKind::Literal(literal)
        } else if self.eat("(") {
            let inner = self.enclosing(true, Self::expr)?;
            self.expect(")")?;
            inner.kind
        } else if self.text() == "[" {
            ExprKind::List(self.sequence("[", Self::expr, "]")?)
        } else if self.is_at_temporary() {
            ExprKind::Variable(self.variable()?)
        } else if matches!(self.token(), Token::Symbol | Token::End) {
            return Err(self.expected("a value"));
        } else if ["while", "if"].contains(&self.text()) && self.following() == "(" {
            self.explicit()?
        } else if self.following() == "(" {
            self.call()?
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
        if !self.is_at_temporary() {
            return Ok(Variable::Named(self.name()?.text));
        }
        let number = format!("%{}", self.following()).into();
        self.at += 2;
        Ok(Variable::Temporary(number))
    }

    fn is_at_temporary(&self) -> bool {
        let is_number = |&(token, span): &(Token, Span)| {
            token == Token::Integer && span.start == self.span().end
        };
        self.text() == "%" && self.tokens.get(self.at + 1).is_some_and(is_number)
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

    fn path(&mut self) -> Parsed<Name> {
        if self.token() != Token::String {
            return Err(self.expected("a path in double quotes"));
        }
        let path = Name { text: unquote(self.text(), self.span())?.into(), span: self.span() };
        self.advance();
        Ok(path)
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
            elements.push(self.enclosing(true, element)?);
            if !self.eat(",") && self.text() != close {
                return Err(self.lacks(&format!("`,` or `{close}`")));
            }
        }
        Ok(elements)
    }

    fn enclosing<T>(&mut self, enclosed: bool, read: fn(&mut Self) -> Parsed<T>) -> Parsed<T> {
        let outer = std::mem::replace(&mut self.enclosed, enclosed);
        let result = read(self);
        self.enclosed = outer;
        result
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
        self.ahead(0)
    }

    fn following(&self) -> &'s str {
        self.ahead(1)
    }

    fn ahead(&self, distance: usize) -> &'s str {
        self.tokens.get(self.at + distance).map_or("", |(_, span)| span.text(self.source))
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

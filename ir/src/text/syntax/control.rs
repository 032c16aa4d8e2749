//! The grammar of loops and branches.

use super::{
    Definition, Expr, ExprKind, Input, MAX_DEPTH, Name, Operator, Parser, Statement, Update,
    Variable, statements::Target, too_deep,
};
use crate::Binary;
use crate::text::builtins::KERNEL;
use crate::text::error::{Parsed, Span};
use crate::text::item::Item;
use crate::text::number::Number;

/// What a body consists of.
pub(in crate::text) enum Step {
    Statement(Statement),
    Update(Update),
    While(Box<Loop>),
    For(Box<Counted>),
    If { keyword: Span, condition: Expr, sides: [Vec<Step>; 2] },
}

pub(in crate::text) struct Loop {
    pub keyword: Span,
    pub condition: Expr,
    pub limit: Option<Expr>,
    pub body: Vec<Step>,
}

/// `for t in a..b { ... }`, as `while %trip < %end { t = %trip  ...  %trip += 1 }`.
pub(in crate::text) struct Counted {
    pub counter: Option<Variable>,
    pub bounds: [Expr; 2],
    pub repeated: Loop,
}

impl Counted {
    /// The names that start as its bounds. No program can spell them.
    pub fn hidden() -> [Variable; 2] {
        ["%trip", "%end"].map(|name| Variable::Temporary(name.into()))
    }

    /// The names that end with it, and hide any from outside it until then.
    pub fn locals(&self) -> Vec<Variable> {
        Self::hidden().into_iter().chain(self.counter.clone()).collect()
    }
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
            body.push(self.enclosing(false, Self::step)?);
        }
        Ok(body)
    }

    fn step(&mut self) -> Parsed<Step> {
        let keyword = self.span();
        let read = match self.text() {
            "while" if self.following() != "=" => Self::repeat,
            "if" if self.following() != "=" => Self::branch,
            "for" if self.is_name(1) => Self::count,
            _ => return self.statement(),
        };
        // A block takes more of the stack than a bracket does.
        const WEIGHT: usize = 4;
        self.depth += WEIGHT;
        if self.depth > MAX_DEPTH {
            return Err(too_deep(keyword));
        }
        self.advance();
        let step = read(self, keyword)?;
        self.depth -= WEIGHT;
        Ok(step)
    }

    fn repeat(&mut self, keyword: Span) -> Parsed<Step> {
        let condition = self.expr()?;
        Ok(Step::While(Box::new(self.rest_of_loop(keyword, condition)?)))
    }

    fn rest_of_loop(&mut self, keyword: Span, condition: Expr) -> Parsed<Loop> {
        let limit = self.eat("limit").then(|| self.expr()).transpose()?;
        Ok(Loop { keyword, condition, limit, body: self.block()? })
    }

    fn count(&mut self, keyword: Span) -> Parsed<Step> {
        let span = self.span();
        let counter = if self.eat("_") { None } else { Some(self.variable()?) };
        self.expect("in")?;
        let start = self.expr()?;
        self.expect("..")?;
        let bounds = [start, self.expr()?];

        let ([trip, end], expr) = (Counted::hidden(), |kind| Expr { kind, span });
        let read = |variable: &Variable| expr(ExprKind::Variable(variable.clone()));
        let below_end = vec![(Operator::Binary(Binary::Lt), read(&end))];
        let condition = expr(ExprKind::Infix(Box::new(read(&trip)), below_end));
        let mut repeated = self.rest_of_loop(keyword, condition)?;
        let targets = vec![Target { variable: counter.clone(), ty: None, span }];
        let naming =
            Statement { targets, value: read(&trip), origin: None, resembles_product: false };
        repeated.body.insert(0, Step::Statement(naming));
        repeated.body.push(Step::Update(Update {
            variable: trip,
            span,
            subscripts: None,
            operator: Some(Operator::Binary(Binary::Add)),
            value: expr(ExprKind::Literal(Item::Number(Number::Integer(1)))),
        }));
        Ok(Step::For(Box::new(Counted { counter, bounds, repeated })))
    }

    fn branch(&mut self, keyword: Span) -> Parsed<Step> {
        let (condition, first) = (self.expr()?, self.block()?);
        let second = match self.eat("else") {
            true if self.text() == "if" => vec![self.step()?],
            true => self.block()?,
            false => Vec::new(),
        };
        Ok(Step::If { keyword, condition, sides: [first, second] })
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

    /// A printed kernel's definition follows its call, as a printed loop's body does.
    pub(super) fn call(&mut self) -> Parsed<ExprKind> {
        let (callee, arguments) = (self.name()?, self.sequence("(", Self::argument, ")")?);
        if *callee.text != *KERNEL || self.following() != "definition" || !self.eat("graph") {
            return Ok(ExprKind::Call(callee, arguments));
        }
        let regions = vec![self.definition(Self::input)?];
        Ok(ExprKind::Explicit(Box::new(Explicit { callee, arguments, regions })))
    }
}

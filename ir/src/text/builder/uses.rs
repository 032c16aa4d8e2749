//! Which names a block reads, and which it gives values to.

use crate::text::syntax::{Expr, ExprKind, Loop, Step, Subscript, Variable};

/// The names that a block mentions, each once, in order.
#[derive(Default)]
pub(super) struct Uses {
    pub assigned: Vec<Variable>,
    pub read: Vec<Variable>,
    /// Any of these may be a parameter that holds a function.
    pub called: Vec<Variable>,
}

impl Uses {
    pub fn of<'a>(steps: impl IntoIterator<Item = &'a Step>) -> Self {
        let mut uses = Self::default();
        steps.into_iter().for_each(|step| uses.step(step));
        uses
    }

    /// Of what a loop does on each trip.
    pub fn of_loop(repeated: &Loop) -> Self {
        let mut uses = Self::of(&repeated.body);
        uses.expr(&repeated.condition);
        uses
    }

    fn step(&mut self, step: &Step) {
        match step {
            Step::Statement(statement) => {
                self.expr(&statement.value);
                for target in &statement.targets {
                    target.ty.iter().for_each(|ty| self.expr(ty));
                    target.variable.iter().for_each(|name| note(&mut self.assigned, name));
                }
            }
            Step::Update(update) => {
                self.expr(&update.value);
                update.subscripts.iter().for_each(|subscripts| self.subscripts(subscripts));
                note(&mut self.read, &update.variable);
                note(&mut self.assigned, &update.variable);
            }
            Step::While(repeated) => {
                let Loop { condition, limit, body, .. } = &**repeated;
                limit.iter().chain([condition]).for_each(|expr| self.expr(expr));
                body.iter().for_each(|step| self.step(step));
            }
            Step::For(counted) => {
                counted.bounds.iter().chain(&counted.repeated.limit).for_each(|x| self.expr(x));
                let (inner, locals) = (Self::of_loop(&counted.repeated), counted.locals());
                for (own, names) in
                    [(&mut self.assigned, inner.assigned), (&mut self.read, inner.read)]
                {
                    names
                        .iter()
                        .filter(|name| !locals.contains(name))
                        .for_each(|name| note(own, name));
                }
                inner.called.iter().for_each(|name| note(&mut self.called, name));
            }
            Step::If { condition, sides, .. } => {
                self.expr(condition);
                sides.iter().flatten().for_each(|step| self.step(step));
            }
        }
    }

    fn subscripts(&mut self, subscripts: &[Subscript<Expr>]) {
        subscripts.iter().flat_map(Subscript::parts).for_each(|each| self.expr(each));
    }

    fn expr(&mut self, expr: &Expr) {
        match &expr.kind {
            ExprKind::Literal(_) => {}
            ExprKind::Variable(variable) => note(&mut self.read, variable),
            ExprKind::List(elements) => elements.iter().for_each(|each| self.expr(each)),
            ExprKind::Prefix(_, operand) => self.expr(operand),
            ExprKind::Subscript(base, subscripts) => {
                self.subscripts(subscripts);
                self.expr(base);
            }
            ExprKind::Infix(first, rest) => {
                self.expr(first);
                rest.iter().for_each(|(_, each)| self.expr(each));
            }
            ExprKind::Call(callee, arguments) => {
                note(&mut self.called, &Variable::Named(callee.text.clone()));
                arguments.iter().for_each(|(_, each)| self.expr(each));
            }
            ExprKind::Explicit(call) => call.arguments.iter().for_each(|(_, each)| self.expr(each)),
        }
    }
}

/// Whether a name is sure to have a value after these steps.
pub(super) fn defines(steps: &[Step], name: &Variable) -> bool {
    steps.iter().any(|step| match step {
        Step::Statement(statement) => {
            statement.targets.iter().any(|t| t.variable.as_ref() == Some(name))
        }
        Step::Update(_) | Step::While(_) | Step::For(_) => false,
        Step::If { sides, .. } => sides.iter().all(|side| defines(side, name)),
    })
}

fn note(names: &mut Vec<Variable>, name: &Variable) {
    if !names.contains(name) {
        names.push(name.clone());
    }
}

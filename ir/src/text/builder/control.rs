//! Building loops and branches.
//!
//! A block becomes a region. The outer tensors that it mentions are its inputs, and the names that
//! it gives new values to are its outputs.

use std::collections::HashMap;
use std::mem;

use super::{Builder, Scope};
use crate::text::arguments::Arguments;
use crate::text::error::{Parsed, Span};
use crate::text::item::{Item, Located};
use crate::text::syntax::{Explicit, Expr, ExprKind, Step, Variable};
use crate::{Bindings, DEFAULT_TRIP_LIMIT, DType, Graph, Op, Value};

impl<'p> Builder<'p, '_> {
    pub(super) fn step(&mut self, step: &'p Step, scope: &mut Scope) -> Parsed<()> {
        match step {
            Step::Statement(statement) => self.statement(statement, scope),
            Step::While { keyword, condition, limit, body } => {
                let limit = limit.as_ref().map(|limit| self.evaluate(limit, scope)?.count());
                let limit = limit.transpose()?.unwrap_or(DEFAULT_TRIP_LIMIT);
                self.repeat(*keyword, condition, limit, body, scope)
            }
            Step::If { keyword, condition, sides } => {
                self.branch(*keyword, condition, sides, scope)
            }
        }
    }

    fn repeat(
        &mut self,
        span: Span,
        condition: &'p Expr,
        limit: usize,
        body: &'p [Step],
        scope: &mut Scope,
    ) -> Parsed<()> {
        let mut uses = Uses::of(body);
        uses.expr(condition);
        self.drop_locals(&mut uses, span, |variable| scope.items.contains_key(variable))?;
        let carried = &uses.assigned;
        if carried.is_empty() {
            return Err(span.fault("this loop changes no name that was defined before it"));
        }
        self.begin(scope, Some(carried[0].text()), None);
        let passed = self.passed(&uses, span, scope)?;
        let first_test = self.condition(condition, scope)?;
        let body = self.region("body", &uses, &passed, span, scope, |builder, inner| {
            body.iter().try_for_each(|step| builder.step(step, inner))?;
            builder.begin(inner, Some(&"condition".into()), None);
            let test = builder.condition(condition, inner)?;
            builder.emitter.graph.add_output("%condition", test);
            builder.give(carried, &passed, span, inner)
        })?;
        let op = Op::While { body: body.into(), limit };
        self.conclude(op, first_test, &passed, carried, span, scope)
    }

    fn branch(
        &mut self,
        span: Span,
        condition: &'p Expr,
        sides: &'p [Vec<Step>; 2],
        scope: &mut Scope,
    ) -> Parsed<()> {
        let mut uses = Uses::of(sides.iter().flatten());
        self.drop_locals(&mut uses, span, |variable| {
            scope.items.contains_key(variable) || sides.iter().all(|side| defines(side, variable))
        })?;
        let results = &uses.assigned;
        if results.is_empty() {
            let why = "this gives nothing: define a name on both sides, or change an earlier one";
            return Err(span.fault(why));
        }
        self.begin(scope, Some(results[0].text()), None);
        let passed = self.passed(&uses, span, scope)?;
        let test = self.condition(condition, scope)?;
        let mut side = |name, steps: &'p [Step]| {
            self.region(name, &uses, &passed, span, scope, |builder, inner| {
                steps.iter().try_for_each(|step| builder.step(step, inner))?;
                builder.give(results, &passed, span, inner)
            })
        };
        let sides = [side("then", &sides[0])?.into(), side("otherwise", &sides[1])?.into()];
        self.conclude(Op::If { sides }, test, &passed, results, span, scope)
    }

    /// Leaves only the assigned names that outlive the block. A dimension may not be among the
    /// others, since its new value would be lost with no sign of that.
    fn drop_locals(
        &self,
        uses: &mut Uses,
        span: Span,
        outlives: impl Fn(&Variable) -> bool,
    ) -> Parsed<()> {
        let mut locals = uses.assigned.iter().filter(|variable| !outlives(variable));
        if let Some(dim) = locals.find(|&variable| self.dims.contains_key(variable)) {
            return Err(
                span.fault(format!("a block cannot change the dimension {dim}; use another name"))
            );
        }
        uses.assigned.retain(outlives);
        Ok(())
    }

    fn condition(&mut self, condition: &'p Expr, scope: &Scope) -> Parsed<Value> {
        let test = self.evaluate(condition, scope)?;
        self.emitter.tensor(&test, Some(DType::Bool))
    }

    /// What a block takes: first the outer names that it changes, and then the tensors it reads.
    fn passed(&mut self, uses: &Uses, span: Span, scope: &Scope) -> Parsed<Vec<(Variable, Value)>> {
        let mut passed = Vec::new();
        for variable in &uses.assigned {
            if let Some(item) = scope.items.get(variable).cloned() {
                passed
                    .push((variable.clone(), self.emitter.tensor(&Located { item, span }, None)?));
            }
        }
        for variable in uses.read.iter().filter(|read| !uses.assigned.contains(read)) {
            if let Some(&Item::Tensor(value)) = scope.items.get(variable) {
                passed.push((variable.clone(), value));
            }
        }
        Ok(passed)
    }

    /// The graph that `fill` builds, in a scope in which the passed names are its inputs.
    fn region(
        &mut self,
        name: &str,
        uses: &Uses,
        passed: &[(Variable, Value)],
        span: Span,
        outer: &Scope,
        fill: impl FnOnce(&mut Self, &mut Scope) -> Parsed<()>,
    ) -> Parsed<Graph> {
        let known = uses.read.iter().filter_map(|name| outer.items.get_key_value(name));
        let mut items: HashMap<_, _> =
            known.map(|(name, item)| (name.clone(), item.clone())).collect();
        let mut graph = Graph::new(name);
        for (variable, value) in passed {
            let input = graph.add_input(variable.text(), self.emitter.graph.ty(*value).clone());
            items.insert(variable.clone(), Item::Tensor(input.map_err(|error| span.fault(error))?));
        }
        let changeable = passed.iter().map(|(variable, _)| variable.clone()).collect();
        let mut inner =
            Scope { items, changeable, prefix: outer.prefix.clone(), ..Scope::default() };
        self.within(graph, |builder| fill(builder, &mut inner))
    }

    /// Has `fill` add to another graph than the current one.
    fn within(
        &mut self,
        graph: Graph,
        fill: impl FnOnce(&mut Self) -> Parsed<()>,
    ) -> Parsed<Graph> {
        let outer = (mem::replace(&mut self.emitter.graph, graph), mem::take(&mut self.proposals));
        fill(self)?;
        let mut graph = mem::replace(&mut self.emitter.graph, outer.0);
        mem::replace(&mut self.proposals, outer.1).apply(&mut graph);
        Ok(graph)
    }

    /// Makes these names the region's outputs. A bare number takes the type that its name had.
    fn give(
        &mut self,
        names: &[Variable],
        passed: &[(Variable, Value)],
        span: Span,
        scope: &Scope,
    ) -> Parsed<()> {
        for name in names {
            let graph = &self.emitter.graph;
            let before = passed.iter().position(|(variable, _)| variable == name);
            let dtype = before.map(|input| graph.dtype(graph.inputs()[input].value));
            let item = self.look_up(name, span, scope)?.remove(0);
            let value = self.emitter.tensor(&Located { item, span }, dtype)?;
            self.emitter.graph.add_output(name.text(), value);
        }
        Ok(())
    }

    fn conclude(
        &mut self,
        op: Op,
        condition: Value,
        passed: &[(Variable, Value)],
        names: &[Variable],
        span: Span,
        scope: &mut Scope,
    ) -> Parsed<()> {
        let operands = Vec::from_iter([condition].into_iter().chain(passed.iter().map(|x| x.1)));
        let results = self.emitter.graph.add_node(op, &operands);
        for (variable, value) in names.iter().zip(results.map_err(|e| span.fault(e.reason))?) {
            if let Variable::Named(name) = variable {
                self.proposals.add(self.calls.len(), value, scope.qualified(name));
            }
            scope.items.insert(variable.clone(), Item::Tensor(value));
        }
        Ok(())
    }

    pub(super) fn explicit(&mut self, call: &'p Explicit, scope: &Scope) -> Parsed<Vec<Item>> {
        let span = call.callee.span;
        let mut given = Arguments::new(&call.callee, span);
        for (label, argument) in &call.arguments {
            given.push(label.as_ref(), self.evaluate(argument, scope)?)?;
        }
        let mut regions = Vec::new();
        for definition in &call.regions {
            let graph = Graph::new(&*definition.name.text);
            regions.push(
                self.within(graph, |builder| builder.define(definition, &Bindings::default()))?,
            );
        }
        let operands = given.operands(None)?;
        let op = match <[Graph; 2]>::try_from(regions) {
            Ok(sides) => Op::If { sides: sides.map(Into::into) },
            Err(mut body) => {
                let limit = given.named_or("limit", DEFAULT_TRIP_LIMIT, Located::count)?;
                Op::While { body: body.remove(0).into(), limit }
            }
        };
        given.finish()?;
        self.emitter.apply(op, &operands, span)
    }
}

/// The names that a block mentions, each once, in order.
#[derive(Default)]
struct Uses {
    assigned: Vec<Variable>,
    read: Vec<Variable>,
}

impl Uses {
    fn of<'a>(steps: impl IntoIterator<Item = &'a Step>) -> Self {
        let mut uses = Self::default();
        steps.into_iter().for_each(|step| uses.step(step));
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
            Step::While { condition, limit, body, .. } => {
                limit.iter().chain([condition]).for_each(|expr| self.expr(expr));
                body.iter().for_each(|step| self.step(step));
            }
            Step::If { condition, sides, .. } => {
                self.expr(condition);
                sides.iter().flatten().for_each(|step| self.step(step));
            }
        }
    }

    fn expr(&mut self, expr: &Expr) {
        match &expr.kind {
            ExprKind::Literal(_) => {}
            ExprKind::Variable(variable) => note(&mut self.read, variable),
            ExprKind::List(elements) => elements.iter().for_each(|each| self.expr(each)),
            ExprKind::Prefix(_, operand) => self.expr(operand),
            ExprKind::Subscript(base, subscripts) => {
                subscripts.iter().chain([&**base]).for_each(|each| self.expr(each));
            }
            ExprKind::Infix(first, rest) => {
                self.expr(first);
                rest.iter().for_each(|(_, each)| self.expr(each));
            }
            ExprKind::Call(_, arguments) => arguments.iter().for_each(|(_, each)| self.expr(each)),
            ExprKind::Explicit(call) => call.arguments.iter().for_each(|(_, each)| self.expr(each)),
        }
    }
}

/// Whether a name is sure to have a value after these steps.
fn defines(steps: &[Step], name: &Variable) -> bool {
    steps.iter().any(|step| match step {
        Step::Statement(statement) => {
            statement.targets.iter().any(|t| t.variable.as_ref() == Some(name))
        }
        Step::While { .. } => false,
        Step::If { sides, .. } => sides.iter().all(|side| defines(side, name)),
    })
}

fn note(names: &mut Vec<Variable>, name: &Variable) {
    if !names.contains(name) {
        names.push(name.clone());
    }
}

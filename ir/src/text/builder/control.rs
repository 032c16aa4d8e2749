//! Building loops and branches.
//!
//! A block becomes a region. The outer tensors that it mentions are its inputs, and the names that
//! it gives new values to are its outputs.

use std::collections::HashMap;
use std::mem;

use super::uses::{Uses, defines};
use super::{Builder, Scope};
use crate::text::arguments::Arguments;
use crate::text::builtins::KERNEL;
use crate::text::error::{Parsed, Span};
use crate::text::item::{Item, Located};
use crate::text::syntax::{Counted, Explicit, Expr, Loop, Step, Variable};
use crate::{Bindings, DEFAULT_TRIP_LIMIT, DType, Graph, Op, Value};

impl<'p> Builder<'p, '_> {
    pub(super) fn step(&mut self, step: &'p Step, scope: &mut Scope) -> Parsed<()> {
        match step {
            Step::Statement(statement) => self.statement(statement, scope),
            Step::Update(update) => self.update(update, scope),
            Step::While(repeated) => self.repeat(repeated, DEFAULT_TRIP_LIMIT, scope),
            Step::For(counted) => self.count(counted, scope),
            Step::If { keyword, condition, sides } => {
                self.branch(*keyword, condition, sides, scope)
            }
        }
    }

    fn count(&mut self, counted: &'p Counted, scope: &mut Scope) -> Parsed<()> {
        self.begin(scope, counted.counter.as_ref().map(Variable::text), None);
        let [start, end] = &counted.bounds;
        let (start, end) = (self.bound(start, scope)?, self.bound(end, scope)?);
        let limit = match (&start.item, &end.item) {
            (Item::Number(_), Item::Number(_)) => {
                end.integer()?.saturating_sub(start.integer()?).max(1) as usize
            }
            _ => DEFAULT_TRIP_LIMIT,
        };
        let start = Item::Tensor(self.emitter.tensor(&start, Some(DType::I64))?);
        let locals = counted.locals();
        let shadowed =
            Vec::from_iter(locals.iter().filter_map(|name| scope.items.remove_entry(name)));
        scope.items.extend(Counted::hidden().into_iter().zip([start, end.item]));
        self.repeat(&counted.repeated, limit, scope)?;
        locals.iter().for_each(|name| _ = scope.items.remove(name));
        scope.items.extend(shadowed);
        Ok(())
    }

    /// A whole number, or an i64 scalar.
    fn bound(&mut self, bound: &'p Expr, scope: &Scope) -> Parsed<Located> {
        let given = self.evaluate(bound, scope)?;
        match given.item {
            Item::Tensor(_) => {
                Ok(Located { item: Item::Tensor(self.emitter.position(&given)?), ..given })
            }
            _ => given.integer().map(|_| given),
        }
    }

    fn repeat(
        &mut self,
        repeated: &'p Loop,
        default_limit: usize,
        scope: &mut Scope,
    ) -> Parsed<()> {
        let (Loop { condition, limit, body, .. }, span) = (repeated, repeated.keyword);
        let limit = limit.as_ref().map(|limit| self.evaluate(limit, scope)?.count());
        let limit = limit.transpose()?.unwrap_or(default_limit);
        let mut uses = Uses::of_loop(repeated);
        self.drop_locals(&mut uses, span, |variable| scope.items.contains_key(variable))?;
        let carried = &uses.assigned;
        if carried.iter().all(|variable| Counted::hidden().contains(variable)) {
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

    /// Leaves only the assigned names that outlive the block. No dimension or constant may be among
    /// the others, since its new value would be lost with no sign of that.
    fn drop_locals(
        &self,
        uses: &mut Uses,
        span: Span,
        outlives: impl Fn(&Variable) -> bool,
    ) -> Parsed<()> {
        for local in uses.assigned.iter().filter(|variable| !outlives(variable)) {
            let kind = match local {
                _ if self.constants.contains_key(local) => "constant",
                _ if self.globals.contains_key(local) => "dimension",
                _ => continue,
            };
            return Err(
                span.fault(format!("a block cannot change the {kind} {local}; use another name"))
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
        let known = |name| outer.items.get_key_value(name);
        let called = uses.called.iter().filter_map(known);
        let functions = called.filter(|(_, item)| matches!(item, Item::Function(_)));
        let known = uses.read.iter().filter_map(known).chain(functions);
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
    pub(super) fn within(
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
            let item = self.look_up(name, span, scope)?;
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
            self.bind(variable, Item::Tensor(value), scope);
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
        if *call.callee.text == *KERNEL {
            return self.kernel(given, regions.pop(), scope);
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

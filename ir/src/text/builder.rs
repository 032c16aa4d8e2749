//! Running a program's statements to build its graph. Functions are inlined as they are called.

mod control;
mod jacobian;
mod kernel;
mod lookup;
mod uses;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::ImportModel;
use super::arguments::Arguments;
use super::builtins::{self, Emitter};
use super::error::{Parsed, Span, suggestion};
use super::item::{Item, Located};
use super::names::{Distinct, Proposals};
use super::number::Number;
use super::subscript;
use super::syntax::{
    Definition, Expr, ExprKind, Input, MAX_DEPTH, Name, Program, Role, Statement, Subscript,
    Update, Variable, too_deep,
};
use super::weights::Weights;
use crate::{Bindings, DeclaredInput, Dim, Graph, Op, Origin, TensorType};

/// A few functions that each call the next twice could otherwise fill the memory.
const MAX_INLINED_EXPRESSIONS: usize = 1 << 20;
/// So many elements of a list, or bytes of a name, count as one more expression.
const PARTS_PER_EXPRESSION: usize = 64;

pub(super) fn build(
    program: &Program,
    bindings: &Bindings,
    weights: Weights<'_>,
    import: ImportModel,
) -> Parsed<Graph> {
    let definition = &program.graph;
    check_distinct(program.functions.iter().map(|function| &function.name), "function")?;
    check_distinct(program.constants.iter().map(|constant| &constant.0), "constant")?;
    for function in &program.functions {
        check_distinct(&function.parameters, "parameter")?;
    }

    let graph = Graph::new(&*definition.name.text);
    let constants = program.constants.iter();
    let mut builder = Builder {
        emitter: Emitter { graph, weights, import, notices: BTreeSet::new(), expanded: 0 },
        functions: program.functions.iter().map(|f| (&*f.name.text, f)).collect(),
        constants: constants
            .map(|(name, value)| (Variable::Named(name.text.clone()), value))
            .collect(),
        globals: HashMap::new(),
        open_constants: Vec::new(),
        proposals: Proposals::default(),
        prefixes: Distinct::default(),
        calls: Vec::new(),
        depth: 0,
        inlined: 0,
    };
    builder.define(definition, bindings)?;
    for Input { role, name, .. } in &definition.parameters {
        let graph = &mut builder.emitter.graph;
        let given = match role {
            Some(Role::State) => graph.make_state(&name.text, &name.text),
            Some(Role::Scalar) => graph.make_scalar(&name.text),
            None => Ok(()),
        };
        given.map_err(|why| name.span.fault(why))?;
    }
    builder.proposals.apply(&mut builder.emitter.graph);
    builder.emitter.graph.notices.extend(builder.emitter.notices);
    Ok(builder.emitter.graph)
}

fn check_distinct<'a>(names: impl IntoIterator<Item = &'a Name>, kind: &str) -> Parsed<()> {
    let mut seen = HashSet::new();
    match names.into_iter().find(|name| !seen.insert(&name.text)) {
        Some(name) => Err(name.span.fault(format!("another {kind} is named `{}`", name.text))),
        None => Ok(()),
    }
}

/// The graph's body, one call of a function, or a block.
#[derive(Default)]
struct Scope {
    items: HashMap<Variable, Item>,
    /// The names from outside a block, which it may give new values.
    changeable: HashSet<Variable>,
    /// Goes before the names of its values, with a dot.
    prefix: Option<Arc<str>>,
    /// The full name that the running statement defines.
    defining: Option<Arc<str>>,
    origin: Origin,
}

impl Scope {
    fn qualified(&self, name: &Arc<str>) -> Arc<str> {
        self.prefix.as_ref().map_or(name.clone(), |prefix| format!("{prefix}.{name}").into())
    }
}

struct Builder<'p, 'w> {
    emitter: Emitter<'w>,
    functions: HashMap<&'p str, &'p Definition<Name>>,
    constants: HashMap<Variable, &'p Expr>,
    /// The dimensions, and the constants that have been read and are no tensors.
    globals: HashMap<Variable, Item>,
    /// The constants that are being evaluated.
    open_constants: Vec<Variable>,
    proposals: Proposals,
    prefixes: Distinct,
    /// The functions that are being inlined.
    calls: Vec<&'p str>,
    depth: usize,
    inlined: usize,
}

impl<'p> Builder<'p, '_> {
    /// Fills the current graph, which is empty.
    fn define(&mut self, definition: &'p Definition<Input>, bindings: &Bindings) -> Parsed<()> {
        check_distinct(definition.parameters.iter().map(|input| &input.name), "input")?;
        check_distinct(definition.outputs.iter().map(|output| &output.name), "output")?;
        let mut scope = Scope::default();
        self.add_inputs(definition, bindings, &mut scope)?;
        let results = self.run(definition, &mut scope)?;
        for (output, result) in definition.outputs.iter().zip(results) {
            self.emitter.graph.set_origin(Origin::named(&output.name.text));
            let value = self.emitter.tensor(&result, None)?;
            self.emitter.graph.add_output(&output.name.text, value);
        }
        Ok(())
    }

    fn add_inputs(
        &mut self,
        graph: &Definition<Input>,
        bindings: &Bindings,
        scope: &mut Scope,
    ) -> Parsed<()> {
        let inputs = &graph.parameters;
        let mut declared = Vec::new();
        for Input { name, shape, .. } in inputs {
            let shape =
                shape.iter().map(|dim| self.extent(dim, name.span)).collect::<Parsed<_>>()?;
            declared.push(DeclaredInput { name: name.text.to_string(), shape: Some(shape) });
        }
        let bound = bindings.bind(&declared).map_err(|error| {
            let is_open = |input: &DeclaredInput| {
                input.shape.iter().flatten().any(|d| !matches!(d, Dim::Fixed(_)))
            };
            declared
                .iter()
                .position(is_open)
                .map_or(&graph.name, |at| &inputs[at].name)
                .span
                .fault(error)
        })?;
        for (name, extent) in bound.dims {
            let extent = Item::Number(Number::Integer(extent as i128));
            self.globals.insert(Variable::Named(name.into()), extent);
        }
        for (Input { name, dtype, .. }, shape) in inputs.iter().zip(bound.shapes) {
            let added = self.emitter.graph.add_input(&name.text, TensorType::new(*dtype, shape));
            let value = added.map_err(|error| name.span.fault(error))?;
            scope.items.insert(Variable::Named(name.text.clone()), Item::Tensor(value));
        }
        Ok(())
    }

    /// Runs a body, and returns its outputs.
    fn run<P>(&mut self, definition: &'p Definition<P>, scope: &mut Scope) -> Parsed<Vec<Located>> {
        for step in &definition.body {
            self.step(step, scope)?;
        }
        let mut results = Vec::new();
        for output in &definition.outputs {
            self.begin(scope, Some(&output.name.text), None);
            let result = self.evaluate(&output.value, scope)?;
            results.push(self.annotated(result, output.ty.as_ref(), scope)?);
        }
        Ok(results)
    }

    /// Sets the origin of a statement's nodes: the name that it defines, unless it gives its own.
    fn begin(&mut self, scope: &mut Scope, name: Option<&Arc<str>>, origin: Option<&[Name]>) {
        scope.defining = name.map(|name| scope.qualified(name));
        scope.origin.nodes = match origin {
            Some(nodes) => nodes.iter().map(|node| scope.qualified(&node.text)).collect(),
            None => Vec::from_iter(scope.defining.clone().or(scope.prefix.clone())),
        };
        self.emitter.graph.set_origin(scope.origin.clone());
    }

    fn statement(&mut self, statement: &'p Statement, scope: &mut Scope) -> Parsed<()> {
        let Statement { targets, value, origin, resembles_product } = statement;
        if let (true, Some([Name { text, .. }])) = (resembles_product, origin.as_deref()) {
            self.emitter.notices.insert(format!(
                "`@ ({text})` at the end of a statement names a source node; a product is `@ {text}`"
            ));
        }
        let first_name = targets.iter().find_map(|target| match &target.variable {
            Some(Variable::Named(name)) => Some(name),
            _ => None,
        });
        self.begin(scope, first_name, origin.as_deref());
        let items = self.evaluate_all(value, scope)?;
        if items.len() != targets.len() {
            let (results, names) = (items.len(), targets.len());
            let message =
                format!("each result needs one name, but there are {results} and {names}");
            return Err(value.span.fault(message));
        }
        for (target, item) in targets.iter().zip(items) {
            let result = Located { item, span: value.span };
            let Located { item, .. } = self.annotated(result, target.ty.as_ref(), scope)?;
            let Some(variable) = &target.variable else { continue };
            if self.bind(variable, item, scope).is_some() && !scope.changeable.contains(variable) {
                return Err(target
                    .span
                    .fault(format!("{variable} is defined twice; use a new name")));
            }
        }
        Ok(())
    }

    /// Returns what the name stood for until now.
    fn bind(&mut self, variable: &Variable, item: Item, scope: &mut Scope) -> Option<Item> {
        if let (Variable::Named(name), Item::Tensor(value)) = (variable, &item) {
            self.proposals.add(self.calls.len(), *value, scope.qualified(name));
        }
        scope.items.insert(variable.clone(), item)
    }

    fn update(&mut self, update: &'p Update, scope: &mut Scope) -> Parsed<()> {
        let Update { variable, span, subscripts, operator, value } = update;
        self.begin(scope, Some(variable.text()), None);
        let whole = Located { item: self.look_up(variable, *span, scope)?, span: *span };
        let subscripts = subscripts.as_ref().map(|all| self.subscripts(all, scope)).transpose()?;
        let (mut new, span) = (self.evaluate(value, scope)?, span.to(value.span));
        if let Some(operator) = operator {
            let item = match &subscripts {
                Some(subscripts) => subscript::read(&mut self.emitter, &whole, subscripts)?,
                None => whole.item.clone(),
            };
            new.item =
                self.emitter.operate(*operator, [Located { item, ..whole }, new.clone()], span)?;
        }
        if let Some(subscripts) = &subscripts {
            new.item = subscript::replace(&mut self.emitter, &whole, subscripts, &new)?;
        }
        self.bind(variable, new.item, scope);
        Ok(())
    }

    fn subscripts(
        &mut self,
        subscripts: &'p [Subscript<Expr>],
        scope: &Scope,
    ) -> Parsed<Vec<Subscript<Located>>> {
        subscripts.iter().map(|each| each.try_map(|part| self.evaluate(part, scope))).collect()
    }

    /// Checks a result against the type that is written for it, which a bare number takes on.
    fn annotated(
        &mut self,
        result: Located,
        ty: Option<&'p Expr>,
        scope: &Scope,
    ) -> Parsed<Located> {
        let Some(annotation) = ty else { return Ok(result) };
        let wanted = self.evaluate(annotation, scope)?.ty()?;
        let value = self.emitter.tensor(&result, Some(wanted.dtype))?;
        let found = self.emitter.graph.ty(value);
        if *found != wanted {
            return Err(annotation.span.fault(format!("the value is {found}, not {wanted}")));
        }
        Ok(Located { item: Item::Tensor(value), span: result.span })
    }

    fn evaluate(&mut self, expr: &'p Expr, scope: &Scope) -> Parsed<Located> {
        match <[Item; 1]>::try_from(self.evaluate_all(expr, scope)?) {
            Ok([item]) => Ok(Located { item, span: expr.span }),
            Err(items) => Err(expr.span.fault(format!(
                "this has {} results, where one is needed; name them first, as in `a, b = ...`",
                items.len()
            ))),
        }
    }

    fn evaluate_all(&mut self, expr: &'p Expr, scope: &Scope) -> Parsed<Vec<Item>> {
        self.depth += 1;
        self.inlined +=
            scope.prefix.as_ref().map_or(0, |name| 1 + name.len() / PARTS_PER_EXPRESSION);
        if self.depth > MAX_DEPTH {
            return Err(too_deep(expr.span));
        }
        if self.inlined > MAX_INLINED_EXPRESSIONS {
            return Err(expr.span.fault(format!(
                "the program is too large with its functions inlined: it may have \
                 {MAX_INLINED_EXPRESSIONS} expressions"
            )));
        }
        let items = match &expr.kind {
            ExprKind::Call(callee, arguments) => self.call(callee, arguments, expr.span, scope),
            ExprKind::Explicit(call) => self.explicit(call, scope),
            ExprKind::Literal(item) => Ok(vec![item.clone()]),
            ExprKind::Variable(variable) => Ok(vec![self.look_up(variable, expr.span, scope)?]),
            ExprKind::List(elements) => {
                let numbers =
                    elements.iter().map(|element| self.evaluate(element, scope)?.number());
                Ok(vec![Item::List(numbers.collect::<Parsed<_>>()?)])
            }
            ExprKind::Subscript(base, subscripts) => {
                let base = self.evaluate(base, scope)?;
                let subscripts = self.subscripts(subscripts, scope)?;
                Ok(vec![subscript::read(&mut self.emitter, &base, &subscripts)?])
            }
            ExprKind::Prefix(op, operand) => {
                let operand = self.evaluate(operand, scope)?;
                self.emitter.apply(Op::Unary(*op), &[operand], expr.span)
            }
            ExprKind::Infix(first, rest) => {
                let mut left = self.evaluate(first, scope)?;
                for (op, right) in rest {
                    let span = first.span.to(right.span);
                    let operands = [left, self.evaluate(right, scope)?];
                    let item = self.emitter.operate(*op, operands, span)?;
                    left = Located { item, span };
                }
                Ok(vec![left.item])
            }
        };
        if let Ok([Item::List(numbers)]) = items.as_deref() {
            self.inlined += numbers.len() / PARTS_PER_EXPRESSION;
        }
        self.depth -= 1;
        items
    }

    fn call(
        &mut self,
        callee: &'p Name,
        arguments: &'p [(Option<Name>, Expr)],
        span: Span,
        scope: &Scope,
    ) -> Parsed<Vec<Item>> {
        let name = match scope.items.get(&Variable::Named(callee.text.clone())) {
            Some(Item::Function(name)) => name,
            _ => &callee.text,
        };
        let function = self.functions.get(&**name).copied();
        if function.is_none() && !builtins::names().any(|name| *name == *callee.text) {
            let known =
                builtins::names().map(|name| name as &str).chain(self.functions.keys().copied());
            let (name, hint) = (&callee.text, suggestion(&callee.text, known));
            return Err(callee.span.fault(format!("there is no op or function `{name}`{hint}")));
        }
        let mut given = Arguments::new(callee, span);
        for (label, argument) in arguments {
            given.push(label.as_ref(), self.evaluate(argument, scope)?)?;
        }
        match function {
            Some(function) => self.inline(function, given, scope),
            None if *callee.text == *builtins::JACOBIAN => self.jacobian(given, scope),
            None if *callee.text == *builtins::KERNEL => self.kernel(given, None, scope),
            None => self.emitter.call(given),
        }
    }

    fn inline(
        &mut self,
        function: &'p Definition<Name>,
        mut given: Arguments<'p>,
        caller: &Scope,
    ) -> Parsed<Vec<Item>> {
        let (name, call) = (&function.name.text, given.callee.span);
        if self.calls.contains(&&**name) {
            return Err(call.fault(format!("`{name}` calls itself, so it cannot be inlined")));
        }
        let prefix = caller.defining.clone().unwrap_or_else(|| caller.qualified(name));
        let mut scope = Scope { prefix: Some(self.prefixes.claim(prefix)), ..Scope::default() };
        for parameter in &function.parameters {
            let argument = given.required(&parameter.text)?;
            scope.items.insert(Variable::Named(parameter.text.clone()), argument.item);
        }
        given.finish()?;

        self.calls.push(name);
        let results = self.run(function, &mut scope).map_err(|fault| fault.called_from(call))?;
        self.calls.pop();
        self.emitter.graph.set_origin(caller.origin.clone());
        Ok(results.into_iter().map(|result| result.item).collect())
    }
}

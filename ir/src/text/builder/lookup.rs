//! What a name stands for. A program's own names hide the language's, so new ones break no program.

use std::f64::consts::PI;

use super::{Builder, Scope};
use crate::Dim;
use crate::text::error::{Parsed, Span, suggestion};
use crate::text::item::{Item, Located};
use crate::text::number::Number;
use crate::text::syntax::Variable;

impl Builder<'_, '_> {
    pub(super) fn look_up(
        &mut self,
        variable: &Variable,
        span: Span,
        scope: &Scope,
    ) -> Parsed<Item> {
        if let Some(item) = scope.items.get(variable) {
            return Ok(item.clone());
        }
        if let Some(item) = self.global(variable, span)? {
            return Ok(item);
        }
        match &**variable.text() {
            name if self.functions.contains_key(name) => Ok(Item::Function(name.into())),
            "pi" => Ok(Item::Number(Number::Float(PI))),
            "None" => Ok(Item::NewAxis),
            name => {
                let known =
                    scope.items.keys().chain(self.globals.keys()).chain(self.constants.keys());
                let known = known.filter(|known| matches!(known, Variable::Named(_)));
                let hint = suggestion(name, known.map(|known| &**known.text()));
                Err(span.fault(format!("{variable} is not defined{hint}")))
            }
        }
    }

    /// An input's extent, which is fixed if it names a constant.
    pub(super) fn extent(&mut self, dim: &Dim, span: Span) -> Parsed<Dim> {
        let Dim::Named(name) = dim else { return Ok(dim.clone()) };
        let variable = Variable::Named(name.as_str().into());
        if self.constants.contains_key(&variable)
            && let Some(item) = self.global(&variable, span)?
        {
            return Located { item, span }.count().map(Dim::Fixed);
        }
        Ok(dim.clone())
    }

    /// A dimension or a constant. A tensor is made again at each use, since that may be in a region.
    fn global(&mut self, variable: &Variable, span: Span) -> Parsed<Option<Item>> {
        if let Some(item) = self.globals.get(variable) {
            return Ok(Some(item.clone()));
        }
        let Some(&value) = self.constants.get(variable) else { return Ok(None) };
        if self.open_constants.contains(variable) {
            return Err(span.fault(format!("the constant {variable} is defined by itself")));
        }
        self.open_constants.push(variable.clone());
        let origin = self.emitter.graph.origin().clone();
        let scope = Scope { prefix: Some(variable.text().clone()), origin, ..Scope::default() };
        let item = self.evaluate(value, &scope)?.item;
        self.open_constants.pop();
        if !matches!(item, Item::Tensor(_)) {
            self.globals.insert(variable.clone(), item.clone());
        }
        Ok(Some(item))
    }
}

//! `jacobian(f, x, ..., batch = 0)`: the derivatives of `f(x, ...)` by each element of `x`.

use super::{Builder, Scope};
use crate::Op;
use crate::derivative::jacobians;
use crate::text::arguments::Arguments;
use crate::text::error::Parsed;
use crate::text::item::{Item, Located};

impl<'p> Builder<'p, '_> {
    pub(super) fn jacobian(
        &mut self,
        mut given: Arguments<'p>,
        scope: &Scope,
    ) -> Parsed<Vec<Item>> {
        let (operands, span) = (given.operands(Some(2))?, given.span);
        let Item::Function(name) = &operands[0].item else {
            return Err(operands[0].is_not("the name of a function that is defined with `fn`"));
        };
        let function = self.functions[&**name];
        let batch = given.named_or("batch", 0, Located::count)?;

        // A value of its own, since the function may get `x` as another argument too.
        let x = self.emitter.tensor(&operands[1], None)?;
        let shape = self.emitter.graph.shape(x).to_vec();
        let x =
            self.emitter.graph.add(Op::Reshape { shape }, &[x]).map_err(|why| span.fault(why))?;
        let first_node = self.emitter.graph.nodes().len();
        given.put_first(Located { item: Item::Tensor(x), ..operands[1] });
        let mut outputs = Vec::new();
        for item in self.inline(function, given, scope)? {
            outputs.push(self.emitter.tensor(&Located { item, span }, None)?);
        }

        self.emitter.check_size(span)?;
        let found = jacobians(&mut self.emitter.graph, first_node, x, &outputs, batch);
        Ok(found.map_err(|why| span.fault(why))?.into_iter().map(Item::Tensor).collect())
    }
}

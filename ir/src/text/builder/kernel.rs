//! `kernel(NAME, ARGUMENTS..., file = PATH, grid = ..., block = ...)`: a launch of the user's own CUDA.

use std::sync::Arc;

use super::{Builder, Scope};
use crate::text::arguments::Arguments;
use crate::text::error::Parsed;
use crate::text::item::{Item, Located};
use crate::text::number::Number;
use crate::{Graph, KernelArgument, Op, UserKernel, reading};

const DEFAULT_THREADS: usize = 256;

impl<'p> Builder<'p, '_> {
    /// `definition` is the graph that follows the call, as a printed program has it.
    pub(super) fn kernel(
        &mut self,
        mut given: Arguments<'p>,
        mut definition: Option<Graph>,
        scope: &Scope,
    ) -> Parsed<Vec<Item>> {
        let (mut passed, span) = (given.operands(None)?, given.span);
        let name = passed.remove(0).string()?.to_string();
        let arguments = passed.iter().map(argument).collect::<Parsed<Vec<_>>>()?;
        let (source, file) = match (given.named("file"), given.named("source")) {
            (None, Some(text)) => (text.string()?.to_string(), None),
            (Some(named), None) => {
                let path = self.emitter.weights.beside_program(&named.string()?);
                let path = path.map_err(|why| named.span.fault(why))?;
                let unreadable =
                    |why| named.span.fault(format!("cannot read {}: {why}", path.display()));
                (reading::text(&path).map_err(unreadable)?, Some(path))
            }
            _ => return Err(span.fault("a kernel needs either `file` or `source`")),
        };
        let grid = extents(&given.named("grid").ok_or(span.fault("`kernel` needs `grid`"))?)?;
        let block = given.named_or("block", [DEFAULT_THREADS, 1, 1], extents)?;
        let shared_bytes = given.named_or("shared", 0, Located::count)?;
        if let Some(function) = given.named("definition") {
            definition = Some(self.definition(&function, &passed, &given, scope)?);
        }
        let only = given.named_or("result", None, |result| result.count().map(Some))?;
        given.finish()?;

        let definition = definition.map(Into::into);
        let kernel = Arc::new(UserKernel {
            name,
            source,
            file,
            arguments,
            grid,
            block,
            shared_bytes,
            definition,
        });
        passed.retain(|each| matches!(each.item, Item::Tensor(_)));
        let results =
            only.map_or(0..kernel.results().count().max(1), |only| only..only.saturating_add(1));
        let mut items = Vec::new();
        for result in results {
            items.extend(self.emitter.apply(
                Op::Kernel { kernel: kernel.clone(), result },
                &passed,
                span,
            )?);
        }
        Ok(items)
    }

    /// The function, called on the kernel's tensors and numbers, as a graph of the tensors.
    fn definition(
        &mut self,
        function: &Located,
        passed: &[Located],
        call: &Arguments<'p>,
        scope: &Scope,
    ) -> Parsed<Graph> {
        let Item::Function(name) = &function.item else {
            return Err(function.is_not("the name of a function that is defined with `fn`"));
        };
        let (function, span) = (self.functions[&**name], call.span);
        let (mut graph, mut given) =
            (Graph::new("definition"), Arguments::new(&function.name, span));
        for each in passed {
            let item = match each.item {
                Item::Type(_) => continue,
                Item::Tensor(value) => {
                    let (name, ty) =
                        (format!("operand_{}", graph.inputs().len()), self.emitter.graph.ty(value));
                    Item::Tensor(graph.add_input(&name, ty.clone()).map_err(|why| span.fault(why))?)
                }
                _ => each.item.clone(),
            };
            given.push(None, Located { item, span: each.span })?;
        }
        self.within(graph, |builder| {
            for (place, item) in builder.inline(function, given, scope)?.into_iter().enumerate() {
                let value = builder.emitter.tensor(&Located { item, span }, None)?;
                builder.emitter.graph.add_output(&format!("result_{place}"), value);
            }
            Ok(())
        })
    }
}

fn argument(given: &Located) -> Parsed<KernelArgument> {
    Ok(match &given.item {
        Item::Tensor(_) => KernelArgument::Operand,
        Item::Type(_) => KernelArgument::Result(given.ty()?),
        Item::Number(Number::Integer(_)) => KernelArgument::Integer(given.integer()? as i64),
        Item::Number(Number::Float(number)) => KernelArgument::Float(*number),
        Item::Number(Number::Bool(truth)) => KernelArgument::Bool(*truth),
        _ => return Err(given.is_not("a tensor, the type of a result, or a number")),
    })
}

/// One number, or a list of up to three.
fn extents(given: &Located) -> Parsed<[usize; 3]> {
    let listed = Some(given.repeated(1)?).filter(|listed| (1..=3).contains(&listed.len()));
    let listed = listed.ok_or_else(|| given.is_not("from one to three extents"))?;
    Ok(std::array::from_fn(|axis| listed.get(axis).copied().unwrap_or(1)))
}

//! Calling a model that is in another file.

use super::arguments::Arguments;
use super::builtins::Emitter;
use super::error::Parsed;
use super::item::Item;
use crate::Bindings;

pub(super) const NAME: &str = "onnx";

/// `onnx(PATH, INPUT = x, ...)` gives the model's outputs, in its order. The model is inlined.
pub(super) fn model(emitter: &mut Emitter, mut args: Arguments) -> Parsed<Vec<Item>> {
    let (path, span) =
        (emitter.weights.beside_program(&args.operands(Some(1))?[0].string()?), args.span);
    let path = path.map_err(|why| span.fault(why))?;
    let (mut given, mut bindings) = (Vec::new(), Bindings::default());
    for (name, argument) in args.all_named() {
        let value = emitter.tensor(&argument, None)?;
        bindings.shapes.insert(name.text.to_string(), emitter.graph.shape(value).to_vec());
        given.push((name, value));
    }
    args.finish()?;
    let model = (emitter.import)(&path, &bindings).map_err(|why| span.fault(why))?;
    let inputs = model.inputs().iter().map(|port| {
        let found = given.iter().find(|(name, _)| *name.text == port.name);
        found
            .map(|found| found.1)
            .ok_or_else(|| span.fault(format!("the model needs `{}`", port.name)))
    });
    let inputs: Vec<_> = inputs.collect::<Parsed<_>>()?;
    let outputs =
        emitter.graph.inline(&model, &inputs).map_err(|error| span.fault(error.reason))?;
    Ok(outputs.into_iter().map(Item::Tensor).collect())
}

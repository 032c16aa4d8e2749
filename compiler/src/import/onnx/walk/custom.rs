//! Ops of the user's own domains, which a file of text IR defines.

use graphshot_ir::Origin;
use graphshot_ir::text::{Attribute, Library};

use super::{Slot, Walk, is_unknown, qualified_op};
use crate::graphs;
use crate::import::onnx::error::{Lowered, invalid, unsupported};
use crate::import::onnx::proto::{self, AttributeKind, is_standard};
use crate::import::onnx::read_weights;
use crate::import::onnx::site::NamedAttribute;

impl<'m> Walk<'m> {
    /// The library, if it has a function with the name `DOMAIN.OP`.
    pub(super) fn library_for(&self, node: &proto::Node) -> Option<&'m Library> {
        self.custom_ops.filter(|ops| !is_standard(&node.domain) && ops.defines(&qualified_op(node)))
    }

    pub(super) fn custom(
        &mut self,
        library: &Library,
        node: &proto::Node,
        name: &str,
        slots: &[Slot<'m>],
        attributes: &[NamedAttribute],
    ) -> Lowered<Vec<Slot<'m>>> {
        if is_unknown(slots) {
            return Ok(Vec::new());
        }
        let tensor = |slot: &Slot| match *slot {
            Slot::Ready(value) => {
                // A user's function knows nothing of counts.
                self.builder.take_whole(value);
                self.builder.val(value).format().map_or(Ok(value), |x| Err(x.refusal()))
            }
            _ => Err(unsupported!("every input of a custom op must be a tensor")),
        };
        // ONNX may spell out that optional inputs at the end are left out.
        let given =
            slots.iter().rposition(|slot| !matches!(slot, Slot::Absent)).map_or(0, |at| at + 1);
        let inputs = slots[..given].iter().map(tensor).collect::<Lowered<Vec<_>>>()?;
        let attributes =
            attributes.iter().map(|&(name, given)| Ok((name, attribute(name, given)?)));
        let attributes = attributes.collect::<Lowered<Vec<_>>>()?;

        let mut graph = self.builder.graph.borrow_mut();
        let types = Vec::from_iter(inputs.iter().map(|&value| graph.ty(value).clone()));
        let called = library.call(
            &qualified_op(node),
            &types,
            &attributes,
            node.outputs.len(),
            &read_weights,
        );
        let called = called.map_err(|error| invalid!("{}", library.explain(&error)))?;
        let called = graphs::translate(&called, |new, inner, operands| {
            new.set_origin(Origin::named(name));
            graphs::copy_node(new, inner, operands)
        });
        Ok(graph.inline(&called, &inputs)?.into_iter().map(Slot::Ready).collect())
    }
}

fn attribute<'a>(name: &str, given: &'a proto::Attribute) -> Lowered<Attribute<'a>> {
    let is = |kind: AttributeKind| given.kind == kind as i32;
    let float = |&number: &f32| Attribute::Float(number.into());
    Ok(match str::from_utf8(&given.text) {
        _ if is(AttributeKind::Int) => Attribute::Integer(given.int),
        _ if is(AttributeKind::Float) => float(&given.float),
        _ if is(AttributeKind::Ints) => {
            Attribute::List(given.ints.iter().copied().map(Attribute::Integer).collect())
        }
        _ if is(AttributeKind::Floats) => Attribute::List(given.floats.iter().map(float).collect()),
        Ok(text) if is(AttributeKind::String) => Attribute::Text(text),
        _ => {
            return Err(unsupported!("its attribute {name} is no number, list of numbers or text"));
        }
    })
}

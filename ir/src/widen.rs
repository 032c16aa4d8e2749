//! The same program in f64, to measure rounding errors against.

use crate::{DType, Graph, Op, TensorType, TypeError, Value};

impl Graph {
    /// This graph with all its float arithmetic, and its float outputs, in f64.
    ///
    /// Inputs and constants keep their types, so both graphs run on the same tensors, and a cast
    /// still rounds to the type that it names. A value's name goes to its f64 counterpart, but for
    /// an input's.
    pub fn widened(&self) -> Graph {
        self.widened_from(|dtype| dtype)
    }

    /// With its float inputs in f64 too.
    fn widened_whole(&self) -> Graph {
        self.widened_from(|dtype| if dtype.is_float() { DType::F64 } else { dtype })
    }

    fn widened_from(&self, input_type: fn(DType) -> DType) -> Graph {
        self.try_widen(input_type).expect("an op that takes one float type takes f64")
    }

    fn try_widen(&self, input_type: fn(DType) -> DType) -> Result<Graph, TypeError> {
        let mut wide = Graph::new(self.name());
        let mut images = vec![None; self.values().len()];
        for port in self.inputs() {
            let ty = TensorType::new(input_type(self.dtype(port.value)), self.shape(port.value));
            let input = wide.add_input(&port.name, ty)?;
            images[port.value.index()] = Some(wide.widen(input)?);
        }
        let image = |images: &[Option<Value>], value: Value| {
            images[value.index()].expect("a value is defined before it is read")
        };
        for node in self.nodes() {
            wide.set_origin(node.origin.clone());
            let operands: Vec<_> = node.operands.iter().map(|&x| image(&images, x)).collect();
            // A cast to a type that holds every value of its operand's is there to avoid rounding.
            let op = match node.op {
                Op::Cast(DType::F32) if self.dtype(node.operands[0]).arithmetic() == DType::F32 => {
                    Op::Cast(DType::F64)
                }
                ref op => op.map_regions(Graph::widened_whole),
            };
            let results = match &op {
                Op::Kernel { kernel, result } if let Some(definition) = &kernel.definition => {
                    vec![wide.inline(&definition.widened_whole(), &operands)?[*result]]
                }
                _ => wide.add_node(op, &operands)?,
            };
            for (&old, new) in node.results.iter().zip(results) {
                let new = wide.widen(new)?;
                images[old.index()] = Some(new);
                if let Some(name) = self.value_name(old) {
                    wide.name_value(new, name.clone());
                }
            }
        }
        for port in self.outputs() {
            wide.add_output(&port.name, image(&images, port.value));
        }
        Ok(wide)
    }

    fn widen(&mut self, x: Value) -> Result<Value, TypeError> {
        if self.dtype(x).is_float() { self.cast(x, DType::F64) } else { Ok(x) }
    }
}

//! A kernel's parameters, gathered as its body is printed.
//!
//! Their names say nothing of the model, so that equal layers have equal text and compile once.

use std::sync::Arc;

use graphshot_ir::{DType, Graph, Value};
use graphshot_runtime::format::TensorMap;

use super::operators::type_name;
use crate::analysis::{DepthOrder, Product};
use crate::element::{Buffer, Fault, Source, View};
use crate::fuse::Multiplier;

#[derive(Clone, Debug, PartialEq)]
pub enum Parameter {
    Buffer(Buffer),
    /// Bytes among the plan's constants, which `assemble` makes from the values of this piece.
    Constant {
        piece: usize,
        recipe: Recipe,
    },
    /// The one element of this input, by value.
    Scalar(Buffer),
    Status,
    /// What a kernel needs to set a loop's or a branch's condition.
    Condition(usize),
    /// The map's base counts from the start of the buffer.
    TensorMap(Buffer, TensorMap),
}

/// How to make a constant's bytes, as a kernel reads them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Recipe {
    /// A value without its repeats, with its axes in `order`.
    Plain {
        value: Value,
        order: Vec<usize>,
        dtype: DType,
    },
    /// Every element of a value, in row-major order.
    Whole(Value),
    /// The weights of these products, as swizzled lines of shared memory.
    Lines {
        products: Vec<(Value, DepthOrder)>,
        multiplier: Multiplier,
    },
    /// The weights of a convolution in a chain, as the threads of `mma.sync` hold them. `filter` has
    /// its rows, the taps in a row and the chunks in a tap, and a warp takes so many `groups` at once.
    Fragments {
        product: Value,
        filter: [usize; 3],
        is_paired: bool,
        groups: usize,
        dtype: DType,
    },
    /// Quantized weights, as their [packing](crate::analysis::Packing) says.
    Cells(Value),
    Table(Arc<[u32]>),
    /// The code that stands for a fault.
    Fault(Fault),
}

impl Recipe {
    /// The constants that it is made from.
    pub fn values(&self, graph: &Graph) -> Vec<Value> {
        let weights = |result: Value| Product::of(graph, result).map(|product| product.right);
        match self {
            Self::Plain { value, .. } | Self::Whole(value) | Self::Cells(value) => vec![*value],
            Self::Lines { products, .. } => products.iter().filter_map(|x| weights(x.0)).collect(),
            Self::Fragments { product, .. } => Vec::from_iter(weights(*product)),
            Self::Table(_) | Self::Fault(_) => Vec::new(),
        }
    }
}

#[derive(Default)]
pub struct Signature {
    piece: usize,
    pub parameters: Vec<Parameter>,
    /// Each parameter's type and name.
    declarations: Vec<(String, String)>,
    pub reads: Vec<View>,
    pub writes: Vec<View>,
}

impl Signature {
    pub fn new(piece: usize) -> Self {
        Self { piece, ..Self::default() }
    }

    /// The name of the parameter, which is added if it is new.
    fn parameter(&mut self, parameter: Parameter, stem: &str, ty: String) -> String {
        let place = self.parameters.iter().position(|known| *known == parameter);
        let place = place.unwrap_or_else(|| {
            self.declarations.push((ty, format!("{stem}{}", self.parameters.len())));
            self.parameters.push(parameter);
            self.parameters.len() - 1
        });
        self.declarations[place].1.clone()
    }

    fn constant(&mut self, recipe: Recipe, stem: &str, element: &str) -> String {
        let parameter = Parameter::Constant { piece: self.piece, recipe };
        self.parameter(parameter, stem, format!("const {element}*"))
    }

    /// Never `__restrict__`: that would let a load move above the wait for the earlier kernels.
    fn buffer(&mut self, view: &View, stem: &str) -> String {
        self.parameter(Parameter::Buffer(view.buffer), stem, format!("{}*", type_name(view.dtype)))
    }

    pub fn read(&mut self, source: &Source) -> String {
        match source {
            Source::Stored(view) => {
                note(&mut self.reads, view);
                self.buffer(view, "in")
            }
            &Source::Constant { value, ref order, dtype } => {
                let recipe = Recipe::Plain { value, order: order.clone(), dtype };
                self.constant(recipe, "constant", type_name(dtype))
            }
            &Source::Packed { product, depth, multiplier } => {
                let products = vec![(product, DepthOrder::Channels { pitch: depth })];
                let bytes = self.packed(Recipe::Lines { products, multiplier });
                format!("reinterpret_cast<const {}*>({bytes})", type_name(source.dtype()))
            }
            &Source::Cells { weights, dtype } => {
                let bytes = self.packed(Recipe::Cells(weights));
                format!("reinterpret_cast<const {}*>({bytes})", type_name(dtype))
            }
            Source::Shared { region, .. } => format!("region{region}"),
        }
    }

    pub fn whole(&mut self, constant: Value, dtype: DType) -> String {
        self.constant(Recipe::Whole(constant), "constant", type_name(dtype))
    }

    pub fn write(&mut self, view: &View) -> String {
        note(&mut self.writes, view);
        self.buffer(view, "out")
    }

    pub fn status(&mut self) -> String {
        self.parameter(Parameter::Status, "status", "unsigned*".into())
    }

    /// A pointer to the fault's code.
    pub fn fault(&mut self, fault: &Fault) -> String {
        self.constant(Recipe::Fault(fault.clone()), "fault", "unsigned")
    }

    /// Bytes of the plan's constants.
    pub fn packed(&mut self, recipe: Recipe) -> String {
        self.constant(recipe, "weights", "char")
    }

    pub fn tensor_map(&mut self, view: &View, map: TensorMap) -> String {
        note(&mut self.reads, view);
        let parameter = Parameter::TensorMap(view.buffer, map);
        self.parameter(parameter, "map", "const __grid_constant__ TensorMap".into())
    }

    /// Takes these inputs by value. Returns the lines that give the body the pointers that it expects.
    pub fn take_by_value(&mut self, is_scalar: impl Fn(usize) -> bool) -> String {
        let mut lines = String::new();
        for (parameter, (ty, name)) in self.parameters.iter_mut().zip(&mut self.declarations) {
            if let Parameter::Buffer(Buffer::Input(input)) = *parameter
                && is_scalar(input)
            {
                lines += &format!("  {ty} {name} = &{name}_value;\n");
                *parameter = Parameter::Scalar(Buffer::Input(input));
                *name += "_value";
                *ty = ty.trim_end_matches('*').into();
                self.reads.retain(|view| view.buffer != Buffer::Input(input));
            }
        }
        lines
    }

    /// Has the body read constants elsewhere, from parameter `first` on. `elsewhere` gives such a
    /// pointer, from the name of the parameter. Returns the lines that define those pointers.
    pub fn redirect_constants(
        &mut self,
        first: usize,
        mut elsewhere: impl FnMut(Value, DType, &str) -> Option<String>,
    ) -> String {
        let mut lines = String::new();
        for (parameter, (ty, name)) in
            self.parameters.iter().zip(&mut self.declarations).skip(first)
        {
            let global = format!("global_{name}");
            if let Parameter::Constant { recipe: Recipe::Plain { value, dtype, .. }, .. } =
                *parameter
                && let Some(pointer) = elsewhere(value, dtype, &global)
            {
                lines += &format!("  {ty} const {name} = {pointer};\n");
                *name = global;
            }
        }
        lines
    }

    pub fn declarations(&self) -> Vec<(String, String)> {
        self.declarations.clone()
    }
}

fn note(views: &mut Vec<View>, view: &View) {
    if !views.contains(view) {
        views.push(view.clone());
    }
}

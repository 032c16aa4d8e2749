//! A kernel's parameters, gathered as its body is printed.
//!
//! Their names say nothing of the model, so that equal layers have equal text and compile once.

use graphshot_ir::{DType, Value};
use graphshot_runtime::format::TensorMap;

use super::faults::Fault;
use super::operators::type_name;
use super::scalar::Source;
use crate::layout::{Buffer, View};

#[derive(Clone, Debug, PartialEq)]
pub enum Parameter {
    Buffer(Buffer),
    /// An offset into the plan's constants.
    Constant(u64),
    /// The one element of this input, by value.
    Scalar(usize),
    Status,
    /// The code that stands for this message.
    Fault(String),
    /// What a kernel needs to set a loop's or a branch's condition.
    Condition(usize),
    /// Its base counts from the start of the buffer.
    TensorMap(Buffer, TensorMap),
}

/// What a parameter will be bound to.
#[derive(PartialEq)]
pub enum Binding {
    Ready(Parameter),
    /// A constant that is not yet among the plan's.
    Pending(Source),
    Fault(Fault),
}

#[derive(Default)]
pub struct Signature {
    pub bindings: Vec<Binding>,
    names: Vec<String>,
    types: Vec<String>,
    pub reads: Vec<View>,
    pub writes: Vec<View>,
}

impl Signature {
    /// The name of the parameter with this binding, which is added if it is new.
    fn parameter(&mut self, binding: Binding, stem: &str, ty: String) -> String {
        if let Some(place) = self.bindings.iter().position(|known| *known == binding) {
            return self.names[place].clone();
        }
        let name = format!("{stem}{}", self.names.len());
        self.bindings.push(binding);
        self.names.push(name.clone());
        self.types.push(ty);
        name
    }

    fn buffer(&mut self, view: &View, stem: &str) -> String {
        self.parameter(Binding::Ready(Parameter::Buffer(view.buffer)), stem, pointer(view.dtype))
    }

    pub fn read(&mut self, source: &Source) -> String {
        match source {
            Source::Stored(view) => {
                note(&mut self.reads, view);
                self.buffer(view, "in")
            }
            Source::Constant { dtype, .. } => {
                let ty = format!("const {}", pointer(*dtype));
                self.parameter(Binding::Pending(source.clone()), "constant", ty)
            }
            Source::Shared { region, .. } => format!("region{region}"),
        }
    }

    pub fn write(&mut self, view: &View) -> String {
        note(&mut self.writes, view);
        self.buffer(view, "out")
    }

    pub fn status(&mut self) -> String {
        self.parameter(Binding::Ready(Parameter::Status), "status", "unsigned*".into())
    }

    /// A pointer to the fault's code.
    pub fn fault(&mut self, fault: &Fault) -> String {
        self.parameter(Binding::Fault(fault.clone()), "fault", "const unsigned*".into())
    }

    /// Bytes of the plan's constants.
    pub fn packed(&mut self, offset: u64) -> String {
        self.parameter(Binding::Ready(Parameter::Constant(offset)), "weights", "const char*".into())
    }

    pub fn tensor_map(&mut self, view: &View, map: TensorMap) -> String {
        note(&mut self.reads, view);
        let binding = Binding::Ready(Parameter::TensorMap(view.buffer, map));
        self.parameter(binding, "map", "const __grid_constant__ TensorMap".into())
    }

    /// Takes these inputs by value. Returns the lines that give the body the pointers that it expects.
    pub fn take_by_value(&mut self, is_scalar: impl Fn(usize) -> bool) -> String {
        let mut lines = String::new();
        for ((binding, name), ty) in
            self.bindings.iter_mut().zip(&mut self.names).zip(&mut self.types)
        {
            if let Binding::Ready(Parameter::Buffer(Buffer::Input(input))) = *binding
                && is_scalar(input)
            {
                lines += &format!("  {ty} {name} = &{name}_value;\n");
                *binding = Binding::Ready(Parameter::Scalar(input));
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
        let all = self.bindings.iter().zip(&mut self.names).zip(&self.types);
        for ((binding, name), ty) in all.skip(first) {
            let global = format!("global_{name}");
            if let Binding::Pending(Source::Constant { value, dtype, .. }) = *binding
                && let Some(pointer) = elsewhere(value, dtype, &global)
            {
                lines += &format!("  {ty} const {name} = {pointer};\n");
                *name = global;
            }
        }
        lines
    }

    pub fn declarations(&self) -> Vec<(String, String)> {
        self.types.iter().cloned().zip(self.names.iter().cloned()).collect()
    }
}

/// Never `__restrict__`: that would let a load move above the wait for the earlier kernels.
fn pointer(dtype: DType) -> String {
    format!("{}*", type_name(dtype))
}

fn note(views: &mut Vec<View>, view: &View) {
    if !views.contains(view) {
        views.push(view.clone());
    }
}

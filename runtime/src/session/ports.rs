//! Giving a session its inputs, and taking its outputs.

use graphshot_ir::{DType, Element, Tensor, TensorType};

use super::family::{self, Given, Size};
use super::{Session, find, memory, options};
use crate::format::{Port, Space, Variant};
use crate::{DeviceTensor, Error, ErrorKind, cuda};

impl Session {
    /// Copies an input's elements, in row-major order. It ends any binding of that input.
    ///
    /// A scalar goes into the graph's nodes at the next launch, with no transfer and no wait.
    pub fn set_input<T: Element>(&mut self, name: &str, values: &[T]) -> Result<(), Error> {
        let (index, size) = (self.input_index(name)?, Size::Elements(values.len()));
        self.set(index, T::DTYPE, size, bytemuck::cast_slice(values))
    }

    /// Like [`set_input`](Self::set_input), and checks the shape too.
    pub fn set_tensor(&mut self, name: &str, tensor: &Tensor) -> Result<(), Error> {
        self.set_tensor_at(self.input_index(name)?, tensor)
    }

    /// Lends the page-locked memory that an input is sent from, to be filled in place. It holds
    /// what it was last given, and is sent when the next launch begins.
    pub fn input_mut<T: Element>(
        &mut self,
        name: &str,
        shape: &[usize],
    ) -> Result<&mut [T], Error> {
        self.input_bytes_mut(name, T::DTYPE, shape).map(bytemuck::checked::cast_slice_mut)
    }

    #[doc(hidden)]
    pub fn input_bytes_mut(
        &mut self,
        name: &str,
        dtype: DType,
        shape: &[usize],
    ) -> Result<&mut [u8], Error> {
        let index = self.input_index(name)?;
        self.check_in_memory(index, name)?;
        family::check_input(self.engine.family(), index, dtype, Size::Shape(shape))?;
        self.accept(index, Size::Shape(shape), None);
        let bytes = shape.iter().product::<usize>() * dtype.size();
        let slot = self.memory.slot_mut(Space::Input(index));
        self.unsent[index] = (!slot.is_copied_in_graph).then_some(bytes);
        Ok(&mut slot.own.host_mut(&self.stream)?[..bytes])
    }

    /// Has launches read an input from this tensor, with no copy. If the input has a range, each launch
    /// first copies it within the GPU.
    pub fn bind_input(&mut self, name: &str, tensor: &DeviceTensor) -> Result<(), Error> {
        let (index, ty) = (self.input_index(name)?, tensor.ty());
        self.check_in_memory(index, name)?;
        self.check_bindable(Space::Input(index), name, tensor)?;
        family::check_input(self.engine.family(), index, ty.dtype, Size::Shape(&ty.shape))?;
        self.accept(index, Size::Shape(&ty.shape), Some(tensor));
        Ok(())
    }

    /// Has launches write an output to this tensor, and not bring it to the host. By then it must
    /// share no memory with any other input or output.
    ///
    /// An output whose size varies takes a tensor of any shape that holds its capacity. Its elements
    /// then lie dense at the start, in the shape that [`output_shape`](Self::output_shape) gives.
    pub fn bind_output(&mut self, name: &str, tensor: &DeviceTensor) -> Result<(), Error> {
        let port = Space::Output(self.output_index(name)?);
        self.check_bindable(port, name, tensor)?;
        let types = self.engine.family().map(|variant| &variant.port(port).ty);
        let fits = |variant: &Variant| {
            let ty = &variant.port(port).ty;
            ty == tensor.ty() || memory::holds(variant, name, ty, tensor.ty())
        };
        if !self.engine.family().any(fits) {
            let (types, found) = (family::alternatives(types), tensor.ty());
            return Err(Error::bad_call(format!("the output `{name}` is {types}, not {found}")));
        }
        self.memory.bind(port, Some(tensor));
        Ok(())
    }

    /// Has launches bring an output to the host again.
    pub fn unbind_output(&mut self, name: &str) -> Result<(), Error> {
        self.memory.bind(Space::Output(self.output_index(name)?), None);
        Ok(())
    }

    /// Has the graph copy only the first elements of an input or output, such as the rows in use.
    /// It needs [`copy_in_graph`](crate::SessionOptions::copy_in_graph). `None` copies all again.
    ///
    /// The rest of an input keeps what it held on the GPU, which at first is zeros.
    pub fn limit_copy(&mut self, name: &str, elements: Option<usize>) -> Result<(), Error> {
        let port = options::port(self.engine.member(0), name)?;
        if !self.memory.slot(port).is_copied_in_graph {
            return Err(Error::bad_call(format!(
                "the session was not made with `copy_in_graph` for `{name}`"
            )));
        }
        if self.memory.slot(port).limit != elements {
            self.memory.change(port).limit = elements;
        }
        Ok(())
    }

    /// An output of the last run, in row-major order.
    pub fn output<T: Element>(&self, name: &str) -> Result<&[T], Error> {
        let (Port { ty, .. }, bytes) = self.result(self.output_index(name)?)?;
        if ty.dtype != T::DTYPE {
            return Err(Error::bad_call(format!("the output `{name}` is {ty}, not {}", T::DTYPE)));
        }
        bytemuck::checked::try_cast_slice(bytes).map_err(|_| {
            Error::new(ErrorKind::BadPlan, format!("the output `{name}` holds no valid {ty}"))
        })
    }

    #[doc(hidden)]
    pub fn output_bytes(&self, name: &str) -> Result<&[u8], Error> {
        Ok(self.result(self.output_index(name)?)?.1)
    }

    /// The shape of an output of the last run.
    pub fn output_shape(&self, name: &str) -> Result<&[usize], Error> {
        let index = self.output_index(name)?;
        self.finished_port(index).map(|_| &self.shapes[index][..])
    }

    /// A copy of an output of the last run.
    pub fn output_tensor(&self, name: &str) -> Result<Tensor, Error> {
        self.output_tensor_at(self.output_index(name)?)
    }

    pub(super) fn output_tensor_at(&self, index: usize) -> Result<Tensor, Error> {
        let (Port { name, ty }, bytes) = self.result(index)?;
        Tensor::from_bytes(TensorType::new(ty.dtype, &*self.shapes[index]), bytes.to_vec()).map_err(
            |_| Error::bad_call(format!("only a part of `{name}` was copied; use `output`")),
        )
    }

    pub(super) fn set_tensor_at(&mut self, index: usize, tensor: &Tensor) -> Result<(), Error> {
        self.set(index, tensor.dtype(), Size::Shape(tensor.shape()), &tensor.to_bytes())
    }

    /// Leaves no input given, and no output bound.
    pub(crate) fn forget_ports(&mut self) {
        for index in 0..self.memory.outputs().len() {
            self.memory.bind(Space::Output(index), None);
        }
        self.given.fill(Given::Nothing);
        self.chosen = None;
    }

    fn set(&mut self, index: usize, dtype: DType, size: Size, bytes: &[u8]) -> Result<(), Error> {
        family::check_input(self.engine.family(), index, dtype, size)?;
        if self.options.check_finite {
            self.check_finite(index, dtype, bytes)?;
        }
        let port = Space::Input(index);
        if self.engine.member(0).scalars.contains(&index) {
            cuda::check_alive()?;
            let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            self.memory.set_scalar(port, bits);
        } else {
            let slot = self.memory.slot_mut(port);
            slot.own.host_mut(&self.stream)?[..bytes.len()].copy_from_slice(bytes);
            if !slot.is_copied_in_graph {
                slot.own.upload(&self.stream, bytes.len())?;
            }
        }
        self.accept(index, size, None);
        Ok(())
    }

    fn check_finite(&self, index: usize, dtype: DType, bytes: &[u8]) -> Result<(), Error> {
        let flat = Tensor::from_bytes(
            TensorType::new(dtype, [bytes.len() / dtype.size()]),
            bytes.to_vec(),
        );
        let Some(at) = flat.ok().and_then(|flat| flat.first_non_finite()) else { return Ok(()) };
        let name = &self.engine.member(0).inputs[index].name;
        Err(Error::new(
            ErrorKind::BadData,
            format!("element {at} of the input `{name}` is not finite"),
        ))
    }

    fn check_in_memory(&self, index: usize, name: &str) -> Result<(), Error> {
        if self.engine.member(0).scalars.contains(&index) {
            return Err(Error::bad_call(format!("`{name}` is a scalar; give it with `set_input`")));
        }
        Ok(())
    }

    fn accept(&mut self, index: usize, size: Size, tensor: Option<&DeviceTensor>) {
        self.memory.bind(Space::Input(index), tensor);
        self.unsent[index] = None;
        if self.given[index].size() != Some(size) {
            self.given[index] = Given::of(size);
            self.chosen = None;
        }
    }

    fn check_bindable(&self, port: Space, name: &str, tensor: &DeviceTensor) -> Result<(), Error> {
        let problem = if tensor.context() != self.device().context {
            "the tensor is another device's"
        } else if self.memory.slot(port).is_copied_in_graph {
            "the session was made with `copy_in_graph` for it"
        } else {
            return cuda::check_alive();
        };
        Err(Error::bad_call(format!("cannot bind `{name}`: {problem}")))
    }

    fn input_index(&self, name: &str) -> Result<usize, Error> {
        find(self.engine.member(0).given_inputs(), "input", name)
            .map_err(|e| self.unless_state(name, e))
    }

    fn output_index(&self, name: &str) -> Result<usize, Error> {
        find(self.engine.member(0).taken_outputs(), "output", name)
            .map_err(|e| self.unless_state(name, e))
    }

    fn finished_port(&self, index: usize) -> Result<&Port, Error> {
        cuda::check_alive()?;
        let missing = || Error::bad_call("there are no outputs until `run` or `wait` succeeds");
        Ok(&self.engine.member(self.finished.ok_or_else(missing)?).outputs[index])
    }

    fn result(&self, index: usize) -> Result<(&Port, &[u8]), Error> {
        let (port, slot) = (self.finished_port(index)?, self.memory.slot(Space::Output(index)));
        let bytes = slot.fetched.ok_or_else(|| {
            Error::bad_call(format!(
                "the output `{}` went to the tensor that it was bound to",
                port.name
            ))
        })?;
        let real = self.shapes[index].iter().product::<usize>() * port.ty.dtype.size();
        Ok((port, &slot.own.host(&self.stream)?[..bytes.min(real)]))
    }
}

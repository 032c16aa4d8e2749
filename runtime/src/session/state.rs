//! What a session keeps on the GPU from one replay to the next.

use graphshot_ir::{Tensor, TensorType};

use super::{Session, find};
use crate::format::Port;
use crate::{DeviceTensor, Error, cuda};

impl Session {
    /// A copy of a state, once every launch so far has ended.
    pub fn state(&self, name: &str) -> Result<Tensor, Error> {
        self.state_at(find(self.states(), "state", name)?)
    }

    /// Replaces a state, once every launch so far has ended.
    pub fn set_state(&mut self, name: &str, tensor: &Tensor) -> Result<(), Error> {
        self.set_state_at(find(self.states(), "state", name)?, tensor)
    }

    /// Has launches read and update a state in this tensor, whose contents become the state's.
    /// By then it must share no memory with an input, an output or another state.
    ///
    /// The session gives up its own memory for that state, so the binding can only be replaced.
    pub fn bind_state(&mut self, name: &str, tensor: &DeviceTensor) -> Result<(), Error> {
        let index = find(self.states(), "state", name)?;
        self.check_state_type(index, tensor.ty())?;
        if tensor.context() != self.device().context {
            return Err(Error::bad_call(format!(
                "cannot bind `{name}`: the tensor is another device's"
            )));
        }
        if !self.memory.states[index].is_bound() {
            // Earlier launches may still use the memory that this frees.
            self.stream.wait()?;
        }
        self.memory.bind_state(index, tensor);
        Ok(())
    }

    /// Fills every state with zeros, as in a new session, once every launch so far has ended.
    pub fn reset_state(&mut self) -> Result<(), Error> {
        self.memory.states.iter().try_for_each(|state| state.buffer().fill(&self.stream, 0))?;
        self.stream.wait()
    }

    /// Replays the graph on the present inputs, to fill the GPU's caches and raise its clocks.
    /// The state stays as it was, and there are no outputs until the next run.
    pub fn warm_up(&mut self) -> Result<(), Error> {
        self.rehearse(|session, member, _| {
            session.stream.with(|queue| session.replays[member].launch(queue))
        })
    }

    /// Has `work` replay the member that the inputs fit, and then puts the state back. `work` is
    /// also given that state.
    pub(super) fn rehearse<T>(
        &mut self,
        work: impl FnOnce(&mut Self, usize, &[Tensor]) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let saved = (0..self.states().len()).map(|index| self.state_at(index));
        let saved: Vec<_> = saved.collect::<Result<_, _>>()?;
        let member = self.get_ready()?;
        self.launched = None;
        self.stream.with(|queue| self.memory.stage(queue))?;
        let outcome = work(self, member, &saved);
        let status = self.check_status(member);
        self.memory.restore(&self.stream, &saved)?;
        status.and(outcome)
    }

    pub(super) fn state_at(&self, index: usize) -> Result<Tensor, Error> {
        let ty = self.states()[index].ty.clone();
        let bytes = self.memory.states[index].buffer().read(&self.stream, ty.bytes())?;
        Ok(Tensor::from_bytes(ty, bytes).expect("the bytes were cut to the type"))
    }

    pub(super) fn set_state_at(&mut self, index: usize, tensor: &Tensor) -> Result<(), Error> {
        self.check_state_type(index, tensor.ty())?;
        self.memory.states[index].buffer().write_on(&self.stream, &tensor.to_bytes())
    }

    fn check_state_type(&self, index: usize, found: &TensorType) -> Result<(), Error> {
        cuda::check_alive()?;
        let Port { name, ty } = &self.states()[index];
        if found != ty {
            return Err(Error::bad_call(format!("the state `{name}` is {ty}, not {found}")));
        }
        Ok(())
    }

    /// Better advice than `error`, if the name that was not found is a state's.
    pub(super) fn unless_state(&self, name: &str, error: Error) -> Error {
        if self.states().iter().all(|state| state.name != name) {
            return error;
        }
        Error::bad_call(format!("`{name}` is a state; use `state`, `set_state` or `bind_state`"))
    }

    fn states(&self) -> &[Port] {
        &self.engine.member(0).states
    }
}

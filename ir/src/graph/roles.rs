//! The inputs that a caller does not send with each replay: states, scalars, and sizes.
//!
//! To the interpreter and to every pass they are inputs like any other.

use super::{Graph, Port, Value};
use crate::Tensor;
use crate::counts::{Counts, Declared};

#[derive(Clone, Debug, Default)]
pub(super) struct Roles {
    /// So many of the last inputs are states, and as many of the last outputs their next values.
    pub state_count: usize,
    scalars: Vec<String>,
    counts: Counts,
}

impl Graph {
    /// The inputs that are not states. They come first.
    pub fn plain_inputs(&self) -> &[Port] {
        &self.inputs[..self.inputs.len() - self.roles.state_count]
    }

    /// The outputs that are not the next values of states. They come first.
    pub fn plain_outputs(&self) -> &[Port] {
        &self.outputs[..self.outputs.len() - self.roles.state_count]
    }

    /// The position of each state among the inputs, and among the outputs.
    pub fn states(&self) -> impl ExactSizeIterator<Item = (usize, usize)> + Clone + use<> {
        let (inputs, outputs) = (self.plain_inputs().len(), self.plain_outputs().len());
        (0..self.roles.state_count).map(move |state| (inputs + state, outputs + state))
    }

    /// Whether kernels take the input at this position by value.
    pub fn is_scalar(&self, input: usize) -> bool {
        self.roles.scalars.contains(&self.inputs[input].name)
    }

    /// Pairs an input with the output that is its next value, and takes its name.
    /// The graph must have all its inputs and outputs by now.
    pub fn make_state(&mut self, input: &str, output: &str) -> Result<(), String> {
        let from = self.plain_input(input)?;
        let named = |name: &str| self.plain_outputs().iter().position(|port| port.name == name);
        let to = named(output).ok_or_else(|| {
            format!("the state `{input}` needs an output `{output}` of its own for its next value")
        })?;
        let (now, next) = (self.ty(self.inputs[from].value), self.ty(self.outputs[to].value));
        if now != next {
            return Err(format!("the state `{input}` is {now}, but its next value is {next}"));
        }
        if self.is_scalar(from) {
            return Err(format!("`{input}` cannot be both a scalar and a state"));
        }
        if named(input).is_some_and(|other| other != to) {
            return Err(format!("another output has the name of the state `{input}`"));
        }
        self.outputs[to].name = input.into();
        self.inputs[from..].rotate_left(1);
        self.outputs[to..].rotate_left(1);
        self.roles.state_count += 1;
        Ok(())
    }

    pub fn make_scalar(&mut self, input: &str) -> Result<(), String> {
        let ty = self.ty(self.inputs[self.plain_input(input)?].value);
        if ty.elements() != 1 {
            return Err(format!("a scalar has one element, but `{input}` is {ty}"));
        }
        self.roles.scalars.push(input.into());
        Ok(())
    }

    pub fn counts(&self) -> &Counts {
        &self.roles.counts
    }

    pub fn set_counts(&mut self, counts: Counts) {
        self.roles.counts = counts;
    }

    /// The inputs that a caller gives: neither states nor sizes.
    pub fn given_inputs(&self) -> &[Port] {
        self.counts().given(self.plain_inputs())
    }

    /// The outputs that a caller gets: neither states nor sizes.
    pub fn taken_outputs(&self) -> &[Port] {
        self.counts().taken(self.plain_outputs())
    }

    /// What [`call`](crate::interpret::call) takes.
    pub fn inputs_and_states(&self) -> impl Iterator<Item = &Port> {
        self.given_inputs().iter().chain(&self.inputs[self.plain_inputs().len()..])
    }

    /// What [`call`](crate::interpret::call) gives.
    pub fn outputs_and_states(&self) -> impl Iterator<Item = &Port> {
        self.taken_outputs().iter().chain(&self.outputs[self.plain_outputs().len()..])
    }

    /// The graph's inputs for a caller's, which may be under their capacity. See [`Counts::fill`].
    pub fn fill(&self, given: &[Tensor], spare: u8) -> Option<Vec<Tensor>> {
        self.counts().fill(&self.declared(self.plain_inputs()), given, spare)
    }

    /// The graph's outputs in their real shapes. See [`Counts::trim`].
    pub fn trim(&self, results: Vec<Tensor>) -> Vec<Tensor> {
        self.counts().trim(&self.declared(self.plain_outputs()), results)
    }

    pub fn declared<'a>(&'a self, ports: &'a [Port]) -> Vec<Declared<'a>> {
        ports.iter().map(|port| (&*port.name, self.ty(port.value))).collect()
    }

    /// Gives the result of a pass the states, scalars and counts of the graph that it was made from.
    pub fn with_roles_of(self, original: &Graph) -> Self {
        Self { roles: original.roles.clone(), ..self }
    }

    pub fn replace_output(&mut self, output: usize, value: Value) {
        self.outputs[output].value = value;
    }

    fn plain_input(&self, name: &str) -> Result<usize, String> {
        match self.inputs.iter().position(|port| port.name == name) {
            Some(position) if position < self.plain_inputs().len() => Ok(position),
            Some(_) => Err(format!("`{name}` is a state already")),
            None => {
                let names =
                    Vec::from_iter(self.inputs.iter().map(|port| format!("`{}`", port.name)));
                Err(format!("there is no input `{name}` among [{}]", names.join(", ")))
            }
        }
    }
}

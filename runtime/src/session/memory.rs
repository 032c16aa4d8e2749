//! A session's memory, and what its inputs and outputs are bound to.

use std::ops::Range;

use super::arena::Arena;
use crate::cuda::{
    Buffer, HostWord, Operation, Place, PlainLauncher, Queue, Staged, Stream, Transfer,
};
use crate::device_tensor::Lease;
use crate::format::{Address, Port, Space, Variant};
use crate::{DeviceTensor, Engine, Error, Tensor, TensorType};

/// The members of a shape family share it, so each part has the size that the largest needs.
pub struct Memory {
    /// The inputs, and then the outputs.
    slots: Vec<Slot>,
    input_count: usize,
    pub states: Vec<State>,
    pub arena: Arena,
    pub status: HostWord,
    /// Counts the changes that a graph must follow.
    pub revision: u64,
    /// On every tensor that a launch has used since the last wait.
    leases: Vec<Lease>,
}

/// An input or an output.
pub struct Slot {
    pub port: Space,
    pub own: Staged,
    /// Takes the place of its own memory.
    pub bound: Option<DeviceTensor>,
    /// The bits of an input that kernels take by value.
    pub scalar: u64,
    pub is_copied_in_graph: bool,
    /// Whether it is an input with a range. Kernels may read all of its capacity, which a bound tensor
    /// need not have, so that is copied to its own memory.
    has_range: bool,
    /// How many elements the graph copies, if not all.
    pub limit: Option<usize>,
    /// The memory's revision when it last changed.
    pub revision: u64,
    /// For an output, how many bytes the last launch brought to the host, unless it was bound.
    pub fetched: Option<usize>,
}

pub struct State {
    /// The session's own, until the caller's takes its place.
    tensor: DeviceTensor,
    /// Kept at hand, since each launch compares every pair of bound states.
    span: Range<u64>,
    /// The memory's revision when it was last bound, or 0 if it never was.
    revision: u64,
}

impl Memory {
    pub fn new(engine: &Engine, copies: &[Space], separate_buffers: bool) -> Result<Self, Error> {
        let (context, first) = (engine.device().context, engine.member(0));
        let slot = |port| {
            let bytes = engine.family().map(|variant| variant.port(port).ty.bytes()).max();
            Ok(Slot {
                port,
                own: Staged::new(context, bytes.unwrap_or(0))?,
                bound: None,
                scalar: 0,
                is_copied_in_graph: copies.contains(&port),
                has_range: matches!(port, Space::Input(_))
                    && first.counts.counts_input(&first.port(port).name),
                limit: None,
                revision: 0,
                fetched: None,
            })
        };
        let inputs = (0..first.inputs.len()).map(Space::Input);
        let ports = inputs.chain((0..first.outputs.len()).map(Space::Output));
        let slots: Vec<_> = ports.map(slot).collect::<Result<_, Error>>()?;
        let states = first.states.iter().map(|Port { ty, .. }| {
            let buffer = Buffer::new(context, ty.bytes());
            buffer.map(|buffer| State::new(DeviceTensor::over(buffer, ty.clone()), 0))
        });
        Ok(Self {
            states: states.collect::<Result<_, _>>()?,
            leases: Vec::with_capacity(slots.len() + first.states.len()),
            slots,
            input_count: first.inputs.len(),
            arena: Arena::new(engine, separate_buffers)?,
            status: HostWord::new(context)?,
            revision: 0,
        })
    }

    fn place_of(&self, port: Space) -> usize {
        match port {
            Space::Input(index) => index,
            Space::Output(index) => self.input_count + index,
            _ => unreachable!("{port:?} is no input or output"),
        }
    }

    pub fn slot(&self, port: Space) -> &Slot {
        &self.slots[self.place_of(port)]
    }

    pub fn slot_mut(&mut self, port: Space) -> &mut Slot {
        let place = self.place_of(port);
        &mut self.slots[place]
    }

    pub fn outputs(&mut self) -> &mut [Slot] {
        &mut self.slots[self.input_count..]
    }

    /// For a change that the graphs must follow.
    pub fn change(&mut self, port: Space) -> &mut Slot {
        self.revision += 1;
        self.slot_mut(port).revision = self.revision;
        self.slot_mut(port)
    }

    pub fn set_scalar(&mut self, port: Space, bits: u64) {
        if self.slot(port).scalar != bits {
            self.change(port).scalar = bits;
        }
    }

    /// The copies that bring bound inputs with ranges to where kernels read them.
    pub fn staged(&self) -> impl Iterator<Item = Transfer> {
        self.slots.iter().filter(|slot| slot.has_range).filter_map(|slot| {
            let (tensor, to) = (slot.bound.as_ref()?, Place::Device(slot.own.device.address()));
            Some(Transfer {
                from: Place::Device(tensor.address()),
                to,
                bytes: tensor.ty().bytes() as u64,
            })
        })
    }

    pub fn stage(&self, queue: Queue) -> Result<(), Error> {
        let mut copies = self.staged().filter(|copy| copy.bytes > 0);
        copies
            .try_for_each(|copy| PlainLauncher::default().launch(queue, &mut Operation::Copy(copy)))
    }

    pub fn bind(&mut self, port: Space, tensor: Option<&DeviceTensor>) {
        match (&self.slot(port).bound, tensor) {
            (None, None) => {}
            (Some(old), Some(new)) if old.is(new) => {}
            _ if self.slot(port).has_range => self.slot_mut(port).bound = tensor.cloned(),
            _ => self.change(port).bound = tensor.cloned(),
        }
    }

    pub fn bind_state(&mut self, index: usize, tensor: &DeviceTensor) {
        if !self.states[index].tensor.is(tensor) {
            self.revision += 1;
            self.states[index] = State::new(tensor.clone(), self.revision);
        }
    }

    /// The revision at which an input, an output or a state last changed.
    pub fn revision_of(&self, port: Space) -> u64 {
        match port {
            Space::State(index) => self.states[index].revision,
            _ => self.slot(port).revision,
        }
    }

    pub fn resolve(&self, engine: &Engine, Address { space, offset }: Address) -> u64 {
        let base = match space {
            Space::Constant => engine.0.constants.address(),
            Space::Arena => return self.arena.address(offset),
            Space::State(index) => self.states[index].tensor.address(),
            Space::Status => self.status.address,
            Space::Input(_) | Space::Output(_) => match self.slot(space) {
                Slot { bound: Some(tensor), has_range: false, .. } => tensor.address(),
                slot => slot.own.device.address(),
            },
        };
        base + offset
    }

    pub fn transfer(&self, variant: &Variant, port: Space) -> Transfer {
        let slot = self.slot(port);
        let device = Place::Device(slot.own.device.address());
        let host = Place::Host(slot.own.host_address());
        let (from, to) =
            if matches!(port, Space::Input(_)) { (host, device) } else { (device, host) };
        Transfer { from, to, bytes: slot.copied_bytes(variant.port(port)) as u64 }
    }

    /// Checks what only the choice of a member, and all the bindings together, can decide.
    pub fn check(&self, variant: &Variant) -> Result<(), Error> {
        for (place, slot) in self.slots.iter().enumerate() {
            let Port { name, ty } = variant.port(slot.port);
            if let Some(limit) = slot.limit.filter(|&limit| limit > ty.elements()) {
                return Err(Error::bad_call(format!(
                    "`{name}` is {ty}, so {limit} elements cannot be copied"
                )));
            }
            let Some(tensor) = &slot.bound else { continue };
            let is_output = place >= self.input_count;
            if !slot.has_range
                && tensor.ty() != ty
                && !(is_output && holds(variant, name, ty, tensor.ty()))
            {
                let found = tensor.ty();
                return Err(Error::bad_call(format!(
                    "for these inputs `{name}` is {ty}, but it is bound to {found}"
                )));
            }
            // Inputs may share memory with each other.
            let rivals = if place < self.input_count { &[] } else { &self.slots[..place] };
            let span = tensor.span();
            let overlaps = |other: &DeviceTensor| overlap(&span, &other.span());
            if let Some(rival) =
                rivals.iter().find(|rival| rival.bound.as_ref().is_some_and(overlaps))
            {
                let rival = &variant.port(rival.port).name;
                return Err(Error::bad_call(format!(
                    "the output `{name}` is bound to memory that `{rival}` uses too; give it its own"
                )));
            }
            check_apart(variant, &self.states, name, &span)?;
        }
        let states = self.states.iter().zip(&variant.states).enumerate();
        let mut states = states.filter(|(_, (state, _))| state.is_bound());
        states.try_for_each(|(index, (state, port))| {
            check_apart(variant, &self.states[..index], &port.name, &state.span)
        })
    }

    /// Notes all that a launch is about to use.
    pub fn lend(&mut self, variant: &Variant, stream: &Stream) {
        for slot in &mut self.slots {
            slot.fetched = slot.bound.is_none().then(|| slot.copied_bytes(variant.port(slot.port)));
            if slot.is_copied_in_graph {
                slot.own.mark_busy(stream);
            }
        }
        let bound = self.slots.iter().filter_map(|slot| slot.bound.as_ref());
        let states = self.states.iter().filter(|state| state.is_bound());
        for tensor in bound.chain(states.map(|state| &state.tensor)) {
            if !self.leases.iter().any(|lease| lease.holds(tensor)) {
                self.leases.push(Lease::new(tensor));
            }
        }
    }

    pub fn restore(&self, stream: &Stream, states: &[Tensor]) -> Result<(), Error> {
        let mut pairs = self.states.iter().zip(states);
        pairs.try_for_each(|(state, saved)| state.buffer().write_on(stream, &saved.to_bytes()))
    }

    /// Waits for the stream, frees what launches held, and takes the status word.
    pub fn settle(&mut self, stream: &Stream) -> Result<u32, Error> {
        let status = self.status.take(stream)?;
        self.leases.clear();
        Ok(status)
    }
}

/// Whether an output may be bound to a tensor of another shape: its size varies, and that has room.
pub fn holds(variant: &Variant, output: &str, ty: &TensorType, room: &TensorType) -> bool {
    let varies = !variant.counts.ranges.is_empty() || variant.counts.counts_output(output);
    varies && room.dtype == ty.dtype && room.elements() >= ty.elements()
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// Checks that the memory of the port `name` is none of the first few states'.
fn check_apart(
    variant: &Variant,
    states: &[State],
    name: &str,
    span: &Range<u64>,
) -> Result<(), Error> {
    let Some(index) = states.iter().position(|state| overlap(&state.span, span)) else {
        return Ok(());
    };
    let state = &variant.states[index].name;
    Err(Error::bad_call(format!(
        "the state `{state}` is bound to memory that `{name}` uses too; give it its own"
    )))
}

impl State {
    fn new(tensor: DeviceTensor, revision: u64) -> Self {
        Self { span: tensor.span(), tensor, revision }
    }

    pub fn is_bound(&self) -> bool {
        self.revision > 0
    }

    pub fn buffer(&self) -> &Buffer {
        self.tensor.buffer()
    }
}

impl Slot {
    fn copied_bytes(&self, Port { ty, .. }: &Port) -> usize {
        self.limit.unwrap_or(usize::MAX).min(ty.elements()) * ty.dtype.size()
    }
}

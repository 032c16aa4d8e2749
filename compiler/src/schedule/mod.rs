//! Scheduling: the pieces' kernels as one graph, and a place in the arena for each buffer.

mod alias;
mod arena;
mod compose;
mod counted;
mod edges;
mod lead;
mod node;
mod repeat;

use std::ops::Range;
use std::sync::Arc;

use crate::element::{Buffer, View};
use crate::emit::{Emitted, steering};
use crate::graphs::limits;
use crate::machine::Machine;
use crate::optimize::{Flow, Named, Piece, Prepared, Slot, Step, Trips};
use crate::{Error, Options, emit};
pub use arena::Arena;
pub use edges::Order;
use graphshot_ir::{Graph, Origin};
pub use node::{Body, Control, Node};

pub struct Scheduled {
    pub nodes: Vec<Node>,
    pub arena: Arena,
    /// By piece.
    pub sites: Vec<Site>,
    /// The named results of the loops and branches that are inside no other.
    pub results: Vec<(Arc<str>, View)>,
}

pub struct Site {
    /// The number that the piece's first temporary has in the whole.
    pub first_temporary: usize,
    /// The loop or the branch that it is in.
    pub within: Option<Origin>,
}

pub fn schedule(prepared: &Prepared, pieces: Vec<Emitted>) -> Result<Scheduled, Error> {
    let Piece { options, machine, .. } = &prepared.pieces[0];
    let (temporaries, locals, sites, results, within, conditions, kernel_count) =
        Default::default();
    let pieces = pieces.into_iter();
    let mut scheduler = Scheduler {
        options,
        machine,
        pieces,
        temporaries,
        locals,
        sites,
        results,
        within,
        conditions,
        kernel_count,
    };
    let mut nodes = scheduler.nodes(&prepared.flow)?;
    scheduler.place_states(prepared.whole, &mut nodes);
    // Each loop and branch brings kernels of one thread, which cost nothing at the end of another.
    if prepared.whole.has_control() && !options.is_tuning {
        nodes = scheduler.chained(nodes);
    }
    let Scheduler { temporaries, sites, results, .. } = scheduler;
    let mut arena = Arena::plan(&nodes, 0, &temporaries, options);
    arena.place_bodies(&nodes);
    Ok(Scheduled { nodes, arena, sites, results })
}

pub struct Scheduler<'a> {
    options: &'a Options,
    machine: &'a Machine,
    /// The pieces that the flow has not reached yet.
    pieces: std::vec::IntoIter<Emitted>,
    /// The size in bytes of each temporary buffer.
    temporaries: Vec<usize>,
    /// The buffer of each local slot so far.
    locals: Vec<Buffer>,
    sites: Vec<Site>,
    results: Vec<(Arc<str>, View)>,
    within: Option<Origin>,
    conditions: usize,
    kernel_count: usize,
}

impl Scheduler<'_> {
    fn nodes(&mut self, flow: &Flow) -> Result<Vec<Node>, Error> {
        let mut nodes = Vec::new();
        for step in flow {
            match step {
                &Step::Reserve { bytes } => {
                    let buffer = self.temporary(bytes);
                    self.locals.push(buffer);
                }
                Step::Piece { inputs, outputs, .. } => nodes.extend(self.piece(inputs, outputs)?),
                Step::Loop(repeated) => nodes.extend(match repeated.trips {
                    Trips::Tested { first, next, limit } => {
                        self.repeat(repeated, [first, next], limit)?
                    }
                    Trips::Counted { trips, ref counters } => {
                        self.count(repeated, trips, counters)?
                    }
                }),
                Step::Result(Named { name, ty, slot }) => {
                    let view = View::dense(
                        self.buffer(*slot),
                        ty.dtype,
                        &ty.shape,
                        &Vec::from_iter(0..ty.rank()),
                    );
                    self.results.extend(self.within.is_none().then(|| (name.clone(), view)));
                }
                Step::Branch { origin, test, sides } => {
                    let (test, condition, mut bodies) =
                        (self.buffer(*test), self.condition(), Vec::new());
                    for side in sides {
                        let first = self.temporaries.len();
                        let inner = self.nodes_within(origin, side)?;
                        bodies.push(self.body(self.chained(inner), first..self.temporaries.len()));
                    }
                    nodes.push(steering::choose_side(test, condition).into());
                    nodes.push(Node::control(origin, test, condition, None, bodies));
                }
            }
        }
        Ok(nodes)
    }

    fn nodes_within(&mut self, origin: &Origin, body: &Flow) -> Result<Vec<Node>, Error> {
        let outer = self.within.replace(origin.clone());
        let nodes = self.nodes(body);
        self.within = outer;
        nodes
    }

    /// The kernels of the next piece, on the buffers of the whole.
    fn piece(&mut self, inputs: &[Slot], outputs: &[Slot]) -> Result<Vec<Node>, Error> {
        let Emitted { kernels, temporaries } = self.pieces.next().expect("each is emitted");
        self.count_kernels(kernels.len())?;
        let mut nodes = Vec::from_iter(kernels.into_iter().map(Node::from));
        alias::merge_temporaries(&mut nodes, self.options);
        let first = self.temporaries.len();
        self.sites.push(Site { first_temporary: first, within: self.within.clone() });
        self.temporaries.extend(temporaries);
        let placed = |buffer| match buffer {
            Buffer::Input(index) => self.buffer(inputs[index]),
            Buffer::Output(index) => self.buffer(outputs[index]),
            Buffer::Temporary(index) => Buffer::Temporary(first + index),
            state => state,
        };
        nodes.iter_mut().for_each(|node| node.rename(&placed));
        Ok(nodes)
    }

    /// A state's input and output share one buffer from replay to replay. If they cannot be merged,
    /// the next value goes to the arena, and a last kernel copies it over the old.
    fn place_states(&mut self, whole: &Graph, nodes: &mut Vec<Node>) {
        for (index, (input, output)) in whole.states().enumerate() {
            let (state, new, port) =
                (Buffer::State(index), Buffer::Output(output), &whole.inputs()[input]);
            let bytes = whole.ty(port.value).bytes();
            alias::rename(nodes, &[(Buffer::Input(input), state)].into());
            let is_placed = bytes == 0 || alias::forward(nodes, state, new);
            if !is_placed && !alias::merge(nodes, state, new, true) {
                let spare = self.temporary(bytes);
                alias::rename(nodes, &[(new, spare)].into());
                nodes.push(emit::copy(spare, state, bytes, &port.name).into());
            }
        }
    }

    fn buffer(&self, slot: Slot) -> Buffer {
        match slot {
            Slot::Input(index) => Buffer::Input(index),
            Slot::Output(index) => Buffer::Output(index),
            Slot::Local(index) => self.locals[index],
        }
    }

    fn temporary(&mut self, bytes: usize) -> Buffer {
        self.temporaries.push(bytes);
        Buffer::Temporary(self.temporaries.len() - 1)
    }

    fn count_kernels(&mut self, more: usize) -> Result<(), Error> {
        self.kernel_count += more;
        limits::check_kernels(self.kernel_count)
    }

    fn condition(&mut self) -> usize {
        self.conditions += 1;
        self.conditions - 1
    }

    fn chained(&self, nodes: Vec<Node>) -> Vec<Node> {
        if self.options.optimize { compose::chain(nodes, self.machine, || None) } else { nodes }
    }

    /// The `private` temporaries last only while the body runs, and go inside one buffer of its node's.
    fn body(&mut self, nodes: Vec<Node>, private: Range<usize>) -> Body {
        let arena =
            Arena::plan(&nodes, private.start, &self.temporaries[private.clone()], self.options);
        self.temporaries[private.clone()].fill(0);
        Body { nodes, private, scratch: self.temporary(arena.bytes as usize), arena }
    }
}

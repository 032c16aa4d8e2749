//! What a graph launches: kernels, and loops and branches with bodies of their own.

use std::ops::Range;

use graphshot_ir::{DType, Origin};

use super::Arena;
use crate::element::{Buffer, View};
use crate::emit::{Kernel, steering};
use crate::options::distinct;

#[derive(Clone)]
pub enum Node {
    Kernel(Box<Kernel>),
    Control(Control),
}

/// A loop, which has one body, or a branch, which has two. It touches all that its bodies do.
#[derive(Clone)]
pub struct Control {
    pub origins: Vec<String>,
    pub condition: usize,
    /// Of a counted loop's body.
    pub runs: Option<u64>,
    pub bodies: Vec<Body>,
    reads: Vec<View>,
    writes: Vec<View>,
}

#[derive(Clone)]
pub struct Body {
    pub nodes: Vec<Node>,
    /// The temporaries that no other code sees. `arena` places them within `scratch`.
    pub private: Range<usize>,
    pub arena: Arena,
    pub scratch: Buffer,
}

impl From<Kernel> for Node {
    fn from(kernel: Kernel) -> Self {
        Self::Kernel(kernel.into())
    }
}

impl Node {
    /// The node counts as writing `test`, so that it follows the kernel that sets its condition.
    pub fn control(
        origin: &Origin,
        test: Buffer,
        condition: usize,
        runs: Option<u64>,
        bodies: Vec<Body>,
    ) -> Self {
        let (mut reads, mut writes) = (Vec::new(), vec![steering::flag(test)]);
        for Body { nodes, private, arena, scratch } in &bodies {
            let is_shared =
                |view: &&View| !matches!(view.buffer, Buffer::Temporary(i) if private.contains(&i));
            reads.extend(nodes.iter().flat_map(Node::reads).filter(is_shared).cloned());
            writes.extend(nodes.iter().flat_map(Node::writes).filter(is_shared).cloned());
            if arena.bytes > 0 {
                writes.push(View::dense(*scratch, DType::U8, &[arena.bytes as usize], &[0]));
            }
        }
        let origins = origin.nodes.iter().map(|name| name.to_string()).collect();
        let (reads, writes) = (distinct(&reads), distinct(&writes));
        Self::Control(Control { origins, condition, runs, bodies, reads, writes })
    }

    pub fn kernel(&self) -> Option<&Kernel> {
        if let Self::Kernel(kernel) = self { Some(kernel) } else { None }
    }

    pub fn bodies(&self) -> &[Body] {
        if let Self::Control(control) = self { &control.bodies } else { &[] }
    }

    pub fn reads(&self) -> &[View] {
        match self {
            Self::Kernel(kernel) => &kernel.reads,
            Self::Control(control) => &control.reads,
        }
    }

    pub fn writes(&self) -> &[View] {
        match self {
            Self::Kernel(kernel) => &kernel.writes,
            Self::Control(control) => &control.writes,
        }
    }

    pub fn accesses(&self) -> impl Iterator<Item = &View> {
        self.reads().iter().chain(self.writes())
    }

    pub fn reads_from(&self, buffer: Buffer) -> bool {
        self.reads().iter().any(|view| view.buffer == buffer)
    }

    pub fn writes_to(&self, buffer: Buffer) -> bool {
        self.writes().iter().any(|view| view.buffer == buffer)
    }

    /// Has the node use other buffers.
    pub fn rename(&mut self, renamed: &dyn Fn(Buffer) -> Buffer) {
        match self {
            Self::Kernel(kernel) => kernel.rename(renamed),
            Self::Control(Control { reads, writes, bodies, .. }) => {
                reads.iter_mut().chain(writes).for_each(|view| view.buffer = renamed(view.buffer));
                let nodes = bodies.iter_mut().flat_map(|body| &mut body.nodes);
                nodes.for_each(|node| node.rename(renamed));
            }
        }
    }
}

//! A finished kernel: its text, its launch and the memory that it touches.

use std::collections::HashSet;

use graphshot_ir::{DType, Op, Value};
use graphshot_runtime::format::Effort;

use super::control::Nested;
use super::parts::Parts;
use super::print::Printer;
use super::scalar::Source;
use super::signature::{Binding, Parameter};
use super::{Context, Decision, effort};
use crate::fuse::Anchor;
use crate::layout::{Buffer, Pool, View, narrow_bits};

const OPS_IN_A_LABEL: usize = 8;

#[derive(Clone)]
pub struct Kernel {
    pub label: String,
    pub origins: Vec<String>,
    pub effort: Effort,
    pub entry: String,
    pub text: String,
    pub(super) parts: Parts,
    pub launch: Launch,
    pub decision: Option<Decision>,
    pub parameters: Vec<Parameter>,
    pub reads: Vec<View>,
    pub writes: Vec<View>,
    /// Pairs of a buffer that it reads and one that it writes, which may be one buffer.
    pub may_overwrite: Vec<(Buffer, Buffer)>,
    /// If it has this it is no kernel, but stands for a loop or a branch and all that that touches.
    pub nested: Option<Nested>,
}

#[derive(Clone, Copy)]
pub struct Launch {
    pub blocks: usize,
    pub threads: usize,
    pub cluster: usize,
    pub shared_bytes: usize,
    /// The blocks that must fit a multiprocessor's registers. With zero the assembler decides.
    pub resident: usize,
}

impl Launch {
    pub fn new(blocks: usize, threads: usize) -> Self {
        Self { blocks, threads, cluster: 1, shared_bytes: 0, resident: 0 }
    }
}

/// What goes around a kernel's body.
pub struct Frame {
    /// The first words of the label, if any.
    pub kind: &'static str,
    /// Definitions that the body needs, besides the preludes.
    pub support: String,
    pub launch: Launch,
}

impl Kernel {
    pub fn new(cx: Context, frame: Frame, body: Printer, pool: &mut Pool) -> Self {
        Self::spanning(&[cx], frame, body, pool)
    }

    /// The kernel of several groups.
    pub fn spanning(contexts: &[Context], frame: Frame, body: Printer, pool: &mut Pool) -> Self {
        let (cx, ops) = (contexts[0], Vec::from_iter(contexts.iter().map(|&cx| ops(cx))));
        let Printer { mut signature, text: body, .. } = body;
        let body = signature.take_by_value(|input| cx.graph.is_scalar(input)) + &body;
        let label = format!("{} {}", frame.kind, ops.join(", ")).trim_start().to_string();
        let note = match cx.group().anchor {
            Anchor::Map { reason } => format!("// Not fused into a neighbour: {reason}.\n"),
            _ => String::new(),
        };
        let parts =
            Parts { support: frame.support, note, parameters: signature.declarations(), body };
        let bind = |binding| match binding {
            Binding::Ready(parameter) => parameter,
            Binding::Fault(fault) => Parameter::Fault(fault.message(cx.graph, cx.overflows)),
            Binding::Pending(source) => Parameter::Constant(add_constant(cx, &source, pool)),
        };
        Self {
            origins: origins(contexts),
            effort: effort::of(contexts, &signature.writes),
            decision: cx.chooser.take(),
            parameters: signature.bindings.into_iter().map(bind).collect(),
            reads: signature.reads,
            writes: signature.writes,
            ..Self::of_parts(&label, parts, frame.launch)
        }
    }

    /// A kernel whose parameters are still to be bound.
    pub(super) fn of_parts(label: &str, parts: Parts, launch: Launch) -> Self {
        let words = label.split(|c: char| !c.is_ascii_alphanumeric()).filter(|w| !w.is_empty());
        let entry = words.chain(["kernel"]).collect::<Vec<_>>().join("_");
        Self {
            label: label.into(),
            origins: Vec::new(),
            effort: Effort::default(),
            text: parts.text(&entry, &launch),
            entry,
            parts,
            launch,
            parameters: Vec::new(),
            reads: Vec::new(),
            writes: Vec::new(),
            may_overwrite: Vec::new(),
            nested: None,
            decision: None,
        }
    }

    pub fn reads_from(&self, buffer: Buffer) -> bool {
        self.reads.iter().any(|view| view.buffer == buffer)
    }

    pub fn writes_to(&self, buffer: Buffer) -> bool {
        self.writes.iter().any(|view| view.buffer == buffer)
    }

    /// Has it use other buffers.
    pub fn rename(&mut self, renamed: &dyn Fn(Buffer) -> Buffer) {
        let passed = self.parameters.iter_mut().filter_map(|parameter| match parameter {
            Parameter::Buffer(buffer) | Parameter::TensorMap(buffer, _) => Some(buffer),
            _ => None,
        });
        let viewed = self.reads.iter_mut().chain(&mut self.writes).map(|view| &mut view.buffer);
        let paired = self.may_overwrite.iter_mut().flat_map(|(read, written)| [read, written]);
        passed.chain(viewed).chain(paired).for_each(|buffer| *buffer = renamed(*buffer));
        let bodies = self.nested.iter_mut().flat_map(|nested| &mut nested.bodies);
        bodies.flat_map(|body| &mut body.kernels).for_each(|kernel| kernel.rename(renamed));
    }
}

/// The elements of a constant, as a kernel reads it.
pub fn constant_elements(cx: Context, value: Value) -> usize {
    cx.constants.get(value).without_repeats().ty().elements()
}

fn add_constant(cx: Context, source: &Source, pool: &mut Pool) -> u64 {
    let Source::Constant { value, order, dtype } = source else {
        unreachable!("only constants are pending")
    };
    let tensor = cx.constants.get(*value).without_repeats().transposed(order);
    match tensor.values::<f32>() {
        Ok(numbers) if *dtype != DType::F32 => {
            let bits: Vec<_> = numbers.iter().map(|&number| narrow_bits(number, *dtype)).collect();
            pool.add(bytemuck::cast_slice(&bits))
        }
        _ => pool.add(&tensor.to_bytes()),
    }
}

pub fn ops(cx: Context) -> String {
    if matches!(cx.group().anchor, Anchor::Attention(_)) {
        return "attention".into();
    }
    let is_silent = |op: &Op| matches!(op, Op::Reshape { .. } | Op::Broadcast { .. });
    let mut names: Vec<_> =
        cx.nodes().filter(|n| !is_silent(&n.op)).map(|node| node.op.name()).collect();
    if names.len() > OPS_IN_A_LABEL {
        names.splice(OPS_IN_A_LABEL - 2..names.len() - 1, [".."]);
    }
    if names.is_empty() { "copy".into() } else { names.join("+") }
}

fn origins(contexts: &[Context]) -> Vec<String> {
    let mut seen = HashSet::new();
    let names = contexts
        .iter()
        .flat_map(Context::nodes)
        .flat_map(|node| &node.origin.nodes)
        .filter(|&name| seen.insert(name));
    names.map(|name| name.to_string()).collect()
}

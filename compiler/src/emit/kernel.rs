//! A finished kernel: its code, its launch and the memory that it touches.

use std::collections::HashSet;

use graphshot_ir::{Node, Op, Value};
use graphshot_runtime::format::{Effort, Estimate};

use super::{Code, Parameter, Printer, effort};
use crate::element::{Buffer, Context, View};
use crate::fuse::Anchor;
use crate::index::maps;
use crate::machine::Machine;
use crate::select::{Decision, KernelSpec, Launch};

#[derive(Clone)]
pub struct Kernel {
    pub label: String,
    pub origins: Vec<String>,
    pub effort: Effort,
    /// What it is expected to take besides its launch. A kind that knows better than the printer's
    /// tally may set it.
    pub microseconds: f64,
    pub entry: String,
    pub code: Code,
    pub launch: Launch,
    /// The grid and the block of a user's kernel. Such a kernel never starts early, since its loads
    /// may be of a kind that moves above the wait.
    pub users_shape: Option<[[u32; 3]; 2]>,
    pub decision: Option<Decision>,
    pub parameters: Vec<Parameter>,
    pub reads: Vec<View>,
    pub writes: Vec<View>,
    /// Pairs of a buffer that it reads and one that it writes, which may be one buffer.
    pub may_overwrite: Vec<(Buffer, Buffer)>,
    /// Whether all that it does is to copy its one such pair, and so is needless if they become one.
    pub is_copy: bool,
}

impl Kernel {
    /// The kernel that `out` has printed for these groups. `kind` is the start of its label.
    pub fn new(groups: &[Context], kind: &str, launch: Launch, out: Printer) -> Self {
        let (cx, ops) = (groups[0], Vec::from_iter(groups.iter().map(|cx| cx.label())));
        let Printer { mut signature, mut code, tally, .. } = out;
        code.prologue.insert_str(0, &signature.take_by_value(|input| cx.graph.is_scalar(input)));
        code.parameters = signature.declarations();
        if let Anchor::Map { reason } = cx.group().anchor {
            code.note = format!("// Not fused into a neighbour: {reason}.\n");
        }
        let names = groups.iter().flat_map(|cx| cx.nodes()).flat_map(|node| &node.origin.nodes);
        let mut seen = HashSet::new();
        Self {
            origins: names.filter(|&name| seen.insert(name)).map(|name| name.to_string()).collect(),
            effort: effort::of(groups, &signature.reads, &signature.writes),
            microseconds: launch.microseconds(tally.work, cx.machine),
            parameters: signature.parameters,
            reads: signature.reads,
            writes: signature.writes,
            ..Self::of_code(format!("{kind} {}", ops.join(", ")).trim_start(), code, launch)
        }
    }

    /// A kernel whose parameters are still to be bound.
    pub(super) fn of_code(label: &str, code: Code, launch: Launch) -> Self {
        let words = label.split(|c: char| !c.is_ascii_alphanumeric()).filter(|w| !w.is_empty());
        let entry = words.chain(["kernel"]).collect::<Vec<_>>().join("_");
        let (origins, effort, decision, parameters, reads, writes, may_overwrite) =
            Default::default();
        Self {
            label: label.into(),
            origins,
            effort,
            microseconds: 0.0,
            entry,
            code,
            launch,
            users_shape: None,
            decision,
            parameters,
            reads,
            writes,
            may_overwrite,
            is_copy: false,
        }
    }

    /// Notes if the kernel, whose one result is `value`, only copies a whole buffer's bytes.
    pub(super) fn noting_a_copy(mut self, cx: Context, mut value: Value) -> Self {
        let shape = cx.graph.shape(value);
        while let Some(Node { op: Op::Reshape { .. }, operands, .. }) = cx.graph.producer(value)
            && cx.stored_view(value).is_none()
        {
            value = operands[0];
        }
        if let (Some(_), [from], [to]) = (cx.stored_view(value), &self.reads[..], &self.writes[..])
            && (from.dtype, from.offset, to.offset) == (to.dtype, 0, 0)
        {
            let point = maps::axis_variables(shape);
            let source = maps::reshape(&point, shape, &from.shape);
            if from.address(&source) == to.address(&point) {
                (self.may_overwrite, self.is_copy) = (vec![(from.buffer, to.buffer)], true);
            }
        }
        self
    }

    /// No cost model is believed where it promises more than the GPU's peaks.
    pub fn estimate(&self, machine: &Machine) -> Estimate {
        let (launch, at_peak) =
            (machine.launch_microseconds, machine.microseconds_at_peak(&self.effort));
        let [nanoseconds, roofline_nanoseconds] =
            [launch + self.microseconds.max(at_peak), launch.max(at_peak)]
                .map(|time| (1e3 * time) as u64);
        Estimate { nanoseconds, roofline_nanoseconds }
    }

    pub fn add_parameter(&mut self, ty: &str, name: &str, parameter: Parameter) {
        self.code.parameters.push((ty.into(), name.into()));
        self.parameters.push(parameter);
    }

    /// Has it use other buffers.
    pub fn rename(&mut self, renamed: &dyn Fn(Buffer) -> Buffer) {
        let passed = self.parameters.iter_mut().filter_map(|parameter| match parameter {
            Parameter::Buffer(buffer)
            | Parameter::TensorMap(buffer, _)
            | Parameter::Scalar(buffer) => Some(buffer),
            _ => None,
        });
        let viewed = self.reads.iter_mut().chain(&mut self.writes).map(|view| &mut view.buffer);
        let paired = self.may_overwrite.iter_mut().flat_map(|(read, written)| [read, written]);
        passed.chain(viewed).chain(paired).for_each(|buffer| *buffer = renamed(*buffer));
    }
}

/// Gives a kernel the time of the candidate that was chosen for it. That time says nothing of each
/// of several launches, so those keep their own.
pub(super) fn as_chosen(
    mut launches: Vec<Kernel>,
    spec: &KernelSpec,
) -> impl Iterator<Item = Kernel> {
    if let ([kernel], Some(Decision { candidates, chosen, .. })) =
        (&mut launches[..], &spec.decision)
        && let Some((_, estimate)) = candidates.iter().find(|(name, _)| name == chosen)
    {
        kernel.microseconds = estimate.microseconds;
    }
    launches.into_iter()
}

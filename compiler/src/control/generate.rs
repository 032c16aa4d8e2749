//! The kernels of a graph with loops or branches.
//!
//! Each piece is generated alone, and its inputs and outputs then become buffers of the whole.

use std::collections::HashMap;
use std::ops::Range;

use graphshot_ir::{Graph, Node, Op, Value};

use super::pieces::{Piece, stretches};
use crate::codegen::control::{self, Body, Nested};
use crate::codegen::{self, Generated, Kernel, Parameter, Selection, compose};
use crate::fuse;
use crate::layout::{Buffer, Pool, Write};
use crate::schedule::Arena;
use crate::{Arch, Error, Options, limits};

pub(super) struct Generator<'a> {
    whole: &'a Graph,
    named: HashMap<&'a str, Value>,
    pub options: &'a Options,
    arch: Arch,
    pool: &'a mut Pool,
    temporaries: Vec<usize>,
    stored: Vec<Write>,
    conditions: usize,
    kernel_count: usize,
}

/// Where a graph runs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Level {
    Top,
    Branch,
    Loop,
}

/// `graph` is [optimized](super::optimize).
pub fn generate(
    graph: &Graph,
    options: &Options,
    arch: Arch,
    pool: &mut Pool,
) -> Result<Generated, Error> {
    let (temporaries, stored) = (Vec::new(), Vec::new());
    let named = graph.values().filter_map(|value| Some((&**graph.value_name(value)?, value)));
    let mut generator = Generator {
        whole: graph,
        named: named.collect(),
        options,
        arch,
        pool,
        temporaries,
        stored,
        conditions: 0,
        kernel_count: 0,
    };
    let inputs = Vec::from_iter((0..graph.inputs().len()).map(Buffer::Input));
    let outputs = Vec::from_iter((0..graph.outputs().len()).map(Buffer::Output));
    let kernels = generator.kernels(graph, &inputs, &outputs, Level::Top)?;
    // A state is placed kernel by kernel, so kernels that touch one must stay apart.
    let kernels = if graph.states().len() == 0 { generator.chained(kernels) } else { kernels };
    let Generator { temporaries, stored, .. } = generator;
    Ok(Generated { kernels, temporaries, writes: stored, replaceable: Vec::new() })
}

impl Generator<'_> {
    pub fn temporary(&mut self, bytes: usize) -> Buffer {
        self.temporaries.push(bytes);
        Buffer::Temporary(self.temporaries.len() - 1)
    }

    pub fn temporary_count(&self) -> usize {
        self.temporaries.len()
    }

    /// Gives up a temporary that no kernel touches.
    pub fn release(&mut self, buffer: Buffer) {
        if let Buffer::Temporary(index) = buffer {
            self.temporaries[index] = 0;
        }
    }

    pub fn count_kernels(&mut self, more: usize) -> Result<(), Error> {
        self.kernel_count += more;
        limits::check_kernels(self.kernel_count)
    }

    pub fn condition(&mut self) -> usize {
        self.conditions += 1;
        self.conditions - 1
    }

    /// Kernels that read a graph's inputs from these buffers, and write its outputs to those.
    pub fn kernels(
        &mut self,
        graph: &Graph,
        inputs: &[Buffer],
        outputs: &[Buffer],
        level: Level,
    ) -> Result<Vec<Kernel>, Error> {
        let mut homes: HashMap<_, _> =
            graph.inputs().iter().map(|port| port.value).zip(inputs.iter().copied()).collect();
        let mut unwritten: Vec<_> =
            graph.outputs().iter().map(|port| port.value).zip(outputs.iter().copied()).collect();
        let (mut kernels, last_readers) = (Vec::new(), last_readers(graph));
        for stretch in stretches(graph) {
            let is_last = stretch.control.is_none();
            let mut stores: Vec<_> =
                unwritten.extract_if(.., |store| is_last || stretch.defines(store.0)).collect();
            homes.extend(stores.iter().filter(|store| stretch.defines(store.0)).copied());

            let mut test = None;
            if let Some(node) = stretch.control {
                for &result in &node.results {
                    let home = match unwritten.iter().position(|store| store.0 == result) {
                        Some(output) => unwritten.remove(output).1,
                        None => self.temporary(graph.ty(result).bytes()),
                    };
                    homes.insert(result, home);
                }
                stores.push((node.operands[0], *test.insert(self.temporary(1))));
                let starts = node.operands[1..].iter().zip(&node.results[..carried(node)]);
                stores.extend(starts.map(|(&start, result)| (start, homes[result])));
            }
            for &value in &stretch.exports {
                if !homes.contains_key(&value) && needs_home(&last_readers, value, stretch.control)
                {
                    homes.insert(value, self.temporary(graph.ty(value).bytes()));
                    stores.push((value, homes[&value]));
                }
            }

            let (values, buffers): (Vec<_>, Vec<_>) = stores.into_iter().unzip();
            let Piece { graph: piece, imports } = stretch.piece(graph, &values);
            let sources: Vec<_> = imports.iter().map(|value| homes[value]).collect();
            kernels.extend(self.piece(piece, &sources, &buffers, level)?);

            let Some((node, test)) = stretch.control.zip(test) else { break };
            let results: Vec<_> = node.results.iter().map(|value| homes[value]).collect();
            let mut passed = results[..carried(node)].to_vec();
            for &operand in &node.operands[1 + carried(node)..] {
                // Rewriting may have found an operand to be a constant.
                if !homes.contains_key(&operand) {
                    let home = self.temporary(graph.ty(operand).bytes());
                    let piece = stretch.piece(graph, &[operand]).graph;
                    kernels.extend(self.piece(piece, &[], &[home], level)?);
                    passed.push(home);
                } else {
                    passed.push(homes[&operand]);
                }
            }
            kernels.extend(match &node.op {
                Op::While { body, limit } => {
                    let is_read = |result: &Value| {
                        last_readers.contains_key(result)
                            || graph.outputs().iter().any(|port| port.value == *result)
                    };
                    let wanted: Vec<_> = node.results.iter().map(is_read).collect();
                    self.repeat(node, (body, *limit), test, &passed, &wanted)?
                }
                _ => self.branch(node, test, &passed, &results)?,
            });
        }
        Ok(kernels)
    }

    fn piece(
        &mut self,
        piece: Graph,
        inputs: &[Buffer],
        outputs: &[Buffer],
        level: Level,
    ) -> Result<Vec<Kernel>, Error> {
        let Options { precision, optimize, .. } = *self.options;
        let (narrows, in_body) = (precision.narrow().is_some(), optimize && level == Level::Loop);
        let mut graph =
            if optimize { fuse::prepare_within(&piece, narrows, in_body) } else { piece.clone() };
        for (port, buffer) in piece.inputs().iter().zip(inputs) {
            if matches!(*buffer, Buffer::Input(input) if self.whole.is_scalar(input)) {
                graph.make_scalar(&port.name).map_err(Error::input)?;
            }
        }
        let suspects = codegen::suspects(&graph, self.whole);
        let target = (self.options, self.arch, Selection::Rank(0));
        self.pool.enter_next_piece();
        let mut code = codegen::generate(&graph, in_body, &suspects, target, self.pool)?;

        self.count_kernels(code.kernels.len())?;

        let first = self.temporaries.len();
        let placed = |buffer| match buffer {
            Buffer::Input(index) => inputs[index],
            Buffer::Output(index) => outputs[index],
            Buffer::Temporary(index) => Buffer::Temporary(first + index),
            state => state,
        };
        for kernel in &mut code.kernels {
            kernel.rename(&placed);
            kernel.decision = None;
            for parameter in &mut kernel.parameters {
                if let Parameter::Scalar(own) = parameter
                    && let Buffer::Input(input) = inputs[*own]
                {
                    *own = input;
                }
            }
        }
        if level == Level::Top {
            self.note_stored(&graph, code.writes, placed);
        }
        self.temporaries.extend(code.temporaries);
        Ok(code.kernels)
    }

    /// Keeps where a piece stores the named values of the whole graph, for `verify` to read.
    fn note_stored(
        &mut self,
        piece: &Graph,
        writes: Vec<Write>,
        placed: impl Fn(Buffer) -> Buffer,
    ) {
        for Write { value, mut view } in writes {
            let namesake = piece.value_name(value).and_then(|name| self.named.get(&**name));
            if let (Some(&value), Buffer::Temporary(_)) = (namesake, view.buffer) {
                view.buffer = placed(view.buffer);
                self.stored.push(Write { value, view });
            }
        }
    }

    fn branch(
        &mut self,
        node: &Node,
        test: Buffer,
        passed: &[Buffer],
        results: &[Buffer],
    ) -> Result<Vec<Kernel>, Error> {
        let (condition, mut bodies) = (self.condition(), Vec::new());
        for side in node.op.regions() {
            let first = self.temporaries.len();
            let kernels = self.kernels(side, passed, results, Level::Branch)?;
            bodies.push(self.body(self.chained(kernels), first..self.temporaries.len()));
        }
        let branch = Nested { condition, bodies }.into_kernel("if", &node.origin, test);
        Ok(vec![control::choose_side(test, condition), branch])
    }

    fn chained(&self, kernels: Vec<Kernel>) -> Vec<Kernel> {
        if self.options.optimize { compose::chain(kernels, || None) } else { kernels }
    }

    /// The temporaries in `own` last only while the body runs, and go inside one buffer of its node's.
    pub fn body(&mut self, kernels: Vec<Kernel>, own: Range<usize>) -> Body {
        let arena =
            Arena::of_body(&kernels, (own.start, &self.temporaries[own.clone()]), self.options);
        self.temporaries[own.clone()].fill(0);
        let scratch = self.temporary(arena.bytes as usize);
        Body { kernels, own, arena, scratch }
    }
}

fn carried(node: &Node) -> usize {
    if matches!(node.op, Op::While { .. }) { node.results.len() } else { 0 }
}

/// For each value that a node reads, the first result of the last such node.
fn last_readers(graph: &Graph) -> HashMap<Value, Value> {
    let nodes = graph.nodes().iter();
    nodes.flat_map(|node| node.operands.iter().map(|&read| (read, node.results[0]))).collect()
}

/// Whether an export is more than the condition or a starting value of the node that follows it.
fn needs_home(last_readers: &HashMap<Value, Value>, value: Value, control: Option<&Node>) -> bool {
    let Some(control) = control else { return true };
    control.operands[1 + carried(control)..].contains(&value)
        || last_readers.get(&value).is_some_and(|&reader| reader > control.results[0])
}

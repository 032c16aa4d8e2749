//! Cuts a graph at its loops and branches into pieces, and wires those together through slots.

use std::collections::hash_map::{Entry, HashMap};

use graphshot_ir::{Graph, Node, Op, Origin, Port, Value};

use super::stretches::{Level, Stretch, stretches};
use crate::analysis::Readers;

/// Where one piece leaves a value for another, dense and in its declared type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Input(usize),
    Output(usize),
    Local(usize),
}

/// The steps of a graph or of a region, in order.
pub type Flow = Vec<Step>;

pub enum Step {
    /// The next local slot starts its life, which ends with this flow's.
    Reserve {
        bytes: usize,
    },
    Piece {
        number: usize,
        inputs: Vec<Slot>,
        outputs: Vec<Slot>,
    },
    Loop(Loop),
    Branch {
        origin: Origin,
        test: Slot,
        sides: Vec<Flow>,
    },
}

pub struct Loop {
    pub origin: Origin,
    pub limit: usize,
    /// Whether there is a first trip, and whether there is another after the body.
    pub first_test: Slot,
    pub next_test: Slot,
    pub carried: Vec<Carried>,
    pub body: Flow,
}

pub struct Carried {
    pub name: String,
    pub bytes: usize,
    /// The body reads it from `home`, and writes its next value to `next`.
    pub home: Slot,
    pub next: Slot,
    /// Whether anything reads its last value, which is then found in `home`.
    pub is_wanted: bool,
}

/// The flow, and the graph of each of its pieces.
pub fn cut(whole: &Graph) -> (Flow, Vec<(Graph, Level)>) {
    let mut cutter = Cutter { whole, pieces: Vec::new(), locals: 0 };
    let inputs = Vec::from_iter((0..whole.inputs().len()).map(Slot::Input));
    let outputs = Vec::from_iter((0..whole.outputs().len()).map(Slot::Output));
    (cutter.flow(whole, &inputs, &outputs, Level::Top), cutter.pieces)
}

struct Cutter<'g> {
    whole: &'g Graph,
    pieces: Vec<(Graph, Level)>,
    locals: usize,
}

impl Cutter<'_> {
    fn reserve(&mut self, flow: &mut Flow, bytes: usize) -> Slot {
        flow.push(Step::Reserve { bytes });
        self.locals += 1;
        Slot::Local(self.locals - 1)
    }

    /// Steps that read a graph's inputs from these slots, and write its outputs to those.
    fn flow(&mut self, graph: &Graph, inputs: &[Slot], outputs: &[Slot], level: Level) -> Flow {
        let mut homes: HashMap<_, _> =
            graph.inputs().iter().map(|port| port.value).zip(inputs.iter().copied()).collect();
        let mut unwritten: Vec<_> =
            graph.outputs().iter().map(|port| port.value).zip(outputs.iter().copied()).collect();
        let (mut flow, readers) = (Flow::new(), Readers::new(graph));
        for stretch in stretches(graph) {
            let is_last = stretch.control.is_none();
            let mut stores: Vec<_> =
                unwritten.extract_if(.., |store| is_last || stretch.defines(store.0)).collect();
            homes.extend(stores.iter().filter(|store| stretch.defines(store.0)).copied());
            let Some(node) = stretch.control else {
                flow.push(self.piece(graph, &stretch, &stores, &homes, level));
                break;
            };

            for &result in &node.results {
                let home = match unwritten.iter().position(|store| store.0 == result) {
                    Some(output) => unwritten.remove(output).1,
                    None => self.reserve(&mut flow, graph.ty(result).bytes()),
                };
                homes.insert(result, home);
            }
            let results = Vec::from_iter(node.results.iter().map(|result| homes[result]));
            let carried = if matches!(node.op, Op::While { .. }) { results.len() } else { 0 };
            let (starts, captured) = node.operands[1..].split_at(carried);
            let test = self.reserve(&mut flow, 1);
            stores.push((node.operands[0], test));
            stores.extend(starts.iter().copied().zip(results.iter().copied()));
            // The test and the starting values have their slots. Rewriting may have found a captured
            // value to be a constant, which is no export.
            let is_read_later = |&&value: &&Value| {
                captured.contains(&value)
                    || readers.of(value).iter().any(|x| x.results[0] > node.results[0])
            };
            for &value in stretch.exports.iter().filter(is_read_later) {
                if let Entry::Vacant(home) = homes.entry(value) {
                    let slot = self.reserve(&mut flow, graph.ty(value).bytes());
                    stores.push((value, *home.insert(slot)));
                }
            }
            flow.push(self.piece(graph, &stretch, &stores, &homes, level));
            let mut passed = results[..carried].to_vec();
            for &value in captured {
                if let Some(&home) = homes.get(&value) {
                    passed.push(home);
                } else {
                    let home = self.reserve(&mut flow, graph.ty(value).bytes());
                    flow.push(self.piece(graph, &stretch, &[(value, home)], &homes, level));
                    passed.push(home);
                }
            }
            self.control(&mut flow, node, test, &passed, &results, &readers);
        }
        flow
    }

    fn piece(
        &mut self,
        graph: &Graph,
        stretch: &Stretch,
        stores: &[(Value, Slot)],
        homes: &HashMap<Value, Slot>,
        level: Level,
    ) -> Step {
        let (values, outputs): (Vec<_>, _) = stores.iter().copied().unzip();
        let (mut piece, imports) = stretch.piece(graph, &values);
        let inputs = Vec::from_iter(imports.iter().map(|value| homes[value]));
        for (port, slot) in piece.inputs().to_vec().iter().zip(&inputs) {
            if matches!(*slot, Slot::Input(input) if self.whole.is_scalar(input)) {
                piece.make_scalar(&port.name).expect("it has one element");
            }
        }
        self.pieces.push((piece, level));
        Step::Piece { number: self.pieces.len() - 1, inputs, outputs }
    }

    /// Adds a loop or a branch, whose regions find their inputs in `passed`.
    fn control(
        &mut self,
        flow: &mut Flow,
        node: &Node,
        test: Slot,
        passed: &[Slot],
        results: &[Slot],
        readers: &Readers,
    ) {
        let origin = node.origin.clone();
        let Op::While { ref body, limit } = node.op else {
            let sides =
                node.op.regions().iter().map(|x| self.flow(x, passed, results, Level::Branch));
            return flow.push(Step::Branch { origin, test, sides: sides.collect() });
        };
        let bytes = |value: Value| body.ty(value).bytes();
        let next =
            Vec::from_iter(body.outputs().iter().map(|x| self.reserve(flow, bytes(x.value))));
        let carry = |(i, port): (usize, &Port)| {
            let (name, is_wanted) = (port.name.clone(), readers.count(node.results[i]) > 0);
            let (home, next) = (results[i], next[i + 1]);
            Carried { name, bytes: bytes(port.value), home, next, is_wanted }
        };
        let carried = body.inputs()[..results.len()].iter().enumerate().map(carry).collect();
        let (body, next_test) = (self.flow(body, passed, &next, Level::Loop), next[0]);
        let repeated = Loop { origin, limit, first_test: test, next_test, carried, body };
        flow.push(Step::Loop(repeated));
    }
}

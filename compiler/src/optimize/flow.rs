//! Cuts a graph at its loops and branches into pieces, and wires those together through slots.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use graphshot_ir::{DType, Graph, Node, Op, Origin, TensorType, Value};

use super::resident::{self, Resident};
use super::stretches::{Level, Stretch, stretches};
use crate::Options;
use crate::analysis::{Count, Induction, Readers};
use crate::graphs::prune;
use crate::machine::Machine;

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
    /// The loop or the branch before it has given this result.
    Result(Named),
    Branch {
        origin: Origin,
        test: Slot,
        sides: Vec<Flow>,
    },
}

pub struct Loop {
    pub origin: Origin,
    pub trips: Trips,
    pub carried: Vec<Carried>,
    pub body: Flow,
}

pub enum Trips {
    /// By whether there is a first trip, and whether there is another after the body.
    Tested { first: Slot, next: Slot, limit: usize },
    /// The body reads its counters, but does not advance them.
    Counted { trips: usize, counters: Vec<Counter> },
}

pub struct Counter {
    pub slot: Slot,
    pub dtype: DType,
    pub induction: Induction,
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

/// A piece's graph, where it runs, and how it repeats if it is a resident loop.
type Cut = (Graph, Level, Option<Resident>);

pub struct Named {
    pub name: Arc<str>,
    pub ty: TensorType,
    pub slot: Slot,
}

/// The flow, and each of its pieces.
pub fn cut(whole: &Graph, options: &Options, machine: &Machine) -> (Flow, Vec<Cut>) {
    let mut cutter = Cutter { whole, options, machine, pieces: Vec::new(), locals: 0 };
    let inputs = Vec::from_iter((0..whole.inputs().len()).map(Slot::Input));
    let outputs = Vec::from_iter((0..whole.outputs().len()).map(Slot::Output));
    (cutter.flow(whole, &inputs, &outputs, Level::Top), cutter.pieces)
}

/// What a fault calls a loop.
pub fn loop_name(origin: &Origin) -> String {
    origin.nodes.first().map_or("while".into(), |name| format!("{name} (while)"))
}

/// A loop's trips, or the slot of its first test.
enum End {
    Counted(usize),
    Tested(Slot),
}

struct Cutter<'g> {
    whole: &'g Graph,
    options: &'g Options,
    machine: &'g Machine,
    pieces: Vec<Cut>,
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
            let at_hand = |value| stretch.defines(value);
            let resident = resident::find(graph, node, &at_hand, self.options, self.machine);
            let count = Count::of(graph, node).filter(|_| self.options.optimize);
            let counters = count.as_ref().map_or(Vec::new(), |x| counters(node, x, &readers));
            let (started, captured) = match &resident {
                Some(found) => (found.prefilled.clone(), &found.imports[..]),
                None => {
                    let started = (0..carried).filter(|&i| counters.iter().all(|x| x.0 != i));
                    (started.collect(), &node.operands[1 + carried..])
                }
            };
            let test = (resident.is_none() && count.is_none()).then(|| self.reserve(&mut flow, 1));
            stores.extend(test.map(|test| (node.operands[0], test)));
            stores.extend(started.iter().map(|&i| (node.operands[1 + i], results[i])));
            // The test and the starting values have their slots. Rewriting may have found a captured
            // value to be a constant, which is no export.
            let is_read_later = |&&value: &&Value| {
                captured.contains(&value)
                    || readers.of(value).iter().any(|x| x.results[0] > node.results[0])
            };
            let viewed = captured.iter().filter(|&&value| stretch.defines(value));
            for &value in stretch.exports.iter().filter(is_read_later).chain(viewed) {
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
            let origin = node.origin.clone();
            let step = match (resident, &node.op, test) {
                (Some(found), ..) => {
                    let outputs = found.results.iter().map(|&i| results[i]).collect();
                    let inputs = passed.split_off(carried);
                    self.add((found.graph, level, Some(found.resident)), inputs, outputs)
                }
                (None, Op::If { sides }, Some(test)) => {
                    let sides =
                        sides.iter().map(|x| self.flow(x, &passed, &results, Level::Branch));
                    Step::Branch { origin, test, sides: sides.collect() }
                }
                (None, _, first) => {
                    let end = first.map_or_else(
                        || End::Counted(count.expect("it has no test").trips),
                        End::Tested,
                    );
                    self.repeat(&mut flow, node, end, &counters, &passed, &readers)
                }
            };
            flow.push(step);
            for (&value, &slot) in node.results.iter().zip(&results) {
                if let Some(name) = graph.value_name(value).filter(|_| readers.count(value) > 0) {
                    let (name, ty) = (name.clone(), graph.ty(value).clone());
                    flow.push(Step::Result(Named { name, ty, slot }));
                }
            }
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
        let (piece, imports) = stretch.piece(graph, &values);
        self.add((piece, level, None), imports.iter().map(|value| homes[value]).collect(), outputs)
    }

    fn add(&mut self, mut cut: Cut, inputs: Vec<Slot>, outputs: Vec<Slot>) -> Step {
        let piece = &mut cut.0;
        for (port, slot) in piece.inputs().to_vec().iter().zip(&inputs) {
            if matches!(*slot, Slot::Input(input) if self.whole.is_scalar(input)) {
                piece.make_scalar(&port.name).expect("it has one element");
            }
        }
        self.pieces.push(cut);
        Step::Piece { number: self.pieces.len() - 1, inputs, outputs }
    }

    /// A loop's body finds its inputs in `passed`, which starts with the homes of its results.
    fn repeat(
        &mut self,
        flow: &mut Flow,
        node: &Node,
        end: End,
        counters: &[(usize, Induction)],
        passed: &[Slot],
        readers: &Readers,
    ) -> Step {
        let Op::While { body, limit } = &node.op else { unreachable!("a branch has a test") };
        let (mut kept, mut slots, mut carried) = (Graph::clone(body), Vec::new(), Vec::new());
        kept.clear_outputs();
        let mut keep = |output: usize| {
            let port = &body.outputs()[output];
            kept.add_output(&port.name, port.value);
            *slots.push_mut(self.reserve(flow, body.ty(port.value).bytes()))
        };
        let counter = |&(i, induction): &(usize, Induction)| Counter {
            slot: passed[i],
            dtype: body.dtype(body.inputs()[i].value),
            induction,
        };
        let trips = match end {
            End::Counted(trips) => {
                Trips::Counted { trips, counters: counters.iter().map(counter).collect() }
            }
            End::Tested(first) => Trips::Tested { first, next: keep(0), limit: *limit },
        };
        for i in (0..node.results.len()).filter(|&i| counters.iter().all(|x| x.0 != i)) {
            let (port, is_wanted) = (&body.inputs()[i], readers.count(node.results[i]) > 0);
            let (name, bytes) = (port.name.clone(), body.ty(port.value).bytes());
            carried.push(Carried { name, bytes, home: passed[i], next: keep(i + 1), is_wanted });
        }
        let body = self.flow(&prune(&kept), passed, &slots, Level::Loop);
        Step::Loop(Loop { origin: node.origin.clone(), trips, carried, body })
    }
}

/// The carried values that only count, and whose last values nothing reads.
fn counters(node: &Node, count: &Count, readers: &Readers) -> Vec<(usize, Induction)> {
    let unread = (0..node.results.len()).filter(|&i| readers.count(node.results[i]) == 0);
    let inputs = node.op.regions()[0].inputs();
    unread.filter_map(|i| Some((i, *count.inductions.get(&inputs[i].value)?))).collect()
}

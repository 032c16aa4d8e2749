//! Copies a loop out of its graph, as the graph of one kernel.

use graphshot_ir::{Graph, Node, Op, Value};

use super::flatten::flattened;
use super::{Axes, Carry, End, Extracted, Resident, Stack};
use crate::Options;
use crate::analysis::{Count, Induction, Readers, constant_values, foldable_values};
use crate::graphs::{Copier, Sink, reached};
use crate::optimize::loop_name;

/// None if it cannot be one kernel. It has no designs yet.
pub fn extract(
    outer: &Graph,
    node: &Node,
    at_hand: &dyn Fn(Value) -> bool,
    options: &Options,
) -> Option<Extracted> {
    let Op::While { body, limit } = &node.op else { return None };
    if !options.optimize || options.resident_loops == Some(false) {
        return None;
    }
    let body = flattened(body).filter(|body| body.values().all(|x| body.ty(x).elements() > 0))?;
    let op = Op::While { body: body.clone().into(), limit: *limit };
    let count = Count::of(outer, &Node { op, ..node.clone() });
    let (outer_readers, readers) = (Readers::new(outer), Readers::new(&body));
    let is_wanted = |i: usize| outer_readers.count(node.results[i]) > 0;
    let ports = |i: usize| (body.inputs()[i].value, body.outputs()[i + 1].value);
    let is_counter = |i| count.as_ref().is_some_and(|x| x.inductions.contains_key(&ports(i).0));
    let all = 0..node.results.len();
    let stack = |i: usize| Some((i, Stacking::of(&body, &readers, count.as_ref(), ports(i))?));
    let stacks = Vec::from_iter(all.clone().filter(|&i| is_wanted(i)).filter_map(stack));
    let is_carried =
        |&i: &usize| stacks.iter().all(|x| x.0 != i) && (is_wanted(i) || !is_counter(i));
    let carried = Vec::from_iter(all.clone().filter(is_carried));

    let mut operands = Vec::from_iter(carried.iter().map(|i| node.operands[i + 1]));
    operands.extend(&node.operands[1 + all.len()..]);
    operands.extend(count.is_none().then_some(node.operands[0]));
    let is_constant = constant_values(outer);
    let is_view = |x: Value| outer.producer(x).is_some_and(|node| node.op.is_view());
    let is_import = |x: Value| !(is_constant[x.index()] || (at_hand(x) && is_view(x)));
    let imports =
        Vec::from_iter(reached(outer, &operands, is_import).into_iter().filter(|&x| is_import(x)));
    let (mut sink, mut around, mut inside) =
        (Sink::new(outer.name()), Copier::new(outer), Copier::new(&body));
    imports.iter().for_each(|&value| around.bind(value, sink.input(outer, value)));
    all.clone().for_each(|i| inside.bind(ports(i).0, sink.input(&body, ports(i).0)));
    let operands = around.images(&mut sink, &operands);
    for (port, &image) in body.inputs()[all.len()..].iter().zip(&operands[carried.len()..]) {
        inside.bind(port.value, image);
    }

    let mut image = |value: Value| inside.images(&mut sink, &[value])[0];
    let results = Vec::from_iter(all.filter(|&i| is_wanted(i)));
    let outputs = Vec::from_iter(results.iter().map(|&i| image(ports(i).0)));
    let carry = |(&i, &start)| Carry { current: image(ports(i).0), start, next: image(ports(i).1) };
    let carried = carried.iter().zip(&operands).map(carry).collect();
    let end = match &count {
        Some(count) => End::Counted(count.trips),
        None => {
            let (first, next) = (*operands.last()?, image(body.outputs()[0].value));
            End::Tested { first, next, limit: *limit }
        }
    };
    let prefilled = stacks.iter().filter(|x| !x.1.replaces_all_rows(end)).map(|x| x.0).collect();
    let stacks = stacks.iter().map(|x| x.1.copy(&mut inside, &mut sink)).collect();
    let inductions = count.iter().flat_map(|count| &count.inductions);
    let inductions = inductions.filter_map(|(&x, &line)| Some((inside.image(x)?, line))).collect();

    let mut graph = sink.graph;
    outputs.iter().zip(0..).for_each(|(&value, at)| graph.add_output(&format!("{at}"), value));
    let name = loop_name(&node.origin);
    let (axes, designs) = Default::default();
    let mut resident = Resident { name, end, inductions, carried, stacks, axes, designs };
    resident.axes = Axes::of(&graph, &resident, &foldable_values(&graph))?;
    Some(Extracted { graph, resident, imports, results, prefilled })
}

/// The scatter by which a trip replaces one row of a carried value, if that is all it does with it.
struct Stacking<'g> {
    scatter: &'g Node,
    axis: usize,
    rows: usize,
    /// It has one element.
    index: Value,
    /// If the index follows the trip, and stays within the rows.
    known: Option<Induction>,
}

impl<'g> Stacking<'g> {
    fn of(
        body: &'g Graph,
        readers: &Readers,
        count: Option<&Count>,
        (whole, next): (Value, Value),
    ) -> Option<Self> {
        let scatter = body.producer(next)?;
        let (&Op::Scatter { axis, combine: None }, &[data, mut index, row]) =
            (&scatter.op, &scatter.operands[..])
        else {
            return None;
        };
        while body.ty(index).elements() > 1 {
            index = body.producer(index).filter(|node| node.op.is_view())?.operands[0];
        }
        let mut shape = body.shape(whole).to_vec();
        let rows = std::mem::replace(&mut shape[axis], 1);
        let known = count.and_then(|Count { trips, inductions }| {
            let is_within = |line: &Induction, trip| (0..rows as i128).contains(&line.at(trip));
            inductions.get(&index).filter(|x| is_within(x, 0) && is_within(x, trips - 1)).copied()
        });
        let is_stack = data == whole
            && [whole, next].iter().all(|&x| readers.count(x) == 1)
            && body.shape(row) == shape
            && !constant_values(body)[index.index()];
        is_stack.then_some(Self { scatter, axis, rows, index, known })
    }

    fn replaces_all_rows(&self, end: End) -> bool {
        matches!(end, End::Counted(trips) if trips == self.rows)
            && self.known.is_some_and(|line| line.step != 0)
    }

    fn copy(&self, inside: &mut Copier, sink: &mut Sink) -> Stack {
        let &Self { scatter, axis, rows, index, known } = self;
        let images = inside.images(sink, &[scatter.operands[0], index, scatter.operands[2]]);
        let (whole, mut position, row) = (images[0], images[1], images[2]);
        if known.is_none() {
            sink.graph.set_origin(scatter.origin.clone());
            let wrapped = sink.graph.add(Op::WrapIndex { extent: rows }, &[position]);
            position = wrapped.expect("it is an index");
        }
        Stack { whole, axis, position, row }
    }
}

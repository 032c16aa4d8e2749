//! Counts at a model's borders: inputs with ranges, outputs with real shapes, and caches that grow.
//!
//! A caller's tensor is dense, so an input is spread out to its capacity, and an output is closed up.
//! A state stays at capacity, and keeps its count in a state of its own.

use std::collections::HashMap;

use graphshot_ir::counts::{CountedAxis, Counts, SizeRange};
use graphshot_ir::{Binary, DType, Op, Origin, Port, TensorType, Value};

use super::checks::Mark;
use super::{Size, sizes_of};
use crate::onnx::error::{Lowered, require, unsupported};
use crate::onnx::val::{Built, GraphBuilder, Val};

/// A state that is filled along one axis.
#[derive(Clone)]
pub struct Cache {
    axis: usize,
    /// The state that says how far.
    length: Value,
    dimension: String,
    capacity: usize,
}

impl Cache {
    fn full(&self) -> String {
        let Self { dimension, capacity, .. } = self;
        format!("the cache is full at {capacity}; raise the range of --dim {dimension}")
    }
}

/// The ports that counts add to a model.
pub struct Borders<'g> {
    builder: &'g GraphBuilder,
    counts: Counts,
    /// By the name of a dimension: its size as a caller gives it, and as the states have it.
    given: HashMap<String, Size>,
    kept: HashMap<String, (Size, Value)>,
    range_inputs: Vec<Port>,
    /// The input and the output of each state that holds a length.
    lengths: Vec<(Port, Option<(Size, Value)>)>,
    output_sizes: Vec<Size>,
}

/// For each axis of an input, its range if it has one.
pub type Ranges = Vec<Option<SizeRange>>;

impl<'g> Borders<'g> {
    pub fn new(builder: &'g GraphBuilder) -> Self {
        let (counts, given, kept, range_inputs, lengths, output_sizes) = Default::default();
        Self { builder, counts, given, kept, range_inputs, lengths, output_sizes }
    }

    fn scalar_input(&self, name: String) -> Lowered<Port> {
        let value =
            self.builder.graph.borrow_mut().add_input(&name, TensorType::new(DType::I64, []))?;
        Ok(Port { name, value })
    }

    /// An input as the model's nodes see it.
    pub fn input(&mut self, name: &str, x: Val<'g>, ranges: &Ranges) -> Built<'g> {
        let mut sizes = x.sizes();
        for (axis, range) in ranges.iter().enumerate() {
            let Some(range) = range else { continue };
            let known = self.counts.ranges.iter().position(|known| known.name == range.name);
            let count = known.unwrap_or(self.counts.ranges.len());
            if known.is_none() {
                let port = self.scalar_input(format!("size of {}", range.name))?;
                self.given
                    .insert(range.name.clone(), Size::given(port.value, range.least, range.most));
                self.range_inputs.push(port);
                self.counts.ranges.push(range.clone());
            }
            self.counts.inputs.push(CountedAxis { port: name.into(), axis, count });
            sizes[axis] = self.given[&range.name].clone();
        }
        if !sizes.iter().any(Size::varies) {
            return Ok(x);
        }
        let flat = x.reshape(&[x.elements()])?.with_sizes(&[Size::product(&sizes)])?;
        // What an earlier call has left in the spare places could overflow 16 bits.
        flat.reshape_to(&sizes)?.cleared()
    }

    /// A state as the model's nodes see it.
    pub fn state(&mut self, x: Val<'g>, ranges: &Ranges) -> Built<'g> {
        let ranged = ranges.iter().enumerate().filter_map(|(axis, x)| Some((axis, x.as_ref()?)));
        let [(axis, SizeRange { name, least: 0, most: capacity @ 1.. })] =
            Vec::from_iter(ranged)[..]
        else {
            return Err(unsupported!(
                "a state can have a range on one axis, along which it grows from 0, as in 0..448"
            ));
        };
        let mut cache =
            Cache { axis, length: x.value, dimension: name.clone(), capacity: *capacity };
        if !self.kept.contains_key(name) {
            let port = self.scalar_input(name.clone())?;
            let length = Size::computed(port.value, -i64::MAX, i64::MAX);
            self.builder.require_at_most(&0.into(), &length, "the cache's length is negative")?;
            // Each call adds to it, so it must have room.
            self.builder.require_at_most(&length, &(capacity - 1).into(), &cache.full())?;
            let usable = self.builder.val(port.value).clip(0.0, (capacity - 1) as f64)?;
            self.kept
                .insert(name.clone(), (Size::given(usable.value, 0, capacity - 1), port.value));
            self.lengths.push((port, None));
        }
        let size;
        (size, cache.length) = self.kept[name].clone();
        let state = self.builder.uncounted(|| x.apply(Op::Reshape { shape: x.shape() }, &[]))?;
        let state = state.marked(&x.sizes_with(axis, size));
        self.builder.ledger.borrow_mut().caches.insert(state.value, cache);
        Ok(state)
    }

    /// A constant that `--set` has put in the place of an input with ranges.
    pub fn constant(&self, x: Val<'g>, ranges: &Ranges) -> Built<'g> {
        let mut sizes = x.sizes();
        for (size, range) in sizes.iter_mut().zip(ranges) {
            let Some(SizeRange { name, .. }) = range else { continue };
            let known = self.given.get(name).or(self.kept.get(name).map(|kept| &kept.0));
            *size = known
                .ok_or(unsupported!("--set leaves no input to give the size of {name}"))?
                .clone();
        }
        x.with_sizes(&sizes)
    }

    /// An output as the caller gets it.
    pub fn output(&mut self, name: &str, x: Val<'g>) -> Built<'g> {
        if !x.is_counted() {
            return Ok(x);
        }
        for (axis, size) in x.sizes().into_iter().enumerate().filter(|(_, size)| size.varies()) {
            let known = self.output_sizes.iter().position(|known| *known == size);
            let count = known.unwrap_or(self.output_sizes.len());
            self.output_sizes.extend(known.is_none().then_some(size));
            self.counts.outputs.push(CountedAxis { port: name.into(), axis, count });
        }
        // The mask tells the ops before it which places no caller sees.
        let x = x.cleared()?;
        let dense = x.merged(0..x.rank())?;
        self.builder.uncounted(|| dense.reshape(&x.capacities()))?.straight_from(x)
    }

    /// The next value of a state, at its capacity.
    pub fn next_state(&mut self, state: Val<'g>, mut next: Val<'g>) -> Built<'g> {
        let builder = self.builder;
        let cache = builder.ledger.borrow().caches.get(&state.value).cloned();
        if cache.is_none() && !next.is_counted() {
            return Ok(next);
        }
        require!(next.rank() == state.rank(), "it has another rank than its state");
        for (axis, capacity) in state.capacities().into_iter().enumerate() {
            let size = next.size(axis);
            match &cache {
                Some(cache) if cache.axis == axis => self.advance(cache, &size)?,
                _ => builder.require_equal(&size, &capacity.into(), "it does not fit its state")?,
            }
            next = next.refitted(axis, capacity, &size)?;
        }
        Ok(next)
    }

    fn advance(&mut self, cache: &Cache, size: &Size) -> Lowered<()> {
        let builder = self.builder;
        if *size == self.kept[&cache.dimension].0 {
            let name = &cache.dimension;
            return Err(unsupported!("its state never grows along {name}; give that one size"));
        }
        builder.require_at_most(size, &cache.capacity.into(), &cache.full())?;
        let state = self.lengths.iter_mut().find(|(port, _)| port.value == cache.length);
        let (_, next) = state.expect("each cache has a length");
        if let Some((other, _)) = next {
            return builder.require_equal(size, other, "the caches grow by different amounts");
        }
        let (old, new) = (builder.val(cache.length), builder.value_of(size)?);
        let fits = new.binary(Binary::Le, cache.capacity as f64)?;
        *next = Some((size.clone(), fits.select(new, old)?.value));
        Ok(())
    }

    /// Adds the outputs that counts need, and returns the inputs. [`Added::declare`] must follow.
    pub fn finish(mut self, has_ranges: bool) -> Lowered<Added> {
        let builder = self.builder;
        builder.graph.borrow_mut().set_origin(Origin::default());
        for (name, (kept, _)) in std::collections::BTreeMap::from_iter(&self.kept) {
            let reason = format!("the inputs and the states differ in {name}");
            self.given
                .get(name)
                .iter()
                .try_for_each(|given| builder.require_equal(given, kept, &reason))?;
        }
        // The assertions run because this output needs them.
        let checked = builder.close_checks(Mark::START)?;
        self.counts.has_sizes = has_ranges || checked.is_some() || !self.output_sizes.is_empty();
        if self.counts.has_sizes {
            let mut sizes = builder.vector_of(&self.output_sizes)?;
            if let Some(zero) = checked {
                sizes = sizes.concat(0, &[zero.reshape(&[1])?])?;
            }
            builder.graph.borrow_mut().add_output(Counts::SIZES, sizes.value);
        }
        let mut added = Added { inputs: self.range_inputs, counts: self.counts };
        for (port, next) in self.lengths {
            let next = next.map_or(port.value, |next| next.1);
            builder.graph.borrow_mut().add_output(&port.name, next);
            added.inputs.push(port);
        }
        Ok(added)
    }
}

pub struct Added {
    /// The sizes of the ranges, and then the states that hold lengths.
    pub inputs: Vec<Port>,
    counts: Counts,
}

impl Added {
    /// Gives the added ports their roles in the finished graph.
    pub fn declare(self, graph: &mut graphshot_ir::Graph) -> Result<(), String> {
        let (sizes, lengths) = self.inputs.split_at(self.counts.ranges.len());
        sizes.iter().try_for_each(|port| graph.make_scalar(&port.name))?;
        lengths.iter().try_for_each(|port| graph.make_state(&port.name, &port.name))?;
        graph.set_counts(self.counts);
        Ok(())
    }
}

impl<'g> Val<'g> {
    /// If this is a cache that grows along `axis`: itself with `new` written in place after its end.
    pub(super) fn grown(self, axis: usize, new: Self) -> Lowered<Option<Self>> {
        let builder = self.builder;
        let Some(cache) = builder.ledger.borrow().caches.get(&self.value).cloned() else {
            return Ok(None);
        };
        let (past, added, shape) = (self.size(axis), new.size(axis), new.capacities());
        let fits = new.sizes_with(axis, cache.capacity) == sizes_of(&self.capacities());
        if cache.axis != axis || added.least() < 1 || !fits {
            return Ok(None);
        }
        let end = builder.val(cache.length).plus(builder.value_of(&added)?)?;
        let checked =
            builder.assertion(end.binary(Binary::Le, cache.capacity as f64)?, &cache.full())?;
        // The spare updates repeat the last real one.
        let (mut steps, mut new) = (builder.positions(&shape, axis)?, new);
        if added.varies() {
            steps = steps.binary(Binary::Min, builder.value_of(&(added.clone() - 1))?)?;
            new = new.edged(axis)?;
        }
        let places = steps.plus(builder.value_of(&past)?)?;
        let places = places.binary(Binary::Min, (cache.capacity - 1) as f64)?.plus(checked)?;
        let grown = builder.counted(&self.sizes_with(axis, past + added), || {
            let state = builder.graph.borrow().producer(self.value).map(|node| node.operands[0]);
            let state = builder.val(state.expect("a cache is a view of its input"));
            state.apply(Op::Scatter { axis, combine: None }, &[places.broadcast(&shape)?, new])
        });
        grown.map(Some)
    }
}

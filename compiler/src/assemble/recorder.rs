//! Writes down how constants follow from replaceable weights, as the steps that a refit takes.
//!
//! Such a constant is known by its steps and not by its contents, so two that are equal today stay
//! apart. Its first contents come from those same steps.

use std::collections::HashMap;
use std::sync::Mutex;

use graphshot_ir::{DType, Graph, Node, Op, Tensor, Value, row_major_strides};
use graphshot_runtime::format::{Operation, Recipes, Step, Weight};
use xxhash_rust::xxh3::xxh3_128;

use super::constants::ConstantPool;
use super::{fragments, lines};
use crate::Error;
use crate::analysis::{Folder, Product, recipe_operation};
use crate::emit::Recipe;
use crate::fuse::Multiplier;
use crate::graphs::reached;
use crate::optimize::Piece;

/// What each position on one axis adds to the place of an element. With none the element is zero.
pub type Table = Vec<Option<usize>>;

/// The last two tables of a pick become one of up to this length, so that its rows are not short.
const LONGEST_MERGED: usize = 512;

pub fn strided(count: usize, stride: usize) -> Table {
    (0..count).map(|at| Some(at * stride)).collect()
}

pub struct Recorder<'w> {
    weights: &'w [Weight],
    /// By weight, for those that some constant takes.
    contents: Vec<Option<Tensor>>,
    steps: Vec<Step>,
    numbers: HashMap<Step, usize>,
    data: Vec<u8>,
    /// In the data, by the hash of a literal.
    offsets: HashMap<u128, usize>,
}

impl<'w> Recorder<'w> {
    /// The weights are in the order of their names.
    pub fn new(weights: &'w [Weight]) -> Self {
        let (steps, numbers, data, offsets) = Default::default();
        Self { weights, contents: vec![None; weights.len()], steps, numbers, data, offsets }
    }

    /// Where the recipe's bytes will be in the pool, if it takes a replaceable weight.
    pub fn offset(
        &mut self,
        piece: &Piece,
        recipe: &Recipe,
        pool: &mut ConstantPool,
    ) -> Result<Option<u64>, Error> {
        let Piece { graph, constants, .. } = piece;
        if !recipe.values(graph).iter().any(|value| constants.is_replaceable[value.index()]) {
            return Ok(None);
        }
        let last = match recipe {
            Recipe::Plain { value, order, dtype } => {
                let (shape, strides) =
                    (&constants.facts(*value).shape, row_major_strides(graph.shape(*value)));
                let whole = self.value(piece, *value, *dtype)?;
                self.pick(
                    whole,
                    order.iter().map(|&axis| strided(shape[axis], strides[axis])).collect(),
                )
            }
            Recipe::Lines { products, multiplier } => {
                let (depth, mut parts) = (lines::depth(piece, products, *multiplier), Vec::new());
                for segment in &depth.segments {
                    let weights = self.value(piece, segment.product.right, multiplier.dtype())?;
                    parts.push(self.pick(weights, lines::line_tables(graph, segment, depth.step)));
                }
                let rows = self.steps[parts[0]].elements / (depth.segments[0].steps * depth.step);
                let mut all = self.join(rows, parts);
                if *multiplier == Multiplier::Tf32 {
                    all = self.map(Operation::RoundToTf32, vec![all], DType::F32);
                }
                self.pick(all, lines::swizzle_tables(&depth))
            }
            &Recipe::Fragments { product, filter, is_paired, groups, dtype } => {
                let layer = Product::of(graph, product).expect("it has weights");
                let weights = self.value(piece, layer.right, dtype)?;
                self.pick(weights, vec![fragments::places(&layer, filter, is_paired, groups)])
            }
            Recipe::Whole(value) => self.value(piece, *value, graph.dtype(*value))?,
            Recipe::Cells(_) => unreachable!("a refittable plan widens its quantized weights"),
            Recipe::Table(_) | Recipe::Fault(_) => unreachable!("it takes no value"),
        };
        let bytes = self.steps[last].bytes();
        Ok(Some(*self.steps[last].constant.get_or_insert_with(|| pool.reserve(bytes)) as u64))
    }

    /// Fills in the constants that were reserved.
    pub fn finish(self, constants: &mut [u8]) -> Result<Recipes, Error> {
        let Self { weights, contents, steps, mut data, .. } = self;
        let mut recipes = Recipes { weights: weights.into(), steps, data: Default::default() };
        let contents = Vec::from_iter(contents.iter().map(|x| x.as_ref().map(Tensor::to_bytes)));
        let contents = Vec::from_iter(contents.iter().map(Option::as_deref));
        // A refit of one weight needs the others that share a constant with it.
        for last in 0..recipes.steps.len() {
            let mut given = if recipes.steps[last].constant.is_some() {
                recipes.behind(last)
            } else {
                Vec::new()
            };
            given.retain(|&step| recipes.steps[step].weight.is_some());
            for &step in given.iter().filter(|_| given.len() > 1) {
                let Step { weight, offset, .. } = &mut recipes.steps[step];
                if let (Some(bytes), None) = (weight.and_then(|at| contents[at]), *offset) {
                    *offset = Some(data.len());
                    data.extend_from_slice(bytes);
                }
            }
        }
        recipes.data = data.into();

        let (unfit, constants) = (Mutex::new(Vec::new()), Mutex::new(constants));
        let note = |step, fault| {
            unfit.lock().expect("no thread panics").push((step, fault));
            Ok(())
        };
        recipes.follow(&contents, &note, &|offset, bytes| {
            constants.lock().expect("no thread panics")[offset..][..bytes.len()]
                .copy_from_slice(bytes);
        })?;
        for (step, fault) in unfit.into_inner().expect("no thread panics") {
            recipes.steps[step].tolerated = Some(fault);
        }
        Ok(recipes)
    }

    /// The step that gives all of a folded value's elements, in row-major order and in this type.
    fn value(&mut self, piece: &Piece, value: Value, dtype: DType) -> Result<usize, Error> {
        let (graph, is_replaceable) = (&piece.graph, &piece.constants.is_replaceable);
        let mut sources = Sources { graph, steps: HashMap::new(), folder: Folder::default() };
        for next in reached(graph, &[value], |x| !is_replaceable[x.index()]) {
            if let Some(node) = graph.producer(next).filter(|_| is_replaceable[next.index()]) {
                let operation =
                    recipe_operation(graph, node, is_replaceable).expect("it is folded");
                let step = self.node(node, operation, &mut sources)?;
                sources.steps.insert(next, step);
            }
        }
        let own = self.operand(value, graph.shape(value), &mut sources)?;
        Ok(self.map(Operation::Cast, vec![own], dtype))
    }

    fn node(
        &mut self,
        node: &Node,
        operation: Operation,
        sources: &mut Sources,
    ) -> Result<usize, Error> {
        let (graph, ty) = (sources.graph, sources.graph.ty(node.results[0]));
        let mut whole = |x: Value| self.operand(x, graph.shape(x), sources);
        Ok(match node.op {
            Op::Constant(ref constant) => {
                let name = node.op.replaceable_weight().expect("it is replaceable");
                let at = self.weights.partition_point(|weight| weight.name.as_str() < name);
                self.contents[at] = Some(constant.tensor.clone());
                self.add(Step {
                    weight: Some(at),
                    ..step(operation, Vec::new(), ty.dtype, ty.elements())
                })
            }
            Op::Reshape { .. } => whole(node.operands[0])?,
            Op::Broadcast { .. } => self.operand(node.operands[0], &ty.shape, sources)?,
            Op::Concat { axis } => {
                let parts =
                    node.operands.iter().map(|&part| whole(part)).collect::<Result<_, _>>()?;
                self.join(ty.shape[..axis].iter().product(), parts)
            }
            _ if operation == Operation::Pick => {
                let from = whole(node.operands[0])?;
                self.pick(from, sources.tables(node)?)
            }
            _ => {
                let operands = node.operands.iter().map(|&x| self.operand(x, &ty.shape, sources));
                let operands = operands.collect::<Result<_, _>>()?;
                self.map(operation, operands, ty.dtype)
            }
        })
    }

    /// A value that has its step or takes no replaceable weight, broadcast to this shape.
    fn operand(
        &mut self,
        value: Value,
        shape: &[usize],
        sources: &mut Sources,
    ) -> Result<usize, Error> {
        let (step, own) = match sources.steps.get(&value) {
            Some(&step) => (step, sources.graph.shape(value).to_vec()),
            None => {
                let distinct = sources.folder.evaluate(sources.graph, value)?.without_repeats();
                (self.literal(&distinct), distinct.shape().to_vec())
            }
        };
        let own = [vec![1; shape.len() - own.len()], own].concat();
        let axes = shape.iter().zip(&own).zip(row_major_strides(&own));
        let tables = axes
            .map(|((&extent, &own), stride)| strided(extent, if own == 1 { 0 } else { stride }));
        Ok(if own == shape { step } else { self.pick(step, tables.collect()) })
    }

    fn literal(&mut self, tensor: &Tensor) -> usize {
        let bytes = tensor.to_bytes();
        let offset = *self.offsets.entry(xxh3_128(&bytes)).or_insert_with(|| {
            self.data.extend_from_slice(&bytes);
            self.data.len() - bytes.len()
        });
        let given = step(Operation::Given, Vec::new(), tensor.dtype(), tensor.ty().elements());
        self.add(Step { offset: Some(offset), ..given })
    }

    fn pick(&mut self, from: usize, mut tables: Vec<Table>) -> usize {
        let Step { dtype, elements: all, .. } = self.steps[from];
        let elements = tables.iter().map(Vec::len).product();
        let strides = row_major_strides(&Vec::from_iter(tables.iter().map(Vec::len)));
        let is_in_order = |(table, stride): (&Table, usize)| *table == strided(table.len(), stride);
        if elements == all && tables.iter().zip(strides).all(is_in_order) {
            return from;
        }
        let mut last = tables.pop().unwrap_or(vec![Some(0)]);
        while let Some(outer) =
            tables.pop_if(|outer| last.len() == 1 || outer.len() * last.len() <= LONGEST_MERGED)
        {
            last = outer.iter().flat_map(|&a| last.iter().map(move |&b| Some(a? + b?))).collect();
        }
        let mut operands = vec![from];
        for table in tables.into_iter().chain([last]) {
            let entries = table.into_iter().map(|entry| entry.map_or(-1, |at| at as i64));
            operands.push(self.literal(&Tensor::vector(entries.collect())));
        }
        self.add(step(Operation::Pick, operands, dtype, elements))
    }

    fn join(&mut self, rows: usize, parts: Vec<usize>) -> usize {
        if let [only] = parts[..] {
            return only;
        }
        let elements = parts.iter().map(|&part| self.steps[part].elements).sum();
        let (dtype, rows) =
            (self.steps[parts[0]].dtype, self.literal(&Tensor::scalar(rows as i64)));
        self.add(step(Operation::Join, [vec![rows], parts].concat(), dtype, elements))
    }

    fn map(&mut self, operation: Operation, operands: Vec<usize>, dtype: DType) -> usize {
        let first = &self.steps[operands[0]];
        if operation == Operation::Cast && first.dtype == dtype {
            return operands[0];
        }
        self.add(step(operation, operands, dtype, first.elements))
    }

    fn add(&mut self, step: Step) -> usize {
        *self.numbers.entry(step).or_insert_with_key(|step| {
            self.steps.push(step.clone());
            self.steps.len() - 1
        })
    }
}

fn step(operation: Operation, operands: Vec<usize>, dtype: DType, elements: usize) -> Step {
    let (weight, offset, constant, tolerated) = Default::default();
    Step { operation, operands, dtype, elements, weight, offset, constant, tolerated }
}

/// What one constant is made from.
struct Sources<'g> {
    graph: &'g Graph,
    /// Of the replaceable values so far.
    steps: HashMap<Value, usize>,
    folder: Folder,
}

impl Sources<'_> {
    /// For an op that only moves the elements of its first operand.
    fn tables(&mut self, node: &Node) -> Result<Vec<Table>, Error> {
        let (from, to) = (self.graph.shape(node.operands[0]), self.graph.shape(node.results[0]));
        let strides = row_major_strides(from);
        // Of so many positions along an axis of the operand, those outside it give zeros.
        let along = |axis: usize, count: usize, position: &dyn Fn(usize) -> isize| -> Table {
            let inside = |at| usize::try_from(position(at)).ok().filter(|&at| at < from[axis]);
            (0..count).map(|at| Some(inside(at)? * strides[axis])).collect()
        };
        let whole = |axis: usize| strided(from[axis], strides[axis]);
        let axes = 0..from.len();
        Ok(match &node.op {
            Op::Transpose { order } => order.iter().map(|&axis| whole(axis)).collect(),
            Op::Slice { starts, steps, .. } => axes
                .map(|axis| {
                    along(axis, to[axis], &|at| starts[axis] as isize + at as isize * steps[axis])
                })
                .collect(),
            Op::Pad { before, .. } => axes
                .map(|axis| along(axis, to[axis], &|at| at as isize - before[axis] as isize))
                .collect(),
            &Op::Gather { axis } => {
                // They are in range, since the value has been folded.
                let indices = self.folder.evaluate(self.graph, node.operands[1])?.to_f64();
                let wrapped = |at: usize| (indices[at] as isize).rem_euclid(from[axis] as isize);
                let mut tables = Vec::from_iter(axes.map(whole));
                tables[axis] = along(axis, indices.len(), &wrapped);
                tables
            }
            op => unreachable!("{} is no pick", op.name()),
        })
    }
}

//! The constants of a plan, made from their recipes.

use std::collections::HashMap;

use graphshot_ir::Value;
use xxhash_rust::xxh3::xxh3_128;

use super::{cells, fragments, lines};
use crate::Error;
use crate::analysis::{DepthOrder, Folder, Identities, Packing, Quantized};
use crate::element::{STALLED, Segment};
use crate::emit::Recipe;
use crate::fuse::Multiplier;
use crate::optimize::Piece;
use crate::precision::{Overflows, narrow_bits};

const ALIGNMENT: usize = 256;

/// What the lines are for, and each product's weights, order and batches.
type LinesKey = (Multiplier, Vec<(usize, DepthOrder, Option<Vec<usize>>)>);

/// Equal contents are kept once, so the variants of a plan share their weights.
#[derive(Default)]
pub struct ConstantPool {
    pub bytes: Vec<u8>,
    offsets: HashMap<u128, u64>,
    /// The weights that are packed, so that each member and target need not pack them again.
    lines: HashMap<LinesKey, u64>,
    cells: HashMap<(usize, Packing), u64>,
    identities: Identities,
}

impl ConstantPool {
    /// Returns the offset of so many zeros, which no other constant shares.
    pub fn reserve(&mut self, bytes: usize) -> usize {
        let offset = self.bytes.len().next_multiple_of(ALIGNMENT);
        self.bytes.resize(offset + bytes, 0);
        offset
    }

    /// Returns the offset of the contents.
    fn add(&mut self, contents: &[u8]) -> u64 {
        *self.offsets.entry(xxh3_128(contents)).or_insert_with(|| {
            let offset = self.bytes.len().next_multiple_of(ALIGNMENT);
            self.bytes.resize(offset, 0);
            self.bytes.extend_from_slice(contents);
            offset as u64
        })
    }
}

/// Follows the recipes of one member's pieces, each once however many variants ask for it.
pub struct Packer<'p> {
    pieces: Vec<(&'p Piece<'p>, Folder, Overflows<'p>)>,
    offsets: HashMap<(usize, Recipe), u64>,
}

impl<'p> Packer<'p> {
    pub fn new(pieces: &'p [Piece]) -> Self {
        let tools = |piece: &'p Piece| (piece, Folder::default(), piece.overflows());
        Self { pieces: pieces.iter().map(tools).collect(), offsets: HashMap::new() }
    }

    /// Where the recipe's bytes are in the pool. A new fault's message joins `faults`.
    pub fn offset(
        &mut self,
        piece: usize,
        recipe: &Recipe,
        pool: &mut ConstantPool,
        faults: &mut Vec<String>,
    ) -> Result<u64, Error> {
        let key = (piece, recipe.clone());
        if let Some(&offset) = self.offsets.get(&key) {
            return Ok(offset);
        }
        let (piece, folder, overflows) = &mut self.pieces[piece];
        let (graph, product) =
            (&piece.graph, |result: Value| piece.product(result).expect("it has weights"));
        let offset = match recipe {
            Recipe::Plain { value, order, dtype } => {
                let mut tensor = folder.evaluate_unwidened(graph, *value)?;
                if ![*dtype, graph.dtype(*value)].contains(&tensor.dtype()) {
                    tensor = folder.evaluate(graph, *value)?;
                }
                let tensor = tensor.without_repeats().transposed(order);
                if *dtype == tensor.dtype() {
                    pool.add(&tensor.to_bytes())
                } else {
                    let numbers = tensor.values::<f32>().map_err(Error::input)?;
                    let bits = Vec::from_iter(numbers.iter().map(|&x| narrow_bits(x, *dtype)));
                    pool.add(bytemuck::cast_slice(&bits))
                }
            }
            Recipe::Lines { products, multiplier } => {
                let depth = lines::depth(piece, products, *multiplier);
                let part = |&Segment { product, order, .. }: &Segment| {
                    let is_matrix = product.window.is_none() && product.batch == 1;
                    let batches = [graph.shape(product.result), &[product.batch]].concat();
                    (
                        pool.identities.of(graph, product.right),
                        order,
                        (!is_matrix).then_some(batches),
                    )
                };
                let key = (*multiplier, depth.segments.iter().map(part).collect());
                if !pool.lines.contains_key(&key) {
                    let weights = depth.segments.iter().map(|x| x.product.right);
                    let weights = weights.map(|x| folder.evaluate_unwidened(graph, x));
                    let weights = weights.collect::<Result<Vec<_>, _>>()?;
                    let offset = pool.add(&lines::pack(&depth, &weights, *multiplier));
                    pool.lines.insert(key.clone(), offset);
                }
                pool.lines[&key]
            }
            &Recipe::Fragments { product: result, filter, is_paired, groups, dtype } => {
                let layer = product(result);
                let weights = folder.evaluate(graph, layer.right)?.to_f64();
                let places = fragments::places(&layer, filter, is_paired, groups);
                pool.add(&fragments::pack(&places, &weights, dtype))
            }
            Recipe::Cells(weights) => {
                let Quantized { parts, packing: Some(packing), .. } = &piece.quantized[weights]
                else {
                    unreachable!("only packed weights have cells")
                };
                let key = (pool.identities.of(graph, *weights), *packing);
                if !pool.cells.contains_key(&key) {
                    let offset = pool.add(&cells::pack(graph, folder, parts, packing)?);
                    pool.cells.insert(key, offset);
                }
                pool.cells[&key]
            }
            Recipe::Whole(value) => pool.add(&folder.evaluate(graph, *value)?.to_bytes()),
            Recipe::Table(table) => pool.add(bytemuck::cast_slice(table)),
            Recipe::Fault(fault) => {
                let message = fault.message(graph, overflows);
                let earlier = faults.iter().take_while(|known| **known != message).count();
                faults.extend((earlier == faults.len()).then_some(message));
                pool.add(&((STALLED + 1 + earlier) as u32).to_le_bytes())
            }
        };
        Ok(*self.offsets.entry(key).or_insert(offset))
    }
}

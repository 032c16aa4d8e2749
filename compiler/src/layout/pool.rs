//! The constants of a plan, as kernels read them.

use std::collections::HashMap;

use graphshot_ir::{DType, bf16, f16};
use xxhash_rust::xxh3::xxh3_128;

const ALIGNMENT: usize = 256;

/// Equal contents are kept once, so the variants of a plan share their weights.
#[derive(Default)]
pub struct Pool {
    bytes: Vec<u8>,
    offsets: HashMap<u128, u64>,
    /// The graph that recipes refer to, and the piece of it.
    graph: (usize, usize),
    by_recipe: HashMap<((usize, usize), String), u64>,
}

impl Pool {
    /// Returns the offset of the contents.
    pub fn add(&mut self, contents: &[u8]) -> u64 {
        *self.offsets.entry(xxh3_128(contents)).or_insert_with(|| {
            let offset = self.bytes.len().next_multiple_of(ALIGNMENT);
            self.bytes.resize(offset, 0);
            self.bytes.extend_from_slice(contents);
            offset as u64
        })
    }

    /// Says which graph the recipes from now on refer to.
    pub fn enter(&mut self, graph: usize) {
        self.graph = (graph, 0);
    }

    /// Each piece of a graph with loops or branches numbers its values afresh.
    pub fn enter_next_piece(&mut self) {
        self.graph.1 += 1;
    }

    /// Like [`add`](Self::add), but makes the contents only the first time that it sees `recipe`.
    pub fn add_once(&mut self, recipe: String, make: impl FnOnce() -> Vec<u8>) -> u64 {
        let recipe = (self.graph, recipe);
        let offset = self.by_recipe.get(&recipe).copied().unwrap_or_else(|| self.add(&make()));
        self.by_recipe.insert(recipe, offset);
        offset
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}

/// The bits of the nearest f16 or bf16. A finite number stays finite.
pub fn narrow_bits(number: f32, dtype: DType) -> u16 {
    let within = |limit: f32| if number.is_finite() { number.clamp(-limit, limit) } else { number };
    match dtype {
        DType::F16 => f16::from_f32(within(f16::MAX.to_f32())).to_bits(),
        _ => bf16::from_f32(within(bf16::MAX.to_f32())).to_bits(),
    }
}

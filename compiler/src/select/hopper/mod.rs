//! The design of a product on Hopper or later, which is a warp-specialized GEMM or implicit-GEMM convolution:
//! which operands TMA copies, and the tile.

mod estimate;
pub mod halo;
pub mod tile;
pub mod tma;

use super::Launch;
use super::choice::Chooser;
use crate::analysis::DepthOrder;
use crate::element::{
    BLOCK, COLUMN_GROUP, Context, Corner, Depth, LINE_BYTES, Side, lies_along_depth, loaded_order,
};
use crate::fuse::Multiplier;
use crate::index::Index;
use halo::Halo;
use tile::{Problem, Tile};
use tma::Copied;

pub struct Design<'c> {
    pub multiplier: Multiplier,
    /// Zero with `wgmma`, which reads its operands from shared memory.
    pub held_slices: usize,
    pub depth: Depth<'c>,
    /// Each segment's left operand, if all can be copied.
    pub copied: Option<Vec<Copied>>,
    /// The right operand, if it is an activation that can be copied.
    pub right: Option<Copied>,
    /// The operands that the loaders compute.
    pub computed: Vec<Side>,
    pub tile: Tile,
    /// If the tile has one.
    pub halo: Option<Halo>,
    pub launch: Launch,
    pub shares: usize,
    pub spare_registers: usize,
    pub steps_at_once: usize,
    pub corner: Corner,
    pub rank: Index,
}

impl<'c> Design<'c> {
    /// Unless the machine has no TMA, or the pipeline cannot do the product.
    pub fn choose(cx: Context<'c>, is_backwards: bool, chooser: &mut Chooser) -> Option<Self> {
        let (multiplier, products) = (cx.multiplier(&cx.products()[0]), cx.products());
        let (dtype, is_triple) = (multiplier.dtype(), multiplier == Multiplier::TripleTf32);
        let suits = match multiplier {
            Multiplier::Narrow(_) | Multiplier::Tf32 => cx.machine.has_tma,
            Multiplier::TripleTf32 | Multiplier::Bytes(_) => cx.machine.has_wgmma,
            Multiplier::Double | Multiplier::Plain(_) => false,
        };
        if !suits {
            return None;
        }
        let copied: Option<Vec<_>> = products.iter().map(|p| Copied::left(cx, p, dtype)).collect();
        let right =
            if let [product] = &products[..] { Copied::right(cx, product, dtype) } else { None };
        let step = LINE_BYTES / dtype.size();
        let depth = Depth::new(cx.products(), step, |product| match copied {
            Some(_) => DepthOrder::Channels { pitch: product.channels.next_multiple_of(step) },
            None => loaded_order(product, dtype),
        });
        let is_packed = cx.packs_weights();
        let sides = [(Side::Left, copied.is_none()), (Side::Right, !is_packed && right.is_none())];
        let cost = |side| if lies_along_depth(cx, &products[0], side) { 4 } else { 10 };
        let computed = sides.map(|(side, is_computed)| is_computed.then(|| cost(side)));
        let (segments, steps, epilogue) = (products.len(), depth.steps(), cx.fused_instructions());
        // Three sums for each result leave no registers for loaders.
        if is_triple && computed != [None; 2] {
            return None;
        }
        let can_share = segments == 1 && computed == [None; 2] && !is_triple;
        let (machine, product) = (cx.machine, &products[0]);
        let halo = Halo::of(cx.graph, product).filter(|_| can_share);
        let column_group = right.as_ref().map_or(COLUMN_GROUP, Copied::column_group);
        let problem = Problem {
            machine,
            product,
            segments,
            steps,
            computed,
            epilogue,
            halo,
            is_triple,
            is_packed,
            column_group,
        };
        let tile = problem.choose(cx, chooser);
        let (shares, pair) = (problem.shares(&tile), 1 + usize::from(tile.paired));
        let (place, rank) = Index::named(BLOCK, shares).div_rem(tile.split * pair);
        let sides_of_pair = [tile.rows * pair, tile.columns];
        let mut corner = Corner::of(&problem.covered(&tile), sides_of_pair, &place, is_backwards);
        if tile.paired {
            corner.row = corner.row + rank.clone() * tile.rows;
        }
        let launch = Launch {
            cluster: tile.split * pair,
            shared_bytes: tile.shared_bytes(cx.machine),
            resident: tile.persistent.unwrap_or(0),
            persistent_unit: tile.persistent.map(|_| problem.unit(&tile)),
            ..Launch::new(problem.blocks(&tile), problem.threads(&tile))
        };
        Some(Self {
            multiplier,
            held_slices: problem.held_slices(&tile),
            right,
            computed: sides.iter().filter(|side| side.1).map(|side| side.0).collect(),
            steps_at_once: problem.steps_at_once(&tile),
            spare_registers: problem.spare_registers(&tile).unwrap_or(0),
            halo: problem.halo.filter(|_| tile.has_halo()),
            corner,
            depth,
            copied,
            tile,
            launch,
            shares,
            rank,
        })
    }
}

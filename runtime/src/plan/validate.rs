//! Checks a plan before it runs: ranges, limits, edges and races.

use std::collections::BTreeSet;

use graphshot_ir::DType;

use super::format::*;
use super::races::{accesses, find_race};
use super::{Contents, conditions, counts};

const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
const MAX_THREADS: u32 = 1024;
const MAX_CLUSTER: u32 = 8;
const MAX_PARAMETER_BYTES: usize = 32_764;
const TENSOR_MAP_BYTES: usize = 128;
/// The swizzle's width, which the fastest axis of a tensor map's box may not exceed.
const SWIZZLE_BYTES: u64 = 128;

/// The first fault that the validator found.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

type Check = Result<(), Invalid>;

macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(Invalid(format!($($message)+)));
        }
    };
}

/// Checks each variant, and that the variants and modules belong together.
pub(super) fn validate_plan(plan: &Contents) -> Check {
    require!(!plan.variants.is_empty(), "it has no variant");
    if let Some(step) = plan.recipes.as_ref().and_then(|x| x.first_invalid(plan.constants.len())) {
        return Err(Invalid(format!("step {step} of its recipes is broken")));
    }
    let alike = |a: &[Port], b: &[Port]| {
        a.len() == b.len()
            && a.iter().zip(b).all(|(a, b)| a.name == b.name && a.ty.dtype == b.ty.dtype)
    };
    let first = &plan.variants[0];
    for variant in &plan.variants {
        validate(variant, plan.modules.len(), plan.constants.len() as u64)?;
        require!(
            alike(&variant.inputs, &first.inputs) && alike(&variant.outputs, &first.outputs),
            "its variants differ in the names or element types of their inputs or outputs"
        );
        require!(
            variant.states == first.states && variant.scalars == first.scalars,
            "its variants differ in their states or scalars"
        );
        require!(
            counts::are_alike(&variant.counts, &first.counts),
            "its variants differ in their ranges"
        );
        for node in variant.graph.all_nodes() {
            if let Work::Kernel(launch) = &node.work {
                let (built, wanted) = (&plan.modules[launch.module].target, &variant.target);
                require!(built == wanted, "a variant for {wanted} launches a kernel for {built}");
            }
        }
    }
    Ok(())
}

/// Checks one variant of a plan that has so many modules and bytes of constants.
pub fn validate(
    variant: &Variant,
    module_count: usize,
    constant_bytes: u64,
) -> Result<(), Invalid> {
    let target = Target::parse(&variant.target)
        .ok_or_else(|| Invalid(format!("`{}` is not a target", variant.target)))?;
    for Port { name, ty } in variant.inputs.iter().chain(&variant.outputs).chain(&variant.states) {
        require!(ty.is_within_limits(), "`{name}` has the type {ty}, which is too large");
    }
    for &input in &variant.scalars {
        let is_single = variant.inputs.get(input).is_some_and(|port| port.ty.elements() == 1);
        require!(is_single, "the scalar {input} is no input of one element");
    }
    require!(counts::are_valid(variant), "its counts do not fit its inputs and outputs");

    let nodes = &variant.graph.nodes;
    Validator { variant, nodes, target, module_count, constant_bytes }.graph()?;
    conditions::check(&variant.graph).map_err(Invalid)?;

    let writes = nodes.iter().flat_map(accesses).filter(|&(_, writes)| writes);
    let written: BTreeSet<_> = writes.map(|(region, _)| region.start.space).collect();
    for (index, Port { name, ty }) in variant.outputs.iter().enumerate() {
        let filled = ty.bytes() == 0 || written.contains(&Space::Output(index));
        require!(filled, "no node writes the output `{name}`");
    }
    Ok(())
}

struct Validator<'a> {
    variant: &'a Variant,
    /// Those of the variant's graph, or of a body in it.
    nodes: &'a [Node],
    target: Target,
    module_count: usize,
    constant_bytes: u64,
}

impl Validator<'_> {
    fn graph(&self) -> Check {
        let name = |index: usize| format!("node {index} ({})", self.nodes[index].label);
        for index in 0..self.nodes.len() {
            self.node(index).map_err(|why| Invalid(format!("{}: {why}", name(index))))?;
        }
        match find_race(self.nodes) {
            None => Ok(()),
            Some(race) => Err(Invalid(format!(
                "{} and {} race: they touch the same bytes of {:?}, and no path orders them",
                name(race.earlier),
                name(race.later),
                race.space
            ))),
        }
    }

    fn node(&self, index: usize) -> Check {
        let node = &self.nodes[index];
        self.edges(index)?;
        for body in node.work.bodies() {
            Validator { nodes: &body.nodes, ..*self }.graph()?;
        }
        for (region, writes) in accesses(node) {
            self.range(region)?;
            let space = region.start.space;
            let read_only = matches!(space, Space::Constant | Space::Input(_));
            require!(!(writes && read_only), "it writes to {space:?}, which is read-only");
        }
        match node.work {
            Work::Kernel(ref launch) => self.launch(launch),
            Work::While { .. } | Work::If { .. } => Ok(()),
            Work::Copy { from, to, bytes } => {
                let overlap =
                    Region::contiguous(from, bytes).overlaps(&Region::contiguous(to, bytes));
                require!(!overlap, "it copies bytes onto themselves");
                Ok(())
            }
        }
    }

    fn edges(&self, index: usize) -> Check {
        let nodes = self.nodes;
        let is_kernel = |node: usize| matches!(nodes[node].work, Work::Kernel(_));
        let mut parents = BTreeSet::new();
        for &Edge { node: parent, programmatic } in &nodes[index].after {
            require!(parent < index, "it depends on node {parent}, which is not listed before it");
            require!(parents.insert(parent), "it depends on node {parent} twice");
            if programmatic {
                self.needs_hopper("a programmatic edge")?;
                let kernels = is_kernel(parent) && is_kernel(index);
                require!(
                    kernels,
                    "its programmatic edge from node {parent} is not between kernels"
                );
            }
        }
        Ok(())
    }

    fn needs_hopper(&self, feature: &str) -> Check {
        let target = &self.variant.target;
        require!(self.target.is_hopper_or_newer(), "{feature} needs sm_90 or newer, not {target}");
        Ok(())
    }

    fn range(&self, region: Region) -> Check {
        let Address { space, offset } = region.start;
        let port =
            |ports: &[Port], index: usize| ports.get(index).map(|port| port.ty.bytes() as u64);
        let size = match space {
            Space::Constant => Some(self.constant_bytes),
            Space::Input(index) if self.variant.scalars.contains(&index) => None,
            Space::Input(index) => port(&self.variant.inputs, index),
            Space::Output(index) => port(&self.variant.outputs, index),
            Space::State(index) => port(&self.variant.states, index),
            Space::Arena => Some(self.variant.arena_bytes),
            Space::Status => Some(size_of::<u32>() as u64),
        };
        let size = size.ok_or_else(|| Invalid(format!("there is no {space:?}")))?;
        let end = region.end();
        require!(end <= size, "bytes {offset}..{end} lie outside {space:?}, which has {size}");
        Ok(())
    }

    fn launch(&self, launch: &Launch) -> Check {
        let &Launch { module, grid, block, cluster, dynamic_shared_bytes: shared, .. } = launch;
        require!(module < self.module_count, "there is no module {module}");
        let within = |extents: [u32; 3], limits: [u32; 3]| {
            extents.iter().zip(limits).all(|(extent, limit)| (1..=limit).contains(extent))
        };
        require!(within(grid, MAX_GRID), "the grid {grid:?} is empty or beyond {MAX_GRID:?}");
        require!(
            within(block, MAX_BLOCK) && block.iter().product::<u32>() <= MAX_THREADS,
            "the block {block:?} is empty or too large"
        );
        require!(
            (1..=MAX_CLUSTER).contains(&cluster) && grid[0].is_multiple_of(cluster),
            "a cluster of {cluster} is too large, or does not divide the grid {grid:?}"
        );
        if let Some(Persistent { unit, .. }) = launch.persistent {
            require!(
                unit.is_multiple_of(cluster) && grid[0].is_multiple_of(unit),
                "persistent blocks in sets of {unit} do not suit the grid {grid:?} or its clusters"
            );
        }
        if cluster > 1 {
            self.needs_hopper("a cluster")?;
        }
        let limit = self.target.max_shared_bytes();
        require!(shared <= limit, "it takes {shared} bytes of shared memory, of at most {limit}");

        let mut bytes: usize = 0;
        for argument in &launch.arguments {
            bytes = match argument {
                Argument::Pointer(address) => {
                    self.range(Region::contiguous(*address, 0))?;
                    bytes + size_of::<u64>()
                }
                Argument::Scalar(input) => {
                    require!(self.variant.scalars.contains(input), "input {input} is no scalar");
                    bytes + size_of::<u64>()
                }
                Argument::Condition(_) => bytes + 2 * size_of::<u64>(),
                Argument::TensorMap(map) => {
                    self.tensor_map(map)?;
                    bytes.next_multiple_of(64) + TENSOR_MAP_BYTES
                }
            };
        }
        require!(
            bytes <= MAX_PARAMETER_BYTES,
            "its arguments take {bytes} bytes, which is too many"
        );
        Ok(())
    }

    fn tensor_map(&self, map: &TensorMap) -> Check {
        let TensorMap { base, dtype, extents, strides, mode } = map;
        self.needs_hopper("a tensor map")?;
        let loadable = matches!(dtype, DType::F16 | DType::BF16 | DType::F32);
        require!(loadable, "a tensor map holds {dtype}");
        let rank = extents.len();
        require!(
            (1..=5).contains(&rank) && extents.iter().all(|extent| (1..=1 << 32).contains(extent)),
            "a tensor map has the extents {extents:?}"
        );
        require!(
            strides.len() == rank - 1
                && strides.iter().all(|&s| s.is_multiple_of(16) && s < 1 << 40),
            "a tensor map of rank {rank} has the strides {strides:?}; each must be a multiple of 16"
        );
        require!(base.offset.is_multiple_of(16), "a tensor map's base is not aligned to 16 bytes");

        let element = dtype.size() as u64;
        self.range(Region::contiguous(*base, map.span()))?;

        let row = u64::from(box_row(mode, rank)?) * element;
        require!(
            row.is_multiple_of(16) && (1..=SWIZZLE_BYTES).contains(&row),
            "a tensor map's box has rows of {row} bytes"
        );
        Ok(())
    }
}

/// Checks a tensor map's box, and returns its extent on the fastest axis.
fn box_row(mode: &TensorMapMode, rank: usize) -> Result<u32, Invalid> {
    match mode {
        TensorMapMode::Tiled { tile } => {
            require!(
                tile.len() == rank && tile.iter().all(|extent| (1..=256).contains(extent)),
                "a tensor map of rank {rank} has the tile {tile:?}"
            );
            Ok(tile[0])
        }
        TensorMapMode::Im2col { lower, upper, steps, channels, pixels } => {
            require!(
                rank >= 3 && [lower.len(), upper.len(), steps.len()] == [rank - 2; 3],
                "an im2col map of rank {rank} needs corners and a step for each spatial axis"
            );
            // The spatial axes share 16 bits for each corner.
            let reach = 1 << (16 / (rank - 2) - 1);
            require!(
                lower.iter().chain(upper).all(|corner| (-reach..reach).contains(corner)),
                "the im2col corners {lower:?} and {upper:?} do not lie in {}..{reach}",
                -reach
            );
            let short_steps = steps.iter().all(|step| (1..=8).contains(step));
            require!(short_steps, "the im2col steps {steps:?} do not lie in 1..=8");
            require!((1..=1024).contains(pixels), "an im2col box has {pixels} pixels");
            Ok(*channels)
        }
    }
}

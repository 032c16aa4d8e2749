//! A user's own CUDA kernel as an op.

use std::path::PathBuf;

use crate::infer::require;
use crate::{Region, TensorType};

const MAX_GRID: [usize; 3] = [i32::MAX as usize, 65_535, 65_535];
const MAX_BLOCK: [usize; 3] = [1024, 1024, 64];
const MAX_THREADS: usize = 1024;
/// Their pointers fit the 4 KiB of parameters that every GPU takes.
const MAX_ARGUMENTS: usize = 256;

/// One launch of a `__global__` function. It must be pure: it reads its operands, writes every
/// element of its results, and touches nothing else. All are dense, row-major and of their own types.
#[derive(Clone, Debug, PartialEq)]
pub struct UserKernel {
    /// As a call in C++ spells it, with any template arguments.
    pub name: String,
    pub source: String,
    /// Where the source was read from, which is printed in its place.
    pub file: Option<PathBuf>,
    pub arguments: Vec<KernelArgument>,
    pub grid: [usize; 3],
    pub block: [usize; 3],
    /// Of dynamic shared memory.
    pub shared_bytes: usize,
    /// What the interpreter runs in its place: from the operands to all the results.
    pub definition: Option<Region>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum KernelArgument {
    /// A pointer to the node's next operand.
    Operand,
    /// A pointer to the next result.
    Result(TensorType),
    Integer(i64),
    Float(f64),
    Bool(bool),
}

impl UserKernel {
    pub fn results(&self) -> impl Iterator<Item = &TensorType> {
        self.arguments.iter().filter_map(|argument| match argument {
            KernelArgument::Result(ty) => Some(ty),
            _ => None,
        })
    }

    pub(crate) fn infer(
        &self,
        operands: &[&TensorType],
        result: usize,
    ) -> Result<TensorType, String> {
        let Self { name, arguments, grid, block, .. } = self;
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_:<>, -".contains(c);
        let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        require!(is_name && name.chars().all(is_plain), "{name:?} is not the name of a function");
        require!(!self.source.contains('\0'), "its source holds a zero byte");
        require!(
            arguments.len() <= MAX_ARGUMENTS,
            "a kernel takes at most {MAX_ARGUMENTS} arguments"
        );
        let wanted = arguments.iter().filter(|x| **x == KernelArgument::Operand).count();
        require!(wanted == operands.len(), "it takes {wanted} operands");
        for (what, extents, limits, most) in
            [("grid", grid, MAX_GRID, MAX_GRID[0]), ("block", block, MAX_BLOCK, MAX_THREADS)]
        {
            let fits =
                extents.iter().zip(limits).all(|(extent, limit)| (1..=limit).contains(extent));
            require!(
                fits && extents.iter().product::<usize>() <= most,
                "its {what} {extents:?} is empty, or beyond {limits:?} or {most} in all"
            );
        }
        let is_empty = operands.iter().copied().chain(self.results()).any(|ty| ty.elements() == 0);
        require!(!is_empty, "a kernel takes no empty tensor");
        if let Some(definition) = &self.definition {
            crate::control::check_inputs(definition, operands)?;
            let defined =
                Vec::from_iter(definition.outputs().iter().map(|port| definition.ty(port.value)));
            let declared = Vec::from_iter(self.results());
            let listed = |types: &[&TensorType]| {
                Vec::from_iter(types.iter().map(ToString::to_string)).join(", ")
            };
            require!(
                defined == declared,
                "its definition gives ({}), not ({})",
                listed(&defined),
                listed(&declared)
            );
        }
        let missing = || {
            format!(
                "it has no result {result}; give a type, such as f32[8], for each that it writes"
            )
        };
        self.results().nth(result).cloned().ok_or_else(missing)
    }
}

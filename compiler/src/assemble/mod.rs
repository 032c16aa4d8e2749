//! Assembly: packs the constants, and writes each scheduled graph in the plan's format.

mod cells;
mod constants;
mod fragments;
mod lines;
mod link;
pub mod nvrtc;
mod print;
mod recorder;

use std::collections::HashMap;
use std::sync::Arc;

use graphshot_ir::{Graph, Origin, Port, Tensor, TensorType, interpret};
use graphshot_runtime::Plan;
use graphshot_runtime::format::{self, Attachments, Recipes, Variant, Weight};

use crate::element::{Buffer, STALLED_MESSAGE, View, Write};
use crate::emit::is_users;
use crate::layout::Placed;
use crate::machine::Machine;
use crate::optimize::Piece;
use crate::schedule::{Scheduled, Site};
use crate::{Arch, Error};
use constants::ConstantPool;
pub use constants::Packer;
use link::Linker;
use nvrtc::NvrtcError;
use recorder::Recorder;

/// A plan, but for its kernels being CUDA source.
pub struct Program {
    /// A kernel's module is its index in `sources`.
    pub variants: Vec<Variant>,
    pub sources: Vec<Source>,
    pub constants: Vec<u8>,
    /// For each variant, the named values that it keeps in the arena. One in a loop is that of
    /// the last trip.
    pub stored: Vec<Vec<StoredValue>>,
    pub attachments: Attachments,
    pub recipes: Option<Recipes>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub arch: Arch,
    pub entry: String,
    pub text: String,
}

pub struct StoredValue {
    pub name: Arc<str>,
    /// As the program declares it. It may be stored in fewer bits.
    pub ty: TensorType,
    start: usize,
    view: View,
}

impl StoredValue {
    /// Tells a value in a loop or a branch from one of the same name outside.
    pub fn name_within(name: &str, control: Option<&Origin>) -> String {
        match control {
            Some(origin) => {
                format!("{name} in {}", origin.nodes.first().map_or("a body", |name| name))
            }
            None => name.into(),
        }
    }

    /// Its elements after a run that reused no memory.
    pub fn read(&self, arena: &[u8]) -> Tensor {
        let View { dtype, shape, offset, strides, .. } = &self.view;
        let span = self.view.span();
        let bytes = arena[self.start..][..span * dtype.size()].to_vec();
        let all =
            Tensor::from_bytes(TensorType::new(*dtype, [span]), bytes).expect("the size fits");
        let stored =
            all.view(shape.clone(), *offset, strides.iter().map(|&s| s as isize).collect());
        let cast = interpret::evaluate(&graphshot_ir::Op::Cast(self.ty.dtype), &[&stored]);
        cast.map_or(stored, |mut results| results.remove(0))
    }
}

impl Program {
    /// Compiles the kernels with NVRTC.
    pub fn build(self) -> Result<Plan, Error> {
        let targets: Vec<_> = self.sources.iter().map(|source| source.arch.to_string()).collect();
        let jobs = self.sources.iter().zip(&targets).map(|(source, target)| nvrtc::Job {
            target,
            entry: &source.entry,
            source: &source.text,
            keep_ptx: !Machine::of(source.arch, None).is_specific,
        });
        let modules = nvrtc::compile_all(&Vec::from_iter(jobs)).map_err(|error| match error {
            NvrtcError::Rejected { entry, target, log } if is_users(&entry) => {
                Error::input(format!(
                    "NVRTC rejected a kernel of the model's own, for {target}:\n{}",
                    log.trim_end()
                ))
            }
            other => other.into(),
        })?;
        let plan = Plan::assemble(self.variants, modules, self.constants).map_err(Error::input)?;
        Ok(plan.with_attachments(self.attachments).with_recipes(self.recipes))
    }
}

#[derive(Default)]
pub struct Assembler<'w> {
    /// Only for a refittable plan.
    recorder: Option<Recorder<'w>>,
    pool: ConstantPool,
    /// Equal kernels are one module.
    modules: HashMap<Source, usize>,
    /// By target, the message of each fault's code, from 2 on. The members of a family share their
    /// codes, since the status word may be read after launches of several.
    faults: HashMap<String, Vec<String>>,
    variants: Vec<Variant>,
    stored: Vec<Vec<StoredValue>>,
}

impl<'w> Assembler<'w> {
    /// With the model's weights, the plan is refittable.
    pub fn new(weights: Option<&'w [Weight]>) -> Self {
        Self { recorder: weights.map(Recorder::new), ..Self::default() }
    }

    /// Adds a variant. `packer` is that of its pieces.
    pub fn add(
        &mut self,
        declared: &Graph,
        placed: &[Placed],
        scheduled: &Scheduled,
        packer: &mut Packer,
    ) -> Result<(), Error> {
        let (piece, arena) = (placed[0].fused.piece, &scheduled.arena);
        let graph =
            Linker { assembler: self, packer, placed, piece, arena }.graph(&scheduled.nodes)?;
        let port = |port: &Port| format::Port {
            name: port.name.clone(),
            ty: declared.ty(port.value).clone(),
        };
        let stored = placed.iter().flat_map(|piece| stored_values(piece, scheduled));
        self.stored.push(stored.chain(stored_results(scheduled)).collect());
        self.variants.push(Variant {
            target: piece.machine.arch.to_string(),
            inputs: declared.plain_inputs().iter().map(port).collect(),
            outputs: declared.plain_outputs().iter().map(port).collect(),
            states: declared.states().map(|(input, _)| port(&declared.inputs()[input])).collect(),
            scalars: (0..declared.inputs().len()).filter(|&i| declared.is_scalar(i)).collect(),
            counts: declared.counts().clone(),
            arena_bytes: arena.bytes,
            peak_live_bytes: arena.peak_live_bytes,
            faults: vec![STALLED_MESSAGE.into()],
            graph,
        });
        Ok(())
    }

    pub fn finish(self) -> Result<Program, Error> {
        let Self { recorder, mut pool, modules, faults, mut variants, stored } = self;
        let recipes = recorder.map(|recorder| recorder.finish(&mut pool.bytes)).transpose()?;
        for variant in &mut variants {
            variant.faults.extend(faults.get(&variant.target).into_iter().flatten().cloned());
        }
        let mut modules = Vec::from_iter(modules);
        modules.sort_by_key(|module| module.1);
        let sources = modules.into_iter().map(|module| module.0).collect();
        Ok(Program {
            variants,
            sources,
            constants: pool.bytes,
            stored,
            attachments: Attachments::new(),
            recipes,
        })
    }
}

/// The named values that a piece leaves in the arena.
fn stored_values(placed: &Placed, scheduled: &Scheduled) -> Vec<StoredValue> {
    let Piece { number, graph, .. } = placed.fused.piece;
    let Site { first_temporary, within } = &scheduled.sites[*number];
    let named = |Write { value, view }: &Write| {
        let Buffer::Temporary(index) = view.buffer else { return None };
        let start =
            scheduled.arena.base(Buffer::Temporary(first_temporary + index)).offset as usize;
        let name = StoredValue::name_within(graph.value_name(*value)?, within.as_ref()).into();
        Some(StoredValue { name, ty: graph.ty(*value).clone(), start, view: view.clone() })
    };
    placed.kernels.iter().flat_map(|kernel| &kernel.writes).filter_map(named).collect()
}

/// The same of the loops and branches outside all others.
fn stored_results(scheduled: &Scheduled) -> impl Iterator<Item = StoredValue> {
    let is_kept = |view: &View| matches!(view.buffer, Buffer::Temporary(_)) && view.elements() > 0;
    scheduled.results.iter().filter(move |result| is_kept(&result.1)).map(|(name, view)| {
        let (ty, start) = (
            TensorType::new(view.dtype, &view.shape[..]),
            scheduled.arena.base(view.buffer).offset,
        );
        StoredValue { name: name.clone(), ty, start: start as usize, view: view.clone() }
    })
}

//! A generated program: a plan, but for its kernels being CUDA source.

mod print;

use std::collections::HashMap;
use std::sync::Arc;

use graphshot_ir::{Graph, Port, Tensor, TensorType, interpret};
use graphshot_runtime::Plan;
use graphshot_runtime::format::{self, Variant};

use crate::codegen::{self, Decision, Kernel, STALLED_MESSAGE, Selection};
use crate::layout::{Buffer, Pool, View, Write};
use crate::nvrtc::{self, Job};
use crate::schedule::{Arena, overwrite, schedule};
use crate::{Arch, Error, Options, control, state};

pub struct Program {
    /// A kernel's module is its index in `sources`.
    pub variants: Vec<Variant>,
    pub sources: Vec<Source>,
    pub constants: Vec<u8>,
    /// For each variant, the named values that it keeps in the arena, in the order of their kernels.
    pub stored: Vec<Vec<StoredValue>>,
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
    /// Its elements after a run that reused no memory.
    pub fn read(&self, arena: &[u8]) -> Tensor {
        let View { dtype, shape, offset, strides, .. } = &self.view;
        let span =
            1 + offset + shape.iter().zip(strides).map(|(n, step)| (n - 1) * step).sum::<usize>();
        let bytes = arena[self.start..][..span * dtype.size()].to_vec();
        let all =
            Tensor::from_bytes(TensorType::new(*dtype, [span]), bytes).expect("the size fits");
        let own = all.view(shape.clone(), *offset, strides.iter().map(|&s| s as isize).collect());
        let cast = interpret::evaluate(&graphshot_ir::Op::Cast(self.ty.dtype), &[&own]);
        cast.map_or(own, |mut results| results.remove(0))
    }
}

impl Program {
    /// Compiles the kernels with NVRTC.
    pub fn build(self) -> Result<Plan, Error> {
        let targets: Vec<_> = self.sources.iter().map(|source| source.arch.to_string()).collect();
        let jobs = self.sources.iter().zip(&targets).map(|(source, target)| Job {
            target,
            entry: &source.entry,
            source: &source.text,
            keep_ptx: !source.arch.target().specific,
        });
        let modules = nvrtc::compile_all(&Vec::from_iter(jobs))?;
        Plan::assemble(self.variants, modules, self.constants).map_err(Error::input)
    }
}

pub struct Builder<'o> {
    options: &'o Options,
    pool: Pool,
    modules: HashMap<Source, usize>,
    variants: Vec<Variant>,
    stored: Vec<Vec<StoredValue>>,
}

impl<'o> Builder<'o> {
    pub fn new(options: &'o Options) -> Self {
        let (pool, modules) = (Pool::default(), HashMap::new());
        Self { options, pool, modules, variants: Vec::new(), stored: Vec::new() }
    }

    /// Returns each kernel's decision.
    pub fn add_variant(
        &mut self,
        declared: &'o Graph,
        arch: Arch,
        selection: Selection,
    ) -> Result<Vec<Option<Decision>>, Error> {
        let options = self.options;
        // The graph outlives the builder, so its address tells it from the others.
        self.pool.enter(std::ptr::from_ref(declared).addr());
        let graph = &*state::expose_updates(declared);
        // The members of a family share their codes: a fault may be read after launches of several.
        let target = arch.to_string();
        let sibling = self.variants.iter().rfind(|variant| variant.target == target);
        let mut faults =
            sibling.map_or(vec![STALLED_MESSAGE.into()], |variant| variant.faults.clone());
        let mut code = if graph.has_control() {
            control::generate(graph, options, arch, &mut self.pool)?
        } else {
            let suspects = codegen::suspects(graph, graph);
            codegen::generate(graph, false, &suspects, (options, arch, selection), &mut self.pool)?
        };
        state::place(graph, &mut code.kernels, &mut code.temporaries);
        overwrite(&mut code.kernels, &code.replaceable, options);
        let Self { pool, modules, .. } = self;
        let mut module = |kernel: &Kernel| {
            let source = Source { arch, entry: kernel.entry.clone(), text: kernel.text.clone() };
            let next = modules.len();
            *modules.entry(source).or_insert(next)
        };
        let mut fault = |message: &str| {
            if !faults.iter().any(|known| known == message) {
                faults.push(message.into());
            }
            let code = faults.iter().take_while(|&known| known != message).count() as u32 + 1;
            pool.add(&code.to_le_bytes())
        };
        let schedule =
            schedule(&code.kernels, &mut module, &mut fault, &code.temporaries, arch, options)?;
        for sibling in self.variants.iter_mut().filter(|variant| variant.target == target) {
            sibling.faults.clone_from(&faults);
        }

        let port = |port: &Port| format::Port {
            name: port.name.clone(),
            ty: declared.ty(port.value).clone(),
        };
        self.stored.push(stored_values(graph, code.writes, &schedule.arena));
        self.variants.push(Variant {
            target,
            inputs: declared.plain_inputs().iter().map(port).collect(),
            outputs: declared.plain_outputs().iter().map(port).collect(),
            states: declared.states().map(|(input, _)| port(&declared.inputs()[input])).collect(),
            scalars: (0..declared.inputs().len()).filter(|&i| declared.is_scalar(i)).collect(),
            arena_bytes: schedule.arena.bytes,
            peak_live_bytes: schedule.arena.peak_live_bytes,
            faults,
            graph: schedule.graph,
        });
        Ok(code.kernels.into_iter().map(|kernel| kernel.decision).collect())
    }

    pub fn finish(self) -> Program {
        let mut modules = Vec::from_iter(self.modules);
        modules.sort_by_key(|module| module.1);
        let sources = modules.into_iter().map(|module| module.0).collect();
        Program {
            variants: self.variants,
            sources,
            constants: self.pool.into_bytes(),
            stored: self.stored,
        }
    }
}

fn stored_values(graph: &Graph, writes: Vec<Write>, arena: &Arena) -> Vec<StoredValue> {
    let in_arena =
        writes.into_iter().filter(|write| matches!(write.view.buffer, Buffer::Temporary(_)));
    let named = |Write { value, view }: Write| {
        let (name, ty) = (graph.value_name(value)?.clone(), graph.ty(value).clone());
        Some(StoredValue { name, ty, start: arena.base(view.buffer).offset as usize, view })
    };
    in_arena.filter_map(named).collect()
}

//! A plan's kernels and weights, loaded on a GPU.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::cuda::{Buffer, Kernel};
use crate::format::{Launch, Target, Variant, Work};
use crate::{Device, Error, ErrorKind, Plan, Session, SessionOptions};

/// A plan's kernels and weights on one GPU. Threads share it, and cloning it is cheap.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Loaded>);

pub(crate) struct Loaded {
    pub plan: Plan,
    pub device: Device,
    /// The plan's variants for the chosen target: one for each member of the shape family.
    pub variants: Vec<usize>,
    /// By the index of the module.
    pub kernels: BTreeMap<usize, Kernel>,
    pub constants: Buffer,
}

/// How a target's code can reach a GPU. Later is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Code {
    Ptx,
    Cubin,
}

impl Engine {
    /// Loads the code in `plan` that best suits `device`, and the weights.
    pub fn new(plan: &Plan, device: Device) -> Result<Self, Error> {
        let (code, target) = choose_target(plan, device.capability()).ok_or_else(|| {
            let (name, (major, minor)) = (device.name(), device.capability());
            let message = format!(
                "the plan has code for {}, which this GPU ({name}, sm_{major}{minor}) cannot run; \
                 compile the model again on this machine, or with this GPU's `--arch`",
                plan.targets().join(" and ")
            );
            Error::new(ErrorKind::WrongDevice, message)
        })?;

        let mut shared_bytes = BTreeMap::new();
        for launch in launches(plan, target) {
            let most = shared_bytes.entry(launch.module).or_insert(0);
            *most = launch.dynamic_shared_bytes.max(*most);
        }
        // With one split of shared memory and cache, any kernel can start beside any other.
        let prefers_shared = shared_bytes.values().any(|&bytes| bytes > 0);
        let kernels = shared_bytes.into_iter().map(|(index, shared_bytes)| {
            let module = &plan.modules()[index];
            let image = match (code, &module.ptx) {
                (Code::Ptx, Some(ptx)) => ptx.as_bytes(),
                _ => &module.cubin,
            };
            let kernel =
                Kernel::load(device.context, image, &module.entry, shared_bytes, prefers_shared);
            let context = || format!("cannot load the kernel {}", module.entry);
            Ok((index, kernel.map_err(|error| error.within(&context()))?))
        });
        let all = 0..plan.variants().len();
        Ok(Self(Arc::new(Loaded {
            kernels: kernels.collect::<Result<_, Error>>()?,
            constants: Buffer::holding(device.context, plan.constants())?,
            variants: all.filter(|&index| plan.variants()[index].target == target).collect(),
            plan: plan.clone(),
            device,
        })))
    }

    /// Allocates one caller's memory and builds its graph. The session keeps the engine alive.
    pub fn session(&self) -> Result<Session, Error> {
        self.session_with(&SessionOptions::new())
    }

    /// A session with events or transfers in its graph, or with another way of launching it.
    pub fn session_with(&self, options: &SessionOptions) -> Result<Session, Error> {
        Session::new(self, options)
    }

    /// A session in which no kernel starts before those that it depends on have ended.
    #[doc(hidden)]
    pub fn session_with_plain_edges(&self) -> Result<Session, Error> {
        let mut options = SessionOptions::new();
        options.plain_edges = true;
        self.session_with(&options)
    }

    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Which of the plan's targets was loaded, such as `sm_90a`.
    pub fn target(&self) -> &str {
        &self.member(0).target
    }

    pub(crate) fn member(&self, member: usize) -> &Variant {
        &self.0.plan.variants()[self.0.variants[member]]
    }

    pub(crate) fn family(&self) -> impl Iterator<Item = &Variant> + Clone {
        (0..self.0.variants.len()).map(|member| self.member(member))
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("device", &self.device().name())
            .field("target", &self.target())
            .finish_non_exhaustive()
    }
}

fn launches<'a>(plan: &'a Plan, target: &'a str) -> impl Iterator<Item = &'a Launch> {
    let variants = plan.variants().iter().filter(move |variant| variant.target == target);
    variants.flat_map(|variant| variant.graph.all_nodes()).filter_map(|node| match &node.work {
        Work::Kernel(launch) => Some(launch),
        _ => None,
    })
}

/// Prefers machine code to PTX, and then the newest target.
fn choose_target(plan: &Plan, gpu: (u32, u32)) -> Option<(Code, &str)> {
    let usable = plan.targets().into_iter().filter_map(|name| {
        let target = Target::parse(name)?;
        let has_ptx =
            launches(plan, name).all(|launch| plan.modules()[launch.module].ptx.is_some());
        Some((code_for(target, has_ptx, gpu)?, target, name))
    });
    usable.max().map(|(code, _, name)| (code, name))
}

fn code_for(target: Target, has_ptx: bool, gpu: (u32, u32)) -> Option<Code> {
    if target.capability > gpu || (target.specific && target.capability != gpu) {
        None
    } else if target.capability.0 == gpu.0 {
        Some(Code::Cubin)
    } else {
        has_ptx.then_some(Code::Ptx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_runs_where_cuda_says_that_it_does() {
        let code = |name, has_ptx, gpu| code_for(Target::parse(name).unwrap(), has_ptx, gpu);
        assert_eq!(code("sm_80", false, (8, 9)), Some(Code::Cubin));
        assert_eq!(code("sm_89", true, (8, 6)), None);
        assert_eq!(code("sm_80", true, (12, 0)), Some(Code::Ptx));
        assert_eq!(code("sm_80", false, (9, 0)), None);
        assert_eq!(code("sm_90a", false, (9, 0)), Some(Code::Cubin));
        assert_eq!(code("sm_90a", true, (10, 0)), None);
    }

    #[test]
    fn the_best_target_is_chosen_whatever_its_place() {
        let variant = |target: &str| Variant {
            target: target.into(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            arena_bytes: 0,
            peak_live_bytes: 0,
            states: Vec::new(),
            scalars: Vec::new(),
            counts: Default::default(),
            faults: Vec::new(),
            graph: Default::default(),
        };
        let variants = ["sm_80", "sm_90a", "sm_86"].map(variant).into();
        let plan = Plan::assemble(variants, Vec::new(), Vec::new()).unwrap();
        assert_eq!(choose_target(&plan, (9, 0)), Some((Code::Cubin, "sm_90a")));
        assert_eq!(choose_target(&plan, (8, 9)), Some((Code::Cubin, "sm_86")));
        assert_eq!(choose_target(&plan, (10, 0)), Some((Code::Ptx, "sm_86")));
        assert_eq!(choose_target(&plan, (7, 5)), None);
    }
}

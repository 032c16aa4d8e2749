//! Choosing among a plan's targets for a GPU and its driver, and loading that target's kernels.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::OnceLock;

use crate::cuda::{self, Kernel};
use crate::format::{Launch, Module, Target, Work};
use crate::{Device, Error, ErrorKind, Plan, parallel};

/// One target's kernels on a GPU.
pub struct Code<'p> {
    pub target: &'p str,
    pub form: Form,
    /// By the index of the module.
    pub kernels: BTreeMap<usize, Kernel>,
}

/// How code reaches a GPU. Later is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    Ptx,
    Cubin,
}

impl<'p> Code<'p> {
    /// Tries machine code before PTX, and then the newest target first. Only the driver knows for
    /// sure which suits: a Jetson takes no cubin but its own.
    pub fn load(plan: &'p Plan, device: &Device) -> Result<Self, Error> {
        let (gpu, mut refusal) = (device.capability(), None);
        let mut left = candidates(plan, gpu);
        while let Some(best) = (0..left.len()).max_by_key(|&at| left[at]) {
            let (form, _, target) = left.swap_remove(best);
            match load_kernels(plan, target, form, device) {
                Ok(kernels) => return Ok(Self { target, form, kernels }),
                Err(error) if error.kind() == ErrorKind::WrongDevice => {
                    refusal = refusal.or(Some(error))
                }
                Err(error) => return Err(error),
            }
        }
        let advice = match gpu < Target::OLDEST {
            true => "graphshot needs sm_75 or newer",
            false => {
                "compile the model again on this machine, or with this GPU's `--gpu` or `--arch`"
            }
        };
        Err(refusal.unwrap_or_else(|| {
            wrong_device(format!(
                "the plan has code for {}, which this GPU ({}, sm_{}{}) cannot run; {advice}",
                plan.targets().join(" and "),
                device.name(),
                gpu.0,
                gpu.1
            ))
        }))
    }
}

fn wrong_device(message: String) -> Error {
    Error::new(ErrorKind::WrongDevice, message)
}

fn launches<'a>(plan: &'a Plan, target: &str) -> Vec<&'a Launch> {
    let variants = plan.variants().iter().filter(|variant| variant.target == target);
    let nodes = variants.flat_map(|variant| variant.graph.all_nodes());
    let launches = nodes.filter_map(|node| match &node.work {
        Work::Kernel(launch) => Some(launch),
        _ => None,
    });
    launches.collect()
}

/// The code that may run on a GPU of this capability.
fn candidates(plan: &Plan, gpu: (u32, u32)) -> Vec<(Form, Target, &str)> {
    let mut found = Vec::new();
    for name in plan.targets() {
        let Some(target) = Target::parse(name) else { continue };
        let has_ptx = launches(plan, name).iter().all(|x| plan.modules()[x.module].ptx.is_some());
        found.extend(forms(target, has_ptx, gpu).map(|form| (form, target, name)));
    }
    found
}

fn forms(target: Target, has_ptx: bool, gpu: (u32, u32)) -> impl Iterator<Item = Form> {
    let suits = target.capability <= gpu && (!target.specific || target.capability == gpu);
    let ways = [(Form::Cubin, target.capability.0 == gpu.0), (Form::Ptx, has_ptx)];
    ways.into_iter().filter(move |way| suits && way.1).map(|way| way.0)
}

fn load_kernels(
    plan: &Plan,
    target: &str,
    form: Form,
    device: &Device,
) -> Result<BTreeMap<usize, Kernel>, Error> {
    // Of each module, the launch that asks for the most.
    let mut largest = vec![None::<&Launch>; plan.modules().len()];
    for launch in launches(plan, target) {
        let known = largest[launch.module].get_or_insert(launch);
        if launch.dynamic_shared_bytes > known.dynamic_shared_bytes {
            *known = launch;
        }
    }
    let largest = Vec::from_iter(largest.into_iter().flatten());
    // With one split of shared memory and cache, any kernel can start beside any other.
    let prefers_shared = largest.iter().any(|launch| launch.dynamic_shared_bytes > 0);
    let loaded = Vec::from_iter(largest.iter().map(|_| OnceLock::new()));
    let load = |at: usize| {
        let module = &plan.modules()[largest[at].module];
        let kernel = load_kernel(module, largest[at], form, prefers_shared, device);
        let kernel = kernel
            .map_err(|why| why.within(&format!("cannot load the kernel {}", module.entry)))?;
        loaded[at].get_or_init(|| kernel);
        Ok(())
    };
    match form {
        Form::Cubin => (0..largest.len()).try_for_each(load),
        // The driver takes a good part of a second to compile a kernel.
        Form::Ptx => parallel::each(largest.len(), &load),
    }?;
    let mut kernels = BTreeMap::new();
    for (launch, kernel) in largest.iter().zip(loaded) {
        kernels.extend(kernel.into_inner().map(|kernel| (launch.module, kernel)));
    }
    Ok(kernels)
}

fn load_kernel(
    module: &Module,
    launch: &Launch,
    form: Form,
    prefers_shared: bool,
    device: &Device,
) -> Result<Kernel, Error> {
    let (gpu, driver) = (device.properties(), cuda::driver_version()?);
    let shared_bytes = launch.dynamic_shared_bytes;
    if shared_bytes > gpu.block_shared_bytes {
        return Err(wrong_device(format!(
            "it takes {shared_bytes} bytes of shared memory, and this GPU ({}) has {}; compile the \
             model again on this machine, or with `--arch`, which suits every card",
            gpu.name, gpu.block_shared_bytes
        )));
    }
    let ptx =
        module.ptx.as_deref().filter(|_| form == Form::Ptx).map(|ptx| for_driver(ptx, driver));
    let image = ptx.as_deref().map_or(&module.cubin[..], str::as_bytes);
    let too_new = || {
        wrong_device(format!(
            "it was built with NVRTC {}, and the driver supports CUDA {}.{}; upgrade the driver, or \
             run `graphshot setup` on this machine and compile the model again",
            module.cuda, driver.0, driver.1
        ))
    };
    if module.cuda > driver.0 && form == Form::Cubin {
        return Err(too_new());
    }
    let kernel =
        match Kernel::load(device.context, image, &module.entry, shared_bytes, prefers_shared) {
            Err(error) if module.cuda > driver.0 && error.kind() == ErrorKind::Cuda => {
                Err(too_new())
            }
            outcome => outcome,
        }?;
    if launch.cluster > 1 && !kernel.has_room_for_cluster(launch)? {
        return Err(wrong_device(format!(
            "this GPU ({}) has no room for its clusters of {} blocks; compile the model with \
             `--arch sm_80`, which takes none",
            gpu.name, launch.cluster
        )));
    }
    Ok(kernel)
}

/// PTX that claims no later version than the driver knows. NVRTC stamps it with its own version,
/// whatever instructions it holds, and a driver still refuses an instruction that it lacks.
fn for_driver(ptx: &str, driver: (u32, u32)) -> Cow<'_, str> {
    let known = match driver {
        (12, minor @ (..=5)) => (8, minor),
        (12, minor) => (8, minor - 1),
        (major, minor) => (major.saturating_sub(4), minor),
    };
    let restamped = || {
        let (before, rest) = ptx.split_once("\n.version ")?;
        let (version, after) = rest.split_once('\n')?;
        let (major, minor) = version.trim().split_once('.')?;
        let is_later = (major.parse::<u32>().ok()?, minor.parse::<u32>().ok()?) > known;
        is_later.then(|| format!("{before}\n.version {}.{}\n{after}", known.0, known.1))
    };
    restamped().map_or(ptx.into(), Cow::from)
}

#[cfg(test)]
mod tests {
    use super::Form::{Cubin, Ptx};
    use super::*;

    #[test]
    fn code_runs_where_cuda_says_that_it_does() {
        let code =
            |name, has_ptx, gpu| Vec::from_iter(forms(Target::parse(name).unwrap(), has_ptx, gpu));
        assert_eq!(code("sm_80", false, (8, 9)), [Cubin]);
        assert_eq!(code("sm_80", true, (8, 7)), [Cubin, Ptx]);
        assert_eq!(code("sm_89", true, (8, 6)), []);
        assert_eq!(code("sm_80", true, (12, 0)), [Ptx]);
        assert_eq!(code("sm_80", false, (9, 0)), []);
        assert_eq!(code("sm_90a", false, (9, 0)), [Cubin]);
        assert_eq!(code("sm_90a", true, (10, 0)), []);
    }

    #[test]
    fn ptx_claims_no_version_that_the_driver_lacks() {
        let stamped = |version: &str| format!("//\n.version {version}\n.target sm_80\n");
        let ptx = stamped("9.2");
        for (driver, version) in [
            ((13, 5), "9.2"),
            ((13, 0), "9.0"),
            ((12, 8), "8.7"),
            ((12, 6), "8.5"),
            ((12, 4), "8.4"),
        ] {
            assert_eq!(for_driver(&ptx, driver), stamped(version));
        }
    }
}

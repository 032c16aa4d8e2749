//! A plan's kernels and weights, loaded on a GPU.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};

use crate::code::{Code, Form};
use crate::cuda::{Buffer, Kernel};
use crate::format::Variant;
use crate::{Device, Error, Plan, Session, SessionOptions, Tensor};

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
    form: Form,
    pub constants: Buffer,
    /// The plan with the weights that are on the GPU now. Refits take turns by its lock.
    current: Mutex<Plan>,
    /// Launches share it, and a refit holds it alone while it writes.
    launching: RwLock<()>,
}

impl Engine {
    /// Loads the code in `plan` that best suits `device`, and the weights.
    pub fn new(plan: &Plan, device: Device) -> Result<Self, Error> {
        let Code { target, form, kernels } = Code::load(plan, &device)?;
        let all = 0..plan.variants().len();
        Ok(Self(Arc::new(Loaded {
            kernels,
            form,
            constants: Buffer::holding(device.context, plan.constants())?,
            variants: all.filter(|&index| plan.variants()[index].target == target).collect(),
            plan: plan.clone(),
            current: Mutex::new(plan.clone()),
            launching: RwLock::new(()),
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

    /// Replaces weights for all the engine's sessions, as [`Plan::refit`] does. If they are refused,
    /// nothing changes.
    ///
    /// It waits for all work in the GPU's context, and holds up launches while it writes, so a replay
    /// sees all of the old weights or all of the new. It cannot hold up a graph that the caller
    /// launches, and must not be called while a stream is being captured.
    pub fn refit(&self, weights: &[(&str, &Tensor)]) -> Result<(), Error> {
        let mut current = self.0.current.lock().unwrap_or_else(PoisonError::into_inner);
        let new = current.refit(weights)?;
        let _alone = self.0.launching.write().unwrap_or_else(PoisonError::into_inner);
        self.device().context.wait()?;
        self.0.constants.update(current.constants(), new.constants())?;
        *current = new;
        Ok(())
    }

    /// Its plan, with the weights of the last refit.
    pub fn plan(&self) -> Plan {
        self.0.current.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// While this is held, no refit writes.
    pub(crate) fn hold_weights(&self) -> RwLockReadGuard<'_, ()> {
        self.0.launching.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Which of the plan's targets was loaded, such as `sm_90a`.
    pub fn target(&self) -> &str {
        &self.member(0).target
    }

    /// What a user should know if the plan had no machine code for this GPU and driver, so that the
    /// driver has compiled its PTX.
    pub fn notice(&self) -> Option<String> {
        (self.0.form == Form::Ptx).then(|| {
            format!(
                "the plan has no machine code for this GPU ({}) and its driver, which has compiled \
                 the PTX for {}; a plan that is compiled on this machine loads sooner, and may run \
                 faster",
                self.device().name(),
                self.target()
            )
        })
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

//! Running one member of a shape family, on a GPU or on the interpreter.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use graphshot::{
    Device, DeviceTensor, Engine, Error, ErrorKind, Interpreter, Session, Tensor, TensorType,
};
use graphshot_ir::counts::Counts;
use graphshot_ir::{Graph, Port, with_element};
use graphshot_runtime::Decoder;
use graphshot_runtime::format::PORT_ALIGNMENT;
use pyo3::prelude::*;

use crate::compile::{Model, Plan};
use crate::error::{bad_input, from_compiler, from_interpreter, from_runtime};
use crate::foreign::{self, DeviceArray, HostBytes, Operand};

/// Until it is waited for, a session remembers each tensor that it was lent, and reports no fault.
const MOST_UNAWAITED: usize = 64;
const REMEMBERED_LOANS: usize = 4;

type Ports = Vec<(String, TensorType)>;
type Described<'a> = Vec<(&'a str, &'static str, &'a [usize])>;

#[derive(Clone)]
struct Member {
    inputs: Ports,
    outputs: Ports,
    /// How many of the last inputs are states, which a call updates in the caller's memory.
    lent_states: usize,
    /// Whether a kernel can meet bad data that the call at fault must wait for, and report.
    can_fail: bool,
    counts: Counts,
}

#[pyclass(frozen, module = "graphshot._native")]
pub struct Runner {
    family: Vec<Member>,
    states: Ports,
    backend: Arc<Backend>,
    /// Counts the calls that change the state, each of which ends a text under way.
    turns: AtomicU64,
}

/// Its lock is only taken with the GIL released.
enum Backend {
    Interpreter(Mutex<Interpreter>),
    Gpu { engine: Engine, ordinal: usize, turn: Box<Mutex<OnGpu>> },
}

struct OnGpu {
    session: Session,
    /// For each input and then each output, what it was lately lent, the latest first. Libraries
    /// reuse their memory, and the driver need not be asked about the same again.
    lately_lent: Vec<Vec<DeviceTensor>>,
    unawaited: usize,
}

#[pymethods]
impl Runner {
    #[staticmethod]
    fn interpreter(py: Python<'_>, model: &Model) -> PyResult<Self> {
        let interpreter = py.detach(|| Interpreter::new(&model.0)).map_err(from_compiler)?;
        let graphs = &interpreter.graphs;
        let typed = |graph: &Graph, ports: &[Port]| -> Ports {
            ports.iter().map(|port| (port.name.clone(), graph.ty(port.value).clone())).collect()
        };
        let member = |graph| Member {
            inputs: typed(graph, Graph::given_inputs(graph)),
            outputs: typed(graph, graph.taken_outputs()),
            lent_states: 0,
            can_fail: true,
            counts: graph.counts().clone(),
        };
        let (family, first) = (graphs.iter().map(member).collect(), &graphs[0]);
        let states = typed(first, &first.inputs()[first.plain_inputs().len()..]);
        let backend = Backend::Interpreter(Mutex::new(interpreter));
        Ok(Self::new(family, states, backend.into()))
    }

    #[staticmethod]
    fn gpu(py: Python<'_>, plan: &Plan, ordinal: usize) -> PyResult<Self> {
        let engine =
            py.detach(|| Engine::new(&plan.0, Device::new(ordinal)?)).map_err(from_runtime)?;
        if let Some(notice) = engine.notice() {
            py.import("warnings")?.call_method1("warn", (notice,))?;
        }
        py.detach(|| Self::load(&plan.0, engine, ordinal)).map_err(from_runtime)
    }

    /// One that keeps no state: each is a last input, which a call updates in place.
    /// It takes over this one's session, so this one must not be used again.
    fn with_lent_states(&self) -> Self {
        let family = self.family.iter().map(|member| Member {
            inputs: [&member.inputs[..], &self.states].concat(),
            lent_states: member.lent_states + self.states.len(),
            ..member.clone()
        });
        Self::new(family.collect(), Vec::new(), self.backend.clone())
    }

    /// Each member's inputs and outputs, as (name, type, shape).
    fn family(&self) -> Vec<(Described<'_>, Described<'_>)> {
        self.family.iter().map(|own| (describe(&own.inputs), describe(&own.outputs))).collect()
    }

    fn states(&self) -> Described<'_> {
        describe(&self.states)
    }

    fn get_state(&self, py: Python<'_>, index: usize, place: &Bound<'_, PyAny>) -> PyResult<()> {
        let (name, ty) = &self.states[index];
        let place = HostBytes::new(place, ty).map_err(bad_input)?;
        let state = py.detach(|| match &*self.backend {
            Backend::Interpreter(own) => Ok(lock(own).states[index].clone()),
            Backend::Gpu { turn, .. } => lock(turn).session.state(name),
        });
        place.fill(&state.map_err(from_runtime)?.to_bytes());
        Ok(())
    }

    fn set_state(&self, py: Python<'_>, index: usize, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let (name, ty) = &self.states[index];
        let value = owned(&HostBytes::new(value, ty).map_err(bad_input)?.as_tensor(ty));
        self.take_turn();
        py.detach(|| match &*self.backend {
            Backend::Interpreter(own) => {
                lock(own).states[index] = value;
                Ok(())
            }
            Backend::Gpu { turn, .. } => lock(turn).session.set_state(name, &value),
        })
        .map_err(from_runtime)
    }

    /// Waits for every call so far, and reports an overflow in any of them.
    fn wait(&self, py: Python<'_>) -> PyResult<()> {
        let Backend::Gpu { turn, .. } = &*self.backend else { return Ok(()) };
        py.detach(|| lock(turn).wait()).map_err(from_runtime)
    }

    /// GPU memory for one of a member's outputs.
    fn allocate(&self, py: Python<'_>, member: usize, output: usize) -> PyResult<DeviceArray> {
        let Backend::Gpu { engine, ordinal, .. } = &*self.backend else {
            return Err(bad_input("a session on the CPU takes no tensor that is on a GPU"));
        };
        let ty = self.family[member].outputs[output].1.clone();
        let tensor =
            py.detach(|| DeviceTensor::zeros(engine.device(), ty)).map_err(from_runtime)?;
        Ok(DeviceArray { tensor, ordinal: *ordinal })
    }

    /// The member that takes these inputs as they are: in place, in this GPU's memory.
    fn member_for(&self, inputs: Vec<Bound<'_, PyAny>>) -> Option<usize> {
        let Backend::Gpu { ordinal, .. } = *self.backend else { return None };
        let fits = |((_, ty), object): (&(String, TensorType), _)| {
            let operand = Operand::new(object, ty, Some(ordinal));
            matches!(operand, Ok(Operand::Lent(address)) if address.is_multiple_of(PORT_ALIGNMENT))
        };
        self.family.iter().position(|member| member.inputs.iter().zip(&inputs).all(fits))
    }

    /// Whether some sizes are known only at run time, so that a call needs `run_counted`.
    fn has_counts(&self) -> bool {
        self.family[0].counts.has_sizes
    }

    /// The member that takes inputs of these shapes.
    fn member_taking(&self, shapes: Vec<Vec<usize>>) -> PyResult<usize> {
        let given = Vec::from_iter(shapes.iter().map(Vec::as_slice));
        let takes =
            |member: &Member| member.counts.sizes(&declared(&member.inputs), &given).is_some();
        self.family.iter().position(takes).ok_or_else(|| {
            let counts = Counts::spanning(self.family.iter().map(|member| &member.counts));
            let mut wanted = Vec::from_iter(self.family.iter().map(|member| {
                let ports = declared(&member.inputs).into_iter();
                let ports = ports.map(|port| format!("{}: {}", port.0, counts.spell_input(port)));
                format!("({})", Vec::from_iter(ports).join(", "))
            }));
            wanted.dedup();
            let wanted = wanted.join(" or ");
            bad_input(format!(
                "the inputs have the shapes {shapes:?}, and the model takes {wanted}"
            ))
        })
    }

    /// Like `run`, for inputs of these shapes. The places for the outputs have their capacities.
    /// It waits, and returns the outputs' real shapes.
    fn run_counted(
        &self,
        py: Python<'_>,
        member: usize,
        shapes: Vec<Vec<usize>>,
        operands: Vec<Bound<'_, PyAny>>,
        stream: Option<usize>,
    ) -> PyResult<Vec<Vec<usize>>> {
        let mut own = self.family[member].clone();
        own.inputs.iter_mut().zip(shapes).for_each(|((_, ty), shape)| ty.shape = shape);
        self.call(py, (member, &own), operands, stream, false)
    }

    /// `operands` are the inputs, and then the places for the outputs. With a `stream`, the work goes
    /// on it, and with `may_return_early` it need not have ended by the return.
    fn run(
        &self,
        py: Python<'_>,
        member: usize,
        operands: Vec<Bound<'_, PyAny>>,
        stream: Option<usize>,
        may_return_early: bool,
    ) -> PyResult<()> {
        self.call(py, (member, &self.family[member]), operands, stream, may_return_early).map(drop)
    }
}

impl Runner {
    /// Returns the outputs' shapes, if they are counted.
    fn call(
        &self,
        py: Python<'_>,
        (member, own): (usize, &Member),
        operands: Vec<Bound<'_, PyAny>>,
        stream: Option<usize>,
        may_return_early: bool,
    ) -> PyResult<Vec<Vec<usize>>> {
        assert_eq!(operands.len(), own.inputs.len() + own.outputs.len());
        let ordinal = match *self.backend {
            Backend::Gpu { ordinal, .. } => Some(ordinal),
            Backend::Interpreter(_) => None,
        };
        let checked = own.ports().zip(&operands).map(|((name, ty), object)| {
            Operand::new(object, ty, ordinal).map_err(|why| bad_input(format!("`{name}` {why}")))
        });
        let checked: Vec<_> = checked.collect::<PyResult<_>>()?;
        self.take_turn();
        py.detach(|| match &*self.backend {
            Backend::Interpreter(interpreter) => {
                on_interpreter(&mut lock(interpreter), member, own, &checked)
            }
            Backend::Gpu { turn, .. } => {
                let mut gpu = lock(turn);
                gpu.bind(own, &checked)?;
                gpu.run(own, &checked, stream, may_return_early).map_err(from_runtime)?;
                let counted = own.outputs.iter().filter(|_| own.counts.has_sizes);
                let shapes =
                    counted.map(|(name, _)| gpu.session.output_shape(name).map(<[_]>::to_vec));
                shapes.collect::<Result<_, _>>().map_err(from_runtime)
            }
        })
    }

    fn new(family: Vec<Member>, states: Ports, backend: Arc<Backend>) -> Self {
        Self { family, states, backend, turns: AtomicU64::new(0) }
    }

    pub fn engine(&self) -> Option<&Engine> {
        let Backend::Gpu { engine, .. } = &*self.backend else { return None };
        Some(engine)
    }

    /// Has the interpreter go on with this model, which differs from its own in its weights alone.
    pub fn interpret(&self, model: &graphshot::Model) -> Result<(), graphshot::CompileError> {
        if let Backend::Interpreter(own) = &*self.backend {
            lock(own).graphs = model.rounded()?;
        }
        Ok(())
    }

    pub fn take_turn(&self) -> u64 {
        self.turns.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Has `work` go on with a text, unless the turn in which that began is over.
    pub fn decode<T>(
        &self,
        turn: u64,
        work: impl FnOnce(&mut dyn Decoder) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let checked = |decoder: &mut dyn Decoder| match self.turns.load(Ordering::Relaxed) == turn {
            true => work(decoder),
            false => {
                Err(Error::new(ErrorKind::BadCall, "a later call on the session ended this text"))
            }
        };
        match &*self.backend {
            Backend::Interpreter(own) => checked(&mut *lock(own)),
            Backend::Gpu { turn, .. } => checked(&mut lock(turn).session),
        }
    }

    fn load(plan: &graphshot::Plan, engine: Engine, ordinal: usize) -> Result<Self, Error> {
        let variants = plan.variants().iter().filter(|variant| variant.target == engine.target());
        let family = variants.map(|variant| {
            let [inputs, outputs] =
                [variant.given_inputs(), variant.taken_outputs()].map(|ports| {
                    ports.iter().map(|port| (port.name.clone(), port.ty.clone())).collect()
                });
            let (can_fail, counts) = (variant.checks_data(), variant.counts.clone());
            Member { inputs, outputs, lent_states: 0, can_fail, counts }
        });
        let states: Ports = plan.states().map(|(name, ty)| (name.into(), ty.clone())).collect();
        let lately_lent =
            vec![Vec::new(); plan.inputs().len() + states.len() + plan.outputs().len()];
        let gpu = OnGpu { session: engine.session()?, lately_lent, unawaited: 0 };
        let backend =
            Backend::Gpu { engine: engine.clone(), ordinal, turn: Box::new(Mutex::new(gpu)) };
        Ok(Self::new(family.collect(), states, backend.into()))
    }
}

impl Member {
    fn ports(&self) -> impl Iterator<Item = &(String, TensorType)> {
        self.inputs.iter().chain(&self.outputs)
    }

    /// Where the lent states are among the ports.
    fn state_places(&self) -> Range<usize> {
        self.inputs.len() - self.lent_states..self.inputs.len()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn declared(ports: &Ports) -> Vec<(&str, &TensorType)> {
    ports.iter().map(|(name, ty)| (&**name, ty)).collect()
}

fn describe(ports: &Ports) -> Described<'_> {
    ports.iter().map(|(name, ty)| (&**name, ty.dtype.name(), &*ty.shape)).collect()
}

/// A copy that is no view of a caller's array.
fn owned(tensor: &Tensor) -> Tensor {
    Tensor::from_bytes(tensor.ty().clone(), tensor.to_bytes().to_vec()).expect("the size fits")
}

fn on_interpreter(
    interpreter: &mut Interpreter,
    number: usize,
    member: &Member,
    operands: &[Operand],
) -> PyResult<Vec<Vec<usize>>> {
    let on_host = operands.iter().map(|operand| match operand {
        Operand::Host(bytes) => Ok(bytes),
        _ => Err(bad_input("a session on the CPU takes no tensor that is on a GPU")),
    });
    let on_host: Vec<_> = on_host.collect::<PyResult<_>>()?;
    let (inputs, outputs) = on_host.split_at(member.inputs.len());
    let inputs = inputs.iter().zip(&member.inputs).map(|(bytes, (_, ty))| bytes.as_tensor(ty));
    let (mut inputs, lent) = (Vec::from_iter(inputs), member.state_places());
    if !lent.is_empty() {
        interpreter.states = inputs.drain(lent.clone()).map(|state| owned(&state)).collect();
    }
    let results = interpreter.run(number, inputs).map_err(from_interpreter)?;
    interpreter.states.iter_mut().for_each(|state| *state = owned(state));
    outputs.iter().zip(&results).for_each(|(place, result)| place.fill(&result.to_bytes()));
    on_host[lent]
        .iter()
        .zip(&interpreter.states)
        .for_each(|(place, state)| place.fill(&state.to_bytes()));
    Ok(results.iter().map(|result| result.shape().into()).collect())
}

fn recall<'a>(
    lately: &'a mut Vec<DeviceTensor>,
    device: &Device,
    address: u64,
    ty: &TensorType,
) -> Result<&'a DeviceTensor, Error> {
    match lately.iter().position(|tensor| tensor.address() == address && tensor.ty() == ty) {
        Some(place) => lately[..=place].rotate_right(1),
        None => {
            lately.insert(0, foreign::borrow(device, address, ty)?);
            lately.truncate(REMEMBERED_LOANS);
        }
    }
    Ok(&lately[0])
}

impl OnGpu {
    fn wait(&mut self) -> Result<(), Error> {
        self.unawaited = 0;
        self.session.wait()
    }

    fn bind(&mut self, member: &Member, operands: &[Operand]) -> PyResult<()> {
        for (place, ((name, ty), operand)) in member.ports().zip(operands).enumerate() {
            let (session, lately) = (&mut self.session, &mut self.lately_lent[place]);
            let is_input = place < member.inputs.len();
            let is_state = member.state_places().contains(&place);
            let tensor = match operand {
                Operand::Host(bytes) if is_state => {
                    &DeviceTensor::from_host(session.device(), &bytes.as_tensor(ty))
                        .map_err(from_runtime)?
                }
                Operand::Host(bytes) => {
                    match is_input {
                        true => session.set_tensor(name, &bytes.as_tensor(ty)),
                        false => session.unbind_output(name),
                    }
                    .map_err(from_runtime)?;
                    continue;
                }
                Operand::Own(tensor) => tensor,
                &Operand::Lent(address) => recall(lately, session.device(), address, ty)
                    .map_err(|error| bad_input(format!("`{name}`: {error}")))?,
            };
            match is_input {
                true if is_state => session.bind_state(name, tensor),
                true => session.bind_input(name, tensor),
                false => session.bind_output(name, tensor),
            }
            .map_err(from_runtime)?;
        }
        Ok(())
    }

    fn run(
        &mut self,
        member: &Member,
        operands: &[Operand],
        stream: Option<usize>,
        may_return_early: bool,
    ) -> Result<(), Error> {
        match stream {
            Some(stream) => foreign::launch_on(&mut self.session, stream)?,
            None => self.session.launch()?,
        }
        let outputs = &operands[member.inputs.len()..];
        let written = &operands[member.state_places().start..];
        let stay_on_gpu = written.iter().all(|operand| matches!(operand, Operand::Lent(_)));
        self.unawaited += 1;
        if may_return_early && stay_on_gpu && !member.can_fail && self.unawaited < MOST_UNAWAITED {
            return Ok(());
        }
        self.wait()?;
        for ((name, ty), output) in member.outputs.iter().zip(outputs) {
            if let Operand::Host(place) = output {
                with_element!(ty.dtype, T => {
                    place.fill(bytemuck::cast_slice(self.session.output::<T>(name)?));
                });
            }
        }
        for at in member.state_places() {
            if let Operand::Host(place) = &operands[at] {
                place.fill(&self.session.state(&member.inputs[at].0)?.to_bytes());
            }
        }
        Ok(())
    }
}

//! The flag `--device`.

use std::str::FromStr;

use graphshot::{CompileError, Device, Engine, Gpu, Plan};

use crate::failure::{Failure, Outcome, refuse};
use crate::print::notice;

#[derive(clap::Args)]
pub struct DeviceFlag {
    /// auto, cpu (the interpreter) or cuda:N
    #[arg(long, default_value = "auto")]
    device: Choice,
}

#[derive(Clone, Copy)]
enum Choice {
    Auto,
    Cpu,
    Cuda(usize),
}

impl FromStr for Choice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            _ => {
                let ordinal = text.strip_prefix("cuda:").and_then(|number| number.parse().ok());
                ordinal.map(Self::Cuda).ok_or("write auto, cpu or cuda:N, such as cuda:0")
            }
        }
    }
}

impl DeviceFlag {
    /// The chosen GPU, if it is there and new enough.
    pub fn card(&self) -> Option<Gpu> {
        card_of(self.ordinal()?)
    }

    /// The GPU, or `None` for the interpreter.
    pub fn gpu_or_interpreter(&self) -> Outcome<Option<Device>> {
        match (self.device, self.ordinal().map(open).transpose()) {
            (Choice::Auto, Err(error)) => {
                notice!("note: running on the CPU's interpreter, since {error}");
                Ok(None)
            }
            (_, device) => Ok(device?),
        }
    }

    /// The GPU, for work that the interpreter cannot do. `need` says what that is.
    pub fn gpu(&self, need: &str) -> Outcome<Device> {
        let Some(ordinal) = self.ordinal() else { refuse!("--device cpu: {need}") };
        open(ordinal).map_err(|error| Failure::Machine(format!("{error}\n{need}")))
    }

    fn ordinal(&self) -> Option<usize> {
        match self.device {
            Choice::Auto => Some(0),
            Choice::Cpu => None,
            Choice::Cuda(ordinal) => Some(ordinal),
        }
    }
}

fn open(ordinal: usize) -> Result<Device, CompileError> {
    let device = Device::new(ordinal)?;
    Gpu::of(&device).map(|_| device)
}

/// It does not open the GPU.
pub fn card_of(ordinal: usize) -> Option<Gpu> {
    Gpu::described(Device::list().ok()?.get(ordinal)?).ok()
}

/// Loads a plan, and says if the driver had to compile it.
pub fn engine(plan: &Plan, gpu: Device) -> Outcome<Engine> {
    let engine = Engine::new(plan, gpu)?;
    engine.notice().inspect(|what| notice!("note: {what}"));
    Ok(engine)
}

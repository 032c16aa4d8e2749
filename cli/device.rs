//! The flag `--device`.

use std::str::FromStr;

use graphshot::{Arch, Device};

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
    /// The architecture of the chosen GPU, if it is there.
    pub fn arch(&self) -> Option<Arch> {
        arch_of(self.ordinal()?)
    }

    /// The GPU, or `None` for the interpreter.
    pub fn gpu_or_interpreter(&self) -> Outcome<Option<Device>> {
        match (self.device, self.ordinal().map(Device::new).transpose()) {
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
        Device::new(ordinal).map_err(|error| Failure::Machine(format!("{error}\n{need}")))
    }

    fn ordinal(&self) -> Option<usize> {
        match self.device {
            Choice::Auto => Some(0),
            Choice::Cpu => None,
            Choice::Cuda(ordinal) => Some(ordinal),
        }
    }
}

/// It does not open the GPU.
pub fn arch_of(ordinal: usize) -> Option<Arch> {
    let (major, minor) = Device::list().ok()?.get(ordinal)?.capability;
    Arch::for_capability(major, minor)
}

//! The parts of a kernel's text, which are kept so that kernels can be changed and joined.

use super::kernel::Launch;
use super::{DEVICE_PRELUDE, MATH_PRELUDE};

/// The statement with which a kernel waits, as it stands in the kernel's own scope.
pub const WAIT: &str = "  wait_for_earlier_kernels();\n";

#[derive(Clone, Default)]
pub struct Parts {
    /// Definitions that the body needs, besides the preludes.
    pub support: String,
    /// Comment lines, to go above the kernel.
    pub note: String,
    /// Each parameter's type and name.
    pub parameters: Vec<(String, String)>,
    /// It may use `block` and `thread`.
    pub body: String,
}

impl Parts {
    pub fn text(&self, entry: &str, launch: &Launch) -> String {
        let Self { support, note, .. } = self;
        let mut text = format!("{DEVICE_PRELUDE}\n{MATH_PRELUDE}\n{support}\n{note}");
        let Launch { threads, resident, .. } = *launch;
        let resident = if resident > 0 { format!(", {resident}") } else { String::new() };
        text += &format!("extern \"C\" __global__ void __launch_bounds__({threads}{resident})");
        if launch.cluster > 1 {
            text += &format!(" __cluster_dims__({}, 1, 1)", launch.cluster);
        }
        text + "\n" + &self.definition(entry, "blockIdx.x")
    }

    /// A function's name, parameters and body.
    pub fn definition(&self, name: &str, block: &str) -> String {
        let parameters = self.parameters.iter().map(|(ty, name)| format!("{ty} {name}"));
        let (parameters, body) = (Vec::from_iter(parameters).join(", "), &self.body);
        let place = format!("[[maybe_unused]] const int block = {block}, thread = threadIdx.x;");
        format!("{name}({parameters}) {{\n  {place}\n{body}}}\n")
    }
}

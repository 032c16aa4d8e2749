//! The flags of every verb that runs a model.

use crate::device::DeviceFlag;
use crate::inputs::InputFlags;
use crate::source::ModelFlags;

// It goes last among a verb's flags, since its headings in the help take all that follows.
#[derive(clap::Args)]
pub struct RunFlags {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub device: DeviceFlag,
    #[command(flatten)]
    pub inputs: InputFlags,
    #[command(flatten)]
    pub model: ModelFlags,
}

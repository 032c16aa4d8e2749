//! The command, as a user meets it on a machine with no GPU. Some of these tests need NVRTC.

mod calibrating;
mod compiling;
mod desk;
mod detectors;
mod disks;
mod estimates;
mod limits;
mod names;
mod quantizing;
mod running;
mod saved;
mod usage;

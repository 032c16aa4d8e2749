//! The command, as a user meets it on a machine with no GPU. Some of these tests need NVRTC.

mod calibrating;
mod cards;
mod compiling;
mod desk;
mod detectors;
mod disks;
#[path = "../support/driver/mod.rs"]
mod driver;
mod estimates;
mod kernels;
mod limits;
mod names;
mod quantizing;
mod running;
mod saved;
mod usage;

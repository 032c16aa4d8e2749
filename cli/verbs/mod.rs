//! One module for each verb, with its `Arguments` and its `main`.

pub mod bench;
pub mod compile;
pub mod completions;
pub mod doctor;
pub mod inspect;
pub mod profile;
pub mod report;
pub mod run;
pub mod setup;
pub mod verify;

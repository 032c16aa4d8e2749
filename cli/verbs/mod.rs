//! One module for each verb, with its `main` and any flags of its own.

pub mod bench;
pub mod compile;
pub mod completions;
pub mod doctor;
pub mod generate;
pub mod inspect;
pub mod profile;
pub mod refit;
pub mod report;
pub mod run;
pub mod setup;
pub mod verify;

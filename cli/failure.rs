//! Why a verb failed, which decides the exit status.

use graphshot_compiler::nvrtc::NvrtcError;
use graphshot_ir::files::FileError;
use graphshot_ir::interpret::RunError;

#[derive(Debug)]
pub enum Failure {
    Difference(String),
    BadInput(String),
    Machine(String),
}

pub type Outcome<T = ()> = Result<T, Failure>;

/// Returns a [`Failure::BadInput`].
macro_rules! refuse {
    ($($message:tt)+) => {
        return Err($crate::failure::Failure::BadInput(format!($($message)+)))
    };
}
pub(crate) use refuse;

impl Failure {
    fn new(machine_is_at_fault: bool, error: impl ToString) -> Self {
        let message = error.to_string();
        if machine_is_at_fault { Self::Machine(message) } else { Self::BadInput(message) }
    }
}

impl From<graphshot::Error> for Failure {
    fn from(error: graphshot::Error) -> Self {
        Self::new(error.is_machine_fault(), error)
    }
}

impl From<graphshot::CompileError> for Failure {
    fn from(error: graphshot::CompileError) -> Self {
        Self::new(error.is_environment(), error)
    }
}

impl From<NvrtcError> for Failure {
    fn from(error: NvrtcError) -> Self {
        Self::new(error.is_environment(), error)
    }
}

impl From<RunError> for Failure {
    fn from(error: RunError) -> Self {
        Self::new(matches!(error, RunError::Memory { .. }), error)
    }
}

impl From<FileError> for Failure {
    fn from(error: FileError) -> Self {
        Self::new(false, error)
    }
}

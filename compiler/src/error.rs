//! The compiler's error.

use std::fmt::Display;

/// Why a model could not be compiled. Its text says what to do.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    environment: bool,
}

impl Error {
    pub(crate) fn input(message: impl Display) -> Self {
        Self::new(message, false)
    }

    pub(crate) fn new(message: impl Display, environment: bool) -> Self {
        Self { message: message.to_string(), environment }
    }

    /// Whether the machine lacks something. If not, the fault is in the model or the options.
    pub fn is_environment(&self) -> bool {
        self.environment
    }
}

impl From<graphshot_runtime::Error> for Error {
    fn from(error: graphshot_runtime::Error) -> Self {
        use graphshot_runtime::ErrorKind::{BadCall, BadData, BadPlan};
        let environment = !matches!(error.kind(), BadCall | BadData | BadPlan);
        Self { message: error.to_string(), environment }
    }
}

//! The runtime's one error type.

/// What went wrong, in a message that says what to do about it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be read or written.
    Io,
    /// The plan is damaged, is of another format version, or fails validation.
    BadPlan,
    /// A wrong name, type or shape, or a call out of order. The session is as it was.
    BadCall,
    /// A kernel met data that it cannot use, such as an index out of range. The session goes on.
    BadData,
    /// There is no driver, too old a driver, or no such GPU.
    NoDevice,
    /// The plan has no code that this GPU can run.
    WrongDevice,
    OutOfMemory,
    /// A kernel has faulted. Every later call in this process fails the same way.
    Fatal,
    /// The driver failed in some other way.
    Cuda,
}

impl Error {
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn bad_call(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadCall, message)
    }

    /// Says what was being done when it happened.
    pub(crate) fn within(self, context: &str) -> Self {
        Self::new(self.kind, format!("{context}: {}", self.message))
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the machine lacks something, as opposed to the caller's input being at fault.
    pub fn is_machine_fault(&self) -> bool {
        use ErrorKind::*;
        matches!(self.kind, NoDevice | WrongDevice | OutOfMemory | Fatal | Cuda)
    }
}

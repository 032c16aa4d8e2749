//! Error codes and messages, and the guard that every fallible function runs under.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{self, AssertUnwindSafe};

use graphshot_runtime::{Error, ErrorKind};

/// How a call ended. After any but `GRAPHSHOT_STATUS_OK`, `graphshot_last_error` says more.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Ok = 0,
    /// A file could not be read.
    Io = 1,
    /// The plan is damaged, or is of another format version.
    BadPlan = 2,
    /// A null pointer, a wrong name, size or address, or a call out of order.
    BadCall = 3,
    /// A kernel met data that it cannot use, such as an index out of range. The session goes on.
    BadData = 4,
    /// There is no driver, too old a driver, or no such GPU.
    NoDevice = 5,
    /// The plan has no code that this GPU can run.
    WrongDevice = 6,
    OutOfMemory = 7,
    /// A kernel has faulted. Every later call in this process fails the same way.
    Fatal = 8,
    /// The driver failed in some other way.
    Cuda = 9,
    /// A bug in graphshot. Free the session that met it.
    Internal = 10,
}

pub(crate) struct Failure(pub Status, pub String);

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

pub(crate) fn bad_call(message: String) -> Failure {
    Failure(Status::BadCall, message)
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Io => Status::Io,
            ErrorKind::BadPlan => Status::BadPlan,
            ErrorKind::BadCall => Status::BadCall,
            ErrorKind::BadData => Status::BadData,
            ErrorKind::NoDevice => Status::NoDevice,
            ErrorKind::WrongDevice => Status::WrongDevice,
            ErrorKind::OutOfMemory => Status::OutOfMemory,
            ErrorKind::Fatal => Status::Fatal,
            _ => Status::Cuda,
        };
        Self(status, error.to_string())
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Turns a failure or a panic into a status and a message.
pub(crate) fn guard(call: impl FnOnce() -> Outcome) -> Status {
    let outcome = panic::catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Err(Failure(Status::Internal, format!("a bug in graphshot: {text}")))
    });
    let Err(Failure(status, message)) = outcome else { return Status::Ok };
    let message = CString::new(message.replace('\0', "\\0")).unwrap_or_default();
    // A destructor of the host's may call after the thread's storage has gone.
    let _ = LAST_ERROR.try_with(|last| last.replace(message));
    status
}

/// The message of this thread's last failure, or an empty string. It lasts until the next failure.
#[unsafe(no_mangle)]
pub extern "C" fn graphshot_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn graphshot_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        assert_eq!(guard(|| panic!("index {}", 7)), Status::Internal);
        assert_eq!(LAST_ERROR.take().to_str(), Ok("a bug in graphshot: index 7"));
    }
}

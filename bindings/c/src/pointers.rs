//! The caller's pointers. Each must be null, which is refused, or valid for its type.

use std::ffi::{CStr, c_char};
use std::ptr;

use crate::status::{Failure, Outcome, Status, bad_call, guard};

fn null(parameter: &str) -> Failure {
    bad_call(format!("`{parameter}` is null"))
}

pub unsafe fn object<'a, T>(pointer: *const T, parameter: &str) -> Outcome<&'a T> {
    // SAFETY: the module's contract.
    unsafe { pointer.as_ref() }.ok_or_else(|| null(parameter))
}

pub unsafe fn text<'a>(pointer: *const c_char, parameter: &str) -> Outcome<&'a CStr> {
    // SAFETY: the module's contract.
    unsafe { object(pointer, parameter).map(|_| CStr::from_ptr(pointer)) }
}

pub unsafe fn elements<'a, T>(
    pointer: *const T,
    count: usize,
    parameter: &str,
) -> Outcome<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if pointer.is_null() => Err(null(parameter)),
        // SAFETY: the module's contract.
        _ => Ok(unsafe { std::slice::from_raw_parts(pointer, count) }),
    }
}

pub unsafe fn write_all<T: Copy>(pointer: *mut T, values: &[T], parameter: &str) -> Outcome {
    match values.len() {
        0 => {}
        _ if pointer.is_null() => return Err(null(parameter)),
        // SAFETY: the module's contract.
        count => unsafe { ptr::copy(values.as_ptr(), pointer, count) },
    }
    Ok(())
}

/// Leaves a new object in `place`, or null if there is a failure.
pub unsafe fn create<T>(
    place: *mut *mut T,
    parameter: &str,
    make: impl FnOnce() -> Outcome<T>,
) -> Status {
    // SAFETY: the module's contract.
    guard(|| unsafe {
        write_all(place, &[ptr::null_mut()], parameter)?;
        write_all(place, &[Box::into_raw(Box::new(make()?))], parameter)
    })
}

/// It must be null, or come from [`create`].
pub unsafe fn free<T>(pointer: *mut T) {
    guard(|| {
        // SAFETY: the caller's promise.
        drop((!pointer.is_null()).then(|| unsafe { Box::from_raw(pointer) }));
        Ok(())
    });
}

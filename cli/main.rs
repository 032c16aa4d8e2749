//! The `graphshot` command. Its code is in the library, so that the Python package can run it too.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Write};
use std::process::ExitCode;

fn main() -> ExitCode {
    ExitCode::from(graphshot::command(std::env::args_os()))
}

/// Where Rust would abort for lack of memory, this gives a message and the status for it.
struct ExitWhenFull;

#[global_allocator]
static ALLOCATOR: ExitWhenFull = ExitWhenFull;

// SAFETY: each call goes to the system's allocator as it is, and returns what that returns.
unsafe impl GlobalAlloc for ExitWhenFull {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` needs.
        granted(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        granted(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: as above.
        granted(unsafe { System.realloc(block, layout, bytes) }, bytes)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

unsafe extern "C" {
    /// It runs no exit handlers, which might allocate.
    safe fn _exit(status: i32) -> !;
}

fn granted(block: *mut u8, bytes: usize) -> *mut u8 {
    if block.is_null() {
        let _ = writeln!(io::stderr(), "error: this machine cannot spare {bytes} bytes of memory");
        _exit(3);
    }
    block
}

//! Device memory, and the page-locked host memory that transfers go through.

use std::ffi::c_void;
use std::slice;

use cudarc::driver::sys;

use super::context::Owned;
use super::{Context, Queue, Result, Stream, call, check_alive, status, written};
use crate::Error;

/// Device memory, aligned to 256 bytes. Even an empty buffer has an address.
pub struct Buffer {
    memory: Owned<sys::CUdeviceptr>,
    bytes: usize,
}

// SAFETY: it is only an address, and the driver's calls on it are thread-safe.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub fn new(context: Context, bytes: usize) -> Result<Self> {
        // SAFETY: the two functions are a pair.
        let memory = unsafe {
            Owned::new(
                context,
                |to| call!(cuMemAlloc_v2(to, bytes.max(1))),
                |raw| status!(cuMemFree_v2(raw)),
            )
        };
        Ok(Self { memory: memory.map_err(cannot_allocate(bytes, "GPU"))?, bytes })
    }

    pub fn holding(context: Context, contents: &[u8]) -> Result<Self> {
        let buffer = Self::new(context, contents.len())?;
        buffer.write(contents).map(|()| buffer)
    }

    /// # Safety
    /// The memory must stay allocated while it is used through the result.
    pub unsafe fn borrowed(context: Context, address: u64, bytes: usize) -> Self {
        Self { memory: Owned::borrowed(context, address), bytes }
    }

    pub fn context(&self) -> Context {
        self.memory.context
    }

    pub fn write(&self, contents: &[u8]) -> Result {
        self.write_on(&Stream::new(self.context())?, contents)
    }

    /// Writes the stretch in which `new` differs from `old`, which is what the buffer holds.
    pub fn update(&self, old: &[u8], new: &[u8]) -> Result {
        const PAGE: usize = 4096;
        assert!(new.len() <= self.bytes);
        let differing = || old.chunks(PAGE).zip(new.chunks(PAGE)).map(|(old, new)| old != new);
        let Some(first) = differing().position(|differs| differs) else { return Ok(()) };
        let last = differing().rposition(|differs| differs).unwrap_or(first);
        let part = &new[first * PAGE..new.len().min((last + 1) * PAGE)];
        let address = self.address() + (first * PAGE) as u64;
        // SAFETY: the part lies within this buffer, which outlives it.
        unsafe { Self::borrowed(self.context(), address, part.len()) }.write(part)
    }

    /// Follows the stream's work, and waits.
    pub fn write_on(&self, stream: &Stream, contents: &[u8]) -> Result {
        // SAFETY: the contents are borrowed until the stream is idle.
        unsafe { self.start_upload(stream, contents) }?;
        stream.wait()
    }

    pub fn address(&self) -> u64 {
        self.memory.raw
    }

    pub fn fill(&self, stream: &Stream, byte: u8) -> Result {
        let (to, bytes) = (self.address(), self.bytes);
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: that is the allocation's size.
        stream.with(|stream| unsafe { call!(cuMemsetD8Async(to, byte, bytes, stream.0)) })
    }

    pub fn read(&self, stream: &Stream, bytes: usize) -> Result<Vec<u8>> {
        let mut contents = vec![0; bytes];
        // SAFETY: the vector is left alone until the stream is idle.
        unsafe { self.start_download(stream, contents.as_mut_ptr().cast(), bytes) }?;
        stream.wait()?;
        Ok(contents)
    }

    /// # Safety
    /// `from` must stay as it is until the stream is idle.
    unsafe fn start_upload(&self, stream: &Stream, from: &[u8]) -> Result {
        assert!(from.len() <= self.bytes);
        let (to, bytes, from) = (self.address(), from.len(), from.as_ptr().cast());
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the size was checked, and the rest is the caller's promise.
        stream.with(|stream| unsafe { call!(cuMemcpyHtoDAsync_v2(to, from, bytes, stream.0)) })
    }

    /// # Safety
    /// `to` must have room, and be left alone until the stream is idle.
    unsafe fn start_download(&self, stream: &Stream, to: *mut c_void, bytes: usize) -> Result {
        assert!(bytes <= self.bytes);
        if bytes == 0 {
            return Ok(());
        }
        let from = self.address();
        // SAFETY: the size was checked, and the rest is the caller's promise.
        stream.with(|stream| unsafe { call!(cuMemcpyDtoHAsync_v2(to, from, bytes, stream.0)) })
    }
}

fn cannot_allocate(bytes: usize, place: &str) -> impl FnOnce(Error) -> Error {
    move |error| error.within(&format!("cannot allocate {bytes} bytes of {place} memory"))
}

/// Zeroed, page-locked host memory.
fn pinned(context: Context, bytes: usize, flags: u32) -> Result<Owned<*mut c_void>> {
    // SAFETY: the two functions are a pair.
    let memory = unsafe {
        Owned::new(
            context,
            |to| call!(cuMemHostAlloc(to, bytes.max(1), flags)),
            |raw| status!(cuMemFreeHost(raw)),
        )
    };
    let memory = memory.map_err(cannot_allocate(bytes, "page-locked host"))?;
    // SAFETY: it has at least that size.
    unsafe { memory.raw.cast::<u8>().write_bytes(0, bytes) };
    Ok(memory)
}

/// A device buffer with a twin on the host. It must be used with one stream only.
pub struct Staged {
    pub device: Buffer,
    host: Owned<*mut c_void>,
    /// The stream's count of waits when a transfer last began. While that stands, it may be going on.
    busy_at: Option<u64>,
}

impl Staged {
    pub fn new(context: Context, bytes: usize) -> Result<Self> {
        let device = Buffer::new(context, bytes)?;
        Ok(Self { device, host: pinned(context, bytes, 0)?, busy_at: None })
    }

    pub fn host_address(&self) -> u64 {
        self.host.raw as u64
    }

    /// Notes that work which uses the host's twin is about to join the stream.
    pub fn mark_busy(&mut self, stream: &Stream) {
        self.busy_at = Some(stream.waits.get());
    }

    /// Starts moving the first `bytes` to the device.
    pub fn upload(&mut self, stream: &Stream, bytes: usize) -> Result {
        assert!(bytes <= self.device.bytes);
        self.mark_busy(stream);
        // SAFETY: the size was checked, and `busy_at` guards the next use.
        unsafe {
            self.device.start_upload(stream, slice::from_raw_parts(self.host.raw.cast(), bytes))
        }
    }

    /// Starts moving the first `bytes` to the host.
    pub fn download(&mut self, stream: &Stream, bytes: usize) -> Result {
        self.mark_busy(stream);
        // SAFETY: the twins have one size, and `busy_at` guards the next use.
        unsafe { self.device.start_download(stream, self.host.raw, bytes) }
    }

    /// The host's twin, once any transfer has ended.
    pub fn host(&self, stream: &Stream) -> Result<&[u8]> {
        self.settle(stream)?;
        // SAFETY: it is initialised, no transfer is going on, and starting one takes `&mut self`.
        Ok(unsafe { slice::from_raw_parts(self.host.raw.cast(), self.device.bytes) })
    }

    pub fn host_mut(&mut self, stream: &Stream) -> Result<&mut [u8]> {
        self.settle(stream)?;
        // SAFETY: as for `host`.
        Ok(unsafe { slice::from_raw_parts_mut(self.host.raw.cast(), self.device.bytes) })
    }

    fn settle(&self, stream: &Stream) -> Result {
        if self.busy_at == Some(stream.waits.get()) { stream.wait() } else { check_alive() }
    }
}

/// A word of host memory that kernels can write, so that reading it costs no transfer.
pub struct HostWord {
    host: Owned<*mut c_void>,
    pub address: u64,
}

impl HostWord {
    pub fn new(context: Context) -> Result<Self> {
        let host = pinned(context, size_of::<u32>(), sys::CU_MEMHOSTALLOC_DEVICEMAP)?;
        // SAFETY: the memory is mapped.
        let address = context.enter(|| unsafe {
            written(|to| call!(cuMemHostGetDevicePointer_v2(to, host.raw, 0)))
        })?;
        Ok(Self { host, address })
    }

    /// Waits for the queue, whose kernels alone write the word, and reads it.
    pub(super) fn read(&self, queue: Queue) -> Result<u32> {
        queue.synchronize()?;
        // SAFETY: it is an aligned word, and no kernel that knows of it is running.
        Ok(unsafe { self.host.raw.cast::<u32>().read_volatile() })
    }

    /// Waits for the stream, then reads the word and clears it.
    pub fn take(&mut self, stream: &Stream) -> Result<u32> {
        stream.wait()?;
        let word = self.host.raw.cast::<u32>();
        // SAFETY: it is an aligned word, and no kernel that knows of it is running.
        unsafe {
            let status = word.read_volatile();
            word.write_volatile(0);
            Ok(status)
        }
    }
}

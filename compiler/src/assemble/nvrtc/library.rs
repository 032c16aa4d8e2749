//! The calls into libnvrtc. It is opened by its full path, so that no other copy is picked up.

use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::{fs, ptr};

use libloading::Library;

/// The major versions that will do, the preferred first.
pub const MAJORS: [u32; 2] = [13, 12];
/// It brought `--minimal`, and loops in graphs.
const OLDEST: (u32, u32) = (12, 4);

pub fn file_in(folder: &Path, major: u32) -> PathBuf {
    folder.join(format!("libnvrtc.so.{major}"))
}

type Program = *mut c_void;
type Strings = *const *const c_char;
/// A pair of functions that give the size of one of a program's results, and then its bytes.
type Getter = (
    unsafe extern "C" fn(Program, *mut usize) -> c_int,
    unsafe extern "C" fn(Program, *mut c_char) -> c_int,
);
type Create = unsafe extern "C" fn(
    *mut Program,
    *const c_char,
    *const c_char,
    c_int,
    Strings,
    Strings,
) -> c_int;

pub struct Nvrtc {
    pub folder: PathBuf,
    pub version: (u32, u32),
    /// Tells builds apart. The version alone has no patch level.
    pub identity: String,
    create: Create,
    compile: unsafe extern "C" fn(Program, c_int, Strings) -> c_int,
    destroy: unsafe extern "C" fn(*mut Program) -> c_int,
    log: Getter,
    ptx: Getter,
    cubin: Getter,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Compiled {
    pub cubin: Vec<u8>,
    pub ptx: String,
    pub log: String,
}

impl Nvrtc {
    pub fn open(folder: &Path, major: u32) -> Result<Self, String> {
        let (path, builtins) = (file_in(folder, major), format!("libnvrtc-builtins.so.{major}"));
        let unreadable = |error| format!("{} cannot be read: {error}", path.display());
        let bytes = fs::metadata(&path).map_err(unreadable)?.len();
        // NVRTC asks for its built-ins by name alone, which finds them only if they are loaded.
        for entry in fs::read_dir(folder).map_err(unreadable)?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(&builtins) {
                load(&entry.path())?;
            }
        }
        let library = load(&path)?;

        macro_rules! function {
            ($name:literal) => {
                // SAFETY: each use has the signature in nvrtc.h, and the library is never unloaded.
                *unsafe { library.get($name) }
                    .map_err(|_| format!("{} has no {}", path.display(), $name))?
            };
        }
        let get_version: unsafe extern "C" fn(&mut c_int, &mut c_int) -> c_int =
            function!("nvrtcVersion");
        let mut version = (0, 0);
        // SAFETY: it only writes the two numbers.
        unsafe { get_version(&mut version.0, &mut version.1) };
        let version = (version.0 as u32, version.1 as u32);
        if version.0 != major || version < OLDEST {
            return Err(format!("{} is NVRTC {}.{}", path.display(), version.0, version.1));
        }
        Ok(Self {
            folder: folder.into(),
            version,
            identity: format!("{major}.{} {bytes}", version.1),
            create: function!("nvrtcCreateProgram"),
            compile: function!("nvrtcCompileProgram"),
            destroy: function!("nvrtcDestroyProgram"),
            log: (function!("nvrtcGetProgramLogSize"), function!("nvrtcGetProgramLog")),
            ptx: (function!("nvrtcGetPTXSize"), function!("nvrtcGetPTX")),
            cubin: (function!("nvrtcGetCUBINSize"), function!("nvrtcGetCUBIN")),
        })
    }

    /// Fails with the compiler's log. Threads may call it at once.
    pub fn compile(&self, source: &str, options: &[&str]) -> Result<Compiled, String> {
        let terminated = |text: &str| CString::new(text).map_err(|error| error.to_string());
        let source = terminated(source)?;
        let options: Vec<_> = options.iter().copied().map(terminated).collect::<Result<_, _>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();

        let (mut program, name, none) = (ptr::null_mut(), c"kernel.cu".as_ptr(), ptr::null());
        // SAFETY: both strings are terminated, and there are no headers.
        let status = unsafe { (self.create)(&mut program, source.as_ptr(), name, 0, none, none) };
        if status != 0 {
            return Err(format!("nvrtcCreateProgram failed with status {status}"));
        }
        // SAFETY: the program is live, and the options are terminated strings that outlive the call.
        let status = unsafe { (self.compile)(program, options.len() as c_int, options.as_ptr()) };
        let [log, ptx, cubin] = [self.log, self.ptx, self.cubin].map(|(get_size, get)| {
            let mut size = 0;
            // SAFETY: the program is live, and the buffer has the size that NVRTC asked for.
            unsafe {
                (get_size(program, &mut size) == 0 && size > 0).then_some(())?;
                let mut bytes = vec![0u8; size];
                (get(program, bytes.as_mut_ptr().cast()) == 0).then_some(bytes)
            }
        });
        // SAFETY: the program is live, and is not used again.
        unsafe { (self.destroy)(&mut program) };

        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).replace('\0', "");
        let log: String = log.map(text).unwrap_or_default();
        match (status, ptx, cubin) {
            (0, Some(ptx), Some(cubin)) => Ok(Compiled { cubin, ptx: text(ptx), log }),
            _ if log.is_empty() => Err(format!("it gave no machine code, with status {status}")),
            _ => Err(log),
        }
    }
}

/// Loads a library for the rest of the process's life.
fn load(path: &Path) -> Result<ManuallyDrop<Library>, String> {
    // SAFETY: NVRTC's libraries run nothing at load that depends on this process's state.
    unsafe { Library::new(path) }.map(ManuallyDrop::new).map_err(|error| {
        let cause = std::error::Error::source(&error).map_or(error.to_string(), |e| e.to_string());
        format!("{} cannot be loaded: {cause}", path.display())
    })
}

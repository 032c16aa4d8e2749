//! Plans, and the lists of their tensors.

use std::ffi::{CString, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;

use graphshot_runtime::format::{self, Variant};
use graphshot_runtime::{self as runtime, DType, TensorType};

use crate::pointers::{self, create, free, object, text, write_all};
use crate::status::{Failure, Outcome, Status, bad_call, guard};

/// A compiled model, validated. It holds GPU code, so trust it as you would a program.
pub struct Plan {
    pub(crate) inner: runtime::Plan,
    /// For each member, its inputs and its outputs. Every list points into `inner` and `_names`.
    ports: Vec<[Vec<Port>; 2]>,
    states: Vec<Port>,
    weights: Vec<Port>,
    _names: Vec<CString>,
}

/// The type of a tensor's elements.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dtype {
    F64 = 0,
    F32 = 1,
    F16 = 2,
    Bf16 = 3,
    I64 = 4,
    I32 = 5,
    I8 = 6,
    U8 = 7,
    /// One byte, 0 or 1.
    Bool = 8,
    I16 = 9,
    U16 = 10,
    U32 = 11,
    U64 = 12,
}

/// An input, an output, a state or a weight: a dense, row-major tensor. Where a size is known only at
/// run time, `shape` and `bytes` have its capacity.
#[repr(C)]
pub struct Port {
    pub name: *const c_char,
    pub dtype: Dtype,
    pub rank: usize,
    pub shape: *const usize,
    pub bytes: usize,
}

/// Every target has the same family of shapes.
fn family(plan: &runtime::Plan) -> impl Iterator<Item = &Variant> {
    let variants = plan.variants();
    variants.iter().filter(|variant| variant.target == variants[0].target)
}

pub(crate) fn member_of(plan: &runtime::Plan, member: usize) -> Outcome<&Variant> {
    family(plan).nth(member).ok_or_else(|| {
        bad_call(format!("the plan has no member {member}; it has {}", family(plan).count()))
    })
}

impl Plan {
    pub(crate) fn new(inner: runtime::Plan) -> Outcome<Self> {
        let mut names = Vec::new();
        let mut describe = |name: &str, ty: &TensorType| {
            let unfit = |_| Failure(Status::BadPlan, format!("{name:?} is no C string"));
            names.push(CString::new(name).map_err(unfit)?);
            let dtype = match ty.dtype {
                DType::F64 => Dtype::F64,
                DType::F32 => Dtype::F32,
                DType::F16 => Dtype::F16,
                DType::BF16 => Dtype::Bf16,
                DType::I64 => Dtype::I64,
                DType::I32 => Dtype::I32,
                DType::I8 => Dtype::I8,
                DType::U8 => Dtype::U8,
                DType::Bool => Dtype::Bool,
                DType::I16 => Dtype::I16,
                DType::U16 => Dtype::U16,
                DType::U32 => Dtype::U32,
                DType::U64 => Dtype::U64,
                other => return Err(Failure(Status::BadPlan, format!("C has no type {other}"))),
            };
            let (name, shape) = (names[names.len() - 1].as_ptr(), ty.shape.as_ptr());
            Ok(Port { name, dtype, rank: ty.rank(), shape, bytes: ty.bytes() })
        };
        let weights =
            inner.weights().map(|(name, ty)| describe(name, ty)).collect::<Outcome<_>>()?;
        let mut list = |ports: &[format::Port]| {
            ports.iter().map(|port| describe(&port.name, &port.ty)).collect::<Outcome<_>>()
        };
        let states = list(&inner.variants()[0].states)?;
        let ports =
            family(&inner).map(|own| Ok([list(own.given_inputs())?, list(own.taken_outputs())?]));
        Ok(Self { ports: ports.collect::<Outcome<_>>()?, states, weights, inner, _names: names })
    }
}

/// Reads a `.shot` file. It touches no GPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_plan_load(path: *const c_char, plan: *mut *mut Plan) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        create(plan, "plan", || {
            Plan::new(runtime::Plan::load(OsStr::from_bytes(text(path, "path")?.to_bytes()))?)
        })
    }
}

/// Takes a copy of the contents of a `.shot` file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_plan_from_memory(
    data: *const c_void,
    bytes: usize,
    plan: *mut *mut Plan,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        create(plan, "plan", || {
            Plan::new(runtime::Plan::from_bytes(pointers::elements(
                data.cast::<u8>(),
                bytes,
                "data",
            )?)?)
        })
    }
}

/// Writes a `.shot` file. If that fails, any earlier file at `path` is as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_plan_save(plan: *const Plan, path: *const c_char) -> Status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        Ok(object(plan, "plan")?.inner.save(OsStr::from_bytes(text(path, "path")?.to_bytes()))?)
    })
}

/// Engines that were made from the plan go on working.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_plan_free(plan: *mut Plan) {
    // SAFETY: the header's contract.
    unsafe { free(plan) }
}

/// The size of the plan's family of shapes, which is 1 unless it was compiled for several.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_plan_member_count(plan: *const Plan) -> usize {
    // SAFETY: the header's contract.
    unsafe { plan.as_ref() }.map_or(0, |plan| plan.ports.len())
}

/// Lists the inputs of one member of the family. The list lasts as long as the plan.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_plan_inputs(
    plan: *const Plan,
    member: usize,
    ports: *mut *const Port,
    count: *mut usize,
) -> Status {
    // SAFETY: the header's contract.
    unsafe { list(plan, member, 0, ports, count) }
}

/// Lists the outputs of one member of the family. The list lasts as long as the plan.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_plan_outputs(
    plan: *const Plan,
    member: usize,
    ports: *mut *const Port,
    count: *mut usize,
) -> Status {
    // SAFETY: the header's contract.
    unsafe { list(plan, member, 1, ports, count) }
}

/// Lists what each session keeps from one launch to the next. The list lasts as long as the plan.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_plan_states(
    plan: *const Plan,
    ports: *mut *const Port,
    count: *mut usize,
) -> Status {
    // SAFETY: the header's contract.
    guard(|| unsafe { lend(&object(plan, "plan")?.states, ports, count) })
}

/// Lists the weights that a refit can replace. The list lasts as long as the plan.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphshot_plan_weights(
    plan: *const Plan,
    ports: *mut *const Port,
    count: *mut usize,
) -> Status {
    // SAFETY: the header's contract.
    guard(|| unsafe { lend(&object(plan, "plan")?.weights, ports, count) })
}

unsafe fn lend(listed: &[Port], ports: *mut *const Port, count: *mut usize) -> Outcome {
    // SAFETY: the header's contract.
    unsafe {
        write_all(ports, &[listed.as_ptr()], "ports")?;
        write_all(count, &[listed.len()], "count")
    }
}

unsafe fn list(
    plan: *const Plan,
    member: usize,
    side: usize,
    ports: *mut *const Port,
    count: *mut usize,
) -> Status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let plan = object(plan, "plan")?;
        member_of(&plan.inner, member)?;
        lend(&plan.ports[member][side], ports, count)
    })
}

//! Reading and writing tensors of any element type, in blocks of a few wide types.
//!
//! Ops are written for these lanes alone, which keeps the amount of generated code small.

use bytemuck::Pod;
use bytes::Bytes;
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;

use super::{Computed, Fault};
use crate::{DType, Element, Tensor, TensorType, bf16, f16, with_element};

/// The most elements that are handled at once: few enough to stay in the first-level cache.
pub(super) const BLOCK: usize = 1024;

/// Roughly how many element operations pay for handing work to another thread.
const TASK: usize = 1 << 15;

/// An element type, with the conversions that [`Element`] lacks.
pub(super) trait Stored: Element {
    fn to_integer(self) -> i64;
    fn from_integer(value: i64) -> Self;
    fn to_raw(self) -> u64;
    fn from_raw(bits: u64) -> Self;
}

macro_rules! stored {
    ($type:ty, $to_integer:expr, $from_integer:expr, $to_raw:expr, $from_raw:expr) => {
        impl Stored for $type {
            #[inline]
            fn to_integer(self) -> i64 {
                $to_integer(self)
            }
            #[inline]
            fn from_integer(value: i64) -> Self {
                $from_integer(value)
            }
            #[inline]
            fn to_raw(self) -> u64 {
                $to_raw(self) as u64
            }
            #[inline]
            fn from_raw(bits: u64) -> Self {
                $from_raw(bits as _)
            }
        }
    };
    (float $type:ty, $from_integer:expr) => {
        stored!(
            $type,
            |x| Element::to_f64(x) as i64,
            $from_integer,
            Self::to_bits,
            Self::from_bits
        );
    };
    (integer $type:ty) => {
        stored!($type, i64::from, |x| x as Self, i64::from, |x: Self| x);
    };
}

stored!(float f64, |x| x as f64);
stored!(float f32, |x| x as f32);
stored!(float f16, |x| f16::from_f32(x as f32));
stored!(float bf16, |x| bf16::from_f32(x as f32));
stored!(integer i64);
stored!(integer i32);
stored!(integer i8);
stored!(integer u8);
stored!(integer i16);
stored!(integer u16);
stored!(integer u32);
stored!(u64, |x| x as i64, |x| x as Self, |x| x, |x: Self| x);
stored!(bool, i64::from, |x| x != 0, u8::from, |x: u8| x != 0);

/// f64 holds any float, and i64 any other element but a u64. u64 holds that, and the bits of an element
/// that is only moved.
pub(super) trait Lane: Pod + Default + Send + Sync {
    fn load<T: Stored>(element: T) -> Self;
    fn store<T: Stored>(self) -> T;

    fn store_f16(lanes: &[Self], elements: &mut [f16]) {
        store_each(lanes, elements);
    }
}

impl Lane for f64 {
    fn load<T: Stored>(element: T) -> Self {
        element.to_f64()
    }

    fn store<T: Stored>(self) -> T {
        T::from_f64(self)
    }

    fn store_f16(lanes: &[Self], elements: &mut [f16]) {
        let singles = &mut [0.0f32; BLOCK][..lanes.len()];
        store_each(lanes, singles);
        elements.convert_from_f32_slice(singles);
    }
}

impl Lane for i64 {
    fn load<T: Stored>(element: T) -> Self {
        element.to_integer()
    }

    fn store<T: Stored>(self) -> T {
        T::from_integer(self)
    }
}

impl Lane for u64 {
    fn load<T: Stored>(element: T) -> Self {
        element.to_raw()
    }

    fn store<T: Stored>(self) -> T {
        T::from_raw(self)
    }
}

/// Evaluates `$body` with `$L` naming the lane that arithmetic on `$dtype` is done in.
macro_rules! with_number {
    ($dtype:expr, $L:ident => $body:expr) => {
        if $dtype.is_float() {
            type $L = f64;
            $body
        } else if $dtype == $crate::DType::U64 {
            type $L = u64;
            $body
        } else {
            type $L = i64;
            $body
        }
    };
}
pub(super) use with_number;

fn store_each<L: Lane, T: Stored>(lanes: &[L], elements: &mut [T]) {
    for (element, &lane) in elements.iter_mut().zip(lanes) {
        *element = lane.store();
    }
}

/// A tensor's axes as `(extent, stride)`, fastest first, merged wherever that keeps the order.
pub(super) fn merged_axes(tensor: &Tensor) -> Vec<(usize, isize)> {
    let mut merged: Vec<(usize, isize)> = Vec::new();
    for (&extent, &stride) in tensor.shape().iter().zip(tensor.strides()).rev() {
        match merged.last_mut() {
            _ if extent == 1 => {}
            Some((inner, step)) if *inner as isize * *step == stride => *inner *= extent,
            _ => merged.push((extent, stride)),
        }
    }
    if merged.is_empty() {
        merged.push((1, 0));
    }
    merged
}

/// Fills lanes from the storage, given the first element's place and the step.
type LoadRun<'t, L> = Box<dyn Fn(usize, isize, &mut [L]) + Sync + 't>;

/// Reads stretches of a tensor in row-major order, whatever its strides.
pub(super) struct Reader<'t, L> {
    offset: usize,
    axes: Vec<(usize, isize)>,
    load_run: LoadRun<'t, L>,
}

impl<'t, L: Lane> Reader<'t, L> {
    pub fn new(tensor: &'t Tensor) -> Self {
        let load_run: LoadRun<L> = with_element!(tensor.dtype(), T => {
            let storage = tensor.storage::<T>();
            Box::new(move |at, step, lanes| load_run(storage, at, step, lanes))
        });
        Self { offset: tensor.offset(), axes: merged_axes(tensor), load_run }
    }

    pub fn read(&self, start: usize, lanes: &mut [L]) {
        let (width, step) = self.axes[0];
        for (mut row, column, run) in split_rows(start, width, lanes) {
            let mut at = self.offset as isize + column as isize * step;
            for &(extent, stride) in &self.axes[1..] {
                at += (row % extent) as isize * stride;
                row /= extent;
            }
            (self.load_run)(at as usize, step, run);
        }
    }

    pub fn to_vec(&self, start: usize, count: usize) -> Computed<Vec<L>> {
        let mut lanes = zeros(count)?;
        if count <= TASK {
            self.read(start, &mut lanes);
        } else {
            let parts = lanes.par_chunks_mut(TASK).enumerate();
            parts.for_each(|(index, part)| self.read(start + index * TASK, part));
        }
        Ok(lanes)
    }
}

fn load_run<T: Stored, L: Lane>(storage: &[T], at: usize, step: isize, lanes: &mut [L]) {
    match step {
        0 => lanes.fill(L::load(storage[at])),
        1 => {
            for (lane, &element) in lanes.iter_mut().zip(&storage[at..]) {
                *lane = L::load(element);
            }
        }
        _ => {
            let mut at = at;
            for lane in lanes {
                *lane = L::load(storage[at]);
                at = at.wrapping_add_signed(step);
            }
        }
    }
}

/// Cuts the stretch that begins at `start` where rows of `width` end: `(row, column, piece)`.
pub(super) fn split_rows<L>(
    start: usize,
    width: usize,
    mut lanes: &mut [L],
) -> impl Iterator<Item = (usize, usize, &mut [L])> {
    let mut next = (start / width.max(1), start % width.max(1));
    std::iter::from_fn(move || {
        let (row, column) = next;
        next = (row + 1, 0);
        let piece = lanes.split_off_mut(..lanes.len().min(width - column))?;
        (!piece.is_empty()).then_some((row, column, piece))
    })
}

pub(super) fn to_lanes<L: Lane>(tensor: &Tensor) -> Computed<Vec<L>> {
    Reader::new(tensor).to_vec(0, tensor.ty().elements())
}

pub(super) fn zeros<L: Lane>(count: usize) -> Computed<Vec<L>> {
    let bytes = count.saturating_mul(size_of::<L>());
    bytemuck::try_zeroed_vec(count).map_err(|()| Fault::Memory { bytes })
}

/// Computes the block of elements that begins at the given row-major position.
pub(super) type Fill<'a, L> = dyn Fn(usize, &mut [L]) -> Computed<()> + Sync + 'a;

/// Makes a tensor block by block, in parallel. One element takes about `cost` operations.
pub(super) fn generate<L: Lane>(ty: &TensorType, cost: usize, fill: &Fill<L>) -> Computed {
    let (size, task) = (ty.dtype.size(), (TASK / cost.max(1)).max(1));
    build(ty, task, &|start, bytes| {
        let mut block = vec![L::default(); BLOCK.min(bytes.len() / size)];
        for (index, bytes) in bytes.chunks_mut(BLOCK * size).enumerate() {
            let lanes = &mut block[..bytes.len() / size];
            fill(start + index * BLOCK, lanes)?;
            match ty.dtype {
                DType::F16 => L::store_f16(lanes, bytemuck::cast_slice_mut(bytes)),
                dtype => with_element!(dtype, T => {
                    store_each::<L, T>(lanes, bytemuck::checked::cast_slice_mut(bytes));
                }),
            }
        }
        Ok(())
    })
}

/// Memory that is aligned for every element type.
struct Words(Vec<u64>);

impl AsRef<[u8]> for Words {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

/// Has `fill` write the bytes of a new tensor, `task` elements at a time.
fn build(ty: &TensorType, task: usize, fill: &Fill<u8>) -> Computed {
    let mut words = zeros::<u64>(ty.bytes().div_ceil(8))?;
    let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..ty.bytes()];
    if ty.elements() <= task {
        fill(0, bytes)?;
    } else {
        let tasks = bytes.par_chunks_mut(task * ty.dtype.size()).enumerate();
        tasks
            .find_map_first(|(index, bytes)| fill(index * task, bytes).err())
            .map_or(Ok(()), Err)?;
    }
    let bytes = Bytes::from_owner(Words(words)).slice(..ty.bytes());
    Ok(Tensor::from_bytes(ty.clone(), bytes).expect("the size is the type's"))
}

/// A tensor whose elements depend on their row-major positions alone.
pub(super) fn tabulate<L: Lane>(ty: &TensorType, element: impl Fn(usize) -> L + Sync) -> Computed {
    generate(ty, 1, &|start, lanes| {
        lanes.iter_mut().zip(start..).for_each(|(lane, position)| *lane = element(position));
        Ok(())
    })
}

pub(super) fn to_tensor<L: Lane>(ty: &TensorType, lanes: &[L]) -> Computed {
    generate(ty, 1, &|start, block| {
        block.copy_from_slice(&lanes[start..][..block.len()]);
        Ok(())
    })
}

//! Host tensors: strided views of shared, immutable bytes.

use std::borrow::Cow;
use std::fmt;

use bytemuck::{CheckedBitPattern, NoUninit};
use bytes::Bytes;
use half::{bf16, f16};

use crate::{DType, TensorType, row_major_strides};

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that a tensor can hold.
pub trait Element:
    sealed::Sealed + NoUninit + CheckedBitPattern + Default + PartialOrd + fmt::Debug + Send + Sync
{
    const DTYPE: DType;
    fn to_f64(self) -> f64;
    /// Floats round to nearest, integers truncate and saturate, and NaN is 0 or `true`.
    fn from_f64(value: f64) -> Self;
}

macro_rules! element {
    ($type:ty, $dtype:ident, $to:expr, $from:expr) => {
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
            #[inline]
            fn to_f64(self) -> f64 {
                $to(self)
            }
            #[inline]
            fn from_f64(value: f64) -> Self {
                $from(value)
            }
        }
    };
}

element!(f64, F64, |x| x, |x| x);
element!(f32, F32, f64::from, |x| x as f32);
element!(f16, F16, f16::to_f64, |x| f16::from_f32(x as f32));
element!(bf16, BF16, bf16::to_f64, |x| bf16::from_f32(x as f32));
element!(i64, I64, |x| x as f64, |x| x as i64);
element!(i32, I32, f64::from, |x| x as i32);
element!(i8, I8, f64::from, |x| x as i8);
element!(u8, U8, f64::from, |x| x as u8);
element!(i16, I16, f64::from, |x| x as i16);
element!(u16, U16, f64::from, |x| x as u16);
element!(u32, U32, f64::from, |x| x as u32);
element!(u64, U64, |x| x as f64, |x| x as u64);
element!(bool, Bool, |x| f64::from(u8::from(x)), |x| x != 0.0);

/// Evaluates `$body` with `$T` naming the Rust type of `$dtype`.
#[doc(hidden)]
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@each $dtype, $T, $body, F64 f64, F32 f32, F16 $crate::f16,
            BF16 $crate::bf16, I64 i64, I32 i32, I8 i8, U8 u8, Bool bool,
            I16 i16, U16 u16, U32 u32, U64 u64)
    };
    (@each $dtype:expr, $T:ident, $body:expr, $($name:ident $type:ty),*) => {
        match $dtype {
            $($crate::DType::$name => {
                type $T = $type;
                $body
            })*
            // Other crates must allow for later types. In this one there are none.
            #[allow(unreachable_patterns)]
            _ => unreachable!("every type is listed"),
        }
    };
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TensorError {
    #[error("a tensor of type {ty} takes {} bytes, but {found} were given", ty.bytes())]
    Size { ty: TensorType, found: usize },
    #[error("the tensor type {0} is too large")]
    TooLarge(TensorType),
    #[error("the tensor holds {found}, not {wanted}")]
    DType { wanted: DType, found: DType },
}

/// An immutable tensor in host memory. Cloning it, and taking a view of it, copies no elements.
#[derive(Clone)]
pub struct Tensor {
    ty: TensorType,
    /// Aligned for the element type. Every bool in it is 0 or 1.
    storage: Bytes,
    offset: usize,
    strides: Vec<isize>,
}

struct Owned<T>(Vec<T>);

impl<T: NoUninit> AsRef<[u8]> for Owned<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Tensor {
    /// A tensor of `values` in row-major order.
    pub fn new<T: Element>(shape: &[usize], values: Vec<T>) -> Result<Self, TensorError> {
        Self::dense(TensorType::new(T::DTYPE, shape), Bytes::from_owner(Owned(values)))
    }

    pub fn scalar<T: Element>(value: T) -> Self {
        Self::new(&[], vec![value]).expect("a scalar has one element")
    }

    pub fn vector<T: Element>(values: Vec<T>) -> Self {
        Self::new(&[values.len()], values).expect("the shape is the length")
    }

    /// A tensor over little-endian, row-major bytes, which are copied only if they are unaligned.
    pub fn from_bytes(ty: TensorType, bytes: impl Into<Bytes>) -> Result<Self, TensorError> {
        let mut tensor = Self::dense(ty, bytes.into())?;
        let bytes = &tensor.storage;
        if tensor.dtype() == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
            tensor.storage = bytes.iter().map(|&byte| byte.min(1)).collect();
        } else if !bytes.as_ptr().addr().is_multiple_of(tensor.dtype().size()) {
            let mut words = vec![0u64; bytes.len().div_ceil(8)];
            bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
            tensor.storage = Bytes::from_owner(Owned(words)).slice(..bytes.len());
        }
        Ok(tensor)
    }

    fn dense(ty: TensorType, storage: Bytes) -> Result<Self, TensorError> {
        if !ty.is_within_limits() {
            return Err(TensorError::TooLarge(ty));
        }
        if storage.len() != ty.bytes() {
            return Err(TensorError::Size { ty, found: storage.len() });
        }
        Ok(Self { strides: dense_strides(&ty.shape), ty, storage, offset: 0 })
    }

    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.ty.shape
    }

    /// The elements in row-major order, borrowed where they already lie that way.
    pub fn values<T: Element>(&self) -> Result<Cow<'_, [T]>, TensorError> {
        if T::DTYPE != self.dtype() {
            return Err(TensorError::DType { wanted: T::DTYPE, found: self.dtype() });
        }
        Ok(self.elements())
    }

    /// The elements in row-major order, each converted to f64.
    pub fn to_f64(&self) -> Vec<f64> {
        with_element!(self.dtype(), T => self.elements::<T>().iter().map(|&x| Element::to_f64(x)).collect())
    }

    /// The row-major position of the first element that is NaN or infinite.
    pub fn first_non_finite(&self) -> Option<usize> {
        with_element!(self.dtype(), T => self.elements::<T>().iter().position(|&x| !Element::to_f64(x).is_finite()))
    }

    /// The elements as little-endian bytes in row-major order.
    pub fn to_bytes(&self) -> Bytes {
        if self.ty.elements() == 0 {
            return Bytes::new();
        }
        if self.is_dense() {
            let start = self.offset * self.dtype().size();
            return self.storage.slice(start..start + self.ty.bytes());
        }
        with_element!(self.dtype(), T => Bytes::from_owner(Owned(self.elements::<T>().into_owned())))
    }

    fn elements<T: Element>(&self) -> Cow<'_, [T]> {
        let count = self.ty.elements();
        if count == 0 {
            return Cow::Borrowed(&[]);
        }
        let storage = self.storage::<T>();
        if self.is_dense() {
            return Cow::Borrowed(&storage[self.offset..self.offset + count]);
        }
        let mut values = Vec::with_capacity(count);
        gather(storage, self.offset as isize, self.shape(), &self.strides, &mut values);
        Cow::Owned(values)
    }
}

/// Views, for the interpreter and the compiler.
#[doc(hidden)]
impl Tensor {
    /// All the elements that views of this tensor can reach. `T` must be its element type.
    pub fn storage<T: Element>(&self) -> &[T] {
        assert_eq!(T::DTYPE, self.dtype());
        if self.storage.is_empty() { &[] } else { bytemuck::checked::cast_slice(&self.storage) }
    }

    /// Where element zero lies in [`storage`](Self::storage).
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Steps through [`storage`](Self::storage), in elements. A broadcast axis has stride zero.
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// Another view of the same storage.
    pub fn view(&self, shape: Vec<usize>, offset: usize, strides: Vec<isize>) -> Self {
        assert_eq!(shape.len(), strides.len());
        let ty = TensorType::new(self.dtype(), shape);
        Self { ty, storage: self.storage.clone(), offset, strides }
    }

    pub fn is_dense(&self) -> bool {
        let dense = dense_strides(self.shape());
        (0..dense.len()).all(|axis| self.shape()[axis] == 1 || self.strides[axis] == dense[axis])
    }

    /// Axis `i` of the result is axis `order[i]` of this tensor.
    pub fn transposed(&self, order: &[usize]) -> Self {
        let shape = order.iter().map(|&axis| self.shape()[axis]).collect();
        self.view(shape, self.offset, order.iter().map(|&axis| self.strides[axis]).collect())
    }

    /// A view with each axis that this tensor is broadcast on cut to one element.
    pub fn without_repeats(&self) -> Self {
        let axes = self.shape().iter().zip(&self.strides);
        let shape = axes.map(|(&extent, &stride)| if stride == 0 { extent.min(1) } else { extent });
        self.view(shape.collect(), self.offset, self.strides.clone())
    }

    /// A view without repeats, whose axes are sorted so that reading it needs no copy.
    pub fn distinct_in_memory_order(&self) -> Self {
        let mut order = Vec::from_iter(0..self.ty.rank());
        order.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis]));
        self.transposed(&order).without_repeats()
    }

    /// A view in `shape`, which this tensor must broadcast to.
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let mut strides = vec![0; shape.len() - self.ty.rank()];
        let own = self.shape().iter().zip(&self.strides);
        strides.extend(own.map(|(&extent, &stride)| if extent == 1 { 0 } else { stride }));
        self.view(shape.to_vec(), self.offset, strides)
    }
}

fn dense_strides(shape: &[usize]) -> Vec<isize> {
    row_major_strides(shape).into_iter().map(|stride| stride as isize).collect()
}

fn gather<T: Copy>(from: &[T], at: isize, shape: &[usize], strides: &[isize], to: &mut Vec<T>) {
    match (shape, strides) {
        (&[extent], &[step]) => {
            to.extend((0..extent as isize).map(|i| from[(at + i * step) as usize]))
        }
        (&[extent, ref shape @ ..], &[step, ref strides @ ..]) => {
            (0..extent as isize).for_each(|i| gather(from, at + i * step, shape, strides, to));
        }
        _ => to.push(from[at as usize]),
    }
}

/// Tensors are equal when their types and bits are, so a NaN equals itself and 0.0 is not -0.0.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty && self.to_bytes() == other.to_bytes()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.ty)?;
        if self.ty.elements() <= 32 {
            with_element!(self.dtype(), T => write!(f, " {:?}", self.elements::<T>()))?;
        }
        Ok(())
    }
}

//! Reading tensors, from the model's file or from the data files beside it.

use std::cell::RefCell;
use std::collections::hash_map::{Entry, HashMap};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use graphshot_ir::{Constant, DType, Op, Tensor, TensorType, WeightSource, bf16, f16, reading};

use super::catalog::{Held, catalog};
use super::error::{Lowered, invalid, require, unsupported};
use super::format::Format;
use super::proto;
use super::val::{Built, GraphBuilder};

/// Weights with more elements are printed by name.
const MAX_PRINTED: usize = 8;

/// Maps a file, so that its weights take no memory until they are read.
pub fn map(path: &Path) -> io::Result<Bytes> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    reading::check_file(path)?;
    // SAFETY: the map is only read. Like every reader of mapped weights, we rely on the file not
    // being rewritten in place while the model is loaded.
    Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(&File::open(path)?) }?))
}

pub fn dtype(code: i64) -> Lowered<DType> {
    if let Some(format) = Format::numbered(code) {
        return Err(format.refusal());
    }
    let name = match code {
        1 => return Ok(DType::F32),
        2 => return Ok(DType::U8),
        3 => return Ok(DType::I8),
        4 => return Ok(DType::U16),
        5 => return Ok(DType::I16),
        6 => return Ok(DType::I32),
        7 => return Ok(DType::I64),
        9 => return Ok(DType::Bool),
        10 => return Ok(DType::F16),
        11 => return Ok(DType::F64),
        12 => return Ok(DType::U32),
        13 => return Ok(DType::U64),
        16 => return Ok(DType::BF16),
        8 => "string",
        14 | 15 => "complex",
        24 => "float8e8m0",
        27 | 28 => "float6",
        29.. => &format!("type {code}"),
        _ => return Err(invalid!("{code} is not an element type")),
    };
    let known = DType::ALL.map(DType::name).join(", ");
    Err(unsupported!("graphshot has no {name} elements; export the model with one of {known}"))
}

fn shape(tensor: &proto::Tensor) -> Lowered<Vec<usize>> {
    let shape: Result<_, _> = tensor.dims.iter().map(|&n| usize::try_from(n)).collect();
    shape.map_err(|_| invalid!("{:?} is not a shape", tensor.dims))
}

pub struct Weights<'m> {
    model: &'m Path,
    /// The model's file as a program beside it would find it.
    absolute: PathBuf,
    /// By [`Held::address`].
    names: HashMap<usize, (String, Held<'m>)>,
    data_files: RefCell<HashMap<PathBuf, Bytes>>,
    /// Reading may copy, so the members of a family and the trips of a loop share what was read.
    loaded: RefCell<HashMap<*const proto::Tensor, Tensor>>,
    /// Whether even the smallest constants say where they are from, and copies are tensors of their own.
    pub names_all: bool,
}

impl<'m> Weights<'m> {
    pub fn new(path: &'m Path, model: &'m proto::Model) -> Self {
        let absolute = path.file_name().and_then(|name| reading::beside(path, name.as_ref()).ok());
        let names =
            catalog(model).into_iter().map(|(name, held)| (held.address(), (name, held))).collect();
        let absolute = absolute.unwrap_or(path.into());
        Self {
            model: path,
            absolute,
            names,
            data_files: RefCell::default(),
            names_all: false,
            loaded: RefCell::default(),
        }
    }

    fn source(&self, name: String) -> WeightSource {
        WeightSource { file: self.absolute.clone(), name, is_replaceable: false }
    }

    /// The tensors that nodes hold, which are part of the model's structure.
    pub fn in_attributes(&self, model: &proto::Model) -> impl Iterator<Item = WeightSource> {
        let held =
            catalog(model).into_iter().filter(|(_, held)| matches!(held, Held::Attribute(_)));
        held.map(|(name, _)| self.source(name))
    }

    /// The copy that a node makes, and the initializer that it is of, if a refit may set them apart.
    pub fn copy_by(&self, node: &proto::Node) -> Option<(Held<'m>, &'m proto::Tensor)> {
        match self.names.get(&std::ptr::from_ref(node).addr())?.1 {
            copy @ Held::Copy(_, original) if self.names_all => Some((copy, original)),
            _ => None,
        }
    }

    /// The value of a tensor that was read from `held`.
    pub fn constant<'g>(&self, builder: &'g GraphBuilder, tensor: Tensor, held: Held) -> Built<'g> {
        let is_named = self.names_all || tensor.ty().elements() > MAX_PRINTED;
        let name = self.names.get(&held.address()).filter(|_| is_named);
        let source = name.map(|(name, _)| self.source(name.clone()));
        let stored = builder.build(|g| g.add(Op::Constant(Constant { tensor, source }), &[]))?;
        match held.tensor().and_then(|held| Some((held, Format::numbered(held.dtype.into())?))) {
            Some((held, format)) => format.decode(stored, &shape(held)?),
            None => Ok(stored),
        }
    }

    /// Elements of a [`Format`] come as a vector of their bytes.
    pub fn read(&self, tensor: &proto::Tensor) -> Lowered<Tensor> {
        Ok(match self.loaded.borrow_mut().entry(tensor) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(self.decode(tensor)?).clone(),
        })
    }

    fn decode(&self, tensor: &proto::Tensor) -> Lowered<Tensor> {
        let (shape, format) = (shape(tensor)?, Format::numbered(tensor.dtype.into()));
        let ty = match format {
            Some(format) => {
                let bits = shape.iter().try_fold(format.bits, |bits, &n| bits.checked_mul(n));
                let bits = bits.ok_or(invalid!("{shape:?} has too many elements"))?;
                TensorType::new(DType::U8, [bits.div_ceil(8)])
            }
            None => TensorType::new(dtype(tensor.dtype.into())?, shape),
        };
        if tensor.is_external {
            let bytes = self.external(tensor, ty.bytes())?;
            return Ok(Tensor::from_bytes(ty, bytes)?);
        }
        if !tensor.raw.is_empty() {
            return Ok(Tensor::from_bytes(ty, tensor.raw.clone())?);
        }
        let (shape, narrow) = (&ty.shape, tensor.int32s.iter().copied());
        Ok(match ty.dtype {
            DType::F64 => Tensor::new(shape, tensor.doubles.clone()),
            DType::F32 => Tensor::new(shape, tensor.floats.clone()),
            DType::F16 => Tensor::new(shape, narrow.map(|x| f16::from_bits(x as u16)).collect()),
            DType::BF16 => Tensor::new(shape, narrow.map(|x| bf16::from_bits(x as u16)).collect()),
            DType::I64 => Tensor::new(shape, tensor.int64s.clone()),
            DType::I32 => Tensor::new(shape, narrow.collect()),
            DType::I8 => Tensor::new(shape, narrow.map(|x| x as i8).collect()),
            DType::I16 => Tensor::new(shape, narrow.map(|x| x as i16).collect()),
            DType::U16 => Tensor::new(shape, narrow.map(|x| x as u16).collect()),
            DType::U32 => Tensor::new(shape, tensor.uint64s.iter().map(|&x| x as u32).collect()),
            DType::U64 => Tensor::new(shape, tensor.uint64s.clone()),
            DType::U8 => Tensor::new(shape, narrow.map(|x| x as u8).collect()),
            DType::Bool => Tensor::new(shape, narrow.map(|x| x != 0).collect()),
            other => unreachable!("no ONNX type is read as {other}"),
        }?)
    }

    fn external(&self, tensor: &proto::Tensor, size: usize) -> Lowered<Bytes> {
        let entry = |key| Some(&tensor.external.iter().find(|entry| entry.key == key)?.value);
        let number = |key, default| match entry(key) {
            Some(text) => text.parse().map_err(|_| invalid!("its {key} {text:?} is not a size")),
            None => Ok(default),
        };
        let location = Path::new(entry("location").ok_or(invalid!("its data has no location"))?);
        let path = reading::beside(self.model, location).map_err(|why| invalid!("{why}"))?;
        let mut files = self.data_files.borrow_mut();
        if !files.contains_key(&path) {
            let bytes = map(&path).map_err(|error| {
                invalid!("cannot read {}: {error}. Keep that file with the model", path.display())
            })?;
            files.insert(path.clone(), bytes);
        }
        let (file, start): (_, usize) = (&files[&path], number("offset", 0)?);
        let end = start.saturating_add(number("length", size)?);
        require!(
            end <= file.len(),
            "its data ends at byte {end}, but {} has only {}. Copy that file again",
            path.display(),
            file.len()
        );
        Ok(file.slice(start..end))
    }
}

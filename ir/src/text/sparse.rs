//! How sparse matrices are written.

use std::rc::Rc;
use std::sync::Arc;

use super::arguments::Arguments;
use super::builtins::Emitter;
use super::error::Parsed;
use super::item::{Item, Located};
use super::token::Quoted;
use crate::sparse::{Matrix, Pattern};
use crate::{Op, Tensor};

pub(super) struct Sparse {
    pub pattern: Arc<Pattern>,
    values: Tensor,
}

fn item(Matrix { pattern, values }: Matrix) -> Item {
    Item::Sparse(Rc::new(Sparse { pattern: Arc::new(pattern), values }))
}

fn matrix(args: &mut Arguments) -> Parsed<Rc<Sparse>> {
    match args.required("matrix")? {
        Located { item: Item::Sparse(matrix), .. } => Ok(matrix),
        other => Err(other.is_not("a sparse matrix, from `sparse` or `csr`")),
    }
}

/// `sparse(PATH, transpose = false)`
pub(super) fn read(emitter: &mut Emitter, args: &mut Arguments) -> Parsed<Item> {
    let path = emitter.weights.beside_program(&args.required("file")?.string()?);
    let path = path.map_err(|why| args.span.fault(why))?;
    let transpose = args.named_or("transpose", false, Located::flag)?;
    let matrix = Matrix::read(&path, transpose).map_err(|why| args.span.fault(why))?;
    emitter.notices.extend(matrix.pattern.notices().iter().cloned());
    Ok(item(matrix))
}

/// `csr(SHAPE, OFFSETS, INDICES)`, whose entries are ones.
pub(super) fn csr(_: &mut Emitter, args: &mut Arguments) -> Parsed<Item> {
    let given = args.required("shape")?;
    let shape = given.counts()?.try_into().map_err(|_| given.is_not("two extents"))?;
    let mut list = |name| -> Parsed<Vec<i64>> {
        Ok(args.required(name)?.integers()?.into_iter().map(|number| number as i64).collect())
    };
    let pattern = Pattern::new(shape, &list("offsets")?, &list("indices")?);
    pattern.map(Matrix::ones).map(item).map_err(|why| args.span.fault(why))
}

/// `entries(MATRIX)`
pub(super) fn entries(emitter: &mut Emitter, args: &mut Arguments) -> Parsed<Item> {
    Ok(Item::Tensor(emitter.graph.constant(matrix(args)?.values.clone())))
}

/// `sparse_matmul(MATRIX, X, values = the matrix's own)`
pub(super) fn product(emitter: &mut Emitter, args: &mut Arguments) -> Parsed<Item> {
    let matrix = matrix(args)?;
    let x = emitter.tensor(&args.required("x")?, None)?;
    let dtype = emitter.graph.dtype(x);
    let values = match args.named("values") {
        Some(given) => Ok(emitter.tensor(&given, Some(dtype))?),
        None => {
            let own = emitter.graph.constant(matrix.values.clone());
            emitter.graph.cast(own, dtype)
        }
    };
    let op = Op::SparseMatMul(matrix.pattern.clone());
    let result = values.and_then(|values| emitter.graph.add(op, &[x, values]));
    result.map(Item::Tensor).map_err(|error| args.span.fault(error))
}

/// An expression for a matrix with this pattern.
pub(super) fn spell(pattern: &Pattern) -> String {
    let Some((file, transpose)) = &pattern.source else {
        return format!(
            "csr({:?}, {:?}, {:?})",
            pattern.shape(),
            pattern.offsets(),
            pattern.indices()
        );
    };
    let option = if *transpose { ", transpose = true" } else { "" };
    format!("sparse({}{option})", Quoted('"', &file.to_string_lossy()))
}

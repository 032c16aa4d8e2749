//! Which of a model's tensors a refit may replace.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use graphshot_ir::{Constant, DType, Graph, Op, Tensor, TensorType, WeightSource};
use graphshot_runtime::format::{Recipes, Role, Weight, fingerprint};

use super::onnx::{copies, read_weights};
use crate::{Error, graphs};

/// Marks the replaceable weights of each member, and lists all the tensors of the model's files.
/// The importer has relied on the elements of those that it has `consulted`.
pub fn mark(family: &mut [Graph], consulted: &HashSet<WeightSource>) -> Result<Vec<Weight>, Error> {
    let is_free = |tensor: &Tensor, source: &WeightSource| {
        can_be_weight(tensor.ty()) && !consulted.contains(source)
    };
    let mut listed = BTreeMap::<String, (PathBuf, Weight)>::new();
    let mut list = |tensor: &Tensor, WeightSource { file, name, .. }: &WeightSource, role| {
        let weight = Weight { name: name.clone(), ty: tensor.ty().clone(), role, copy_of: None };
        let (other, known) = listed.entry(name.clone()).or_insert((file.clone(), weight));
        if other != file && [role, known.role].contains(&Role::Replaceable) && role != Role::Unused
        {
            let (file, other) = (file.display(), other.display());
            return Err(Error::input(format!(
                "--refittable: {other} and {file} both have a weight `{name}`"
            )));
        }
        Ok(())
    };
    let fixed = |tensor: &Tensor| Role::Fixed(fingerprint(&tensor.to_bytes()));
    let mut files = BTreeSet::from_iter(consulted.iter().map(|source| source.file.clone()));
    for node in family.iter().flat_map(Graph::all_nodes) {
        if let Op::Constant(Constant { tensor, source: Some(source) }) = &node.op {
            list(
                tensor,
                source,
                if is_free(tensor, source) { Role::Replaceable } else { fixed(tensor) },
            )?;
            files.insert(source.file.clone());
        }
    }
    // A refit from a whole file meets its other tensors too. A graph that was built in memory has no file.
    for file in &files {
        for (name, tensor) in read_weights(file).unwrap_or_default() {
            let source = WeightSource { file: file.clone(), name, is_replaceable: false };
            list(
                &tensor,
                &source,
                if consulted.contains(&source) { fixed(&tensor) } else { Role::Unused },
            )?;
        }
    }
    for file in &files {
        for (name, original) in copies(file) {
            if let Some((_, copy)) = listed.get_mut(&name).filter(|known| known.0 == *file) {
                copy.copy_of = Some(original);
            }
        }
    }
    for graph in family {
        *graph = with_constants(graph, &|Constant { tensor, source }| {
            source.iter_mut().for_each(|source| source.is_replaceable = is_free(tensor, source));
        });
    }
    Ok(listed.into_values().map(|(_, weight)| weight).collect())
}

/// The members with new values for some of the weights that [`mark`] has listed, and the new list.
pub fn replace(
    family: &[Graph],
    listed: &[Weight],
    given: &[(&str, &Tensor)],
) -> Result<(Vec<Graph>, Vec<Weight>), Error> {
    let mut recipes = Recipes { weights: listed.into(), ..Recipes::default() };
    let admitted = recipes.admit(given)?;
    let mut new = BTreeMap::new();
    for (Weight { name, ty, .. }, bytes) in listed.iter().zip(admitted) {
        // A copy, since the caller's memory may only be lent.
        let tensor = bytes.map(|bytes| Tensor::from_bytes(ty.clone(), bytes.to_vec()));
        new.extend(tensor.transpose().map_err(Error::input)?.map(|tensor| (name, tensor)));
    }
    let change = |Constant { tensor, source }: &mut Constant| {
        if let Some(given) = source.as_ref().and_then(|source| new.get(&source.name)) {
            *tensor = given.clone();
        }
    };
    Ok((family.iter().map(|graph| with_constants(graph, &change)).collect(), recipes.weights))
}

/// A tensor with no axes is a number of the model's, such as an exponent, and a wide integer is a
/// size or an index.
fn can_be_weight(ty: &TensorType) -> bool {
    let is_learned = ty.dtype.is_float() || matches!(ty.dtype, DType::I8 | DType::U8);
    is_learned && ty.rank() > 0 && ty.elements() > 0
}

/// The graph, once `change` has seen each of its constants.
fn with_constants(graph: &Graph, change: &dyn Fn(&mut Constant)) -> Graph {
    let mut changed = graphs::translate(graph, |new, node, operands| {
        let mut op = node.op.map_regions(|region| with_constants(region, change));
        if let Op::Constant(constant) = &mut op {
            change(constant);
        }
        new.add_node(op, operands)
    });
    changed.notices = graph.notices.clone();
    changed
}

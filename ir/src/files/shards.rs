//! The index of a model's `.safetensors` shards, which names each tensor's file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::{Fallible, map, safetensors};
use crate::{Tensor, reading};

pub(super) const INDEX_ENDING: &str = ".safetensors.index.json";

#[derive(serde::Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

pub(super) fn read(path: &Path) -> Fallible<Vec<(String, Tensor)>> {
    let Index { weight_map } = serde_json::from_str(&reading::text(path)?)?;
    let mut tensors = Vec::new();
    for shard in BTreeSet::from_iter(weight_map.values()) {
        let file = reading::beside(path, shard.as_ref())?;
        let read = || reading::check_file(&file).and_then(|()| map(&file));
        let held = read().map_err(Into::into).and_then(safetensors::decode);
        let held = held.map_err(|why| format!("its shard {shard}: {why}"))?;
        tensors.extend(held.into_iter().filter(|(name, _)| weight_map.get(name) == Some(shard)));
    }
    Ok(tensors)
}

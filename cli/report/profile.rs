//! What `graphshot profile --json` printed.

use std::fs;
use std::path::{Path, PathBuf};

use graphshot::Arch;
use graphshot_runtime::format::Variant;
use serde_json::{Value, json};

use crate::failure::{Failure, Outcome, refuse};

pub struct Profile {
    path: PathBuf,
    pub device: String,
    pub target: Arch,
    /// Each node's label and origins, with its microseconds.
    nodes: Vec<(Value, f64)>,
}

impl Profile {
    pub fn read(path: &Path) -> Outcome<Self> {
        let fail =
            |why: String| Failure::BadInput(format!("cannot read {}: {why}", path.display()));
        let text = fs::read(path).map_err(|error| fail(error.to_string()))?;
        let parsed = serde_json::from_slice(&text).ok().and_then(|json| Self::parse(path, &json));
        parsed.ok_or_else(|| fail("it is not the output of `graphshot profile --json`".into()))
    }

    fn parse(path: &Path, json: &Value) -> Option<Self> {
        let node =
            |node: &Value| Some((json!([node["label"], node["origins"]]), node["us"].as_f64()?));
        Some(Self {
            path: path.into(),
            device: json["device"].as_str()?.into(),
            target: json["target"].as_str()?.parse().ok()?,
            nodes: json["nodes"].as_array()?.iter().map(node).collect::<Option<_>>()?,
        })
    }

    /// Refuses a profile of other kernels.
    pub fn check(&self, variant: &Variant) -> Outcome {
        let own = variant.graph.nodes.iter().map(|node| json!([node.label, node.origins]));
        let is_same = own.eq(self.nodes.iter().map(|node| node.0.clone()));
        if !is_same || self.target.to_string() != variant.target {
            let path = self.path.display();
            refuse!(
                "{path} times other kernels; give `report` the model and flags that it was made with"
            );
        }
        Ok(())
    }

    pub fn times(&self) -> impl Iterator<Item = f64> {
        self.nodes.iter().map(|node| node.1)
    }
}

//! What can go wrong with an ONNX file.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::{fmt, io};

use graphshot_ir::text::printable;
use graphshot_ir::{BindError, TensorError, TypeError};

use super::OPSETS;

/// So many of the nodes that share a refusal are shown by name.
const NAMED_NODES: usize = 3;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ImportError {
    #[error("cannot read {}: {error}", path.display())]
    Read { path: PathBuf, error: io::Error },
    #[error("{} is not a valid ONNX model: {reason}", path.display())]
    Malformed { path: PathBuf, reason: String },
    #[error(
        "the model uses ONNX opset {0}, and graphshot reads {first} to {last}. Export it with one \
         of those, or convert it with onnx.version_converter",
        first = OPSETS.start(),
        last = OPSETS.end()
    )]
    Opset(i64),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error("--cut {name}: the model has no such tensor{}", suggest(similar))]
    UnknownCut { name: String, similar: Vec<String> },
    #[error("--bound {name}: the model has no such tensor")]
    UnknownBound { name: String },
    #[error("{0}")]
    State(String),
    #[error("--set {name}: {reason}")]
    Set { name: String, reason: String },
    #[error(transparent)]
    Nodes(Problems),
}

fn suggest(names: &[String]) -> String {
    if names.is_empty() { String::new() } else { format!("; did you mean {}?", names.join(" or ")) }
}

/// Every node that cannot be imported, in the model's order.
#[derive(Debug)]
#[non_exhaustive]
pub struct Problems {
    pub nodes: Vec<Problem>,
    /// Tensors that the model could end at, so that it would need none of these nodes.
    pub cuts: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    pub node: String,
    /// The ONNX op, or "input" or "output".
    pub op: String,
    pub reason: String,
    /// Whether this is valid ONNX that graphshot lacks, and not a fault in the file.
    pub is_unsupported: bool,
}

impl Problem {
    /// The reason without the part of the node that it blames, as in `weight w: `.
    fn cause(&self) -> &str {
        self.reason.split_once(": ").map_or(&self.reason, |(_, cause)| cause)
    }
}

/// For nodes of one op that are refused for one cause. The first's reason speaks for all.
fn sentence(group: &[&Problem]) -> String {
    let Problem { node, op, reason, is_unsupported } = group[0];
    let verdict = if *is_unsupported { "not supported" } else { "invalid" };
    if group.len() == 1 {
        return format!("{node} ({op}) is {verdict}: {reason}");
    }
    let mut names = Vec::from_iter(group.iter().take(NAMED_NODES).map(|problem| &*problem.node));
    names.extend((group.len() > NAMED_NODES).then_some("..."));
    format!("{} {op} nodes ({}) are {verdict}: {reason}", group.len(), names.join(", "))
}

impl std::error::Error for Problems {}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.nodes.len() == 1 { "" } else { "s" };
        write!(f, "cannot import {} node{plural} of the model:", self.nodes.len())?;
        let mut groups: BTreeMap<_, Vec<&Problem>> = BTreeMap::new();
        let mut first_of_op = HashMap::new();
        for (place, problem) in self.nodes.iter().enumerate() {
            let op = *first_of_op.entry(&problem.op).or_insert(place);
            groups.entry((op, problem.is_unsupported, problem.cause())).or_default().push(problem);
        }
        for group in groups.values() {
            write!(f, "\n  {}", printable(&sentence(group)))?;
        }
        if !self.cuts.is_empty() {
            let flags: Vec<_> = self.cuts.iter().map(|name| shell_flag("--cut", name)).collect();
            let flags = printable(&flags.join(" "));
            write!(f, "\nTo compile the part of the model before that, add `{flags}`")?;
        }
        Ok(())
    }
}

/// A flag that can be pasted into a shell.
pub(super) fn shell_flag(option: &str, value: &str) -> String {
    if value.chars().all(|c| c.is_alphanumeric() || "_./:=".contains(c)) {
        format!("{option} {value}")
    } else {
        format!("{option}='{}'", value.replace('\'', r"'\''"))
    }
}

/// A problem, before it is known which node to blame.
#[derive(Debug)]
pub(super) enum Refusal {
    Invalid(String),
    Unsupported(String),
}

pub(super) type Lowered<T> = Result<T, Refusal>;

impl Refusal {
    pub fn at(self, node: &str, op: &str) -> Problem {
        let is_unsupported = matches!(self, Self::Unsupported(_));
        let (Self::Invalid(reason) | Self::Unsupported(reason)) = self;
        Problem { node: node.into(), op: op.into(), reason, is_unsupported }
    }

    /// Says which part of the node is at fault.
    pub fn within(mut self, part: &str) -> Self {
        let (Self::Invalid(reason) | Self::Unsupported(reason)) = &mut self;
        *reason = format!("{part}: {reason}");
        self
    }
}

impl From<TypeError> for Refusal {
    fn from(error: TypeError) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<TensorError> for Refusal {
    fn from(error: TensorError) -> Self {
        Self::Invalid(error.to_string())
    }
}

macro_rules! invalid {
    ($($reason:tt)+) => { $crate::onnx::error::Refusal::Invalid(format!($($reason)+)) };
}

macro_rules! unsupported {
    ($($reason:tt)+) => { $crate::onnx::error::Refusal::Unsupported(format!($($reason)+)) };
}

/// Refuses the node as invalid, unless the condition holds.
macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::onnx::error::invalid!($($reason)+));
        }
    };
}

pub(super) use {invalid, require, unsupported};

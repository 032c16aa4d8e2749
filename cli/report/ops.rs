//! A graph as rows, each with the rows that it reads and the kernels that do its work.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use graphshot_ir::{Graph, Node};
use graphshot_runtime::format;
use serde_json::{Value, json};

/// The kernels that do the work of each of the user's nodes.
pub struct Homes<'a>(HashMap<&'a str, Vec<usize>>);

impl<'a> Homes<'a> {
    pub fn new(kernels: &[&'a format::Node]) -> Self {
        let mut homes = HashMap::<_, Vec<_>>::new();
        for (index, kernel) in kernels.iter().enumerate() {
            kernel.origins.iter().for_each(|name| homes.entry(&**name).or_default().push(index));
        }
        Self(homes)
    }

    /// Those that have all of the names.
    fn of(&self, names: &[Arc<str>]) -> Vec<usize> {
        let mut each = names.iter().map(|name| self.0.get(&**name).map_or(&[][..], Vec::as_slice));
        let mut common = each.next().unwrap_or_default().to_vec();
        each.for_each(|kernels| common.retain(|kernel| kernels.contains(kernel)));
        common
    }
}

#[derive(Default)]
struct Row<'g> {
    names: Vec<Arc<str>>,
    ops: Vec<&'static str>,
    ty: String,
    from: BTreeSet<usize>,
    weights: Vec<String>,
    rules: &'g [&'static str],
    is_output: bool,
    is_control: bool,
}

/// The ops that one of the user's nodes stands for share a row.
pub fn as_written(graph: &Graph, homes: &Homes) -> Value {
    rows(graph, homes, |row, node| {
        let is_plain = !row.ops.is_empty() && !row.is_control && !node.op.is_control();
        is_plain && row.names == node.origin.nodes
    })
}

pub fn rewritten(graph: &Graph, homes: &Homes) -> Value {
    rows(graph, homes, |_, _| false)
}

type Continues = fn(&Row, &Node) -> bool;
type RowOf = HashMap<graphshot_ir::Value, usize>;

/// Constants get no row, and nor does what is computed from them alone. The ops in a loop or a
/// branch follow its own row.
fn add_rows<'g>(
    graph: &'g Graph,
    row_of: &mut RowOf,
    continues: Continues,
    rows: &mut Vec<Row<'g>>,
) {
    for node in graph.nodes() {
        if !node.op.is_control() && !node.operands.iter().any(|x| row_of.contains_key(x)) {
            continue;
        }
        if !rows.last().is_some_and(|row| continues(row, node)) {
            let (names, rules) = (node.origin.nodes.clone(), &*node.origin.rules);
            rows.push(Row { names, rules, ..Row::default() });
        }
        let (index, row) = (rows.len() - 1, rows.last_mut().expect("there is one by now"));
        row.ops.push(node.op.name());
        row.is_control = node.op.is_control();
        for &operand in &node.operands {
            match row_of.get(&operand) {
                Some(&source) => row.from.extend((source != index).then_some(source)),
                None => row.weights.push(graph.ty(operand).to_string()),
            }
        }
        for &result in &node.results {
            row.ty = graph.ty(result).to_string();
            row_of.insert(result, index);
        }
        for body in node.op.regions() {
            let mut inside = body.inputs().iter().map(|port| (port.value, index)).collect();
            add_rows(body, &mut inside, continues, rows);
        }
    }
}

fn rows(graph: &Graph, homes: &Homes, continues: Continues) -> Value {
    let (mut rows, mut row_of) = (Vec::new(), HashMap::new());
    for port in graph.inputs() {
        row_of.insert(port.value, rows.len());
        let (names, ty) = (vec![port.name.as_str().into()], graph.ty(port.value).to_string());
        rows.push(Row { names, ty, ..Row::default() });
    }
    add_rows(graph, &mut row_of, continues, &mut rows);
    for &index in graph.outputs().iter().filter_map(|port| row_of.get(&port.value)) {
        rows[index].is_output = true;
    }
    let describe = |row: &Row| {
        json!({
            "names": Vec::from_iter(row.names.iter().map(|name| &**name)),
            "ops": row.ops,
            "type": row.ty,
            "from": row.from,
            "weights": row.weights,
            "rules": row.rules,
            "isOutput": row.is_output,
            "isRemoved": !row.ops.is_empty() && !row.is_control && homes.of(&row.names).is_empty(),
            "kernels": if row.ops.is_empty() { Vec::new() } else { homes.of(&row.names) },
        })
    };
    rows.iter().map(describe).collect()
}

/// For each rule that fired, the user's nodes that it had a part in rewriting.
pub fn rules(graph: &Graph) -> BTreeMap<&'static str, BTreeSet<&str>> {
    let mut rules = BTreeMap::<_, BTreeSet<_>>::new();
    for origin in graph.all_nodes().into_iter().map(|node| &node.origin) {
        for &rule in &origin.rules {
            rules.entry(rule).or_default().extend(origin.nodes.iter().map(|name| &**name));
        }
    }
    rules
}

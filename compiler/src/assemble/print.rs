//! The text forms of a program.

use std::collections::BTreeSet;

use graphshot_runtime::format::{Node, NodeGraph, Region, Space, Variant, Work};

use super::{Program, Source};

impl Source {
    /// Why no neighbour took in the kernel's ops, if they are of a kind that can be fused.
    pub fn refusal(&self) -> Option<&str> {
        let (_, rest) = self.text.split_once("\n// Not fused into a neighbour: ")?;
        rest.split_once(".\n").map(|(reason, _)| reason)
    }
}

/// The paragraphs that start so differ from kernel to kernel, and are printed for each.
const SETTINGS: [&str; 4] =
    ["constexpr int ROWS", "constexpr int THREADS", "#define", "using Factor"];

impl Program {
    /// Every distinct kernel. A definition that an earlier kernel has printed is left out.
    pub fn cuda(&self) -> String {
        let (mut text, mut printed) = (String::new(), BTreeSet::new());
        for (module, source) in self.sources.iter().enumerate() {
            text += &format!("// ---- module {module}, for {} ----\n\n", source.arch);
            for paragraph in source.text.split("\n\n").map(str::trim).filter(|p| !p.is_empty()) {
                if SETTINGS.iter().any(|start| paragraph.starts_with(start))
                    || printed.insert(paragraph)
                {
                    text += &format!("{paragraph}\n\n");
                }
            }
        }
        text
    }

    /// Each variant's nodes, with their edges and the memory that they touch.
    pub fn listing(&self) -> String {
        let mut text = String::new();
        for variant in &self.variants {
            text += &format!("{}\n", title(variant));
            text += &format!(
                "arena {} bytes, {} live at most\n",
                variant.arena_bytes, variant.peak_live_bytes
            );
            text += &list(variant, &variant.graph);
        }
        text
    }

    /// The graphs, for Graphviz.
    pub fn dot(&self) -> String {
        let mut text = String::from("digraph plan {\n  node [shape=box];\n");
        for (place, variant) in self.variants.iter().enumerate() {
            text += &cluster(&place.to_string(), &title(variant), &variant.graph);
        }
        text + "}\n"
    }
}

/// The bodies of a loop or a branch follow it, indented. The repeats of a body are only named.
fn list(variant: &Variant, graph: &NodeGraph) -> String {
    let mut text = String::new();
    for stretch in graph.stretches() {
        let (index, node) = (stretch.first, &graph.nodes[stretch.first]);
        if let Some(repeats) = stretch.repeats() {
            text += &format!("{index:>4} {repeats}\n");
            continue;
        }
        let regions = |all: &[Region]| Vec::from_iter(all.iter().map(|r| region(variant, r)));
        let after = node.after.iter().map(|edge| edge.node.to_string()).collect();
        text += &format!("{index:>4} {}{}\n", node.label, launch(node));
        let (reads, writes) = (regions(&node.reads), regions(&node.writes));
        let lists = [
            ("from", node.origins.clone()),
            ("after", after),
            ("reads", reads),
            ("writes", writes),
        ];
        for (name, list) in lists.iter().filter(|list| !list.1.is_empty()) {
            text += &format!("       {name} {}\n", list.join(", "));
        }
        for (body, heading) in node.work.bodies().iter().zip(["do", "else"]) {
            text += &format!("       {heading}\n");
            text.extend(list(variant, body).lines().map(|line| format!("       {line}\n")));
        }
    }
    text
}

fn cluster(id: &str, title: &str, graph: &NodeGraph) -> String {
    let mut text = format!("  subgraph cluster_{id} {{\n    label={};\n", quoted(title));
    for (index, node) in graph.nodes.iter().enumerate() {
        let label = quoted(&format!("{}\n{}", node.label, node.origins.join("\n")));
        text += &format!("    n{id}_{index} [label={label}];\n");
        for edge in &node.after {
            text += &format!("    n{id}_{} -> n{id}_{index};\n", edge.node);
        }
        for (body, heading) in node.work.bodies().iter().zip(["do", "else"]) {
            let inner = format!("{id}_{index}_{heading}");
            text += &cluster(&inner, heading, body);
            if !body.nodes.is_empty() {
                text += &format!("    n{id}_{index} -> n{inner}_0 [style=dashed];\n");
            }
        }
    }
    text + "  }\n"
}

/// A string of DOT, which also gives a meaning to HTML's entities.
fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".into(),
        '&' => "&amp;".into(),
        _ if c.is_control() => format!("\\{}", c.escape_unicode()),
        _ => c.into(),
    });
    format!("\"{}\"", String::from_iter(escaped))
}

fn title(variant: &Variant) -> String {
    let inputs = variant.inputs.iter().map(|port| format!("{}: {}", port.name, port.ty));
    format!("{} ({})", variant.target, Vec::from_iter(inputs).join(", "))
}

fn launch(node: &Node) -> String {
    let Work::Kernel(launch) = &node.work else { return String::new() };
    let mut text =
        format!(": module {}, {} x {} threads", launch.module, launch.grid[0], launch.block[0]);
    if launch.cluster > 1 {
        text += &format!(", clusters of {}", launch.cluster);
    }
    if launch.dynamic_shared_bytes > 0 {
        text += &format!(", {} shared bytes", launch.dynamic_shared_bytes);
    }
    text
}

fn region(variant: &Variant, region: &Region) -> String {
    let space = match region.start.space {
        Space::Input(index) => &variant.inputs[index].name,
        Space::Output(index) => &variant.outputs[index].name,
        Space::State(index) => &variant.states[index].name,
        _ => "arena",
    };
    let span = format!("{space}[{}..{}]", region.start.offset, region.end());
    if region.is_contiguous() {
        span
    } else {
        format!("{span} ({} of each {})", region.width, region.pitch)
    }
}

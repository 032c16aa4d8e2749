//! Keeps the op tables in docs/onnx.md in step with the code.

use std::{env, fs};

use crate::onnx::OPSETS;
use crate::onnx::ops::{PREVIEW, PREVIEW_DOMAIN, SUPPORTED, contrib};

const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/onnx.md");
const START: &str = "<!-- Generated: UPDATE_DOCS=1 cargo test -p graphshot-compiler manual -->\n";
const END: &str = "<!-- End of the generated part. -->\n";

fn tables() -> String {
    let [settled, previews, prefixed, plain] =
        [SUPPORTED, PREVIEW, contrib::SUPPORTED, contrib::IN_STANDARD_DOMAIN]
            .map(|topics| topics.iter().map(|(_, ops)| ops.len()).sum::<usize>());
    let (count, others) = (settled + previews, prefixed + plain);
    let (first, last) = OPSETS.into_inner();
    let mut text = format!(
        "graphshot imports {count} standard ops, in opsets {first} to {last}, and {others} of onnxruntime's.\n\n"
    );
    text += "| Topic | Ops |\n|---|---|\n";
    let in_contrib = format!(", in `{}`", contrib::DOMAIN);
    let in_preview = format!(", in `{PREVIEW_DOMAIN}`");
    for (topics, domain) in [
        (SUPPORTED, ""),
        (PREVIEW, &in_preview),
        (contrib::SUPPORTED, &in_contrib),
        (contrib::IN_STANDARD_DOMAIN, ", in the standard's domain"),
    ] {
        for (topic, ops) in topics {
            let ops = Vec::from_iter(ops.iter().map(|op| op.0)).join(", ");
            text += &format!("| {topic}{domain} | {ops} |\n");
        }
    }
    text + "\nIt refuses all others.\n"
}

#[test]
fn the_manual_lists_the_ops() {
    let manual = fs::read_to_string(MANUAL).unwrap();
    let (head, rest) = manual.split_once(START).unwrap();
    let (listed, tail) = rest.split_once(END).unwrap();
    if env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(MANUAL, [head, START, &tables(), END, tail].concat()).unwrap();
    }
    assert_eq!(listed, tables(), "docs/onnx.md is out of date. Run this test with UPDATE_DOCS=1");
}

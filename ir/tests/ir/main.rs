mod control;
mod derivative;
mod files;
mod graph;
mod imports;
mod interpreter;
mod numerics;
mod sparse;
mod subscripts;
mod text;
mod text_errors;

use graphshot_ir::text::ParseError;
use graphshot_ir::{Bindings, Graph};

fn try_parse(source: &str) -> Result<Graph, ParseError> {
    graphshot_ir::text::parse(source, "test.gsir".as_ref(), &Bindings::default())
}

#[track_caller]
fn parse(source: &str) -> Graph {
    try_parse(source).unwrap_or_else(|error| panic!("{error}"))
}

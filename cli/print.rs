//! Results go to standard output, and notices to standard error. Neither panics on a closed pipe.
//!
//! All that the command says passes through here, and has its control characters escaped, so that
//! no name from a model or a plan can steer the terminal.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use clap::builder::styling::AnsiColor;
use graphshot::Tensor;
use graphshot_ir::text::{printable, steers_terminals};
use graphshot_ir::with_element;

use crate::failure::{Failure, Outcome};

macro_rules! notice {
    ($($message:tt)+) => {
        $crate::print::write_notice(&graphshot_ir::text::printable(&format!($($message)+)))
    };
}
pub(crate) use notice;

/// It may have several lines. Its heading has a colour on a terminal, unless `NO_COLOR` is set.
pub fn write_notice(message: &str) {
    let message = &printable_lines(message);
    let headings = [("error:", AnsiColor::Red), ("note:", AnsiColor::Cyan)];
    let coloured = headings.into_iter().find_map(|(heading, colour)| {
        let (style, rest) = (colour.on_default().bold(), message.strip_prefix(heading)?);
        Some(format!("{style}{heading}{style:#}{rest}"))
    });
    let _ = writeln!(anstream::stderr(), "{}", coloured.as_deref().unwrap_or(message));
}

/// Prints one line.
pub fn result(line: impl Display) -> Outcome {
    write_result(&printable(&line.to_string()))
}

/// Prints a text of many lines, such as a program.
pub fn listing(text: impl Display) -> Outcome {
    write_result(&printable_lines(&text.to_string()))
}

fn printable_lines(text: &str) -> String {
    Vec::from_iter(text.split('\n').map(printable)).join("\n")
}

pub fn write_result(text: &str) -> Outcome {
    write_now(&format!("{}\n", text.trim_end_matches('\n'))).map(drop)
}

/// Prints a part of a running text, with its tabs and lines, and says whether anything still reads it.
pub fn piece(text: &str) -> Outcome<bool> {
    write_now(&Vec::from_iter(text.split('\t').map(printable_lines)).join("\t"))
}

/// A reader that has left, as `head` does, is no failure.
fn write_now(text: &str) -> Outcome<bool> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::Machine(format!("cannot write to standard output: {error}")))
        }
        written => Ok(written.is_ok()),
    }
}

pub fn json(value: serde_json::Value) -> Outcome {
    // serde_json escapes only the first 32 control characters. The others can only be in strings.
    let mut text = String::new();
    for c in format!("{value:#}").chars() {
        match c {
            '\x7f'.. if steers_terminals(c) => text += &format!("\\u{:04x}", u32::from(c)),
            _ => text.push(c),
        }
    }
    write_result(&text)
}

#[derive(Clone, Copy)]
pub enum Align {
    Left,
    Right,
}

pub fn table<const N: usize>(columns: [Align; N], rows: &[[String; N]]) -> Outcome {
    let rows = Vec::from_iter(rows.iter().map(|row| row.each_ref().map(|cell| printable(cell))));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(columns).zip(widths).map(|((cell, align), width)| {
            let padding = " ".repeat(width - cell.chars().count());
            match align {
                Align::Left => format!("{cell}{padding}"),
                Align::Right => format!("{padding}{cell}"),
            }
        });
        result(cells.collect::<Vec<_>>().join("  ").trim_end())
    })
}

/// In decimal units.
pub fn bytes(count: u64) -> String {
    let units = [("GB", 1e9), ("MB", 1e6), ("kB", 1e3)];
    match units.into_iter().find(|&(_, size)| count as f64 >= size) {
        Some((unit, size)) => format!("{:.1} {unit}", count as f64 / size),
        None => format!("{count} B"),
    }
}

pub fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| printable(&item.to_string())).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

/// One of a tensor's elements, by its row-major position, with no more digits than its type holds.
pub fn element(tensor: &Tensor, position: usize) -> String {
    with_element!(tensor.dtype(), T => {
        format!("{:?}", tensor.values::<T>().expect("that is its type")[position])
    })
}

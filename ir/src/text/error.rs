//! Faults in a program's text, and how they are shown.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::sources::Sources;

/// The most calls that are shown under a fault in a function.
const MAX_CALLS_SHOWN: usize = 4;

/// A range of bytes in the [`Sources`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn to(self, last: Span) -> Span {
        Span { start: self.start, end: last.end }
    }

    pub fn fault(self, message: impl ToString) -> Fault {
        Fault { span: self, message: message.to_string(), calls: Vec::new() }
    }

    pub fn text(self, source: &str) -> &str {
        &source[self.start..self.end]
    }
}

#[derive(Debug)]
pub(super) struct Fault {
    span: Span,
    message: String,
    /// The calls that led here, innermost first.
    calls: Vec<Span>,
}

impl Fault {
    pub fn called_from(mut self, call: Span) -> Self {
        self.calls.push(call);
        self
    }
}

pub(super) type Parsed<T> = Result<T, Fault>;

/// A fault in a program's text. It displays as the message, then the file, line, column and source line.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}\n{excerpt}")]
pub struct ParseError {
    message: String,
    excerpt: String,
    file: String,
    line: usize,
    column: usize,
}

impl ParseError {
    pub(super) fn new(fault: Fault, sources: &Sources) -> Self {
        let (file, own) = sources.file_of(fault.span);
        let before = &sources.text[own.start..fault.span.start];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;

        let calls = fault.calls.iter().take(MAX_CALLS_SHOWN);
        let marks = [(fault.span, None)].into_iter();
        let marks = Vec::from_iter(marks.chain(calls.map(|&call| (call, Some("in this call")))));
        let file_start = |mark: &(Span, _)| sources.file_of(mark.0).1.start;
        let snippets = marks.chunk_by(|a, b| file_start(a) == file_start(b)).map(|marks| {
            let (path, file) = sources.file_of(marks[0].0);
            let annotations = marks.iter().map(|&(span, label)| {
                let kind =
                    if label.is_some() { AnnotationKind::Context } else { AnnotationKind::Primary };
                kind.span(span.start - file.start..span.end - file.start).label(label)
            });
            let snippet = Snippet::source(file.text(&sources.text));
            snippet.path(path.to_string_lossy()).annotations(annotations)
        });
        let report = [Level::ERROR.primary_title("").elements(snippets)];
        // The title is left to the caller, who has its own way to say "error".
        let rendered = Renderer::plain().render(&report);
        let excerpt = rendered.split_once('\n').map_or("", |(_, excerpt)| excerpt).into();
        Self { message: fault.message, excerpt, file: file.display().to_string(), line, column }
    }

    /// What is wrong, without where.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Where and what, without the source line.
    pub fn in_one_line(&self) -> String {
        format!("{}:{}: {}", self.file, self.line, self.message)
    }

    /// The line and the column, both counted from one.
    pub fn position(&self) -> (usize, usize) {
        (self.line, self.column)
    }
}

/// Ends a message about an unknown name with the known one that it is a slip of the finger from.
pub(super) fn suggestion<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let allowed = (unknown.len() / 3).clamp(1, 3);
    let similar = known.into_iter().filter(|name| name.len().abs_diff(unknown.len()) <= allowed);
    match similar.map(|name| (strsim::osa_distance(unknown, name), name)).min() {
        Some((distance, name)) if distance <= allowed && distance < unknown.len() => {
            format!("; did you mean `{name}`?")
        }
        _ => String::new(),
    }
}

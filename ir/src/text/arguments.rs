//! Matching a call's arguments with what its callee takes.

use std::collections::VecDeque;

use super::error::{Parsed, Span};
use super::item::Located;
use super::syntax::Name;

/// The arguments of one call. The callee takes what it knows, and what is left over is a fault.
pub(super) struct Arguments<'a> {
    pub callee: &'a Name,
    pub span: Span,
    positional: VecDeque<Located>,
    named: Vec<(&'a Name, Located)>,
    asked: Vec<&'a str>,
}

impl<'a> Arguments<'a> {
    pub fn new(callee: &'a Name, span: Span) -> Self {
        Self { callee, span, positional: VecDeque::new(), named: Vec::new(), asked: Vec::new() }
    }

    pub fn push(&mut self, label: Option<&'a Name>, value: Located) -> Parsed<()> {
        match label {
            None if self.named.is_empty() => self.positional.push_back(value),
            None => {
                return Err(value.span.fault("after a named argument, this one needs a name too"));
            }
            Some(label) if self.named.iter().any(|(given, _)| given.text == label.text) => {
                return Err(label.span.fault(format!("`{}` is given twice", label.text)));
            }
            Some(label) => self.named.push((label, value)),
        }
        Ok(())
    }

    pub fn put_first(&mut self, value: Located) {
        self.positional.push_front(value);
    }

    /// The first `count` arguments, or all that have no name.
    pub fn operands(&mut self, count: Option<usize>) -> Parsed<Vec<Located>> {
        let (callee, given) = (&self.callee.text, self.positional.len());
        let count = count.unwrap_or(given.max(1));
        if given < count {
            let plural = if count == 1 { "" } else { "s" };
            return Err(self
                .span
                .fault(format!("`{callee}` takes {count} operand{plural}, not {given}")));
        }
        Ok(self.positional.drain(..count).collect())
    }

    /// An argument that must come with its name.
    pub fn named(&mut self, name: &'a str) -> Option<Located> {
        self.asked.push(name);
        let at = self.named.iter().position(|(label, _)| *label.text == *name)?;
        Some(self.named.remove(at).1)
    }

    pub fn all_named(&mut self) -> Vec<(&'a Name, Located)> {
        std::mem::take(&mut self.named)
    }

    /// An argument that comes with its name, or else is the next one.
    pub fn optional(&mut self, name: &'a str) -> Option<Located> {
        self.named(name).or_else(|| self.positional.pop_front())
    }

    pub fn required(&mut self, name: &'a str) -> Parsed<Located> {
        let missing = self.span.fault(format!("`{}` needs `{name}`", self.callee.text));
        self.optional(name).ok_or(missing)
    }

    /// A named argument as `read` reads it, or the default.
    pub fn named_or<T>(
        &mut self,
        name: &'a str,
        default: T,
        read: impl FnOnce(&Located) -> Parsed<T>,
    ) -> Parsed<T> {
        self.named(name).as_ref().map_or(Ok(default), read)
    }

    pub fn finish(self) -> Parsed<()> {
        let callee = &self.callee.text;
        let known = match self.asked.as_slice() {
            [] => String::new(),
            names => format!("; by name it takes {}", names.join(", ")),
        };
        if let Some((label, _)) = self.named.first() {
            return Err(label.span.fault(format!("`{callee}` has no `{}`{known}", label.text)));
        }
        match self.positional.front() {
            Some(extra) => {
                Err(extra.span.fault(format!("too many arguments for `{callee}`{known}")))
            }
            None => Ok(()),
        }
    }
}

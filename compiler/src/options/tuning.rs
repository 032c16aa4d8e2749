//! The tuning file: each kernel's choice, as text.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use graphshot_ir::reading;

use super::{Options, Precision};
use crate::{Arch, Error};

const HEADER: &str = "graphshot tuning 1";

/// Measured choices for one model, architecture and precision. With them any machine builds the
/// plan that was measured.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tuning {
    pub(crate) arch: Arch,
    pub(crate) precision: Precision,
    /// The GPU that it was measured on, for people.
    pub(crate) device: String,
    pub(crate) choices: BTreeMap<String, String>,
}

impl Tuning {
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let within = |why: &dyn fmt::Display| Error::input(format!("{}: {why}", path.display()));
        reading::text(path).map_err(|why| within(&why))?.parse().map_err(|why| within(&why))
    }

    /// If that fails, any earlier file at `path` is as it was.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        graphshot_ir::write_atomically(path, |out| write!(out, "{self}"))
            .map_err(|why| Error::input(format!("cannot write {}: {why}", path.display())))
    }

    /// Checks that the file was made for the options' precision, and for one of their targets.
    pub(crate) fn check_options(&self, options: &Options) -> Result<(), Error> {
        if !options.targets.contains(&self.arch) || options.precision != self.precision {
            let Self { arch, precision, .. } = self;
            let flags = format!("--arch {arch} --precision {precision}");
            return Err(Error::input(format!(
                "the tuning file is for `{flags}`; give those, or tune again"
            )));
        }
        Ok(())
    }

    /// Given each problem of a plan and the choice made for it, says which entries did not apply. A
    /// later version may have replaced their kernels. If it knows no problem, it is another model's.
    pub(crate) fn unapplied<'a>(
        &self,
        decisions: impl Iterator<Item = (&'a String, &'a String)>,
    ) -> Result<Vec<String>, Error> {
        let made: BTreeMap<_, _> = decisions.collect();
        if let Some(first) = self.choices.keys().next()
            && !self.choices.keys().any(|problem| made.contains_key(problem))
        {
            return Err(Error::input(format!(
                "the tuning file is for another model or other shapes: no kernel is `{first}`, nor \
                 any other that it names. Tune again, or compile without it"
            )));
        }
        let why = |(problem, choice): (&String, &String)| match made.get(problem) {
            None => Some(format!("no kernel is `{problem}`")),
            Some(&taken) => {
                (taken != choice).then(|| format!("`{choice}` is no choice for `{problem}`"))
            }
        };
        let entries = self.choices.iter().filter_map(why);
        Ok(entries.map(|why| format!("an entry of the tuning file did not apply: {why}")).collect())
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { arch, precision, device, choices } = self;
        writeln!(f, "{HEADER}\narch = {arch}\nprecision = {precision}\ndevice = {device}\n")?;
        choices.iter().try_for_each(|(problem, choice)| writeln!(f, "{problem} = {choice}"))
    }
}

impl FromStr for Tuning {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
        let mut lines = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
        if lines.next().is_none_or(|(first, _)| first != HEADER) {
            return Err(Error::input(format!(
                "a tuning file starts with `{HEADER}`, and this does not"
            )));
        }
        let mut choices = BTreeMap::new();
        for (line, number) in lines {
            let fault = |why: &str| Error::input(format!("line {number} {why}"));
            let (name, value) = line.split_once('=').ok_or_else(|| fault("is not NAME = VALUE"))?;
            if choices.insert(name.trim().to_string(), value.trim().to_string()).is_some() {
                return Err(fault("repeats a name"));
            }
        }
        let mut field = |name: &str| {
            let missing = || Error::input(format!("it has no line `{name} = ...`"));
            choices.remove(name).ok_or_else(missing)
        };
        let (arch, precision) = (field("arch")?.parse()?, field("precision")?.parse()?);
        Ok(Self { arch, precision, device: field("device")?, choices })
    }
}

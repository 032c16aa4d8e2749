//! The `.shot` file, which docs/plan-format.md describes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use graphshot_ir::{DType, reading};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::Contents;
use super::format::{Module, Recipes, Variant};

/// The high bit and the line ending give away a transfer that treated the file as text.
pub const MAGIC: &[u8] = b"\x89SHOT\r\n\0";
/// The newest that it reads. A plan is written in the first version that holds all that it uses.
const VERSION: u64 = 2;

/// The magic, then as little-endian u64: version, file length, checksum.
const PREAMBLE_BYTES: usize = 32;
/// The header's length comes next, as the first thing under the checksum.
const HEADER_START: usize = PREAMBLE_BYTES + 8;
const ALIGNMENT: usize = 4096;

/// Its ranges count from the start of the payload, which is the first aligned offset after it.
#[derive(Serialize, Deserialize)]
struct Header<'a> {
    variants: Cow<'a, [Variant]>,
    modules: Vec<ModuleEntry>,
    constants: Range<usize>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    attachments: BTreeMap<String, Range<usize>>,
    /// With the range of their data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    recipes: Option<(Cow<'a, Recipes>, Range<usize>)>,
}

#[derive(Serialize, Deserialize)]
struct ModuleEntry {
    target: String,
    entry: String,
    cubin: Range<usize>,
    ptx: Option<Range<usize>>,
    /// Absent for [`USUAL_CUDA`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cuda: Option<u32>,
}

const USUAL_CUDA: u32 = 13;

/// The file in parts, so that writing it makes no copy of the weights.
pub fn encode(contents: &Contents) -> Vec<Cow<'_, [u8]>> {
    let mut payload = Payload::default();
    let constants = payload.push(&contents.constants);
    let modules = contents.modules.iter().map(|module| ModuleEntry {
        target: module.target.clone(),
        entry: module.entry.clone(),
        cubin: payload.push(&module.cubin),
        ptx: module.ptx.as_ref().map(|ptx| payload.push(ptx.as_bytes())),
        cuda: Some(module.cuda).filter(|&cuda| cuda != USUAL_CUDA),
    });
    let (variants, modules) = (Cow::from(&contents.variants), modules.collect());
    let attachments = contents
        .attachments
        .iter()
        .map(|(name, text)| (name.clone(), payload.push(text.as_bytes())));
    let attachments = attachments.collect();
    let recipes =
        contents.recipes.as_ref().map(|own| (Cow::Borrowed(own), payload.push(&own.data)));
    let header = Header { variants, modules, constants, attachments, recipes };
    let header = serde_json::to_vec(&header).expect("a header holds nothing that JSON cannot");

    let mut head = [&(header.len() as u64).to_le_bytes(), header.as_slice()].concat();
    let payload_start = (HEADER_START + header.len()).next_multiple_of(ALIGNMENT);
    head.resize(payload_start - PREAMBLE_BYTES, 0);

    let mut checksum = Xxh3::new();
    checksum.update(&head);
    payload.parts.iter().for_each(|part| checksum.update(part));
    let is_new = |variant: &Variant| {
        let mut ports = variant.inputs.iter().chain(&variant.outputs).chain(&variant.states);
        !variant.counts.is_empty() || ports.any(|port| port.ty.dtype > DType::Bool)
    };
    let words = [
        if contents.variants.iter().any(is_new) { 2 } else { 1 },
        (payload_start + payload.bytes) as u64,
        checksum.digest(),
    ];
    let preamble = [MAGIC, words.map(u64::to_le_bytes).as_flattened()].concat();

    [preamble.into(), head.into()]
        .into_iter()
        .chain(payload.parts.into_iter().map(Cow::from))
        .collect()
}

#[derive(Default)]
struct Payload<'a> {
    parts: Vec<&'a [u8]>,
    bytes: usize,
}

impl<'a> Payload<'a> {
    fn push(&mut self, part: &'a [u8]) -> Range<usize> {
        self.parts.push(part);
        self.bytes += part.len();
        self.bytes - part.len()..self.bytes
    }
}

pub fn decode(file: Bytes) -> Result<Contents, String> {
    check_integrity(&file)?;
    parse(file).map_err(|why| format!("the plan is malformed ({why}); compile the model again"))
}

fn word(file: &[u8], index: usize) -> u64 {
    u64::from_le_bytes(file.as_chunks().0[index])
}

fn check_integrity(file: &[u8]) -> Result<(), String> {
    const AGAIN: &str = "copy it again, or compile the model again";
    if !file.starts_with(MAGIC) && !MAGIC.starts_with(file) {
        let other = "this is not a graphshot plan; make one with `graphshot compile MODEL`";
        return Err(reading::stand_in(file).unwrap_or(other).into());
    }
    let found = file.len();
    if found < HEADER_START {
        return Err(format!("the plan is cut short, at {found} bytes; {AGAIN}"));
    }
    let (version, length, checksum) = (word(file, 1), word(file, 2), word(file, 3));
    if !(1..=VERSION).contains(&version) {
        let upgrade = if version > VERSION { "upgrade graphshot, or " } else { "" };
        return Err(format!(
            "the plan has format version {version}, and this graphshot reads up to version {VERSION}; \
             {upgrade}compile the model again with this one"
        ));
    }
    if (found as u64) < length {
        return Err(format!("the plan is cut short, at {found} of {length} bytes; {AGAIN}"));
    }
    if found as u64 != length || xxh3_64(&file[PREAMBLE_BYTES..]) != checksum {
        return Err(format!("the plan is damaged: its checksum does not match; {AGAIN}"));
    }
    Ok(())
}

fn parse(file: Bytes) -> Result<Contents, String> {
    let section = |bytes: &Bytes, range: Range<usize>| match bytes.get(range.clone()) {
        Some(_) => Ok(bytes.slice(range)),
        None => Err("a section lies outside the file".to_owned()),
    };
    let header_end = HEADER_START.saturating_add(word(&file, 4) as usize);
    let header = section(&file, HEADER_START..header_end)?;
    let header: Header = serde_json::from_slice(&header).map_err(|error| error.to_string())?;
    let payload = section(&file, header_end.next_multiple_of(ALIGNMENT)..file.len())?;

    let text =
        |range| String::from_utf8(section(&payload, range)?.to_vec()).map_err(|e| e.to_string());
    let modules = header.modules.into_iter().map(|module| {
        Ok(Module {
            target: module.target,
            entry: module.entry,
            cubin: section(&payload, module.cubin)?.to_vec(),
            ptx: module.ptx.map(text).transpose()?,
            cuda: module.cuda.unwrap_or(USUAL_CUDA),
        })
    });
    let attachments = header.attachments.into_iter().map(|(name, range)| Ok((name, text(range)?)));
    let recipes = header.recipes.map(|(recipes, data)| {
        section(&payload, data).map(|data| Recipes { data, ..recipes.into_owned() })
    });
    Ok(Contents {
        recipes: recipes.transpose()?,
        variants: header.variants.into_owned(),
        modules: modules.collect::<Result<_, String>>()?,
        constants: section(&payload, header.constants)?,
        attachments: attachments.collect::<Result<_, String>>()?,
    })
}

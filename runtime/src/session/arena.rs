//! The arena: one allocation, or for a memory checker's sake, one for each buffer in it.

use std::ops::Range;

use crate::cuda::{Buffer, Stream};
use crate::format::{Node, Space};
use crate::plan::accesses;
use crate::{Engine, Error};

/// Of every allocation. A piece keeps its offset's remainder, so that kernels find what they assume.
const ALIGNMENT: u64 = 256;

/// Its pieces are in order, and there is at least one.
pub struct Arena(Vec<Piece>);

struct Piece {
    span: Range<u64>,
    buffer: Buffer,
}

impl Arena {
    pub fn new(engine: &Engine, separate_buffers: bool) -> Result<Self, Error> {
        let nodes = engine.family().flat_map(|variant| &variant.graph.nodes);
        let mut spans = if separate_buffers { buffers(nodes) } else { Vec::new() };
        if spans.is_empty() {
            spans.push(0..engine.family().map(|variant| variant.arena_bytes).fold(0, u64::max));
        }
        let allocate = |span: Range<u64>| {
            let bytes = span.end - span.start + span.start % ALIGNMENT;
            Ok(Piece { buffer: Buffer::new(engine.device().context, bytes as usize)?, span })
        };
        spans.into_iter().map(allocate).collect::<Result<_, Error>>().map(Self)
    }

    pub fn address(&self, offset: u64) -> u64 {
        // A pointer may lie before the first byte that is used through it.
        let index = self.0.partition_point(|piece| piece.span.end <= offset);
        let Piece { span, buffer } = &self.0[index.min(self.0.len() - 1)];
        buffer.address() + span.start % ALIGNMENT + offset - span.start
    }

    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.0.iter().map(|piece| &piece.buffer)
    }

    /// Its first `bytes`, with zeros between the pieces.
    pub fn read(&self, stream: &Stream, bytes: u64) -> Result<Vec<u8>, Error> {
        let mut contents = Vec::new();
        for Piece { span, buffer } in &self.0 {
            let (skipped, length) = (span.start % ALIGNMENT, span.end - span.start);
            contents.resize(span.start as usize, 0);
            contents.extend(&buffer.read(stream, (skipped + length) as usize)?[skipped as usize..]);
        }
        contents.resize(bytes as usize, 0);
        Ok(contents)
    }
}

/// The stretches that nodes touch, joined where they overlap. Buffers that share bytes stay as one.
fn buffers<'a>(nodes: impl Iterator<Item = &'a Node>) -> Vec<Range<u64>> {
    let regions = nodes.flat_map(accesses).map(|(region, _)| region);
    let used = regions.filter(|region| region.start.space == Space::Arena && !region.is_empty());
    let mut spans: Vec<_> = used.map(|region| region.start.offset..region.end()).collect();
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|later, kept| {
        let overlaps = later.start < kept.end;
        if overlaps {
            kept.end = kept.end.max(later.end);
        }
        overlaps
    });
    spans
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{Address, Work};

    #[test]
    fn buffers_that_only_touch_are_apart() {
        let at = |offset| Address { space: Space::Arena, offset };
        let copy = |(from, to, bytes)| Node {
            label: "copy".into(),
            origins: Vec::new(),
            effort: Default::default(),
            estimate: None,
            work: Work::Copy { from: at(from), to: at(to), bytes },
            after: Vec::new(),
            reads: Vec::new(),
            writes: Vec::new(),
        };
        let nodes = [(0, 256, 256), (1024, 300, 16), (1030, 2048, 100), (9, 900, 0)].map(copy);
        assert_eq!(buffers(nodes.iter()), [0..256, 256..512, 1024..1130, 2048..2148]);
    }
}

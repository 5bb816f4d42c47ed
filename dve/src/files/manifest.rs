//! A file's pieces, and how each is checked against the file's hash.
//!
//! BLAKE3 is a tree, and a piece is one of its subtrees. The *manifest* has the chaining value of each.

use std::ops::Range;

use blake3::{
    Hasher,
    hazmat::{ChainingValue, HasherExt, Mode, merge_subtrees_non_root, merge_subtrees_root},
};

use crate::{Error, FileHash};

const SMALLEST_PIECE: u64 = 64 * 1024;
/// Pieces are as small as gives no more than this many.
const MAX_PIECES: usize = 4096;

/// How a file of some size is cut.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Layout {
    pub(super) size: u64,
}

#[derive(Clone)]
pub(super) struct Manifest {
    pub(super) layout: Layout,
    /// That of a file of one piece is its hash.
    values: Vec<ChainingValue>,
}

impl Layout {
    fn piece_size(self) -> u64 {
        self.size.div_ceil(MAX_PIECES as u64).next_power_of_two().max(SMALLEST_PIECE)
    }

    /// An empty file has one.
    pub(super) fn pieces(self) -> usize {
        self.size.div_ceil(self.piece_size()).max(1) as usize
    }

    pub(super) fn range(self, piece: usize) -> Range<u64> {
        let at = |piece: usize| (piece as u64 * self.piece_size()).min(self.size);
        at(piece)..at(piece + 1)
    }

    pub(super) fn length(self, piece: usize) -> usize {
        self.range(piece).count()
    }

    /// The bytes of the manifest as it travels, with the last piece.
    pub(super) fn manifest_length(self) -> usize {
        size_of::<ChainingValue>() * self.pieces() + self.length(self.pieces() - 1)
    }

    fn value(self, piece: usize, data: &[u8]) -> ChainingValue {
        match self.pieces() {
            1 => blake3::hash(data).into(),
            _ => Hasher::new()
                .set_input_offset(self.range(piece).start)
                .update(data)
                .finalize_non_root(),
        }
    }
}

impl Manifest {
    /// One to which each piece is yet to be [added](Self::add).
    pub(super) fn new(layout: Layout) -> Self {
        Self { layout, values: Vec::new() }
    }

    /// Reads one as it travels, and returns it with the last piece if both are right.
    pub(super) fn read(hash: FileHash, layout: Layout, data: &[u8]) -> Option<(Self, &[u8])> {
        let (values, last) = data.split_at_checked(size_of::<ChainingValue>() * layout.pieces())?;
        let manifest = Self { layout, values: values.as_chunks().0.to_vec() };
        (manifest.hash() == hash && manifest.accepts(layout.pieces() - 1, last))
            .then_some((manifest, last))
    }

    pub(super) fn bytes(&self) -> &[u8] {
        self.values.as_flattened()
    }

    /// The piece that is to be added next, unless it has all.
    pub(super) fn next(&self) -> Option<usize> {
        Some(self.values.len()).filter(|&piece| piece < self.layout.pieces())
    }

    pub(super) fn add(&mut self, data: &[u8]) {
        self.values.push(self.layout.value(self.values.len(), data));
    }

    pub(super) fn accepts(&self, piece: usize, data: &[u8]) -> bool {
        data.len() == self.layout.length(piece)
            && self.values.get(piece) == Some(&self.layout.value(piece, data))
    }

    pub(super) fn hash(&self) -> FileHash {
        FileHash(match &self.values[..] {
            [] => Default::default(),
            &[only] => only,
            values => {
                let [left, right] = halves(values);
                merge_subtrees_root(&left, &right, Mode::Hash).into()
            }
        })
    }
}

/// The two subtrees over two values or more. The left one is the largest that is full.
fn halves(values: &[ChainingValue]) -> [ChainingValue; 2] {
    <[_; 2]>::from(values.split_at(values.len().next_power_of_two() / 2)).map(|half| match half {
        &[only] => only,
        half => {
            let [left, right] = halves(half);
            merge_subtrees_non_root(&left, &right, Mode::Hash)
        }
    })
}

pub(super) fn check_size(size: u64, most: u64) -> Result<(), Error> {
    let [size, most] = [size, most].map(|bytes| bytes.try_into().unwrap_or(usize::MAX));
    Error::check_size("the file", size, most)
}

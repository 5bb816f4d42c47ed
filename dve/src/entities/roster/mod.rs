//! A cell's *roster*: the entities in its feed, in bulk.
//!
//! Who they are is in *pages* of eight, which are written again when one of the eight comes or
//! goes. Where they have moved since is in a *bundle* for up to 160 of them, in a few bytes each. The
//! cell's root signs each page and each bundle once, and so vouches for them.

mod reader;
mod writer;

use palmier_overlay::Malformed;

pub(super) use self::{
    reader::{Roster, Word},
    writer::RosterWriter,
};
use crate::motion::{Delta, Reader, Writer};

/// The slots of a page, and the pages of a bundle.
const SLOTS: usize = 8;
const PAGES: usize = 63;
/// The bits of a bundle's number of pages.
const COUNT_BITS: u32 = 6;
const VERSION_BITS: u32 = 6;
/// The bits of a usual rise of a serial.
const USUAL_RISE: u32 = 2;
/// A tolerance that has grown further takes a new page.
const MAX_DOUBLINGS: u64 = 3;

/// What an item of a cell's feed stands for.
#[derive(Clone, Copy)]
pub(super) enum CellItem {
    Header,
    /// The crowd in the child with this octant.
    Crowd(usize),
    Bundle(u64),
    /// By its bundle, and its index there.
    Page(u64, usize),
    /// Of a later release.
    Unknown,
}

impl CellItem {
    /// The items from one bundle to the next.
    const STRIDE: u64 = 64;

    pub(super) fn of(item: u64) -> Self {
        match (item / Self::STRIDE, (item % Self::STRIDE) as usize) {
            (0, 0) => Self::Header,
            (0, index @ 1..=8) => Self::Crowd(index - 1),
            (bundle @ 1.., 0) => Self::Bundle(bundle - 1),
            (bundle @ 1.., index @ 1..=PAGES) => Self::Page(bundle - 1, index - 1),
            _ => Self::Unknown,
        }
    }

    pub(super) fn number(self) -> u64 {
        match self {
            Self::Header => 0,
            Self::Crowd(octant) => octant as u64 + 1,
            Self::Bundle(bundle) => (bundle + 1) * Self::STRIDE,
            Self::Page(bundle, index) => Self::Bundle(bundle).number() + index as u64 + 1,
            Self::Unknown => Self::STRIDE - 1,
        }
    }
}

/// How a slot differs from its page.
struct Change {
    listed: bool,
    moved: Option<Move>,
}

/// By how much a serial has risen, how often the tolerance has doubled, and the track from where the
/// page has it.
struct Move {
    rise: u64,
    doublings: u64,
    delta: Delta,
}

/// The changes to one version of a page.
struct Changes {
    version: u64,
    slots: [Option<Change>; SLOTS],
}

impl Changes {
    fn write(changes: Option<&Self>, writer: &mut Writer) {
        let changes = changes.filter(|it| it.slots.iter().any(Option::is_some));
        writer.flag(changes.is_some());
        let Some(Self { version, slots }) = changes else { return };
        writer.bits(VERSION_BITS, *version);
        for slot in slots {
            writer.flag(slot.is_some());
            let Some(Change { listed, moved }) = slot else { continue };
            writer.flag(*listed);
            writer.number(USUAL_RISE, moved.as_ref().map_or(0, |it| it.rise));
            if let Some(Move { doublings, delta, .. }) = moved {
                writer.number(0, *doublings);
                delta.write_position(writer);
            }
        }
    }

    fn read(reader: &mut Reader) -> Result<Option<Self>, Malformed> {
        if !reader.flag()? {
            return Ok(None);
        }
        let mut changes = Self { version: reader.bits(VERSION_BITS)?, slots: Default::default() };
        for slot in &mut changes.slots {
            if reader.flag()? {
                let (listed, rise) = (reader.flag()?, reader.number(USUAL_RISE)?);
                let moved = (rise > 0).then(|| -> Result<_, Malformed> {
                    let doublings = reader.number(0)?.min(MAX_DOUBLINGS);
                    Ok(Move { rise, doublings, delta: Delta::read_position(reader)? })
                });
                *slot = Some(Change { listed, moved: moved.transpose()? });
            }
        }
        Ok(Some(changes))
    }
}

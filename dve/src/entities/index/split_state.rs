//! Whether a cell is split. That is an object in the cell's group, so it outlives the root.

use bytes::Bytes;
use palmier_overlay::{Id, Overlay, Time};
use palmier_proto::store::Record;

use crate::{
    Error, Outcome, Ticket,
    cells::Split,
    context::Context,
    keys::Reserved,
    space::Cell,
    store::{Client, Patience, Request},
};

/// The object is named after its cell, so that its holders can tell that the group is a cell's.
fn object(cell: Cell) -> String {
    format!("{:x}/{:x}", cell.layer().0, cell.path())
}

/// Whether a record says no more than that the cell of this key is split, or not.
pub(crate) fn is_of(overlay: &Overlay, key: Id, record: &Record) -> bool {
    let number = |text| u64::from_str_radix(text, 16).ok();
    let cell = record
        .name
        .split_once('/')
        .and_then(|(layer, path)| Cell::from_path(number(layer)?, number(path)?).ok());
    cell.is_some_and(|cell| object(cell) == record.name && Reserved::Cell(cell).key(overlay) == key)
        && record.tag.is_empty()
        && record.value.as_ref().is_none_or(Bytes::is_empty)
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum SplitState {
    #[default]
    Unread,
    Reading(Ticket),
    Leaf,
    Split(Split),
}

impl SplitState {
    /// Whether the cell is split, once that is known.
    pub(super) fn is_split(self) -> Option<bool> {
        match self {
            Self::Unread | Self::Reading(_) => None,
            Self::Leaf => Some(false),
            Self::Split(_) => Some(true),
        }
    }

    pub(super) fn read(&mut self, cx: &mut Context, (key, cell): (Id, Cell)) {
        if *self == Self::Unread {
            let ticket =
                cx.request(Client::Cells, key, Request::get(object(cell)).with(Patience::None));
            *self = ticket.map_or(Self::Leaf, Self::Reading);
        }
    }

    pub(super) fn as_read(now: Time, result: Result<Outcome, Error>) -> Self {
        let split = matches!(result, Ok(Outcome::Read { value: Some(_), .. }));
        if split { Self::Split(Split::inherited(now)) } else { Self::Leaf }
    }

    /// Splits or merges, given how many entities in the cell's space would fit its children. It
    /// does not wait for the write: a root that misses it only decides again.
    pub(super) fn decide(&mut self, cx: &mut Context, (key, cell): (Id, Cell), small: usize) {
        let Some(was_split) = self.is_split() else { return };
        let (mut split, below) =
            if let Self::Split(it) = *self { (it, small) } else { <_>::default() };
        split.count(cx.now(), cx.config.crowd, small, below);
        let holds = split.holds(cx.now());
        *self = if holds { Self::Split(split) } else { Self::Leaf };
        if holds != was_split {
            let write = Request::write(object(cell), holds.then(Bytes::new), None);
            cx.request(Client::Cells, key, write.with(Patience::Hurried));
        }
    }
}

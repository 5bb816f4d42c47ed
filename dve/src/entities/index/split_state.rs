//! Whether a cell is split. That is an object in the cell's group, so it outlives the root.

use bytes::Bytes;
use palmier_overlay::{Id, Time};

use crate::{
    Error, Outcome, Ticket,
    cells::Split,
    context::Context,
    store::{Client, Patience, Request},
};

const OBJECT: &str = "split";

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

    pub(super) fn read(&mut self, cx: &mut Context, key: Id) {
        if *self == Self::Unread {
            let ticket = cx.request(Client::Cells, key, Request::get(OBJECT).with(Patience::None));
            *self = ticket.map_or(Self::Leaf, Self::Reading);
        }
    }

    pub(super) fn as_read(now: Time, result: Result<Outcome, Error>) -> Self {
        let split = matches!(result, Ok(Outcome::Read { value: Some(_), .. }));
        if split { Self::Split(Split::inherited(now)) } else { Self::Leaf }
    }

    /// Splits or merges, given how many entities in the cell's space would fit its children. It
    /// does not wait for the write: a root that misses it only decides again.
    pub(super) fn decide(&mut self, cx: &mut Context, key: Id, small: usize) {
        let Some(was_split) = self.is_split() else { return };
        let (mut split, below) =
            if let Self::Split(it) = *self { (it, small) } else { <_>::default() };
        split.count(cx.now(), cx.config.crowd, small, below);
        let holds = split.holds(cx.now());
        *self = if holds { Self::Split(split) } else { Self::Leaf };
        if holds != was_split {
            let write = Request::write(OBJECT, holds.then(Bytes::new), None);
            cx.request(Client::Cells, key, write.with(Patience::Hurried));
        }
    }
}

//! Whether a cell is split. That is an object in the cell's group, so it outlives the root.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Id, Time};

use crate::{
    Error, Outcome, Ticket,
    store::{Patience, Request},
    tiers::Context,
};

const OBJECT: &str = "split";
/// A split cell merges when it has held less than a third of a crowd for this long. The gap in
/// both numbers and time keeps it from flapping.
const SPARSE: usize = 3;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Shape {
    #[default]
    Unread,
    Reading(Ticket),
    Leaf,
    Split {
        /// When it last held too many to merge.
        busy: Time,
    },
}

impl Shape {
    /// Whether the cell is split, once that is known.
    pub(super) fn is_split(self) -> Option<bool> {
        match self {
            Self::Unread | Self::Reading(_) => None,
            Self::Leaf => Some(false),
            Self::Split { .. } => Some(true),
        }
    }

    pub(super) fn read(&mut self, cx: &mut Context, key: Id) {
        if *self == Self::Unread {
            let ticket = cx.request(key, Request::get(OBJECT).with(Patience::None));
            *self = ticket.map_or(Self::Leaf, Self::Reading);
        }
    }

    pub(super) fn on_read(&mut self, now: Time, result: Result<Outcome, Error>) {
        let split = matches!(result, Ok(Outcome::Read { value: Some(_), .. }));
        *self = if split { Self::Split { busy: now } } else { Self::Leaf };
    }

    /// Splits or merges, given how many entities in the cell's space would fit its children. It
    /// does not wait for the write: a root that misses it only decides again.
    pub(super) fn decide(&mut self, cx: &mut Context, key: Id, small: usize) {
        let (now, crowd) = (cx.now(), cx.config.crowd);
        match *self {
            Self::Leaf if small > crowd => {
                *self = Self::Split { busy: now };
                write(cx, key, Some(Bytes::new()));
            }
            Self::Split { .. } if small * SPARSE >= crowd => *self = Self::Split { busy: now },
            Self::Split { busy } if busy + PATIENCE <= now => {
                *self = Self::Leaf;
                write(cx, key, None);
            }
            _ => {}
        }
    }
}

fn write(cx: &mut Context, key: Id, value: Option<Bytes>) {
    cx.request(key, Request::write(OBJECT, value, None).with(Patience::Hurried));
}

//! The numbers under which each part's messages travel.

use palmier_overlay::Parcel;
use palmier_proto::{
    asks, events, files, interest, messages, modules, names, ownership, regions, streams,
};

use crate::{hash::FileHash, space::Cell};

/// The overlay's protocols. Scribe has 0 and 3.
pub(crate) const MESSAGES: u32 = 1;
pub(crate) const STORE: u32 = 2;
pub(crate) const INDEX: u32 = 4;
pub(crate) const EVENTS: u32 = 5;
pub(crate) const NAMES: u32 = 6;
pub(crate) const OWNERSHIP: u32 = 7;
pub(crate) const REGIONS: u32 = 8;
pub(crate) const STREAMS: u32 = 9;
pub(crate) const ASKS: u32 = 10;
pub(crate) const FILES: u32 = 11;
pub(crate) const MODULES: u32 = 12;

/// The Scribe channels of a group.
pub(crate) const GAME_CHANNEL: u8 = 0;
pub(crate) const OBJECT_CHANNEL: u8 = 1;
/// In place of the game's, in a private group. No forwarder's rules could read it.
pub(crate) const PRIVATE_CHANNEL: u8 = 2;

/// What a part sends.
pub(crate) trait Wire: Sized {
    const PROTOCOL: u32;

    fn message(self) -> impl prost::Message;

    fn parcel(self) -> Parcel {
        Parcel::new(Self::PROTOCOL, &self.message())
    }
}

macro_rules! wire {
    ($protocol:ident, $part:ident) => {
        impl Wire for $part::message::Body {
            const PROTOCOL: u32 = $protocol;

            fn message(self) -> impl prost::Message {
                $part::Message { body: Some(self) }
            }
        }
    };
    ($protocol:ident, $part:ident, $first:ident) => {
        impl Wire for (u64, $part::message::Body) {
            const PROTOCOL: u32 = $protocol;

            fn message(self) -> impl prost::Message {
                $part::Message { $first: self.0, body: Some(self.1) }
            }
        }
    };
}

wire!(MESSAGES, messages);
wire!(REGIONS, regions);
wire!(MODULES, modules);
wire!(EVENTS, events);
wire!(STREAMS, streams);

wire!(NAMES, names, number);
wire!(OWNERSHIP, ownership, number);

impl Wire for asks::Message {
    const PROTOCOL: u32 = ASKS;

    fn message(self) -> impl prost::Message {
        self
    }
}

impl Wire for (FileHash, files::message::Body) {
    const PROTOCOL: u32 = FILES;

    fn message(self) -> impl prost::Message {
        files::Message { hash: self.0.to_bytes().to_vec().into(), body: Some(self.1) }
    }
}

impl Wire for (Cell, interest::message::Body) {
    const PROTOCOL: u32 = INDEX;

    fn message(self) -> impl prost::Message {
        interest::Message { cell: self.0.path(), layer: self.0.layer().0, body: Some(self.1) }
    }
}

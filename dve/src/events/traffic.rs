//! Counting the messages that carry or manage events, as Heger does.

use bytes::Bytes;
use palmier_proto::{
    events::{Message, message::Body},
    store,
};
use prost::Message as _;

use super::courses::is_ledger;
use crate::wire::{EVENTS, STORE};

/// A message about objects without its body, which costs far more to read.
#[derive(prost::Message)]
struct Label {
    #[prost(message, optional, tag = "1")]
    group: Option<palmier_proto::overlay::Id>,
}

#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) deliveries: u64,
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
}

impl Traffic {
    /// Takes a message from another peer. Reports of position and acknowledgements do not count.
    pub(crate) fn note(&mut self, protocol: u32, payload: &Bytes) {
        let group = || Label::decode(&payload[..]).ok()?.group;
        let counts = match protocol {
            EVENTS => !matches!(
                Message::decode(payload.clone()).ok().and_then(|it| it.body),
                None | Some(
                    Body::Report(_)
                        | Body::Answer(_)
                        | Body::Reply(_)
                        | Body::Receipt(_)
                        | Body::Overlap(_)
                )
            ),
            STORE if group().is_some_and(|group| is_ledger(group.into())) => !matches!(
                store::Message::decode(payload.clone()).ok().and_then(|it| it.body),
                Some(store::message::Body::Answer(_) | store::message::Body::Reply(_))
            ),
            _ => false,
        };
        self.messages += u64::from(counts);
        self.bytes += if counts { payload.len() as u64 } else { 0 };
    }
}

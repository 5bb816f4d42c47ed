//! Putting together the frames that were too large for a packet.

use bytes::Bytes;
use palmier_proto::overlay::Part;

use crate::{Id, MAX_DIRECT, Malformed, Map};

/// The most bytes that wait for their last part, from all peers together.
const MAX_PARTIAL: usize = 4 * MAX_DIRECT;

/// The parts so far of each peer's split frame.
#[derive(Default)]
pub(super) struct Reassembly(Map<Id, Vec<u8>>);

impl Reassembly {
    /// Returns the frame with its last part.
    pub(super) fn add(&mut self, peer: Id, part: &Part) -> Result<Option<Bytes>, Malformed> {
        let all: usize = self.0.values().map(Vec::len).sum();
        let parts = self.0.entry(peer).or_default();
        if parts.len() + part.data.len() > MAX_DIRECT || all > MAX_PARTIAL {
            return Err(Malformed("a split frame is too large"));
        }
        parts.extend_from_slice(&part.data);
        Ok(if part.last { self.take(peer) } else { None })
    }

    pub(super) fn take(&mut self, peer: Id) -> Option<Bytes> {
        self.0.swap_remove(&peer).map(Bytes::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_two_peers_stay_apart() {
        let mut all = Reassembly::default();
        let mut add = |peer: u128, data: &'static str, last| {
            all.add(peer.into(), &Part { data: data.into(), last }).unwrap()
        };
        assert_eq!([add(1, "a", false), add(2, "x", false)], [None, None]);
        assert_eq!([add(1, "b", true), add(2, "y", true)].map(Option::unwrap), ["ab", "xy"]);
    }
}

//! Where a simulated rogue departs from the protocol.

use bytes::Bytes;

use crate::{Contact, Id};

/// What becomes of a routed message at a rogue that does not own its key.
pub enum Passage {
    /// It ends here.
    Dropped,
    /// The rogue poses as the key's owner.
    Kept,
    /// It goes to this peer.
    Diverted(Contact),
    /// It takes its proper way.
    Passed,
}

/// The ways of a rogue. A peer that has any also stays a member whatever others say.
pub trait Conduct: Send {
    /// Another peer's routed message has come from `from`.
    fn pass(&mut self, _from: Id, _key: Id) -> Passage {
        Passage::Passed
    }

    /// It has something of another peer's to pass on in a tree. Returns whether it drops that.
    fn withholds(&mut self) -> bool {
        false
    }

    /// What it sends in place of a direct message, if anything.
    fn send(&mut self, _to: Id, _protocol: u32, payload: Bytes) -> Option<Bytes> {
        Some(payload)
    }
}

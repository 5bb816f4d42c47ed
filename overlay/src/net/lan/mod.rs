//! What a peer does on its LAN, if it is asked to: finding the others, and multicast.

pub(super) mod discovery;
pub(super) mod multicast;

//! The figures of a QUIC connection that the real driver sets or meets, and that the upload budget
//! and the simulator reckon with.

use std::time::Duration;

/// The largest datagram, and the most bytes of a stream in one IP packet.
pub const SEGMENT: usize = 1150;
/// Each side's half of opening a connection, which takes 20 KB in all with rust-libp2p.
pub const HANDSHAKE_BYTES: usize = 10_000;
/// An acknowledgement goes at once when this many packets wait for it.
pub const ACK_EVERY: usize = 4;
/// The longest that it waits for more, or for a packet to ride on: one tick of any game that runs
/// at 5 Hz or more.
pub const ACK_DELAY: Duration = Duration::from_millis(200);
/// The most unacknowledged bytes. Whatever is urgent waits behind them.
pub const SEND_WINDOW: u32 = 256 << 10;
/// How often the dialler uses an idle connection, so that a NAT on its way remembers it.
pub const KEEP_ALIVE: Duration = Duration::from_secs(25);
/// A connection ends when nothing has been heard on it for this long.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

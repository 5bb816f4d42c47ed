//! The figures of a QUIC connection that the real driver sets or meets, and that the upload budget
//! and the simulator reckon with.

use std::time::Duration;

/// The largest datagram, and the most bytes of a stream in one IP packet.
pub const SEGMENT: usize = 1150;
/// What the dialler sends to open a connection, with headers, up to the greeting.
pub const HANDSHAKE_BYTES: usize = 3100;
/// The part of that which leaves at once.
pub const INITIAL_BYTES: usize = 1228;
/// What the other side sends.
pub const ACCEPT_BYTES: usize = 1600;
/// About what each side then sends as its greeting.
pub const GREETING_BYTES: usize = 300;
/// What IPv4, UDP and QUIC add to a packet, and to every further segment of it.
pub const PACKET_OVERHEAD: usize = 64;
/// The bytes of datagrams that wait for the congestion window. It is small, so that updates wait in
/// the node, where a newer one can replace them.
pub const DATAGRAM_SEND_BUFFER: usize = 16 << 10;
/// An acknowledgement goes at once when this many packets wait for it.
pub const ACK_EVERY: usize = 4;
/// The longest that it waits for more, or for a packet to ride on: one tick of any game that runs
/// at 5 Hz or more.
pub const ACK_DELAY: Duration = Duration::from_millis(200);
/// The congestion window holds at least this many full packets, as a new connection's does.
pub const MIN_WINDOW: usize = 10;
/// The most unacknowledged bytes. Whatever is urgent waits behind them.
pub const SEND_WINDOW: u32 = 256 << 10;
/// How often the dialler uses an idle connection, so that a NAT on its way remembers it.
pub const KEEP_ALIVE: Duration = Duration::from_secs(25);
/// A connection ends when nothing has been heard on it for this long.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

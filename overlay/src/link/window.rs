//! How far one link may be ahead of its reader.
//!
//! A transport takes far more than it can send, and whatever is urgent would wait behind that. So a
//! busy stream carries *marks*, which the reader answers with *receipts*, and the rest stays in the
//! link's queue. Datagrams count too while stream data is on its way, since QUIC sends them first.

use std::time::Duration;

use palmier_proto::overlay::Mark;

use crate::{Time, basics::Lane};

/// The bytes that a link may be ahead at first, at least and at most.
const FIRST: u32 = 16 << 10;
const MIN: u32 = 8 << 10;
const MAX: u32 = 16 << 20;
/// How long data may wait below the link. The window grows while it waits less.
const TARGET: Duration = Duration::from_millis(120);
/// The most bytes between marks.
const MAX_STRIDE: u32 = 16 << 10;
/// A link that needs longer than this for a stride is too quiet to need marks.
const QUIET: Duration = Duration::from_secs(1);
/// How often a reader shows that it lives, while a large packet trickles in.
const SIGN_OF_LIFE: Duration = Duration::from_millis(250);

pub(super) struct Window {
    size: u32,
    /// The positions of the last mark and the last receipt. They wrap.
    marked: u32,
    confirmed: u32,
    /// The bytes since the last mark, and when the first of them on the stream was sent.
    unmarked: u32,
    stream_since: Option<Time>,
}

impl Default for Window {
    fn default() -> Self {
        Self { size: FIRST, marked: 0, confirmed: 0, unmarked: 0, stream_since: None }
    }
}

impl Window {
    pub(super) fn is_open(&self) -> bool {
        self.unconfirmed() + self.unmarked < self.size
    }

    /// The bytes between marks.
    pub(super) fn stride(&self) -> usize {
        MAX_STRIDE.min(self.size / 4) as usize
    }

    /// Notes a packet. Returns a mark, if one must follow it on the stream.
    pub(super) fn send(&mut self, now: Time, lane: Lane, bytes: usize) -> Option<Mark> {
        if self.stream_since.take_if(|since| *since + QUIET <= now).is_some() {
            self.unmarked = 0;
        }
        if lane == Lane::Stream {
            self.stream_since.get_or_insert(now);
        } else if self.stream_since.is_none() && self.unconfirmed() == 0 {
            return None;
        }
        self.unmarked += bytes as u32;
        let due = self.unmarked as usize >= self.stride();
        self.stream_since.take_if(|_| due)?;
        self.marked = self.marked.wrapping_add(std::mem::take(&mut self.unmarked));
        Some(Mark { position: self.marked, time: now.as_micros() })
    }

    /// `quickest` is the link's round trip without queues.
    pub(super) fn on_receipt(&mut self, now: Time, mark: Mark, quickest: Duration) {
        let mut read = mark.position.wrapping_sub(self.confirmed);
        if read == 0 || read > self.unconfirmed() {
            return;
        }
        let is_used = self.unconfirmed() + self.unmarked >= self.size / 2;
        self.confirmed = mark.position;
        if self.unconfirmed() == 0 && self.stream_since.is_none() {
            read += std::mem::take(&mut self.unmarked);
        }
        if now - Time::from_micros(mark.time) > quickest + TARGET {
            self.size = MIN.max(self.size - read.min(self.size) / 2);
        } else if is_used {
            self.size = MAX.min(self.size + read);
        }
    }

    fn unconfirmed(&self) -> u32 {
        self.marked.wrapping_sub(self.confirmed)
    }
}

/// The reader's side. Only the last mark needs an answer, so nothing piles up.
#[derive(Default)]
pub(super) struct Receipts {
    last: Mark,
    /// When the last receipt became due, and whether it still has to go.
    since: Time,
    owed: bool,
}

impl Receipts {
    pub(super) fn is_owed(&self) -> bool {
        self.owed
    }

    pub(super) fn on_mark(&mut self, now: Time, mark: Mark) {
        *self = Self { last: mark, since: now, owed: true };
    }

    /// A piece of a packet has come. The writer's pings wait behind it, so it would hear nothing.
    pub(super) fn on_progress(&mut self, now: Time) {
        if self.since + SIGN_OF_LIFE <= now {
            self.on_mark(now, self.last);
        }
    }

    pub(super) fn take(&mut self) -> Mark {
        self.owed = false;
        self.last
    }
}

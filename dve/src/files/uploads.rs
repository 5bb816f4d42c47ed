//! What others have asked for, sent in turns and only while the uplink has nothing else to do.

use std::{collections::VecDeque, ops::Range, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Alarm, Id, Map, Time};
use palmier_proto::files::{Block, Want, message::Body};

use crate::{FileHash, context::Context};

/// A block is sent while the uplink has less than this to do, and takes it for about as long.
const IDLE: Duration = Duration::from_millis(3);
const BLOCK: (f64, f64) = (1000.0, 32_768.0);
/// The most that files take of a known limit, and of what a link without one has been seen to carry.
const SHARE: f64 = 0.85;
const PROBING: f64 = 1.25;
/// Running into an unknown limit makes play stutter. So beside play, files begin at the first of
/// these bytes a second, and rise by the share `RISE` in a second up to the other.
const GENTLE: (f64, f64) = (24e3, 500e3);
const RISE: f64 = 0.3;
/// The most blocks that wait for one link, where the game's reliable messages would be behind them.
const QUEUED_BLOCKS: usize = 2;
/// The most bytes that are read in one go, so that the peer's other work has its turn.
const BURST: usize = 512 * 1024;
const PAUSE: Duration = Duration::from_millis(1);
/// The most peers with requests, and the most requests of one.
const MAX_READERS: usize = 1024;
const MAX_WANTS: usize = 4096;

struct Wanted {
    hash: FileHash,
    part: u32,
    range: Range<usize>,
    since: Time,
}

#[derive(Default)]
struct Reader {
    wants: VecDeque<Wanted>,
    /// In bytes a second, and when that allows the next block.
    pace: f64,
    next: Time,
}

#[derive(Default)]
pub(super) struct Uploads {
    readers: Map<Id, Reader>,
    /// The index of the one whose turn it was last.
    turn: usize,
    /// The bytes that it has sent.
    sent: f64,
    /// When the uplink allows the next block.
    next: Time,
    pub(super) alarm: Alarm,
}

impl Uploads {
    pub(super) fn on_want(
        &mut self,
        cx: &mut Context,
        from: Id,
        hash: FileHash,
        Want { part, offset, length, pace }: Want,
    ) {
        let room = self
            .readers
            .get(&from)
            .map_or(self.readers.len() < MAX_READERS, |it| it.wants.len() < MAX_WANTS);
        if cx.admits(room) {
            let (range, pace) = (
                offset as usize..offset.saturating_add(length) as usize,
                f64::from(pace).max(BLOCK.0),
            );
            let reader = self.readers.entry(from).or_default();
            reader.pace = pace;
            reader.wants.push_back(Wanted { hash, part, range, since: cx.now() });
            self.alarm.set(cx.now());
        }
    }

    /// Drops what a peer wants of a file: one part, or all.
    pub(super) fn cancel(&mut self, from: Id, hash: FileHash, part: Option<u32>) {
        let stays = |it: &Wanted| it.hash != hash || part.is_some_and(|part| part != it.part);
        self.readers.entry(from).and_modify(|reader| reader.wants.retain(stays));
    }

    pub(super) fn on_lost(&mut self, peer: Id) {
        self.readers.shift_remove(&peer);
    }

    /// The most bytes a second that files take.
    fn allowance(&self, cx: &Context, plays: bool) -> f64 {
        let probing = PROBING * cx.overlay.safe_uplink() as f64;
        let gentle = GENTLE.0 + RISE * self.sent;
        match cx.overlay.uplink() {
            Some(limit) => SHARE * limit as f64,
            None if plays && gentle < GENTLE.1 => gentle.min(probing),
            None => probing,
        }
    }

    /// `read` gives some bytes of a file's part, if this peer has them. `plays` says that others watch
    /// its entities.
    pub(super) fn on_deadline(
        &mut self,
        cx: &mut Context,
        plays: bool,
        mut read: impl FnMut(FileHash, u32, Range<usize>) -> Option<Bytes>,
    ) {
        let now = cx.now();
        if !self.alarm.ring(now) {
            return;
        }
        let uplink = self.allowance(cx, plays);
        let (mut bytes, mut passed) = (0, 0);
        while passed < self.readers.len()
            && bytes < BURST
            && self.next <= now
            && cx.overlay.busy_for() < IDLE
        {
            (self.turn, passed) = ((self.turn + 1) % self.readers.len(), passed + 1);
            let Some((&peer, &mut Reader { ref mut wants, pace, ref mut next })) =
                self.readers.get_index_mut(self.turn)
            else {
                break;
            };
            let Some(want) = wants.front_mut().filter(|_| *next <= now) else { continue };
            let Wanted { hash, part, range: Range { start, end }, since } = *want;
            let block = ((cx.overlay.safe_uplink() as f64).min(pace) * IDLE.as_secs_f64())
                .clamp(BLOCK.0, BLOCK.1) as usize;
            if cx.overlay.queued(peer) >= QUEUED_BLOCKS * block {
                continue;
            }
            want.range.start = end.min(start + block);
            if let Some(data) = read(hash, part, start..want.range.start) {
                (bytes, passed, self.sent) = (bytes + block, 0, self.sent + data.len() as f64);
                *next = (now - 2 * PAUSE).max(*next)
                    + Duration::from_secs_f64(data.len() as f64 / pace);
                let (sent, waited_ms) =
                    (cx.clock().as_micros() as u32, (now - since).as_millis() as u32);
                self.next = (now - 2 * PAUSE).max(self.next)
                    + Duration::from_secs_f64(data.len() as f64 / uplink);
                cx.send(
                    peer,
                    (
                        hash,
                        Body::Block(Block { part, offset: start as u32, data, sent, waited_ms }),
                    ),
                );
                wants.pop_front_if(|want| want.range.is_empty());
            } else {
                wants.retain(|want| want.hash != hash);
                cx.send(peer, (hash, Body::Lacking(true)));
            }
        }
        self.readers
            .retain(|&peer, it| !it.wants.is_empty() && cx.overlay.contact_of(peer).is_some());
        if let Some(next) = self.readers.values().map(|reader| reader.next).min() {
            self.alarm.set(
                next.max(self.next)
                    .max(now + cx.overlay.busy_for().saturating_sub(IDLE).max(PAUSE)),
            );
        }
    }
}

//! One peer that a file is fetched from, and the pace at which it is asked to send.
//!
//! The pace falls as soon as blocks take longer than the quickest has, as in LEDBAT. So a download
//! leaves no queue in the way of play, on either peer's link.

use std::{collections::VecDeque, time::Duration};

use palmier_overlay::{Id, SharedTime, Time};
use palmier_proto::files::{Block, Have, Want, message::Body};

use super::manifest::Layout;
use crate::{FileHash, context::Context, limits::MAX_FILE};

/// The queueing delay above which the pace falls, and to what share.
const TARGET: Duration = Duration::from_millis(15);
const BACKOFF: f64 = 0.8;
/// By what share it rises in a round trip: until it has first met a queue, and afterwards.
const GROWTH: (f64, f64) = (0.5, 0.1);
/// The least pace, the first and the greatest, in bytes a second.
const PACE: (f64, f64, f64) = (16e3, 64e3, 2e8);
/// One request is for what the pace brings in this time, and the sender always has another.
const STRETCH: Duration = Duration::from_millis(100);
/// The round trip that is assumed until one is measured.
const ROUND_TRIP: Duration = Duration::from_millis(100);
/// A request that has waited at its sender for so long shows that that has no more to give, and
/// that it has less.
const WAITS: (Duration, Duration) = (Duration::from_millis(250), Duration::from_millis(500));

/// A part that is on its way.
pub(super) struct Transfer {
    pub(super) part: u32,
    pub(super) data: Vec<u8>,
    length: usize,
    asked: usize,
    /// When its last request before was complete, or else when it was first asked for.
    began: Time,
}

/// A request that has not been answered in full.
struct Asked {
    part: u32,
    length: usize,
    missing: usize,
    time: Time,
    /// The least delay of its blocks, in microseconds.
    quickest: i32,
}

pub(super) struct Source {
    /// The size that it claims, once it has the manifest.
    pub(super) layout: Option<Layout>,
    pub(super) whole: bool,
    pieces: Vec<bool>,
    pub(super) transfers: VecDeque<Transfer>,
    /// The bytes a second at which its last parts came, once one has.
    pub(super) rate: Option<f64>,
    /// When it was greeted, or has last sent anything that was awaited.
    pub(super) heard: Time,
    pub(super) answered: bool,
    asked: VecDeque<Asked>,
    /// The bytes a second that it is asked for.
    pace: f64,
    /// The least delay of any block, and the usual round trip of a request without its wait.
    base: i32,
    round_trip: Option<Duration>,
    /// When the pace last fell.
    shrunk: Option<Time>,
}

impl Source {
    pub(super) fn new(now: Time) -> Self {
        let (layout, whole, pieces, transfers, rate, answered, asked, shrunk) = Default::default();
        Self {
            layout,
            whole,
            pieces,
            transfers,
            rate,
            heard: now,
            answered,
            asked,
            pace: PACE.1,
            base: i32::MAX,
            round_trip: None,
            shrunk,
        }
    }

    pub(super) fn has(&self, piece: usize) -> bool {
        self.whole || self.pieces.get(piece) == Some(&true)
    }

    pub(super) fn on_have(&mut self, Have { size, whole, pieces }: Have) {
        self.answered = true;
        self.layout =
            self.layout.or(size.filter(|&size| size <= MAX_FILE).map(|size| Layout { size }));
        self.pieces.resize(self.layout.map_or(0, Layout::pieces), false);
        self.whole |= whole;
        pieces
            .into_iter()
            .for_each(|piece| _ = self.pieces.get_mut(piece as usize).map(|it| *it = true));
    }

    /// Whether it could take on a part that it has not been asked for.
    pub(super) fn is_hungry(&self) -> bool {
        self.has_room() && self.transfers.back().is_none_or(|last| last.asked == last.length)
    }

    pub(super) fn begin(&mut self, now: Time, part: u32, length: usize) {
        self.heard = if self.transfers.is_empty() { now } else { self.heard };
        self.transfers.push_back(Transfer {
            part,
            data: Vec::with_capacity(length),
            length,
            asked: 0,
            began: now,
        });
    }

    /// Asks for as much as keeps it busy.
    pub(super) fn ask(&mut self, cx: &mut Context, (peer, hash): (Id, FileHash)) {
        while self.has_room()
            && let Some(transfer) = self.transfers.back_mut().filter(|it| it.asked < it.length)
        {
            let length = (self.pace * STRETCH.as_secs_f64()) as usize;
            let (part, offset, length) =
                (transfer.part, transfer.asked, length.min(transfer.length - transfer.asked));
            transfer.asked += length;
            self.asked.push_back(Asked {
                part,
                length,
                missing: length,
                time: cx.now(),
                quickest: i32::MAX,
            });
            cx.send(
                peer,
                (
                    hash,
                    Body::Want(Want {
                        part,
                        offset: offset as u32,
                        length: length as u32,
                        pace: self.pace as u32,
                    }),
                ),
            );
        }
    }

    /// Returns whether it was fetching this part.
    pub(super) fn cancel(&mut self, part: u32) -> bool {
        self.asked.retain(|asked| asked.part != part);
        let index = self.transfers.iter().position(|transfer| transfer.part == part);
        index.and_then(|index| self.transfers.remove(index)).is_some()
    }

    /// Returns a part that is now whole.
    pub(super) fn on_block(
        &mut self,
        (now, clock): (Time, SharedTime),
        Block { part, offset, data, sent, waited_ms }: Block,
    ) -> Option<Transfer> {
        let (transfer, asked) = (self.transfers.front_mut()?, self.asked.front_mut()?);
        // Or it was cancelled.
        if (transfer.part, transfer.data.len()) != (part, offset as usize)
            || !(1..=asked.missing).contains(&data.len())
        {
            return None;
        }
        transfer.data.extend_from_slice(&data);
        let (waited, delay) = (
            Duration::from_millis(waited_ms.into()),
            (clock.as_micros() as u32).wrapping_sub(sent) as i32,
        );
        (asked.missing, self.heard) = (asked.missing - data.len(), now);
        asked.quickest = asked.quickest.min(delay);
        let trip = (now - asked.time).saturating_sub(waited);
        self.round_trip = Some(self.round_trip.map_or(trip, |old| (7 * old + trip) / 8));
        if let Some(asked) = self.asked.pop_front_if(|asked| asked.missing == 0) {
            self.adapt(now, &asked, waited);
        }
        let whole = self.transfers.pop_front_if(|it| it.data.len() == it.length)?;
        let rate = whole.length as f64 / (now - whole.began).as_secs_f64().max(1e-4);
        self.rate = Some(self.rate.map_or(rate, |old| old.midpoint(rate)));
        self.transfers.iter_mut().for_each(|next| next.began = now);
        Some(whole)
    }

    /// The bytes a second that it has given or is giving, whichever is less.
    pub(super) fn speed(&self, now: Time) -> Option<f64> {
        let present = self
            .transfers
            .front()
            .map(|it| (it.data.len() as f64 + PACE.1 / 10.0) / (now - it.began).as_secs_f64());
        self.rate.into_iter().chain(present).reduce(f64::min)
    }

    fn round_trip(&self) -> Duration {
        self.round_trip.unwrap_or(ROUND_TRIP)
    }

    fn has_room(&self) -> bool {
        let ahead = self.round_trip() + STRETCH;
        (self.asked.iter().map(|it| it.missing).sum::<usize>() as f64)
            < self.pace * ahead.as_secs_f64()
    }

    fn adapt(&mut self, now: Time, asked: &Asked, waited: Duration) {
        self.base = self.base.min(asked.quickest);
        let queue = Duration::from_micros(asked.quickest.abs_diff(self.base).into());
        if queue > TARGET || waited > WAITS.1 {
            // What was asked before the last cut cannot show its effect.
            if self.shrunk.is_none_or(|shrunk| shrunk < asked.time) {
                (self.pace, self.shrunk) = (self.pace * BACKOFF, Some(now));
            }
        } else if waited < WAITS.0 {
            let growth = if self.shrunk.is_some() { GROWTH.1 } else { GROWTH.0 };
            self.pace += growth * asked.length as f64 / (self.round_trip() + STRETCH).as_secs_f64();
        }
        self.pace = self.pace.clamp(PACE.0, PACE.2);
    }
}

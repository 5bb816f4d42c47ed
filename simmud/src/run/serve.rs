//! Hands a peer its events and its turn, and judges what only the run can see.

use anyhow::{Result, bail};
use palmier::{Event, Id, Time};

use super::{Phase, Run, Testbed};
use crate::{
    console::note,
    game::Stamp,
    measure::{Count, Metric, micros},
};

impl<S: Testbed> Run<'_, S> {
    pub(super) fn serve(&mut self, index: usize) -> Result<()> {
        let playing = self.is_playing();
        while let Some(seat) = &mut self.cast.seats[index] {
            let event = self.testbed.poll(index, seat.player.world_mut());
            if let Some(event) = &event {
                self.overhear(index, event);
            }
            let Some(seat) = &mut self.cast.seats[index] else { break };
            let meter = &mut self.meter;
            meter.now = self.testbed.now();
            let Some(event) = event else {
                if playing && let Some(next) = seat.act(meter) {
                    self.testbed.alarm(index, next);
                }
                break;
            };
            if let Some(director) = &mut self.director {
                director.observe(index, &event, &mut meter.tally);
            }
            match event {
                Event::Message { data, hops, .. } => {
                    if let Some(filter) = seat.script.filter_mut() {
                        filter.hear(&data, meter.now);
                    }
                    let stamp = seat.player.receive(&data, hops, meter);
                    let direct = stamp.and_then(|s| self.testbed.delay(s.author as usize, index));
                    if let Some(direct) = direct {
                        meter.tally.spreads[Metric::DirectLatency].record(micros(direct));
                    }
                }
                Event::Routed { key, data, .. } => {
                    if let Some(stamp) = Stamp::read(&data) {
                        self.judge_lookup(key, stamp, index);
                    }
                }
                Event::Done { ticket, result, .. } if self.audit.awaits(index, ticket) => {
                    self.audit.answer(index, ticket, result);
                }
                Event::Joined if !seat.joined => {
                    seat.joined = true;
                    self.cast.ring.insert(seat.id, index);
                    if playing {
                        self.testbed.alarm(index, seat.begin(meter.now));
                    }
                    if meter.measuring {
                        seat.start_gauge(meter.now);
                    }
                }
                Event::Waiting { reason, .. } => {
                    if self.testbed.is_shared() && self.waiting.as_ref() != Some(&reason) {
                        note(format!("waiting to join: {reason}"));
                    }
                    self.waiting = Some(reason);
                }
                Event::Refused { reason, .. } if self.phase != Phase::Leaving => {
                    bail!("refused: {reason}");
                }
                event @ Event::Unsaved { .. } if self.testbed.is_shared() => {
                    crate::peer::check_saved(&event, false).unwrap_or_else(note);
                }
                Event::Stopped => {
                    self.cast.seats[index] = None;
                    if self.phase != Phase::Leaving {
                        bail!("peer {index} stopped by itself");
                    }
                }
                event => seat.player.handle(event, seat.script.as_mut(), meter),
            }
        }
        while let Some(player) = self.cast.leaving.get_mut(&index)
            && let Some(event) = self.testbed.poll(index, player.world_mut())
        {
            if event == Event::Stopped {
                self.cast.leaving.remove(&index);
            }
        }
        Ok(())
    }

    fn judge_lookup(&mut self, key: Id, stamp: Stamp, receiver: usize) {
        if self.testbed.is_shared() {
            return;
        }
        // The receiver itself may be a step ahead of its own word that it has joined.
        if let Some(seat) = self.cast.get(receiver)
            && let Some(owner) = self.cast.owner(key, seat.far)
            && owner.rank(key) < seat.id.rank(key)
        {
            self.misdelivered.insert(key);
        }
        let asker = stamp.author as usize;
        if let Some(direct) = self.testbed.delay(asker, receiver).filter(|_| asker != receiver) {
            let taken = self.meter.now - Time::from_micros(stamp.sent);
            self.meter.tally.add(Count::LookupDelay, micros(taken));
            self.meter.tally.add(Count::LookupDirectDelay, micros(direct));
        }
    }
}

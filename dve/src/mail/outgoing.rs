//! This peer's reliable letters, until each is acknowledged or handed back to the game.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Alarm, Class, Id, Map, Overlay, Time};
use palmier_proto::world::{Acknowledgement, Challenge, Letter, message::Body};
use rand::RngExt;

use super::{GIVE_UP, MAX_RUNS, WINDOW};
use crate::{Entity, Error, Event, inbox::Inbox, wire};

/// Sending to a peer is refused while this many bytes await its acknowledgement.
const WINDOW_BYTES: usize = 1024 * 1024;
const RESEND: Duration = Duration::from_millis(1500);
/// How long a letter waits that has been refused more than once, as when it outruns its entity.
const PAUSE: Duration = Duration::from_millis(200);

struct Pending {
    entity: u64,
    data: Bytes,
    /// When the game sent it, and when it first left for the present peer.
    written: Time,
    posted: Time,
    /// The peer that named the present one as the entity's owner.
    referrer: Option<Id>,
    refusals: u32,
}

/// The letters to one peer, numbered from 1.
struct Run {
    number: u64,
    /// The receiver's incarnation, once it has answered.
    addressee: Option<u32>,
    last: u64,
    letters: BTreeMap<u64, Pending>,
    bytes: usize,
    progress: Time,
    resend: Time,
}

/// A refused letter, with the peer that is tried next, and when.
struct Redirected {
    to: Id,
    due: Time,
    letter: Pending,
}

#[derive(Default)]
pub(crate) struct Outgoing {
    runs: Map<Id, Run>,
    redirected: Vec<Redirected>,
    pub(super) alarm: Alarm,
}

impl Pending {
    fn hand_back(self, inbox: &mut Inbox, to: Id, refused: bool) {
        let entity = (self.entity != 0).then_some(Entity(self.entity));
        inbox.push(Event::Undelivered { to, entity, group: None, data: self.data, refused });
    }
}

impl Run {
    /// All up to this number are answered or given up.
    fn settled(&self) -> u64 {
        self.letters.first_key_value().map_or(self.last, |(first, _)| first - 1)
    }

    fn post(&self, overlay: &mut Overlay, to: Id, first: u64, repeated: bool) {
        let (run, acknowledged, addressee) = (self.number, self.settled(), self.addressee);
        let head = Letter { run, acknowledged, addressee, repeated, ..Letter::default() };
        for (&sequence, Pending { entity, data, .. }) in self.letters.range(first..) {
            let letter = Letter { sequence, entity: *entity, data: data.clone(), ..head.clone() };
            wire::send(overlay, to, Body::Letter(letter), Class::Reliable);
        }
    }

    fn take(&mut self, now: Time, sequence: u64) -> Option<Pending> {
        // Later answers must not put off the repeat of a letter whose own was lost.
        let oldest = sequence.checked_sub(1) == Some(self.settled());
        let letter = self.letters.remove(&sequence)?;
        self.bytes -= letter.data.len();
        if oldest {
            (self.progress, self.resend) = (now, now + RESEND);
        }
        Some(letter)
    }

    /// Hands back the letters that first left before a time.
    fn give_up(&mut self, inbox: &mut Inbox, to: Id, before: Time) {
        while let Some(first) = self.letters.first_entry().filter(|it| it.get().posted < before) {
            self.bytes -= first.get().data.len();
            first.remove().hand_back(inbox, to, false);
        }
    }
}

impl Outgoing {
    pub(super) fn is_busy(&self) -> bool {
        !self.redirected.is_empty() || self.runs.values().any(|run| !run.letters.is_empty())
    }

    pub(super) fn send(
        &mut self,
        overlay: &mut Overlay,
        to: Id,
        Letter { entity, data, .. }: Letter,
    ) -> Result<(), Error> {
        if !self.has_room(to) || entity != 0 && self.redirected.len() as u64 >= WINDOW {
            return Err(Error::Busy);
        }
        let (written, posted) = (overlay.now(), overlay.now());
        self.post(
            overlay,
            to,
            Pending { entity, data, written, posted, referrer: None, refusals: 0 },
        );
        Ok(())
    }

    pub(crate) fn on_acknowledgement(
        &mut self,
        now: Time,
        inbox: &mut Inbox,
        from: Id,
        answer: Acknowledgement,
    ) {
        let Some(run) = self.runs.get_mut(&from).filter(|it| it.number == answer.run) else {
            return;
        };
        run.addressee.get_or_insert(answer.incarnation);
        let Some(mut letter) = run.take(now, answer.sequence).filter(|_| answer.refused) else {
            return;
        };
        // An heir that lacks the entity may yet get it, or have declined it. The giver knows.
        let heir = answer.heir.map(Id::from);
        let Some(to) = heir.or(letter.referrer).filter(|_| letter.entity != 0) else {
            return letter.hand_back(inbox, from, true);
        };
        let due = if letter.refusals == 0 { now } else { now + PAUSE };
        (letter.referrer, letter.refusals) = (heir.map(|_| from), letter.refusals + 1);
        self.redirected.push(Redirected { to, due, letter });
        self.alarm.set(due);
    }

    /// The receiver may have restarted. What left before its start is not risked a second time.
    pub(crate) fn on_challenge(
        &mut self,
        overlay: &mut Overlay,
        inbox: &mut Inbox,
        from: Id,
        Challenge { run: number, incarnation, uptime }: Challenge,
    ) {
        let is_news = |run: &&mut Run| run.number == number && run.addressee != Some(incarnation);
        let Some(run) = self.runs.get_mut(&from).filter(is_news) else { return };
        let now = overlay.now();
        run.give_up(inbox, from, now - Duration::from_micros(uptime));
        (run.addressee, run.resend) = (Some(incarnation), now + RESEND);
        run.post(overlay, from, 0, true);
    }

    /// Hands back all that is under way.
    pub(crate) fn abandon(&mut self, inbox: &mut Inbox) {
        self.redirected.drain(..).for_each(|it| it.letter.hand_back(inbox, it.to, true));
        self.runs.drain(..).for_each(|(to, mut run)| run.give_up(inbox, to, Time::NEVER));
    }

    pub(super) fn on_deadline(&mut self, overlay: &mut Overlay, inbox: &mut Inbox) {
        let now = overlay.now();
        if !self.alarm.ring(now) {
            return;
        }
        self.runs.retain(|&to, run| {
            if run.progress + GIVE_UP <= now {
                run.give_up(inbox, to, Time::NEVER);
                return false;
            }
            let waiting = !run.letters.is_empty();
            if waiting && run.resend <= now {
                run.resend = now + RESEND;
                overlay.probe(to, RESEND);
                if !overlay.is_backed_up(to) {
                    run.post(overlay, to, 0, true);
                }
            }
            self.alarm.set(if waiting { run.resend } else { run.progress + GIVE_UP });
            true
        });
        for Redirected { to, due, letter } in std::mem::take(&mut self.redirected) {
            if letter.written + GIVE_UP <= now {
                letter.hand_back(inbox, to, true);
            } else if due <= now && self.has_room(to) {
                self.post(overlay, to, Pending { posted: now, ..letter });
            } else {
                let due = if due <= now { now + PAUSE } else { due };
                self.redirected.push(Redirected { to, due, letter });
                self.alarm.set(due);
            }
        }
    }

    fn has_room(&self, to: Id) -> bool {
        let has_room = |run: &Run| run.last - run.settled() < WINDOW && run.bytes < WINDOW_BYTES;
        self.runs.get(&to).map_or(self.runs.len() < MAX_RUNS, has_room)
    }

    fn post(&mut self, overlay: &mut Overlay, to: Id, letter: Pending) {
        let now = overlay.now();
        let run = self.runs.entry(to).or_insert_with(|| Run {
            number: overlay.random().random_range(1..=u64::MAX),
            addressee: None,
            last: 0,
            letters: BTreeMap::new(),
            bytes: 0,
            progress: now,
            resend: now,
        });
        if run.letters.is_empty() {
            (run.progress, run.resend) = (now, now + RESEND);
        }
        (run.last, run.bytes) = (run.last + 1, run.bytes + letter.data.len());
        run.letters.insert(run.last, letter);
        run.post(overlay, to, run.last, false);
        self.alarm.set(run.resend);
    }
}

//! A peer as the owner of some keys: it finds their trunk, serves their groups, and gives way.

mod audience;
mod group;
mod holders;
mod inbox;
mod losses;
mod round;
mod term;
mod transfers;
mod trunks;

use std::{collections::BTreeMap, time::Duration};

use palmier_overlay::{Alarm, Contact, Id, Malformed, Time, Watch, backoff};
use palmier_proto::store::{Answer, outcome::Status};
use rand::RngExt;

use self::{
    group::Group,
    term::{Finding, INTRODUCTION, Term},
    trunks::{Circumstances, Mode},
};
pub(super) use self::{
    inbox::{Asked, Inbox},
    round::is_claim,
};
use super::{
    Output,
    context::Context,
    keepers::Keepers,
    ranges::Keys,
    replica::{RANDOM_BITS, Replica},
};

/// The first and the longest rest between epochs, so that two roots do not starve each other.
const REST_SOON: Duration = Duration::from_millis(200);
const REST_LATE: Duration = Duration::from_secs(2);
/// An epoch that has lasted this long is followed without a rest.
const STEADY: Duration = Duration::from_secs(5);

/// The other roles of the peer, which a root works with.
pub(super) struct Roles<'a> {
    pub(super) replica: &'a mut Replica,
    pub(super) keepers: &'a Keepers,
}

#[derive(Default)]
pub(super) struct Root {
    keys: Vec<Keys>,
    /// Who gets the trunks, if this is the last peer to leave.
    heir: Option<Id>,
    term: Option<Box<Term>>,
    groups: BTreeMap<Id, Box<Group>>,
    /// The latest epoch that anyone is known to have been promised.
    latest: u64,
    /// Its high bits end each of this root's epochs, which tells them from those of others.
    mark: Option<u64>,
    began: Time,
    /// How many epochs in a row were short, and when the rest after the last one ends.
    rests: u32,
    rest: Alarm,
    /// When it stops waiting, if it has resumed from its folder and not met a trunk since.
    pub(super) resumed: Option<Time>,
    /// Until when every trunk that is found missing is given up.
    promoting: Time,
    /// Until when a trunk that it began alone may be about to meet the old one.
    wary: Time,
}

impl Root {
    pub(super) fn serves(&self, key: Id) -> bool {
        self.keys.iter().any(|keys| keys.contains(&key.into()))
    }

    /// Whether some of its keys are on a branch.
    pub(super) fn is_branched(&self) -> bool {
        let mut modes = self.term.iter().flat_map(|term| term.trunks.modes());
        modes.any(|mode| matches!(mode, Mode::Branch(outage) if outage.branched))
    }

    pub(super) fn is_serving(&self, group: Id) -> bool {
        self.groups.contains_key(&group)
    }

    pub(super) fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        self.term.iter().for_each(|term| term.neighbours(list));
    }

    pub(super) fn deadline(&self) -> Time {
        self.term.as_ref().map_or(self.rest.time(), |term| term.holders.alarm.time())
    }

    /// Takes the keys that this peer owns now. Nobody speaks for another, so those who wait for the
    /// rest must ask again.
    pub(super) fn set_keys(&mut self, cx: &mut Context, keys: Vec<Keys>, heir: Option<Id>) {
        self.heir = heir;
        self.stir();
        if keys == self.keys {
            return;
        }
        self.keys = keys;
        self.end_term(cx);
        (self.rests, self.rest) = (0, Alarm::default());
        let keys = &self.keys;
        let gone =
            self.groups.extract_if(.., |&id, _| !keys.iter().any(|it| it.contains(&id.into())));
        gone.for_each(|(group, _)| cx.emit(Output::Deposed(group)));
    }

    /// Something has happened that the trunks or the rounds may be waiting for.
    pub(super) fn stir(&mut self) {
        if let Some(term) = &mut self.term {
            term.restless = true;
            term.due.extend(self.groups.iter().filter(|(_, it)| it.is_busy()).map(|(&id, _)| id));
        }
    }

    pub(super) fn promote(&mut self, until: Time) {
        self.promoting = until;
        self.stir();
    }

    /// Where to put what is asked of a group, which must be one that it serves.
    pub(super) fn inbox(&mut self, group: Id) -> &mut Inbox {
        self.wake(group);
        &mut self.groups.entry(group).or_default().inbox
    }

    pub(super) fn wake(&mut self, group: Id) {
        let served = self.serves(group);
        self.term.iter_mut().filter(|_| served).for_each(|term| _ = term.due.insert(group));
    }

    pub(super) fn on_offer(&mut self, cx: &mut Context, holder: &Contact) {
        self.term.iter_mut().for_each(|term| term.holders.welcome(cx, holder));
    }

    pub(super) fn on_answer(
        &mut self,
        cx: &mut Context,
        replica: &mut Replica,
        (from, group): (Id, Option<Id>),
        answer: Answer,
    ) -> Result<(), Malformed> {
        let group = group.filter(|&group| self.serves(group));
        let Some(term) = &mut self.term else { return Ok(()) };
        // A root of a later epoch may have changed this peer's own copies.
        let promised = replica.promised(&self.keys);
        let finding = if promised > term.holders.epoch {
            Finding::Outbid(promised)
        } else {
            term.on_answer((cx, &mut replica.storage), (from, group), answer)?
        };
        match finding {
            Finding::Nothing => {}
            Finding::Outbid(epoch) => self.outbid(cx, epoch),
            Finding::Promised(apart) => {
                for (&id, group) in &mut self.groups {
                    if apart.iter().any(|keys| keys.contains(&id.into())) {
                        group.audience.forget();
                    }
                    if group.losses.hurry(from) || group.is_busy() {
                        term.due.insert(id);
                    }
                }
            }
            Finding::Unsaved(id) => {
                self.groups.get_mut(&id).into_iter().for_each(|it| it.on_unsaved(cx, id, from));
            }
        }
        Ok(())
    }

    pub(super) fn on_lost(&mut self, cx: &Context, peer: Id) {
        self.groups.values_mut().for_each(|group| group.audience.on_lost(peer));
        if let Some(term) = self.term.as_mut().filter(|term| term.holders.all.contains_key(&peer)) {
            term.holders.reset(cx, peer, true);
            term.holders.all.entry(peer).and_modify(|holder| holder.leaving = false);
            self.stir();
        }
    }

    pub(super) fn on_leaving(&mut self, peer: Id) {
        if let Some(holder) = self.term.as_mut().and_then(|term| term.holders.all.get_mut(&peer)) {
            holder.leaving = true;
            self.stir();
        }
    }

    pub(super) fn on_deadline(&mut self, now: Time) {
        if self.term.as_mut().is_some_and(|term| term.holders.alarm.ring(now)) {
            self.stir();
        }
        self.rest.ring(now);
    }

    /// Does whatever has become possible.
    pub(super) fn advance(&mut self, cx: &mut Context, roles: &mut Roles) {
        loop {
            if self.term.is_none() && !self.keys.is_empty() && self.rest.time() == Time::NEVER {
                self.begin_term(cx, roles.replica);
            }
            let Some(term) = &self.term else { return };
            if !(term.restless || term.holders.changed || !term.due.is_empty()) {
                return;
            }
            let promised = roles.replica.promised(&self.keys);
            if promised > term.holders.epoch {
                self.outbid(cx, promised);
            } else if self.review(cx, roles).is_err() {
                self.rest(cx);
            } else {
                self.beware(cx);
                self.tend_groups(cx, roles.replica);
            }
        }
    }

    fn review(&mut self, cx: &mut Context, roles: &Roles) -> Result<(), trunks::NoQuorum> {
        let Some(term) = self.term.as_mut().filter(|it| it.restless || it.holders.changed) else {
            return Ok(());
        };
        term.holders.retarget(cx, self.heir, roles.keepers.present());
        let keepers: Vec<_> = roles.keepers.known().collect();
        let (resumed, promoted) = (self.resumed.unwrap_or(Time::NEVER), cx.now() < self.promoting);
        let modes: Vec<_> = term.trunks.modes().collect();
        let circumstances = Circumstances { resumed, promoted, keepers: &keepers };
        term.review((cx, &roles.replica.storage), &circumstances)?;
        if term.trunks.modes().all(|mode| matches!(mode, Mode::Trunk(_))) {
            self.resumed = None;
        }
        if !term.trunks.modes().eq(modes) {
            term.due.extend(self.groups.keys());
        }
        // Without its own promise on its disk, this peer can do nothing.
        if term.holders.all.get(&cx.me()).is_some_and(|own| own.failing && !own.has_promised()) {
            self.groups.iter_mut().for_each(|(&id, it)| it.refuse(cx, id, Status::DiskFailed));
        }
        Ok(())
    }

    /// Holds back a trunk that this peer began alone, for the first moments of company.
    fn beware(&mut self, cx: &Context) {
        let Some(term) = &mut self.term else { return };
        let forked = std::mem::take(&mut term.trunks.forked);
        if !cx.overlay.is_alone() || cx.overlay.guests() > 0 {
            self.wary = self.wary.min(cx.now() + INTRODUCTION);
        } else if forked {
            self.wary = Time::NEVER;
        }
        term.wary = self.wary;
        if cx.now() < self.wary {
            term.holders.alarm.set(self.wary);
        }
    }

    fn tend_groups(&mut self, cx: &mut Context, Replica { storage, .. }: &mut Replica) {
        let Some(term) = &mut self.term else { return };
        while let Some(id) = term.next_due() {
            if !self.groups.contains_key(&id) && term.load((cx, storage), id, false).is_some() {
                if !storage.get(id).is_some_and(Group::is_eventful) {
                    term.spread((cx, storage), id, &[], None);
                    cx.emit(Output::Stocked(id));
                    continue;
                }
                self.groups.insert(id, Box::default());
            }
            let Some(group) = self.groups.get_mut(&id) else { continue };
            group.tend((cx, storage), term, id);
            if !group.is_busy() && storage.get(id).is_none() {
                self.groups.remove(&id);
            }
        }
        term.conclude(cx);
    }

    fn outbid(&mut self, cx: &mut Context, promised: u64) {
        self.latest = self.latest.max(promised);
        self.groups.values_mut().for_each(|group| group.audience.forget());
        self.rest(cx);
    }

    fn rest(&mut self, cx: &mut Context) {
        self.end_term(cx);
        if cx.now() >= self.began + STEADY {
            self.rests = 0;
        }
        self.rests = self.rests.saturating_add(1);
        if self.rests > 1 {
            let longest = backoff(REST_SOON, self.rests - 2, REST_LATE);
            self.rest.set(cx.now() + longest.mul_f64(cx.overlay.random().random_range(0.5..1.0)));
        }
    }

    /// By the shared clock, a newcomer's first epoch is later than those before it.
    fn begin_term(&mut self, cx: &mut Context, replica: &Replica) {
        let after = (self.latest.max(replica.promised(&self.keys)) >> RANDOM_BITS) + 1;
        let count = after.max(cx.overlay.clock().as_micros() / 1000).min(u64::MAX >> RANDOM_BITS);
        let mark = self.mark.get_or_insert_with(|| cx.overlay.random().random());
        (self.latest, self.began) = (count << RANDOM_BITS | *mark >> (64 - RANDOM_BITS), cx.now());
        self.term = Some(Box::new(Term::new(cx, self.latest, self.keys.clone())));
    }

    fn end_term(&mut self, cx: &mut Context) {
        self.term.take().inspect(|term| term.resign(cx));
        self.groups.values_mut().for_each(|group| group.interrupt());
    }
}

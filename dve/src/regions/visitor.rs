//! This peer's avatar in one region, and its view of the others.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use palmier_overlay::{Class, Contact, Id, Malformed, Overlay, Time};
use palmier_proto::regions::{Avatar, Avatars, Visit, message::Body};

use crate::{
    Event,
    inbox::Inbox,
    wire::{REGIONS, Wire},
};

const RETRY: Duration = Duration::from_secs(2);
/// How long the others have to enter again at a new coordinator.
const GRACE: Duration = Duration::from_secs(10);
/// The most avatars known in one region.
const MAX_KNOWN: usize = 65_536;
const MAX_REGISTRARS: usize = 4;
/// The most messages of news that wait for a coordinator's answer.
const MAX_EARLY: usize = 1024;

struct Other {
    contact: Contact,
    avatar: Bytes,
    /// Whether the present coordinator has yet to name it.
    doubted: bool,
}

pub(super) struct Visitor {
    region: Id,
    name: Arc<str>,
    avatar: Bytes,
    /// Whether its subscription is confirmed. Before that, news could be missed.
    pub(super) subscribed: bool,
    /// The numbers of the first request of this visit, the first with this avatar, and the latest.
    first_visit: u64,
    changed: u64,
    visit: u64,
    coordinator: Option<Id>,
    /// The last few peers that have answered. Any of them may have this avatar in its register.
    registrars: VecDeque<Id>,
    /// The term and the revision of its crowd.
    crowd: (u64, u64),
    /// When to ask again, and when to give up the doubted.
    retry: Time,
    grace: Time,
    others: BTreeMap<Id, Other>,
    /// News that came while there was no coordinator.
    early: Vec<(Id, Avatars)>,
}

fn say_exit(overlay: &mut Overlay, coordinator: Id, region: Id, visit: u64) {
    let exit = Body::Exit(Visit { region: Some(region.into()), visit });
    overlay.send(coordinator, &exit.parcel(), Class::Reliable);
}

impl Visitor {
    pub(super) fn new(region: Id, name: Arc<str>, avatar: Bytes) -> Self {
        let (coordinator, registrars, crowd, others, early) = Default::default();
        Self {
            region,
            name,
            avatar,
            subscribed: false,
            first_visit: 0,
            changed: 0,
            visit: 0,
            coordinator,
            registrars,
            crowd,
            retry: Time::NEVER,
            grace: Time::NEVER,
            others,
            early,
        }
    }

    pub(super) fn deadline(&self) -> Time {
        if self.coordinator.is_some() { self.retry.min(self.grace) } else { self.retry }
    }

    pub(super) fn avatars(&self) -> Vec<(Id, Bytes)> {
        self.others.iter().map(|(&peer, other)| (peer, other.avatar.clone())).collect()
    }

    pub(super) fn contact_of(&self, peer: Id) -> Option<&Contact> {
        self.others.get(&peer).map(|other| &other.contact)
    }

    pub(super) fn coordinator(&self) -> Option<Id> {
        self.coordinator
    }

    pub(super) fn is_registered_at(&self, peer: Id) -> bool {
        self.registrars.contains(&peer)
    }

    /// Takes the avatars of banned peers for departed.
    pub(super) fn screen(&mut self, overlay: &Overlay, inbox: &mut Inbox) {
        for (peer, _) in self.others.extract_if(.., |&peer, _| overlay.is_banned(peer)) {
            inbox.push(Event::Departed { group: self.name.clone(), peer });
        }
    }

    /// Begins a new visit.
    pub(super) fn enter(&mut self, overlay: &mut Overlay, visit: u64) {
        (self.first_visit, self.coordinator) = (visit, None);
        self.send_entry(overlay, visit);
    }

    /// Shows another avatar. A visit that has begun goes on, so that news keeps coming meanwhile.
    pub(super) fn change(&mut self, overlay: &mut Overlay, avatar: Bytes, visit: u64) {
        (self.avatar, self.changed) = (avatar, visit);
        if self.visit != 0 {
            self.send_entry(overlay, visit);
        }
    }

    pub(super) fn exit(&self, overlay: &mut Overlay) {
        self.registrars.iter().for_each(|&to| say_exit(overlay, to, self.region, self.visit));
    }

    /// Answers a crowd for a region that this peer has left, or that its former self entered.
    pub(super) fn decline(overlay: &mut Overlay, coordinator: Id, region: Id, crowd: &Avatars) {
        let me = overlay.id();
        let is_own =
            |avatar: &&Avatar| Contact::decode(&avatar.contact).is_ok_and(|c| c.id() == me);
        if let Some(own) = crowd.avatars.iter().find(is_own) {
            say_exit(overlay, coordinator, region, own.visit);
        }
    }

    pub(super) fn on_crowd(
        &mut self,
        overlay: &Overlay,
        inbox: &mut Inbox,
        from: Id,
        crowd: Avatars,
    ) -> Result<(), Malformed> {
        self.registrars.retain(|&other| other != from);
        self.registrars.truncate(MAX_REGISTRARS - 1);
        self.registrars.push_front(from);
        let me = overlay.contact().encode();
        let own = crowd.avatars.iter().find(|own| own.contact == me).map(|own| own.visit);
        let answered = own >= Some(self.first_visit);
        if self.coordinator.is_some() && !(answered && crowd.term == self.crowd.0) {
            // A late entry has reached another register, or has displaced the present one.
            self.start_over(overlay.now());
            return Ok(());
        }
        if answered && own >= Some(self.changed) {
            self.retry = Time::NEVER;
        }
        if self.coordinator.is_some() || !answered {
            return Ok(());
        }
        // Entering the same register again and again must not keep the departed in sight.
        let end = overlay.now() + GRACE;
        self.grace = if crowd.term == self.crowd.0 { self.grace.min(end) } else { end };
        (self.coordinator, self.crowd) = (Some(from), (crowd.term, crowd.revision));
        self.others.values_mut().for_each(|other| other.doubted = true);
        self.apply(overlay, inbox, crowd.avatars)?;
        // News takes another way than the crowd, and may be newer though it came first.
        let mut early = std::mem::take(&mut self.early).into_iter();
        early.try_for_each(|(from, news)| self.on_news(overlay, inbox, from, news))
    }

    pub(super) fn on_news(
        &mut self,
        overlay: &Overlay,
        inbox: &mut Inbox,
        from: Id,
        news: Avatars,
    ) -> Result<(), Malformed> {
        if self.coordinator.is_none() {
            if self.early.len() == MAX_EARLY {
                // Only the answer to the next request makes up for what is dropped.
                (self.early, self.first_visit) = (Vec::new(), self.visit + 1);
            }
            self.early.push((from, news));
            return Ok(());
        }
        // After a partition, the other side's old news comes in. Nobody would ever revoke it.
        let (term, revision) = self.crowd;
        if self.coordinator != Some(from) || news.term != term || news.revision <= revision {
            return Ok(());
        }
        self.apply(overlay, inbox, news.avatars)
    }

    pub(super) fn on_deadline(&mut self, overlay: &mut Overlay, inbox: &mut Inbox) {
        let now = overlay.now();
        if self.retry <= now {
            // The last request may have been registered and then given up as departed.
            self.send_entry(overlay, inbox.number().0);
        }
        if self.coordinator.is_some() && self.grace <= now {
            self.grace = Time::NEVER;
            for (peer, _) in self.others.extract_if(.., |_, other| other.doubted) {
                inbox.push(Event::Departed { group: self.name.clone(), peer });
            }
        }
    }

    fn start_over(&mut self, now: Time) {
        (self.coordinator, self.first_visit, self.retry) = (None, self.visit + 1, now);
    }

    fn apply(
        &mut self,
        overlay: &Overlay,
        inbox: &mut Inbox,
        avatars: Vec<Avatar>,
    ) -> Result<(), Malformed> {
        for Avatar { contact, gone, data: avatar, .. } in avatars {
            let contact = Contact::decode(&contact)?;
            let (group, peer) = (self.name.clone(), contact.id());
            // A copy, or it would keep the whole crowd's packet alive.
            let avatar = Bytes::copy_from_slice(&avatar);
            let old = self.others.remove(&peer).map(|old| old.avatar);
            if gone && peer == overlay.id() {
                self.start_over(overlay.now());
            } else if gone || overlay.is_banned(peer) {
                old.inspect(|_| inbox.push(Event::Departed { group, peer }));
            } else if peer != overlay.id() && self.others.len() < MAX_KNOWN {
                if old.as_ref() != Some(&avatar) {
                    inbox.push(Event::Arrived { group, peer, avatar: avatar.clone() });
                }
                self.others.insert(peer, Other { contact, avatar, doubted: false });
            }
        }
        Ok(())
    }

    fn send_entry(&mut self, overlay: &mut Overlay, visit: u64) {
        (self.visit, self.retry) = (visit, overlay.now() + RETRY);
        let (contact, data) = (overlay.contact().encode(), self.avatar.clone());
        let avatars = vec![Avatar { contact, visit: self.visit, gone: false, data }];
        let entry = Body::Enter(Avatars { avatars, ..Default::default() }).message();
        _ = overlay.route(self.region, REGIONS, &entry, Class::Reliable);
    }
}

//! This peer's avatar in one region, and its view of the others.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Class, Contact, Id, Malformed, Overlay, Time};
use palmier_proto::world::{Avatar, Avatars, Visit, message::Body};

use crate::{Event, inbox::Inbox, wire};

const RETRY: Duration = Duration::from_secs(2);
/// How long the others have to enter again at a new coordinator.
const GRACE: Duration = Duration::from_secs(10);
/// A departure is remembered for longer than any key update is kept.
const MEMORY: Duration = Duration::from_secs(70);
/// The most avatars known in one region, departed ones included.
const MAX_KNOWN: usize = 65_536;
/// The most messages of news that wait for a coordinator's answer.
const MAX_EARLY: usize = 1024;

struct Other {
    contact: Contact,
    visit: u64,
    /// `None` once it has departed.
    avatar: Option<Bytes>,
    /// Whether it was last seen under an earlier coordinator.
    doubted: bool,
    /// The term of the register that told of it.
    term: u64,
    seen: Time,
}

pub(crate) struct Visitor {
    region: Id,
    name: Arc<str>,
    pub(crate) avatar: Bytes,
    /// The numbers of the first and the latest knock of this entry.
    first_visit: u64,
    visit: u64,
    coordinator: Option<Id>,
    term: u64,
    /// When to enter again or, once there is a coordinator, to give up the doubted.
    pub(crate) deadline: Time,
    others: BTreeMap<Id, Other>,
    /// News that came while there was no coordinator.
    early: Vec<Avatars>,
}

impl Visitor {
    pub(crate) fn new(region: Id, name: Arc<str>, avatar: Bytes) -> Self {
        let (coordinator, term, others, early) = Default::default();
        let deadline = Time::NEVER;
        Self {
            region,
            name,
            avatar,
            first_visit: 0,
            visit: 0,
            coordinator,
            term,
            deadline,
            others,
            early,
        }
    }

    pub(crate) fn avatars(&self) -> Vec<(Id, Bytes)> {
        self.others
            .iter()
            .filter_map(|(&peer, other)| Some((peer, other.avatar.clone()?)))
            .collect()
    }

    pub(crate) fn contact_of(&self, peer: Id) -> Option<&Contact> {
        self.others.get(&peer).filter(|other| other.avatar.is_some()).map(|other| &other.contact)
    }

    pub(crate) fn coordinator(&self) -> Option<Id> {
        self.coordinator
    }

    /// Begins a new visit. The subscription must be confirmed, or news could be missed.
    pub(crate) fn enter(&mut self, overlay: &mut Overlay, visit: u64) {
        (self.first_visit, self.coordinator) = (visit, None);
        self.others.values_mut().for_each(|other| other.doubted |= other.avatar.is_some());
        self.knock(overlay, visit);
    }

    pub(crate) fn exit(&self, overlay: &mut Overlay) {
        self.coordinator.inspect(|&to| Self::say_exit(overlay, to, self.region, self.visit));
    }

    pub(crate) fn say_exit(overlay: &mut Overlay, coordinator: Id, region: Id, visit: u64) {
        let exit = Body::Exit(Visit { region: Some(region.into()), visit });
        overlay.send(coordinator, &wire::parcel(exit), Class::Reliable);
    }

    pub(crate) fn on_crowd(
        &mut self,
        overlay: &Overlay,
        inbox: &mut Inbox,
        from: Id,
        crowd: Avatars,
    ) -> Result<(), Malformed> {
        let me = overlay.contact().encode();
        if !crowd.avatars.iter().any(|own| own.contact == me && own.visit >= self.first_visit) {
            return Ok(());
        }
        (self.coordinator, self.deadline) = (Some(from), overlay.now() + GRACE);
        self.term = crowd.term;
        self.others.values_mut().for_each(|other| other.doubted |= other.term != crowd.term);
        // News takes another way than the crowd, and may be newer though it came first.
        let mut all = [crowd].into_iter().chain(std::mem::take(&mut self.early));
        all.try_for_each(|news| self.on_news(overlay, inbox, news))
    }

    pub(crate) fn on_news(
        &mut self,
        overlay: &Overlay,
        inbox: &mut Inbox,
        news: Avatars,
    ) -> Result<(), Malformed> {
        if self.coordinator.is_none() {
            if self.early.len() == MAX_EARLY {
                // Only the answer to the next knock makes up for what is dropped.
                (self.early, self.first_visit) = (Vec::new(), self.visit + 1);
            }
            self.early.push(news);
            return Ok(());
        }
        // After a partition, the other side's old news comes in. Nobody would ever revoke it.
        let term = self.term;
        if news.term != term {
            return Ok(());
        }
        for Avatar { contact, visit, gone, data } in news.avatars {
            let contact = Contact::decode(&contact)?;
            let (peer, avatar) = (contact.id(), (!gone).then_some(data));
            let old = self.others.get(&peer);
            let outdated = old.filter(|old| !old.doubted && old.term == term).is_some_and(|old| {
                if old.contact.incarnation() == contact.incarnation() {
                    (visit, gone) < (old.visit, old.avatar.is_none())
                } else {
                    gone
                }
            });
            if peer == overlay.id() || outdated || old.is_none() && self.others.len() >= MAX_KNOWN {
                continue;
            }
            if old.and_then(|old| old.avatar.as_ref()) != avatar.as_ref() {
                let group = self.name.clone();
                inbox.push(match avatar.clone() {
                    Some(avatar) => Event::Arrived { group, peer, avatar },
                    None => Event::Departed { group, peer },
                });
            }
            let other = Other { contact, visit, avatar, doubted: false, term, seen: overlay.now() };
            self.others.insert(peer, other);
        }
        Ok(())
    }

    pub(crate) fn on_deadline(
        &mut self,
        overlay: &mut Overlay,
        inbox: &mut Inbox,
        serial: &mut u64,
    ) {
        let now = overlay.now();
        if now < self.deadline {
            return;
        }
        if self.coordinator.is_none() {
            // The last knock may have been registered and then given up as departed.
            *serial += 1;
            return self.knock(overlay, *serial);
        }
        self.deadline = now + MEMORY;
        self.others.retain(|&peer, other| {
            if other.doubted && other.avatar.take().is_some() {
                other.seen = now;
                inbox.push(Event::Departed { group: self.name.clone(), peer });
            }
            other.avatar.is_some() || now < other.seen + MEMORY
        });
    }

    fn knock(&mut self, overlay: &mut Overlay, visit: u64) {
        (self.visit, self.deadline) = (visit, overlay.now() + RETRY);
        let (contact, data) = (overlay.contact().encode(), self.avatar.clone());
        let avatars = vec![Avatar { contact, visit: self.visit, gone: false, data }];
        wire::route(overlay, self.region, Body::Enter(Avatars { avatars, ..Default::default() }));
    }
}

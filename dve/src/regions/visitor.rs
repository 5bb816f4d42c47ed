//! This peer's avatar in one region, and its view of the others.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Class, Contact, Id, Malformed, Overlay, Time};
use palmier_proto::regions::{Avatar, Entry, Visit, message::Body};
use palmier_scribe::{FeedEvent, Keep};

use super::feed;
use crate::{Event, context::Context, wire::Wire};

const RETRY: Duration = Duration::from_secs(2);
/// How long the others have to enter again at a new coordinator.
const GRACE: Duration = Duration::from_secs(10);
/// The most avatars known in one region.
const MAX_KNOWN: usize = 65_536;
const MAX_HOLDERS: usize = 4;

pub(super) struct Other {
    pub(super) contact: Contact,
    pub(super) avatar: Bytes,
    /// When it is taken to have departed, if the present table lacks it.
    until: Time,
}

#[derive(Default)]
pub(super) struct Visitor {
    region: Id,
    name: Arc<str>,
    avatar: Bytes,
    /// The number of its latest entry. It enters only once it is subscribed, so that it hears
    /// whoever greets it.
    visit: u64,
    follows: bool,
    /// The last few peers that have answered. Any of them may hold this avatar.
    holders: Vec<Id>,
    /// When to enter again if the table still lacks this avatar, and when the first grace ends.
    retry: Time,
    grace: Time,
    /// By their items.
    pub(super) others: BTreeMap<u64, Other>,
}

pub(super) fn send_exit(overlay: &mut Overlay, coordinator: Id, region: Id, visit: u64) {
    let exit = Body::Exit(Visit { region: Some(region.into()), visit });
    overlay.send(coordinator, &exit.parcel(), Class::Reliable);
}

impl Visitor {
    pub(super) fn new(region: Id, name: Arc<str>) -> Self {
        Self { region, name, retry: Time::NEVER, grace: Time::NEVER, ..Self::default() }
    }

    pub(super) fn has_entered(&self) -> bool {
        self.visit != 0
    }

    pub(super) fn deadline(&self) -> Time {
        self.retry.min(self.grace)
    }

    pub(super) fn set_avatar(&mut self, avatar: Bytes) {
        self.avatar = avatar;
    }

    /// Even a repeat has a new number, since the last may have been taken and then ended.
    pub(super) fn enter(&mut self, cx: &mut Context) {
        let key = feed::key(self.region);
        if !self.follows && cx.scribe.follow(cx.overlay, key, feed::source(self.region)).is_ok() {
            self.follows = true;
            for (item, value, _) in cx.scribe.items(cx.overlay, key) {
                // One that is malformed shows nobody.
                _ = self.show(cx, item, value);
            }
        }
        (self.visit, self.retry) = (cx.inbox.number().0, cx.now() + RETRY);
        let avatar = Avatar { contact: cx.overlay.contact().encode(), data: self.avatar.clone() };
        cx.route(self.region, Body::Enter(Entry { avatar: Some(avatar), visit: self.visit }));
    }

    pub(super) fn exit(&self, cx: &mut Context) {
        self.holders.iter().for_each(|&to| send_exit(cx.overlay, to, self.region, self.visit));
        if self.follows {
            cx.scribe.unfollow(cx.overlay, feed::key(self.region));
        }
    }

    pub(super) fn on_entered(&mut self, coordinator: Id) {
        self.holders.retain(|&other| other != coordinator);
        self.holders.insert(0, coordinator);
        self.holders.truncate(MAX_HOLDERS);
    }

    pub(super) fn on_feed(&mut self, cx: &mut Context, event: FeedEvent) -> Result<(), Malformed> {
        if self.is_listed(cx) {
            self.retry = Time::NEVER;
        } else if self.retry == Time::NEVER {
            self.enter(cx);
        }
        match event {
            FeedEvent::Changed { item, keep: Keep::Not, .. } => self.hide(cx, item),
            FeedEvent::Changed { item, value, .. } => self.show(cx, item, value)?,
            FeedEvent::Lapsed { item } => {
                let end = cx.now() + GRACE;
                self.others.entry(item).and_modify(|other| other.until = other.until.min(end));
                self.grace = self.grace.min(end);
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context) {
        let now = cx.now();
        if self.retry <= now {
            self.retry = Time::NEVER;
            if !self.is_listed(cx) {
                self.enter(cx);
            }
        }
        if self.grace <= now {
            self.hide_all(cx, |_, other| other.until <= now);
            self.grace = self.others.values().map(|it| it.until).min().unwrap_or(Time::NEVER);
        }
    }

    /// Takes the avatars of banned peers for departed.
    pub(super) fn drop_banned(&mut self, cx: &mut Context) {
        self.hide_all(cx, |overlay, other| overlay.is_banned(other.contact.id()));
    }

    /// Whether the table has this avatar as it is now.
    fn is_listed(&self, cx: &Context) -> bool {
        let listed = cx.scribe.item(feed::key(self.region), feed::item(cx.me()));
        let is_own =
            |it: Avatar| it.data == self.avatar && it.contact == cx.overlay.contact().encode();
        self.follows && listed.is_some_and(|value| Avatar::decode(value.clone()).is_ok_and(is_own))
    }

    fn show(&mut self, cx: &mut Context, item: u64, value: Bytes) -> Result<(), Malformed> {
        let Avatar { contact, data } = Avatar::decode(value)?;
        let contact = Contact::decode(&contact)?;
        let (peer, old) = (contact.id(), self.others.get(&item));
        if feed::item(peer) != item || old.is_some_and(|old| old.contact.id() != peer) {
            return Err(Malformed("an avatar has another peer's place"));
        }
        if cx.overlay.is_banned(peer) {
            self.hide(cx, item);
        } else if peer != cx.me() && cx.admits(old.is_some() || self.others.len() < MAX_KNOWN) {
            // A copy, or it would keep its whole packet alive.
            let avatar = Bytes::copy_from_slice(&data);
            if old.is_none_or(|old| old.avatar != avatar) {
                cx.inbox.push(Event::Arrived {
                    group: self.name.clone(),
                    peer,
                    avatar: avatar.clone(),
                });
            }
            self.others.insert(item, Other { contact, avatar, until: Time::NEVER });
        }
        Ok(())
    }

    fn hide(&mut self, cx: &mut Context, item: u64) {
        if let Some(other) = self.others.remove(&item) {
            cx.inbox.push(Event::Departed { group: self.name.clone(), peer: other.contact.id() });
        }
    }

    fn hide_all(&mut self, cx: &mut Context, is_gone: impl Fn(&Overlay, &Other) -> bool) {
        let gone = self.others.iter().filter(|(_, other)| is_gone(cx.overlay, other));
        Vec::from_iter(gone.map(|(&item, _)| item)).into_iter().for_each(|it| self.hide(cx, it));
    }
}

//! The game's groups: its subscriptions, its messages, and the objects that it gets as a member.

use std::sync::Arc;

use bytes::Bytes;
use palmier_overlay::{Id, IdMap, Map};
use palmier_scribe::Event as GroupEvent;

use crate::{
    Delivery, Error, Event, Outcome, Ticket,
    context::Context,
    inbox::Cause,
    keys::key_of,
    store::proof::Custody,
    wire::{GAME_CHANNEL, OBJECT_CHANNEL, PRIVATE_CHANNEL},
};

/// The most requests that wait for one subscription.
const MAX_TICKETS: usize = 4096;

struct Subscription {
    name: Arc<str>,
    /// The requests that wait for the confirmation, until that has come.
    waiting: Option<Vec<Ticket>>,
}

#[derive(Default)]
pub(crate) struct Groups {
    subscriptions: IdMap<Subscription>,
    /// The names of the groups that reliable messages have gone to, which need no subscription.
    published: Map<Id, Arc<str>>,
}

impl Groups {
    pub(crate) fn name_of(&self, group: Id) -> Option<Arc<str>> {
        self.subscriptions.get(&group).map(|subscription| subscription.name.clone())
    }

    pub(crate) fn last(&self) -> Option<Id> {
        self.subscriptions.last().map(|(&group, _)| group)
    }

    /// Returns whether the subscription is confirmed already.
    pub(crate) fn subscribe(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        name: &str,
    ) -> Result<bool, Error> {
        Error::check_name(name)?;
        let group = key_of(cx.overlay, name);
        cx.scribe.subscribe(cx.overlay, group).map_err(|_| Error::Busy)?;
        let new = || Subscription { name: name.into(), waiting: Some(Vec::new()) };
        match &mut self.subscriptions.get_or_insert_with(group, new).waiting {
            Some(waiting) if waiting.len() >= MAX_TICKETS => return Err(Error::Busy),
            Some(waiting) => waiting.push(ticket),
            None => cx.inbox.finish(ticket, Ok(Outcome::Subscribed)),
        }
        Ok(self.subscriptions[&group].waiting.is_none())
    }

    pub(crate) fn unsubscribe(&mut self, cx: &mut Context, group: Id) {
        let Some(Subscription { name, waiting }) = self.subscriptions.remove(&group) else {
            return;
        };
        cx.inbox.drop_held(|event| {
            matches!(event, Event::Message { group, .. } | Event::Gap { group, .. } if *group == name)
        });
        waiting.into_iter().flatten().for_each(|it| cx.inbox.finish(it, Err(Error::Cancelled)));
        cx.scribe.unsubscribe(cx.overlay, group);
        cx.store.unfollow(cx.overlay, group);
    }

    pub(crate) fn publish(
        &mut self,
        cx: &mut Context,
        name: &str,
        (data, cause): (Bytes, Option<Cause>),
        delivery: Delivery,
    ) -> Result<(), Error> {
        Error::check_name(name)?;
        Error::check_data(&data)?;
        cx.inbox.check_room_for(delivery)?;
        let (group, data) = (key_of(cx.overlay, name), Cause::wrap(cause, data));
        let published = cx.scribe.publish(cx.overlay, group, channel_of(name), data, delivery);
        published.map_err(|_| Error::Busy)?;
        if !self.published.contains_key(&group) && cx.scribe.is_publishing(group) {
            // Tidied up only before it would grow, so that the cost of a name stays constant.
            if self.published.len() == self.published.capacity() {
                self.published.retain(|&group, _| cx.scribe.is_publishing(group));
                self.published.reserve(self.published.len());
            }
            self.published.insert(group, name.into());
        }
        Ok(())
    }

    /// Returns a subscribed group in which messages may have been missed.
    pub(crate) fn on_event(&mut self, cx: &mut Context, event: GroupEvent) -> Option<Id> {
        match event {
            GroupEvent::Message {
                group,
                from,
                channel: channel @ (GAME_CHANNEL | PRIVATE_CHANNEL),
                data,
                hops,
                reliable,
                ..
            } => {
                let group = self.name_of(group).filter(|name| channel_of(name) == channel)?;
                if reliable && cx.inbox.is_full() {
                    cx.inbox.push(Event::Gap { group: group.clone(), from });
                }
                let (cause, rest) = Cause::unwrap(&data);
                cx.inbox.expect(from, cause);
                cx.inbox.push(Event::Message { group, from, data: data.slice_ref(rest), hops });
            }
            GroupEvent::Message { group, from, channel: OBJECT_CHANNEL, data, .. } => {
                // Only the root is believed. Another sender near the key may have taken over.
                let root = cx.could_own(from, group).then(|| cx.scribe.tree(group)?.root)?;
                if root != Some(from) {
                    cx.store.doubt(cx.overlay, group);
                } else if let Err(error) = cx.store.on_published(cx.overlay, group, data) {
                    tracing::debug!(%error, "dropped changes to a group's objects");
                }
            }
            GroupEvent::Undelivered {
                group: to,
                channel: GAME_CHANNEL | PRIVATE_CHANNEL,
                data,
                ..
            } => {
                let (group, data) =
                    (self.published.get(&to).cloned(), data.slice_ref(Cause::unwrap(&data).1));
                cx.inbox.push(Event::Undelivered { to, entity: None, group, data, refused: false });
            }
            GroupEvent::Subscribed { group, .. } => {
                let waiting =
                    self.subscriptions.get_mut(&group)?.waiting.take().unwrap_or_default();
                waiting.into_iter().for_each(|it| cx.inbox.finish(it, Ok(Outcome::Subscribed)));
                return self.catch_up(cx, group);
            }
            GroupEvent::Gap { group, from, .. } => {
                cx.inbox.push(Event::Gap { group: self.name_of(group)?, from });
                return self.catch_up(cx, group);
            }
            GroupEvent::RootChanged { group, .. } => return self.catch_up(cx, group),
            GroupEvent::Noted { group } => {
                cx.store.on_note(cx.overlay, group, cx.scribe.note(group))
            }
            GroupEvent::Rooted { group, .. } => announce(cx, group, None),
            _ => {}
        }
        None
    }

    fn catch_up(&self, cx: &mut Context, group: Id) -> Option<Id> {
        let subscription = self.subscriptions.get(&group).filter(|it| it.waiting.is_none())?;
        cx.store.follow(cx.overlay, group, &subscription.name, cx.scribe.note(group));
        Some(group)
    }
}

fn channel_of(group: &str) -> u8 {
    if matches!(Custody::of(group), Custody::Private(_)) { PRIVATE_CHANNEL } else { GAME_CHANNEL }
}

/// As a group's root, tells its tree whether there are objects, and any `changes` to them. Without
/// a tree there are no members, and a newcomer asks for a snapshot.
pub(crate) fn announce(cx: &mut Context, group: Id, changes: Option<Bytes>) {
    if cx.scribe.tree(group).is_some() {
        cx.scribe.set_note(cx.overlay, group, cx.store.note(group));
        // A guest without a host has nobody to tell, and would wait for an acknowledgement.
        if let Some(changes) = changes.filter(|_| !cx.overlay.is_stranded()) {
            _ = cx.scribe.publish(cx.overlay, group, OBJECT_CHANNEL, changes, Delivery::Reliable);
        }
    }
}

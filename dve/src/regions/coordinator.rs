//! The visitors of the regions whose keys this peer owns.

use std::collections::BTreeMap;

use bytes::Bytes;
use palmier_overlay::{Class, Contact, Id, Malformed, Shares, Watch};
use palmier_proto::regions::{Entry, Visit, message::Body};
use palmier_scribe::{Item, Keep};

use super::feed;
use crate::{context::Context, limits::MAX_DATA, wire::Wire};

/// The most bytes of one visitor's avatars here. Each counts with `OVERHEAD` more, so a visitor
/// opens a quarter of the feeds at most.
const MAX_VISITOR_BYTES: usize = 16 * 1024 * 1024;
const OVERHEAD: usize = 1024;

struct Stay {
    peer: Id,
    incarnation: u32,
    visit: u64,
    weight: usize,
}

#[derive(Default)]
pub(super) struct Coordinator {
    /// The feeds whose root this peer is, each with the stay behind each item.
    pub(super) feeds: BTreeMap<Id, Stays>,
    shares: Shares<MAX_VISITOR_BYTES>,
}

#[derive(Default)]
pub(super) struct Stays(BTreeMap<u64, Stay>);

impl Coordinator {
    pub(super) fn on_enter(
        &mut self,
        cx: &mut Context,
        from: Id,
        region: Id,
        Entry { avatar, visit }: Entry,
    ) -> Result<(), Malformed> {
        let avatar = avatar.filter(|own| own.data.len() <= MAX_DATA);
        let avatar = avatar.ok_or(Malformed("an avatar is missing or too large"))?;
        let visitor = Contact::decode(&avatar.contact)?;
        if visitor.id() != from {
            return Err(Malformed("an entry is not its sender's"));
        }
        let (key, item, incarnation) = (feed::key(region), feed::item(from), visitor.incarnation());
        let stay = Stay { peer: from, incarnation, visit, weight: OVERHEAD + avatar.data.len() };
        let room = self.has_room_for(cx, key, &stay);
        if room {
            // Only the loss of its link would show that the visitor has died.
            cx.overlay.connect(&visitor);
        }
        if !cx.admits(room && cx.overlay.contact_of(from).is_some())
            || cx.scribe.open_feed(cx.overlay, key).is_err()
        {
            return Ok(());
        }
        let Stays(stays) = self.feeds.entry(key).or_default();
        if stays.get(&item).is_none_or(|old| old.incarnation != incarnation || old.visit < visit) {
            let value = feed::value(&visitor, avatar.data);
            let changed = cx.scribe.item(key, item) != Some(&value);
            let new = Item::new(item, value, Keep::Always);
            if changed && cx.scribe.set_item(cx.overlay, key, new).is_err() {
                tracing::warn!(%region, "a region is full");
                cx.scribe.count_refusal();
                return Ok(());
            }
            stays.insert(item, stay);
        }
        let entered = Body::Entered(Visit { region: Some(region.into()), visit });
        cx.overlay.send(from, &entered.parcel(), Class::Reliable);
        Ok(())
    }

    /// Takes out a peer's avatar, unless that is from a later visit.
    pub(super) fn on_exit(&mut self, cx: &mut Context, region: Id, peer: Id, visit: u64) {
        let key = feed::key(region);
        self.feeds.get_mut(&key).into_iter().for_each(|stays| stays.end(cx, key, peer, visit));
    }

    /// A visitor without a link has left. If it lives, it misses its avatar and enters again.
    pub(super) fn on_lost(&mut self, cx: &mut Context, peer: Id) {
        self.feeds.iter_mut().for_each(|(&key, stays)| stays.end(cx, key, peer, u64::MAX));
    }

    /// The feeds that have avatars.
    pub(super) fn in_use(&self) -> impl Iterator<Item = Id> {
        self.feeds.iter().filter(|(_, stays)| !stays.0.is_empty()).map(|(&key, _)| key)
    }

    pub(super) fn close_unused(&mut self, cx: &mut Context) {
        let unused =
            |&key: &Id, stays: &mut Stays| stays.0.is_empty() && !cx.scribe.is_followed(key);
        for (key, _) in Vec::from_iter(self.feeds.extract_if(.., unused)) {
            cx.scribe.close_feed(cx.overlay, key);
        }
    }

    pub(super) fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        let stays = self.feeds.values().flat_map(|stays| stays.0.values());
        list.extend(stays.map(|stay| (stay.peer, Watch::Close)));
    }

    fn has_room_for(&mut self, cx: &Context, key: Id, new: &Stay) -> bool {
        let old = self.feeds.get(&key).and_then(|stays| stays.0.get(&feed::item(new.peer)));
        let growth = new.weight.saturating_sub(old.map_or(0, |old| old.weight));
        let all = self.feeds.values().flat_map(|stays| stays.0.values());
        let all = || all.map(|stay| (stay.peer, stay.weight));
        old.is_none_or(|old| old.peer == new.peer)
            && self.shares.take(cx.now(), new.peer, growth, all)
    }
}

impl Stays {
    fn end(&mut self, cx: &mut Context, key: Id, peer: Id, visit: u64) {
        let item = feed::item(peer);
        if self.0.get(&item).is_some_and(|stay| stay.peer == peer && stay.visit <= visit) {
            self.0.remove(&item);
            // A removal always fits.
            _ = cx.scribe.set_item(cx.overlay, key, Item::new(item, Bytes::new(), Keep::Not));
        }
    }
}

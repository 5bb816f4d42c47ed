//! Feeds: groups in which only the root speaks, and whose every peer holds what it has said.
//!
//! A feed is a table. Its root changes items, the changes flow down the tree, and a parent hands
//! each new child the whole table. A link keeps order for as long as it lasts, and a peer that
//! loses its parent joins again, so a feed needs no history, roster or repair. That makes joining
//! cheap enough for followers that come and go every few seconds.
//!
//! The root signs its changes only while it has a child with joiners of its own, so a feed
//! whose followers all fit under the root pays nothing for that.

mod children;
mod feed;
mod inputs;
mod joins;
mod signing;
mod table;
mod upstream;

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{
    Alarm, Class, Contact, Forwarding, Id, Malformed, Map, Notice, Parcel, Routed, Shares, Time,
    Timers, Watch,
};
use palmier_proto::{
    feeds::{Join, Message, message::Body},
    scribe::Redirect,
};

pub(crate) use self::feed::Feed;
pub use self::inputs::{Item, Sieve, Source};
use crate::{
    Error, Event, FEED_PROTOCOL, FeedEvent, MAX_GROUPS,
    context::{Context, Env, Handled},
};

/// How often feeds drop lapsed items.
const HOUSEKEEPING: Duration = Duration::from_millis(500);
/// The longest name of a feed, in bytes.
pub(crate) const MAX_NAME: usize = 256;
/// The most feeds that one other peer's joins keep open here.
const MAX_OPENED: usize = MAX_GROUPS / 4;

#[derive(Default)]
pub(crate) struct Feeds {
    by_tag: Map<u64, Box<Feed>>,
    /// The feeds that a join has just opened. The layer above fills them before they are sent.
    fresh: Vec<Id>,
    opened: Shares<MAX_OPENED>,
    alarm: Alarm,
    /// The next step of each feed that searches for a parent.
    searches: Timers<Id>,
}

fn tag(key: Id) -> u64 {
    u128::from(key) as u64
}

fn message(key: Id, body: Body) -> Message {
    Message { tag: tag(key), body: Some(body) }
}

fn parcel(key: Id, body: Body) -> Parcel {
    Parcel::new(FEED_PROTOCOL, &message(key, body))
}

/// Sends upkeep on a link that exists.
fn send(cx: &mut Context, to: Id, body: Body) {
    cx.overlay.send(to, &parcel(cx.key, body), Class::Upkeep);
}

fn emit(cx: &mut Context, event: FeedEvent) {
    cx.emit(Event::Feed { feed: cx.key, event });
}

impl Feeds {
    pub(crate) fn len(&self) -> usize {
        self.by_tag.len()
    }

    pub(crate) fn deadline(&self) -> Time {
        if self.fresh.is_empty() { self.alarm.time().min(self.searches.next()) } else { Time::ZERO }
    }

    pub(crate) fn watches(&self, list: &mut Vec<(Id, Watch)>) {
        self.by_tag.values().for_each(|feed| feed.watches(list));
    }

    pub(crate) fn on_direct(&mut self, env: &mut Env, from: Id, payload: Bytes) -> Handled {
        let Message { tag, body } = Message::decode(payload)?;
        env.shared.counters.upkeep_messages += u64::from(!matches!(body, Some(Body::Change(_))));
        let mut answer = |body| {
            let answer = Parcel::new(FEED_PROTOCOL, &Message { tag, body: Some(body) });
            env.overlay.send(from, &answer, Class::Upkeep);
            Ok(())
        };
        match (body, self.by_tag.get(&tag).map(|feed| feed.key)) {
            (Some(body), Some(key)) => {
                self.with(env, key, |feed, cx| feed.on_message(cx, from, body)).unwrap_or(Ok(()))
            }
            // These need an answer even from a peer that has left the feed.
            (Some(Body::Adopt(adopt)), None) => answer(Body::Leave(adopt.attempt)),
            (Some(Body::Join(Join { attempt, passed: false, .. })), None) => {
                answer(Body::Redirect(Redirect { attempt, ..Redirect::default() }))
            }
            _ => Ok(()),
        }
    }

    /// A follower with room that a join passes on its way adopts the joiner, and spares the root.
    pub(crate) fn on_forward(&mut self, env: &mut Env, routed: &Routed) -> Handled<Forwarding> {
        let Some((joiner, join)) = routed_join(routed)? else {
            return Ok(Forwarding::Forward);
        };
        env.shared.counters.upkeep_messages += 1;
        let intercept =
            |feed: &mut Feed, cx: &mut Context| feed.joins(cx).intercept(cx, &joiner, &join);
        let adopted = self.with(env, routed.key, intercept) == Some(true);
        Ok(if adopted { Forwarding::Stop } else { Forwarding::Forward })
    }

    pub(crate) fn on_deliver(&mut self, env: &mut Env, routed: &Routed) -> Handled {
        let Some((joiner, join)) = routed_join(routed)? else { return Ok(()) };
        env.shared.counters.upkeep_messages += u64::from(routed.hops > 0);
        self.on_join(env, joiner, join)
    }

    pub(crate) fn on_notice(&mut self, env: &mut Env, notice: &Notice) {
        self.with_all(env, |feed, cx| match *notice {
            Notice::RingChanged => feed.check_root(cx),
            Notice::Resigned => feed.dismiss_all(cx),
            Notice::Lost(peer) => feed.on_lost(cx, peer),
            _ => {}
        });
    }

    pub(crate) fn on_deadline(&mut self, env: &mut Env) {
        for key in std::mem::take(&mut self.fresh) {
            self.with(env, key, |feed, _| feed.fresh = false);
        }
        while let Some(key) = self.searches.pop(env.overlay.now()) {
            self.with(env, key, |_, _| {});
        }
        if self.alarm.ring(env.overlay.now()) {
            self.with_all(env, Feed::housekeep);
        }
    }

    fn on_join(&mut self, env: &mut Env, joiner: Contact, join: Join) -> Handled {
        let key = Id::required(join.key)?;
        if join.name.len() > MAX_NAME {
            return Err(Malformed("a feed's name is too long"));
        }
        let known = self.by_tag.get(&tag(key));
        if known.is_some_and(|feed| feed.key != key) {
            return Ok(());
        }
        let opens = known.is_none_or(|feed| !feed.is_root());
        let opener = Some(joiner.id()).filter(|&joiner| opens && joiner != env.overlay.id());
        let all = || self.by_tag.values().filter_map(|feed| Some((feed.opener?, 1)));
        if opener.is_some_and(|opener| !self.opened.take(env.overlay.now(), opener, 1, all)) {
            env.shared.counters.refused += 1;
            return Ok(());
        }
        self.fresh.extend(opens.then_some(key));
        _ = self.open(env, key, |feed, cx| {
            if opens {
                feed.root(cx);
                (feed.opener, feed.fresh) = (opener, true);
                emit(cx, FeedEvent::Wanted { name: join.name.clone() });
            }
            feed.joins(cx).on_join(cx, joiner, join);
        });
        Ok(())
    }

    /// Keys that others choose may share a tag.
    pub(crate) fn get(&self, key: Id) -> Option<&Feed> {
        self.by_tag.get(&tag(key)).map(Box::as_ref).filter(|feed| feed.key == key)
    }

    /// Acts on a feed that exists, and forgets it once it has no use.
    pub(crate) fn with<R>(
        &mut self,
        env: &mut Env,
        key: Id,
        action: impl FnOnce(&mut Feed, &mut Context) -> R,
    ) -> Option<R> {
        let feed = self.by_tag.get_mut(&tag(key)).filter(|feed| feed.key == key)?;
        let cx = &mut env.context(key);
        let result = action(feed, cx);
        if !settle(feed, cx, &mut self.searches) {
            self.by_tag.swap_remove(&tag(key));
        }
        Some(result)
    }

    fn with_all(&mut self, env: &mut Env, action: impl Fn(&mut Feed, &mut Context)) {
        self.by_tag.retain(|_, feed| {
            let cx = &mut env.context(feed.key);
            action(feed, cx);
            settle(feed, cx, &mut self.searches)
        });
        if !self.by_tag.is_empty() {
            self.alarm.set(env.overlay.now() + HOUSEKEEPING);
        }
    }

    /// Acts on a feed, which is made if need be, unless there are too many or its tag is taken.
    pub(crate) fn open(
        &mut self,
        env: &mut Env,
        key: Id,
        action: impl FnOnce(&mut Feed, &mut Context),
    ) -> Result<(), Error> {
        let holder = self.by_tag.get(&tag(key));
        if holder.map_or(self.by_tag.len() >= MAX_GROUPS, |feed| feed.key != key) {
            env.shared.counters.refused += 1;
            return Err(Error::TooManyGroups);
        }
        self.by_tag.entry(tag(key)).or_insert_with(|| Box::new(Feed::new(key, env.overlay.now())));
        self.alarm.set(env.overlay.now() + HOUSEKEEPING);
        self.with(env, key, action).ok_or(Error::TooManyGroups)
    }
}

/// Returns whether the feed is still of use.
fn settle(feed: &mut Feed, cx: &mut Context, searches: &mut Timers<Id>) -> bool {
    let used = feed.settle(cx);
    match feed.deadline() {
        Time::NEVER => searches.cancel(feed.key),
        due => searches.set(feed.key, due),
    }
    used
}

fn routed_join(routed: &Routed) -> Handled<Option<(Contact, Join)>> {
    match Message::decode(routed.payload.clone())?.body {
        Some(Body::Join(join)) if join.key == Some(routed.key.into()) && !routed.personal => {
            let own = Some(Contact::decode(&join.contact)?).filter(|it| it.id() == routed.origin);
            Ok(Some((own.ok_or(Malformed("a join speaks for another peer"))?, join)))
        }
        Some(_) => Err(Malformed("only a join is routed to a feed, and only to its key")),
        None => Ok(None),
    }
}

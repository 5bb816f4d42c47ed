//! The program's calls and the overlay's, each passed to the groups or to the feeds.

use std::fmt;

use bytes::Bytes;
use palmier_overlay::{
    Application, Forwarding, Id, Malformed, Notice, Overlay, Routed, Time, Watch,
};

use crate::{
    Config, Counters, Delivery, Error, Event, FEED_PROTOCOL, Item, Keep, MAX_DATA, PROTOCOL,
    Publication, Source, Tree,
    context::{Context, Shared, isolation::Isolation},
    feeds::{Feed, Feeds, MAX_NAME},
    groups::{Group, Groups},
};

/// The groups and feeds of one peer: those that it uses, and those that it carries for others.
#[derive(Default)]
pub struct Scribe {
    groups: Groups,
    feeds: Feeds,
    shared: Shared,
}

impl Scribe {
    /// Starts without groups. A setting that [`Config::validate`] refuses is taken as the nearest
    /// that it allows.
    pub fn new(config: Config) -> Self {
        Self { shared: Shared::new(config), ..Self::default() }
    }

    /// Joins a group, which [`Event::Subscribed`] confirms. For a member it does nothing.
    pub fn subscribe(&mut self, overlay: &mut Overlay, group: Id) -> Result<(), Error> {
        self.groups.subscribe(&mut self.shared.on(overlay), group)
    }

    /// Leaves a group. The peer still forwards for as long as others hang from it.
    pub fn unsubscribe(&mut self, overlay: &mut Overlay, group: Id) {
        self.groups.with(&mut self.shared.on(overlay), group, Group::unsubscribe);
    }

    /// Sends up to [`MAX_DATA`] bytes to all other members of a group, who get [`Event::Message`].
    /// It needs no subscription. The `channel` is only handed on, to tell kinds of messages apart.
    pub fn publish(
        &mut self,
        overlay: &mut Overlay,
        group: Id,
        channel: u8,
        data: Bytes,
        delivery: Delivery,
    ) -> Result<(), Error> {
        Error::check_size(data.len(), MAX_DATA)?;
        let publish = |it: &mut Group, cx: &mut Context| it.publish(cx, channel, data, delivery);
        self.groups.open(&mut self.shared.on(overlay), group, None, publish)?
    }

    /// Has `allows` judge every message of another peer, in place of any earlier rule. One that it
    /// refuses is neither delivered nor passed on, and counts in [`Counters::vetoed`].
    ///
    /// It runs under the peer's lock, and may be asked about one message more than once.
    pub fn set_vet(&mut self, allows: impl Fn(&Publication) -> bool + Send + 'static) {
        self.shared.vet = Some(Box::new(allows));
    }

    /// Lets a banned peer's messages on these channels through, since it sends them as a root.
    #[must_use]
    pub fn exempt_from_bans(mut self, channels: &'static [u8]) -> Self {
        self.shared.exempt = channels;
        self
    }

    /// Takes the next event. A program that leaves too many unread gets [`Event::Lagged`].
    pub fn poll(&mut self) -> Option<Event> {
        self.shared.events.pop()
    }

    /// The number that a group's root hands to all members, or 0. It lets a layer above tell a
    /// newcomer something without a message to the root.
    #[doc(hidden)]
    pub fn note(&self, group: Id) -> u32 {
        self.groups.get(group).map_or(0, |group| group.tree.place.note)
    }

    /// Sets a group's note, if this peer is its root. A new root starts with 0.
    #[doc(hidden)]
    pub fn set_note(&mut self, overlay: &mut Overlay, group: Id, note: u32) {
        self.groups.with(&mut self.shared.on(overlay), group, |it, cx| it.set_note(cx, note));
    }

    /// This peer's place in a group's tree, if it is a member or has children.
    pub fn tree(&self, group: Id) -> Option<Tree> {
        self.groups.get(group)?.tree.describe()
    }

    /// How many trees this peer is in, as a member or to forward. Those of feeds count too.
    pub fn groups(&self) -> usize {
        self.groups.iter().filter(|group| group.tree.is_needed()).count() + self.feeds.len()
    }

    /// What has been counted so far.
    pub fn counters(&self) -> Counters {
        self.shared.counters
    }

    /// Adds to [`Counters::refused`], for a limit of the layer above.
    #[doc(hidden)]
    pub fn count_refusal(&mut self) {
        self.shared.counters.refused += 1;
    }

    /// Whether this peer has lost all others, and not because they have left.
    #[doc(hidden)]
    pub fn is_cut_off(&self) -> bool {
        self.shared.isolation == Isolation::CutOff
    }

    /// Whether [`Event::Undelivered`] may still come for a group.
    #[doc(hidden)]
    pub fn is_publishing(&self, group: Id) -> bool {
        self.groups.get(group).is_some_and(|group| group.outbox.is_open())
    }
}

/// Feeds. One peer cannot hold two whose keys agree in their low 64 bits, so make keys by hashing.
impl Scribe {
    /// Follows a feed, whose items then come as [`FeedEvent`](crate::FeedEvent)s. Those that this
    /// peer holds already are in [`Scribe::items`], and are not reported again.
    ///
    /// Calls nest: each needs its own [`Scribe::unfollow`], and the peer gets what any of them has
    /// asked for.
    pub fn follow(&mut self, overlay: &mut Overlay, feed: Id, source: Source) -> Result<(), Error> {
        Error::check_size(source.name.len(), MAX_NAME)?;
        let follow = |feed: &mut Feed, cx: &mut Context| feed.follow(cx, source);
        self.feeds.open(&mut self.shared.on(overlay), feed, follow)
    }

    /// Undoes one [`Scribe::follow`].
    pub fn unfollow(&mut self, overlay: &mut Overlay, feed: Id) {
        self.feeds.with(&mut self.shared.on(overlay), feed, Feed::unfollow);
    }

    /// Becomes the root of a feed before any follower has [wanted](crate::FeedEvent::Wanted) it.
    /// That lasts while this peer [owns](Overlay::owns) the key. For a root it does nothing.
    pub fn open_feed(&mut self, overlay: &mut Overlay, feed: Id) -> Result<(), Error> {
        self.feeds.open(&mut self.shared.on(overlay), feed, Feed::root)
    }

    /// Stops being a feed's root. Its followers join again.
    pub fn close_feed(&mut self, overlay: &mut Overlay, feed: Id) {
        self.feeds.with(&mut self.shared.on(overlay), feed, Feed::close);
    }

    /// Changes an item of a feed. Nothing happens unless this peer is its root.
    pub fn set_item(&mut self, overlay: &mut Overlay, feed: Id, item: Item) -> Result<(), Error> {
        Error::check_size(item.value.len(), MAX_DATA)?;
        let set = |feed: &mut Feed, cx: &mut Context| feed.set_item(cx, item);
        self.feeds.with(&mut self.shared.on(overlay), feed, set).unwrap_or(Ok(()))
    }

    /// The items that this peer holds of a feed: each one's number, its value, and how long it is
    /// kept from now.
    pub fn items(&self, overlay: &Overlay, feed: Id) -> Vec<(u64, Bytes, Keep)> {
        let feed = self.feeds.get(feed);
        feed.map(|feed| feed.table.items(overlay.now()).collect()).unwrap_or_default()
    }

    /// The value of one of those items.
    pub fn item(&self, feed: Id, item: u64) -> Option<&Bytes> {
        self.feeds.get(feed)?.table.get(item)
    }

    /// This peer's place in a feed's tree, if it has one.
    pub fn feed_tree(&self, _overlay: &Overlay, feed: Id) -> Option<Tree> {
        self.feeds.get(feed).map(Feed::tree)
    }

    /// The other peer whose join has made this one a feed's root, if any.
    #[doc(hidden)]
    pub fn feed_opener(&self, feed: Id) -> Option<Id> {
        self.feeds.get(feed)?.opener
    }

    /// Whether anybody follows a feed at or below this peer. A root can close one that nobody does.
    pub fn is_followed(&self, feed: Id) -> bool {
        self.feeds.get(feed).is_some_and(Feed::is_followed)
    }
}

impl fmt::Debug for Scribe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scribe").field("config", &self.shared.config).finish_non_exhaustive()
    }
}

impl Application for Scribe {
    fn on_direct(
        &mut self,
        overlay: &mut Overlay,
        from: Id,
        protocol: u32,
        payload: Bytes,
    ) -> Result<(), Malformed> {
        let env = &mut self.shared.on(overlay);
        match protocol {
            PROTOCOL => self.groups.on_direct(env, from, payload),
            FEED_PROTOCOL => self.feeds.on_direct(env, from, payload),
            _ => Ok(()),
        }
    }

    fn on_multicast(
        &mut self,
        overlay: &mut Overlay,
        from: Id,
        protocol: u32,
        payload: Bytes,
    ) -> Result<(), Malformed> {
        let env = &mut self.shared.on(overlay);
        if protocol == PROTOCOL { self.groups.on_multicast(env, from, payload) } else { Ok(()) }
    }

    fn on_forward(
        &mut self,
        overlay: &mut Overlay,
        routed: &Routed,
    ) -> Result<Forwarding, Malformed> {
        let env = &mut self.shared.on(overlay);
        match routed.protocol {
            PROTOCOL if !routed.personal => self.groups.on_forward(env, routed),
            FEED_PROTOCOL if !routed.personal => self.feeds.on_forward(env, routed),
            _ => Ok(Forwarding::Forward),
        }
    }

    fn on_deliver(&mut self, overlay: &mut Overlay, routed: Routed) -> Result<(), Malformed> {
        let env = &mut self.shared.on(overlay);
        match routed.protocol {
            PROTOCOL => self.groups.on_deliver(env, routed),
            FEED_PROTOCOL => self.feeds.on_deliver(env, &routed),
            _ => Ok(()),
        }
    }

    fn on_notice(&mut self, overlay: &mut Overlay, notice: &Notice) {
        self.shared.isolation.on_notice(overlay, notice);
        self.groups.on_notice(&mut self.shared.on(overlay), notice);
        self.feeds.on_notice(&mut self.shared.on(overlay), notice);
    }

    fn deadline(&self) -> Time {
        self.shared.timers.next().min(self.feeds.deadline())
    }

    fn on_deadline(&mut self, overlay: &mut Overlay) {
        self.feeds.on_deadline(&mut self.shared.on(overlay));
        self.groups.on_deadline(&mut self.shared.on(overlay));
    }

    fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        self.groups.iter().for_each(|group| group.tree.watches(list));
        self.feeds.watches(list);
    }

    fn is_busy(&self, overlay: &Overlay) -> bool {
        self.groups.iter().any(|group| group.is_busy(overlay))
    }

    fn has_events(&self) -> bool {
        !self.shared.events.is_empty()
    }
}

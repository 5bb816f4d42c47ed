//! The program's calls that concern feeds.

use bytes::Bytes;
use palmier_overlay::{Id, Overlay};
use palmier_proto::feeds::Change;

use super::{Item, Keep, MAX_NAME, Source, feed::Feed, seal};
use crate::{Error, MAX_DATA, Scribe, Tree, context::Context};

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
        self.feeds.open(overlay, &mut self.shared, feed, follow).ok_or(Error::TooManyGroups)
    }

    /// Undoes one [`Scribe::follow`].
    pub fn unfollow(&mut self, overlay: &mut Overlay, feed: Id) {
        self.feeds.with_key(overlay, &mut self.shared, feed, Feed::unfollow);
    }

    /// Becomes the root of a feed before any follower has [wanted](crate::FeedEvent::Wanted) it.
    /// That lasts while this peer [owns](Overlay::owns) the key. For a root it does nothing.
    pub fn open_feed(&mut self, overlay: &mut Overlay, feed: Id) -> Result<(), Error> {
        let root = |feed: &mut Feed, cx: &mut Context| feed.root(cx, true);
        self.feeds.open(overlay, &mut self.shared, feed, root).ok_or(Error::TooManyGroups)
    }

    /// Stops being a feed's root. Followers of an owner's feed get
    /// [`FeedEvent::Closed`](crate::FeedEvent::Closed), and those of a key's feed join again.
    pub fn close_feed(&mut self, overlay: &mut Overlay, feed: Id) {
        self.feeds.with_key(overlay, &mut self.shared, feed, Feed::close);
    }

    /// Changes an item of a feed. Nothing happens unless this peer is its root.
    pub fn set_item(&mut self, overlay: &mut Overlay, feed: Id, item: Item) -> Result<(), Error> {
        let Item { number: item, value, keep, marks } = item;
        Error::check_size(value.len(), MAX_DATA)?;
        let set = |feed: &mut Feed, cx: &mut Context| {
            let lifetime_ms = match keep {
                Keep::For(span) => span.as_millis().clamp(1, u32::MAX.into()) as u32,
                _ => 0,
            };
            let serial = if keep == Keep::Latest { feed.table.next_serial() } else { 0 };
            let last = keep == Keep::Not;
            let mut change =
                Change { item, value, lifetime_ms, last, serial, marks, ..<_>::default() };
            if feed.is_root() && feed.is_sealed() {
                seal::seal_change(cx, &mut change, &mut feed.stamp);
            }
            !feed.is_root() || feed.apply(cx, change)
        };
        match self.feeds.with_key(overlay, &mut self.shared, feed, set) {
            Some(false) => Err(Error::TableFull),
            _ => Ok(()),
        }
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
    pub fn feed_tree(&self, overlay: &Overlay, feed: Id) -> Option<Tree> {
        self.feeds.get(feed).map(|feed| feed.tree(overlay.id()))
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

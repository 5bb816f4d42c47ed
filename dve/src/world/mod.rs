//! The game's handle on its peer.

mod asks;
mod entities;
mod events;
mod files;
mod modules;
mod objects;

use std::{
    any::Any,
    fmt,
    future::poll_fn,
    pin::Pin,
    sync::atomic::{AtomicBool, Ordering},
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::Stream;
use palmier_overlay::{Application, Handle, Id, LinkStatus, MAX_BANNED, Overlay, SharedTime, Time};

pub use self::{
    entities::{Place, Spawn},
    events::{Launch, Listen, Raise},
    objects::Transaction,
};
use crate::{
    Act, Counters, Delivery, Error, Event, Outcome, Status, Ticket, Tree, keys::group_key,
    peer::Peer,
};

/// One peer of a world. No call blocks: the peer runs by itself, and what comes of a request
/// arrives as an [`Event`], through [`World::poll`] or as a [`Stream`].
///
/// A call that returns an [`Error`] has sent and changed nothing. One that returns a [`Ticket`] has
/// only begun, and can still fail in its [`Event::Done`].
///
/// Dropping it [leaves](World::leave) gracefully. On the network that blocks until the peer has
/// stopped: mostly for a few round trips, and never for more than 30 s. [`World::halt`] stops at once.
///
/// # Callbacks
///
/// A listener's [`before`](Listen::before) and [`after`](Listen::after) may call the world freely. A
/// [rule](World::vet), a [filter](crate::Protocol::filter) and a [formula](crate::Formula) run in the middle of the peer's
/// own work. From there `id`, `now`, `clock` and `group_key` work, and every call that returns a `Result` gives
/// [`Error::InCallback`]. Any other panics with that message, and none blocks.
pub struct World {
    handle: Handle<Peer>,
    id: Id,
    name: String,
    /// Whether any listener has had judges. If not, polling takes the lock only once.
    judged: AtomicBool,
    /// What its driver needs to keep.
    pub(crate) driver: Box<dyn Any + Send + Sync>,
}

impl World {
    /// The world of a peer that [your own driver](crate::peer) runs.
    pub fn new(handle: Handle<Peer>) -> Self {
        let (id, name) = handle.read(|_, overlay| (overlay.id(), overlay.config().world.clone()));
        Self { handle, id, name, judged: false.into(), driver: Box::new(()) }
    }

    /// This peer's node id.
    pub fn id(&self) -> Id {
        self.id
    }

    /// The name of the world.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The time on this peer's own clock, which is the simulated one in a simulation without skew.
    pub fn now(&self) -> Time {
        self.handle.now()
    }

    /// The time that all peers of the world share, to within a few milliseconds. It never runs
    /// backwards, but steps forwards when an older world is met. It is zero until [`Event::Joined`].
    pub fn clock(&self) -> SharedTime {
        self.handle.clock()
    }

    /// Takes the next event, if there is one.
    pub fn poll(&self) -> Option<Event> {
        let event = self.next_judged().or_else(|| self.handle.take(Peer::next_event));
        event.inspect(|event| self.acknowledge(event))
    }

    /// Waits for the end of a request, in place of its [`Event::Done`]. It works whether or not another
    /// task reads the events. If the future is dropped, the event comes after all.
    ///
    /// ```
    /// # async fn save(world: &palmier::World) -> Result<(), palmier::Error> {
    /// let saved = world.outcome(world.put("saves", "ada", "level 2", None)?).await?;
    /// # Ok(()) }
    /// ```
    pub async fn outcome(&self, ticket: Ticket) -> Result<Outcome, Error> {
        struct Awaiting<'a>(&'a World, Ticket);

        impl Drop for Awaiting<'_> {
            fn drop(&mut self) {
                self.0.handle.with(|peer, _| peer.services.inbox.stop_awaiting(self.1));
            }
        }

        let _awaiting = Awaiting(self, ticket);
        poll_fn(|cx| self.handle.take(|peer| peer.services.inbox.poll_outcome(ticket, cx.waker())))
            .await
    }

    /// Sends a message to whichever peer owns `key`. It ends in [`Outcome::Routed`](crate::Outcome).
    pub fn route(&self, key: Id, data: impl Into<Bytes>) -> Result<Ticket, Error> {
        self.call(|peer, overlay| peer.route(overlay, key, Some(data.into())))
    }

    /// Finds the way that a message to `key` takes. No game hears of it, and it ends in
    /// [`Outcome::Traced`](crate::Outcome).
    pub fn trace(&self, key: Id) -> Result<Ticket, Error> {
        self.call(|peer, overlay| peer.route(overlay, key, None))
    }

    /// Joins a group, to get its messages and its objects. It ends in
    /// [`Outcome::Subscribed`](crate::Outcome::Subscribed).
    pub fn subscribe(&self, group: &str) -> Result<Ticket, Error> {
        self.call(|peer, overlay| peer.subscribe(overlay, group, None))
    }

    /// Joins a group as a region: the other visitors see `avatar`, and this peer sees theirs.
    /// Entering again changes the avatar.
    pub fn enter_region(&self, region: &str, avatar: impl Into<Bytes>) -> Result<Ticket, Error> {
        self.call(|peer, overlay| peer.subscribe(overlay, region, Some(avatar.into())))
    }

    /// Makes a group private for this peer's later calls, or public again with `None`. Only peers that
    /// give the same name the same secret read and write it. To all others it is another group.
    ///
    /// A change ends this peer's subscription under that name.
    pub fn set_secret(&self, group: &str, secret: Option<&crate::Secret>) -> Result<(), Error> {
        self.call(|peer, overlay| peer.set_secret(overlay, group, secret))
    }

    /// Leaves a group or a region.
    pub fn unsubscribe(&self, group: &str) {
        self.handle.with(|peer, overlay| peer.unsubscribe(overlay, group));
    }

    /// Sends a message to all other members of a group. It needs no subscription.
    ///
    /// It fails with [`Error::Busy`] while this peer publishes faster than others accept, or has too
    /// many reliable messages under way or too many groups. Nothing is sent then.
    pub fn publish(
        &self,
        group: &str,
        data: impl Into<Bytes>,
        delivery: Delivery,
    ) -> Result<(), Error> {
        self.call(|peer, overlay| peer.publish(overlay, group, data.into(), delivery))
    }

    /// Sends a message to one peer, which gets [`Event::Direct`].
    pub fn send(&self, to: Id, data: impl Into<Bytes>, delivery: Delivery) -> Result<(), Error> {
        self.call(|peer, overlay| peer.send(overlay, to, data.into(), delivery))
    }

    /// The other avatars in a region that this peer has entered.
    pub fn avatars(&self, region: &str) -> Vec<(Id, Bytes)> {
        self.handle.read(|peer, overlay| peer.avatars(overlay, region))
    }

    /// The key of a group. The ring member nearest to it is the group's root, unless the group is private.
    pub fn group_key(&self, group: &str) -> Id {
        group_key(&self.name, group.as_bytes())
    }

    /// This peer's place in a group's tree, if it has one.
    pub fn tree(&self, group: &str) -> Option<Tree> {
        self.handle.read(|peer, overlay| peer.tree(overlay, group))
    }

    /// Drops a peer's messages, events, entities, avatars and writes, and lets it not join through
    /// this one. The groups, objects and cells whose keys it owns work on. To put it out of the
    /// world, have its author [expel](World::expel) it.
    pub fn ban(&self, peer: Id) -> Result<(), Error> {
        let banned = self.call(|_, overlay| Ok(overlay.ban(peer)))?;
        let (size, limit) = (MAX_BANNED + 1, MAX_BANNED);
        banned.then_some(()).ok_or(Error::TooLarge { what: "the number of bans", size, limit })
    }

    /// Lifts a ban.
    pub fn pardon(&self, peer: Id) {
        self.handle.with(|_, overlay| overlay.pardon(peer));
    }

    /// The round trip to a peer, while there is a link to it.
    pub fn round_trip(&self, peer: Id) -> Option<std::time::Duration> {
        self.handle.round_trip(peer)
    }

    /// This peer's open links, each with its round trip, loss and bytes.
    pub fn links(&self) -> Vec<LinkStatus> {
        self.handle.links()
    }

    /// Lets a test send anything as this peer. It is no part of the API.
    #[doc(hidden)]
    pub fn with_overlay<R>(&self, action: impl FnOnce(&mut palmier_overlay::Overlay) -> R) -> R {
        self.handle.with(|_, overlay| action(overlay))
    }

    /// This peer's state.
    pub fn status(&self) -> Status {
        self.handle.read(Peer::status)
    }

    /// What this peer has counted.
    pub fn counters(&self) -> Counters {
        let wire = self.handle.traffic();
        self.handle.read(|peer, overlay| peer.counters(overlay, wire))
    }

    /// Leaves gracefully: finishes writes and reliable messages, hands over what it holds for others,
    /// and ends in [`Event::Stopped`]. If it cannot, [`Event::Unsaved`] comes before that.
    pub fn leave(&self) {
        self.handle.with(Peer::begin_leaving);
        self.handle.leave();
    }

    /// Whether the peer has stopped. Events up to [`Event::Stopped`] may still wait.
    pub fn has_stopped(&self) -> bool {
        self.handle.read(|peer, _| peer.stopped)
    }

    /// Stops without a word to anyone, as a crash would.
    pub fn halt(&self) {
        self.handle.halt();
    }

    /// Has `allows` judge messages, events, writes and handovers before they spread, in place of any earlier
    /// rule. Any peer may be a group's root or forwarder, so give every peer the same one. A peer
    /// serves others from its start, so a real one should get its first rule from `Builder::vet`.
    ///
    /// It must be quick, and [cannot call](World#callbacks) the `World`. It may be
    /// asked about one act more than once.
    ///
    /// ```
    /// # use palmier::{Act, World};
    /// # fn rules(world: &World) {
    /// world.vet(|act| match act {
    ///     Act::Message { data, .. } => data.len() <= 200,
    ///     Act::Write { from, group: "profiles", object, .. } => *object == from.to_string(),
    ///     _ => true,
    /// });
    /// # }
    /// ```
    pub fn vet(&self, allows: impl Fn(&Act) -> bool + Send + Sync + 'static) {
        self.handle.take(|peer| peer.vet(allows));
    }

    fn call<R>(
        &self,
        action: impl FnOnce(&mut Peer, &mut Overlay) -> Result<R, Error>,
    ) -> Result<R, Error> {
        if self.handle.is_in_callback() { Err(Error::InCallback) } else { self.handle.with(action) }
    }

    /// The next event that a listener's judges let through. They run while the peer is not locked.
    fn next_judged(&self) -> Option<Event> {
        let start = || {
            self.judged
                .load(Ordering::Relaxed)
                .then(|| self.handle.take(|peer| peer.start_judging()))?
        };
        std::iter::from_fn(start).find_map(|mut judging| {
            let event = judging.next();
            self.handle.take(|peer| {
                peer.events_mut().map(|it| it.listeners.end_judging(judging, event.is_some()))
            });
            event
        })
    }

    fn acknowledge(&self, event: &Event) {
        if matches!(event, Event::Conflict { .. }) {
            self.handle.with(|peer, overlay| peer.acknowledge(overlay, event));
        }
    }
}

impl Stream for World {
    type Item = Event;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        Pin::new(&mut &*self).poll_next(cx)
    }
}

/// One task can so wait for events while others share the world.
impl Stream for &World {
    type Item = Event;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        if let Some(event) = self.next_judged() {
            return Poll::Ready(Some(event));
        }
        let next = self.handle.poll(cx, |peer| match peer.next_event() {
            None if !peer.stopped => {
                // A judge may have got something to do meanwhile.
                peer.has_events().then(|| cx.waker().wake_by_ref());
                Poll::Pending
            }
            event => Poll::Ready(event.inspect(|event| peer.services.inbox.note_taken(event))),
        });
        next.map(|next| next.inspect(|event| self.acknowledge(event)))
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World").field("id", &self.id).finish_non_exhaustive()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let (handle, driver) =
            (self.handle.clone(), std::mem::replace(&mut self.driver, Box::new(())));
        let close = move || {
            handle.with(|peer, overlay| {
                peer.services.inbox.close();
                peer.begin_leaving(overlay);
            });
            handle.leave();
            drop(driver);
        };
        // A rule that holds the world for a moment may turn out to be its last holder.
        if self.handle.is_in_callback() { drop(std::thread::spawn(close)) } else { close() }
    }
}

//! All groups of one peer, and where they meet the overlay.

use std::{cmp::Reverse, collections::BinaryHeap, fmt, time::Duration};

use bytes::Bytes;
use palmier_overlay::{
    Alarm, Application, Contact, Id, IdMap, Malformed, Map, Notice, Overlay, Routed, Standing,
    Time, Verdict, Watch,
};
use palmier_proto::{
    compact,
    scribe::{Message, Way, message::Body},
};

use crate::{
    Config, Counters, Delivery, Error, Event, FEED_PROTOCOL, MAX_DATA, MAX_GROUPS, PROTOCOL,
    Publication, Tree,
    company::Company,
    context::{Context, Shared},
    feeds::Feeds,
    group::Group,
};

/// The most groups that one other peer makes this one hold, and that all others do.
const MAX_SPONSORED: usize = 4096;
const MAX_FOREIGN: usize = MAX_GROUPS / 4 * 3;
/// How often what all groups share is tidied up.
const SWEEP: Duration = Duration::from_secs(5);

/// The groups and feeds of one peer: those that it uses, and those that it carries for others.
#[derive(Default)]
pub struct Scribe {
    pub(crate) groups: IdMap<Box<Group>>,
    /// The group that each tag of a compact update stands for. Tags are equal only by design, and
    /// then a group that this peer subscribes to goes before one that others have brought here.
    pub(crate) tags: Map<u64, Id>,
    /// When each group's alarm rings. An entry that has been overtaken is skipped.
    alarms: BinaryHeap<Reverse<(Time, Id)>>,
    /// The first of them, kept at hand because it is asked for after every packet.
    next: Alarm,
    next_sweep: Time,
    pub(crate) feeds: Feeds,
    pub(crate) shared: Shared,
}

fn decode(payload: Bytes) -> Result<(Id, Option<Body>), Malformed> {
    let message = Message::decode(payload)?;
    Ok((Id::required(message.group)?, message.body))
}

fn tag(key: Id) -> u64 {
    compact::tag(key.into())
}

impl Scribe {
    /// Starts without groups. A setting that [`Config::validate`] refuses is taken as the nearest
    /// that it allows.
    pub fn new(config: Config) -> Self {
        Self { shared: Shared { config: config.clamped(), ..Shared::default() }, ..Self::default() }
    }

    /// Joins a group, which [`Event::Subscribed`] confirms. For a member it does nothing.
    pub fn subscribe(&mut self, overlay: &mut Overlay, group: Id) -> Result<(), Error> {
        self.open(overlay, group, None, Group::subscribe).ok_or(Error::TooManyGroups)?;
        self.tags.insert(tag(group), group);
        Ok(())
    }

    /// Leaves a group. The peer still forwards for as long as others hang from it.
    pub fn unsubscribe(&mut self, overlay: &mut Overlay, group: Id) {
        self.with(overlay, group, Group::unsubscribe);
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
        self.open(overlay, group, None, |group, cx| group.publish(cx, channel, data, delivery))
            .unwrap_or(Err(Error::TooManyGroups))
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
        self.groups.get(&group).map_or(0, |group| group.place.note)
    }

    /// Sets a group's note, if this peer is its root. A new root starts with 0.
    #[doc(hidden)]
    pub fn set_note(&mut self, overlay: &mut Overlay, group: Id, note: u32) {
        self.with(overlay, group, |group, cx| {
            if group.place.is_root && group.place.note != note {
                group.set_note(cx, note);
                group.settle(cx);
            }
        });
    }

    /// This peer's place in a group's tree, if it is a member or has children.
    pub fn tree(&self, group: Id) -> Option<Tree> {
        let group = self.groups.get(&group).filter(|group| group.is_needed())?;
        Some(Tree {
            member: group.is_member(),
            root: group.place.root.as_ref().map(Contact::id),
            parent: group.place.parent(),
            children: group.children.iter().map(|child| child.id).collect(),
        })
    }

    /// How many trees this peer is in, as a member or to forward. Those of feeds count too.
    pub fn groups(&self) -> usize {
        self.groups.values().filter(|group| group.is_needed()).count() + self.feeds.len()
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
        self.shared.company == Company::Lost
    }

    /// Whether [`Event::Undelivered`] may still come for a group.
    #[doc(hidden)]
    pub fn is_publishing(&self, group: Id) -> bool {
        self.groups.get(&group).is_some_and(|group| group.outbox.is_some())
    }

    /// Acts on a group that exists.
    pub(crate) fn with<R>(
        &mut self,
        overlay: &mut Overlay,
        key: Id,
        action: impl FnOnce(&mut Group, &mut Context) -> R,
    ) -> Option<R> {
        let group = self.groups.get_mut(&key)?;
        let before = group.alarm.time();
        let result = action(group, &mut Context { key, overlay, shared: &mut self.shared });
        if group.alarm.time() != before {
            self.alarms.push(Reverse((group.alarm.time(), key)));
            self.next.set(group.alarm.time());
        }
        if let Some(author) = self.shared.accounts.overdrawn.take() {
            self.trim_share(overlay, author);
        }
        Some(result)
    }

    /// Acts on a group, which is made for `sponsor` or this peer if need be and the limits allow.
    fn open<R>(
        &mut self,
        overlay: &mut Overlay,
        key: Id,
        sponsor: Option<Id>,
        action: impl FnOnce(&mut Group, &mut Context) -> R,
    ) -> Option<R> {
        if self.groups.get(&key).is_none() {
            let (sponsor, held) = (sponsor.filter(|&peer| peer != overlay.id()), self.groups.len());
            let sponsored = &mut self.shared.accounts.groups;
            let excessive = |peer| held >= MAX_FOREIGN || sponsored.of(peer) >= MAX_SPONSORED;
            if held >= MAX_GROUPS || sponsor.is_some_and(excessive) {
                self.shared.counters.refused += 1;
                return None;
            }
            sponsor.into_iter().for_each(|peer| sponsored.add(peer, 1));
            self.groups.get_or_insert_with(key, Box::default).sponsor = sponsor;
            self.tags.entry(tag(key)).or_insert(key);
            self.with(overlay, key, |group, cx| {
                group.last_used = cx.now();
                group.on_deadline(cx);
            });
        }
        self.with(overlay, key, action)
    }

    fn count(&mut self, body: &Body) {
        let counters = &mut self.shared.counters;
        match body {
            Body::Update(update) => counters.updates += u64::from(update.channel == 0),
            Body::Receipt(_) => {}
            _ => counters.upkeep_messages += 1,
        }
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
        match protocol {
            PROTOCOL => {}
            FEED_PROTOCOL => return self.feeds.on_direct(overlay, &mut self.shared, from, payload),
            _ => return Ok(()),
        }
        if compact::is_compact(&payload) {
            return self.on_compact(overlay, from, &payload);
        }
        let message = Message::decode(payload)?;
        let Some(body) = message.body else { return Ok(()) };
        self.count(&body);
        if let Body::Unknown(alias) = body {
            self.on_unknown(overlay, from, alias);
            return Ok(());
        }
        let key = Id::required(message.group)?;
        // These need an answer even from a peer that has forgotten the group.
        let opens = match &body {
            Body::Update(update) => update.way() == Way::Enter,
            Body::Adopt(_) | Body::Join(_) | Body::Report(_) => true,
            Body::Alias(alias) => return self.on_alias(overlay, from, key, alias),
            _ => false,
        };
        let handle = |group: &mut Group, cx: &mut Context| group.on_direct(cx, from, body);
        let handled = if opens {
            self.open(overlay, key, Some(from), handle)
        } else {
            self.with(overlay, key, handle)
        };
        handled.unwrap_or(Ok(()))
    }

    fn on_multicast(
        &mut self,
        overlay: &mut Overlay,
        from: Id,
        protocol: u32,
        payload: Bytes,
    ) -> Result<(), Malformed> {
        if protocol == PROTOCOL { self.on_shared(overlay, from, payload) } else { Ok(()) }
    }

    fn on_forward(&mut self, overlay: &mut Overlay, routed: &Routed) -> Result<Verdict, Malformed> {
        match routed.protocol {
            _ if routed.personal => return Ok(Verdict::Forward),
            PROTOCOL => {}
            FEED_PROTOCOL => return self.feeds.on_forward(overlay, &mut self.shared, routed),
            _ => return Ok(Verdict::Forward),
        }
        let (key, Some(body)) = decode(routed.payload.clone())? else {
            return Ok(Verdict::Forward);
        };
        self.count(&body);
        let Body::Join(join) = body else { return Ok(Verdict::Forward) };
        let intercept =
            |group: &mut Group, cx: &mut Context| group.intercept(cx, routed.origin, &join);
        let verdict = if self.shared.config.forwarders {
            self.open(overlay, key, Some(routed.origin), intercept)
        } else {
            self.with(overlay, key, intercept)
        };
        verdict.unwrap_or(Ok(Verdict::Forward))
    }

    fn on_deliver(&mut self, overlay: &mut Overlay, routed: Routed) -> Result<(), Malformed> {
        match routed.protocol {
            PROTOCOL => {}
            FEED_PROTOCOL => return self.feeds.on_deliver(overlay, &mut self.shared, &routed),
            _ => return Ok(()),
        }
        let (key, Some(body)) = decode(routed.payload)? else { return Ok(()) };
        if routed.hops > 0 {
            self.count(&body);
        }
        let origin = routed.origin;
        let handled = match body {
            Body::Want(want) => {
                self.with(overlay, key, |group, cx| group.replay(cx, origin, &want))
            }
            _ if key != routed.key || routed.personal => {
                return Err(Malformed("it is not routed to its group's key"));
            }
            body => self
                .open(overlay, key, Some(origin), |group, cx| group.on_deliver(cx, origin, body)),
        };
        handled.unwrap_or(Ok(()))
    }

    fn on_notice(&mut self, overlay: &mut Overlay, notice: &Notice) {
        self.shared.company.on_notice(overlay, notice);
        for key in self.groups.keys().copied().collect::<Vec<_>>() {
            self.with(overlay, key, |group, cx| group.on_notice(cx, notice));
        }
        self.feeds.on_notice(overlay, &mut self.shared, notice);
    }

    fn deadline(&self) -> Time {
        self.next.time().min(self.feeds.deadline())
    }

    fn on_deadline(&mut self, overlay: &mut Overlay) {
        self.feeds.on_deadline(overlay, &mut self.shared);
        let now = overlay.now();
        if self.next_sweep <= now {
            self.next_sweep = now + SWEEP;
            self.shared.accounts.sweep(now);
            self.shared.aliases.sweep(now);
        }
        while self.next.ring(now)
            && let Some(Reverse((_, key))) = self.alarms.pop()
        {
            self.alarms.peek().inspect(|Reverse((time, _))| self.next.set(*time));
            if !self.groups.get_mut(&key).is_some_and(|group| group.alarm.ring(now)) {
                continue;
            }
            self.with(overlay, key, Group::on_deadline);
            // A group takes over a tag that another has left.
            let holder = *self.tags.entry(tag(key)).or_insert(key);
            if self.groups.get(&key).is_some_and(|group| group.is_spent(now)) {
                self.with(overlay, key, Group::close);
                self.groups.remove(&key);
                if holder == key {
                    self.tags.swap_remove(&tag(key));
                }
            }
        }
    }

    fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        self.groups.values().for_each(|group| group.watches(list));
        self.feeds.watches(list);
    }

    fn is_busy(&self, overlay: &Overlay) -> bool {
        let leaving = overlay.standing() == Standing::Leaving;
        let busy = |group: &Group| {
            group.awaits_receipt() || group.outlet.is_sealing() || leaving && group.is_needed()
        };
        self.groups.values().any(|group| busy(group))
    }

    fn has_events(&self) -> bool {
        !self.shared.events.is_empty()
    }
}

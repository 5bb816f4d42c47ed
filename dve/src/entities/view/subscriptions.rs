//! Tier three at the observer: a stream from each owner of whom it wants anything.

use std::time::Duration;

use palmier_overlay::{Id, Malformed, Map, Time, Watch};
use palmier_proto::streams::{self as wire, Packet, Sealed, Shared, message::Body};

use super::{
    catalogue::Catalogue,
    sharing::{Ride, Sharing},
    subscription::{Grade, Outlook, Subscription},
};
use crate::{
    Entity,
    context::Context,
    entities::streams::{
        audience::{MAX_ISLANDERS, tag},
        packet::{Acknowledgement, Packed},
    },
    requests::{Attempt, Due, Requests, Retry},
};

const RESEND: Duration = Duration::from_millis(1500);
const RETRY: Retry = Retry::every(RESEND, Duration::MAX);
/// A gateway has this long to pass on an answer. If it fails, this peer goes without one for a while.
const ANSWER: Duration = Duration::from_secs(3);
const ALONE: Duration = Duration::from_secs(30);
/// The most owners that are subscribed to because another has named them as receivers.
const MAX_SUBSCRIPTIONS: usize = 1024;

#[derive(Default)]
pub(super) struct Subscriptions {
    all: Map<Id, Subscription>,
    /// The first message of each that has had no answer.
    openings: Requests<Id, wire::Subscription>,
    epoch: u64,
    pub(super) outlook: Outlook,
}

/// Without a link it is routed, and the owner dials.
/// A link through a relay takes seconds to open, and a crowd's repeats would swamp the owner's host.
fn is_worth_routing(attempt: Attempt) -> bool {
    attempt.number == 2 || attempt.number.is_multiple_of(5)
}

fn send_opening(cx: &mut Context, owner: Id, opening: &wire::Subscription) {
    if cx.overlay.contact_of(owner).is_none() {
        let contact = cx.overlay.contact().encode();
        cx.route_to(owner, Body::Subscription(wire::Subscription { contact, ..opening.clone() }));
    } else if !cx.overlay.is_backed_up(owner) {
        cx.send(owner, Body::Subscription(opening.clone()));
        // A link that has been idle may lead to a dead peer.
        cx.overlay.probe(owner, RESEND);
    }
}

impl Subscriptions {
    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn has(&self, owner: Id) -> bool {
        self.all.contains_key(&owner)
    }

    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    /// Whether an owner is asked for an entity, and has not said that it has none.
    pub(super) fn expects(&self, owner: Id, entity: Entity) -> bool {
        self.all.get(&owner).is_some_and(|subscription| subscription.expects(entity))
    }

    pub(super) fn awaits(&self, owner: Id) -> bool {
        self.openings.get(owner).is_some()
    }

    /// How many have had no answer yet.
    pub(super) fn opening(&self) -> usize {
        self.openings.len()
    }

    pub(super) fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        let watch = |it: &Subscription| if it.has_near() { Watch::Close } else { Watch::Steady };
        for (&owner, subscription) in &self.all {
            // A gateway watches the owner for its riders.
            let gateway = subscription.sharing.ride().map(|ride| ride.gateway);
            list.push((gateway.unwrap_or(owner), watch(subscription)));
            list.extend(gateway.map(|_| (owner, Watch::Hold)));
        }
    }

    /// Has a stream opened before those of the owners that come after this call.
    pub(super) fn reserve(&mut self, owner: Id) {
        self.all.entry(owner).or_default();
    }

    /// Wants an entity in a generation for a while longer. The owner is told at the next flush.
    /// Returns whether its motion is sent.
    pub(super) fn want(
        &mut self,
        now: Time,
        owner: Id,
        entity: (Entity, u64),
        grade: Grade,
    ) -> bool {
        self.all.entry(owner).or_default().want(now, entity, grade)
    }

    /// Lets go of what is not wanted at `time`, and tells the owners what has changed.
    pub(super) fn flush(&mut self, cx: &mut Context, catalogue: &mut Catalogue, time: Time) {
        let (now, mut unopened) = (cx.now(), Vec::new());
        // One with a download budget could not turn down what the others want.
        let islanders = cx.overlay.islanders().filter(|_| cx.config.download.is_none());
        self.outlook.islanders = islanders.take(MAX_ISLANDERS).map(tag).collect();
        self.outlook.islanders.sort_unstable();
        self.all.retain(|&owner, subscription| {
            let stranded = |ride: &Ride| !cx.overlay.is_islander(ride.gateway);
            let stranded = subscription.sharing.ride().is_some_and(stranded);
            if cx.overlay.is_islander(owner) {
                subscription.alone = now + ALONE;
            }
            if !subscription.release(time, |entity| catalogue.on_released(cx, (owner, entity))) {
                self.openings.remove(owner);
                subscription.sharing.end(cx, owner);
                if subscription.epoch != 0 && cx.overlay.contact_of(owner).is_some() {
                    cx.send(owner, Body::Close(subscription.epoch));
                }
                return false;
            } else if subscription.epoch == 0 || stranded {
                unopened.push(owner);
            } else if subscription.answered
                && let Some(changes) = subscription.changes(now, &self.outlook)
            {
                cx.send(owner, Body::Subscription(changes));
            }
            true
        });
        unopened.into_iter().for_each(|owner| self.open(cx, owner));
        while let Some(Due::Again(owner, opening, attempt)) = self.openings.next_due(now) {
            if attempt.age >= ANSWER && opening.islanders.is_some() && cx.overlay.is_linked(owner) {
                self.open_alone(cx, owner);
            } else if cx.overlay.contact_of(owner).is_some() || is_worth_routing(attempt) {
                send_opening(cx, owner, opening);
            }
        }
    }

    /// What is owed to an owner for its stream, which is then taken as sent.
    pub(super) fn acknowledge(&mut self, owner: Id) -> Option<Acknowledgement> {
        let subscription = self.all.get_mut(&owner).filter(|it| it.sharing.ride().is_none())?;
        subscription.inflow.acknowledge(subscription.epoch)
    }

    pub(super) fn on_packet(
        &mut self,
        cx: &mut Context,
        catalogue: &mut Catalogue,
        owner: Id,
        (packet, packed): (Packet, &Packed),
    ) -> Result<(), Malformed> {
        if packet.opened != 0 {
            self.on_opened(cx, owner, packet.opened);
        }
        let Some(subscription) = self.all.get_mut(&owner) else { return Ok(()) };
        let epoch = subscription.sharing.ride().map_or(subscription.epoch, |ride| ride.epoch);
        if !subscription.answered || !packed.is_of(epoch) {
            return Ok(());
        }
        let handed = subscription.on_packet(cx, catalogue, owner, (packet, packed))?;
        if subscription.inflow.owes_much()
            && let Some(owed) = self.acknowledge(owner)
        {
            cx.send_once(owner, Body::Acknowledgement(owed.encode()));
        }
        for (receiver, entity, grade) in handed {
            if receiver != cx.me() && self.all.len() < MAX_SUBSCRIPTIONS {
                self.want(cx.now(), receiver, entity, grade);
            }
        }
        Ok(())
    }

    /// Takes a packet of a shared stream from its owner or from a gateway. Returns the owner and
    /// the packet, if that is for this peer.
    pub(super) fn on_shared(
        &mut self,
        cx: &mut Context,
        from: Id,
        shared: Shared,
    ) -> Result<Option<(Id, Packet)>, Malformed> {
        let mut sealed = Sealed::decode(shared.sealed.clone())?;
        let (packet, owner) = (sealed.packet.take(), shared.owner.map_or(from, Id::from));
        let (Some(packet), Some(subscription)) = (packet, self.all.get_mut(&owner)) else {
            return Ok(None);
        };
        if owner == from {
            let epoch = subscription.epoch;
            let current = sealed.audience.as_ref().is_none_or(|audience| audience.epoch == epoch);
            if current
                && subscription.sharing.ride().is_none()
                && Packed::decode(&packet.packed)?.is_of(epoch)
            {
                subscription.sharing.forward(cx, owner, shared, &sealed);
            }
            return Ok(Some((owner, packet)));
        }
        if !subscription.answered && cx.overlay.is_islander(from) {
            let ride = Ride::announced((cx.me(), subscription.epoch), (owner, from), &sealed);
            ride.into_iter().for_each(|ride| subscription.sharing = Sharing::Rider(ride.into()));
        }
        let Sharing::Rider(ride) = &mut subscription.sharing else { return Ok(None) };
        if ride.gateway != from {
            return Ok(None);
        }
        let Ok(useful) = ride.admits(cx.overlay, &shared, &sealed) else {
            self.open_alone(cx, owner);
            return Ok(None);
        };
        subscription.answered = true;
        subscription.inflow.count(sealed.number);
        self.openings.remove(owner);
        Ok(useful.then_some((owner, Packet { opened: 0, ..packet })))
    }

    /// Asks anew for the streams that came through a gateway: one owner's, or else all.
    pub(super) fn on_unshared(&mut self, cx: &mut Context, gateway: Id, only: Option<Id>) {
        let rides = |(&owner, it): (&Id, &Subscription)| {
            let through = it.sharing.ride()?.gateway == gateway;
            (through && only.is_none_or(|only| only == owner)).then_some(owner)
        };
        for owner in Vec::from_iter(self.all.iter().filter_map(rides)) {
            // The owner may not know yet that the gateway is gone.
            if only.is_none() {
                self.outlook.islanders.retain(|&it| it != tag(gateway));
            }
            self.open(cx, owner);
        }
    }

    /// The owner has no stream of this epoch.
    pub(super) fn on_reset(&mut self, cx: &mut Context, owner: Id, epoch: u64) {
        if self.all.get(&owner).is_some_and(|it| it.epoch == epoch) {
            self.open(cx, owner);
        }
    }

    /// The owner's link is lost, or the ring does not know it.
    pub(super) fn on_lost(&mut self, cx: &mut Context, catalogue: &mut Catalogue, owner: Id) {
        let Some(subscription) = self.all.get(&owner) else { return };
        subscription.entities().for_each(|entity| catalogue.on_broken(cx.now(), (owner, entity)));
        if subscription.answered {
            self.open(cx, owner);
        }
    }

    fn on_opened(&mut self, cx: &mut Context, owner: Id, epoch: u64) {
        match self.all.get_mut(&owner) {
            // A late copy of an opening has taken the place of the stream that was running.
            Some(subscription) if subscription.answered => self.open(cx, owner),
            Some(subscription) if subscription.epoch == epoch => {
                subscription.answered = true;
                self.openings.remove(owner);
            }
            Some(_) => {}
            None => cx.send(owner, Body::Close(epoch)),
        }
    }

    fn open_alone(&mut self, cx: &mut Context, owner: Id) {
        self.all.entry(owner).and_modify(|subscription| subscription.alone = cx.now() + ALONE);
        self.open(cx, owner);
    }

    fn open(&mut self, cx: &mut Context, owner: Id) {
        let Some(subscription) = self.all.get_mut(&owner) else { return };
        subscription.sharing.end(cx, owner);
        // By the clock, so that it rises across restarts too.
        self.epoch = (cx.clock().as_micros() / 1000).max(self.epoch + 1);
        self.epoch += u64::from(Packed::confuses(self.epoch, subscription.epoch));
        let opening = subscription.open(cx.now(), self.epoch, &self.outlook);
        send_opening(cx, owner, &opening);
        self.openings.start(cx.now(), owner, opening, RETRY);
    }
}

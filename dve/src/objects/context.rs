//! What each role needs of the world around it, while it deals with one group.

use std::{collections::VecDeque, time::Duration};

use palmier_overlay::{Class, Contact, Id, Overlay, Parcel, Standing, Time};
use palmier_proto::objects::{Message, message::Body};

use super::{Output, PROTOCOL, schedule::Schedule};
use crate::vetting::Vet;

pub(super) struct Context<'a> {
    pub(super) group: Id,
    pub(super) overlay: &'a mut Overlay,
    pub(super) outputs: &'a mut VecDeque<Output>,
    pub(super) schedule: &'a mut Schedule,
    pub(super) vet: &'a Vet,
}

impl Context<'_> {
    /// The same for another group.
    pub(super) fn of(&mut self, group: Id) -> Context<'_> {
        Context {
            group,
            overlay: self.overlay,
            outputs: self.outputs,
            schedule: self.schedule,
            vet: self.vet,
        }
    }

    pub(super) fn now(&self) -> Time {
        self.overlay.now()
    }

    /// Whether a peer is near enough to the group's key to be its root.
    pub(super) fn could_be_root(&self, peer: Id) -> bool {
        palmier_scribe::could_own(self.overlay, peer, self.group)
    }

    pub(super) fn has_joined(&self) -> bool {
        self.overlay.standing() != Standing::Waiting
    }

    /// The time after `wait`, by which the group will be looked at.
    pub(super) fn after(&mut self, wait: Duration) -> Time {
        let time = self.now() + wait;
        self.schedule.set(self.group, time);
        time
    }

    /// Whether `time` has come. If not, the group will be looked at by then.
    pub(super) fn is_due(&mut self, time: Time) -> bool {
        if self.now() < time {
            self.schedule.set(self.group, time);
        }
        time <= self.now()
    }

    pub(super) fn emit(&mut self, output: Output) {
        self.outputs.push_back(output);
    }

    pub(super) fn parcel(&self, body: Body) -> Parcel {
        Parcel::new(PROTOCOL, &self.message(body))
    }

    /// Sends on a link that exists. All of the protocol is reliable, so that it stays in order.
    pub(super) fn send(&mut self, to: Id, body: Body) {
        self.overlay.send(to, &self.parcel(body), Class::Reliable);
    }

    pub(super) fn send_to(&mut self, to: &Contact, body: Body) {
        self.overlay.send_to(to, &self.parcel(body), Class::Reliable);
    }

    /// Routes a message, and says whether it left. Whoever routes also retries.
    pub(super) fn tell_root(&mut self, body: Body) -> bool {
        self.overlay.route(self.group, PROTOCOL, &self.message(body), Class::Reliable).is_ok()
    }

    pub(super) fn route_to(&mut self, peer: Id, body: Body) {
        _ = self.overlay.route_to(peer, PROTOCOL, &self.message(body), Class::Reliable);
    }

    fn message(&self, body: Body) -> Message {
        Message { group: Some(self.group.into()), body: Some(body) }
    }
}

/// Waits that double, from `first` to `longest`.
pub(super) fn backoff(first: Duration, tries: u32, longest: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(tries)).min(longest)
}

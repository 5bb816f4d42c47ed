//! What each role needs of the world around it.

use std::{collections::VecDeque, time::Duration};

use palmier_overlay::{Alarm, Class, Contact, Id, Overlay, Parcel, Standing, Time};
use palmier_proto::objects::{Envelope, envelope::Body};

use super::{Output, PROTOCOL};

/// Deadlines are rounded up to this many microseconds, because each one has every group looked at.
const GRAIN: u64 = 100_000;

pub(super) struct Context<'a> {
    pub(super) overlay: &'a mut Overlay,
    pub(super) outputs: &'a mut VecDeque<Output>,
    pub(super) alarm: &'a mut Alarm,
}

impl Context<'_> {
    pub(super) fn now(&self) -> Time {
        self.overlay.now()
    }

    pub(super) fn has_joined(&self) -> bool {
        self.overlay.standing() != Standing::Waiting
    }

    /// The time after `wait`, for which the alarm is now set.
    pub(super) fn after(&mut self, wait: Duration) -> Time {
        let time = self.now() + wait;
        self.wake(time);
        time
    }

    /// Whether `time` has come. If not, the alarm is set for it.
    pub(super) fn is_due(&mut self, time: Time) -> bool {
        if self.now() < time {
            self.wake(time);
        }
        time <= self.now()
    }

    pub(super) fn emit(&mut self, output: Output) {
        self.outputs.push_back(output);
    }

    /// Sends on a link that exists. All of the protocol is reliable, so that it stays in order.
    pub(super) fn send(&mut self, to: Id, group: Id, body: Body) {
        self.overlay.send(to, &parcel(group, body), Class::Reliable);
    }

    pub(super) fn send_to(&mut self, to: &Contact, group: Id, body: Body) {
        self.overlay.send_to(to, &parcel(group, body), Class::Reliable);
    }

    /// Routes a message, and says whether it left. Whoever routes also retries.
    pub(super) fn route(&mut self, key: Id, group: Id, body: Body) -> bool {
        self.overlay.route(key, PROTOCOL, &envelope(group, body), Class::Reliable).is_ok()
    }

    fn wake(&mut self, time: Time) {
        self.alarm.set(Time::from_micros(time.as_micros().div_ceil(GRAIN).saturating_mul(GRAIN)));
    }
}

/// Waits that double, from `first` to `longest`.
pub(super) fn backoff(first: Duration, tries: u32, longest: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(tries)).min(longest)
}

pub(super) fn parcel(group: Id, body: Body) -> Parcel {
    Parcel::new(PROTOCOL, &envelope(group, body))
}

fn envelope(group: Id, body: Body) -> Envelope {
    Envelope { group: Some(group.into()), body: Some(body) }
}

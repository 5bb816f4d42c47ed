//! The cap on a world's players.
//!
//! The owner of one key keeps a lease for every peer. A newcomer asks for one through the peer that
//! it has reached, before it does anything else. A world without a cap pays nothing for this.
//!
//! The methods return the messages that are to be routed.

use std::time::Duration;

use palmier_proto::overlay::{self as wire, Content, admission::Kind, content, frame};

use super::{
    context::Context,
    envelope::{Envelope, upkeep},
};
use crate::{Id, Malformed, Map, Time};

const RENEWAL: Duration = Duration::from_secs(5);
const LEASE: Duration = Duration::from_secs(16);
/// An owner that was handed no leases waits this long for their renewals before it gives new ones.
const RECOVERY: Duration = Duration::from_secs(6);

#[derive(Default)]
pub(super) struct Admission {
    granted: bool,
    next_renewal: Time,
    /// At the owner: when each lease ends, and from when on it knows them all.
    leases: Map<Id, Time>,
    complete: Option<Time>,
}

fn key() -> Id {
    Id::hash(b"admission")
}

fn routed(to: Id, kind: Kind, peers: impl IntoIterator<Item = Id>) -> Content {
    let peers = peers.into_iter().map(Into::into).collect();
    let body = content::Body::Admission(wire::Admission { kind: kind.into(), peers });
    Content { personal: to != key(), ..upkeep(to, body) }
}

fn send(cx: &mut Context, to: Id, kind: Kind) {
    let message = wire::Admission { kind: kind.into(), peers: Vec::new() };
    cx.links.send_frame(to, frame::Body::Admission(message));
}

impl Admission {
    pub(super) fn is_granted(&self, cx: &Context) -> bool {
        cx.links.capacity() == 0 || self.granted || cx.has_joined()
    }

    /// Whether this peer may enter. If that is not known yet, `peer` is asked.
    pub(super) fn ask(&self, cx: &mut Context, peer: Id) -> bool {
        let granted = self.is_granted(cx);
        if !granted {
            send(cx, peer, Kind::Ask);
        }
        granted
    }

    /// Takes a newcomer's question.
    pub(super) fn on_question(cx: &mut Context, newcomer: Id) -> Option<Content> {
        if cx.has_joined() {
            return Some(routed(key(), Kind::Ask, [newcomer]));
        }
        // Peers that found a world together are its first players.
        send(cx, newcomer, Kind::Grant);
        None
    }

    /// Takes a grant from a peer at a bootstrap address. Returns whether it is still of use.
    pub(super) fn on_grant(&mut self, cx: &Context) -> bool {
        self.granted |= !cx.has_joined();
        !cx.has_joined()
    }

    pub(super) fn can_be_refused(&self, cx: &Context) -> bool {
        !self.granted && cx.links.capacity() != 0
    }

    pub(super) fn on_routed(
        &mut self,
        cx: &mut Context,
        by: &Envelope,
        message: &wire::Admission,
    ) -> Result<Option<Content>, Malformed> {
        // A kind from a later release must not pass for the default.
        let Ok(kind) = Kind::try_from(message.kind) else { return Ok(None) };
        let (now, capacity) = (cx.now(), cx.links.capacity() as usize);
        let mut peers = message.peers.iter().map(|&peer| Id::from(peer));
        if matches!(kind, Kind::Grant | Kind::Full) {
            send(cx, peers.next().ok_or(Malformed("an answer is for nobody"))?, kind);
            return Ok(None);
        }
        if by.content.personal {
            return Err(Malformed("a message about a lease is not for the owner of the leases"));
        }
        // An owner that has not heard of the cap keeps no leases, and must not keep everybody out.
        if capacity == 0 && kind == Kind::Ask {
            return Ok(Some(routed(by.origin, Kind::Grant, peers.take(1))));
        }
        let handover = self.follow_key(cx);
        let Some(complete) = self.complete else { return Ok(handover) };
        match kind {
            // Worlds that merge may have more players than the cap.
            Kind::Renew => _ = self.lease(by.origin, now, 2 * capacity),
            Kind::HandOver => {
                peers.for_each(|peer| _ = self.lease(peer, now, 2 * capacity));
                self.complete = Some(now);
            }
            Kind::Release => _ = self.leases.swap_remove(&by.origin),
            _ if now < complete => {}
            _ => {
                let newcomer = peers.next().ok_or(Malformed("a question is for nobody"))?;
                let kind =
                    if self.lease(newcomer, now, capacity) { Kind::Grant } else { Kind::Full };
                return Ok(Some(routed(by.origin, kind, [newcomer])));
            }
        }
        Ok(None)
    }

    pub(super) fn renew(&mut self, cx: &mut Context) -> Option<Content> {
        let capped = cx.links.capacity() != 0 && cx.has_joined();
        let due = capped && cx.every(&mut self.next_renewal, RENEWAL);
        due.then(|| routed(key(), Kind::Renew, []))
    }

    /// Gives up this peer's lease as it leaves.
    pub(super) fn release(&mut self, cx: &Context) -> impl Iterator<Item = Content> + use<> {
        self.leases.swap_remove(&cx.id());
        let release = (cx.links.capacity() != 0).then(|| routed(key(), Kind::Release, []));
        self.follow_key(cx).into_iter().chain(release)
    }

    /// Takes up or hands over the leases, if their key has moved.
    pub(super) fn follow_key(&mut self, cx: &Context) -> Option<Content> {
        let now = (cx.links.capacity() != 0).then_some(cx.now())?;
        self.leases.retain(|_, ends| now < *ends);
        if cx.owns(key()) {
            let founder = cx.leaves.is_empty() && !self.granted;
            self.complete.get_or_insert(if founder { now } else { now + RECOVERY });
            return None;
        }
        let (complete, leases) = (self.complete.take()?, std::mem::take(&mut self.leases));
        (complete <= now).then(|| routed(key(), Kind::HandOver, leases.into_keys()))
    }

    /// Gives or renews a lease, unless there are `limit` others.
    fn lease(&mut self, peer: Id, now: Time, limit: usize) -> bool {
        let room = self.leases.len() < limit || self.leases.contains_key(&peer);
        self.leases.extend(room.then_some((peer, now + LEASE)));
        room
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Config,
        ring::{context::tests::founder, router::Router},
    };

    #[test]
    fn a_full_world_has_room_again_when_a_lease_ends() {
        let mut cx = founder(Config { max_players: Some(2), ..Config::default() });
        let (mut owner, asker) = (Admission::default(), Id::from(9));
        let mut admits = |cx: &mut Context, newcomer: u128| {
            let question = routed(key(), Kind::Ask, [newcomer.into()]);
            let Some(content::Body::Admission(message)) = question.body.clone() else { panic!() };
            let answer = owner.on_routed(cx, &Router::new(0).envelope(asker, question), &message);
            answer.unwrap() == Some(routed(asker, Kind::Grant, [newcomer.into()]))
        };
        assert_eq!(
            [1, 2, 3, 1].map(|newcomer| admits(&mut cx, newcomer)),
            [true, true, false, true]
        );
        cx.links.now = cx.now() + LEASE;
        assert!(admits(&mut cx, 3));
    }
}

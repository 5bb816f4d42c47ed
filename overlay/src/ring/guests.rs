//! A member's guests.
//!
//! A guest attaches to the two members nearest to its id. So guests spread over the members as keys
//! do, and a message for one finds it by ordinary routing.

use palmier_proto::overlay::{self as wire, frame::Body};

use super::{
    context::Context,
    hosts::{HOSTS, Hosts, NAMED},
};
use crate::{Contact, Id, Map};

/// The most guests that a member takes.
const MAX_GUESTS: usize = 1024;

#[derive(Default)]
pub(crate) struct Guests {
    /// Each guest, and the members that it was last told of.
    all: Map<Id, Vec<Id>>,
    /// What they were told of this peer's uplink, and of the world's size.
    uplink: u64,
    few: bool,
}

impl Guests {
    pub(crate) fn ids(&self) -> impl ExactSizeIterator<Item = Id> {
        self.all.keys().copied()
    }

    pub(super) fn contains(&self, peer: Id) -> bool {
        self.all.contains_key(&peer)
    }

    pub(super) fn remove(&mut self, peer: Id) {
        self.all.swap_remove(&peer);
    }

    /// Takes a guest if it can, and in any case names those who are nearer to it. `own` has the
    /// members that this peer knows if it is a guest itself.
    pub(super) fn on_attach(&mut self, cx: &mut Context, own: &Hosts, guest: Id) {
        let room = self.all.len() < MAX_GUESTS || self.contains(guest);
        let is_guest = cx.links.contact(guest).is_some_and(Contact::is_guest);
        let hosts = hosts_for(cx, own, guest);
        if cx.is_member() && is_guest && room && !cx.bars.expelled.contains(&guest) {
            self.all.insert(guest, hosts.clone());
        }
        self.tell(cx, own, guest, &hosts);
    }

    /// Tells each guest of a change among the members near it, or that it must go.
    pub(super) fn on_ring_changed(&mut self, cx: &mut Context, own: &Hosts) {
        for (guest, told) in std::mem::take(&mut self.all) {
            let hosts = hosts_for(cx, own, guest);
            if cx.is_member() {
                self.all.insert(guest, hosts.clone());
            }
            if !cx.is_member() || hosts != told {
                self.tell(cx, own, guest, &hosts);
            }
        }
    }

    /// Whether members and guests together would fit a leaf set, if this member's guests are usual.
    pub(crate) fn has_few_peers(&self, cx: &Context, own: &Hosts) -> bool {
        let members = cx.leaves.ids().len() + 1;
        let peers = members + members * self.all.len() / HOSTS.min(members);
        if cx.guest { own.few } else { !cx.leaves.is_full() && peers <= cx.config.leaf_set }
    }

    /// Tells the guests when what they know of this peer's uplink or of the world is far off.
    pub(super) fn tend(&mut self, cx: &mut Context, own: &Hosts) {
        let (uplink, few) = (cx.links.safe_uplink(), self.has_few_peers(cx, own));
        if few != self.few
            || !(self.uplink / 3 * 2..self.uplink.saturating_mul(2)).contains(&uplink)
        {
            (self.uplink, self.few) = (uplink, few);
            self.all.iter().for_each(|(&guest, hosts)| self.tell(cx, own, guest, hosts));
        }
    }

    fn tell(&self, cx: &mut Context, own: &Hosts, guest: Id, hosts: &[Id]) {
        let contact = |&host| cx.links.contact(host).or(own.contact(host));
        let message = wire::Hosts {
            contacts: hosts.iter().filter_map(contact).map(Contact::encode).collect(),
            hosting: self.contains(guest),
            small: own.is_ring_small(cx),
            no_relay: !cx.links.has_relay,
            uplink: cx.links.safe_uplink(),
            few: self.has_few_peers(cx, own),
        };
        cx.links.send_with_clock(guest, Some(Body::Hosts(message)));
    }
}

/// The other members that this peer knows nearest to a guest.
fn hosts_for(cx: &Context, own: &Hosts, guest: Id) -> Vec<Id> {
    let known = cx.leaves.ids().iter().copied().chain(cx.table.ids());
    let mut members: Vec<Id> = known.chain(own.contacts().map(Contact::id)).collect();
    members.sort_unstable_by_key(|member| member.rank(guest));
    members.dedup();
    members.into_iter().filter(|&member| member != guest).take(NAMED).collect()
}

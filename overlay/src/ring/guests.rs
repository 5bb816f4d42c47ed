//! A member's guests.
//!
//! A guest stays with the two members nearest to its id. So guests spread over the members as keys
//! do, and a message for one finds it by ordinary routing.

use bytes::Bytes;
use palmier_proto::overlay::{Call, Hosts, content, frame::Body};

use super::{Envelope, Standing};
use crate::{Contact, Id, Malformed, Map, Overlay, Watch};

/// The most guests that a member takes.
const MAX_GUESTS: usize = 1024;
/// How many members a guest is told of.
pub(super) const NAMED: usize = 4;

#[derive(Default)]
pub(crate) struct Guests {
    /// Each guest, and the members that it was last told of.
    told: Map<Id, Vec<Id>>,
    /// Whether the driver lacks a relay for them.
    pub(crate) no_relay: bool,
}

impl Guests {
    pub(crate) fn len(&self) -> usize {
        self.told.len()
    }

    pub(crate) fn contains(&self, peer: Id) -> bool {
        self.told.contains_key(&peer)
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = Id> {
        self.told.keys().copied()
    }

    pub(crate) fn watches(&self, list: &mut Vec<(Id, Watch)>) {
        list.extend(self.ids().map(|guest| (guest, Watch::Loose)));
    }

    pub(crate) fn remove(&mut self, peer: Id) {
        self.told.swap_remove(&peer);
    }
}

impl Overlay {
    /// Takes a guest if it can, and in any case names those who are nearer to it.
    pub(crate) fn on_stay(&mut self, guest: Id) {
        let room = self.ring.guests.len() < MAX_GUESTS || self.ring.guests.contains(guest);
        let is_guest = self.contact_of(guest).is_some_and(Contact::is_guest);
        let hosts = self.hosts_for(guest);
        if self.ring.standing == Standing::Member && is_guest && room {
            self.ring.guests.told.insert(guest, hosts.clone());
        }
        self.name_hosts(guest, &hosts);
        self.tend_presence();
    }

    /// Tells each guest of a change among the members near it, or that it must go.
    pub(super) fn tend_guests(&mut self) {
        let member = self.ring.standing == Standing::Member;
        for (guest, told) in std::mem::take(&mut self.ring.guests.told) {
            let hosts = self.hosts_for(guest);
            if member {
                self.ring.guests.told.insert(guest, hosts.clone());
            }
            if !member || hosts != told {
                self.name_hosts(guest, &hosts);
            }
        }
    }

    /// Asks a peer that cannot be dialled to dial this one.
    pub(crate) fn call(&mut self, peer: Id) {
        let Some(session) = self.links.calling(peer).filter(|_| self.has_joined()) else { return };
        let relay = match self.relay_for(peer).and_then(|host| self.contact_of(host)) {
            _ if !self.contact().is_guest() => Bytes::new(),
            Some(host) => host.encode(),
            None => return,
        };
        let contact = self.contact().encode();
        let mut call = self.envelope(peer, content::Body::Call(Call { contact, session, relay }));
        call.content.personal = true;
        self.forward(call);
    }

    pub(super) fn on_call(&mut self, message: &Envelope, call: &Call) -> Result<(), Malformed> {
        let relay = (!call.relay.is_empty()).then(|| Contact::decode(&call.relay)).transpose()?;
        let caller = message.author(&call.contact)?;
        let unknown = relay.as_ref().filter(|&relay| self.contact_of(relay.id()) != Some(relay));
        if unknown.is_some_and(|relay| !relay.is_signed(&*self.links.keys)) {
            self.links.counters.forged += 1;
            return Err(Malformed("a call names a relay that is made up"));
        }
        self.on_called();
        self.links.answer(caller, call.session, relay);
        Ok(())
    }

    /// The other members that this peer knows nearest to a guest.
    fn hosts_for(&self, guest: Id) -> Vec<Id> {
        let known = self.leaf_set().iter().copied().chain(self.table());
        let mut members: Vec<Id> = known.chain(self.ring.lodging.members()).collect();
        members.sort_unstable_by_key(|member| member.rank(guest));
        members.dedup();
        members.into_iter().filter(|&member| member != guest).take(NAMED).collect()
    }

    fn name_hosts(&mut self, guest: Id, hosts: &[Id]) {
        let contact = |&host| self.contact_of(host).or(self.ring.lodging.contact(host));
        let message = Hosts {
            contacts: hosts.iter().filter_map(contact).map(Contact::encode).collect(),
            hosting: self.ring.guests.contains(guest),
            small: self.is_small(),
            no_relay: self.ring.guests.no_relay,
        };
        self.links.send_dated(guest, Some(Body::Hosts(message)));
    }
}

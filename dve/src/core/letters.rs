//! The game's messages to peers and to entities, on their way out and in.

use bytes::Bytes;
use palmier_overlay::{Id, Malformed, Overlay};
use palmier_proto::world::Letter;

use super::Core;
use crate::{Delivery, Entity, Error, Event, tiers::Home};

impl Core {
    pub(crate) fn send(
        &mut self,
        overlay: &mut Overlay,
        to: Id,
        data: Bytes,
        delivery: Delivery,
    ) -> Result<(), Error> {
        self.post(overlay, to, Letter { data, ..Letter::default() }, delivery)
    }

    pub(crate) fn tell(
        &mut self,
        overlay: &mut Overlay,
        entity: Entity,
        data: Bytes,
        delivery: Delivery,
    ) -> Result<(), Error> {
        let owner = match self.tiers.home(entity) {
            Some(Home::Here) => overlay.id(),
            Some(Home::HandedTo(heir)) => heir,
            None => self.tiers.owner_of(entity).ok_or(Error::UnknownOwner)?,
        };
        self.post(overlay, owner, Letter { data, entity: entity.0, ..Letter::default() }, delivery)
    }

    /// Opens a link to a peer if its avatar or one of its entities tells where it is.
    pub(crate) fn reach(&self, overlay: &mut Overlay, peer: Id) {
        if overlay.contact_of(peer).is_none() {
            let contact = self.contact_of(peer).or_else(|| self.tiers.view.contact_of(peer));
            contact.inspect(|contact| overlay.connect(contact));
        }
    }

    pub(super) fn on_letter(
        &mut self,
        overlay: &mut Overlay,
        from: Id,
        letter: Letter,
    ) -> Result<(), Malformed> {
        Error::check_data(&letter.data).map_err(|_| Malformed("a letter is too large"))?;
        if !self.mail.admits(overlay, &self.inbox, from, &letter) {
            return Ok(());
        }
        let Letter { data, entity, author, run, .. } = letter;
        let forwarded = entity != 0 && self.tiers.is_forwarder(overlay.now(), Entity(entity), from);
        let from = author.filter(|_| forwarded).map_or(from, Id::from);
        if overlay.is_banned(from) {
            return Ok(());
        }
        match self.tiers.home(Entity(entity)) {
            _ if entity == 0 => self.inbox.push(Event::Direct { from, data }),
            Some(Home::Here) => self.inbox.push(Event::Told { entity: Entity(entity), from, data }),
            Some(Home::HandedTo(heir)) => {
                let letter =
                    Letter { data, entity, author: Some(from.into()), ..Letter::default() };
                let delivery = if run == 0 { Delivery::Ordinary } else { Delivery::Reliable };
                _ = self.mail.send(overlay, heir, letter, delivery);
            }
            None => {}
        }
        Ok(())
    }

    fn post(
        &mut self,
        overlay: &mut Overlay,
        to: Id,
        letter: Letter,
        delivery: Delivery,
    ) -> Result<(), Error> {
        Error::check_data(&letter.data)?;
        self.check_running()?;
        self.reach(overlay, to);
        self.mail.send(overlay, to, letter, delivery)
    }
}

//! The game's messages to peers and to entities, on their way out and in.

use bytes::Bytes;
use palmier_overlay::{Application, Id, Malformed, Notice, Overlay};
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
            // Here too, it is passed on like anybody's if the entity has just been handed over.
            Some(_) => overlay.id(),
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
        let entity = (letter.entity != 0).then_some(Entity(letter.entity));
        let verdict = match entity.map_or(Some(Home::Here), |entity| self.tiers.home(entity)) {
            Some(Home::Here) if !self.inbox.is_closed() => Ok(()),
            Some(Home::HandedTo(heir)) => Err(Some(heir)),
            _ => Err(None),
        };
        let (now, incoming) = (overlay.now(), &mut self.mail.incoming);
        let forwarded =
            letter.run == 0 && entity.is_some_and(|it| self.tiers.is_forwarder(now, it, from));
        let author = letter.author.filter(|_| forwarded).map(Id::from);
        let due = match letter.run {
            0 => incoming.admits(now, (from, author), &letter).unwrap_or_else(|| {
                self.scribe.count_refusal();
                false
            }),
            _ => !self.inbox.is_full() && incoming.accepts(overlay, from, &letter, verdict),
        };
        let from = author.unwrap_or(from);
        match (verdict, entity) {
            _ if !due || overlay.is_banned(from) => {}
            (Ok(()), None) => self.inbox.push(Event::Direct { from, data: letter.data }),
            (Ok(()), Some(entity)) => {
                self.inbox.push(Event::Told { entity, from, data: letter.data })
            }
            (Err(Some(heir)), _) => self.mail.forward(overlay, heir, from, letter),
            (Err(None), _) => {}
        }
        Ok(())
    }

    /// Hands the game back the messages and events that are still under way when this peer stops.
    pub(super) fn hand_back(&mut self, overlay: &mut Overlay) {
        self.mail.outgoing.abandon(&mut self.inbox);
        self.scribe.on_notice(overlay, &Notice::Stopped);
        if self.events().is_some() {
            self.with_events(overlay, |events, cx| events.on_notice(cx, &Notice::Stopped));
        }
    }

    /// A reliable message may come back, so none is taken while too much is unread.
    pub(super) fn check_answerable(&self, delivery: Delivery) -> Result<(), Error> {
        let flooded = delivery == Delivery::Reliable && self.inbox.is_flooded();
        if flooded { Err(Error::Busy) } else { Ok(()) }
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
        self.check_answerable(delivery)?;
        self.reach(overlay, to);
        self.mail.send(overlay, to, letter, delivery)
    }
}

//! The game's requests: checked, numbered and handed to the part that serves them.

use bytes::Bytes;
use palmier_overlay::{Id, Overlay};

use super::Core;
use crate::{Delivery, Error, Ticket, objects::Operation, wire::GAME_CHANNEL};

impl Core {
    /// A group's key: the hash of the world's name, behind its length, and the group's.
    pub(crate) fn key(overlay: &Overlay, group: &str) -> Id {
        let world = &overlay.config().world;
        Id::hash(
            &[&(world.len() as u32).to_be_bytes(), world.as_bytes(), group.as_bytes()].concat(),
        )
    }

    pub(crate) fn route(
        &mut self,
        overlay: &mut Overlay,
        key: Id,
        data: Bytes,
    ) -> Result<Ticket, Error> {
        Error::check_data(&data)?;
        self.request(overlay, |core, overlay, ticket| {
            core.lookups.start(overlay, ticket, key, data)
        })
    }

    pub(crate) fn subscribe(
        &mut self,
        overlay: &mut Overlay,
        name: &str,
        avatar: Option<Bytes>,
    ) -> Result<Ticket, Error> {
        Error::check_name(name)?;
        avatar.as_deref().map_or(Ok(()), Error::check_data)?;
        let group = (Self::key(overlay, name), name);
        self.request(overlay, |core, overlay, ticket| core.join(overlay, ticket, group, avatar))
    }

    pub(crate) fn unsubscribe(&mut self, overlay: &mut Overlay, name: &str) {
        self.leave(overlay, Self::key(overlay, name));
        self.settle(overlay);
    }

    pub(crate) fn publish(
        &mut self,
        overlay: &mut Overlay,
        name: &str,
        data: Bytes,
        delivery: Delivery,
    ) -> Result<(), Error> {
        Error::check_name(name)?;
        Error::check_data(&data)?;
        self.check_running()?;
        let group = Self::key(overlay, name);
        let published = self.scribe.publish(overlay, group, GAME_CHANNEL, data, delivery);
        self.settle(overlay);
        published.map_err(|_| Error::Busy)
    }

    pub(crate) fn send(
        &mut self,
        overlay: &mut Overlay,
        to: Id,
        data: Bytes,
        delivery: Delivery,
    ) -> Result<(), Error> {
        Error::check_data(&data)?;
        self.check_running()?;
        self.contact_of(to).inspect(|contact| overlay.connect(contact));
        self.mail.send(overlay, to, data, delivery)
    }

    pub(crate) fn operate(
        &mut self,
        overlay: &mut Overlay,
        name: &str,
        operation: Operation,
    ) -> Result<Ticket, Error> {
        let (Operation::Get { object } | Operation::Write { object, .. }) = &operation;
        Error::check_name(name).and(Error::check_name(object))?;
        if let Operation::Write { value: Some(value), .. } = &operation {
            Error::check_data(value)?;
        }
        let group = Self::key(overlay, name);
        self.request(overlay, |core, overlay, ticket| {
            core.objects.request(overlay, group, &name.into(), ticket, operation)?;
            core.requests.insert(ticket);
            Ok(())
        })
    }

    fn request(
        &mut self,
        overlay: &mut Overlay,
        start: impl FnOnce(&mut Self, &mut Overlay, Ticket) -> Result<(), Error>,
    ) -> Result<Ticket, Error> {
        self.check_running()?;
        if self.inbox.is_flooded() {
            return Err(Error::Busy);
        }
        self.serial += 1;
        let ticket = Ticket(self.serial);
        let started = start(self, overlay, ticket);
        self.settle(overlay);
        started.map(|()| ticket)
    }

    fn check_running(&self) -> Result<(), Error> {
        if self.stopped { Err(Error::Stopped) } else { Ok(()) }
    }
}

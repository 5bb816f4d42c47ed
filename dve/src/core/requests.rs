//! The game's requests: checked, numbered and handed to the part that serves them.

use bytes::Bytes;
use palmier_overlay::{Id, Overlay, Standing};

use super::Core;
use crate::{
    Delivery, Error, Ticket,
    reserved::group_key,
    store::Request,
    tiers::{Context, Tiers},
    wire::GAME_CHANNEL,
};

impl Core {
    pub(crate) fn key(overlay: &Overlay, group: &str) -> Id {
        group_key(&overlay.config().world, group.as_bytes())
    }

    pub(crate) fn ask_tiers<R>(
        &mut self,
        overlay: &mut Overlay,
        action: impl FnOnce(&mut Tiers, &mut Context) -> Result<R, Error>,
    ) -> Result<R, Error> {
        self.check_playing(overlay)?;
        let result = self.with_tiers(overlay, action);
        self.settle(overlay);
        result
    }

    pub(crate) fn request_of_tiers(
        &mut self,
        overlay: &mut Overlay,
        start: impl FnOnce(&mut Tiers, &mut Context, Ticket) -> Result<(), Error>,
    ) -> Result<Ticket, Error> {
        self.request(overlay, |core, overlay, ticket| {
            core.ask_tiers(overlay, |tiers, cx| start(tiers, cx, ticket))
        })
    }

    pub(crate) fn route(
        &mut self,
        overlay: &mut Overlay,
        key: Id,
        data: Bytes,
    ) -> Result<Ticket, Error> {
        Error::check_data(&data)?;
        self.request(overlay, |core, overlay, ticket| {
            core.lookups.start(overlay, ticket, key, Some(data))
        })
    }

    pub(crate) fn trace(&mut self, overlay: &mut Overlay, key: Id) -> Result<Ticket, Error> {
        self.request(overlay, |core, overlay, ticket| {
            core.lookups.start(overlay, ticket, key, None)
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
        self.check_running().and(self.check_answerable(delivery))?;
        let group = Self::key(overlay, name);
        let published = self.scribe.publish(overlay, group, GAME_CHANNEL, data, delivery);
        self.published.note(&self.scribe, group, name);
        self.settle(overlay);
        published.map_err(|_| Error::Busy)
    }

    pub(crate) fn operate(
        &mut self,
        overlay: &mut Overlay,
        name: &str,
        mut request: Request,
    ) -> Result<Ticket, Error> {
        let operation = &mut request.operation;
        Error::check_name(name).and(Error::check_name(&operation.object))?;
        operation.value.as_deref().map_or(Ok(()), Error::check_data)?;
        operation.provisional = self.provisional_claims;
        let group = Self::key(overlay, name);
        self.request(overlay, |core, overlay, ticket| {
            core.store.request(overlay, (group, &name.into()), ticket, request)?;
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

    pub(super) fn check_playing(&self, overlay: &Overlay) -> Result<(), Error> {
        if overlay.standing() == Standing::Leaving {
            Err(Error::Stopped)
        } else {
            self.check_running()
        }
    }

    pub(super) fn check_running(&self) -> Result<(), Error> {
        if self.stopped { Err(Error::Stopped) } else { Ok(()) }
    }
}

//! The game's calls about requests.

use bytes::Bytes;
use palmier_overlay::Overlay;
use palmier_proto::asks::answer::Kind;

use super::Peer;
use crate::{
    Addressee, Entity, Error, Question, Request, Ticket, entities::NewRequest, limits::MAX_NAME,
};

#[allow(missing_docs, reason = "`World` explains each")]
impl Peer {
    pub fn ask<Q, A>(
        &mut self,
        overlay: &mut Overlay,
        to: Addressee,
        question: &Question<Q, A>,
        data: Bytes,
    ) -> Result<Ticket, Error> {
        Error::check_name(&question.name)?;
        if let Addressee::Peer(peer) = to {
            self.connect(overlay, peer);
        }
        let (question, timeout) = (question.name.clone(), question.timeout);
        self.start_asking(overlay, NewRequest { to, question, data, timeout, locks: false })
    }

    pub fn ask_again(&mut self, overlay: &mut Overlay, old: Ticket) -> Result<Ticket, Error> {
        self.request(overlay, |peer, overlay, ticket| {
            peer.play(overlay, |it, cx| it.ask_again(cx, ticket, old))
        })
    }

    pub fn answer(
        &mut self,
        overlay: &mut Overlay,
        request: &Request,
        data: Bytes,
    ) -> Result<(), Error> {
        Error::check_data(&data).and(Error::check_name(&request.question))?;
        self.play(overlay, |it, cx| it.answer(cx, request, Kind::Data(data)))
    }

    pub fn refuse(
        &mut self,
        overlay: &mut Overlay,
        request: &Request,
        reason: &str,
    ) -> Result<(), Error> {
        Error::check_size("a reason", reason.len(), MAX_NAME)?;
        self.play(overlay, |it, cx| it.answer(cx, request, Kind::Refusal(reason.into())))
    }

    /// A [request](crate::World::request) for an entity, which with `lock` is a [lock](crate::World::lock).
    pub fn request_entity(
        &mut self,
        overlay: &mut Overlay,
        entity: Entity,
        lock: bool,
    ) -> Result<Ticket, Error> {
        self.start_asking(overlay, NewRequest::for_entity(entity, lock))
    }

    pub fn unlock(&mut self, overlay: &mut Overlay, entity: Entity) -> Result<(), Error> {
        self.play(overlay, |entities, _| entities.unlock(entity))
    }

    fn start_asking(
        &mut self,
        overlay: &mut Overlay,
        request: NewRequest,
    ) -> Result<Ticket, Error> {
        self.request(overlay, |peer, overlay, ticket| {
            peer.play(overlay, |it, cx| it.ask(cx, ticket, request))
        })
    }
}

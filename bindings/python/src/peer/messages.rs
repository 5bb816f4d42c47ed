//! The calls about groups, messages and questions.

use std::time::Duration;

use palmier::{Addressee, Bytes, Delivery, Entity, Id, Question, Secret, Ticket};
use pyo3::prelude::*;
use rmpv::Value;

use super::Peer;
use crate::{arguments::Arg, records::Asking, value::Data};

#[pymethods]
impl Peer {
    fn subscribe(&self, group: &str) -> PyResult<u64> {
        self.begin(|it| it.subscribe(group))
    }

    fn unsubscribe(&self, group: &str) -> PyResult<()> {
        self.world().map(|it| it.unsubscribe(group))
    }

    fn enter_region(&self, region: &str, avatar: Arg<Bytes>) -> PyResult<u64> {
        self.begin(|it| it.enter_region(region, avatar.0))
    }

    fn avatars(&self, region: &str) -> PyResult<Vec<(String, Vec<u8>)>> {
        let avatars = self.world()?.avatars(region).into_iter();
        Ok(avatars.map(|(peer, avatar)| (peer.to_string(), avatar.into())).collect())
    }

    fn set_secret(&self, group: &str, secret: Option<Arg<Secret>>) -> PyResult<()> {
        self.call(|it| it.set_secret(group, secret.as_ref().map(|it| &it.0)))
    }

    fn publish(&self, group: &str, data: Arg<Bytes>, delivery: Arg<Delivery>) -> PyResult<()> {
        self.call(|it| it.publish(group, data.0, delivery.0))
    }

    fn send(&self, to: Arg<Id>, data: Arg<Bytes>, delivery: Arg<Delivery>) -> PyResult<()> {
        self.call(|it| it.send(to.0, data.0, delivery.0))
    }

    fn tell(&self, entity: Arg<Entity>, data: Arg<Bytes>, delivery: Arg<Delivery>) -> PyResult<()> {
        self.call(|it| it.tell(entity.0, data.0, delivery.0))
    }

    fn route(&self, key: Arg<Id>, data: Arg<Bytes>) -> PyResult<u64> {
        self.begin(|it| it.route(key.0, data.0))
    }

    fn trace(&self, key: Arg<Id>) -> PyResult<u64> {
        self.begin(|it| it.trace(key.0))
    }

    fn ask(
        &self,
        to: Arg<Addressee>,
        question: &str,
        data: Data,
        timeout: Option<Arg<Duration>>,
    ) -> PyResult<u64> {
        let question = Question::<Value, Value>::new(question);
        let question = timeout.into_iter().fold(question, |it, span| it.timeout(span.0));
        self.begin(|it| it.ask(to.0, &question, &data.0))
    }

    fn ask_again(&self, ticket: Arg<Ticket>) -> PyResult<u64> {
        self.begin(|it| it.ask_again(ticket.0))
    }

    fn answer(&self, request: &Asking, data: Data) -> PyResult<()> {
        let question = Question::<Value, Value>::new(&request.0.question);
        self.call(|it| it.answer(&question, &request.0, &data.0))
    }

    fn refuse(&self, request: &Asking, reason: &str) -> PyResult<()> {
        self.call(|it| it.refuse(&request.0, reason))
    }

    fn ban(&self, peer: Arg<Id>) -> PyResult<()> {
        self.call(|it| it.ban(peer.0))
    }

    fn pardon(&self, peer: Arg<Id>) -> PyResult<()> {
        self.world().map(|it| it.pardon(peer.0))
    }
}

//! The questions of `--stdio`, whose data is JSON. A request goes by a number.

use std::{collections::BTreeMap, time::Duration};

use palmier::{Addressee, Error, Event, Question, Request, Ticket, World, decode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    entities::Entities,
    request::{Failure, parse, shallow},
};

const QUESTION: &str = "stdio";
/// The most requests that are remembered to be answered, and to be repeated.
const MAX_KEPT: usize = 65_536;

/// The arguments of `ask`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Asking {
    from: String,
    entity: Option<String>,
    fields: Value,
    question: Option<String>,
    timeout_ms: Option<u64>,
}

impl Asking {
    pub(super) fn send(
        &self,
        world: &World,
        entities: &Entities,
    ) -> Result<Result<Ticket, Error>, Failure> {
        let to = match &self.entity {
            Some(name) => Addressee::Entity(entities.of(world, Some(&self.from), name)?),
            None => Addressee::Peer(parse("from", &self.from)?),
        };
        let question = Question::<Value, Value>::new(self.question.as_deref().unwrap_or(QUESTION));
        let question = self
            .timeout_ms
            .map(Duration::from_millis)
            .into_iter()
            .fold(question, Question::timeout);
        Ok(world.ask(to, &question, shallow("fields", &self.fields)?))
    }
}

#[derive(Default)]
pub(super) struct Asks {
    last: u64,
    open: BTreeMap<u64, Request>,
    unanswered: BTreeMap<u64, Ticket>,
}

fn keep<T>(kept: &mut BTreeMap<u64, T>, last: &mut u64, value: T) -> u64 {
    *last += 1;
    kept.insert(*last, value);
    if kept.len() > MAX_KEPT {
        kept.pop_first();
    }
    *last
}

impl Asks {
    pub(super) fn answer(
        &mut self,
        world: &World,
        request: u64,
        fields: &Value,
    ) -> Result<(), Error> {
        let question = Question::<Value, Value>::new(QUESTION);
        self.settle(request, |request| world.answer(&question, request, fields))
    }

    /// Forgets a request once `reply` has succeeded.
    pub(super) fn settle(
        &mut self,
        number: u64,
        reply: impl FnOnce(&Request) -> Result<(), Error>,
    ) -> Result<(), Error> {
        reply(self.open.get(&number).ok_or(Error::NoSuchRequest)?)
            .map(|()| _ = self.open.remove(&number))
    }

    /// The failure for a request without an answer, with the number by which it can be repeated.
    pub(super) fn on_unanswered(&mut self, ticket: Ticket) -> Failure {
        let mut failure = Failure::from(Error::Unanswered);
        failure.0["unanswered"] = keep(&mut self.unanswered, &mut self.last, ticket).into();
        failure
    }

    pub(super) fn repeat(&mut self, world: &World, number: u64) -> Result<Ticket, Error> {
        world.ask_again(self.unanswered.remove(&number).ok_or(Error::NoSuchRequest)?)
    }

    /// The line for a request. One for an entity that the program has despawned since is refused.
    pub(super) fn describe(
        &mut self,
        world: &World,
        event: &Event,
        entities: &Entities,
    ) -> Option<Value> {
        let (Event::Asked { request, .. } | Event::Requested { request, .. }) = event else {
            return None;
        };
        let entity = request.entity.map(|entity| entities.name(entity));
        if entity == Some(None) {
            _ = world.refuse(request, "the entity is gone");
            return None;
        }
        let mut line =
            json!({ "event": "requested", "entity": entity, "from": request.from.to_string() });
        if matches!(event, Event::Asked { .. }) {
            let fields = decode::<Value>(&request.data).ok();
            (line["event"], line["question"], line["fields"]) =
                ("asked".into(), json!(*request.question), json!(fields));
        }
        let mut request = Request::clone(request);
        request.data = Default::default();
        line["request"] = keep(&mut self.open, &mut self.last, request).into();
        Some(line)
    }
}

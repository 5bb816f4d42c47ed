//! The transactions, listings and placed objects of `--stdio`.

use std::time::Duration;

use palmier::{Error, Object, Place, Protocol, Ticket, Transaction, World};
use serde::Deserialize;
use serde_json::{Value, json};

use super::request::{Failure, marked, shallow, text};

/// One of the `writes` of `commit`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Write {
    pub(super) object: String,
    /// It must be there, since a forgotten one would delete.
    #[serde(deserialize_with = "Option::deserialize")]
    pub(super) value: Option<String>,
    pub(super) expect: Option<u64>,
    pub(super) expires_ms: Option<u64>,
    #[serde(default)]
    pub(super) owned: bool,
}

pub(super) fn commit(world: &World, group: &str, writes: &[Write]) -> Result<Ticket, Error> {
    let add = |transaction, Write { object, value, expect, expires_ms, owned }: &Write| {
        let transaction = match value {
            Some(value) => Transaction::put(transaction, object, value.clone(), *expect),
            None => Transaction::delete(transaction, object, *expect),
        };
        let transaction = if *owned { transaction.owned() } else { transaction };
        expires_ms.map(Duration::from_millis).into_iter().fold(transaction, Transaction::expires_in)
    };
    writes.iter().fold(world.transaction(group), add).commit()
}

/// The arguments of `place`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Placing {
    group: String,
    object: String,
    position: [f64; 3],
    #[serde(default)]
    state: Value,
    layer: Option<String>,
    expect: Option<u64>,
    expires_ms: Option<u64>,
    provisional: Option<bool>,
}

impl Placing {
    pub(super) fn send(
        &self,
        world: &World,
        protocol: &Protocol<Value>,
    ) -> Result<Result<Ticket, Error>, Failure> {
        world.accept_provisional_claims(self.provisional == Some(true));
        let place =
            world.place(protocol, &self.group, &self.object, shallow("state", &self.state)?);
        let place = self
            .layer
            .iter()
            .fold(self.expect.into_iter().fold(place, Place::expect), Place::layer);
        Ok(self
            .expires_ms
            .map(Duration::from_millis)
            .into_iter()
            .fold(place, Place::expires_in)
            .at(self.position))
    }
}

/// A `list` that gathers its pages.
pub(super) struct Listing {
    pub(super) group: String,
    pub(super) prefix: String,
    pub(super) limit: usize,
    pub(super) objects: Vec<Object>,
}

impl Listing {
    /// Takes a page. Returns the reply if that was the last, and else the ticket of the next.
    pub(super) fn on_page(
        &mut self,
        world: &World,
        page: Vec<Object>,
        (more, provisional): (bool, bool),
    ) -> Result<Result<Value, Ticket>, Error> {
        self.objects.extend(page);
        if let Some(last) = self.objects.last().filter(|_| more && self.objects.len() < self.limit)
        {
            return world.list(&self.group, &self.prefix, Some(&last.name)).map(Err);
        }
        let more = more || self.objects.len() > self.limit;
        let provisional = provisional || self.objects.iter().any(|object| object.provisional);
        let describe = |it: &Object| json!({ "object": it.name, "value": it.value.as_ref().map(text), "version": it.version });
        let mut reply = json!({ "objects": Vec::from_iter(self.objects.iter().take(self.limit).map(describe)) });
        if more {
            reply["more"] = true.into();
        }
        Ok(Ok(marked(reply, provisional)))
    }
}

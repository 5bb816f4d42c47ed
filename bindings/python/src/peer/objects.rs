//! The calls about objects.

use std::time::Duration;

use palmier::{Bytes, Id, Layer, Protocol, Transaction};
use pyo3::prelude::*;
use rmpv::Value;

use super::Peer;
use crate::{
    arguments::{Arg, Vector},
    records::{self, list},
    value::Data,
};

/// The protocol, state, layer and position of an object that is placed.
type Placement = (Arg<Protocol<Value>>, Data, Arg<Layer>, Vector);
/// The fields of `Write` in Python. A derived struct would turn each of their errors into a `TypeError`.
type Write =
    (String, Option<Arg<Bytes>>, Option<Placement>, Option<u64>, Option<Arg<Duration>>, bool);

#[pymethods]
impl Peer {
    fn get(&self, group: &str, name: &str) -> PyResult<u64> {
        self.begin(|it| it.get(group, name))
    }

    fn put(
        &self,
        group: &str,
        name: &str,
        value: Arg<Bytes>,
        expect: Option<u64>,
    ) -> PyResult<u64> {
        self.begin(|it| it.put(group, name, value.0, expect))
    }

    fn delete(&self, group: &str, name: &str, expect: Option<u64>) -> PyResult<u64> {
        self.begin(|it| it.delete(group, name, expect))
    }

    fn list(&self, group: &str, prefix: &str, after: Option<&str>) -> PyResult<u64> {
        self.begin(|it| it.list(group, prefix, after))
    }

    fn commit(&self, group: &str, writes: Vec<Write>) -> PyResult<u64> {
        self.begin(|it| writes.into_iter().fold(it.transaction(group), add).commit())
    }

    #[expect(clippy::too_many_arguments, reason = "they are keywords in Python")]
    fn place(
        &self,
        protocol: Arg<Protocol<Value>>,
        group: &str,
        name: &str,
        state: Data,
        at: Vector,
        size: f64,
        attributes: u64,
        layer: Arg<Layer>,
        expect: Option<u64>,
        expires_in: Option<Arg<Duration>>,
        owned: bool,
    ) -> PyResult<u64> {
        self.begin(|world| {
            let mut write = world.place(&protocol.0, group, name, &state.0);
            write = write.size(size).attributes(attributes).layer(layer.0);
            write = expect.into_iter().fold(write, |it, version| it.expect(version));
            write = expires_in.into_iter().fold(write, |it, span| it.expires_in(span.0));
            if owned { write.owned() } else { write }.at(at.0)
        })
    }

    fn objects<'py>(&self, py: Python<'py>, group: &str) -> PyResult<Vec<Bound<'py, PyAny>>> {
        list(py, &self.world()?.objects(group), records::object)
    }

    fn own_group(&self) -> PyResult<String> {
        self.world().map(|it| it.own_group())
    }

    fn grant(&self, peer: Arg<Id>) -> PyResult<u64> {
        self.begin(|it| it.grant(peer.0))
    }

    fn revoke(&self, peer: Arg<Id>) -> PyResult<u64> {
        self.begin(|it| it.revoke(peer.0))
    }

    fn accept_provisional_claims(&self, accept: bool) -> PyResult<()> {
        self.world().map(|it| it.accept_provisional_claims(accept))
    }

    fn promote(&self) -> PyResult<()> {
        self.world().map(|it| it.promote())
    }
}

fn add(all: Transaction<'_>, write: Write) -> Transaction<'_> {
    let (name, value, placement, expect, expires_in, owned) = write;
    let all = match (placement, value) {
        (Some((protocol, state, layer, at)), _) => {
            all.place(&protocol.0, &name, &state.0, (layer.0, at.0))
        }
        (None, Some(value)) => all.put(&name, value.0, expect),
        (None, None) => all.delete(&name, expect),
    };
    let all = expires_in.into_iter().fold(all, |it, span| it.expires_in(span.0));
    if owned { all.owned() } else { all }
}

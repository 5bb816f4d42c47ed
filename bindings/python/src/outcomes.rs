//! The ends of requests, as the classes of `palmier.outcomes` or as exceptions.

use palmier::{Error, Outcome, ZoneMember};
use pyo3::prelude::*;

use crate::{
    dataclass::record,
    errors::exception,
    records::{self, Record, id, ids, list},
    value::received,
};

pub(crate) fn end(py: Python<'_>, result: Result<Outcome, Error>) -> Record<'_> {
    result.map_or_else(|error| exception(py, &error), |it| outcome(py, it))
}

fn outcome(py: Python<'_>, outcome: Outcome) -> Record<'_> {
    match outcome {
        Outcome::Subscribed => record!(py, outcomes::"Subscribed"),
        Outcome::InZone => record!(py, outcomes::"InZone"),
        Outcome::HandedOver => record!(py, outcomes::"HandedOver"),
        Outcome::Granted => record!(py, outcomes::"Granted"),
        Outcome::Routed { owner, hops, .. } => {
            record!(py, outcomes::"Routed", owner.to_string(), hops)
        }
        Outcome::Traced { path, .. } => record!(py, outcomes::"Traced", ids(&path)),
        Outcome::Read { value, version, provisional, author, .. } => {
            record!(py, outcomes::"Read", value.as_deref(), version, provisional, id(author))
        }
        Outcome::Written { version, provisional, .. } => {
            record!(py, outcomes::"Written", version, provisional)
        }
        Outcome::Committed { versions, provisional, .. } => {
            record!(py, outcomes::"Committed", versions, provisional)
        }
        Outcome::Listed { objects, more, provisional, .. } => {
            record!(py, outcomes::"Listed", list(py, &objects, records::object)?, more, provisional)
        }
        Outcome::Spawned { entity, new, provisional, .. } => {
            record!(py, outcomes::"Spawned", entity.to_bits(), new, provisional)
        }
        Outcome::Found { seen, .. } => {
            record!(py, outcomes::"Found", seen.map(|it| records::seen(py, &it)).transpose()?)
        }
        Outcome::Answered { data, provisional, .. } => {
            record!(py, outcomes::"Answered", received(py, &data)?, provisional)
        }
        Outcome::Shared { hash, size, .. } => {
            record!(py, outcomes::"Shared", hash.to_string(), size)
        }
        Outcome::Fetched { hash, data, .. } => {
            record!(py, outcomes::"Fetched", hash.to_string(), data.as_deref())
        }
        Outcome::ZoneMembers { members, .. } => {
            record!(py, outcomes::"ZoneMembers", list(py, &members, member)?)
        }
        other => record!(py, outcomes::"Other", format!("{other:?}")),
    }
}

fn member<'py>(py: Python<'py>, it: &ZoneMember) -> Record<'py> {
    let ZoneMember { zone, name, owner, entity, .. } = it;
    record!(py, "ZoneMember", &**zone, name.as_deref(), owner.to_string(), entity.to_bits())
}

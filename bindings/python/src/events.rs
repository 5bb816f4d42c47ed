//! Events as the classes of `palmier.events`.

use palmier::{Entity, Event};
use pyo3::{IntoPyObjectExt, prelude::*};

use crate::{
    dataclass::record,
    errors::exception,
    outcomes::end,
    records::{self, Record, id, moment},
};

/// The end of a request is a pair of its number and its result, since Python holds the tickets.
pub(crate) fn event(py: Python<'_>, event: Event) -> Record<'_> {
    match event {
        Event::Done { ticket, result, .. } => {
            (ticket.to_bits(), end(py, result)?).into_bound_py_any(py)
        }
        Event::Joined => record!(py, events::"Joined"),
        Event::Offline => record!(py, events::"Offline"),
        Event::Online => record!(py, events::"Online"),
        Event::Stopped => record!(py, events::"Stopped"),
        Event::Waiting { reason, .. } => record!(py, events::"Waiting", reason),
        Event::Refused { reason, .. } => record!(py, events::"Refused", reason),
        Event::Unsaved { writes, groups, last, .. } => {
            record!(py, events::"Unsaved", writes, groups, last)
        }
        Event::Entered { observer, seen, .. } => {
            record!(py, events::"Entered", records::seen(py, &seen)?, observer.to_bits())
        }
        Event::Moved { observer, seen, .. } => {
            record!(py, events::"Moved", records::seen(py, &seen)?, observer.to_bits())
        }
        Event::Changed { observer, seen, .. } => {
            record!(py, events::"Changed", records::seen(py, &seen)?, observer.to_bits())
        }
        Event::Left { observer, seen, .. } => {
            record!(py, events::"Left", records::seen(py, &seen)?, observer.to_bits())
        }
        Event::Adopted { seen, from, .. } => {
            record!(py, events::"Adopted", records::seen(py, &seen)?, id(from))
        }
        Event::Yielded { entity, .. } => record!(py, events::"Yielded", entity.to_bits()),
        Event::Detached { entity, .. } => record!(py, events::"Detached", entity.to_bits()),
        Event::SaveFailed { entity, error, .. } => {
            record!(py, events::"SaveFailed", entity.to_bits(), exception(py, &error)?)
        }
        Event::Heard { listener, entity, occurrence, .. } => {
            let occurrence = records::occurrence(py, &occurrence)?;
            record!(py, events::"Heard", occurrence, entity.to_bits(), listener.to_bits())
        }
        Event::Unheard { occurrence, .. } => {
            record!(py, events::"Unheard", records::occurrence(py, &occurrence)?)
        }
        Event::Missed { since, .. } => record!(py, events::"Missed", moment(since)),
        Event::Asked { request, .. } => {
            record!(py, events::"Asked", records::request(py, *request)?)
        }
        Event::Requested { entity, request, .. } => {
            record!(py, events::"Requested", entity.to_bits(), records::request(py, *request)?)
        }
        Event::Message { group, from, data, hops, .. } => {
            record!(py, events::"Message", &*group, &*data, from.to_string(), hops)
        }
        Event::Direct { from, data, .. } => record!(py, events::"Direct", &*data, from.to_string()),
        Event::Told { entity, from, data, .. } => {
            record!(py, events::"Told", entity.to_bits(), &*data, from.to_string())
        }
        Event::Routed { key, from, data, .. } => {
            record!(py, events::"Routed", key.to_string(), &*data, from.to_string())
        }
        Event::Undelivered { to, entity, group, data, refused, .. } => {
            let (to, entity) = (to.to_string(), entity.map(Entity::to_bits));
            record!(py, events::"Undelivered", &*data, to, entity, group.as_deref(), refused)
        }
        Event::Gap { group, from, .. } => record!(py, events::"Gap", &*group, from.to_string()),
        Event::Arrived { group, peer, avatar, .. } => {
            record!(py, events::"Arrived", &*group, peer.to_string(), &*avatar)
        }
        Event::Departed { group, peer, .. } => {
            record!(py, events::"Departed", &*group, peer.to_string())
        }
        Event::Object { group, object, .. } => {
            record!(py, events::"ObjectChanged", &*group, records::object(py, &object)?)
        }
        Event::Conflict { group, object, lost, truncated, .. } => {
            let object = records::object(py, &object)?;
            record!(py, events::"Conflict", &*group, object, lost.as_deref(), truncated)
        }
        Event::Progress { hash, done, size, .. } => {
            record!(py, events::"Progress", hash.to_string(), done, size)
        }
        other => record!(py, events::"Other", format!("{other:?}")),
    }
}

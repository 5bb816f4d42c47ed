//! Palmier's structs as the dataclasses of `palmier`.

use palmier::{
    Counters, Entity, Id, LinkStatus, Object, Occurrence, Request, Role, Seen, Shape, SharedTime,
    Status,
};
use pyo3::prelude::*;

use crate::{dataclass::record, value::received};

pub(crate) type Record<'py> = PyResult<Bound<'py, PyAny>>;

/// What answering a request takes.
#[pyclass(frozen, module = "palmier._native")]
pub(crate) struct Asking(pub(crate) Request);

pub(crate) fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}

pub(crate) fn moment(time: SharedTime) -> f64 {
    seconds(time.as_micros())
}

pub(crate) fn id(id: Option<Id>) -> Option<String> {
    id.map(|id| id.to_string())
}

pub(crate) fn ids(ids: &[Id]) -> Vec<String> {
    ids.iter().map(Id::to_string).collect()
}

pub(crate) fn list<'py, T>(
    py: Python<'py>,
    items: &[T],
    convert: fn(Python<'py>, &T) -> Record<'py>,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    items.iter().map(|item| convert(py, item)).collect()
}

pub(crate) fn vector(vector: [f64; 3]) -> (f64, f64, f64) {
    vector.into()
}

pub(crate) fn seen<'py>(py: Python<'py>, it: &Seen) -> Record<'py> {
    let placed =
        it.object.as_ref().map(|it| record!(py, "PlacedObject", &*it.group, &*it.name, it.version));
    record!(
        py,
        "Seen",
        it.entity.to_bits(),
        it.owner.to_string(),
        &*it.name,
        &*it.protocol,
        vector(it.position),
        it.state.as_ref().map(|state| received(py, state)).transpose()?,
        it.is_coarse(),
        vector(it.velocity),
        it.orientation.map(<(f64, f64, f64, f64)>::from),
        &it.values,
        it.size,
        it.attributes,
        it.layer.to_bits(),
        it.parent.map(Entity::to_bits),
        placed.transpose()?,
    )
}

pub(crate) fn object<'py>(py: Python<'py>, it: &Object) -> Record<'py> {
    let Object { name, value, version, provisional, author, owned, .. } = it;
    record!(py, "Object", name, value.as_deref(), version, provisional, id(*author), owned)
}

pub(crate) fn request(py: Python<'_>, it: Request) -> Record<'_> {
    // A request for an entity has no data.
    let data = (!it.question.is_empty()).then(|| received(py, &it.data)).transpose()?;
    let entity = it.entity.map(Entity::to_bits);
    record!(py, "Request", &*it.question, data, it.from.to_string(), entity, Asking(it))
}

pub(crate) fn occurrence<'py>(py: Python<'py>, it: &Occurrence) -> Record<'py> {
    record!(
        py,
        "Occurrence",
        &*it.topic,
        received(py, &it.data)?,
        it.from.to_string(),
        moment(it.time),
        it.deadline.map(moment),
        &it.zones,
        list(py, &it.area, shape)?,
        it.layer.to_bits(),
    )
}

fn shape<'py>(py: Python<'py>, it: &Shape) -> Record<'py> {
    match *it {
        Shape::Point(at) => record!(py, "Point", vector(at)),
        Shape::Segment(start, end) => record!(py, "Segment", vector(start), vector(end)),
        Shape::Sphere(centre, radius) => record!(py, "Sphere", vector(centre), radius),
        Shape::Cuboid(one, other) => record!(py, "Cuboid", vector(one), vector(other)),
        _ => record!(py, "Unreadable", b"", format!("{it:?}")),
    }
}

pub(crate) fn link<'py>(py: Python<'py>, it: &LinkStatus) -> Record<'py> {
    let (round_trip, loss) =
        (it.round_trip.map(|it| it.as_secs_f64()), it.loss.map(|it| it.share()));
    let peer = it.peer.to_string();
    record!(py, "Link", peer, it.relayed, round_trip, it.bytes_in, it.bytes_out, loss)
}

pub(crate) fn status(py: Python<'_>, it: Status) -> Record<'_> {
    record!(
        py,
        "Status",
        it.joined,
        it.online,
        it.provisional,
        it.role == Role::Guest,
        it.reachable,
        ids(&it.hosts),
        it.guests,
        it.relayed_links,
        ids(&it.lan_peers),
        ids(&it.leaf_set),
        it.groups,
        it.connections,
        it.uplink,
    )
}

pub(crate) fn counters(py: Python<'_>, it: Counters) -> Record<'_> {
    record!(
        py,
        "Counters",
        it.packets,
        it.messages,
        it.upkeep_messages,
        it.updates,
        it.member_updates,
        it.event_deliveries,
        it.event_messages,
        it.event_bytes,
        it.wire_packets,
        it.bytes_out,
        it.dropped,
        it.replaced,
        it.malformed,
        it.forged,
        it.shunned,
        it.dropped_unread,
    )
}

//! A single event on its way, with its author's signature.

use std::sync::Arc;

use palmier_overlay::{Id, Malformed, SharedTime};
use palmier_proto::events::{self as wire, Post, Signed, Way, message::Body};

use super::{
    Context, memberships,
    memory::{MEMORY, SKEW, is_new},
    signed::{detached, peek, sign, verify},
};
use crate::{Act, Error, Layer, Occurrence, Shape, inbox::Cause, space::Cell};

const PURPOSE: &str = "event";
/// What a held event costs beside its parts.
const OVERHEAD: usize = 256;

pub(crate) struct Raised {
    pub(super) event: Arc<Occurrence>,
    pub(super) signed: Signed,
    pub(super) number: u64,
}

impl Raised {
    pub(super) fn new(cx: &Context, number: u64, event: Occurrence) -> Self {
        let text = wire::Raised {
            number,
            time: event.time.as_micros(),
            topic: event.topic.to_string(),
            data: event.data.clone(),
            zones: event.zones.clone(),
            area: event.area.iter().map(Shape::encode).collect(),
            deadline: event.deadline.map(SharedTime::as_micros),
            cause: event.cause.as_deref().map(|cause| cause.to_wire()),
            layer: event.layer.0,
        };
        Self { event: event.into(), signed: sign(cx, PURPOSE, &text), number }
    }

    /// Reads an event that is to be held at the zone or cell with this key.
    pub(super) fn admit_at(
        cx: &mut Context,
        key: Id,
        signed: Option<Signed>,
    ) -> Result<Option<Arc<Self>>, Malformed> {
        let signed = detached(&signed.ok_or(Malformed("an event is missing"))?);
        Ok(Self::admit(cx, key, signed)?.map(Arc::new))
    }

    /// Reads an event, unless it has come to `place` before, is too old or is not allowed.
    pub(super) fn admit(
        cx: &mut Context,
        place: Id,
        signed: Signed,
    ) -> Result<Option<Self>, Malformed> {
        let (from, text) = peek::<wire::Raised>(&signed)?;
        let wire::Raised { number, time, topic, data, zones, area, deadline, cause, layer } = text;
        let cause = cause.map(|cause| Cause::from_wire(cause).into());
        let time = SharedTime::from_micros(time);
        let deadline = deadline.map(SharedTime::from_micros);
        let has_come = |cx: &Context, place| {
            cx.shared.memory.has(series(from, number, place), number)
                && cx.clock() <= time + MEMORY + SKEW
        };
        if has_come(cx, place) || time > cx.clock() + SKEW || cx.overlay.is_banned(from) {
            return Ok(None);
        }
        let (topic, area) = (topic.into(), Shape::decode_area(&area)?);
        let event = Occurrence {
            topic,
            from,
            time,
            deadline,
            zones,
            area,
            layer: Layer(layer),
            step: None,
            data,
            cause,
        };
        check(&event).map_err(|_| Malformed("an event is beyond its limits"))?;
        verify(cx.overlay, PURPOSE, &signed)?;
        if cx.overlay.age(time) > MEMORY {
            // Some link has held it up, and it can no longer be told from a replay.
            let is_lost = !has_come(cx, cx.me()) && !event.is_overdue(cx.clock());
            cx.shared.memory.late = is_lost.then_some(event);
            return Ok(None);
        }
        let raised = Self { event: event.into(), signed, number };
        let Occurrence { topic, data, .. } = &*raised.event;
        let allowed = raised.is_new_at(cx, place)
            && !raised.event.is_overdue(cx.clock())
            && cx.vet.allows(Act::Event { from, topic, data });
        Ok(allowed.then_some(raised))
    }

    /// Notes that it has come to a place. This peer's listeners are the place with its own id.
    pub(super) fn is_new_at(&self, cx: &mut Context, place: Id) -> bool {
        is_new(cx, series(self.event.from, self.number, place), self.number)
    }

    pub(super) fn post(&self, cell: Cell, way: Way) -> Body {
        Body::Post(Post {
            cell: cell.path(),
            layer: cell.layer().0,
            raised: Some(self.signed.clone()),
            way: way.into(),
        })
    }

    pub(super) fn size(&self) -> usize {
        OVERHEAD + self.event.size() + self.signed.text.len() - self.event.data.len()
    }
}

fn series(author: Id, number: u64, place: Id) -> (Id, u64) {
    (author, number >> u32::BITS ^ u128::from(place) as u64)
}

pub(super) fn check(event: &Occurrence) -> Result<(), Error> {
    Error::check_name(&event.topic).and(Error::check_data(&event.data))?;
    memberships::check_count(event.zones.len()).and(Shape::check_area(&event.area))?;
    event.zones.iter().try_for_each(|zone| memberships::check_name(zone))
}

//! The calls that raise events and listen to them.

use std::time::Duration;

use palmier::{Condition, Entity, Layer, Listener, Shape, Topic};
use pyo3::prelude::*;
use rmpv::Value;

use super::Peer;
use crate::{arguments::Arg, value::Data};

#[pymethods]
impl Peer {
    #[expect(clippy::too_many_arguments, reason = "they are keywords in Python")]
    fn raise_event(
        &self,
        topic: &str,
        data: Data,
        by: Option<Arg<Entity>>,
        zones: Vec<String>,
        area: Vec<Arg<Shape>>,
        everywhere: bool,
        layer: Option<Arg<Layer>>,
        deadline: Option<Arg<Duration>>,
    ) -> PyResult<()> {
        self.call(|world| {
            let mut event = world.raise(&Topic::new(topic), &data.0);
            event = by.into_iter().fold(event, |it, entity| it.by(entity.0));
            event = zones.iter().fold(event, |it, zone| it.zone(zone));
            event = area.into_iter().fold(event, |it, shape| it.area(shape.0));
            event = layer.into_iter().fold(event, |it, layer| it.layer(layer.0));
            event = deadline.into_iter().fold(event, |it, span| it.deadline(span.0));
            if everywhere { event.everywhere() } else { event }.send()
        })
    }

    fn listen(
        &self,
        entity: Arg<Entity>,
        topic: &str,
        when: Option<Arg<Condition>>,
    ) -> PyResult<u64> {
        let (topic, when) =
            (Topic::<Value>::new(topic), when.map_or(Condition::always(), |it| it.0));
        self.call(|it| it.listen(entity.0, &topic).when(when).start()).map(Listener::to_bits)
    }

    fn unlisten(&self, listener: u64) -> PyResult<()> {
        self.world().map(|it| it.unlisten(Listener::from_bits(listener)))
    }

    fn join_zone(&self, entity: Arg<Entity>, zone: &str) -> PyResult<u64> {
        self.begin(|it| it.join_zone(entity.0, zone))
    }

    fn change_zone(&self, entity: Arg<Entity>, old: &str, new: &str) -> PyResult<u64> {
        self.begin(|it| it.change_zone(entity.0, old, new))
    }

    fn leave_zone(&self, entity: Arg<Entity>, zone: &str) -> PyResult<()> {
        self.call(|it| it.leave_zone(entity.0, zone))
    }

    fn zones(&self, entity: Arg<Entity>) -> PyResult<Vec<String>> {
        self.world().map(|it| it.zones(entity.0))
    }

    fn zone_members(&self, zone: &str) -> PyResult<u64> {
        self.begin(|it| it.zone_members(zone))
    }
}

//! The calls about entities.

use std::time::Duration;

use palmier::{Entity, Id, Interest, Layer, Protocol, SharedTime};
use pyo3::prelude::*;
use rmpv::Value;

use super::Peer;
use crate::{
    arguments::{Arg, Vector},
    dataclass::record,
    records::{self, list},
    value::Data,
};

#[pymethods]
impl Peer {
    /// Gives the entity, or with a `key` the ticket of the claim on that.
    #[expect(clippy::too_many_arguments, reason = "they are keywords in Python")]
    fn spawn(
        &self,
        key: Option<&str>,
        protocol: Arg<Protocol<Value>>,
        name: &str,
        state: Data,
        at: Vector,
        sees: Option<Arg<Interest>>,
        size: f64,
        attributes: u64,
        speed: Option<f64>,
        layer: Arg<Layer>,
        persistent: bool,
        migrating: bool,
    ) -> PyResult<u64> {
        self.call(|world| {
            let mut new = world.spawn(&protocol.0, name, &state.0);
            new = new.size(size).attributes(attributes).layer(layer.0);
            new = sees.into_iter().fold(new, |new, sees| new.interest(sees.0));
            new = speed.into_iter().fold(new, |new, speed| new.speed(speed));
            new = if persistent { new.persistent() } else { new };
            new = if migrating { new.migrating() } else { new };
            match key {
                Some(key) => new.once(key, at.0).map(|ticket| ticket.to_bits()),
                None => new.at(at.0).map(Entity::to_bits),
            }
        })
    }

    fn watch(&self, sees: Arg<Interest>, at: Vector) -> PyResult<u64> {
        self.call(|it| it.watch(sees.0, at.0)).map(Entity::to_bits)
    }

    fn despawn(&self, entity: Arg<Entity>) -> PyResult<()> {
        self.call(|it| it.despawn(entity.0))
    }

    fn move_to(&self, entity: Arg<Entity>, position: Vector) -> PyResult<()> {
        self.call(|it| it.move_to(entity.0, position.0))
    }

    fn teleport(&self, entity: Arg<Entity>, position: Vector) -> PyResult<()> {
        self.call(|it| it.teleport(entity.0, position.0))
    }

    fn enter_layer(&self, entity: Arg<Entity>, layer: Arg<Layer>, at: Vector) -> PyResult<()> {
        self.call(|it| it.enter_layer(entity.0, layer.0, at.0))
    }

    fn turn_to(&self, entity: Arg<Entity>, orientation: [f64; 4]) -> PyResult<()> {
        self.call(|it| it.turn_to(entity.0, orientation))
    }

    fn attach(&self, entity: Arg<Entity>, parent: Arg<Entity>, offset: Vector) -> PyResult<()> {
        self.call(|it| it.attach(entity.0, parent.0, offset.0))
    }

    fn detach(&self, entity: Arg<Entity>) -> PyResult<()> {
        self.call(|it| it.detach(entity.0))
    }

    fn set_state(&self, entity: Arg<Entity>, state: Data) -> PyResult<()> {
        self.call(|it| it.set_state(entity.0, &state.0))
    }

    fn set_values(&self, entity: Arg<Entity>, values: Vec<f64>) -> PyResult<()> {
        self.call(|it| it.set_values(entity.0, &values))
    }

    fn set_size(&self, entity: Arg<Entity>, size: f64) -> PyResult<()> {
        self.call(|it| it.set_size(entity.0, size))
    }

    fn set_attributes(&self, entity: Arg<Entity>, attributes: u64) -> PyResult<()> {
        self.call(|it| it.set_attributes(entity.0, attributes))
    }

    fn set_interest(&self, entity: Arg<Entity>, sees: Option<Arg<Interest>>) -> PyResult<()> {
        self.call(|it| it.set_interest(entity.0, sees.map(|it| it.0)))
    }

    fn set_priority(&self, entity: Arg<Entity>, priority: f64) -> PyResult<()> {
        self.call(|it| it.set_priority(entity.0, priority))
    }

    fn add_protocol(&self, protocol: Arg<Protocol<Value>>) -> PyResult<()> {
        self.call(|it| it.add_protocol(&protocol.0))
    }

    fn remove_protocol(&self, name: &str) -> PyResult<()> {
        self.world().map(|it| it.remove_protocol(name))
    }

    fn visible<'py>(
        &self,
        py: Python<'py>,
        observer: Arg<Entity>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        list(py, &self.world()?.visible(observer.0), records::seen)
    }

    fn crowds<'py>(
        &self,
        py: Python<'py>,
        observer: Arg<Entity>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let crowds = self.world()?.crowds(observer.0);
        list(py, &crowds, |py, it| record!(py, "Crowd", it.count, records::vector(it.centre)))
    }

    fn own<'py>(
        &self,
        py: Python<'py>,
        entity: Arg<Entity>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.world()?.own(entity.0).map(|it| records::seen(py, &it)).transpose()
    }

    fn owned<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        list(py, &self.world()?.owned(), records::seen)
    }

    fn drawn_at<'py>(
        &self,
        py: Python<'py>,
        entity: Arg<Entity>,
        time: Arg<Duration>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let drawn = self.world()?.drawn_at(entity.0, SharedTime::ZERO + time.0);
        drawn.map(|it| records::seen(py, &it)).transpose()
    }

    fn find(&self, name: &str) -> PyResult<u64> {
        self.begin(|it| it.find(name))
    }

    fn hand_over(&self, entity: Arg<Entity>, to: Arg<Id>) -> PyResult<u64> {
        self.begin(|it| it.hand_over(entity.0, to.0))
    }

    fn request(&self, entity: Arg<Entity>) -> PyResult<u64> {
        self.begin(|it| it.request(entity.0))
    }

    fn lock(&self, entity: Arg<Entity>) -> PyResult<u64> {
        self.begin(|it| it.lock(entity.0))
    }

    fn unlock(&self, entity: Arg<Entity>) -> PyResult<()> {
        self.call(|it| it.unlock(entity.0))
    }
}

//! What a peer says about itself.

use palmier::{Id, PortMapping};
use pyo3::prelude::*;

use super::Peer;
use crate::{
    arguments::Arg,
    dataclass::record,
    records::{self, Record, id, ids, list, moment, seconds},
};

#[pymethods]
impl Peer {
    fn id(&self) -> PyResult<String> {
        self.world().map(|it| it.id().to_string())
    }

    fn name(&self) -> PyResult<String> {
        self.world().map(|it| it.name().into())
    }

    fn now(&self) -> PyResult<f64> {
        self.world().map(|it| seconds(it.now().as_micros()))
    }

    fn clock(&self) -> PyResult<f64> {
        self.world().map(|it| moment(it.clock()))
    }

    fn identity(&self) -> PyResult<Option<String>> {
        Ok(self.world()?.identity().map(|it| it.export()))
    }

    fn addresses(&self) -> PyResult<Vec<String>> {
        self.world().map(|it| it.addresses())
    }

    fn invitation<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let invitation = self.world()?.invitation();
        invitation.map(|it| record!(py, "Invitation", it.to_string(), it.is_public())).transpose()
    }

    fn port_mapping<'py>(&self, py: Python<'py>) -> Record<'py> {
        let (state, address, reason) = match self.world()?.port_mapping() {
            PortMapping::Off => ("off", None, None),
            PortMapping::Asking => ("asking", None, None),
            PortMapping::Forwarded(address) => ("forwarded", Some(address.to_string()), None),
            PortMapping::Failed(reason) => ("failed", None, Some(reason)),
            other => ("failed", None, Some(format!("{other:?}"))),
        };
        record!(py, "PortMapping", state, address, reason)
    }

    fn status<'py>(&self, py: Python<'py>) -> Record<'py> {
        records::status(py, self.world()?.status())
    }

    fn counters<'py>(&self, py: Python<'py>) -> Record<'py> {
        records::counters(py, self.world()?.counters())
    }

    fn links<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        list(py, &self.world()?.links(), records::link)
    }

    fn round_trip(&self, peer: Arg<Id>) -> PyResult<Option<f64>> {
        Ok(self.world()?.round_trip(peer.0).map(|it| it.as_secs_f64()))
    }

    fn group_key(&self, group: &str) -> PyResult<String> {
        self.world().map(|it| it.group_key(group).to_string())
    }

    fn tree<'py>(&self, py: Python<'py>, group: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
        let tree = self.world()?.tree(group);
        tree.map(|it| record!(py, "Tree", it.member, id(it.root), id(it.parent), ids(&it.children)))
            .transpose()
    }
}

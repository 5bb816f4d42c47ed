//! Starting a peer on the network.

use std::{num::NonZeroU64, path::PathBuf};

use palmier::{Builder, Secret, Settings, World};
use pyo3::prelude::*;

use crate::{
    arguments::{Arg, parse},
    errors::raise,
    peer::Peer,
};

#[pyfunction]
#[expect(clippy::too_many_arguments, reason = "Python passes them by name")]
pub(crate) fn start(
    py: Python<'_>,
    name: &str,
    settings: Arg<Settings>,
    bootstrap: Vec<String>,
    listen: Vec<String>,
    external: Vec<String>,
    secret: Option<Arg<Secret>>,
    identity: Option<&str>,
    data_dir: Option<PathBuf>,
    quota: Option<u64>,
    relay_budget: Option<NonZeroU64>,
    new_identity: bool,
    keep_all: bool,
    lan: bool,
    upnp: bool,
) -> PyResult<Peer> {
    let parsed =
        |texts: Vec<String>| texts.iter().map(|it| parse(it)).collect::<PyResult<Vec<_>>>();
    let mut builder = World::named(name).settings(settings.0);
    builder = secret.map(|it| it.0).into_iter().fold(builder, Builder::secret);
    builder = parsed(bootstrap)?.into_iter().fold(builder, Builder::bootstrap);
    builder = parsed(listen)?.into_iter().fold(builder, Builder::listen);
    builder = parsed(external)?.into_iter().fold(builder, Builder::external);
    builder = identity.map(parse).transpose()?.into_iter().fold(builder, Builder::identity);
    builder = data_dir.into_iter().fold(builder, Builder::data_dir);
    builder = quota.into_iter().fold(builder, Builder::quota);
    builder = relay_budget.into_iter().fold(builder, Builder::relay_budget);
    builder = if new_identity { builder.new_identity() } else { builder };
    builder = if keep_all { builder.keep_all() } else { builder };
    builder = if lan { builder.lan() } else { builder };
    builder = if upnp { builder.upnp() } else { builder };
    py.detach(|| builder.start()).map(Peer::new).map_err(|error| raise("StartError", error))
}

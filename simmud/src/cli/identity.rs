//! A key in a file, as for `--identity`.

use std::{io::Write, path::Path};

use anyhow::{Context, Result};
use palmier::{Builder, Identity, World};
use tempfile::NamedTempFile;

use crate::{files, peer};

const MAX_BYTES: u64 = 4 << 10;

/// Starts a peer with the key in a file. A missing file gets the key that the peer starts with,
/// which is its data folder's if that has one.
pub(super) fn start(builder: Builder, path: &Path) -> Result<World> {
    let unusable = || format!("cannot use the identity file {}", path.display());
    if path.try_exists().with_context(unusable)? {
        return Ok(builder.identity(read(path).with_context(unusable)?).start()?);
    }
    let draft = files::draft(path).with_context(unusable)?;
    let world = builder.start()?;
    let saved =
        world.identity().context("the peer has no key").and_then(|key| save(&key, draft, path));
    saved.with_context(unusable).inspect_err(|_| peer::quit(&world))?;
    Ok(world)
}

pub(super) fn read(path: &Path) -> Result<Identity> {
    Ok(files::read_text(path, MAX_BYTES)?.parse()?)
}

pub(super) fn save(key: &Identity, mut draft: NamedTempFile, path: &Path) -> Result<()> {
    writeln!(draft, "{}", key.export())?;
    draft.as_file().sync_all()?;
    Ok(draft.persist_noclobber(path).map(drop)?)
}

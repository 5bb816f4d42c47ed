//! The file of `--identity`.

use std::{io::Write, path::Path};

use anyhow::{Context, Result};
use palmier::{Builder, World};

use crate::{files, peer};

const MAX_BYTES: u64 = 4 << 10;

/// Starts a peer with the key in a file. A missing file gets the key that the peer starts with,
/// which is its data folder's if that has one.
pub(super) fn start(builder: Builder, path: &Path) -> Result<World> {
    let unusable = || format!("cannot use the identity file {}", path.display());
    if path.try_exists().with_context(unusable)? {
        let identity = files::read_text(path, MAX_BYTES).and_then(|text| Ok(text.parse()?));
        return Ok(builder.identity(identity.with_context(unusable)?).start()?);
    }
    let mut draft = files::draft(path).with_context(unusable)?;
    let world = builder.start()?;
    let save = || {
        writeln!(draft, "{}", world.identity().context("the peer has no key")?.export())?;
        draft.as_file().sync_all()?;
        anyhow::Ok(draft.persist_noclobber(path)?)
    };
    save().with_context(unusable).inspect_err(|_| peer::quit(&world))?;
    Ok(world)
}

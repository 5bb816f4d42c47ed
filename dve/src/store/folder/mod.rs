//! The data folder: a peer's identity, the peers that it knew, and its share of the store.
//!
//! The file `format` names the layout and carries the lock, and `commits` shows when an older
//! database has been put back. All else is in one redb table.

mod error;
pub(crate) mod image;
mod stamp;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    fs,
    fs::{DirBuilder, File, TryLockError},
    io,
    io::{Seek, Write},
    path::{Path, PathBuf},
    time::SystemTime,
};

use bytes::Bytes;
use palmier_overlay::{Contact, SharedTime};
use palmier_proto::folder::SavedPeer;
use prost::Message;
use redb::{Database, TableDefinition};

pub use self::error::{FolderError, FolderProblem};
use self::image::Contents;
use crate::store::Batch;

/// The version of the layout.
const FORMAT: u64 = 2;
const FORMAT_FILE: &str = "format";
const FORMAT_PREFIX: &str = "palmier data folder ";
const DATABASE_FILE: &str = "peer.redb";
/// A new database gets its name only when it is whole, and the folder has its format.
const DRAFT_FILE: &str = "peer.redb.new";
const TABLE: TableDefinition<&[u8], &[u8]> = TableDefinition::new("entries");
/// The key of the `SavedPeer`. The keys of objects are longer.
const PEER_KEY: &[u8] = b"peer";
/// Everything is read once and then kept in memory, so the cache only serves writes.
const CACHE_BYTES: usize = 4 * 1024 * 1024;

pub(crate) struct Folder {
    path: PathBuf,
    /// `None` after a failure, for redb must then be opened anew.
    database: Option<Database>,
    /// It is saved with every batch.
    peer: SavedPeer,
    /// Whether this start has given the folder a stamp of its own.
    stamped: bool,
    /// What a failed commit replaced. It may have reached the disk, so it is put back first.
    doubtful: BTreeMap<Bytes, Option<Bytes>>,
    /// Last, so that its lock is released after the database has closed.
    format: File,
}

impl Folder {
    /// Opens the folder of a peer of `world`, or makes one. It is refused if it has another key
    /// than `secret`.
    pub(crate) fn open(
        path: &Path,
        world: &str,
        secret: Option<[u8; 32]>,
    ) -> Result<(Self, Contents), FolderError> {
        Self::try_open(path, world, secret).map_err(|problem| FolderError::new(path, problem))
    }

    pub(crate) fn set_identity(&mut self, secret: [u8; 32], port: u16) -> Result<(), FolderError> {
        (self.peer.secret, self.peer.port) = (Bytes::copy_from_slice(&secret), port.into());
        self.write(Vec::new())
    }

    /// Notes what the next write is to save of the peer.
    pub(crate) fn remember(&mut self, known: Option<&[Contact]>, clock: SharedTime) {
        known.inspect(|known| self.peer.known = known.iter().map(Contact::encode).collect());
        if clock > SharedTime::ZERO {
            (self.peer.clock, self.peer.wall_clock) = (clock.as_micros(), wall_clock());
        }
    }

    /// Saves a batch of the store's. The first one shows that the store has dealt with a copied
    /// folder, and makes every older backup of this one a copy.
    pub(crate) fn save(&mut self, batch: Batch) -> Result<(), FolderError> {
        if !std::mem::replace(&mut self.stamped, true) {
            // Without a stamp, the next start takes the folder for a copy, which is safe.
            let touched = write_format(&self.format).and_then(|()| stamp::of(&self.path));
            self.peer.stamp = touched.unwrap_or_default();
        }
        self.write(batch)
    }

    /// Writes all of a batch through to the disk, or none of it.
    pub(crate) fn write(&mut self, mut batch: Batch) -> Result<(), FolderError> {
        self.peer.commits = self.peer.commits.saturating_add(1);
        batch.push((PEER_KEY.into(), Some(self.peer.encode_to_vec().into())));
        let saved = self.take_back().and_then(|()| self.commit(batch));
        match saved {
            Ok(()) => stamp::note_commits(&self.path, self.peer.commits),
            Err(_) => self.database = None,
        }
        saved.map_err(|error| FolderError::new(&self.path, error.into()))
    }

    /// Makes a folder that holds these entries, unless there is one.
    pub(crate) fn create(
        path: &Path,
        world: &str,
        clock: SharedTime,
        batch: Batch,
    ) -> Result<(), FolderProblem> {
        let (format, None) = claim(path)? else { return Err(FolderProblem::Occupied) };
        let peer =
            SavedPeer { clock: clock.as_micros(), wall_clock: wall_clock(), ..new_peer(world) };
        create(path, &format, &peer, batch)
    }

    fn try_open(
        path: &Path,
        world: &str,
        secret: Option<[u8; 32]>,
    ) -> Result<(Self, Contents), FolderProblem> {
        let (format, number) = claim(path)?;
        if number.is_none() {
            create(path, &format, &new_peer(world), Vec::new())?;
        }
        let mut contents = image::read(path)?;
        let peer = std::mem::take(&mut contents.peer);
        if peer.world != world {
            return Err(FolderProblem::OtherWorld { ours: world.into(), theirs: peer.world });
        } else if secret.zip(contents.secret).is_some_and(|(given, held)| given != held) {
            return Err(FolderProblem::OtherIdentity);
        }
        let (old, peer) = (peer.format != FORMAT, SavedPeer { format: FORMAT, ..peer });
        let database = Some(builder().open(path.join(DATABASE_FILE)).map_err(redb::Error::from)?);
        let doubtful = BTreeMap::new();
        let mut folder =
            Self { path: path.into(), database, peer, stamped: false, doubtful, format };
        if old {
            // First, so that an older release never takes the new entries for damage.
            write_format(&folder.format)?;
            folder.write(std::mem::take(&mut contents.migration)).map_err(|error| error.problem)?;
        }
        Ok((folder, contents))
    }

    /// Alone, so that a disk that keeps failing leaves no more than one batch in doubt.
    fn take_back(&mut self) -> Result<(), redb::Error> {
        if self.doubtful.is_empty() {
            Ok(())
        } else {
            self.commit(Vec::from_iter(self.doubtful.clone()))
        }
    }

    fn commit(&mut self, batch: Batch) -> Result<(), redb::Error> {
        let database = match &mut self.database {
            Some(database) => database,
            closed => closed.insert(builder().open(self.path.join(DATABASE_FILE))?),
        };
        commit(database, batch, &mut self.doubtful)?;
        self.doubtful.clear();
        Ok(())
    }
}

/// Notes in `replaced` what each key held before.
fn commit(
    database: &Database,
    batch: Batch,
    replaced: &mut BTreeMap<Bytes, Option<Bytes>>,
) -> Result<(), redb::Error> {
    let transaction = database.begin_write()?;
    let mut table = transaction.open_table(TABLE)?;
    for (key, value) in batch {
        let old = match value {
            Some(value) => table.insert(&key[..], &value[..])?,
            None => table.remove(&key[..])?,
        };
        replaced.entry(key).or_insert(old.map(|old| Bytes::copy_from_slice(old.value())));
    }
    drop(table);
    Ok(transaction.commit()?)
}

/// Locks the folder. Returns its format file, and the number in that unless the folder is new.
fn claim(path: &Path) -> Result<(File, Option<u64>), FolderProblem> {
    let mut folder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
    folder.recursive(true).create(path)?;

    let new = !path.join(DATABASE_FILE).try_exists()?;
    let file = match File::options().read(true).write(true).create(new).open(path.join(FORMAT_FILE))
    {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Err(FolderProblem::missing(FORMAT_FILE));
        }
        opened => opened?,
    };
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => FolderProblem::InUse,
        TryLockError::Error(error) => error.into(),
    })?;
    let number = image::read_format(&file)?;
    match (number, path.join(DATABASE_FILE).try_exists()?) {
        (None, true) => Err(FolderProblem::damaged(format!("the file {FORMAT_FILE} is empty"))),
        (Some(_), false) if !path.join(DRAFT_FILE).try_exists()? => {
            Err(FolderProblem::missing(DATABASE_FILE))
        }
        (Some(_), false) => Ok(publish(path).map(|()| (file, number))?),
        _ => Ok((file, number)),
    }
}

fn new_peer(world: &str) -> SavedPeer {
    SavedPeer { world: world.into(), format: FORMAT, ..SavedPeer::default() }
}

fn create(
    path: &Path,
    format: &File,
    peer: &SavedPeer,
    mut batch: Batch,
) -> Result<(), FolderProblem> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let draft = path.join(DRAFT_FILE);
    let file = options.read(true).write(true).create(true).truncate(true).open(&draft)?;
    let database = builder().create(&draft).map_err(redb::Error::from)?;
    batch.push((PEER_KEY.into(), Some(peer.encode_to_vec().into())));
    commit(&database, batch, &mut BTreeMap::new())?;
    database.close().map_err(redb::Error::from)?;
    drop(file);
    Ok(write_format(format).and_then(|()| publish(path))?)
}

fn publish(path: &Path) -> io::Result<()> {
    fs::rename(path.join(DRAFT_FILE), path.join(DATABASE_FILE))?;
    #[cfg(unix)]
    File::open(path)?.sync_all()?;
    Ok(())
}

fn write_format(mut file: &File) -> io::Result<()> {
    let line = format!("{FORMAT_PREFIX}{FORMAT}\n");
    file.rewind()?;
    file.write_all(line.as_bytes())?;
    file.set_len(line.len() as u64)?;
    file.sync_all()
}

/// In microseconds. Only the machine's own clock can tell for how long a peer was off.
fn wall_clock() -> u64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    elapsed.as_micros().try_into().unwrap_or(u64::MAX)
}

fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

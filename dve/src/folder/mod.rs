//! The data folder: a peer's identity, the peers that it knew, and its copies of objects.
//!
//! The file `format` names the layout and carries the lock. All else is in one redb table.

mod error;
mod keeper;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Read, Write},
    panic::catch_unwind,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use palmier_overlay::Contact;
use palmier_proto::objects::SavedPeer;
use prost::Message;
use redb::{
    Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition,
    backends::InMemoryBackend,
};

pub use self::error::{FolderError, FolderProblem};
pub(crate) use self::keeper::{Jobs, Keeper};
use crate::objects::{Batch, Objects};

/// The version of the layout.
const FORMAT: u64 = 1;
const FORMAT_FILE: &str = "format";
const FORMAT_PREFIX: &str = "palmier data folder ";
/// As much of the format file as is read.
const FORMAT_BYTES: u64 = 256;
const DATABASE_FILE: &str = "peer.redb";
/// A new database gets its name only when it is whole.
const DRAFT_FILE: &str = "peer.redb.new";
const TABLE: TableDefinition<&[u8], &[u8]> = TableDefinition::new("entries");
/// The key of the `SavedPeer`. The keys of objects are longer.
const PEER_KEY: &[u8] = b"peer";
/// Everything is read once and then kept in memory, so the cache only serves writes.
const CACHE_BYTES: usize = 4 * 1024 * 1024;

/// What a folder held when it was opened. A new one holds nothing.
pub(crate) struct Contents {
    pub(crate) secret: Option<[u8; 32]>,
    pub(crate) port: Option<u16>,
    pub(crate) known: Vec<Contact>,
    pub(crate) objects: Objects,
}

pub(crate) struct Folder {
    path: PathBuf,
    /// `None` after a failure, for redb must then be opened anew.
    database: Option<Database>,
    peer: SavedPeer,
    /// What a failed commit replaced. It may have reached the disk, so it is put back first.
    doubtful: BTreeMap<Bytes, Option<Bytes>>,
    /// Last, so that it is released after the database has closed.
    _lock: File,
}

impl Folder {
    /// Opens the folder of a peer of `world`, or makes one.
    pub(crate) fn open(path: &Path, world: &str) -> Result<(Self, Contents), FolderError> {
        Self::try_open(path, world).map_err(|problem| FolderError::new(path, problem))
    }

    pub(crate) fn set_identity(&mut self, secret: [u8; 32], port: u16) -> Result<(), FolderError> {
        let secret = Bytes::copy_from_slice(&secret);
        self.set_peer(SavedPeer { secret, port: port.into(), ..self.peer.clone() })
    }

    pub(crate) fn set_known(&mut self, known: &[Contact]) -> Result<(), FolderError> {
        let known = known.iter().map(Contact::encode).collect();
        self.set_peer(SavedPeer { known, ..self.peer.clone() })
    }

    /// Writes all of a batch through to the disk, or none of it.
    pub(crate) fn save(&mut self, batch: Batch) -> Result<(), FolderError> {
        let saved = self.take_back().and_then(|()| self.commit(batch));
        if saved.is_err() {
            self.database = None;
        }
        saved.map_err(|error| FolderError::new(&self.path, error.into()))
    }

    fn try_open(path: &Path, world: &str) -> Result<(Self, Contents), FolderProblem> {
        let lock = claim(path)?;
        let file = path.join(DATABASE_FILE);
        if !file.try_exists()? {
            create(path, &SavedPeer { world: world.into(), ..SavedPeer::default() })?;
        }
        let (peer, contents) = inspect(&file, world)?;
        let database = Some(builder().open(file).map_err(redb::Error::from)?);
        let folder =
            Self { path: path.into(), database, peer, doubtful: BTreeMap::new(), _lock: lock };
        Ok((folder, contents))
    }

    fn set_peer(&mut self, peer: SavedPeer) -> Result<(), FolderError> {
        if peer != self.peer {
            self.save(vec![(PEER_KEY.into(), Some(peer.encode_to_vec().into()))])?;
            self.peer = peer;
        }
        Ok(())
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
        let transaction = database.begin_write()?;
        let mut table = transaction.open_table(TABLE)?;
        for (key, value) in batch {
            let old = match value {
                Some(value) => table.insert(&key[..], &value[..])?,
                None => table.remove(&key[..])?,
            };
            self.doubtful.entry(key).or_insert(old.map(|old| Bytes::copy_from_slice(old.value())));
        }
        drop(table);
        transaction.commit()?;
        self.doubtful.clear();
        Ok(())
    }
}

/// Locks the folder and checks its format, or gives a new one its format.
fn claim(path: &Path) -> Result<File, FolderProblem> {
    let mut folder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
    folder.recursive(true).create(path)?;

    let new = !path.join(DATABASE_FILE).try_exists()?;
    let mut file =
        match File::options().read(true).write(true).create(new).open(path.join(FORMAT_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(FolderProblem::damaged(format!("the file {FORMAT_FILE} is missing")));
            }
            opened => opened?,
        };
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => FolderProblem::InUse,
        TryLockError::Error(error) => error.into(),
    })?;
    let mut line = Vec::new();
    (&file).take(FORMAT_BYTES).read_to_end(&mut line)?;
    if new && line.is_empty() {
        file.write_all(format!("{FORMAT_PREFIX}{FORMAT}\n").as_bytes())?;
        file.sync_all()?;
        return Ok(file);
    }
    let line = String::from_utf8_lossy(&line);
    match line.trim().strip_prefix(FORMAT_PREFIX).and_then(|number| number.parse().ok()) {
        Some(FORMAT) => Ok(file),
        Some(newer) if newer > FORMAT => Err(FolderProblem::Newer(newer)),
        _ => Err(FolderProblem::damaged(format!("the file {FORMAT_FILE} names no format"))),
    }
}

fn create(path: &Path, peer: &SavedPeer) -> Result<(), redb::Error> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let draft = path.join(DRAFT_FILE);
    let file = options.read(true).write(true).create(true).truncate(true).open(&draft)?;
    let database = builder().create(&draft)?;
    let transaction = database.begin_write()?;
    transaction.open_table(TABLE)?.insert(PEER_KEY, &peer.encode_to_vec()[..])?;
    transaction.commit()?;
    database.close()?;
    drop(file);
    fs::rename(draft, path.join(DATABASE_FILE))?;
    #[cfg(unix)]
    File::open(path)?.sync_all()?;
    Ok(())
}

/// Checks and reads a copy in memory, because redb writes to every file that it opens.
fn inspect(file: &Path, world: &str) -> Result<(SavedPeer, Contents), FolderProblem> {
    let image = fs::read(file)?;
    let damaged = |how: &dyn ToString| {
        FolderProblem::damaged(format!("{DATABASE_FILE}: {}", how.to_string()))
    };
    let read = catch_unwind(move || read_image(image)).map_err(|_| damaged(&"it is unreadable"))?;
    let mut entries = read.map_err(|error| damaged(&error))?;

    let peer = entries.remove(PEER_KEY).ok_or_else(|| damaged(&"it names no world"))?;
    let peer = SavedPeer::decode(peer).map_err(|error| damaged(&error))?;
    if peer.world != world {
        return Err(FolderProblem::OtherWorld { ours: world.into(), theirs: peer.world });
    }
    let secret = (!peer.secret.is_empty()).then(|| peer.secret[..].try_into()).transpose();
    let known = peer.known.iter().map(Contact::decode).collect::<Result<_, _>>();
    let objects = Objects::new(entries.into_iter().collect(), true);
    let contents = Contents {
        secret: secret.map_err(|_| damaged(&"the private key is not 32 bytes long"))?,
        port: u16::try_from(peer.port).ok().filter(|&port| port != 0),
        known: known.map_err(|error| damaged(&error.0))?,
        objects: objects.map_err(|error| damaged(&error.0))?,
    };
    Ok((peer, contents))
}

fn read_image(image: Vec<u8>) -> Result<BTreeMap<Bytes, Bytes>, Box<dyn std::error::Error>> {
    let memory = InMemoryBackend::new();
    memory.set_len(image.len() as u64)?;
    memory.write(0, &image)?;
    drop(image);
    let database = builder().set_check_integrity_on_open(true).create_with_backend(memory)?;
    let mut entries = BTreeMap::new();
    for entry in database.begin_read()?.open_table(TABLE)?.iter()? {
        let (key, value) = entry?;
        entries.insert(Bytes::copy_from_slice(key.value()), Bytes::copy_from_slice(value.value()));
    }
    Ok(entries)
}

fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

//! The commands of a world's author: `key`, `module` and `ban`.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use futures::StreamExt;
use palmier::{Error, Event, Id, Identity, Ticket, World, limits::MAX_MODULE};
use tokio::{runtime::Runtime, time::timeout};

use super::{
    identity, misuse,
    options::{Access, Protocol},
};
use crate::{
    console::note,
    files,
    interrupt::Interrupt,
    peer::{self, JOIN_PATIENCE},
};

#[derive(Args)]
pub(super) struct Key {
    /// Where the key is kept; it is made if it is missing
    #[arg(value_name = "FILE")]
    file: PathBuf,
}

impl Key {
    pub(super) fn run(&self) -> Result<()> {
        let unusable = || format!("cannot use the key file {}", self.file.display());
        if !self.file.try_exists().with_context(unusable)? {
            files::draft(&self.file)
                .map_err(Into::into)
                .and_then(|it| identity::save(&Identity::generate(), it, &self.file))
                .with_context(unusable)?;
            note(
                "made a key: keep the file secret, and start every peer with --author and the id below",
            );
        }
        writeln!(io::stdout(), "{}", read_key(&self.file)?.id())
            .context("cannot print the key's id")
    }
}

#[derive(Subcommand)]
pub(super) enum Module {
    /// Sign a module, and have every peer run it in place of any with its name
    Publish {
        /// The module, as built for wasm32-unknown-unknown
        #[arg(value_name = "FILE")]
        file: PathBuf,
        /// Its name [default: the file's, without the ending]
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        author: Author,
    },
    /// Have every peer stop running a module
    Withdraw {
        name: String,
        #[command(flatten)]
        author: Author,
    },
}

impl Module {
    pub(super) fn run(self, runtime: &Runtime, interrupt: Interrupt) -> Result<()> {
        match self {
            Self::Publish { file, name, author } => {
                let code = files::read(&file, MAX_MODULE as u64)
                    .with_context(|| format!("cannot read {}", file.display()))?;
                let name = name.unwrap_or_else(|| {
                    file.file_stem().unwrap_or_default().to_string_lossy().into()
                });
                author.decree(runtime, interrupt, |world, key| {
                    world.publish_module(key, &name, code)
                })?;
                note(format!("published the module {name:?}"));
            }
            Self::Withdraw { name, author } => {
                author
                    .decree(runtime, interrupt, |world, key| world.withdraw_module(key, &name))?;
                note(format!("no module {name:?} runs from now on"));
            }
        }
        Ok(())
    }
}

#[derive(Args)]
pub(super) struct Ban {
    /// The peer's node id
    #[arg(value_name = "ID")]
    peer: Id,
    /// Lift the ban
    #[arg(long)]
    lift: bool,
    #[command(flatten)]
    author: Author,
}

impl Ban {
    pub(super) fn run(self, runtime: &Runtime, interrupt: Interrupt) -> Result<()> {
        let (call, done): (fn(&World, &Identity, Id) -> _, _) =
            if self.lift { (World::readmit, "let in again") } else { (World::expel, "banned") };
        self.author.decree(runtime, interrupt, |world, key| call(world, key, self.peer))?;
        note(format!("{} is {done}", self.peer));
        Ok(())
    }
}

#[derive(Args)]
pub(super) struct Author {
    /// The author's key, as `simmud key` makes it
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    protocol: Protocol,
}

impl Author {
    /// Joins the world as a guest, for as long as it takes others to obey.
    fn decree(
        self,
        runtime: &Runtime,
        mut interrupt: Interrupt,
        call: impl FnOnce(&World, &Identity) -> Result<Ticket, Error>,
    ) -> Result<()> {
        if self.access.bootstrap.is_empty() {
            return Err(misuse("it needs --bootstrap ADDR, the address that `simmud peer` prints"));
        }
        let (key, mut settings) = (read_key(&self.key)?, self.protocol.settings()?);
        settings.set_author(Some(key.id())).and(settings.set_guest(true))?;
        let builder = self.access.place(self.access.describe(&settings)?);
        let world =
            self.access.bootstrap.into_iter().fold(builder, palmier::Builder::bootstrap).start()?;
        let work = async {
            join(&world).await?;
            anyhow::Ok(world.outcome(call(&world, &key)?).await.map(drop)?)
        };
        let result = runtime.block_on(async {
            tokio::select! {
                result = work => result,
                () = interrupt.raised() => bail!("stopped before any peer had answered"),
            }
        });
        peer::quit(&world);
        result
    }
}

async fn join(mut world: &World) -> Result<()> {
    let mut obstacle = String::from("nobody answers");
    let joined = async {
        loop {
            match world.next().await.context("the peer stopped by itself")? {
                Event::Joined => return Ok(()),
                Event::Waiting { reason, .. } => obstacle = reason,
                Event::Refused { reason, .. } => bail!("refused: {reason}"),
                _ => {}
            }
        }
    };
    timeout(JOIN_PATIENCE, joined).await.unwrap_or_else(|_| bail!("cannot join: {obstacle}"))
}

fn read_key(path: &Path) -> Result<Identity> {
    identity::read(path).with_context(|| format!("cannot use the key file {}", path.display()))
}

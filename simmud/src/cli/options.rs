//! Groups of options that several commands share.

use std::{
    num::NonZeroU64,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use palmier::{Address, Builder, Invitation, Profile, Secret, Settings, World};

use super::{identity, misuse, values};
use crate::{
    files,
    web::{ListenAddress, Monitor},
};

/// The most peers in one run, and the most regions.
pub(super) const MAX_PEERS: i64 = 1_000_000;
/// The most real peers in one process.
pub(super) const MAX_REAL_PEERS: i64 = 10_000;
/// The most pieces of food in a region.
pub(super) const MAX_FOOD: u32 = 1000;
pub(super) const DEFAULT_WORLD: &str = "palmier";
const MAX_SECRET_BYTES: u64 = 64 << 10;

#[derive(Args)]
#[command(next_help_heading = "Protocol")]
pub(crate) struct Protocol {
    /// paper (textbook Pastry and Scribe), fast (least latency) or lean (fewest packets)
    #[arg(long, default_value_t)]
    profile: Profile,
    /// The bits in a routing digit
    #[arg(long, value_name = "N")]
    digit_bits: Option<String>,
    /// The size of the leaf set
    #[arg(long, value_name = "N")]
    leaf_set: Option<String>,
    /// What each peer may send in a second, as in 1mbit
    #[arg(long, value_name = "RATE")]
    upload: Option<String>,
    /// The id of the key whose modules and bans the world takes, as `simmud key` prints it
    #[arg(long, value_name = "ID")]
    author: Option<String>,
    /// Any other setting; repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = values::assignment)]
    set: Vec<(String, String)>,
}

impl Protocol {
    pub(crate) fn settings(&self) -> Result<Settings> {
        let named = [
            ("digit-bits", &self.digit_bits),
            ("leaf-set", &self.leaf_set),
            ("upload", &self.upload),
            ("author", &self.author),
        ];
        let named = named.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        let mut settings = Settings::new(self.profile);
        for (name, value) in named.chain(self.set.iter().map(|(name, value)| (&**name, value))) {
            settings.set(name, value).map_err(misuse)?;
        }
        Ok(settings)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Watching")]
pub(super) struct Watching {
    /// Serve a live view for a browser; a bare port is on loopback
    #[arg(long, value_name = "HOST:PORT")]
    web: Option<ListenAddress>,
    /// Serve metrics in the Prometheus text format; a bare port is on loopback
    #[arg(long, value_name = "HOST:PORT")]
    metrics: Option<ListenAddress>,
}

impl Watching {
    pub(super) fn open(&self, command: &'static str, world: &str) -> Result<Option<Monitor>> {
        Monitor::open((command, world), self.web.as_ref(), self.metrics.as_ref())
    }
}

/// The world, and where this machine meets it.
#[derive(Args, Clone)]
#[command(next_help_heading = "Network")]
pub(super) struct Access {
    /// Where to listen: host:port (QUIC and TCP) or a multiaddr; repeatable
    #[arg(long, value_name = "ADDR")]
    listen: Vec<Address>,
    /// The address of any member of the world, or an invitation; repeatable
    #[arg(long, value_name = "ADDR", value_parser = values::Bootstrap)]
    pub(super) bootstrap: Vec<Address>,
    /// The name of the world, unless an invitation has it
    #[arg(long, value_name = "NAME", default_value = DEFAULT_WORLD, value_parser = values::world)]
    world: String,
    /// Make the world private: only peers with the same text in this file can take part
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// Where others can reach this peer, such as a forwarded port; repeatable
    #[arg(long, value_name = "ADDR")]
    external: Vec<Address>,
    /// Ask the router to forward this peer's port, by UPnP, NAT-PMP or PCP
    #[arg(long)]
    upnp: bool,
}

impl Access {
    pub(super) fn world(&self) -> &str {
        self.invitation().map_or(&self.world, Invitation::world)
    }

    /// What all peers of this process share. It derives the secret, which is slow. Dropping such a
    /// peer stops it at once, so it must leave first.
    pub(super) fn describe(&self, settings: &Settings) -> Result<Builder> {
        let builder = World::named(self.world()).settings(settings.clone()).share_runtime();
        if let Some(secret) = self.invitation().and_then(Invitation::secret) {
            return Ok(builder.secret(secret.clone()));
        }
        let Some(path) = &self.secret_file else { return Ok(builder) };
        let unusable = || format!("cannot use the secret file {}", path.display());
        Ok(builder.secret(read_secret(path).with_context(unusable)?))
    }

    /// Adds where one peer is to be reached.
    pub(super) fn place(&self, builder: Builder) -> Builder {
        let builder = self.listen.iter().cloned().fold(builder, Builder::listen);
        let builder = self.external.iter().cloned().fold(builder, Builder::external);
        if self.upnp { builder.upnp() } else { builder }
    }

    fn invitation(&self) -> Option<&Invitation> {
        self.bootstrap.iter().find_map(Address::invitation)
    }
}

/// Blanks around the text and the kind of line end do not count, since editors change them.
fn read_secret(path: &Path) -> Result<Secret> {
    let bytes = files::read(path, MAX_SECRET_BYTES)?;
    // No editor has touched a key of random bytes, so each of them counts.
    let Some(text) = files::text(&bytes) else { return Ok(Secret::new(bytes)) };
    let text = text.trim().replace("\r\n", "\n");
    ensure!(!text.is_empty(), "it is empty");
    Ok(Secret::new(text))
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Network")]
pub(super) struct Network {
    #[command(flatten)]
    pub(super) access: Access,
    /// Find the peers of this LAN without an address, and share traffic with them by multicast
    #[arg(long)]
    pub(super) lan: bool,
    /// The most that this peer relays for others in a second, as in 10mbit [default: 67mbit]
    #[arg(long, value_name = "RATE", value_parser = values::rate)]
    relay_budget: Option<NonZeroU64>,
    /// Keep the identity, known peers and objects in this folder
    #[arg(long, value_name = "DIR")]
    pub(super) data_dir: Option<PathBuf>,
    /// The most bytes of objects in the data folder, as in 500MB [default: 4GiB]
    #[arg(long, value_name = "SIZE", value_parser = values::quota, requires = "data_dir")]
    quota: Option<u64>,
    /// Keep the peer's key in this file, which is made if it is missing
    #[arg(long, value_name = "FILE")]
    identity: Option<PathBuf>,
    /// Replace the key in the data folder and keep its objects, as a copied folder needs
    #[arg(long, requires = "data_dir")]
    new_identity: bool,
}

impl Network {
    /// The options of the peer with `index` among several: its own ports and its own subfolder.
    pub(super) fn numbered(&self, index: usize) -> Result<Self> {
        let mut own = self.clone();
        let Access { listen, external, .. } = &mut own.access;
        for (option, addresses) in [("--listen", listen), ("--external", external)] {
            for address in addresses.iter_mut().filter(|address| address.port() != 0) {
                let port = u16::try_from(usize::from(address.port()) + index).map_err(|_| {
                    misuse(format!("{option} {address} leaves too few ports for --count"))
                })?;
                *address = address.with_port(port);
            }
        }
        own.data_dir = own.data_dir.map(|folder| folder.join(index.to_string()));
        Ok(own)
    }

    /// Starts a peer from what [`Access::describe`] gave.
    pub(super) fn start(self, shared: Builder) -> Result<World> {
        let builder = self.access.place(if self.lan { shared.lan() } else { shared });
        let builder = self.access.bootstrap.into_iter().fold(builder, Builder::bootstrap);
        let builder = self.relay_budget.into_iter().fold(builder, Builder::relay_budget);
        let builder = self.data_dir.into_iter().fold(builder, Builder::data_dir);
        let builder = self.quota.into_iter().fold(builder, Builder::quota);
        let builder = if self.new_identity { builder.new_identity() } else { builder };
        match &self.identity {
            Some(path) => identity::start(builder, path),
            None => Ok(builder.start()?),
        }
    }
}

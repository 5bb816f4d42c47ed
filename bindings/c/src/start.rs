//! Starting a peer.

use std::mem::MaybeUninit;

use palmier::{Builder, Secret, Settings, World};

use crate::{
    handles,
    status::{PALMIER_ERROR_ARGUMENT, PALMIER_ERROR_START, PalmierStatus, Result, give},
    types::{PalmierWorld, Str, parse, required},
};

/// Describes a peer. Every string but `name` may be NULL. In a list, spaces or commas part the items.
#[repr(C)]
pub struct PalmierOptions {
    /// The name of the world. An invitation overrides it.
    name: Str,
    /// A list of addresses or invitations to join through. Without any, this peer founds the world.
    bootstrap: Str,
    /// A list of addresses to listen on. Without any, a founder takes port 4000 and a joiner any port.
    listen: Str,
    /// A list of addresses at which others can reach this peer, such as a forwarded port.
    external: Str,
    /// Makes the world private to those who know this. An invitation overrides it.
    secret: Str,
    /// A folder that keeps the peer's identity, the peers that it knows and its objects.
    data_dir: Str,
    /// The player's key, from `palmier_identity`.
    identity: Str,
    /// "fast", "lean" or "paper". All peers of a world need the same one.
    profile: Str,
    /// Settings by name, one a line, as in "upload=2mbit\nmax-players=16". They override other fields.
    settings: Str,
    /// The versions of the game that it plays with, as in "2..", "2..=4" or "any".
    plays_with: Str,
    /// The version of the game. Unless it is 0, the game plays only with that one by default.
    version: u32,
    /// Finds the peers of the LAN, with no bootstrap address.
    lan: bool,
    /// Asks the router to forward the port, by UPnP, NAT-PMP or PCP.
    upnp: bool,
    /// Makes this an always-on host, whose data folder keeps every group.
    keep_all: bool,
}

impl PalmierOptions {
    fn settings(&self) -> Result<Settings> {
        let profile = self.profile.optional("profile")?.map(|it| parse(it, "profile"));
        let mut settings = Settings::new(profile.transpose()?.unwrap_or_default());
        let mut set = |name: &str, value: &str| {
            settings.set(name, value).map_err(|error| PALMIER_ERROR_ARGUMENT.because(error))
        };
        if self.version != 0 {
            set("game-version", &self.version.to_string())?;
            set("plays-with", &self.version.to_string())?;
        }
        if let Some(versions) = self.plays_with.optional("plays_with")? {
            set("plays-with", versions)?;
        }
        let lines = self.settings.optional("settings")?.unwrap_or_default().lines();
        for line in lines.filter(|line| !line.trim().is_empty()) {
            let (name, value) = line.split_once('=').ok_or_else(|| {
                PALMIER_ERROR_ARGUMENT.because(format_args!("the setting {line:?} has no `=`"))
            })?;
            set(name, value)?;
        }
        Ok(settings)
    }

    fn builder(&self) -> Result<Builder> {
        let mut builder = World::named(self.name.get("name")?).settings(self.settings()?);
        if let Some(secret) = self.secret.optional("secret")? {
            builder = builder.secret(Secret::new(secret));
        }
        for (list, what, add) in [
            (self.bootstrap, "bootstrap", Builder::bootstrap as fn(_, _) -> _),
            (self.listen, "listen", Builder::listen),
            (self.external, "external", Builder::external),
        ] {
            let items = list.optional(what)?.unwrap_or_default().split([' ', ',', '\r', '\n']);
            for address in items.filter(|it| !it.is_empty()) {
                builder = add(builder, parse(address, what)?);
            }
        }
        if let Some(path) = self.data_dir.optional("data_dir")? {
            builder = builder.data_dir(path);
        }
        if let Some(identity) = self.identity.optional("identity")? {
            builder = builder.identity(parse(identity, "identity")?);
        }
        let switches = [
            (self.lan, Builder::lan as fn(_) -> _),
            (self.upnp, Builder::upnp),
            (self.keep_all, Builder::keep_all),
        ];
        Ok(switches.into_iter().filter(|(on, _)| *on).fold(builder, |it, (_, switch)| switch(it)))
    }
}

/// libp2p's timers share one thread that never ends, so its code must outlast `FreeLibrary`.
#[cfg(windows)]
fn stay_loaded() {
    const PIN_BY_ADDRESS: u32 = 1 | 4;
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetModuleHandleExW(flags: u32, within: *const (), module: *mut usize) -> i32;
    }
    // SAFETY: The address is in this module, and the handle has a place.
    unsafe { GetModuleHandleExW(PIN_BY_ADDRESS, stay_loaded as *const (), &mut 0) };
}

/// Starts a peer on a thread of its own, without waiting for the network. End it with `palmier_close`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_start(
    options: Option<&PalmierOptions>,
    world: Option<&mut MaybeUninit<PalmierWorld>>,
) -> PalmierStatus {
    #[cfg(windows)]
    stay_loaded();
    give(world, || {
        let started = required(options, "options")?.builder()?.start();
        started.map(handles::open).map_err(|error| PALMIER_ERROR_START.because(error))
    })
}

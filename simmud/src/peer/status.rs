//! Tells stderr where a peer stands: whether it is online, its results final and its saves safe.

use std::net::SocketAddr;

use anyhow::{Result, anyhow};
use palmier::{Bytes, Error, Event, Outcome, World};

use crate::console::note;

#[derive(Default)]
pub(crate) struct StatusLog {
    /// Whether some of its own keys were on a branch when it last looked.
    branched: bool,
    /// Whether stderr has last said that results are provisional.
    warned: bool,
    /// The first address of the last invitation. The others change with every neighbour.
    invited_to: Option<SocketAddr>,
}

impl StatusLog {
    pub(crate) fn observe(&mut self, event: &Event) {
        match event {
            Event::Offline => note("offline: this peer has lost all others, and looks for them"),
            Event::Online => note("online: this peer has found another again"),
            // The branch may be another peer's.
            Event::Done {
                result:
                    Ok(
                        Outcome::Read { provisional: true, .. }
                        | Outcome::Written { provisional: true, .. },
                    )
                    | Err(Error::NotFinal),
                ..
            } => self.warn(),
            _ => {}
        }
    }

    pub(crate) fn look(&mut self, world: &World) {
        let status = world.status();
        if !status.joined || self.branched == status.provisional {
            return;
        }
        self.branched = status.provisional;
        if self.branched {
            self.warn();
        } else {
            self.warned = false;
            note("results are final again");
        }
    }

    pub(crate) fn invite(&mut self, world: &World) {
        let Some(invitation) = world.invitation() else { return };
        let first = invitation.peers().first().copied();
        if std::mem::replace(&mut self.invited_to, first) != first {
            let reach = if invitation.is_public() { "" } else { " on this LAN only" };
            note(format!("invite{reach} with: --bootstrap {invitation}"));
        }
    }

    fn warn(&mut self) {
        if !std::mem::replace(&mut self.warned, true) {
            note(
                "results are provisional, since peers that hold saved state are out of reach. If \
                 they are gone for good, start this peer once with --promote",
            );
        }
    }
}

/// Says what a peer has left behind as it stopped, if the event tells of that. It is a failure
/// unless a world without data folders has merely ended with its last peer.
pub(crate) fn check_saved(event: &Event, has_folder: bool) -> Result<()> {
    match *event {
        Event::Unsaved { writes: 0, groups, last: true, .. } if !has_folder => {
            note(format!(
                "unsaved: {groups} groups end with this peer, which was the last and has no \
                 --data-dir"
            ));
            Ok(())
        }
        Event::Unsaved { writes, groups, .. } => Err(anyhow!(
            "unsaved: the peer has left with {writes} writes unconfirmed, and {groups} groups that \
             no other peer and no data folder has taken"
        )),
        _ => Ok(()),
    }
}

/// A conflict is told only once, and a game that has used the folder before may have left some.
pub(super) fn show_conflict(event: &Event) {
    if let Event::Conflict { group, object, lost, truncated, .. } = event {
        let value = |value: &Bytes| format!("\"{}\"", value.escape_ascii());
        let lost = lost.as_ref().map(value);
        let lost = lost.as_deref().unwrap_or(if *truncated { "unknown" } else { "a delete" });
        note(format!(
            "conflict: a write to {:?} in {group:?} has lost. It was {lost}",
            object.name
        ));
    }
}

//! What the tests of saved state do with a town.

use palmier::{Bytes, Error, Event, Outcome, Profile, sim::Folder};

use crate::town::Town;

/// A value, and whether it is final.
pub(super) type Reading = (Option<Bytes>, bool);

pub(super) fn is(value: &str, is_final: bool) -> Reading {
    (Some(value.to_owned().into()), is_final)
}

impl Town {
    /// A town whose peers have these folders.
    pub(crate) fn of(seed: u64, folders: impl IntoIterator<Item = Option<Folder>>) -> Self {
        let mut town = Self::new(Profile::Fast, 0, seed);
        folders.into_iter().for_each(|folder| _ = town.welcome(folder));
        town
    }

    pub(crate) fn welcome(&mut self, folder: Option<Folder>) -> usize {
        self.sim.set_folder(folder);
        let peer = self.add();
        self.until("it has joined", 30, |town| town.worlds[peer].status().joined);
        peer
    }

    /// Starts a peer from its folder, with no address to go by.
    pub(crate) fn resume(&mut self, peer: usize) {
        self.worlds[peer] = self.sim.restart(self.peers[peer], &self.settings, &[]);
        self.living.insert(peer);
        // Its tickets begin anew.
        self.events[peer].retain(|event| !matches!(event, Event::Done { .. }));
    }

    /// Has peers leave at the same moment, and waits until they have stopped.
    #[track_caller]
    pub(crate) fn quit(&mut self, peers: &[usize]) {
        let stops = |town: &Town, peer| town.count(peer, |event| *event == Event::Stopped);
        let before: Vec<_> = peers.iter().map(|&peer| (peer, stops(self, peer))).collect();
        peers.iter().for_each(|&peer| self.leave(peer));
        self.until("they have stopped", 8, |town| {
            before.iter().all(|&(peer, count)| stops(town, peer) > count)
        });
    }

    /// Returns whether the write is final.
    #[track_caller]
    pub(super) fn put(
        &mut self,
        peer: usize,
        (group, object): (&str, &str),
        value: impl Into<Bytes>,
        expect: Option<u64>,
    ) -> Result<bool, Error> {
        let ticket = self.worlds[peer].put(group, object, value, expect)?;
        match self.finish(peer, ticket)? {
            Outcome::Written { provisional, .. } => Ok(!provisional),
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub(super) fn get(&mut self, peer: usize, (group, object): (&str, &str)) -> Reading {
        let ticket = self.worlds[peer].get(group, object).unwrap();
        match self.finish(peer, ticket) {
            Ok(Outcome::Read { value, provisional, .. }) => (value, !provisional),
            other => panic!("{other:?}"),
        }
    }

    /// The objects on which a peer was overruled, each with the value that it was handed back.
    pub(super) fn losses(&self, peer: usize) -> Vec<(String, Option<Bytes>)> {
        let losses = self.events[peer].iter().filter_map(|event| match event {
            Event::Conflict { object, lost, .. } => Some((object.name.to_string(), lost.clone())),
            _ => None,
        });
        losses.collect()
    }
}

//! The calls of a world's author, and how the parts get what its modules bring.

use bytes::Bytes;
use palmier_overlay::{Id, Overlay, driver::Identity};
use palmier_proto::modules::Decree;
use serde::{Serialize, de::DeserializeOwned};

use super::Peer;
use crate::{Error, FileHash, Formula, Protocol, Ticket, vetting::Vet};

#[allow(missing_docs, reason = "`World` explains each")]
impl Peer {
    /// Without code, it [withdraws](crate::World::withdraw_module) the module.
    pub fn publish_module(
        &mut self,
        overlay: &mut Overlay,
        author: &Identity,
        name: &str,
        code: Option<Bytes>,
    ) -> Result<Ticket, Error> {
        Error::check_name(name)?;
        self.decree(overlay, author, Decree { module: name.into(), ..Decree::default() }, code)
    }

    /// With `banned` false, it [readmits](crate::World::readmit) the peer.
    pub fn expel(
        &mut self,
        overlay: &mut Overlay,
        author: &Identity,
        peer: Id,
        banned: bool,
    ) -> Result<Ticket, Error> {
        self.decree(
            overlay,
            author,
            Decree { peer: Some(peer.into()), banned, ..Decree::default() },
            None,
        )
    }

    pub fn modules(&self) -> Vec<(String, FileHash)> {
        self.modules
            .iter()
            .flat_map(|it| it.running())
            .map(|(name, hash, _)| (name.clone(), hash))
            .collect()
    }

    pub fn formula<P>(&self, name: &str) -> Option<Formula<P>> {
        let formulas =
            self.modules.iter().flat_map(|it| it.running()).flat_map(|(.., it)| &it.formulas);
        formulas.filter(|it| it.name() == name).last().map(Formula::cast)
    }

    pub fn protocol<T: Serialize + DeserializeOwned>(&self, name: &str) -> Option<Protocol<T>> {
        let protocols =
            self.modules.iter().flat_map(|it| it.running()).flat_map(|(.., it)| &it.protocols);
        let (lent, mut protocol) =
            (protocols.filter(|it| *it.name == *name).last()?, Protocol::new(name));
        protocol.rules = protocol.rules.under(lent);
        Some(protocol)
    }

    /// Hands the parts what the modules bring, if that has changed.
    pub(super) fn install_modules(&mut self, overlay: &mut Overlay) {
        let Some(modules) = &mut self.modules else { return };
        modules.resume(&mut self.services.on(overlay), self.files.get_or_insert_default());
        if !std::mem::take(&mut modules.changed) {
            return;
        }
        let programs = || modules.running().map(|(.., program)| program);
        let rules = programs().flat_map(|it| it.rules.clone()).collect();
        let formulas = Vec::from_iter(programs().flat_map(|it| it.formulas.clone()));
        self.entities.view.lend_protocols(
            &self.services.on(overlay),
            programs().flat_map(|it| it.protocols.clone()),
        );
        self.set_vet(Vet { modules: rules, ..self.services.vet.clone() });
        if self.events.is_some() || !formulas.is_empty() {
            self.with_events(overlay, |_, cx| cx.shared.formulas.lend(formulas));
        }
    }

    fn decree(
        &mut self,
        overlay: &mut Overlay,
        author: &Identity,
        text: Decree,
        code: Option<Bytes>,
    ) -> Result<Ticket, Error> {
        self.request(overlay, |peer, overlay, ticket| {
            let (cx, id) = (&mut peer.services.on(overlay), author.id());
            let modules = peer
                .modules
                .as_mut()
                .filter(|it| it.author == id)
                .ok_or(Error::NotAuthor { id })?;
            cx.has_joined().then_some(()).ok_or(Error::NotJoined)?;
            modules.decree(cx, peer.files.get_or_insert_default(), (ticket, author), text, code)?;
            peer.install_modules(overlay);
            Ok(())
        })
    }
}

//! The wire messages of Palmier, one module a layer. The `.proto` files are their reference.
//!
//! The items here are no API: they are for Palmier's own crates, and may change in any release.
#![allow(missing_docs, clippy::large_enum_variant, reason = "generated code")]

pub mod bounded;
pub mod compact;

/// Links and the Pastry ring.
pub mod overlay {
    include!(concat!(env!("OUT_DIR"), "/palmier.overlay.rs"));
}

/// What takes a friend into a world.
pub mod invitation {
    include!(concat!(env!("OUT_DIR"), "/palmier.invitation.rs"));
}

/// Groups.
pub mod scribe {
    include!(concat!(env!("OUT_DIR"), "/palmier.scribe.rs"));
}

/// Lookups and direct messages.
pub mod messages {
    include!(concat!(env!("OUT_DIR"), "/palmier.messages.rs"));
}

/// The avatars of regions.
pub mod regions {
    include!(concat!(env!("OUT_DIR"), "/palmier.regions.rs"));
}

/// Finding entities by name.
pub mod names {
    include!(concat!(env!("OUT_DIR"), "/palmier.names.rs"));
}

/// Questions to entities and peers.
pub mod asks {
    include!(concat!(env!("OUT_DIR"), "/palmier.asks.rs"));
}

/// Files that are shared by hash.
pub mod files {
    include!(concat!(env!("OUT_DIR"), "/palmier.files.rs"));
}

/// Changing an entity's owner.
pub mod ownership {
    include!(concat!(env!("OUT_DIR"), "/palmier.ownership.rs"));
}

/// Objects, and the trunks and copies that keep them.
pub mod store {
    include!(concat!(env!("OUT_DIR"), "/palmier.store.rs"));
}

/// What a data folder holds.
pub mod folder {
    include!(concat!(env!("OUT_DIR"), "/palmier.folder.rs"));
}

/// Groups in which only the root speaks.
pub mod feeds {
    include!(concat!(env!("OUT_DIR"), "/palmier.feeds.rs"));
}

/// Entities and the octree.
pub mod interest {
    include!(concat!(env!("OUT_DIR"), "/palmier.interest.rs"));
}

/// The stream from an entity's owner to an observer.
pub mod streams {
    include!(concat!(env!("OUT_DIR"), "/palmier.streams.rs"));
}

/// Events, in zones and in space.
pub mod events {
    include!(concat!(env!("OUT_DIR"), "/palmier.events.rs"));
}

/// Trades between two players.
pub mod trades {
    include!(concat!(env!("OUT_DIR"), "/palmier.trades.rs"));
}

/// The modules and bans of a world's author.
pub mod modules {
    include!(concat!(env!("OUT_DIR"), "/palmier.modules.rs"));
}

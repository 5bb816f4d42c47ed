//! The wire messages of Palmier, one module a layer. The `.proto` files are their reference.
#![allow(missing_docs, clippy::large_enum_variant, reason = "generated code")]

/// Links and the Pastry ring.
pub mod overlay {
    include!(concat!(env!("OUT_DIR"), "/palmier.overlay.rs"));
}

/// Groups.
pub mod scribe {
    include!(concat!(env!("OUT_DIR"), "/palmier.scribe.rs"));
}

/// Regions, objects and messages between peers.
pub mod world {
    include!(concat!(env!("OUT_DIR"), "/palmier.world.rs"));
}

/// Objects, and the state that a group's root replicates.
pub mod objects {
    include!(concat!(env!("OUT_DIR"), "/palmier.objects.rs"));
}

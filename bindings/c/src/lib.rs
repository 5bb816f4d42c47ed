//! Palmier for C. The comments on public items become those of `palmier.h`, which also states what
//! callers promise about their pointers.

#![allow(unsafe_code, reason = "C passes pointers")]
#![allow(non_camel_case_types, reason = "constants have the names that C sees")]
#![allow(clippy::missing_safety_doc, reason = "the header states one contract for all functions")]
#![allow(clippy::unit_arg, reason = "`Ok(call())` keeps a body that cannot fail to one line")]

mod arena;
pub mod data;
pub mod entities;
pub mod event;
pub mod events;
pub mod files;
mod handles;
mod leaving;
pub mod messages;
pub mod objects;
pub mod ownership;
pub mod seen;
pub mod start;
pub mod status;
pub mod types;
pub mod world;

//! The manual's pieces of Rust that are no whole programs, word for word, with what they take for
//! granted. `manual.rs` keeps them equal to their pages.

mod entities;
mod events;
mod jobs;
mod messages;
mod objects;
mod setup;
mod trust;

use std::{error::Error, time::Duration};

type Done = Result<(), Box<dyn Error>>;

const SECOND: Duration = Duration::from_secs(1);

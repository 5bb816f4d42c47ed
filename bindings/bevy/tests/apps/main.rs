//! Several headless apps in one simulated world.

mod components;
mod entities;
mod messages;
mod ownership;
mod parents;
mod peers;
mod town;

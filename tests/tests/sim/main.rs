//! Tests in the simulator.

mod groups;
mod key_updates;
mod regions;
mod town;

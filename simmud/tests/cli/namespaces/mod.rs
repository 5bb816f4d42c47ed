//! Real processes behind real NATs and firewalls, in network namespaces that each test makes.
//!
//! They need root, iproute2, nftables, tcpdump and miniupnpd. They mostly wait, so run them side by side:
//!
//! ```sh
//! cargo test --workspace --test cli namespaces -- --ignored --test-threads 32 --show-output
//! ```

mod changes;
mod doctor;
mod examples;
mod lan;
mod machine;
mod mapping;
mod nat;
mod network;
mod play;
mod thin;

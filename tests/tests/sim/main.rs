//! Tests in the simulator.

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a test fails by panicking")]

mod bans;
mod clock;
mod compact;
mod conduct;
mod data;
mod decoders;
mod delays;
mod events;
mod feeds;
mod forgery;
mod forwarding;
mod groups;
mod guests;
mod healing;
mod impostors;
mod insight;
mod islands;
mod jobs;
mod joining;
mod links;
mod manual;
mod messages;
mod network;
mod objects;
mod party;
mod presence;
mod recipes;
mod regions;
mod reliable;
mod ring;
mod rogues;
mod routing;
mod scribe;
mod snippets;
mod things;
mod tiers;
mod town;
mod traps;
mod twins;
mod uplink;
mod vetting;
mod vicinity;

/// Prints the peers' logs if `PALMIER_LOG` is set.
fn log_if_asked() {
    if std::env::var_os("PALMIER_LOG").is_some() {
        let most = tracing_subscriber::filter::LevelFilter::DEBUG;
        _ = tracing_subscriber::fmt().with_max_level(most).without_time().try_init();
    }
}

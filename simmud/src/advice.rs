//! What a person can do about a peer's troubles.

/// What it means that others cannot dial a peer.
pub(crate) const GUEST: &str = "It plays through members, with nothing missing, but nobody can \
    join the world through it from outside. To be a member, let its port in for UDP and TCP: open \
    the firewall, and behind a router forward the port and pass --external, or pass --upnp";

/// Words in the reason of a refusal, and the remedy. The first that fits counts.
const REMEDIES: [(&str, &str); 10] = [
    // These quote the other side's values, which may hold any of the later words.
    ("the world name is", "Pass that world's name with --world"),
    ("version is", "Run the same version of the program as that world"),
    (" here and ", "Pass that world's value with --profile or --set"),
    ("has no secret", "Ask for the world's secret, and pass it with --secret-file"),
    ("wrong secret", "Ask for the world's secret, and put exactly that in the --secret-file"),
    ("open to all", "Leave out --secret-file, or check the address"),
    ("banned", "Ask whoever runs that peer to lift the ban"),
    ("is full", "Try again when a player has left"),
    ("the address names", "Leave out the /p2p/ part, or ask for the present address"),
    ("", "Check the address"),
];

/// The text of an error, with the remedy if it is a refusal.
pub(crate) fn explain(error: String) -> String {
    if error.starts_with("refused: ") { format!("{error}. {}", remedy(&error)) } else { error }
}

pub(crate) fn remedy(reason: &str) -> &'static str {
    REMEDIES.iter().find(|(words, _)| reason.contains(words)).map_or("", |(_, remedy)| remedy)
}

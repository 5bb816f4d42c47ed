//! What a person can do about a peer's troubles.

/// What it means that others cannot dial a peer.
pub(crate) const GUEST: &str = "It plays through members, with nothing missing, but nobody can \
    join the world through it from outside. To be a member, let its port in for UDP and TCP: open \
    the firewall, and behind a router forward the port and pass --external, or pass --upnp";

/// Words in the reason of a refusal, and the remedy. The first that fits counts.
const REMEDIES: [(&str, &str); 11] = [
    // These quote the other side's values, which may hold any of the later words.
    ("the world name is", "Pass that world's name with --world"),
    ("version is", "Run the same version of the program as that world"),
    (" here and ", "Pass that world's value with --profile or --set"),
    (
        "identity",
        "To take a new one and keep the data, start this peer once with --new-identity. With \
         --identity, name a new file",
    ),
    ("has no secret", "Ask for the world's secret, and pass it with --secret-file"),
    ("wrong secret", "Ask for the world's secret, and put exactly that in the --secret-file"),
    ("open to all", "Leave out --secret-file, or check the address"),
    ("banned", "Ask whoever runs that peer to lift the ban"),
    ("is full", "Try again when a player has left"),
    ("the address names", "Leave out the /p2p/ part, or ask for the present address"),
    ("", "Check the address"),
];

/// How the text of `EMFILE` ends, whatever the C library calls it.
const OUT_OF_FILES: &str = "(os error 24)";
const MORE_FILES: &str = "Each real peer takes a few open files. Run fewer peers in this process, or \
    raise the hard limit that `ulimit -Hn` shows";

/// The text of an error, with the remedy if one is known.
pub(crate) fn explain(error: String) -> String {
    if error.starts_with("refused: ") {
        format!("{error}. {}", remedy(&error))
    } else if error.contains("holds another identity") {
        format!("{error}: pass --new-identity, or leave out --identity")
    } else if error.contains(OUT_OF_FILES) {
        format!("{error}. {MORE_FILES}")
    } else {
        error
    }
}

pub(crate) fn remedy(reason: &str) -> &'static str {
    REMEDIES.iter().find(|(words, _)| reason.contains(words)).map_or("", |(_, remedy)| remedy)
}

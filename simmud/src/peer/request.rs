//! The requests of `--stdio`, and the ways in which they fail.

use palmier::Error;
use serde::Deserialize;
use serde_json::{Value, json};

use super::events::Raising;

/// A misspelt `expect` or `reliable` must not pass for an absent one, so unknown fields are errors.
#[derive(Debug, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Request {
    Status {},
    Promote {},
    Route {
        key: String,
        data: String,
    },
    Ban {
        peer: String,
    },
    Pardon {
        peer: String,
    },
    Subscribe {
        group: String,
    },
    Unsubscribe {
        group: String,
    },
    Tree {
        group: String,
    },
    Publish {
        group: String,
        data: String,
        reliable: Option<bool>,
    },
    Get {
        group: String,
        object: String,
    },
    Put {
        group: String,
        object: String,
        value: String,
        expect: Option<u64>,
        provisional: Option<bool>,
    },
    Delete {
        group: String,
        object: String,
        expect: Option<u64>,
        provisional: Option<bool>,
    },
    Spawn {
        entity: String,
        position: [f64; 3],
        radius: Option<f64>,
    },
    Move {
        entity: String,
        position: [f64; 3],
    },
    Despawn {
        entity: String,
    },
    Listen {
        listener: String,
        entity: String,
        topic: String,
        when: Option<Value>,
    },
    Unlisten {
        listener: String,
    },
    Raise(Raising),
    JoinZone {
        entity: String,
        zone: String,
    },
    LeaveZone {
        entity: String,
        zone: String,
    },
    ChangeZone {
        entity: String,
        from: String,
        to: String,
    },
    Members {
        zone: String,
    },
}

impl Request {
    /// Whether it may wait for a lost trunk.
    pub(super) fn is_on_object(&self) -> bool {
        matches!(self, Self::Get { .. } | Self::Put { .. } | Self::Delete { .. })
    }
}

/// Adds to the fields of a reply or an event that its result is not final, if it is not.
pub(super) fn marked(mut fields: Value, provisional: bool) -> Value {
    if provisional {
        fields["provisional"] = true.into();
    }
    fields
}

/// The fields of a reply that is not `ok`.
#[derive(Debug)]
pub(super) struct Failure(pub(super) Value);

impl Failure {
    fn new(code: &str, error: impl ToString) -> Self {
        Self(json!({ "code": code, "error": error.to_string() }))
    }

    pub(super) fn bad_request(error: impl ToString) -> Self {
        Self::new("bad_request", error)
    }

    pub(super) fn too_large(error: impl ToString) -> Self {
        Self::new("too_large", error)
    }

    pub(super) fn unknown(error: impl ToString) -> Self {
        Self::new("unknown", error)
    }

    pub(super) fn unavailable(error: impl ToString) -> Self {
        Self::new("unavailable", error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::TooLarge { .. } | Error::GroupFull | Error::ShareFull | Error::FolderFull => {
                Self::too_large(error)
            }
            Error::BadName { .. }
            | Error::OutOfRange { .. }
            | Error::NameTaken
            | Error::BadZone
            | Error::NoScope
            | Error::Vetoed => Self::bad_request(error),
            Error::Stale { version, provisional, .. } => {
                let mut failure = Self::new("stale", error);
                failure.0["version"] = version.into();
                Self(marked(failure.0, provisional))
            }
            Error::NotFinal => Self::unavailable(
                "the claim cannot be final while this peer is cut off from the object's trunk, and \
                 nothing was changed; try again later, or add \"provisional\": true",
            ),
            _ => Self::unavailable(error),
        }
    }
}

//! The requests of `--stdio`, and the ways in which they fail.

use palmier::{Bytes, Error};
use serde::Deserialize;
use serde_json::{Value, json};

use std::{borrow::Cow, fmt::Display, path::PathBuf, str::FromStr};

use super::{
    asks::Asking,
    entities::{Part, Spawning},
    events::Raising,
    objects::{Placing, Write},
};

/// A misspelt `expect` or `reliable` must not pass for an absent one, so unknown fields are errors.
#[derive(Debug, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Request {
    Status {},
    Invite {},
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
        secret: Option<String>,
    },
    Unsubscribe {
        group: String,
    },
    Grant {
        peer: String,
    },
    Revoke {
        peer: String,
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
        #[serde(default)]
        owned: bool,
        object: String,
        value: String,
        expect: Option<u64>,
        provisional: Option<bool>,
        expires_ms: Option<u64>,
    },
    Delete {
        group: String,
        object: String,
        expect: Option<u64>,
        provisional: Option<bool>,
    },
    Commit {
        group: String,
        writes: Vec<Write>,
        provisional: Option<bool>,
    },
    List {
        group: String,
        prefix: Option<String>,
        after: Option<String>,
        limit: Option<usize>,
    },
    Place(Placing),
    Send {
        to: String,
        data: String,
        reliable: Option<bool>,
    },
    Tell {
        from: String,
        entity: String,
        data: String,
        reliable: Option<bool>,
    },
    Ask(Asking),
    AskAgain {
        unanswered: u64,
    },
    Answer {
        request: u64,
        fields: Value,
    },
    Refuse {
        request: u64,
        reason: Option<String>,
    },
    Share {
        path: PathBuf,
    },
    Fetch {
        hash: String,
        path: PathBuf,
    },
    Unshare {
        hash: String,
    },
    Spawn(Spawning),
    Move {
        entity: String,
        position: [f64; 3],
        layer: Option<String>,
    },
    SetState {
        entity: String,
        state: Value,
    },
    Part(Part),
    Attach {
        entity: String,
        from: Option<String>,
        parent: String,
        offset: Option<[f64; 3]>,
    },
    Detach {
        entity: String,
    },
    Find {
        entity: String,
    },
    HandOver {
        entity: String,
        to: String,
    },
    #[serde(rename = "request")]
    Take {
        from: String,
        entity: String,
    },
    Lock {
        from: Option<String>,
        entity: String,
    },
    Unlock {
        entity: String,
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

/// The deepest nesting of a state or of `fields`, well within what every peer reads.
const MAX_NESTING: usize = 32;

impl Request {
    /// Whether it may wait for a lost trunk.
    pub(super) fn is_on_object(&self) -> bool {
        use Request::{Commit, Delete, Get, Grant, List, Place, Put, Revoke};
        matches!(
            self,
            Get { .. }
                | Grant { .. }
                | Revoke { .. }
                | Put { .. }
                | Delete { .. }
                | Commit { .. }
                | List { .. }
                | Place(_)
        )
    }

    /// Whether it may wait for another program, which may in turn wait for this one.
    pub(super) fn is_slow(&self) -> bool {
        use Request::{Ask, AskAgain, Fetch, Lock, Take};
        matches!(self, Ask(_) | AskAgain { .. } | Fetch { .. } | Take { .. } | Lock { .. })
    }
}

pub(super) fn parse<T: FromStr<Err: Display>>(field: &str, text: &str) -> Result<T, Failure> {
    text.parse().map_err(|error| Failure::bad_request(format!("bad `{field}`: {error}")))
}

/// Passes a JSON value on, unless it is too deep.
pub(super) fn shallow<'a>(field: &str, value: &'a Value) -> Result<&'a Value, Failure> {
    let too_deep = || Failure::too_large(format!("`{field}` nests at most {MAX_NESTING} deep"));
    (nesting(value) <= MAX_NESTING).then_some(value).ok_or_else(too_deep)
}

fn nesting(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(nesting).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(nesting).max().unwrap_or(0),
        _ => 0,
    }
}

pub(super) fn text(data: &Bytes) -> Cow<'_, str> {
    String::from_utf8_lossy(data)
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
            | Error::WrongType { .. }
            | Error::Attached
            | Error::BadParent
            | Error::BadTransaction
            | Error::Unplaceable
            | Error::File { .. }
            | Error::Vetoed => Self::bad_request(error),
            Error::NoSuchEntity | Error::UnknownOwner | Error::NoSuchRequest => {
                Self::unknown(error)
            }
            Error::Forbidden | Error::Locked => Self::new("forbidden", error),
            Error::Declined { .. } => Self::new("refused", error),
            Error::Refused { ref reason, .. } => {
                let mut failure = Self::new("refused", &error);
                failure.0["reason"] = reason.as_str().into();
                failure
            }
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

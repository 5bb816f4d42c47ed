//! Palmier's errors as the exceptions of `palmier.errors`.

use std::fmt::Display;

use palmier::Error;
use pyo3::prelude::*;

/// An exception of the class with this name.
pub(crate) fn raise(class: &str, message: impl Display) -> PyErr {
    Python::attach(|py| create(py, class, message).map_or_else(|error| error, PyErr::from_value))
}

/// An argument that cannot be used.
pub(crate) fn invalid(message: impl Display) -> PyErr {
    raise("InvalidError", message)
}

pub(crate) fn raised(error: Error) -> PyErr {
    Python::attach(|py| exception(py, &error).map_or_else(|error| error, PyErr::from_value))
}

pub(crate) fn exception<'py>(py: Python<'py>, error: &Error) -> PyResult<Bound<'py, PyAny>> {
    let exception = create(py, class_of(error), error)?;
    match error {
        Error::Stale { version, provisional, write, .. } => {
            exception.setattr("version", version)?;
            exception.setattr("provisional", provisional)?;
            exception.setattr("write", write)?;
        }
        Error::Refused { reason, .. } => exception.setattr("reason", reason)?,
        _ => {}
    }
    Ok(exception)
}

fn create<'py>(py: Python<'py>, class: &str, text: impl Display) -> PyResult<Bound<'py, PyAny>> {
    py.import("palmier.errors")?.getattr(class)?.call1((text.to_string(),))
}

fn class_of(error: &Error) -> &'static str {
    match error {
        Error::TooLarge { .. } => "TooLargeError",
        Error::BadData { .. } | Error::WrongType { .. } | Error::Unreadable { .. } => "DataError",
        Error::BadName { .. }
        | Error::OutOfRange { .. }
        | Error::Attached
        | Error::BadParent
        | Error::BadTransaction
        | Error::BadZone
        | Error::NoScope
        | Error::Unplaceable => "InvalidError",
        Error::NameTaken => "NameTakenError",
        Error::NoSuchEntity => "NoSuchEntityError",
        Error::UnknownOwner => "UnknownOwnerError",
        Error::NoSuchRequest => "NoSuchRequestError",
        Error::Declined { .. } => "DeclinedError",
        Error::Refused { .. } => "RefusedError",
        Error::Unanswered => "UnansweredError",
        Error::Unavailable { .. } => "UnavailableError",
        Error::File { .. } => "FileError",
        Error::Busy => "BusyError",
        Error::Stale { .. } => "StaleError",
        Error::NotFinal => "NotFinalError",
        Error::FolderFull | Error::GroupFull | Error::ShareFull => "FullError",
        Error::Vetoed | Error::Forbidden => "ForbiddenError",
        Error::Locked => "LockedError",
        Error::NotJoined => "NotJoinedError",
        Error::Cancelled => "UndoneError",
        Error::Stopped => "StoppedError",
        _ => "Error",
    }
}

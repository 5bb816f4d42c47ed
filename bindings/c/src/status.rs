//! Errors as values.

use std::{
    cell::RefCell,
    ffi::{CString, c_char},
    fmt::Display,
    mem::MaybeUninit,
    panic::{AssertUnwindSafe, catch_unwind},
};

use palmier::Error;

pub(crate) use self::PalmierStatus::*;

/// How a call or a request has ended. Later versions may add to these.
#[repr(u32)]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum PalmierStatus {
    /// It has worked.
    #[default]
    PALMIER_OK,
    /// There is nothing to give: no event waits, or what was asked for does not exist yet.
    PALMIER_EMPTY,
    /// The world's handle is 0, closed or made up.
    PALMIER_ERROR_HANDLE,
    /// A pointer is NULL, a text is not UTF-8, or a name, number or constant is not allowed.
    PALMIER_ERROR_ARGUMENT,
    /// Data is not MessagePack or JSON, or is not of the type asked for.
    PALMIER_ERROR_DATA,
    /// Something exceeds a limit.
    PALMIER_ERROR_TOO_LARGE,
    /// A socket or the data folder cannot be used, or a setting does not fit.
    PALMIER_ERROR_START,
    /// The entity is attached, and its parent moves it.
    PALMIER_ERROR_ATTACHED,
    /// This peer has an entity with that name.
    PALMIER_ERROR_NAME_TAKEN,
    /// The entity has been despawned, or is another peer's.
    PALMIER_ERROR_NO_SUCH_ENTITY,
    /// The entity is neither in view nor lately found.
    PALMIER_ERROR_UNKNOWN_OWNER,
    /// A handover has failed, and the entity is still this peer's.
    PALMIER_ERROR_DECLINED,
    /// The request is refused, and will never have an effect.
    PALMIER_ERROR_REFUSED,
    /// The request may or may not have had its effect. `palmier_ask_again` finds out.
    PALMIER_ERROR_UNANSWERED,
    /// The request is settled, or too old.
    PALMIER_ERROR_NO_SUCH_REQUEST,
    /// A file cannot be read or written.
    PALMIER_ERROR_FILE,
    /// Too much is under way. Try again shortly.
    PALMIER_ERROR_BUSY,
    /// The object is not at the expected version.
    PALMIER_ERROR_STALE,
    /// A claim cannot be final while this peer is cut off.
    PALMIER_ERROR_NOT_FINAL,
    /// The group, a data folder or this peer's share of a root is full.
    PALMIER_ERROR_FULL,
    /// The game's rules do not allow it.
    PALMIER_ERROR_VETOED,
    /// That is another peer's to change.
    PALMIER_ERROR_FORBIDDEN,
    /// The object is locked by a trade.
    PALMIER_ERROR_LOCKED,
    /// This peer has not joined yet.
    PALMIER_ERROR_NOT_JOINED,
    /// No answer has come in time. A write may or may not have happened.
    PALMIER_ERROR_UNAVAILABLE,
    /// The program has undone the request before it had ended.
    PALMIER_ERROR_CANCELLED,
    /// This peer has stopped, for good.
    PALMIER_ERROR_STOPPED,
    /// This peer has left with writes unconfirmed, or with objects that nobody has taken from it.
    PALMIER_ERROR_UNSAVED,
    /// Any other error. Its message says which.
    PALMIER_ERROR_OTHER,
    /// Palmier has a bug. Close the world, and please report the message.
    PALMIER_ERROR_PANIC,
}

impl From<&Error> for PalmierStatus {
    fn from(error: &Error) -> Self {
        match error {
            Error::BadName { .. }
            | Error::OutOfRange { .. }
            | Error::BadParent
            | Error::BadTransaction
            | Error::BadZone
            | Error::NoScope
            | Error::Unplaceable => PALMIER_ERROR_ARGUMENT,
            Error::BadData { .. } | Error::WrongType { .. } | Error::Unreadable { .. } => {
                PALMIER_ERROR_DATA
            }
            Error::TooLarge { .. } => PALMIER_ERROR_TOO_LARGE,
            Error::Attached => PALMIER_ERROR_ATTACHED,
            Error::NameTaken => PALMIER_ERROR_NAME_TAKEN,
            Error::NoSuchEntity => PALMIER_ERROR_NO_SUCH_ENTITY,
            Error::UnknownOwner => PALMIER_ERROR_UNKNOWN_OWNER,
            Error::Declined { .. } => PALMIER_ERROR_DECLINED,
            Error::Refused { .. } => PALMIER_ERROR_REFUSED,
            Error::Unanswered => PALMIER_ERROR_UNANSWERED,
            Error::NoSuchRequest => PALMIER_ERROR_NO_SUCH_REQUEST,
            Error::File { .. } => PALMIER_ERROR_FILE,
            Error::Busy => PALMIER_ERROR_BUSY,
            Error::Stale { .. } => PALMIER_ERROR_STALE,
            Error::NotFinal => PALMIER_ERROR_NOT_FINAL,
            Error::FolderFull | Error::GroupFull | Error::ShareFull => PALMIER_ERROR_FULL,
            Error::Vetoed => PALMIER_ERROR_VETOED,
            Error::Forbidden => PALMIER_ERROR_FORBIDDEN,
            Error::Locked => PALMIER_ERROR_LOCKED,
            Error::NotJoined => PALMIER_ERROR_NOT_JOINED,
            Error::Unavailable { .. } => PALMIER_ERROR_UNAVAILABLE,
            Error::Cancelled => PALMIER_ERROR_CANCELLED,
            Error::Stopped => PALMIER_ERROR_STOPPED,
            _ => PALMIER_ERROR_OTHER,
        }
    }
}

pub(crate) struct Failure {
    status: PalmierStatus,
    message: String,
}

pub(crate) type Result<T> = std::result::Result<T, Failure>;

impl PalmierStatus {
    pub(crate) fn because(self, message: impl Display) -> Failure {
        Failure { status: self, message: message.to_string() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        PalmierStatus::from(&error).because(error)
    }
}

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());

/// Runs the body of a function that C has called.
pub(crate) fn guard(body: impl FnOnce() -> Result<()>) -> PalmierStatus {
    let result = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        Err(PALMIER_ERROR_PANIC.because(text.unwrap_or("a panic")))
    });
    let Err(Failure { status, message }) = result else { return PALMIER_OK };
    let message = CString::new(message.replace('\0', "\\0")).unwrap_or_default();
    // A thread that is ending has no place for it.
    _ = LAST_ERROR.try_with(|last| last.replace(message));
    status
}

/// The same for a function with a result.
pub(crate) fn give<T>(
    out: Option<&mut MaybeUninit<T>>,
    body: impl FnOnce() -> Result<T>,
) -> PalmierStatus {
    guard(|| {
        let out =
            out.ok_or_else(|| PALMIER_ERROR_ARGUMENT.because("the result's place is NULL"))?;
        *out = MaybeUninit::zeroed();
        out.write(body()?);
        Ok(())
    })
}

/// Why this thread's last call that did not give `PALMIER_OK` has failed. It is never NULL, and holds
/// until the next such call.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

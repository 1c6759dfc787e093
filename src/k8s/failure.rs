//! What a failed call says of whether to try again.

use crate::error::Error;

/// Whether a write failed only because the object had changed or gone, which a watch will report.
pub fn is_stale(error: &Error) -> bool {
    matches!(status_code(error), Some(404 | 409))
}

/// Whether asking again would get the same answer.
pub fn is_definite(error: &Error) -> bool {
    match error.find() {
        Some(kube::Error::Api(status)) => status.code < 500 && status.code != 429,
        other => matches!(other, Some(kube::Error::SerdeError(_))),
    }
}

pub fn unless_404<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        other => other.map(Some),
    }
}

/// The HTTP status that the API server has answered with, if that is what this is.
pub fn status_code(error: &Error) -> Option<u16> {
    match error.find()? {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// Whether a write that failed is known not to have been stored, and never to be.
pub fn has_not_landed(error: &Error) -> bool {
    status_code(error).is_some_and(|code| code < 500)
}

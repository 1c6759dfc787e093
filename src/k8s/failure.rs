//! What a failed call says of whether to try again.

use crate::error::Error;

/// Whether a write failed only because the object had changed or gone, which a watch will report.
pub fn is_stale(error: &Error) -> bool {
    matches!(error.find(), Some(kube::Error::Api(status)) if matches!(status.code, 404 | 409))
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

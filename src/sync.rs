//! Locks that outlive a panic in another task.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// What these guard is whole after every statement, so a poisoned one is still good.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! A failure on its way to a person: what was attempted, why it failed, and what to do next.
//!
//! Outcomes that a caller branches on have enums of their own, beside the code that returns them.

use std::error::Error as StdError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = Box<dyn StdError + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    hint: Option<String>,
    #[source]
    cause: Option<Cause>,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            hint: None,
            cause: None,
        }
    }

    pub fn caused(attempt: impl Into<String>, cause: impl Into<Cause>) -> Self {
        Self {
            message: attempt.into(),
            hint: None,
            cause: Some(cause.into()),
        }
    }

    /// Carries a value that says all by itself, such as a refusal, to whoever words it.
    pub fn of(value: impl Into<Cause>) -> Self {
        Self::caused("", value)
    }

    /// Adds the next step.
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// The innermost hint, which was written closest to the cause.
    pub fn next_step(&self) -> Option<&str> {
        self.chain()
            .filter_map(|error| error.downcast_ref::<Self>()?.hint.as_deref())
            .last()
    }

    pub fn find<E: StdError + 'static>(&self) -> Option<&E> {
        self.chain().find_map(|error| error.downcast_ref())
    }

    /// The message and its causes, on one line.
    pub fn explain(&self) -> String {
        self.explain_with(|_| None)
    }

    /// As [`Self::explain`], with the reader's own words for the causes that `reword` knows.
    pub fn explain_with(
        &self,
        reword: impl Fn(&(dyn StdError + 'static)) -> Option<String>,
    ) -> String {
        let mut line = String::new();
        for error in self.chain() {
            if let Some(kube::Error::Api(status)) = error.downcast_ref() {
                let words = reword(error).unwrap_or_else(|| status.message.trim().into());
                return format!("{line}: {words}");
            }
            let text = reword(error).unwrap_or_else(|| error.to_string());
            // Many libraries repeat their source in their own text.
            if !line.contains(&text) {
                line += if line.is_empty() { "" } else { ": " };
                line += &text;
            }
        }
        line
    }

    /// [`Self::explain`] and the next step, for a status message or a log.
    pub fn explain_with_hint(&self) -> String {
        match self.next_step() {
            Some(hint) => format!("{}; {hint}", self.explain()),
            None => self.explain(),
        }
    }

    fn chain(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        std::iter::successors(Some(self as &(dyn StdError + 'static)), |&error| {
            error.source()
        })
    }
}

pub trait Context<T> {
    /// Says what was being attempted, as in "cannot read FILE".
    fn context(self, attempt: impl Into<String>) -> Result<T>;
}

impl<T, E: Into<Cause>> Context<T> for Result<T, E> {
    fn context(self, attempt: impl Into<String>) -> Result<T> {
        self.map_err(|cause| Error::caused(attempt, cause))
    }
}

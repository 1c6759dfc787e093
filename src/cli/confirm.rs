//! Asking before something that cannot be undone.

use std::io::IsTerminal;

use super::terminal::note;
use crate::error::{Context, Error, Result};

/// `stake` says what would be lost. Without a terminal, it is the error.
pub fn confirm(stake: &str, question: &str) -> Result<bool> {
    if !std::io::stdin().is_terminal() {
        return Err(Error::new(format!(
            "{stake}; this cannot be undone, and there is no terminal to ask at"
        ))
        .hint("add --yes"));
    }
    note(format!("{stake}\n{question} [y/N]"));
    let mut answer = String::new();
    std::io::stdin()
        .read_line(&mut answer)
        .context("cannot read your answer")?;
    Ok(["y", "yes"].contains(&&*answer.trim().to_lowercase()))
}

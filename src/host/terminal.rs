//! Talking to a person: notes and progress on stderr, results on stdout.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

/// A line on stderr. Unlike `eprintln!`, it does not panic when nobody reads it.
pub fn note(line: impl AsRef<str>) {
    writeln!(io::stderr(), "{}", line.as_ref()).ok();
}

/// A line on stderr while `ssh` or the console may have the terminal in raw mode.
pub fn interject(line: &str) {
    let mut stderr = io::stderr();
    let (before, after) = if stderr.is_terminal() {
        ("\r\n", "\r\n")
    } else {
        ("", "\n")
    };
    stderr
        .write_all(format!("{before}glovebox: {line}{after}").as_bytes())
        .ok();
}

/// Bytes on stdout. A closed pipe is no failure, and hides none that comes after it.
pub fn print(bytes: impl AsRef<[u8]>) {
    print_if_read(bytes);
}

/// Returns false once nobody reads.
pub fn print_if_read(bytes: impl AsRef<[u8]>) -> bool {
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(bytes.as_ref())
        .and_then(|()| stdout.flush())
    {
        Ok(()) => true,
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => false,
        Err(error) => {
            note(format!("error: cannot write the output: {error}"));
            std::process::exit(1)
        }
    }
}

pub fn print_line(line: impl AsRef<str>) {
    print(format!("{}\n", line.as_ref()));
}

/// Something slow: a line for each step, and under it a spinner or a bar where there is a terminal.
pub struct Progress {
    bar: ProgressBar,
    step: String,
    reported_quarters: u64,
}

impl Default for Progress {
    fn default() -> Self {
        let bar = ProgressBar::new_spinner().with_style(style("{spinner} {elapsed}"));
        bar.enable_steady_tick(Duration::from_millis(120));
        Self {
            bar,
            step: String::new(),
            reported_quarters: 0,
        }
    }
}

impl Progress {
    pub fn new(step: impl Into<String>) -> Self {
        let mut progress = Self::default();
        progress.step(step);
        progress
    }

    /// Says `step`, unless that is what it last said.
    pub fn step(&mut self, step: impl Into<String>) {
        let step = step.into();
        if step != self.step {
            self.bar.suspend(|| note(&step));
            self.step = step;
        }
    }

    pub fn bytes(&mut self, done: u64, total: Option<u64>) {
        if self.bar.position() == 0 {
            self.bar.set_style(style(match total {
                Some(_) => "{wide_bar} {bytes}/{total_bytes}, {eta} left",
                None => "{spinner} {bytes}",
            }));
            total.inspect(|&total| self.bar.set_length(total));
        }
        self.bar.set_position(done);
        let quarters = total
            .and_then(|total| (done * 4).checked_div(total))
            .unwrap_or(0);
        if self.bar.is_hidden() && quarters > self.reported_quarters {
            self.reported_quarters = quarters;
            note(format!(
                "  {}% ({})",
                quarters * 25,
                indicatif::HumanBytes(done)
            ));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner())
}

//! Talking to a person: notes and progress on stderr, results on stdout.

use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::target::aimed;
use crate::host::progress::{Meter, Reporter, Sink};

/// Every line on stderr is written above these.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// A line on stderr. Unlike `eprintln!`, it does not panic when nobody reads it.
pub fn note(line: impl AsRef<str>) {
    BARS.suspend(|| writeln!(io::stderr(), "{}", aimed(line.as_ref())))
        .ok();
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
        .write_all(format!("{before}glovebox: {}{after}", aimed(line)).as_bytes())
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

/// Shows the progress of work on stderr: a line for each step, and under it a spinner or a bar on a terminal.
pub struct Terminal;

pub fn reporter() -> Reporter {
    Arc::new(Terminal)
}

impl Sink for Terminal {
    fn step(&self, text: &str) {
        note(text);
    }

    fn warning(&self, text: &str) {
        note(format!("warning: {text}"));
    }

    fn meter(&self) -> Box<dyn Meter> {
        let bar = BARS.add(ProgressBar::new_spinner().with_style(style("{spinner} {elapsed}")));
        bar.enable_steady_tick(Duration::from_millis(120));
        Box::new(Bar {
            bar,
            reported_quarters: 0,
        })
    }
}

struct Bar {
    bar: ProgressBar,
    reported_quarters: u64,
}

impl Meter for Bar {
    fn bytes(&mut self, done: u64, total: Option<u64>) {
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

impl Drop for Bar {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
        BARS.remove(&self.bar);
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner())
}

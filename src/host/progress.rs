//! How slow work tells of itself, without knowing who listens: a terminal, a log or a web page.

use std::sync::Arc;

pub trait Sink: Send + Sync {
    /// One step of the work, in a line.
    fn step(&self, text: &str);

    /// Something has gone wrong, and the work goes on.
    fn warning(&self, text: &str);

    /// Shows that work is under way, until the meter is dropped.
    fn meter(&self) -> Box<dyn Meter>;
}

pub trait Meter: Send + Sync {
    fn bytes(&mut self, done: u64, total: Option<u64>);
}

pub type Reporter = Arc<dyn Sink>;

/// One slow piece of work, from when it is made until it is dropped.
pub struct Progress {
    sink: Reporter,
    meter: Box<dyn Meter>,
    last_step: String,
}

impl Progress {
    pub fn silent(sink: &Reporter) -> Self {
        Self {
            sink: sink.clone(),
            meter: sink.meter(),
            last_step: String::new(),
        }
    }

    pub fn new(sink: &Reporter, step: impl Into<String>) -> Self {
        let mut progress = Self::silent(sink);
        progress.step(step);
        progress
    }

    /// Says `step`, unless that is what it last said.
    pub fn step(&mut self, step: impl Into<String>) {
        let step = step.into();
        if step != self.last_step {
            self.sink.step(&step);
            self.last_step = step;
        }
    }

    pub fn bytes(&mut self, done: u64, total: Option<u64>) {
        self.meter.bytes(done, total);
    }
}

/// For a service, which nobody watches.
pub fn to_log() -> Reporter {
    Arc::new(Log)
}

struct Log;

impl Sink for Log {
    fn step(&self, text: &str) {
        tracing::info!("{text}");
    }

    fn warning(&self, text: &str) {
        tracing::warn!("{text}");
    }

    fn meter(&self) -> Box<dyn Meter> {
        Box::new(Self)
    }
}

impl Meter for Log {
    fn bytes(&mut self, _done: u64, _total: Option<u64>) {}
}

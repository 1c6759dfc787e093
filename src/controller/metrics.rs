//! Prometheus metrics. Only the leader reports the pool, so a sum over all replicas is right.
//! They need no login, so they name no person.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use kube::ResourceExt;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::api::{ActivityState, Phase, QUARANTINED, SandboxPool, Span, Time};
use crate::model::{EndReason, Notice, Sandbox};
use crate::sync::lock;

/// A guest this long past its booking is stuck rather than slow.
const OVERDUE_AFTER: Span = Span::minutes(1);

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    registry: Registry,
    leader: Gauge,
    gpus: Family<Labels, Gauge>,
    sandboxes: Family<Labels, Gauge>,
    queued_gpus: Family<Labels, Gauge>,
    held_gpus: Family<Labels, Gauge>,
    overdue: Family<Labels, Gauge>,
    quarantined: Family<Labels, Gauge>,
    sidelined: Family<Labels, Gauge>,
    planning: Histogram,
    wait: Histogram,
    time_to_ready: Histogram,
    expiry_lateness: Histogram,
    promises_moved: Counter,
    ended: Family<Labels, Counter>,
    gpu_hours: Family<Labels, Counter<f64, AtomicU64>>,
    /// When stock was last taken. Held while the gauges are refilled, so that no scrape sees them half done.
    stock_taken: Mutex<Option<Instant>>,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("glovebox");
        macro_rules! metric {
            ($name:literal, $help:literal) => {
                metric!($name, $help, Default::default())
            };
            ($name:literal, $help:literal, $metric:expr) => {
                register(&mut registry, $name, $help, $metric)
            };
        }
        let minutes = |bounds: &[f64]| Histogram::new(bounds.iter().map(|minutes| minutes * 60.0));
        Self {
            leader: metric!("leader", "1 on the replica that leads"),
            gpus: metric!("gpus", "GPUs by pool, model and state"),
            sandboxes: metric!("sandboxes", "Sandboxes by pool and phase"),
            queued_gpus: metric!("queued_gpus", "GPUs that queued sandboxes ask for"),
            held_gpus: metric!(
                "held_gpus",
                "GPUs that sandboxes hold, by pool and by their guest's activity"
            ),
            overdue: metric!(
                "overdue_sandboxes",
                "Sandboxes that hold their GPUs over a minute past their booking"
            ),
            quarantined: metric!("quarantined_nodes", "Nodes in quarantine"),
            sidelined: metric!(
                "sidelined_objects",
                "Objects whose status the API server keeps refusing, by kind"
            ),
            planning: metric!(
                "planning_seconds",
                "How long each round of planning takes, without its writes",
                Histogram::new([0.001, 0.01, 0.05, 0.1, 0.25, 1.0, 5.0])
            ),
            wait: metric!(
                "wait_seconds",
                "From a request, or the time that it was booked for, to its grant",
                minutes(&[
                    0.1, 1.0, 5.0, 15.0, 60.0, 120.0, 240.0, 480.0, 1440.0, 2880.0, 10_080.0
                ])
            ),
            time_to_ready: metric!(
                "time_to_ready_seconds",
                "From a grant until SSH answers",
                minutes(&[0.25, 0.5, 1.0, 2.0, 3.0, 5.0, 10.0, 15.0, 30.0])
            ),
            expiry_lateness: metric!(
                "expiry_lateness_seconds",
                "From the end of a lease until the controller acts on it",
                Histogram::new([0.1, 0.25, 0.5, 1.0, 2.0, 5.0, 15.0, 60.0, 300.0])
            ),
            promises_moved: metric!("promises_moved", "Promised starts that had to move later"),
            ended: metric!("ended", "Sandboxes that the controller ended, by reason"),
            gpu_hours: metric!("gpu_hours", "GPU-hours held, by pool"),
            stock_taken: Mutex::default(),
            registry,
        }
    }
}

fn register<M: prometheus_client::registry::Metric + Clone>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    metric: M,
) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn encode(&self) -> String {
        let mut text = String::new();
        let _whole = lock(&self.stock_taken);
        prometheus_client::encoding::text::encode(&mut text, &self.registry).ok();
        text
    }

    pub(super) fn set_leading(&self, leading: bool) {
        self.leader.set(leading.into());
        self.take_stock(&[], &[]);
        self.sidelined.clear();
        // From zero, so that the first failure shows as an increase.
        for reason in [
            EndReason::EXPIRED,
            EndReason::DELETED,
            EndReason::IDLE,
            EndReason::REFUSED,
            EndReason::START_FAILED,
        ] {
            self.ended
                .get_or_create(&vec![("reason", reason.into())])
                .inc_by(0);
        }
    }

    pub(super) fn count(&self, sandbox: &Sandbox, notice: &Notice) {
        let since = |time: Time| {
            jiff::Timestamp::now()
                .duration_since(time.timestamp())
                .as_secs_f64()
                .max(0.0)
        };
        let created = sandbox.creation_timestamp().map(|time| Time::from(time.0));
        match notice {
            Notice::Granted { .. } => self.wait.observe(
                created
                    .max(sandbox.spec.lease.not_before)
                    .map_or(0.0, since),
            ),
            Notice::Ready { .. } if let Some(booking) = sandbox.booking() => {
                self.time_to_ready.observe(since(booking.from))
            }
            Notice::PromiseMoved(_) => _ = self.promises_moved.inc(),
            Notice::Ended { end, expires_at } => {
                self.ended
                    .get_or_create(&vec![("reason", end.reason.name().into())])
                    .inc();
                if let Some(expiry) = expires_at.filter(|_| end.reason == EndReason::Expired) {
                    self.expiry_lateness.observe(since(expiry));
                }
            }
            _ => {}
        }
    }

    pub(super) fn count_round(&self, took: std::time::Duration) {
        self.planning.observe(took.as_secs_f64());
    }

    pub(super) fn set_sidelined(&self, counts: impl IntoIterator<Item = (&'static str, usize)>) {
        for (kind, count) in counts {
            self.sidelined
                .get_or_create(&vec![("kind", kind.into())])
                .set(count as i64);
        }
    }

    /// Sets the gauges, and charges the holders for the time since the last call.
    pub(super) fn take_stock(&self, pools: &[SandboxPool], sandboxes: &[Arc<Sandbox>]) {
        let mut stock_taken = lock(&self.stock_taken);
        let hours = stock_taken
            .replace(Instant::now())
            .map_or(0.0, |last| last.elapsed().as_secs_f64() / 3600.0);
        [
            &self.gpus,
            &self.sandboxes,
            &self.queued_gpus,
            &self.held_gpus,
            &self.overdue,
            &self.quarantined,
        ]
        .into_iter()
        .for_each(Family::clear);
        let add = |family: &Family<Labels, Gauge>,
                   pool: &str,
                   labels: &[(&'static str, &str)],
                   amount: u32| {
            let labels = [("pool", pool)]
                .iter()
                .chain(labels)
                .map(|&(name, value)| (name, value.into()))
                .collect();
            family.get_or_create(&labels).inc_by(amount.into());
        };
        for pool in pools {
            let name = pool.name_any();
            [&self.queued_gpus, &self.overdue]
                .into_iter()
                .for_each(|family| add(family, &name, &[], 0));
            add(&self.sandboxes, &name, &[("phase", "Queued")], 0);
            for activity in [
                ActivityState::Busy,
                ActivityState::Idle,
                ActivityState::Unknown,
            ] {
                add(
                    &self.held_gpus,
                    &name,
                    &[("activity", &format!("{activity:?}"))],
                    0,
                );
            }
            let quarantined = pool
                .nodes()
                .iter()
                .filter(|node| node.unavailable.as_deref() == Some(QUARANTINED));
            add(&self.quarantined, &name, &[], quarantined.count() as u32);
            for count in pool.status.iter().flat_map(|status| &status.models) {
                let states = [
                    ("free", count.free),
                    ("leased", count.leased),
                    ("foreign", count.foreign),
                    ("missing", count.missing),
                ];
                let unavailable = count
                    .total
                    .saturating_sub(states.iter().map(|(_, gpus)| gpus).sum());
                for (state, gpus) in states.into_iter().chain([("unavailable", unavailable)]) {
                    add(
                        &self.gpus,
                        &name,
                        &[("model", &count.model), ("state", state)],
                        gpus,
                    );
                }
            }
        }
        for sandbox in sandboxes {
            let Some(phase) = sandbox.phase().filter(|&phase| phase != Phase::Ended) else {
                continue;
            };
            let pool = crate::policy::terms::pool_of(sandbox, pools)
                .map(ResourceExt::name_any)
                .unwrap_or_default();
            add(
                &self.sandboxes,
                &pool,
                &[("phase", &format!("{phase:?}"))],
                1,
            );
            match sandbox.booking() {
                Some(booking) if phase.holds() => {
                    add(
                        &self.overdue,
                        &pool,
                        &[],
                        (Time::now() > booking.until + OVERDUE_AFTER).into(),
                    );
                    let activity = format!("{:?}", sandbox.state().activity().stored());
                    add(
                        &self.held_gpus,
                        &pool,
                        &[("activity", &activity)],
                        booking.gpus,
                    );
                    let labels = vec![("pool", booking.pool.clone())];
                    self.gpu_hours
                        .get_or_create(&labels)
                        .inc_by(booking.share().cards() * hours);
                }
                Some(booking) => add(&self.queued_gpus, &pool, &[], booking.gpus),
                None => add(
                    &self.queued_gpus,
                    &pool,
                    &[],
                    sandbox.spec.gpus.as_ref().map_or(1, |gpus| gpus.count),
                ),
            }
        }
    }
}

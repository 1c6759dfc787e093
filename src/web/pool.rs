//! The pool's page: what is free, and a timeline of its nodes.

use std::collections::BTreeMap;
use std::ops::Range;

use axum::extract::Query;
use jiff::ToSpan;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::booking::{self, Choice};
use super::timeline::{Block, lay_out};
use super::visit::{Page, Visit};
use super::{clock, sandbox};
use crate::api::{LeaseRequest, NodeGpus, PoolNode, READY, SandboxPool, Span, Time, TimelineEntry};
use crate::client::names::short_user_name;
use crate::model::wording::{self, because, describe_gpus};
use crate::policy::forecast::{Forecast, NextStarts, USUAL_SIZES};
use crate::policy::terms;

/// Each has its name, its hours and the hours between two ticks.
const ZOOMS: [(&str, i64, i64); 4] = [
    ("12 hours", 12, 1),
    ("Day", 24, 3),
    ("3 days", 72, 12),
    ("Week", 168, 24),
];
const USUAL_ZOOM: usize = 1;
/// A gap that begins now shrinks while its form is filled in.
const HESITATION: Span = Span::minutes(5);
/// In pixels. A lane of this height has room for a name.
const TALL_LANE: u32 = 15;
const SHORTEST_WORTH_BOOKING: Span = Span::minutes(10);

#[derive(Deserialize)]
pub struct Window {
    hours: Option<i64>,
    /// How many windows after the present one.
    #[serde(default)]
    later: u16,
}

/// A rectangle: across in percent, down in pixels.
#[derive(Default, Serialize)]
struct Shape {
    x: f64,
    width: f64,
    y: u32,
    height: u32,
    class: String,
    label: String,
    title: String,
    link: String,
    /// Of a gap, as the visitor's clock shows them, for a click in the middle of it.
    from: String,
    until: String,
    /// Of a lease of the usual length that still fits.
    last_start: String,
}

struct Chart<'a> {
    visit: &'a Visit,
    pool: &'a SandboxPool,
    period: Range<Time>,
    now: Time,
    is_crowded: bool,
}

pub async fn page(visit: Visit, Query(window): Query<Window>) -> Page {
    let connection = visit.for_looking();
    let sandboxes = connection.sandboxes().await?;
    let now = Time::now();
    let zoom = ZOOMS
        .into_iter()
        .find(|&(_, hours, _)| Some(hours) == window.hours);
    let (_, hours, tick_hours) = zoom.unwrap_or(ZOOMS[USUAL_ZOOM]);
    let local = clock::zoned(now);
    let this_hour = now - Span::minutes(local.minute().into()) - Span(local.second().into());
    let start = this_hour + Span::hours(hours * i64::from(window.later));
    let period = start..start + Span::hours(hours);

    let user = &visit.view.user;
    let mut pools = Vec::new();
    for pool in terms::pools_serving(&connection.namespace, &connection.pools)
        .map_err(crate::error::Error::from)?
    {
        let mut forecast = Forecast::new(pool, &connection.namespace, &sandboxes, now);
        let models =
            forecast.next_starts(pool, &connection.namespace, user, &LeaseRequest::default());
        let chart = Chart {
            visit: &visit,
            pool,
            period: period.clone(),
            now,
            is_crowded: pool.nodes().len() > 16,
        };
        pools.push(json!({
            "name": pool.name_any(),
            "summary": pool.condition(READY).map_or("the controller has not looked at it yet", |ready| &ready.message),
            "usual_length": pool.spec.lease.default.min(pool.spec.lease.max),
            "limits": wording::limits(&pool.spec.limits.of(user, &connection.namespace), &pool.spec),
            "models": Vec::from_iter(models.iter().map(|starts| chart.model(starts))),
            "rows": chart.rows(&forecast.timeline, &models),
        }));
    }
    let own = sandboxes
        .iter()
        .filter(|sandbox| sandbox.admits(user) && !sandbox.is_over());
    let values = json!({
        "pools": pools,
        "own": Vec::from_iter(own.map(sandbox::summary)),
        "last": booking::last_request(&visit),
        "ticks": ticks(&period, tick_hours),
        "now": period.contains(&now).then(|| percent(&period, now)),
        "zooms": ZOOMS.map(|(name, hours, _)| json!({"name": name, "hours": hours})),
        "hours": hours,
        "later": window.later,
        "first_day": clock::zoned(start).strftime("%a %-d %b").to_string(),
    });
    visit.page("pool", values)
}

fn percent(period: &Range<Time>, time: Time) -> f64 {
    let part = (time - period.start).0 as f64 / (period.end - period.start).0 as f64;
    (part.clamp(0.0, 1.0) * 1e4).round() / 100.0
}

/// By the wall clock, so that they stay on round hours when the clocks change.
fn ticks(period: &Range<Time>, hours: i64) -> Vec<Value> {
    let midnight = clock::zoned(period.start).date().at(0, 0, 0, 0);
    let times = midnight
        .series(hours.hours())
        .filter_map(|wall| Some((wall, Time::from(clock::zone().to_timestamp(wall).ok()?))));
    let shown = times
        .skip_while(|(_, time)| *time < period.start)
        .take_while(|(_, time)| *time < period.end);
    let tick = |(wall, time): (jiff::civil::DateTime, Time)| {
        let is_midnight = wall.hour() == 0;
        let label = wall.strftime(if is_midnight { "%a %-d" } else { "%H:%M" });
        json!({"x": percent(period, time), "label": label.to_string(), "is_midnight": is_midnight})
    };
    shown.map(tick).collect()
}

impl Chart<'_> {
    fn choice(&self, model: &str, gpus: u32) -> Choice {
        let pools = self.visit.view.objects();
        let serving = pools
            .pools
            .values()
            .filter(|pool| pool.serves(&self.visit.view.namespace));
        Choice {
            pool: if serving.count() > 1 {
                self.pool.name_any()
            } else {
                String::new()
            },
            model: model.into(),
            gpus: gpus.to_string(),
            ..Choice::default()
        }
    }

    fn model(
        &self,
        NextStarts {
            model,
            asked_for_as,
            starts,
        }: &NextStarts,
    ) -> Value {
        let size = |(&gpus, start): (&u32, &Option<Time>)| {
            json!({
                "gpus": describe_gpus(gpus, ""),
                "is_now": start.is_some_and(|start| start <= self.now),
                "start": start.map(clock::at),
                "link": self.choice(asked_for_as, gpus).address(),
            })
        };
        json!({"name": model.model, "free": model.free, "total": model.total, "sizes": Vec::from_iter(USUAL_SIZES.iter().zip(starts).map(size))})
    }

    fn rows(&self, timeline: &[TimelineEntry], models: &[NextStarts]) -> Vec<Value> {
        let mut by_row = BTreeMap::<_, Vec<_>>::new();
        for entry in timeline.iter().filter(|entry| entry.gpus > 0) {
            by_row
                .entry((&entry.node, &entry.resource))
                .or_default()
                .push(entry);
        }
        let mut nodes = Vec::from_iter(self.pool.nodes());
        nodes.sort_by_key(|node| (node.name.len(), &node.name));
        let mut rows = Vec::new();
        for node in nodes {
            for gpus in &node.gpus {
                let model = models.iter().find(|starts| {
                    starts.model.resource == gpus.resource && starts.model.model == gpus.model
                });
                let entries = by_row
                    .remove(&(&node.name, &gpus.resource))
                    .unwrap_or_default();
                rows.push(self.row(
                    node,
                    gpus,
                    model.map_or(&gpus.resource, |model| &model.asked_for_as),
                    &entries,
                ));
            }
        }
        rows
    }

    fn row(
        &self,
        node: &PoolNode,
        gpus: &NodeGpus,
        model: &str,
        entries: &[&TimelineEntry],
    ) -> Value {
        let tallest_row = if self.is_crowded { 40 } else { 8 * TALL_LANE };
        let lane = (tallest_row / gpus.total.max(1)).clamp(2, 2 * TALL_LANE);
        let shape = |block: &Block, class: &str, title: String| {
            let x = percent(&self.period, block.times.start);
            Shape {
                x,
                width: ((percent(&self.period, block.times.end) - x) * 100.0).round() / 100.0,
                y: block.lanes.start * lane,
                height: block.lanes.len() as u32 * lane,
                class: class.into(),
                title,
                ..Shape::default()
            }
        };
        let usable = gpus.offered.saturating_sub(gpus.foreign).min(gpus.total);
        let open_lanes = if node.unavailable.is_some() {
            0
        } else {
            usable
        };
        let closed: Vec<_> = node
            .maintenance
            .iter()
            .map(|entry| entry.from..entry.until)
            .collect();
        // Past the edge, so that a gap which reaches it is known to have room or not.
        let to_come = self.period.start.max(self.now)
            ..self.period.end + self.overhead() + self.pool.spec.lease.default + HESITATION;
        let lanes = lay_out(entries, gpus.total, open_lanes, &to_come, &closed);

        let trouble = node.unavailable.as_ref().map(|why| {
            format!(
                "{why}{}",
                because(node.quarantine_reason.as_deref().unwrap_or_default())
            )
        });
        let mut shapes = Vec::new();
        if open_lanes < gpus.total {
            let why = trouble
                .clone()
                .unwrap_or("missing, or held by other pods".into());
            let block = Block {
                lanes: open_lanes..gpus.total,
                times: to_come.clone(),
            };
            shapes.push(Shape {
                label: why.clone(),
                ..shape(&block, "closed", why)
            });
        }
        for maintenance in &node.maintenance {
            let block = Block {
                lanes: 0..gpus.total,
                times: maintenance.from..maintenance.until,
            };
            let title = format!(
                "Maintenance {}",
                wording::maintenance(maintenance, clock::at)
            );
            shapes.push(Shape {
                label: "maintenance".into(),
                ..shape(&block, "maintenance", title)
            });
        }
        for (entry, block) in &lanes.bookings {
            let is_own = entry.owner == self.visit.view.user;
            let class = format!(
                "{} {}",
                if entry.holds { "lease" } else { "promise" },
                if is_own { "own" } else { "other" }
            );
            let may_look = self.visit.view.namespaces.contains(&entry.namespace) && !entry.orphan;
            let title = format!(
                "{}, from {}",
                wording::occupant(entry, clock::at),
                clock::at(entry.from)
            );
            shapes.push(Shape {
                label: format!(
                    "{}{} · {}",
                    if is_own { "★ " } else { "" },
                    short_user_name(&entry.owner),
                    entry.gpus
                ),
                link: if may_look {
                    format!("../{}/sandboxes/{}", entry.namespace, entry.name)
                } else {
                    String::new()
                },
                ..shape(block, &class, title)
            });
        }
        let gaps = lanes.gaps.iter().filter(|_| self.visit.view.rights.leases);
        shapes.extend(gaps.filter_map(|gap| {
            let count = self.most_gpus_in(gap, gpus)?;
            let choice = self.to_book(gap, model, count)?;
            let title = format!(
                "Book {} from {}",
                describe_gpus(count, &gpus.model),
                clock::at(gap.times.start)
            );
            Some(Shape {
                link: choice.address(),
                from: clock::for_a_field(gap.times.start),
                until: clock::for_a_field(gap.times.end.min(self.period.end)),
                last_start: clock::for_a_field(
                    gap.times.end - self.overhead() - self.pool.spec.lease.default,
                ),
                ..shape(gap, "gap", title)
            })
        }));
        shapes.retain(|shape| shape.width > 0.0);
        shapes
            .iter_mut()
            .filter(|shape| shape.height < TALL_LANE)
            .for_each(|shape| shape.label.clear());
        json!({"node": node.name, "gpus": describe_gpus(gpus.total, &gpus.model), "height": gpus.total * lane, "shapes": shapes})
    }

    /// What a booking holds beyond its length.
    fn overhead(&self) -> Span {
        self.pool.spec.lease.start_allowance + self.pool.spec.lease.shutdown_grace
    }

    fn most_gpus_in(&self, gap: &Block, gpus: &NodeGpus) -> Option<u32> {
        let limits = &self.pool.spec.limits;
        let own = limits.of(&self.visit.view.user, &self.visit.view.namespace);
        let cards = own.gpus.min(own.namespace_gpus.unwrap_or(u32::MAX));
        let allowed = match &gpus.slice {
            Some(slice) if slice.several => cards.saturating_mul(slice.per_card),
            Some(_) => cards.min(1),
            None => cards,
        };
        let most = allowed.min(gap.lanes.len() as u32);
        (1..=most).rfind(|count| limits.gpu_counts.is_empty() || limits.gpu_counts.contains(count))
    }

    /// `None` if no lease is worth its start there.
    fn to_book(&self, gap: &Block, model: &str, count: u32) -> Option<Choice> {
        let is_now = gap.times.start <= self.now;
        let start = match is_now {
            true => self.now + HESITATION,
            false => Time((gap.times.start.0 + 59) / 60 * 60),
        };
        let room = Span::minutes((gap.times.end - start - self.overhead()).0 / 60);
        let mut choice = self.choice(model, count);
        if !is_now {
            choice.at = clock::for_a_field(start);
        }
        if room < self.pool.spec.lease.default {
            choice.length = room.to_string();
        }
        (room >= SHORTEST_WORTH_BOOKING.min(self.pool.spec.lease.default)).then_some(choice)
    }
}

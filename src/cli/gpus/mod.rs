mod nodes;

use jiff::Zoned;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::clock;
use super::output::{self, Output, header, table};
use super::target::Target;
use crate::api::{
    LeaseRequest, NODES_EXCLUSIVE, READY, SandboxPool, Span, Time, TimelineEntry, UserLimits,
};
use crate::error::Result;
use crate::model::wording::spoken;
use crate::model::{Sandbox, wording};
use crate::policy::forecast::{Forecast, NextStarts, USUAL_SIZES};
use crate::policy::terms;
use crate::text::{listed, printable};
use nodes::{draw_closures, draw_nodes};

const WIDTH: usize = 80;

/// Show what is free, when each size could next start, who has each node, and your limits
#[derive(clap::Args)]
pub struct Args {
    /// Look from this time on: 14:00, "tomorrow 9am" or RFC 3339, in your time zone [default: now]
    #[arg(long, value_name = "TIME", value_parser = clock::now_or_future)]
    from: Option<Time>,
    /// The length of the lease to find starts for [default: the pool's]
    #[arg(long = "for", value_name = "DURATION")]
    duration: Option<Span>,
    #[command(flatten)]
    output: Output,
}

/// One pool, as one user could lease from it.
struct Outlook<'a> {
    pool: &'a SandboxPool,
    lease: &'a LeaseRequest,
    limits: UserLimits,
    timeline: Vec<TimelineEntry>,
    models: Vec<NextStarts>,
}

impl<'a> Outlook<'a> {
    fn new(
        pool: &'a SandboxPool,
        namespace: &str,
        user: &str,
        lease: &'a LeaseRequest,
        sandboxes: &[Sandbox],
        now: Time,
    ) -> Self {
        let mut forecast = Forecast::new(pool, namespace, sandboxes, now);
        Self {
            pool,
            lease,
            limits: pool.spec.limits.of(user, namespace),
            models: forecast.next_starts(pool, namespace, user, lease),
            timeline: forecast.timeline,
        }
    }

    fn duration(&self) -> Span {
        let terms = &self.pool.spec.lease;
        self.lease.duration.unwrap_or(terms.default.min(terms.max))
    }

    fn starts(&self) -> impl Iterator<Item = Value> {
        self.models
            .iter()
            .flat_map(move |NextStarts { model, starts, .. }| {
                USUAL_SIZES.iter().zip(starts).map(move |(gpus, start)| {
                json!({
                    "pool": self.pool.name_any(), "model": model.model, "resource": model.resource,
                    "gpus": gpus, "duration": self.duration(), "start": start,
                })
            })
            })
    }
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let connection = target.connect().await?;
    let namespace = &connection.namespace;
    let pools = terms::pools_serving(namespace, &connection.pools)?;
    let (user, sandboxes) = tokio::try_join!(connection.user(), connection.sandboxes())?;
    let now = Zoned::now();
    let lease = LeaseRequest {
        duration: args.duration,
        not_before: args.from,
        ..LeaseRequest::default()
    };
    let objections = pools
        .iter()
        .map(|pool| terms::check_lease(&lease, pool, Time::now()));
    objections.reduce(Result::or).transpose()?;
    let outlooks: Vec<_> = pools
        .iter()
        .map(|pool| {
            Outlook::new(
                pool,
                namespace,
                &user,
                &lease,
                &sandboxes,
                now.timestamp().into(),
            )
        })
        .collect();
    let mut list = output::list(&pools);
    list["nextStarts"] = outlooks.iter().flat_map(Outlook::starts).collect();
    list["limits"] = outlooks
        .iter()
        .map(|outlook| (outlook.pool.name_any(), json!(outlook.limits)))
        .collect();
    args.output.print(&list, || {
        let drawings = outlooks.iter().map(|outlook| draw(outlook, &now));
        drawings.collect::<Vec<_>>().join("\n\n")
    })
}

fn draw(outlook: &Outlook, now: &Zoned) -> String {
    let pool = outlook.pool;
    let summary = pool.condition(READY).map_or(
        "no status; ask an administrator whether the controller runs",
        |ready| &ready.message,
    );
    let mut parts = vec![wrap(&format!("Pool {}: {summary}", pool.name_any()))];
    parts.extend(
        pool.condition(NODES_EXCLUSIVE)
            .filter(|overlap| overlap.status == "False")
            .map(|overlap| wrap(&overlap.message)),
    );
    if !outlook.models.is_empty() {
        parts.push(draw_models(outlook, now));
        parts.push(draw_nodes(
            pool,
            &outlook.timeline,
            outlook.lease.not_before,
            now,
        ));
    } else if !pool.nodes().is_empty() {
        parts.push("No GPUs are ready for passthrough, so sandboxes come without.".into());
        let closed = pool
            .nodes()
            .iter()
            .filter_map(|node| Some(format!("{}: {}", node.name, node.unavailable.as_ref()?)));
        parts.extend(Some(wrap(&listed(closed))).filter(|closed| !closed.is_empty()));
        parts.extend(
            pool.nodes()
                .iter()
                .flat_map(|node| draw_closures(node, now)),
        );
    }
    parts.push(wrap(&format!(
        "Your limits: {}.",
        wording::limits(&outlook.limits, &pool.spec)
    )));
    parts.join("\n\n")
}

fn draw_models(outlook: &Outlook, now: &Zoned) -> String {
    let cell = |start: Option<Time>| match start {
        Some(start) if start <= now.timestamp().into() => "now".into(),
        Some(start) => brief(start, now),
        None => "-".into(),
    };
    let mut rows = vec![header(&[
        "MODEL", "FREE", "1 GPU", "2 GPUS", "4 GPUS", "8 GPUS",
    ])];
    for NextStarts { model, starts, .. } in &outlook.models {
        let counts = [
            clip(&model.model, 22),
            format!("{}/{}", model.free, model.total),
        ];
        rows.push(counts.into_iter().chain(starts.map(cell)).collect());
    }
    let lease = outlook.duration();
    let mut lines = vec![
        table(rows),
        format!("Each time is the latest that a new lease of {lease} would start."),
    ];
    for NextStarts { model, .. } in &outlook.models {
        let troubles = [
            (model.missing, "missing"),
            (model.foreign, "held by other pods"),
        ];
        let troubles = listed(
            troubles
                .iter()
                .filter(|(gpus, _)| *gpus > 0)
                .map(|(gpus, how)| format!("{gpus} {how}")),
        );
        lines.extend((!troubles.is_empty()).then(|| wrap(&format!("{}: {troubles}", model.model))));
    }
    lines.join("\n")
}

/// At most 10 columns.
fn brief(time: Time, now: &Zoned) -> String {
    let spoken = spoken(time, now);
    spoken
        .split(' ')
        .next()
        .filter(|date| date.len() == 10)
        .map_or(spoken.clone(), Into::into)
}

fn clip(text: &str, width: usize) -> String {
    if text.chars().count() <= width {
        printable(text)
    } else {
        format!("{:.*}~", width - 1, printable(text))
    }
}

fn wrap(text: &str) -> String {
    // A name is never broken, so that it can be copied.
    let options = textwrap::Options::new(WIDTH)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&printable(text), options)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{GpuRequest, Maintenance};
    use crate::policy::tests::{H100, L4, World, ask, at, node};

    fn drawn(world: &World) -> String {
        let lease = LeaseRequest::default();
        draw(
            &Outlook::new(
                &world.pools[0].0,
                "sandboxes",
                "grace",
                &lease,
                &world.sandboxes,
                world.now,
            ),
            &world.now.timestamp().to_zoned(jiff::tz::TimeZone::UTC),
        )
    }

    #[test]
    fn the_readme_shows_what_is_drawn() {
        let mut world = World::new(
            (1..=4)
                .map(|number| node(&format!("gpu-{number}"), H100, 8))
                .chain([node("small-1", L4, 2)]),
        )
        .with_slack();
        world.node(3).unavailable = Some("cordoned".into());
        let h100s = |name, gpus, duration| {
            let mut sandbox = ask(name, gpus, duration);
            sandbox.spec.gpus = Some(GpuRequest {
                count: gpus,
                model: Some("h100".into()),
            });
            sandbox
        };
        for (name, gpus, duration) in [
            ("alice", 8, "3h"),
            ("bob", 4, "6h"),
            ("carol", 2, "2h"),
            ("dan", 4, "9h"),
            ("erin", 4, "5h"),
        ] {
            world.run(h100s(name, gpus, duration));
        }
        world.submit(h100s("frank", 8, "4h"));
        assert!(
            include_str!("../../../README.md").contains(&drawn(&world)),
            "\n{}",
            drawn(&world)
        );
    }

    #[test]
    fn maintenance_is_drawn_on_a_node_that_is_otherwise_free() {
        let mut world = World::new([node("gpu-1", H100, 8)]);
        world.node(0).maintenance = vec![Maintenance {
            from: at("11:00"),
            until: at("13:00"),
            reason: "fans".into(),
            ..Maintenance::default()
        }];
        world.settle();
        let drawing = drawn(&world);
        for line in [
            "H100 SXM5 80GB  8/8   13:00",
            "gpu-1  8/8    ........MMMMMMMM........",
            "Maintenance (M): gpu-1 from 11:00 until 13:00 (fans).",
        ] {
            assert!(drawing.contains(line), "{drawing}");
        }
    }

    #[test]
    fn a_hundred_busy_nodes_with_long_names_fit_in_80_columns() {
        let mut world = World::new((1..=100).map(|number| {
            node(
                &format!("gke-research-a3-highgpu-8g-{number}.c.internal"),
                H100,
                8,
            )
        }));
        world.sandboxes.extend((0..330).map(|number| {
            ask(
                &format!("a-rather-long-name-{number}"),
                [1, 1, 2, 8][number % 4],
                "2d",
            )
        }));
        world.settle();
        let drawing = drawn(&world);
        assert!(
            drawing.lines().all(|line| line.chars().count() <= WIDTH)
                && drawing.lines().count() < 160,
            "{drawing}"
        );
        assert!(drawing.contains("~-highgpu-8g-100 "), "{drawing}");
    }
}

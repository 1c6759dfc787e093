use std::collections::BTreeMap;

use jiff::Zoned;
use kube::ResourceExt;

use super::clock::spoken;
use super::output::{self, Output, header, table};
use super::target::Target;
use crate::api::{
    GpuRequest, ModelCount, NODES_EXCLUSIVE, PoolNode, READY, SandboxPool, SandboxSpec, Span, Time,
    TimelineEntry,
};
use crate::client::names::short_user_name;
use crate::error::Result;
use crate::model::Sandbox;
use crate::model::wording::because;
use crate::policy::forecast::Forecast;
use crate::policy::pool::count_models;
use crate::policy::terms;
use crate::text::{count, listed, printable};

const WIDTH: usize = 80;
const SIZES: [u32; 4] = [1, 2, 4, 8];
const CELLS: i64 = 24;
const CELL_LENGTHS: [Span; 7] = [
    Span::minutes(1),
    Span::minutes(5),
    Span::minutes(15),
    Span::minutes(30),
    Span::hours(1),
    Span::hours(2),
    Span::hours(4),
];
const NODE_NAME_WIDTH: usize = 16;

/// Show what is free, when each size could next start, and who has each node
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    let connection = target.connect().await?;
    let pools = terms::pools_serving(&connection.namespace, &connection.pools)?;
    let sandboxes = connection.sandboxes().await?;
    let now = Zoned::now();
    let drawings = || {
        pools
            .iter()
            .map(|pool| draw(pool, &connection.namespace, &sandboxes, &now))
            .collect::<Vec<_>>()
            .join("\n\n")
    };
    args.output.print(&output::list(&pools), drawings)
}

fn draw(pool: &SandboxPool, namespace: &str, sandboxes: &[Sandbox], now: &Zoned) -> String {
    let mut forecast = Forecast::new(pool, namespace, sandboxes, now.timestamp().into());
    let models = count_models(pool.nodes(), &forecast.timeline, now.timestamp().into());
    let summary = pool
        .condition(READY)
        .map_or("no status; is `glovebox controller` running?", |ready| {
            &ready.message
        });
    let mut parts = vec![wrap(&format!("Pool {}: {summary}", pool.name_any()))];
    parts.extend(
        pool.condition(NODES_EXCLUSIVE)
            .filter(|overlap| overlap.status == "False")
            .map(|overlap| wrap(&overlap.message)),
    );
    if !models.is_empty() {
        parts.push(draw_models(pool, namespace, &models, &mut forecast, now));
        parts.push(draw_nodes(pool, &forecast.timeline, now));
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
                .flat_map(|node| draw_maintenance(node, now)),
        );
    }
    parts.join("\n\n")
}

fn draw_models(
    pool: &SandboxPool,
    namespace: &str,
    models: &[ModelCount],
    forecast: &mut Forecast,
    now: &Zoned,
) -> String {
    let mut next_start = |model: &ModelCount, count| {
        let shares_its_resource = models
            .iter()
            .any(|other| other != model && other.resource == model.resource);
        let name = if shares_its_resource {
            &model.model
        } else {
            &model.resource
        };
        let spec = SandboxSpec {
            gpus: Some(GpuRequest {
                count,
                model: Some(name.clone()),
            }),
            ..SandboxSpec::default()
        };
        let terms = terms::resolve(
            &spec,
            namespace,
            std::slice::from_ref(pool),
            None,
            now.timestamp().into(),
        )
        .ok();
        match terms.and_then(|terms| Some(forecast.state(&terms).booking()?.from)) {
            Some(start) if start <= now.timestamp().into() => "now".into(),
            Some(start) => brief(start, now),
            None => "-".into(),
        }
    };
    let mut rows = vec![header(&[
        "MODEL", "FREE", "1 GPU", "2 GPUS", "4 GPUS", "8 GPUS",
    ])];
    for model in models {
        let counts = [
            clip(&model.model, 22),
            format!("{}/{}", model.free, model.total),
        ];
        rows.push(
            counts
                .into_iter()
                .chain(SIZES.map(|count| next_start(model, count)))
                .collect(),
        );
    }
    let lease = pool.spec.lease.default.min(pool.spec.lease.max);
    let mut lines = vec![
        table(rows),
        format!("Each time is the latest that a new lease of {lease} would start."),
    ];
    for model in models {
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

fn draw_nodes(pool: &SandboxPool, timeline: &[TimelineEntry], now: &Zoned) -> String {
    let start = Time::from(now.timestamp());
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    for entry in timeline.iter().filter(|entry| entry.gpus > 0) {
        by_node.entry(&entry.node).or_default().push(entry);
    }
    let horizon = by_node
        .values()
        .flatten()
        .map(|entry| entry.until)
        .chain(
            pool.nodes()
                .iter()
                .flat_map(|node| &node.maintenance)
                .map(|maintenance| maintenance.until),
        )
        .map(|until| until - start)
        .max()
        .unwrap_or_default();
    let cell = CELL_LENGTHS
        .into_iter()
        .find(|cell| cell.0 * CELLS >= horizon.0)
        .unwrap_or(Span::hours(4));

    let mut nodes: Vec<_> = pool
        .nodes()
        .iter()
        .filter(|node| !node.gpus.is_empty())
        .collect();
    nodes.sort_by_key(|node| (node.name.len(), &node.name));
    let (idle, busy): (Vec<_>, Vec<_>) = nodes.into_iter().partition(|node| {
        !by_node.contains_key(&node.name) && trouble(node).is_none() && node.maintenance.is_empty()
    });
    let name_width = busy
        .iter()
        .map(|node| short_name(&node.name).len())
        .max()
        .unwrap_or(0)
        .max("NODE".len());
    let line = |name: &str, free: &str, cells: &str, who: &str| {
        let line = format!(
            "{name:name_width$}  {free:5}  {cells:width$}  {who}",
            width = CELLS as usize
        );
        clip(line.trim_end(), WIDTH)
    };
    let mut lines = Vec::new();
    for node in &busy {
        let entries = by_node.get(&node.name).map_or(&[][..], Vec::as_slice);
        let counts = count_models(
            std::slice::from_ref(node),
            &entries.iter().copied().cloned().collect::<Vec<_>>(),
            start,
        );
        let free = format!(
            "{}/{}",
            counts.iter().map(|count| count.free).sum::<u32>(),
            counts.iter().map(|count| count.total).sum::<u32>()
        );
        let cells: String = (0..CELLS)
            .map(|index| draw_cell(node, entries, start + Span(cell.0 * index), cell))
            .collect();
        let mut who = trouble(node).into_iter().chain(people(
            entries,
            now,
            WIDTH - line("", "", "", ".").len() + 1,
        ));
        lines.push(line(
            &short_name(&node.name),
            &free,
            &cells,
            &who.next().unwrap_or_default(),
        ));
        lines.extend(who.map(|more| line("", "", "", &more)));
    }
    if !busy.is_empty() {
        let scale = format!("{:12}+{}", "now", Span(cell.0 * CELLS / 2));
        lines.insert(0, line("NODE", "FREE", &scale, "WHO"));
        lines.push(format!(
            "Each mark is {cell}: a digit counts the GPUs booked, # is all, . is none."
        ));
        lines.extend(busy.iter().flat_map(|node| draw_maintenance(node, now)));
    }
    if !idle.is_empty() {
        let names = listed(idle.iter().map(|node| short_name(&node.name)));
        lines.push(clip(
            &format!("All free on {}: {names}", count(idle.len() as u64, "node")),
            WIDTH,
        ));
    }
    lines.join("\n")
}

fn draw_maintenance(node: &PoolNode, now: &Zoned) -> impl Iterator<Item = String> {
    node.maintenance.iter().map(|maintenance| {
        wrap(&format!(
            "Maintenance (M): {} from {} until {}{}.",
            short_name(&node.name),
            spoken(maintenance.from, now),
            spoken(maintenance.until, now),
            because(&maintenance.reason)
        ))
    })
}

/// The most GPUs that are booked at any one time in `from..from + length`.
fn draw_cell(node: &PoolNode, entries: &[&TimelineEntry], from: Time, length: Span) -> char {
    if node
        .maintenance
        .iter()
        .any(|maintenance| maintenance.overlaps(from, from + length))
    {
        return 'M';
    }
    let booked_at = |time| {
        entries
            .iter()
            .filter(|entry| (entry.from..entry.until).contains(&time))
            .map(|entry| entry.gpus)
            .sum::<u32>()
    };
    let rises = entries
        .iter()
        .map(|entry| entry.from)
        .filter(|time| (from..from + length).contains(time));
    match rises.chain([from]).map(booked_at).max().unwrap_or(0) {
        0 => '.',
        booked if booked >= node.total_gpus() => '#',
        booked => char::from_digit(booked, 10).unwrap_or('+'),
    }
}

fn trouble(node: &PoolNode) -> Option<String> {
    let missing: u32 = node
        .gpus
        .iter()
        .map(|gpus| gpus.total.saturating_sub(gpus.offered))
        .sum();
    let foreign: u32 = node.gpus.iter().map(|gpus| gpus.foreign).sum();
    let counts = [(missing, "missing"), (foreign, "in other pods")]
        .into_iter()
        .filter(|(gpus, _)| *gpus > 0);
    Some(listed(
        node.unavailable
            .clone()
            .into_iter()
            .chain(counts.map(|(gpus, how)| format!("{gpus} {how}"))),
    ))
    .filter(|text| !text.is_empty())
}

/// A line of who holds the node, as many as fit in `width`, and a line of who is next.
fn people(entries: &[&TimelineEntry], now: &Zoned, width: usize) -> Vec<String> {
    let person = |entry: &TimelineEntry| {
        format!(
            "{} {}",
            clip(&short_user_name(&entry.owner), 10),
            entry.gpus
        )
    };
    let holders: Vec<_> = entries
        .iter()
        .filter(|entry| entry.holds)
        .map(|entry| person(entry))
        .collect();
    let first = |shown: usize| match holders.len() - shown {
        0 => listed(&holders),
        more => format!("{} +{more} more", listed(&holders[..shown])),
    };
    let holding = (1..=holders.len())
        .rev()
        .map(first)
        .find(|text| text.len() <= width);
    let next = entries
        .iter()
        .find(|entry| !entry.holds)
        .map(|next| format!("next {}, {}", person(next), brief(next.from, now)));
    holding.into_iter().chain(next).collect()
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

/// Without its domain, and by its end, where nodes' names differ.
fn short_name(node: &str) -> String {
    let host = node
        .split('.')
        .next()
        .filter(|host| host.parse::<u8>().is_err())
        .unwrap_or(node);
    match host.len().checked_sub(NODE_NAME_WIDTH) {
        Some(excess @ 1..) => format!("~{}", host.get(excess + 1..).unwrap_or(host)),
        _ => host.into(),
    }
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
    use crate::api::Maintenance;
    use crate::policy::tests::{H100, L4, World, ask, at, node};

    fn drawn(world: &World) -> String {
        draw(
            &world.pools[0].0,
            "sandboxes",
            &world.sandboxes,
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
            include_str!("../../README.md").contains(&drawn(&world)),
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

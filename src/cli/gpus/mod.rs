mod nodes;

use jiff::Zoned;
use kube::ResourceExt;

use super::clock::spoken;
use super::output::{self, Output, header, table};
use super::target::Target;
use crate::api::{GpuRequest, ModelCount, NODES_EXCLUSIVE, READY, SandboxPool, SandboxSpec, Time};
use crate::error::Result;
use crate::model::Sandbox;
use crate::policy::forecast::Forecast;
use crate::policy::pool::count_models;
use crate::policy::terms;
use crate::text::{listed, printable};
use nodes::{draw_maintenance, draw_nodes};

const WIDTH: usize = 80;
const SIZES: [u32; 4] = [1, 2, 4, 8];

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

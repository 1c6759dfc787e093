//! The drawing of each node's bookings over time.

use std::collections::BTreeMap;

use jiff::Zoned;

use super::{WIDTH, brief, clip, wrap};
use crate::api::{PoolNode, SandboxPool, Span, Time, TimelineEntry};
use crate::client::names::short_user_name;
use crate::model::wording::{because, spoken};
use crate::policy::pool::count_models;
use crate::text::{count, listed};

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

pub fn draw_nodes(
    pool: &SandboxPool,
    timeline: &[TimelineEntry],
    from: Option<Time>,
    now: &Zoned,
) -> String {
    let start = from.unwrap_or(now.timestamp().into());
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
            now.timestamp().into(),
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
        let scale = format!(
            "{:12}+{}",
            from.map_or("now".into(), |from| brief(from, now)),
            Span(cell.0 * CELLS / 2)
        );
        lines.insert(0, line("NODE", "FREE", &scale, "WHO"));
        lines.push(format!(
            "Each mark is {cell}: a digit counts the GPUs booked, # is all, . is none."
        ));
        lines.extend(busy.iter().flat_map(|node| draw_closures(node, now)));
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

pub fn draw_closures(node: &PoolNode, now: &Zoned) -> impl Iterator<Item = String> {
    let quarantine = node.quarantine_reason.iter().map(|reason| {
        wrap(&format!(
            "Quarantine: {}{}.",
            short_name(&node.name),
            because(reason)
        ))
    });
    quarantine.chain(node.maintenance.iter().map(|maintenance| {
        wrap(&format!(
            "Maintenance (M): {} from {} until {}{}.",
            short_name(&node.name),
            spoken(maintenance.from, now),
            spoken(maintenance.until, now),
            because(&maintenance.reason)
        ))
    }))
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

//! Usage for people.

use crate::api::Span;
use crate::cli::clock;
use crate::cli::output::{header, table};
use crate::policy::usage::{Figures, Grouping, Question, Summary};

const BAR_WIDTH: f64 = 12.0;
const LEGEND: &str =
    "█ busy  ░ idle  · not known. POOL is the share of all the GPU-hours that there were.";

pub fn period(question: &Question) -> String {
    let [start, end] = [question.period.start, question.period.end].map(clock::with_zone);
    format!("from {start} to {end}")
}

pub fn draw(question: &Question, Summary { mut groups, total }: Summary) -> String {
    if !question.by.contains(&Grouping::Day) {
        groups.sort_by(|a, b| b.figures.gpu_hours.total_cmp(&a.figures.gpu_hours));
    }
    let most = groups
        .iter()
        .map(|group| group.figures.gpu_hours)
        .fold(0.0, f64::max);
    let mut titles: Vec<_> = question
        .by
        .iter()
        .map(|by| by.name().to_uppercase())
        .collect();
    titles.extend(header(&[
        "LEASES",
        "GPU-HOURS",
        "",
        "POOL",
        "IDLE",
        "MEAN WAIT",
        "WORST",
        "GAVE UP",
    ]));
    let mut rows = vec![titles];
    for group in &groups {
        let key = group
            .key
            .iter()
            .map(|value| if value.is_empty() { "-" } else { value }.into());
        rows.push(
            key.chain(cells(&group.figures, bar(&group.figures, most)))
                .collect(),
        );
    }
    let mut last = vec![String::new(); question.by.len()];
    last[0] = "all".into();
    last.extend(cells(&total, String::new()));
    rows.push(last);
    format!("Usage {}\n\n{}\n\n{LEGEND}", period(question), table(rows))
}

fn cells(figures: &Figures, bar: String) -> [String; 8] {
    let percent =
        |share: Option<f64>| share.map_or("-".into(), |share| format!("{:.0}%", share * 100.0));
    let wait = |seconds: Option<i64>| {
        seconds.map_or("-".into(), |seconds| Span(seconds).rounded().to_string())
    };
    let is_any_known = figures.busy_gpu_hours + figures.idle_gpu_hours > 0.0;
    [
        figures.leases.to_string(),
        format!("{:.1}", figures.gpu_hours),
        bar,
        percent(figures.pool_share),
        percent(figures.idle_share.filter(|_| is_any_known)),
        wait(figures.mean_wait_seconds),
        wait(figures.longest_wait_seconds),
        figures.gave_up.to_string(),
    ]
}

/// As long as its GPU-hours are beside the `most` of any line.
fn bar(figures: &Figures, most: f64) -> String {
    let length = |hours: f64| (hours / most * BAR_WIDTH).round() as usize;
    let busy = length(figures.busy_gpu_hours);
    let known = length(figures.busy_gpu_hours + figures.idle_gpu_hours);
    let all = length(figures.gpu_hours);
    "█".repeat(busy)
        + &"░".repeat(known.saturating_sub(busy))
        + &"·".repeat(all.saturating_sub(known))
}

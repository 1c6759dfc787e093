//! Who has held GPUs, as charts and as a spreadsheet.

use axum::extract::Query;
use axum::response::IntoResponse;
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use jiff::ToSpan;
use serde::Deserialize;
use serde_json::{Value, json};

use super::clock;
use super::reply::Problem;
use super::visit::{Page, Visit};
use crate::api::{Span, Time};
use crate::client::spreadsheet;
use crate::client::usage::history;
use crate::policy::usage::{Figures, Group, Grouping, Question, summarise};

const PERIODS: [i64; 3] = [7, 30, 90];

#[derive(Deserialize)]
pub struct Period {
    days: Option<i64>,
    by: Option<String>,
}

impl Period {
    fn days(&self) -> i64 {
        self.days.unwrap_or(30).clamp(1, 400)
    }

    /// In whole days of the visitor's, with today.
    fn question(&self, by: Grouping) -> Question {
        // Past this second, so that a lease that has only just ended is in.
        let now = Time::now() + Span(1);
        let first_day = clock::zoned(now).saturating_sub((self.days() - 1).days());
        Question {
            period: first_day
                .start_of_day()
                .unwrap_or(first_day)
                .timestamp()
                .into()..now,
            by: vec![by],
            zone: clock::zone(),
        }
    }
}

pub async fn page(visit: Visit, Query(period): Query<Period>) -> Page {
    let by_day = period.question(Grouping::Day);
    let history = history(&visit.for_changing(), by_day.period.start).await?;
    let ranked = |by| {
        let mut groups = summarise(&history, &period.question(by)).groups;
        groups.sort_by(|one, other| other.figures.gpu_hours.total_cmp(&one.figures.gpu_hours));
        chart(&groups)
    };
    let days = summarise(&history, &by_day);
    let first_day = clock::zoned(by_day.period.start).date();
    let mut by_date = chart(&days.groups);
    for (row, group) in by_date.iter_mut().zip(&days.groups) {
        let date = group.key[0].parse().unwrap_or(first_day);
        row["position"] = json!((date - first_day).get_days());
    }
    let values = json!({
        "days": period.days(),
        "periods": PERIODS,
        "first_day": first_day.strftime("%-d %b").to_string(),
        "total": figures(&days.total),
        "by_day": by_date,
        "most_hours": largest(&days.groups, |figures| figures.gpu_hours).round(),
        "longest_wait": Span(largest(&days.groups, wait) as i64).rounded(),
        "rankings": [
            {"by": "user", "title": "Person", "rows": ranked(Grouping::User)},
            {"by": "model", "title": "Model", "rows": ranked(Grouping::Model)},
        ],
        "notes": visit.notes.take(),
    });
    visit.page("usage", values)
}

fn wait(figures: &Figures) -> f64 {
    figures.mean_wait_seconds.unwrap_or(0) as f64
}

fn largest(groups: &[Group], figure: fn(&Figures) -> f64) -> f64 {
    groups
        .iter()
        .map(|group| figure(&group.figures))
        .fold(0.0, f64::max)
}

fn figures(figures: &Figures) -> Value {
    let share =
        |share: Option<f64>| share.map_or("–".into(), |share| format!("{:.0}%", share * 100.0));
    json!({
        "leases": figures.leases,
        "hours": format!("{:.1}", figures.gpu_hours),
        "idle_share": share(figures.idle_share),
        "pool_share": share(figures.pool_share),
        "wait": figures.mean_wait_seconds.map_or("–".into(), |seconds| Span(seconds).rounded().to_string()),
    })
}

/// Each with its bars, in percent of the longest.
fn chart(groups: &[Group]) -> Vec<Value> {
    let percent = |value: f64, of: f64| {
        if of > 0.0 {
            (value / of * 1e4).round() / 100.0
        } else {
            0.0
        }
    };
    let most_hours = largest(groups, |figures| figures.gpu_hours);
    let longest_wait = largest(groups, wait);
    let row = |Group {
                   key,
                   figures: group,
               }: &Group| {
        let mut row = figures(group);
        row["name"] = json!(if key[0].is_empty() {
            "no GPUs"
        } else {
            &key[0]
        });
        row["bars"] = json!({
            "busy": percent(group.busy_gpu_hours, most_hours),
            "idle": percent(group.idle_gpu_hours, most_hours),
            "unknown": percent(group.unknown_gpu_hours, most_hours),
            "wait": percent(wait(group), longest_wait),
        });
        row
    };
    groups.iter().map(row).collect()
}

pub async fn spreadsheet(
    visit: Visit,
    Query(period): Query<Period>,
) -> Result<impl IntoResponse, Problem> {
    let by = Grouping::ALL
        .into_iter()
        .find(|by| period.by.as_deref() == Some(by.name()));
    let by = by.unwrap_or(Grouping::User);
    let question = period.question(by);
    let history = history(&visit.for_changing(), question.period.start).await?;
    let headers = [
        (CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()),
        (
            CONTENT_DISPOSITION,
            format!(
                "attachment; filename=\"glovebox-usage-by-{}.csv\"",
                by.name()
            ),
        ),
    ];
    Ok((
        headers,
        spreadsheet::summary(&question, &summarise(&history, &question))?,
    ))
}

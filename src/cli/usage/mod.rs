mod period;
mod table;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::clock;
use super::output::yaml;
use super::target::Target;
use super::terminal::{note, print, print_line};
use crate::api::{Span, Time};
use crate::client::spreadsheet;
use crate::client::usage::history;
use crate::error::{Context, Error, Result};
use crate::policy::usage::{Group, Grouping, Question, Summary, summarise};
use crate::simulation::trace;

/// Show who has held GPUs, how much of that was idle, and how long they waited
///
/// Leases that still run are counted so far, and those that cross an edge of the period are split there.
#[derive(clap::Args)]
pub struct Args {
    /// The start: a month (2027-01), a day (2027-01-04), a time (2027-01-04 09:00) or how long ago (7d), in your time zone
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = period::start)]
    since: Time,
    /// The end, written likewise; a month or a day is counted whole [default: now]
    #[arg(long, value_name = "TIME", value_parser = period::end)]
    until: Option<Time>,
    /// What each line is about; several may be given, as in user,model
    #[arg(
        long,
        value_name = "WHAT",
        default_value = "user",
        value_delimiter = ',',
        ignore_case = true,
        value_parser = grouping()
    )]
    by: Vec<Grouping>,
    /// Print the requests that were made in the period, as a trace for `glovebox simulate -`
    #[arg(long, conflicts_with_all = ["by", "output"])]
    trace: bool,
    /// Print the result for a program or a spreadsheet to read
    #[arg(long, short, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Csv,
    Json,
    Yaml,
}

fn grouping() -> impl TypedValueParser<Value = Grouping> {
    PossibleValuesParser::new(Grouping::ALL.map(Grouping::name)).try_map(|name| {
        let is_named = |grouping: &Grouping| grouping.name().eq_ignore_ascii_case(&name);
        Grouping::ALL
            .into_iter()
            .find(is_named)
            .ok_or("no such grouping")
    })
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    // Past this second, so that a lease that has only just ended is in.
    let now = Time::now() + Span(1);
    let period = args.since..args.until.map_or(now, |until| until.min(now));
    if period.is_empty() {
        let [start, end] = [period.start, period.end].map(clock::with_zone);
        return Err(Error::new(format!(
            "the period would start at {start} and end at {end}"
        ))
        .hint("give a --since that is before --until, and in the past"));
    }
    let connection = target.connect().await?;
    let history = history(&connection, period.start).await?;
    if args.trace {
        let requests = trace::of_history(&history.rows, &period);
        print(spreadsheet::trace(&requests)?);
        return Ok(());
    }
    let mut by = Vec::new();
    for grouping in args.by {
        if !by.contains(&grouping) {
            by.push(grouping);
        }
    }
    let question = Question {
        period,
        by,
        zone: TimeZone::system(),
    };
    let summary = summarise(&history, &question);
    match args.output {
        Some(Format::Csv) => print(spreadsheet::summary(&question, &summary)?),
        Some(Format::Json) => {
            let text = serde_json::to_string_pretty(&document(&question, &summary));
            print_line(text.context("cannot write JSON")?);
        }
        Some(Format::Yaml) => print(yaml(&document(&question, &summary))?),
        None if summary.groups.is_empty() => note(format!("no lease {}", table::period(&question))),
        None => print_line(table::draw(&question, summary)),
    }
    Ok(())
}

fn document(question: &Question, summary: &Summary) -> Value {
    let line = |group: &Group| {
        let mut line = json!(group.figures);
        for (grouping, value) in question.by.iter().zip(&group.key) {
            line[grouping.name()] = json!(value);
        }
        line
    };
    json!({
        "since": question.period.start,
        "until": question.period.end,
        "items": summary.groups.iter().map(line).collect::<Vec<_>>(),
        "total": summary.total,
    })
}

//! Slurm's history as a trace, from what `sacct --parsable2` prints.
//!
//! That has a header, bars between its cells and no quoting. A job's steps follow it, as lines of their own.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::trace::{LARGEST, Row, Trace, TraceError};
use crate::plan::Seconds;

pub const COMMAND: &str = "sacct --allusers --allocations --parsable2 --starttime now-30days --format JobID,User,Account,Submit,Eligible,Start,End,Timelimit,ReqTRES,AllocTRES";

const IDS: [&str; 2] = ["JobID", "JobIDRaw"];
const RESOURCES: [&str; 2] = ["AllocTRES", "ReqTRES"];
const LIMITS: [&str; 2] = ["Timelimit", "TimelimitRaw"];
const RUN_TIMES: [&str; 3] = ["Elapsed", "ElapsedRaw", "End"];
/// What stands for a time that has not come, or a limit that is not a length.
const NO_VALUE: [&str; 6] = [
    "",
    "Unknown",
    "None",
    "UNLIMITED",
    "Partition_Limit",
    "INVALID",
];
/// More than any cluster has, and it bounds the requests that one line can become.
const MOST_NODES: i64 = 10_000;
/// In one job's name.
const MOST_BARS: usize = 100;

struct Job<'a> {
    header: &'a [&'a str],
    cells: Vec<&'a str>,
    line: u64,
}

/// `None` if `text` is not such an export.
pub fn parse(text: &str) -> Option<Result<Trace, TraceError>> {
    let mut lines = (1..).zip(text.lines());
    let is_header =
        |line: &str| line.contains('|') && line.split('|').any(|name| IDS.contains(&name.trim()));
    let (_, first) = lines.find(|(_, line)| is_header(line))?;
    let header: Vec<_> = first.split('|').map(str::trim).collect();
    Some(read(
        &header,
        lines.filter(|(_, line)| *line != first && !line.trim().is_empty()),
    ))
}

fn read<'a>(
    header: &[&str],
    lines: impl Iterator<Item = (u64, &'a str)>,
) -> Result<Trace, TraceError> {
    for needed in [&["Submit"][..], &LIMITS, &RESOURCES, &RUN_TIMES] {
        if !needed.iter().any(|name| header.contains(name)) {
            return Err(TraceError::SacctLacks(needed[0]));
        }
    }
    let mut trace = Trace::default();
    for (line, text) in lines {
        let job = Job::split(header, text, line)?;
        if !job.first_of(&IDS).contains('.') {
            job.add_to(&mut trace)?;
        }
    }
    let origin = trace
        .rows
        .iter()
        .map(|row| row.submit)
        .min()
        .ok_or(TraceError::NoGpuJobs)?;
    for row in &mut trace.rows {
        row.submit -= origin;
        row.not_before = row.not_before.map(|time| time - origin);
    }
    Ok(trace)
}

impl<'a> Job<'a> {
    /// A bar in a job's name or command line is printed as it is. Of the ways to share the cells that are too many
    /// between those two, the right one leaves a time under Submit.
    fn split(header: &'a [&'a str], text: &'a str, line: u64) -> Result<Self, TraceError> {
        let all: Vec<_> = text.split('|').map(str::trim).collect();
        let excess = all
            .len()
            .checked_sub(header.len())
            .ok_or(TraceError::SacctCells(line))?;
        let share = |in_name: usize| {
            let mut rest = all.iter().copied();
            let cells = header.iter().map(|&column| match column {
                "JobName" => rest.nth(in_name),
                "SubmitLine" => rest.nth(excess - in_name),
                _ => rest.next(),
            });
            let job = Self {
                header,
                cells: cells.collect::<Option<_>>()?,
                line,
            };
            let is_in_line = excess == 0 || job.cell("Submit").and_then(moment).is_some();
            (is_in_line && rest.next().is_none()).then_some(job)
        };
        (0..=excess.min(MOST_BARS))
            .find_map(share)
            .ok_or(TraceError::SacctCells(line))
    }

    fn cell(&self, column: &str) -> Option<&'a str> {
        Some(self.cells[self.header.iter().position(|&name| name == column)?])
    }

    fn first_of(&self, columns: &[&str]) -> &'a str {
        columns
            .iter()
            .filter_map(|column| self.cell(column))
            .find(|cell| !cell.is_empty())
            .unwrap_or_default()
    }

    fn value(
        &self,
        column: &'static str,
        read: impl Fn(&str) -> Option<i64>,
    ) -> Result<Option<i64>, TraceError> {
        let Some(text) = self.cell(column).filter(|text| !NO_VALUE.contains(text)) else {
            return Ok(None);
        };
        let value = read(text).filter(|value| (0..LARGEST).contains(value));
        value.map(Some).ok_or_else(|| TraceError::SacctValue {
            line: self.line,
            column,
            value: text.into(),
        })
    }

    fn add_to(&self, trace: &mut Trace) -> Result<(), TraceError> {
        let start = self.value("Start", moment)?;
        let has_started = match self.cell("AllocTRES") {
            Some(allocated) => !allocated.is_empty(),
            None => start.is_some() || self.cell("Start").is_none(),
        };
        let resources = self.first_of(&RESOURCES);
        let gpus = gpus(resources);
        if !has_started {
            trace.never_started += 1;
            return Ok(());
        } else if gpus == 0 {
            trace.without_gpus += 1;
            return Ok(());
        }
        let submit = self
            .value("Submit", moment)?
            .ok_or(TraceError::SacctValue {
                line: self.line,
                column: "Submit",
                value: String::new(),
            })?;
        let end = self.value("End", moment)?;
        let elapsed = self
            .value("Elapsed", length)?
            .or(self.value("ElapsedRaw", number)?);
        let elapsed = elapsed.or(start.zip(end).map(|(start, end)| (end - start).max(0)));
        let minutes = self.value("TimelimitRaw", number)?;
        let limit = self
            .value("Timelimit", length)?
            .or(minutes.map(|minutes| minutes * 60));
        let lease = limit.or(elapsed).unwrap_or_default().max(1);
        let still_runs =
            self.cell("State") == Some("RUNNING") || self.cell("End").is_some() && end.is_none();
        let text = |column| {
            self.cell(column)
                .filter(|text| !text.is_empty())
                .map(String::from)
        };
        let job = Row {
            id: self.first_of(&IDS).into(),
            submit,
            gpus,
            lease,
            used: elapsed.filter(|_| !still_runs).unwrap_or(lease),
            user: text("User"),
            namespace: text("Account"),
            model: self.cell("ReqTRES").and_then(model),
            not_before: self
                .value("Eligible", moment)?
                .filter(|&eligible| eligible > submit),
        };
        let nodes = amounts(resources)
            .find(|(name, _)| *name == "node")
            .map_or(1, |(_, nodes)| nodes);
        let nodes = nodes.clamp(1, gpus.min(MOST_NODES));
        trace.split += u32::from(nodes > 1);
        trace.rows.extend((0..nodes).map(|part| Row {
            id: if nodes > 1 {
                format!("{}/{}", job.id, part + 1)
            } else {
                job.id.clone()
            },
            gpus: (gpus + part) / nodes,
            ..job.clone()
        }));
        Ok(())
    }
}

/// Of such as `cpu=4,gres/gpu:h100=2,gres/gpu=2,node=1`.
fn amounts(resources: &str) -> impl Iterator<Item = (&str, i64)> {
    resources.split(',').filter_map(|resource| {
        let (name, amount) = resource.split_once('=')?;
        Some((name, amount.parse::<u32>().ok()?.into()))
    })
}

/// A cluster may count all GPUs, or each type, or both.
fn gpus(resources: &str) -> i64 {
    let of_types = amounts(resources).filter(|(name, _)| name.starts_with("gres/gpu:"));
    let all = amounts(resources).find(|(name, _)| *name == "gres/gpu");
    all.map_or_else(|| of_types.map(|(_, gpus)| gpus).sum(), |(_, gpus)| gpus)
}

fn model(requested: &str) -> Option<String> {
    amounts(requested)
        .find_map(|(name, _)| name.strip_prefix("gres/gpu:"))
        .map(Into::into)
}

fn number(text: &str) -> Option<i64> {
    text.parse().ok()
}

/// With no zone, or in seconds where `SLURM_TIME_FORMAT` is `%s`.
fn moment(text: &str) -> Option<Seconds> {
    number(text).or_else(|| {
        Some(
            TimeZone::UTC
                .to_timestamp(text.parse::<DateTime>().ok()?)
                .ok()?
                .as_second(),
        )
    })
}

/// `[DAYS-][HOURS:]MINUTES:SECONDS`.
fn length(text: &str) -> Option<Seconds> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let parts: Vec<u32> = [days]
        .into_iter()
        .chain(clock.split(':'))
        .map(|part| part.parse().ok())
        .collect::<Option<_>>()?;
    let [days, hours, minutes, seconds] = match parts[..] {
        [days, minutes, seconds] => [days, 0, minutes, seconds],
        [days, hours, minutes, seconds] => [days, hours, minutes, seconds],
        _ => return None,
    }
    .map(i64::from);
    Some(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
}

#[cfg(test)]
mod tests {
    use super::super::trace::read;
    use super::*;

    /// In the forms that Slurm 22.05 was seen to print.
    const EXPORT: &str = "\
JobID|JobName|User|Account|Submit|Eligible|Start|End|SubmitLine|Timelimit|ReqTRES|AllocTRES
2|a|b|ann|ml|2027-01-04T09:00:00|2027-01-04T09:00:00|2027-01-04T09:05:00|2027-01-04T09:35:00|sbatch -J a|b|1-12:00:00|cpu=1,gres/gpu:h100=2,gres/gpu=2,node=1|cpu=1,gres/gpu:h100=2,gres/gpu=2,node=1
2.batch|batch||ml|2027-01-04T09:05:00|2027-01-04T09:05:00|2027-01-04T09:05:00|2027-01-04T09:35:00||||cpu=1,gres/gpu:h100=2,gres/gpu=2,node=1
3|cpu|ann|ml|2027-01-04T08:00:00|2027-01-04T08:00:00|2027-01-04T08:00:00|2027-01-04T08:01:00|srun|00:10:00|cpu=1,node=1|cpu=1,node=1
6_0|two|bo|ml|2027-01-04T09:01:00|2027-01-04T10:00:00|2027-01-04T10:00:00|2027-01-04T10:00:30|srun|UNLIMITED|gres/gpu=7,node=2|gres/gpu:h100=7,gres/gpu=7,node=2
12|runs|bo|ml|2027-01-04T09:02:00|2027-01-04T09:02:00|2027-01-04T09:02:00|Unknown|srun|00:10:00|gres/gpu=1,node=1|gres/gpu=1,node=1
13|cancelled|bo|ml|2027-01-04T09:03:00|2027-01-04T09:03:00|None|2027-01-04T09:04:00|srun|00:10:00|gres/gpu=8,node=2|
15_[0-5%2]|waits|bo|ml|2027-01-04T09:03:00|Unknown|Unknown|Unknown|srun|Partition_Limit|gres/gpu=8,node=2|
";

    #[test]
    fn each_job_that_had_gpus_is_a_request_for_each_of_its_nodes() {
        let ours = "id,submit,gpus,lease,used,user,namespace,model,not_before
            2,0,2,129600,1800,ann,ml,h100,
            6_0/1,60,3,30,30,bo,ml,,3600
            6_0/2,60,4,30,30,bo,ml,,3600
            12,120,1,600,600,bo,ml,,";
        let expected = Trace {
            without_gpus: 1,
            never_started: 2,
            split: 1,
            ..read(ours).unwrap()
        };
        assert_eq!(read(EXPORT).as_ref(), Ok(&expected));
        assert_eq!(
            read(&EXPORT.replace('\n', "|\r\n")),
            Ok(expected),
            "--parsable, saved on Windows"
        );
    }

    #[test]
    fn raw_limits_are_minutes_and_raw_run_times_are_seconds() {
        let export = "JobIDRaw|Submit|ElapsedRaw|TimelimitRaw|AllocTRES\n7|1799053200|90|10|gres/gpu:a100=4\n";
        assert_eq!(
            read(export),
            read("id,submit,gpus,lease,used\n7,0,4,600,90")
        );
    }

    #[test]
    fn an_export_that_cannot_be_used_says_why() {
        let usual = "JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n1|a|main|ml|2|COMPLETED|0:0\n";
        assert_eq!(read(usual), Err(TraceError::SacctLacks("Submit")));
        assert_eq!(
            read(&EXPORT.replace("gres/gpu", "gres/fpga")),
            Err(TraceError::NoGpuJobs)
        );
        assert_eq!(
            read(&EXPORT.replace("|cpu|", "|c\npu|")),
            Err(TraceError::SacctCells(4))
        );
        let relative = read(&EXPORT.replace("2027-01-04T09:02:00", "Ystday 09:02"));
        assert!(
            relative
                .unwrap_err()
                .to_string()
                .contains("SLURM_TIME_FORMAT")
        );
    }
}

//! A trace of requests: read as scripts and spreadsheets write one, or taken from a pool's history.

use std::ops::Range;

use csv::{ReaderBuilder, StringRecord, Trim};

use crate::api::Time;
use crate::model::UsageRow;
use crate::plan::Seconds;

const REQUIRED: [&str; 4] = ["id", "submit", "gpus", "lease"];
/// Beyond any real time or count, and far from overflowing a sum.
pub(super) const LARGEST: i64 = 100_000_000_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub id: String,
    pub submit: Seconds,
    pub gpus: i64,
    pub lease: Seconds,
    pub used: Seconds,
    pub user: Option<String>,
    pub namespace: Option<String>,
    /// `None`: any would do.
    pub model: Option<String>,
    /// The start that it was booked for.
    pub not_before: Option<Seconds>,
}

impl Row {
    /// From when it waits.
    pub fn eligible(&self) -> Seconds {
        self.submit.max(self.not_before.unwrap_or_default())
    }
}

/// The requests of a file, and how many of Slurm's jobs did not become one request each.
#[derive(Debug, Default, PartialEq)]
pub struct Trace {
    pub rows: Vec<Row>,
    pub without_gpus: u32,
    pub never_started: u32,
    /// Those on several nodes, which have become a request for each.
    pub split: u32,
}

/// The requests that were made in `period`, with times from its start. One that still runs, or that gave up
/// waiting, is taken to use all of its lease.
pub fn of_history(rows: &[UsageRow], period: &Range<Time>) -> Vec<Row> {
    let request = |row: &UsageRow| {
        let has_ended = !row.reason.is_empty();
        let started_at = row.started_at.or(row.granted_at).filter(|_| has_ended);
        let lease = row.duration.0.max(1);
        Row {
            id: format!("{}/{} {}", row.namespace, row.name, row.id),
            submit: (row.asked_at - period.start).0,
            gpus: row.gpus.into(),
            lease,
            used: started_at.map_or(lease, |start| (row.ended_at - start).0.clamp(0, lease)),
            user: Some(row.owner.clone()),
            namespace: Some(row.namespace.clone()),
            model: row.is_model_named.then(|| row.model.clone()),
            not_before: row.not_before.map(|time| (time - period.start).0.max(0)),
        }
    };
    let in_period = rows.iter().filter(|row| period.contains(&row.asked_at));
    let mut requests: Vec<_> = in_period.map(request).collect();
    requests.sort_by_key(|request| request.submit);
    requests
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TraceError {
    #[error("no line names the columns id, submit, gpus and lease")]
    NoHeader,
    #[error("the column {0} is named twice")]
    Repeated(&'static str),
    #[error(
        "line {line}: {column} is {value:?}, not a whole number of up to 11 digits and at least {least}, written without separators"
    )]
    Number {
        line: u64,
        column: &'static str,
        value: String,
        least: i64,
    },
    #[error("line {0} has more cells than the header has columns")]
    TooManyCells(u64),
    #[error("line {0} looks like a spreadsheet's total; remove it, or give it another id")]
    Total(u64),
    #[error("line {0} opens a quote that it does not close, which would hide the rows after it")]
    OpenQuote(u64),
    #[error("it has no requests")]
    Empty,
    #[error("it is from sacct, and lacks the column {0}")]
    SacctLacks(&'static str),
    #[error(
        "line {0} does not have a cell for each column; a job's text may hold a bar or a line break"
    )]
    SacctCells(u64),
    #[error(
        "line {line}: {column} is {value:?}, which is not sacct's usual form; unset SLURM_TIME_FORMAT if it is set"
    )]
    SacctValue {
        line: u64,
        column: &'static str,
        value: String,
    },
    #[error(
        "it has no job that ran with GPUs; Slurm counts those only if AccountingStorageTRES names gres/gpu"
    )]
    NoGpuJobs,
}

impl TraceError {
    pub fn is_of_sacct(&self) -> bool {
        matches!(
            self,
            Self::SacctLacks(_) | Self::SacctCells(_) | Self::SacctValue { .. } | Self::NoGpuJobs
        )
    }
}

/// Our own columns, or else Slurm's.
pub fn read(text: &str) -> Result<Trace, TraceError> {
    match parse(text) {
        Err(TraceError::NoHeader) => super::sacct::parse(text).unwrap_or(Err(TraceError::NoHeader)),
        rows => Ok(Trace {
            rows: rows?,
            ..Trace::default()
        }),
    }
}

/// The header may come after a title, and the delimiter is whichever makes it a header.
pub fn parse(text: &str) -> Result<Vec<Row>, TraceError> {
    for delimiter in *b",;\t|" {
        let mut builder = ReaderBuilder::new();
        let reader = builder
            .delimiter(delimiter)
            .has_headers(false)
            .flexible(true)
            .trim(Trim::All)
            .from_reader(text.as_bytes());
        let mut records = reader.into_records().flatten();
        if let Some(header) = records.find(is_header) {
            if let Some(name) = REQUIRED
                .into_iter()
                .chain(["used", "user", "namespace", "not_before"])
                .find(|name| columns(&header, name).count() > 1)
            {
                return Err(TraceError::Repeated(name));
            }
            let has_data = |record: &StringRecord| {
                !is_header(record) && record.iter().any(|cell| !cell.is_empty())
            };
            let read = |record: StringRecord| {
                let line = line_of(&record, text);
                if hides_a_row(&record, delimiter.into()) {
                    Err(TraceError::OpenQuote(line))
                } else {
                    row(&header, &record, line)
                }
            };
            let rows: Vec<_> = records
                .filter(has_data)
                .map(read)
                .collect::<Result<_, _>>()?;
            return if rows.is_empty() {
                Err(TraceError::Empty)
            } else {
                Ok(rows)
            };
        }
    }
    Err(TraceError::NoHeader)
}

fn is_header(record: &StringRecord) -> bool {
    REQUIRED
        .iter()
        .all(|name| columns(record, name).next().is_some())
}

fn columns(header: &StringRecord, name: &str) -> impl Iterator<Item = usize> {
    header
        .iter()
        .enumerate()
        .filter(move |(_, cell)| cell.eq_ignore_ascii_case(name))
        .map(|(index, _)| index)
}

/// The reader counts a record from the blank lines before it.
fn line_of(record: &StringRecord, text: &str) -> u64 {
    let blanks = |from| {
        text.as_bytes()
            .iter()
            .skip(from)
            .take_while(|&&byte| byte == b'\n')
            .count() as u64
    };
    record.position().map_or(0, |position| {
        position.line() + blanks(position.byte() as usize)
    })
}

/// A note may have several lines, but none with as many numbers as a request.
fn hides_a_row(record: &StringRecord, delimiter: char) -> bool {
    let is_a_row = |line: &str| {
        line.split(delimiter)
            .filter_map(|cell| whole_number(cell.trim()))
            .count()
            >= 3
    };
    record.iter().any(|cell| cell.lines().skip(1).any(is_a_row))
}

fn row(header: &StringRecord, record: &StringRecord, line: u64) -> Result<Row, TraceError> {
    if record
        .iter()
        .skip(header.len())
        .any(|cell| !cell.is_empty())
    {
        return Err(TraceError::TooManyCells(line));
    }
    let cell = |name| {
        columns(header, name)
            .next()
            .and_then(|index| record.get(index))
            .unwrap_or_default()
    };
    if ["total", "totals", "grand total", "sum"]
        .contains(&cell("id").trim_end_matches(':').to_lowercase().as_str())
    {
        return Err(TraceError::Total(line));
    }
    let number = |column, least| {
        let value = cell(column);
        whole_number(value)
            .filter(|number| (least..LARGEST).contains(number))
            .ok_or_else(|| TraceError::Number {
                line,
                column,
                value: value.into(),
                least,
            })
    };
    let submit = number("submit", 0)?;
    let gpus = number("gpus", 0)?;
    let lease = number("lease", 1)?;
    let used = if cell("used").is_empty() {
        lease
    } else {
        number("used", 0)?
    };
    let text = |column| Some(cell(column).to_owned()).filter(|text| !text.is_empty());
    let not_before = text("not_before")
        .map(|_| number("not_before", 0))
        .transpose()?;
    Ok(Row {
        id: cell("id").into(),
        submit,
        gpus,
        lease,
        used,
        user: text("user"),
        namespace: text("namespace"),
        model: text("model"),
        not_before,
    })
}

/// Takes a spreadsheet's `3600.00` and `2.9820E+04` too. `3.000` could be three or three thousand, so it is refused.
fn whole_number(text: &str) -> Option<i64> {
    if text.contains(['e', 'E']) {
        let number: f64 = text.replace(',', ".").parse().ok()?;
        return (number.fract() == 0.0).then_some(number as i64);
    }
    match text.split_once(['.', ',']) {
        Some((whole, "0" | "00")) => whole.parse().ok(),
        _ => text.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spreadsheets_export_reads_as_the_clean_file() {
        let clean = parse("id,submit,gpus,lease,used\na,0,8,3600,60\nb,5,1,7200,7200\n").unwrap();
        assert_eq!(
            clean[0],
            Row {
                id: "a".into(),
                submit: 0,
                gpus: 8,
                lease: 3600,
                used: 60,
                user: None,
                namespace: None,
                model: None,
                not_before: None
            }
        );
        let exported = "Requests;;;\n\nGPUs;ID; Submit ;Lease;Used;Note\n8;\"a\";0;3600,00;60;x\n;;;;;\n1;b;5;7200.0;;\n";
        assert_eq!(parse(exported).unwrap(), clean);
        let scientific =
            "id;submit;gpus;lease;used\na;0,00E+00;8;3.6000E+03;6e1\nb;5;1;7,2E+03;7200\n";
        assert_eq!(parse(scientific).unwrap(), clean);
    }

    #[test]
    fn what_could_be_misread_is_refused_with_its_line() {
        let error = |row: &str| {
            parse(&format!("id,submit,gpus,lease\n{row}"))
                .unwrap_err()
                .to_string()
        };
        assert!(error("a,0,1,3.000").starts_with("line 2: lease is \"3.000\""));
        assert!(error("a,0,1,1.5E+00").starts_with("line 2: lease is \"1.5E+00\""));
        assert!(error("a,-1,1,60").starts_with("line 2: submit is \"-1\""));
        assert!(error("a,0,1").starts_with("line 2: lease is \"\""));
        assert!(error("a,0,1,3,600").starts_with("line 2 has more cells"));
        assert!(error("Total,0,1,60").starts_with("line 2 looks like"));
        assert!(error("a,0,1,60\n\n\nb,0,1,\"60\nc,0,1,60").starts_with("line 5 opens a quote"));
        assert_eq!(error(""), "it has no requests");
        assert_eq!(parse("a,0,1,60"), Err(TraceError::NoHeader));
    }
}

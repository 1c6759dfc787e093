//! CSV that is safe to open in a spreadsheet, which would run a user's name as a formula if it looked like one.

use crate::error::{Context, Result};
use crate::policy::usage::{Question, Summary};
use crate::simulation::trace::Row;
use crate::text::printable;

const FORMULA_SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// A spreadsheet that splits at semicolons starts a cell after each of those too.
fn text(value: &str) -> String {
    let defused = |part: &str| {
        let is_a_formula = part
            .trim_start_matches([' ', '"'])
            .starts_with(FORMULA_SIGNS);
        format!("{}{part}", if is_a_formula { "'" } else { "" })
    };
    printable(value)
        .split(';')
        .map(defused)
        .collect::<Vec<_>>()
        .join(";")
}

fn optional(number: Option<impl ToString>) -> String {
    number.map(|number| number.to_string()).unwrap_or_default()
}

fn write(header: &[&str], lines: impl Iterator<Item = Vec<String>>) -> Result<Vec<u8>> {
    let failed = "cannot write CSV";
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(header).context(failed)?;
    for line in lines {
        writer.write_record(line).context(failed)?;
    }
    writer.into_inner().context(failed)
}

/// With no line for the total, which would be summed with the rest.
pub fn summary(question: &Question, summary: &Summary) -> Result<Vec<u8>> {
    let mut header: Vec<_> = question.by.iter().map(|grouping| grouping.name()).collect();
    header.extend([
        "since",
        "until",
        "leases",
        "gpu_hours",
        "busy_gpu_hours",
        "idle_gpu_hours",
        "unknown_gpu_hours",
        "pool_share",
        "idle_share",
        "mean_wait_seconds",
        "longest_wait_seconds",
        "gave_up",
    ]);
    let lines = summary.groups.iter().map(|group| {
        let figures = &group.figures;
        let mut line: Vec<_> = group.key.iter().map(|value| text(value)).collect();
        line.extend([
            question.period.start.to_string(),
            question.period.end.to_string(),
            figures.leases.to_string(),
            figures.gpu_hours.to_string(),
            figures.busy_gpu_hours.to_string(),
            figures.idle_gpu_hours.to_string(),
            figures.unknown_gpu_hours.to_string(),
            optional(figures.pool_share),
            optional(figures.idle_share),
            optional(figures.mean_wait_seconds),
            optional(figures.longest_wait_seconds),
            figures.gave_up.to_string(),
        ]);
        line
    });
    write(&header, lines)
}

pub fn trace(requests: &[Row]) -> Result<Vec<u8>> {
    let header = [
        "id",
        "submit",
        "gpus",
        "lease",
        "used",
        "user",
        "model",
        "not_before",
        "namespace",
    ];
    let lines = requests.iter().map(|row| {
        vec![
            text(&row.id),
            row.submit.to_string(),
            row.gpus.to_string(),
            row.lease.to_string(),
            row.used.to_string(),
            text(row.user.as_deref().unwrap_or_default()),
            text(row.model.as_deref().unwrap_or_default()),
            optional(row.not_before),
            text(row.namespace.as_deref().unwrap_or_default()),
        ]
    });
    write(&header, lines)
}

#[cfg(test)]
mod tests {
    use super::text;

    #[test]
    fn no_text_begins_a_formula_wherever_a_spreadsheet_starts_a_cell() {
        for (value, expected) in [
            ("ann@example.com", "ann@example.com"),
            ("=cmd|'/c calc'!A0", "'=cmd|'/c calc'!A0"),
            ("\t@SUM(A1)", "' @SUM(A1)"),
            ("＝1", "'＝1"),
            ("a;\"-2+3", "a;'\"-2+3"),
            ("a\r\n=1", "a  =1"),
        ] {
            assert_eq!(text(value), expected);
        }
    }
}

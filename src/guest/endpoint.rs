//! The controller's side of a guest's endpoint: one line to the guest, and one line back.
//! The guest's side is in `scripts/lease/`.

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use crate::api::Time;
use crate::error::{Context, Result};
use crate::host::download::fingerprint;
use crate::model::{Briefing, Report};

pub const PORT: u16 = 7117;
/// The same endpoint, where the only way in is to run a command.
pub const COMMAND: [&str; 4] = ["timeout", "20", "sh", "/run/glovebox/answer.sh"];
const LONGEST_ANSWER: u64 = 256;

/// What a guest wants to hear first. On one machine, any local user can reach its port.
pub fn token(private_host_key: &str) -> String {
    fingerprint(format!("endpoint {private_host_key}"))
}

/// All but the end and the notice are lengths of time, since the guest's clock may be wrong. 0 stands for none.
fn line(token: &str, briefing: &Briefing, now: Time) -> String {
    let numbers = [
        briefing.ends_at.0,
        (briefing.ends_at - now).0.max(0),
        briefing.hooks_before.0,
        briefing.notified_at.map_or(0, |time| time.0),
        briefing.reclaim_at.map_or(0, |time| (time - now).0.max(1)),
    ];
    let warnings = briefing.warn_before.iter().map(|before| before.0);
    let words: String = numbers
        .into_iter()
        .chain(warnings)
        .map(|number| format!(" {number}"))
        .collect();
    format!("{token}{words}\n")
}

/// The caller bounds its time.
pub async fn ask(
    mut guest: impl AsyncRead + AsyncWrite + Unpin,
    token: &str,
    briefing: &Briefing,
) -> Result<Report> {
    let question = line(token, briefing, Time::now());
    guest
        .write_all(question.as_bytes())
        .await
        .context("cannot write to the guest")?;
    let mut answer = Vec::new();
    let mut reader = BufReader::new(guest.take(LONGEST_ANSWER));
    reader
        .read_until(b'\n', &mut answer)
        .await
        .context("cannot read from the guest")?;
    serde_json::from_slice(&answer).context("the guest's answer is no report")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Span;
    use crate::model::Signal;

    fn briefing() -> Briefing {
        Briefing {
            ends_at: Time(5000),
            warn_before: vec![Span(1800), Span(300)],
            hooks_before: Span(240),
            notified_at: None,
            reclaim_at: Some(Time(900)),
        }
    }

    #[test]
    fn a_reclaim_that_is_overdue_does_not_read_as_none() {
        assert_eq!(
            line("t", &briefing(), Time(1000)),
            "t 5000 4000 240 0 1 1800 300\n"
        );
    }

    #[tokio::test]
    async fn only_a_short_and_whole_report_is_taken() {
        let hear = async |answer: &mut (dyn AsyncRead + Unpin)| {
            ask(tokio::io::join(answer, tokio::io::sink()), "t", &briefing())
                .await
                .ok()
        };
        let good = br#"{"quiet":7,"signal":"cpu","keep":0}"#;
        let report = hear(&mut good.chain(&b"\nand more"[..])).await.unwrap();
        assert_eq!((report.quiet, report.signal), (7, Signal::Cpu));
        assert_eq!(hear(&mut tokio::io::repeat(b' ')).await, None);
        for bad in [
            &b""[..],
            b"\xff\xfe\n",
            b"SSH-2.0-OpenSSH\r\n",
            br#"{"quiet":-1,"signal":"cpu","keep":0}"#,
            br#"{"quiet":99999999999,"signal":"cpu","keep":0}"#,
            br#"{"quiet":1,"signal":"$(reboot)","keep":0}"#,
            br#"{"quiet":1}"#,
        ] {
            assert_eq!(hear(&mut &*bad).await, None);
        }
    }
}

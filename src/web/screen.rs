//! A terminal's screen, kept here so that the browser only ever gets text and the names of classes.

use std::num::NonZeroU16;

use serde::Serialize;
use vt100::{Callbacks, Cell, Color, Parser};

/// A serial line carries no size.
pub const ROWS: NonZeroU16 = NonZeroU16::new(30).unwrap();
pub const COLUMNS: NonZeroU16 = NonZeroU16::new(100).unwrap();

#[derive(Clone, Debug, PartialEq, Serialize)]
struct Run {
    text: String,
    class: String,
}

#[derive(Debug, Serialize)]
struct Row {
    number: u16,
    runs: Vec<Run>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Update {
    /// Those that have changed.
    rows: Vec<Row>,
    application_cursor: bool,
    bracketed_paste: bool,
}

/// What a terminal says back, without which programs such as `resize` wait for ever.
#[derive(Default)]
struct Answers(String);

impl Callbacks for Answers {
    fn unhandled_csi(
        &mut self,
        screen: &mut vt100::Screen,
        private: Option<u8>,
        _: Option<u8>,
        parameters: &[&[u16]],
        action: char,
    ) {
        match (private, parameters, action) {
            (None, [[6]], 'n') => {
                let (row, column) = screen.cursor_position();
                self.0 += &format!("\x1b[{};{}R", row + 1, COLUMNS.get().min(column + 1));
            }
            (None, [] | [[0]], 'c') => self.0 += "\x1b[?1;2c",
            _ => {}
        }
    }
}

pub struct Screen {
    parser: Parser<Answers>,
    shown: Vec<Option<Vec<Run>>>,
}

impl Screen {
    pub fn new() -> Self {
        Self {
            parser: Parser::new_with_callbacks(ROWS, COLUMNS, 0, Answers::default()),
            shown: vec![None; ROWS.get().into()],
        }
    }

    /// Returns what to send back to the guest.
    pub fn print(&mut self, bytes: &[u8]) -> String {
        self.parser.process(bytes);
        std::mem::take(&mut self.parser.callbacks_mut().0)
    }

    pub fn update(&mut self) -> Update {
        let screen = self.parser.screen();
        let mut rows = Vec::new();
        for (number, shown) in (0..).zip(&mut self.shown) {
            let runs = runs_of(screen, number);
            if shown.replace(runs.clone()).as_ref() != Some(&runs) {
                rows.push(Row { number, runs });
            }
        }
        Update {
            rows,
            application_cursor: screen.application_cursor(),
            bracketed_paste: screen.bracketed_paste(),
        }
    }
}

fn runs_of(screen: &vt100::Screen, row: u16) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for column in 0..COLUMNS.get() {
        let Some(cell) = screen
            .cell(row, column)
            .filter(|cell| !cell.is_wide_continuation())
        else {
            continue;
        };
        let class = class_of(
            cell,
            !screen.hide_cursor() && screen.cursor_position() == (row, column),
        );
        let text = if cell.has_contents() {
            cell.contents()
        } else {
            " "
        };
        match runs.last_mut() {
            Some(last) if last.class == class => last.text += text,
            _ => runs.push(Run {
                text: text.into(),
                class,
            }),
        }
    }
    runs
}

/// Of the colours, only the first sixteen.
fn class_of(cell: &Cell, has_cursor: bool) -> String {
    let colour = |part: &str, colour| match colour {
        Color::Idx(index @ ..16) => Some(format!("{part}{}", index % 8)),
        _ => None,
    };
    let marks = [
        (cell.bold(), "bold"),
        (cell.underline(), "underline"),
        (cell.inverse(), "inverse"),
        (has_cursor, "cursor"),
    ];
    let marks = marks
        .into_iter()
        .filter(|(is_on, _)| *is_on)
        .map(|(_, name)| name.to_owned());
    marks
        .chain(colour("fg", cell.fgcolor()))
        .chain(colour("bg", cell.bgcolor()))
        .collect::<Vec<_>>()
        .join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_changed_rows_are_sent_and_a_question_is_answered() {
        let mut screen = Screen::new();
        assert_eq!(screen.update().rows.len(), 30);
        assert_eq!(screen.print(b"\x1b[31m<b>\x1b[0m\x1b[6n"), "\x1b[1;4R");
        let [Row { number: 0, runs }] = &screen.update().rows[..] else {
            panic!()
        };
        assert_eq!(
            [&*runs[0].text, &runs[0].class, &runs[1].class],
            ["<b>", "fg1", "cursor"]
        );
        assert!(screen.update().rows.is_empty());
    }
}

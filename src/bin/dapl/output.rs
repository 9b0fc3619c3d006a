//! Text for people or JSON for programs, and colour only on a terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use daplrs::inspect::printable;
use serde_json::{Value, json};
use tabwriter::TabWriter;

#[derive(Clone, Copy)]
pub enum Style {
    Bold = 1,
    Red = 31,
    Green = 32,
    Yellow = 33,
}

pub struct Output {
    pub json: bool,
    colour: bool,
}

impl Output {
    pub fn new(json: bool) -> Self {
        let refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
        let colour = !json && !refused && io::stdout().is_terminal();
        Self { json, colour }
    }

    pub fn paint(&self, style: Style, text: impl Display) -> String {
        match self.colour {
            true => format!("\x1b[{}m{text}\x1b[0m", style as u8),
            false => text.to_string(),
        }
    }

    /// A line of the text form.
    pub fn line(&self, text: impl Display) {
        self.raw_line(text.to_string().as_bytes());
    }

    /// The same, where it may not be UTF-8.
    pub fn raw_line(&self, bytes: &[u8]) {
        if !self.json {
            print(bytes);
        }
    }

    /// A line of the text form that shows a long run moving, so beside JSON a terminal gets it too.
    pub fn progress(&self, text: impl Display) {
        if self.json && io::stderr().is_terminal() {
            eprintln!("{text}");
        }
        self.line(text);
    }

    /// The whole of the JSON form.
    pub fn document(&self, value: &Value) {
        if self.json {
            print(format!("{value:#}").as_bytes());
        }
    }

    /// The same on one line, which suits `pdsh` and streams.
    pub fn document_line(&self, value: &Value) {
        if self.json {
            print(value.to_string().as_bytes());
        }
    }

    /// `headings` has a word for each column.
    pub fn table(&self, headings: &str, rows: impl Iterator<Item = Vec<String>>) {
        let mut table = TabWriter::new(Vec::new());
        let _ = writeln!(table, "{}", headings.replace(' ', "\t"));
        for row in rows {
            let cells = Vec::from_iter(row.iter().map(|cell| printable(cell)));
            let _ = writeln!(table, "{}", cells.join("\t"));
        }
        let text = table.into_inner().unwrap_or_default();
        for (number, line) in String::from_utf8_lossy(&text).lines().enumerate() {
            self.line(if number == 0 {
                self.paint(Style::Bold, line)
            } else {
                line.to_owned()
            });
        }
    }

    /// Parts what follows from what has been shown.
    pub fn new_screen(&self) {
        self.line(if self.colour { "\x1b[H\x1b[2J" } else { "" });
    }

    pub fn failure(&self, message: &str) {
        eprintln!("dapl: {message}");
        self.document(&json!({ "error": message }));
    }
}

fn print(line: &[u8]) {
    match io::stdout().write_all(&[line, b"\n"].concat()) {
        Ok(()) => {}
        // As if by the signal, which Rust ignores: `dapl info | head` is no error.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            std::process::exit(128 + libc::SIGPIPE)
        }
        Err(error) => {
            eprintln!("dapl: cannot write the output: {error}");
            std::process::exit(1)
        }
    }
}

/// A size in the largest unit that divides it.
pub fn bytes(size: u64) -> String {
    let units = [("GiB", 30), ("MiB", 20), ("KiB", 10)].into_iter();
    let mut exact = units.filter(|(_, shift)| size > 0 && size.trailing_zeros() >= *shift);
    match exact.next() {
        Some((unit, shift)) => format!("{} {unit}", size >> shift),
        None => format!("{size} B"),
    }
}

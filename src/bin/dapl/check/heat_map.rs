//! The rates of a check as one SVG file: a row for each host that writes, and a column for each target.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use daplrs::inspect::printable;

use super::diagnosis;
use super::results::Results;
use crate::Result;

/// The side that the grid keeps to, while a cell can still be seen.
const SIDE: usize = 800;
const LARGEST_CELL: usize = 44;
const SMALLEST_CELL: usize = 2;
const LINE: usize = 18;
/// About the width of a letter.
const LETTER: usize = 7;
const LONGEST_NAME: usize = 32;
const LONGEST_LINE: usize = 110;
const MOST_FINDINGS: usize = 10;

const UNTRIED: &str = "#ececec";
const FAILED: &str = "#1a1a1a";
const AT_FAULT: &str = "#b2182b";
/// From no rate to the usual one, in colours that the colour-blind tell apart.
const SCALE: [[f64; 3]; 3] = [
    [178.0, 24.0, 43.0],
    [253.0, 219.0, 169.0],
    [103.0, 169.0, 207.0],
];

fn unwritable(path: &Path, error: &io::Error) -> String {
    format!(
        "cannot write {}: {error}; name another file with --svg",
        path.display()
    )
}

/// So that a mistyped folder costs no whole check. An old file stays until there is a new picture.
pub fn ensure_writable(path: &Path) -> Result<()> {
    let opened = File::options().append(true).create(true).open(path);
    Ok(opened.map(drop).map_err(|error| unwritable(path, &error))?)
}

pub fn write(results: &Results, path: &Path) -> Result<()> {
    Ok(fs::write(path, draw(results)).map_err(|error| unwritable(path, &error))?)
}

/// At most `longest` letters. XML has no way to write some characters at all.
fn escaped(text: &str, longest: usize) -> String {
    let mut text = printable(text).replace(['\u{fffe}', '\u{ffff}'], " ");
    if text.chars().count() > longest {
        text = text.chars().take(longest - 1).chain(['…']).collect();
    }
    html_escape::encode_text(&text).into_owned()
}

fn colour(share: f64) -> String {
    let place = 2.0 * share.clamp(0.0, 1.0);
    let step = usize::from(place > 1.0);
    let mix = |part: usize| {
        let (low, high) = (SCALE[step][part], SCALE[step + 1][part]);
        (low + (high - low) * (place - step as f64)) as u8
    };
    format!("#{:02x}{:02x}{:02x}", mix(0), mix(1), mix(2))
}

fn text((x, y): (usize, usize), attributes: &str, escaped: &str) -> String {
    format!("<text x=\"{x}\" y=\"{y}\"{attributes}>{escaped}</text>\n")
}

fn square((x, y): (usize, usize), side: usize, fill: &str, escaped_title: &str) -> String {
    let place = format!("x=\"{x}\" y=\"{y}\" width=\"{side}\" height=\"{side}\"");
    format!("<rect {place} fill=\"{fill}\"><title>{escaped_title}</title></rect>\n")
}

struct Grid<'a> {
    results: &'a Results,
    names: Vec<&'a str>,
    /// Its top left corner.
    corner: (usize, usize),
    cell: usize,
}

impl Grid<'_> {
    /// Where they would overlap, only the hosts at fault and some of the rest have one.
    fn labels(&self) -> String {
        let faults = self.results.findings.iter().filter(|it| it.is_fault);
        let faulty = BTreeSet::from_iter(faults.flat_map(|it| it.hosts.iter().copied()));
        let (stride, (left, top)) = (13_usize.div_ceil(self.cell), self.corner);
        let is_clear = |host: usize| {
            faulty
                .range(host.saturating_sub(stride - 1)..host + stride)
                .next()
                .is_none()
        };
        let shown = (0..self.names.len())
            .filter(|host| faulty.contains(host) || host % stride == 0 && is_clear(*host));
        let label = |host: usize| {
            let (name, middle) = (
                escaped(self.names[host], LONGEST_NAME),
                host * self.cell + self.cell / 2 + 4,
            );
            let style = match faulty.contains(&host) {
                true => format!(" fill=\"{AT_FAULT}\" font-weight=\"bold\""),
                false => String::new(),
            };
            let (x, y) = (left + middle, top - 6);
            text(
                (left - 6, top + middle),
                &format!(" text-anchor=\"end\"{style}"),
                &name,
            ) + &text(
                (x, y),
                &format!(" transform=\"rotate(-90 {x} {y})\"{style}"),
                &name,
            )
        };
        shown.map(label).collect()
    }

    fn cells(&self, usual: f64) -> String {
        let Self {
            corner: (left, top),
            cell,
            ..
        } = *self;
        let each = self.results.visits.iter().map(|(&(from, to), outcome)| {
            let (fill, figure, story) = match outcome {
                Ok(it) => (
                    colour(it.mb_per_s / usual),
                    format!("{:.*}", usize::from(it.mb_per_s < 10.0), it.mb_per_s),
                    format!("{:.1} MB/s, {:.1} us", it.mb_per_s, it.latency_us),
                ),
                Err(it) => (FAILED.to_owned(), "×".to_owned(), it.detail.clone()),
            };
            let title = escaped(
                &format!("{} to {}: {story}", self.names[from], self.names[to]),
                usize::MAX,
            );
            let (x, y) = (left + to * cell, top + from * cell);
            let is_dark = !outcome.as_ref().is_ok_and(|it| it.mb_per_s > usual / 4.0);
            let style = format!(
                " class=\"rate\" fill=\"{}\"",
                if is_dark { "#fff" } else { "#000" }
            );
            let figure =
                (cell >= 32).then(|| text((x + cell / 2, y + cell / 2 + 3), &style, &figure));
            square((x, y), cell - usize::from(cell >= 8), &fill, &title)
                + &figure.unwrap_or_default()
        });
        square(
            self.corner,
            cell * self.names.len() - 1,
            UNTRIED,
            "not tried",
        ) + &String::from_iter(each)
    }
}

fn legend((x, top): (usize, usize), usual: f64) -> String {
    let rates = [1.0, 0.75, 0.5, 0.25, 0.0]
        .map(|share| (colour(share), format!("{:.0} MB/s", share * usual)));
    let others = [(FAILED, "failed"), (UNTRIED, "not tried")]
        .map(|(fill, label)| (fill.to_owned(), label.to_owned()));
    let each = rates
        .into_iter()
        .chain(others)
        .enumerate()
        .map(|(row, (fill, label))| {
            let y = top + row * LINE;
            square((x, y), LINE - 3, &fill, &label) + &text((x + LINE + 4, y + 12), "", &label)
        });
    each.collect()
}

fn draw(results: &Results) -> String {
    let names = results.names();
    let margin = LINE
        + LETTER
            * names
                .iter()
                .map(|it| it.chars().count())
                .max()
                .unwrap_or(0)
                .min(LONGEST_NAME)
            * 8
            / 7;
    let cell = (SIDE / names.len()).clamp(SMALLEST_CELL, LARGEST_CELL);
    let (left, top, side) = (LINE + margin, 3 * LINE + margin, cell * names.len());
    let usual = diagnosis::usual(&results.visits).map_or(1.0, |it| it.1.mb_per_s);

    let faults = results
        .findings
        .iter()
        .filter(|it| it.is_fault)
        .map(|it| it.sentence(&names));
    let mut lines = Vec::from_iter(faults.take(MOST_FINDINGS));
    match results.faults() {
        0 => lines.push("no fault".to_owned()),
        count if count > MOST_FINDINGS => {
            lines.push(format!("and {} more faults", count - MOST_FINDINGS))
        }
        _ => {}
    }
    let below = top + side.max(7 * LINE) + 2 * LINE;
    let longest = lines
        .iter()
        .map(|it| it.chars().count())
        .max()
        .unwrap_or(0)
        .clamp(64, LONGEST_LINE);
    let (width, height) = (
        (left + side + 8 * LINE).max(2 * LINE + LETTER * longest),
        below + lines.len() * LINE,
    );

    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
         viewBox=\"0 0 {width} {height}\" font-family=\"sans-serif\" font-size=\"12\">\n\
         <style>.rate {{ font-size: 10px; text-anchor: middle; pointer-events: none }}</style>\n\
         <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n"
    );
    let headline = escaped(&format!("dapl check: {}", results.headline()), LONGEST_LINE);
    svg += &text((LINE, LINE + 4), " font-weight=\"bold\"", &headline);
    svg += &text(
        (LINE, 2 * LINE + 4),
        "",
        "RDMA writes in MB/s, from the host of each row to that of each column",
    );
    let grid = Grid {
        results,
        names,
        corner: (left, top),
        cell,
    };
    svg += &(grid.labels() + &grid.cells(usual) + &legend((left + side + LINE, top), usual));
    for (row, line) in lines.iter().enumerate() {
        svg += &text((LINE, below + row * LINE), "", &escaped(line, LONGEST_LINE));
    }
    svg + "</svg>\n"
}

//! Moves data through each adapter.

use daplrs::registry::{self, Entry, Server};

use super::report::{Report, Severity};
use crate::catalog;
use crate::probe::Probe;

pub fn check(named: &[String], report: &mut Report) {
    let mut skipped = 0;
    for name in catalog::names(named) {
        let entry = registry::find(&name);
        if named.is_empty() && entry.as_ref().is_some_and(Entry::is_for_other_hardware) {
            skipped += 1;
            continue;
        }
        if entry.is_some_and(|entry| entry.version.major != 2 && entry.server() == Server::Foreign)
        {
            let problem = format!("{name}: not tried, as another provider serves it for DAT 1");
            report.add(
                Severity::Warning,
                problem,
                "test it with a program built for DAT 1",
            );
            continue;
        }
        let probe = Probe::run(&name, true);
        for complaint in &probe.complaints {
            report.add(
                Severity::Fault,
                complaint,
                "correct it as dapl-env(7) shows, or unset it",
            );
        }
        if let Some((problem, remedy)) = probe.fact("warning").split_once("; ") {
            report.add(Severity::Warning, format!("{name}: {problem}"), remedy);
        }
        let Some(trouble) = &probe.trouble else {
            report.ok(format!(
                "{name}: sent, wrote and read intact over {}",
                probe.summary()
            ));
            continue;
        };
        // The stock file guesses at interfaces and ports, and a device's own faults are above.
        let is_guess = named.is_empty() && catalog::is_stock(&name);
        let severity = if is_guess {
            Severity::Warning
        } else {
            Severity::Fault
        };
        let place = match probe.fact("defined_at") {
            "" => String::new(),
            place => format!(" ({place})"),
        };
        report.add(
            severity,
            format!("{name}{place}: {}", trouble.problem),
            &trouble.remedy,
        );
    }
    if skipped > 0 {
        report.ok(format!(
            "entries for hardware that this host lacks, not tried: {skipped}"
        ));
    }
}

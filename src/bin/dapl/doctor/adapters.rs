//! Moves data through each adapter.

use daplrs::registry::{self, Entry, substitute};

use super::report::{Report, Severity};
use crate::catalog;
use crate::probe::Probe;

pub fn check(named: &[String], is_for_job: bool, report: &mut Report) {
    let is_for_other_hardware = |entry: &Entry| {
        entry.is_for_other_hardware() || (substitute::serves_absent() && entry.lacks_device())
    };
    let mut skipped = 0;
    for name in catalog::names(named) {
        if named.is_empty()
            && registry::find(&name)
                .as_ref()
                .is_some_and(is_for_other_hardware)
        {
            skipped += 1;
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
            let done = match probe.facts.contains_key("limits") {
                true => "sent, wrote and read intact over",
                false => "opens for a DAT 1.2 program, with no data moved, through",
            };
            report.ok(format!("{name}: {done} {}", probe.summary()));
            continue;
        };
        // The stock file guesses at interfaces and ports, and a device's own faults are above.
        // Whether the job's own adapter stops it has been said too.
        let is_aside = named.is_empty() && (catalog::is_stock(&name) || is_for_job);
        let severity = if is_aside {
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

//! `tune`'s results on a terminal.

use std::io::{Result, Write};

use squelch_records::{Count, GateStatus, Proof, shorten};
use squelch_tune::{Bypass, Outcome, Proposal, Report, Request};

use super::Tune;
use crate::commands::repository::Published;
use crate::console::{BOLD, DIM, GREEN, PLAIN, RED, YELLOW, paint, some_of};
use crate::table::{self, cell};

pub fn all(
    out: &mut dyn Write,
    command: &Tune,
    reports: &[Report],
    requests: &[Request],
    published: &[Published],
) -> Result<()> {
    for request in requests {
        request.reports.iter().try_for_each(|&report| heading(out, &reports[report], command.check))?;
        request.edits.iter().try_for_each(|edit| diff(out, &edit.diff()))?;
        for report in request.reports.iter().map(|&report| &reports[report]) {
            if request.reports.len() > 1 {
                writeln!(out, "{}", paint(BOLD, &report.title))?;
            }
            report.proof().into_iter().try_for_each(|proposal| proof(out, proposal))?;
            second_look(out, report)?;
            writeln!(out)?;
        }
    }
    let others =
        reports.iter().enumerate().filter(|(index, _)| !requests.iter().any(|request| request.reports.contains(index)));
    for (_, report) in others {
        heading(out, report, command.check)?;
        match &report.outcome {
            Outcome::Tuned(proposal) | Outcome::Stopped(proposal) => proof(out, proposal)?,
            Outcome::NoTuneNeeded { reason } | Outcome::FixInBaseRule { reason } => {
                writeln!(out, "{}", sentence(reason))?
            }
            Outcome::NotSafelyTunable { reason, bypass, alternatives } => {
                writeln!(
                    out,
                    "People closed {} of {} as benign.",
                    Count(report.counts.benign, ""),
                    Count(report.counts.alerts, "alert")
                )?;
                writeln!(out, "{}", sentence(reason))?;
                bypass.iter().try_for_each(|bypass| staged(out, bypass))?;
                alternatives
                    .iter()
                    .try_for_each(|alternative| writeln!(out, "{} {alternative}", paint(BOLD, "Instead:")))?;
            }
        }
        second_look(out, report)?;
        writeln!(out)?;
    }
    published.iter().try_for_each(|published| {
        writeln!(out, "{}", paint(if published.has_failed() { RED } else { PLAIN }, published))
    })?;
    totals(out, command, reports, requests)
}

pub fn sentence(text: &str) -> String {
    paint(PLAIN, squelch_records::capitalised(text) + ".")
}

fn heading(out: &mut dyn Write, report: &Report, is_check: bool) -> Result<()> {
    let (style, outcome) = match report.outcome {
        Outcome::Tuned(_) => (GREEN, if is_check { "Passes" } else { "Fix" }),
        Outcome::Stopped(_) => (RED, "Stopped by a gate"),
        Outcome::NotSafelyTunable { .. } => (YELLOW, "Not safely tunable"),
        Outcome::FixInBaseRule { .. } => (GREEN, "Fix in base rule"),
        Outcome::NoTuneNeeded { .. } => (DIM, "No tune needed"),
    };
    let by = report.author.as_ref().map(|author| format!(", by {author}")).unwrap_or_default();
    writeln!(
        out,
        "{} {}  {}",
        paint(style.bold(), format!("{outcome}:")),
        paint(BOLD, &report.title),
        paint(DIM, format!("{}{by}", report.rule))
    )
}

pub fn diff(out: &mut dyn Write, diff: &str) -> Result<()> {
    for (index, line) in diff.lines().enumerate() {
        let style = match line.chars().next() {
            _ if index < 2 => BOLD,
            Some('+') => GREEN,
            Some('-') => RED,
            _ => DIM,
        };
        writeln!(out, "{}", line.split('\t').map(|piece| paint(style, piece)).collect::<Vec<_>>().join("\t"))?;
    }
    writeln!(out)
}

fn proof(out: &mut dyn Write, proposal: &Proposal) -> Result<()> {
    let rows =
        proposal.backtest.rows().into_iter().map(|(what, [before, after])| [cell(what), cell(before), cell(after)]);
    table::write(out, ["", ">Before", ">After"], rows)?;
    if !proposal.backtest.still_firing.is_empty() {
        let actors = proposal
            .backtest
            .still_firing
            .iter()
            .take(3)
            .map(|(actor, alerts)| format!("{} ({alerts})", shorten(actor, 70)));
        line(out, PLAIN, "Still fires on", &some_of(actors, 3))?;
    }
    proposal.siem.iter().try_for_each(|counts| line(out, PLAIN, "On the SIEM", counts))?;
    proposal.later_check.iter().try_for_each(|check| line(out, PLAIN, "Later alerts", check))?;
    line(out, if proposal.bypass.found.is_some() { RED } else { PLAIN }, "Bypass check", &proposal.bypass)?;
    match &proposal.bypass.found {
        Some(bypass) => staged(out, bypass)?,
        None => proposal
            .bypass
            .tried
            .iter()
            .try_for_each(|how| writeln!(out, "  {}", paint(DIM, format!("tried {how}"))))?,
    }
    gates(out, &proposal.proof)
}

pub fn line(out: &mut dyn Write, style: anstyle::Style, name: &str, text: &dyn std::fmt::Display) -> Result<()> {
    writeln!(out, "{} {}", paint(style.bold(), format!("{name}:")), paint(PLAIN, text))
}

pub fn gates(out: &mut dyn Write, proof: &Proof) -> Result<()> {
    let (passed, stopping): (Vec<_>, Vec<_>) = proof.gates.iter().partition(|gate| gate.status == GateStatus::Passed);
    line(out, GREEN, "Gates passed", &some_of(passed.iter().map(|gate| gate.name), usize::MAX))?;
    stopping
        .iter()
        .try_for_each(|gate| line(out, RED, &format!("Gate {} {}", gate.name, gate.status), &gate.detail))?;
    proof.flags.iter().try_for_each(|flag| line(out, YELLOW, &format!("Flag {}", flag.name), &flag.detail))
}

fn staged(out: &mut dyn Write, bypass: &Bypass) -> Result<()> {
    bypass
        .event
        .iter()
        .try_for_each(|(field, value)| writeln!(out, "  {}", paint(DIM, format!("{field}: {}", shorten(value, 200)))))
}

fn second_look(out: &mut dyn Write, report: &Report) -> Result<()> {
    const SHOWN: usize = 5;
    for doubt in report.second_look.iter().take(SHOWN) {
        writeln!(
            out,
            "{} {} {}",
            paint(YELLOW.bold(), "Second look:"),
            paint(PLAIN, doubt),
            paint(DIM, format!("(as in {})", doubt.examples.join(", ")))
        )?;
    }
    match report.second_look.len().saturating_sub(SHOWN) {
        0 => Ok(()),
        more => writeln!(out, "{}", paint(DIM, format!("--format json lists {more} more"))),
    }
}

fn totals(out: &mut dyn Write, command: &Tune, reports: &[Report], requests: &[Request]) -> Result<()> {
    let fixes = reports.iter().filter(|report| report.proposal().is_some()).count();
    if command.check {
        let totals = format!("{} checked: {fixes} passed every gate", Count(reports.len(), "edited rule"));
        return writeln!(out, "{}", paint(BOLD, if reports.is_empty() { "No rule has been edited" } else { &totals }));
    }
    let count = |is: fn(&Outcome) -> bool| reports.iter().filter(|report| is(&report.outcome)).count();
    let unfixed = count(|outcome| matches!(outcome, Outcome::NotSafelyTunable { .. } | Outcome::Stopped(_)));
    let quiet = count(|outcome| matches!(outcome, Outcome::NoTuneNeeded { .. }));
    let saved = Count(requests.iter().map(|request| request.alerts_saved).sum(), "alert");
    writeln!(
        out,
        "{}",
        paint(
            BOLD,
            format!(
                "{} with a fix, saving {saved}; {unfixed} not safely tunable; {quiet} needing no tune",
                Count(fixes, "rule")
            )
        )
    )?;
    match (requests.len(), command.write, command.open_mr) {
        (0, ..) | (_, _, true) => Ok(()),
        (files, true, _) => writeln!(out, "Wrote the fixes to {}.", Count(files, "file")),
        _ => writeln!(out, "Nothing was changed. Add --write to edit the rules, or --open-mr to open merge requests."),
    }
}

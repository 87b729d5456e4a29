use std::io::{self, Write};

use squelch_records::{Count, Dollars, Percent, shorten};
use squelch_triage::replay::{Report, Tally};

use super::Compared;
use crate::console::{BOLD, DIM, GREEN, PLAIN, RED, paint, some_of};
use crate::table::{self, Cell, cell, number};

const RULES_SHOWN: usize = 15;

fn benign_closed(tally: &Tally) -> String {
    format!("{:.1}", Percent::about(tally.benign_closed_share()))
}

fn attacks_closed(tally: &Tally) -> Cell {
    (if tally.attacks_closed > 0 { RED.bold() } else { PLAIN }, Count(tally.attacks_closed, "").to_string())
}

fn bound(tally: &Tally) -> Cell {
    cell(if tally.trials == 0 { "-".into() } else { format!("{:.1}", Percent::at_most(tally.miss_bound)) })
}

fn tallies<'a>(
    out: &mut dyn Write,
    heading: &str,
    rows: impl IntoIterator<Item = (String, &'a Tally)>,
) -> io::Result<()> {
    let row = |(name, tally): (String, &Tally)| {
        let share = cell(if tally.benign == 0 { "-".into() } else { benign_closed(tally) });
        let (runs, cost) = (number(tally.model_runs), cell(Dollars(tally.cost).to_string()));
        [
            cell(name),
            number(tally.benign),
            share,
            number(tally.attacks),
            attacks_closed(tally),
            bound(tally),
            runs,
            cost,
        ]
    };
    writeln!(out)?;
    let headings = [heading, ">Benign", ">closed", ">Attacks", ">closed", ">Miss bound", ">Model runs", ">Cost"];
    table::write(out, headings, rows.into_iter().map(row))
}

pub fn report(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let Report { total, rules, .. } = report;
    let attacks = format!("{} of {}", Count(total.attacks_closed, ""), Count(total.attacks, "attack"));
    writeln!(
        out,
        "Closed {} of {}, and {}.",
        paint(BOLD, benign_closed(total)),
        Count(total.benign, "benign alert"),
        paint(if total.attacks_closed == 0 { GREEN } else { RED }.bold(), attacks)
    )?;
    if total.trials > 0 {
        let (bound, confidence) = (bound(total).1, Percent::at_least(report.confidence));
        let trials = Count(total.trials as usize, "trial");
        writeln!(out, "At {confidence} confidence, under {bound} of closures are attacks ({trials}).")?;
    }
    tallies(out, "", [("All".into(), total), ("Second half".into(), &report.second_half)])?;
    tallies(out, "Rule", rules.iter().take(RULES_SHOWN).map(|one| (shorten(&one.rule, 50), &one.tally)))?;
    if rules.len() > RULES_SHOWN {
        writeln!(out, "{}", paint(DIM, format!("and {} more in --format json", rules.len() - RULES_SHOWN)))?;
    }
    tallies(out, "From (UTC)", report.periods.iter().map(|one| (one.from.strftime("%F %R").to_string(), &one.tally)))?;
    let guards = report.benign_left_by_guard.iter();
    let guards = some_of(
        guards.map(|(guard, &alerts)| format!("{} {}", guard.to_string().replace('_', " "), Count(alerts, ""))),
        20,
    );
    let counts = format!("{} audited, {} reopened", Count(total.audited, ""), Count(total.reopened, ""));
    writeln!(out)?;
    let lines = [
        ("Attacks closed", some_of(&report.attacks_closed, 5)),
        ("Benign left open", guards),
        ("Closures", counts),
        ("Model", report.model_use()),
    ];
    lines
        .iter()
        .filter(|(_, text)| !text.is_empty())
        .try_for_each(|(name, text)| writeln!(out, "{name}: {}", paint(PLAIN, text)))
}

pub fn comparison(
    out: &mut dyn Write,
    first: &Report,
    Compared { report: second, difference }: &Compared,
) -> io::Result<()> {
    let column = |report: &Report, only: &Tally| {
        let (total, model) = (&report.total, report.model.clone().unwrap_or_default());
        [
            ("Model", cell(if report.model.is_some() { model.name } else { "none".into() })),
            ("Benign closed", cell(benign_closed(total))),
            ("  by this one only", number(only.benign_closed)),
            ("Attacks closed", attacks_closed(total)),
            ("  by this one only", attacks_closed(only)),
            ("Miss bound", bound(total)),
            ("Model runs", number(total.model_runs)),
            ("  close", number(model.close)),
            ("  escalate", number(model.escalate)),
            ("  handed over", number(model.handed_over)),
            ("Refusals", number(model.refusals)),
            ("Not run, past the budget", number(model.over_budget)),
            ("Cost", cell(Dollars(total.cost).to_string())),
        ]
    };
    writeln!(out, "{} and {}\n", Count(first.total.benign, "benign alert"), Count(first.total.attacks, "attack"))?;
    let rows = column(first, &difference.only_first).into_iter().zip(column(second, &difference.only_second));
    table::write(out, ["", ">As set", ">Compared"], rows.map(|((name, one), (_, other))| [cell(name), one, other]))
}

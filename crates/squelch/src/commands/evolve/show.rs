use std::io::{self, Write};
use std::path::Path;

use serde::Deserialize;
use squelch_records::{Count, Dollars, Percent};
use squelch_triage::evolve::{Ancestor, Evolved, Limit, Origin, Score};

use crate::console::{BOLD, DIM, PLAIN, YELLOW, paint};
use crate::table::{self, Cell, cell, number};

pub fn evolved(out: &mut dyn Write, evolved: &Evolved, data: &Path) -> io::Result<()> {
    if let Some(proposal) = &evolved.proposal {
        let origin = Origin::deserialize(&proposal.body)?;
        skill(out, &origin)?;
        writeln!(out)?;
        for flag in &proposal.proof.flags {
            writeln!(out, "{} {}", paint(YELLOW.bold(), format!("{}:", flag.name)), paint(PLAIN, &flag.detail))?;
        }
        let rule = &origin.rules[0];
        let (version, data) = (proposal.body["versions"][rule].to_string(), data.to_string_lossy());
        let command = shlex::try_join(["squelch", "evolve", "promote", rule, &version, "--data", &data]);
        let command = paint(BOLD, command.unwrap_or_default());
        writeln!(out, "It is not in use yet. Approve proposal {} in the console, or run: {command}", proposal.id)?;
    } else {
        ancestors(out, &evolved.skills)?;
        writeln!(out, "\n{}", paint(YELLOW.bold(), "No skill caught every threat, so people keep the queue."))?;
    }
    let limit = match evolved.limit {
        Limit::Budget => "the budget was spent",
        Limit::Perfect => "a skill was right about every alert",
        Limit::NoParent => "no parent was left",
    };
    let (skills, inferences) = (Count(evolved.skills.len(), "skill"), Count(evolved.inferences, "inference"));
    let used = format!("{skills} scored, {inferences}, {}; ended because {limit}", Dollars(evolved.cost));
    writeln!(out, "{}", paint(DIM, used))
}

pub fn skill(out: &mut dyn Write, origin: &Origin) -> io::Result<()> {
    origin.text.lines().try_for_each(|line| writeln!(out, "{}", paint(PLAIN, line)))?;
    writeln!(out, "\n{}", paint(BOLD, "Lineage, on the evolution set"))?;
    ancestors(out, &origin.lineage)?;
    let Origin { test, .. } = origin;
    writeln!(out, "\n{} {test}", paint(BOLD, format!("Test, on {}:", Count(test.alerts(), "later alert"))))?;
    writeln!(out, "Recall is at least {} at 95% confidence, with {}", bound(test).1, paint(PLAIN, &origin.model))
}

fn ancestors(out: &mut dyn Write, skills: &[Ancestor]) -> io::Result<()> {
    let rows = skills.iter().map(|Ancestor { skill, parent, change, score }| {
        let [caught, closed, undecided] = counts(score);
        [number(*skill), parent.map_or(cell("-"), number), caught, closed, undecided, cell(change)]
    });
    table::write(out, [">Skill", ">Parent", ">Threats caught", ">Harmless closed", ">No verdict", "Change"], rows)
}

pub fn counts(score: &Score) -> [Cell; 3] {
    let of = |part, whole| cell(format!("{part} of {whole}"));
    [of(score.caught, score.threats), of(score.cleared, score.alerts() - score.threats), number(score.undecided)]
}

pub fn bound(score: &Score) -> Cell {
    cell(format!("{:.1}", Percent::at_least(score.recall_at_least())))
}

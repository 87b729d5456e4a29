//! From proposals to the files that change: one request for each rule, or for each program that trips several.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Serialize;
use squelch_records::{Count, GateKind, GateStatus, digest};
use squelch_rules::{Condition, Correlation, Exclusion, Language, Rule, RuleFile, RuleSet, sigma};

use crate::file_edit::appended;
use crate::roles::Role;
use crate::{FileEdit, Proposal, Report, Tuner, cases_path};

/// Where exclusions are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// In each rule that the team owns.
    InRules,
    /// The same, except that one program which trips several rules gets one filter for them all.
    Shared,
    /// Always in separate filters.
    Filters,
}

/// One change for a person to review.
#[derive(Clone, Debug, Serialize)]
pub struct Request {
    pub title: String,
    /// What is changed, and how, as keys that stay the same from run to run.
    pub subject: String,
    pub fingerprint: String,
    /// Positions among the reports.
    #[serde(skip)]
    pub reports: Vec<usize>,
    pub rules: Vec<String>,
    pub alerts_saved: usize,
    pub edits: Vec<FileEdit>,
    /// The same for the rules' files of cases.
    pub cases: Vec<FileEdit>,
}

impl Request {
    /// Somebody's own edit of one rule, for describing like any other.
    pub fn for_edit(position: usize, report: &Report, before: &Rule, edited: &Rule) -> Request {
        let files =
            |rule: &Rule| IndexMap::<_, _>::from_iter(rule.files().map(|file| (file.path.clone(), file.clone())));
        let old = files(before);
        // The earlier version may be a copy in another folder.
        let earlier = |path: &PathBuf| {
            old.get(path)
                .or_else(|| old.values().find(|file| file.path.file_name() == path.file_name()))
                .or((*path == edited.file.path).then_some(&before.file))
        };
        let edits = files(edited).into_iter().map(|(path, after)| FileEdit { before: earlier(&path).cloned(), after });
        Request {
            title: format!("Edit to {}", report.title),
            subject: report.rule.clone(),
            fingerprint: digest([edited.logic()]),
            reports: vec![position],
            rules: vec![report.rule.clone()],
            alerts_saved: report.proof().map_or(0, |proposal| proposal.backtest.saved()),
            edits: edits
                .filter(|edit| edit.before.as_ref().is_none_or(|before| before.bytes != edit.after.bytes))
                .collect(),
            cases: Vec::new(),
        }
    }
}

/// The requests that the fixes among `reports` make, ranked by alerts saved. No two change the same file.
/// Stops a fix that could only be written into a rule which must be left alone.
pub fn requests(
    tuner: &Tuner,
    reports: &mut [Report],
    folder: &Path,
    placement: Placement,
) -> Result<Vec<Request>, String> {
    let is_left_alone = |rule: &Rule| {
        placement == Placement::Filters
            || tuner.settings.not_owned.iter().any(|foreign| rule.file.path.starts_with(folder.join(foreign)))
    };
    for report in reports.iter_mut() {
        let rule = &tuner.set.rules[report.position];
        let edits_it = report.proposal().is_some_and(|proposal| proposal.tuned.file.bytes != rule.file.bytes);
        if rule.language != Language::Sigma && edits_it && is_left_alone(rule) {
            let why =
                "the rule is to be left alone, but only Sigma has separate filters and no filter macro can take this";
            report.amend(|proposal| proposal.proof.gate(GateKind::EditApplies, GateStatus::Failed, why));
        }
        let adjusts_it = report.proposal().is_some_and(|proposal| adjustment(rule, &proposal.tuned).is_some());
        if adjusts_it && is_left_alone(rule) {
            let why = "the rule is to be left alone, and a separate filter cannot change a severity or a threshold";
            report.amend(|proposal| proposal.proof.gate(GateKind::EditApplies, GateStatus::Failed, why));
        }
        let edits_macro =
            |proposal: &Proposal| rule.changes(&proposal.tuned).any(|(file, _)| file.path != rule.file.path);
        if rule.language == Language::Spl
            && report.proposal().is_some_and(edits_macro)
            && let Some(other) =
                tuner.set.rules.iter().find(|other| !std::ptr::eq(*other, rule) && other.calls_filter_macro_of(rule))
        {
            let why = format!("`{}` calls this rule's filter macro too, and would lose the same events", other.title);
            report.amend(|proposal| proposal.proof.gate(GateKind::EditApplies, GateStatus::Failed, why));
        }
    }
    let fixes: Vec<_> = (0..reports.len()).filter(|&index| reports[index].proposal().is_some()).collect();
    let rule = |index: usize| &tuner.set.rules[reports[index].position];
    let programs: IndexMap<usize, _> =
        fixes.iter().map(|&index| (index, sole_program(tuner, &reports[index]))).collect();
    let shares_file =
        |index: usize| fixes.iter().any(|&other| other != index && rule(other).file.path == rule(index).file.path);
    let is_shared = |index: usize| {
        programs[&index].is_some()
            && fixes.iter().filter(|&&other| programs[&other] == programs[&index] && !shares_file(other)).count() > 1
    };

    let homes = homes(fixes.iter().filter_map(|&index| Some((rule(index), reports[index].proposal()?))));
    let mut groups = IndexMap::<(bool, String), Vec<usize>>::new();
    for (&index, home) in fixes.iter().zip(homes) {
        let as_filter = rule(index).language == Language::Sigma && is_left_alone(rule(index));
        let key = match &programs[&index] {
            Some(program) if placement != Placement::InRules && is_shared(index) && !shares_file(index) => {
                (true, format!("program {program}"))
            }
            _ => (as_filter, home.to_string_lossy().into_owned()),
        };
        groups.entry(key).or_default().push(index);
    }
    let mut requests = Vec::new();
    for ((as_filter, key), members) in groups {
        let fixed: Vec<_> =
            members.iter().filter_map(|&index| Some((rule(index), reports[index].proposal()?))).collect();
        let exclusions = || fixed.iter().map(|(rule, proposal)| (*rule, &proposal.exclusions[..]));
        let (title, subject) = match &fixed[..] {
            [(only, _)] => (format!("Tune {}", only.title), only.key().to_owned()),
            _ if key.starts_with("program ") => {
                (format!("Tune {} that {} trips", Count(fixed.len(), "rule"), fixed[0].1.exclusions[0].name), key)
            }
            _ => (
                format!("Tune {} and {}", fixed[0].0.title, Count(fixed.len() - 1, "other rule")),
                fixed.iter().map(|(rule, _)| rule.key()).min().unwrap_or_default().to_owned(),
            ),
        };
        let gists = exclusions().flat_map(|(rule, exclusions)| gist(tuner, rule, exclusions));
        let adjustments = fixed.iter().filter_map(|(rule, proposal)| adjustment(rule, &proposal.tuned));
        let fingerprint = digest(BTreeSet::from_iter(gists.chain(adjustments)));
        let edits = if as_filter {
            let stem = if fixed.len() > 1 {
                fixed[0].1.exclusions[0].name.as_str().into()
            } else {
                fixed[0].0.file.path.file_stem().unwrap_or_default().to_string_lossy()
            };
            vec![filter_edit(
                tuner.set,
                folder.join(&tuner.settings.filters_folder).join(format!("mf_{stem}_{}.yml", &fingerprint[..6])),
                exclusions(),
            )?]
        } else {
            rule_edits(tuner.set, &fixed)?
        };
        let mut cases = IndexMap::<PathBuf, Vec<String>>::new();
        for (rule, proposal) in &fixed {
            let lines = proposal.cases.iter().filter_map(|case| serde_json::to_string(case).ok());
            cases.entry(cases_path(&rule.file.path)).or_default().extend(lines);
        }
        requests.push(Request {
            title,
            subject,
            fingerprint,
            rules: fixed.iter().map(|(rule, _)| rule.key().to_owned()).collect(),
            alerts_saved: fixed.iter().map(|(_, proposal)| proposal.backtest.saved()).sum(),
            edits,
            cases: cases.into_iter().map(|(path, lines)| appended((tuner.cases)(&path), path, lines)).collect(),
            reports: members,
        });
    }
    requests.sort_by_key(|request| Reverse(request.alerts_saved));
    Ok(requests)
}

/// A rule file for each fix. Fixes that touch a file in common, such as one of macros, get the same.
fn homes<'a>(fixes: impl Iterator<Item = (&'a Rule, &'a Proposal)>) -> Vec<&'a Path> {
    let (mut homes, mut first_to_touch) = (Vec::<&Path>::new(), IndexMap::new());
    for (index, (rule, proposal)) in fixes.enumerate() {
        homes.push(&rule.file.path);
        for file in rule.changes(&proposal.tuned).map(|(file, _)| file).chain([&rule.file]) {
            let (own, earlier) = (homes[index], homes[*first_to_touch.entry(&file.path).or_insert(index)]);
            homes.iter_mut().filter(|home| **home == own).for_each(|home| *home = earlier);
        }
    }
    homes
}

/// What a reviewer accepts or turns down: who is excluded, from which version of the rule, under which choices of
/// the engineer. The conditions that narrow an exclusion shift with every new alert, and do not make it a new proposal.
fn gist(tuner: &Tuner, rule: &Rule, exclusions: &[Exclusion]) -> Vec<String> {
    let leads = exclusions.iter().filter_map(|exclusion| exclusion.terms.first());
    let excluded = leads.flat_map(|lead| {
        lead.values.iter().map(|value| format!("{} {} {}", rule.key(), lead.field, value.to_lowercase()))
    });
    let choices = serde_json::to_string(&tuner.choices.of(rule.key())).unwrap_or_default();
    excluded.chain([rule.condition().map(|condition| condition.canonical()).unwrap_or_default(), choices]).collect()
}

/// The severity and threshold of `tuned`, if either is new.
fn adjustment(rule: &Rule, tuned: &Rule) -> Option<String> {
    let [old, new] = [rule, tuned].map(|rule| (rule.severity, rule.correlation().and_then(Correlation::threshold)));
    (old != new).then(|| format!("{new:?}"))
}

/// The one program that all of a fix's exclusions are about, if there is one and they can share a filter.
fn sole_program(tuner: &Tuner, report: &Report) -> Option<String> {
    let rule = Some(&tuner.set.rules[report.position]).filter(|rule| rule.language == Language::Sigma)?;
    let roles = tuner.knowledge.roles(rule);
    let program = |exclusion: &Exclusion| match exclusion
        .terms
        .iter()
        .find(|term| roles.role_of(&term.field) == Some(Role::Program))?
        .values
        .as_slice()
    {
        [only] => Some(only.to_lowercase()),
        _ => None,
    };
    let mut programs = report.proposal()?.exclusions.iter().map(program);
    let first = programs.next()??;
    programs.all(|other| other.as_ref() == Some(&first)).then_some(first)
}

/// The files that change for some rules: their own, or their filter macros'.
fn rule_edits(set: &RuleSet, fixed: &[(&Rule, &Proposal)]) -> Result<Vec<FileEdit>, String> {
    let mut edits = Vec::<FileEdit>::new();
    for (rule, proposal) in fixed {
        for (before, after) in rule.changes(&proposal.tuned) {
            let Some(edit) = edits.iter_mut().find(|edit| edit.after.path == after.path) else {
                edits.push(FileEdit { before: Some(before.clone()), after: after.clone() });
                continue;
            };
            let moved = if after.path == rule.file.path {
                RuleSet::parse_alone(&edit.after, &set.context)
                    .into_iter()
                    .find(|other| other.key() == rule.key() && other.title == rule.title)
                    .ok_or("a rule is no longer in its file")?
            } else {
                rule.in_file(&edit.after, &set.context)?
            };
            let tuned = moved.excluding(&proposal.exclusions, &set.context)?;
            edit.after =
                tuned.files().find(|file| file.path == after.path).ok_or("a macro is no longer in its file")?.clone();
        }
    }
    Ok(edits)
}

/// A file with one filter for each different set of exclusions, checked by parsing it back.
fn filter_edit<'a>(
    set: &RuleSet,
    path: PathBuf,
    fixes: impl Iterator<Item = (&'a Rule, &'a [Exclusion])>,
) -> Result<FileEdit, String> {
    let mut filters = IndexMap::<Vec<_>, (Vec<&Rule>, &[Exclusion])>::new();
    for (rule, exclusions) in fixes {
        filters
            .entry(exclusions.iter().map(|exclusion| &exclusion.terms).collect())
            .or_insert((Vec::new(), exclusions))
            .0
            .push(rule);
    }
    let document = |(rules, exclusions): &(Vec<&Rule>, &[Exclusion])| {
        let names: Vec<_> = exclusions.iter().map(|exclusion| exclusion.name.as_str()).collect();
        sigma::filter_file(
            &squelch_records::shorten(&format!("Leave out {}", names.join(", ")), 200),
            rules,
            exclusions,
        )
    };
    let after = RuleFile::new(path, filters.values().map(document).collect::<Vec<_>>().join("---\n"));
    let parsed = RuleSet::parse(std::slice::from_ref(&after), &set.context).filters;
    let is_intended = |(filter, (rules, exclusions)): (&Arc<squelch_rules::Filter>, &(Vec<&Rule>, &[Exclusion]))| {
        let intended = exclusions
            .iter()
            .map(Exclusion::condition)
            .collect::<Result<_, _>>()
            .map(|excluded| (!Condition::Any(excluded)).canonical());
        intended == Ok(filter.condition.canonical())
            && rules.iter().all(|rule| set.find(rule.key()).len() == 1 && filter.logsource.accepts(&rule.logsource))
    };
    if parsed.len() != filters.len() || !parsed.iter().zip(filters.values()).all(is_intended) {
        return Err(format!("{} does not parse back to the intended filter", after.path.display()));
    }
    Ok(FileEdit { before: None, after })
}

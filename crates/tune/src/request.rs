//! From proposals to the files that change: one request for each rule, or for each program that trips several.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Serialize;
use squelch_records::{Count, digest};
use squelch_rules::{Condition, Exclusion, Rule, RuleFile, RuleSet, sigma};

use crate::roles::Role;
use crate::{Report, Tuner, cases_path};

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

/// A file as it is, if it exists, and as it should be.
#[derive(Clone, Debug)]
pub struct FileEdit {
    pub before: Option<Arc<RuleFile>>,
    pub after: Arc<RuleFile>,
}

impl FileEdit {
    pub fn diff(&self) -> String {
        let path = self.after.path.to_string_lossy();
        let old = self.before.as_ref().map_or("", |file| &file.text);
        let diff = similar::TextDiff::from_lines(old, self.after.text.as_str());
        diff.unified_diff().header(if self.before.is_some() { &path } else { "/dev/null" }, &path).to_string()
    }
}

impl Serialize for FileEdit {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::json!({"file": self.after.path.to_string_lossy(), "diff": self.diff()}).serialize(serializer)
    }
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
        let files = |rule: &Rule| {
            IndexMap::<_, _>::from_iter(
                rule.filters
                    .iter()
                    .map(|filter| &filter.file)
                    .chain([&rule.file])
                    .map(|file| (file.path.clone(), file.clone())),
            )
        };
        let old = files(before);
        let edits = files(edited).into_iter().map(|(path, after)| FileEdit { before: old.get(&path).cloned(), after });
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
pub fn requests(
    tuner: &Tuner,
    reports: &[Report],
    folder: &Path,
    placement: Placement,
) -> Result<Vec<Request>, String> {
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

    let mut groups = IndexMap::<(bool, String), Vec<usize>>::new();
    for &index in &fixes {
        let is_foreign =
            tuner.settings.not_owned.iter().any(|foreign| rule(index).file.path.starts_with(folder.join(foreign)));
        let key = match &programs[&index] {
            Some(program) if placement != Placement::InRules && is_shared(index) && !shares_file(index) => {
                (true, format!("program {program}"))
            }
            _ => (is_foreign || placement == Placement::Filters, rule(index).file.path.to_string_lossy().into_owned()),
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
        let mut terms: Vec<_> = exclusions()
            .flat_map(|(rule, exclusions)| {
                exclusions.iter().map(|exclusion| format!("{} {:?}", rule.key(), exclusion.terms).to_lowercase())
            })
            .collect();
        terms.sort();
        let fingerprint = digest(terms);
        let edit = if as_filter {
            let stem = if fixed.len() > 1 {
                fixed[0].1.exclusions[0].name.as_str().into()
            } else {
                fixed[0].0.file.path.file_stem().unwrap_or_default().to_string_lossy()
            };
            filter_edit(
                tuner.set,
                folder.join(&tuner.settings.filters_folder).join(format!("mf_{stem}_{}.yml", &fingerprint[..6])),
                exclusions(),
            )?
        } else {
            rule_edit(tuner.set, &fixed[0].1.tuned, exclusions())?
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
            edits: vec![edit],
            cases: cases.into_iter().map(|(path, lines)| appended((tuner.cases)(&path), path, lines)).collect(),
            reports: members,
        });
    }
    requests.sort_by_key(|request| Reverse(request.alerts_saved));
    Ok(requests)
}

/// The one program that all of a fix's exclusions are about, if there is one.
fn sole_program(tuner: &Tuner, report: &Report) -> Option<String> {
    let roles = tuner.knowledge.roles(&tuner.set.rules[report.position]);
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

/// One file with the exclusions of all its rules, given the first rule as already edited.
fn rule_edit<'a>(
    set: &RuleSet,
    first: &Rule,
    mut fixes: impl Iterator<Item = (&'a Rule, &'a [Exclusion])>,
) -> Result<FileEdit, String> {
    let before = fixes.next().map(|(rule, _)| rule.file.clone());
    let mut after = first.file.clone();
    for (rule, exclusions) in fixes {
        let reparsed = RuleSet::parse_alone(&after, &set.context);
        let moved = reparsed
            .iter()
            .find(|other| other.key() == rule.key() && other.title == rule.title)
            .ok_or("a rule is no longer in its file")?;
        after = moved.excluding(exclusions, &set.context)?.file;
    }
    Ok(FileEdit { before, after })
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

fn appended(before: Option<Arc<RuleFile>>, path: PathBuf, lines: Vec<String>) -> FileEdit {
    let old = before.clone().unwrap_or_else(|| RuleFile::new(path, ""));
    let line_break = old.line_break(0);
    let fresh = indexmap::IndexSet::<String>::from_iter(lines)
        .into_iter()
        .filter(|line| !old.text.lines().any(|known| known == line));
    let mut text: String = fresh.map(|line| line + line_break).collect();
    if !(old.text.is_empty() || old.text.ends_with('\n')) {
        text.insert_str(0, line_break);
    }
    FileEdit { after: old.edited(&[squelch_rules::Splice::insert(old.text.len(), text)]), before }
}

//! Must-fire and must-not-fire cases, kept beside a rule with one JSON object on each line.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use squelch_engine::{Sample, evaluate};
use squelch_events::Mapping;
use squelch_rules::{CASES_SUFFIX, Condition, Rule, RuleFile, RuleSet};
use walkdir::{DirEntry, WalkDir};

use crate::Knowledge;
use crate::evidence::{Projector, Views};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Expect {
    MustFire,
    MustNotFire,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    /// Needed only where the file holds several rules.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(default)]
    pub name: String,
    pub expect: Expect,
    pub event: Box<RawValue>,
}

#[derive(Debug, Serialize)]
pub struct CaseResult {
    pub file: PathBuf,
    pub line: usize,
    pub rule: String,
    pub name: String,
    /// Why the case did not pass.
    pub failure: Option<String>,
}

/// `rules/shell.cases.ndjson` for `rules/shell.yml`.
pub fn cases_path(rule_file: &Path) -> PathBuf {
    rule_file.with_extension(&CASES_SUFFIX[1..])
}

/// A failure for each file of cases under `folders` that no loaded rule has, as is left when a rule is renamed.
pub fn orphaned_cases(set: &RuleSet, folders: &[PathBuf]) -> Vec<CaseResult> {
    let owned: HashSet<_> = set.rules.iter().map(|rule| cases_path(&rule.file.path)).collect();
    let files =
        folders.iter().flat_map(|folder| WalkDir::new(folder).sort_by_file_name()).flatten().map(DirEntry::into_path);
    let failure = |file| CaseResult {
        file,
        line: 1,
        rule: String::new(),
        name: String::new(),
        failure: Some("no rule of that name is loaded".into()),
    };
    files.filter(|file| file.to_string_lossy().ends_with(CASES_SUFFIX) && !owned.contains(file)).map(failure).collect()
}

impl Case {
    /// A case with only the fields of `sample` that `condition` reads.
    pub(crate) fn new(rule: &Rule, condition: &Condition, name: String, expect: Expect, sample: &Sample) -> Case {
        let mut cut = sample.clone();
        cut.retain(|field| field == Sample::OTHER_TEXT || condition.fields().any(|read| read == field));
        // A keyword may have been found in one of the other fields.
        let event = if evaluate(condition, &cut) == evaluate(condition, sample) { &cut } else { sample };
        let event = serde_json::value::to_raw_value(event).expect("a sample is a map of text");
        Case { rule: Some(rule.key().to_owned()), name, expect, event }
    }
}

/// Each case in `file` with its line, its rule's position and its event, or else what is wrong with that line.
pub(crate) type ReadCase = (usize, Result<(usize, Case, Sample), String>);

/// Reads the cases of the rules in `rule_file`.
pub(crate) fn read_cases(set: &RuleSet, rule_file: &Path, file: &RuleFile, projector: &mut Projector) -> Vec<ReadCase> {
    let own = projector.detections_in(rule_file);
    let mut read = |line: &str| {
        let case: Case = serde_json::from_str(line).map_err(|error| format!("not a case: {error}"))?;
        let named: Vec<_> =
            own.iter().filter(|rule| case.rule.as_ref().is_none_or(|name| set.find(name).contains(rule))).collect();
        let [&rule] = named[..] else {
            return Err(format!("`rule` must name one detection in {}", rule_file.display()));
        };
        let sample = projector.sample(rule, case.event.get().as_bytes())?;
        Ok((rule, case, sample))
    };
    if let Err(error) = file.check_size() {
        return vec![(1, Err(error.to_string()))];
    }
    if file.text.trim_start().starts_with('[') {
        return vec![(1, Err("the file is a JSON list; write one case on each line, as `jq -c '.[]'` does".into()))];
    }
    (1..)
        .zip(file.text.lines())
        .filter(|(_, line)| !line.trim().is_empty())
        .map(|(number, line)| (number, read(line)))
        .collect()
}

/// Runs `files`, each of which holds the cases of the rule file named with it.
pub fn run_cases(
    set: &RuleSet,
    files: &[(&Path, Arc<RuleFile>)],
    knowledge: &Knowledge,
    mapping: &Mapping,
) -> Vec<CaseResult> {
    let views = Views::new(set, &[], knowledge, mapping);
    let mut projector = views.projector();
    let mut results = Vec::new();
    for (rule_file, file) in files {
        for (line, case) in read_cases(set, rule_file, file, &mut projector) {
            let (rule, name, failure) = match case {
                Err(failure) => (String::new(), String::new(), Some(failure)),
                Ok((rule, case, sample)) => {
                    // The event may be a raw one or a row of a query's results.
                    let both = [Rule::local_condition, Rule::alert_condition].map(|of| of(&set.rules[rule]));
                    let fires = evaluate(&Condition::All(both.into_iter().flatten().collect()), &sample);
                    // Where part of a query runs only in the SIEM, a case checks the part that filters events.
                    let failure = match (case.expect, fires) {
                        (Expect::MustFire, Some(false)) => Some("the rule must fire and does not"),
                        (Expect::MustNotFire, Some(true)) => Some("the rule must not fire and does"),
                        (Expect::MustNotFire, None) => {
                            Some("the rule must not fire, and nothing that can be checked here stops it")
                        }
                        _ => None,
                    };
                    (set.rules[rule].title.clone(), case.name, failure.map(str::to_owned))
                }
            };
            results.push(CaseResult { file: file.path.clone(), line, rule, name, failure });
        }
    }
    results
}

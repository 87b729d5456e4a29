use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use serde::Deserialize;
use serde_json::json;
use squelch_forge::git::Repo;
use squelch_lab::Test;
use squelch_records::shorten;
use squelch_rules::{CASES_SUFFIX, Diagnostic, Level, RuleFile, RuleSet};
use squelch_tune::{cases_path, lint, orphaned_cases, run_cases};

use super::Outcome;
use crate::console::Format;
use crate::settings::Settings;

/// Claude Code cuts a hook's text at 10,000 characters.
const MAX_CHARS: usize = 9000;
/// An event holds the file that was written, before and after.
const MAX_EVENT_BYTES: u64 = 64 << 20;

/// Check the rules and lab tests that a coding agent wrote; reads a hook's event on standard input
#[derive(Args)]
pub struct Hook {}

#[derive(Deserialize)]
struct Event {
    hook_event_name: String,
    cwd: PathBuf,
    #[serde(default)]
    tool_input: Written,
    #[serde(default)]
    stop_hook_active: bool,
}

#[derive(Default, Deserialize)]
struct Written {
    file_path: Option<PathBuf>,
}

enum Kind {
    Rule,
    Cases,
    LabTest,
}

type Finding = (Level, String);

impl Hook {
    pub fn run(self, settings: Settings) -> Result<Outcome> {
        let mut input = Vec::with_capacity(MAX_EVENT_BYTES as usize + 1);
        let length = std::io::stdin().take(MAX_EVENT_BYTES + 1).read_to_end(&mut input)? as u64;
        anyhow::ensure!(
            length <= MAX_EVENT_BYTES,
            "the event is larger than the limit of {} MB",
            MAX_EVENT_BYTES >> 20
        );
        let event: Event = serde_json::from_slice(&input)?;
        let repo = Repo::discover(&event.cwd).ok().flatten();
        let is_stop = event.hook_event_name == "Stop";
        let files = match (is_stop, &repo) {
            (false, _) => Vec::from_iter(event.tool_input.file_path.map(|path| event.cwd.join(path))),
            // A shell command names no file that it writes. An agent that was sent back once may stop.
            (true, Some(repo)) if !event.stop_hook_active => repo.uncommitted()?,
            (true, _) => Vec::new(),
        };
        let project = repo.as_ref().map_or(event.cwd.as_path(), Repo::root).canonicalize()?;
        let mut findings = check(&files, &project, &settings)?;
        findings.sort_by_key(|(level, _)| *level != Level::Error);
        let text = shorten(&String::from_iter(findings.iter().map(|(_, text)| format!("{text}\n\n"))), MAX_CHARS);
        let answer = match findings.first() {
            Some((Level::Error, _)) => {
                json!({"decision": "block", "reason": format!("Squelch found faults.\n\n{text}")})
            }
            Some(_) if !is_stop => {
                json!({"hookSpecificOutput": {"hookEventName": event.hook_event_name, "additionalContext": text}})
            }
            _ => return Ok(Outcome::Done),
        };
        Format::Json.emit(&answer, |_| Ok(()))?;
        Ok(Outcome::Done)
    }
}

/// Goes by top-level keys, since the file may not parse.
fn kind(path: &Path) -> Option<Kind> {
    if path.to_string_lossy().ends_with(CASES_SUFFIX) {
        return Some(Kind::Cases);
    }
    let name = Path::new(path.file_name()?);
    let file = squelch_rules::is_rule_file(name).then(|| RuleFile::read(path).ok())??;
    let top_level = Vec::from_iter(file.text.lines().filter_map(|line| Some(line.split_once(':')?.0)));
    let has = |keys: &[&str]| keys.iter().any(|key| top_level.contains(key));
    // CI files have a `name` and `steps` too.
    let acts = ["inline:", "create_file:", "print_str:", "ttp: ", "cleanup:"]
        .iter()
        .any(|key| file.text.contains(&format!(" {key}")));
    if has(&["steps"]) && (acts || has(&["api_version", "uuid", "mitre", "detections", "description"])) {
        return Some(Kind::LabTest);
    }
    has(&["detection", "logsource", "correlation", "search", "how_to_implement"]).then_some(Kind::Rule)
}

fn finding(diagnostic: Diagnostic) -> Finding {
    (diagnostic.level, diagnostic.render(false))
}

fn check(files: &[PathBuf], project: &Path, settings: &Settings) -> Result<Vec<Finding>> {
    let (mut findings, mut by_folder) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for file in files.iter().filter_map(|file| file.canonicalize().ok()) {
        match kind(&file) {
            None => {}
            Some(Kind::LabTest) => {
                let tests = Test::read(&[file])?;
                findings
                    .extend(tests.iter().flat_map(|test| squelch_lab::check(test, &settings.lab, None)).map(finding));
            }
            // A rule is read with the project's folder that holds it, where its filters and base rules are too.
            Some(Kind::Rule | Kind::Cases) => {
                let top = file.ancestors().skip(1).find(|folder| folder.parent() == Some(project));
                by_folder.entry(top.map(Path::to_owned)).or_default().push(file);
            }
        }
    }
    for (folder, files) in by_folder {
        findings.extend(check_rules(folder, &files, settings)?);
    }
    Ok(findings)
}

fn check_rules(folder: Option<PathBuf>, files: &[PathBuf], settings: &Settings) -> Result<Vec<Finding>> {
    let candidates = files.iter().flat_map(|file| {
        let stem = file.to_string_lossy().strip_suffix(CASES_SUFFIX).map(str::to_owned);
        stem.map_or(vec![file.clone()], |stem| ["yml", "yaml"].map(|end| format!("{stem}.{end}").into()).into())
    });
    let rule_files = Vec::from_iter(candidates.filter(|path| path.exists()));
    let set = RuleSet::load(&Vec::from_iter(folder.into_iter().chain(rule_files.clone())), &settings.rule_context())?;
    let knowledge = settings.knowledge()?;

    let linted = lint(&set, &settings.lint, &knowledge, &settings.logs).into_iter();
    let linted = linted.filter(|finding| files.contains(&finding.file.path));
    let cases = rule_files.iter().filter_map(|rule| {
        let path = cases_path(rule);
        Some((rule.as_path(), RuleFile::read(&path).ok()?))
    });
    let results = run_cases(&set, &Vec::from_iter(cases), &knowledge, &settings.logs);
    let failed = results.into_iter().chain(orphaned_cases(&set, files)).filter_map(|case| {
        Some((Level::Error, format!("{}:{}: {}: {}", case.file.display(), case.line, case.name, case.failure?)))
    });
    Ok(linted.map(finding).chain(failed).collect())
}

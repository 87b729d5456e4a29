use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use indexmap::IndexSet;
use serde_json::json;
use squelch_records::Count;
use squelch_rules::RuleFile;
use squelch_tune::{cases_path, orphaned_cases, run_cases};

use super::Outcome;
use super::inputs::load_rules;
use crate::console::{Format, GREEN, PLAIN, RED, paint};
use crate::settings::Settings;

/// Run the must-fire and must-not-fire cases kept beside rules
#[derive(Args)]
pub struct Test {
    /// Rule files, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl Test {
    pub fn run(self, settings: Settings) -> Result<Outcome> {
        let set = load_rules(&self.paths, &settings)?;
        let mut files = Vec::new();
        for rule_file in IndexSet::<_>::from_iter(set.rules.iter().map(|rule| rule.file.path.as_path())) {
            let path = cases_path(rule_file);
            match squelch_records::read_file(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                bytes => {
                    files.push((rule_file, RuleFile::new(&path, bytes.with_context(|| path.display().to_string())?)))
                }
            }
        }
        let mut results = run_cases(&set, &files, &settings.knowledge()?, &settings.logs);
        results.extend(orphaned_cases(&set, &self.paths));
        let failed = results.iter().filter(|result| result.failure.is_some()).count();

        let facts = json!({"passed": results.len() - failed, "failed": failed, "cases": results, "rule_findings": set.diagnostics});
        self.format.emit(&facts, |out| {
            for result in &results {
                let Some(failure) = &result.failure else { continue };
                let what = [result.rule.as_str(), &result.name, failure]
                    .into_iter()
                    .filter(|part| !part.is_empty())
                    .collect::<Vec<_>>();
                writeln!(
                    out,
                    "{} {}",
                    paint(RED.bold(), "FAILED"),
                    paint(PLAIN, format!("{}:{}: {}", result.file.display(), result.line, what.join(": ")))
                )?;
            }
            let totals = format!(
                "{} passed and {failed} failed, beside {}",
                Count(results.len() - failed, "case"),
                Count(files.len(), "rule file")
            );
            writeln!(out, "{}", paint(if failed == 0 { GREEN } else { RED }, totals))
        })?;
        Ok(Outcome::findings_if(failed > 0 || set.errors().next().is_some()))
    }
}

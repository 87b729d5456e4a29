//! A passing run's events become must-fire cases, which every later tune of the rule has to keep.

use std::io::ErrorKind;
use std::path::PathBuf;

use squelch_records::LabRun;
use squelch_rules::RuleFile;
use squelch_tune::{Case, Expect, Knowledge, cases_path, run_cases};

use crate::{Lab, Result};

impl Lab {
    /// Adds to the cases beside each rule that `run` fired, once for each version of the test. Returns the files.
    pub fn save_cases(&self, run: &LabRun, knowledge: &Knowledge) -> Result<Vec<PathBuf>> {
        let (name, mut saved) = (format!("lab: {} ({:.8})", run.test, run.digest), Vec::new());
        for detection in run.detections.iter().filter(|_| run.failures().is_empty()) {
            let &[position] = self.rules.find(&detection.rule) else { continue };
            let (rule, path) = (&self.rules.rules[position], cases_path(&self.rules.rules[position].file.path));
            let old = match squelch_records::read_file(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => RuleFile::new(&path, ""),
                bytes => RuleFile::new(&path, bytes?),
            };
            let is_saved = |case: Case| case.name == name && case.rule.as_deref() == Some(rule.key());
            if old.text.lines().flat_map(serde_json::from_str).any(is_saved) {
                continue;
            }
            let line = |event| {
                let event = serde_json::value::to_raw_value(event).ok()?;
                let case = Case { rule: Some(rule.key().into()), name: name.clone(), expect: Expect::MustFire, event };
                Some(serde_json::to_string(&case).ok()? + old.line_break(0))
            };
            // One that only the SIEM can match would fail `squelch test`.
            let holds = |line: &String| {
                let file = [(rule.file.path.as_path(), RuleFile::new(&path, line.as_str()))];
                run_cases(&self.rules, &file, knowledge, &self.mapping).iter().all(|result| result.failure.is_none())
            };
            let lines = String::from_iter(detection.events.iter().filter_map(line).filter(holds));
            if !lines.is_empty() {
                let gap = if old.text.is_empty() || old.text.ends_with('\n') { "" } else { old.line_break(0) };
                let new = old.edited(&[squelch_rules::Splice::insert(old.text.len(), format!("{gap}{lines}"))]);
                squelch_events::replace_file(&path, &new.bytes)?;
                saved.push(path);
            }
        }
        Ok(saved)
    }
}

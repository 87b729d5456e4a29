//! Edits that are checked by parsing them back.

use std::sync::Arc;

use crate::load::parse_file;
use crate::sigma::{self, Document};
use crate::{Body, Condition, Context, Exclusion, Rule, RuleFile};

impl Rule {
    /// The rule with `exclusions` written into its file. Fails unless the new text parses to exactly this rule
    /// without those events, and to the same other rules as before.
    pub fn excluding(&self, exclusions: &[Exclusion], context: &Context) -> Result<Rule, String> {
        let Body::Detection(before) = &self.body else { return Err("a correlation takes no exclusion".into()) };
        let file = self.file.edited(&sigma::exclude(self, exclusions)?);
        let edited = self.in_file(&file, context)?;

        let excluded = Condition::any(exclusions.iter().map(Exclusion::condition).collect::<Result<_, _>>()?);
        let without = |condition: &Condition| Condition::All(vec![condition.clone(), !excluded.clone()]);
        // Each of a list of conditions is edited on its own.
        let alternatives = if let Condition::Any(parts) = before { parts } else { std::slice::from_ref(before) };
        let intended = [without(before), Condition::Any(alternatives.iter().map(without).collect())];
        match &edited.body {
            Body::Detection(after) if intended.iter().any(|intended| intended.canonical() == after.canonical()) => {
                Ok(edited)
            }
            _ => Err("the edited text does not parse back to the intended rule".into()),
        }
    }

    /// This rule as it stands in `file`, another version of its own file, where no other rule may differ.
    pub fn in_file(&self, file: &Arc<RuleFile>, context: &Context) -> Result<Rule, String> {
        let (before, after) = (parse_file(&self.file, context), parse_file(file, context));
        let mut edited = Err("the rule is no longer in its file".to_owned());
        if before.len() != after.len() {
            return Err("the file no longer has the same documents".into());
        }
        for pair in before.into_iter().zip(after) {
            match pair {
                (Ok(Document::Rule(old)), Ok(Document::Rule(new))) if old.span == self.span => {
                    edited = Ok(Rule { filters: self.filters.clone(), raises_alerts: self.raises_alerts, ..*new });
                }
                (Ok(Document::Rule(old)), Ok(Document::Rule(new))) if old.logic() == new.logic() => {}
                (Ok(Document::Filter(old)), Ok(Document::Filter(new)))
                    if old.condition.canonical() == new.condition.canonical() => {}
                (Err(_), Err(_)) => {}
                (_, Err(diagnostic)) => {
                    return Err(format!("the edited text does not parse: {}", diagnostic.fault.message));
                }
                _ => return Err("the edit changes another document of the file".into()),
            }
        }
        edited
    }
}

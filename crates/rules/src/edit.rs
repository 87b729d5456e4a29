//! Edits that are checked by parsing them back.

use std::sync::Arc;

use crate::load::parse_file;
use crate::sigma::{self, Document};
use crate::{Body, Condition, Context, Excluded, Exclusion, Filter, Rule, RuleFile};

pub(crate) const MISREAD: &str = "the edited text does not parse back to the intended rule";

impl Rule {
    /// The rule with `exclusions` written into its file. Fails unless the new text parses to exactly this rule
    /// without those events, and to the same other rules as before. A Splunk rule's filter macro may take them
    /// instead: [`Rule::changes`] says which files to write.
    pub fn excluding(&self, exclusions: &[Exclusion], context: &Context) -> Result<Rule, String> {
        if self.query.is_some() {
            return exclusions.iter().try_fold(self.clone(), |rule, exclusion| {
                rule.query.as_ref().ok_or(MISREAD)?.exclude(&rule, exclusion, context)
            });
        }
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
            _ => Err(MISREAD.into()),
        }
    }

    /// Each file that differs in `edited`, an edit of this rule: before, then after.
    pub fn changes<'a>(&'a self, edited: &'a Rule) -> impl Iterator<Item = (&'a Arc<RuleFile>, &'a Arc<RuleFile>)> {
        self.files().zip(edited.files()).filter(|(before, after)| before.bytes != after.bytes)
    }

    /// The negated parts at the top of the rule and of its filters.
    pub fn exclusions(&self) -> Vec<Excluded> {
        let filters = self.filters.iter().flat_map(|filter| sigma::exclusions(&filter.condition, &filter.file));
        let own = match (&self.query, &self.body) {
            (Some(query), _) => query.exclusions().map(|(_, excluded)| excluded).collect(),
            (None, Body::Detection(condition)) => sigma::exclusions(condition, &self.file),
            (None, Body::Correlation(_)) => Vec::new(),
        };
        own.into_iter().chain(filters).collect()
    }

    /// The rule with one of its [`exclusions`](Rule::exclusions) and its comment deleted. Fails unless the new text
    /// parses to exactly that. A filter's exclusion goes for every rule that the filter applies to.
    pub fn without(&self, excluded: &Excluded, context: &Context) -> Result<Rule, String> {
        let Excluded { file, span, .. } = excluded;
        let is_it = |other: &Excluded| other.span == *span && other.file.text == file.text;
        if !self.exclusions().iter().any(is_it) {
            return Err("the rule has no such exclusion".into());
        }
        if let Some(query) = &self.query
            && let Some((index, _)) = query.exclusions().find(|(_, other)| is_it(other))
        {
            return query.remove(self, index, context);
        }
        let cuts = sigma::remove(file, span).ok_or("the condition cannot do without this selection")?;
        let edited_file = file.edited(&cuts);
        let is_intended = |before: &Condition, after: &Condition| {
            let is_it = |node: &Condition| matches!(node, Condition::Named(named) if named.span == *span);
            before.nodes().all(|(node, negated)| negated || !is_it(node))
                && before.rewrite(&|node| is_it(node).then(|| Condition::constant(false))).canonical()
                    == after.canonical()
        };
        let holds_it = |filter: &Arc<Filter>| filter.file.path == file.path && filter.span.contains(&span.start);
        let Some(position) = self.filters.iter().position(holds_it) else {
            let edited = self.in_file(&edited_file, context)?;
            return match (&self.body, &edited.body) {
                (Body::Detection(before), Body::Detection(after)) if is_intended(before, after) => Ok(edited),
                _ => Err(MISREAD.into()),
            };
        };
        let (before, mut edited) = (&self.filters[position], self.clone());
        let after =
            parse_file(&edited_file, context, &Arc::default()).into_iter().find_map(|document| match document {
                Ok(Document::Filter(after)) if after.span.start == before.span.start => Some(after),
                _ => None,
            });
        edited.filters[position] =
            after.filter(|after| is_intended(&before.condition, &after.condition)).ok_or(MISREAD)?.into();
        Ok(edited)
    }

    /// This rule as it stands in `file`, another version of its own file or of a macro's, where no other rule may differ.
    pub fn in_file(&self, file: &Arc<RuleFile>, context: &Context) -> Result<Rule, String> {
        let macros = self.query.as_ref().map_or_else(Arc::default, |query| query.macros.clone());
        let mut new_macros = macros.clone();
        let is_macro = Arc::make_mut(&mut new_macros).add(file) && file.path != self.file.path;
        let file = if is_macro { &self.file } else { file };
        let (before, after) = (parse_file(&self.file, context, &macros), parse_file(file, context, &new_macros));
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

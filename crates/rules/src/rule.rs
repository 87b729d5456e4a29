use std::sync::Arc;

use squelch_records::{LogSource, Severity};

use crate::{Condition, Correlation, Query, Role, RuleFile, Span, yaml};

#[derive(Clone, Debug)]
pub struct Rule {
    pub id: Option<String>,
    pub name: Option<String>,
    pub title: String,
    pub author: Option<String>,
    pub severity: Option<Severity>,
    pub status: Option<String>,
    pub tags: Vec<String>,
    /// What the rule's authors wrote for its readers: its description, notes and known false positives.
    pub notes: Vec<String>,
    pub language: Language,
    /// Sigma has none.
    pub query: Option<Query>,
    pub logsource: LogSource,
    pub body: Body,
    /// Separate filters that apply to the rule.
    pub filters: Vec<Arc<Filter>>,
    /// False for a rule that only feeds a correlation.
    pub raises_alerts: bool,
    pub file: Arc<RuleFile>,
    /// The rule's document in its file.
    pub span: Span,
}

/// What a rule is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Sigma,
    /// Splunk's.
    Spl,
    /// CrowdStrike's.
    Cql,
}

#[derive(Clone, Debug)]
pub enum Body {
    Detection(Condition),
    Correlation(Correlation),
}

/// A condition kept apart from the rules that it is joined to by `and`.
#[derive(Debug)]
pub struct Filter {
    pub title: String,
    pub logsource: LogSource,
    /// Ids or names. None means every rule of the log source.
    pub rules: Vec<(String, Span)>,
    pub condition: Condition,
    pub file: Arc<RuleFile>,
    pub span: Span,
}

impl Rule {
    /// What alerts call the rule: its id, else its name, else its title.
    pub fn key(&self) -> &str {
        self.id.as_deref().or(self.name.as_deref()).unwrap_or(&self.title)
    }

    /// What an event must satisfy, separate filters included. A correlation has none.
    pub fn condition(&self) -> Option<Condition> {
        let Body::Detection(own) = &self.body else { return None };
        Some(Condition::all(
            [own].into_iter().chain(self.filters.iter().map(|filter| &filter.condition)).cloned().collect(),
        ))
    }

    /// The same for events at hand, where the parts of a query that only pick an index or a data model have no say.
    pub fn local_condition(&self) -> Option<Condition> {
        self.condition()
            .map(|condition| if self.query.is_some() { condition.ignoring(Role::Source) } else { condition })
    }

    pub fn correlation(&self) -> Option<&Correlation> {
        if let Body::Correlation(correlation) = &self.body { Some(correlation) } else { None }
    }

    /// Text that is equal for two rules which fire on the same events, however they are written.
    pub fn logic(&self) -> String {
        match &self.body {
            _ if let Some(query) = &self.query => {
                format!("{:?} {}", query.flow.shape, query.flow.written(None).canonical())
            }
            Body::Detection(condition) => format!("{:?} {}", self.logsource, condition.canonical()),
            Body::Correlation(correlation) => correlation.canonical(),
        }
    }

    /// The rule's document as it is written, comments included.
    pub fn text(&self) -> &str {
        let document =
            yaml::documents(&self.file.text).into_iter().find(|document| document.contains(&self.span.start));
        &self.file.text[document.unwrap_or_default()]
    }

    /// The files that an edit of the rule may touch: its own, its filters' and its filter macro's.
    pub fn files(&self) -> impl Iterator<Item = &Arc<RuleFile>> {
        let filter_macro = self.query.iter().flat_map(|query| &query.flow.filter_macro).map(|(_, text)| &text.file);
        [&self.file].into_iter().chain(self.filters.iter().map(|filter| &filter.file)).chain(filter_macro)
    }

    /// The file and line where the rule starts.
    pub fn location(&self) -> String {
        format!("{}:{}", self.file.path.display(), self.file.line_of(self.span.start))
    }
}

//! Follows events and their fields through a query's stages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::tokens::{self, Conjuncts, Scanned, Token};
use super::{Kind, Text};
use crate::{Clause, Condition, Language, Opaque, Role, Span, Test};

const MAX_STAGES: usize = 256;

/// What a name stands for at some point of a query.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Column {
    /// The event's own field, untouched.
    Raw,
    /// A value of each event that a log file does not hold under this name.
    Computed,
    /// Nothing, or something about many events at once.
    Gone,
}

#[derive(Clone, Debug)]
pub(crate) struct Columns {
    pub listed: BTreeMap<String, Column>,
    pub rest: Column,
}

impl Columns {
    pub fn get(&self, field: &str) -> Column {
        self.listed.get(field).or_else(|| self.listed.get(array_of(field))).copied().unwrap_or(self.rest)
    }
}

/// `parts` for `parts[0]`.
pub(super) fn array_of(field: &str) -> &str {
    field.split_once('[').map_or(field, |(array, _)| array)
}

/// Whether `text` has one of `names` outside its strings.
fn mentions(text: &str, names: &BTreeSet<String>) -> bool {
    let outside_strings = text.split('"').step_by(2);
    let mut words = outside_strings.flat_map(|code| code.split(|c: char| !c.is_alphanumeric() && !"_.".contains(c)));
    words.any(|word| names.contains(word))
}

/// Whether an expression only records the outcome of one comparison, as `if(a > b, 1, 0)` does.
fn is_flag(expression: &[Token]) -> bool {
    let [_, function, group] = expression else { return false };
    let is_constant = |token: &Token| token.kind == Kind::Quoted || tokens::number(token.text).is_some();
    let [test, [then], [otherwise]] = Vec::from_iter(group.inner.split(|token| token.is(",")))[..] else {
        return false;
    };
    let joins =
        tokens::levels(test).into_iter().flatten().any(|token| tokens::listed("and or xor if case", token.text));
    (function.is("if") && expression[0].is("=")) && !joins && is_constant(then) && is_constant(otherwise)
}

/// How an exclusion joins the text before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// One more term of a search.
    Term,
    /// The `where` that a `tstats` lacks.
    Where,
    Stage,
}

/// Where an exclusion could be written.
#[derive(Debug)]
pub(crate) struct Spot {
    /// The text that it would follow.
    pub after: Span,
    pub form: Form,
    pub stage: usize,
    pub columns: Columns,
}

/// One of the conditions that the query joins by `and`.
#[derive(Clone, Debug)]
pub(crate) struct Conjunct {
    /// At face value. Edits are proved on this.
    pub written: Condition,
    /// The same, but opaque where it reads what a raw event does not hold.
    pub local: Condition,
    pub span: Span,
    /// What to delete to take it out. `None` if its stage can be neither empty nor removed.
    pub cut: Option<Span>,
    pub stage: usize,
}

#[derive(Debug)]
pub(crate) struct Flow {
    pub language: Language,
    pub text: Text,
    /// The rule's own filter macro, and where its expansion starts in `text`.
    pub filter_macro: Option<(usize, Text)>,
    pub comments: Vec<Span>,
    pub parts: Vec<Conjunct>,
    /// The text of all that is no filter, which an edit must leave as it is.
    pub shape: Vec<String>,
    pub spots: Vec<Spot>,
    /// Why no spot is safe.
    pub obstacle: Option<String>,
    /// Whether fields carry the name of a data model's dataset, as in `Processes.user`.
    pub prefixed: bool,
    pub columns: Columns,
    /// Fields that the query itself takes to be in its events.
    pub named: BTreeSet<String>,
    /// The last stage that gives each name a new meaning.
    pub made: BTreeMap<String, usize>,
    /// The last stage that may create fields which it does not name.
    pub made_unnamed: Option<usize>,
    /// The last stage that gives missing fields a value.
    pub filled: Option<usize>,
    /// Fields that list the values of many events, each with what joins those in a row.
    pub gathered: BTreeMap<String, String>,
    /// `now`, and the fields worked out from it.
    clocks: BTreeSet<String>,
    /// Fields that turn on the time of the run, and on more than that.
    part_clocks: BTreeSet<String>,
    /// Whether a row may rest on many events by now.
    pub aggregated: bool,
    stage: usize,
}

impl Flow {
    /// Passes each stage to `read`, with the end of the one before. Unreadable text is one opaque node.
    pub fn follow(
        language: Language,
        text: Text,
        scan: impl FnMut(&str) -> Scanned,
        mut read: impl FnMut(&mut Flow, &[Token], Option<usize>),
    ) -> Flow {
        let value = text.value.clone();
        let mut flow = Flow::new(language, text);
        let (tokens, comments) = match tokens::nest(&value, scan) {
            Ok(nested) => nested,
            Err(why) => return flow.unreadable(&why),
        };
        let stages: Vec<_> = tokens.split(|token| token.is("|")).filter(|stage| !stage.is_empty()).collect();
        if !(1..=MAX_STAGES).contains(&stages.len()) {
            return flow.unreadable(&format!("it has no stage, or more than {MAX_STAGES}"));
        }
        flow.comments = comments;
        let mut previous = None;
        for stage in stages {
            flow.stage += 1;
            read(&mut flow, stage, previous.replace(tokens::span(stage).end));
            // An `eval` may have many assignments, and each has been judged on its own.
            if !stage[0].is("eval") && flow.turns_on_clock(&tokens::spelled(stage)) {
                let made = flow.made.iter().filter(|(name, at)| **at == flow.stage && !flow.clocks.contains(*name));
                flow.part_clocks.extend(made.map(|(name, _)| name.clone()));
            }
        }
        flow
    }

    pub fn new(language: Language, text: Text) -> Flow {
        Flow {
            language,
            text,
            filter_macro: None,
            comments: Vec::new(),
            parts: Vec::new(),
            shape: Vec::new(),
            spots: Vec::new(),
            obstacle: None,
            prefixed: false,
            columns: Columns { listed: BTreeMap::new(), rest: Column::Raw },
            named: BTreeSet::new(),
            made: BTreeMap::new(),
            made_unnamed: None,
            filled: None,
            gathered: BTreeMap::new(),
            clocks: ["now".to_owned()].into(),
            part_clocks: BTreeSet::new(),
            aggregated: false,
            stage: 0,
        }
    }

    pub fn unreadable(mut self, why: &str) -> Flow {
        let (text, span) = (self.text.value.clone(), 0..self.text.value.len());
        if !span.is_empty() {
            self.add(
                &Condition::Opaque(Arc::new(Opaque { text, span: span.clone(), role: Role::Detection })),
                span,
                None,
            );
        }
        Flow { obstacle: Some(format!("the query cannot be read: {why}")), ..self }
    }

    /// A field without its dataset's name. Datasets are capitalised, and the fields in them are not.
    pub fn bare<'a>(&self, mut field: &'a str) -> &'a str {
        while self.prefixed
            && field.starts_with(char::is_uppercase)
            && let Some((_, rest)) = field.split_once('.')
        {
            field = rest;
        }
        field
    }

    /// Adds a filter, and says whether it was understood. Without its parts, all from `lead` on can go.
    pub fn filter(&mut self, tokens: &[Token], conjuncts: Option<Conjuncts>, lead: Option<usize>) -> bool {
        let Some(conjuncts) = conjuncts else {
            self.opaque(tokens, Role::Detection);
            return false;
        };
        for (index, (condition, span)) in conjuncts.iter().enumerate() {
            let cut = match (conjuncts[..index].last(), conjuncts.get(index + 1)) {
                (Some((_, before)), _) => Some(before.end..span.end),
                (None, Some((_, after))) => Some(span.start..after.start),
                (None, None) => lead.map(|lead| lead..span.end),
            };
            self.add(condition, span.clone(), cut);
        }
        true
    }

    pub fn opaque(&mut self, tokens: &[Token], role: Role) {
        if !tokens.is_empty() {
            self.add(&tokens::opaque(tokens, role), tokens::span(tokens), None);
        }
    }

    fn add(&mut self, condition: &Condition, span: Span, cut: Option<Span>) {
        condition.fields().for_each(|field| self.read(field));
        if !matches!(condition, Condition::All(parts) if parts.is_empty()) {
            let [written, local] = [false, true].map(|local| condition.rewrite(&|node| self.settle(node, local)));
            self.parts.push(Conjunct { written, local, span, cut, stage: self.stage });
        }
    }

    /// A leaf with its role, its bare field names and its span in the file.
    fn settle(&self, node: &Condition, local: bool) -> Option<Condition> {
        let opaque = |text: &str, span: &Span, role| {
            let role = if self.reads_clock(text) { Role::Time } else { role };
            Condition::Opaque(Arc::new(Opaque { text: text.to_owned(), span: self.text.in_file(span), role }))
        };
        let is_raw = |field: &str| self.columns.get(field) == Column::Raw && !matches!(field, "_raw" | "@rawstring");
        let is_local = |clause: &Clause| match clause.field {
            Some(_) => clause.fields().all(is_raw),
            None => self.columns.rest == Column::Raw,
        };
        match node {
            Condition::Opaque(node) => Some(opaque(&node.text, &node.span, node.role)),
            Condition::Clause(clause) if local && !is_local(clause) => {
                Some(opaque(&clause.label, &clause.span, Role::Detection))
            }
            Condition::Clause(clause) => {
                let mut tests = clause.tests.clone();
                for test in &mut tests {
                    if let Test::Field { other, .. } = test {
                        *other = self.bare(other).to_owned();
                    }
                }
                let field = clause.field.as_deref();
                let selects = field.is_some_and(|field| self.language.selects_data(field));
                Some(Condition::from(Clause {
                    field: field.map(|field| self.bare(field).to_owned()),
                    tests,
                    label: clause.label.clone(),
                    span: self.text.in_file(&clause.span),
                    role: if selects { Role::Source } else { Role::Detection },
                }))
            }
            _ => None,
        }
    }

    fn reads_clock(&self, text: &str) -> bool {
        mentions(text, &self.clocks)
    }

    fn turns_on_clock(&self, text: &str) -> bool {
        self.reads_clock(text) || mentions(text, &self.part_clocks)
    }

    /// Whether the time of the run is one of several things that decide a part, in a field or in a subsearch.
    pub fn hides_clock(&self, part: &Conjunct) -> bool {
        let text = &self.text.value[part.span.clone()];
        let has_subsearch = self.language == Language::Spl && text.split('"').step_by(2).any(|code| code.contains('['));
        mentions(text, &self.part_clocks) || (has_subsearch && self.reads_clock(text))
    }

    /// Adds the condition that all the parts of at least one branch hold.
    pub fn either(&mut self, branches: &[Vec<Conjunct>], span: Span, cut: Option<Span>) {
        let join = |side: fn(&Conjunct) -> &Condition| {
            let each = branches.iter().map(|parts| Condition::all(parts.iter().map(side).cloned().collect()));
            let each: Vec<_> = each.collect();
            // "Not this, or not that" is how CQL leaves out what is both, when one of them is a function.
            let negated =
                each.iter().map(|one| if let Condition::Not(inner) = one { Some(*inner.clone()) } else { None });
            negated.collect::<Option<_>>().map_or_else(|| Condition::any(each), |inner| !Condition::all(inner))
        };
        if !branches.iter().any(Vec::is_empty) {
            self.parts.push(Conjunct {
                written: join(|part| &part.written),
                local: join(|part| &part.local),
                span,
                cut,
                stage: self.stage,
            });
        }
    }

    pub fn spot(&mut self, after: &[Token], form: Form) {
        self.spots.push(Spot { after: tokens::span(after), form, stage: self.stage, columns: self.columns.clone() });
    }

    pub fn read(&mut self, field: &str) {
        let column = self.columns.get(field);
        if column != Column::Gone && !field.contains('*') {
            self.columns.listed.insert(field.to_owned(), column);
            if self.made_unnamed.is_none() {
                self.named.insert(self.bare(field).to_owned());
            }
        }
    }

    /// Gives `field` a new meaning from this stage on.
    pub fn make(&mut self, field: &str, column: Column) {
        self.made.insert(self.bare(field).to_owned(), self.stage);
        self.columns.listed.insert(field.to_owned(), column);
    }

    /// After an aggregate, a computed value may rest on many events.
    pub fn compute(&mut self, field: &str) {
        self.make(field, if self.aggregated { Column::Gone } else { Column::Computed });
    }

    pub fn assign(&mut self, field: &str, expression: &[Token]) {
        let text = tokens::spelled(expression);
        let chooses = expression.iter().any(|token| token.is("if") || token.is("case")) && !is_flag(expression);
        if !chooses && self.reads_clock(&text) {
            self.clocks.insert(field.to_owned());
        } else if self.turns_on_clock(&text) {
            self.part_clocks.insert(field.to_owned());
        }
        self.compute(field);
    }

    pub fn rename(&mut self, from: &str, to: &str) {
        self.read(from);
        let column = self.columns.get(from);
        self.columns.listed.insert(from.to_owned(), Column::Gone);
        if let Some(separator) = self.gathered.get(self.bare(from)).cloned() {
            self.gather(to, &separator);
        }
        if self.bare(from) == self.bare(to) {
            self.columns.listed.insert(to.to_owned(), column);
        } else {
            self.make(to, if column == Column::Gone { column } else { Column::Computed });
        }
    }

    pub fn gather(&mut self, field: &str, separator: &str) {
        if !separator.is_empty() {
            self.gathered.insert(self.bare(field).to_owned(), separator.to_owned());
        }
    }

    /// The stage gives missing fields a value.
    pub fn fill(&mut self) {
        self.filled = Some(self.stage);
    }

    /// Any field may have changed.
    pub fn blur(&mut self) {
        let columns = self.columns.listed.values_mut().chain([&mut self.columns.rest]);
        columns.filter(|column| **column == Column::Raw).for_each(|column| *column = Column::Computed);
    }

    /// The stage creates fields that it does not name. `column` is what a field not met so far may now be.
    pub fn extract(&mut self, column: Column) {
        self.made_unnamed = Some(self.stage);
        if self.columns.rest == Column::Raw {
            self.columns.rest = column;
        }
    }

    pub fn keep(&mut self, fields: &[String]) {
        fields.iter().for_each(|field| self.read(field));
        let listed = fields.iter().map(|field| (field.clone(), self.columns.get(field))).collect();
        self.columns = Columns { listed, rest: Column::Gone };
    }

    /// From here on a row stands for all the events that share `keys`.
    pub fn group(&mut self, keys: &[String]) {
        self.keep(keys);
        self.aggregated = true;
    }

    /// A stage that may do anything to rows and fields.
    pub fn unknown(&mut self, stage: &[Token]) {
        self.opaque(stage, Role::Detection);
        self.group(&[]);
        self.extract(Column::Gone);
    }

    /// The whole condition at face value, but for the part at position `skipped`.
    pub fn written(&self, skipped: Option<usize>) -> Condition {
        let kept = self.parts.iter().enumerate().filter(|(index, _)| Some(*index) != skipped);
        Condition::All(kept.map(|(_, part)| part.written.clone()).collect())
    }

    /// The scalar in which a span of the query was written, and where that starts in the query.
    pub fn home(&self, span: &Span) -> (usize, &Text) {
        match &self.filter_macro {
            Some((start, text)) if *start <= span.start && span.end <= start + text.value.len() => (*start, text),
            _ => (0, &self.text),
        }
    }
}

//! From files to a set of rules, with filters attached and correlations resolved.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use rayon::prelude::*;
use walkdir::WalkDir;

use crate::diagnostic::suggest;
use crate::sigma::{self, Document};
use crate::spl::{self, Macros};
use crate::{Body, Diagnostic, Fault, Filter, Level, Rule, RuleFile, Span, budget, query, yaml};

/// What a document costs besides its values.
const DOCUMENT_BYTES: usize = 8 << 10;

/// Ends the name of the file that holds a rule's test cases.
pub const CASES_SUFFIX: &str = ".cases.ndjson";

/// What rules may refer to outside their own text.
#[derive(Clone, Debug, Default)]
pub struct Context {
    /// Values for Sigma's `expand` modifier.
    pub placeholders: IndexMap<String, Vec<String>>,
}

/// The rules that loaded, and what was wrong with the rest.
#[derive(Debug, Default)]
pub struct RuleSet {
    pub rules: Vec<Rule>,
    pub filters: Vec<Arc<Filter>>,
    pub diagnostics: Vec<Diagnostic>,
    pub context: Context,
    /// The rules with each id, name and title, in that order of precedence.
    index: [HashMap<String, Vec<usize>>; 3],
}

/// Whether a file in a rules folder holds rules, going by its path inside that folder.
pub fn is_rule_file(path: &Path) -> bool {
    let is_yaml = path
        .extension()
        .is_some_and(|extension| ["yml", "yaml"].iter().any(|yaml| extension.eq_ignore_ascii_case(yaml)));
    is_yaml && !path.iter().any(|name| name.as_encoded_bytes().starts_with(b"."))
}

impl RuleSet {
    /// Loads files and folders. Fails only when a path cannot be opened.
    pub fn load(paths: &[PathBuf], context: &Context) -> io::Result<RuleSet> {
        Ok(RuleSet::parse(&RuleSet::read(paths)?, context))
    }

    /// The rule files at and under `paths`, in name order, and the Splunk macros that belong to them.
    pub fn read(paths: &[PathBuf]) -> io::Result<Vec<Arc<RuleFile>>> {
        let mut files = indexmap::IndexSet::new();
        let macros: indexmap::IndexSet<_> = paths.iter().filter_map(|path| spl::macros_folder(path)).collect();
        for root in paths.iter().chain(&macros) {
            let entries = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
            for entry in entries
                .filter_entry(|entry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b"."))
            {
                let entry = entry?;
                if !entry.file_type().is_dir() && (entry.depth() == 0 || is_rule_file(entry.file_name().as_ref())) {
                    files.insert(entry.into_path());
                }
            }
        }
        Vec::from_iter(files).into_par_iter().map(|path| RuleFile::read(&path)).collect()
    }

    pub fn parse(files: &[Arc<RuleFile>], context: &Context) -> RuleSet {
        let mut set = RuleSet { context: context.clone(), ..RuleSet::default() };
        let mut macros = Macros::default();
        for file in files {
            macros.add(file);
        }
        let macros = Arc::new(macros);
        for document in files.par_iter().flat_map_iter(|file| parse_file(file, context, &macros)).collect::<Vec<_>>() {
            match document {
                Ok(Document::Rule(rule)) => set.rules.push(*rule),
                Ok(Document::Filter(filter)) => set.filters.push(Arc::new(filter)),
                Err(diagnostic) => set.diagnostics.push(diagnostic),
            }
        }
        set.build_index();
        set.drop_unresolved_correlations();
        set.report_duplicates();
        set.attach_filters();
        set
    }

    /// The rules of one file, whatever they refer to outside it.
    pub fn parse_alone(file: &Arc<RuleFile>, context: &Context) -> Vec<Rule> {
        let rule = |document| if let Ok(Document::Rule(rule)) = document { Some(*rule) } else { None };
        parse_file(file, context, &Arc::default()).into_iter().filter_map(rule).collect()
    }

    /// The rules with this id, else this name, else this title, in any letter case. Splunk's alerts put
    /// `ESCU - ` and ` - Rule` around a name.
    pub fn find(&self, name: &str) -> &[usize] {
        let name = name.trim().to_lowercase();
        let inner = name.strip_prefix("escu - ").and_then(|name| name.strip_suffix(" - rule"));
        let mut names = [name.as_str()].into_iter().chain(inner);
        names.find_map(|name| self.index.iter().find_map(|index| index.get(name))).map_or(&[], Vec::as_slice)
    }

    /// The title of the rule that alerts call `name`, or that name if no such rule is loaded.
    pub fn title_of<'a>(&'a self, name: &'a str) -> &'a str {
        self.find(name).first().map_or(name, |&rule| &self.rules[rule].title)
    }

    /// The rules whose text or filters differ in `later`, each with its version there if it still has one.
    pub fn edited_in<'a>(&self, later: &'a RuleSet) -> Vec<(usize, Option<&'a Rule>)> {
        let filters = |rule: &Rule| Vec::from_iter(rule.filters.iter().map(|filter| filter.condition.canonical()));
        // Git may change line endings on checkout.
        let is_same = |old: &Rule, new: &Rule| {
            old.text().lines().eq(new.text().lines()) && old.logic() == new.logic() && filters(old) == filters(new)
        };
        let edited = |(position, old): (usize, &Rule)| {
            let named = || {
                [old.key(), &old.title].into_iter().flat_map(|name| later.find(name)).map(|&rule| &later.rules[rule])
            };
            (!named().any(|new| is_same(old, new))).then(|| (position, named().next()))
        };
        self.rules.iter().enumerate().filter_map(edited).collect()
    }

    pub fn errors(&self) -> impl Iterator<Item = &Diagnostic> {
        self.diagnostics.iter().filter(|diagnostic| diagnostic.level == Level::Error)
    }

    fn build_index(&mut self) {
        self.index = Default::default();
        for (position, rule) in self.rules.iter().enumerate() {
            for (index, name) in self.index.iter_mut().zip([rule.id.as_ref(), rule.name.as_ref(), Some(&rule.title)]) {
                name.into_iter().for_each(|name| index.entry(name.to_lowercase()).or_default().push(position));
            }
        }
    }

    fn report_duplicates(&mut self) {
        for (position, rule) in self.rules.iter().enumerate() {
            for (key, value, index) in [("id", &rule.id, &self.index[0]), ("name", &rule.name, &self.index[1])] {
                let Some(value) = value else { continue };
                let first = index[&value.to_lowercase()][0];
                if first != position {
                    let start = rule.span.start + rule.file.text[rule.span.clone()].find(value.as_str()).unwrap_or(0);
                    let message = format!("the {key} `{value}` is also that of {}", self.rules[first].location());
                    let hint =
                        format!("both rules run, but their alerts cannot be told apart; give this one its own {key}");
                    self.diagnostics.push(
                        Fault::new("duplicate-id", &(start..start + value.len()), message, hint).error_in(&rule.file),
                    );
                }
            }
        }
    }

    fn resolve(&self, name: &str, span: &Span) -> Result<usize, Fault> {
        match self.find(name) {
            [only] => Ok(*only),
            [] => {
                let names = self.rules.iter().filter_map(|rule| rule.name.as_deref());
                let hint = suggest(name, names, "load that rule too, or fix it if it is broken");
                Err(Fault::new("unknown-rule", span, format!("no loaded rule has the id or name `{name}`"), hint))
            }
            _ => Err(Fault::new(
                "ambiguous-rule",
                span,
                format!("several rules answer to `{name}`"),
                "give each its own id",
            )),
        }
    }

    /// Keeps the correlations that rest, in the end, on loaded detections. What is left refers to a missing
    /// rule or to itself.
    fn drop_unresolved_correlations(&mut self) {
        let members = |set: &RuleSet, rule: &Rule| -> Result<Vec<usize>, Fault> {
            rule.correlation()
                .iter()
                .flat_map(|correlation| &correlation.references)
                .map(|(name, span)| set.resolve(name, span))
                .collect()
        };
        let resolved: Vec<_> = self.rules.iter().map(|rule| members(self, rule)).collect();
        // How many rules a walk down from each one meets, as far as that is known to end.
        let mut reach: Vec<Option<usize>> = vec![None; self.rules.len()];
        for _ in 0..=MAX_CHAIN {
            let below = |members: &Vec<usize>| members.iter().map(|&member| reach[member]).sum::<Option<usize>>();
            let own = |members: &Result<_, _>| Some(1 + below(members.as_ref().ok()?)?).filter(|&n| n <= MAX_REACH);
            reach = resolved.iter().map(own).collect();
        }
        let sound = Vec::from_iter(reach.iter().map(Option::is_some));
        if sound.contains(&false) {
            for ((rule, members), sound) in std::mem::take(&mut self.rules).into_iter().zip(resolved).zip(sound) {
                if sound {
                    self.rules.push(rule);
                    continue;
                }
                let message = format!(
                    "the correlation rests on itself, on a broken one, on a chain of more than {MAX_CHAIN} or on more than 10,000 rules"
                );
                let circular =
                    || Fault::new("broken-chain", &rule.span, message, "follow its `rules` down to detections");
                self.diagnostics.push(members.err().unwrap_or_else(circular).error_in(&rule.file));
            }
            self.build_index();
        }
        let mut generated = HashMap::new();
        for position in 0..self.rules.len() {
            let members = members(self, &self.rules[position]).unwrap_or_default();
            if let Body::Correlation(correlation) = &mut self.rules[position].body {
                members.iter().for_each(|&member| *generated.entry(member).or_insert(false) |= correlation.generate);
                correlation.rules = members;
            }
        }
        generated.into_iter().for_each(|(member, generate)| self.rules[member].raises_alerts = generate);
    }

    fn attach_filters(&mut self) {
        for filter in &self.filters {
            let fits = |rule: &Rule| rule.correlation().is_none() && filter.logsource.accepts(&rule.logsource);
            let mut targets: Vec<usize> = Vec::new();
            if filter.rules.is_empty() {
                targets.extend((0..self.rules.len()).filter(|&rule| fits(&self.rules[rule])));
            }
            for (name, span) in &filter.rules {
                let misfit = || {
                    let message =
                        format!("the filter is not applied to `{name}`, which is no {} detection", filter.logsource);
                    Fault::new(
                        "filter-logsource",
                        span,
                        message,
                        "give the filter that rule's logsource, or name a correlation's base rule",
                    )
                };
                match self
                    .resolve(name, span)
                    .and_then(|rule| fits(&self.rules[rule]).then_some(rule).ok_or_else(misfit))
                {
                    Ok(rule) => targets.push(rule),
                    Err(fault) => self.diagnostics.push(fault.warning_in(&filter.file)),
                }
            }
            targets.into_iter().for_each(|rule| self.rules[rule].filters.push(filter.clone()));
        }
    }
}

const MAX_CHAIN: usize = 8;
/// A rule counts once for each way to it, since those multiply along a chain.
const MAX_REACH: usize = 10_000;

pub(crate) fn parse_file(
    file: &Arc<RuleFile>,
    context: &Context,
    macros: &Arc<Macros>,
) -> Vec<Result<Document, Diagnostic>> {
    let too_large = |message: String| {
        vec![Err(Fault::new("too-large", &(0..0), message, "split it").error_in(&RuleFile::new(&file.path, "")))]
    };
    if let Err(error) = file.check_size() {
        return too_large(error.to_string());
    }
    let parse = |span: Span| {
        let root = yaml::parse(&file.text, &span).map_err(|fault| fault.error_in(file)).transpose()?;
        if root.as_ref().is_ok_and(|root| spl::is_other_content(root, file)) {
            return None;
        }
        Some(root.and_then(|root| match query::parse(&root, file, macros) {
            Some(rule) => rule.map(|rule| Document::Rule(rule.into())).map_err(|fault| fault.error_in(file)),
            None => sigma::parse(&root, file, context),
        }))
    };
    let documents = yaml::documents(&file.text).into_iter().take_while(|_| budget::spend(DOCUMENT_BYTES).is_ok());
    budget::within(|| documents.filter_map(parse).collect()).unwrap_or_else(too_large)
}

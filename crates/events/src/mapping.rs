//! How logs map to Sigma's sources and field names. The built-in mapping is `data/mapping.toml`.

use indexmap::IndexMap;
use serde::Deserialize;
use squelch_records::LogSource;

use crate::DateOrder;

/// The `[logs]` table of the settings, which has the same form as the built-in mapping and goes before it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mapping {
    pub date_order: Option<DateOrder>,
    pub(crate) time: Vec<String>,
    pub(crate) wrappers: Wrappers,
    pub(crate) entities: IndexMap<String, Vec<String>>,
    pub(crate) fields: Aliases,
    pub sources: Vec<SourceDefinition>,
    /// The source of events that no definition recognises.
    #[serde(skip)]
    pub assumed: Option<LogSource>,
}

/// Objects whose keys are fields in their own right.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Wrappers {
    pub data: Vec<String>,
    pub envelope: Vec<String>,
}

/// For each field that rules name, where else to look for it.
pub(crate) type Aliases = IndexMap<String, Vec<Alias>>;

#[derive(Clone, Debug, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a field name, { join = [...], with = '...' } or { from = '...', values = {...} }"
)]
pub(crate) enum Alias {
    Name(String),
    Join { join: Vec<String>, with: String },
    Translate { from: String, values: IndexMap<String, String> },
}

impl Alias {
    pub fn names(&self) -> &[String] {
        match self {
            Alias::Name(name) | Alias::Translate { from: name, .. } => std::slice::from_ref(name),
            Alias::Join { join, .. } => join,
        }
    }
}

/// What makes an event belong to a log source.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SourceDefinition {
    product: Option<String>,
    category: Option<String>,
    service: Option<String>,
    pub(crate) when: IndexMap<String, Values>,
    pub(crate) unless: IndexMap<String, Values>,
    pub(crate) has: Vec<String>,
    pub(crate) fields: Aliases,
}

impl SourceDefinition {
    pub fn logsource(&self) -> LogSource {
        LogSource { product: self.product.clone(), category: self.category.clone(), service: self.service.clone() }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "text, a number or a list of them")]
pub(crate) enum Values {
    Text(String),
    Number(i64),
    List(Vec<Values>),
}

impl Values {
    pub fn lowercase(&self) -> Vec<String> {
        match self {
            Values::Text(text) => vec![text.to_ascii_lowercase()],
            Values::Number(number) => vec![number.to_string()],
            Values::List(list) => list.iter().flat_map(Values::lowercase).collect(),
        }
    }
}

impl Mapping {
    /// Where to look for the field that rules call `name`, in events of the source with this number.
    pub(crate) fn aliases(&self, name: &str, source: Option<usize>) -> Vec<Alias> {
        let of_source = source.and_then(|source| self.sources.get(source)?.fields.get(name));
        let mut aliases: Vec<Alias> = of_source.into_iter().chain(self.fields.get(name)).flatten().cloned().collect();
        // The name itself comes first, unless its aliases give it another turn.
        if !aliases.iter().any(|alias| matches!(alias, Alias::Name(alias) if alias == name)) {
            aliases.insert(0, Alias::Name(name.to_owned()));
        }
        aliases
    }

    /// This mapping followed by the built-in one.
    pub(crate) fn with_built_in(mut self) -> Mapping {
        let built_in: Mapping =
            toml::from_str(include_str!("../data/mapping.toml")).expect("every test loads this file");
        self.time.extend(built_in.time);
        self.wrappers.data.extend(built_in.wrappers.data);
        self.wrappers.envelope.extend(built_in.wrappers.envelope);
        for (kind, names) in built_in.entities {
            self.entities.entry(kind).or_default().extend(names);
        }
        for (field, aliases) in built_in.fields {
            self.fields.entry(field).or_default().extend(aliases);
        }
        self.sources.extend(built_in.sources);
        self
    }
}

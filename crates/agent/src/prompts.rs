//! The prompt files: the defaults in `prompts/`, and a folder of the user's that replaces them file by file.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crate::SetupError;

macro_rules! embedded {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../../../prompts/", $name, ".md")))),*] };
}

const DEFAULTS: &[(&str, &str)] = &embedded![
    "trust",
    "aliases",
    "environment",
    "query-essentials",
    "triage-investigator",
    "triage-cloud",
    "triage-tuning",
    "triage-update",
];

/// The text of each prompt file, by its name without `.md`.
pub struct Prompts(BTreeMap<&'static str, String>);

impl Prompts {
    /// A markdown file in `folder` that replaces no default is refused, since it is most likely misspelled.
    pub fn load(folder: Option<&Path>) -> Result<Prompts, SetupError> {
        let mut prompts = BTreeMap::from_iter(DEFAULTS.iter().map(|&(name, text)| (name, text.to_owned())));
        let Some(folder) = folder else { return Ok(Prompts(prompts)) };
        for entry in fs::read_dir(folder).map_err(|error| SetupError::new(folder.display(), error))? {
            let path = entry.map_err(|error| SetupError::new(folder.display(), error))?.path();
            let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".md"));
            let Some(name) = name.filter(|&name| name != "README") else { continue };
            let known = || Vec::from_iter(DEFAULTS.iter().map(|(name, _)| format!("{name}.md"))).join(", ");
            let unknown = || SetupError::new(path.display(), format!("is none of the prompt files: {}", known()));
            *prompts.get_mut(name).ok_or_else(unknown)? =
                fs::read_to_string(&path).map_err(|error| SetupError::new(path.display(), error))?;
        }
        Ok(Prompts(prompts))
    }

    /// The named files, one after the other.
    pub(crate) fn stack<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> String {
        let texts = names.into_iter().map(|name| self.0[name].trim()).filter(|text| !text.is_empty());
        Vec::from_iter(texts).join("\n\n")
    }
}

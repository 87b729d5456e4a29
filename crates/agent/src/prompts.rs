//! Prompt files and lane manifests: the defaults in `prompts/`, and a folder of the user's that replaces them file by
//! file and may add more.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::Deserialize;

use crate::SetupError;

// The build script lists the folder as `(file name, text)`.
const DEFAULTS: &[(&str, &str)] = &include!(concat!(env!("OUT_DIR"), "/prompts.rs"));

/// The part of a lane that a team can change: `NAME.toml` beside the prompt files.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Manifest {
    /// The files of the system prompt, without `.md`.
    pub prompts: Vec<String>,
    /// Which of the tools that the lane offers the model gets. By default, all.
    tools: Option<Vec<String>>,
    /// Can only lower the limit of `[agent]`.
    pub max_turns: Option<usize>,
    /// How often a faulty answer goes back to the model.
    #[serde(default = "two")]
    pub corrections: usize,
    /// False for an answer that goes into later prompts, where real names would reach the model.
    pub aliases_in_answer: Option<bool>,
}

fn two() -> usize {
    2
}

impl Manifest {
    pub fn allows(&self, tool: &str) -> bool {
        self.tools.as_ref().is_none_or(|allowed| allowed.iter().any(|name| name == tool))
    }
}

/// Prompt files and manifests, by their names without the ending.
#[derive(Default)]
pub(crate) struct Prompts {
    texts: BTreeMap<String, String>,
    manifests: BTreeMap<String, Manifest>,
}

impl Prompts {
    /// A prompt file in `folder` that nothing uses is refused, since it is most likely misspelled.
    pub fn load(folder: Option<&Path>) -> Result<Prompts, SetupError> {
        let mut prompts = Prompts::default();
        DEFAULTS.iter().try_for_each(|(file, text)| prompts.add(Path::new(file), text))?;
        let Some(folder) = folder else { return Ok(prompts) };
        let defaults = Vec::from_iter(prompts.texts.keys().cloned());
        for entry in fs::read_dir(folder).map_err(|error| SetupError::new(folder.display(), error))? {
            let path = entry.map_err(|error| SetupError::new(folder.display(), error))?.path();
            if path.extension().is_some_and(|ending| ending == "md" || ending == "toml") {
                prompts.add(
                    &path,
                    &squelch_records::read_text(&path).map_err(|error| SetupError::new(path.display(), error))?,
                )?;
            }
        }
        let named = Vec::from_iter(prompts.manifests.values().flat_map(|manifest| &manifest.prompts));
        let fail = |name: &str, fault: &str| Err(SetupError::new(folder.join(format!("{name}.md")).display(), fault));
        if let Some(name) = prompts.texts.keys().find(|name| !defaults.contains(name) && !named.contains(name)) {
            return fail(
                name,
                &format!("is none of the prompt files ({}), and no manifest names it", defaults.join(", ")),
            );
        }
        match named.iter().find(|name| !prompts.texts.contains_key(**name)) {
            Some(name) => fail(name, "is named by a manifest, but does not exist"),
            None => Ok(prompts),
        }
    }

    fn add(&mut self, file: &Path, text: &str) -> Result<(), SetupError> {
        let name = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        if file.extension().is_some_and(|ending| ending == "toml") {
            self.manifests.insert(name, toml::from_str(text).map_err(|error| SetupError::new(file.display(), error))?);
        } else if name != "README" {
            self.texts.insert(name, text.to_owned());
        }
        Ok(())
    }

    pub fn manifest(&self, lane: &str) -> Option<&Manifest> {
        self.manifests.get(lane)
    }

    /// The named files and then `skill`, one after the other.
    pub fn stack<'a>(&self, names: impl IntoIterator<Item = &'a str>, skill: &str) -> String {
        let texts = names.into_iter().map(|name| &*self.texts[name]).chain([skill]);
        Vec::from_iter(texts.map(str::trim).filter(|text| !text.is_empty())).join("\n\n")
    }
}

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use squelch_forge::git::{Origin, Repo};
use squelch_server::console::Demo;

use super::{Outcome, repository};
use crate::console;

/// Prose follows `# `, and an example follows a bare `#`.
const TEMPLATE: &str = include_str!("template.toml");

/// Write a commented squelch.toml
#[derive(Args)]
pub struct Init {
    /// Where to write it
    #[arg(default_value = ".", value_name = "DIR")]
    folder: PathBuf,

    /// Also write example rules and their alerts, to try `tune` on
    #[arg(long)]
    example: bool,
}

impl Init {
    pub fn run(self) -> Result<Outcome> {
        let mut text = TEMPLATE.to_owned();
        fs::create_dir_all(&self.folder).with_context(|| format!("cannot write {}", self.folder.display()))?;
        let repo = Repo::discover(&self.folder)?;
        if let Some(Origin { url, project }) = repo.as_ref().map(Repo::origin).transpose()?.flatten() {
            let kinds = [("github", "github"), ("gitlab", "gitlab"), ("gitea", "gitea"), ("codeberg", "gitea")];
            let kind = kinds.into_iter().find(|(name, _)| url.contains(name)).map(|(_, kind)| kind);
            // A forge of an unknown kind stays an example, for the user to finish.
            let mark = if kind.is_some() { "" } else { "#" };
            let lines = [
                "[forge]".into(),
                format!("kind = {:?}", kind.unwrap_or("gitlab")),
                format!("url = {url:?}"),
                format!("project = {project:?}"),
            ];
            let start = text.find("#[forge]").context("the template has no forge")?;
            let length: usize = text[start..].split_inclusive('\n').take(lines.len()).map(str::len).sum();
            text.replace_range(start..start + length, &lines.map(|line| format!("{mark}{line}\n")).concat());
        }
        if let Some(main) = repo.map(|repo| repo.main_branch(None)).transpose()?.flatten() {
            text = text.replace(r#"base_branch = "main""#, &format!("base_branch = {}", toml::Value::from(main.name)));
        }

        let files = [("squelch.toml", &*text)].into_iter().chain(Demo::tuning_example().filter(|_| self.example));
        let files = Vec::from_iter(files.map(|(name, text)| (self.folder.join(name), text)));
        if let Some((path, _)) = files.iter().find(|(path, _)| path.exists()) {
            bail!("{} exists already, so nothing was written", path.display())
        }
        repository::write_together(files.iter().map(|(path, text)| (path.as_path(), text.as_bytes())))?;
        files.iter().for_each(|(path, _)| console::say(format!("Wrote {}", path.display())));
        Ok(Outcome::Done)
    }
}

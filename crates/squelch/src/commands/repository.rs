//! The rules folder that a command changes: in the work tree, or as the main branch has it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use squelch_connect::http::Backoff;
use squelch_events::Draft;
use squelch_forge::publish::{self, Publisher};
use squelch_forge::{Checkout, client};
use squelch_rules::RuleSet;
use squelch_tune::{Evidence, FileEdit};

use super::inputs::checked;
use crate::console;
use crate::settings::Settings;

/// Rules whose faults have been reported, and of which at least one loaded.
pub struct Rules(squelch_forge::Rules);

impl std::ops::Deref for Rules {
    type Target = squelch_forge::Rules;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Rules {
    pub fn in_work_tree(folder: &Path, settings: &Settings) -> Result<Rules> {
        Rules::checked(squelch_forge::Rules::in_work_tree(folder, &settings.rule_context())?, folder.to_owned())
    }

    pub fn on_main(checkout: &Checkout, settings: &Settings) -> Result<Rules> {
        let place = format!("`{}` on {}", checkout.folder, checkout.main.name);
        Rules::checked(squelch_forge::Rules::on_main(checkout, &[], &settings.rule_context())?, place.into())
    }

    fn checked(mut rules: squelch_forge::Rules, place: PathBuf) -> Result<Rules> {
        rules.set = checked(rules.set, &[place])?;
        Ok(Rules(rules))
    }

    /// The rules that `name` is the id, exact name or path of. Only loaded rules answer, so none outside the folder does.
    pub fn named(&self, name: &str, folder: &Path) -> Result<Vec<usize>> {
        let rules = &self.set.rules;
        let by_name = self.exactly(name);
        let paths = [PathBuf::from(name), folder.join(name)].map(|path| std::path::absolute(path).ok());
        let by_path: Vec<_> = (0..rules.len())
            .filter(|&rule| paths.contains(&std::path::absolute(&rules[rule].file.path).ok()))
            .collect();
        match (&by_name[..], &by_path[..]) {
            ([_], _) => Ok(by_name),
            ([], []) => bail!("no rule in {} has the id, exact name or path `{name}`", folder.display()),
            ([], _) => Ok(by_path),
            _ => bail!(
                "`{name}` names several rules: {}; give its path",
                console::some_of(by_name.iter().map(|&rule| rules[rule].location()), 5)
            ),
        }
    }
}

pub fn today() -> jiff::civil::Date {
    jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::now()).date()
}

pub fn checkout(folder: &Path, settings: &Settings) -> Result<Option<Checkout>> {
    Ok(Checkout::open(folder, settings.base_branch())?)
}

pub fn required<'a>(checkout: Option<&'a Checkout>, flag: &str) -> Result<&'a Checkout> {
    checkout.with_context(|| format!("{flag} needs the rules to be in a git repository with a main branch"))
}

/// Finds each rule's last real change, and with `split`, forgets the benign alerts from before it.
pub fn last_changes(
    checkout: &Checkout,
    set: &RuleSet,
    evidence: &mut Evidence,
    split: bool,
    settings: &Settings,
) -> Result<BTreeMap<usize, jiff::Timestamp>> {
    let rules: Vec<_> = (0..set.rules.len()).filter(|&rule| !evidence.rules[rule].is_empty()).collect();
    let changes = checkout.last_real_changes(set, &rules, &settings.tune.bot_authors)?;
    let times: BTreeMap<_, _> =
        rules.into_iter().zip(changes).filter_map(|(rule, change)| Some((rule, change?.time))).collect();
    if split {
        times.iter().for_each(|(&rule, &time)| evidence.rules[rule].keep_since(time));
        if checkout.repo.is_shallow()? {
            console::warning("this clone is shallow, so a rule's last change may not be known");
        }
    }
    Ok(times)
}

/// Makes the edits together, and only if each file is still as it was read.
pub fn write<'a>(edits: impl IntoIterator<Item = &'a FileEdit> + Clone) -> Result<()> {
    for FileEdit { before, after } in edits.clone() {
        let is_same = fs::read(&after.path).ok().as_ref() == before.as_ref().map(|before| &before.bytes);
        ensure!(is_same, "cannot write {}: it has changed since it was read", after.path.display());
    }
    write_together(edits.into_iter().map(|edit| (&*edit.after.path, &*edit.after.bytes)))
}

/// Changes no file until all of them are on disk, so that a full disk cannot part a rule from its tests.
pub fn write_together<'a>(files: impl Iterator<Item = (&'a Path, &'a [u8])>) -> Result<()> {
    let failed = |path: &Path| format!("cannot write {}", path.display());
    let mut drafts = BTreeMap::new();
    for (path, content) in files {
        let draft = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| Draft::holding(path, content));
        let earlier = drafts.insert(path, draft.with_context(|| failed(path))?);
        ensure!(earlier.is_none(), "{}: two changes are for it", failed(path));
    }
    drafts.into_iter().try_for_each(|(path, draft)| draft.finish().with_context(|| failed(path)))
}

pub fn publisher(checkout: &Checkout, settings: &Settings) -> Result<Publisher> {
    let forge = settings.forge.as_ref().context("--open-mr needs a [forge] table in squelch.toml")?;
    ensure!(
        !checkout.main.unpushed,
        "{} has commits that are not pushed, so the forge does not know the rules as they are here",
        checkout.main.name
    );
    Ok(Publisher::new(client::connect(forge, &checkout.folders(), Backoff::default())?, forge.max_open))
}

/// What became of a request, for programs and for people.
#[derive(serde::Serialize)]
pub struct Published {
    pub title: String,
    pub status: &'static str,
    pub detail: String,
}

impl Published {
    pub fn attempt(publisher: &mut Publisher, request: &publish::Request) -> Published {
        let (status, detail) = match publisher.publish(request) {
            Ok(publish::Outcome::Opened(url)) => ("opened", url),
            Ok(publish::Outcome::AlreadyOpen(url)) => ("already_open", url),
            Ok(publish::Outcome::Rejected(url)) => ("rejected_before", url),
            Ok(publish::Outcome::AlreadyMerged(url)) => ("already_merged", url),
            Ok(publish::Outcome::Deferred) => ("deferred", "enough requests are open".into()),
            Ok(publish::Outcome::Outdated(path)) => {
                ("failed", format!("{path} has changed on the forge; fetch and run again"))
            }
            Err(error) => ("failed", error.to_string()),
        };
        Published { title: request.title.clone(), status, detail }
    }

    pub fn has_failed(&self) -> bool {
        self.status == "failed"
    }
}

impl std::fmt::Display for Published {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {} ({})", self.title, self.status.replace('_', " "), self.detail)
    }
}

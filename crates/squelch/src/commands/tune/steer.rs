//! The engineer's say in what is mined, remembered from run to run.

use std::path::Path;

use anyhow::{Context, Error, Result, bail};
use clap::Args;
use squelch_rules::RuleFile;
use squelch_tune::{CHOICES_FILE, Choices, FileEdit, RuleChoices, Tuner};

use crate::commands::repository;
use crate::console;

#[derive(Args)]
#[command(
    next_help_heading = "Steering (remembered in the rules folder; for the rules named with --rule, else for all)"
)]
pub struct Steering {
    /// Never exclude on this field
    #[arg(long, value_name = "FIELD")]
    ban_field: Vec<String>,

    /// Never exclude this value
    #[arg(long, value_name = "VALUE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    ban_value: Vec<String>,

    /// Keep this exclusion of the proposal, by its name, and drop the others
    #[arg(long, value_name = "NAME", requires = "rule")]
    keep: Vec<String>,

    /// Turn down the proposal, except what is kept, and mine the next best
    #[arg(long, requires = "rule")]
    next: bool,

    /// Forget earlier choices first
    #[arg(long)]
    forget: bool,
}

impl Steering {
    /// The remembered choices with today's added and saved.
    pub fn apply(&self, folder: &Path, tuner: &Tuner, chosen: Option<&[usize]>) -> Result<Choices> {
        let path = folder.join(CHOICES_FILE);
        let before = RuleFile::read(&path).ok();
        let saved = Choices::read(before.as_deref()).map_err(Error::msg)?;
        let mut choices = saved.clone();
        let ban = |choices: &mut RuleChoices| {
            choices.banned_fields.extend(self.ban_field.iter().cloned());
            choices.banned_values.extend(self.ban_value.iter().cloned());
        };
        let key = |rule: usize| tuner.set.rules[rule].key().to_owned();
        if self.forget {
            choices.rules.retain(|name, _| chosen.is_some_and(|chosen| chosen.iter().all(|&rule| key(rule) != *name)));
            choices.all_rules = if chosen.is_some() { choices.all_rules } else { RuleChoices::default() };
        }
        if self.next || !self.keep.is_empty() {
            let Some(&[rule]) = chosen else { bail!("--keep and --next work on one rule at a time") };
            let reports = Tuner { choices: &choices, ..*tuner }.tune(chosen);
            let proposal = reports.iter().find(|report| report.position == rule).and_then(|report| report.proof());
            let proposed = &proposal.context("the rule has no proposal to keep or turn down")?.exclusions;
            choices.rules.entry(key(rule)).or_default().decide(proposed, &self.keep, self.next).map_err(Error::msg)?;
        }
        match chosen {
            Some(chosen) => chosen.iter().for_each(|&rule| ban(choices.rules.entry(key(rule)).or_default())),
            None => ban(&mut choices.all_rules),
        }
        choices.rules.retain(|_, choices| *choices != RuleChoices::default());
        if choices != saved {
            repository::write([&FileEdit { before, after: RuleFile::new(&path, toml::to_string(&choices)?) }])?;
            console::say(format!("Remembered in {}", path.display()));
        }
        Ok(choices)
    }
}

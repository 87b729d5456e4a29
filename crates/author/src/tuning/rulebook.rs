//! The team's rules folder, with all the settings that a proof needs.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use squelch_engine::source::EventSource;
use squelch_events::Mapping;
use squelch_forge::validator::ValidatorSettings;
use squelch_forge::{Checkout, Rules};
use squelch_rules::Context;
use squelch_tune::{Knowledge, TuneSettings};

use super::{Error, NominationSettings, Result};

/// Opens the SIEM on which each fix is also run.
pub type Connect = Box<dyn Fn() -> std::result::Result<Box<dyn EventSource>, String> + Send + Sync>;

/// Where the rules are, and how they are tuned. Its calls block, and any number of threads can share one.
#[allow(missing_docs, reason = "most fields are the settings of that name")]
pub struct Rulebook {
    pub folder: PathBuf,
    /// The branch that rules are read from, if not the repository's default.
    pub branch: Option<String>,
    pub context: Context,
    pub mapping: Mapping,
    pub knowledge: Knowledge,
    pub tune: TuneSettings,
    pub nominations: NominationSettings,
    pub validator: Option<ValidatorSettings>,
    pub siem: Option<Connect>,
    last_read: Mutex<Option<Arc<Shelf>>>,
}

/// The rules at one moment.
pub struct Shelf {
    /// None if they are not committed to a repository's main branch.
    pub checkout: Option<Checkout>,
    /// The rules.
    pub rules: Rules,
}

impl Rulebook {
    /// The rules in `folder`, with default settings.
    pub fn new(folder: PathBuf, knowledge: Knowledge) -> Rulebook {
        let (branch, context, mapping, tune, nominations, validator, siem, last_read) = Default::default();
        Rulebook { folder, branch, context, mapping, knowledge, tune, nominations, validator, siem, last_read }
    }

    /// The rules as the main branch has them now, else as they are on disk.
    pub fn shelf(&self) -> Result<Arc<Shelf>> {
        let mut last = self.last_read.lock().unwrap_or_else(PoisonError::into_inner);
        let committed = Checkout::open(&self.folder, self.branch.as_deref())?.map(|checkout| match &*last {
            Some(shelf) if shelf.checkout.as_ref().is_some_and(|read| read.main == checkout.main) => Ok(shelf.clone()),
            _ => self.shelf_at(checkout, &[]),
        });
        let shelf = match committed.transpose()?.filter(|shelf| !shelf.rules.set.rules.is_empty()) {
            Some(shelf) => shelf,
            None => Arc::new(Shelf { checkout: None, rules: Rules::in_work_tree(&self.folder, &self.context)? }),
        };
        Ok(last.insert(shelf).clone())
    }

    pub(super) fn shelf_at(&self, checkout: Checkout, instead: &[(String, String)]) -> Result<Arc<Shelf>> {
        Ok(Arc::new(Shelf { rules: Rules::on_main(&checkout, instead, &self.context)?, checkout: Some(checkout) }))
    }
}

impl Shelf {
    /// The one rule that alerts call `name`.
    pub fn find(&self, name: &str) -> Result<usize> {
        only(self.rules.set.find(name))
    }
}

pub(super) fn only(rules: &[usize]) -> Result<usize> {
    match rules {
        [rule] => Ok(*rule),
        [] => Err(Error::Refused("no rule in the repository has that id, name or title".into())),
        _ => Err(Error::Refused("several rules in the repository have that name".into())),
    }
}

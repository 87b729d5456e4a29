//! Proposals to tune a rule: their evidence, and what became of them on the forge.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use squelch_records::{Alert, Proposal, ProposalState, PublicationState, TuneBody};

use crate::db::{Transaction, column};
use crate::{Error, Result, Store, StoredProposal, alerts, proposals};

pub(crate) const BENIGN: &str = "label <> 'true_positive' AND labelled_by = 'person'";
/// Who is named for the decisions that code makes or reads from the forge.
const SQUELCH: &str = "squelch";
const FORGE: &str = "the forge's reviewers";
const PAGE: usize = 200;

/// What the publisher knows of a tune.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Publication {
    /// Where it stands.
    pub state: PublicationState,
    /// The merge request's page.
    pub url: Option<String>,
    /// Why it is held or stopped.
    pub detail: String,
    /// Paths from the repository's root with their text: as they were sent, and after a merge as they were merged.
    /// A tune that is held has them only if the forge may have its request, because a try broke off.
    #[serde(deserialize_with = "column::json", skip_serializing)]
    pub files: Vec<(String, String)>,
}

/// A tune with its fate.
#[derive(Clone, Debug, Serialize)]
pub struct StoredTune {
    /// The proposal.
    #[serde(flatten)]
    pub proposal: StoredProposal,
    /// Its body, read.
    #[serde(skip)]
    pub body: TuneBody,
    /// None until a publisher has seen it.
    pub publication: Option<Publication>,
}

/// Which tunes to read.
#[derive(Clone, Copy, Debug)]
pub enum TuneFilter<'a> {
    /// Every one.
    All,
    /// Those of the rule with this key.
    OfRule(&'a str),
    /// Those that a publisher has yet to open, or may have opened unawares.
    Unsent,
    /// Those whose merge request is open.
    Open,
    /// Those that people merged or rejected, which are the tuner's evaluation cases.
    Reviewed,
}

fn publication(db: &mut Transaction, proposal: i64) -> Result<Option<Publication>> {
    db.row("SELECT state, url, detail, files FROM publications WHERE proposal = ?1", params![proposal])
}

fn read(db: &mut Transaction, proposal: StoredProposal) -> Result<StoredTune> {
    let (body, publication) = (TuneBody::deserialize(&proposal.body)?, publication(db, proposal.id)?);
    Ok(StoredTune { proposal, body, publication })
}

fn select(db: &mut Transaction, filter: TuneFilter, before: i64, limit: usize) -> Result<Vec<StoredTune>> {
    let published =
        |states: &str| format!("id IN (SELECT proposal FROM publications WHERE publications.state {states})");
    let (condition, rule) = match filter {
        TuneFilter::All => ("1 = 1".into(), None),
        TuneFilter::OfRule(rule) => ("subject = ?3".into(), Some(Value::from(rule))),
        TuneFilter::Unsent => {
            let (done, begun) = (published("<> 'held'"), published("= 'held' AND files <> '[]'"));
            (format!("(state IN ('waiting', 'approved') AND NOT {done}) OR {begun}"), None)
        }
        TuneFilter::Open => (published("= 'open'"), None),
        TuneFilter::Reviewed => {
            (format!("state = 'rejected' OR {}", published("IN ('merged', 'edited', 'rejected')")), None)
        }
    };
    let parameters = Vec::from_iter([before.into(), limit.min(i32::MAX as usize).into()].into_iter().chain(rule));
    let rest = format!("kind = 'tune' AND ({condition}) AND id < ?1 ORDER BY id DESC LIMIT ?2");
    proposals::select(db, &rest, &parameters)?.into_iter().map(|proposal| read(db, proposal)).collect()
}

/// The stored proposal, and whether it is new.
pub(crate) fn propose(db: &mut Transaction, proposal: &Proposal) -> Result<(StoredProposal, bool)> {
    if let Some(gate) = proposal.proof.stopped_by() {
        return Err(Error::Invalid(format!("the gate {} stops this tune: {}", gate.name, gate.detail)));
    }
    let body = TuneBody::deserialize(&proposal.body)?;
    let earlier = select(db, TuneFilter::OfRule(&proposal.subject), i64::MAX, usize::MAX)?;
    let is_same = |tune: &&StoredTune| {
        let is_stopped = tune.publication.as_ref().is_some_and(|sent| sent.state == PublicationState::Stopped);
        let stands = match tune.proposal.state {
            ProposalState::Waiting | ProposalState::Approved => !is_stopped,
            // A person may ask again for what another turned down, and gets exactly what was asked for.
            ProposalState::Rejected => body.requester.is_none(),
            ProposalState::Withdrawn => false,
        };
        stands && tune.body.fingerprint == body.fingerprint && (body.requester.is_none() || tune.body.edit == body.edit)
    };
    if let Some(same) = earlier.iter().find(is_same) {
        return Ok((same.proposal.clone(), false));
    }
    let id = proposals::insert(db, proposal)?;
    for StoredTune { proposal, body, publication } in &earlier {
        let is_sent = publication.as_ref().is_some_and(|sent| sent.url.is_some() || !sent.files.is_empty());
        if proposal.state == ProposalState::Waiting && body.requester.is_none() && !is_sent {
            let why = format!("proposal {id} replaces it");
            proposals::decide(db, proposal.id, ProposalState::Withdrawn, SQUELCH, Some(&why))?;
        }
    }
    Ok((proposals::get(db, id)?, true))
}

impl Store {
    /// Stores a tune that passed its gates, in place of any that waits unsent and that nobody asked for. If the same
    /// tune waits or was decided, returns that one instead.
    pub fn propose_tune(&self, proposal: &Proposal) -> Result<StoredProposal> {
        self.write(|db| Ok(propose(db, proposal)?.0))
    }

    /// The tune with this proposal's id.
    pub fn tune(&self, id: i64) -> Result<StoredTune> {
        self.read(|db| {
            let found = proposals::select(db, "kind = 'tune' AND id = ?1", params![id])?.pop();
            read(db, found.ok_or_else(|| Error::NotFound(format!("tune {id}")))?)
        })
    }

    /// A page of tunes with ids below `before`, newest first.
    pub fn tunes(&self, filter: TuneFilter, before: i64, limit: usize) -> Result<Vec<StoredTune>> {
        self.read(|db| select(db, filter, before, limit))
    }

    /// What the publisher knows of a proposal.
    pub fn publication(&self, proposal: i64) -> Result<Option<Publication>> {
        self.read(|db| publication(db, proposal))
    }

    /// Records what the publisher did or saw. Anything final also settles a proposal that still waits.
    pub fn set_publication(&self, proposal: i64, publication: &Publication) -> Result<()> {
        let Publication { state, url, detail, files } = publication;
        self.write(|db| {
            db.execute(
                "INSERT INTO publications VALUES (?1, ?2, ?3, ?4, ?5)
                 ON CONFLICT (proposal) DO UPDATE SET state = ?2, url = ?3, detail = ?4, files = ?5",
                params![proposal, state, url, detail, serde_json::to_string(files)?],
            )?;
            let (decision, by) = match state {
                PublicationState::Held | PublicationState::Open => return Ok(()),
                PublicationState::Stopped => (ProposalState::Withdrawn, SQUELCH),
                PublicationState::Merged | PublicationState::Edited => (ProposalState::Approved, FORGE),
                PublicationState::Rejected => (ProposalState::Rejected, FORGE),
            };
            match proposals::decide(db, proposal, decision, by, Some(url.as_ref().unwrap_or(detail))) {
                Err(Error::Decided(_)) => Ok(()),
                decided => decided.map(drop),
            }
        })
    }

    /// What was known at `until`: every true positive, and then the alerts since `since` that people closed as
    /// harmless and that give their rule one of `names`. It is read a page at a time.
    pub fn tuning_evidence(
        &self,
        names: &[String],
        since: Timestamp,
        until: Timestamp,
    ) -> Result<impl Iterator<Item = Result<Vec<Alert>>>> {
        let (since, until) = (since.as_millisecond(), until.as_millisecond());
        let numbers = self.read(|db| {
            let attacks = "SELECT number FROM alerts WHERE label = 'true_positive' AND labelled_at <= ?1 ORDER BY number";
            let benign = format!(
                "SELECT number FROM alerts WHERE {BENIGN} AND rule = ?1 AND time >= ?2 AND labelled_at <= ?3 ORDER BY number"
            );
            let mut numbers: Vec<i64> = db.values(attacks, params![until])?;
            for name in names {
                numbers.extend(db.values::<i64>(&benign, params![name, since, until])?);
            }
            Ok(numbers)
        })?;
        Ok((0..numbers.len()).step_by(PAGE).map(move |start| {
            let page = self.read(|db| alerts::numbered(db, numbers[start..].iter().copied().take(PAGE)))?;
            Ok(page.into_iter().flatten().map(|stored| stored.alert).collect())
        }))
    }
}

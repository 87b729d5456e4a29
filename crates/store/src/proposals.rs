//! Changes that wait for a person. Each is decided once, however many people or clicks try.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use squelch_records::{Proof, Proposal, ProposalKind, ProposalState};

use crate::db::{Transaction, column};
use crate::{Error, Result, Run, Store, journal};

/// A [`Proposal`] with its fate.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "most fields are those of `Proposal`")]
pub struct StoredProposal {
    pub id: i64,
    pub kind: ProposalKind,
    pub subject: String,
    pub title: String,
    #[serde(deserialize_with = "column::json")]
    pub body: Value,
    #[serde(deserialize_with = "column::json")]
    pub proof: Proof,
    pub run: Option<i64>,
    #[serde(deserialize_with = "column::time")]
    pub created: Timestamp,
    pub state: ProposalState,
    #[serde(deserialize_with = "column::optional_time")]
    pub decided: Option<Timestamp>,
    pub decided_by: Option<String>,
    /// What the decider wrote.
    pub note: Option<String>,
}

/// Which proposals to read. What is `None` does not narrow.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs, reason = "the fields are those of `StoredProposal`")]
pub struct ProposalFilter<'a> {
    pub kind: Option<ProposalKind>,
    pub subject: Option<&'a str>,
    pub state: Option<ProposalState>,
}

pub(crate) fn insert(db: &mut Transaction, proposal: &Proposal) -> Result<i64> {
    let Proposal { kind, subject, title, body, proof, run } = proposal;
    db.number(
        "INSERT INTO proposals (kind, subject, title, body, proof, run, created, state)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, 'waiting') RETURNING id",
        params![kind, subject, title, body.to_string(), serde_json::to_string(proof)?, run, db.now],
    )
}

pub(crate) fn select(db: &mut Transaction, rest: &str, parameters: &[Value]) -> Result<Vec<StoredProposal>> {
    let columns = "id, kind, subject, title, body, proof, run, created, state, decided, decided_by, note";
    db.rows(&format!("SELECT {columns} FROM proposals WHERE {rest}"), parameters)
}

pub(crate) fn get(db: &mut Transaction, id: i64) -> Result<StoredProposal> {
    select(db, "id = ?1", params![id])?.pop().ok_or_else(|| Error::NotFound(format!("proposal {id}")))
}

pub(crate) fn decide(
    db: &mut Transaction,
    id: i64,
    state: ProposalState,
    by: &str,
    note: Option<&str>,
) -> Result<StoredProposal> {
    let proposal = get(db, id)?;
    if proposal.state != ProposalState::Waiting {
        let by = proposal.decided_by.unwrap_or_default();
        return Err(Error::Decided(format!("proposal {id} was already {} by {by}", proposal.state)));
    }
    if let (ProposalState::Approved, Some(gate)) = (state, proposal.proof.stopped_by()) {
        return Err(Error::Invalid(format!("the gate {} stops proposal {id}: {}", gate.name, gate.detail)));
    }
    let sql = "UPDATE proposals SET state = ?2, decided = ?3, decided_by = ?4, note = ?5 WHERE id = ?1";
    db.execute(sql, params![id, state, db.now, by, note])?;
    journal::write(db, by, &format!("{state} {} {id}", proposal.kind), &proposal.title)?;
    // SQLite uses an index only if the query repeats its condition.
    let wake = "UPDATE jobs SET state = 'queued', due = ?2 WHERE state <> 'queued' AND state = 'waiting' AND run = ?1";
    db.execute(wake, params![proposal.run, db.now])?;
    let proposal = get(db, id)?;
    take_effect(db, &proposal).map(|()| proposal)
}

/// Runs in the decision's transaction, so that a crash cannot part the two.
fn take_effect(db: &mut Transaction, proposal: &StoredProposal) -> Result<()> {
    match proposal.kind {
        // The publisher reads the decision; only a merge changes a rule.
        ProposalKind::Tune => Ok(()),

        ProposalKind::Skill => crate::evolutions::take_effect(db, proposal),

        ProposalKind::Audit => crate::reviews::settle_audit(db, proposal),

        ProposalKind::Block => crate::traffic::take_effect(db, proposal),

        ProposalKind::LabTest => Ok(()),
    }
}

impl Store {
    /// Stores a proposal, to wait for a person, and returns its id.
    pub fn propose(&self, proposal: &Proposal) -> Result<i64> {
        self.write(|db| insert(db, proposal))
    }

    /// Stores a proposal as `run`'s own, unless another worker has taken the run over.
    pub fn propose_in(&self, run: &Run, proposal: Proposal) -> Result<i64> {
        self.write(|db| run.check(db).and_then(|()| insert(db, &Proposal { run: Some(run.id), ..proposal })))
    }

    /// The proposals that a run has made, oldest first.
    pub fn proposals_of_run(&self, run: i64) -> Result<Vec<StoredProposal>> {
        self.read(|db| select(db, "run = ?1 ORDER BY id", params![run]))
    }

    /// The proposal with this id.
    pub fn proposal(&self, id: i64) -> Result<StoredProposal> {
        self.read(|db| get(db, id))
    }

    /// A page of proposals with ids below `before`, newest first.
    pub fn proposals(&self, filter: ProposalFilter, before: i64, limit: usize) -> Result<Vec<StoredProposal>> {
        let (mut rest, mut parameters) = (String::new(), params![before, limit].to_vec());
        let wanted = params![filter.kind, filter.subject, filter.state];
        for (name, value) in ["kind", "subject", "state"].into_iter().zip(wanted).filter(|(_, value)| !value.is_null())
        {
            parameters.push(value.clone());
            rest += &format!("{name} = ?{} AND ", parameters.len());
        }
        self.read(|db| select(db, &format!("{rest} id < ?1 ORDER BY id DESC LIMIT ?2"), &parameters))
    }

    /// How many proposals of each kind are waiting.
    pub fn waiting_proposals(&self) -> Result<Vec<(ProposalKind, usize)>> {
        self.read(|db| db.rows("SELECT kind, COUNT(*) FROM proposals WHERE state = 'waiting' GROUP BY kind", &[]))
    }

    /// Approves, rejects or withdraws a waiting proposal. Any later decision fails with [`Error::Decided`].
    pub fn decide(&self, id: i64, state: ProposalState, by: &str, note: Option<&str>) -> Result<StoredProposal> {
        self.write(|db| decide(db, id, state, by, note))
    }
}

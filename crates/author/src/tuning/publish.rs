//! From stored tunes to merge requests, and from reviewers' decisions back to the store.
//!
//! The process that stored a tune has read attackers' text to a model. So nothing of it is believed but the fields
//! of its edit: the change is written and proved again, on today's rule and today's evidence.

use std::sync::Arc;

use serde::Deserialize;
use squelch_forge::client::{OwnRequest, State};
use squelch_forge::markdown::{code, text};
use squelch_forge::publish::{Outcome, Publisher, Request};
use squelch_forge::{Checkout, describe};
use squelch_records::{FlagKind, GateStatus, ProposalState, PublicationState, TunedBy};
use squelch_store::{Publication, Store, StoredTune, TuneFilter};
use squelch_tune::Edit;

use super::{Error, Result, Rulebook, Shelf};

const REJECTED_IN_SQUELCH: &str =
    "A person has rejected this proposal in Squelch, which cannot close a request itself.";

fn unsent(state: PublicationState, detail: impl ToString) -> Publication {
    Publication { state, url: None, detail: detail.to_string(), files: Vec::new() }
}

fn opened(url: String, files: Vec<(String, String)>) -> Publication {
    Publication { state: PublicationState::Open, url: Some(url), detail: String::new(), files }
}

/// One round of the publisher.
struct Round<'a> {
    rulebook: &'a Arc<Rulebook>,
    store: &'a Store,
    shelf: &'a Arc<Shelf>,
    checkout: &'a Checkout,
    publisher: Publisher,
}

impl Rulebook {
    /// Opens a request for each tune that waits, and notes what became of the open ones. `connect` is called only
    /// if there is work. Returns the tunes for which something changed.
    pub fn publish(
        self: &Arc<Self>,
        store: &Store,
        connect: impl FnOnce(&Checkout) -> Result<Publisher>,
    ) -> Result<Vec<StoredTune>> {
        let mut tunes = store.tunes(TuneFilter::Unsent, i64::MAX, usize::MAX)?;
        let is_approved = |tune: &StoredTune| tune.proposal.state == ProposalState::Approved;
        tunes.retain(|tune| tune.proposal.state != ProposalState::Waiting || !self.nominations.needs_approval);
        tunes.sort_by_key(|tune| (!is_approved(tune), tune.body.requester.is_none(), tune.proposal.id));
        tunes.extend(store.tunes(TuneFilter::Open, i64::MAX, usize::MAX)?);
        if tunes.is_empty() {
            return Ok(tunes);
        }
        let shelf = &self.shelf()?;
        let uncommitted = || Error::Refused("the rules are not on the main branch of a git repository".into());
        let checkout = shelf.checkout.as_ref().ok_or_else(uncommitted)?;
        let (mut round, mut changed) =
            (Round { rulebook: self, store, shelf, checkout, publisher: connect(checkout)? }, Vec::new());
        for tune in tunes {
            // One tune's trouble must not hold up the others.
            let publication = match tune.publication.as_ref().filter(|sent| sent.state == PublicationState::Open) {
                Some(open) => round
                    .follow(&tune, open)
                    .unwrap_or_else(|error| Publication { detail: error.to_string(), ..open.clone() }),
                None => round.open_or_find(&tune).or_else(|error| {
                    Ok::<_, Error>(Publication {
                        files: round.last_sent(&tune)?,
                        ..unsent(PublicationState::Held, error)
                    })
                })?,
            };
            if store.publication(tune.proposal.id)?.as_ref() != Some(&publication) {
                store.set_publication(tune.proposal.id, &publication)?;
            }
            if tune.publication.as_ref() != Some(&publication) {
                changed.push(store.tune(tune.proposal.id)?);
            }
        }
        Ok(changed)
    }
}

impl Round<'_> {
    fn last_sent(&self, tune: &StoredTune) -> Result<Vec<(String, String)>> {
        Ok(self.store.publication(tune.proposal.id)?.map(|sent| sent.files).unwrap_or_default())
    }

    /// A try that broke off may have opened the request. That one must be followed, even if it would not be opened now.
    fn open_or_find(&mut self, tune: &StoredTune) -> Result<Publication> {
        // A person's request is not barred by the rejection of an earlier one like it.
        let own_number = tune.body.requester.as_ref().map(|_| tune.proposal.id.to_string()).unwrap_or_default();
        let fingerprint = format!("{}{own_number}", tune.body.fingerprint);
        let (files, publication) = (self.last_sent(tune)?, self.open(tune, fingerprint.clone())?);
        if publication.state == PublicationState::Open || files.is_empty() {
            return Ok(publication);
        }
        let found = self.publisher.find(&tune.proposal.subject, &fingerprint)?;
        Ok(found.map_or(publication, |own| opened(own.url.clone(), files)))
    }

    fn open(&mut self, StoredTune { proposal, body, .. }: &StoredTune, fingerprint: String) -> Result<Publication> {
        use PublicationState::{Held, Stopped};
        if let Some(hindrance) = self.publisher.hindrance(&proposal.subject, &fingerprint)? {
            return Ok(unsent(Held, hindrance));
        }
        if let Err(why) = self.shelf.find(&proposal.subject) {
            return Ok(unsent(Stopped, why));
        }
        let bench = self.rulebook.bench_at(self.store, self.shelf.clone(), &proposal.subject, None)?;
        // Only what the miner finds again counts as mined. Anything else gets the further checks of an edit by hand.
        let (edit, mined) =
            (Edit::deserialize(&body.edit)?, (body.by == TunedBy::Miner).then(|| bench.mine()).transpose()?);
        let mined = mined.filter(|mined| mined.report.position == bench.rule && mined.proves(&edit));
        let mut fix = mined.map_or_else(|| bench.prove_as(&edit, body.by), Ok)?;
        let (Some(request), Some(proved)) = (fix.request.take(), fix.report.proposal()) else {
            let is_unknown = fix
                .report
                .proof()
                .is_some_and(|proved| proved.proof.gates.iter().all(|gate| gate.status != GateStatus::Failed));
            return Ok(unsent(if is_unknown { Held } else { Stopped }, fix.report.obstacle().unwrap_or_default()));
        };
        if body.requester.is_none() && fix.edit.severity.is_none() && fix.benign_silenced() == 0 {
            return Ok(unsent(Stopped, "it no longer silences any alert that people closed as harmless"));
        }
        let fresh = proved.proof.flags.clone();
        let doubts = proposal.proof.flags.iter().filter(|flag| flag.name == FlagKind::Doubt);
        doubts
            .filter(|flag| fresh.iter().all(|own| own.detail != flag.detail))
            .for_each(|flag| fix.doubt(&flag.detail));

        let reports = std::slice::from_ref(&fix.report);
        let command = format!("squelch tunes show {}", proposal.id);
        let note = self.store.lab_note(&fix.report.rule)?;
        let lab = describe::lab(&request, reports, |_| note.clone());
        let description = describe::request(&request, reports, &command) + &lab + &origin(body);
        let merge_request = Request { fingerprint, ..self.checkout.merge_request(&request, reports, description) };
        // The proof takes time, in which a person may have said no.
        if matches!(self.store.proposal(proposal.id)?.state, ProposalState::Rejected | ProposalState::Withdrawn) {
            return Ok(unsent(Stopped, "it was turned down while it was being proved"));
        }
        let files =
            request.edits.iter().map(|edit| (self.checkout.path_in_repo(&edit.after.path), edit.after.text.clone()));
        let begun = Publication { files: files.collect(), ..unsent(Held, "its request is being opened") };
        self.store.set_publication(proposal.id, &begun)?;
        Ok(match self.publisher.publish(&merge_request)? {
            // If it is already closed, the next round finds that out.
            Outcome::Opened(url) | Outcome::AlreadyOpen(url) | Outcome::Rejected(url) | Outcome::AlreadyMerged(url) => {
                opened(url, begun.files)
            }
            Outcome::Deferred => unsent(Held, "enough requests are open"),
            Outcome::Outdated(path) => {
                unsent(Held, format!("{path} has changed on the forge; run `git fetch` in the rules folder"))
            }
        })
    }

    fn follow(&mut self, tune: &StoredTune, open: &Publication) -> Result<Publication> {
        let found = self.publisher.requests()?.iter().find(|own| Some(&own.url) == open.url.as_ref()).cloned();
        let request = found.ok_or_else(|| Error::Unavailable("the forge no longer lists this request".into()))?;
        let (state, files) = match request.state {
            State::Merged => self.merged(tune, &request, &open.files)?,
            State::Closed => (PublicationState::Rejected, open.files.clone()),
            State::Open => {
                if tune.proposal.state == ProposalState::Rejected {
                    self.publisher.forge().comment(&request, REJECTED_IN_SQUELCH)?;
                }
                (PublicationState::Open, open.files.clone())
            }
        };
        Ok(Publication { state, url: open.url.clone(), detail: String::new(), files })
    }

    /// The files as they were merged, and whether the reviewers changed what the rule does.
    fn merged(
        &self,
        tune: &StoredTune,
        request: &OwnRequest,
        sent: &[(String, String)],
    ) -> Result<(PublicationState, Vec<(String, String)>)> {
        let merged = self.checkout.merged_files(request, sent.iter().map(|(path, _)| path.as_str()))?;
        let merged =
            merged.ok_or_else(|| Error::Unavailable("it was merged; run `git fetch` in the rules folder".into()))?;
        let meaning = |files: &[(String, String)]| -> Result<_> {
            let shelf = self.rulebook.shelf_at(self.checkout.clone(), files)?;
            let rule = shelf.find(&tune.proposal.subject).ok().map(|rule| &shelf.rules.set.rules[rule]);
            Ok(rule.map(|rule| (rule.logic(), rule.condition().map(|condition| condition.canonical()), rule.severity)))
        };
        let is_same = merged == sent || meaning(&merged)? == meaning(sent)?;
        Ok((if is_same { PublicationState::Merged } else { PublicationState::Edited }, merged))
    }
}

fn origin(body: &squelch_records::TuneBody) -> String {
    let mut parts = vec![match body.by {
        TunedBy::Miner => "The miner found this edit.".to_owned(),
        TunedBy::Model => "A model chose this edit. Code wrote it and made the proof above.".to_owned(),
        TunedBy::Person => "A person chose this edit.".to_owned(),
    }];
    parts.extend(body.requester.iter().map(|requester| format!("Requested by {}.", code(requester))));
    parts.extend((!body.note.is_empty()).then(|| format!("Nominated with the note: {}", text(&body.note))));
    parts.extend(
        (!body.rationale.is_empty()).then(|| format!("The model's reasons, unchecked: {}", text(&body.rationale))),
    );
    format!("\n## Where it came from\n\n{}\n", parts.join("\n\n"))
}

//! Turns a proposal into a merge request, at most once.
//!
//! The forge is the only memory. A branch's name holds the proposal's subject and fingerprint, so the list of requests
//! says what is open, merged or rejected, and a run that crashed is finished by the next.

use crate::{
    File,
    client::{Branch, Description, Error, Forge, OwnRequest, State},
    git::CommitId,
};

const NEWER_PROPOSAL: &str = "Squelch now has a different proposal for this. \
    It can open that one once this request is merged or closed.";

/// A proposal, ready for review.
#[derive(Clone, Debug)]
pub struct Request {
    /// A stable key for what is changed, such as a rule's id. A subject has one open request at most.
    pub subject: String,
    /// A stable key for the change itself. Leave dates and counts out, or a rejected proposal will come back.
    pub fingerprint: String,
    /// The commit of the base branch that `files` were edited from.
    pub base: CommitId,
    /// The edited rule and its tests.
    pub files: Vec<File>,
    /// Any text; it is made safe.
    pub title: String,
    /// Any text; it is made safe.
    pub commit_message: String,
    /// Markdown whose untrusted parts went through [`crate::markdown`].
    pub body: String,
    /// Created if the project lacks them.
    pub labels: Vec<String>,
    /// Opens even if the cap on open requests is reached, as a revert should.
    pub urgent: bool,
}

/// What became of a [`Request`]. Unless it says otherwise, a variant holds the URL of the request concerned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// A new request.
    Opened(String),
    /// The subject has an open request, for this proposal or another.
    AlreadyOpen(String),
    /// This proposal was closed without a merge.
    Rejected(String),
    /// This proposal was merged.
    AlreadyMerged(String),
    /// Too many requests are open; nothing was written.
    Deferred,
    /// The file at this path is not the same on the base branch as in [`Request::base`]; nothing was written.
    Outdated(String),
}

/// Publishes requests in the order given, so give the most valuable first.
pub struct Publisher {
    forge: Box<dyn Forge>,
    max_open: usize,
    listed: Option<Vec<OwnRequest>>,
}

impl Publisher {
    /// A publisher that keeps at most `max_open` requests open, urgent ones aside.
    pub fn new(forge: Box<dyn Forge>, max_open: usize) -> Self {
        Self { forge, max_open, listed: None }
    }

    /// Squelch's requests in any state. The forge is asked once, and again only after a failure.
    pub fn requests(&mut self) -> Result<&[OwnRequest], Error> {
        let known = self.take_listed()?;
        Ok(self.listed.insert(known))
    }

    /// The request with these keys, in any state.
    pub fn find(&mut self, subject: &str, fingerprint: &str) -> Result<Option<&OwnRequest>, Error> {
        let branch = Branch::new(subject, fingerprint);
        Ok(self.requests()?.iter().find(|own| own.branch == branch))
    }

    /// The forge, to read from and to comment on.
    pub fn forge(&self) -> &dyn Forge {
        &*self.forge
    }

    /// What a new request with these keys would have to wait for, so that no proof is made in vain.
    pub fn hindrance(&mut self, subject: &str, fingerprint: &str) -> Result<Option<String>, Error> {
        let (branch, max_open, known) = (Branch::new(subject, fingerprint), self.max_open, self.requests()?);
        let open = || known.iter().filter(|own| own.state == State::Open);
        Ok(match open().find(|own| own.branch.is_about(subject)) {
            _ if known.iter().any(|own| own.branch == branch) => None,
            Some(own) => Some(format!("the rule has another request open, {}", own.url)),
            None => (open().count() >= max_open).then(|| "enough requests are open".into()),
        })
    }

    /// Opens the request unless an [`Outcome`] says why not. After an error it is safe to try again or go on.
    pub fn publish(&mut self, request: &Request) -> Result<Outcome, Error> {
        // A failed write may have happened all the same, so the list is put back only on success.
        let mut known = self.take_listed()?;
        let outcome = self.publish_among(&mut known, request)?;
        self.listed = Some(known);
        Ok(outcome)
    }

    fn take_listed(&mut self) -> Result<Vec<OwnRequest>, Error> {
        self.listed.take().map_or_else(|| self.forge.list_requests(), Ok)
    }

    fn publish_among(&self, known: &mut Vec<OwnRequest>, request: &Request) -> Result<Outcome, Error> {
        let branch = Branch::new(&request.subject, &request.fingerprint);
        let words = Description { title: &request.title, body: &request.body, labels: &request.labels };
        let same = |state| known.iter().find(|own| own.branch == branch && own.state == state);
        if let Some(own) = same(State::Open) {
            return Ok(Outcome::AlreadyOpen(self.forge.open_request(&branch, words, Some(own))?.url));
        }
        if let Some(own) = same(State::Merged) {
            return Ok(Outcome::AlreadyMerged(own.url.clone()));
        }
        if let Some(own) = same(State::Closed) {
            return Ok(Outcome::Rejected(own.url.clone()));
        }
        let open = || known.iter().filter(|own| own.state == State::Open);
        if let Some(own) = open().find(|own| own.branch.is_about(&request.subject)) {
            self.forge.comment(own, NEWER_PROPOSAL)?;
            return Ok(Outcome::AlreadyOpen(own.url.clone()));
        }
        if !request.urgent && open().count() >= self.max_open {
            return Ok(Outcome::Deferred);
        }
        match self.forge.create_branch(&branch, &request.base, &request.files) {
            Err(Error::Outdated(path)) => return Ok(Outcome::Outdated(path)),
            created => created?,
        }
        self.forge.commit_files(&branch, &request.files, &request.commit_message)?;
        let opened = self.forge.open_request(&branch, words, None)?;
        let outcome = Outcome::Opened(opened.url.clone());
        known.push(opened);
        Ok(outcome)
    }
}

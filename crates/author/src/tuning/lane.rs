//! The tuning lane: a nomination becomes a stored proposal, or a reason why there is none.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, PoisonError};

use serde::Deserialize;
use squelch_agent::{Agent, Ending, Entry, Lane, Shown, Signature, Stop, Tool, Toolbox, accepted_call};
use squelch_records::{NominationState, TunedBy};
use squelch_store::{Conclusion, Lease, Nomination, Run, Store};
use squelch_tune::Outcome;

use super::answer::{Decision, SUBMIT_TRIAGE, SUBMIT_TUNE, Shortfall, Triage, Tune};
use super::{Bench, Error, Fix, Result, Rulebook};

/// Answers nominations. Its calls block, and any number of threads can share one.
pub struct TuningLane {
    /// The rules.
    pub rulebook: Arc<Rulebook>,
    /// Without a model, the miner's best candidate is the proposal.
    pub model: Option<(Agent, Toolbox)>,
}

/// Why a rule is looked at.
pub(super) struct Cause<'a> {
    pub requester: Option<&'a str>,
    pub note: &'a str,
}

/// How an attempt at a rule ended.
pub(super) enum Answer {
    /// It passed every gate. A model's comes with its run.
    Tuned(Box<Fix>, Option<i64>),
    None(NominationState, String),
    Paused,
}

impl TuningLane {
    /// Starts or resumes the work on a leased nomination, and settles its job. Gives the job back, and returns
    /// nothing, if `is_stopping` says so between two steps. After an error a later attempt resumes the run.
    pub fn work(&self, store: &Store, lease: &Lease, is_stopping: impl Fn() -> bool) -> Result<Option<Nomination>> {
        let nomination = store.nomination(lease.subject.parse().unwrap_or_default())?;
        let cause = Cause { requester: nomination.requester.as_deref(), note: &nomination.note };
        let conclude = || -> Result<_> {
            let mut bench = self.rulebook.bench(store, &nomination.rule)?;
            Ok(match self.attempt(&mut bench, &cause, || store.begin_run(lease), &is_stopping)? {
                Answer::Tuned(fix, run) => {
                    let proposal = bench.proposal(&fix, cause.requester, cause.note).expect("it passed every gate");
                    Some(Conclusion::Tune(squelch_records::Proposal { run, ..proposal }))
                }
                Answer::None(state, why) => Some(Conclusion::None(state, why)),
                Answer::Paused => None,
            })
        };
        let conclusion = match conclude() {
            Err(Error::Refused(why)) => Conclusion::None(NominationState::Failed, why),
            Ok(None) => return Ok(store.release(lease).map(|()| None)?),
            Ok(Some(conclusion)) => conclusion,
            Err(error) => return Err(error),
        };
        Ok(Some(store.conclude(lease, nomination.id, &conclusion)?))
    }

    pub(super) fn attempt(
        &self,
        bench: &mut Bench,
        cause: &Cause,
        begin_run: impl FnOnce() -> squelch_store::Result<Run>,
        is_stopping: &dyn Fn() -> bool,
    ) -> Result<Answer> {
        let mut mined = bench.mine_for(cause.requester.is_some())?;
        bench.rule = mined.report.position;
        if let Some(why) = mined.validator_fault() {
            return Ok(Answer::None(NominationState::Failed, why));
        }
        // Only people's closures are evidence, so without enough of them no model is paid to look.
        let needs_none = matches!(mined.report.outcome, Outcome::NoTuneNeeded { .. }) && cause.requester.is_none();
        if let Some((agent, toolbox)) = self.model.as_ref().filter(|_| !needs_none) {
            return Conversation { bench, cause, mined: &mined, run: &begin_run()? }.hold(agent, toolbox, is_stopping);
        }
        if cause.requester.is_some() && !cause.note.is_empty() {
            mined.doubt("no model read the request, so this is the miner's best fix and may not be what was asked for");
        }
        Ok(match mined.report.obstacle() {
            None => Answer::Tuned(Box::new(mined), None),
            Some(why) if needs_none => Answer::None(NominationState::NoTuneNeeded, why),
            Some(why) => Answer::None(NominationState::NotTunable, why),
        })
    }
}

/// One run of the model on one rule.
struct Conversation<'a> {
    bench: &'a Bench,
    cause: &'a Cause<'a>,
    mined: &'a Fix,
    run: &'a Run,
}

impl Conversation<'_> {
    fn hold(&self, agent: &Agent, toolbox: &Toolbox, is_stopping: &dyn Fn() -> bool) -> Result<Answer> {
        let (store, until) = (&self.bench.store, self.bench.until);
        // A resumed run may have ended its work already.
        if let Some(answer) = self.declined()? {
            return Ok(answer);
        }
        // Tools know only what was known then, which matters to a replay.
        let (mut tools, missing) = toolbox
            .tools(&if self.bench.is_past { store.clone().with_clock(move || until) } else { store.clone() }, None);
        tools.push(self.triage_tool());
        let blocks = [self.bench.brief(self.cause, self.mined)?, missing].concat();
        let task = match self.cause.requester {
            Some(_) => "An analyst asks for a change to this rule, which the block `request` describes.",
            None => "This rule was nominated for tuning.",
        };
        let judged = Mutex::new(None);
        let check = |tune: &Tune, _: &[Shown]| match self.judge(tune) {
            Ok(ControlFlow::Continue(fault)) => vec![fault],
            end => {
                *judged.lock().unwrap_or_else(PoisonError::into_inner) = end.map(ControlFlow::break_value).transpose();
                Vec::new()
            }
        };
        let finish =
            Signature::of::<Tune>(SUBMIT_TUNE, "Give the edit. Code writes it into the rule and runs the gates.");
        let lane = Lane {
            prompts: Vec::from_iter(self.cause.requester.map(|_| "tuning-request")),
            tools,
            check: Box::new(check),
            ..Lane::new("tuning", format!("It is {until:.0}. {task}"), blocks, finish)
        };
        let watch = |entry: &Entry| {
            let is_triage = matches!(entry, Entry::Result { tool, .. } if tool == SUBMIT_TRIAGE);
            let ends = is_stopping() || is_triage && !matches!(self.declined(), Ok(None));
            if ends { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        match agent.run(store, self.run, &lane, watch)?.ending {
            Ending::Answered(_) => judged.lock().unwrap_or_else(PoisonError::into_inner).take().expect("it was judged"),
            Ending::Paused => Ok(self.declined()?.unwrap_or(Answer::Paused)),
            Ending::Stopped { stop: stop @ Stop::Unavailable(_), .. } => Err(Error::Unavailable(stop.to_string())),
            Ending::Stopped { stop, .. } => Ok(Answer::None(NominationState::Failed, stop.to_string())),
        }
    }

    fn triage_tool(&self) -> Tool {
        let is_requested = self.cause.requester.is_some();
        let description = "Say whether to tune the rule. Anything but `tune` ends the work.";
        Tool::new(Signature::of::<Triage>(SUBMIT_TRIAGE, description), move |triage: Triage| match triage.decision {
            Decision::NoTuneNeeded if is_requested => {
                Err("an analyst asked for this: carry it out, and put your objections in `doubts`".into())
            }
            Decision::Tune => Ok(format!("noted; give the edit with {SUBMIT_TUNE}").into()),
            _ => Ok("noted".into()),
        })
    }

    fn triage(transcript: &[Entry]) -> Option<Triage> {
        Triage::deserialize(accepted_call(transcript, SUBMIT_TRIAGE)?).ok()
    }

    fn declined(&self) -> Result<Option<Answer>> {
        let triage = Self::triage(&self.bench.store.transcript(self.run.id)?);
        Ok(triage.and_then(|Triage { decision, reason }| match decision {
            Decision::Tune => None,
            Decision::NoTuneNeeded => Some(Answer::None(NominationState::NoTuneNeeded, reason)),
            Decision::NotTunable => Some(Answer::None(NominationState::NotTunable, reason)),
        }))
    }

    /// The end of the run, or a fault for the model to correct.
    fn judge(&self, tune: &Tune) -> Result<ControlFlow<Answer, String>> {
        let transcript: Vec<Entry> = self.bench.store.transcript(self.run.id)?;
        if Self::triage(&transcript).is_none() {
            return Ok(ControlFlow::Continue(format!("call {SUBMIT_TRIAGE} first")));
        }
        let edit = tune.edit();
        let is_mined = self.mined.proves(&edit);
        let mut fix = if is_mined { self.mined.clone() } else { self.bench.prove_as(&edit, TunedBy::Model)? };
        if let Some(why) = fix.validator_fault() {
            return Ok(ControlFlow::Break(Answer::None(NominationState::Failed, why)));
        }
        match Shortfall::of(&fix, self.mined) {
            None => {}
            Some(Shortfall::Volume(why)) if self.cause.requester.is_some() && fix.request.is_some() => fix.doubt(why),
            Some(shortfall) if shortfall.may_go_back(&transcript) => {
                return Ok(ControlFlow::Continue(shortfall.to_string()));
            }
            Some(shortfall) => {
                return Ok(ControlFlow::Break(Answer::None(NominationState::NotTunable, shortfall.to_string())));
            }
        }
        fix.rationale.clone_from(&tune.rationale);
        tune.doubts.iter().for_each(|doubt| fix.doubt(format!("the model says: {doubt}")));
        Ok(ControlFlow::Break(Answer::Tuned(Box::new(fix), Some(self.run.id))))
    }
}

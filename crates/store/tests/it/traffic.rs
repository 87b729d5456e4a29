use serde_json::json;
use squelch_records::{Proposal, ProposalKind, ProposalState};
use squelch_store::{Advance, AnalysisState, RequestClass, RequestFilter, StoredRequest, TRAFFIC_ANALYST, TrafficHour};

use crate::fixture::{DAY, Fixture, TERM};

on_both_databases!(requests_are_added_once_and_counted, a_decision_wakes_its_analysis_and_retention_clears_both);

const ADDRESS: &str = "203.0.113.1";

fn requests_are_added_once_and_counted(store: &Fixture) {
    let (now, (method, target, agent, referer)) = (store.now(), Default::default());
    let hostile = StoredRequest {
        id: 0,
        time: now,
        origin: ADDRESS.into(),
        method,
        target,
        status: 404,
        agent,
        referer,
        bytes: 1,
        repeats: 2,
        class: RequestClass::Hostile,
    };
    let requests = [StoredRequest { class: RequestClass::Own, ..hostile.clone() }, hostile];
    let hours = [TrafficHour { start: now, requests: 4, ..Default::default() }];
    let add = |(from, to)| store.add_traffic(&requests, &hours, Some(Advance { mark: "m", from, to })).unwrap();
    assert_eq!([(0, 5), (0, 5), (5, 9)].map(add), [true, false, true]);
    assert_eq!(store.traffic_hours(now).unwrap()[0].requests, 8);
    assert_eq!([3, 4].map(|limit| store.fast_origins(now, limit).unwrap()), [vec![(ADDRESS.to_owned(), 4)], vec![]]);
    assert_eq!(store.persistent_origins(now, 5).unwrap()[0].requests, 4);
    let filter = RequestFilter { since: now, origin: Some(ADDRESS), is_notable: true };
    assert_eq!(store.requests(filter, 2, 10).unwrap().len(), 1);
    store.pass(1);
    assert!(!store.forget_requests(store.now()).unwrap() && store.requests(filter, 0, 10).unwrap().is_empty());
}

fn a_decision_wakes_its_analysis_and_retention_clears_both(store: &Fixture) {
    let body = json!({"address": ADDRESS, "minutes": 5, "source": "analyst", "reason": "", "evidence": ""});
    let block = Proposal {
        kind: ProposalKind::Block,
        subject: ADDRESS.into(),
        title: "t".into(),
        body,
        proof: Default::default(),
        run: None,
    };
    let id = store.ask_analyst_once("today", "Who?", "owner").unwrap().unwrap();
    assert_eq!(store.ask_analyst_once("today", "Who?", "owner").unwrap(), None);
    let claim = || store.claim_about(TRAFFIC_ANALYST, Some(&id.to_string()), TERM).unwrap();
    let lease = claim().unwrap();
    let (run, _) = store.begin_analysis(&lease).unwrap();
    let proposal = store.propose_in(&run, block.clone()).unwrap();
    squelch_store::Store::park(store, &lease).unwrap();
    store.pass(200 * DAY);
    store.forget(store.now(), || true).unwrap();
    assert!(claim().is_none() && store.analysis(id).unwrap().state == AnalysisState::Waiting);

    store.decide(proposal, ProposalState::Approved, "owner", None).unwrap();
    assert!(!store.propose_block(&block, None).unwrap());
    let (resumed, _) = store.begin_analysis(&claim().unwrap()).unwrap();
    store.finish_analysis(&resumed, Ok("Nobody.")).unwrap();
    assert_eq!(store.analysis_of_run(run.id).unwrap().unwrap().state, AnalysisState::Answered);
    let address = store.active_blocks().unwrap()[0].address;
    store.lift_block(address, "owner").unwrap();
    assert!(store.active_blocks().unwrap().is_empty() && store.is_block_settled(address).unwrap());

    store.pass(DAY);
    store.forget(store.now(), || true).unwrap();
    assert!(store.analyses(5).unwrap().is_empty() && store.proposal(proposal).is_err());
    assert!(store.blocks_of(address, Default::default()).unwrap().is_empty());
}

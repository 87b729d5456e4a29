//! The report's sentences.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use squelch_records::{Count, Percent};

use super::{LISTED, Report, is_blockable};
use crate::tally::{MANY_FAILURES, Tally};
use crate::{Kind, TrafficSettings, clock};

/// So many different files do not have one size by chance.
const ALIKE: usize = 3;

pub(super) fn summary(report: &Report, tally: &Tally, settings: &TrafficSettings) -> Vec<String> {
    let Some((first, last)) = report.first.zip(report.last) else { return vec!["There were no requests.".into()] };
    let parts =
        [Count(report.requests - report.ssh_attempts, "web request"), Count(report.ssh_attempts, "SSH attempt")];
    let parts = Vec::from_iter(parts.iter().filter(|part| part.0 > 0).map(Count::to_string)).join(" and ");
    let origins = Count(report.origins, "origin");
    let mut lines = vec![format!("{parts} from {origins}, between {} and {} UTC.", clock(first), clock(last))];
    lines.push(match report.kinds.first() {
        None => "None of them looked hostile.".into(),
        Some(main) => format!(
            "{} of them ({}) looked hostile, from {}; the largest part was {}.",
            Count(report.hostile, ""),
            Percent::of(report.hostile, report.requests),
            Count(report.hostile_origins, "origin"),
            main.kind.title()
        ),
    });
    if report.ssh_attempts > 0 {
        let logins = Count(tally.ssh_logins.values().sum(), "SSH login");
        let origins = Count(tally.origins.values().filter(|own| own.ssh_logins > 0).count(), "origin");
        lines.push(match Vec::from_iter(tally.ssh_logins.keys().map(String::as_str)).as_slice() {
            [] => "No SSH login succeeded.".into(),
            accounts @ ([_] | [_, _] | [_, _, _]) => {
                format!("{logins} succeeded, from {origins}, as {}.", accounts.join(", "))
            }
            accounts => format!("{logins} succeeded, from {origins}, to {}.", Count(accounts.len(), "account")),
        });
    }
    if report.hostile == 0 {
        return lines;
    }
    if report.check_first.is_empty() {
        let is_blind = |kind| tally.kinds.contains_key(kind);
        lines.push(String::from(match [Kind::Guessing, Kind::Injection, Kind::Traversal].iter().any(is_blind) {
            true => "No secret file was served. An access log cannot show whether a guess or an injection worked.",
            false => "Nothing in the log shows that an attack worked.",
        }));
    }
    let caught = tally.origins.iter().filter(|(origin, own)| is_blockable(origin, own, settings));
    lines.push(match (report.blockable_origins, caught.map(|(_, own)| own.hostile()).sum()) {
        (0, _) => "The traps and the rate limit would block nobody; `traffic simulate` tries other defences.".into(),
        (origins, hostile) => format!(
            "The traps and the rate limit would propose to block {}, with {} of the hostile requests.",
            Count(origins, "origin"),
            Percent::of(hostile, report.hostile)
        ),
    });
    lines
}

/// Many sites answer any path with their front page. Those replies are one line, after the ones that differ.
fn served_secrets(tally: &Tally) -> Vec<String> {
    let mut by_size = BTreeMap::<u64, Vec<_>>::new();
    tally
        .served_secrets
        .iter()
        .for_each(|(path, &(times, bytes))| by_size.entry(bytes).or_default().push((path, times)));
    let (mut lines, mut alike) = (Vec::new(), Vec::new());
    for (bytes, paths) in by_size {
        let size = Count(bytes as usize, "byte");
        if paths.len() >= ALIKE && bytes > 0 {
            alike.push(format!(
                "{} and {} got replies of one size ({size}), probably a page that the site gives for any path. Open one to be sure.",
                paths[0].0,
                Count(paths.len() - 1, "other secret path")
            ));
            continue;
        }
        lines.extend(paths.into_iter().map(|(path, times)| {
            let times = Count(times, "time");
            format!("{path} was served {times} ({size}). See what it gives away; if it is public, list it in `routes`.")
        }));
    }
    lines.sort();
    [lines, alike].concat()
}

pub(super) fn check_first(tally: &Tally) -> Vec<String> {
    let mut break_ins = Vec::from_iter(tally.origins.iter().filter_map(|(origin, own)| {
        let (failures, logins) = (own.count(|kind| kind == Kind::Ssh), own.ssh_logins as usize);
        (logins > 0 && failures >= MANY_FAILURES && failures > logins).then_some((Reverse(failures), origin, logins))
    }));
    break_ins.sort();
    let break_ins = break_ins.into_iter().map(|(Reverse(failures), origin, logins)| {
        let (failures, logins) = (Count(failures, "time"), Count(logins, "time"));
        format!("{origin} failed to log in over SSH {failures} and got in {logins}. Make sure that you know who it is.")
    });
    let orders = tally.origins.iter().map(|(origin, own)| (origin, own.count(|kind| kind == Kind::Order)));
    let orders = BTreeMap::from_iter(orders.filter(|(_, count)| *count > 0)).into_iter().map(|(origin, count)| {
        format!("{origin} hid orders for whoever reads the log in {}.", Count(count, "request"))
    });
    break_ins.chain(served_secrets(tally)).chain(orders).take(LISTED).collect()
}

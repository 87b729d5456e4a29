//! The ways to describe one value, from exactly to loosely.

use std::net::IpAddr;

use ipnet::IpNet;
use squelch_rules::{Matcher, Regex};

use crate::Knowledge;
use crate::knowledge::{comparable, file_name};
use crate::roles::{Fact, Role};

/// A longer value is not something that a reviewer can check.
const MAX_VALUE_BYTES: usize = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Breadth {
    /// The value, but for parts that change with every version, user or disk.
    Exact,
    /// Also its numbers and GUIDs, which only the evidence can show to vary.
    Numbered,
    /// Its folder, key or address range.
    Folder,
    /// A folder further up.
    Tree,
}

#[derive(Clone, Debug)]
pub(super) struct Form {
    pub breadth: Breadth,
    pub matcher: Matcher,
    pub value: String,
}

pub(super) fn forms(fact: Fact, knowledge: &Knowledge) -> Vec<Form> {
    let Fact { role, value, .. } = fact;
    let plain = |breadth, matcher, value: &str| Form { breadth, matcher, value: value.to_owned() };
    let mut forms = Vec::new();
    match role {
        _ if value.len() > MAX_VALUE_BYTES || value.contains('\u{fffd}') => {}
        Role::Text | Role::ParentCommand => {}
        Role::Hash => {
            let sha256 = value.split(',').find(|hash| hash.len() == 71 && hash.starts_with("SHA256="));
            forms.extend(sha256.map(|hash| plain(Breadth::Exact, Matcher::Contains, hash)));
            forms.extend((value.len() == 64).then(|| plain(Breadth::Exact, Matcher::Equals, value)));
        }
        Role::Account | Role::Signer | Role::SignatureStatus | Role::Content => {
            forms.push(plain(Breadth::Exact, Matcher::Equals, value))
        }
        Role::Detail if !value.contains(['\\', '/']) => forms.push(plain(Breadth::Exact, Matcher::Equals, value)),
        Role::Origin | Role::Destination => {
            forms.push(plain(Breadth::Exact, Matcher::Equals, value));
            if let Ok(address) = value.parse::<IpAddr>() {
                let range = IpNet::new(address.to_canonical(), if address.to_canonical().is_ipv4() { 24 } else { 64 });
                forms.extend(range.map(|range| plain(Breadth::Folder, Matcher::Cidr, &range.trunc().to_string())));
            }
        }
        _ => {
            forms.push(shaped(value, Breadth::Exact, None));
            forms.extend(
                Some(shaped(value, Breadth::Numbered, None)).filter(|numbered| numbered.value != forms[0].value),
            );
            if matches!(role, Role::Program | Role::File | Role::Object) {
                forms.extend(folders(value, role, knowledge));
            }
        }
    }
    forms
}

/// The same text for values that differ only in letter case, numbers, versions and whose profile they are in.
pub(crate) fn outline(value: &str) -> String {
    shaped(value, Breadth::Numbered, None).value.to_lowercase()
}

fn folders(path: &str, role: Role, knowledge: &Knowledge) -> Vec<Form> {
    let folder = &path[..path.len() - file_name(path).len()];
    let ends: Vec<_> = folder.match_indices(['\\', '/']).map(|(at, _)| at + 1).collect();
    let below = |folder: &str, breadth| Form { breadth, ..shaped(folder, Breadth::Exact, Some("")) };
    if !knowledge.is_protected(path) {
        // Such a folder proves nothing, but can narrow an exclusion that rests on something else.
        let deep_enough = ends.iter().skip(if role == Role::Program { usize::MAX } else { 2 }).rev();
        return deep_enough
            .zip([Breadth::Folder, Breadth::Tree, Breadth::Tree])
            .map(|(&end, breadth)| below(&folder[..end], breadth))
            .collect();
    }
    let is_closed = |folder: &str| knowledge.is_protected(folder) && knowledge.writable_below(folder).next().is_none();
    let only_files = if path.starts_with('/') { "[^/]+$" } else { r"[^\\:]+$" };
    let own = if is_closed(folder) {
        below(folder, Breadth::Folder)
    } else {
        Form { breadth: Breadth::Folder, ..shaped(folder, Breadth::Exact, Some(only_files)) }
    };
    // The top folder of one product or one part of the system, such as `C:\Windows\WinSxS\`.
    let depth = ends.len() + 2 - comparable(folder).matches(['\\', '/']).count();
    let top =
        ends.iter().skip(depth).map(|&end| &folder[..end]).find(|top| is_closed(top)).filter(|top| *top != folder);
    [own].into_iter().chain(top.map(|top| below(top, Breadth::Tree))).collect()
}

/// `text` with its changing parts as narrow character classes, in which no path or command can be smuggled.
/// With an `ending`, it is the start of a value and that ending follows.
fn shaped(text: &str, breadth: Breadth, ending: Option<&str>) -> Form {
    let parts_pattern = regex!(&{
        let parts = [
            r#"(?P<profile>\\users\\|/home/)(?P<user>[^\\/:"]+)[\\/]"#,
            // Anyone can make a new folder at the top of a disk, or a new host for an address.
            r#"(?P<kept>[a-z]:\\(?:program files \(x86\)|[a-z._-]*[0-9][^\\\s"]*)|[\\/]{2}[^\\/\s]+|[\s"'=:@(,][0-9]{1,3}(?:\.[0-9]{1,3}){3})"#,
            r"(?P<disk>harddiskvolume)[0-9]+",
            r"(?P<sid>s-1-5-21-)[0-9-]+(?:\\|_classes)",
            r"(?P<principal>s-1-[0-9-]+)",
            r"(?P<guid>[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})",
            r"(?P<version>[0-9]+(?:\.[0-9]+){2}(?:[._-][0-9]+)*)",
            r"(?P<hex>[0-9a-f]{16,})",
            r"(?P<number>[0-9]+)",
        ];
        format!("(?i){}", parts.join("|"))
    });
    let mut pattern = String::from("^");
    let mut done = 0;
    for found in parts_pattern.captures_iter(text) {
        let whole = found.get_match();
        let has = |name| found.name(name).is_some();
        let after = |name| found.name(name).map_or(whole.start(), |part| part.end());
        // Only a folder's name changes with the version; a file's name with one in it says which file it is.
        let in_folder = text[whole.end()..].split(' ').next().is_some_and(|rest| rest.contains(['\\', '/']));
        let numbered = breadth == Breadth::Numbered;
        let (span, class) = match found.name("user") {
            Some(user) if ["public", "default"].contains(&&*user.as_str().to_lowercase()) => continue,
            Some(user) if user.as_str().chars().all(|c| c.is_ascii_alphanumeric() || "._~-".contains(c)) => {
                (user.range(), "[a-z0-9][a-z0-9._~-]*")
            }
            // A class that takes in this name would take in code as well.
            Some(_) => continue,
            None if has("disk") => (after("disk")..whole.end(), "[0-9]+"),
            None if has("sid") => (
                after("sid")..whole.start() + whole.as_str().trim_end_matches(|c: char| !c.is_ascii_digit()).len(),
                "[0-9-]+",
            ),
            None if has("guid") && numbered => (whole.range(), "[0-9a-f-]{36}"),
            None if has("version") && in_folder => (whole.range(), "[0-9][0-9._-]+"),
            None if has("hex") && (in_folder || numbered) => (whole.range(), "[0-9a-f]+"),
            // These are parts of names, as in System32 and x64.
            None if has("number") && numbered && !["32", "64", "86"].contains(&whole.as_str()) => {
                (whole.range(), "[0-9]+")
            }
            None => continue,
        };
        pattern += &(Regex::escape(&text[done..span.start]) + class);
        done = span.end;
    }
    let (matcher, value) = match (done, ending) {
        (0, None) => (Matcher::Equals, text.to_owned()),
        (0, Some("")) => (Matcher::StartsWith, text.to_owned()),
        _ => (Matcher::Regex, pattern + &Regex::escape(&text[done..]) + ending.unwrap_or("$")),
    };
    Form { breadth, matcher, value }
}

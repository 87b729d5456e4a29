//! The attacker's moves: the events that can be modelled on one benign event.

use std::cell::LazyCell;
use std::net::IpAddr;

use squelch_engine::{Sample, clause_holds};

use super::{Attacker, Bypass, DROP_FOLDER, UNIX_DROP_FOLDER};
use crate::Knowledge;
use crate::doubt::programs_in;
use crate::knowledge::{comparable, file_name};
use crate::roles::{Fact, Facts, Role};

const WINDOWS_HOSTS: [&str; 3] = [
    r"C:\Windows\System32\rundll32.exe",
    r"C:\Windows\SysWOW64\rundll32.exe",
    r"C:\Windows\System32\WindowsPowerShell\v1.0\powershell.exe",
];
const UNIX_HOSTS: [&str; 2] = ["/usr/bin/bash", "/bin/sh"];
/// Stands for whatever the attacker wants to run.
const PAYLOAD: &str = "echo squelch-bypass";
const ORDINARY_USER: &str = "ordinary-user";
const OUTSIDE_ADDRESS: &str = "203.0.113.66";

const OWN_PROGRAM: &str = "a program of the attacker's, under the same name in a folder that anyone can write to";
const OWN_PARENT: &str = "a parent of the attacker's, under the same name in a folder that anyone can write to";
const ADDED_COMMAND: &str = "the same command with the attacker's added to it";
const OWN_SHELL: &str = "the same program, started by the attacker with arguments of his own";
const REPLAYED: &str = "the very command that the rule looks for, typed by the attacker";
const REPLACED_FILE: &str = "the same command, after the attacker has replaced a file that it runs";
const DRIVEN_TOOL: &str = "the same action, done by the attacker through a program that anyone can direct";
const OTHER_DEED: &str = "the same program or account, made to do something else";
const OWN_SEAT: &str = "the same request, from the attacker's own account or address";

pub(super) fn stage(attacker: &Attacker, seed: &Sample) -> Vec<Bypass> {
    let facts = attacker.roles.facts(seed);
    let is_unix = facts.value(Role::Program).or(facts.value(Role::Parent)).is_some_and(|path| path.starts_with('/'));
    let mut stage = Stage { attacker, seed, facts, is_unix, staged: Vec::new() };
    match stage.facts.value(Role::Program) {
        Some(program) if stage.facts.is_start() => stage.start_of(program),
        Some(program) => stage.action_of(program),
        None => stage.without_program(),
    }
    stage.commands();
    stage.staged
}

struct Stage<'a> {
    attacker: &'a Attacker<'a>,
    seed: &'a Sample,
    facts: Facts<'a>,
    is_unix: bool,
    staged: Vec<Bypass>,
}

impl Stage<'_> {
    fn knowledge(&self) -> &Knowledge {
        self.attacker.knowledge
    }

    fn add(&mut self, how: &'static str, event: Sample) {
        if self.attacker.fires(&event) && !self.staged.iter().any(|staged| staged.event == event) {
            self.staged.push(Bypass { how, event });
        }
    }

    fn with(&self, mut event: Sample, role: Role, value: impl Fn(&str) -> String) -> Sample {
        self.facts.of(role).for_each(|fact| event.set(fact.field, value(fact.value)));
        event
    }

    /// `event` with the first of `values` in `fact`'s field for which the rule still fires, if there is one.
    fn with_first(&self, event: Sample, fact: Fact, values: impl IntoIterator<Item = String>) -> Sample {
        let changed = values.into_iter().filter(|value| !value.eq_ignore_ascii_case(fact.value)).map(|value| {
            let mut changed = event.clone();
            self.facts
                .of(fact.role)
                .filter(|same| same.value == fact.value)
                .for_each(|same| changed.set(same.field, value.as_str()));
            changed
        });
        changed.into_iter().find(|changed| self.attacker.fires(changed)).unwrap_or(event)
    }

    /// The seed without the accounts and addresses that the attacker cannot have.
    fn as_attacker(&self) -> Sample {
        let account = |account: &str| {
            if self.knowledge().is_trusted_account(account, &self.facts) {
                ORDINARY_USER.into()
            } else {
                account.to_owned()
            }
        };
        self.with(self.with(self.seed.clone(), Role::Account, account), Role::Origin, neighbour)
    }

    /// The same, started from the attacker's shell unless he can use the seed's own parent.
    fn started_by_attacker(&self) -> Sample {
        if self.facts.value(Role::Parent).is_none_or(|parent| {
            self.knowledge().starts_anything(parent) || self.knowledge().is_persons_tool(parent, &self.facts)
        }) {
            return self.as_attacker();
        }
        let shell = if self.is_unix { UNIX_HOSTS[0] } else { r"C:\Windows\System32\cmd.exe" };
        self.with(self.with(self.as_attacker(), Role::Parent, |_| shell.into()), Role::ParentCommand, |_| shell.into())
    }

    /// Where the attacker can put a file that passes for `path`.
    fn look_alikes(&self, path: &str) -> Vec<String> {
        if !self.knowledge().is_protected(path) {
            return vec![path.to_owned()];
        }
        let (name, drop) = (file_name(path), if path.starts_with('/') { UNIX_DROP_FOLDER } else { DROP_FOLDER });
        let from_root = comparable(path)
            .find(['\\', '/'])
            .map_or(path, |root| &path[path.len() - (comparable(path).len() - root - 1)..]);
        let (drive, mut places) =
            (&path[..path.len() - from_root.len()], vec![format!("{drop}{name}"), format!("{drop}{from_root}")]);
        for (end, _) in from_root.match_indices(['\\', '/']).take(2) {
            let inside = self.knowledge().writable_below(&path[..drive.len() + end + 1]).next();
            places.extend(
                inside
                    .and_then(|folder| folder.split_once(['\\', '/']))
                    .map(|(_, folder)| format!("{drive}{folder}{name}")),
            );
        }
        places
    }

    fn with_other_code(&self, event: Sample) -> Sample {
        let scramble = |hashes: &str| {
            hashes
                .split(',')
                .map(|hash| {
                    hash.split_inclusive('=')
                        .map(|part| if part.ends_with('=') { part.to_owned() } else { "0".repeat(part.len()) })
                        .collect::<String>()
                })
                .collect::<Vec<_>>()
                .join(",")
        };
        self.with(self.with(event, Role::Hash, scramble), Role::SignatureStatus, |_| "Unavailable".into())
    }

    fn own_program(&mut self, program: &str) {
        // Where a file is loaded, the hash and signature are that file's, and stay.
        let base = self.started_by_attacker();
        let base = if self.facts.value(Role::File).is_some() { base } else { self.with_other_code(base) };
        for place in self.look_alikes(program) {
            self.add(OWN_PROGRAM, self.with(base.clone(), Role::Program, |_| place.clone()));
        }
        if self.facts.value(Role::Hash).or(self.facts.value(Role::Signer)).is_some() {
            for file in
                self.facts.value(Role::File).into_iter().flat_map(|file| self.look_alikes(file)).collect::<Vec<_>>()
            {
                self.add(
                    REPLACED_FILE,
                    self.with_other_code(self.with(self.seed.clone(), Role::File, |_| file.clone())),
                );
            }
        }
    }

    fn start_of(&mut self, program: &str) {
        self.own_program(program);
        let parent = self.facts.value(Role::Parent);
        for place in parent.into_iter().flat_map(|parent| self.look_alikes(parent)).collect::<Vec<_>>() {
            self.with_own_arguments(OWN_PARENT, self.with(self.as_attacker(), Role::Parent, |_| place.clone()));
        }
        self.with_own_arguments(OWN_SHELL, self.started_by_attacker());
        // `vssadmin delete shadows /all` does the same harm whoever types it; a command that names its object does not.
        let is_read = |fact: &Fact| {
            self.attacker
                .rule
                .clauses()
                .any(|(clause, negated)| !negated && clause.field.as_deref() == Some(fact.field))
        };
        let is_bare = |fact: &Fact| split_command(fact.value).1.trim().is_empty() && self.is_named_by_rule();
        if self.facts.of(Role::Command).any(|fact| is_bare(&fact) || is_read(&fact) && !names_an_object(fact.value)) {
            self.add(REPLAYED, self.started_by_attacker());
        }
        if self.knowledge().is_shell(program)
            || parent.is_some_and(|parent| self.knowledge().is_shell(parent))
            || self.knowledge().is_host(program) && parent.is_none()
        {
            self.with_own_arguments(ADDED_COMMAND, self.seed.clone());
        } else if self.knowledge().is_host(program) {
            // A host's account says nothing of whose work it does.
            let shell = self.started_by_attacker();
            self.with_own_arguments(OTHER_DEED, self.with(shell, Role::Account, str::to_owned));
        }
        // An exclusion of a whole folder takes in the shells that live there.
        for shell in self.stand_ins() {
            let event = self.with_other_code(self.with(self.seed.clone(), Role::Program, |_| shell.clone()));
            self.add(DRIVEN_TOOL, self.with(event, Role::Command, |_| format!("{shell} {PAYLOAD}")));
        }
    }

    fn with_own_arguments(&mut self, how: &'static str, event: Sample) {
        self.add(how, self.with(event.clone(), Role::Command, |command| format!("{command} & {PAYLOAD}")));
        let in_front = |command: &str| {
            let (program, arguments) = split_command(command);
            format!("{program} {PAYLOAD} &{arguments}")
        };
        self.add(how, self.with(event, Role::Command, in_front));
    }

    fn stand_ins(&self) -> Vec<String> {
        let program = self.facts.value(Role::Program).unwrap_or_default();
        let drive = &program[..program.len() - comparable(program).strip_prefix("c:").map_or(program.len(), str::len)];
        let on_drive = |host: &&str| if drive.is_empty() { (*host).to_owned() } else { host.replacen("C:", drive, 1) };
        if self.is_unix { &UNIX_HOSTS[..] } else { &WINDOWS_HOSTS }.iter().map(on_drive).collect()
    }

    /// Whether the rule looks for this very program, which makes it an attacker's tool of choice.
    fn is_named_by_rule(&self) -> bool {
        self.facts.of(Role::Program).any(|fact| {
            let mut renamed = self.seed.clone();
            renamed.set(fact.field, format!("{}other", &fact.value[..fact.value.len() - file_name(fact.value).len()]));
            let mut clauses = self.attacker.rule.clauses();
            clauses
                .any(|(clause, negated)| !negated && clause_holds(clause, self.seed) && !clause_holds(clause, &renamed))
        })
    }

    fn action_of(&mut self, program: &str) {
        self.own_program(program);
        let is_tool = self.knowledge().is_shell(program)
            || self.is_named_by_rule()
            || self.knowledge().is_persons_tool(program, &self.facts);
        if is_tool || self.knowledge().is_host(program) {
            self.add(OTHER_DEED, self.doing_something_else(self.seed.clone()));
        }
        let tools = is_tool.then(|| program.to_owned()).into_iter().chain(self.stand_ins());
        for tool in tools.collect::<Vec<_>>() {
            self.repeat_through_tool(self.with(self.as_attacker(), Role::Program, |_| tool.clone()));
        }
    }

    /// With a shell the attacker can repeat any action exactly. That is harmless only if the event says all of what was
    /// done: an access mask or a port does not, nor does the name of a file whose content he chooses.
    fn repeat_through_tool(&mut self, base: Sample) {
        let mut event = base.clone();
        for fact in self.facts.distinct() {
            let values = match fact.role {
                Role::File => self.look_alikes(fact.value),
                Role::Object if comparable(fact.value).starts_with("c:") => Vec::new(),
                Role::Object => vec![
                    format!("{}x", fact.value),
                    with_last_parts_replaced(fact.value).pop().unwrap_or_default(),
                    format!("x{}", fact.value),
                ],
                Role::Destination => vec![OUTSIDE_ADDRESS.into(), neighbour(fact.value)],
                _ => continue,
            };
            event = self.with_first(event, fact, values);
        }
        self.add(DRIVEN_TOOL, event);
        if self.facts.value(Role::Content).is_some_and(|content| !is_number_or_binary(content)) {
            self.add(DRIVEN_TOOL, self.with(base, Role::Content, |content| format!("{content} & {PAYLOAD}")));
        }
    }

    /// `event` with every part of what was done changed as far as the rule allows.
    fn doing_something_else(&self, event: Sample) -> Sample {
        let witness = LazyCell::new(|| crate::witness::witnesses(self.attacker.rule, self.attacker.roles, 4));
        self.facts.distinct().filter(|fact| fact.role.is_deed() && fact.role != Role::Content).fold(
            event,
            |event, fact| {
                let values = match fact.role {
                    Role::Destination => vec![OUTSIDE_ADDRESS.into(), neighbour(fact.value)],
                    Role::File if self.knowledge().is_protected(fact.value) => self.look_alikes(fact.value),
                    Role::Detail if fact.value.starts_with("0x") => {
                        ["0x1fffff", "0x1010", "0x1410", "0x143a", "0x10"].map(String::from).into()
                    }
                    Role::Detail if fact.value.parse::<u32>().is_ok() => vec!["4444".into()],
                    // Another process to open, or call to make, is one that the rule names too.
                    Role::Detail => witness
                        .iter()
                        .filter_map(|witness| witness.get(fact.field))
                        .filter(|value| !file_name(value).eq_ignore_ascii_case(file_name(fact.value)))
                        .map(str::to_owned)
                        .chain(["other".into()])
                        .collect(),
                    Role::Object if comparable(fact.value).starts_with("c:") => vec![format!("{DROP_FOLDER}other")],
                    _ => with_last_parts_replaced(fact.value).into_iter().chain([format!("{}x", fact.value)]).collect(),
                };
                self.with_first(event, fact, values)
            },
        )
    }

    fn without_program(&mut self) {
        if self.facts.value(Role::Command).is_some_and(|command| !names_an_object(command)) {
            self.add(REPLAYED, self.started_by_attacker());
        }
        if self.facts.value(Role::Script).or(self.facts.value(Role::Command)).is_some() {
            return;
        }
        let mut event = self.with_other_code(self.as_attacker());
        if let Some(file) = self.facts.of(Role::File).next() {
            event = self.with_first(event, file, self.look_alikes(file.value));
        }
        self.add(OWN_SEAT, event.clone());
        // An address where people sign in is a desk, and the attacker may sit at it.
        if self.facts.value(Role::Origin).is_some() && self.facts.value(Role::Account).is_some() {
            self.add(OWN_SEAT, self.with(self.seed.clone(), Role::Account, |_| ORDINARY_USER.into()));
        }
        // An outside attacker has no neighbouring address, and an inside one no other.
        self.add(
            OWN_SEAT,
            self.with(
                event,
                Role::Origin,
                |origin| if is_local(origin) { origin.into() } else { OUTSIDE_ADDRESS.into() },
            ),
        );
    }

    fn commands(&mut self) {
        for fact in self.facts.distinct().collect::<Vec<_>>() {
            if fact.role == Role::Script || (fact.role == Role::Command && self.facts.value(Role::Program).is_none()) {
                self.add(
                    ADDED_COMMAND,
                    self.with(self.seed.clone(), fact.role, |script| format!("{script}; {PAYLOAD}")),
                );
                self.add(
                    ADDED_COMMAND,
                    self.with(self.seed.clone(), fact.role, |script| format!("{PAYLOAD}; {script}")),
                );
            }
            if !matches!(fact.role, Role::Command | Role::Script) {
                continue;
            }
            let own = self.facts.value(Role::Program).map(file_name).unwrap_or_default();
            for file in programs_in(fact.value).filter(|file| !file_name(file).eq_ignore_ascii_case(own)).take(8) {
                let file = file.trim_start_matches(r"\??\");
                let file = &*with_system_folders(file);
                if file.starts_with(['/', '%', '$', '~']) || file.get(1..3) == Some(r":\") {
                    if !self.knowledge().is_protected(file) {
                        self.add(REPLACED_FILE, self.seed.clone());
                    }
                } else if fact.role == Role::Command && !file.ends_with(".dll") {
                    // A file with no folder is looked for wherever the attacker stands; a library, in the system first.
                    self.add(REPLACED_FILE, self.started_by_attacker());
                }
            }
        }
    }
}

/// `path` in lower case, with the variables that stand for protected folders filled in. Any other may lead anywhere.
fn with_system_folders(path: &str) -> String {
    let folders = [("windir", r"c:\windows"), ("systemroot", r"c:\windows"), ("programfiles", r"c:\program files")];
    folders.iter().fold(path.to_ascii_lowercase(), |path, (name, folder)| {
        path.replace(&format!("%{name}%"), folder).replace(&format!("$env:{name}"), folder)
    })
}

fn split_command(command: &str) -> (&str, &str) {
    let quoted = command.strip_prefix('"').and_then(|rest| Some(rest.find('"')? + 2));
    command.split_at(quoted.or(command.find(' ')).unwrap_or(command.len()))
}

/// Whether an argument is a file, a key or an address.
fn names_an_object(command: &str) -> bool {
    split_command(command)
        .1
        .split_whitespace()
        .any(|word| word.trim_start_matches(['/', '-']).contains(['\\', '/', '.']))
}

fn is_number_or_binary(content: &str) -> bool {
    content.starts_with("DWORD (") || content.starts_with("QWORD (") || matches!(content, "Binary Data" | "(Empty)")
}

fn is_local(address: &str) -> bool {
    address.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback() || address.is_unspecified())
}

/// An address that somebody on the same network can take. Anyone on the machine has its loopback address.
fn neighbour(address: &str) -> String {
    match address.parse::<IpAddr>().map(|address| address.to_canonical()) {
        _ if is_local(address) => address.to_owned(),
        Ok(IpAddr::V4(v4)) if v4.is_private() || v4.is_link_local() => {
            std::net::Ipv4Addr::from(v4.to_bits() ^ 0x55).to_string()
        }
        Ok(IpAddr::V6(v6)) if v6.is_unique_local() || v6.is_unicast_link_local() => {
            std::net::Ipv6Addr::from(v6.to_bits() ^ 0x5555).to_string()
        }
        _ => OUTSIDE_ADDRESS.into(),
    }
}

/// `path` with ever fewer of its last parts replaced by one other, the most changed first.
fn with_last_parts_replaced(path: &str) -> Vec<String> {
    let starts = path.match_indices(['\\', '/']).map(|(at, _)| at + 1).take(24);
    [0].into_iter().chain(starts).map(|start| format!("{}other", &path[..start])).collect()
}

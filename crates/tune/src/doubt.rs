//! People close real attacks as benign. A closure that looks like one is not mined.

use serde::Serialize;
use squelch_engine::Sample;
use squelch_records::{Count, shorten};
use squelch_rules::Rule;

use crate::Knowledge;
use crate::roles::{Facts, Role};

/// Benign closures that deserve a second look, for one reason and value.
#[derive(Clone, Debug, Serialize)]
pub struct Doubt {
    pub why: String,
    pub field: String,
    pub value: String,
    pub alerts: usize,
    /// Ids, or else places, of the first few.
    pub examples: Vec<String>,
    /// The doubt is about what started the process, so the process itself may well be routine.
    #[serde(skip)]
    pub(crate) is_inherited: bool,
}

impl std::fmt::Display for Doubt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} with {} in {}", Count(self.alerts, "closure"), self.why, self.field)?;
        if self.value.is_empty() { Ok(()) } else { write!(f, ": {}", self.value) }
    }
}

/// The programs and scripts that a command names, with their folders where it gives them.
pub(crate) fn programs_in(command: &str) -> impl Iterator<Item = &str> {
    const KINDS: &str =
        "exe|com|scr|dll|ps1|psm1|bat|cmd|vbs|vbe|js|jse|wsf|hta|sct|msi|jar|py|pl|rb|php|sh|csproj|cpl";
    const WINDOWS: &str = r#"[a-z]:\\(?:[^\\:"'<>|\n/]+\\)*[^\\:"'<>|\n/]+?"#;
    const BARE: &str = r#"[^\s"'=;&|(<>,]+"#;
    let named =
        regex!(&format!(r"(?i)(?:{WINDOWS}|{BARE})\.(?:{KINDS})(?-u:\b)|(?:^|\s)/(?:tmp|var/tmp|dev/shm|home)/{BARE}"));
    named.find_iter(command).map(|found| found.as_str().trim_start())
}

/// Why a benign closure of this event looks wrong, if it does.
pub(crate) fn doubt(facts: &Facts, knowledge: &Knowledge) -> Option<Doubt> {
    let is_inherited = |role| matches!(role, Role::Parent | Role::ParentCommand);
    let own = facts.iter().filter(|fact| !is_inherited(fact.role));
    own.chain(facts.iter().filter(|fact| is_inherited(fact.role))).find_map(|fact| {
        let program = |path| knowledge.doubtful_programs.first_in(path).map(|why| (why, path));
        let (why, value) = match fact.role {
            Role::Program | Role::Parent => program(fact.value),
            Role::File => knowledge.doubtful_files.first_in(fact.value).map(|why| (why, fact.value)),
            Role::Command | Role::ParentCommand | Role::Script | Role::Text | Role::Content => {
                let in_text = knowledge.doubtful_commands.first_in(fact.value).map(|why| (why, ""));
                in_text.or_else(|| programs_in(fact.value).find_map(program))
            }
            _ => None,
        }?;
        Some(Doubt {
            why: why.to_owned(),
            field: fact.field.to_owned(),
            value: shorten(value, 200),
            alerts: 0,
            examples: Vec::new(),
            is_inherited: is_inherited(fact.role),
        })
    })
}

impl Knowledge {
    /// The fields that say who did what in `rule`'s events.
    pub fn telling_fields(&self, rule: &Rule) -> Vec<String> {
        self.roles(rule).fields().map(str::to_owned).collect()
    }

    /// What makes an event from `rule`'s log source look more like an attacker's than most.
    pub fn signs_of_attack(&self, rule: &Rule, event: &Sample) -> Vec<String> {
        let roles = self.roles(rule);
        let facts = roles.facts(event);
        let programs = || facts.of(Role::Program).chain(facts.of(Role::Parent)).map(|fact| fact.value);
        let is_unprotected = |path: &str| path.contains(['\\', '/']) && !self.is_protected(path);
        let signs = [
            programs().any(|path| self.is_shell(path)).then(|| "a program that runs whatever it is given".into()),
            programs().any(is_unprotected).then(|| "a program outside the protected folders".into()),
            doubt(&facts, self).map(|doubt| doubt.why),
        ];
        signs.into_iter().flatten().collect()
    }
}

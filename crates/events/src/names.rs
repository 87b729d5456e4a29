//! Which wanted field, if any, a path in a record is.
//!
//! `Event.EventData.Image` answers to that path, to `EventData.Image` and to `Image`. Working this out takes
//! string handling, so a reader does it once for each path and remembers the result in a tree of keys.

use std::ops::Range;

use foldhash::HashMap;

use crate::json::unescape;
use crate::mapping::Wrappers;

/// Longer paths are no field's name, and remembering them would let one record fill the memory.
const MAX_PATH_BYTES: usize = 512;
const MAX_PATHS: usize = 50_000;
const RECENT_BITS: u32 = 12;

/// A wanted name. Names that differ only in case, spaces, underscores or a SIEM's marks share a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Name {
    pub slot: u32,
    pub spelling: u32,
}

#[derive(Default)]
pub(crate) struct Vocabulary {
    slots: HashMap<String, u32>,
    spellings: HashMap<String, u32>,
}

fn slot_key(name: &str) -> String {
    // A leading underscore marks a collector's own field, such as Zeek's `_path` beside `path`.
    // LogScale marks a tag with `#`, and Splunk a list with `{}`; the event that they came from has neither.
    // XML rendered as JSON may mark an attribute with `@`.
    let name = name.trim_start_matches('#').replace("{}", "").replace(".@", ".");
    let kept = name.char_indices().filter(|&(at, c)| c != ' ' && (c != '_' || at == 0));
    kept.flat_map(|(_, c)| c.to_lowercase()).collect()
}

impl Vocabulary {
    pub fn add(&mut self, name: &str) {
        if !self.spellings.contains_key(name) {
            let (slots, spellings) = (self.slots.len() as u32, self.spellings.len() as u32);
            self.slots.entry(slot_key(name)).or_insert(slots);
            self.spellings.insert(name.to_owned(), spellings);
        }
    }

    pub fn find(&self, name: &str) -> Option<Name> {
        let slot = *self.slots.get(&slot_key(name))?;
        Some(Name { slot, spelling: self.spellings.get(name).copied().unwrap_or(u32::MAX) })
    }

    pub fn slot_count(&self) -> usize {
        self.slots.len()
    }
}

/// One name that a path answers to.
#[derive(Clone, Copy)]
pub(crate) struct Answer {
    pub name: Name,
    /// Between paths that answer to one name, the event's own data (2) beats the top level (1) and the envelope (0).
    pub rank: u8,
}

pub(crate) type PathId = u32;

#[derive(Default)]
struct Path {
    text: String,
    children: HashMap<Box<[u8]>, PathId>,
}

/// A key of up to 32 bytes under its parent, in a form that is compared without a call or a pointer.
#[derive(Clone, Copy, Default)]
struct Step([u64; 5]);

impl Step {
    #[inline(always)]
    fn new(parent: PathId, key: &[u8]) -> Option<Step> {
        let long = |at: usize| u64::from_le_bytes(key[at..at + 8].try_into().expect("eight bytes"));
        let short = |at: usize| u32::from_le_bytes(key[at..at + 4].try_into().expect("four bytes")).into();
        let length = key.len();
        let [a, b, c, d] = match length {
            ..4 => [key.iter().fold(0, |bytes, &byte| bytes << 8 | u64::from(byte)), 0, 0, 0],
            4..8 => [short(0), short(length - 4), 0, 0],
            8..=16 => [long(0), long(length - 8), 0, 0],
            17..=32 => [long(0), long(length - 8), long(8), long(length - 16)],
            _ => return None,
        };
        Some(Step([a, b, c, d, u64::from(parent) << 8 | (length as u64 + 1)]))
    }

    #[inline(always)]
    fn slot(self) -> usize {
        let [a, b, c, _, place] = self.0;
        let mixed = a.wrapping_add(b.rotate_left(29)).wrapping_add(c.rotate_left(13)).wrapping_add(place);
        (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT_BITS)) as usize
    }

    #[inline(always)]
    fn is(&self, other: &Step) -> bool {
        self.0.iter().zip(&other.0).fold(0, |differences, (ours, theirs)| differences | (ours ^ theirs)) == 0
    }
}

pub(crate) struct Paths<'a> {
    vocabulary: &'a Vocabulary,
    wrappers: &'a Wrappers,
    known: Vec<Path>,
    /// What each record needs of a path is kept apart from `known`, and close together.
    steps: Vec<(Step, Range<u32>)>,
    answers: Vec<Answer>,
    /// By [`Step::slot`]. It saves most look-ups in `known`.
    recent: Box<[PathId; 1 << RECENT_BITS]>,
}

impl<'a> Paths<'a> {
    pub const ROOT: PathId = 0;
    const UNWANTED: PathId = 1;

    pub fn new(vocabulary: &'a Vocabulary, wrappers: &'a Wrappers) -> Self {
        let (known, steps) = (vec![Path::default(), Path::default()], vec![Default::default(); 2]);
        Paths { vocabulary, wrappers, known, steps, answers: Vec::new(), recent: Box::new([Self::ROOT; _]) }
    }

    /// Called between records, since logs that use data as keys have no end of paths.
    pub fn forget_if_full(&mut self) {
        if self.known.len() > MAX_PATHS {
            *self = Paths::new(self.vocabulary, self.wrappers);
        }
    }

    #[inline(always)]
    pub fn child(&mut self, parent: PathId, key: &[u8]) -> PathId {
        let recent = Step::new(parent, key)
            .and_then(|step| Some(self.recent[step.slot()]).filter(|&child| self.steps[child as usize].0.is(&step)));
        recent.unwrap_or_else(|| self.look_up(parent, key))
    }

    #[inline(never)]
    fn look_up(&mut self, parent: PathId, key: &[u8]) -> PathId {
        let child = self.known[parent as usize].children.get(key).copied().unwrap_or_else(|| self.learn(parent, key));
        if let Some(step) = Step::new(parent, key) {
            self.recent[step.slot()] = child;
        }
        child
    }

    #[inline]
    pub fn answers(&self, path: PathId) -> &[Answer] {
        let answers = &self.steps[path as usize].1;
        &self.answers[answers.start as usize..answers.end as usize]
    }

    #[cold]
    fn learn(&mut self, parent: PathId, key: &[u8]) -> PathId {
        let above = &self.known[parent as usize].text;
        if parent == Self::UNWANTED || above.len() + key.len() > MAX_PATH_BYTES {
            return Self::UNWANTED;
        }
        let text = match unescape(key) {
            // XML rendered as JSON keeps an element's text and attributes under these two keys.
            name if name == "#text" || name == "#attributes" => above.clone(),
            name if above.is_empty() => name,
            name => format!("{above}.{name}"),
        };
        let answers = self.answers_of(&text);
        if answers.is_empty() && self.known.len() > 2 * MAX_PATHS {
            return Self::UNWANTED;
        }
        let child = self.known.len() as PathId;
        let first = self.answers.len() as u32;
        self.answers.extend(answers);
        self.steps.push((Step::new(parent, key).unwrap_or_default(), first..self.answers.len() as u32));
        self.known.push(Path { text, ..Path::default() });
        self.known[parent as usize].children.insert(key.into(), child);
        child
    }

    pub fn answers_of(&self, mut path: &str) -> Box<[Answer]> {
        let mut answers = Vec::new();
        let mut rank = 1;
        loop {
            answers.extend(self.vocabulary.find(path).map(|name| Answer { name, rank }));
            let inside = |wrappers: &[String]| wrappers.iter().find_map(|wrapper| strip_wrapper(path, wrapper));
            (path, rank) = match (inside(&self.wrappers.data), inside(&self.wrappers.envelope)) {
                (Some(rest), _) => (rest, 2),
                (None, Some(rest)) => (rest, 0),
                (None, None) => return answers.into(),
            };
        }
    }
}

fn strip_wrapper<'a>(path: &'a str, wrapper: &str) -> Option<&'a str> {
    wrapper.split('.').try_fold(path, |rest, wanted| {
        let (key, rest) = rest.split_once('.')?;
        (wanted == "*" || wanted == key).then_some(rest)
    })
}

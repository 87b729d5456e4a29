//! Remembers what a search of some bytes found.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

const MAX_KEY_BYTES: usize = 32 << 10;
/// A longer key is kept only when it comes a second time. Many never do, and would push out the rest.
const SHORT_KEY_BYTES: usize = 256;
const SEEN_ONCE: usize = 1024;

/// Where a key and its findings are in the memo's two lists.
#[derive(Clone)]
struct Entry {
    hash: u32,
    key: Range<u32>,
    found: Range<u32>,
}

/// Its owner drops it long before a list has 2³² items.
#[derive(Default)]
pub(super) struct Memo {
    entries: HashTable<Entry>,
    /// Events come in runs, and then this spares a look-up.
    last: Option<Entry>,
    keys: Vec<u8>,
    found: Vec<u32>,
    hasher: RandomState,
    seen_once: Vec<u32>,
    fresh: Vec<u32>,
}

fn append<T: Copy>(list: &mut Vec<T>, items: &[T]) -> Range<u32> {
    list.extend_from_slice(items);
    (list.len() - items.len()) as u32..list.len() as u32
}

fn part<'a, T>(list: &'a [T], range: &Range<u32>) -> &'a [T] {
    &list[range.start as usize..range.end as usize]
}

/// The table reads both ends of a hash.
fn widened(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Memo {
    /// What `search` finds, now or when `key` came before, perhaps with repeats. Adds to `bytes` what is spent on
    /// remembering it.
    #[inline]
    pub fn get(&mut self, key: &[u8], bytes: &Cell<usize>, search: impl FnOnce(&mut Vec<u32>)) -> &[u32] {
        if let Some(last) = self.last.clone().filter(|last| part(&self.keys, &last.key) == key) {
            return part(&self.found, &last.found);
        }
        let hash = self.hasher.hash_one(key) as u32;
        let is_key = |entry: &Entry| entry.hash == hash && part(&self.keys, &entry.key) == key;
        if let Some(entry) = self.entries.find(widened(hash), is_key) {
            self.last = Some(entry.clone());
            return part(&self.found, &entry.found);
        }
        self.fresh.clear();
        search(&mut self.fresh);
        let mut came_before = || {
            self.seen_once.resize(SEEN_ONCE, 0);
            std::mem::replace(&mut self.seen_once[hash as usize % SEEN_ONCE], hash) == hash
        };
        if key.len() <= SHORT_KEY_BYTES || key.len() <= MAX_KEY_BYTES && came_before() {
            self.fresh.sort_unstable();
            self.fresh.dedup();
            // Lists and tables grow by doubling.
            bytes.update(|bytes| bytes + (key.len() + self.fresh.len() * 4 + size_of::<Entry>()) * 2);
            let entry = Entry { hash, key: append(&mut self.keys, key), found: append(&mut self.found, &self.fresh) };
            self.entries.insert_unique(widened(hash), entry, |entry| widened(entry.hash));
        }
        &self.fresh
    }
}

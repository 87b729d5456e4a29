//! What one file may grow to when it is parsed.
//!
//! Aliases, modifiers, macros and regular expressions each have a limit, but a file can repeat what stays just under
//! it. So they all draw on one budget. A file is parsed on one thread, which keeps the count.

use std::cell::Cell;

const MAX_BYTES: i64 = 256 << 20;

thread_local!(static LEFT: Cell<Option<i64>> = const { Cell::new(None) });

/// What `parse` gives, unless it overspends.
pub(crate) fn within<T>(parse: impl FnOnce() -> T) -> Result<T, String> {
    let outer = LEFT.replace(Some(MAX_BYTES));
    let parsed = parse();
    let kept = spend(0);
    LEFT.set(outer);
    kept.map(|()| parsed)
}

/// Counts about this much memory, or as much work. Outside [`within`] it never fails.
pub(crate) fn spend(bytes: usize) -> Result<(), String> {
    LEFT.set(LEFT.get().map(|left| left.saturating_sub_unsigned(bytes as u64)));
    match LEFT.get() {
        Some(..0) => Err(format!("the file's rules would take more than {} MB once parsed", MAX_BYTES >> 20)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regular_expressions_draw_on_the_budget_of_their_own_file() {
        let compile = |spent| within(|| spend(spent).and_then(|()| crate::Regex::new(r"\w{5}")).is_ok());
        assert!(compile(MAX_BYTES as usize - 10_000).unwrap_err().contains("256 MB"));
        assert_eq!(compile(0), Ok(true));
    }
}

//! When each rule's logic changed, as far as a service has seen.

use foldhash::HashMap;
use jiff::Timestamp;

use crate::{Result, Store};

impl Store {
    /// Notes each rule, given with a digest of its logic, that is new or differs from the version noted last.
    pub fn note_rule_versions<'a>(&self, rules: impl IntoIterator<Item = (&'a str, String)>) -> Result<()> {
        self.write(|db| {
            let latest = db.rows::<(String, String)>("SELECT rule, logic FROM rule_versions ORDER BY id", &[])?;
            let latest = HashMap::from_iter(latest);
            let sql = "INSERT INTO rule_versions (rule, logic, since) VALUES (?1, ?2, ?3)";
            let (changed, now) = (rules.into_iter().filter(|(rule, logic)| latest.get(*rule) != Some(logic)), db.now);
            db.execute_each(sql, changed.map(|(rule, logic)| list![rule, logic, now]))
        })
    }

    /// When each version of a rule after the first was noted, oldest first.
    pub fn rule_changes(&self, rule: &str) -> Result<Vec<Timestamp>> {
        let sql = "SELECT since FROM rule_versions WHERE rule = ?1 ORDER BY id";
        let times: Vec<i64> = self.read(|db| db.values(sql, params![rule]))?;
        Ok(times.into_iter().skip(1).filter_map(|time| Timestamp::from_millisecond(time).ok()).collect())
    }
}

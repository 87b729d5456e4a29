//! OpenSearch and Elasticsearch, which need only `_field_caps`, `_mapping` and `_search` here.

use std::{cell::RefCell, collections::BTreeSet, collections::HashMap, rc::Rc, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use secrecy::ExposeSecret;
use serde_json::{Value, json, value::RawValue};
use squelch_engine::source::{Answer, EventSource, Incomplete, Search, Window, translate};
use squelch_events::{Layout, Mapping};
use squelch_records::{LogSource, shorten};
use squelch_rules::render::{self, Pipelines};
use squelch_rules::{Condition, Test};

use super::{
    Kind, Siem, SiemSettings, index::Capabilities, index::Index, index::limited_fields, native_text, only,
    settings::required, unusable,
};
use crate::http::{self, Backoff, Body, Client, Credential, Method};

const PAGE_SIZE: usize = 500;
/// A pattern that matches no index would otherwise give zero events.
const MUST_EXIST: (&str, &str) = ("allow_no_indices", "false");

/// Gives 1 for an event whose stored text has a value at `params.field`, which may lead through objects and lists.
const IS_IN_SOURCE: &str = "boolean has(def node, String path) { \
    if (node instanceof List) { for (def item : node) { if (has(item, path)) return true; } return false; } \
    if (!(node instanceof Map)) return node != null && path.isEmpty(); \
    for (def entry : node.entrySet()) { String key = entry.getKey() + '.'; \
    if (path.startsWith(key) && has(entry.getValue(), path.substring(key.length()))) return true; } return false; } \
    def source = params._source; String name = params.field + '.'; \
    for (def key : source.keySet()) { String start = key + '.'; \
    if (name.startsWith(start) && has(source[key], name.substring(start.length()))) return 1; } return 0;";

pub(super) struct OpenSearch {
    http: Client,
    default_indices: String,
    settings: SiemSettings,
    pipelines: Pipelines,
    mapping: Mapping,
    indices: RefCell<HashMap<String, Rc<Index>>>,
    /// Whether any value was left out of the index.
    has_unindexed: RefCell<HashMap<FieldInWindow, bool>>,
    /// For some indices, the fields that have an `ignore_above`.
    limited: RefCell<HashMap<String, BTreeSet<String>>>,
}

/// Indices, one of their fields, and a window.
type FieldInWindow = (String, String, Option<Window>);

/// A search under the names of some indices.
struct Target {
    indices: String,
    index: Rc<Index>,
    condition: Condition,
    window: Option<Window>,
}

impl OpenSearch {
    pub fn new(
        settings: &SiemSettings,
        pipelines: Pipelines,
        mapping: &Mapping,
        backoff: Backoff,
    ) -> Result<Self, http::Error> {
        let credential = match (&settings.user, &settings.token) {
            (None, None) => None,
            (Some(user), _) => {
                let pair = STANDARD.encode(format!("{user}:{}", settings.secret()?.expose_secret()));
                Some(Credential::Scheme("Basic", pair.into()))
            }
            (None, _) if settings.kind == Kind::Elasticsearch => Some(Credential::Scheme("ApiKey", settings.secret()?)),
            (None, _) => Some(Credential::Bearer(settings.secret()?)),
        };
        Ok(OpenSearch {
            http: settings.client(credential, backoff)?,
            default_indices: required(&settings.index, r#"index = "logs-*""#)?.clone(),
            settings: settings.clone(),
            pipelines,
            mapping: mapping.clone(),
            indices: RefCell::default(),
            has_unindexed: RefCell::default(),
            limited: RefCell::default(),
        })
    }

    fn index(&self, indices: &str) -> Answer<Rc<Index>> {
        if !self.indices.borrow().contains_key(indices) {
            let capabilities: Capabilities =
                self.http.get(&[indices, "_field_caps"], &[("fields", "*"), MUST_EXIST])?;
            if !capabilities.failures.is_empty() {
                return Err(Incomplete::Partial("some indices did not list their fields".into()));
            }
            self.indices.borrow_mut().insert(indices.to_owned(), Rc::new(Index::new(capabilities, &self.mapping)));
        }
        Ok(self.indices.borrow()[indices].clone())
    }

    fn target(&self, search: &Search, window: Option<Window>) -> Answer<Target> {
        native_text(search, None)?;
        let placed = self.pipelines.apply(&search.logsource, &search.condition)?;
        let indices = if placed.indices.is_empty() { self.default_indices.clone() } else { placed.indices.join(",") };
        let index = self.index(&indices)?;
        let condition = if placed.is_located {
            placed.condition
        } else {
            translate(&index.layout, &search.logsource, &placed.condition)?
        };
        Ok(Target { indices, index, condition, window })
    }

    fn time_field(&self) -> &str {
        self.settings.time_field.as_deref().unwrap_or("@timestamp")
    }

    fn dsl(&self, index: &Index, condition: &Condition) -> Answer<Value> {
        let all_values = self.settings.all_values_field.as_deref().filter(|field| index.storage(field).is_some());
        Ok(render::dsl(condition, &|field| index.storage(field), all_values)?)
    }

    /// Runs `body` on the events that pass all `filters`.
    fn run(&self, target: &Target, mut filters: Vec<Value>, mut body: Value) -> Answer<Value> {
        if let Some(Window { start, end }) = target.window {
            let field = self.time_field();
            if !target.index.is(field, &["date", "date_nanos"]) {
                return Err(Incomplete::Unavailable(format!(
                    "`{field}` is no date in {}; set `time_field`",
                    target.indices
                )));
            }
            filters.push(json!({"range": {field: {"gte": start, "lt": end, "format": "strict_date_optional_time"}}}));
        }
        body["query"] = json!({"bool": {"filter": filters}});
        body["timeout"] = format!("{}s", self.time_limit().as_secs()).into();
        // The same shard copies answer every page.
        let query = [MUST_EXIST, ("preference", "squelch")];
        let reply: Value = self
            .http
            .exchange(&Method::POST, &[&target.indices, "_search"], &query, Body::Json(&body))?
            .unwrap_or_default();
        let some = |pointer| reply.pointer(pointer).and_then(Value::as_u64).unwrap_or(0) > 0;
        if reply["timed_out"].as_bool().ok_or_else(|| unusable("`timed_out`"))? {
            return Err(Incomplete::TimedOut);
        } else if let Some(reason) = reply.pointer("/_shards/failures/0/reason") {
            let (is_query, reason) =
                (reason["type"] == "query_shard_exception", shorten(&self.http.redact(&reason.to_string()), 300));
            return Err(if is_query {
                Incomplete::Rejected(reason)
            } else {
                Incomplete::Partial(format!("a shard failed: {reason}"))
            });
        } else if reply["terminated_early"] == true
            || reply["_shards"]["successful"] != reply["_shards"]["total"]
            || ["/_clusters/skipped", "/_clusters/partial", "/_clusters/failed"].into_iter().any(some)
        {
            return Err(Incomplete::Partial("not every shard or cluster was searched to its end".into()));
        }
        Ok(reply)
    }

    fn total(&self, target: &Target, filters: Vec<Value>) -> Answer<usize> {
        let reply = self.run(target, filters, json!({"size": 0, "track_total_hits": true}))?;
        match reply["hits"]["total"]["relation"] == "eq" {
            true => number(&reply["hits"]["total"]["value"]),
            false => Err(Incomplete::Partial("the server gave only a lower bound".into())),
        }
    }

    /// The target's query, unless its answer would hang on values that `ignore_above` kept out of the index.
    fn exact_query(&self, target: &Target, counted: Option<&str>) -> Answer<Value> {
        let query = self.dsl(&target.index, &target.condition)?;
        for field in BTreeSet::from_iter(target.condition.fields().chain(counted)) {
            let Some(keyword) = target.index.storage(field).and_then(|storage| storage.keyword) else { continue };
            let too_long = || {
                Err(Incomplete::Partial(format!(
                    "some values of `{keyword}` were too long to index; raise `ignore_above`"
                )))
            };
            // Such an event matters only if the clauses that hold whatever this field's value is let it through.
            let undecided = |is_presence_known: bool| {
                let is_open = |leaf: &Condition| {
                    leaf.fields().any(|read| read == field)
                        && !(is_presence_known
                            && leaf.clauses().all(|(clause, _)| matches!(clause.tests[..], [Test::Exists])))
                };
                let (relaxed, strict) =
                    (target.condition.relaxing(&is_open), !(!target.condition.clone()).relaxing(&is_open));
                self.dsl(
                    &target.index,
                    &if counted == Some(field) { relaxed } else { Condition::All(vec![relaxed, !strict]) },
                )
            };
            let exists = |field| json!({"exists": {"field": field}});
            if keyword == field && self.drops_without_trace(&target.indices, field)? {
                let lacking = json!({"bool": {"must_not": exists(field)}});
                let script = json!({"source": IS_IN_SOURCE, "params": {"field": field}});
                let body = json!({"size": 0, "aggs": {"stored": {"sum": {"script": script}}}});
                let reply = self.run(target, vec![lacking, undecided(false)?], body)?;
                if reply["aggregations"]["stored"]["value"].as_f64().ok_or_else(|| unusable("sum"))? > 0.0 {
                    return too_long();
                }
            }
            let only_as_text = json!({"bool": {"filter": exists(field), "must_not": exists(&keyword)}});
            let unindexed = json!({"bool": {"should": [{"term": {"_ignored": keyword}}, only_as_text]}});
            let key = (target.indices.clone(), keyword.clone(), target.window);
            if !self.has_unindexed.borrow().contains_key(&key) {
                let found = self.total(target, vec![unindexed.clone()])? > 0;
                self.has_unindexed.borrow_mut().insert(key.clone(), found);
            }
            if self.has_unindexed.borrow()[&key] && self.total(target, vec![unindexed, undecided(true)?])? > 0 {
                return too_long();
            }
        }
        Ok(query)
    }

    /// Whether `field` has an `ignore_above` on OpenSearch, which unlike Elasticsearch does not note what it left out.
    fn drops_without_trace(&self, indices: &str, field: &str) -> Answer<bool> {
        if self.settings.kind == Kind::Elasticsearch {
            return Ok(false);
        }
        if !self.limited.borrow().contains_key(indices) {
            let reply: Value =
                self.http.get(&[indices, "_mapping"], &[("filter_path", "**.ignore_above"), MUST_EXIST])?;
            self.limited.borrow_mut().insert(indices.to_owned(), limited_fields(&reply));
        }
        Ok(self.limited.borrow()[indices].contains(field))
    }

    fn aggregate(&self, target: &Target, counted: Option<&str>, aggregation: Value) -> Answer<(Value, Vec<Value>)> {
        let body = json!({"size": 0, "aggs": {"answer": aggregation}});
        let mut reply = self.run(target, vec![self.exact_query(target, counted)?], body)?;
        let answer = reply.pointer_mut("/aggregations/answer").map(Value::take).filter(Value::is_object);
        let mut answer = answer.ok_or_else(|| unusable("buckets"))?;
        let Value::Array(buckets) = answer["buckets"].take() else { return Err(unusable("buckets")) };
        Ok((answer, buckets))
    }

    fn names(&self, layout: &Layout, logsource: &LogSource, field: &str) -> Answer<Vec<String>> {
        Ok(self
            .pipelines
            .names_of(logsource, field)?
            .iter()
            .flat_map(|name| layout.paths_of(logsource, name))
            .collect())
    }
}

fn number(value: &Value) -> Answer<usize> {
    value.as_u64().map(|number| number as usize).ok_or_else(|| unusable("count"))
}

impl Siem for OpenSearch {
    fn query(&self, search: &Search) -> Answer<String> {
        let target = self.target(search, None)?;
        Ok(self.dsl(&target.index, &target.condition)?.to_string())
    }
}

impl EventSource for OpenSearch {
    fn count(&self, search: &Search, window: Option<Window>) -> Answer<usize> {
        let target = self.target(search, window)?;
        match target.condition.as_constant() {
            // The index lacks the fields that mark the log source, or seems to because its shards are down.
            Some(false) => self.total(&Target { window: None, ..target }, vec![json!({"match_none": {}})]),
            _ => self.total(&target, vec![self.exact_query(&target, None)?]),
        }
    }

    fn count_by_day(&self, search: &Search, window: Window) -> Answer<Vec<usize>> {
        let ranges: Vec<_> = window.days().map(|day| json!({"from": day.start, "to": day.end})).collect();
        let days = json!({"date_range": {"field": self.time_field(), "format": "strict_date_optional_time", "ranges": ranges}});
        let (_, buckets) = self.aggregate(&self.target(search, Some(window))?, None, days)?;
        (0..ranges.len())
            .map(|day| number(buckets.get(day).map_or(&Value::Null, |bucket| &bucket["doc_count"])))
            .collect()
    }

    fn sample(&self, search: &Search, window: Option<Window>, limit: usize) -> Answer<Vec<Arc<RawValue>>> {
        let (target, mut events) = (self.target(search, window)?, Vec::new());
        let query = self.exact_query(&target, None)?;
        while let size @ 1.. = PAGE_SIZE.min(limit.saturating_sub(events.len())) {
            let sort = json!([{self.time_field(): {"order": "desc", "unmapped_type": "date"}}, "_doc"]);
            let body = json!({"from": events.len(), "size": size, "sort": sort, "track_total_hits": false});
            let reply = self.run(&target, vec![query.clone()], body)?;
            let hits = reply["hits"]["hits"].as_array().ok_or_else(|| unusable("hits"))?;
            for hit in hits {
                let source = hit.get("_source").and_then(|source| serde_json::value::to_raw_value(source).ok());
                events.push(source.ok_or_else(|| unusable("`_source`"))?.into());
            }
            if hits.len() < size {
                break;
            }
        }
        Ok(events)
    }

    fn top_values(
        &self,
        search: &Search,
        field: &str,
        window: Option<Window>,
        limit: usize,
    ) -> Answer<Vec<(String, usize)>> {
        let target = self.target(search, window)?;
        // Of the places where the field may be, only those that these events use matter.
        let mut used = Vec::new();
        for name in self.names(&target.index.layout, &search.logsource, field)? {
            let filters = vec![self.dsl(&target.index, &target.condition)?, json!({"exists": {"field": name}})];
            used.extend((self.total(&target, filters)? > 0).then_some(name));
        }
        if used.is_empty() {
            return Ok(Vec::new());
        }
        let name = only(used, field)?;
        let storage = target.index.storage(&name).unwrap_or_default();
        let exact = storage.keyword.or(storage.number).or(storage.address).or(storage.boolean).unwrap_or(name.clone());
        let terms =
            json!({"terms": {"field": exact, "size": limit, "shard_size": limit.saturating_mul(10).max(10_000)}});
        let (answer, buckets) = self.aggregate(&target, Some(&name), terms)?;
        if answer["doc_count_error_upper_bound"] != 0 {
            return Err(Incomplete::Partial(format!("`{field}` has too many values for the shards to count exactly")));
        }
        let entry = |bucket: &Value| {
            let key = bucket.get("key_as_string").unwrap_or(&bucket["key"]);
            Ok((key.as_str().map_or_else(|| key.to_string(), str::to_owned), number(&bucket["doc_count"])?))
        };
        buckets.iter().map(entry).collect()
    }

    fn logsources(&self) -> Answer<Vec<LogSource>> {
        match self.pipelines.logsources() {
            none if none.is_empty() => Ok(self.index(&self.default_indices)?.layout.logsources()),
            placed => Ok(placed),
        }
    }

    fn stored_names(&self, logsource: &LogSource, fields: &[&str], profiled: &[&str]) -> Vec<Vec<String>> {
        let layout = Layout::new(&self.mapping, profiled);
        fields.iter().map(|field| self.names(&layout, logsource, field).unwrap_or_default()).collect()
    }

    fn time_limit(&self) -> Duration {
        self.settings.time_limit()
    }
}

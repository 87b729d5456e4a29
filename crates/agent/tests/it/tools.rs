use std::sync::Arc;

use serde_json::{Value, json};
use squelch_agent::scripted::TestServer;
use squelch_agent::{SetupError, ToolResult, Toolbox};
use squelch_events::Mapping;
use squelch_rules::{Context, RuleFile, RuleSet};
use squelch_store::Store;

use crate::bench::{Folder, KEY};

const RULE: &str =
    "title: Whoami Run\nid: r-1\nlogsource: {product: windows}\ndetection: {a: {Image: whoami}, condition: a}\n";

pub fn toolbox(settings: Value) -> Result<Toolbox, SetupError> {
    let rules = RuleSet::parse(&[RuleFile::new("rule.yml", RULE)], &Context::default());
    Toolbox::new(serde_json::from_value(settings).unwrap(), Arc::new(rules), &Mapping::default(), [])
}

pub fn call(toolbox: &Toolbox, name: &str, arguments: Value) -> ToolResult {
    let (tools, missing) = toolbox.tools(&Store::in_memory().unwrap(), None);
    tools.iter().find(|tool| tool.spec().name == name).unwrap_or_else(|| panic!("{missing:?}")).call(arguments)
}

#[test]
fn a_rule_is_found_by_id_or_title_and_a_near_miss_gets_hints() {
    let toolbox = toolbox(json!({})).unwrap();
    let find = |rule| call(&toolbox, "get_rule", json!({"rule": rule}));
    assert_eq!(find("r-1").unwrap()["rules"][0]["text"], RULE.trim_end());
    assert_eq!(find("whoami run"), find("r-1"));
    assert!(find("whoami").unwrap_err().contains("Whoami Run"));
}

#[test]
fn inventories_match_any_form_of_a_name_and_a_broken_one_is_a_failure() {
    let folder = Folder::new();
    let users = folder.write("users.csv", "name,email,role\nkim,kim@corp.example,admin\nkimberly,,sales\n");
    let devices = folder.write("devices.ndjson", "{\"name\": \"WS-12\", \"addresses\": [\"10.0.0.1\"]}\n");
    let toolbox = toolbox(json!({"users": users, "devices": devices})).unwrap();
    let find = |tool, value| call(&toolbox, tool, json!({"value": value}));
    let kim = json!([{"name": "kim", "email": "kim@corp.example", "role": "admin"}]);
    assert_eq!(find("find_user", r"CORP\Kim").unwrap(), json!({"searched": 2, "found": 1, "shown": 1, "user": kim}));
    for (value, found) in [("ws-12.corp.example", 1), ("10.0.0.1", 1), ("10.0.0.2", 0), ("ws-1", 0)] {
        assert_eq!(find("find_device", value).unwrap()["found"], found, "{value}");
    }
    folder.write("devices.ndjson", "{\"name\": \"a\"}\n{\"name\": \"ws-1");
    assert!(find("find_device", "ws-1").unwrap_err().contains("devices.ndjson:2"));
}

#[test]
fn indicators_cover_ranges_subdomains_and_urls_and_a_lost_list_is_a_failure() {
    let folder = Folder::new();
    let list = folder.write("bad.txt", "# feed\n203.0.113.0/24 botnet\nevil[.]example,phishing\n2001:db8::1\nABCDEF\n");
    let toolbox = toolbox(json!({"indicators": [list]})).unwrap();
    let check = |value| call(&toolbox, "check_indicator", json!({"value": value}));
    for value in ["203.0.113.9:443", "hxxps://a@cdn.evil.example:8/x", "2001:0db8:0::1", "abcdef"] {
        assert_eq!(check(value).unwrap()["found"], 1, "{value}");
    }
    for value in ["203.0.114.9", "notevil.example", "evil.example.org"] {
        assert_eq!(check(value).unwrap()["found"], 0, "{value}");
    }
    std::fs::remove_file(list).unwrap();
    assert!(check("abcdef").unwrap_err().contains("cannot read the list"));
}

fn lookup(url: &str, folder: &Folder) -> Value {
    json!({"lookups": {"intel": {
        "description": "Reputation.", "url": url, "path": "ip/{address}", "query": {"for": "{who}", "v": "2"},
        "arguments": {"address": "ip", "who": "name"}, "key": folder.key(), "key_header": "X-Key", "keep": ["/data"],
    }}})
}

#[test]
fn a_look_up_fills_only_typed_blanks_and_hides_its_key() {
    let (folder, reply) = (Folder::new(), json!({"data": {"score": 9, "key": KEY}, "noise": 1}));
    let server = TestServer::start(move |_| Some((200, reply.to_string())));
    let toolbox = toolbox(lookup(&server.url, &folder)).unwrap();
    let ask = |address, who| call(&toolbox, "lookup_intel", json!({"address": address, "who": who}));
    assert_eq!(ask("203.0.113.9", "kim").unwrap(), json!({"/data": {"score": 9, "key": "***"}}));
    for (address, who) in
        [("../admin", "kim"), ("203.0.113.9/x", "kim"), ("203.0.113.9", "a&v=3"), ("203.0.113.9", "..")]
    {
        assert!(ask(address, who).unwrap_err().starts_with("arguments/"), "{address} {who}");
    }
    let [request] = &server.requests()[..] else { panic!("faulty arguments were sent") };
    assert_eq!((request.path.as_str(), request.header("x-key")), ("/ip/203.0.113.9?for=kim&v=2", Some(KEY)));
}

#[test]
fn a_look_up_that_fails_does_not_read_as_clean() {
    for (status, body) in [(404, "{}"), (403, "{}"), (200, "<html>"), (200, r#"{"error": "quota"}"#)] {
        let (folder, server) = (Folder::new(), TestServer::start(move |_| Some((status, body.into()))));
        let toolbox = toolbox(lookup(&server.url, &folder)).unwrap();
        assert!(call(&toolbox, "lookup_intel", json!({"address": "::1", "who": "kim"})).is_err(), "{status} {body}");
    }
}

#[test]
fn faulty_tool_settings_are_refused_with_their_place() {
    let (folder, server) = (Folder::new(), TestServer::start(|_| None));
    for (key, value) in
        [("path", "{other}"), ("path", "a{address}"), ("url", "https://{who}.example"), ("key_header", "a b")]
    {
        let mut settings = lookup(&server.url, &folder);
        settings["lookups"]["intel"][key] = json!(value);
        assert!(toolbox(settings).err().unwrap().to_string().starts_with("[tools.lookups.intel]"), "{value}");
    }
    assert!(toolbox(json!({"users": "missing.csv"})).err().unwrap().to_string().contains("no missing.csv"));
    assert!(toolbox(json!({"mcp": {"edr": {"allow": []}}})).err().unwrap().to_string().starts_with("[tools.mcp.edr]"));
}

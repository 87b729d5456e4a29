use serde_json::{Value, json};
use squelch_agent::scripted::TestServer;
use squelch_store::Store;

use crate::bench::{Folder, KEY};
use crate::tools::{call, toolbox};

fn greeting() -> Value {
    json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "edr", "version": "1"}})
}

fn listing() -> Value {
    let schema = json!({"type": "object", "properties": {"host": {"type": "string"}}, "required": ["host"]});
    json!({"tools": [
        {"name": "processes", "description": "Lists processes.", "inputSchema": schema},
        {"name": "isolate", "inputSchema": schema, "annotations": {"readOnlyHint": false}},
    ]})
}

fn http_server() -> TestServer {
    TestServer::start(|request| {
        let result = match request.body["method"].as_str() {
            Some("initialize") => greeting(),
            Some("tools/list") => listing(),
            Some("tools/call") => {
                let host = &request.body["params"]["arguments"]["host"];
                let text = json!({"host": host, "token": request.header("authorization")}).to_string();
                json!({"content": [{"type": "text", "text": text}], "isError": host == "offline"})
            }
            Some(_) => return Some((202, String::new())),
            None => return Some((405, String::new())),
        };
        Some((200, json!({"jsonrpc": "2.0", "id": request.body["id"], "result": result}).to_string()))
    })
}

#[test]
fn only_allowed_tools_are_offered_and_their_own_schema_is_checked() {
    let (folder, server) = (Folder::new(), http_server());
    let toolbox =
        toolbox(json!({"mcp": {"edr": {"url": server.url, "key": folder.key(), "allow": ["processes"]}}})).unwrap();
    let (tools, _) = toolbox.tools(&Store::in_memory().unwrap(), None);
    assert_eq!(
        Vec::from_iter(tools.iter().map(|tool| &tool.spec().name)),
        ["get_rule", "past_cases", "mcp_edr_processes"]
    );
    let ask = |host: Value| call(&toolbox, "mcp_edr_processes", json!({"host": host}));
    assert_eq!(ask(json!("ws-12")).unwrap(), json!({"host": "ws-12", "token": "Bearer ***"}));
    assert!(ask(json!("offline")).is_err_and(|error| !error.contains(KEY)));
    assert!(ask(json!(12)).unwrap_err().starts_with("arguments/host"));
}

#[test]
fn a_server_that_is_down_or_lacks_a_read_only_tool_is_reported_to_the_model() {
    let (up, down) = (http_server(), TestServer::start(|_| Some((500, String::new()))));
    for (url, tool, fault) in
        [(&up.url, "isolate", "changes things"), (&up.url, "other", "no tool"), (&down.url, "processes", "500")]
    {
        let toolbox = toolbox(json!({"mcp": {"edr": {"url": url, "allow": [tool]}}})).unwrap();
        let (tools, missing) = toolbox.tools(&Store::in_memory().unwrap(), None);
        assert!(tools.iter().all(|tool| !tool.spec().name.starts_with("mcp_")));
        assert!(missing[0].content.as_ref().is_err_and(|error| error.contains(fault)), "{missing:?}");
    }
}

#[test]
fn a_failure_does_not_show_the_model_the_servers_url() {
    let hangs_up = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/{KEY}/mcp", hangs_up.local_addr().unwrap());
    std::thread::spawn(move || hangs_up.incoming().for_each(drop));
    let toolbox = toolbox(json!({"mcp": {"edr": {"url": url, "allow": ["processes"]}}})).unwrap();
    let (_, missing) = toolbox.tools(&Store::in_memory().unwrap(), None);
    assert!(missing[0].content.as_ref().is_err_and(|error| !error.contains(KEY)), "{missing:?}");
}

#[cfg(unix)]
#[test]
fn a_program_gets_only_its_own_secrets_and_is_started_again_after_it_ends() {
    // Answers one call with what it sees of its environment, and ends.
    let script = r#"while read -r line; do
        id=${line#*\"id\":}
        reply() { echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%,*},\"result\":$1}"; }
        case $line in
            *'"initialize"'*) reply "$1" ;;
            *tools/list*) reply "$2" ;;
            *tools/call*) reply "{\"content\":[{\"type\":\"text\",\"text\":\"$TOKEN:$CARGO_PKG_NAME\"}]}"; exit ;;
        esac
    done"#;
    let folder = Folder::new();
    let command = json!(["sh", "-c", script, "server", greeting().to_string(), listing().to_string()]);
    let settings = json!({"command": command, "env": {"TOKEN": folder.key()}, "allow": ["processes"]});
    let toolbox = toolbox(json!({"mcp": {"edr": settings}})).unwrap();
    for _ in 0..2 {
        assert_eq!(call(&toolbox, "mcp_edr_processes", json!({"host": "a"})).unwrap(), "***:");
    }
}

//! Replies that are almost right.

use serde_json::{Value, json};
use squelch_connect::thehive::{Kind, TheHive};
use squelch_connect::webhook::Webhook;
use squelch_connect::{http, siem::Siem};
use squelch_engine::source::{Answer, Incomplete};

use crate::fixtures::{PIPELINE, connect, days, ok, whoami};
use crate::server::{Server, reply};

fn siem(kind: &str, replies: &[Value], pipeline: Option<&str>) -> Box<dyn Siem> {
    let server = Server::start(replies.iter().cloned().map(ok));
    connect(json!({"kind": kind, "url": server.url, "index": "i"}), pipeline)
}

/// The JSON pointer of `value` and of each of its parts.
fn parts(value: &Value, at: String) -> Vec<String> {
    let items = value.as_array().into_iter().flatten().enumerate().map(|(nth, item)| (nth.to_string(), item));
    let fields = value.as_object().into_iter().flatten().map(|(key, field)| (key.clone(), field));
    items.chain(fields).flat_map(|(key, part)| parts(part, format!("{at}/{key}"))).chain([at.clone()]).collect()
}

#[test]
fn nonsense_in_any_part_of_a_reply_gives_an_error_or_the_right_count() {
    let (row, total) = (json!({"squelch_count": "7", "squelch_day": "0"}), json!({"relation": "eq", "value": 7}));
    let fields = json!({"fields": {"@timestamp": {"date": {}}, "EventCode": {"long": {}}, "process": {"keyword": {}}}});
    let searched =
        |key: &str, part: Value| json!({"timed_out": false, "_shards": {"total": 1, "successful": 1}, key: part});
    let none = searched("hits", json!({"total": {"relation": "eq", "value": 0}}));
    let by_day = searched("aggregations", json!({"answer": {"buckets": [{"doc_count": 7}]}}));
    let splunk = vec![
        json!({"sid": "j"}),
        json!({"entry": [{"content": {"isDone": true, "resultCount": 1}}]}),
        json!({"results": [row]}),
    ];
    let logscale = vec![json!({"id": "j"}), json!({"done": true, "events": [row], "metaData": {"eventCount": 1}})];
    type Ask = fn(&dyn Siem) -> Answer<usize>;
    let count: Ask = |siem| siem.count(&whoami(), Some(days(1)));
    let daily: Ask = |siem| Ok(siem.count_by_day(&whoami(), days(1))?[0]);
    for (kind, ask, replies) in [
        ("splunk", daily, splunk),
        ("logscale", daily, logscale),
        ("elasticsearch", count, vec![fields.clone(), none.clone(), searched("hits", json!({"total": total}))]),
        ("elasticsearch", daily, vec![fields, none, by_day]),
    ] {
        assert_eq!(ask(&*siem(kind, &replies, Some(PIPELINE))).unwrap(), 7, "{kind}");
        let whole = json!(replies);
        // An index may have other fields, and then other questions are asked.
        for part in parts(&whole, String::new()).iter().filter(|part| !part.is_empty() && !part.contains("fields")) {
            for nonsense in [json!(null), json!("x"), json!({})] {
                let mut replies = whole.clone();
                *replies.pointer_mut(part).unwrap() = nonsense;
                let answer = ask(&*siem(kind, replies.as_array().unwrap(), Some(PIPELINE)));
                assert!(matches!(answer, Ok(7) | Err(_)), "{kind}: {replies} gave {answer:?}");
            }
        }
    }
}

#[test]
fn an_index_that_is_down_is_not_taken_for_an_empty_one() {
    let down = json!({"timed_out": false, "_shards": {"total": 1, "successful": 0}});
    for replies in [[json!({"fields": {}}), down], [json!({"fields": {}, "failures": [{}]}), json!({})]] {
        let answer = siem("opensearch", &replies, None).count(&whoami(), None);
        assert!(matches!(answer, Err(Incomplete::Partial(_))), "{answer:?}");
    }
}

#[test]
fn pages_that_never_end_are_an_error() {
    let job = [json!({"id": "j"}), json!({"done": true, "events": [{}], "metaData": {"eventCount": 1u64 << 40}})];
    assert!(
        siem("logscale", &job, Some(PIPELINE)).sample(&whoami(), None, 5).unwrap_err().to_string().contains("at most")
    );

    let forge = Server::start(vec![reply(200, &[r#"link: </a>; rel="next""#], "[1]"); 9]);
    assert!(http::Client::new(&forge.url, None, Default::default()).unwrap().get_all::<u8>(&["a"], &[]).is_err());
    assert_eq!(forge.requests().len(), 1);

    let (thehive, key) = (Server::start(vec![ok(json!(vec![json!({"_id": "~1"}); 100])); 9]), secret("key"));
    let settings = json!({"url": thehive.url, "token": {"file": key.path()}, "account": "a"});
    let client = TheHive::new(&serde_json::from_value(settings).unwrap()).unwrap();
    assert!(client.each_page(Kind::Alert, ("_createdAt", 0), false, |_| Ok::<_, http::Error>(())).is_err());
    assert_eq!(thehive.requests().len(), 2);
}

fn secret(text: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

#[test]
fn a_secret_is_hidden_as_the_server_reads_it_too() {
    let soar = Server::start([reply(403, &[], "/h/ab12 me:pw bWU6cHc= sig/nature=1")]);
    let url = secret(&format!("{}/h/ab12?sig=sig%2Fnature%3D1", soar.url.replace("//", "//me:pw@")));
    let settings = json!({"url": {"file": url.path()}, "secret": {"file": url.path()}});
    let error = Webhook::new(&serde_json::from_value(settings).unwrap()).unwrap().send(&json!({}), 0).unwrap_err();
    assert!(error.to_string().contains("403: *** me:*** *** *** ("), "{error}");

    let server = Server::start([reply(401, &[], "me:s3cret-token is wrong")]);
    let siem = connect(json!({"kind": "opensearch", "url": server.url, "index": "i", "user": "me"}), Some(PIPELINE));
    assert!(siem.count(&whoami(), None).unwrap_err().to_string().contains("me:*** is wrong"));
}

#[test]
fn a_key_that_is_a_word_changes_no_data() {
    let server = Server::start([ok(json!("anything"))]);
    let client = http::Client::new(&server.url, Some(http::Credential::Bearer("anything".into())), Default::default());
    assert_eq!(client.unwrap().get::<String>(&[], &[]).unwrap(), "anything");
}

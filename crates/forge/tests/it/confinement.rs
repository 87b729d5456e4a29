//! These fail if the client gains a way to merge or to write elsewhere. Changing them is a security decision.

use std::{fs, path::Path};

use squelch_forge::client::{Branch, Error, ForgeSettings, Kind, WRITES};

use crate::{fixtures::file, mock::Mock};

/// The name and text of each source file under `folder`.
fn sources(folder: &Path) -> Vec<(String, String)> {
    let read = |path: &Path| (path.file_name().unwrap().to_string_lossy().into(), fs::read_to_string(path).unwrap());
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![read(&path)] }).collect()
}

#[test]
fn the_trait_has_five_operations() {
    let (_, rest) = include_str!("../../src/client/mod.rs").split_once("pub trait Forge {").unwrap();
    let items = rest.lines().take_while(|line| *line != "}");
    let names: Vec<_> = items.filter_map(|line| line.trim().strip_prefix("fn ")?.split(['(', '<']).next()).collect();
    assert_eq!(names, ["create_branch", "commit_files", "open_request", "comment", "list_requests"]);
}

#[test]
fn the_list_of_writes_is_fixed() {
    let writes = |kind| Vec::from_iter(WRITES.iter().filter(|write| write.0 == kind).map(|write| write.1)).join(", ");
    assert_eq!(
        writes(Kind::GitLab),
        "POST repository/branches, POST repository/commits, POST merge_requests, POST merge_requests/{}/notes"
    );
    assert_eq!(
        writes(Kind::GitHub),
        "POST git/refs, POST git/blobs, POST git/trees, POST git/commits, PATCH git/refs/heads/{}, POST pulls, \
         POST issues/{}/labels, POST issues/{}/comments"
    );
    assert_eq!(
        writes(Kind::Gitea),
        "POST branches, POST contents, POST pulls, POST labels, POST issues/{}/labels, POST issues/{}/comments"
    );
}

#[test]
fn every_write_passes_through_that_list() {
    let sources = sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    let uses = |needle| Vec::from_iter(sources.iter().flat_map(|(name, text)| text.matches(needle).map(move |_| name)));
    assert_eq!(uses(".send("), ["api.rs"]);
    assert!(uses("http::Client").iter().all(|name| *name == "api.rs"));
    assert!(uses("reqwest").is_empty() && uses("\"push\"").is_empty());
}

#[test]
fn a_branch_cannot_hold_another_name() {
    for name in ["main", "tune/agent-", "tune/agent-a/../../main", "tune/agent-a\n", "x/tune/agent-a", "tune/agent-a:b"]
    {
        assert_eq!(Branch::parse(name), None, "{name}");
    }
    for subject in ["", "../main", "É @{x}.lock", &"long ".repeat(99)] {
        let branch = Branch::new(subject, "/..");
        assert!(branch.as_str().len() <= 70 && branch.is_about(subject) && !branch.is_about("other"));
        assert_eq!(Branch::parse(branch.as_str()), Some(branch));
    }
    // A new naming scheme would forget every rejection.
    assert_eq!(Branch::new("abc", "").as_str(), "tune/agent-abc-ba7816bf8f-e3b0c44298");
}

#[test]
fn files_outside_the_rules_are_refused_before_any_call() {
    let mock = Mock::start(Kind::GitHub);
    let (forge, branch) = (mock.connect().unwrap(), Branch::new("a", "b"));
    let calls = mock.state().calls.len();
    let paths = "README.md rules rules2/a.yml /rules/a.yml rules/../a.yml rules//a.yml rules/..\\a.yml rules/a\n.yml \
        rules/.github/workflows/a.yml rules/.gitattributes rules/ci/a.yml rules/Jenkinsfile rules/a.gitlab-ci.yml";
    for path in paths.split(' ') {
        let files = [file("rules/a.yml", ""), file(path, "")];
        assert!(matches!(forge.create_branch(&branch, &mock.head(), &files), Err(Error::Refused(_))), "{path}");
        assert!(matches!(forge.commit_files(&branch, &files, ""), Err(Error::Refused(_))), "{path}");
    }
    assert_eq!(mock.state().calls.len(), calls);
}

#[test]
fn settings_have_defaults_and_refuse_unknown_keys() {
    let table = "kind = 'gitlab'\nurl = 'https://git.example.com'\nproject = 'a/b'\n";
    let settings: ForgeSettings = toml::from_str(table).unwrap();
    assert_eq!(settings.token.to_string(), "the environment variable SQUELCH_FORGE_TOKEN");
    assert_eq!((settings.max_open, settings.base_branch), (5, None));
    assert!(toml::from_str::<ForgeSettings>(&format!("{table}merge = true")).is_err());
}

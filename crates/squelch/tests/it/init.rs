use crate::support::{commit_rules, git, noisy_folder};

#[test]
fn every_example_loads_and_nothing_is_overwritten() {
    let folder = noisy_folder();
    assert_eq!(folder.run("init").code, 0);
    let written = folder.read("squelch.toml");
    assert_eq!(written.parse::<toml::Table>().unwrap(), toml::Table::new());

    let lines =
        written.lines().map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line));
    let examples = lines.collect::<Vec<_>>().join("\n");
    folder.write("squelch.toml", &examples);
    let run = folder.run("lint rules");
    assert_eq!(run.code, 0, "{}", run.messages);
    assert_eq!((folder.run("init").code, folder.read("squelch.toml")), (2, examples.clone()));

    // The refusal of an unknown table lists those that exist.
    folder.write("squelch.toml", "[other]");
    let refusal = folder.run("lint rules").messages;
    let tables = examples.parse::<toml::Table>().unwrap();
    for table in refusal.split_once("expected one of").unwrap().1.split('`').skip(1).step_by(2) {
        assert!(tables.contains_key(table), "there is no example of [{table}]");
    }
}

fn settings_with_origin(origin: &str) -> String {
    let folder = noisy_folder();
    commit_rules(&folder);
    git(&folder, &["remote", "add", "origin", origin]);
    assert_eq!([folder.run("init").code, folder.run("lint rules").code], [0, 0]);
    folder.read("squelch.toml")
}

#[test]
fn the_forge_comes_from_the_origin_without_its_credentials() {
    for (origin, url) in [
        ("https://ann:hunter2@gitlab.example.com:8443/soc/blue/rules.git", "https://gitlab.example.com:8443"),
        ("https://ann:hunter2/a@b@gitlab.example.com/soc/blue/rules/", "https://gitlab.example.com"),
        ("ssh://git@gitlab.example.com:2222/soc/blue/rules.git", "https://gitlab.example.com"),
        ("git@gitlab.example.com:soc/blue/rules.git", "https://gitlab.example.com"),
    ] {
        let text = settings_with_origin(origin);
        let forge = format!("\n[forge]\nkind = \"gitlab\"\nurl = \"{url}\"\nproject = \"soc/blue/rules\"\n");
        assert!(text.contains(&forge) && !text.contains("hunter2"), "{text}");
    }
    assert!(
        settings_with_origin("https://git.example.com/soc/rules").contains("\n#url = \"https://git.example.com\"\n")
    );
    assert!(settings_with_origin("/srv/git/rules.git").contains("\n#project = \"security/detections\"\n"));
}

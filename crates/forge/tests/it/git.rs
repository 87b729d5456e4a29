use squelch_forge::git::{CommitId, Repo};

use crate::fixtures::TestRepo;

/// `path author time` for each path with a real change. Lines that start with `#` are not logic.
fn changes(repo: &Repo, tip: &CommitId, paths: &[&str]) -> Vec<String> {
    let logic =
        |bytes: &[u8]| -> String { str::from_utf8(bytes).unwrap().lines().filter(|l| !l.starts_with('#')).collect() };
    let bots = ["BOT".to_owned(), "queue@example.com".to_owned()];
    let found = repo.last_real_changes(tip, paths, &bots, |old, new| logic(old) == logic(new)).unwrap();
    found.iter().map(|(path, change)| format!("{path} {} {}", change.author.name, change.time.as_second())).collect()
}

#[test]
fn discovery_needs_a_repository_with_a_commit() {
    assert!(Repo::discover(tempfile::tempdir().unwrap().path()).unwrap().is_none());
    let test = TestRepo::new();
    assert!(Repo::discover(test.path()).unwrap().is_none());
    test.commit("analyst", 1, &[("rules/a.yml", "a")]);
    let repo = Repo::discover(&test.path().join("rules/a.yml")).unwrap().unwrap();
    let relative = |path: &str| repo.relative_path(&test.path().join(path)).unwrap();
    assert_eq!(relative("rules/../rules/new/b.yml").as_deref(), Some("rules/new/b.yml"));
    assert_eq!(relative(".").as_deref(), Some(""));
    assert_eq!(relative(".."), None);
    test.git(&["config", "user.name", "Rule Owner"]);
    assert_eq!(repo.user().unwrap().unwrap().name, "Rule Owner");
}

#[test]
fn the_main_branch_is_the_newer_of_local_and_origin() {
    let test = TestRepo::new();
    let [old, new] = [1, 2].map(|time| test.commit("analyst", time, &[]));
    test.git(&["switch", "--create", "side", old.as_str()]);
    let diverged = test.commit("analyst", 3, &[]);
    let repo = test.open();
    for (local, origin, expected, unpushed) in
        [(&old, &new, &new, false), (&new, &old, &new, true), (&new, &new, &new, false), (&diverged, &new, &new, false)]
    {
        test.git(&["update-ref", "refs/heads/main", local.as_str()]);
        test.git(&["update-ref", "refs/remotes/origin/main", origin.as_str()]);
        let main = repo.main_branch(None).unwrap().unwrap();
        assert_eq!((main.name.as_str(), &main.commit, main.unpushed), ("main", expected, unpushed));
    }
}

#[test]
fn the_main_branch_is_named_by_settings_then_origin_then_custom() {
    let test = TestRepo::new();
    test.commit("analyst", 1, &[]);
    let repo = test.open();
    let name = |configured| repo.main_branch(configured).unwrap().map(|main| main.name);
    test.git(&["branch", "--move", "work"]);
    assert_eq!(name(None), None);
    test.git(&["branch", "master"]);
    assert_eq!(name(None).unwrap(), "master");
    test.git(&["update-ref", "refs/remotes/origin/trunk", "HEAD"]);
    test.git(&["symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/trunk"]);
    assert_eq!(name(None).unwrap(), "trunk");
    assert_eq!(name(Some("work")).unwrap(), "work");
    assert!(repo.main_branch(Some("--all")).unwrap_err().to_string().contains("no branch `--all`"));
    assert!("--output=x".parse::<CommitId>().is_err());
}

#[test]
fn files_come_from_the_commit_and_paths_are_literal() {
    let test = TestRepo::new();
    let commit = test.commit("analyst", 1, &[("-r/é b.yml", "a\0\n"), ("-r/sub/empty", ""), ("-r2/c.yml", "c")]);
    test.write("-r/é b.yml", "uncommitted");
    let repo = test.open();
    let names = |folder| Vec::from_iter(repo.read_folder(&commit, folder).unwrap().into_keys());
    assert_eq!(names("-r"), ["-r/sub/empty", "-r/é b.yml"]);
    assert_eq!((names("").len(), names("*").len(), names(":(top)").len()), (3, 0, 0));
    assert_eq!(repo.read_file(&commit, "-r/é b.yml").unwrap().unwrap(), b"a\0\n");
    assert_eq!(repo.read_file(&commit, "-r").unwrap(), None);
    assert!(repo.read_folder(&"0".repeat(40).parse().unwrap(), "").is_err());
}

#[test]
fn bots_comments_renames_and_first_commits_are_not_real_changes() {
    let test = TestRepo::new();
    let rule = |tail: &str| format!("{}{tail}\n", "a line of logic\n".repeat(20));
    test.commit("founder", 1, &[("old/a", &rule("v1")), ("untouched", "u")]);
    let real = test.commit("analyst", 2, &[("old/a", &rule("v2"))]);
    test.commit("bot", 3, &[("old/a", &rule("v3"))]);
    test.git(&["mv", "old", "rules"]);
    test.commit("mover", 4, &[("rules/a", &rule("v3\n# moved"))]);
    let tip = test.commit("founder", 5, &[("old/a", "another rule in its place")]);
    let repo = test.open();
    assert_eq!(changes(&repo, &tip, &["rules/a", "old/a", "untouched", "absent"]), ["rules/a analyst 2"]);
    assert_eq!(repo.last_real_changes(&real, ["old/a"], &[], |_, _| false).unwrap()["old/a"].commit, real);
}

#[test]
fn a_merge_gives_the_time_and_its_branch_gives_the_author() {
    let test = TestRepo::new();
    test.commit("founder", 1, &[("a", "1"), ("b", "1"), ("c", "1")]);
    test.git(&["switch", "--create", "one"]);
    test.commit("analyst", 2, &[("a", "2")]);
    test.commit("bot", 3, &[("a", "3"), ("b", "3")]);
    test.git(&["switch", "--create", "two", "main"]);
    test.commit("bot", 4, &[("c", "4")]);
    test.git(&["switch", "main"]);
    test.git_as("reviewer", 8, &["merge", "--no-ff", "--no-edit", "two"]);
    test.git_as("queue", 9, &["merge", "--no-ff", "--no-edit", "one"]);
    assert_eq!(changes(&test.open(), &test.head(), &["a", "b", "c"]), ["a analyst 9"]);
}

#[test]
fn the_edge_of_a_shallow_clone_is_no_change() {
    let test = TestRepo::new();
    test.commit("founder", 1, &[("a", "1"), ("b", "1")]);
    test.commit("analyst", 2, &[("a", "2")]);
    let tip = test.commit("analyst", 3, &[("b", "3")]);
    test.git(&["clone", "--depth=2", "--no-local", ".", "clone"]);
    let clone = Repo::discover(&test.path().join("clone")).unwrap().unwrap();
    assert!(clone.is_shallow().unwrap() && !test.open().is_shallow().unwrap());
    assert_eq!(changes(&clone, &tip, &["a", "b"]), ["b analyst 3"]);
}

#[test]
fn thousands_of_files_do_not_stall_the_pipes() {
    let test = TestRepo::new();
    let paths: Vec<String> = (0..3_000).map(|index| format!("rules/{index}.yml")).collect();
    let paths: Vec<&str> = paths.iter().map(String::as_str).collect();
    let [_, tip] =
        ["1", "2"].map(|content| test.commit("analyst", 1, &Vec::from_iter(paths.iter().map(|p| (*p, content)))));
    assert_eq!(test.open().read_folder(&tip, "rules").unwrap().len(), paths.len());
    assert_eq!(changes(&test.open(), &tip, &paths).len(), paths.len());
}

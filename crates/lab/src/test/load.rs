//! From a test's text to its plan, with all that is wrong on the way.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gotmpl::tmap;
use squelch_rules::yaml::{self, Node};
use squelch_rules::{Diagnostic, Fault, Level, RuleFile};

use super::shape::{Key, Shape, validate_record};
use super::template::{self, LOAD, MAX_BYTES, Origins};
use super::{Action, Arguments, Keys, NOT_RUN, Place, Plan, REPOSITORY_FILE, Step, Test, advice, format};
use crate::guard::Guard;

const MAX_STEPS: usize = 2000;
const MAX_DEPTH: usize = 10;
const MAX_UPLOAD_BYTES: u64 = 4 << 20;

pub(super) struct Loader<'a> {
    place: &'a Place,
    pub guard: &'a Guard,
    findings: Vec<Diagnostic>,
    /// What earlier steps have set, and what they are called.
    pub variables: Vec<String>,
    pub earlier: BTreeMap<String, Vec<String>>,
    files: BTreeMap<String, Vec<u8>>,
    depth: usize,
    steps: usize,
}

/// The part above `steps:`, which is YAML before it is rendered.
pub(super) fn parse_head(file: &RuleFile) -> Result<Option<Node<'_>>, Fault> {
    if file.text.len() > MAX_BYTES {
        return Err(Fault::new("too-large", &(0..0), "the test is over 1 MiB", "move its data to a file beside it"));
    }
    let end = regex!("(?m)^steps:").find(&file.text).map_or(file.text.len(), |found| found.start());
    yaml::parse(&file.text, &(0..end))
}

impl Loader<'_> {
    pub fn load(test: &Test, given: &Arguments, place: &Place, guard: &Guard) -> (Plan, Vec<Diagnostic>) {
        let (findings, variables, earlier, files) = Default::default();
        let mut loader = Loader { place, guard, findings, variables, earlier, files, depth: 0, steps: 0 };
        let plan = loader.test(test, given);
        (Plan { files: loader.files, ..plan }, loader.findings)
    }

    fn test(&mut self, test: &Test, given: &Arguments) -> Plan {
        let mut faults = Vec::new();
        let plan = self.render(test, given, &mut faults).map_err(|fault| faults.push(fault)).unwrap_or_default();
        for fault in faults {
            let is_warning = fault.code == NOT_RUN || advice::CODES.contains(&fault.code);
            // A sub-test gets its advice when it is checked itself.
            if self.depth == 0 || !advice::CODES.contains(&fault.code) {
                let level = if is_warning { Level::Warning } else { Level::Error };
                self.findings.push(Diagnostic { level, file: test.file.clone(), fault });
            }
        }
        plan
    }

    fn render(&mut self, test: &Test, given: &Arguments, faults: &mut Vec<Fault>) -> Result<Plan, Fault> {
        let (file, start) = (&*test.file, 0..0);
        let no_test = || Fault::new("missing-key", &start, "this is no test", "write `name:`, and `steps:` last");
        let head = parse_head(file)?.filter(Node::is_map).ok_or_else(no_test)?;
        validate_record(&head, format::HEAD, faults);
        faults.extend(advice::on_mapping(&head));
        let values = given.bind(&head, self.place, faults);
        let in_templates = LOAD.inspect(&file.text, &Vec::from_iter(values.keys().map(String::as_str)));
        let is_explained = !in_templates.is_empty();
        faults.extend(in_templates);
        let platform = tmap! { "OS" => self.place.os.as_str(), "Arch" => self.place.arch.as_str() };
        let text = match LOAD.render(&file.text, values, &[("Platform", platform)]) {
            Err(_) if is_explained => return Ok(Plan::default()),
            text => text.map_err(|error| template::fault(&error, file))?,
        };
        let mut found = Vec::new();
        let plan = self.document(test, &text, &mut found).map_err(|fault| found.push(fault)).unwrap_or_default();
        if text != file.text && !found.is_empty() {
            let origins = Origins::new(&file.text, &text);
            found.iter_mut().for_each(|fault| fault.span = origins.of(&fault.span));
        }
        faults.extend(found);
        Ok(plan)
    }

    fn document(&mut self, test: &Test, text: &str, faults: &mut Vec<Fault>) -> Result<Plan, Fault> {
        let no_steps = |span| Fault::new("no-steps", &span, "the test has no steps", "list them under `steps:`, last");
        let root = yaml::parse(text, &(0..text.len()))?.ok_or_else(|| no_steps(0..0))?;
        for (key, _) in root.entries().iter().skip_while(|(key, _)| key.text() != Some("steps")).skip(1) {
            faults.push(Fault::new("after-steps", &key.span, "`steps` must be the last key", "move this above it"));
        }
        if let Some(environment) = root.get("env") {
            format::TEXT_MAP.validate(environment, faults);
            self.inspect(environment, &Keys::from(&root).only(|key| key == "env"), faults);
        }
        let list = root.get("steps").filter(|list| !list.items().is_empty());
        let list = list.ok_or_else(|| no_steps(root.entry("steps").map_or(0..0, |(key, _)| key.span.clone())))?;
        Shape::List(&Shape::Any).validate(list, faults);
        let (mut steps, mut names) = (Vec::new(), std::collections::HashSet::new());
        for node in list.items() {
            self.steps += 1;
            if self.steps > MAX_STEPS {
                return Err(Fault::new(
                    "too-large",
                    &list.span,
                    format!("there are over {MAX_STEPS} steps"),
                    "split the test",
                ));
            }
            if let Some(name) = node.string("name").filter(|name| !names.insert(name.clone())) {
                faults.push(Fault::new(
                    "duplicate-step",
                    &node.span,
                    format!("two steps are called `{name}`"),
                    "rename one",
                ));
            }
            steps.extend(self.step(test, node, faults));
        }
        faults.extend(advice::on_steps(list.items()));
        if !test.is_by_model {
            self.gather_files(test, list, faults);
        }
        Ok(Plan { head: Keys::from(&root).only(|key| key != "steps"), steps, files: BTreeMap::new() })
    }

    fn step(&mut self, test: &Test, node: &Node, faults: &mut Vec<Fault>) -> Option<Step> {
        let action = self.action(test, node, format::STEP, faults);
        // A step's checks and cleanup can use its output.
        self.variables.extend(node.string("outputvar"));
        let outputs = Keys::from(node).part("outputs").names().map(str::to_owned).collect();
        self.earlier.insert(node.string("name").unwrap_or_default(), outputs);
        node.get("checks").into_iter().flat_map(Node::items).for_each(|check| self.check(check, faults));
        let action = action?;
        let cleanup = match node.get("cleanup") {
            Some(cleanup) if cleanup.text() == Some("default") => {
                let lacks_backup = action.kind == "edit_file" && action.keys.get("backup_file").is_none();
                if lacks_backup || !format::WITH_DEFAULT_CLEANUP.contains(&action.kind) {
                    let message = format!("this `{}` has no default cleanup", action.kind);
                    let hint = if lacks_backup { "add `backup_file`" } else { "write the action that undoes it" };
                    faults.push(Fault::new("no-default-cleanup", &cleanup.span, message, hint));
                }
                Some(Action { kind: "default", keys: Keys::default(), sub_test: None })
            }
            cleanup => cleanup.and_then(|cleanup| self.action(test, cleanup, format::CLEANUP, faults)),
        };
        Some(Step { action, cleanup })
    }

    fn action(&mut self, test: &Test, node: &Node, own: &[Key], faults: &mut Vec<Fault>) -> Option<Action> {
        let (kind, keys) = super::steps::validate_action(node, own, faults)?;
        self.inspect(node, &keys.only(|key| key != "checks" && key != "cleanup"), faults);
        let mut sub_test = None;
        if let Some(reference) = node.get("ttp") {
            let fail = |why| faults.push(Fault::new("sub-test", &reference.span, why, "mend the reference"));
            sub_test = self.sub_test(test, &keys).map_err(fail).ok();
        }
        Some(Action { kind, keys, sub_test })
    }

    fn sub_test(&mut self, parent: &Test, keys: &Keys) -> Result<Plan, String> {
        let reference = keys.text("ttp");
        if parent.is_by_model {
            return Err("a model's test must stand alone, so that what is approved is all that runs".into());
        } else if self.depth >= MAX_DEPTH {
            self.steps += MAX_STEPS / MAX_DEPTH;
            return Err(format!("`{reference}` includes itself, or sub-tests nest over {MAX_DEPTH} deep"));
        }
        let path = find(&parent.file.path, reference).ok_or_else(|| format!("there is no test `{reference}`"))?;
        let test = Test::read(&[path]).map_err(|error| error.to_string())?.pop().filter(|test| !test.is_by_model);
        let test = test.ok_or_else(|| format!("a model wrote `{reference}`, so it runs only on its own"))?;
        self.depth += 1;
        let plan = self.test(&test, &keys.pairs("args").collect());
        self.depth -= 1;
        Ok(plan)
    }

    /// TTPForge starts steps in the test's folder. The host gets only those of its files that the steps name.
    fn gather_files(&mut self, test: &Test, steps: &Node, faults: &mut Vec<Fault>) {
        let text = String::from_iter(
            steps.items().iter().map(|step| Keys::from(step).only(|key| key != "ttp").effective_text()),
        );
        let folder = test.file.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let text = text.replace(&format!("{}/", self.place.folder), "").replace('\\', "/");
        let words = regex!(r"[\w./-]+").find_iter(&text).map(|word| word.as_str().trim_start_matches("./"));
        for name in std::collections::BTreeSet::from_iter(words) {
            // Nothing hidden, nothing above the folder, and no link to elsewhere.
            let is_plain = |path: &Path| path.as_os_str().is_empty() || !folder.join(path).is_symlink();
            if name.split('/').any(|part| part.is_empty() || part.starts_with('.'))
                || !Path::new(name).ancestors().all(is_plain)
            {
                continue;
            }
            let path = folder.join(name);
            let Some(file) = path.metadata().ok().filter(|file| file.is_file()) else { continue };
            let read = match file.len() <= MAX_UPLOAD_BYTES {
                true => std::fs::read(path).map_err(|error| error.to_string()),
                false => Err("it is over 4 MiB".into()),
            };
            let checked =
                read.and_then(|bytes| self.guard.objection(&String::from_utf8_lossy(&bytes)).map_or(Ok(bytes), Err));
            match checked {
                Ok(bytes) if self.files.get(name).is_some_and(|other| *other != bytes) => {
                    let message = format!("this test and another in the same run each have their own {name}");
                    faults.push(Fault::new(NOT_RUN, &steps.span, message, "rename one, since they share a folder"))
                }
                Ok(bytes) => drop(self.files.insert(name.to_owned(), bytes)),
                Err(why) => {
                    faults.push(Fault::new("bad-file", &steps.span, format!("{name} is not sent: {why}"), name))
                }
            }
        }
    }
}

/// A sub-test's file: under the search paths of the repository, or else under the nearest folder above that has it.
fn find(parent: &Path, reference: &str) -> Option<PathBuf> {
    let relative = reference.split_once("//").map_or(reference, |(_, path)| path);
    let parent = parent.canonicalize().ok()?;
    let roots = parent.ancestors().skip(1).flat_map(|folder| {
        let text = squelch_records::read_text(&folder.join(REPOSITORY_FILE)).unwrap_or_default();
        let listed = yaml::parse(&text, &(0..text.len())).ok().flatten().map(|root| root.strings("ttp_search_paths"));
        listed.into_iter().flatten().map(|path| folder.join(path)).chain([folder.to_owned()])
    });
    roots
        .map(|root| root.join(relative))
        .find(|path| path.is_file() && squelch_rules::is_rule_file(path.file_name().unwrap_or_default().as_ref()))
}

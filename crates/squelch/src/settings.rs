//! `squelch.toml`. Every key is optional, and an unknown one is refused.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use indexmap::IndexMap;
use serde::Deserialize;
use squelch_agent::{Agent, AgentSettings, ModelSettings, ToolSettings, Toolbox};
use squelch_author::tuning::{NominationSettings, Rulebook, TuningLane};
use squelch_connect::SecretSource;
use squelch_connect::siem::{self, Siem, SiemSettings};
use squelch_connect::thehive::TheHiveSettings;
use squelch_connect::webhook::WebhookSettings;
use squelch_events::{AlertFormat, Mapping};
use squelch_forge::client::ForgeSettings;
use squelch_forge::validator::ValidatorSettings;
use squelch_rules::render::Pipelines;
use squelch_server::ServerSettings;
use squelch_server::console::ConsoleContext;
use squelch_traffic::{Analyst, Site, TrafficSettings};
use squelch_triage::evolve::{EvolveSettings, Evolver};
use squelch_triage::gate::{Gate, GateSettings};
use squelch_triage::precedent::ClosingSettings;
use squelch_triage::replay::ReplaySettings;
use squelch_tune::{Describer, Knowledge, KnowledgeSettings, LintSettings, TuneSettings};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The file that these came from.
    #[serde(skip)]
    pub path: Option<PathBuf>,
    pub logs: Mapping,
    pub alerts: AlertFormat,
    pub server: ServerSettings,
    pub gate: GateSettings,
    pub closing: ClosingSettings,
    pub replay: ReplaySettings,
    pub webhook: Option<WebhookSettings>,
    pub thehive: Option<TheHiveSettings>,
    model: Option<ModelSettings>,
    agent: AgentSettings,
    tools: ToolSettings,
    pub evolve: EvolveSettings,
    pub tune: TuneSettings,
    pub nominations: NominationSettings,
    pub improve: squelch_author::ImproveSettings,
    pub traffic: TrafficSettings,
    pub lint: LintSettings,
    pub lab: squelch_lab::LabSettings,
    knowledge: KnowledgeSettings,
    pub validator: Option<ValidatorSettings>,
    pub siem: IndexMap<String, SiemSettings>,
    pub forge: Option<ForgeSettings>,
    placeholders: IndexMap<String, Vec<String>>,
}

impl Settings {
    pub fn load(path: Option<&Path>) -> Result<Settings> {
        let Some(path) = path.or(Some(Path::new("squelch.toml")).filter(|path| path.exists())) else {
            return Ok(Settings::default());
        };
        let text = squelch_records::read_text(path).with_context(|| path.display().to_string())?;
        // The parser's own message quotes the line, where someone may have pasted a secret.
        let mut settings: Settings = toml::from_str(&text).map_err(|error| {
            let line =
                error.span().and_then(|span| text.get(..span.start)).map_or(1, |before| before.split('\n').count());
            let slip = text.lines().nth(line - 1).and_then(squelch_rules::pasting_slip);
            anyhow!(
                "{}, line {line}: {}{}",
                path.display(),
                error.message(),
                String::from_iter(slip.map(|slip| format!("; {slip}")))
            )
        })?;
        settings.path = Some(path.to_owned());
        // What Squelch closes in TheHive must not come back as a person's label.
        settings.server.automation_accounts.extend(settings.thehive.as_ref().map(|thehive| thehive.account.clone()));
        settings.alerts.automation_accounts.clone_from(&settings.server.automation_accounts);
        Ok(settings)
    }

    /// The only way to a model. None if there is none.
    pub fn agent(&self) -> Result<Option<Agent>> {
        let Some(model) = self.model.clone() else { return Ok(None) };
        self.refuse_forge_token()?;
        Ok(Some(Agent::new(model, &self.agent)?))
    }

    /// Has the toolbox search these logs or this SIEM, if either is named, in place of those under `[tools]`.
    pub fn search_in(&mut self, logs: Vec<PathBuf>, siem: Option<String>) {
        if !logs.is_empty() || siem.is_some() {
            (self.tools.logs, self.tools.siem) = (logs, siem);
        }
    }

    pub fn toolbox(&self, rules: Arc<squelch_rules::RuleSet>) -> Result<Toolbox> {
        Ok(Toolbox::new(self.tools.clone(), rules, &self.logs, &self.siem)?)
    }

    /// What the console shows besides the store. A process that cannot reach the logs still serves the rest.
    pub fn console_context(&self, rules: Arc<squelch_rules::RuleSet>, surveys: bool) -> ConsoleContext {
        let logs = surveys.then(|| Toolbox::new(self.tools.only_logs(), Arc::default(), &self.logs, &self.siem));
        let logs = logs.and_then(|logs| logs.inspect_err(|why| crate::console::warning(why)).ok());
        let daily_cap = self.model.as_ref().map(|_| self.agent.daily_cap());
        ConsoleContext {
            rules,
            logs,
            daily_cap,
            has_model: self.has_model(),
            closing: self.closing.clone(),
            ..ConsoleContext::default()
        }
    }

    /// None if no model is configured.
    pub fn investigator(&self, rules: Arc<squelch_rules::RuleSet>) -> Result<Option<squelch_triage::Investigator>> {
        self.agent()?.map(|agent| Ok(squelch_triage::Investigator::new(agent, self.toolbox(rules)?))).transpose()
    }

    pub fn site(&self, store: &squelch_store::Store) -> Result<Arc<Site>> {
        Ok(Arc::new(Site::new(self.traffic.clone(), store.clone())?))
    }

    /// It has an analyst if it `works` and a model is configured.
    pub fn traffic_lane(&self, store: &squelch_store::Store, works: bool) -> Result<squelch_server::TrafficLane> {
        let (site, agent) = (self.site(store)?, if works { self.agent()? } else { None });
        Ok(squelch_server::TrafficLane { analyst: agent.map(|agent| Analyst::new(agent, site.clone())), site })
    }

    pub fn has_model(&self) -> bool {
        self.model.is_some()
    }

    /// The rules of `folder`, to be tuned. Call it before rules are loaded, as [`Settings::open_siem`] says.
    pub fn rulebook(&mut self, folder: &Path) -> Result<Arc<Rulebook>> {
        let mut rulebook = Rulebook::new(folder.to_owned(), self.knowledge()?);
        if let Some(name) = self.nominations.siem.clone() {
            self.open_siem(&name)?;
            let (own, mapping) = (self.siem[&name].clone(), self.logs.clone());
            rulebook.siem = Some(Box::new(move || {
                let siem = siem::connect(&own, Pipelines::load(&own.pipelines)?, &mapping, Default::default());
                Ok(siem.map_err(|error| error.to_string())?)
            }));
        }
        rulebook.branch = self.base_branch().map(String::from);
        rulebook.context = self.rule_context();
        rulebook.mapping = self.logs.clone();
        rulebook.tune = self.tune.clone();
        rulebook.nominations = self.nominations.clone();
        rulebook.validator = self.validator.clone();
        Ok(Arc::new(rulebook))
    }

    pub fn tuning_lane(&self, rulebook: Arc<Rulebook>, rules: Arc<squelch_rules::RuleSet>) -> Result<TuningLane> {
        let model = self.agent()?.map(|agent| anyhow::Ok((agent, self.toolbox(rules)?))).transpose()?;
        Ok(TuningLane { rulebook, model })
    }

    /// None if no model is configured.
    pub fn evolver(&self, rules: Arc<squelch_rules::RuleSet>) -> Result<Option<Evolver>> {
        let Some(investigator) = self.investigator(rules.clone())? else { return Ok(None) };
        let gate = Gate::new(self.gate.clone(), &self.logs, &rules.rules);
        Ok(Some(Evolver::new(self.evolve.clone(), investigator, gate)?))
    }

    /// A process that reads attackers' text to a model must have nothing that can change the rules.
    pub fn refuse_forge_token(&self) -> Result<()> {
        if self.has_model() { self.ensure_no_forge_token() } else { Ok(()) }
    }

    /// The same for a process that serves someone else's model.
    pub fn ensure_no_forge_token(&self) -> Result<()> {
        let named = self.forge.iter().map(|forge| forge.token.clone());
        for source in named.chain([SecretSource::Env("SQUELCH_FORGE_TOKEN".into())]) {
            // A file is opened and not read, so that the token never enters this process.
            let is_held = match &source {
                SecretSource::Env(_) => source.read().is_ok(),
                SecretSource::File(path) => std::fs::File::open(path).is_ok(),
            };
            ensure!(!is_held, "a process that has a model may not hold the forge token; take away {source}");
        }
        Ok(())
    }

    pub fn knowledge(&self) -> Result<Knowledge> {
        Knowledge::new(&self.knowledge).context("a pattern under [knowledge] is not valid")
    }

    pub fn describer(&self, rules: &squelch_rules::RuleSet) -> Result<Arc<Describer>> {
        Ok(Arc::new(Describer::new(&rules.rules, self.knowledge()?, &self.logs)))
    }

    /// The lab of `[lab]`. Contacts nothing.
    pub fn lab(&self, store: squelch_store::Store, rules: Arc<squelch_rules::RuleSet>) -> Result<squelch_lab::Lab> {
        let (settings, mapping) = (self.lab.clone(), self.logs.clone());
        ensure!(settings.siem.is_none() || settings.logs.is_empty(), "[lab]: give `siem` or `logs`, not both");
        let siem = settings
            .siem
            .as_ref()
            .map(|name| self.siem.get(name).with_context(|| format!("there is no [siem.{name}]")));
        let (siem, logs, own) = (siem.transpose()?.cloned(), settings.logs.clone(), mapping.clone());
        let is_named = siem.is_some() || !logs.is_empty();
        let connect: squelch_lab::Connect = Arc::new(move || {
            use squelch_engine::source::{EventSource, Files, Incomplete};
            // A file that is being written may end in half a record.
            let Some(siem) = &siem else {
                return Ok(Box::new(Files::new(logs.clone(), own.clone(), true)) as Box<dyn EventSource>);
            };
            let pipelines = Pipelines::load(&siem.pipelines).map_err(Incomplete::Unavailable)?;
            Ok(siem::connect(siem, pipelines, &own, Default::default())?)
        });
        let (events, progress) = (is_named.then_some(connect), |line: &str| crate::console::say(line));
        Ok(squelch_lab::Lab { settings, store, rules, mapping, events, is_stopped: Arc::new(|| false), progress })
    }

    pub fn base_branch(&self) -> Option<&str> {
        self.forge.as_ref()?.base_branch.as_deref()
    }

    /// The SIEM of `[siem.NAME]`. Call it before rules are loaded, since its pipelines may fill their placeholders.
    pub fn open_siem(&mut self, name: &str) -> Result<Box<dyn Siem>> {
        let known = || String::from_iter(self.siem.keys().map(|name| format!("; there is [siem.{name}]")));
        let own =
            self.siem.get(name).with_context(|| format!("the settings have no [siem.{name}]{}", known()))?.clone();
        let pipelines = self.use_pipelines(&own.pipelines)?;
        siem::connect(&own, pipelines, &self.logs, Default::default()).with_context(|| format!("[siem.{name}]"))
    }

    /// Reads pipeline files, and adds the placeholders that they fill and the settings do not.
    pub fn use_pipelines(&mut self, paths: &[PathBuf]) -> Result<Pipelines> {
        let pipelines = Pipelines::load(paths).map_err(anyhow::Error::msg)?;
        pipelines.add_placeholders(&mut self.placeholders);
        Ok(pipelines)
    }

    pub fn rule_context(&self) -> squelch_rules::Context {
        squelch_rules::Context { placeholders: self.placeholders.clone() }
    }
}

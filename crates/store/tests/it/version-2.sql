-- A dump of a SQLite store that a server wrote at format version 2. Never regenerate it.
BEGIN TRANSACTION;
CREATE TABLE accounts (
    name TEXT NOT NULL PRIMARY KEY,
    role TEXT,
    password TEXT,
    identity TEXT UNIQUE,
    signed_in BIGINT
);
CREATE TABLE alerts (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    rule TEXT NOT NULL,
    severity BIGINT NOT NULL,
    time BIGINT NOT NULL,
    received BIGINT NOT NULL,
    sender_case TEXT,
    state TEXT NOT NULL,
    case_id BIGINT,
    run BIGINT,
    label TEXT,
    labelled_by TEXT,
    labelled_at BIGINT,
    labelled_with_case BIGINT NOT NULL DEFAULT 0,
    analyst TEXT,
    note TEXT,
    -- A digest of the last label that came with the alert itself.
    sent_label TEXT
);
INSERT INTO "alerts" VALUES(1,'a','r',2,1798911211738,1798911211738,NULL,'history',1,NULL,'benign','person',1798911213256,1,'analyst@example.com','Nightly',NULL);
INSERT INTO "alerts" VALUES(2,'b','r',2,1798911211738,1798911211738,NULL,'duplicate',1,NULL,'benign','person',1798911213256,1,'analyst@example.com','Nightly',NULL);
INSERT INTO "alerts" VALUES(3,'c','s',3,1798911211738,1798911211738,'INC-1','history',2,NULL,'true_positive','person',1798911213286,1,'analyst@example.com',NULL,NULL);
INSERT INTO "alerts" VALUES(4,'d','s',2,1798911211738,1798911211738,NULL,'waiting',3,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL);
CREATE TABLE analyses (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    question TEXT NOT NULL,
    asked_by TEXT NOT NULL,
    asked BIGINT NOT NULL,
    run BIGINT,
    answer TEXT,
    failure TEXT
);
CREATE TABLE blocks (
    proposal BIGINT NOT NULL PRIMARY KEY,
    address TEXT NOT NULL,
    source TEXT NOT NULL,
    started BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    lifted_by TEXT
);
CREATE TABLE case_entities (
    entity TEXT NOT NULL,
    case_id BIGINT NOT NULL,
    seen BIGINT NOT NULL,
    PRIMARY KEY (entity, case_id)
) WITHOUT ROWID;
INSERT INTO "case_entities" VALUES('host:db',1,1798911211738);
INSERT INTO "case_entities" VALUES('host:mail',3,1798911211738);
INSERT INTO "case_entities" VALUES('host:web',2,1798911211738);
CREATE TABLE cases (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    sender_case TEXT,
    title TEXT NOT NULL,
    rule TEXT NOT NULL,
    severity BIGINT NOT NULL,
    lead_alert BIGINT NOT NULL,
    alerts BIGINT NOT NULL,
    first_time BIGINT NOT NULL,
    updated BIGINT NOT NULL,
    triaged BIGINT,
    closed BIGINT,
    outcome BIGINT
, standing BIGINT NOT NULL DEFAULT 1);
INSERT INTO "cases" VALUES(1,NULL,'Backup on db','r',2,1,2,1798911211738,1798911213256,NULL,1798911213256,NULL,1);
INSERT INTO "cases" VALUES(2,'INC-1','Dump on web','s',3,3,1,1798911211738,1798911213286,NULL,1798911213286,NULL,4);
INSERT INTO "cases" VALUES(3,NULL,'Open on mail','s',2,4,1,1798911211738,1798911211738,NULL,NULL,NULL,1);
CREATE TABLE closing_counts (
    day BIGINT NOT NULL,
    rule TEXT NOT NULL,
    closer TEXT NOT NULL,
    shadow BIGINT NOT NULL,
    closed BIGINT NOT NULL,
    checked BIGINT NOT NULL DEFAULT 0,
    missed BIGINT NOT NULL DEFAULT 0,
    trials BIGINT NOT NULL DEFAULT 0,
    missed_trials BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (day, rule, closer, shadow)
) WITHOUT ROWID;
CREATE TABLE closing_trials (
    period BIGINT NOT NULL,
    rule TEXT NOT NULL,
    closer TEXT NOT NULL,
    shadow BIGINT NOT NULL,
    missed BIGINT NOT NULL,
    PRIMARY KEY (period, rule, closer, shadow)
) WITHOUT ROWID;
CREATE TABLE closings (
    alert INTEGER PRIMARY KEY,
    closer TEXT NOT NULL,
    precedent TEXT,
    shadow BIGINT NOT NULL,
    time BIGINT NOT NULL,
    audit BIGINT,
    missed BIGINT,
    reopened BIGINT
);
CREATE TABLE coverage (
    case_id BIGINT NOT NULL,
    fingerprint TEXT NOT NULL,
    since BIGINT NOT NULL,
    counted_since BIGINT NOT NULL,
    repeats BIGINT NOT NULL,
    PRIMARY KEY (case_id, fingerprint)
) WITHOUT ROWID;
INSERT INTO "coverage" VALUES(3,'0a3813d7525a49a76c99914dd460c313',1798911211738,1798911211738,0);
CREATE TABLE demotions (
    rule TEXT NOT NULL PRIMARY KEY,
    alert TEXT NOT NULL,
    time BIGINT NOT NULL
);
CREATE TABLE evolutions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    scenario TEXT NOT NULL UNIQUE,
    sample TEXT NOT NULL,
    started BIGINT NOT NULL
);
CREATE TABLE invitations (
    hash TEXT NOT NULL PRIMARY KEY,
    account TEXT,
    expires BIGINT NOT NULL
);
INSERT INTO "invitations" VALUES('1c416be6abe40f6f9ab9462bb1fe27a0',NULL,1798997610744);
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    lane TEXT NOT NULL,
    subject TEXT NOT NULL,
    state TEXT NOT NULL,
    priority BIGINT NOT NULL,
    due BIGINT NOT NULL,
    again BIGINT,
    attempts BIGINT NOT NULL DEFAULT 0,
    epoch BIGINT NOT NULL DEFAULT 0,
    run BIGINT,
    error TEXT,
    UNIQUE (lane, subject)
);
INSERT INTO "jobs" VALUES(1,'triage','3','queued',2,1798911211738,NULL,0,0,NULL,NULL);
CREATE TABLE journal (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    time BIGINT NOT NULL,
    who TEXT NOT NULL,
    action TEXT NOT NULL,
    subject TEXT NOT NULL
);
INSERT INTO "journal" VALUES(1,1798911210693,'the command line','made a token for admin','soar');
INSERT INTO "journal" VALUES(2,1798911213256,'analyst@example.com','labelled 2 alerts benign','case 1: Backup on db');
INSERT INTO "journal" VALUES(3,1798911213286,'analyst@example.com','labelled 1 alert true positive','case 2: Dump on web');
INSERT INTO "journal" VALUES(4,1798911213342,'the command line','revoked a token','soar');
CREATE TABLE lab_results (
    rule TEXT NOT NULL,
    test TEXT NOT NULL,
    host TEXT NOT NULL,
    time BIGINT NOT NULL,
    detail TEXT NOT NULL,
    PRIMARY KEY (rule, test, host)
);
CREATE TABLE lab_runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    time BIGINT NOT NULL,
    round BIGINT,
    record TEXT NOT NULL
);
CREATE TABLE login_attempts (
    source TEXT NOT NULL PRIMARY KEY,
    attempts BIGINT NOT NULL,
    latest BIGINT NOT NULL
);
CREATE TABLE marks (
    name TEXT NOT NULL PRIMARY KEY,
    value TEXT NOT NULL
);
CREATE TABLE migrations (version BIGINT NOT NULL PRIMARY KEY);
INSERT INTO "migrations" VALUES(1);
INSERT INTO "migrations" VALUES(2);
CREATE TABLE model_costs (
    day BIGINT NOT NULL PRIMARY KEY,
    cost BIGINT NOT NULL,
    without_caching BIGINT NOT NULL
);
CREATE TABLE nominations (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    rule TEXT NOT NULL,
    reason TEXT NOT NULL,
    requester TEXT,
    note TEXT NOT NULL,
    time BIGINT NOT NULL,
    state TEXT NOT NULL,
    detail TEXT,
    proposal BIGINT
);
CREATE TABLE outcomes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    case_id BIGINT NOT NULL,
    run BIGINT UNIQUE,
    time BIGINT NOT NULL,
    outcome TEXT NOT NULL
);
CREATE TABLE precedents (
    id TEXT NOT NULL PRIMARY KEY,
    rule TEXT NOT NULL,
    summary TEXT NOT NULL,
    pattern TEXT NOT NULL,
    trials BIGINT NOT NULL,
    first_used BIGINT NOT NULL,
    used BIGINT NOT NULL,
    revoked_by TEXT
);
CREATE TABLE proposals (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    title TEXT NOT NULL,
    body TEXT NOT NULL,
    proof TEXT NOT NULL,
    run BIGINT,
    created BIGINT NOT NULL,
    state TEXT NOT NULL,
    decided BIGINT,
    decided_by TEXT,
    note TEXT
);
CREATE TABLE publications (
    proposal INTEGER PRIMARY KEY,
    state TEXT NOT NULL,
    url TEXT,
    detail TEXT NOT NULL,
    files TEXT NOT NULL
);
CREATE TABLE records (
    alert INTEGER PRIMARY KEY,
    record TEXT NOT NULL
);
INSERT INTO "records" VALUES(1,'{"rule":"r","title":"Backup","entities":{"host":"db"},"event":{"Image":"backup.exe"}}');
INSERT INTO "records" VALUES(2,'{"rule":"r","title":"Backup","entities":{"host":"db"},"event":{"Image":"backup.exe"}}');
INSERT INTO "records" VALUES(3,'{"rule":"s","title":"Dump","severity":"high","entities":{"host":"web"}}');
INSERT INTO "records" VALUES(4,'{"rule":"s","title":"Open","entities":{"host":"mail"}}');
CREATE TABLE requests (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    time BIGINT NOT NULL,
    origin TEXT NOT NULL,
    method TEXT NOT NULL,
    target TEXT NOT NULL,
    status BIGINT NOT NULL,
    agent TEXT NOT NULL,
    referer TEXT NOT NULL,
    bytes BIGINT NOT NULL,
    repeats BIGINT NOT NULL,
    class TEXT NOT NULL
);
CREATE TABLE reviews (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    alert BIGINT NOT NULL,
    time BIGINT NOT NULL
);
INSERT INTO "reviews" VALUES(1,1,1798911213256);
INSERT INTO "reviews" VALUES(2,2,1798911213256);
INSERT INTO "reviews" VALUES(3,3,1798911213286);
CREATE TABLE rule_versions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    rule TEXT NOT NULL,
    logic TEXT NOT NULL,
    since BIGINT NOT NULL
);
CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    lane TEXT NOT NULL,
    subject TEXT NOT NULL,
    started BIGINT NOT NULL,
    finished BIGINT,
    statistics TEXT
);
CREATE TABLE sessions (
    hash TEXT NOT NULL PRIMARY KEY,
    account TEXT NOT NULL,
    expires BIGINT NOT NULL
);
CREATE TABLE skills (
    name TEXT NOT NULL,
    version BIGINT NOT NULL,
    text TEXT NOT NULL,
    origin TEXT NOT NULL,
    created BIGINT NOT NULL,
    in_use BIGINT NOT NULL DEFAULT 0,
    -- It was put in use, and has not been rolled back since.
    promoted BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (name, version)
);
CREATE TABLE spend (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    run BIGINT NOT NULL,
    day BIGINT NOT NULL,
    amount BIGINT NOT NULL
);
CREATE TABLE tallied (through BIGINT NOT NULL);
INSERT INTO "tallied" VALUES(0);
CREATE TABLE tallied_rules (
    rule TEXT NOT NULL PRIMARY KEY,
    alert BIGINT NOT NULL
) WITHOUT ROWID;
CREATE TABLE tallies (
    rule TEXT NOT NULL,
    day BIGINT NOT NULL,
    alerts BIGINT NOT NULL,
    duplicates BIGINT NOT NULL,
    by_precedent BIGINT NOT NULL,
    by_agent BIGINT NOT NULL,
    by_automation BIGINT NOT NULL,
    by_people BIGINT NOT NULL,
    benign BIGINT NOT NULL,
    attacks BIGINT NOT NULL,
    PRIMARY KEY (rule, day)
) WITHOUT ROWID;
CREATE TABLE tally_changes (
    sign BIGINT NOT NULL,
    rule TEXT NOT NULL,
    time BIGINT NOT NULL,
    received BIGINT NOT NULL,
    state TEXT NOT NULL,
    label TEXT,
    labelled_by TEXT
);
CREATE TABLE tokens (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    scopes TEXT NOT NULL,
    created BIGINT NOT NULL,
    revoked BIGINT,
    hash TEXT NOT NULL UNIQUE
);
INSERT INTO "tokens" VALUES(1,'soar','["admin"]',1798911210692,1798911213332,'51cd32ea547a42ec99f43da83b1913be');
CREATE TABLE traffic_hours (
    start BIGINT NOT NULL PRIMARY KEY,
    requests BIGINT NOT NULL,
    own BIGINT NOT NULL,
    hostile BIGINT NOT NULL,
    client_errors BIGINT NOT NULL,
    server_errors BIGINT NOT NULL,
    bytes BIGINT NOT NULL
);
CREATE TABLE transcripts (
    run BIGINT NOT NULL,
    turn BIGINT NOT NULL,
    entry TEXT NOT NULL,
    PRIMARY KEY (run, turn)
);
CREATE INDEX alerts_new ON alerts (number) WHERE state = 'new';
CREATE INDEX alerts_of_case ON alerts (case_id, state);
CREATE INDEX alerts_of_sender_case ON alerts (sender_case) WHERE sender_case IS NOT NULL;
CREATE INDEX alerts_labelled ON alerts (rule, time) WHERE label IS NOT NULL;
CREATE UNIQUE INDEX cases_of_sender ON cases (sender_case) WHERE sender_case IS NOT NULL;
CREATE INDEX cases_decided ON cases (rule, id) WHERE outcome IS NOT NULL;
CREATE INDEX entities_of_case ON case_entities (case_id);
CREATE INDEX jobs_in_turn ON jobs (lane, priority DESC, due) WHERE state <> 'dead';
CREATE INDEX runs_of_subject ON runs (lane, subject);
CREATE INDEX spend_of_day ON spend (day, amount);
CREATE INDEX spend_of_run ON spend (run);
CREATE INDEX outcomes_of_case ON outcomes (case_id);
CREATE INDEX proposals_of_subject ON proposals (kind, subject);
CREATE INDEX proposals_of_run ON proposals (run) WHERE run IS NOT NULL;
CREATE INDEX proposals_by_state ON proposals (state, id);
CREATE INDEX proposals_by_state_and_kind ON proposals (state, kind, id);
CREATE TRIGGER tally_change AFTER UPDATE OF state, label, labelled_by ON alerts FOR EACH ROW
WHEN (((OLD.state = 'duplicate') <> (NEW.state = 'duplicate') AND NEW.case_id IS NOT NULL)
    OR OLD.label IS DISTINCT FROM NEW.label OR OLD.labelled_by IS DISTINCT FROM NEW.labelled_by)
BEGIN
    INSERT INTO tally_changes SELECT -1, OLD.rule, OLD.time, OLD.received, OLD.state, OLD.label, OLD.labelled_by
    FROM tallied WHERE OLD.number <= through;
    INSERT INTO tally_changes SELECT 1, NEW.rule, NEW.time, NEW.received, NEW.state, NEW.label, NEW.labelled_by
    FROM tallied WHERE NEW.number <= through;
END;
CREATE INDEX versions_of_rule ON rule_versions (rule, id);
CREATE INDEX precedents_of_rule ON precedents (rule);
CREATE INDEX closings_of_precedent ON closings (precedent) WHERE precedent IS NOT NULL;
CREATE INDEX closings_reopened ON closings (reopened) WHERE reopened IS NOT NULL;
CREATE INDEX nominations_of_rule ON nominations (rule, time);
CREATE INDEX login_attempts_by_age ON login_attempts (latest);
CREATE INDEX cases_by_urgency ON cases (standing, severity, id) WHERE closed IS NULL;
CREATE INDEX cases_closed ON cases (id) WHERE closed IS NOT NULL;
CREATE INDEX alerts_of_case_in_order ON alerts (case_id, number) WHERE case_id IS NOT NULL;
CREATE INDEX jobs_dead ON jobs (id) WHERE state = 'dead';
CREATE INDEX requests_by_time ON requests (time);
CREATE INDEX requests_of_origin ON requests (origin, id);
CREATE INDEX requests_notable ON requests (id, time, origin, class, repeats) WHERE class IN ('hostile', 'login');
CREATE INDEX blocks_by_expiry ON blocks (expires);
CREATE INDEX blocks_of_address ON blocks (address);
CREATE INDEX lab_runs_of_round ON lab_runs (round);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('tokens',1);
INSERT INTO "sqlite_sequence" VALUES('journal',4);
INSERT INTO "sqlite_sequence" VALUES('alerts',4);
INSERT INTO "sqlite_sequence" VALUES('cases',3);
INSERT INTO "sqlite_sequence" VALUES('jobs',3);
INSERT INTO "sqlite_sequence" VALUES('reviews',3);
COMMIT;

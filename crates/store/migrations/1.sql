-- Times are milliseconds since 1970 and money is millionths of a dollar.

-- What changes about an alert is kept apart from its text, so that an update does not rewrite a large event.
CREATE TABLE alerts (
    number SERIAL_KEY,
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
CREATE INDEX alerts_new ON alerts (number) WHERE state = 'new';
CREATE INDEX alerts_of_case ON alerts (case_id, state);
CREATE INDEX alerts_of_sender_case ON alerts (sender_case) WHERE sender_case IS NOT NULL;
CREATE INDEX alerts_labelled ON alerts (rule, time) WHERE label IS NOT NULL;

CREATE TABLE records (
    alert ROW_KEY,
    record TEXT NOT NULL
);

CREATE TABLE cases (
    id SERIAL_KEY,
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
);
CREATE UNIQUE INDEX cases_of_sender ON cases (sender_case) WHERE sender_case IS NOT NULL;
CREATE INDEX cases_decided ON cases (rule, id) WHERE outcome IS NOT NULL;

CREATE TABLE case_entities (
    entity TEXT NOT NULL,
    case_id BIGINT NOT NULL,
    seen BIGINT NOT NULL,
    PRIMARY KEY (entity, case_id)
) WITHOUT ROWID;
CREATE INDEX entities_of_case ON case_entities (case_id);

CREATE TABLE coverage (
    case_id BIGINT NOT NULL,
    fingerprint TEXT NOT NULL,
    since BIGINT NOT NULL,
    counted_since BIGINT NOT NULL,
    repeats BIGINT NOT NULL,
    PRIMARY KEY (case_id, fingerprint)
) WITHOUT ROWID;

-- For a leased job, `due` is when the lease runs out. `again` is when work that came after its run began is due.
CREATE TABLE jobs (
    id SERIAL_KEY,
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
CREATE INDEX jobs_in_turn ON jobs (lane, priority DESC, due) WHERE state <> 'dead';

CREATE TABLE runs (
    id SERIAL_KEY,
    lane TEXT NOT NULL,
    subject TEXT NOT NULL,
    started BIGINT NOT NULL,
    finished BIGINT,
    statistics TEXT
);
CREATE INDEX runs_of_subject ON runs (lane, subject);

CREATE TABLE transcripts (
    run BIGINT NOT NULL,
    turn BIGINT NOT NULL,
    entry TEXT NOT NULL,
    PRIMARY KEY (run, turn)
);

CREATE TABLE spend (
    id SERIAL_KEY,
    run BIGINT NOT NULL,
    day BIGINT NOT NULL,
    amount BIGINT NOT NULL
);
CREATE INDEX spend_of_day ON spend (day, amount);
CREATE INDEX spend_of_run ON spend (run);

CREATE TABLE outcomes (
    id SERIAL_KEY,
    case_id BIGINT NOT NULL,
    run BIGINT UNIQUE,
    time BIGINT NOT NULL,
    outcome TEXT NOT NULL
);
CREATE INDEX outcomes_of_case ON outcomes (case_id);

CREATE TABLE tokens (
    id SERIAL_KEY,
    name TEXT NOT NULL,
    scopes TEXT NOT NULL,
    created BIGINT NOT NULL,
    revoked BIGINT,
    hash TEXT NOT NULL UNIQUE
);

CREATE TABLE marks (
    name TEXT NOT NULL PRIMARY KEY,
    value TEXT NOT NULL
);

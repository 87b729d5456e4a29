-- Each spares a reading of all alerts, jobs or outcomes. No unlabelled new alert is in any of them.
CREATE INDEX alerts_closed ON alerts (number) WHERE state = 'closed';
CREATE INDEX alerts_attacks ON alerts (number) WHERE label = 'true_positive';
CREATE INDEX alerts_by_people ON alerts (rule, time, label, labelled_at) WHERE labelled_by = 'person';
CREATE INDEX jobs_out_of_line ON jobs (state, run) WHERE state <> 'queued';
CREATE INDEX outcomes_by_time ON outcomes (time);

-- The sessions that are runs of workflows, so that listing them need not look at every agent.
ALTER TABLE sessions ADD COLUMN is_workflow INTEGER NOT NULL DEFAULT 0;
CREATE INDEX workflow_runs ON sessions (is_workflow) WHERE is_workflow = 1;

-- The `prompt.queued` event in `session` that has the entry's images, if it had any.
ALTER TABLE prompt_history ADD COLUMN media_seq INTEGER;

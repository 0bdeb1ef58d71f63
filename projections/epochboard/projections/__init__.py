"""A board's log as SQLite tables, which can always be built again from the log.

`store` is what the server holds. `writer` folds events into `tables`, `reports` answers questions from them, and
`archive` serves the history that the sequencer no longer keeps in memory. `audit` checks a log on its own.
`builder` makes the next projections during a compaction, and `helper` runs it in another process.
"""

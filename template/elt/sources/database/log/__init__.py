"""Which keys have changed in Postgres, by its write-ahead log. It is read through SQL, with no daemon.

slots.py        the replication slot, for which the server keeps its log
tables.py       which tables the log covers
changes.py      reads the log, with one of the plugins in decoders.py
rows.py         reads it with all values and the times of the commits, for a history
publication.py  what `pgoutput` needs, on a server that lacks `test_decoding`
"""

"""Which rows have changed in MySQL or MariaDB, by the binary log. It is read as a replica would, with no daemon.

positions.py  what the server must allow, and the places in its log between which a snapshot lies
tables.py     which tables the log covers, and whose changes may cascade into them
events.py     reads the log, with the library mysql-replication
texts.py      a logged value, as a query would send it
"""

"""Documents from MongoDB.

server.py     the connection, its collections, and their documents as of one moment
columns.py    documents as typed columns, with every value kept
changes.py    the keys that a change stream names

A DAG's parse imports this module, so it imports no driver.
"""

from elt.project import connections

CONNECTION_TYPES = ("mongodb", "mongodb+srv", "mongo")  # the last is that of Airflow's provider
ID = "_id"


def is_mongodb(conn_id: str) -> bool:
    return connections.get(conn_id).conn_type in CONNECTION_TYPES

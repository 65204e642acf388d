"""Records from a Singer tap.

environment.py  its pinned packages, in an environment of their own
tap.py          its process, with settings from a connection
catalog.py      what it discovers: streams, keys, types and descriptions
"""

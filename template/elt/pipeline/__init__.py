"""The steps of a pipeline, as plain functions. Each can be killed, and then run again."""

"""Brings what earlier releases have stored to the present formats."""

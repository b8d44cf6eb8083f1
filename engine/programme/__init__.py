"""Stages on a calendar: their order, their totals, and one stage sized for the whole."""

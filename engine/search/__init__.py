"""The layouts that a job may run with, and the exact search among them."""

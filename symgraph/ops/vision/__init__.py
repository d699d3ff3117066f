"""Ops for detection and sampling."""

"""Measures trio-claude beside claude-agent-sdk. docs/performance.md gives the method."""

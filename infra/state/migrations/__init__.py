"""Alembic migrations. A released revision never changes; a new schema is a new revision."""

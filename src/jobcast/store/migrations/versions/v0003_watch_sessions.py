"""The browsers that are signed in to read watched jobs."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "watch_sessions",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
